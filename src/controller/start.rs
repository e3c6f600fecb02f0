//! Starts the nodes' programs and waits until the cluster works, or says what does not and why.

use std::fmt::Write;
use std::sync::Mutex;

use anyhow::{Error, Result, anyhow};
use futures_util::future::join_all;

use crate::agent::protocol::Order;
use crate::client::Clients;
use crate::cluster::Cluster;
use crate::history::{Action, Detail, Phase};
use crate::journal::Journal;
use crate::model::{Node, duration, text};
use crate::nemesis::Nemesis;
use crate::observer::Observer;
use crate::workload::Workload;

/// A node is ready when it has passed its pool's readiness check, if any, and a candidate has answered a probe.
pub async fn start(
    workload: &Workload,
    cluster: &Cluster,
    clients: &mut Clients,
    journal: &Journal,
) -> Result<()> {
    let nodes = workload.nodes();
    let detail = Detail { nodes: nodes.clone(), ..Detail::default() };
    journal.record(Phase::Invoke, Action::Start, detail.clone());
    cluster.order(&nodes, &Order::Start(None)).await?;

    let unready = Mutex::new(vec![Some("no reply".to_owned()); nodes.len()]);
    let check = async |clients: &Clients, position: usize| loop {
        let trouble = clients.check_ready(position).await.err();
        let passed = trouble.is_none();
        unready.lock().expect("no holder panics")[position] = trouble;
        if passed {
            return;
        }
        journal.clock.sleep(workload.probe.every).await;
    };
    let ready = async {
        join_all((0..nodes.len()).map(|position| check(clients, position))).await;
        // Before it is ready a node may say anything, such as that it leads a cluster of one.
        clients.start_probing();
        journal
            .until(|observer, _| observer.views.values().all(|view| view.has_answered()).then_some(()))
            .await;
    };
    let died = journal.wait_for(workload.ready_within, |observer, _| observer.exited.clone().pop_first());
    let exit = tokio::select! {
        () = ready => {
            journal.record(Phase::Ok, Action::Start, detail);
            return Ok(());
        }
        exit = died => exit,
    };
    if let Some((node, how)) = exit {
        return Err(with_log(format!("{node} did not start: {how}; check its command"), &node, cluster));
    }
    let limit = duration::rounded(workload.ready_within);
    let unready = unready.into_inner().expect("no holder panics");
    let failed_check =
        nodes.iter().zip(unready).find_map(|(node, why)| Some((node.clone(), "pass [ready]", why?)));
    let silent = journal.look(|observer, _| {
        let (node, view) = observer.views.iter().find(|(_, view)| !view.has_answered())?;
        Some((node.clone(), "answer a probe", view.trouble.clone().unwrap_or("no reply".to_owned())))
    });
    let (node, task, why) =
        failed_check.or(silent).ok_or_else(|| anyhow!("the nodes were not ready within {limit}"))?;
    let speed = if workload.speed > 1.0 { ", or lower --speed" } else { "" };
    let advice = "See that the program listens on {{ node.ip }} at the URL's port, and that the expressions fit its \
                  reply. If it is only slow, raise `within` under [ready]";
    Err(with_log(
        format!("{node} did not {task} within {limit}: {}\n{advice}{speed}.", text::printable(&why)),
        &node,
        cluster,
    ))
}

/// Lets the undisturbed cluster elect a leader and take writes. Says whether the plan can begin.
///
/// What does not work before any fault is far more likely a mistake in the workload than a finding.
pub async fn warm_up(nemesis: &Nemesis<'_>, cluster: &Cluster) -> Result<bool> {
    let Nemesis { workload, journal, clients, .. } = nemesis;
    let limit = workload.ready_within;
    let Some(leader) = journal.wait_for(limit, |observer, now| observer.leader(now).cloned()).await else {
        if let Some((node, how)) = journal.look(|observer, _| observer.exited.clone().pop_first()) {
            return Err(with_log(format!("no leader was elected, and on {node} {how}"), &node, cluster));
        }
        if let Some(sample) = journal.unless_stopped(clients.sample_probe()).await {
            let note = format!("waited {} for a first leader; {sample}", duration::rounded(limit));
            journal.note(Action::Unmet, Vec::new(), note);
        }
        return Ok(false);
    };
    let works =
        |observer: &Observer, _| (workload.write.is_none() || observer.counts.acknowledged > 0).then_some(());
    if journal.wait_for(limit, works).await.is_none() && !journal.is_stopping() {
        let why = journal
            .look(|observer, _| observer.views[&leader].write_trouble.clone())
            .unwrap_or("no reply".to_owned());
        let message = format!(
            "no write was acknowledged within {}, though {leader} led; its last outcome was: {}\n\
             See that the URL, the body and `ok` under [write] fit the program.",
            duration::rounded(limit),
            text::printable(&why)
        );
        return Err(with_log(message, &leader, cluster));
    }
    nemesis.settle(workload.failover / 2, limit).await;
    Ok(!journal.is_stopping())
}

fn with_log(mut message: String, node: &Node, cluster: &Cluster) -> Error {
    let lines = cluster.last_lines(node);
    let _ = match lines.is_empty() {
        true => write!(message, "\n{node} has printed nothing."),
        false => write!(message, "\nThe last lines from {node}:"),
    };
    for line in lines {
        let _ = write!(message, "\n  | {}", text::printable(&text::excerpt(&line, 400)));
    }
    anyhow!(message)
}
