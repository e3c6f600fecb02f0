//! Cuts the power of disks, wipes them, and makes their syncs hang or fail.

use anyhow::Result;

use super::process;
use crate::agent::disk::{DiskRequest, DiskResponse, Health};
use crate::agent::protocol::{ProcessRequest, Request};
use crate::fault::disk::{DiskFault, DiskHeal};
use crate::fault::{Action, Change, ChangeId, Fault, Heal, Length};
use crate::model::text::counted;
use crate::model::{Node, duration};
use crate::nemesis::context::Nemesis;

/// How many failovers the system gets to sync something.
const SYNC_TIMEOUT_FAILOVERS: u32 = 3;

/// What showed that a change landed, or why it did not.
type Seen = Result<String, String>;

pub async fn inject(nemesis: &Nemesis<'_>, fault: &DiskFault, nodes: Vec<Node>) -> Result<Option<ChangeId>> {
    // Files are taken back only from nodes that are down, and that crash is a change of its own.
    let crash = match fault {
        DiskFault::PowerLoss {} => Some(Request::CutPower),
        DiskFault::Wipe {} => Some(Request::Process(ProcessRequest::Crash, None)),
        DiskFault::StallDisk { .. } | DiskFault::FailDisk {} => None,
    };
    if let Some(request) = crash {
        process::crash(nemesis, nodes.clone(), &None, request).await?;
    }
    let change = nemesis.journal.begin(Change::new(Action::Inject(Fault::Disk(fault.clone())), nodes));
    let slow = |delay: Length| {
        Health::Slow(delay.duration(nemesis.workload.failover).div_f64(nemesis.workload.speed))
    };
    let seen = match fault {
        DiskFault::PowerLoss {} => revert(nemesis, &change.nodes, DiskRequest::LosePower).await?,
        DiskFault::Wipe {} => revert(nemesis, &change.nodes, DiskRequest::Wipe).await?,
        DiskFault::StallDisk { delay } => {
            degrade(nemesis, &change.nodes, delay.map_or(Health::Stalled, slow)).await?
        }
        DiskFault::FailDisk {} => degrade(nemesis, &change.nodes, Health::Failing).await?,
    };
    nemesis.journal.end(&change, seen);
    Ok(Some(change.id))
}

pub async fn heal(nemesis: &Nemesis<'_>, heal: &DiskHeal, nodes: Vec<Node>) -> Result<Option<ChangeId>> {
    let change = nemesis.journal.begin(Change::new(Action::Heal(Heal::Disk(heal.clone())), nodes));
    let (request, seen) = match heal {
        DiskHeal::RestoreSyncs => (DiskRequest::Set(Health::Healthy), "syncs work again"),
    };
    send(nemesis, &change.nodes, request).await?;
    nemesis.journal.end(&change, Ok(seen.to_owned()));
    Ok(Some(change.id))
}

async fn revert(nemesis: &Nemesis<'_>, nodes: &[Node], request: DiskRequest) -> Result<Seen> {
    let responses = send(nemesis, nodes, request).await?;
    Ok(match responses.iter().map(|response| response.reverted).sum() {
        _ if let Some(why) = missed(nodes, &responses) => Err(why),
        0 => Ok("everything had been synced".to_owned()),
        count => Ok(format!("{} reverted", counted(count, "file"))),
    })
}

/// The fault lands when it meets a sync of the system's own, and is in force even if none comes.
async fn degrade(nemesis: &Nemesis<'_>, nodes: &[Node], health: Health) -> Result<Seen> {
    send(nemesis, nodes, DiskRequest::Set(health)).await?;
    let (clock, limit) = (nemesis.journal.clock, nemesis.workload.failover * SYNC_TIMEOUT_FAILOVERS);
    let began = clock.now();
    loop {
        let responses = send(nemesis, nodes, DiskRequest::Count).await?;
        if let Some(why) = missed(nodes, &responses) {
            return Ok(Err(why));
        }
        if responses.iter().any(|response| response.syncs > 0) {
            return Ok(Ok("a sync was affected".to_owned()));
        }
        if clock.since(began) >= limit || nemesis.journal.is_stopping() {
            return Ok(Err(format!(
                "nothing was synced within {}",
                duration::rounded(clock.since(began).min(limit))
            )));
        }
        nemesis.pause_between_polls().await;
    }
}

async fn send(nemesis: &Nemesis<'_>, nodes: &[Node], request: DiskRequest) -> Result<Vec<DiskResponse>> {
    let responses = nemesis.agents.request(nodes, &Request::Disk(request)).await?;
    Ok(responses.into_iter().map(|response| response.disk).collect())
}

/// Why the fault missed one of `nodes`, if it did.
fn missed(nodes: &[Node], responses: &[DiskResponse]) -> Option<String> {
    nodes
        .iter()
        .zip(responses)
        .find_map(|(node, response)| Some(format!("in {node}, {}", response.missed.as_ref()?)))
}
