//! The witness: a resource that the controller serves to the nodes, and whose writes and work enter the history.
//!
//! It decides each write at one instant, so the history has the writes in the order in which it accepted them. A
//! write does not count as a claim, since it may have been sent long before it arrived.

use std::collections::HashMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::Router;
use axum::body::Bytes;
use axum::extract::{ConnectInfo, DefaultBodyLimit};
use axum::http::StatusCode;
use axum::serve::{Listener, ListenerExt};
use serde_json::Value;
use tokio::net::{TcpListener, TcpStream};

use super::context::RunContext;
use crate::history::{Kind, Operation, Phase, WorkEvent, WorkReport};
use crate::journal::{Exchange, Journal, Message, ReplyKind};
use crate::model::duration::nanoseconds;
use crate::model::{Epoch, Node, text};
use crate::transport::Shortage;
use crate::workload::{CLIENTS_IP, WITNESS_PORT};

const MAX_BODY_BYTES: usize = 1 << 20;

/// A request is taken to have been on its way for up to this part of `silence`.
const TRANSIT_PARTS: u32 = 50;

struct Resource {
    context: Arc<RunContext>,
    fences: bool,
    /// The highest token that has been accepted in each group.
    highest: Mutex<HashMap<Option<String>, Epoch>>,
}

/// A listener that ends the run if it lacks the resources to accept a connection. The library's listener would only
/// retry later, and the leader would seem not to write.
struct Acceptor {
    listener: TcpListener,
    journal: Journal,
}

impl Listener for Acceptor {
    type Io = TcpStream;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            let error = match self.listener.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => error,
            };
            // Any other error concerns only the one connection.
            if let Some(shortage) = Shortage::causing(&error) {
                let error = format!("the witness could not accept a connection: {error}");
                self.journal.fail(shortage.explain(&error));
                return std::future::pending().await;
            }
        }
    }

    fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.listener.local_addr()
    }
}

/// Serves for as long as the controller runs.
pub async fn serve(context: Arc<RunContext>) -> Result<()> {
    let fences = context.workload.witness.is_some_and(|witness| witness.fences);
    let listener =
        TcpListener::bind((CLIENTS_IP, WITNESS_PORT)).await.context("the witness cannot listen")?;
    // The library gives a handler the peer's address only from its own listeners, and this wraps ours in one.
    let listener = Acceptor { listener, journal: context.journal.clone() }.tap_io(|_| {});
    let resource = Arc::new(Resource { context, fences, highest: Mutex::default() });
    let write = move |ConnectInfo(peer): ConnectInfo<SocketAddr>, body: Bytes| async move {
        resource.receive(peer.ip(), &body)
    };
    let service = Router::new().fallback(write).layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
    let service = service.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, service).into_future());
    Ok(())
}

impl Resource {
    /// A request may hold a token, an event of the node's work, or both.
    fn receive(&self, sender: IpAddr, body: &[u8]) -> (StatusCode, String) {
        let addresses = self.context.workload.roster.addresses();
        let Some((_, member)) = self.context.candidates().find(|(at, _)| addresses[*at].ip == sender) else {
            return (StatusCode::FORBIDDEN, format!("{sender} is no candidate's address\n"));
        };
        let (json, node) = (serde_json::from_slice::<Value>(body).unwrap_or_default(), &member.name);
        let (status, message) = match self.parse_event(&json) {
            Ok(None) => self.write(node, body, parse(&json, body, &self.context.workload.groups)),
            Ok(Some(event)) => self.work(node, body, &json, event),
            Err(why) => self.write(node, body, Err(why)),
        };
        (status, format!("{message}\n"))
    }

    fn parse_event(&self, json: &Value) -> Result<Option<WorkEvent>, String> {
        let workload = &self.context.workload;
        let Some(work) = workload.work.as_ref().filter(|work| work.is_posted) else { return Ok(None) };
        let event = work.events.iter().copied().find(|event| json["work"] == event.to_string());
        if event.is_some() || (json["work"].is_null() && workload.witness.is_some()) {
            return Ok(event);
        }
        let (sent, known) = (text::excerpt(&json["work"].to_string(), 60), text::listed(&work.events, 3));
        Err(format!("the witness was sent the `work` {sent}; send JSON whose `work` is one of: {known}"))
    }

