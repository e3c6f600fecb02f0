//! The controller: the process that conducts one run, from start to teardown.
//!
//! It reads an [`RunSpec`] from standard input and writes messages to standard output. One more
//! line of input asks it to heal and stop. At the end of its input it exits at once, and takes the
//! nodes with it.

mod extras;
mod finish;
mod memory;
mod stall_monitor;
mod start;
mod traffic;
mod warm_up;

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize};

use crate::agent::clock::Origin;
use crate::client::Clients;
use crate::fault::{ClockChange, ClusterState, FaultKind};
use crate::history::{Ending, Note, Omission, RunEnd};
use crate::journal::{Journal, Message, print_messages};
use crate::model::Node;
use crate::nemesis::{Nemesis, PlayTime, RecoveryWait, TrialSpec, Trials};
use crate::observer::Observer;
use crate::plan::Plan;
use crate::runtime::sandbox::{self, Sandbox};
use crate::runtime::{Cluster, docker};
use crate::source::Source;
use crate::workload::{Choices, Workload};

pub use memory::Memory;

/// The hidden command that makes a process into the controller of a sandbox.
pub const SANDBOX_COMMAND: &str = "__sandbox-controller";

/// One run, as the launcher asks for it. The launcher has found it valid.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RunSpec {
    pub workload: Source,
    pub choices: Choices,
    pub task: Task,
    /// Whether each node has a clock of its own, for which its processes are traced.
    pub has_clocks: bool,
    /// Whether each node's syncs go through its agent.
    pub has_disks: bool,
    /// Whether the launcher wants every frame.
    pub captures: bool,
    pub seed: u64,
    pub duration: Duration,
    /// Whether the plan goes on past `duration` until each kind of fault has been tried.
    pub tries_each_kind: bool,
    /// The results directory, which is never sent to Docker along with the files around it.
    pub results: PathBuf,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    /// Make the containers, try their clocks, and remove them again, to see that it can be done.
    Rehearse,
    /// Start the cluster, write and read with no fault, and show every exchange. For a shell in one of the nodes,
    /// then keep the cluster up until told to stop.
    Try { shell: Option<Node> },
    /// Play this plan.
    Run(Source),
    /// Hold up to so many trials.
    Measure { protocol: TrialSpec, trials: usize },
}

impl Task {
    pub fn shell(&self) -> Option<&Node> {
        if let Self::Try { shell } = self { shell.as_ref() } else { None }
    }
}

impl RunSpec {
    /// For a workload as its file has it, with no extras.
    pub fn new(workload: Source, task: Task) -> Self {
        Self {
            workload,
            choices: Choices::default(),
            task,
            has_clocks: false,
            has_disks: false,
            captures: false,
            seed: 0,
            duration: Duration::ZERO,
            tries_each_kind: false,
            results: PathBuf::new(),
        }
    }

    /// Reads the first line of standard input. There is none if the launcher has gone.
    pub fn read() -> Result<Option<Self>> {
        let line = std::io::stdin().lines().next().transpose()?;
        line.map(|line| serde_json::from_str(&line).context("the assignment is damaged")).transpose()
    }
}

/// Conducts a run in the sandbox.
///
/// Its first line of output is empty once it has entered its namespaces, or says why it cannot.
pub fn sandbox_main() -> Result<()> {
    let entered = Sandbox::enter();
    let refusal = entered.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
    writeln!(std::io::stdout(), "{refusal}")?;
    let Ok(mut sandbox) = entered else { return Ok(()) };
    let Some(mut spec) = RunSpec::read()? else { return Ok(()) };
    spec.workload.dir_in_nodes = Some(sandbox::dir_in_nodes(spec.workload.dir.as_deref()).to_owned());
    let launch = async |workload: &Workload, journal: &Journal| {
        let controls = sandbox.launch(workload, &spec.workload)?;
        if let Some(position) = spec.task.shell().and_then(|node| workload.position(node)) {
            journal.send(Message::Entrance(sandbox.entrance(position)));
        }
        Ok((controls, sandbox))
    };
    conduct(&spec, launch, sandbox::explain)
}

