//! Works out when a leader was certainly able to keep leadership: no fault hit it, and its links to a quorum worked.
//!
//! A link does not work as soon as it is healed. TCP may back off for as long again as the outage lasted, and messages
//! from an old leader or an isolated candidate arrive only then.

use std::ops::Range;

use crate::check::group::invoked_in;
use crate::check::intervals::IntervalSet;
use crate::check::period::Period;
use crate::check::run::Run;
use crate::history::Call;
use crate::model::duration::nanoseconds;
use crate::model::speed::TCP_RETRY;

pub struct LeaderLinks {
    /// For each node, when the leader's link to it may not have worked, for a reason at either end or between.
    pub severed: Vec<IntervalSet>,
    /// When any of those links may not have worked.
    pub any_severed: IntervalSet,
    /// When the leader may have had a reason to lose leadership, or clients may not have seen it.
    pub exposed: IntervalSet,
}

impl LeaderLinks {
    pub fn of(run: &Run, leader: usize) -> Self {
        let count = run.history.setup.nodes.len();
        let severed: Vec<IntervalSet> = (0..count).map(|node| severed(run, leader, node)).collect();
        // Nothing says which support nodes a leader needs, or which links among them, so all count.
        let support: Vec<usize> = (0..count).filter(|node| !run.candidates.contains(node)).collect();
        let is_split =
            |period: &Period| support.iter().any(|&a| support.iter().any(|&b| !period.worst.is_linked(a, b)));
        let exposed = run
            .when(|period| !period.is_observable(leader))
            // `without_quorum` counts the header's members, so it does not apply to any other membership.
            .chain(run.when(|period| !period.has_first_membership))
            .chain(run.during_and_after(|period| period.may_depose || is_split(period)))
            .chain(support.iter().flat_map(|&node| severed[node].iter()))
            .chain(without_quorum(run, &severed))
            .collect();
        Self { any_severed: severed.iter().flat_map(IntervalSet::iter).collect(), severed, exposed }
    }
}

fn severed(run: &Run, leader: usize, node: usize) -> IntervalSet {
    let works = |period: &Period| {
        period.worst.up[leader] && period.worst.up[node] && period.worst.is_linked(leader, node)
    };
    let outages: IntervalSet = run.when(|period| !works(period)).collect();
    let mut intervals: Vec<Range<u64>> = Vec::new();
    for outage in outages.iter() {
        // The first outage is the start of the run, which waits until every node is ready.
        if outage.start == 0 || node == leader {
            intervals.push(outage);
            continue;
        }
        // A connection that has not recovered goes on backing off.
        let earlier = intervals.pop_if(|last| last.start > 0 && last.end >= outage.start);
        let start = earlier.map_or(outage.start, |earlier| earlier.start);
        intervals.push(start..recovered(run, node, start..outage.end));
    }
    intervals.into_iter().collect()
}

/// By when the leader's link to `node` worked again after `outage`.
fn recovered(run: &Run, node: usize, outage: Range<u64>) -> u64 {
    let backed_off = [outage.end - outage.start, nanoseconds(TCP_RETRY), run.allowance];
    let latest = backed_off.into_iter().fold(outage.end, u64::saturating_add);
    if !run.candidates.contains(&node) {
        return latest;
    }
    let answer = invoked_in(run.probes(node), outage.end..u64::MAX).iter().find(|probe| probe.is_ok());
    let Some(answer) = answer else { return u64::MAX };
    // A follower that has forwarded a write has shown that the link works.
    let is_forwarded = |call: &&&Call| {
        run.tries_writes && call.node == answer.node && call.is_ok_write() && call.leader != Some(call.node)
    };
    let write = invoked_in(&run.group.calls, outage.end..latest).iter().find(is_forwarded);
    write.map_or(latest, |write| write.completed.min(latest)).max(answer.completed)
}

/// When too many candidates were severed at once to leave a quorum.
fn without_quorum(run: &Run, severed: &[IntervalSet]) -> Vec<Range<u64>> {
    let tolerated = run.candidates.len() - run.history.setup.quorum;
    let all = run.candidates.iter().flat_map(|&node| severed[node].iter());
    let mut edges: Vec<_> =
        all.flat_map(|interval| [(interval.start, false), (interval.end, true)]).collect();
    edges.sort_unstable();
    let (mut intervals, mut since, mut lost) = (Vec::new(), 0, 0);
    for (time, ends) in edges {
        intervals.extend((lost > tolerated).then_some(since..time));
        (since, lost) = (time, if ends { lost - 1 } else { lost + 1 });
    }
    intervals
}
