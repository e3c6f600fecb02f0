//! Adds and removes members by the workload's own commands.
//!
//! A command that fails may still have taken effect. Both memberships then stay possible until a full heal, which
//! adds the node again. If that wipes it, it is first removed for certain.

use std::slice;

use anyhow::{Result, anyhow};

use super::{Seen, command, disk, machine, process};
use crate::agent::disk::DiskRequest;
use crate::agent::protocol::{ProcessRequest, Request};
use crate::fault::membership::MembershipFault;
use crate::fault::{Action, Change, ChangeId, Fault, Membership};
use crate::model::Node;
use crate::nemesis::context::{Nemesis, Victims};
use crate::workload::{Command, MemberCommands};

/// One try of a command may take this part of its timeout, so that one that hangs on an old leader leaves time for more.
const TRY_PARTS: u32 = 3;

pub async fn inject(
    nemesis: &Nemesis<'_>,
    fault: &MembershipFault,
    victims: &Victims,
) -> Result<Option<ChangeId>> {
    let (mut last, is_addition) = (None, matches!(fault, MembershipFault::AddMember { .. }));
    for node in &victims.in_plan_order {
        // While one change is in doubt, nobody knows which members another would leave.
        let is_possible = nemesis.state(|state| match &state.memberships[..] {
            [_] if is_addition => state.removed().contains(node),
            [only] => only.members.contains(node) && only.members.len() > 1,
            _ => false,
        });
        if !is_possible {
            continue;
        }
        let action = Action::Inject(Fault::Membership(fault.clone()));
        let change = nemesis.journal.begin(Change::new(action, vec![node.clone()]));
        let seen = if is_addition {
            add(nemesis, node, victims).await?
        } else {
            remove(nemesis, node, victims).await?
        };
        nemesis.journal.end(&change, seen);
        last = Some(change.id);
    }
    Ok(last)
}

/// Makes every candidate a member again.
pub async fn restore(nemesis: &Nemesis<'_>) -> Result<()> {
    let (mut nodes, anywhere) = (nemesis.state(|state| state.removed()), Victims::default());
    let is_in_doubt = |node: &Node| nemesis.state(|state| state.may_be_member(node));
    nodes.sort_by_key(|node| !is_in_doubt(node));
    for node in nodes.iter().take_while(|_| !nemesis.journal.is_stopping()) {
        let must_remove = commands(nemesis).wipes && is_in_doubt(node);
        if (must_remove && remove(nemesis, node, &anywhere).await?.is_err())
            || add(nemesis, node, &anywhere).await?.is_err()
        {
            break;
        }
    }
    Ok(())
}

fn commands<'a>(nemesis: &Nemesis<'a>) -> &'a MemberCommands {
    nemesis.workload.member_commands.as_ref().expect("the plan is valid")
}

async fn remove(nemesis: &Nemesis<'_>, node: &Node, victims: &Victims) -> Result<Seen> {
    let mut removed = nemesis.state(|state| state.removed());
    removed.extend((!removed.contains(node)).then(|| node.clone()));
    reconfigure(nemesis, &commands(nemesis).remove, node, &removed, victims).await
}

async fn add(nemesis: &Nemesis<'_>, node: &Node, victims: &Victims) -> Result<Seen> {
    let (nodes, wipes) = (slice::from_ref(node), commands(nemesis).wipes);
    let mut removed = nemesis.state(|state| state.removed());
    removed.retain(|other| other != node);
    if wipes {
        // Many programs exit once they have been removed, and a crash would then count as a fault that missed.
        let status = nemesis.agents.request(nodes, &Request::Process(ProcessRequest::Status, None)).await?;
        if status[0].processes > 0 || nemesis.state(|state| state.exited().all(|(exited, _)| exited != node))
        {
            process::crash(nemesis, nodes.to_vec(), &None, Request::Process(ProcessRequest::Crash, None))
                .await?;
        }
        // This is no `wipe` of the plan, after which a node need not come back.
        let change = nemesis.journal.begin(Change::new(Action::Replace, nodes.to_vec()));
        let wiped = disk::reverted(nodes, &disk::send(nemesis, nodes, DiskRequest::Wipe).await?);
        nemesis.journal.end(&change, wiped.clone().map(|_| "the disk is as it was installed".to_owned()));
        if wiped.is_err() {
            return Ok(wiped);
        }
        let mut situation = machine::situation(nemesis);
        situation.joined.insert(node.clone());
        situation.removed.remove(node);
        machine::configure(nemesis, node, situation).await?;
    } else {
        process::start(nemesis, nodes).await?;
    }
    let seen = reconfigure(nemesis, &commands(nemesis).add, node, &removed, victims).await?;
    if seen.is_ok() {
        process::start(nemesis, nodes).await?;
    }
    Ok(seen)
}

/// Runs a command on `node`'s behalf until it succeeds, and records the membership without `removed` that it brings about.
async fn reconfigure(
    nemesis: &Nemesis<'_>,
    command: &Command,
    node: &Node,
    removed: &[Node],
    victims: &Victims,
) -> Result<Seen> {
    let (workload, journal) = (nemesis.workload, nemesis.journal);
    let members = workload.nodes_where(|member| member.is_candidate && !removed.contains(&member.name));
    let membership = Membership { members: members.clone(), quorum: workload.quorum_without(removed)? };
    let (mut change, began) = (None, journal.clock.now());
    let mut seen = Err("no node was there to run the command".to_owned());
    while seen.is_err() && journal.clock.since(began) < command.timeout && !journal.is_stopping() {
        let runner = journal.with_observer(|observer, now| {
            let runner = victims.peers.first().or(observer.group(victims.group).leader(now));
            runner.filter(|runner| observer.state.is_running(runner)).cloned()
        });
        if let Some(runner) = runner {
            let program = command.program(workload, &runner, node, &members, victims.group);
            let program = program.map_err(|why| anyhow!("[members]: {why}"))?;
            let action = Action::Reconfigure(membership.clone());
            change.get_or_insert_with(|| journal.begin(Change::new(action, vec![node.clone()])));
            let running = command::start(nemesis, &runner, program, command.timeout / TRY_PARTS).await?;
            seen = command::wait_for(nemesis, &running).await?;
            seen = seen.map(|how| format!("on {runner}, {how}")).map_err(|how| format!("on {runner}, {how}"));
        }
        if seen.is_err() {
            nemesis.sleep(workload.failover / 2).await;
        }
    }
    change.inspect(|change| journal.end(change, seen.clone()));
    Ok(seen)
}
