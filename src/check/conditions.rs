//! Who was up and linked when, from a run's records.
//!
//! A change takes effect at an unknown instant while it is under way, and one that did not land may have
//! had any part of its effect. So there are two views: the worst that is possible, and the best.

use std::ops::Range;

use crate::history::{Action, Change, History, Note};
use crate::model::{ClockFault, Links, Node};

/// A stretch in which nothing was done to the cluster, or one change was under way.
/// Nodes are numbered as in the header's `nodes`.
pub struct Period {
    pub during: Range<u64>,
    pub worst: View,
    pub best: View,
    /// Whether an election can be demanded: a quorum is surely up and linked, each to each, and nothing is
    /// being harmed. Harm counts even if a quorum outlasts it, since it may hit the winner. So does a
    /// clock that drifts.
    pub is_fair: bool,
}

/// What each node could do.
pub struct View {
    pub up: Vec<bool>,
    /// Whether it is linked to enough running candidates to make a quorum, if it is up itself.
    pub backed: Vec<bool>,
    /// Whether it is backed, or linked to a node that is, to which it could pass a write.
    pub served: Vec<bool>,
}

impl View {
    pub fn can_lead(&self, node: usize) -> bool {
        self.up[node] && self.backed[node]
    }
}

#[derive(Clone)]
struct State {
    running: Vec<bool>,
    thawed: Vec<bool>,
    /// Whether two nodes hear each other.
    linked: Vec<Vec<bool>>,
}

impl State {
    fn is_up(&self, node: usize) -> bool {
        self.running[node] && self.thawed[node]
    }

    fn relink(&mut self, links: &Links, nodes: &[Node], blend: impl Fn(bool, bool) -> bool) {
        for (row, a) in self.linked.iter_mut().zip(nodes) {
            for (linked, b) in row.iter_mut().zip(nodes) {
                *linked = blend(*linked, links.carries(a, b) && links.carries(b, a));
            }
        }
    }
}

