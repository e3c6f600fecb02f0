//! What all parts of the nemesis share.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::ChaCha8Rng;

use super::backend::{Agents, NetworkControl};
use super::survey::Survey;
use crate::fault::network::Rule;
use crate::fault::{ActiveFault, ChangeId, ClusterState, Length};
use crate::history::{LateLanding, Note};
use crate::journal::Journal;
use crate::model::{Node, speed};
use crate::network::RuleId;
use crate::plan::schedule::{self, RandomStream};
use crate::workload::Workload;

/// How many failovers a step waits for a node to hold a role, and a healed cluster gets to settle.
pub const TIMEOUT_FAILOVERS: u32 = 10;

/// How long a step waits for its call or its message, unless it says otherwise.
pub const MOMENT_TIMEOUT: Length = Length::Failovers(4.0);

/// The faults in force are in the journal's [`ClusterState`]. This keeps only the handles that it takes to end them.
pub struct Nemesis<'a> {
    pub workload: &'a Workload,
    pub journal: &'a Journal,
    pub(super) agents: &'a dyn Agents,
    pub(super) network: &'a dyn NetworkControl,
    /// Makes the clients write to some nodes on connections that are already open.
    pub(super) queue_writes: &'a dyn Fn(&[Node]),
    /// Picks targets, and the shapes of partitions.
    pub(super) random: ChaCha8Rng,
    /// The rule of each network fault, with the links that it still covers.
    pub(super) rules: BTreeMap<ChangeId, (RuleId, Rule)>,
    /// The nodes whose interfaces have no carrier, each with the fault that took it.
    pub(super) unplugged: Vec<(Node, ChangeId)>,
    /// The commands that the plan did not wait for.
    pub(super) commands: Vec<RunningCommand>,
    /// How often each of the workload's commands has been chosen.
    pub(super) command_turns: BTreeMap<String, usize>,
    /// Only the runs of a hunt have one.
    pub survey: Option<Survey<'a>>,
    /// How long the nodes took to start, in the cluster's time.
    start_up: Duration,
}

pub struct RunningCommand {
    pub node: Node,
    pub program: String,
    pub began: u64,
    pub timeout: Duration,
}

/// The nodes that a fault is aimed at.
#[derive(Default)]
pub struct Victims {
    pub in_plan_order: Vec<Node>,
    /// The nodes of the fault's own `to`.
    pub peers: Vec<Node>,
    /// The index of the group in which the targets were resolved.
    pub group: usize,
}

impl Victims {
    pub fn of(nodes: Vec<Node>) -> Self {
        Self { in_plan_order: nodes, ..Self::default() }
    }

    pub fn sorted(&self) -> Vec<Node> {
        let mut nodes = self.in_plan_order.clone();
        nodes.sort();
        nodes
    }
}

/// How far a heal reaches.
#[derive(Clone, Copy)]
pub enum Scope<'a> {
    All,
    /// These nodes, the links among them, and their links to the clients.
    Among(&'a [Node]),
    /// These nodes, and the links of one network fault. A link that another fault covers too stays disturbed.
    Fault(&'a [Node], Option<ChangeId>),
}

impl<'a> Nemesis<'a> {
    pub fn new(
        workload: &'a Workload,
        journal: &'a Journal,
        (agents, network): (&'a dyn Agents, &'a dyn NetworkControl),
        queue_writes: &'a dyn Fn(&[Node]),
        seed: u64,
    ) -> Self {
        let random = schedule::random(seed, RandomStream::Targets);
        let ((rules, unplugged, commands), start_up) = (Default::default(), journal.clock.since(0));
        Self {
            workload,
            journal,
            agents,
            network,
            queue_writes,
            random,
            rules,
            unplugged,
            commands,
            command_turns: BTreeMap::new(),
            survey: None,
            start_up,
        }
    }

    /// How much longer a wait must be when clocks run fast, since TCP's retries and a program's start take real time.
    pub fn speed_allowance(&self) -> Duration {
        speed::allowance(self.workload.speed) + self.start_up_allowance()
    }

    /// How much longer a program takes to start, in the cluster's time, than it would at real speed.
    pub fn start_up_allowance(&self) -> Duration {
        self.start_up.mul_f64(1.0 - 1.0 / self.workload.speed)
    }

    pub(super) fn state<T>(&self, read: impl FnOnce(&ClusterState) -> T) -> T {
        self.journal.with_observer(|observer, _| read(&observer.state))
    }

    pub(super) async fn sleep(&self, duration: Duration) {
        self.journal.unless_stopped(self.journal.clock.sleep(duration)).await;
    }

    /// Records as landed each fault that met nothing at first, and that `has_had_effect` by now. A heal calls this before it begins.
    pub(super) fn note_late_landings(&self, note: &str, has_had_effect: impl Fn(&ActiveFault) -> bool) {
        let ids = self.state(|state| {
            let late = state.unhealed().filter(|active| !active.landed && has_had_effect(active));
            BTreeSet::from_iter(late.map(|active| active.change.id))
        });
        ids.into_iter()
            .for_each(|id| self.journal.note(Note::Landed(LateLanding { id, note: note.to_owned() })));
    }

    /// Says whether something became true within `limit`.
    pub(super) async fn poll(&self, limit: Duration, is_true: impl Fn() -> bool) -> bool {
        let polling = async {
            while !is_true() {
                self.journal.clock.sleep(Duration::from_millis(1)).await;
            }
        };
        self.journal.clock.within(limit, polling).await.is_some()
    }

    /// Waits a moment before an agent is asked again.
    pub(super) async fn pause_between_polls(&self) {
        let clock = self.journal.clock;
        clock.sleep(clock.to_cluster_time(Duration::from_millis(5))).await;
    }
}
