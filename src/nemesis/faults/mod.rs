//! Applies faults and heals, and records each as landed only once that has been seen. A file for each family.

mod clock;
mod command;
mod disk;
mod network;
mod process;

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use crate::fault::ClockChange;
use crate::history::{Action, Detail, Phase};
use crate::journal::Journal;
use crate::model::Node;
use crate::runtime::Cluster;
use crate::workload::Workload;
use command::Errand;
use network::Disturbances;

pub use network::{Disturbance, Mending};

const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A fault that takes only a part of a node out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Ailment {
    /// The process of this name is paused.
    Paused(String),
    Down(String),
    /// Its syncs hang, are slow, or fail.
    Disk,
}

/// The one way in which a run changes its cluster, so that changes never interleave.
pub struct Faults<'a> {
    workload: &'a Workload,
    cluster: &'a Cluster,
    journal: &'a Journal,
    disturbances: Disturbances,
    ailments: BTreeSet<(Node, Ailment)>,
    errands: Vec<Errand>,
}

impl<'a> Faults<'a> {
    pub fn new(workload: &'a Workload, cluster: &'a Cluster, journal: &'a Journal) -> Self {
        Self {
            workload,
            cluster,
            journal,
            disturbances: Disturbances::default(),
            ailments: BTreeSet::new(),
            errands: Vec::new(),
        }
    }

    /// Undoes every fault, and restarts the processes that ended by themselves too.
    pub async fn heal(&mut self) -> Result<()> {
        self.heal_among(&self.workload.nodes(), Mending::All).await?;
        self.finish_commands().await
    }

    /// Undoes every fault of some nodes, and mends some links.
    pub async fn heal_among(&mut self, nodes: &[Node], links: Mending<'_>) -> Result<()> {
        self.set_clocks(nodes.to_vec(), ClockChange::Reset).await?;
        self.mend_disks(nodes).await?;
        self.mend(links).await?;
        self.revive(nodes).await
    }

    /// For a record's `ailing`: the nodes with an ailment, or nothing if that is still as it was `before`.
    fn ailing(&self, before: &BTreeSet<(Node, Ailment)>) -> Option<Vec<Node>> {
        let nodes = BTreeSet::from_iter(self.ailments.iter().map(|(node, _)| node.clone()));
        (self.ailments != *before).then(|| Vec::from_iter(nodes))
    }

    /// Waits until something is so, for at most `limit`.
    async fn see(&self, limit: Duration, landed: impl Fn() -> bool) -> bool {
        let clock = self.journal.clock;
        let glancing = async {
            while !landed() {
                clock.sleep(POLL_INTERVAL).await;
            }
        };
        clock.within(limit, glancing).await.is_some()
    }

    /// Records the end of a change, with what was seen or why it did not land.
    fn conclude(&self, action: Action, detail: Detail, seen: Result<String, String>) {
        let phase = if seen.is_ok() { Phase::Ok } else { Phase::Fail };
        self.journal.record(phase, action, Detail { note: Some(seen.unwrap_or_else(|why| why)), ..detail });
    }
}
