//! Freezes, ends and starts processes: the one that a step names, or all of a node's if it names none.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rand::seq::SliceRandom;

use super::Seen;
use crate::agent::protocol::{DutyCycle, ProcessRequest, Request};
use crate::fault::process::{ProcessFault, ProcessHeal, RestartOrder};
use crate::fault::{Action, ActiveFault, Change, ChangeId, ClusterState, Fault, Heal, Impact, Length};
use crate::model::{Node, duration};
use crate::nemesis::context::{Nemesis, TIMEOUT_FAILOVERS, Victims};

/// How long a program gets to end by itself, unless the step says otherwise.
const STOP_TIMEOUT: Length = Length::Failovers(5.0);

/// The period of a throttle, in the cluster's time. It is the default of a control group's quota.
const THROTTLE_PERIOD: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Running,
    /// Some process ended by itself, so there may be something to start and something to stop.
    Exited,
    Paused,
    Down,
    /// A node or a watchdog has switched it off, and it may come back at any time unless the plan keeps it down too.
    PoweredOff,
}

const ALIVE: &[Status] = &[Status::Running, Status::Exited, Status::Paused, Status::PoweredOff];

pub async fn inject(
    nemesis: &mut Nemesis<'_>,
    fault: &ProcessFault,
    victims: &Victims,
) -> Result<Option<ChangeId>> {
    let (action, mut nodes) = (Action::Inject(Fault::Process(fault.clone())), victims.sorted());
    let failover = nemesis.workload.failover;
    match fault {
        ProcessFault::Pause { process } => {
            let change = begin(nemesis, action, nodes, process, &[Status::Running, Status::Exited]);
            send_and_end(nemesis, change, request(ProcessRequest::Pause, process), "stopped").await
        }
        ProcessFault::Crash { process } => {
            crash(nemesis, nodes, process, request(ProcessRequest::Crash, process)).await
        }
        ProcessFault::Stop { process, within } => {
            let Some(change) = begin(nemesis, action, nodes, process, ALIVE) else { return Ok(None) };
            stop(nemesis, &change, process, within.unwrap_or(STOP_TIMEOUT).duration(failover)).await
        }
        ProcessFault::ThrottleCpu { share } => {
            let period = THROTTLE_PERIOD.div_f64(nemesis.workload.speed);
            let cycle = DutyCycle { running: period.mul_f64(*share), stopped: period.mul_f64(1.0 - share) };
            let change = begin(nemesis, action, nodes, &None, &[Status::Running, Status::Exited]);
            send_and_end(nemesis, change, request(ProcessRequest::Throttle(Some(cycle)), &None), "throttled")
                .await
        }
        ProcessFault::Restart { process, gap, order, rolling: Some(true) } => {
            let (mut nodes, mut last) = (victims.in_plan_order.clone(), None);
            if *order == Some(RestartOrder::Random) {
                nodes.shuffle(&mut nemesis.random);
            }
            for node in nodes.chunks(1).take_while(|_| !nemesis.journal.is_stopping()) {
                shut_down(nemesis, node, process).await?;
                nemesis.sleep(gap.map_or(Duration::ZERO, |gap| gap.duration(failover))).await;
                last = heal(nemesis, &ProcessHeal::Restart { process: process.clone() }, node.to_vec())
                    .await?
                    .or(last);
                settle(nemesis).await;
            }
            Ok(last)
        }
        ProcessFault::Restart { process, gap, order, .. } => {
            crash(nemesis, nodes.clone(), process, request(ProcessRequest::Crash, process)).await?;
            let restart = ProcessHeal::Restart { process: process.clone() };
            if gap.is_none() && order.is_none() {
                return heal(nemesis, &restart, nodes).await;
            }
            nodes.shuffle(&mut nemesis.random);
            let mut last = None;
            for node in if *order == Some(RestartOrder::Listed) { &victims.in_plan_order } else { &nodes } {
                nemesis.sleep(gap.map_or(Duration::ZERO, |gap| gap.duration(failover))).await;
                last = heal(nemesis, &restart, vec![node.clone()]).await?.or(last);
            }
            Ok(last)
        }
    }
}

pub async fn heal(nemesis: &Nemesis<'_>, heal: &ProcessHeal, nodes: Vec<Node>) -> Result<Option<ChangeId>> {
    let action = Action::Heal(Heal::Process(heal.clone()));
    match heal {
        ProcessHeal::Resume { process } => {
            let change = begin(nemesis, action, nodes, process, &[Status::Paused]);
            send_and_end(nemesis, change, request(ProcessRequest::Resume, process), "running again").await
        }
        ProcessHeal::Restart { process } => {
            let change =
                begin(nemesis, action, nodes, process, &[Status::Down, Status::Exited, Status::PoweredOff]);
            send_and_end(nemesis, change, request(ProcessRequest::Start, process), "started").await
        }
        ProcessHeal::RestoreCpu => {
            let change = (!nodes.is_empty()).then(|| nemesis.journal.begin(Change::new(action, nodes)));
            send_and_end(nemesis, change, request(ProcessRequest::Throttle(None), &None), "at full speed")
                .await
        }
    }
}

/// Starts every process of some nodes that is not running.
pub async fn start(nemesis: &Nemesis<'_>, nodes: &[Node]) -> Result<Option<ChangeId>> {
    heal(nemesis, &ProcessHeal::Restart { process: None }, nodes.to_vec()).await
}

