//! What is counted and timed in every history. No verdict on a property rests on it.

use std::collections::BTreeMap;
use std::ops::Range;

use super::group::Group;
use super::intervals::IntervalSet;
use super::leaderless;
use super::reign::Tenure;
use super::run::invoked_in;
use super::safety::one_leader_at_a_time;
use crate::fault::{Change, Fault, Heal};
use crate::history::{Call, History, Kind, Phase, Redirect, Symbol, Traffic};
use crate::model::Epoch;

/// A run proves too little if the harness starved for more than one part in this many.
const STARVED_PARTS: u64 = 4;

/// Times are in nanoseconds.
#[derive(Debug, Default)]
pub struct Measures {
    pub duration: u64,
    pub starved: u64,
    /// In order of time.
    pub elections: Vec<Election>,
    /// This and the next two are summed over the groups, and `None` where no group shows them.
    pub leaderless: Option<u64>,
    /// The time with two leaders or more.
    pub contested: Option<u64>,
    pub burnt_epochs: Option<usize>,
    /// The longest time for which writes were tried and none succeeded, in any one group.
    pub longest_write_gap: Option<u64>,
    pub faults_landed: usize,
    pub faults_not_landed: usize,
    pub probes: usize,
    pub writes: Writes,
    pub unreadable: usize,
    /// How often routed clients were sent away, for each reason that occurred.
    pub redirects: BTreeMap<Redirect, usize>,
    /// `None` unless the history has a run's counts.
    pub packets: Option<Packets>,
}

#[derive(Debug)]
pub struct Packets {
    pub forwarded: u64,
    /// By faults.
    pub dropped: u64,
    /// By the harness, for lack of room.
    pub lost: u64,
    /// All that was forwarded between nodes, heartbeats and writes too, over the number of elections.
    pub per_election: Option<u64>,
}

#[derive(Debug, Default)]
pub struct Writes {
    pub acknowledged: usize,
    pub failed: usize,
    pub unknown: usize,
    pub lost: usize,
    pub duplicated: usize,
}

/// A node was seen to take the lead.
#[derive(Debug)]
pub struct Election {
    pub time: u64,
    pub node: Symbol,
    pub group: Option<Symbol>,
    pub epoch: Option<Epoch>,
    /// When it next said no.
    pub resigned: Option<u64>,
    /// Whether its group had had a leader before.
    pub is_failover: bool,
    /// How long after that leader was lost, if the history shows when it was.
    pub took: Option<u64>,
}

impl Measures {
    /// Everything but the lost and the duplicated writes, which take a check to find.
    pub(super) fn of(history: &History, groups: &[Group]) -> Self {
        let (start, end) = history.extent();
        let faults = || history.nemesis.faults();
        let starved = IntervalSet::starved(history);
        let mut measures = Self {
            duration: end - start,
            starved: starved.total(),
            leaderless: groups
                .iter()
                .filter_map(|group| leaderless::leaderless(group, &starved))
                .reduce(u64::saturating_add),
            contested: groups.iter().filter_map(one_leader_at_a_time::contested).reduce(u64::saturating_add),
            burnt_epochs: groups.iter().filter_map(leaderless::burnt_epochs).reduce(usize::saturating_add),
            longest_write_gap: groups.iter().filter_map(longest_write_gap).max(),
            elections: groups.iter().flat_map(elections).collect(),
            faults_landed: faults().filter(|fault| fault.landed()).count(),
            faults_not_landed: faults().filter(|fault| !fault.landed()).count(),
            redirects: history.clients.redirects.iter().map(|(kind, (count, _))| (*kind, *count)).collect(),
            ..Self::default()
        };
        measures.elections.sort_by_key(|election| election.time);
        measures.packets = history.nemesis.traffic.as_ref().map(|traffic| {
            let (all, inner) = (traffic.total(|_| true), traffic.total(|end| end != Traffic::CLIENTS));
            let per_election = inner.forwarded.checked_div(measures.elections.len() as u64);
            Packets { forwarded: all.forwarded, dropped: all.dropped, lost: traffic.lost, per_election }
        });
        for call in &history.clients.calls {
            measures.unreadable += usize::from(call.unreadable);
            match (call.kind, call.outcome) {
                (Kind::Probe, _) => measures.probes += 1,
                (Kind::Read, _) => {}
                (_, Phase::Ok) => measures.writes.acknowledged += 1,
                (_, Phase::Fail) => measures.writes.failed += 1,
                (_, Phase::Info | Phase::Invoke) => measures.writes.unknown += 1,
            }
        }
        measures
    }

