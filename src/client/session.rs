//! One client of one node: it sends an operation, and records both of its ends.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use serde_json::json;

use super::Shared;
use super::http::{Connection, NoReply};
use super::names::Names;
use crate::history::{Function, Operation, Phase};
use crate::model::{Process, duration};
use crate::workload::{Member, Reading, Request, Scope};

/// A reading, and something for a person to go by.
pub struct Outcome {
    pub reading: Reading,
    /// The beginning of the reply, or why there is none or it cannot be read.
    pub remark: String,
    unreadable: bool,
}

impl Outcome {
    fn unreadable(remark: String) -> Self {
        Self { reading: Reading::bare(Phase::Info), remark, unreadable: true }
    }
}

pub struct Session {
    shared: Arc<Shared>,
    position: usize,
    process: Process,
    connection: Connection,
    /// Whether the last request was answered, so that the connection is probably still open.
    pub connected: bool,
}

impl Session {
    /// A new client of the node at `position`.
    pub fn new(shared: &Arc<Shared>, position: usize) -> Self {
        let process = Process(shared.next_process.fetch_add(1, Ordering::Relaxed));
        let connection = Connection::new(Names(shared.workload.clone()));
        Self { shared: shared.clone(), position, process, connection, connected: false }
    }

    fn member(&self) -> &Member {
        &self.shared.workload.members[self.position]
    }

    /// Carries out one operation, on the record. Returns its completion.
    pub async fn perform(&mut self, f: Function, request: &Request, is_final: bool) -> Operation {
        let shared = self.shared.clone();
        let journal = &shared.journal;
        let value = (f == Function::Add).then(|| shared.next_value.fetch_add(1, Ordering::Relaxed));
        let scope = self.member().scope.with(json!({"value": value}));
        let invocation = Operation {
            value: value.map(Into::into),
            is_final,
            ..Operation::invocation(journal.clock.now(), self.process, f, self.member().name.clone())
        };
        journal.invoke(&invocation);

        let mut outcome = self.ask(request, &scope).await;
        let leader = outcome.reading.leader.as_ref().and_then(|id| shared.workload.identify(id));
        // On a probe the leader is only a remark, but on a write it is a claim.
        if let (Function::Add, Some(id), None) = (f, &outcome.reading.leader, leader) {
            outcome =
                Outcome::unreadable(format!("`leader`: `{id}` is no candidate's name, address or index"));
        }
        let (invoked, reading) = (invocation.time, outcome.reading);
        let completion = Operation {
            time: journal.clock.now(),
            phase: reading.phase,
            value: reading.value.or(invocation.value),
            leads: reading.leads,
            epoch: reading.epoch,
            leader: leader.cloned(),
            error: (reading.phase != Phase::Ok).then_some(outcome.remark),
            unreadable: outcome.unreadable,
            ..invocation
        };
        journal.complete(invoked, &completion);
        if completion.phase == Phase::Info {
            // The operation may still take effect, so its process and its connection are never used again.
            *self = Self::new(&shared, self.position);
        }
        completion
    }

    /// Sends a request and reads the reply, off the record.
    pub async fn ask(&mut self, request: &Request, scope: &Scope) -> Outcome {
        let exchange = self.connection.exchange(&request.http, scope);
        let reply = self.shared.journal.clock.within(request.timeout, exchange).await.unwrap_or_else(|| {
            let why = format!("no reply within {}", duration::rounded(request.timeout));
            Err(NoReply { phase: Phase::Info, why })
        });
        self.connected = reply.is_ok();
        let (reading, remark) = match reply {
            Err(NoReply { phase, why }) => (Reading::bare(phase), why),
            Ok(reply) => match request.read(&reply.scope) {
                Ok(reading) => (reading, reply.excerpt),
                Err(why) => return Outcome::unreadable(format!("{why} (the reply was {})", reply.excerpt)),
            },
        };
        Outcome { reading, remark, unreadable: false }
    }
}
