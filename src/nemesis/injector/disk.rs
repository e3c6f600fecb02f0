//! Cuts the power of disks, wipes them, fills them, damages their files, and makes their syncs hang or fail.

use anyhow::Result;
use futures_util::future::try_join_all;
use rand::RngExt;

use super::{Seen, process};
use crate::agent::disk::{DiskRequest, DiskResponse, Health};
use crate::agent::protocol::{ProcessRequest, Request};
use crate::fault::disk::{Damage, DiskFault, DiskHeal};
use crate::fault::{Action, Change, ChangeId, Fault, FaultKind, Heal, Length};
use crate::model::text::{counted, excerpt};
use crate::model::{Node, duration};
use crate::nemesis::context::Nemesis;

/// How many failovers the system gets to write or sync something.
const SYNC_TIMEOUT_FAILOVERS: u32 = 3;

/// Each node's file is damaged in a change of its own, since that excuses the node only if it lands there.
pub async fn inject(
    nemesis: &mut Nemesis<'_>,
    fault: &DiskFault,
    nodes: Vec<Node>,
) -> Result<Option<ChangeId>> {
    let DiskFault::CorruptFile { file, how } = fault else {
        return inject_at_once(nemesis, fault, nodes).await;
    };
    if *how == Some(Damage::OlderCopy) {
        send(nemesis, &nodes, DiskRequest::TakeCopies(file.clone())).await?;
        nemesis.sleep(nemesis.workload.failover).await;
    }
    process::crash(nemesis, nodes.clone(), &None, Request::Process(ProcessRequest::Crash, None)).await?;
    let mut last = None;
    for node in &nodes {
        last = inject_at_once(nemesis, fault, vec![node.clone()]).await?;
    }
    process::start(nemesis, &nodes).await?;
    Ok(last)
}

async fn inject_at_once(
    nemesis: &mut Nemesis<'_>,
    fault: &DiskFault,
    nodes: Vec<Node>,
) -> Result<Option<ChangeId>> {
    // Files are taken back only from nodes that are down, and that crash is a change of its own.
    let crash = match fault {
        DiskFault::PowerLoss { .. } => Some(Request::CutPower),
        DiskFault::Wipe {} => Some(Request::Process(ProcessRequest::Crash, None)),
        // `inject` has crashed all of its nodes together.
        DiskFault::CorruptFile { .. } => None,
        DiskFault::StallDisk { .. } | DiskFault::FailDisk {} | DiskFault::FillDisk { .. } => None,
    };
    if let Some(request) = crash {
        process::crash(nemesis, nodes.clone(), &None, request).await?;
    }
    let change = nemesis.journal.begin(Change::new(Action::Inject(Fault::Disk(fault.clone())), nodes));
    let workload = nemesis.workload;
    let slow = |delay: Length| Health::Slow(delay.duration(workload.failover).div_f64(workload.speed));
    let seen = match fault {
        DiskFault::PowerLoss { torn } => {
            let mut request = || DiskRequest::LosePower {
                tear_seed: (*torn == Some(true)).then(|| nemesis.random.random()),
            };
            let requests = Vec::from_iter(change.nodes.iter().map(|_| request()));
            reverted(&change.nodes, &send_each(nemesis, &change.nodes, requests).await?)
        }
        DiskFault::Wipe {} => {
            reverted(&change.nodes, &send(nemesis, &change.nodes, DiskRequest::Wipe).await?)
        }
        DiskFault::FillDisk { file } => fill(nemesis, &change.nodes, file).await?,
        DiskFault::CorruptFile { file, how } => {
            corrupt(nemesis, &change.nodes, file, how.unwrap_or_default()).await?
        }
        DiskFault::StallDisk { delay } => {
            degrade(nemesis, &change.nodes, delay.map_or(Health::Stalled, slow)).await?
        }
        DiskFault::FailDisk {} => degrade(nemesis, &change.nodes, Health::Failing).await?,
    };
    nemesis.journal.end(&change, seen);
    Ok(Some(change.id))
}

