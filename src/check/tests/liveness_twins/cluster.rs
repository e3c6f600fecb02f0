//! Simulates a small cluster under faults, tick by tick. The seed picks the faults and the cluster's bugs.
//!
//! In each tick the nemesis acts first, then a process may exit, and then every node is probed.

use std::fmt;

use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

pub const TICK_MS: u64 = 250;

/// The workload's `failover`, in ticks. It is one second.
pub const FAILOVER: usize = 4;

/// No fault or bug strikes before this tick, so that every run begins with an agreed leader.
const WARM_UP: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    Crash(usize),
    Pause(usize),
    StepClock(usize),
    Isolate(usize),
    /// Cuts both directions between two nodes.
    Cut(usize, usize),
    /// The first node cannot hear the second.
    OneWayCut(usize, usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ExitCause {
    Code,
    Signal,
    Killed,
    Panic,
}

#[derive(Clone, Copy, Default)]
pub struct Node {
    pub leads: bool,
    pub epoch: u64,
    /// The node runs, but answers no probe for this many more ticks. It does not lead meanwhile.
    silent_for: usize,
    /// For how many ticks the node has led although it should have stepped down.
    stale_for: usize,
}

/// The true state of the cluster during one tick.
#[derive(Clone)]
pub struct Tick {
    /// The faults in force, oldest first. They are all healed together.
    pub faults: Vec<Fault>,
    /// How many of `faults` began in this tick.
    pub new_faults: usize,
    /// A process that exited by itself in this tick. It is restarted at once.
    pub exit: Option<(usize, ExitCause)>,
    pub nodes: Vec<Node>,
    /// Whether a bug makes the leader refuse writes.
    is_read_only: bool,
}

impl Tick {
    pub fn all(&self) -> std::ops::Range<usize> {
        0..self.nodes.len()
    }

    pub fn quorum(&self) -> usize {
        self.nodes.len() / 2 + 1
    }

    pub fn is_up(&self, node: usize) -> bool {
        !self.faults.contains(&Fault::Crash(node)) && !self.faults.contains(&Fault::Pause(node))
    }

    pub fn hears(&self, listener: usize, speaker: usize) -> bool {
        let blocks = |fault: &Fault| match *fault {
            Fault::Isolate(node) => node == listener || node == speaker,
            Fault::Cut(a, b) => (a, b) == (listener, speaker) || (b, a) == (listener, speaker),
            Fault::OneWayCut(a, b) => (a, b) == (listener, speaker),
            Fault::Crash(_) | Fault::Pause(_) | Fault::StepClock(_) => false,
        };
        listener == speaker || !self.faults.iter().any(blocks)
    }

    /// Whether both nodes are up and hear each other.
    pub fn can_talk(&self, a: usize, b: usize) -> bool {
        self.is_up(a) && self.is_up(b) && self.hears(a, b) && self.hears(b, a)
    }

    pub fn has_quorum_behind(&self, node: usize) -> bool {
        self.all().filter(|&other| self.can_talk(node, other)).count() >= self.quorum()
    }

    /// Whether the node says that it leads, or `None` if it does not answer.
    pub fn answer(&self, node: usize) -> Option<bool> {
        (self.is_up(node) && self.nodes[node].silent_for == 0).then_some(self.nodes[node].leads)
    }

    pub fn claims(&self, node: usize) -> bool {
        self.answer(node) == Some(true)
    }

    pub fn accepts_write(&self, node: usize) -> bool {
        self.claims(node) && self.has_quorum_behind(node) && !self.is_read_only
    }
}

pub struct Run {
    pub ticks: Vec<Tick>,
    /// Whether clients also write to every node in every tick.
    pub has_writes: bool,
}

impl Run {
    pub fn simulate(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let size = if rng.random_bool(0.1) { 5 } else { 3 };
        let has_writes = rng.random_bool(0.2);
        let schedule = fault_schedule(&mut rng, size);
        let mut nodes = vec![Node { epoch: 1, ..Node::default() }; size];
        nodes[0].leads = true;
        let now = Tick { faults: Vec::new(), new_faults: 0, exit: None, nodes, is_read_only: false };
        let bugs = Bugs::random(&mut rng);
        let mut ticks = vec![now.clone(); WARM_UP];
        let mut cluster = Cluster { rng, bugs, now, election_in: None };
        ticks.extend(schedule.into_iter().map(|faults| cluster.step(faults)));
        Self { ticks, has_writes }
    }
}

/// Prints a line for each tick, with each node's answer and epoch.
impl fmt::Display for Run {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "has_writes: {}", self.has_writes)?;
        for (index, tick) in self.ticks.iter().enumerate() {
            write!(out, "{index:3} at {:5} ms:", index as u64 * TICK_MS)?;
            for node in tick.all() {
                let answer = tick.answer(node).map_or("-", |leads| if leads { "LEADS" } else { "no" });
                write!(out, " {answer:>5}/{:<2}", tick.nodes[node].epoch)?;
            }
            writeln!(out, " {:?} exit: {:?} read-only: {}", tick.faults, tick.exit, tick.is_read_only)?;
        }
        Ok(())
    }
}

