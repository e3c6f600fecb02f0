//! `no-unplanned-exits`: no process crashes by itself, and none leaves while the cluster is left in peace.
//!
//! A fatal signal or a panic is a bug whenever it comes. A plain exit may be the right answer to a fault, as when
//! a leader has lost its lease, so it counts only if no fault can explain it.

use crate::check::intervals::IntervalSet;
use crate::check::run::{Run, invoked_in};
use crate::check::{Outcome, Violation};
use crate::fault::{Action, Exemption, Impact};
use crate::history::{Exit, Noted, RecordedChange};
use crate::model::duration::moment;
use crate::model::{ExitCause, Node};

pub fn check(run: &Run) -> Outcome {
    let nemesis = &run.group.history.nemesis;
    // An exit during start-up fails the run, since it is most likely a mistake in the workload.
    let start = nemesis.changes.iter().find(|change| change.action == Action::Start && change.landed());
    let Some(started) = start.and_then(|start| start.ended) else {
        return Outcome::inconclusive("the cluster never finished starting; read the logs");
    };
    let faults = run.when(|period| !period.is_calm).filter(|during| during.start >= started);
    let troubled: IntervalSet =
        faults.chain(run.starved.iter()).map(|during| run.lingering(during)).collect();
    let faults = IntervalSet::from_iter(run.when(|period| !period.is_calm));
    let (mut violations, mut lacking) = (Vec::<Violation>::new(), None);
    for exit in nemesis.exits.iter().filter(|exit| exit.time >= started) {
        let (Some(node), Some(cause)) = (exit.nodes.first(), exit.cause) else {
            lacking = Some(format!("the history does not say what caused the exit on line {}", exit.line));
            continue;
        };
        let number = run
            .group
            .history
            .setup
            .nodes
            .iter()
            .position(|known| known == node)
            .expect("the reader has checked");
        let exemption = run.period_at(exit.time).exemptions[number];
        let is_unplanned = match cause {
            ExitCause::OutOfMemory | ExitCause::Harness => false,
            ExitCause::Signal | ExitCause::Panic => true,
            ExitCause::Killed => !may_have_been_signalled(run, node, exit.time),
            ExitCause::Code(_) => {
                exemption <= Some(Exemption::PerhapsRemoved)
                    && !troubled.touches(&(exit.time..exit.time))
                    && !is_still_coming_back(
                        run,
                        node,
                        faults.last_end_before(exit.time).filter(|healed| *healed > started),
                        exit.time,
                    )
            }
        };
        // To stop at once is the safe answer to a disk that fails.
        let mut failing_disk = run.during_and_after(|period| period.failing_disks[number]);
        if !is_unplanned || failing_disk.any(|during| (during.start..=during.end).contains(&exit.time)) {
            continue;
        }
        if matches!(cause, ExitCause::Code(_)) && exemption.is_some() {
            lacking = Some(format!(
                "{node} exited at {}, but a command may have removed it; set `removes` to true or false in that [command.NAME]",
                moment(exit.time)
            ));
            continue;
        }
        match violations.iter_mut().find(|earlier| earlier.logs_of == std::slice::from_ref(node)) {
            Some(earlier) => earlier.instances.push(exit.line),
            None => violations.push(violation(exit, node, cause)),
        }
    }
    Outcome::of(violations, lacking)
}

/// Whether the plan itself may have sent the node's process a signal: by a command, or by ending another process.
fn may_have_been_signalled(run: &Run, node: &Node, time: u64) -> bool {
    let is_cause = |fault: &&RecordedChange| {
        matches!(fault.impact(), Some(Impact::Down(Some(_)))) && fault.nodes.contains(node)
    };
    let changes = &run.group.history.nemesis.changes;
    let last = changes[..changes.partition_point(|change| change.began <= time)].iter().rfind(is_cause);
    let commands = run.during_and_after(|period| period.runs_command);
    commands
        .chain(last.map(|fault| run.lingering(fault.began..fault.ended.unwrap_or(time))))
        .any(|during| during.contains(&time))
}

/// Whether the cluster had yet to see the node at work since the last fault. A program may give up and be started
/// again until what it needs is back, and `recovers` judges how long that takes.
fn is_still_coming_back(run: &Run, node: &Node, healed: Option<u64>, time: u64) -> bool {
    let (history, Some(healed)) = (run.group.history, healed) else { return false };
    let (is_candidate, node) = (history.setup.candidates.contains(node), history.symbols.find(node.as_str()));
    // Nobody asks a support node, so only a leader shows that it is back.
    !invoked_in(&run.group.calls, healed..time)
        .iter()
        .any(|call| if is_candidate { Some(call.node) == node && call.is_ok() } else { call.leads })
}

fn violation(exit: &Noted<Exit>, node: &Node, cause: ExitCause) -> Violation {
    let why = match cause {
        ExitCause::Code(_) => ", with no fault in force or just healed",
        _ => "",
    };
    let how = if exit.note.is_empty() { "a process ended" } else { &exit.note };
    let summary = format!("on {node} at {}{why}, {how}", moment(exit.time));
    Violation {
        lines: vec![exit.line],
        logs_of: vec![node.clone()],
        ..Violation::new(summary, exit.time, &[], [exit.line])
    }
}
