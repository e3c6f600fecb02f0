//! `no-unplanned-exits`: no process crashes by itself, and none exits while no fault is in force.
//!
//! A fatal signal or a panic is a bug whenever it comes. A plain exit may be the right answer to a fault, as when
//! a leader has lost its lease, so it counts only if no fault can explain it.

use std::ops::Range;

use crate::check::intervals::IntervalSet;
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::fault::{Action, Exemption, Impact};
use crate::history::{Exit, Noted, RecordedChange};
use crate::model::duration::format_moment;
use crate::model::{ExitCause, Node, Property, crash_pattern};

pub fn check(run: &Run) -> Outcome {
    let nemesis = &run.history.nemesis;
    // An exit during start-up fails the run, since it is most likely a mistake in the workload.
    let start = nemesis.changes.iter().find(|change| change.action == Action::Start && change.landed());
    let Some(started) = start.and_then(|start| start.ended) else {
        return Outcome::inconclusive("the cluster never finished starting; read the logs");
    };
    let faulty = || run.when(|period| !period.is_fault_free);
    let excuses = faulty().filter(|during| during.start >= started).chain(run.group.starved.iter());
    let excused: IntervalSet = excuses.map(|during| run.lingering(during)).collect();
    let faults: IntervalSet = faulty().collect();
    let (mut violations, mut missing_evidence) = (Vec::<Violation>::new(), None);
    for exit in nemesis.exits.iter().filter(|exit| exit.time >= started) {
        let (Some(node), Some(cause)) = (exit.nodes.first(), exit.cause) else {
            missing_evidence =
                Some(format!("the history does not say what caused the exit on line {}", exit.line));
            continue;
        };
        let number = run.number(node);
        let exemption = run.period_at(exit.time).exemptions[number];
        let is_unplanned = match cause {
            ExitCause::OutOfMemory | ExitCause::Harness => false,
            ExitCause::Signal | ExitCause::Panic => true,
            ExitCause::Killed => !may_have_been_signalled(run, node, exit.time),
            ExitCause::Code(_) => {
                // After a fault, a program may exit and be restarted until what it needs is back. `recovers` checks
                // how long that takes, so such an exit counts only once the node has been seen running.
                let healed = faults.last_end_before(exit.time).filter(|healed| *healed > started);
                let is_back =
                    |healed: u64| run.first_sign_of(node, healed..exit.time, |call| call.leads).is_some();
                exemption <= Some(Exemption::PerhapsRemoved)
                    && !excused.touches(&(exit.time..exit.time))
                    && healed.is_none_or(is_back)
            }
        };
        // Stopping at once is the safe response to a failing disk.
        let mut failing_disk = run.during_and_after(|period| period.failing_disks[number]);
        // So it is to a disk that hangs. But a held call excuses nothing of the processes that are started after a crash.
        let is_killed_in = |during: &Range<u64>| {
            let mut crashes = nemesis
                .faults()
                .filter(|it| it.impact() == Some(Impact::Down(None)) && it.nodes.contains(node));
            crashes.any(|crash| (during.start..exit.time).contains(&crash.began))
        };
        let held = run.when(|period| period.held_file_calls[number]).collect::<IntervalSet>();
        let is_hanging = held
            .iter()
            .any(|during| run.lingering(during.clone()).contains(&exit.time) && !is_killed_in(&during));
        if !is_unplanned
            || is_hanging
            || failing_disk.any(|during| (during.start..=during.end).contains(&exit.time))
        {
            continue;
        }
        if matches!(cause, ExitCause::Code(_)) && exemption.is_some() {
            missing_evidence = Some(format!(
                "{node} exited at {}, but a command may have removed it; set `removes` to true or false in that [command.NAME]",
                format_moment(exit.time)
            ));
            continue;
        }
        let pattern = |sentence: &str| crash_pattern(Property::NoUnplannedExits, sentence);
        let crash = pattern(&exit.note);
        let is_alike = |earlier: &&mut Violation| {
            earlier.logs_of == std::slice::from_ref(node) && pattern(&earlier.summary) == crash
        };
        match violations.iter_mut().find(is_alike) {
            Some(earlier) => earlier.instances.push(exit.line),
            None => violations.push(violation(exit, node, cause)),
        }
    }
    Outcome::of(violations, missing_evidence)
}

/// Whether the plan itself may have sent the node's process a signal: by a command, or by ending another process.
fn may_have_been_signalled(run: &Run, node: &Node, time: u64) -> bool {
    let is_cause = |fault: &&RecordedChange| {
        matches!(fault.impact(), Some(Impact::Down(Some(_)))) && fault.nodes.contains(node)
    };
    let changes = &run.history.nemesis.changes;
    let last = changes[..changes.partition_point(|change| change.began <= time)].iter().rfind(is_cause);
    let last = last.map(|fault| run.lingering(fault.began..fault.ended.unwrap_or(time)));
    run.during_and_after(|period| period.runs_command).chain(last).any(|during| during.contains(&time))
}

fn violation(exit: &Noted<Exit>, node: &Node, cause: ExitCause) -> Violation {
    let why = if let ExitCause::Code(_) = cause { ", with no fault in force or just healed" } else { "" };
    let how = if exit.note.is_empty() { "a process ended" } else { &exit.note };
    let summary = format!("on {node} at {}{why}, {how}", format_moment(exit.time));
    let violation = Violation::new(summary, exit.time, &[], [exit.line]);
    Violation { lines: vec![exit.line], logs_of: vec![node.clone()], ..violation }
}
