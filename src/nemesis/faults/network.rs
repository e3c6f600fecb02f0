//! Disturbs and mends links.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::Result;
use rand::Rng;
use rand::seq::SliceRandom;

use super::Faults;
use crate::agent::protocol::Request;
use crate::fault::network::{Cut, Effect, End, Rule, shape};
use crate::history::{Action, Detail, Phase};
use crate::model::{Links, Node, duration};
use crate::network::{Network, RuleId};
use crate::plan::steps::{NetworkFault, Shape};
use crate::workload::CLIENTS_IP;

/// How long a datagram gets to cross a mended link, on however busy a machine.
const KNOCK_PATIENCE: Duration = Duration::from_secs(2);

/// One network fault that is in force.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Disturbance(RuleId);

/// Which network faults to end.
#[derive(Clone, Copy, Debug)]
pub enum Mending<'a> {
    All,
    /// This one. A link that another covers too stays disturbed.
    One(Disturbance),
    /// All, but only on the links among these nodes, and between them and the clients.
    Among(&'a [Node]),
}

impl Mending<'_> {
    fn covers(self, id: RuleId, (from, to): &(End, End)) -> bool {
        match self {
            Self::All => true,
            Self::One(one) => one.0 == id,
            Self::Among(core) => from.node().into_iter().chain(to.node()).all(|node| core.contains(node)),
        }
    }
}

/// The network faults in force, each with the nodes that it was aimed at.
#[derive(Debug, Default)]
pub(super) struct Disturbances(BTreeMap<RuleId, (Vec<Node>, Rule)>);

impl Disturbances {
    fn rules(&self) -> impl Iterator<Item = &Rule> {
        self.0.values().map(|(_, rule)| rule)
    }

    fn targets(&self) -> BTreeSet<Node> {
        self.0.values().flat_map(|(nodes, _)| nodes.clone()).collect()
    }
}

