//! The controller's end of one agent's control socket.

use std::collections::VecDeque;
use std::os::fd::OwnedFd;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::UnixStream;
use tokio::net::unix::{OwnedReadHalf, OwnedWriteHalf};
use tokio::sync::{Mutex, mpsc, watch};

use crate::agent::protocol::{self, Effect, Order, Report};
use crate::history::{Action, Detail, Phase};
use crate::journal::Journal;
use crate::model::Node;

const LAST_LINES: usize = 15;

/// An agent gives up on an order well before this, so only a broken one takes as long.
const PATIENCE: Duration = Duration::from_secs(60);

type Done = Result<Effect, String>;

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
}

impl Remote {
    pub fn new(control: UnixStream, node: Node, journal: Journal) -> Self {
        let (reports, orders) = control.into_split();
        let (done, answers) = mpsc::unbounded_channel();
        let (log, last_lines) = watch::channel(VecDeque::new());
        tokio::spawn(listen(reports, node.clone(), journal, done, log));
        Self { node, line: Mutex::new((orders, answers)), last_lines }
    }

    pub async fn order(&self, order: &Order) -> Result<Effect> {
        let mut line = self.line.lock().await;
        let (orders, answers) = &mut *line;
        let mut text = serde_json::to_vec(order)?;
        text.push(b'\n');
        let exchange = async { orders.write_all(&text).await.ok().and(answers.recv().await) };
        let node = &self.node;
        match tokio::time::timeout(PATIENCE, exchange).await {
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

async fn listen(
    reports: OwnedReadHalf,
    node: Node,
    journal: Journal,
    done: mpsc::UnboundedSender<Done>,
    last_lines: watch::Sender<VecDeque<String>>,
) {
    let mut lines = BufReader::new(reports).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        match serde_json::from_str(&line) {
            Ok(Report::Done(outcome)) => drop(done.send(outcome)),
            Ok(Report::Late(by)) => {
                let since = journal.clock.now().saturating_sub(journal.clock.lasting(by).as_nanos() as u64);
                let detail = Detail { nodes: vec![node.clone()], since: Some(since), ..Detail::default() };
                journal.record(Phase::Info, Action::Starved, detail);
            }
            Ok(Report::Exit { program, how }) => {
                journal.note(Action::Exit, vec![node.clone()], format!("process `{program}` {how}"));
            }
            Ok(Report::Log { program, text }) => {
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