/// The faults in force in each tick: a few rounds of one or two faults, with a pause before each and after the last.
fn fault_schedule(rng: &mut ChaCha8Rng, size: usize) -> Vec<Vec<Fault>> {
    let mut schedule = vec![Vec::new(); rng.random_range(0..5)];
    for _ in 0..rng.random_range(1..3) {
        let mut faults = Vec::new();
        let first_target = rng.random_range(0..size);
        for target in (first_target..).take(rng.random_range(1..3)).map(|target| target % size) {
            let other = (target + rng.random_range(1..size)) % size;
            faults.push(match rng.random_range(0..12) {
                0..2 => Fault::Crash(target),
                2..4 => Fault::Pause(target),
                4..8 => Fault::Isolate(target),
                8..10 => Fault::Cut(target, other),
                10 => Fault::OneWayCut(target, other),
                _ => Fault::StepClock(target),
            });
            schedule.extend(vec![faults.clone(); rng.random_range(1..12)]);
        }
        // A few pauses outlast the ten failovers for which a fault excuses what follows it.
        let pause = if rng.random_bool(0.1) { rng.random_range(38..50) } else { rng.random_range(2..26) };
        schedule.extend(vec![Vec::new(); pause]);
    }
    schedule
}

/// The ways in which a cluster misbehaves. A probability applies to each tick, and a duration is in ticks.
struct Bugs {
    longest_election: usize,
    /// How long a leader goes on claiming after it has lost its quorum or met its successor.
    step_down_delay: usize,
    /// How long a node may stay silent after it is restarted or resumed.
    longest_silence: usize,
    needless_election: f64,
    election_without_quorum: f64,
    /// The probability that the cluster begins to refuse writes, or accepts them again.
    read_only_toggle: f64,
    exit: f64,
    exit_cause: ExitCause,
}

impl Bugs {
    fn random(rng: &mut ChaCha8Rng) -> Self {
        use ExitCause::{Code, Killed, Panic, Signal};
        Self {
            longest_election: *[2, 2, 8, 14, 40].choose(rng).unwrap(),
            step_down_delay: *[0, 0, 1, 2, 12, 20, 60].choose(rng).unwrap(),
            longest_silence: *[0, 0, 2, 12, 30].choose(rng).unwrap(),
            needless_election: *[0.0, 0.0, 0.05].choose(rng).unwrap(),
            election_without_quorum: *[0.0, 0.0, 0.3].choose(rng).unwrap(),
            read_only_toggle: *[0.0, 0.06].choose(rng).unwrap(),
            exit: if rng.random_bool(0.25) { *[0.02, 0.05, 0.2].choose(rng).unwrap() } else { 0.0 },
            exit_cause: *[Code, Code, Code, Code, Signal, Killed, Panic].choose(rng).unwrap(),
        }
    }
}

