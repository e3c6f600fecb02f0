//! The final read, which shows whether acknowledged writes have lasted.

use std::collections::HashSet;
use std::time::Duration;

use futures_util::future::join_all;

use crate::client::Clients;
use crate::history::{Note, Remark};
use crate::journal::Journal;
use crate::model::{Node, Property, speed};
use crate::observer::Observer;
use crate::workload::Workload;

/// How often a read is tried. Each try is an operation of its own in the history.
const TRIES: u32 = 10;

/// How long the cluster gets to converge after the last heal. It outlasts a promised bound, or a cluster
/// that never does could not be shown to break it.
pub fn patience(workload: &Workload) -> Duration {
    let bound = workload.promises.bound(Property::ConvergesWithin).unwrap_or_default();
    (workload.failover * 20).max(Duration::from_secs(15)).max(bound + workload.failover * 3)
        + speed::allowance(workload.speed)
}

/// Stops the writers, then reads each group from its leader. With none, or with two, there is no final read, since
/// any one node may rightly be behind.
pub async fn read_back(workload: &Workload, clients: &mut Clients, journal: &Journal) {
    let is_led =
        |group: &usize| journal.look(|observer, now| observer.group(*group).claimants(now).count() == 1);
    let led = Vec::from_iter(workload.group_numbers().filter(is_led));
    clients.stop_writing().await;
    let groups = led.iter().filter(|_| workload.read.is_some());
    join_all(groups.map(|group| read_group(workload, clients, journal, *group))).await;
    // An election that has only just begun must not look like a cluster that died.
    let all_are_led = |observer: &Observer, now| {
        led.iter().all(|group| observer.group(*group).claimants(now).count() == 1).then_some(())
    };
    journal.wait_for(patience(workload), all_are_led).await;
}

async fn read_group(workload: &Workload, clients: &Clients, journal: &Journal, group: usize) {
    for _ in 0..TRIES {
        // The lead may have moved while the last writes were open, or since the last try.
        let leader = journal.wait_for(patience(workload), |observer, now| {
            observer.group(group).unrivalled_leader(now, workload.failover).cloned()
        });
        let Some(leader) = leader.await else { break };
        if let Some(values) = clients.read(&leader, group, true).await {
            let others =
                workload.candidates().into_iter().filter(|node| workload.reads_all && *node != leader);
            join_all(others.map(|node| read_replica(workload, clients, journal, node, group, &values))).await;
            return;
        }
        journal.clock.sleep(workload.failover).await;
    }
    journal.unmet("waited for the leader to answer the final read".to_owned());
}

/// Reads from a node that does not lead, once it has caught up or has had its time to.
async fn read_replica(
    workload: &Workload,
    clients: &Clients,
    journal: &Journal,
    node: Node,
    group: usize,
    all: &HashSet<String>,
) {
    let began = journal.clock.now();
    while !clients.read(&node, group, false).await.is_some_and(|values| all.is_subset(&values))
        && journal.clock.since(began) < patience(workload)
    {
        journal.clock.sleep(workload.failover).await;
    }
    if clients.read(&node, group, true).await.is_none() {
        let note = format!("waited for {node} to answer the final read");
        journal.note(Note::Unmet(Remark::new(vec![node], note)));
    }
}
