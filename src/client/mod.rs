//! The clients: a prober and writers pinned to every candidate, on both sides of every cut.

mod http;
mod names;
mod session;
mod writers;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use serde_json::Value;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use crate::history::{Function, Phase};
use crate::journal::Journal;
use crate::model::Node;
use crate::workload::{Member, Workload};
use session::Session;
use writers::Command;

/// What all clients of a run have in common.
struct Shared {
    workload: Arc<Workload>,
    journal: Journal,
    next_process: AtomicU64,
    next_value: AtomicU64,
}

impl Shared {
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
    commands: Vec<(Node, mpsc::UnboundedSender<Command>)>,
}

impl Clients {
    pub fn new(workload: Arc<Workload>, journal: Journal) -> Self {
        let shared =
            Shared { workload, journal, next_process: AtomicU64::new(0), next_value: AtomicU64::new(1) };
        Self {
            shared: Arc::new(shared),
            probers: JoinSet::new(),
            writers: JoinSet::new(),
            commands: Vec::new(),
        }
    }

    /// Asks the node at `position` the workload's readiness question, if it has one. Not recorded.
    pub async fn check_ready(&self, position: usize) -> Result<(), String> {
        let member = &self.shared.workload.members[position];
        let Some(ready) = &member.ready else { return Ok(()) };
        let outcome = Session::new(&self.shared, position).ask(ready, &member.scope).await;
        if outcome.reading.phase == Phase::Ok { Ok(()) } else { Err(outcome.remark) }
    }

    /// What the first node replies to a probe now. Not recorded.
    pub async fn sample_probe(&self) -> String {
        let (probe, member) = (&self.shared.workload.probe, &self.shared.workload.members[0]);
        format!(
            "{} replies {}",
            member.name,
            Session::new(&self.shared, 0).ask(probe, &member.scope).await.remark
        )
    }

    pub fn start_probing(&mut self) {
        for (position, _) in self.shared.candidates() {
            let shared = self.shared.clone();
            self.probers.spawn(async move {
                let (probe, clock) = (&shared.workload.probe, shared.journal.clock);
                let mut session = Session::new(&shared, position);
                loop {
                    let began = clock.now();
                    session.perform(Function::Probe, probe, false).await;
                    clock.sleep(probe.every.saturating_sub(clock.since(began))).await;
                }
            });
        }
    }

    pub fn start_writing(&mut self) {
        for (position, member) in self.shared.candidates() {
            let (commands, receiver) = mpsc::unbounded_channel();
            self.commands.push((member.name.clone(), commands));
            self.writers.spawn(writers::run(self.shared.clone(), position, receiver));
        }
    }

    /// Sends writes to some nodes at once, on connections that were opened earlier.
    pub fn queue_writes(&self, nodes: &[Node]) {
        for (_, commands) in self.commands.iter().filter(|(node, _)| nodes.contains(node)) {
            // Without a `[write]` there are no writers to tell.
            let _ = commands.send(Command::Burst);
        }
    }

    /// Stops writing, and waits for the writes that are still open.
    pub async fn stop_writing(&mut self) {
        self.commands.clear();
        while self.writers.join_next().await.is_some() {}
    }

    /// Reads every value that a node holds, as text. Only a final read is judged.
    pub async fn read(&self, node: &Node, is_final: bool) -> Option<HashSet<String>> {
        let workload = &self.shared.workload;
        let position = workload.members.iter().position(|member| member.name == *node)?;
        let mut session = Session::new(&self.shared, position);
        let values = session.perform(Function::Read, workload.read.as_ref()?, is_final).await.value?;
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
        Some(values.as_array()?.iter().map(text).collect())
    }
}
