//! A candidate: it asks for the lease, renews it, and passes clients' requests on to the resource.
//!
//! The candidate checks its clock when it is probed, but not before a write. Like a real client, it keeps writing until
//! a renewal is refused. A check would not help, since a pause can fall between the check and the write.

use std::collections::BTreeMap;
use std::time::Duration;

use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::flaw::Flaw;
use super::message::{Body, Message, PAGE_MAX, Token};
use super::store::Record;
use crate::specimen::contract::{Algorithm, Answer, Input, NodeId, Now, Request, Role, Status, Ticket, Work};
use crate::specimen::parts::WAITING_MAX;

/// With four renewals, two lost renewals in a row do not cost the lease.
const RENEWALS_PER_LEASE: u32 = 4;

#[derive(Clone, Copy)]
pub struct Config {
    pub store: NodeId,
    pub lease: Duration,
    pub flaw: Flaw,
}

pub struct Candidate {
    config: Config,
    id: NodeId,
    incarnation: u64,
    /// The latest token granted to this incarnation.
    token: Token,
    /// When the latest granted request was sent, or `None` once the lease is known to have ended. The lock times the
    /// lease from the request's arrival, which is later, so the holder gives up first.
    held_since: Option<Now>,
    /// When the last reply from the store arrived.
    heard: Duration,
    /// When to send the next request for the lease or for a renewal.
    next_request: Duration,
    pending: BTreeMap<Ticket, Pending>,
    random: ChaCha8Rng,
    work: Work<Message, Record>,
}

/// A client's request that awaits the resource's reply. It is never resent.
struct Pending {
    /// After this time, the next request to the lock also answers the client with `Unknown`.
    expires: Duration,
    /// What a read has gathered so far.
    items: Vec<u64>,
}

impl Candidate {
    /// Starts with no state, since a candidate stores nothing on disk.
    pub fn start(config: Config, id: NodeId, mut random: ChaCha8Rng, now: Now) -> Self {
        Self {
            config,
            id,
            incarnation: random.random(),
            token: 0,
            held_since: None,
            heard: now.monotonic,
            next_request: now.monotonic,
            pending: BTreeMap::new(),
            random,
            work: Work::default(),
        }
    }

    fn on_reply(&mut self, body: Body, now: Now) {
        self.heard = now.monotonic;
        match body {
            Body::Ping => self.next_request = now.monotonic,
            Body::Granted { sent, token } => {
                let is_later = self.held_since.is_some_and(|since| sent.monotonic > since.monotonic);
                if token > self.token || (token == self.token && is_later) {
                    (self.token, self.held_since) = (token, Some(sent));
                }
            }
            Body::Ended { token } if token == self.token => self.held_since = None,
            Body::Written { call, token } => self.finish(Ticket(call), Answer::Added { term: token }),
            Body::Fenced { call } => self.finish(Ticket(call), Answer::Refused("the token is stale")),
            Body::Page { call, skip, items } => self.on_page(Ticket(call), skip, items, now),
            _ => {}
        }
    }

    fn on_request(&mut self, ticket: Ticket, request: Request, now: Now) {
        if self.held_since.is_none() {
            return self.work.answers.push((ticket, Answer::Refused("not the leader")));
        }
        if self.pending.len() >= WAITING_MAX {
            return self.work.answers.push((ticket, Answer::Refused("too many requests await the resource")));
        }
        self.pending
            .insert(ticket, Pending { expires: now.monotonic + self.config.lease, items: Vec::new() });
        self.send(match request {
            Request::Add(value) => Body::Write { call: ticket.0, token: self.token, value },
            Request::Read => Body::Read { call: ticket.0, skip: 0 },
        });
    }

    fn on_page(&mut self, ticket: Ticket, skip: usize, page: Vec<u64>, now: Now) {
        let Some(read) = self.pending.get_mut(&ticket).filter(|read| read.items.len() == skip) else {
            return;
        };
        read.items.extend(&page);
        if page.len() == PAGE_MAX {
            read.expires = now.monotonic + self.config.lease;
            return self.send(Body::Read { call: ticket.0, skip: skip + PAGE_MAX });
        }
        // A value that was written under two tokens is there twice.
        let mut items = std::mem::take(&mut read.items);
        items.sort_unstable();
        items.dedup();
        self.finish(ticket, Answer::Items(items));
    }

    fn finish(&mut self, ticket: Ticket, answer: Answer) {
        self.work.answers.extend(self.pending.remove(&ticket).map(|_| (ticket, answer)));
    }

    fn send(&mut self, body: Body) {
        self.work.messages.push((self.config.store, Message { incarnation: self.incarnation, body }));
    }
}

impl Algorithm<Message, Record> for Candidate {
    fn handle(&mut self, input: Input<Message>, now: Now) {
        match input {
            Input::Message(_, Message { incarnation, body }) if incarnation == self.incarnation => {
                self.on_reply(body, now)
            }
            Input::Message(..) => {}
            Input::Request(ticket, request) => self.on_request(ticket, request, now),
        }
    }

    fn tick(&mut self, now: Now) {
        if now.monotonic < self.next_request {
            return;
        }
        // The jitter keeps candidates that started together from always asking in the same order.
        let interval = self.config.lease / RENEWALS_PER_LEASE;
        self.next_request = now.monotonic + self.random.random_range(interval * 3 / 4..=interval * 5 / 4);
        self.send(match self.held_since {
            // A holder that can send but not receive would otherwise keep the lease for ever.
            _ if now.monotonic > self.heard + self.config.lease => Body::Ping,
            Some(_) => Body::Renew { sent: now, token: self.token },
            None => Body::Acquire { sent: now },
        });
        let expired = self.pending.extract_if(.., |_, pending| pending.expires <= now.monotonic);
        self.work.answers.extend(expired.map(|(ticket, _)| (ticket, Answer::Unknown)));
    }

    fn take_work(&mut self) -> Work<Message, Record> {
        std::mem::take(&mut self.work)
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.next_request)
    }

    fn status(&self, now: Now) -> Status {
        let Config { lease, flaw, .. } = self.config;
        let leads =
            self.held_since.is_some_and(|since| flaw.lease_time(now) < flaw.lease_time(since) + lease);
        let role = if leads { Role::Leader } else { Role::Candidate };
        Status { role, term: self.token, leader: leads.then_some(self.id) }
    }
}
