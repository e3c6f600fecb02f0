//! A seeded cluster in memory, for any algorithm, with writers on every node. It sees only what a host would, the work
//! and the status, and passes them to a checker.

mod checker;
mod clock;
mod scenarios;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::contract::{Algorithm, Durability, Input, NodeId, Now, Request, Role, Status, Ticket};
pub use checker::{Anomaly, Checker};
use clock::Clock;
pub use scenarios::{SHAPES, detector_kind, fits_one_frame};

const WRITE_INTERVAL: Duration = Duration::from_millis(25);

/// The probability of each random fault, and the longest delay. Delays reorder messages.
#[derive(Clone, Copy)]
struct FaultRates {
    loss: f64,
    duplication: f64,
    crash_while_syncing: f64,
    delay_max_ms: u64,
}

const NO_FAULTS: FaultRates =
    FaultRates { loss: 0.0, duplication: 0.0, crash_while_syncing: 0.0, delay_max_ms: 2 };

/// Starts a node from its disk.
pub type Boot<M, R> = Box<dyn Fn(NodeId, Vec<R>, ChaCha8Rng, Now) -> Box<dyn Algorithm<M, R>>>;

/// Which terms must never go back. A node with no disk can guarantee that only for the terms in which it leads.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MonotonicTerms {
    All,
    Claimed,
}

struct Machine<M, R> {
    node: Option<Box<dyn Algorithm<M, R>>>,
    disk: Vec<R>,
    clock: Clock,
    /// The queued input, if the node is paused.
    backlog: Option<Vec<Input<M>>>,
}

pub struct Simulation<M, R> {
    pub random: ChaCha8Rng,
    pub checker: Checker,
    /// Every message that was sent, lost ones too.
    pub sent: Vec<M>,
    seed: u64,
    boot: Boot<M, R>,
    monotonic_terms: MonotonicTerms,
    rates: FaultRates,
    /// Links that drop everything, as (from, to).
    cuts: BTreeSet<(NodeId, NodeId)>,
    now: Duration,
    next_write: Duration,
    machines: BTreeMap<NodeId, Machine<M, R>>,
    /// Messages by time of arrival, with their sender and receiver.
    network: BTreeMap<(Duration, u64), (NodeId, NodeId, M)>,
    serial: u64,
}

// Setup and inspection.
impl<M: Clone, R: Clone> Simulation<M, R> {
    pub fn new(size: usize, seed: u64, monotonic_terms: MonotonicTerms, boot: Boot<M, R>) -> Self {
        let machine = || Machine { node: None, disk: Vec::new(), clock: Clock::default(), backlog: None };
        let mut simulation = Self {
            random: ChaCha8Rng::seed_from_u64(seed),
            checker: Checker::default(),
            sent: Vec::new(),
            seed,
            boot,
            monotonic_terms,
            rates: NO_FAULTS,
            cuts: BTreeSet::new(),
            now: Duration::ZERO,
            next_write: Duration::ZERO,
            machines: (1..=size).map(|id| (NodeId(id), machine())).collect(),
            network: BTreeMap::new(),
            serial: 0,
        };
        simulation.heal();
        simulation
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<M, R> {
        (1..=self.machines.len()).map(NodeId)
    }

    /// The node that claims the highest term.
    pub fn leader(&self) -> Option<NodeId> {
        self.claims().max_by_key(|status| status.term)?.leader
    }

    /// Every record that each node has ever stored.
    pub fn disks(&self) -> impl Iterator<Item = &[R]> {
        self.machines.values().map(|machine| &machine.disk[..])
    }

    /// What each node that is up believes.
    pub fn statuses(&self) -> impl Iterator<Item = Status> {
        self.machines
            .values()
            .filter_map(|machine| Some(machine.node.as_ref()?.status(machine.clock.read(self.now))))
    }

    pub fn claims(&self) -> impl Iterator<Item = Status> {
        self.statuses().filter(|status| status.role == Role::Leader)
    }

    fn machine(&mut self, id: NodeId) -> &mut Machine<M, R> {
        self.machines.get_mut(&id).unwrap()
    }
}

// Faults.
impl<M: Clone, R: Clone> Simulation<M, R> {
    pub fn isolate(&mut self, node: NodeId) {
        self.cut(|from, to| from == node || to == node);
    }

