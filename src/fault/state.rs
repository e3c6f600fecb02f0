//! The state of a cluster, folded from the events of its history: its members, its quorum and the faults in force.
//!
//! A change takes effect at an unknown instant while it is under way, and one that did not land may have had any part
//! of its effect. So the state keeps what is possible apart from what is certain. Changes may overlap.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::any::{Fault, Heal};
use super::change::{Action, Change, ChangeId, Membership};
use super::family::Impact;
use super::network::Connectivity;
use crate::model::Node;

#[derive(Clone, Copy)]
pub enum Event<'a> {
    Began(&'a Arc<Change>),
    Ended {
        change: &'a Change,
        landed: bool,
    },
    /// A process of each of `nodes` ended by itself.
    Exited {
        nodes: &'a [Node],
        how: &'a str,
    },
}

/// One fault on one node, from when it may have begun until it is certainly over.
#[derive(Clone, Debug)]
pub struct ActiveFault {
    /// The change that injected, armed or fired it.
    pub change: Arc<Change>,
    pub fault: Fault,
    pub impact: Impact,
    pub node: Node,
    pub landed: bool,
    /// The change that has begun to end it.
    ended_by: Option<ChangeId>,
}

impl ActiveFault {
    pub fn is_armed(&self) -> bool {
        matches!(self.change.action, Action::Arm(_))
    }

    pub fn is_certain(&self) -> bool {
        self.landed && self.is_current()
    }

    fn is_current(&self) -> bool {
        self.ended_by.is_none() && !self.is_armed()
    }

    /// Whether this fault takes the place of an `earlier` one, as a crash does of a pause.
    fn replaces(&self, earlier: &Self) -> bool {
        let same_node = self.node == earlier.node && self.is_current() && !earlier.is_armed();
        same_node
            && match (&self.impact, &earlier.impact) {
                (Impact::Down(scope), Impact::Paused(process) | Impact::Down(process)) => {
                    scope.is_none() || scope == process
                }
                (Impact::Links | Impact::Command, _) => false,
                (impact, other) => impact == other && self.fault.heal() == earlier.fault.heal(),
            }
    }
}

/// A node in which some process is not running, though no fault ended it.
#[derive(Debug)]
pub(super) struct Outage {
    pub node: Node,
    /// How the process ended. There is none before the node's first start.
    pub exit: Option<String>,
    /// The change that has begun to start it.
    pub ended_by: Option<ChangeId>,
}

/// Why a node need not come back, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    /// A change that may remove the node is under way, or did not land, or was a command of which the workload does not
    /// say whether it removes members. The node is not accused of staying away, but the run cannot pass without it.
    PerhapsRemoved,
    Removed,
    Wiped,
}

#[derive(Debug)]
pub struct ClusterState {
    /// Every node of the run. Views number the nodes in this order.
    pub nodes: Vec<Node>,
    /// The nodes that may lead at some time. The others are support nodes.
    pub candidates: Vec<Node>,
    /// Each membership that may be in force. There are several while a change of it is under way or in doubt.
    pub memberships: Vec<Membership>,
    /// In the order in which they began.
    pub faults: Vec<ActiveFault>,
    pub under_way: Vec<Arc<Change>>,
    /// The state of the links after the last change of the network that has ended.
    pub(super) network: Connectivity,
    /// Earlier states of the links, which may still hold because their heal did not land.
    pub(super) unhealed_networks: Vec<Connectivity>,
    pub(super) outages: Vec<Outage>,
    exemptions: BTreeMap<Node, Exemption>,
}