    /// Whether the harness starved for so much of the run that it was no fair test.
    pub fn is_starved(&self) -> bool {
        self.starved > self.duration / STARVED_PARTS
    }

    pub fn failovers(&self) -> usize {
        self.elections.iter().filter(|election| election.is_failover).count()
    }

    /// The times of the failovers that could be timed, in the order in which they happened.
    pub fn failover_times(&self) -> Vec<u64> {
        self.elections.iter().filter_map(|election| election.took).collect()
    }
}

/// From one write's acknowledgement to the next, or after the last one to the last attempt.
fn longest_write_gap(group: &Group) -> Option<u64> {
    let writes = || group.calls.iter().filter(|call| call.is_write());
    let mut times = Vec::from_iter(writes().filter(|write| write.is_ok()).map(|write| write.completed));
    times.sort_unstable();
    // A witness is not tried, so its last gap lasts for as long as the nodes were watched.
    let last_try = if group.history.setup.witness { group.calls.last() } else { writes().next_back() };
    times.push(last_try?.invoked.max(*times.last()?));
    times.windows(2).map(|pair| pair[1] - pair[0]).max()
}

fn elections<'g>(group: &'g Group) -> impl Iterator<Item = Election> + 'g {
    group.tenures.iter().enumerate().map(|(index, tenure)| {
        let time = tenure.first.completed;
        let predecessor = group.tenures[..index].last();
        Election {
            time,
            node: tenure.first.node,
            group: group.name,
            epoch: tenure.epoch.cloned(),
            resigned: tenure.resigned.map(|no| no.completed),
            is_failover: predecessor.is_some(),
            took: predecessor.and_then(|old| lost_at(group, old, time)).map(|lost| time - lost),
        }
    })
}

/// When a leader that was replaced at `replaced` had been lost: at the fault that hit it, or else at its
/// last claim. An isolated leader goes on claiming, so the fault is the better mark.
fn lost_at(group: &Group, old: &Tenure, replaced: u64) -> Option<u64> {
    let changes = &group.history.nemesis.changes;
    let begun = |time| changes.partition_point(|change| change.began < time);
    let in_tenure = &changes[begun(old.first.completed)..begun(replaced)];
    let hits = |change: &Change| change.nodes.iter().any(|node| node.as_str() == group.text(old.first.node));
    let wrote_in = |stretch: Range<u64>| {
        let mut calls = invoked_in(&group.calls, stretch.clone()).iter();
        // Only the later half counts, since the fault took a moment to land.
        let is_late =
            |call: &Call| call.invoked > stretch.start.midpoint(stretch.end) && call.completed < stretch.end;
        calls.any(|call| {
            call.is_write()
                && call.is_ok()
                && call.leader.unwrap_or(call.node) == old.first.node
                && is_late(call)
        })
    };
    let is_about_clocks = |change: &Change| {
        matches!(change.fault(), Some(Fault::Clock(_))) || matches!(change.heal(), Some(Heal::Clock(_)))
    };
    let mut fault = None;
    // A clock fault alone deposes a leader only once its timers are due, and a reset mends nothing else.
    for change in in_tenure.iter().filter(|change| !is_about_clocks(change)) {
        if change.is_fault() && change.landed() && hits(change) {
            // A leader that went on taking writes had outlasted the earlier fault.
            fault = fault.filter(|earlier| !wrote_in(*earlier..change.began)).or(Some(change.began));
        } else if change.began < old.last.invoked && (change.heal() == Some(&Heal::LINKS) || hits(change)) {
            // It still led after the fault was mended.
            fault = None;
        }
    }
    fault.or(Some(old.last.invoked).filter(|&last| last < replaced))
}
