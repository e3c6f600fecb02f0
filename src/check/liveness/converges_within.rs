//! `converges-within`: soon after a full heal, one node claims and all others say no, for a whole failover.
//!
//! An accusation needs answers that rule out every such stretch; a pass needs answers that show one. A heal
//! that the next fault or the end overtakes before the bound counts for neither.

use std::ops::Range;

use crate::check::intervals::IntervalSet;
use crate::check::run::{Run, invoked_in};
use crate::check::{Outcome, Violation};
use crate::fault::Change;
use crate::history::Call;
use crate::model::duration::{length, moment};

/// A time without any fault, after one.
struct Peace {
    /// When the last mending began, which is as early as the cluster can have been whole.
    earliest: u64,
    /// When it surely was.
    during: Range<u64>,
}

pub fn check(run: &Run, bound: u64) -> Outcome {
    if run.group.claims.is_empty() {
        return Outcome::inconclusive("no node ever claimed to lead; check what the probe reads as `leads`");
    }
    let (agreements, start_ups) = (run.agreements(), run.start_ups());
    let (mut violations, mut converged, mut unproven) = (Vec::new(), false, None);
    for Peace { earliest, during } in peaces(run) {
        let is_in_time = |time| run.starved.length_outside(&(earliest..time)) <= bound;
        let shared =
            agreements.iter().map(|(agreed, _)| agreed.start.max(during.start)..agreed.end.min(during.end));
        let first = shared.into_iter().find(|shared| shared.end.saturating_sub(shared.start) >= run.failover);
        if first.is_some_and(|first| is_in_time(first.start)) {
            converged = true;
        } else if !is_in_time(during.end.saturating_sub(run.failover)) {
            let starting = start_ups.iter().filter(|start_up| start_up.start < during.start);
            let start = starting.map(|start_up| start_up.end).fold(during.start, u64::max);
            violations.extend(violation(run, start..during.end, bound));
            unproven = unproven.or(Some(during.start));
        }
    }
    let lacking = match unproven {
        Some(healed) => Some(format!(
            "the nodes were not seen to agree on a leader in time after the heal at {}, but too few answers leave \
             it unproven; read the logs of those that were silent, or raise the bound",
            moment(healed)
        )),
        None if converged => None,
        None => Some(
            "no full heal was followed by a failover's worth of peace; heal every fault, and wait".into(),
        ),
    };
    Outcome::of(violations, lacking)
}

fn peaces(run: &Run) -> Vec<Peace> {
    let changes = &run.group.history.nemesis.changes;
    // A cut from the clients alone gives the nodes nothing to recover from.
    let spares_nodes =
        |fault: &Change| fault.network.as_ref().is_some_and(|network| !network.has_bad_links());
    let Some(fault) = run.group.history.nemesis.landed_faults().find(|fault| !spares_nodes(fault)) else {
        return Vec::new();
    };
    let end = run.group.calls.last().map_or(0, |call| call.invoked);
    let troubled: IntervalSet = run.when(|period| !period.is_healed).collect();
    let peace = |during: Range<u64>| {
        let mending = changes[..changes.partition_point(|change| change.began < during.start)].last();
        Peace { earliest: mending.map_or(during.start, |change| change.began), during }
    };
    troubled.gaps(fault.began..end).into_iter().map(peace).collect()
}

/// Proof that no stretch of agreement began in the first `bound` of `peace`.
fn violation(run: &Run, peace: Range<u64>, bound: u64) -> Option<Violation> {
    let answers = |node| {
        let probes = invoked_in(run.probes(node), peace.clone()).iter().copied();
        probes.filter(|probe| probe.is_ok() && probe.completed < peace.end)
    };
    let yeses: Vec<(usize, &Call)> = (run.candidates.iter())
        .flat_map(|&node| answers(node).filter(|answer| answer.leads).map(move |yes| (node, yes)))
        .collect();
    // For each node, the answers that rule out its being the one, and the last of an unbroken chain of them.
    let (mut proof, mut instances) = (Vec::new(), Vec::new());
    for &node in &run.candidates {
        let rivals = yeses.iter().filter(|(other, _)| *other != node).map(|&(_, yes)| yes);
        let mut against: Vec<&Call> = answers(node).filter(|answer| !answer.leads).chain(rivals).collect();
        against.sort_by_key(|answer| answer.completed);
        let mut last: Option<&Call> = None;
        for answer in against {
            // An answer rules out each stretch that it lies wholly within.
            let ruled_out_until = last.map_or(peace.start, |last| last.invoked);
            if answer.completed > ruled_out_until.saturating_add(run.failover) {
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
    let duration = run.starved.length_outside(&(peace.start..end));
    let summary = format!(
        "every fault was healed at {}, yet for {}, until {}, the nodes did not settle on one leader",
        moment(peace.start),
        length(duration),
        moment(end),
    );
    let instances = instances.iter().filter(|answer| answer.invoked <= end).map(|answer| answer.line);
    let last: Vec<&Call> = (run.candidates.iter())
        .filter_map(|&node| answers(node).rfind(|answer| answer.invoked <= end))
        .collect();
    let violation =
        Violation { duration: Some(duration), ..Violation::new(summary, peace.start, &last, instances) };
    (duration > bound.saturating_add(run.allowance)).then_some(violation)
}
