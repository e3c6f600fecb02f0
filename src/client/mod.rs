//! The clients: for each group, a prober, writers and readers pinned to every candidate, on both sides of every cut.

mod errand;
mod outcome;
mod pace;
mod router;
mod session;
mod streams;
mod transport;
mod witness;

#[cfg(any(test, feature = "fuzzing"))]
pub use transport::fuzz;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use serde_json::Value;
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};

use crate::history::Phase;
use crate::journal::{self, Journal};
use crate::model::{Node, Process};
use crate::runtime::{Cluster, Remote};
use crate::workload::{Member, Request, Workload};
use errand::{Errand, Latest, Stream};
use pace::Pace;
use session::Session;
use streams::Command;
use transport::driver::Driver;

/// What all clients of a run have in common.
struct Shared {
    workload: Arc<Workload>,
    journal: Journal,
    /// The agent of each node.
    remotes: Vec<Arc<Remote>>,
    driver: Option<Driver>,
    /// Whether the launcher wants each request and its reply.
    shows_exchanges: bool,
    next_process: AtomicU64,
    next_value: AtomicU64,
    latest: Latest,
    pace: watch::Sender<Pace>,
}

impl Shared {
    fn new_process(&self) -> Process {
        Process(self.next_process.fetch_add(1, Ordering::Relaxed))
    }

    fn new_value(&self) -> u64 {
        self.next_value.fetch_add(1, Ordering::Relaxed)
    }

    fn probe_pause(&self, group: usize) -> Duration {
        self.pace.borrow().pause(group, self.journal.clock.now(), self.workload.probe.every)
    }

    /// Each candidate's position with each group.
    fn posts(&self) -> impl Iterator<Item = (usize, usize)> {
        self.candidates()
            .flat_map(|(position, _)| self.workload.group_numbers().map(move |group| (position, group)))
    }

    /// The nodes that are probed and written to, with their positions.
    fn candidates(&self) -> impl Iterator<Item = (usize, &Member)> {
        self.workload.members.iter().enumerate().filter(|(_, member)| member.is_candidate)
    }
}

/// All clients of a run. Dropping it stops them.
pub struct Clients {
    shared: Arc<Shared>,
    probers: JoinSet<()>,
    writers: JoinSet<()>,
    /// For each set of writers, the node that it is pinned to, if any.
    commands: Vec<(Option<Node>, mpsc::UnboundedSender<Command>)>,
}

impl Clients {
    /// Starts the driver and the witness, where the workload has them. No node is asked anything yet.
    pub async fn new(
        workload: Arc<Workload>,
        cluster: &Cluster,
        journal: Journal,
        shows_exchanges: bool,
    ) -> Result<Self> {
        // The agents run already, so no node inherits this limit.
        journal::allow_open_files(u64::MAX);
        let driver = match cluster.remotes.get(workload.members.len()) {
            Some(remote) => Some(
                Driver::start(remote.clone(), workload.ready_within.div_f64(workload.speed * 2.0)).await?,
            ),
            None => None,
        };
        let (next_process, next_value, remotes) =
            (AtomicU64::new(0), AtomicU64::new(1), cluster.remotes.clone());
        let shared = Arc::new(Shared {
            workload,
            journal,
            remotes,
            driver,
            shows_exchanges,
            next_process,
            next_value,
            latest: Latest::default(),
            pace: watch::Sender::default(),
        });
        if let Some(terms) = shared.workload.witness {
            witness::serve(shared.clone(), terms).await?;
        }
        Ok(Self { shared, probers: JoinSet::new(), writers: JoinSet::new(), commands: Vec::new() })
    }

    /// Sends the node at `position` a request of its start-up. Not recorded.
    pub async fn check(&self, position: usize, request: &Request) -> Result<(), String> {
        let outcome = Session::new(&self.shared, position, 0).ask(request).await;
        if outcome.reading.phase == Phase::Ok { Ok(()) } else { Err(outcome.remark()) }
    }

    /// What the first node replies to a probe now. Not recorded.
    pub async fn sample_probe(&self, group: usize) -> String {
        let workload = &self.shared.workload;
        let outcome = Session::new(&self.shared, 0, group).ask(&workload.probe).await;
        format!("{} replies {}", workload.members[0].name, outcome.remark())
    }

    pub fn start_probing(&mut self) {
        for (position, group) in self.shared.posts() {
            let shared = self.shared.clone();
            self.probers.spawn(async move {
                let (probe, clock) = (&shared.workload.probe, shared.journal.clock);
                let (mut session, mut pace) =
                    (Session::new(&shared, position, group), shared.pace.subscribe());
                loop {
                    let began = clock.now();
                    session.perform(Errand::Probe, probe).await;
                    let left = || shared.probe_pause(group).saturating_sub(clock.since(began));
                    while clock.within(left(), pace.changed()).await.is_some() {}
                }
            });
        }
    }

    /// Lets the probes go at the pace of a measurement.
    pub fn measure(&self, resolution: Option<Duration>) {
        let shared = &self.shared;
        shared.pace.send_replace(Pace::new(shared.posts().count(), shared.workload.failover, resolution));
    }

    /// Probes a group closely, for a failover that began at some time; or with `None`, no longer.
    pub fn hasten(&self, haste: Option<(usize, u64)>) {
        self.shared.pace.send_modify(|pace| pace.haste = haste);
    }

    pub fn probe_pause(&self, group: usize) -> Duration {
        self.shared.probe_pause(group)
    }

    /// Sends a node one write out of turn, if the workload has clients that write.
    pub fn offer_write(&self, node: Node, group: usize) -> JoinHandle<()> {
        let shared = self.shared.clone();
        tokio::spawn(async move {
            let write =
                [Stream::Adds, Stream::Puts].into_iter().find_map(|stream| stream.errand(&shared, group, 0));
            if let Some(((errand, request), position)) = write.zip(shared.workload.position(&node)) {
                Session::new(&shared, position, group).perform(errand, request).await;
            }
        })
    }

    pub fn start_writing(&mut self) {
        let shared = &self.shared;
        for stream in Stream::ALL {
            for (position, group) in shared.posts() {
                let (commands, receiver) = mpsc::unbounded_channel();
                self.commands.push((Some(shared.workload.members[position].name.clone()), commands));
                self.writers.spawn(streams::run(shared.clone(), stream, position, group, receiver));
            }
        }
        for group in shared.workload.group_numbers() {
            let (commands, receiver) = mpsc::unbounded_channel();
            self.commands.push((None, commands));
            self.writers.spawn(router::run(shared.clone(), group, receiver));
        }
    }

    /// Sends writes, and reads of registers, to some nodes at once, on connections that were opened earlier.
    pub fn queue_writes(&self, nodes: &[Node]) {
        for (_, commands) in
            self.commands.iter().filter(|(node, _)| node.as_ref().is_some_and(|node| nodes.contains(node)))
        {
            // A stream that the workload does not have has ended.
            let _ = commands.send(Command::Burst);
        }
    }

    /// Stops writing, and waits for the writes that are still open.
    pub async fn stop_writing(&mut self) {
        self.commands.clear();
        while self.writers.join_next().await.is_some() {}
    }

    /// Reads every value that a node holds of a group, as text. Only a final read is judged.
    pub async fn read(&self, node: &Node, group: usize, is_final: bool) -> Option<HashSet<String>> {
        let workload = &self.shared.workload;
        let mut session = Session::new(&self.shared, workload.position(node)?, group);
        let values = session.perform(Errand::Read { is_final }, workload.read.as_ref()?).await.0.value?;
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        Some(values.as_array()?.iter().map(text).collect())
    }
}
