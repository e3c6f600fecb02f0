//! What every report must show beside the verdicts: all that weakens a run or did not go to plan.

use crate::check::Findings;
use crate::history::{History, Redirect};
use crate::model::duration::{length, moment};
use crate::model::text::{counted, excerpt, listed};
use crate::model::{ExitCause, Node};

/// One thing to know. Its text may hold text from the history.
pub struct Remark {
    pub kind: &'static str,
    pub text: String,
    pub line: Option<usize>,
}

/// Remarks of one kind stand together.
pub fn remarks(history: &History, findings: &Findings) -> Vec<Remark> {
    let mut remarks = Vec::new();
    let mut remark = |kind, line, text| remarks.push(Remark { kind, text, line });
    let (nemesis, measures) = (&history.nemesis, &findings.measures);
    let because =
        |note: &str| if note.is_empty() { String::new() } else { format!(": {}", excerpt(note, 300)) };

    for unknown in &history.setup.unknown_promises {
        remark("unknown-promise", None, format!("a promise in the header was not checked: {unknown}"));
    }
    for change in nemesis.changes.iter().filter(|change| !change.landed()) {
        let fate = if change.ended.is_some() { "did not land" } else { "was not seen to land" };
        let text = format!(
            "{} at {} {fate}{}",
            history.describe(change).summary,
            moment(change.began),
            because(change.completion.note.as_deref().unwrap_or_default())
        );
        remark("not-landed", Some(change.line), text);
    }
    let noted = |what, nodes: &[Node], time, note: &str| {
        let on = if nodes.is_empty() { String::new() } else { format!(" on {}", listed(nodes, 5)) };
        format!("{what}{on} at {}{}", moment(time), because(note))
    };
    for (notes, kind, what) in [
        (&nemesis.skips, "skip", "a step was skipped"),
        (&nemesis.unmet, "unmet", "a wait reached its limit"),
    ] {
        notes.iter().for_each(|it| remark(kind, Some(it.line), noted(what, &it.nodes, it.time, &it.note)));
    }
    for exit in &nemesis.exits {
        let mut text = noted("a process ended by itself", &exit.nodes, exit.time, &exit.note);
        if let (Some(ExitCause::Code(code)), Some(process)) = (exit.cause, &exit.process) {
            text += &format!(
                "; if that is by design, add `exits = [{code}]` to its [process.{}]",
                excerpt(process, 40)
            );
        }
        remark("exit", Some(exit.line), text);
    }
    if let Some(first) = nemesis.starved.first() {
        let times = counted(nemesis.starved.len(), "time");
        let text = match (history.setup.speed(), length(measures.starved)) {
            (1.0, total) => format!("the harness starved {times}, for {total} in all"),
            (speed, total) => format!(
                "the machine did not keep up with --speed {speed}: timers were late {times}, for {total} in all"
            ),
        };
        remark("starved", Some(first.line), text);
    }
    if let Some((line, error)) = &history.clients.first_unreadable {
        let replies = if measures.unreadable == 1 { "reply" } else { "replies" };
        let text = format!(
            "{} {replies} could not be read; the first: {}",
            measures.unreadable,
            excerpt(error, 300)
        );
        remark("unreadable", Some(*line), text);
    }
    if let Some(&(count, line)) = history.clients.redirects.get(&Redirect::Loop) {
        let text = format!(
            "{} went round a loop of redirects until the limit of hops",
            counted(count, "routed write")
        );
        remark("redirect-loop", Some(line), text);
    }
    if let Some((line, name)) = &history.clients.first_stranger {
        let text = format!(
            "a write names `{}` as its leader, which is not among the header's `nodes`; such writes are nobody's claim",
            excerpt(name, 60)
        );
        remark("unknown-leader", Some(*line), text);
    }
    if let Some(import) = &history.import {
        let notes = [
            (
                "empty",
                !history.clients.calls.iter().any(|call| call.is_ok()),
                "no operation succeeded, so there was nothing to judge",
            ),
            ("no-times", !import.has_times, "events have no times, so each counts as 1 ms after the last"),
            (
                "numbered",
                import.is_numbered,
                "events share lines, so a \"line\" here is an event's number, from 1",
            ),
        ];
        notes
            .into_iter()
            .filter(|(_, holds, _)| *holds)
            .for_each(|(kind, _, text)| remark(kind, None, text.into()));
        if let Some(line) = import.first_bystander {
            remark("bystander", Some(line), "events whose process is not an integer are left out".into());
        }
    }
    if let Some(line) = history.cut_off {
        remark("cut-off", Some(line), "the last line was cut off, and is left out".into());
    }
    remarks
}
