//! The state that all clients of a run share.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use tokio::sync::watch;

use super::helpers::ClusterHelpers;
use super::op::OpKind;
use super::probe_rate::ProbeRate;
use crate::history::{Operation, Phase};
use crate::journal::Journal;
use crate::model::Process;
use crate::runtime::Cluster;
use crate::transport::{Address, Arguments};
use crate::workload::{Member, Workload};

pub struct RunContext {
    pub workload: Arc<Workload>,
    pub journal: Journal,
    pub addresses: Arc<[Address]>,
    pub helpers: ClusterHelpers,
    /// Whether the launcher wants each request and its reply.
    pub shows_exchanges: bool,
    pub last_seen: LastSeenValues,
    pub probe_rate: watch::Sender<ProbeRate>,
    next_process: AtomicU64,
    next_value: AtomicU64,
}

impl RunContext {
    pub async fn new(
        workload: Arc<Workload>,
        cluster: &Cluster,
        journal: Journal,
        shows_exchanges: bool,
    ) -> Result<Self> {
        Ok(Self {
            addresses: workload.members.iter().map(Member::address).collect(),
            helpers: ClusterHelpers::start(workload.clone(), cluster).await?,
            workload,
            journal,
            shows_exchanges,
            last_seen: LastSeenValues::default(),
            probe_rate: watch::Sender::default(),
            next_process: AtomicU64::new(0),
            next_value: AtomicU64::new(1),
        })
    }

    pub fn new_process(&self) -> Process {
        Process(self.next_process.fetch_add(1, Ordering::Relaxed))
    }

    pub fn new_value(&self) -> u64 {
        self.next_value.fetch_add(1, Ordering::Relaxed)
    }

    pub fn probe_pause(&self, group: usize) -> Duration {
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

/// The value that each register of each group was last seen to hold, for a cas to expect.
#[derive(Default)]
pub struct LastSeenValues(Mutex<HashMap<(usize, u64), u64>>);

impl LastSeenValues {
    pub fn get(&self, group: usize, key: u64) -> Option<u64> {
        self.0.lock().ok()?.get(&(group, key)).copied()
    }

    pub fn update(&self, group: usize, kind: OpKind, completion: &Operation) {
        let Arguments { key, value, .. } = kind.arguments();
        let seen =
            value.or_else(|| completion.value.as_ref()?.as_u64()).filter(|_| completion.phase == Phase::Ok);
        if let (Some(key), Some(value), Ok(mut last_seen)) = (key, seen, self.0.lock()) {
            last_seen.insert((group, key), value);
        }
    }
}
