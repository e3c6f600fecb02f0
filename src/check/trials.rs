//! What each trial of a measurement came to, from its history. Times are in nanoseconds.

use std::collections::BTreeSet;
use std::ops::Range;

use super::group::Group;
use super::intervals::IntervalSet;
use super::leaderless::vacancies;
use super::run::invoked_in;
use crate::history::{Call, History, Kind, Noted, Symbol, TrialEnd};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Trial {
    /// From the fault until another node led. This and the next two are `None` if that did not happen within the limit.
    pub leader: Option<u64>,
    /// Until one node led and all the others said no, to last.
    pub agreed: Option<u64>,
    /// Until a write was acknowledged that the old leader had no part in.
    pub write: Option<u64>,
    /// The width of the stretch in which the new leader took over. `leader` is its middle.
    pub resolution: Option<u64>,
    /// With no fault, how often a node was seen to take the lead.
    pub elections: usize,
    /// With no fault, for how long nodes said no and none was seen to lead.
    pub leaderless: u64,
    /// The new epochs that nobody was seen to lead. `None` where probes have none.
    pub burnt_epochs: Option<usize>,
    pub packets: u64,
    pub peak: u64,
    /// Whether the harness fell behind during it.
    pub is_starved: bool,
}

/// The trials that were seen to their end, but for those whose fault did not land.
pub fn trials(history: &History, limit: u64) -> Vec<Trial> {
    let (groups, starved) = (Group::all(history), IntervalSet::starved(history));
    let of_note = |note: &Noted<TrialEnd>| {
        let (mark, since) = (&note.trial, note.since);
        let name = mark.group.as_deref().and_then(|name| history.symbols.find(name));
        let group = groups.iter().find(|group| group.name == name)?;
        let trial = match note.nodes.first() {
            None => undisturbed(group, since, note.time, &starved),
            Some(old) => {
                let fault = history.nemesis.changes.iter().find(|change| change.began >= since)?;
                let (old, landed) =
                    (history.symbols.find(old.as_str())?, fault.ended.filter(|_| fault.landed())?);
                Failover { group, old, began: fault.began, landed, ended: note.time, limit }
                    .trial(mark.agreed)
            }
        };
        let is_starved = starved.length_outside(&(since..note.time)) < note.time.saturating_sub(since);
        Some(Trial { packets: mark.packets, peak: mark.peak, is_starved, ..trial })
    };
    history.nemesis.trials.iter().filter_map(of_note).collect()
}

fn undisturbed(group: &Group, began: u64, ended: u64, starved: &IntervalSet) -> Trial {
    let won = group.tenures.iter().filter(|tenure| (began..ended).contains(&tenure.first.completed));
    let within = |vacancy: Range<u64>| vacancy.start.max(began)..vacancy.end.min(ended);
    let leaderless =
        vacancies(group).into_iter().flatten().map(|it| starved.length_outside(&within(it))).sum();
    Trial {
        elections: won.count(),
        leaderless,
        burnt_epochs: burnt_epochs(group, began, ended),
        ..Trial::default()
    }
}

/// The epochs that probes first reported in a stretch, and that nobody is ever seen to lead. The highest of all may
/// yet be won.
fn burnt_epochs(group: &Group, began: u64, ended: u64) -> Option<usize> {
    let reported = |window| {
        let probes = invoked_in(&group.calls, window).iter().filter(|call| call.kind == Kind::Probe);
        probes.filter_map(|probe| probe.epoch.as_deref())
    };
    let (before, highest) = (reported(0..began).max()?, reported(0..u64::MAX).max()?);
    let mut new =
        BTreeSet::from_iter(reported(began..ended).filter(|&epoch| before < epoch && epoch < highest));
    for tenure in &group.tenures {
        tenure.epoch.inspect(|epoch| _ = new.remove(epoch));
    }
    Some(new.len())
}

struct Failover<'g, 'h> {
    group: &'g Group<'h>,
    old: Symbol,
    /// When the fault began, and when it had been seen to land.
    began: u64,
    landed: u64,
    ended: u64,
    limit: u64,
}

impl Failover<'_, '_> {
    fn trial(&self, agreed: Option<u64>) -> Trial {
        let theirs = |call: &&&Call| call.node != self.old && call.leader != Some(self.old) && call.is_ok();
        let writes = invoked_in(&self.group.calls, self.landed..self.ended).iter().filter(theirs);
        let written = writes.filter(|call| call.is_write()).map(|write| write.completed).min();
        let claims = self.answers().filter(|probe| probe.leads);
        let first =
            claims.min_by_key(|claim| claim.completed).filter(|claim| self.took(claim.completed).is_some());
        let last = self.answers().find(|probe| Some(probe.completed) == agreed);
        let middle = |probe: &Call| self.took(self.unchanged_at(probe).midpoint(probe.completed));
        let leader = first.and_then(middle);
        let until = first.map_or(self.began + self.limit, |claim| claim.completed);
        Trial {
            leader,
            agreed: last.and_then(middle).zip(leader).map(|(agreed, leader)| agreed.max(leader)),
            write: written.and_then(|time| self.took(time)),
            resolution: first.map(|claim| claim.completed - self.unchanged_at(claim)),
            burnt_epochs: burnt_epochs(self.group, self.began, until),
            ..Trial::default()
        }
    }

    /// What the survivors said during the trial.
    fn answers(&self) -> impl Iterator<Item = &Call> {
        let survivors = self.group.probes.iter().filter(|(node, _)| **node != self.old);
        let probes = survivors.flat_map(|(_, probes)| probes).copied();
        probes.filter(|probe| probe.is_ok() && (self.began..=self.ended).contains(&probe.completed))
    }

    /// When the probe before this one was sent, for the node may have answered that at once. One that got no answer
    /// counts too: some nodes give none during an election.
    fn unchanged_at(&self, probe: &Call) -> u64 {
        let before = invoked_in(&self.group.probes[&probe.node], 0..probe.invoked).last();
        before.map_or(self.began, |before| before.invoked.max(self.began))
    }

    fn took(&self, until: u64) -> Option<u64> {
        Some(until.saturating_sub(self.began)).filter(|took| *took <= self.limit)
    }
}
