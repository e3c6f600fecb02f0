//! A seeded cluster in memory, with writers on every node. It sees only what a host would, the work
//! and the status, and notes each rule that they break.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::durable::{Durable, Entry, Position, Record, Term};
use super::flaw::Flaw;
use super::message::Message;
use super::node::{Config, Node};
use crate::specimen::contract::{Answer, Input, NodeId, Request, Role, Ticket};

const WRITE_INTERVAL: Duration = Duration::from_millis(25);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Breach {
    TwoLeadersInOneTerm,
    TermRegressed,
    LogsDoNotMatch,
    StaleWrite,
    LostWrite,
    RefusedWriteTookEffect,
}

/// The chances of mishaps, and the longest delay, which is what reorders messages.
#[derive(Clone, Copy)]
pub struct Weather {
    pub loss: f64,
    pub duplication: f64,
    pub crash_while_syncing: f64,
    pub delay_max_ms: u64,
}

pub const CALM: Weather = Weather { loss: 0.0, duplication: 0.0, crash_while_syncing: 0.0, delay_max_ms: 2 };

#[derive(Default)]
struct Machine {
    node: Option<Node>,
    disk: Vec<Record>,
    replayed: Durable,
    term_seen: Term,
}

/// A request, with what had been acknowledged when it was made.
struct Asked {
    request: Request,
    term_before: Term,
    writes_before: usize,
}

pub struct Simulation {
    pub random: ChaCha8Rng,
    pub weather: Weather,
    /// Links that drop everything, as (from, to).
    pub cuts: BTreeSet<(NodeId, NodeId)>,
    pub breaches: BTreeSet<Breach>,
    pub leaders: BTreeMap<Term, NodeId>,
    /// Each acknowledged value, with the node that took it.
    pub acknowledged: Vec<(u64, NodeId)>,
    pub reads_answered: usize,
    flaw: Flaw,
    now: Duration,
    next_write: Duration,
    machines: BTreeMap<NodeId, Machine>,
    /// Messages by time of arrival, with their sender and receiver.
    network: BTreeMap<(Duration, u64), (NodeId, NodeId, Message)>,
    serial: u64,
    asked: BTreeMap<Ticket, Asked>,
    refused: Vec<u64>,
    term_acknowledged: Term,
    /// Every entry ever stored, with its predecessor. If each position has one, logs match by induction.
    entries: BTreeMap<Position, (Entry, Position)>,
}

pub fn config(id: NodeId, cluster_size: usize, flaw: Flaw) -> Config {
    Config { id, cluster_size, timeout: Duration::from_millis(150)..=Duration::from_millis(300), flaw }
}

impl Simulation {
    pub fn new(size: usize, flaw: Flaw, seed: u64) -> Self {
        let mut simulation = Self {
            random: ChaCha8Rng::seed_from_u64(seed),
            weather: CALM,
            cuts: BTreeSet::new(),
            breaches: BTreeSet::new(),
            leaders: BTreeMap::new(),
            acknowledged: Vec::new(),
            reads_answered: 0,
            flaw,
            now: Duration::ZERO,
            next_write: Duration::ZERO,
            machines: (1..=size).map(|id| (NodeId(id), Machine::default())).collect(),
            network: BTreeMap::new(),
            serial: 0,
            asked: BTreeMap::new(),
            refused: Vec::new(),
            term_acknowledged: 0,
            entries: BTreeMap::new(),
        };
        simulation.heal();
        simulation
    }

    pub fn ids(&self) -> impl Iterator<Item = NodeId> + use<> {
        (1..=self.machines.len()).map(NodeId)
    }

    /// The node that claims the highest term.
    pub fn leader(&self) -> Option<NodeId> {
        let statuses = self.machines.values().filter_map(|machine| Some(machine.node.as_ref()?.status()));
        statuses.filter(|status| status.role == Role::Leader).max_by_key(|status| status.term)?.leader
    }

    pub fn isolate(&mut self, node: NodeId) {
        self.cuts.extend(self.ids().flat_map(|other| [(node, other), (other, node)]));
    }

    pub fn crash(&mut self, id: NodeId) {
        self.machines.get_mut(&id).unwrap().node = None;
    }

    /// Kills the node if it is up, and starts it from its disk.
    pub fn restart(&mut self, id: NodeId) {
        let config = config(id, self.machines.len(), self.flaw);
        let random = ChaCha8Rng::seed_from_u64(self.random.random());
        let machine = self.machines.get_mut(&id).unwrap();
        machine.node = Some(Node::start(config, machine.disk.clone(), random, self.now));
    }

    pub fn heal(&mut self) {
        self.weather = CALM;
        self.cuts.clear();
        for id in self.ids() {
            if self.machines[&id].node.is_none() {
                self.restart(id);
            }
        }
    }

