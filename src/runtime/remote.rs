//! The controller's end of one agent's control socket.

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::OwnedWriteHalf;
use tokio::sync::{mpsc, oneshot, watch};

use crate::agent::MAX_THREADS;
use crate::agent::protocol::{self, AgentEvent, ExecRequest, ExecResult, Request, Response, WorkLine};
use crate::fault::PoweredOffBy;
use crate::history::{CheckResult, Exit, Note, Starvation, WorkReport};
use crate::journal::{Journal, PowerAction, PowerRequest};
use crate::model::{ExitCause, Node, text};
use crate::workload::{Member, Program};

const LAST_LINES: usize = 15;

const FREE_MEMORY: &str = "give the machine or its container more memory, or run fewer nodes at once";

/// An agent's own timeouts are much shorter, so only a broken agent takes this long.
const AGENT_TIMEOUT: Duration = Duration::from_secs(60);

/// Waits for an agent's greeting: its node's position, and its network namespace.
pub async fn greeting(control: std::os::unix::net::UnixStream) -> Result<(UnixStream, usize, OwnedFd)> {
    control.set_nonblocking(true)?;
    let control = UnixStream::from_std(control)?;
    let greeting = control.async_io(Interest::READABLE, || protocol::greeting(&control));
    let (position, namespace) =
        tokio::time::timeout(AGENT_TIMEOUT, greeting).await.context("an agent sent no greeting")??;
    Ok((control, position, namespace))
}

/// A handle to one agent. The node's log lines and exits go to the journal as they arrive.
pub struct Remote {
    pub node: Node,
    /// The service that the node runs, if that may be meant to end.
    service_that_may_end: Option<String>,
    /// Changes whenever a program of the node starts.
    pub starts: watch::Sender<()>,
    channel: tokio::sync::Mutex<(OwnedWriteHalf, mpsc::UnboundedReceiver<Result<Response, String>>)>,
    last_lines: Mutex<VecDeque<String>>,
    /// Where to send the result of each command that is still running, by its id.
    running: Mutex<HashMap<u64, oneshot::Sender<ExecResult>>>,
    next_id: AtomicU64,
}

impl Remote {
    pub fn start(control: UnixStream, member: &Member, journal: Journal) -> Arc<Self> {
        let ((reader, writer), (respond, responses)) = (control.into_split(), mpsc::unbounded_channel());
        let remote = Arc::new(Self {
            node: member.name.clone(),
            service_that_may_end: member.may_end_by_design().then(|| member.container.service.clone()),
            starts: watch::Sender::new(()),
            channel: (writer, responses).into(),
            last_lines: Mutex::default(),
            running: Mutex::default(),
            next_id: AtomicU64::new(0),
        });
        let (this, is_driver) = (remote.clone(), member.is_client());
        tokio::spawn(async move {
            let mut lines = BufReader::new(reader).lines();
            while let Ok(Some(line)) = lines.next_line().await {
                match serde_json::from_str(&line) {
                    Ok(event) => {
                        this.on_event(event, is_driver, &journal).map(|response| _ = respond.send(response))
                    }
                    Err(error) => return tracing::error!(node = %this.node, %error, "cannot parse an event"),
                };
                // Lines that are already buffered would otherwise let a flood of output hold up the clients.
                tokio::task::consume_budget().await;
            }
        });
        remote
    }

    /// Sends a request that is completed even if the caller gives up. Its response would otherwise be taken for that
    /// of the next request.
    pub async fn request_detached(self: &Arc<Self>, request: Request) -> Result<Response> {
        let remote = self.clone();
        tokio::spawn(async move { remote.request(&request).await }).await?
    }