struct Cluster {
    rng: ChaCha8Rng,
    bugs: Bugs,
    now: Tick,
    /// How many more ticks the election that is in progress will take.
    election_in: Option<usize>,
}

impl Cluster {
    fn step(&mut self, faults: Vec<Fault>) -> Tick {
        let before = self.now.clone();
        self.now.new_faults = faults.len().saturating_sub(before.faults.len());
        self.now.faults = faults;
        self.now.is_read_only ^= self.rng.random_bool(self.bugs.read_only_toggle);
        self.update_processes(&before);
        self.step_down();
        self.elect(&before);
        self.spread_epochs();
        self.now.clone()
    }

    fn update_processes(&mut self, before: &Tick) {
        // It is always the same node that exits, so that some runs have a crash loop.
        let exits = self.now.is_up(1) && self.rng.random_bool(self.bugs.exit);
        self.now.exit = exits.then_some((1, self.bugs.exit_cause));
        for index in self.now.all() {
            let is_back = self.now.is_up(index) && !before.is_up(index);
            let has_died = self.now.faults.contains(&Fault::Crash(index)) || (exits && index == 1);
            let node = &mut self.now.nodes[index];
            node.leads &= !has_died;
            node.silent_for = node.silent_for.saturating_sub(1);
            if is_back && !node.leads {
                node.silent_for = self.rng.random_range(0..=self.bugs.longest_silence);
            }
        }
    }

    /// Whether a node leads with a quorum behind it, and can talk to no node with a higher epoch.
    fn is_rightful_leader(&self, node: usize) -> bool {
        let now = &self.now;
        let is_newer =
            |other: usize| now.can_talk(node, other) && now.nodes[other].epoch > now.nodes[node].epoch;
        now.claims(node) && now.has_quorum_behind(node) && !now.all().any(is_newer)
    }

    fn step_down(&mut self) {
        for index in self.now.all() {
            let is_stale = self.now.claims(index) && !self.is_rightful_leader(index);
            let node = &mut self.now.nodes[index];
            node.stale_for = if is_stale { node.stale_for + 1 } else { 0 };
            node.leads &= node.stale_for <= self.bugs.step_down_delay;
        }
    }

    fn elect(&mut self, before: &Tick) {
        let followers = self
            .now
            .all()
            .filter(|&node| [before, &self.now].iter().all(|tick| tick.answer(node) == Some(false)));
        let (eligible, in_minority): (Vec<usize>, Vec<usize>) =
            followers.partition(|&node| self.now.has_quorum_behind(node));
        if self.now.all().any(|node| self.is_rightful_leader(node)) {
            self.election_in = None;
        } else {
            let remaining = self.election_in.map(|ticks| ticks.saturating_sub(1));
            self.election_in =
                remaining.or_else(|| Some(self.rng.random_range(0..=self.bugs.longest_election)));
        }
        if self.election_in == Some(0) || self.rng.random_bool(self.bugs.needless_election) {
            self.promote_one_of(&eligible);
        }
        if self.rng.random_bool(self.bugs.election_without_quorum) {
            self.promote_one_of(&in_minority);
        }
    }

    fn promote_one_of(&mut self, candidates: &[usize]) {
        let Some(&winner) = candidates.choose(&mut self.rng) else { return };
        let epoch = self.now.nodes.iter().map(|node| node.epoch).max().unwrap() + 1;
        self.now.nodes[winner] = Node { leads: true, epoch, ..Node::default() };
    }

    fn spread_epochs(&mut self) {
        let now = &mut self.now;
        for (follower, leader) in now.all().flat_map(|a| now.all().map(move |b| (a, b))).collect::<Vec<_>>() {
            if now.claims(leader) && !now.nodes[follower].leads && now.can_talk(follower, leader) {
                now.nodes[follower].epoch = now.nodes[follower].epoch.max(now.nodes[leader].epoch);
            }
        }
    }
}
