//! The search's measure of coverage: the states that a cluster went through, coarse enough to recur in other runs. Pure.
//!
//! A state says what kinds of node there are, not which node is which: for each, whether it runs, which links it
//! has, whether it claims to lead, and how its epoch compares with that of the newest leader.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use crate::fault::occurrence::stable_hash;
use crate::fault::{ClusterState, Heal, Impact, StateEvent};
use crate::history::{Call, History, Kind, Symbol};
use crate::model::{Epoch, Node};

pub type State = u64;

/// What faults have done to a node.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Condition {
    is_paused: bool,
    is_down: bool,
    /// The node was restarted after the last fault.
    is_restarted: bool,
    is_skewed: bool,
    /// Its disk, or one of its processes, has a fault.
    is_degraded: bool,
    /// How many nodes it can receive from and send to: 0 for none, 1 for less than a quorum, 2 for a quorum, 3 for all.
    reach: [u8; 2],
    is_slowed: bool,
}

/// A node's last answer to a probe, in one group.
#[derive(Clone, Default, PartialEq)]
struct Answer<'h> {
    leads: bool,
    epoch: Option<&'h Epoch>,
    /// Whether the node has accepted a write since it first gave this answer.
    has_written: bool,
}

#[derive(Default)]
struct Group<'h> {
    answers: HashMap<usize, Answer<'h>>,
    /// The highest epoch that a leader has claimed.
    epoch: Option<&'h Epoch>,
}

/// The states that each round reached, by its index in the plan. Those of the start-up go with the first that was played.
pub fn states_by_round(history: &History) -> BTreeMap<usize, BTreeSet<State>> {
    let nodes = &history.setup.nodes;
    let index = |(index, node): (usize, &Node)| Some((history.symbols.find(node.as_str())?, index));
    let indexes: HashMap<Symbol, usize> = nodes.iter().enumerate().filter_map(index).collect();
    let (mut cluster, mut restarted) = (history.initial_state(), BTreeSet::new());
    let mut conditions = conditions(&cluster, &restarted);
    let mut groups: BTreeMap<Option<Symbol>, Group> = BTreeMap::new();
    let mut events = history.nemesis.events().into_iter().peekable();
    let (rounds, mut states) = (&history.nemesis.rounds, BTreeMap::<_, BTreeSet<_>>::new());
    for call in history.clients.calls.iter().filter(|call| call.is_ok()) {
        let mut has_changed = false;
        while let Some((_, event)) = events.next_if(|(time, _)| *time < call.invoked) {
            cluster.apply(event);
            match event {
                StateEvent::Began(change) if change.is_fault() => restarted.clear(),
                StateEvent::Began(change) if change.heal() == Some(&Heal::RESTART) => {
                    restarted.extend(&change.nodes)
                }
                StateEvent::Began(_) | StateEvent::Ended { .. } | StateEvent::Exited { .. } => {}
            }
            (conditions, has_changed) = (self::conditions(&cluster, &restarted), true);
        }
        let (group, Some(&node)) = (groups.entry(call.group).or_default(), indexes.get(&call.node)) else {
            continue;
        };
        if group.observe(node, call) | has_changed {
            let round =
                rounds.get(rounds.partition_point(|round| round.time <= call.invoked).saturating_sub(1));
            states
                .entry(round.and_then(|it| it.index).unwrap_or(0))
                .or_default()
                .insert(group.state(&conditions));
        }
    }
    states
}

/// What faults have done to each node. `restarted` are the nodes that were started again after the last fault.
fn conditions(cluster: &ClusterState, restarted: &BTreeSet<&Node>) -> Vec<Condition> {
    let (nodes, degraded) = (&cluster.nodes, cluster.degraded());
    let (network, quorum) = (cluster.latest_network(), cluster.memberships.last().map_or(1, |it| it.quorum));
    let grade = |carries: &dyn Fn(&Node) -> bool| match nodes.iter().filter(|other| carries(other)).count() {
        all if all == nodes.len() => 3,
        1 => 0,
        some => 1 + u8::from(some >= quorum),
    };
    let condition = |node| Condition {
        is_paused: cluster.has(node, &Impact::Paused(None)),
        is_down: cluster.has(node, &Impact::Down(None)),
        is_restarted: restarted.contains(node),
        is_skewed: cluster.has(node, &Impact::WallClock) || cluster.has(node, &Impact::ClockRate),
        is_degraded: degraded.contains(node),
        reach: [
            grade(&|other| network.links.carries(other, node)),
            grade(&|other| network.links.carries(node, other)),
        ],
        is_slowed: network.disturbed.cuts().any(|(from, _)| from == node),
    };
    nodes.iter().map(condition).collect()
}

impl<'h> Group<'h> {
    /// Records a successful call, and returns whether it changed the node's answer.
    fn observe(&mut self, node: usize, call: &'h Call) -> bool {
        let (answer, epoch) = (self.answers.entry(node).or_default(), call.epoch.as_deref());
        let before = answer.clone();
        if call.kind == Kind::Probe && (call.leads, epoch) != (answer.leads, answer.epoch) {
            *answer = Answer { leads: call.leads, epoch, has_written: false };
            self.epoch = self.epoch.max(epoch.filter(|_| call.leads));
        }
        answer.has_written |= call.is_write() && answer.leads;
        *answer != before
    }

    fn state(&self, conditions: &[Condition]) -> State {
        let kinds = conditions.iter().enumerate().map(|(node, condition)| {
            let answer = self.answers.get(&node).filter(|_| !condition.is_down);
            (*condition, answer.map(|it| (it.leads, it.has_written, it.epoch.cmp(&self.epoch))))
        });
        // The number of leaders matters, but three followers are much like four.
        let leaders =
            self.answers.iter().filter(|(node, answer)| answer.leads && !conditions[**node].is_down).count();
        stable_hash(&(BTreeSet::from_iter(kinds), leaders))
    }
}
