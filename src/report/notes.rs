//! The notes that every report shows beside the verdicts: whatever weakens a run or did not go to plan.

use serde::Serialize;

use super::sentences::prefixed;
use crate::check::Findings;
use crate::history::{History, Redirect};
use crate::model::duration::{format_length, format_moment};
use crate::model::text::{counted, excerpt, listed};
use crate::model::{ExitCause, Node};

#[derive(Serialize)]
pub struct ReportNote {
    kind: &'static str,
    /// May contain text from the history.
    pub text: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<usize>,
}

/// Formats the first `limit` notes of each kind. The line that counts the rest begins with `indent`.
pub fn abridge(
    notes: &[ReportNote],
    limit: usize,
    indent: &str,
    format: fn(&ReportNote) -> String,
) -> Vec<String> {
    let of_kind = |notes: &[ReportNote]| {
        let rest = notes.len().saturating_sub(limit);
        let rest = (rest > 0).then(|| format!("{indent}and {rest} more like these"));
        Vec::from_iter(notes.iter().take(limit).map(format).chain(rest))
    };
    notes.chunk_by(|a, b| a.kind == b.kind).flat_map(of_kind).collect()
}

/// All notes on a history, grouped by kind.
pub fn notes(history: &History, findings: &Findings) -> Vec<ReportNote> {
    let mut notes = Vec::new();
    let mut add = |kind, line, text| notes.push(ReportNote { kind, text, line });
    let (nemesis, clients, measures) = (&history.nemesis, &history.clients, &findings.measures);
    let because = |note: &str| prefixed(": ", (!note.is_empty()).then(|| excerpt(note, 300)));
    let describe = |what, nodes: &[Node], time, note: &str| {
        let on = prefixed(" on ", (!nodes.is_empty()).then(|| listed(nodes, 5)));
        format!("{what}{on} at {}{}", format_moment(time), because(note))
    };

    for unknown in &history.setup.unknown_promises {
        add("unknown-promise", None, format!("a promise in the header was not checked: {unknown}"));
    }
    for change in nemesis.changes.iter().filter(|change| !change.landed()) {
        let (what, at) = (history.describe(change).summary, format_moment(change.began));
        let result = if change.ended.is_some() { "did not land" } else { "was not seen to land" };
        let why = because(change.completion.note.as_deref().unwrap_or_default());
        add("not-landed", Some(change.line), format!("{what} at {at} {result}{why}"));
    }
    for skip in &nemesis.skips {
        add("skip", Some(skip.line), describe("a step was skipped", &skip.nodes, skip.time, &skip.note));
    }
    for wait in &nemesis.unmet {
        let text = describe("a wait reached its limit", &wait.nodes, wait.time, &wait.note);
        add("unmet", Some(wait.line), text);
    }
    for exit in &nemesis.exits {
        let mut text = describe("a process ended by itself", &exit.nodes, exit.time, &exit.note);
        if let (Some(ExitCause::Code(code)), Some(process)) = (exit.cause, &exit.process) {
            let process = excerpt(process, 40);
            text += &format!("; if that is by design, add `exits = [{code}]` to its [process.{process}]");
        }
        add("exit", Some(exit.line), text);
    }
    if let Some(first) = nemesis.starved.first() {
        let what = match history.setup.speed() {
            1.0 => "the harness starved".to_owned(),
            speed => format!("the machine did not keep up with --speed {speed}: timers were late"),
        };
        let (times, total) = (counted(nemesis.starved.len(), "time"), format_length(measures.starved));
        add("starved", Some(first.line), format!("{what} {times}, for {total} in all"));
    }
    if let Some((line, error)) = &clients.first_unreadable {
        let (count, first) = (measures.unreadable, excerpt(error, 300));
        let replies = if count == 1 { "reply" } else { "replies" };
        add("unreadable", Some(*line), format!("{count} {replies} could not be read; the first: {first}"));
    }
    if let Some(&(count, line)) = clients.redirects.get(&Redirect::Loop) {
        let text = counted(count, "routed write") + " went round a loop of redirects until the limit of hops";
        add("redirect-loop", Some(line), text);
    }
    if let Some((line, name)) = &clients.first_unknown_leader {
        let text = format!(
            "a write names `{}` as its leader, which is not among the header's `nodes`; such writes are nobody's claim",
            excerpt(name, 60)
        );
        add("unknown-leader", Some(*line), text);
    }
    if let Some(import) = &history.import {
        if !clients.calls.iter().any(|call| call.is_ok()) {
            add("empty", None, "no operation succeeded, so there was nothing to judge".into());
        }
        if !import.has_times {
            add("no-times", None, "events have no times, so each counts as 1 ms after the last".into());
        }
        if import.is_numbered {
            let text = "events share lines, so a \"line\" here is an event's number, from 1";
            add("numbered", None, text.into());
        }
        if let Some(line) = import.first_unknown_process {
            add("bystander", Some(line), "events whose process is not an integer are left out".into());
        }
    }
    if let Some(line) = history.truncated_line {
        add("cut-off", Some(line), "the last line was cut off, and is left out".into());
    }
    notes
}
