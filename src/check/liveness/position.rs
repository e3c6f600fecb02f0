//! When one node was surely in a position to keep the lead: untouched, and with working links to a quorum.
//!
//! A link does not work as soon as it is mended. TCP may back off for as long again as the trouble lasted,
//! and what an old leader or a lonely candidate has to say arrives only then.

use std::ops::Range;

use crate::check::intervals::IntervalSet;
use crate::check::period::Period;
use crate::check::run::{Run, invoked_in};
use crate::history::Call;
use crate::model::duration::nanoseconds;
use crate::model::speed::TCP_RETRY;

pub struct Position {
    /// For each node, when the leader's link to it may not have worked, for a reason at either end or between.
    pub severed: Vec<IntervalSet>,
    /// When any of them may not have.
    pub incomplete: IntervalSet,
    /// When the leader may have had a reason to lose the lead, or clients may not have seen it.
    pub exposed: IntervalSet,
}

impl Position {
    pub fn of(run: &Run, leader: usize) -> Self {
        let count = run.group.history.setup.nodes.len();
        let severed: Vec<IntervalSet> = (0..count).map(|node| severed(run, leader, node)).collect();
        // Nothing says which support nodes a leader needs, or which links among them, so all count.
        let support: Vec<usize> = (0..count).filter(|node| !run.candidates.contains(node)).collect();
        let is_split =
            |period: &Period| support.iter().any(|&a| support.iter().any(|&b| !period.worst.is_linked(a, b)));
        let exposed = run
            .when(|period| !period.worst.up[leader] || !period.worst.reachable[leader])
            // `without_quorum` counts the header's members.
            .chain(run.when(|period| !period.has_first_membership))
            .chain(run.during_and_after(|period| period.may_move_lead || is_split(period)))
            .chain(support.iter().flat_map(|&node| severed[node].iter()))
            .chain(without_quorum(run, &severed))
            .collect();
        Self { incomplete: severed.iter().flat_map(IntervalSet::iter).collect(), severed, exposed }
    }
}

fn severed(run: &Run, leader: usize, node: usize) -> IntervalSet {
    let works = |period: &Period| {
        period.worst.up[leader] && period.worst.up[node] && period.worst.is_linked(leader, node)
    };
    let troubles: IntervalSet = run.when(|period| !works(period)).collect();
    let mut stretches: Vec<Range<u64>> = Vec::new();
    for trouble in troubles.iter() {
        // The start of the run is no fault, and waits until every node is ready.
        if trouble.start == 0 || node == leader {
            stretches.push(trouble);
            continue;
        }
        // A connection that has not recovered goes on backing off.
        let earlier = stretches.pop_if(|last| last.start > 0 && last.end >= trouble.start);
        let start = earlier.map_or(trouble.start, |earlier| earlier.start);
        stretches.push(start..recovered(run, node, start..trouble.end));
    }
    stretches.into_iter().collect()
}

/// By when the leader's link to `node` worked again after `trouble`.
fn recovered(run: &Run, node: usize, trouble: Range<u64>) -> u64 {
    let backed_off = [trouble.end - trouble.start, nanoseconds(TCP_RETRY), run.allowance];
    let latest = backed_off.into_iter().fold(trouble.end, u64::saturating_add);
    if !run.candidates.contains(&node) {
        return latest;
    }
    let answer = invoked_in(run.probes(node), trouble.end..u64::MAX).iter().find(|probe| probe.is_ok());
    let Some(answer) = answer else { return u64::MAX };
    // A follower that has passed a write on has shown that the link works.
    let is_passed_on = |call: &&&Call| {
        run.tries_writes
            && call.node == answer.node
            && call.is_write()
            && call.is_ok()
            && call.leader != Some(call.node)
    };
    let write = invoked_in(&run.group.calls, trouble.end..latest).iter().find(is_passed_on);
    write.map_or(latest, |write| write.completed.min(latest)).max(answer.completed)
}

/// When too many candidates were severed at once to leave a quorum.
fn without_quorum(run: &Run, severed: &[IntervalSet]) -> Vec<Range<u64>> {
    let spare = run.candidates.len() - run.group.history.setup.quorum;
    let all = run.candidates.iter().flat_map(|&node| severed[node].iter());
    let mut edges: Vec<_> = all.flat_map(|stretch| [(stretch.start, false), (stretch.end, true)]).collect();
    edges.sort_unstable();
    let (mut stretches, mut since, mut lost) = (Vec::new(), 0, 0);
    for (time, ends) in edges {
        stretches.extend((lost > spare).then_some(since..time));
        (since, lost) = (time, if ends { lost - 1 } else { lost + 1 });
    }
    stretches
}
