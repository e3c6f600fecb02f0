//! The state that all clients of a run share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;

use super::helpers::ClusterHelpers;
use super::probe_rate::ProbeRate;
use crate::journal::Journal;
use crate::model::Process;
use crate::transport::Address;
use crate::workload::{Member, Workload};

pub struct RunContext {
    pub workload: Arc<Workload>,
    pub journal: Journal,
    pub addresses: Arc<[Address]>,
    pub helpers: ClusterHelpers,
    /// Whether the launcher wants each request and its reply.
    pub shows_exchanges: bool,
    /// The value that each register was last seen to hold, by group and key, for a cas to expect.
    pub last_seen: Mutex<HashMap<(usize, u64), u64>>,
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
        self.probe_rate.borrow().interval(group, self.journal.clock.now(), self.workload.probe.every)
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