impl ClusterState {
    /// A cluster that has not been started, in which every candidate is a member.
    pub fn new(nodes: Vec<Node>, candidates: Vec<Node>, quorum: usize) -> Self {
        Self {
            outages: nodes
                .iter()
                .map(|node| Outage { node: node.clone(), exit: None, ended_by: None })
                .collect(),
            memberships: vec![Membership { members: candidates.clone(), quorum }],
            nodes,
            candidates,
            faults: Vec::new(),
            under_way: Vec::new(),
            network: Connectivity::default(),
            unhealed_networks: Vec::new(),
            exemptions: BTreeMap::new(),
        }
    }

    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Began(change) => self.begin(change),
            Event::Ended { change, landed } => self.end(change, landed),
            Event::Exited { nodes, how } => {
                let outage =
                    |node: &Node| Outage { node: node.clone(), exit: Some(how.to_owned()), ended_by: None };
                self.outages.retain(|outage| outage.exit.is_none() || !nodes.contains(&outage.node));
                self.outages.extend(nodes.iter().map(outage));
            }
        }
    }

    fn begin(&mut self, change: &Arc<Change>) {
        self.under_way.push(change.clone());
        for active in &mut self.faults {
            let (is_named, is_reached) =
                (change.ends.contains(&active.change.id), change.nodes.contains(&active.node));
            let ends = match active.is_armed() {
                true => is_named && is_reached,
                false => is_named || is_reached && change.heal().is_some_and(|heal| heal.ends(&active.fault)),
            };
            active.ended_by = ends.then_some(change.id).or(active.ended_by);
        }
        match &change.action {
            Action::Inject(fault) | Action::Arm(fault) | Action::Fire(fault) => {
                self.faults.extend(change.nodes.iter().map(|node| ActiveFault {
                    change: change.clone(),
                    fault: fault.clone(),
                    impact: fault.impact(),
                    node: node.clone(),
                    landed: false,
                    ended_by: None,
                }));
                self.exempt(
                    change.subject.iter().filter(|_| change.removes != Some(false)),
                    Exemption::PerhapsRemoved,
                );
            }
            Action::Start | Action::Heal(Heal::RESTART) => {
                let started = self.outages.iter_mut().filter(|outage| change.nodes.contains(&outage.node));
                started.for_each(|outage| outage.ended_by = Some(change.id));
            }
            Action::Reconfigure(membership) => {
                self.memberships.push(membership.clone());
                self.exempt(&self.outside(membership), Exemption::PerhapsRemoved);
            }
            Action::Heal(_) | Action::Disarm => {}
        }
    }

    fn end(&mut self, change: &Change, landed: bool) {
        self.under_way.retain(|other| other.id != change.id);
        if let Some(network) = &change.network {
            // A fault's rules are in force even if no frame has met them. A heal counts only once it has been seen.
            let before = std::mem::replace(&mut self.network, network.clone());
            if landed || change.is_fault() {
                self.unhealed_networks.clear()
            } else {
                self.unhealed_networks.push(before)
            }
        }
        let own = self.faults.iter_mut().filter(|active| active.change.id == change.id);
        let own = Vec::from_iter(own.map(|active| {
            active.landed = landed;
            active.clone()
        }));
        self.faults.retain(|active| {
            let is_healed = active.ended_by == Some(change.id) && (landed || active.impact == Impact::Links);
            let is_over =
                active.change.id == change.id && !active.is_armed() && active.fault.heal().is_none();
            // Whether a crash killed a process or found none, none is paused afterwards.
            let was_killed = matches!(active.impact, Impact::Paused(_))
                && own.iter().any(|crash| matches!(crash.impact, Impact::Down(_)) && crash.replaces(active));
            !(is_healed || is_over || was_killed)
        });
        if !landed {
            return;
        }
        self.outages.retain(|outage| outage.ended_by != Some(change.id));
        self.exempt(change.subject.iter().filter(|_| change.removes == Some(true)), Exemption::Removed);
        if change.impact() == Some(Impact::DataLoss { is_total: true }) {
            self.exempt(&change.nodes, Exemption::Wiped);
        }
        if let Action::Reconfigure(membership) = &change.action {
            let is_pending = |other: &Membership| {
                self.under_way
                    .iter()
                    .any(|later| matches!(&later.action, Action::Reconfigure(next) if next == other))
            };
            self.memberships = self
                .memberships
                .iter()
                .filter(|other| is_pending(other))
                .chain([membership])
                .cloned()
                .collect();
            self.exemptions
                .retain(|node, why| *why == Exemption::Wiped || !membership.members.contains(node));
            self.exempt(&self.outside(membership), Exemption::Removed);
        }
    }

    fn outside(&self, membership: &Membership) -> Vec<Node> {
        self.candidates.iter().filter(|node| !membership.members.contains(node)).cloned().collect()
    }

    fn exempt<'n>(&mut self, nodes: impl IntoIterator<Item = &'n Node>, why: Exemption) {
        for node in nodes {
            self.exemptions.entry(node.clone()).and_modify(|old| *old = why.max(*old)).or_insert(why);
        }
    }

    pub fn exemption(&self, node: &Node) -> Option<Exemption> {
        self.exemptions.get(node).copied()
    }

    /// Whether the node has certainly been removed or wiped.
    pub fn is_exempt(&self, node: &Node) -> bool {
        self.exemption(node) > Some(Exemption::PerhapsRemoved)
    }

    /// The faults that have begun and whose heal has not. This is the state if every change takes effect as it begins.
    pub fn current(&self) -> impl Iterator<Item = &ActiveFault> {
        self.faults.iter().filter(|active| active.is_current())
    }

    pub fn has(&self, node: &Node, impact: &Impact) -> bool {
        self.current().any(|active| active.node == *node && active.impact == *impact)
    }

    /// Whether the node as a whole is neither paused nor down.
    pub fn runs(&self, node: &Node) -> bool {
        !self.has(node, &Impact::Paused(None)) && !self.has(node, &Impact::Down(None))
    }

    /// The nodes with a degraded disk, or with a single process that is paused or down.
    pub fn degraded(&self) -> BTreeSet<&Node> {
        self.current().filter(|active| active.impact.is_partial()).map(|active| &active.node).collect()
    }

    /// The faults to show a person: those that are current or armed, and that no later one has replaced.
    pub fn visible(&self) -> impl Iterator<Item = &ActiveFault> {
        let shown = self.faults.iter().enumerate().filter(|(index, active)| {
            active.ended_by.is_none() && !self.faults[index + 1..].iter().any(|later| later.replaces(active))
        });
        shown.map(|(_, active)| active)
    }

    /// The nodes in which a process has ended by itself and whose restart has not begun, each with how it ended.
    pub fn exited(&self) -> impl Iterator<Item = (&Node, &str)> {
        let waiting = self.outages.iter().filter(|outage| outage.ended_by.is_none());
        waiting.filter_map(|outage| Some((&outage.node, outage.exit.as_deref()?)))
    }

    /// The state of the links if every change takes effect as it begins.
    pub fn latest_network(&self) -> &Connectivity {
        self.networks().last().unwrap_or(&self.network)
    }

    /// The state of the links after the last change that has ended, and then after each that is under way.
    pub fn networks(&self) -> impl Iterator<Item = &Connectivity> {
        [&self.network].into_iter().chain(self.under_way.iter().filter_map(|change| change.network.as_ref()))
    }
}
