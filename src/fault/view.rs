//! What the nodes of a cluster can do at worst and at best, where its state leaves room for doubt.

use super::change::Membership;
use super::family::Impact;
use super::kind::FaultKind;
use super::state::ClusterState;
use crate::model::Node;

/// How a view decides doubt. A disturbed link or a degraded node may or may not do its job, a change that is in progress
/// may or may not have taken effect, and an armed fault may have fired.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Assume {
    Worst,
    Best,
}

/// Nodes are numbered as in [`ClusterState::nodes`].
pub struct ClusterView {
    pub up: Vec<bool>,
    /// Whether the first node hears the second.
    hears: Vec<Vec<bool>>,
    /// Whether clients reach each node.
    pub reachable: Vec<bool>,
    /// Whether each node is linked to enough running members to make a quorum, if it is up itself.
    pub backed: Vec<bool>,
    /// Whether each node is backed, or linked to a member that is, to which it could pass a write.
    pub served: Vec<bool>,
}

impl ClusterView {
    /// Whether two nodes hear each other.
    pub fn is_linked(&self, a: usize, b: usize) -> bool {
        self.hears[a][b] && self.hears[b][a]
    }

    pub fn can_lead(&self, node: usize) -> bool {
        self.up[node] && self.backed[node]
    }

    /// The running `members` to which a node is linked, and the node itself if it is one.
    fn voters(&self, members: &[usize], node: usize) -> impl Iterator<Item = usize> {
        members
            .iter()
            .copied()
            .filter(move |&other| other == node || self.up[other] && self.is_linked(node, other))
    }
}

impl ClusterState {
    pub fn view(&self, assume: Assume) -> ClusterView {
        let (count, is_worst) = (self.nodes.len(), assume == Assume::Worst);
        let mut view = ClusterView {
            up: (0..count).map(|node| self.is_up(node, assume)).collect(),
            hears: vec![vec![true; count]; count],
            reachable: vec![true; count],
            backed: vec![is_worst; count],
            served: vec![is_worst; count],
        };
        for network in self.link_states().chain(self.unhealed_networks.iter().filter(|_| is_worst)) {
            for (from, to) in network.links.cuts().chain(network.disturbed.cuts().filter(|_| is_worst)) {
                if is_worst || self.link_states().all(|other| !other.links.carries(from, to)) {
                    view.hears[self.number(to)][self.number(from)] = false;
                }
            }
            network.unreachable.iter().for_each(|node| view.reachable[self.number(node)] &= !is_worst);
        }
        for Membership { members, quorum } in &self.memberships {
            let members = Vec::from_iter(members.iter().map(|node| self.number(node)));
            let backed =
                Vec::from_iter((0..count).map(|node| view.voters(&members, node).count() >= *quorum));
            let combine = |old: bool, new: bool| if is_worst { old && new } else { old || new };
            for node in 0..count {
                let is_served = backed[node] || view.voters(&members, node).any(|other| backed[other]);
                view.backed[node] = combine(view.backed[node], backed[node]);
                view.served[node] = combine(view.served[node], is_served);
            }
        }
        view
    }

    fn is_up(&self, node: usize, assume: Assume) -> bool {
        let mut not_running = self.not_running.iter().filter(|stopped| stopped.node == self.nodes[node]);
        let mut faults = self.faults.iter().filter(|active| active.node == self.nodes[node]);
        match assume {
            Assume::Worst => not_running.next().is_none() && !self.may_be_stopped(node),
            // A node in which a process has exited may have others that do its job.
            Assume::Best => {
                !not_running.any(|stopped| stopped.exit.is_none() && stopped.started_by.is_none())
                    && !faults.any(|active| {
                        active.is_confirmed()
                            && matches!(active.impact, Impact::Paused(None) | Impact::Down(None))
                    })
            }
        }
    }

    /// Whether the nemesis may be keeping a node from its job: by a fault of its processes or its disk, by one that is
    /// armed, or because it has not yet started it.
    pub fn may_be_stopped(&self, node: usize) -> bool {
        let node = &self.nodes[node];
        let mut faults = self.faults.iter().filter(|active| active.node == *node);
        self.not_running.iter().any(|stopped| stopped.node == *node && stopped.exit.is_none())
            || faults.any(|active| active.is_armed() || active.impact.may_stop_a_node())
    }

