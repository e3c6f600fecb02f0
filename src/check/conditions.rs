//! Who was up and linked when, from a run's records.
//!
//! A change takes effect at an unknown instant while it is under way, and one that did not land may have
//! had any part of its effect. So there are two views: the worst that is possible, and the best. A
//! disturbed link or an ailing node may or may not do its job, so it is bad in the one and good in the other.

use std::ops::Range;

use crate::fault::ClockChange;
use crate::history::{Action, Change, History, Note};
use crate::model::{Links, Node};

/// A stretch in which nothing was done to the cluster, or one change was under way.
/// Nodes are numbered as in the header's `nodes`.
pub struct Period {
    pub during: Range<u64>,
    pub worst: View,
    pub best: View,
    /// Whether an election can be demanded: a quorum is surely up and linked, each to each, and nothing is
    /// being harmed. Harm counts even if a quorum outlasts it, since it may hit the winner. So does a
    /// clock that drifts, and a node that could lead where clients cannot see it.
    pub is_fair: bool,
    /// Whether every node is surely up and linked to every other.
    pub is_whole: bool,
    /// Whether no fault of any kind can be in force.
    pub is_healed: bool,
    /// Whether no fault of the nemesis can be in force. Unlike `is_healed`, this holds though a process has exited.
    pub is_calm: bool,
    /// Whether a command is under way, or a clock may be wrong: either may move the lead with no harm to see.
    pub is_meddled: bool,
    /// Whether frames may be held or delayed.
    pub is_disturbed: bool,
    /// Whether a node may have a slow disk.
    pub is_ailing: bool,
    /// Whether clients surely reach each node.
    pub reachable: Vec<bool>,
    /// Whether surely nothing reaches each node from a quorum, not even by way of others.
    pub cut_off: Vec<bool>,
}

/// What each node could do.
pub struct View {
    pub up: Vec<bool>,
    /// Whether two nodes hear each other.
    pub linked: Vec<Vec<bool>>,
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
    ailing: Vec<bool>,
    /// Whether the first node hears the second.
    hears: Vec<Vec<bool>>,
}

impl State {
    fn is_up(&self, node: usize) -> bool {
        self.running[node] && self.thawed[node] && !self.ailing[node]
    }

    fn is_linked(&self, a: usize, b: usize) -> bool {
        self.hears[a][b] && self.hears[b][a]
    }

    fn relink(&mut self, cuts: &[&Links], nodes: &[Node], blend: impl Fn(bool, bool) -> bool) {
        for (row, to) in self.hears.iter_mut().zip(nodes) {
            for (hears, from) in row.iter_mut().zip(nodes) {
                *hears = blend(*hears, cuts.iter().all(|links| links.carries(from, to)));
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
    let (mut periods, mut start, mut harms) = (Vec::<Period>::new(), 0, false);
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
                // An exit restarts the clock of an election as a fault does, but it is no fault of the nemesis.
                let is_calm = periods.last().is_some_and(|period| period.is_calm);
                periods.push(Period { is_calm, ..cluster.period(time..time, true) });
                cluster.exit(note);
            }
        }
    }
    periods.push(cluster.period(start..u64::MAX, harms));
    periods
}

/// The directions that a change of the network leaves cut, and those that it leaves disturbed.
fn troubles(change: &Change) -> Vec<&Links> {
    change.links.iter().chain(&change.disturbed).collect()
}

fn disturbs(change: &Change) -> bool {
    change.disturbed.iter().flat_map(Links::cuts).next().is_some()
}

struct Cluster<'h> {
    nodes: &'h [Node],
    is_candidate: Vec<bool>,
    quorum: usize,
    worst: State,
    best: State,
    /// The nodes that have exited since the last change began, which its landing does not bring back.
    exited: Vec<usize>,
    /// The nodes that the nemesis has ended, or has not yet started.
    halted: Vec<bool>,
    /// The nodes whose clocks may be running at a wrong rate, so that no bound on their time-outs holds.
    drifting: Vec<bool>,
    /// Those whose clocks may be wrong in any way.
    skewed: Vec<bool>,
    unreachable: Vec<bool>,
    /// The nodes last recorded as ailing. The worst view adds those that a change under way may be harming.
    ailing: Vec<bool>,
    is_disturbed: bool,
    is_commanded: bool,
    /// Whether a command was left running.
    is_busy: bool,
}