    /// Work whose token is fenced off has no effect: its beginning is not recorded, and its end is an abort.
    fn work(&self, node: &Node, body: &[u8], json: &Value, event: WorkEvent) -> (StatusCode, String) {
        let RunContext { workload, journal, .. } = &*self.context;
        let reply = match json["token"].is_null() || event == WorkEvent::Aborts {
            true => (StatusCode::OK, format!("work {event}")),
            false => self.write(node, body, parse(json, body, &[])),
        };
        let event = match (reply.0, event) {
            (StatusCode::OK, _) => event,
            (StatusCode::CONFLICT, WorkEvent::Ends) => WorkEvent::Aborts,
            _ => return reply,
        };
        let key = Some(&json["key"]).filter(|key| !key.is_null());
        journal.work(WorkReport {
            nodes: [node.clone()],
            event,
            since: journal.clock.now().saturating_sub(nanoseconds(workload.silence() / TRANSIT_PARTS)),
            key: key.map(|key| key.as_str().map_or_else(|| key.to_string(), Into::into)),
            process: None,
            is_batched: false,
            note: text::excerpt_of_bytes(body, 200),
        });
        reply
    }

    fn write(
        &self,
        node: &Node,
        body: &[u8],
        parsed: Result<(Epoch, Option<String>), String>,
    ) -> (StatusCode, String) {
        let RunContext { workload, journal, .. } = &*self.context;
        let group = parsed.as_ref().map_or(workload.groups.first().cloned(), |(_, group)| group.clone());
        let (invoked, process, node) = (journal.clock.now(), self.context.new_process(), node.clone());
        let mut operation = Operation::invocation(invoked, process, Kind::Add, node.clone());
        (operation.value, operation.group) = (Some(self.context.new_value().into()), group.clone());
        journal.invoke(&operation);
        let mut highest = self.highest.lock().expect("no holder panics");
        let (reply_kind, status, message) = match (parsed, highest.get(&group)) {
            (Err(why), _) => (ReplyKind::Unreadable, StatusCode::BAD_REQUEST, why),
            (Ok((token, _)), Some(high)) if self.fences && token < *high => {
                (ReplyKind::Fail, StatusCode::CONFLICT, format!("token {token} is lower than {high}"))
            }
            (Ok((token, _)), high) => {
                let high = high.unwrap_or(&token).max(&token).clone();
                highest.insert(group.clone(), high);
                (ReplyKind::Ok, StatusCode::OK, format!("token {} is taken", operation.epoch.insert(token)))
            }
        };
        operation.time = journal.clock.now();
        operation.phase = if reply_kind == ReplyKind::Ok { Phase::Ok } else { Phase::Fail };
        operation.request = Some(format!("to the witness: {}", text::excerpt_of_bytes(body, 200)));
        operation.reply = Some(format!("{} {message}", status.as_u16()));
        operation.error = (reply_kind != ReplyKind::Ok).then(|| message.clone());
        operation.unreadable = reply_kind == ReplyKind::Unreadable;
        journal.complete(invoked, &operation);
        if self.context.shows_exchanges {
            let (sent, reply) = (text::excerpt_of_bytes(body, 300), Some(status.as_u16().to_string()));
            let (purpose, reading) = ("witness".to_owned(), message.clone());
            journal.send(Message::Exchange(Exchange {
                purpose,
                node,
                group,
                sent,
                reply,
                reply_kind,
                reading,
            }));
        }
        (status, message)
    }
}

fn parse(write: &Value, body: &[u8], groups: &[String]) -> Result<(Epoch, Option<String>), String> {
    let token = Epoch::from_json(&write["token"]).map_err(|_| {
        let body = text::excerpt_of_bytes(body, 60);
        format!("the witness was sent `{body}`; send it JSON such as {{\"token\": 7}}")
    })?;
    let group = groups.iter().find(|group| write["group"] == **group);
    if group.is_none() && !(groups.is_empty() && write["group"].is_null()) {
        return Err(format!(
            "the witness was sent the `group` {}, which is none of the workload's `groups`",
            text::excerpt(&write["group"].to_string(), 60)
        ));
    }
    Ok((token, group.cloned()))
}