/// Conducts a run from a container beside those of the nodes.
///
/// Its first line of output is empty, and says that their agents may call.
pub fn docker_main() -> Result<()> {
    let door = docker::Door::open()?;
    let Some(mut spec) = RunSpec::read()? else { return Ok(()) };
    spec.workload.dir_in_nodes = Some(docker::WORKLOAD_DIR.into());
    writeln!(std::io::stdout())?;
    conduct(
        &spec,
        async |workload, _| Ok((door.admit(workload.containers().count()).await?, ())),
        docker::explain,
    )
}

/// Conducts a run on the agents that `launch` gives, along with whatever keeps their containers.
/// `explain` words a failure to set them up.
fn conduct<Keeper>(
    spec: &RunSpec,
    launch: impl AsyncFnOnce(&Workload, &Journal) -> Result<(Vec<UnixStream>, Keeper)>,
    explain: fn(&str) -> String,
) -> Result<()> {
    let workload = Arc::new(Workload::load(&spec.workload, &spec.choices)?);
    let state = ClusterState::new(workload.nodes(), workload.candidates(), workload.quorum);
    let (journal, messages) =
        Journal::start(Observer::new(state, &workload.groups, workload.failover), workload.speed);
    let writer = std::thread::spawn(move || print_messages(messages));
    obey_launcher(journal.clone());
    end_at_a_panic();

    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        let plan = match &spec.task {
            Task::Run(plan) if spec.tries_each_kind => Some(Plan::load_whole(plan, &workload)?),
            Task::Run(plan) => Some(Plan::load(plan, &workload, spec.seed)?),
            Task::Rehearse | Task::Try { .. } | Task::Measure { .. } => None,
        };
        let clocks_are_optional = plan.as_ref().is_some_and(|plan| plan.is_flexible) && workload.speed == 1.0;
        let assembled = async {
            let (controls, keeper) = launch(&workload, &journal).await?;
            // In real time a node's late timer is its own affair, as it would be with no tracer to see it.
            let tolerated = (workload.speed > 1.0)
                .then(|| stall_monitor::tolerated_lateness(workload.failover).div_f64(workload.speed));
            let mut origin = spec.has_clocks.then(|| Origin::now(workload.speed, tolerated));
            let optional = origin.take_if(|_| clocks_are_optional);
            anyhow::Ok((Cluster::assemble(controls, &workload, origin, &journal).await?, optional, keeper))
        };
        let (cluster, optional_clocks, _keeper) =
            assembled.await.map_err(|error| anyhow!(explain(&format!("{error:#}"))))?;
        let unavailable = extras::provide(spec, &workload, plan.as_ref(), &cluster, optional_clocks).await?;
        let run = async || run(spec, &workload, plan.as_ref(), unavailable, &cluster, &journal).await;
        match &spec.task {
            Task::Run(_) => {
                cluster.network.seed(spec.seed);
                if spec.captures {
                    traffic::capture(&cluster.network, journal.clone());
                }
                let outcome = run().await;
                traffic::record(&cluster.network, &workload, &journal);
                outcome
            }
            Task::Measure { .. } => {
                cluster.network.seed(spec.seed);
                run().await
            }
            Task::Try { shell } => {
                let outcome = run().await;
                if let Some(position) = shell.as_ref().and_then(|node| workload.position(node)) {
                    let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
                    journal.send(Message::Held {
                        env: workload.members[position].programs[0].env.clone(),
                        failure,
                    });
                    journal.unless_stopped(std::future::pending::<()>()).await;
                }
                outcome
            }
            Task::Rehearse if spec.has_clocks => {
                let faults = [
                    ClockChange::Step { by_ns: -1 << 50 },
                    ClockChange::Drift { rate: 0.5 },
                    ClockChange::Reset,
                ];
                for fault in faults {
                    if let Some(escape) = extras::clock_escape(&cluster, &workload, fault).await? {
                        bail!("{escape}");
                    }
                }
                Ok(())
            }
            Task::Rehearse => Ok(()),
        }
    });
    drop(runtime);

    let failure = journal.failure().or(outcome.err().map(|error| format!("{error:#}")));
    let ending = match (&failure, journal.is_stopping()) {
        (Some(_), _) => Ending::Failed,
        (None, true) => Ending::Interrupted,
        (None, false) => Ending::Finished,
    };
    let note = failure.as_ref().and_then(|failure| failure.lines().next()).map(Into::into);
    journal.note(Note::End(RunEnd { ending: Some(ending), note }));
    journal.send(Message::Over { failure });
    Ok(writer.join().map_err(|_| anyhow!("the journal's writer panicked"))??)
}

