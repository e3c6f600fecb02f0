//! Waits, before any fault, until the cluster has elected a leader and acknowledged a write.
//!
//! A failure at this point is far more likely a mistake in the workload than a bug in the system.

use anyhow::Result;

use super::start::with_log;
use crate::client::Clients;
use crate::model::{duration, text};
use crate::nemesis::Nemesis;
use crate::observer::Observer;
use crate::runtime::Cluster;

/// Returns whether the plan can begin.
pub async fn warm_up(nemesis: &Nemesis<'_>, cluster: &Cluster, clients: &Clients) -> Result<bool> {
    let workload = nemesis.workload;
    for group in workload.group_numbers() {
        if !warm_up_group(nemesis, cluster, clients, group).await? {
            return Ok(false);
        }
    }
    nemesis.settle(workload.failover / 2, workload.ready_within).await;
    Ok(!nemesis.journal.is_stopping())
}

async fn warm_up_group(
    nemesis: &Nemesis<'_>,
    cluster: &Cluster,
    clients: &Clients,
    group: usize,
) -> Result<bool> {
    let Nemesis { workload, journal, .. } = nemesis;
    let limit = workload.ready_within;
    let of_group = workload.groups.get(group).map(|name| format!(" of group {name}")).unwrap_or_default();
    let leader = journal.wait_for(limit, |observer, now| observer.group(group).leader(now).cloned());
    let Some(leader) = leader.await else {
        if let Some((node, how)) = journal.with_observer(|observer, _| observer.first_exit()) {
            return Err(with_log(format!("no leader was elected, and on {node} {how}"), &node, cluster));
        }
        if let Some(sample) = journal.unless_stopped(clients.sample_probe(group)).await {
            let note = format!("waited {} for a first leader{of_group}; {sample}", duration::rounded(limit));
            journal.unmet(note);
        }
        return Ok(false);
    };
    let has_written = |observer: &Observer, _| {
        (!workload.has_writes() || observer.group(group).state.views.values().any(|view| view.written_at > 0))
            .then_some(())
    };
    if journal.wait_for(limit, has_written).await.is_some() || journal.is_stopping() {
        return Ok(true);
    }
    let why =
        journal.with_observer(|observer, _| observer.group(group).state.views[&leader].write_error.clone());
    let (default_why, advice) = match workload.witness {
        Some(_) => ("the witness heard nothing", "the leader posts its token to {{ witness.url }}"),
        None if workload.write.is_none() => {
            ("no reply", "the request and `ok` under [register.write] fit the program")
        }
        None => ("no reply", "the request and `ok` under [write] fit the program"),
    };
    let message = format!(
        "no write{of_group} was acknowledged within {}, though {leader} led; its last outcome was: {}",
        duration::rounded(limit),
        why.as_deref().unwrap_or(default_why)
    );
    Err(with_log(format!("{}\nSee that {advice}.", text::printable(&message)), &leader, cluster))
}