/// Records a `stop`, as an operator does one before a restart.
pub async fn shut_down(nemesis: &Nemesis<'_>, nodes: &[Node], process: &Option<String>) -> Result<()> {
    let action =
        Action::Inject(Fault::Process(ProcessFault::Stop { process: process.clone(), within: None }));
    if let Some(change) = begin(nemesis, action, nodes.to_vec(), process, ALIVE) {
        stop(nemesis, &change, process, STOP_TIMEOUT.duration(nemesis.workload.failover)).await?;
    }
    Ok(())
}

/// The wait between two nodes of a rolling change. A node that a fault keeps away can never agree, so under a fault a
/// short wait must do.
pub async fn settle(nemesis: &Nemesis<'_>) {
    let failover = nemesis.workload.failover;
    if nemesis.state(|state| state.faults.is_empty()) {
        nemesis.settle(failover / 2, failover * TIMEOUT_FAILOVERS + nemesis.speed_allowance()).await;
    } else {
        nemesis.sleep(failover * 2 + nemesis.start_up_allowance()).await;
    }
}

/// Records a crash, which `request` brings about.
pub async fn crash(
    nemesis: &Nemesis<'_>,
    nodes: Vec<Node>,
    process: &Option<String>,
    request: Request,
) -> Result<Option<ChangeId>> {
    let action = Action::Inject(Fault::Process(ProcessFault::Crash { process: process.clone() }));
    send_and_end(nemesis, begin(nemesis, action, nodes, process, ALIVE), request, "gone").await
}

/// Sends SIGTERM or the image's stop signal, and kills what is left after `limit`, as a service manager does.
async fn stop(
    nemesis: &Nemesis<'_>,
    change: &Change,
    process: &Option<String>,
    limit: Duration,
) -> Result<Option<ChangeId>> {
    let (journal, began) = (nemesis.journal, nemesis.journal.clock.now());
    let asked = send(nemesis, change, request(ProcessRequest::Terminate, process)).await?;
    let mut left = asked;
    while left > 0 && journal.clock.since(began) < limit && !journal.is_stopping() {
        nemesis.pause_between_polls().await;
        left = send(nemesis, change, request(ProcessRequest::Status, process)).await?;
    }
    send(nemesis, change, request(ProcessRequest::Crash, process)).await?;
    let observed = match (asked, left, duration::rounded(journal.clock.since(began))) {
        (0, ..) => without_processes(nemesis, change),
        (_, 0, took) => Ok(format!("ended in {took}")),
        (.., took) => Ok(format!("killed after {took}")),
    };
    journal.end(change, observed);
    Ok(Some(change.id))
}

/// Returns `None` for a single process of a node that is paused or down as a whole.
fn status(state: &ClusterState, node: &Node, process: &Option<String>) -> Option<Status> {
    Some(match () {
        () if process.is_some() && !state.is_running(node) => return None,
        () if state.powered_off_by(node).is_some() => Status::PoweredOff,
        () if state.has(node, &Impact::Down(process.clone())) => Status::Down,
        () if state.has(node, &Impact::Paused(process.clone())) => Status::Paused,
        () if state.exited().any(|(exited, _)| exited == node) => Status::Exited,
        () => Status::Running,
    })
}

/// Begins a change to those of `nodes` that have the process, and have it in one of the `wanted` states.
fn begin(
    nemesis: &Nemesis<'_>,
    action: Action,
    mut nodes: Vec<Node>,
    process: &Option<String>,
    wanted: &[Status],
) -> Option<Arc<Change>> {
    nodes.retain(|node| {
        let members = nemesis.workload.members.iter().filter(|member| member.name == *node);
        let mut programs = members.flat_map(|member| &member.programs);
        process.as_ref().is_none_or(|name| programs.any(|program| program.name == *name))
            && nemesis
                .state(|state| status(state, node, process))
                .is_some_and(|status| wanted.contains(&status))
    });
    (!nodes.is_empty()).then(|| nemesis.journal.begin(Change::new(action, nodes)))
}

/// Sends the one request that a change takes, and ends the change with how many processes are now in `new_state`.
async fn send_and_end(
    nemesis: &Nemesis<'_>,
    change: Option<Arc<Change>>,
    request: Request,
    new_state: &str,
) -> Result<Option<ChangeId>> {
    let Some(change) = change else { return Ok(None) };
    // A node whose processes have ended by themselves has none for a fault to hit, and none left to heal.
    let observed = match send(nemesis, &change, request).await? {
        0 if change.is_fault() => without_processes(nemesis, &change),
        1 => Ok(format!("1 process {new_state}")),
        count => Ok(format!("{count} processes {new_state}")),
    };
    nemesis.journal.end(&change, observed);
    Ok(Some(change.id))
}

/// The outcome of a fault that found no process to act on.
fn without_processes(nemesis: &Nemesis<'_>, change: &Change) -> Seen {
    let is_off = |active: &ActiveFault| active.change.by.is_some() && change.nodes.contains(&active.node);
    match change.impact() {
        Some(Impact::Down(None)) if nemesis.state(|state| state.unhealed().any(is_off)) => {
            Ok("it had been switched off, and now stays down".to_owned())
        }
        Some(Impact::Degraded) => Err("no process ran, or one was paused".to_owned()),
        _ => Err("there was no such process".to_owned()),
    }
}

fn request(request: ProcessRequest, process: &Option<String>) -> Request {
    Request::Process(request, process.clone())
}

/// Sends a request to the nodes of a change, and returns how many processes it reached.
async fn send(nemesis: &Nemesis<'_>, change: &Change, request: Request) -> Result<usize> {
    Ok(nemesis.agents.request(&change.nodes, &request).await?.iter().map(|response| response.processes).sum())
}
