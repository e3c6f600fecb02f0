//! The state of a cluster, folded from the events of its history: its members, its quorum and the faults in force.
//!
//! A change takes effect at an unknown instant while it is in progress, and changes may overlap. It has landed if its
//! effect was observed, and may otherwise have had any part of its effect. So possible and confirmed effects are tracked
//! separately. A fault is *active* while it may be in force, *unhealed* until its heal begins, and *confirmed* if it is
//! unhealed and has landed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::any::{Fault, Heal};
use super::change::{Action, Change, ChangeId, Membership};
use super::family::Impact;
use super::kind::FaultKind;
use super::load::LoadFault;
use super::network::Connectivity;
use crate::model::Node;

#[derive(Clone, Copy)]
pub enum StateEvent<'a> {
    Began(&'a Arc<Change>),
    Ended {
        change: &'a Change,
        landed: bool,
    },
    /// A process of each of `nodes` ended by itself.
    Exited {
        nodes: &'a [Node],
        description: &'a str,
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
    heal_started_by: Option<ChangeId>,
}

impl ActiveFault {
    pub fn is_armed(&self) -> bool {
        matches!(self.change.action, Action::Arm(_))
    }

    pub fn is_confirmed(&self) -> bool {
        self.landed && self.is_unhealed()
    }

    fn is_unhealed(&self) -> bool {
        self.heal_started_by.is_none() && !self.is_armed()
    }

    /// Whether this fault replaces an `earlier` one. For example, a crash replaces a pause.
    fn replaces(&self, earlier: &Self) -> bool {
        let can_replace = self.node == earlier.node && self.is_unhealed() && !earlier.is_armed();
        can_replace
            && match (&self.impact, &earlier.impact) {
                (Impact::Down(scope), Impact::Paused(process) | Impact::Down(process)) => {
                    scope.is_none() || scope == process
                }
                (Impact::Down(None), _) => earlier.fault.kind() == FaultKind::HoldCall,
                (Impact::Links | Impact::Command, _) => false,
                (impact, other) => impact == other && self.fault.heal() == earlier.fault.heal(),
            }
    }
}

/// A node that has not been started yet, or in which a process has exited by itself.
#[derive(Debug)]
pub(super) struct NotRunning {
    pub node: Node,
    /// How the process ended. It is `None` before the node's first start.
    pub exit: Option<String>,
    /// The change that is starting it.
    pub started_by: Option<ChangeId>,
}

/// Why a node need not come back, from the weakest reason to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    /// The removal is unconfirmed, so the node's absence makes a check inconclusive. The change is in progress, or did
    /// not land, or was a command without `removes`.
    PerhapsRemoved,
    Removed,
    /// A file of the node has been damaged, so it may rightly refuse to run.
    Corrupted,
    Wiped,
}

impl Exemption {
    pub fn is_certain(self) -> bool {
        self != Self::PerhapsRemoved
    }
}

#[derive(Debug)]
pub struct ClusterState {
    /// Every node of the run. Views number the nodes in this order.
    pub nodes: Vec<Node>,
    /// The nodes that may lead at some time. The others are support nodes.
    pub candidates: Vec<Node>,
    /// Each membership that may be in force. There are several while a change of it is in progress or in doubt.
    pub memberships: Vec<Membership>,
    /// In the order in which they began.
    pub faults: Vec<ActiveFault>,
    pub in_progress: Vec<Arc<Change>>,
    /// The state of the links after the last change of the network that has ended.
    pub(super) network: Connectivity,
    /// Earlier states of the links, which may still hold because their heal did not land.
    pub(super) unhealed_networks: Vec<Connectivity>,
    pub(super) not_running: Vec<NotRunning>,
    exemptions: BTreeMap<Node, Exemption>,
    /// The nodes that have been given a damaged file.
    pub corrupted: BTreeSet<Node>,
}

impl ClusterState {
    /// A cluster that has not been started, in which every candidate is a member.
    pub fn new(nodes: Vec<Node>, candidates: Vec<Node>, quorum: usize) -> Self {
        Self {
            not_running: nodes
                .iter()
                .map(|node| NotRunning { node: node.clone(), exit: None, started_by: None })
                .collect(),
            memberships: vec![Membership { members: candidates.clone(), quorum }],
            nodes,
            candidates,
            faults: Vec::new(),
            in_progress: Vec::new(),
            network: Connectivity::default(),
            unhealed_networks: Vec::new(),
            exemptions: BTreeMap::new(),
            corrupted: BTreeSet::new(),
        }
    }