async fn run(
    spec: &RunSpec,
    workload: &Arc<Workload>,
    plan: Option<&Plan>,
    mut unavailable: Vec<Omission>,
    cluster: &Cluster,
    journal: &Journal,
) -> Result<()> {
    tokio::spawn(stall_monitor::beat(journal.clone(), cluster.network.clone(), workload.failover));
    tokio::spawn(memory::watch(journal.clone()));
    let shows_exchanges = matches!(spec.task, Task::Try { .. });
    let mut clients = Clients::new(workload.clone(), cluster, journal.clone(), shows_exchanges).await?;
    if let Task::Measure { protocol, .. } = &spec.task {
        clients.measure(protocol.resolution);
    }
    let started = journal.unless_stopped(start::start(workload, cluster, &mut clients, journal)).await;
    if started.transpose()?.is_none() {
        return Ok(());
    }
    // A program that has escaped its node's clock must not be judged as if it had not.
    let mut has_clocks = spec.has_clocks && !unavailable.iter().any(|it| it.kind.needs_clocks());
    let escape = match has_clocks {
        true => extras::clock_escape(cluster, workload, ClockChange::Reset).await?,
        false => None,
    };
    if let Some((why, plan)) = escape.zip(plan).filter(|(_, plan)| plan.is_flexible) {
        let kinds = plan.kinds().into_iter().filter(|kind| kind.needs_clocks());
        unavailable.extend(kinds.map(|kind| Omission { kind, why: why.clone(), is_asked_for: false }));
        has_clocks = false;
    }
    clients.start_writing();
    let queue_writes = |nodes: &[Node]| clients.queue_writes(nodes);
    let mut nemesis = Nemesis::new(workload, journal, (cluster, &cluster.network), &queue_writes, spec.seed);
    if !warm_up::warm_up(&nemesis, cluster, &clients).await? {
        return Ok(());
    }
    if let Task::Measure { protocol, trials } = &spec.task {
        let mut nemesis = Nemesis::new(workload, journal, (cluster, &cluster.network), &|_| {}, spec.seed);
        nemesis.set_conditions(protocol).await?;
        if protocol.is_idle {
            clients.stop_writing().await;
        }
        return Trials { nemesis, clients: &clients, network: &cluster.network, spec: protocol }
            .run(*trials, spec.seed)
            .await;
    }
    let mut last_round = Some(Duration::ZERO);
    if let Some(plan) = plan {
        let time = PlayTime { duration: spec.duration, tries_each_kind: spec.tries_each_kind };
        last_round = nemesis.play(plan, spec.seed, time, &unavailable).await?;
    }
    // An escape may have come to light only after a fault had seemed to land. These two changes change nothing.
    let probes = [
        (FaultKind::ClockDrift, ClockChange::Drift { rate: 1.0 }),
        (FaultKind::ClockJump, ClockChange::Reset),
    ];
    for (kind, probe) in probes.into_iter().filter(|_| has_clocks) {
        let escape = extras::clock_escape(cluster, workload, probe).await?;
        let has_landed = journal.look(|observer, _| observer.landed.contains(&kind));
        if let Some((why, plan)) = escape.zip(plan).filter(|_| has_landed) {
            journal.note(Note::Omit(Omission { kind, why, is_asked_for: !plan.is_flexible }));
        }
    }
    if let Some(fault_time) = last_round {
        let wait = RecoveryWait {
            agreement: workload.failover,
            limit: finish::patience(workload),
            fault_time,
            is_last: true,
        };
        nemesis.recover(wait).await?;
    }
    journal.unless_stopped(finish::read_back(workload, &mut clients, journal)).await;
    Ok(())
}

fn obey_launcher(journal: Journal) {
    std::thread::spawn(move || {
        std::io::stdin().lines().map_while(Result::ok).for_each(|_| journal.stop());
        std::process::exit(0);
    });
}

/// A client that died unnoticed would look like a node that does not answer.
fn end_at_a_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::exit(1);
    }));
}