    /// Cuts these nodes off from the rest.
    pub fn partition(&mut self, side: &[NodeId]) {
        self.cut(|from, to| side.contains(&from) != side.contains(&to));
    }

    /// Cuts each direction, as (from, to), that is `chosen`.
    pub fn cut(&mut self, chosen: impl Fn(NodeId, NodeId) -> bool) {
        let ids: Vec<_> = self.ids().collect();
        let links = ids.iter().flat_map(|&from| ids.iter().map(move |&to| (from, to)));
        self.cuts.extend(links.filter(|&(from, to)| chosen(from, to)));
    }

    /// Kills every node. Each disk keeps what a host of this durability has synced.
    pub fn cut_power(&mut self, durability: Durability) {
        for id in self.ids() {
            self.crash(id);
            if durability == Durability::Written {
                self.machine(id).disk.clear();
            }
        }
    }

    pub fn pause(&mut self, id: NodeId) {
        self.machine(id).backlog.get_or_insert_default();
    }

    pub fn crash(&mut self, id: NodeId) {
        let machine = self.machine(id);
        (machine.node, machine.backlog) = (None, None);
    }

    /// Kills the node if it is up, and starts it from its disk.
    pub fn restart(&mut self, id: NodeId) {
        self.crash(id);
        let random = ChaCha8Rng::seed_from_u64(self.random.random());
        let machine = self.machines.get_mut(&id).unwrap();
        machine.clock.restart(self.now);
        machine.node = Some((self.boot)(id, machine.disk.clone(), random, machine.clock.read(self.now)));
    }

    pub fn set_rate(&mut self, id: NodeId, percent: u32) {
        let now = self.now;
        self.machine(id).clock.set_rate(now, percent);
    }

    pub fn step_wall_ms(&mut self, id: NodeId, step: i64) {
        self.machine(id).clock.step_wall(step);
    }

    /// Ends every fault. Clocks go at the true rate again, but keep what they have gained or lost.
    pub fn heal(&mut self) {
        self.rates = NO_FAULTS;
        self.cuts.clear();
        for id in self.ids() {
            self.set_rate(id, 100);
            if self.machines[&id].node.is_none() {
                self.restart(id);
            }
            if let Some(backlog) = self.machine(id).backlog.take() {
                self.turn(id, backlog);
            }
        }
    }

    /// Injects a series of random, overlapping network and process faults. `more` may add a fault to each round.
    pub fn storm(&mut self, mut more: impl FnMut(&mut Self)) {
        for _ in 0..16 {
            let delay_max_ms = [2, 20, 60, 250][self.random.random_range(0..4)];
            self.rates = FaultRates { loss: 0.1, duplication: 0.1, crash_while_syncing: 0.005, delay_max_ms };
            let some: Vec<_> = self.ids().filter(|_| self.random.random_bool(0.4)).collect();
            let others: Vec<_> = self.ids().filter(|id| !some.contains(id)).collect();
            let links = some.iter().flat_map(|&one| others.iter().map(move |&other| (one, other)));
            match self.random.random_range(0..8) {
                0 => self.leader().into_iter().for_each(|leader| self.isolate(leader)),
                1 => self.cuts = links.flat_map(|(one, other)| [(one, other), (other, one)]).collect(),
                2 => self.cuts = links.collect(),
                3 => some.iter().for_each(|&id| self.crash(id)),
                4 => self.ids().for_each(|id| self.restart(id)),
                5 => some.iter().for_each(|&id| self.restart(id)),
                _ => self.heal(),
            }
            more(self);
            let length = self.random.random_range(50..800);
            self.run_ms(length);
            self.read_everywhere();
        }
    }