    pub fn apply(&mut self, event: StateEvent) {
        match event {
            StateEvent::Began(change) => self.begin(change),
            StateEvent::Ended { change, landed } => self.end(change, landed),
            StateEvent::Exited { nodes, description } => {
                let stopped = |node: &Node| NotRunning {
                    node: node.clone(),
                    exit: Some(description.to_owned()),
                    started_by: None,
                };
                self.not_running.retain(|stopped| stopped.exit.is_none() || !nodes.contains(&stopped.node));
                self.not_running.extend(nodes.iter().map(stopped));
            }
        }
    }

    fn begin(&mut self, change: &Arc<Change>) {
        self.in_progress.push(change.clone());
        for active in &mut self.faults {
            let is_listed_in_ends = change.ends.contains(&active.change.id);
            let targets_node = change.nodes.contains(&active.node);
            let is_healed = targets_node && change.heal().is_some_and(|heal| heal.ends(&active.fault));
            let ends = if active.is_armed() {
                is_listed_in_ends && targets_node
            } else {
                is_listed_in_ends || is_healed
            };
            active.heal_started_by = ends.then_some(change.id).or(active.heal_started_by);
        }
        match &change.action {
            Action::Inject(fault) | Action::Arm(fault) | Action::Fire(fault) => {
                self.faults.extend(change.nodes.iter().map(|node| ActiveFault {
                    change: change.clone(),
                    fault: fault.clone(),
                    impact: fault.impact(),
                    node: node.clone(),
                    landed: false,
                    heal_started_by: None,
                }));
                if change.removes != Some(false) {
                    self.exempt(&change.subject, Exemption::PerhapsRemoved);
                }
            }
            Action::Start | Action::Heal(Heal::RESTART) => {
                let started =
                    self.not_running.iter_mut().filter(|stopped| change.nodes.contains(&stopped.node));
                started.for_each(|stopped| stopped.started_by = Some(change.id));
            }
            Action::Reconfigure(membership) => {
                self.memberships.push(membership.clone());
                self.exempt(&self.non_members(membership), Exemption::PerhapsRemoved);
            }
            Action::Heal(_) | Action::Disarm | Action::Replace => {}
        }
    }

