//! Brings the pools up in their order, or says what did not come up and why.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::sync::Mutex;

use anyhow::{Error, Result, anyhow};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures_util::future::{join_all, try_join_all};
use tokio::sync::watch;

use crate::agent::disk::DiskRequest;
use crate::agent::protocol::{Answer, Request};
use crate::client::Clients;
use crate::fault::{Action, Change};
use crate::history::Completion;
use crate::journal::Journal;
use crate::model::{Node, duration, text};
use crate::runtime::Cluster;
use crate::workload::{self, Stage, Workload};

/// What a command of `prepare` may print.
const MOST_PRINTED_BYTES: usize = 16 << 20;

struct Start<'a> {
    workload: &'a Workload,
    cluster: &'a Cluster,
    journal: &'a Journal,
    /// Whether each stage is through.
    through: watch::Sender<Vec<bool>>,
    /// By position, what each node has yet to do, and why it has not.
    holdups: Mutex<BTreeMap<usize, (&'static str, String)>>,
}

/// The cluster has started when every pool is through its stage, and every candidate has answered a probe.
pub async fn start(
    workload: &Workload,
    cluster: &Cluster,
    clients: &mut Clients,
    journal: &Journal,
) -> Result<()> {
    let change = journal.begin(Change::new(Action::Start, workload.nodes()));
    let through = watch::Sender::new(vec![false; workload.stages.len()]);
    let start = Start { workload, cluster, journal, through, holdups: Mutex::default() };
    let ready = async {
        try_join_all((0..workload.stages.len()).map(|number| start.stage(number, clients))).await?;
        // Before it is ready a node may say anything, such as that it leads a cluster of one.
        clients.start_probing();
        journal.until(|observer, _| observer.silent().is_none().then_some(())).await;
        anyhow::Ok(())
    };
    let died = journal.wait_for(workload.ready_within, |observer, _| observer.first_exit());
    tokio::select! {
        ready = ready => ready.map(|()| journal.end(&change, Completion { landed: true, ..Completion::default() })),
        exit = died => Err(match exit {
            Some((node, how)) => with_log(format!("{node} did not start: {how}; check its command"), &node, cluster),
            None => start.lateness(),
        }),
    }
}

impl Start<'_> {
    async fn stage(&self, number: usize, clients: &Clients) -> Result<()> {
        let Stage { members, after, setup, ready } = &self.workload.stages[number];
        try_join_all(members.clone().map(|position| self.prepare(position))).await?;
        _ = self.through.subscribe().wait_for(|through| after.iter().all(|other| through[*other])).await;
        self.cluster.order(&self.workload.nodes()[members.clone()], &Request::Start(None)).await?;
        for step in setup {
            self.insist(members.clone(), "take its [[setup]]", step, clients).await;
        }
        let checks = ready.iter().flat_map(|ready| members.clone().map(move |position| (position, ready)));
        join_all(checks.map(|(at, ready)| self.insist(at..at + 1, "pass [ready]", ready, clients))).await;
        self.through.send_modify(|through| through[number] = true);
        Ok(())
    }

    async fn prepare(&self, position: usize) -> Result<()> {
        let (member, remote) = (&self.workload.members[position], &self.cluster.remotes[position]);
        for words in &member.prepare {
            self.hold_up(position, "finish `prepare`", format!("`{}` still runs", words[0]));
            let program = member.errand("prepare", words.clone());
            let trouble =
                match remote.ask(program, self.workload.ready_within * 2, MOST_PRINTED_BYTES).await? {
                    Answer::Printed { status: 0, .. } => continue,
                    Answer::Printed { status, stdout_base64, stderr } => {
                        let printed =
                            String::from_utf8_lossy(&BASE64_STANDARD.decode(stdout_base64)?).into_owned();
                        let words = if stderr.trim().is_empty() { printed } else { stderr };
                        format!("exited with code {status}: {}", text::excerpt(words.trim(), 600))
                    }
                    Answer::Flood => "printed too much".to_owned(),
                    Answer::Killed => "was killed".to_owned(),
                };
            return Err(anyhow!(text::printable(&format!(
                "{} was not prepared: `{}` {trouble}",
                member.name, words[0]
            ))));
        }
        if !member.prepare.is_empty() {
            remote.order(&Request::Disk(DiskRequest::Prepared)).await?;
        }
        self.holdups.lock().expect("no holder panics").remove(&position);
        Ok(())
    }

    /// Sends a request to some nodes in turn, until one takes it.
    async fn insist(
        &self,
        positions: std::ops::Range<usize>,
        task: &'static str,
        request: &workload::Request,
        clients: &Clients,
    ) {
        self.hold_up(positions.start, task, "no reply".to_owned());
        for position in positions.clone().cycle() {
            let Err(why) = clients.check(position, request).await else { break };
            self.hold_up(position, task, why);
            self.journal.clock.sleep(request.every.max(self.workload.failover / 10)).await;
        }
        self.holdups.lock().expect("no holder panics").retain(|position, _| !positions.contains(position));
    }

    fn hold_up(&self, position: usize, task: &'static str, why: String) {
        self.holdups.lock().expect("no holder panics").insert(position, (task, why));
    }

    /// Why the start has taken too long.
    fn lateness(&self) -> Error {
        let limit = duration::rounded(self.workload.ready_within);
        let held = self.holdups.lock().expect("no holder panics").pop_first();
        let held =
            held.map(|(position, (task, why))| (self.workload.members[position].name.clone(), task, why));
        let silent = self.journal.look(|observer, _| {
            let (node, view) = observer.silent()?;
            Some((node.clone(), "answer a probe", view.trouble.clone().unwrap_or("no reply".to_owned())))
        });
        let Some((mut node, task, why)) = held.or(silent) else {
            return anyhow!("the nodes were not ready within {limit}");
        };
        let speed = if self.workload.speed > 1.0 { ", or lower --speed" } else { "" };
        let advice = "`dethrone try` shows what is sent and what comes back. See that a program which is asked over the network \
                      listens on {{ node.ip }}, and that the expressions fit the reply. If it is only slow, raise `within` under [ready]";
        let message =
            format!("{node} did not {task} within {limit}: {}\n{advice}{speed}.", text::printable(&why));
        if let Some(driver) = self.workload.driver.as_ref().filter(|_| why.starts_with("the driver")) {
            node = driver.name.clone();
        }
        with_log(message, &node, self.cluster)
    }
}

pub fn with_log(mut message: String, node: &Node, cluster: &Cluster) -> Error {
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