    /// Runs a command in the node, for at most `timeout` of real time. An error means that it never started.
    pub async fn exec(
        self: &Arc<Self>,
        program: Program,
        timeout: Duration,
        max_bytes: usize,
    ) -> Result<ExecResult> {
        let (id, (sender, result)) = (self.next_id.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.running.lock().expect("no holder panics").insert(id, sender);
        let started = self.request_detached(Request::Exec(ExecRequest { id, program, timeout, max_bytes }));
        started.await.inspect_err(|_| _ = self.running.lock().expect("no holder panics").remove(&id))?;
        Ok(result.await.unwrap_or(ExecResult::Killed))
    }

    pub async fn request(&self, request: &Request) -> Result<Response> {
        let (node, (writer, responses)) = (&self.node, &mut *self.channel.lock().await);
        let line = serde_json::to_string(request)? + "\n";
        let exchange = async { writer.write_all(line.as_bytes()).await.ok().and(responses.recv().await) };
        let outcome = tokio::time::timeout(AGENT_TIMEOUT, exchange).await;
        // These requests hold the workload's environment, which may be secret.
        if !matches!(
            request,
            Request::Install { .. } | Request::Configure(_) | Request::Exec(_) | Request::Run(_)
        ) {
            tracing::debug!(%node, ?request, ?outcome);
        }
        match outcome {
            Ok(Some(response)) => response.map_err(|why| anyhow!("{node}: {why}")),
            Ok(None) => bail!("the container of {node} has gone; see whether the machine ran out of memory"),
            Err(_) => bail!("the agent of {node} does not answer; see whether the machine is overloaded"),
        }
    }

    pub fn last_lines(&self) -> Vec<String> {
        self.last_lines.lock().expect("no holder panics").iter().cloned().collect()
    }

    /// The last lines that the node's programs wrote, as they follow an error's message.
    pub fn quote_log(&self) -> String {
        let (node, lines) = (&self.node, self.last_lines());
        if lines.is_empty() {
            return format!("\n{node} has printed nothing.");
        }
        let quoted = lines.iter().map(|line| text::quoted_line(line));
        format!("\nThe last lines from {node}:{}", String::from_iter(quoted))
    }

    /// Handles an event. If it is the response to a request, returns that.
    fn on_event(
        &self,
        event: AgentEvent,
        is_driver: bool,
        journal: &Journal,
    ) -> Option<Result<Response, String>> {
        let (node, nodes) = (&self.node, || vec![self.node.clone()]);
        match event {
            AgentEvent::Done(response) => return Some(response),
            AgentEvent::Started => self.starts.send_replace(()),
            AgentEvent::Late(by) => {
                let since =
                    journal.clock.now().saturating_sub(journal.clock.to_cluster_time(by).as_nanos() as u64);
                journal.note(Note::Starved(Starvation { since, nodes: nodes(), note: None }));
            }
            AgentEvent::Caught(call) => {
                journal.observe(|observer| observer.caught.push_back((node.clone(), call)))
            }
            AgentEvent::WatchdogExpired => {
                let (node, by) = (node.clone(), PoweredOffBy::Watchdog);
                journal.request_power(PowerRequest { node, action: PowerAction::Reboot, by, done: None });
            }
            AgentEvent::TooManyThreads => {
                let excess = format!("had more than the limit of {MAX_THREADS} processes and threads");
                if !is_driver {
                    let note = format!("it {excess}, and was killed");
                    journal.note(Note::Exit(Exit { nodes: nodes(), note, ..Exit::default() }));
                }
                journal.fail(format!("{node} {excess}; see in its log what starts them"));
            }
            AgentEvent::Exit { program, description, cause: ExitCause::OutOfMemory, .. } if is_driver => {
                journal.fail(format!("the driver's process `{program}` {description}; {FREE_MEMORY}"))
            }
            // The clients notice the driver's exit by themselves.
            AgentEvent::Exit { .. } if is_driver => {}
            // The service may simply have done its job, so its exit proves no failure.
            AgentEvent::Exit { cause: ExitCause::Code(0), .. } if self.service_that_may_end.is_some() => {
                let service = self.service_that_may_end.as_deref().unwrap_or_default();
                let advice =
                    format!("if it is meant to run once, add one-shot = [\"{service}\"] to the workload");
                journal.fail(format!("{node} has ended with code 0; {advice}{}", self.quote_log()))
            }
            AgentEvent::Exit { program, description, expected, cause } => {
                let note = format!("process `{program}` {description}");
                if cause == ExitCause::OutOfMemory {
                    journal.fail(format!("on {node}, {note}; {FREE_MEMORY}"));
                }
                let exit = Exit { nodes: nodes(), process: Some(program), cause: Some(cause), note };
                journal.note(if expected { Note::Respawn(exit) } else { Note::Exit(exit) });
            }
            AgentEvent::Work(WorkLine { program, event, key, text, since, is_batched }) => {
                let (nodes, since) = ([node.clone()], journal.clock.at_host_time(since));
                let report =
                    WorkReport { nodes, event, since, key, process: Some(program), is_batched, note: text };
                journal.work(report);
            }
            AgentEvent::Assertion(result) => {
                journal.note(Note::Check(CheckResult { nodes: nodes(), ..result }))
            }
            AgentEvent::ExecDone { id, result } => {
                _ = self.running.lock().expect("no holder panics").remove(&id)?.send(result)
            }
            AgentEvent::Log { program, text } => {
                let mut lines = self.last_lines.lock().expect("no holder panics");
                if lines.len() == LAST_LINES {
                    lines.pop_front();
                }
                lines.push_back(text.clone());
                journal.log(node.clone(), program, text);
            }
        }
        None
    }
}
