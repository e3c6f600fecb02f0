//! Holds or fails one system call.

use std::slice;
use std::time::Duration;

use anyhow::Result;

use super::disk;
use crate::agent::disk::{DiskRequest, TrapRequest};
use crate::fault::call::{CallFault, CallHeal, Trap};
use crate::fault::{Action, Change, ChangeId, Fault, Heal};
use crate::model::text::{counted, excerpt};
use crate::model::{Node, duration};
use crate::nemesis::context::{MOMENT_TIMEOUT, Nemesis, Victims};

/// With `each`, the other targets get a failover divided by this to make their calls.
const EACH_DIVISOR: u32 = 5;

/// Narrows `victims` to the nodes whose calls were hit.
pub async fn inject(
    nemesis: &Nemesis<'_>,
    fault: &CallFault,
    victims: &mut Victims,
) -> Result<Option<ChangeId>> {
    let (journal, failover, whole) = (nemesis.journal, nemesis.workload.failover, Fault::Call(fault.clone()));
    let (nth, within, is_for_each, decision) = match fault {
        CallFault::HoldCall { nth, within, each, .. } => {
            (nth, within, *each == Some(true), TrapRequest::Keep)
        }
        CallFault::FailCall { nth, within, .. } => (nth, within, false, TrapRequest::Fail),
    };
    let (nth, limit) = (nth.map_or(1, |nth| nth.0), within.unwrap_or(MOMENT_TIMEOUT).duration(failover));
    let mut armed = victims.sorted();
    victims.in_plan_order.clear();

    journal.observe(|observer| observer.caught.clear());
    let arming = journal.begin(Change::new(Action::Arm(whole.clone()), armed.clone()));
    send(nemesis, &armed, TrapRequest::Arm(fault.trap())).await?;
    journal.end(&arming, Ok("the trap is set".to_owned()));

    let (mut passed, mut last, mut timeout) = (0, None, (journal.clock.now(), limit));
    while !armed.is_empty()
        && let Some((node, call)) =
            next_caught(nemesis, timeout.1.saturating_sub(journal.clock.since(timeout.0))).await
    {
        let nodes = slice::from_ref(&node);
        if passed + 1 < nth {
            passed += 1;
            send(nemesis, nodes, TrapRequest::Pass).await?;
            continue;
        }
        let change = journal.begin(Change {
            ends: vec![arming.id],
            ..Change::new(Action::Fire(whole.clone()), nodes.to_vec())
        });
        send(nemesis, nodes, decision.clone()).await?;
        journal.end(&change, Ok(format!("it was {}", excerpt(&call, 200))));
        armed.retain(|other| *other != node);
        victims.in_plan_order.push(node);
        if last.replace(change.id).is_none() {
            timeout = (journal.clock.now(), failover / EACH_DIVISOR);
        }
        if !is_for_each {
            break;
        }
    }
    if armed.is_empty() {
        return Ok(last);
    }
    let mut ends = vec![arming.id];
    if last.is_none() {
        // The history must show that the plan's fault did not land.
        let miss = journal.begin(Change::new(Action::Inject(whole), armed.clone()));
        let (Trap { call, resets, .. }, within) = (fault.trap(), duration::rounded(limit));
        let calls =
            counted(passed as usize, "matching call") + if resets { " on a TCP connection" } else { "" };
        journal
            .end(&miss, Err(format!("{call} number {nth} did not come within {within}, which had {calls}")));
        ends.push(miss.id);
        last = Some(miss.id);
    }
    let disarming = journal.begin(Change { ends, ..Change::new(Action::Disarm, armed) });
    send(nemesis, &disarming.nodes, TrapRequest::Disarm).await?;
    journal.end(&disarming, Ok("the trap is gone".to_owned()));
    Ok(last)
}

pub async fn heal(nemesis: &Nemesis<'_>, nodes: Vec<Node>) -> Result<Option<ChangeId>> {
    let change = nemesis.journal.begin(Change::new(Action::Heal(Heal::Call(CallHeal::Release)), nodes));
    send(nemesis, &change.nodes, TrapRequest::Release).await?;
    nemesis.journal.end(&change, Ok("no call is held".to_owned()));
    Ok(Some(change.id))
}

async fn next_caught(nemesis: &Nemesis<'_>, limit: Duration) -> Option<(Node, String)> {
    let caught = nemesis.journal.wait_for(limit, |observer, _| observer.caught.front().cloned()).await?;
    nemesis.journal.observe(|observer| _ = observer.caught.pop_front());
    Some(caught)
}

async fn send(nemesis: &Nemesis<'_>, nodes: &[Node], request: TrapRequest) -> Result<()> {
    disk::send(nemesis, nodes, DiskRequest::Trap(request)).await.map(drop)
}