    /// Whether a candidate certainly runs on a steady clock, and is linked to a quorum and to every support node.
    pub fn is_unharmed(&self, node: &Node) -> bool {
        let (view, number) = (self.view(Assume::Worst), self.number(node));
        let mut support = (0..self.nodes.len()).filter(|other| !self.is_candidate(*other));
        view.can_lead(number)
            && support.all(|other| view.up[other] && view.is_linked(number, other))
            && self.faults.iter().all(|active| active.impact != Impact::ClockRate)
            && !self.may_have(FaultKind::DropConnections)
    }

    /// Whether a candidate has lost its quorum, or has lost its store: it is linked to no support node that runs.
    ///
    /// Only where one candidate is a quorum must the support nodes be what elects it.
    pub fn is_stranded(&self, view: &ClusterView, node: usize) -> bool {
        let mut support = (0..self.nodes.len()).filter(|other| !self.is_candidate(*other));
        let needs_store =
            self.candidates.len() < self.nodes.len() && self.memberships.iter().all(|it| it.quorum == 1);
        !view.backed[node]
            || (needs_store && !support.any(|other| view.up[other] && view.is_linked(node, other)))
    }

    /// Whether a candidate runs, and is certainly [stranded](Self::is_stranded).
    pub fn runs_stranded(&self, node: &Node) -> bool {
        self.is_running(node) && self.is_stranded(&self.view(Assume::Best), self.number(node))
    }

    /// Whether a node takes part now. A candidate that is certainly no member does not.
    pub fn takes_part(&self, node: usize) -> bool {
        !self.is_candidate(node) || self.may_be_member(&self.nodes[node])
    }

    pub fn is_candidate(&self, node: usize) -> bool {
        self.candidates.contains(&self.nodes[node])
    }

    /// Whether a quorum is up and linked, each to each, under every membership that may be in force.
    ///
    /// It looks greedily from each node. A quorum that it finds is real, and missing one cannot cause a false violation.
    pub fn has_quorum(&self, view: &ClusterView) -> bool {
        // Nothing says which support nodes an election needs, so all of them count.
        let support = Vec::from_iter((0..self.nodes.len()).filter(|&node| !self.is_candidate(node)));
        let is_fit = |&node: &usize| {
            view.up[node] && support.iter().all(|&other| view.up[other] && view.is_linked(node, other))
        };
        self.memberships.iter().all(|Membership { members, quorum }| {
            let fit = Vec::from_iter(
                (0..self.nodes.len()).filter(|&node| members.contains(&self.nodes[node])).filter(is_fit),
            );
            fit.iter().any(|&first| {
                let mut clique = vec![first];
                for &node in fit.iter().filter(|&&node| node != first) {
                    if clique.iter().all(|&member| view.is_linked(member, node)) {
                        clique.push(node);
                    }
                }
                clique.len() >= *quorum
            })
        })
    }

    /// Whether nothing reaches a node from any quorum, not even by way of other nodes.
    ///
    /// It goes by links alone, since the kernel of a node that is paused or dead still sends what it was given.
    pub fn is_cut_off(&self, view: &ClusterView, node: usize) -> bool {
        self.memberships.iter().all(|Membership { members, quorum }| {
            // Nothing says what a support node does. Any may have a vote, and where one member is a quorum, the
            // support nodes must be what elects it.
            let needs_support = *quorum == 1 && self.candidates.len() < self.nodes.len();
            let (mut heard, mut next) = (vec![node], 0);
            while let Some(&relay) = heard.get(next) {
                if !members.contains(&self.nodes[relay]) || (heard.len() >= *quorum && !needs_support) {
                    return false;
                }
                let new = Vec::from_iter(
                    (0..self.nodes.len()).filter(|other| view.hears[relay][*other] && !heard.contains(other)),
                );
                heard.extend(new);
                next += 1;
            }
            true
        })
    }

    fn number(&self, node: &Node) -> usize {
        self.nodes.iter().position(|known| known == node).expect("a history names only the header's nodes")
    }
}