    pub fn run_ms(&mut self, length: u64) {
        let end = self.now + Duration::from_millis(length);
        while self.now < end {
            let timers = self
                .machines
                .iter()
                .filter_map(|(&id, machine)| Some((machine.node.as_ref()?.deadline(), id)));
            let timer = timers.min();
            let arrival = self.network.first_key_value().map(|(&(time, _), _)| time);
            self.now = timer.map_or(end, |(time, _)| time).min(arrival.unwrap_or(end)).min(self.next_write);
            if arrival == Some(self.now) {
                let (_, (from, to, message)) = self.network.pop_first().unwrap();
                self.turn(to, Some(Input::Message(from, message)));
            } else if let Some((_, id)) = timer.filter(|&(time, _)| time == self.now) {
                self.turn(id, None);
            } else if self.now == self.next_write {
                self.next_write += WRITE_INTERVAL;
                self.ids().for_each(|id| self.ask(id, Request::Add(self.serial)));
            }
        }
    }

    pub fn read_everywhere(&mut self) {
        self.ids().for_each(|id| self.ask(id, Request::Read));
    }

    fn ask(&mut self, id: NodeId, request: Request) {
        self.serial += 1;
        let asked =
            Asked { request, term_before: self.term_acknowledged, writes_before: self.acknowledged.len() };
        self.asked.insert(Ticket(self.serial), asked);
        self.turn(id, Some(Input::Request(Ticket(self.serial), request)));
    }

    fn turn(&mut self, id: NodeId, input: Option<Input<Message>>) {
        let Some(node) = &mut self.machines.get_mut(&id).unwrap().node else { return };
        if let Some(input) = input {
            node.handle(input, self.now);
        }
        node.tick(self.now);
        let (work, status) = (node.take_work(), node.status());
        if !work.records.is_empty() && self.random.random_bool(self.weather.crash_while_syncing) {
            let written = self.random.random_range(0..=work.records.len());
            work.records[..written].iter().for_each(|&record| self.store(id, record));
            return self.restart(id);
        }
        work.records.into_iter().for_each(|record| self.store(id, record));
        let term_seen = std::mem::replace(&mut self.machines.get_mut(&id).unwrap().term_seen, status.term);
        self.require(status.term >= term_seen, Breach::TermRegressed);
        if status.role == Role::Leader {
            let first = *self.leaders.entry(status.term).or_insert(id);
            self.require(first == id, Breach::TwoLeadersInOneTerm);
        }
        work.messages.into_iter().for_each(|(to, message)| self.transmit(id, to, message));
        work.answers.into_iter().for_each(|(ticket, answer)| self.judge(id, ticket, answer));
    }

    fn store(&mut self, id: NodeId, record: Record) {
        let machine = self.machines.get_mut(&id).unwrap();
        machine.disk.push(record);
        machine.replayed.apply(record);
        if let Record::Entry(index, entry) = record {
            let link = (entry, machine.replayed.log.position(index - 1));
            let first = *self.entries.entry(Position { term: entry.term, index }).or_insert(link);
            self.require(first == link, Breach::LogsDoNotMatch);
        }
    }

    fn transmit(&mut self, from: NodeId, to: NodeId, message: Message) {
        if self.cuts.contains(&(from, to)) || self.random.random_bool(self.weather.loss) {
            return;
        }
        for _ in 0..=u8::from(self.random.random_bool(self.weather.duplication)) {
            let delay =
                Duration::from_micros(self.random.random_range(100..=self.weather.delay_max_ms * 1000));
            self.serial += 1;
            self.network.insert((self.now + delay, self.serial), (from, to, message.clone()));
        }
    }

    fn judge(&mut self, id: NodeId, ticket: Ticket, answer: Answer) {
        let asked = self.asked.remove(&ticket).expect("a request is answered once");
        match (asked.request, answer) {
            (Request::Add(value), Answer::Added { term }) => {
                self.require(term >= asked.term_before, Breach::StaleWrite);
                self.term_acknowledged = self.term_acknowledged.max(term);
                self.acknowledged.push((value, id));
            }
            (Request::Add(value), Answer::Refused(_)) => self.refused.push(value),
            (Request::Read, Answer::Items(items)) => {
                let items = BTreeSet::from_iter(items);
                let kept =
                    self.acknowledged[..asked.writes_before].iter().all(|(value, _)| items.contains(value));
                self.require(kept, Breach::LostWrite);
                let absent = items.iter().all(|value| self.refused.binary_search(value).is_err());
                self.require(absent, Breach::RefusedWriteTookEffect);
                self.reads_answered += 1;
            }
            (Request::Read, Answer::Refused(_)) | (_, Answer::Unknown) => {}
            (request, answer) => panic!("{request:?} was answered with {answer:?}"),
        }
    }

    fn require(&mut self, holds: bool, otherwise: Breach) {
        if !holds {
            self.breaches.insert(otherwise);
        }
    }
}
