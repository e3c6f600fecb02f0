//! Measures the time without a leader, and the epochs that elected nobody. Only what the history proves is counted.

use std::collections::BTreeSet;
use std::ops::Range;

use super::group::{Group, invoked_in};
use super::intervals::{IntervalSet, intersection};
use super::reign;
use crate::history::{Call, Phase};

/// For how much of `window`, from the first claim on, nodes said no and none was seen to lead. It is `None` if no probe
/// was answered.
pub fn duration(group: &Group, window: Range<u64>) -> Option<u64> {
    let answers = group.probes.values().flatten().filter(|probe| probe.is_ok());
    let end = answers.map(|answer| answer.completed).max()?;
    let start = group.claims.first().map_or(0, |claim| claim.call.completed);
    // An unreadable reply may have been a yes.
    let unreadable = group.calls.iter().filter(|call| call.unreadable).map(|call| call.interval());
    let claimed = group.probes.values().flat_map(|probes| claiming_intervals(group, probes));
    let led: IntervalSet = unreadable.chain(claimed).chain(writing_intervals(group)).collect();

    let mut gaps = led.gaps(start..u64::MAX);
    // A leader that answered within `silence` of the end still leads. It was just not probed again.
    gaps.pop_if(|gap| {
        !group.claims.is_empty() && gap.end == u64::MAX && end.saturating_sub(gap.start) <= group.silence
    });
    let leaderless = gaps.into_iter().filter_map(|gap| between_noes(group, gap));
    Some(leaderless.map(|interval| group.elapsed(&intersection(&interval, &window))).sum())
}

/// When one node may have led: from each yes to its next answer, if that is a yes too. A silence in which
/// another was elected does not count, since a paused leader says yes once more when it wakes. Nor does one
/// in which the node refused a probe.
fn claiming_intervals(group: &Group, probes: &[&Call]) -> Vec<Range<u64>> {
    let elections = |time| group.tenures.partition_point(|tenure| tenure.first.completed < time);
    let replaced = |a: &Call, b: &Call| {
        let has_refused =
            || invoked_in(probes, a.completed..b.invoked).iter().any(|it| it.outcome == Phase::Fail);
        b.completed.saturating_sub(a.completed) > group.silence
            && (elections(a.completed.saturating_add(1)) < elections(b.completed) || has_refused())
    };
    let extent = |run: &[&Call]| run[0].invoked..run.iter().fold(0, |end, yes| end.max(yes.completed));
    reign::map_streaks(probes, |a, b| !replaced(a, b), extent)
}

/// When writes were being acknowledged under one leader. A write marks only its completion, since it may
/// have waited out a whole election.
fn writing_intervals(group: &Group) -> Vec<Range<u64>> {
    let mut writes = Vec::from_iter(group.calls.iter().copied().filter(|call| call.is_ok_write()));
    writes.sort_by_key(|write| write.completed);
    let runs = writes.chunk_by(|a, b| {
        a.leader == b.leader && a.epoch == b.epoch && b.completed - a.completed <= group.silence
    });
    runs.map(|run| run[0].completed..run[run.len() - 1].completed).collect()
}

/// The part of `gap` from the first no within it to the last. It may be empty.
fn between_noes(group: &Group, gap: Range<u64>) -> Option<Range<u64>> {
    let is_no = |call: &&&Call| call.is_probe() && call.is_ok() && !call.leads && call.completed < gap.end;
    let mut noes = invoked_in(&group.calls, gap.clone()).iter().filter(is_no);
    Some(noes.clone().map(|no| no.completed).min()?..noes.next_back()?.invoked)
}

/// How many epochs were reported and superseded with nobody seen to lead in them. `None` if no claim has an epoch.
///
/// Epochs need not be consecutive, so a number that was skipped unseen does not count. Nor do those below
/// every claim, in which nodes start, or the highest, which may yet be won.
pub fn burnt_epochs(group: &Group) -> Option<usize> {
    let (mut led, mut reported) = (BTreeSet::new(), BTreeSet::new());
    for call in group.calls.iter().filter(|call| call.epoch.is_some()) {
        if call.leads || call.is_write() {
            led.extend(call.epoch.as_deref());
        } else if call.is_probe() {
            reported.extend(call.epoch.as_deref());
        }
    }
    let (first, highest) = (led.first()?, led.last().max(reported.last())?);
    Some(reported.difference(&led).filter(|&epoch| first < epoch && epoch < highest).count())
}