impl<'h> Cluster<'h> {
    fn new(history: &'h History) -> Self {
        let setup = &history.setup;
        let count = setup.nodes.len();
        let state = State {
            running: vec![false; count],
            thawed: vec![true; count],
            ailing: vec![false; count],
            hears: vec![vec![true; count]; count],
        };
        let is_candidate = setup.nodes.iter().map(|node| setup.candidates.contains(node)).collect();
        Self {
            nodes: &setup.nodes,
            is_candidate,
            quorum: setup.quorum,
            worst: state.clone(),
            best: state,
            exited: Vec::new(),
            halted: vec![true; count],
            drifting: vec![false; count],
            skewed: vec![false; count],
            unreachable: vec![false; count],
            ailing: vec![false; count],
            is_disturbed: false,
            is_commanded: false,
            is_busy: false,
        }
    }

    fn numbers(&self, nodes: &[Node]) -> Vec<usize> {
        (0..self.nodes.len()).filter(|&number| nodes.contains(&self.nodes[number])).collect()
    }

    /// Marks `nodes`, and if `only`, no others.
    fn mark(all: &[Node], marks: &mut [bool], nodes: &[Node], only: bool) {
        marks.iter_mut().zip(all).for_each(|(mark, node)| *mark = nodes.contains(node) || (*mark && !only));
    }

    /// Harm may have happened from here on, and so may mending. Says whether the change can harm.
    fn begin(&mut self, change: &Change) -> bool {
        self.exited.clear();
        for node in self.numbers(&change.nodes) {
            match change.action {
                Action::Crash | Action::Stop | Action::Pause if change.process.is_some() => {
                    self.worst.ailing[node] = true
                }
                Action::Disk => self.worst.ailing[node] |= change.is_fault(),
                Action::Crash | Action::Stop => (self.worst.running[node], self.halted[node]) = (false, true),
                Action::Pause => self.worst.thawed[node] = false,
                Action::Start | Action::Restart => self.best.running[node] = true,
                Action::Resume => self.best.thawed[node] = true,
                Action::Clock => {
                    self.drifting[node] |= matches!(change.clock, Some(ClockChange::Drift { .. }));
                    self.skewed[node] |= change.is_fault();
                }
                _ => {}
            }
        }
        self.is_commanded = change.action == Action::Command;
        Self::mark(self.nodes, &mut self.worst.ailing, change.ailing.as_deref().unwrap_or_default(), false);
        let before = self.worst.hears.clone();
        if let Some(links) = &change.links {
            self.worst.relink(&troubles(change), self.nodes, |old, new| old && new);
            self.best.relink(&[links], self.nodes, |old, new| old || new);
            Self::mark(self.nodes, &mut self.unreachable, &change.unreachable, false);
            self.is_disturbed |= disturbs(change);
        }
        change.is_fault() || before != self.worst.hears
    }

