//! Who works now, according to the latest events of the work.

use std::collections::{BTreeMap, HashMap};

use crate::history::{WorkEvent, WorkReport};
use crate::model::Node;

#[derive(Debug, Default)]
pub struct WorkView {
    /// Whether work has an end. If not, it is done as it begins.
    pub has_ends: bool,
    /// The node that began work last, unless it has aborted that or ended since, with the time of its latest event.
    worker: Option<(Node, u64)>,
    /// When each node that is inside its work began that.
    open: BTreeMap<Node, Vec<u64>>,
    /// For each key, when it was first begun, or `None` once it is done.
    keys: HashMap<String, Option<u64>>,
    /// How often work has begun, how often it has ended, and how often it has done both.
    pub begun: usize,
    pub ended: usize,
    pub done: usize,
    /// How many events of any kind have come.
    pub events: usize,
    /// The node of the latest event.
    pub last_reporter: Option<Node>,
}

impl WorkView {
    /// If the event completes some work, returns when that began.
    pub(super) fn on_report(&mut self, time: u64, report: &WorkReport) -> Option<u64> {
        let node = report.node();
        (self.events, self.last_reporter) = (self.events + 1, Some(node.clone()));
        let open = self.open.entry(node.clone()).or_default();
        let began = match report.event {
            WorkEvent::Begins => {
                (self.begun, self.worker) = (self.begun + 1, Some((node.clone(), time)));
                report.key.iter().for_each(|key| _ = self.keys.entry(key.clone()).or_insert(Some(time)));
                open.extend(self.has_ends.then_some(time));
                (!self.has_ends).then_some(time)
            }
            WorkEvent::Ends => {
                self.ended += 1;
                self.worker
                    .iter_mut()
                    .filter(|(worker, _)| worker == node)
                    .for_each(|(_, last)| *last = time);
                open.pop()
            }
            WorkEvent::Aborts => {
                if open.pop().is_some() {
                    self.worker.take_if(|(worker, _)| worker == node);
                }
                None
            }
        }?;
        self.done += 1;
        self.keys.extend(report.key.clone().map(|key| (key, None)));
        Some(began)
    }

    /// Forgets the work of nodes whose processes have ended.
    pub(super) fn on_exit(&mut self, nodes: &[Node]) {
        self.open.retain(|node, _| !nodes.contains(node));
        self.worker.take_if(|(worker, _)| nodes.contains(worker));
    }

    /// Whether a node was the last to begin work, and is either still inside that or ended it within `max_age`.
    pub fn leads(&self, node: &Node, now: u64, max_age: u64) -> bool {
        self.worker.as_ref().is_some_and(|(worker, last)| {
            let is_inside = self.open.get(node).is_some_and(|open| open.last() == Some(last));
            worker == node && (is_inside || now.saturating_sub(*last) <= max_age)
        })
    }

    /// The node that began work last, if more than `begun` jobs have begun or it has been inside its job for `patience`.
    pub fn new_or_long_job(&self, begun: usize, now: u64, patience: u64) -> Option<&Node> {
        let (worker, _) = self.worker.as_ref()?;
        let is_long =
            self.open.get(worker)?.last().is_some_and(|began| now.saturating_sub(*began) >= patience);
        (self.begun > begun || is_long).then_some(worker)
    }

    /// Whether some key that was begun before `time` is not done.
    pub fn has_undone_before(&self, time: u64) -> bool {
        self.keys.values().flatten().any(|began| *began < time)
    }
}
