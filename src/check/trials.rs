//! The result of each trial of a measurement, from its history. Times are in nanoseconds.

use std::collections::BTreeSet;
use std::ops::Range;

use super::group::{Group, invoked_in};
use super::leaderless;
use crate::history::{Call, History, Noted, TrialEnd};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trial {
    /// The time from the fault until another node led. Each of the three times is `None` if it exceeded the limit.
    pub leader: Option<u64>,
    /// The time until one node led and all the others said no, and kept doing so.
    pub agreed: Option<u64>,
    /// The time until a write was acknowledged without the old leader.
    pub write: Option<u64>,
    /// The width of the interval in which the new leader took over. `leader` is its midpoint.
    pub resolution: Option<u64>,
    /// With no fault, how often a node was seen to become leader.
    pub elections: usize,
    /// With no fault, for how long nodes said no and none was seen to lead.
    pub leaderless: u64,
    /// How many new epochs had no observed leader. `None` if probes report no epochs.
    pub burnt_epochs: Option<usize>,
    pub packets: u64,
    pub peak: u64,
    /// Whether the harness fell behind during the trial.
    pub is_starved: bool,
}

/// The trials that ran to their end, except those whose fault did not land.
pub fn trials(history: &History, limit: u64) -> Vec<Trial> {
    let groups = Group::all(history);
    let of_note = |note: &Noted<TrialEnd>| {
        let name = note.trial.group.as_deref().and_then(|name| history.symbols.find(name));
        let (group, window) = (groups.iter().find(|group| group.name == name)?, note.since..note.time);
        let is_starved = group.elapsed(&window) < note.time.saturating_sub(note.since);
        let trial =
            if note.nodes.is_empty() { without_fault(group, window) } else { failover(group, note, limit)? };
        Some(Trial { packets: note.trial.packets, peak: note.trial.peak, is_starved, ..trial })
    };
    history.nemesis.trials.iter().filter_map(of_note).collect()
}

fn without_fault(group: &Group, window: Range<u64>) -> Trial {
    Trial {
        elections: group.tenures.iter().filter(|tenure| window.contains(&tenure.first.completed)).count(),
        leaderless: leaderless::duration(group, window.clone()).unwrap_or(0),
        burnt_epochs: burnt_epochs(group, window),
        ..Trial::default()
    }
}

/// Measures a trial whose fault hit the leader, unless that fault did not land.
fn failover(group: &Group, note: &Noted<TrialEnd>, limit: u64) -> Option<Trial> {
    let old = group.history.symbols.find(note.nodes[0].as_str())?;
    let fault = group.history.nemesis.changes.iter().find(|change| change.began >= note.since)?;
    let (began, landed) = (fault.began, fault.ended.filter(|_| fault.landed())?);
    let took = |until: u64| Some(until.saturating_sub(began)).filter(|took| *took <= limit);
    // The answer may have changed at any time since the previous probe was sent, because the node may have answered
    // that one at once. An unanswered probe counts too, since some nodes do not answer during an election.
    let previous = |probe: &Call| {
        let before = invoked_in(&group.probes[&probe.node], 0..probe.invoked).last();
        before.map_or(began, |before| before.invoked.max(began))
    };
    let midpoint = |probe: &Call| took(previous(probe).midpoint(probe.completed));

    let survivors = group.probes.iter().filter(|(node, _)| **node != old);
    let probes = survivors.flat_map(|(_, probes)| probes).copied();
    let mut answers = probes.filter(|probe| probe.is_ok() && (began..=note.time).contains(&probe.completed));
    let first = answers.clone().filter(|answer| answer.leads).min_by_key(|claim| claim.completed);
    let first = first.filter(|claim| took(claim.completed).is_some());
    let last = answers.find(|answer| Some(answer.completed) == note.trial.agreed);
    let writes = invoked_in(&group.calls, landed..note.time).iter().filter(|call| call.is_ok_write());
    let writes = writes.filter(|write| write.node != old && write.leader != Some(old));
    let leader = first.and_then(midpoint);
    Some(Trial {
        leader,
        agreed: last.and_then(midpoint).zip(leader).map(|(agreed, leader)| agreed.max(leader)),
        write: writes.map(|write| write.completed).min().and_then(took),
        resolution: first.map(|claim| claim.completed - previous(claim)),
        burnt_epochs: burnt_epochs(group, began..first.map_or(began + limit, |claim| claim.completed)),
        ..Trial::default()
    })
}

/// Counts the epochs that probes first reported in `window`, and that nobody is ever seen to lead. The highest epoch of
/// the history does not count, since it may yet be won.
fn burnt_epochs(group: &Group, window: Range<u64>) -> Option<usize> {
    let reported = |window| {
        let probes = invoked_in(&group.calls, window).iter().filter(|call| call.is_probe());
        probes.filter_map(|probe| probe.epoch.as_deref())
    };
    let (before, highest) = (reported(0..window.start).max()?, reported(0..u64::MAX).max()?);
    let mut new = BTreeSet::from_iter(reported(window).filter(|&epoch| before < epoch && epoch < highest));
    group.tenures.iter().filter_map(|tenure| tenure.epoch).for_each(|epoch| _ = new.remove(epoch));
    Some(new.len())
}
