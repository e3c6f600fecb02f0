//! Cuts the power of disks, wipes them, and makes their syncs hang or fail.

use std::time::Duration;

use anyhow::Result;

use super::{Ailment, Faults};
use crate::agent::disk::{DiskRequest, DiskResponse, Health};
use crate::agent::protocol::Request;
use crate::history::{Action, Detail, Phase};
use crate::model::{Node, duration};
use crate::plan::steps::DiskFault;

/// How many failovers the system gets to sync something.
const PATIENCE_FAILOVERS: u32 = 3;

/// How often the nodes are asked whether they have, in real time.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

impl Faults<'_> {
    /// Says whether there was any node to harm.
    pub async fn harm_disks(&mut self, nodes: Vec<Node>, fault: DiskFault) -> Result<bool> {
        if nodes.is_empty() {
            return Ok(false);
        }
        match fault {
            DiskFault::PowerLoss => {
                self.cut_power(nodes.clone()).await?;
                self.revert(nodes, DiskRequest::LosePower, "power loss").await?
            }
            DiskFault::Wipe => {
                self.crash(nodes.clone(), None).await?;
                self.revert(nodes, DiskRequest::Wipe, "wipe").await?
            }
            DiskFault::Errors => self.sicken(nodes, Health::Failing, "syncs fail".to_owned()).await?,
            DiskFault::Stall { delay: None } => {
                self.sicken(nodes, Health::Stalled, "syncs hang".to_owned()).await?
            }
            DiskFault::Stall { delay: Some(delay) } => {
                let what = format!("syncs take {}", duration::rounded(delay));
                self.sicken(nodes, Health::Slow(delay.div_f64(self.workload.speed)), what).await?;
            }
        }
        Ok(true)
    }

    /// Lets the syncs of `nodes` work again, those that hang too.
    pub async fn mend_disks(&mut self, nodes: &[Node]) -> Result<()> {
        let before = self.ailments.clone();
        let mut nodes = nodes.to_vec();
        nodes.retain(|node| self.ailments.remove(&(node.clone(), Ailment::Disk)));
        if nodes.is_empty() {
            return Ok(());
        }
        let detail = Detail { nodes, ailing: self.ailing(&before), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Disk, detail.clone());
        self.order_disks(&detail.nodes, DiskRequest::Set(Health::Sound)).await?;
        self.conclude(Action::Disk, detail, Ok("syncs work again".to_owned()));
        Ok(())
    }

    /// Takes back the files of nodes that are down.
    async fn revert(&mut self, nodes: Vec<Node>, order: DiskRequest, what: &str) -> Result<()> {
        let detail = Detail { nodes, what: Some(what.to_owned()), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Disk, detail.clone());
        let effects = self.order_disks(&detail.nodes, order).await?;
        let seen = match effects.iter().map(|effect| effect.reverted).sum::<usize>() {
            _ if let Some(why) = missed(&detail.nodes, &effects) => Err(why),
            0 => Ok("everything had been synced".to_owned()),
            1 => Ok("1 file reverted".to_owned()),
            count => Ok(format!("{count} files reverted")),
        };
        self.conclude(Action::Disk, detail, seen);
        Ok(())
    }

    /// It lands when it meets a sync of the system's own, and is in force even if none comes.
    async fn sicken(&mut self, nodes: Vec<Node>, health: Health, what: String) -> Result<()> {
        let before = self.ailments.clone();
        self.ailments.extend(nodes.iter().map(|node| (node.clone(), Ailment::Disk)));
        let detail = Detail { nodes, what: Some(what), ailing: self.ailing(&before), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Disk, detail.clone());
        self.order_disks(&detail.nodes, DiskRequest::Set(health)).await?;
        let (clock, limit) = (self.journal.clock, self.workload.failover * PATIENCE_FAILOVERS);
        let began = clock.now();
        let seen = loop {
            let effects = self.order_disks(&detail.nodes, DiskRequest::Count).await?;
            if let Some(why) = missed(&detail.nodes, &effects) {
                break Err(why);
            }
            if effects.iter().any(|effect| effect.syncs > 0) {
                break Ok("a sync was affected".to_owned());
            }
            if clock.since(began) >= limit || self.journal.is_stopping() {
                let waited = duration::rounded(clock.since(began).min(limit));
                break Err(format!("nothing was synced within {waited}"));
            }
            clock.sleep(clock.lasting(POLL_INTERVAL)).await;
        };
        self.conclude(Action::Disk, detail, seen);
        Ok(())
    }

    async fn order_disks(&self, nodes: &[Node], order: DiskRequest) -> Result<Vec<DiskResponse>> {
        let effects = self.cluster.order(nodes, &Request::Disk(order)).await?;
        Ok(effects.into_iter().map(|effect| effect.disk).collect())
    }
}

/// Why the fault missed one of `nodes`, if it did.
fn missed(nodes: &[Node], effects: &[DiskResponse]) -> Option<String> {
    nodes
        .iter()
        .zip(effects)
        .find_map(|(node, effect)| Some(format!("in {node}, {}", effect.missed.as_ref()?)))
}