pub async fn heal(nemesis: &Nemesis<'_>, heal: &DiskHeal, nodes: Vec<Node>) -> Result<Option<ChangeId>> {
    if *heal == DiskHeal::FreeSpace {
        let counts = send(nemesis, &nodes, DiskRequest::Count).await?;
        nemesis.note_late_landings("a write failed later on", |active| {
            active.fault.kind() == FaultKind::DiskFull
                && nodes
                    .iter()
                    .zip(&counts)
                    .any(|(node, count)| *node == active.node && count.refused_writes > 0)
        });
    }
    let change = nemesis.journal.begin(Change::new(Action::Heal(Heal::Disk(heal.clone())), nodes));
    let (request, seen) = match heal {
        DiskHeal::RestoreSyncs => (DiskRequest::Set(Health::Healthy), "syncs work again"),
        DiskHeal::FreeSpace => (DiskRequest::FreeSpace, "writes work again"),
        DiskHeal::RepairFiles => {
            (DiskRequest::Repair, "no node had stopped on a damaged file, so none was put back")
        }
    };
    let repaired = send(nemesis, &change.nodes, request).await?.iter().any(|response| response.reverted > 0);
    let seen = if repaired { "the node had stopped, and got its file back" } else { seen };
    nemesis.journal.end(&change, Ok(seen.to_owned()));
    Ok(Some(change.id))
}

pub fn reverted(nodes: &[Node], responses: &[DiskResponse]) -> Seen {
    if let Some(why) = missed(nodes, responses) {
        return Err(why);
    }
    let sum = |count: fn(&DiskResponse) -> usize| responses.iter().map(count).sum();
    match (sum(|response| response.reverted), sum(|response| response.torn)) {
        (0, 0) => Ok("everything had been synced".to_owned()),
        (count, 0) => Ok(format!("{} reverted", counted(count, "file"))),
        (_, torn) => Ok(format!("{} torn", counted(torn, "file"))),
    }
}

async fn corrupt(
    nemesis: &mut Nemesis<'_>,
    nodes: &[Node],
    file: &Option<String>,
    how: Damage,
) -> Result<Seen> {
    let request = DiskRequest::Corrupt { file: file.clone(), how, seed: nemesis.random.random() };
    let damage = send(nemesis, nodes, request).await?.into_iter().find_map(|response| response.damage);
    let which =
        file.as_ref().map_or("that the programs wrote".to_owned(), |file| format!("that matches `{file}`"));
    let lack = if how == Damage::OlderCopy { "changed within a failover" } else { "holds any data" };
    Ok(damage.map(|what| excerpt(&what, 200)).ok_or_else(|| format!("no file {which} {lack}")))
}

/// The fault lands when it meets a write of the system's own, and is in force even if none comes.
async fn fill(nemesis: &Nemesis<'_>, nodes: &[Node], file: &Option<String>) -> Result<Seen> {
    send(nemesis, nodes, DiskRequest::Fill(file.clone())).await?;
    let refused = |responses: &[DiskResponse]| {
        responses.iter().any(|response| response.refused_writes > 0).then(|| Ok("a write failed".to_owned()))
    };
    await_effect(nemesis, nodes, "written to a file", refused).await
}

/// The fault lands when it meets a sync of the system's own, and is in force even if none comes.
async fn degrade(nemesis: &Nemesis<'_>, nodes: &[Node], health: Health) -> Result<Seen> {
    send(nemesis, nodes, DiskRequest::Set(health)).await?;
    let affected = |responses: &[DiskResponse]| {
        let has_met_sync = responses.iter().any(|response| response.syncs > 0);
        missed(nodes, responses).map(Err).or(has_met_sync.then(|| Ok("a sync was affected".to_owned())))
    };
    await_effect(nemesis, nodes, "synced", affected).await
}

/// Asks for the nodes' counts until `outcome` finds one in them. `awaited` is what the fault needs to have been done.
async fn await_effect(
    nemesis: &Nemesis<'_>,
    nodes: &[Node],
    awaited: &str,
    outcome: impl Fn(&[DiskResponse]) -> Option<Seen>,
) -> Result<Seen> {
    let (clock, limit) = (nemesis.journal.clock, nemesis.workload.failover * SYNC_TIMEOUT_FAILOVERS);
    let began = clock.now();
    loop {
        if let Some(seen) = outcome(&send(nemesis, nodes, DiskRequest::Count).await?) {
            return Ok(seen);
        }
        if clock.since(began) >= limit || nemesis.journal.is_stopping() {
            return Ok(Err(format!(
                "nothing was {awaited} within {}",
                duration::rounded(clock.since(began).min(limit))
            )));
        }
        nemesis.pause_between_polls().await;
    }
}

/// Sends each node a request of its own, all at once.
async fn send_each(
    nemesis: &Nemesis<'_>,
    nodes: &[Node],
    requests: Vec<DiskRequest>,
) -> Result<Vec<DiskResponse>> {
    let sent = nodes.chunks(1).zip(requests).map(|(node, request)| send(nemesis, node, request));
    Ok(try_join_all(sent).await?.into_iter().flatten().collect())
}

pub async fn send(nemesis: &Nemesis<'_>, nodes: &[Node], request: DiskRequest) -> Result<Vec<DiskResponse>> {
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
