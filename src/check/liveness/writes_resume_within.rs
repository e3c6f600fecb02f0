//! `writes-resume-within`: a bound on the time from one successful write to the next, and from one finished job to the next.
//!
//! Only time in which a quorum was up and linked is counted. Unlike in `elects-within`, a new fault does not start the
//! count again, and it does not matter who leads.

use std::ops::Range;

use crate::check::intervals::IntervalSet;
use crate::check::period::Period;
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::model::duration::{format_length, format_moment};

/// When something may have succeeded, its line, and whether it certainly did.
type Success = (Range<u64>, usize, bool);

pub fn check(run: &Run, bound: u64) -> Outcome {
    let (group, setup) = (run.group, &run.history.setup);
    let Some(last_call) = group.calls.last() else {
        return Outcome::inconclusive("no node was asked anything");
    };
    let mut outcomes = Vec::new();
    if let Some(last_write) = group.calls.iter().rfind(|call| call.is_write()) {
        let writes = group.calls.iter().filter(|call| call.is_write() && (call.is_ok() || call.unreadable));
        let writes = writes.map(|write| (write.interval(), write.line, write.is_ok())).collect();
        // Clients do not write to a witness, so its last gap lasts for as long as the nodes were probed.
        let end = if run.tries_writes { last_write } else { last_call }.invoked;
        outcomes.push(check_gaps(run, bound, writes, end, "no write succeeded"));
    }
    if setup.work.is_some() {
        let ends = group.jobs.done().map(|(_, end)| (end.since..end.time, end.line, true)).collect();
        let check = || check_gaps(run, bound, ends, last_call.invoked, "no work was done");
        outcomes.push(group.jobs.flaw.clone().map_or_else(check, Outcome::Inconclusive));
    }
    match outcomes.is_empty() {
        true => Outcome::inconclusive(
            "the history has neither writes nor work; give the workload [write] or [work]",
        ),
        false => Outcome::of_all(outcomes),
    }
}

fn check_gaps(run: &Run, bound: u64, mut successes: Vec<Success>, end: u64, nothing: &str) -> Outcome {
    successes.sort_by_key(|(during, ..)| during.end);
    let last_fault = run.history.nemesis.last_certain_fault();
    let certain =
        || successes.iter().filter(|(.., is_certain)| *is_certain).map(|(during, ..)| during.clone());
    let Some(first) = certain().next() else {
        return Outcome::Inconclusive(format!(
            "{nothing}, even before a fault; check the workload with `dethrone try`"
        ));
    };
    let starved = || run.group.starved.iter();
    let excused: IntervalSet =
        run.when(|period| !period.must_elect).chain(run.start_ups()).chain(starved()).collect();
    let gaps = IntervalSet::from_iter(successes.iter().map(|(during, ..)| during.clone()))
        .gaps(first.end..end.max(first.end));
    let violations = gaps.into_iter().filter_map(|gap| {
        let counted =
            Some(excused.length_outside(&gap)).filter(|counted| *counted > bound + run.allowance)?;
        let next = successes.partition_point(|(during, ..)| during.end <= gap.start);
        let lines =
            Vec::from_iter(successes[next.saturating_sub(1)..].iter().take(2).map(|(_, line, _)| *line));
        let (from, to, length) = (format_moment(gap.start), format_moment(gap.end), format_length(counted));
        let summary = format!(
            "{nothing} from {from} to {to}, though a quorum was up and linked for {length} of that time"
        );
        Some(Violation::on_lines(summary, gap.start, lines.clone(), lines).lasting(gap.end - gap.start))
    });

    let may_serve =
        |period: &Period| run.candidates.iter().any(|&node| period.best.up[node] && !period.stranded[node]);
    let without_quorum: IntervalSet = run.when(|period| !may_serve(period)).chain(starved()).collect();
    // One success may have come as soon as it was sent, and the next as late as it was answered.
    let mut since = first.start;
    let unproven = certain().chain(std::iter::once(0..end)).find_map(|next| {
        let gap = since..next.end;
        since = since.max(next.start);
        (without_quorum.length_outside(&gap) > bound).then(|| {
            let (from, to) = (format_moment(gap.start), format_moment(gap.end));
            format!("{nothing} from {from} to {to}, but faults in that time may have left no quorum; wait longer between faults, or raise the bound")
        })
    });
    let is_tested = last_fault.is_some_and(|fault| certain().any(|success| success.start > fault));
    let untested = || format!("{nothing} after the last fault; read the logs");
    Outcome::of(violations.collect(), unproven.or_else(|| (!is_tested).then(untested)))
}