enum Step<'h> {
    Begin(&'h Change),
    End(&'h Change),
    Exit(&'h Note),
}

/// The periods of a run, in order, from time zero for ever.
pub fn periods(history: &History) -> Vec<Period> {
    let mut steps = Vec::new();
    for change in &history.nemesis.changes {
        steps.push((change.began, Step::Begin(change)));
        steps.extend(change.ended.map(|time| (time, Step::End(change))));
    }
    steps.extend(history.nemesis.notes_of(Action::Exit).map(|note| (note.time, Step::Exit(note))));
    steps.sort_by_key(|(time, _)| *time);

    let mut cluster = Cluster::new(history);
    let (mut periods, mut start, mut harms) = (Vec::new(), 0, false);
    for (time, step) in steps {
        periods.push(cluster.period(start..time, harms));
        start = time;
        match step {
            Step::Begin(change) => harms = cluster.begin(change),
            Step::End(change) => {
                cluster.end(change);
                harms = false;
            }
            Step::Exit(note) => {
                periods.push(cluster.period(time..time, true));
                cluster.exit(note);
            }
        }
    }
    periods.push(cluster.period(start..u64::MAX, harms));
    periods
}

struct Cluster<'h> {
    nodes: &'h [Node],
    is_candidate: Vec<bool>,
    quorum: usize,
    worst: State,
    best: State,
    /// The nodes that have exited since the last change began, which its landing does not bring back.
    exited: Vec<usize>,
    /// The nodes whose clocks may be running at a wrong rate, so that no bound on their time-outs holds.
    drifting: Vec<bool>,
}

impl<'h> Cluster<'h> {
    fn new(history: &'h History) -> Self {
        let setup = &history.setup;
        let count = setup.nodes.len();
        let state = State {
            running: vec![false; count],
            thawed: vec![true; count],
            linked: vec![vec![true; count]; count],
        };
        let is_candidate = setup.nodes.iter().map(|node| setup.candidates.contains(node)).collect();
        Self {
            nodes: &setup.nodes,
            is_candidate,
            quorum: setup.quorum,
            worst: state.clone(),
            best: state,
            exited: Vec::new(),
            drifting: vec![false; count],
        }
    }

    fn numbers(&self, nodes: &[Node]) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&number| nodes.contains(&self.nodes[number])).collect()
    }

    /// Harm may have happened from here on, and so may mending. Says whether the change can harm.
    fn begin(&mut self, change: &Change) -> bool {
        self.exited.clear();
        for node in self.numbers(&change.nodes) {
            match change.action {
                Action::Crash => self.worst.running[node] = false,
                Action::Pause => self.worst.thawed[node] = false,
                Action::Start | Action::Restart => self.best.running[node] = true,
                Action::Resume => self.best.thawed[node] = true,
                Action::Clock => {
                    self.drifting[node] |= matches!(change.clock, Some(ClockFault::Drift { .. }))
                }
                _ => {}
            }
        }
        let before = self.worst.linked.clone();
        if let Some(links) = &change.links {
            self.worst.relink(links, self.nodes, |old, new| old && new);
            self.best.relink(links, self.nodes, |old, new| old || new);
        }
        change.is_fault() || before != self.worst.linked
    }

    fn end(&mut self, change: &Change) {
        // A partition's matrix is in force even if no frame was dropped. A heal counts once it is seen.
        if let Some(links) = &change.links {
            self.best.relink(links, self.nodes, |_, new| new);
            let mends = change.landed || change.action == Action::Partition;
            self.worst.relink(links, self.nodes, |old, new| new && (old || mends));
        }
        for node in self.numbers(&change.nodes).into_iter().filter(|_| change.landed) {
            match change.action {
                Action::Crash => {
                    self.best.running[node] = false;
                    (self.worst.thawed[node], self.best.thawed[node]) = (true, true);
                }
                Action::Pause => self.best.thawed[node] = false,
                Action::Start | Action::Restart => self.worst.running[node] = !self.exited.contains(&node),
                Action::Resume => self.worst.thawed[node] = true,
                Action::Clock => self.drifting[node] &= change.clock != Some(ClockFault::Reset),
                _ => {}
            }
        }
    }

    fn exit(&mut self, note: &Note) {
        for node in self.numbers(&note.detail.nodes) {
            // The node may have other processes, so it is no more than possibly down.
            self.worst.running[node] = false;
            self.exited.push(node);
        }
    }

    fn period(&self, during: Range<u64>, harms: bool) -> Period {
        let (worst, best) = (self.view(&self.worst), self.view(&self.best));
        let harms = harms || self.drifting.contains(&true);
        Period { during, worst, best, is_fair: !harms && self.has_quorum(&self.worst) }
    }

    /// The running candidates to which a node is linked, and the node itself if it is one.
    fn voters(&self, state: &State, node: usize) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |&other| {
            self.is_candidate[other] && (other == node || (state.is_up(other) && state.linked[node][other]))
        })
    }

    fn view(&self, state: &State) -> View {
        let all = || 0..self.nodes.len();
        let backed: Vec<bool> = all().map(|node| self.voters(state, node).count() >= self.quorum).collect();
        let served =
            all().map(|node| self.voters(state, node).any(|other| backed[other]) || backed[node]).collect();
        View { up: all().map(|node| state.is_up(node)).collect(), backed, served }
    }

    /// Looks for a quorum greedily from each node. One that it finds is real; to miss one only spares the
    /// system an accusation.
    fn has_quorum(&self, state: &State) -> bool {
        let all = || 0..self.nodes.len();
        // Nothing says which support nodes an election needs, so all of them count.
        let is_supported = |node: usize| {
            all().all(|other| self.is_candidate[other] || (state.is_up(other) && state.linked[node][other]))
        };
        let fit: Vec<usize> = all()
            .filter(|&node| self.is_candidate[node] && state.is_up(node) && is_supported(node))
            .collect();
        fit.iter().any(|&seed| {
            let mut members = vec![seed];
            for &node in fit.iter().filter(|&&node| node != seed) {
                if members.iter().all(|&member| state.linked[member][node]) {
                    members.push(node);
                }
            }
            members.len() >= self.quorum
        })
    }
}
