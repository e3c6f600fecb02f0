//! `converges-within`: soon after a full heal, one node claims and all others say no, for a whole failover.
//!
//! A violation needs answers that rule out every such interval, and a pass needs answers that show one. A heal is
//! ignored if the next fault or the end of the run comes before the bound.

use std::ops::Range;

use crate::check::group::NO_CLAIMS;
use crate::check::intervals::{IntervalSet, intersection};
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::fault::{Change, FaultKind};
use crate::history::Call;
use crate::model::duration::{format_length, format_moment};

pub fn check(run: &Run, bound: u64) -> Outcome {
    if run.group.claims.is_empty() {
        return Outcome::inconclusive(NO_CLAIMS);
    }
    let changes = &run.history.nemesis.changes;
    let (agreements, start_ups) = (run.agreements(), run.start_ups());
    let (mut violations, mut converged, mut unproven) = (Vec::new(), false, None);
    for during in healed_intervals(run) {
        // The cluster may have been healed as early as the start of the last change.
        let last_change = changes[..changes.partition_point(|change| change.began < during.start)].last();
        let earliest = last_change.map_or(during.start, |change| change.began);
        let is_in_time = |time| run.group.elapsed(&(earliest..time)) <= bound;
        let mut shared = agreements.iter().map(|(agreed, _)| intersection(agreed, &during));
        let first = shared.find(|shared| shared.end.saturating_sub(shared.start) >= run.group.failover);
        if first.is_some_and(|first| is_in_time(first.start)) {
            converged = true;
        } else if !is_in_time(during.end.saturating_sub(run.group.failover)) {
            let starting = start_ups.iter().filter(|start_up| start_up.start < during.start);
            let start = starting.map(|start_up| start_up.end).fold(during.start, u64::max);
            violations.extend(violation(run, start..during.end, bound));
            unproven = unproven.or(Some(during.start));
        }
    }
    let missing_evidence = match unproven {
        Some(healed) => Some(format!(
            "the nodes were not seen to agree on a leader in time after the heal at {}, but too few answers leave \
             it unproven; read the logs of those that were silent, or raise the bound",
            format_moment(healed)
        )),
        None if converged => None,
        None => Some(
            "no full heal was followed by a failover's time without faults; heal every fault, and wait"
                .into(),
        ),
    };
    Outcome::of(violations, missing_evidence)
}

/// The intervals after the first fault in which the cluster was certainly healed.
fn healed_intervals(run: &Run) -> Vec<Range<u64>> {
    // A cut from the clients alone gives the nodes nothing to recover from.
    let hits_nodes = |fault: &Change| {
        fault.kind() != Some(FaultKind::Network)
            || fault.network.as_ref().is_none_or(|network| network.has_bad_links())
    };
    let Some(fault) = run.history.nemesis.landed_faults().find(|fault| hits_nodes(fault)) else {
        return Vec::new();
    };
    let end = run.group.calls.last().map_or(0, |call| call.invoked);
    IntervalSet::from_iter(run.when(|period| !period.is_healed)).gaps(fault.began..end)
}

/// Proves, if the answers can, that no interval of agreement began within `bound` of the start of `healed`.
fn violation(run: &Run, healed: Range<u64>, bound: u64) -> Option<Violation> {
    let answers = |node| run.answers(node, &healed);
    let yeses_of = |&node: &usize| answers(node).filter(|answer| answer.leads).map(move |yes| (node, yes));
    let yeses = Vec::from_iter(run.candidates.iter().flat_map(yeses_of));
    // For each node, find the unbroken chain of answers that rule out an agreement on that node.
    let (mut proof, mut instances) = (Vec::new(), Vec::new());
    for &node in &run.candidates {
        let rivals = yeses.iter().filter(|(other, _)| *other != node).map(|&(_, yes)| yes);
        let mut against: Vec<&Call> = answers(node).filter(|answer| !answer.leads).chain(rivals).collect();
        against.sort_by_key(|answer| answer.completed);
        let mut last: Option<&Call> = None;
        for answer in against {
            // An answer rules out each interval that it lies wholly within.
            let ruled_out_until = last.map_or(healed.start, |last| last.invoked);
            if answer.completed > ruled_out_until.saturating_add(run.group.failover) {
                break;
            }
            if answer.invoked >= ruled_out_until {
                last = Some(answer);
                instances.push(answer);
            }
        }
        proof.push(last?);
    }
    let end = proof.iter().map(|answer| answer.invoked).min()?;
    let duration = run.group.elapsed(&(healed.start..end));
    let summary = format!(
        "every fault was healed at {}, yet for {}, until {}, the nodes did not settle on one leader",
        format_moment(healed.start),
        format_length(duration),
        format_moment(end),
    );
    let instances = instances.iter().filter(|answer| answer.invoked <= end).map(|answer| answer.line);
    let last = run.candidates.iter().filter_map(|&node| answers(node).rfind(|answer| answer.invoked <= end));
    let violation = Violation::new(summary, healed.start, &Vec::from_iter(last), instances);
    (duration > bound.saturating_add(run.allowance)).then_some(violation.lasting(duration))
}
