//! Election through a shared log, as in Amazon MemoryDB: a state machine with no I/O.
//!
//! Candidates never speak to each other. Each reads the log, and applies it to its own copy of the set. An append
//! names the length that the log must have, so it succeeds only for a node that has read the latest entry, and for
//! only one such node. That alone keeps the data safe: only a node that is caught up can win, and a deposed
//! leader can append nothing.
//!
//! Leases prevent two leaders at once. An entry gives its author a lease, counted from when it was sent. The others
//! count from when they read it, which is later, and back off for longer than the lease before they campaign.

use std::collections::VecDeque;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::flaw::Flaw;
use super::message::{BATCH_MAX, Entry, Message};
use crate::specimen::contract::{Algorithm, Answer, Input, NodeId, Now, Request, Role, Status, Ticket, Work};
use crate::specimen::parts::WAITING_MAX;

/// The leader renews, and the other candidates read, this many times in each lease.
const ROUNDS_PER_LEASE: u32 = 6;

#[derive(Clone, Copy)]
pub struct Config {
    pub own_id: NodeId,
    pub log: NodeId,
    pub lease: Duration,
    pub backoff: Duration,
    pub flaw: Flaw,
}

pub struct Candidate {
    config: Config,
    incarnation: u64,
    /// The number of entries read. `items` is the set that they make, and `term` is the term of the last one.
    position: usize,
    items: Vec<u64>,
    term: u64,
    /// When the last entry was read.
    heard: Duration,
    /// When this node's lease ends, if it wrote the last entry.
    lease_end: Option<Duration>,
    /// The entry that the leader is appending, with the requests that it carries.
    in_flight: Option<(Entry, Vec<(Ticket, Request)>)>,
    /// The requests that wait for a later entry.
    queue: VecDeque<(Ticket, Request)>,
    next_round: Duration,
    random: ChaCha8Rng,
    work: Work<Message, Entry>,
}

impl Candidate {
    /// Starts with no state, since everything durable is in the shared log.
    pub fn start(config: Config, mut random: ChaCha8Rng, now: Duration) -> Self {
        Self {
            config,
            incarnation: random.random(),
            position: 0,
            items: Vec::new(),
            term: 0,
            heard: now,
            lease_end: None,
            in_flight: None,
            queue: VecDeque::new(),
            next_round: now,
            random,
            work: Work::default(),
        }
    }

    fn leads(&self, now: Duration) -> bool {
        self.lease_end.is_some_and(|end| now < end)
    }

    fn may_campaign(&self, now: Duration) -> bool {
        now >= self.heard + self.config.flaw.backoff(self.config.backoff, self.round_length())
    }

    fn round_length(&self) -> Duration {
        self.config.lease / ROUNDS_PER_LEASE
    }

    fn on_page(&mut self, after: usize, entries: Vec<Entry>, length: usize, now: Duration) {
        self.position = self.config.flaw.position(self.position, after);
        let Some(known) = self.position.checked_sub(after).filter(|&known| known < entries.len()) else {
            return;
        };
        entries.into_iter().skip(known).for_each(|entry| self.apply(entry, now));
        if self.position < length {
            self.send(Message::Read { after: self.position });
        }
    }

    fn apply(&mut self, entry: Entry, now: Duration) {
        self.position += 1;
        self.items.extend(&entry.values);
        (self.term, self.heard) = (entry.term, now);
        self.lease_end =
            (entry.author == self.incarnation).then(|| Duration::from_micros(entry.sent) + self.config.lease);
        let Some((sent, requests)) = self.in_flight.take() else { return };
        let answer = |request| match request {
            _ if sent != entry => Answer::Refused("another entry took its place in the log"),
            Request::Add(_) => Answer::Added { term: entry.term },
            Request::Read => Answer::Items(self.items.clone()),
        };
        self.work.answers.extend(requests.into_iter().map(|(ticket, request)| (ticket, answer(request))));
    }

    /// Resends the entry in flight, or sends a new one if there is none. An entry renews the lease even if it has no values.
    fn renew(&mut self, now: Duration) {
        let (entry, _) = self.in_flight.get_or_insert_with(|| {
            let requests = Vec::from_iter(self.queue.drain(..self.queue.len().min(BATCH_MAX)));
            let values = requests.iter().filter_map(|(_, request)| request.value()).collect();
            let sent = now.as_micros() as u64;
            (Entry { author: self.incarnation, term: self.term, sent, values }, requests)
        });
        let message = Message::Append { after: Some(self.position), entry: entry.clone() };
        self.send(message);
    }

    fn campaign(&mut self, now: Duration) {
        let sent = now.as_micros() as u64;
        let entry = Entry { author: self.incarnation, term: self.term + 1, sent, values: Vec::new() };
        self.send(Message::Append { after: self.config.flaw.condition(self.position), entry });
    }

    fn reject_clients(&mut self) {
        let sent = self.in_flight.take().into_iter().flat_map(|(_, requests)| requests);
        self.work.answers.extend(sent.map(|(ticket, _)| (ticket, Answer::Unknown)));
        self.work
            .answers
            .extend(self.queue.drain(..).map(|(ticket, _)| (ticket, Answer::Refused("not the leader"))));
    }

    fn send(&mut self, message: Message) {
        self.work.messages.push((self.config.log, message));
    }
}

impl Algorithm<Message, Entry> for Candidate {
    fn handle(&mut self, input: Input<Message>, now: Now) {
        match input {
            Input::Message(_, Message::Page { after, entries, length }) => {
                self.on_page(after, entries, length, now.monotonic)
            }
            Input::Message(..) => {}
            Input::Request(ticket, request) if self.queue.len() < WAITING_MAX => {
                self.queue.push_back((ticket, request))
            }
            Input::Request(ticket, _) => {
                self.work.answers.push((ticket, Answer::Refused("too many requests await the log")))
            }
        }
    }

    fn tick(&mut self, Now { monotonic: now, .. }: Now) {
        if !self.leads(now) {
            self.reject_clients();
        }
        let has_requests = self.in_flight.is_none() && !self.queue.is_empty();
        if now < self.next_round && !has_requests {
            return;
        }
        // The jitter keeps candidates that started together from always campaigning in the same order.
        self.next_round = now + self.random.random_range(self.round_length() * 3 / 4..=self.round_length());
        if self.leads(now) {
            self.renew(now);
        } else if self.may_campaign(now) {
            self.campaign(now);
        } else {
            self.send(Message::Read { after: self.position });
        }
    }

    fn take_work(&mut self) -> Work<Message, Entry> {
        std::mem::take(&mut self.work)
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.next_round)
    }

    fn status(&self, Now { monotonic: now, .. }: Now) -> Status {
        let (role, leader) = match (self.leads(now), self.may_campaign(now)) {
            (true, _) => (Role::Leader, Some(self.config.own_id)),
            (false, true) => (Role::Candidate, None),
            (false, false) => (Role::Follower, None),
        };
        Status { role, term: self.term, leader }
    }
}
