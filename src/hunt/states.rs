//! The states that a cluster went through, so coarse that two runs can be said to have reached the same one. Pure.
//!
//! A state says what kinds of node there are, not which node is which: for each, whether it runs, whom it hears and
//! reaches, what it says, and how its epoch compares with that of the newest leader.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::history::{Action, Call, Change, History, Kind, Symbol};
use crate::model::{Epoch, Links, Node};

pub type State = u64;

/// What faults have done to a node.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Condition {
    is_paused: bool,
    is_down: bool,
    /// It was started again after the last fault.
    is_fresh: bool,
    is_skewed: bool,
    /// Its disk, or one of its processes, is harmed.
    is_ailing: bool,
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
    let mut conditions = vec![Condition { reach: [3; 2], ..Condition::default() }; nodes.len()];
    let mut groups: BTreeMap<Option<Symbol>, Group> = BTreeMap::new();
    let mut changes = history.nemesis.changes.iter().filter(|change| change.landed).peekable();
    let mut states = BTreeSet::new();
    for call in history.clients.calls.iter().filter(|call| call.is_ok()) {
        let mut is_news = false;
        while let Some(change) = changes.next_if(|change| change.began < call.invoked) {
            apply(change, history, &mut conditions);
            is_news = true;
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

fn apply(change: &Change, history: &History, conditions: &mut [Condition]) {
    let (nodes, quorum) = (&history.setup.nodes, history.setup.quorum);
    for (node, condition) in nodes.iter().zip(conditions) {
        if let Some(links) = &change.links {
            let grade =
                |carries: &dyn Fn(&Node) -> bool| match nodes.iter().filter(|other| carries(other)).count() {
                    all if all == nodes.len() => 3,
                    1 => 0,
                    some => 1 + u8::from(some >= quorum),
                };
            condition.reach =
                [grade(&|other| links.carries(other, node)), grade(&|other| links.carries(node, other))];
            condition.is_slowed = change.disturbed.iter().flat_map(Links::cuts).any(|(from, _)| from == node);
        }
        if let Some(ailing) = &change.ailing {
            condition.is_ailing = ailing.contains(node);
        }
        match change.action {
            _ if !change.nodes.contains(node) || change.process.is_some() => {}
            Action::Pause | Action::Resume => condition.is_paused = change.is_fault(),
            Action::Crash | Action::Stop => (condition.is_down, condition.is_paused) = (true, false),
            Action::Restart => (condition.is_down, condition.is_fresh) = (false, true),
            Action::Clock => condition.is_skewed = change.is_fault(),
            _ => {}
        }
        condition.is_fresh &= !change.is_fault();
    }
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
