//! The compact form of the chart's data: times in microseconds, and numbers for texts, lanes and outcomes.

use std::collections::{BTreeSet, HashMap, HashSet};

use crate::history::{Call, History, Phase, Symbol};
use crate::model::Epoch;
use crate::model::text::{excerpt, printable_lines};

/// Jepsen starts a new process after each unknown outcome, so only this many processes get a lane each.
const PROCESS_LANES: usize = 6;

pub fn micros(nanoseconds: u64) -> u64 {
    nanoseconds / 1000
}

/// How far from the focus a part of the chart is complete, or `None` if it is complete everywhere.
pub fn reach(nanoseconds: u64) -> Option<u64> {
    (nanoseconds < u64::MAX).then_some(micros(nanoseconds))
}

/// The page's `Outcome`: ok, failed, unknown, lost, or a claim to lead. `lost` has the lines of the lost writes.
pub fn outcome(call: &Call, lost: &HashSet<usize>) -> u8 {
    match call.outcome {
        Phase::Ok if call.leads => 4,
        Phase::Ok if call.is_write() && lost.contains(&call.line) => 3,
        Phase::Ok => 0,
        Phase::Fail => 1,
        Phase::Info | Phase::Invoke => 2,
    }
}

/// An estimate of the bytes that a text takes in the page, where some characters are escaped.
pub fn size(text: &str) -> usize {
    let escaped = |byte| match byte {
        ..b' ' | b'<' | 0x7f.. => 7,
        b'"' | b'\\' => 2,
        _ => 1,
    };
    text.bytes().map(escaped).sum()
}

/// Stores each text once, and gives it an index. The empty text has index 0.
#[derive(Default)]
pub struct Texts(HashMap<String, usize>);

impl Texts {
    pub fn intern(&mut self, text: &str) -> usize {
        let next = self.0.len() + 1;
        if text.is_empty() { 0 } else { *self.0.entry(printable_lines(text)).or_insert(next) }
    }

    pub fn intern_epoch(&mut self, epoch: Option<&Epoch>) -> usize {
        epoch.map_or(0, |epoch| self.intern(&excerpt(&epoch.to_string(), 60)))
    }

    pub fn into_list(self) -> Vec<String> {
        let mut list = vec![String::new(); self.0.len() + 1];
        self.0.into_iter().for_each(|(text, index)| list[index] = text);
        list
    }
}

/// The nodes and the groups of a history, in the order in which the page numbers them.
pub struct Layout<'h> {
    pub nodes: Vec<&'h str>,
    pub groups: Vec<Option<Symbol>>,
    node_numbers: HashMap<Symbol, usize>,
}

impl<'h> Layout<'h> {
    /// The nodes `in_proof` always get a lane of their own.
    pub fn new(history: &'h History, in_proof: &HashSet<Symbol>) -> Self {
        let mut nodes = Vec::from_iter(history.setup.nodes.iter().map(|node| node.as_str()));
        let (mut node_numbers, mut groups, mut shared_lane) = (HashMap::new(), BTreeSet::new(), None);
        for call in &history.clients.calls {
            groups.insert(call.group);
            node_numbers.entry(call.node).or_insert_with(|| {
                let name = &history.symbols[call.node];
                let is_full = history.import.is_some() && nodes.len() >= PROCESS_LANES;
                let mut add = |name| {
                    nodes.push(name);
                    nodes.len() - 1
                };
                match history.setup.nodes.iter().position(|node| node.as_str() == name) {
                    None if is_full && !in_proof.contains(&call.node) => {
                        *shared_lane.get_or_insert_with(|| add("the others"))
                    }
                    number => number.unwrap_or_else(|| add(name)),
                }
            });
        }
        Self { nodes, node_numbers, groups: groups.into_iter().collect() }
    }

    /// The numbers of a call's node and group.
    pub fn lane(&self, call: &Call) -> (usize, usize) {
        (self.node_numbers[&call.node], self.groups.binary_search(&call.group).unwrap_or(0))
    }
}
