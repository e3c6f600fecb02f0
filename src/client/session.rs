//! One client of one node and one group: it sends an operation, and records both of its ends.

use std::sync::Arc;

use super::Shared;
use super::errand::{Arguments, Errand};
use super::outcome::Outcome;
use super::transport::redis::Refusal;
use super::transport::{Call, Connection, NoReply};
use crate::history::{Function, Operation, Phase, Redirect};
use crate::model::{Process, duration, text};
use crate::workload::{Member, Query, Reading, Reply, Request, Scope, Tcp};

pub struct Session {
    shared: Arc<Shared>,
    position: usize,
    group: usize,
    scope: Scope,
    process: Process,
    connection: Connection,
    /// When its last operation was invoked.
    invoked: u64,
    /// Whether the last request was answered, so that the connection is probably still open.
    pub connected: bool,
}

impl Session {
    /// A new client of the node at `position`.
    pub fn new(shared: &Arc<Shared>, position: usize, group: usize) -> Self {
        let scope = shared.workload.members[position].scope_in(shared.workload.groups.get(group));
        let (process, connection) = (shared.new_process(), Connection::default());
        Self {
            shared: shared.clone(),
            position,
            group,
            scope,
            process,
            connection,
            invoked: 0,
            connected: false,
        }
    }

    fn member(&self) -> &Member {
        &self.shared.workload.members[self.position]
    }

    fn invocation(&self, time: u64, process: Process, f: Function) -> Operation {
        let group = self.shared.workload.groups.get(self.group).cloned();
        Operation { group, ..Operation::invocation(time, process, f, self.member().name.clone()) }
    }

    /// Carries out one operation, on the record. Returns its completion, and where a cluster sent it instead.
    pub async fn perform(&mut self, errand: Errand, request: &Request) -> (Operation, Option<Refusal>) {
        let (f, arguments) = (errand.function(), errand.arguments());
        let shared = self.shared.clone();
        let invocation = Operation {
            value: arguments.recorded(),
            key: arguments.key.map(|key| key.to_string()),
            is_final: matches!(errand, Errand::Read { is_final: true }),
            ..self.invocation(shared.journal.clock.now(), self.process, f)
        };
        shared.journal.invoke(&invocation);

        let is_asking = matches!(errand, Errand::Hop { is_asking: true, .. });
        let mut outcome = self.attempt(request, arguments, is_asking).await;
        if is_asking {
            // The node acted for the slot's owner, so its own epoch says nothing of this write.
            (outcome.reading.epoch, outcome.reading.leader) = (None, None);
        }
        self.record_passed(request, &outcome);
        self.invoked = invocation.time;
        let refusal = self.connection.refusal.take();
        let redirect = match (errand, &refusal) {
            (Errand::Hop { is_last: true, .. }, Some(Refusal { to: Some(_), .. })) => Some(Redirect::Loop),
            (Errand::Hop { .. }, Some(refusal)) => Some(refusal.kind),
            _ => None,
        };
        let completion = self.complete(Operation { redirect, ..invocation }, request, outcome);
        if completion.phase == Phase::Info {
            // The operation may still take effect, so its process and its connection are never used again.
            *self = Self::new(&shared, self.position, self.group);
        }
        (completion, refusal)
    }

    /// Records a probe for each state that a log shows to have come and gone since the last probe. All that is
    /// known is that it held at some instant since that was invoked, so its own invocation is dated from there.
    fn record_passed(&mut self, request: &Request, present: &Outcome) {
        for (reply, order) in std::mem::take(&mut self.connection.passed).into_iter().zip(1..) {
            let invocation =
                self.invocation(self.invoked + order, self.shared.new_process(), Function::Probe);
            self.shared.journal.invoke(&invocation);
            self.complete(
                invocation,
                request,
                Outcome::of(request, present.query.clone(), &self.scope, Ok(reply)),
            );
        }
    }

