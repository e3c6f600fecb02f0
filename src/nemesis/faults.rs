//! Applies faults and heals, and records each as landed only once that has been seen.

use std::time::Duration;

use anyhow::Result;

use crate::agent::protocol::Order;
use crate::cluster::Cluster;
use crate::history::{Action, Detail, Phase};
use crate::journal::Journal;
use crate::model::{ClockFault, Links, Node, duration};
use crate::workload::Workload;

const GLANCE: Duration = Duration::from_millis(1);

/// How long a datagram gets to cross a mended link, on however busy a machine.
const KNOCK_PATIENCE: Duration = Duration::from_secs(2);

/// The one way in which a run changes its cluster, so that changes never interleave.
pub struct Faults<'a> {
    workload: &'a Workload,
    cluster: &'a Cluster,
    journal: &'a Journal,
    links: Links,
}

impl<'a> Faults<'a> {
    pub fn new(workload: &'a Workload, cluster: &'a Cluster, journal: &'a Journal) -> Self {
        Self { workload, cluster, journal, links: Links::default() }
    }

    /// Adds cuts to those in force. Says whether any was new.
    ///
    /// A cut lands when it drops a frame of the system's own: one that nothing crosses tests nothing.
    pub async fn cut(&mut self, nodes: Vec<Node>, cuts: &Links) -> bool {
        let new: Links = cuts.cuts().filter(|(from, to)| self.links.carries(from, to)).collect();
        if new == Links::default() {
            return false;
        }
        self.links = self.links.cuts().chain(new.cuts()).collect();
        let network = &self.cluster.network;
        let dropped = || new.cuts().map(|(from, to)| network.traffic(from, to).dropped).sum::<u64>();
        let (before, limit) = (dropped(), self.workload.failover * 2);
        let detail = Detail { nodes, links: Some(self.links.clone()), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Partition, detail.clone());
        network.set(&self.links);
        let seen = match self.see(limit, || dropped() > before).await {
            true => Ok("frames were dropped".to_owned()),
            false => Err(format!("the nodes sent nothing across it within {}", duration::rounded(limit))),
        };
        self.conclude(Action::Partition, detail, seen);
        true
    }

    /// Mends every link. The system may be backing off, so each link is tried with a datagram of ours.
    pub async fn heal_network(&mut self) -> Result<()> {
        let mended = std::mem::take(&mut self.links);
        if mended == Links::default() {
            return Ok(());
        }
        let network = &self.cluster.network;
        let forwarded = || mended.cuts().map(|(from, to)| network.traffic(from, to).forwarded);
        let before: Vec<u64> = forwarded().collect();
        let nodes = self.journal.look(|observer, _| observer.cut_off.iter().cloned().collect());
        let detail = Detail { nodes, links: Some(Links::default()), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Heal, detail.clone());
        network.set(&self.links);
        let members = &self.workload.members;
        for from in members {
            let unreached = members.iter().filter(|to| !mended.carries(&from.name, &to.name));
            let knock = Order::Knock(unreached.map(|to| to.ip).collect());
            self.cluster.order(std::slice::from_ref(&from.name), &knock).await?;
        }
        let seen = match self
            .see(self.journal.clock.lasting(KNOCK_PATIENCE), || {
                forwarded().zip(&before).all(|(now, before)| now > *before)
            })
            .await
        {
            true => Ok("frames crossed every mended link".to_owned()),
            false => Err("a mended link carried no frame".to_owned()),
        };
        self.conclude(Action::Heal, detail, seen);
        Ok(())
    }

    /// Pauses those of `nodes` that run. Says whether there were any; so do the next three.
    pub async fn pause(&self, mut nodes: Vec<Node>) -> Result<bool> {
        self.journal
            .look(|seen, _| nodes.retain(|node| !seen.paused.contains(node) && !seen.down.contains(node)));
        self.signal(Action::Pause, nodes, Order::Pause, "stopped").await
    }

    pub async fn resume(&self, mut nodes: Vec<Node>) -> Result<bool> {
        self.journal.look(|seen, _| nodes.retain(|node| seen.paused.contains(node)));
        self.signal(Action::Resume, nodes, Order::Resume, "running again").await
    }

    pub async fn crash(&self, mut nodes: Vec<Node>) -> Result<bool> {
        self.journal.look(|seen, _| nodes.retain(|node| !seen.down.contains(node)));
        self.signal(Action::Crash, nodes, Order::Crash, "gone").await
    }

    pub async fn restart(&self, mut nodes: Vec<Node>) -> Result<bool> {
        self.journal
            .look(|seen, _| nodes.retain(|node| seen.down.contains(node) || seen.exited.contains_key(node)));
        self.signal(Action::Restart, nodes, Order::Start, "started").await
    }

    /// Changes the clocks of `nodes`. It has landed once a process of each has read the right time.
    pub async fn set_clocks(&self, mut nodes: Vec<Node>, fault: ClockFault) -> Result<bool> {
        self.journal
            .look(|seen, _| nodes.retain(|node| fault != ClockFault::Reset || seen.skewed.contains(node)));
        if nodes.is_empty() {
            return Ok(false);
        }
        let detail = Detail { nodes, clock: Some(fault), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Clock, detail.clone());
        let effects = self.cluster.order(&detail.nodes, &Order::Clock(fault)).await?;
        let readings =
            detail.nodes.iter().zip(effects).filter_map(|(node, effect)| Some((node.clone(), effect.clock?)));
        self.journal.record(Phase::Ok, Action::Clock, Detail { readings: readings.collect(), ..detail });
        Ok(true)
    }

    /// Undoes every fault, and restarts the processes that ended by themselves too.
    pub async fn heal(&mut self) -> Result<()> {
        self.set_clocks(self.workload.nodes(), ClockFault::Reset).await?;
        self.heal_network().await?;
        self.resume(self.workload.nodes()).await?;
        self.restart(self.workload.nodes()).await.map(drop)
    }

    async fn signal(&self, action: Action, nodes: Vec<Node>, order: Order, state: &str) -> Result<bool> {
        if nodes.is_empty() {
            return Ok(false);
        }
        let detail = Detail { nodes, ..Detail::default() };
        self.journal.record(Phase::Invoke, action, detail.clone());
        let effects = self.cluster.order(&detail.nodes, &order).await?;
        let counts: Vec<usize> = effects.iter().map(|effect| effect.processes).collect();
        let seen = match (counts.iter().position(|count| *count == 0), counts.iter().sum()) {
            (Some(empty), _) => Err(format!("{} had no such process", detail.nodes[empty])),
            (None, 1usize) => Ok(format!("1 process {state}")),
            (None, count) => Ok(format!("{count} processes {state}")),
        };
        self.conclude(action, detail, seen);
        Ok(true)
    }

    async fn see(&self, limit: Duration, landed: impl Fn() -> bool) -> bool {
        let clock = self.journal.clock;
        let glancing = async {
            while !landed() {
                clock.sleep(GLANCE).await;
            }
        };
        clock.within(limit, glancing).await.is_some()
    }

    fn conclude(&self, action: Action, detail: Detail, seen: Result<String, String>) {
        let phase = if seen.is_ok() { Phase::Ok } else { Phase::Fail };
        self.journal.record(phase, action, Detail { note: Some(seen.unwrap_or_else(|why| why)), ..detail });
    }
}
