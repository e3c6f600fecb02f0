//! The launcher's side of `dethrone serve`: it reads requests from standard input, and answers each with one line.
//!
//! Steps go to the controller. The launcher itself answers `connect`, and ends the run at `finish`.

use std::collections::HashMap;
use std::io::{BufRead, Read, Write};
use std::net::{Ipv4Addr, SocketAddr};

use anyhow::Result;
use futures_util::StreamExt;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use super::runtime::Controller;
use super::{RunDir, RunOutcome, TestConfig};
use crate::controller::{Instruction, RunSpec};
use crate::journal::{Message, Response, Tunnels};
use crate::model::{Node, text};
use crate::workload::Workload;

const MAX_REQUEST_BYTES: u64 = 64 << 10;

/// How far the end of a request that is too long is searched for.
const MAX_SKIPPED_BYTES: u64 = 16 << 20;

/// Each forwarded port holds a file descriptor.
const MAX_PORTS: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Connect {
    connect: Node,
    port: u16,
}

/// Serves a cluster until the client has finished.
pub fn serve(config: &TestConfig, spec: &RunSpec, dir: &mut RunDir) -> RunOutcome {
    let mut interrupted = false;
    let follow =
        async |controller: &mut Controller<'_>| follow(controller, &config.workload, &mut interrupted).await;
    let failure = super::execute(config.runtime, spec, Some(dir), follow);
    RunOutcome { failure, interrupted }
}

async fn follow(
    controller: &mut Controller<'_>,
    workload: &Workload,
    interrupted: &mut bool,
) -> Result<Option<String>> {
    let (mut interruptions, mut lines) = (super::interruptions()?, read_lines());
    let ((to_controller, mut events), (accepted, mut connections)) =
        (mpsc::unbounded_channel(), mpsc::unbounded_channel());
    let mut tunnels = Tunnels::new(move |event| _ = to_controller.send(event));
    let mut ports = Ports { workload, accepted, local: HashMap::new() };
    controller.send_spec().await?;
    // Requests are taken one at a time, so that the answers are in their order.
    let mut is_idle = false;
    loop {
        tokio::select! {
            message = controller.receive() => match message? {
                Message::Over { failure } => return Ok(failure),
                Message::Started => {
                    let nodes = workload.members.iter().map(|it| json!({"name": it.name, "pool": it.pool, "ip": it.ip}));
                    answer(&json!({"ok": true, "ready": true, "nodes": Vec::from_iter(nodes)}));
                    is_idle = true;
                }
                Message::Response(Response { error, nodes, landed }) => {
                    answer(&json!({"ok": error.is_none(), "error": error, "nodes": nodes, "landed": landed}));
                    is_idle = true;
                }
                Message::Tunnel(event) => tunnels.receive(event),
                Message::Warning(warning) => _ = writeln!(std::io::stderr(), "warning: {}", text::printable(&warning)),
                _ => {}
            },
            line = lines.recv(), if is_idle => match line.transpose() {
                Ok(Some(request)) if request.get("connect").is_some() => {
                    answer(&ports.forward(request).await.map_or_else(refusal, |address| json!({"ok": true, "address": address})));
                }
                Ok(request) => {
                    is_idle = false;
                    controller.instruct(Instruction::Request(request.filter(|it| *it != json!({"finish": true})))).await;
                }
                Err(why) => answer(&refusal(why)),
            },
            Some((stream, address)) = connections.recv() => tunnels.open(stream, address),
            Some(event) = events.recv() => controller.instruct(Instruction::Tunnel(event)).await,
            Some(_) = interruptions.next() => {
                if std::mem::replace(interrupted, true) {
                    return Ok(None);
                }
                controller.instruct(Instruction::Stop).await;
            }
        }
    }
}

/// A client that no longer reads still gets its run finished and saved.
fn answer(response: &Value) {
    _ = writeln!(std::io::stdout(), "{response}");
}

fn refusal(why: String) -> Value {
    json!({"ok": false, "error": why})
}

/// The requests on standard input. A thread reads them, since a read of that cannot be cancelled.
fn read_lines() -> mpsc::Receiver<Result<Value, String>> {
    let (sender, lines) = mpsc::channel(1);
    std::thread::spawn(move || {
        requests(std::io::stdin()).try_for_each(|request| sender.blocking_send(request))
    });
    lines
}

/// The request on each line that is not blank, or why it is refused. A line that seems to have no end is the last.
pub(super) fn requests(input: impl Read) -> impl Iterator<Item = Result<Value, String>> {
    let (mut input, mut is_too_long) = (std::io::BufReader::new(text::decoded(input)), false);
    std::iter::from_fn(move || {
        if is_too_long {
            let skipped = input.by_ref().take(MAX_SKIPPED_BYTES).skip_until(b'\n').ok()?;
            if skipped as u64 == MAX_SKIPPED_BYTES {
                return None;
            }
        }
        loop {
            let mut line = Vec::new();
            let length = input.by_ref().take(MAX_REQUEST_BYTES).read_until(b'\n', &mut line).ok()?;
            is_too_long = length as u64 == MAX_REQUEST_BYTES && !line.ends_with(b"\n");
            if is_too_long {
                let limit = MAX_REQUEST_BYTES >> 10;
                return Some(Err(format!("a request is longer than the limit of {limit} KiB; shorten it")));
            } else if length == 0 {
                return None;
            } else if !line.trim_ascii().is_empty() {
                return Some(serde_json::from_slice(&line).map(Value::Object).map_err(|error| {
                    format!(r#"{error}; send one JSON object on each line, such as {{"pause": "leader"}}"#)
                }));
            }
        }
    })
}

/// The ports on this machine's loopback address that lead to the nodes.
struct Ports<'a> {
    workload: &'a Workload,
    accepted: mpsc::UnboundedSender<(TcpStream, SocketAddr)>,
    /// The local address for each address in the cluster.
    local: HashMap<SocketAddr, SocketAddr>,
}

impl Ports<'_> {
    async fn forward(&mut self, request: Value) -> Result<SocketAddr, String> {
        let Connect { connect: node, port } = serde_json::from_value(request)
            .map_err(|error| format!(r#"{error}; write it as {{"connect": "n1", "port": 8000}}"#))?;
        let members = &self.workload.members;
        let member = members.iter().find(|member| member.host_names().any(|name| name == node.as_str()));
        let hint = || text::suggest(node.as_str(), members.iter().map(|member| member.name.as_str()));
        let remote = SocketAddr::from((
            member.ok_or_else(|| format!("there is no node `{node}`; {}", hint()))?.ip,
            port,
        ));
        if let Some(local) = self.local.get(&remote) {
            return Ok(*local);
        }
        if self.local.len() == MAX_PORTS {
            return Err(format!("at most {MAX_PORTS} ports are forwarded; use fewer"));
        }
        let bound =
            TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.and_then(|it| Ok((it.local_addr()?, it)));
        let (local, listener) = bound.map_err(|error| format!("cannot listen on this machine: {error}"))?;
        let accepted = self.accepted.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                _ = accepted.send((stream, remote));
            }
        });
        Ok(*self.local.entry(remote).or_insert(local))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_request_is_refused_and_an_endless_one_ends_the_input() {
        let input = format!("{}{{}}\n{{}}\n", " ".repeat(100_000));
        let outcomes = Vec::from_iter(requests(input.as_bytes().chain(std::io::repeat(0))));
        let refusal = Err("a request is longer than the limit of 64 KiB; shorten it".to_owned());
        assert_eq!(outcomes, [refusal.clone(), Ok(json!({})), refusal]);
    }
}
