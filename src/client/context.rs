//! The state that all clients of a run share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use super::helpers::ClusterHelpers;
use super::probe_rate::ProbeRate;
use crate::fault::Impact;
use crate::journal::Journal;
use crate::model::Process;
use crate::workload::{Member, Workload};

/// How many times less often a node is probed where nothing is expected to happen.
const SPARSE_FACTOR: u32 = 4;

/// At this rate no write is due within any run.
const LOWEST_WRITE_RATE: f64 = 1e-9;

pub struct RunContext {
    pub workload: Arc<Workload>,
    pub journal: Journal,
    pub helpers: ClusterHelpers,
    /// Whether the launcher wants each request and its reply.
    pub shows_exchanges: bool,
    /// The value that each register was last seen to hold, by group and key, for a cas to expect.
    pub last_seen: Mutex<HashMap<(usize, u64), u64>>,
    /// Each value whose `add` has been acknowledged, with its group and the time.
    pub added: Mutex<Vec<(usize, u64, u64)>>,
    pub probe_rate: watch::Sender<ProbeRate>,
    pub next_process: AtomicU64,
    pub next_value: AtomicU64,
}

impl RunContext {
    pub fn new_process(&self) -> Process {
        Process(self.next_process.fetch_add(1, Ordering::Relaxed))
    }

    pub fn new_value(&self) -> u64 {
        self.next_value.fetch_add(1, Ordering::Relaxed)
    }

    pub fn probe_interval(&self, group: usize) -> Duration {
        self.probe_rate.borrow().interval(group, self.journal.clock.now(), self.workload.probe_interval)
    }

    /// How long the prober of the node at `position` waits, if its last probe began at `last`.
    pub fn time_to_next_probe(&self, position: usize, group: usize, last: u64) -> Duration {
        let (clock, usual) = (self.journal.clock, self.probe_interval(group));
        if self.probe_rate.borrow().is_measuring {
            return usual.saturating_sub(clock.since(last));
        }
        self.journal.with_observer(|observer, now| {
            // If a new leader overlaps with the old one, only a prompt answer of that can prove it.
            if observer.group(group).state.newest_reign > last {
                return (usual / SPARSE_FACTOR).saturating_sub(clock.since(last));
            }
            let is_dead = observer.state.has(&self.workload.members[position].name, &Impact::Down(None));
            clock.until_tick(
                last,
                if is_dead || observer.is_quiet(group, now) { self.sparse(usual) } else { usual },
            )
        })
    }

    /// The time between two writes to the node at `position`, while a plan has changed it from the `usual`.
    pub fn changed_write_interval(&self, position: usize, usual: Duration) -> Option<Duration> {
        let node = &self.workload.members[position].name;
        let rate = self.journal.with_observer(|observer, _| observer.state.write_rate(node));
        (rate != 1.0).then(|| usual.div_f64(rate.max(LOWEST_WRITE_RATE)))
    }

    /// Whether the node at `position` has made no claim to lead, and has not changed its answer, since `time`.
    pub fn has_followed_since(&self, position: usize, group: usize, time: u64) -> bool {
        let node = &self.workload.members[position].name;
        self.journal
            .with_observer(|observer, _| observer.group(group).state.views[node].has_followed_since(time))
    }

    /// Whether the node at `position` has begun a reign since `time`.
    pub fn has_won_since(&self, position: usize, group: usize, time: u64) -> bool {
        let node = &self.workload.members[position].name;
        self.journal
            .with_observer(|observer, _| observer.group(group).state.views[node].reign_since > Some(time))
    }

    /// The interval for a probe that is expected to show nothing new. Claims still come well within `silence`.
    fn sparse(&self, usual: Duration) -> Duration {
        usual * ((self.workload.silence() / 3).div_duration_f64(usual) as u32).clamp(1, SPARSE_FACTOR)
    }

    /// Every pair of a candidate's position and a group.
    pub fn targets(&self) -> impl Iterator<Item = (usize, usize)> {
        self.candidates()
            .flat_map(|(position, _)| self.workload.group_numbers().map(move |group| (position, group)))
    }

    /// The nodes that are probed and written to, with their positions.
    pub fn candidates(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.workload.members.iter().enumerate().filter(|(_, member)| member.is_candidate)
    }
}
