//! What a group went without: time with no leader, and epochs that gave it none. Doubt counts for neither.

use std::collections::BTreeSet;
use std::ops::Range;

use super::group::Group;
use super::intervals::IntervalSet;
use crate::history::{Call, Kind};

/// For how long nodes said no and none was seen to lead, from the first claim on. `None` if no probe was answered.
pub fn leaderless(group: &Group, starved: &IntervalSet) -> Option<u64> {
    Some(vacancies(group)?.map(|stretch| starved.length_outside(&stretch)).sum())
}

/// When that was. Some may be empty.
pub fn vacancies(group: &Group) -> Option<impl Iterator<Item = Range<u64>>> {
    let probes = || group.probes.values().flatten();
    let end = probes().filter(|probe| probe.is_ok()).map(|probe| probe.completed).max()?;
    let start = group.claims.first().map_or(0, |claim| claim.call.completed);
    // An unreadable reply may have been a yes.
    let perhaps = group.calls.iter().filter(|call| call.unreadable);
    let held = group.probes.values().flat_map(|probes| held(group, probes));
    let led: IntervalSet =
        perhaps.map(|call| call.invoked..call.completed).chain(held).chain(served(group)).collect();

    let mut gaps = led.gaps(start..u64::MAX);
    // A leader that answered this shortly before the end is not missing; its next probe is.
    gaps.pop_if(|gap| {
        !group.claims.is_empty() && gap.end == u64::MAX && end.saturating_sub(gap.start) <= group.silence()
    });
    Some(gaps.into_iter().filter_map(|gap| refused(group, &gap)))
}

/// When one node may have led: from each yes to its next answer, if that is a yes too. A silence in which
/// another was elected does not count, since a paused leader says yes once more when it wakes.
fn held(group: &Group, probes: &[&Call]) -> Vec<Range<u64>> {
    let elections = |time| group.tenures.partition_point(|tenure| tenure.first.completed < time);
    let replaced = |a: &Call, b: &Call| {
        b.completed.saturating_sub(a.completed) > group.silence()
            && elections(a.completed.saturating_add(1)) < elections(b.completed)
    };
    let answers: Vec<&Call> = probes.iter().copied().filter(|probe| probe.is_ok()).collect();
    let runs = answers.chunk_by(|a, b| a.leads && b.leads && !replaced(a, b)).filter(|run| run[0].leads);
    runs.map(|run| run[0].invoked..run.iter().fold(0, |end, yes| end.max(yes.completed))).collect()
}

/// When writes were being acknowledged under one leader. A write marks only its completion, since it may
/// have waited out a whole election.
fn served(group: &Group) -> Vec<Range<u64>> {
    let mut writes: Vec<&Call> =
        group.calls.iter().copied().filter(|call| call.is_write() && call.is_ok()).collect();
    writes.sort_by_key(|write| write.completed);
    let runs = writes.chunk_by(|a, b| {
        a.leader == b.leader && a.epoch == b.epoch && b.completed - a.completed <= group.silence()
    });
    runs.map(|run| run[0].completed..run[run.len() - 1].completed).collect()
}

/// The part of `gap` from the first no within it to the last. It may be empty.
fn refused(group: &Group, gap: &Range<u64>) -> Option<Range<u64>> {
    let until = |time| group.calls.partition_point(|call| call.invoked < time);
    let within = group.calls[until(gap.start)..until(gap.end)].iter();
    let mut noes = within
        .filter(|call| call.kind == Kind::Probe && call.is_ok() && !call.leads && call.completed < gap.end);
    Some(noes.clone().map(|no| no.completed).min()?..noes.next_back()?.invoked)
}

/// How many epochs were reported and left behind, with nobody seen to lead in them. `None` if no claim has one.
///
/// Epochs need not be consecutive, so a number that was skipped unseen does not count. Nor do those below
/// every claim, in which nodes start, or the highest, which may yet be won.
pub fn burnt_epochs(group: &Group) -> Option<usize> {
    let (mut led, mut reported) = (BTreeSet::new(), BTreeSet::new());
    for call in group.calls.iter().filter(|call| call.epoch.is_some()) {
        if call.leads || call.is_write() {
            led.extend(call.epoch.as_deref());
        } else if call.kind == Kind::Probe {
            reported.extend(call.epoch.as_deref());
        }
    }
    let (first, highest) = (led.first()?, led.last().max(reported.last())?);
    Some(reported.difference(&led).filter(|&epoch| first < epoch && epoch < highest).count())
}
