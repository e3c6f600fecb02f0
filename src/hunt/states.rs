//! The states that a cluster went through, so coarse that two runs can be said to have reached the same one. Pure.
//!
//! A state says what kinds of node there are, not which node is which: for each, whether it runs, whom it hears and
//! reaches, what it says, and how its epoch compares with that of the newest leader.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::fault::{ClusterState, Event, Heal, Impact};
use crate::history::{Call, History, Kind, Symbol};
use crate::model::{Epoch, Node};

pub type State = u64;

/// What faults have done to a node.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Condition {
    is_paused: bool,
    is_down: bool,
    /// It was started again after the last fault.
    is_fresh: bool,
    is_skewed: bool,
    /// Its disk, or one of its processes, has a fault.
    is_degraded: bool,
    /// Of the nodes that it hears and that hear it: none, less than a quorum, a quorum, all.
    reach: [u8; 2],
    is_slowed: bool,
}

/// What a node last said of one group.
#[derive(Clone, Default, PartialEq)]
struct Word<'h> {
    leads: bool,
    epoch: Option<&'h Epoch>,
    /// Whether it has taken a write since it began to say this.
    has_written: bool,
}

#[derive(Default)]
struct Group<'h> {
    words: HashMap<usize, Word<'h>>,
    /// The highest that was claimed.
    epoch: Option<&'h Epoch>,
}

pub fn states(history: &History) -> BTreeSet<State> {
    let nodes = &history.setup.nodes;
    let place = |(place, node): (usize, &Node)| Some((history.symbols.find(node.as_str())?, place));
    let places: HashMap<Symbol, usize> = nodes.iter().enumerate().filter_map(place).collect();
    let (mut cluster, mut restarted) = (history.initial_state(), BTreeSet::new());
    let mut conditions = conditions(&cluster, &restarted);
    let mut groups: BTreeMap<Option<Symbol>, Group> = BTreeMap::new();
    let mut events = history.nemesis.events().into_iter().peekable();
    let mut states = BTreeSet::new();
    for call in history.clients.calls.iter().filter(|call| call.is_ok()) {
        let mut is_news = false;
        while let Some((_, event)) = events.next_if(|(time, _)| *time < call.invoked) {
            cluster.apply(event);
            match event {
                Event::Began(change) if change.is_fault() => restarted.clear(),
                Event::Began(change) if change.heal() == Some(&Heal::RESTART) => {
                    restarted.extend(&change.nodes)
                }
                Event::Began(_) | Event::Ended { .. } | Event::Exited { .. } => {}
            }
            (conditions, is_news) = (self::conditions(&cluster, &restarted), true);
        }
        let (group, Some(&node)) = (groups.entry(call.group).or_default(), places.get(&call.node)) else {
            continue;
        };
        if group.hear(node, call) | is_news {
            states.insert(group.state(&conditions));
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
        is_fresh: restarted.contains(node),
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
    /// Says whether that is news.
    fn hear(&mut self, node: usize, call: &'h Call) -> bool {
        let (word, epoch) = (self.words.entry(node).or_default(), call.epoch.as_deref());
        let before = word.clone();
        if call.kind == Kind::Probe && (call.leads, epoch) != (word.leads, word.epoch) {
            *word = Word { leads: call.leads, epoch, has_written: false };
            self.epoch = self.epoch.max(epoch.filter(|_| call.leads));
        }
        word.has_written |= call.is_write() && word.leads;
        *word != before
    }

    fn state(&self, conditions: &[Condition]) -> State {
        let kinds = conditions.iter().enumerate().map(|(node, condition)| {
            let word = self.words.get(&node).filter(|_| !condition.is_down);
            (*condition, word.map(|word| (word.leads, word.has_written, word.epoch.cmp(&self.epoch))))
        });
        // Two leaders are not one, but three followers are much like four.
        let leaders =
            self.words.iter().filter(|(node, word)| word.leads && !conditions[**node].is_down).count();
        let mut hasher = DefaultHasher::new();
        (BTreeSet::from_iter(kinds), leaders).hash(&mut hasher);
        hasher.finish()
    }
}