    fn end(&mut self, change: &Change) {
        // A partition's matrix is in force even if no frame was dropped. A heal counts once it is seen.
        if let Some(links) = &change.links {
            self.best.relink(&[links], self.nodes, |_, new| new);
            let mends = change.landed || change.action == Action::Partition;
            self.worst.relink(&troubles(change), self.nodes, |old, new| new && (old || mends));
            Self::mark(self.nodes, &mut self.unreachable, &change.unreachable, mends);
            self.is_disturbed = disturbs(change);
        }
        if let Some(ailing) = &change.ailing {
            Self::mark(self.nodes, &mut self.ailing, ailing, change.landed);
        }
        self.worst.ailing.clone_from(&self.ailing);
        (self.is_commanded, self.is_busy) = (false, change.busy.unwrap_or(self.is_busy));
        for node in
            self.numbers(&change.nodes).into_iter().filter(|_| change.landed && change.process.is_none())
        {
            match change.action {
                Action::Crash | Action::Stop => {
                    self.best.running[node] = false;
                    (self.worst.thawed[node], self.best.thawed[node]) = (true, true);
                }
                Action::Pause => self.best.thawed[node] = false,
                Action::Start | Action::Restart => {
                    (self.worst.running[node], self.halted[node]) = (!self.exited.contains(&node), false)
                }
                Action::Resume => self.worst.thawed[node] = true,
                Action::Clock if !change.is_fault() => {
                    (self.drifting[node], self.skewed[node]) = (false, false)
                }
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
        let all = || 0..self.nodes.len();
        let is_hidden =
            all().any(|node| self.is_candidate[node] && self.unreachable[node] && best.can_lead(node));
        let is_whole = worst.up.iter().chain(worst.linked.iter().flatten()).all(|&is_good| is_good);
        let harms = harms || self.is_busy;
        let is_meddled = self.is_commanded || self.is_busy || self.skewed.contains(&true);
        let is_spared =
            |node: usize| !self.halted[node] && self.worst.thawed[node] && !self.worst.ailing[node];
        let is_left_alone = !harms && !is_meddled && !self.unreachable.contains(&true);
        Period {
            is_calm: is_left_alone
                && all().all(is_spared)
                && !worst.linked.iter().flatten().any(|linked| !linked),
            during,
            worst,
            best,
            is_fair: !harms && !is_hidden && !self.drifting.contains(&true) && self.has_quorum(&self.worst),
            is_whole,
            is_healed: is_whole && is_left_alone,
            is_meddled,
            is_disturbed: self.is_disturbed,
            is_ailing: self.worst.ailing.contains(&true),
            reachable: self.unreachable.iter().map(|is_unreachable| !is_unreachable).collect(),
            cut_off: all().map(|node| self.is_cut_off(node)).collect(),
        }
    }

    /// Goes by links alone, since the kernel of a node that is paused or dead still sends what it was given.
    fn is_cut_off(&self, node: usize) -> bool {
        // Nothing says what a support node does. Any may have a vote, and where one candidate is a quorum
        // they must be what elects it.
        let needs_support = self.quorum == 1 && self.is_candidate.contains(&false);
        let mut is_heard = vec![false; self.nodes.len()];
        is_heard[node] = true;
        let (mut heard, mut next) = (vec![node], 0);
        while let Some(&relay) = heard.get(next) {
            if !self.is_candidate[relay] || (heard.len() >= self.quorum && !needs_support) {
                return false;
            }
            for (other, is_heard) in is_heard.iter_mut().enumerate() {
                if self.best.hears[relay][other] && !std::mem::replace(is_heard, true) {
                    heard.push(other);
                }
            }
            next += 1;
        }
        true
    }

    /// The running candidates to which a node is linked, and the node itself if it is one.
    fn voters(&self, state: &State, node: usize) -> impl Iterator<Item = usize> {
        (0..self.nodes.len()).filter(move |&other| {
            self.is_candidate[other]
                && (other == node || (state.is_up(other) && state.is_linked(node, other)))
        })
    }

    fn view(&self, state: &State) -> View {
        let all = || 0..self.nodes.len();
        let backed: Vec<bool> = all().map(|node| self.voters(state, node).count() >= self.quorum).collect();
        let served =
            all().map(|node| self.voters(state, node).any(|other| backed[other]) || backed[node]).collect();
        let linked = all().map(|a| all().map(|b| state.is_linked(a, b)).collect()).collect();
        View { up: all().map(|node| state.is_up(node)).collect(), linked, backed, served }
    }

    /// Looks for a quorum greedily from each node. One that it finds is real; to miss one only spares the
    /// system an accusation.
    fn has_quorum(&self, state: &State) -> bool {
        let all = || 0..self.nodes.len();
        // Nothing says which support nodes an election needs, so all of them count.
        let is_supported = |node: usize| {
            all()
                .all(|other| self.is_candidate[other] || (state.is_up(other) && state.is_linked(node, other)))
        };
        let fit: Vec<usize> = all()
            .filter(|&node| self.is_candidate[node] && state.is_up(node) && is_supported(node))
            .collect();
        fit.iter().any(|&seed| {
            let mut members = vec![seed];
            for &node in fit.iter().filter(|&&node| node != seed) {
                if members.iter().all(|&member| state.is_linked(member, node)) {
                    members.push(node);
                }
            }
            members.len() >= self.quorum
        })
    }
}