impl Faults<'_> {
    /// Adds a fault to those in force, unless it has no links. `others` are its counterparts.
    ///
    /// It lands when it affects a frame of the system's own: one that nothing crosses tests nothing.
    pub async fn disturb(
        &mut self,
        fault: &NetworkFault,
        nodes: Vec<Node>,
        others: &[Node],
        random: &mut impl Rng,
    ) -> Option<Disturbance> {
        let links = links(&fault.shape, self.workload.nodes(), &nodes, others, random);
        links.first()?;
        let rule = Rule { links, ports: fault.ports.clone(), effect: fault.effect };
        let state = state(self.disturbances.rules().chain([&rule]), self.workload.tolerated_delay);
        let detail = Detail { nodes: nodes.clone(), what: describe(fault), ..state };
        self.journal.record(Phase::Invoke, Action::Partition, detail.clone());
        let (network, limit) = (&self.cluster.network, self.workload.failover * 2);
        let id = network.add(&rule);
        self.disturbances.0.insert(id, (nodes, rule));
        let within = duration::rounded(limit);
        let seen = match (self.see(limit, || network.affected(id) > 0).await, fault.effect) {
            (true, Effect::Cut(Cut::Drop | Cut::Reset)) => Ok("frames were dropped".to_owned()),
            (true, Effect::Cut(Cut::Hold)) => Ok("frames were held".to_owned()),
            (true, Effect::Degrade(_)) => Ok("frames were disturbed".to_owned()),
            (false, Effect::Cut(_)) => Err(format!("the nodes sent nothing across it within {within}")),
            (false, Effect::Degrade(_)) => Err(format!("it met no frame within {within}")),
        };
        self.conclude(Action::Partition, detail, seen);
        Some(Disturbance(id))
    }

    pub fn network(&self) -> &Network {
        &self.cluster.network
    }

    /// The sender of the next packet with a payload from one of `from` to one of `to`.
    pub async fn next_packet(&self, from: &[Node], to: &[Node], ports: &[u16]) -> Option<Node> {
        self.cluster.network.next_payload(from, to, ports).await.ok().map(|(sender, _)| sender)
    }

    /// Ends network faults, as one recorded change if that mends anything. The record's `nodes` are those
    /// that are no longer the target of any. The system may be backing off, so each mended link is tried
    /// with a datagram of ours.
    pub async fn mend(&mut self, which: Mending<'_>) -> Result<()> {
        let targets = self.disturbances.targets();
        let mut lifted = Vec::new();
        for (id, (_, rule)) in &mut self.disturbances.0 {
            lifted.extend(rule.links.extract_if(.., |link| which.covers(*id, link)).map(|link| (*id, link)));
        }
        if lifted.is_empty() {
            return Ok(());
        }
        self.disturbances.0.retain(|_, (nodes, rule)| {
            nodes.retain(|node| !matches!(which, Mending::Among(core) if core.contains(node)));
            !rule.links.is_empty()
        });
        let nodes = targets.difference(&self.disturbances.targets()).cloned().collect();
        let detail = Detail { nodes, ..state(self.disturbances.rules(), self.workload.tolerated_delay) };
        self.journal.record(Phase::Invoke, Action::Heal, detail.clone());
        let (network, clock) = (&self.cluster.network, self.journal.clock);
        network.lift(&lifted);
        // A link is not whole while its frames still queue behind those that were delayed.
        if let Some(aftermath) = Some(network.aftermath()).filter(|time| !time.is_zero()) {
            self.journal.unless_stopped(clock.sleep(clock.lasting(aftermath))).await;
        }
        let is_open = |link: &&(End, End)| {
            self.disturbances.rules().all(|rule| !rule.stops_everything() || !rule.links.contains(link))
        };
        let seen = match self.knock(lifted.iter().map(|(_, link)| link).filter(is_open).collect()).await? {
            true => Ok("frames crossed every mended link".to_owned()),
            false => Err("a mended link carried no frame".to_owned()),
        };
        self.conclude(Action::Heal, detail, seen);
        Ok(())
    }

    /// Says whether a datagram crossed each of `links` that begins at a node.
    async fn knock(&self, mut links: BTreeSet<&(End, End)>) -> Result<bool> {
        links.retain(|(from, _)| *from != End::Clients);
        let (network, members) = (&self.cluster.network, &self.workload.members);
        let knocks = || links.iter().map(|(from, to)| network.traffic(from, to).knocks);
        let before = Vec::from_iter(knocks());
        let address = |end: &End| {
            members
                .iter()
                .find(|member| Some(&member.name) == end.node())
                .map_or(CLIENTS_IP, |member| member.ip)
        };
        for row in Vec::from_iter(&links).chunk_by(|a, b| a.0 == b.0) {
            let knock = Request::Knock(row.iter().map(|(_, to)| address(to)).collect());
            self.cluster.order(row[0].0.node().cloned().as_slice(), &knock).await?;
        }
        let all_crossed = || knocks().zip(&before).all(|(now, before)| now > *before);
        Ok(self.see(self.journal.clock.lasting(KNOCK_PATIENCE), all_crossed).await)
    }
}

/// The directions that a shape covers.
fn links(
    shape: &Shape,
    all: Vec<Node>,
    nodes: &[Node],
    others: &[Node],
    random: &mut impl Rng,
) -> BTreeSet<(End, End)> {
    let mut shuffled = |nodes: &[Node]| {
        let mut nodes = nodes.to_vec();
        nodes.shuffle(random);
        nodes
    };
    let end = |node: &Node| End::Node(node.clone());
    let links = match shape {
        Shape::Isolate => shape::isolate(&all, nodes),
        Shape::Partition => shape::partition(&all, nodes),
        Shape::Cut { both, spare, .. } => {
            let others = match spare {
                0 => others.to_vec(),
                _ => shuffled(others).into_iter().skip(*spare).collect(),
            };
            if *both { shape::between(&all, nodes, &others) } else { shape::one_way(&all, nodes, &others) }
        }
        Shape::Bridge => shape::bridge(&shuffled(&all), nodes),
        Shape::Ring => shape::ring(&shuffled(nodes)),
        Shape::Chain => shape::chain(&shuffled(nodes)),
        Shape::Clients => {
            let both_ways = |node| [(end(node), End::Clients), (End::Clients, end(node))];
            return nodes.iter().flat_map(both_ways).collect();
        }
    };
    links.cuts().map(|(from, to)| (end(from), end(to))).collect()
}

