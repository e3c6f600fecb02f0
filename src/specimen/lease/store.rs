//! The support node: the lock service and the resource, which share a disk and an address but no state.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::flaw::Flaw;
use super::lock::{Client, Lock};
use super::message::{Body, Message, Token};
use super::resource::Resource;
use crate::specimen::contract::{Algorithm, Answer, Input, Now, Role, Status, Work};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Issued(Token),
    Written(Token, u64),
}

/// The store needs no timer: it notices that a lease has expired when the next request arrives.
pub struct Store {
    flaw: Flaw,
    lock: Lock,
    resource: Resource,
    work: Work<Message, Record>,
}

impl Store {
    /// Starts from the records on disk.
    pub fn start(lease: Duration, flaw: Flaw, records: Vec<Record>, now: Now) -> Self {
        let (mut latest, mut resource) = (0, Resource::default());
        for record in records {
            match record {
                Record::Issued(token) => latest = token,
                Record::Written(token, value) => resource.add(token, value),
            }
        }
        let lock = Lock::start(lease, flaw.restored(latest), now.monotonic);
        Self { flaw, lock, resource, work: Work::default() }
    }

    fn reply(&mut self, client: Client, body: Body, now: Duration) -> Option<Body> {
        Some(match body {
            Body::Acquire { sent } => {
                let latest = self.lock.token();
                let token = self.lock.acquire(client, now)?;
                self.work.records.extend((token > latest).then_some(Record::Issued(token)));
                Body::Granted { sent, token }
            }
            Body::Renew { sent, token } => match self.lock.renew(client, token, now) {
                true => Body::Granted { sent, token },
                false => Body::Ended { token },
            },
            // Refusing a duplicate of an accepted write would report a failure for a write that took effect.
            Body::Write { call, token, value } if self.resource.has(token, value) => {
                Body::Written { call, token }
            }
            Body::Write { call, token, value } if self.flaw.admits(token, self.resource.highest_token()) => {
                self.resource.add(token, value);
                self.work.records.push(Record::Written(token, value));
                Body::Written { call, token }
            }
            Body::Write { call, .. } => Body::Fenced { call },
            Body::Ping => Body::Ping,
            Body::Read { call, skip } => Body::Page { call, skip, items: self.resource.page(skip) },
            _ => return None,
        })
    }
}

impl Algorithm<Message, Record> for Store {
    fn handle(&mut self, input: Input<Message>, now: Now) {
        match input {
            Input::Message(from, Message { incarnation, body }) => {
                let reply = self.reply((from, incarnation), body, now.monotonic);
                self.work.messages.extend(reply.map(|body| (from, Message { incarnation, body })));
            }
            Input::Request(ticket, _) => self.work.answers.push((ticket, Answer::Refused("ask a candidate"))),
        }
    }

    fn take_work(&mut self) -> Work<Message, Record> {
        std::mem::take(&mut self.work)
    }

    fn status(&self, now: Now) -> Status {
        let leader = self.lock.holder(now.monotonic).map(|(node, _)| node);
        Status { role: Role::Store, term: self.lock.token(), leader }
    }
}
