//! The controller's end of one agent's control socket.

use std::collections::{HashMap, VecDeque};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, mpsc, oneshot, watch};

use crate::agent::MOST_THREADS;
use crate::agent::protocol::{self, Answer, Event, Question, Request, Response};
use crate::history::{Exit, Note, Starvation};
use crate::journal::Journal;
use crate::model::{ExitCause, Node};
use crate::workload::{Member, Program};

const LAST_LINES: usize = 15;

const FREE_MEMORY: &str = "give the machine or its container more memory, or run fewer nodes at once";

/// An agent gives up on an order well before this, so only a broken one takes as long.
const PATIENCE: Duration = Duration::from_secs(60);

type Done = Result<Response, String>;

/// Who waits for the answer to each question.
type Askers = Arc<std::sync::Mutex<HashMap<u64, oneshot::Sender<Answer>>>>;

/// Waits for an agent's greeting: its node's position, and its network namespace.
pub async fn greeting(control: std::os::unix::net::UnixStream) -> Result<(UnixStream, usize, OwnedFd)> {
    control.set_nonblocking(true)?;
    let control = UnixStream::from_std(control)?;
    let greeting = control.async_io(Interest::READABLE, || protocol::greeting(&control));
    let (position, namespace) =
        tokio::time::timeout(PATIENCE, greeting).await.context("an agent never greeted")??;
    Ok((control, position, namespace))
}

/// One agent. Its logs and exits go to the journal as they come.
pub struct Remote {
    pub node: Node,
    line: Mutex<(OwnedWriteHalf, mpsc::UnboundedReceiver<Done>)>,
    last_lines: watch::Receiver<VecDeque<String>>,
    askers: Askers,
    next_question: AtomicU64,
}

impl Remote {
    pub fn new(control: UnixStream, member: &Member, journal: Journal) -> Self {
        let (reports, orders) = control.into_split();
        let (done, answers) = mpsc::unbounded_channel();
        let (log, last_lines) = watch::channel(VecDeque::new());
        let (node, askers) = (member.name.clone(), Askers::default());
        let listener = Listener {
            node: node.clone(),
            is_driver: member.is_driver(),
            journal,
            done,
            last_lines: log,
            askers: askers.clone(),
        };
        tokio::spawn(listener.listen(reports));
        Self {
            node,
            line: Mutex::new((orders, answers)),
            last_lines,
            askers,
            next_question: AtomicU64::new(0),
        }
    }

    /// Gives an order that is seen through even if the caller gives up, since its report would pass for the next one's.
    pub async fn order_for_client(self: &Arc<Self>, order: Request) -> Result<Response> {
        let remote = self.clone();
        tokio::spawn(async move { remote.order(&order).await }).await?
    }

    /// Runs a command in the node, for at most `limit` of real time. An error means that it never started.
    pub async fn ask(
        self: &Arc<Self>,
        program: Program,
        limit: Duration,
        most_bytes: usize,
    ) -> Result<Answer> {
        let (id, (asker, answer)) = (self.next_question.fetch_add(1, Ordering::Relaxed), oneshot::channel());
        self.askers.lock().expect("no holder panics").insert(id, asker);
        if let Err(error) =
            self.order_for_client(Request::Ask(Question { id, program, limit, most_bytes })).await
        {
            self.askers.lock().expect("no holder panics").remove(&id);
            return Err(error);
        }
        Ok(answer.await.unwrap_or(Answer::Killed))
    }

    pub async fn order(&self, order: &Request) -> Result<Response> {
        let mut line = self.line.lock().await;
        let (orders, answers) = &mut *line;
        let mut text = serde_json::to_vec(order)?;
        text.push(b'\n');
        let exchange = async { orders.write_all(&text).await.ok().and(answers.recv().await) };
        let node = &self.node;
        let outcome = tokio::time::timeout(PATIENCE, exchange).await;
        // These hold the workload's environment, which may be secret.
        if !matches!(order, Request::Install { .. } | Request::Ask(_) | Request::Run(_)) {
            tracing::debug!(%node, ?order, ?outcome);
        }
        match outcome {
            Ok(Some(done)) => done.map_err(|why| anyhow!("{node}: {why}")),
            Ok(None) => {
                Err(anyhow!("the container of {node} has gone; see whether the machine ran out of memory"))
            }
            Err(_) => {
                Err(anyhow!("the agent of {node} does not answer; see whether the machine is overloaded"))
            }
        }
    }

    pub fn last_lines(&self) -> Vec<String> {
        self.last_lines.borrow().iter().cloned().collect()
    }
}

/// Takes in what an agent reports.
struct Listener {
    node: Node,
    is_driver: bool,
    journal: Journal,
    done: mpsc::UnboundedSender<Done>,
    last_lines: watch::Sender<VecDeque<String>>,
    askers: Askers,
}

impl Listener {
    async fn listen(self, reports: OwnedReadHalf) {
        let Self { node, is_driver, journal, done, last_lines, askers } = self;
        let mut lines = BufReader::new(reports).lines();
        while let Ok(Some(line)) = lines.next_line().await {
            match serde_json::from_str(&line) {
                Ok(Event::Done(outcome)) => drop(done.send(outcome)),
                Ok(Event::Late(by)) => {
                    let since =
                        journal.clock.now().saturating_sub(journal.clock.lasting(by).as_nanos() as u64);
                    journal.note(Note::Starved(Starvation { since, nodes: vec![node.clone()], note: None }));
                }
                Ok(Event::Crowded) => {
                    let excess = format!("had more than the limit of {MOST_THREADS} processes and threads");
                    if !is_driver {
                        let note = format!("it {excess}, and was killed");
                        journal.note(Note::Exit(Exit { nodes: vec![node.clone()], note, ..Exit::default() }));
                    }
                    journal.fail(format!("{node} {excess}; see in its log what starts them"));
                }
                Ok(Event::Exit { program, how, cause: ExitCause::OutOfMemory, .. }) if is_driver => {
                    journal.fail(format!("the driver's process `{program}` {how}; {FREE_MEMORY}"))
                }
                // The clients see that for themselves.
                Ok(Event::Exit { .. }) if is_driver => {}
                Ok(Event::Exit { program, how, expected, cause }) => {
                    let note = format!("process `{program}` {how}");
                    if cause == ExitCause::OutOfMemory {
                        journal.fail(format!("on {node}, {note}; {FREE_MEMORY}"));
                    }
                    let exit =
                        Exit { nodes: vec![node.clone()], process: Some(program), cause: Some(cause), note };
                    journal.note(if expected { Note::Respawn(exit) } else { Note::Exit(exit) });
                }
                Ok(Event::Answer { id, answer }) => {
                    let asker = askers.lock().expect("no holder panics").remove(&id);
                    _ = asker.map(|asker| asker.send(answer));
                }
                Ok(Event::Log { program, text }) => {
                    last_lines.send_modify(|lines| {
                        lines.push_back(text.clone());
                        lines.drain(..lines.len().saturating_sub(LAST_LINES));
                    });
                    journal.log(node.clone(), program, text);
                }
                Err(error) => return tracing::error!(%node, %error, "an agent's report is damaged"),
            }
            // Lines that are already buffered would otherwise let a flood of output hold up the clients.
            tokio::task::consume_budget().await;
        }
    }
}
