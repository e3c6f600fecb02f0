//! Who leads now, from the events so far. It aims the nemesis; verdicts never rest on it.

mod group;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use crate::fault::{ClockChange, FaultKind};
use crate::history::{Action, Operation, Phase, Record};
use crate::model::Node;
use group::Group;

pub use group::{GroupView, View};

/// What has happened so far.
#[derive(Debug, Default)]
pub struct Counts {
    /// Writes.
    pub acknowledged: usize,
    /// Those that landed.
    pub faults: usize,
    /// Those that the workload does not allow, on nodes that are not exempt.
    pub exits: usize,
}

/// A line that a node has printed.
#[derive(Debug)]
pub struct Line {
    pub time: u64,
    pub node: Node,
    pub text: String,
}

/// How many lines a wait for one can look back over.
const LINES: usize = 2000;

/// The live view of a run. Times are nanoseconds since it began.
#[derive(Debug)]
pub struct Observer {
    /// An answer older than this says nothing of the present.
    fresh_nanos: u64,
    groups: Vec<Group>,
    pub counts: Counts,
    lines: VecDeque<Line>,
    /// The faults in force.
    pub cut_off: BTreeSet<Node>,
    pub slowed: BTreeSet<Node>,
    pub paused: BTreeSet<Node>,
    pub down: BTreeSet<Node>,
    pub skewed: BTreeSet<Node>,
    pub ailing: BTreeSet<Node>,
    /// The nodes in which a process has ended by itself, and how. Their others may still run.
    pub exited: BTreeMap<Node, String>,
    /// The nodes that have been wiped or removed, and so need not come back.
    pub exempt: BTreeSet<Node>,
    /// The kinds of fault that have landed.
    pub landed: BTreeSet<FaultKind>,
    /// For about how long the harness has starved.
    pub starved: Duration,
}

impl Observer {
    pub fn new(candidates: &[Node], groups: &[String], fresh: Duration) -> Self {
        let names = (0..groups.len().max(1)).map(|number| groups.get(number).cloned());
        Self {
            fresh_nanos: fresh.as_nanos() as u64,
            groups: names.map(|name| Group::new(name, candidates)).collect(),
            counts: Counts::default(),
            lines: VecDeque::new(),
            cut_off: BTreeSet::new(),
            slowed: BTreeSet::new(),
            paused: BTreeSet::new(),
            down: BTreeSet::new(),
            skewed: BTreeSet::new(),
            ailing: BTreeSet::new(),
            exited: BTreeMap::new(),
            exempt: BTreeSet::new(),
            landed: BTreeSet::new(),
            starved: Duration::ZERO,
        }
    }

    /// Takes in the completion of an operation that was invoked at `invoked`.
    pub fn see(&mut self, invoked: u64, completion: &Operation) {
        self.counts.acknowledged += usize::from(completion.f.is_write() && completion.phase == Phase::Ok);
        if let Some(group) = self.groups.iter_mut().find(|group| group.name == completion.group) {
            group.see(invoked, completion, self.fresh_nanos);
        }
    }

    pub fn hear(&mut self, line: Line) {
        self.lines.push_back(line);
        self.lines.drain(..self.lines.len().saturating_sub(LINES));
    }

    pub fn lines_since(&self, time: u64) -> impl Iterator<Item = &Line> {
        self.lines.range(self.lines.partition_point(|line| line.time < time)..)
    }

    /// Takes in a line of the nemesis.
    pub fn note(&mut self, record: &Record) {
        let nodes = record.value.nodes.iter().cloned();
        let spared = |node: &Node| !record.value.nodes.contains(node);
        self.ailing =
            record.value.ailing.clone().map_or(std::mem::take(&mut self.ailing), BTreeSet::from_iter);
        let kind = record.f.fault_kind(record.value.what.as_deref(), record.value.clock);
        let landed = kind.filter(|_| record.phase == Phase::Ok);
        self.counts.faults += usize::from(landed.is_some());
        self.landed.extend(landed);
        // These end a node even if its processes had already exited, which leaves a `restart` nothing to kill.
        if matches!(landed, Some(FaultKind::PowerLoss | FaultKind::Wipe)) {
            self.landed.insert(FaultKind::Crash);
        }
        self.exempt.extend(
            record.value.subject.clone().filter(|_| record.value.removes == Some(true) && landed.is_some()),
        );
        match (record.f, record.phase) {
            (Action::Exit, _) => {
                self.counts.exits += nodes.clone().filter(|node| !self.exempt.contains(node)).count();
                self.exited.extend(nodes.zip(record.value.note.clone()));
            }
            (Action::Disk, _) if landed == Some(FaultKind::Wipe) => self.exempt.extend(nodes),
            (Action::Starved, _) => {
                self.starved += Duration::from_nanos(record.time - record.value.since.unwrap_or(record.time))
            }
            _ if record.value.process.is_some() => {}
            (Action::Partition, Phase::Invoke)
                if record.value.what.as_ref().is_some_and(|what| what.starts_with("slow")) =>
            {
                self.slowed.extend(nodes)
            }
            (Action::Partition, Phase::Invoke) => self.cut_off.extend(nodes),
            (Action::Heal, Phase::Invoke) => {
                self.cut_off.retain(spared);
                self.slowed.retain(spared);
            }
            (Action::Pause, Phase::Invoke) => self.paused.extend(nodes),
            (Action::Resume, Phase::Invoke) => self.paused.retain(spared),
            (Action::Crash | Action::Stop, Phase::Invoke) => {
                self.paused.retain(spared);
                self.down.extend(nodes);
            }
            (Action::Restart, Phase::Invoke) => {
                self.down.retain(spared);
                self.exited.retain(|node, _| spared(node));
            }
            (Action::Clock, _) if record.value.clock == Some(ClockChange::Reset) => {
                self.skewed.retain(spared)
            }
            (Action::Clock, Phase::Invoke) => self.skewed.extend(nodes),
            _ => {}
        }
    }

    /// Who leads the group of this number.
    pub fn group(&self, number: usize) -> GroupView<'_> {
        GroupView { observer: self, group: &self.groups[number] }
    }

    pub fn groups(&self) -> impl Iterator<Item = GroupView<'_>> {
        (0..self.groups.len()).map(|number| self.group(number))
    }

    /// A candidate that has not yet answered the probe of every group.
    pub fn silent(&self) -> Option<(&Node, &View)> {
        self.groups.iter().flat_map(|group| &group.views).find(|(_, view)| !view.has_answered())
    }
}