    /// Heals, and requires a leader that takes writes and answers a read.
    pub fn recover(&mut self) {
        self.heal();
        self.run_ms(1500);
        let (writes, reads) = (self.checker.acknowledged.len(), self.checker.reads_answered);
        self.read_everywhere();
        self.run_ms(100);
        assert!(self.checker.acknowledged.len() > writes, "seed {}: no write after the heal", self.seed);
        assert!(self.checker.reads_answered > reads, "seed {}: no read after the heal", self.seed);
    }

    /// Runs rounds in which `inject` applies a fault to the leader, and a successor must then accept writes.
    pub fn depose(&mut self, mut inject: impl FnMut(&mut Self, NodeId)) {
        self.recover();
        for _ in 0..3 {
            let old = self.leader().unwrap();
            inject(self, old);
            let before = self.checker.acknowledged.len();
            self.run_ms(1000);
            let succeeded = self.checker.acknowledged[before..].iter().any(|&(_, id)| id != old);
            assert!(succeeded, "seed {}: no successor", self.seed);
            self.recover();
        }
    }
}

// The passing of time.
impl<M: Clone, R: Clone> Simulation<M, R> {
    pub fn run_ms(&mut self, length: u64) {
        let end = self.now + Duration::from_millis(length);
        while self.now < end {
            let running = self.machines.iter().filter(|(_, machine)| machine.backlog.is_none());
            let timers = running.filter_map(|(&id, machine)| {
                Some((machine.clock.reaches(machine.node.as_ref()?.deadline()?).max(self.now), id))
            });
            let timer = timers.min();
            let arrival = self.network.first_key_value().map(|(&(time, _), _)| time);
            self.now = timer.map_or(end, |(time, _)| time).min(arrival.unwrap_or(end)).min(self.next_write);
            if arrival == Some(self.now) {
                let (_, (from, to, message)) = self.network.pop_first().unwrap();
                self.turn(to, [Input::Message(from, message)]);
            } else if let Some((_, id)) = timer.filter(|&(time, _)| time == self.now) {
                self.turn(id, []);
            } else if self.now == self.next_write {
                self.next_write += WRITE_INTERVAL;
                self.ids().for_each(|id| self.ask(id, Request::Add(self.serial)));
            }
        }
    }

    fn read_everywhere(&mut self) {
        self.ids().for_each(|id| self.ask(id, Request::Read));
    }

    fn ask(&mut self, id: NodeId, request: Request) {
        self.serial += 1;
        self.checker.record_request(Ticket(self.serial), request);
        self.turn(id, [Input::Request(Ticket(self.serial), request)]);
    }

    fn turn(&mut self, id: NodeId, inputs: impl IntoIterator<Item = Input<M>>) {
        let Machine { node: Some(node), disk, clock, backlog } = self.machines.get_mut(&id).unwrap() else {
            return;
        };
        if let Some(backlog) = backlog {
            return backlog.extend(inputs);
        }
        let now = clock.read(self.now);
        inputs.into_iter().for_each(|input| node.handle(input, now));
        node.tick(now);
        let (work, status) = (node.take_work(), node.status(now));
        if !work.records.is_empty() && self.random.random_bool(self.rates.crash_while_syncing) {
            disk.extend_from_slice(&work.records[..self.random.random_range(0..=work.records.len())]);
            return self.restart(id);
        }
        disk.extend(work.records);
        if self.monotonic_terms == MonotonicTerms::All || status.role == Role::Leader {
            self.checker.check_status(id, status);
        }
        self.checker.overlapped |= self.claims().count() > 1;
        work.messages.into_iter().for_each(|(to, message)| self.transmit(id, to, message));
        work.answers.into_iter().for_each(|(ticket, answer)| self.checker.check_answer(id, ticket, answer));
    }

    fn transmit(&mut self, from: NodeId, to: NodeId, message: M) {
        self.sent.push(message.clone());
        if self.cuts.contains(&(from, to)) || self.random.random_bool(self.rates.loss) {
            return;
        }
        for _ in 0..=u8::from(self.random.random_bool(self.rates.duplication)) {
            let delay = Duration::from_micros(self.random.random_range(100..=self.rates.delay_max_ms * 1000));
            self.serial += 1;
            self.network.insert((self.now + delay, self.serial), (from, to, message.clone()));
        }
    }
}
