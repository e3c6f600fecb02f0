//! Runs the workload's own commands in the nodes.

use std::slice;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rand::seq::IndexedRandom;

use super::Seen;
use crate::agent::protocol::{ProcessRequest, Request, Response};
use crate::fault::command::{self, CommandFault, CommandHeal};
use crate::fault::{Action, Change, ChangeId, Fault, Heal};
use crate::model::{Node, duration};
use crate::nemesis::context::{Nemesis, RunningCommand, Victims};
use crate::workload::Program;

/// Runs a command in each node that runs. It lands when it exits with 0. If the plan does not wait for it, it lands
/// when it has started.
pub async fn inject(
    nemesis: &mut Nemesis<'_>,
    fault: &CommandFault,
    victims: &Victims,
) -> Result<Option<ChangeId>> {
    let (CommandFault::Command { command: wanted, to, wait }, workload) = (fault, nemesis.workload);
    let choices = Vec::from_iter(
        workload.commands.iter().filter(|(name, _)| *name == wanted || wanted == command::ANY),
    );
    let mut last = None;
    for node in &victims.in_plan_order {
        // Each command gets its turn before any is run again.
        let turns = |name: &String| nemesis.command_turns.get(name).copied().unwrap_or_default();
        let fewest = choices.iter().map(|(name, _)| turns(name)).min();
        let due = Vec::from_iter(choices.iter().filter(|(name, _)| Some(turns(name)) == fewest));
        let (name, command) = **due.choose(&mut nemesis.random).expect("the plan is valid");
        *nemesis.command_turns.entry(name.clone()).or_default() += 1;
        let subject = victims.peers.choose(&mut nemesis.random).unwrap_or(node);
        if !nemesis.state(|state| state.is_running(node)) {
            continue;
        }
        let members = nemesis.state(|state| state.members());
        let program = command
            .program(workload, node, subject, &members, victims.group)
            .map_err(|why| anyhow!("[command.{name}]: {why}"))?;
        let chosen =
            Fault::Command(CommandFault::Command { command: name.clone(), to: to.clone(), wait: *wait });
        let change = Change::new(Action::Inject(chosen), vec![node.clone()]);
        let change = nemesis.journal.begin(Change {
            subject: Some(subject.clone()),
            removes: command.removes,
            ..change
        });
        let running = start(nemesis, node, program, command.timeout).await?;
        let seen = if *wait == Some(false) {
            nemesis.commands.push(running);
            Ok("started".to_owned())
        } else {
            wait_for(nemesis, &running).await?
        };
        nemesis.journal.end(&change, seen);
        last = Some(change.id);
    }
    Ok(last)
}

/// Waits for the commands that the plan did not wait for. Until then the cluster does not count as healed.
pub async fn finish(nemesis: &mut Nemesis<'_>) -> Result<Option<ChangeId>> {
    let commands = std::mem::take(&mut nemesis.commands);
    let nodes = commands.iter().map(|command| command.node.clone()).collect();
    let change = nemesis.journal.begin(Change::new(Action::Heal(Heal::Command(CommandHeal::Finish)), nodes));
    let mut endings = Vec::new();
    for command in &commands {
        endings.push(wait_for(nemesis, command).await?.unwrap_or_else(|how| how));
    }
    nemesis.journal.end(&change, Ok(endings.join("; ")));
    Ok(Some(change.id))
}

pub async fn start(
    nemesis: &Nemesis<'_>,
    node: &Node,
    program: Program,
    timeout: Duration,
) -> Result<RunningCommand> {
    let (name, began) = (program.name.clone(), nemesis.journal.clock.now());
    send(nemesis, node, Request::Run(program)).await?;
    Ok(RunningCommand { node: node.clone(), program: name, began, timeout })
}

/// Waits until a command has ended, and kills it at its timeout.
pub async fn wait_for(nemesis: &Nemesis<'_>, command: &RunningCommand) -> Result<Seen> {
    let program = Some(command.program.clone());
    loop {
        let response =
            send(nemesis, &command.node, Request::Process(ProcessRequest::Status, program.clone())).await?;
        let took = nemesis.journal.clock.since(command.began);
        match response.exit {
            Some(Ok(())) => return Ok(Ok(format!("it succeeded within {}", duration::rounded(took)))),
            Some(Err(how)) => return Ok(Err(format!("it {how}; its output is in the node's log"))),
            None if response.processes == 0 => return Ok(Err("it was killed with its node".to_owned())),
            None if took > command.timeout || nemesis.journal.is_stopping() => {
                send(nemesis, &command.node, Request::Process(ProcessRequest::Crash, program)).await?;
                return Ok(Err(format!("it was killed after {}", duration::rounded(took))));
            }
            None => nemesis.pause_between_polls().await,
        }
    }
}

async fn send(nemesis: &Nemesis<'_>, node: &Node, request: Request) -> Result<Response> {
    Ok(nemesis.agents.request(slice::from_ref(node), &request).await?.remove(0))
}