    fn end(&mut self, change: &Change, landed: bool) {
        self.in_progress.retain(|other| other.id != change.id);
        if let Some(network) = &change.network {
            // A fault's rules are in force even if no packet has matched them. A heal counts only once it has been seen.
            let before = std::mem::replace(&mut self.network, network.clone());
            if landed || change.is_fault() {
                self.unhealed_networks.clear()
            } else {
                self.unhealed_networks.push(before)
            }
        }
        let faults_of_change = self.faults.iter_mut().filter(|active| active.change.id == change.id);
        let faults_of_change = Vec::from_iter(faults_of_change.map(|active| {
            active.landed = landed;
            active.clone()
        }));
        self.faults.retain(|active| {
            let is_healed =
                active.heal_started_by == Some(change.id) && (landed || active.impact == Impact::Links);
            let is_over =
                active.change.id == change.id && !active.is_armed() && active.fault.heal().is_none();
            // After a crash nothing is paused or held, even if the crash did not land.
            let was_killed = (matches!(active.impact, Impact::Paused(_))
                || active.fault.kind() == FaultKind::HoldCall)
                && faults_of_change
                    .iter()
                    .any(|crash| matches!(crash.impact, Impact::Down(_)) && crash.replaces(active));
            !(is_healed || is_over || was_killed)
        });
        if !landed {
            return;
        }
        self.not_running.retain(|stopped| stopped.started_by != Some(change.id));
        if change.removes == Some(true) {
            self.exempt(&change.subject, Exemption::Removed);
        }
        if change.impact() == Some(Impact::DataLoss { is_total: true }) {
            self.exempt(&change.nodes, Exemption::Wiped);
        }
        if change.kind() == Some(FaultKind::Corruption) {
            self.exempt(&change.nodes, Exemption::Corrupted);
            self.corrupted.extend(change.nodes.iter().cloned());
        }
        if change.action == Action::Replace {
            // What happened to the old disk no longer excuses the node.
            self.exemptions.extend(change.nodes.iter().map(|node| (node.clone(), Exemption::Removed)));
            self.corrupted.retain(|node| !change.nodes.contains(node));
        }
        if let Action::Reconfigure(membership) = &change.action {
            let is_pending = |other: &Membership| {
                self.in_progress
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
                .retain(|node, why| *why > Exemption::Removed || !membership.members.contains(node));
            self.exempt(&self.non_members(membership), Exemption::Removed);
        }
    }

    fn non_members(&self, membership: &Membership) -> Vec<Node> {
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

    pub fn is_removed_or_wiped(&self, node: &Node) -> bool {
        self.exemption(node).is_some_and(Exemption::is_certain)
    }

    /// Whether a node votes and may lead, under some membership that may be in force.
    pub fn may_be_member(&self, node: &Node) -> bool {
        self.memberships.iter().any(|it| it.members.contains(node))
    }

    /// The candidates that are certainly members.
    pub fn members(&self) -> Vec<Node> {
        let removed = self.removed();
        self.candidates.iter().filter(|node| !removed.contains(node)).cloned().collect()
    }

    /// The candidates that have been removed, or may have been.
    pub fn removed(&self) -> Vec<Node> {
        let is_missing = |node: &&Node| self.memberships.iter().any(|it| !it.members.contains(node));
        self.candidates.iter().filter(is_missing).cloned().collect()
    }

    /// Whether a fault of this kind may be in force.
    pub fn may_have(&self, kind: FaultKind) -> bool {
        self.faults.iter().any(|active| active.fault.kind() == kind)
    }

    /// The faults that have begun and are not yet being healed. This is the state if every change takes effect as it begins.
    pub fn unhealed(&self) -> impl Iterator<Item = &ActiveFault> {
        self.faults.iter().filter(|active| active.is_unhealed())
    }

    pub fn has(&self, node: &Node, impact: &Impact) -> bool {
        self.unhealed().any(|active| active.node == *node && active.impact == *impact)
    }

    /// The last change by which a node or a watchdog has switched a node off, if nothing else keeps it down.
    pub fn powered_off_by(&self, node: &Node) -> Option<ChangeId> {
        let down =
            self.unhealed().filter(|active| active.node == *node && active.impact == Impact::Down(None));
        let cuts = down.map(|active| active.change.by.as_ref().map(|_| active.change.id));
        cuts.collect::<Option<Vec<_>>>()?.pop()
    }

    /// How many times as often as usual the clients write to a node.
    pub fn write_rate(&self, node: &Node) -> f64 {
        let rates = self.unhealed().filter_map(|active| match active.fault {
            Fault::Load(LoadFault::Writes { rate }) if active.node == *node => Some(rate),
            _ => None,
        });
        rates.last().unwrap_or(1.0)
    }

    /// Whether the node as a whole is neither paused nor down.
    pub fn is_running(&self, node: &Node) -> bool {
        !self.has(node, &Impact::Paused(None)) && !self.has(node, &Impact::Down(None))
    }

    /// The nodes with a degraded disk, or with a single process that is paused or down.
    pub fn degraded(&self) -> BTreeSet<&Node> {
        self.unhealed().filter(|active| active.impact.is_partial()).map(|active| &active.node).collect()
    }

    /// The faults to show a person: those that are unhealed or armed, and that no later one has replaced.
    pub fn visible(&self) -> impl Iterator<Item = &ActiveFault> {
        let shown = self.faults.iter().enumerate().filter(|(index, active)| {
            active.heal_started_by.is_none()
                && !self.faults[index + 1..].iter().any(|later| later.replaces(active))
        });
        shown.map(|(_, active)| active)
    }

    /// The nodes in which a process has ended by itself and whose restart has not begun, each with how it ended.
    pub fn exited(&self) -> impl Iterator<Item = (&Node, &str)> {
        let waiting = self.not_running.iter().filter(|stopped| stopped.started_by.is_none());
        waiting.filter_map(|stopped| Some((&stopped.node, stopped.exit.as_deref()?)))
    }

    /// The state of the links if every change takes effect as it begins.
    pub fn latest_network(&self) -> &Connectivity {
        self.link_states().last().unwrap_or(&self.network)
    }

    /// The state of the links after the last change that has ended, and then after each that is in progress.
    pub fn link_states(&self) -> impl Iterator<Item = &Connectivity> {
        let later = self.in_progress.iter().filter_map(|change| change.network.as_ref());
        std::iter::once(&self.network).chain(later)
    }
}
