//! Disturbs and mends links.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rand::Rng;

use super::Faults;
use crate::agent::protocol::Order;
use crate::history::{Action, Detail, Phase};
use crate::model::{Links, Node, duration};
use crate::nemesis::plan::NetworkFault;
use crate::nemesis::shape;

/// How long a datagram gets to cross a mended link, on however busy a machine.
const KNOCK_PATIENCE: Duration = Duration::from_secs(2);

/// One network fault that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disturbance(usize);

/// Which network faults to end.
#[derive(Clone, Copy, Debug)]
pub enum Mending<'a> {
    All,
    /// This one. A link that another covers too stays disturbed.
    One(Disturbance),
    /// All, but only on the links among these nodes, and between them and the clients.
    Among(&'a [Node]),
}

/// The network faults in force, each with the nodes that it was aimed at.
#[derive(Debug, Default)]
pub(super) struct Disturbances {
    made: usize,
    cuts: BTreeMap<Disturbance, (Vec<Node>, Links)>,
}

impl Disturbances {
    fn links(&self) -> Links {
        self.cuts.values().flat_map(|(_, links)| links.cuts()).collect()
    }
}

impl Faults<'_> {
    /// Adds a fault to those in force, unless it would change nothing. `others` are its counterparts.
    ///
    /// It lands when it affects a frame of the system's own: one that nothing crosses tests nothing.
    pub async fn disturb(
        &mut self,
        fault: &NetworkFault,
        nodes: Vec<Node>,
        others: &[Node],
        _: &mut impl Rng,
    ) -> Option<Disturbance> {
        let all = self.workload.nodes();
        let cuts = match fault {
            NetworkFault::Isolate => shape::isolate(&all, &nodes),
            NetworkFault::Partition => shape::partition(&all, &nodes),
            NetworkFault::Cut { .. } => shape::one_way(&all, &nodes, others),
        };
        let old = self.disturbances.links();
        let new: Links = cuts.cuts().filter(|(from, to)| old.carries(from, to)).collect();
        new.cuts().next()?;
        self.disturbances.made += 1;
        let id = Disturbance(self.disturbances.made);
        self.disturbances.cuts.insert(id, (nodes.clone(), cuts));
        let (network, links) = (&self.cluster.network, self.disturbances.links());
        let dropped = || new.cuts().map(|(from, to)| network.traffic(from, to).dropped).sum::<u64>();
        let (before, limit) = (dropped(), self.workload.failover * 2);
        let detail = Detail { nodes, links: Some(links.clone()), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Partition, detail.clone());
        network.set(&links);
        let seen = match self.see(limit, || dropped() > before).await {
            true => Ok("frames were dropped".to_owned()),
            false => Err(format!("the nodes sent nothing across it within {}", duration::rounded(limit))),
        };
        self.conclude(Action::Partition, detail, seen);
        Some(id)
    }

    /// The sender of the next packet with a payload from one of `from` to one of `to`.
    pub async fn next_packet(&self, _from: &[Node], _to: &[Node], _ports: &[u16]) -> Option<Node> {
        None // `Network::next_payload` goes here
    }

    /// Ends network faults, as one recorded change if that mends anything. The record's `nodes` are those
    /// that are no longer the target of any. The system may be backing off, so each mended link is tried
    /// with a datagram of ours.
    pub async fn mend(&mut self, which: Mending<'_>) -> Result<()> {
        let (old, cuts) = (self.disturbances.links(), &mut self.disturbances.cuts);
        let mut nodes: Vec<Node> = cuts.values().flat_map(|(nodes, _)| nodes.clone()).collect();
        match which {
            Mending::All => cuts.clear(),
            Mending::One(id) => drop(cuts.remove(&id)),
            Mending::Among(core) => cuts.values_mut().for_each(|(nodes, links)| {
                nodes.retain(|node| !core.contains(node));
                *links =
                    links.cuts().filter(|(from, to)| !core.contains(from) || !core.contains(to)).collect();
            }),
        }
        nodes.retain(|node| cuts.values().all(|(still, _)| !still.contains(node)));
        nodes.sort();
        nodes.dedup();
        let links = self.disturbances.links();
        let mended: Links = old.cuts().filter(|(from, to)| links.carries(from, to)).collect();
        if mended == Links::default() {
            return Ok(());
        }
        let network = &self.cluster.network;
        let forwarded = || mended.cuts().map(|(from, to)| network.traffic(from, to).forwarded);
        let before: Vec<u64> = forwarded().collect();
        let detail = Detail { nodes, links: Some(links.clone()), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Heal, detail.clone());
        network.set(&links);
        let members = &self.workload.members;
        for from in members {
            let unreached = members.iter().filter(|to| !mended.carries(&from.name, &to.name));
            let knock = Order::Knock(unreached.map(|to| to.ip).collect());
            self.cluster.order(std::slice::from_ref(&from.name), &knock).await?;
        }
        let all_crossed = || forwarded().zip(&before).all(|(now, before)| now > *before);
        let seen = match self.see(self.journal.clock.lasting(KNOCK_PATIENCE), all_crossed).await {
            true => Ok("frames crossed every mended link".to_owned()),
            false => Err("a mended link carried no frame".to_owned()),
        };
        self.conclude(Action::Heal, detail, seen);
        Ok(())
    }
}