/// The state of the network under some rules, as the history records it. A link whose only trouble is delays
/// that add up to no more than `tolerated` is sound.
fn state<'r>(rules: impl Iterator<Item = &'r Rule>, tolerated: Duration) -> Detail {
    let (mut cut, mut unreachable) = (BTreeSet::new(), BTreeSet::new());
    let mut delays = BTreeMap::<_, Duration>::new();
    for rule in rules {
        // What is held does arrive in the end.
        let cuts = rule.stops_everything() && rule.effect != Effect::Cut(Cut::Hold);
        for (from, to) in &rule.links {
            match from.node().zip(to.node()) {
                Some(link) if cuts => cut.extend([link]),
                Some(link) => {
                    let delay = delays.entry(link).or_default();
                    *delay = delay.saturating_add(rule.effect.mere_delay().unwrap_or(Duration::MAX));
                }
                None => unreachable.extend(from.node().or(to.node()).cloned()),
            }
        }
    }
    delays.retain(|link, delay| *delay > tolerated && !cut.contains(link));
    Detail {
        disturbed: Some(delays.into_keys().collect()),
        links: Some(Links::from_iter(cut)),
        unreachable: Vec::from_iter(unreachable),
        ..Detail::default()
    }
}

/// A fault in a few words, unless it is a plain partition.
fn describe(fault: &NetworkFault) -> Option<String> {
    let shape = match (&fault.shape, fault.effect) {
        (_, Effect::Degrade(_)) => "slow",
        (Shape::Isolate | Shape::Partition, _) => "partition",
        (Shape::Cut { both: true, .. }, _) => "cut links",
        (Shape::Cut { .. }, _) => "one-way cut",
        (Shape::Bridge, _) => "bridge",
        (Shape::Ring, _) => "ring",
        (Shape::Chain, _) => "chain",
        (Shape::Clients, _) => "cut clients",
    };
    let how = match fault.effect {
        Effect::Cut(Cut::Reset) => Some("reset".to_owned()),
        Effect::Cut(Cut::Hold) => Some("hold".to_owned()),
        _ => None,
    };
    let terms = Vec::from_iter(how.into_iter().chain(fault.ports.iter().map(|port| format!("port {port}"))));
    match terms.join(", ") {
        terms if terms.is_empty() => (shape != "partition").then(|| shape.to_owned()),
        terms => Some(format!("{shape} ({terms})")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fault::network::Degradation;

    #[test]
    fn only_delays_that_add_up_to_what_is_tolerated_leave_a_link_sound() {
        let (from, to, milliseconds) = (Node::new("n1"), Node::new("n2"), Duration::from_millis);
        let is_sound = |tolerated, effects: &[Effect]| {
            let links = BTreeSet::from([(End::Node(from.clone()), End::Node(to.clone()))]);
            let rule = |&effect| Rule { links: links.clone(), ports: Vec::new(), effect };
            let rules = Vec::from_iter(effects.iter().map(rule));
            state(rules.iter(), milliseconds(tolerated)).disturbed.unwrap().carries(&from, &to)
        };
        let slow = Degradation { delay: milliseconds(15), jitter: milliseconds(5), ..Degradation::default() };
        assert!(is_sound(20, &[Effect::Degrade(slow)]));
        assert!(!is_sound(19, &[Effect::Degrade(slow)]));
        assert!(!is_sound(39, &[Effect::Degrade(slow); 2]));
        assert!(!is_sound(99, &[Effect::Degrade(Degradation { loss: 0.01, ..slow })]));
        assert!(!is_sound(99, &[Effect::Degrade(slow), Effect::Cut(Cut::Hold)]));
    }
}