    fn complete(&self, invocation: Operation, request: &Request, mut outcome: Outcome) -> Operation {
        let Shared { workload, journal, .. } = &*self.shared;
        let leader = outcome.reading.leader.as_ref().and_then(|id| workload.identify(id));
        // On a probe the leader is only a remark, but on a write it is a claim.
        if let (true, Some(id), None) = (invocation.f.is_write(), &outcome.reading.leader, leader) {
            let id = text::excerpt(id, 60);
            outcome.disown(format!("`leader`: `{id}` is no candidate's name, address or index"));
        }
        let time = journal.clock.now();
        self.show(request, &outcome);
        let (request, reply) = outcome.record(request);
        let error = (outcome.reading.phase != Phase::Ok).then(|| outcome.remark());
        let (invoked, Reading { phase, leads, epoch, value, .. }) = (invocation.time, outcome.reading);
        let completion = Operation {
            time,
            phase,
            value: value.or(invocation.value),
            leads,
            epoch,
            leader: leader.cloned(),
            request,
            reply,
            error,
            unreadable: outcome.unreadable,
            ..invocation
        };
        journal.complete(invoked, &completion);
        completion
    }

    fn show(&self, request: &Request, outcome: &Outcome) {
        if self.shared.shows_exchanges {
            let group = self.shared.workload.groups.get(self.group).cloned();
            self.shared.journal.show(outcome.exchange(request, self.member().name.clone(), group));
        }
    }

    /// Sends a request and reads the reply, off the record.
    pub async fn ask(&mut self, request: &Request) -> Outcome {
        let outcome = self.attempt(request, Arguments::default(), false).await;
        self.show(request, &outcome);
        outcome
    }

    async fn attempt(&mut self, request: &Request, arguments: Arguments, is_asking: bool) -> Outcome {
        let scope = self.scope.with(arguments);
        let query = match request.query.render(&scope) {
            Ok(query) => query,
            Err(why) => {
                return Outcome::of(request, request.query.clone(), &scope, Err(NoReply::garbled(why)));
            }
        };
        let reply = self.send(&query, request, arguments, is_asking).await;
        self.connected = reply.is_ok();
        match self.connection.refusal {
            Some(_) => Outcome::refused(query, reply.ok()),
            None => Outcome::of(request, query, &scope, reply),
        }
    }

    /// Sends a query, under the limits of `request`.
    pub async fn send(
        &mut self,
        query: &Query,
        request: &Request,
        arguments: Arguments,
        is_asking: bool,
    ) -> Result<Reply, NoReply> {
        let (shared, position, group) = (&*self.shared, self.position, self.group);
        let (clock, call) =
            (shared.journal.clock, Call { shared, position, group, request, arguments, is_asking });
        self.connection.refusal = None;
        let exchange = self.connection.exchange(query, &call);
        let hint = match query {
            Query::Tcp(Tcp { until: None, .. }) => {
                "; with no `until`, one ends only when the connection does"
            }
            Query::Tcp(_) => " that has the text of `until`",
            _ => "",
        };
        let late =
            || Err(NoReply::lost(format!("no reply within {}{hint}", duration::rounded(request.timeout))));
        let reply = async {
            match query {
                // It keeps its own time.
                Query::Driver(_) => exchange.await,
                _ => clock.within(request.timeout, exchange).await.unwrap_or_else(late),
            }
        };
        let node = &shared.workload.members[position].name;
        let reply = tokio::select! {
            biased;
            reply = reply => reply,
            // A node without power closes no connection. To wait out the probe would leave its next life unobserved.
            () = shared.journal.power_loss_of(node), if std::ptr::eq(request, &shared.workload.probe) => {
                Err(NoReply::lost("the node lost power"))
            }
        };
        if let Err(NoReply { shortage: Some(shortage), why, .. }) = &reply {
            let error = text::printable(&format!("[{}] could not ask {node}: {why}", request.purpose));
            shared.journal.fail(shortage.explain(&error));
        }
        reply
    }
}
