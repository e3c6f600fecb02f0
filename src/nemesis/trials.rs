//! Fails the leader again and again, from a settled cluster each time, and marks each trial in the history.

use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use serde::{Deserialize, Serialize};

use super::executor::{Nemesis, PATIENCE_FAILOVERS};
use super::faults::{Disturbance, Faults, Mending};
use crate::fault::network::{Cut, Degradation, Effect};
use crate::history::{Action, Detail, Phase, TrialMark};
use crate::model::{Node, duration};
use crate::observer::Observer;
use crate::plan::schedule::{self, Purpose};
use crate::plan::steps::{DiskFault, NetworkFault, Shape};

/// A cluster begins no trial after so many failovers, which keeps its history small and its data young.
const LIFE_FAILOVERS: u32 = 40;

/// The most writes that wait at a new leader for it to take one.
const OPEN_WRITES: usize = 8;

/// What happens to the leader in a trial.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum TrialFault {
    /// Kill its processes
    Crash,
    /// Freeze them
    Pause,
    /// Cut it from every other node
    Isolate,
    /// Leave it alone, and count needless elections
    None,
}

/// How each trial is held.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TrialSpec {
    pub fault: TrialFault,
    /// How long a failover may take, or with no blow, how long a trial lasts.
    pub limit: Duration,
    /// These three are of every link between nodes.
    pub delay: Duration,
    pub jitter: Duration,
    pub loss: f64,
    /// What is added to every sync.
    pub sync: Duration,
    /// Whether the clients write only to see that a leader takes writes.
    pub is_idle: bool,
    pub resolution: Option<Duration>,
}

impl TrialSpec {
    /// Gives the links and the disks of `nodes` the conditions of the trials. Says whether there were any.
    pub async fn impose(&self, faults: &mut Faults<'_>, nodes: Vec<Node>) -> Result<bool> {
        let Self { delay, jitter, loss, sync, .. } = *self;
        let how = Degradation { delay, jitter, loss, ..Degradation::default() };
        if !sync.is_zero() {
            faults.harm_disks(nodes.clone(), DiskFault::Stall { delay: Some(sync) }).await?;
        }
        if how != Degradation::default() {
            disturb(faults, nodes, Effect::Degrade(how)).await;
        }
        Ok(how != Degradation::default() || !sync.is_zero())
    }
}

/// Does something to every link of `nodes`.
async fn disturb(faults: &mut Faults<'_>, nodes: Vec<Node>, effect: Effect) -> Option<Disturbance> {
    let fault = NetworkFault { shape: Shape::Isolate, ports: Vec::new(), effect };
    faults.disturb(&fault, nodes, &[], &mut schedule::random(0, Purpose::Targets)).await
}

impl Nemesis<'_> {
    /// Holds up to `count` trials, in which the groups take turns. It stops where the cluster does not settle, since a
    /// fresh one is sooner to be had.
    pub async fn hold_trials(&mut self, protocol: &TrialSpec, count: usize, seed: u64) -> Result<()> {
        let (clock, groups) = (self.journal.clock, self.workload.group_numbers().len());
        let (began, mut random) = (clock.now(), schedule::random(seed, Purpose::Targets));
        for turn in (seed as usize % groups..).take(count) {
            let goes_on = match protocol.fault {
                TrialFault::None => self.watch(protocol, turn % groups).await,
                _ => self.depose(protocol, turn % groups, &mut random).await?,
            };
            if !goes_on || clock.since(began) > self.workload.failover * LIFE_FAILOVERS {
                break;
            }
        }
        Ok(())
    }

    /// It does not wait for the cluster to settle, or the restless stretches would go uncounted.
    async fn watch(&self, protocol: &TrialSpec, group: usize) -> bool {
        let since = self.journal.clock.now();
        self.sleep(protocol.limit).await;
        self.mark_trial(since, None, group, TrialMark::default())
    }

    /// One trial. Says whether another can follow.
    async fn depose(&mut self, protocol: &TrialSpec, group: usize, random: &mut ChaCha8Rng) -> Result<bool> {
        let (journal, failover) = (self.journal, self.workload.failover);
        let patience = protocol.limit + failover * PATIENCE_FAILOVERS;
        let what =
            format!("one leader{} to last a moment, with every other node saying no", self.taking_writes());
        let Some(old) = self.expect(&what, patience, self.steady_leader(group, random)).await else {
            return Ok(false);
        };

        let (since, nodes, mut cut) = (journal.clock.now(), vec![old.clone()], None);
        self.clients.hasten(Some((group, since)));
        self.faults.network().start_meter();
        match protocol.fault {
            TrialFault::Crash => _ = self.faults.crash(nodes, None).await?,
            TrialFault::Pause => _ = self.faults.pause(nodes, None).await?,
            TrialFault::Isolate | TrialFault::None => {
                cut = disturb(&mut self.faults, nodes, Effect::Cut(Cut::Drop)).await
            }
        }
        let left = || protocol.limit.saturating_sub(journal.clock.since(since));
        let served =
            journal.unless_stopped(journal.clock.within(left(), self.serve(group, Some(&old)))).await;
        // An agreement that begins just within the limit shows only with the answers after its stretch.
        let agreed = journal.wait_for(left() + failover / 4 + self.workload.silence(), |observer, now| {
            Some(observer.group(group).agreement(now, since, failover / 4, Some(&old))?.2)
        });
        let agreed = agreed.await;
        self.clients.hasten(None);
        let stretch = agreed.map_or(protocol.limit, |agreed| Duration::from_nanos(agreed - since));
        let (packets, peak) = self.faults.network().read_meter(stretch);
        let mark = TrialMark { agreed, packets, peak, ..TrialMark::default() };
        if !self.mark_trial(since, Some(old), group, mark) || agreed.and(served.flatten()).is_none() {
            return Ok(false);
        }

        if let Some(cut) = cut {
            self.faults.mend(Mending::One(cut)).await?;
        }
        self.faults.revive(&self.workload.nodes()).await?;
        Ok(true)
    }

    /// Waits for a settled cluster, and then for a random time, so that the blow falls anywhere between two heartbeats.
    async fn steady_leader(&self, group: usize, random: &mut ChaCha8Rng) -> Node {
        let (journal, failover) = (self.journal, self.workload.failover);
        let agreed = |since, stretch| {
            move |observer: &Observer, now| {
                let mut leaders = observer.groups().map(|group| group.agreed_leader(now, since, stretch));
                leaders.all(|leader| leader.is_some()).then(|| observer.group(group).leader(now).cloned())?
            }
        };
        loop {
            self.serve(group, None).await;
            let since = journal.clock.now();
            journal.until(agreed(since, failover / 2)).await;
            journal.clock.sleep(failover.mul_f64(random.random())).await;
            // The last answers may be a whole pause old.
            let asked = journal.clock.now();
            self.clients.hasten(Some((group, asked)));
            let answered = |observer: &Observer, _| {
                observer.group(group).group.views.values().all(|view| view.asked >= asked).then_some(())
            };
            journal.clock.within(failover, journal.until(answered)).await;
            match journal.look(agreed(since, failover / 2)) {
                Some(leader) => return leader,
                None => self.clients.hasten(None),
            }
        }
    }

    /// Waits until another node than `old` leads and has taken a write. It is offered one as often as it is probed.
    async fn serve(&self, group: usize, old: Option<&Node>) {
        let (journal, since) = (self.journal, self.journal.clock.now());
        let claimant = |observer: &Observer, now| {
            let claimants = observer.group(group).claimants(now).filter(|(node, _)| Some(*node) != old);
            claimants.max_by_key(|(_, view)| view.reign_since).map(|(node, _)| node.clone())
        };
        journal.until(claimant).await;
        let written = journal.until(|observer, _| {
            let mut views = observer.group(group).group.views.iter();
            views.any(|(node, view)| Some(node) != old && self.has_written(view, since)).then_some(())
        });
        let offering = async {
            let mut open = FuturesUnordered::new();
            loop {
                open.push(self.clients.offer_write(journal.until(claimant).await, group));
                if open.len() == OPEN_WRITES {
                    open.next().await;
                }
                journal.clock.sleep(self.clients.probe_pause(group)).await;
            }
        };
        tokio::select! {
            biased;
            () = written => {}
            () = offering => {}
        }
    }

    /// Records the end of a trial, unless the run was stopped in it. Says whether it did.
    fn mark_trial(&self, since: u64, old: Option<Node>, group: usize, mark: TrialMark) -> bool {
        let trial = Some(TrialMark { group: self.workload.groups.get(group).cloned(), ..mark });
        let note = Some(format!("a trial of {}", duration::rounded(self.journal.clock.since(since))));
        let detail =
            Detail { nodes: Vec::from_iter(old), since: Some(since), trial, note, ..Detail::default() };
        let is_whole = !self.journal.is_stopping();
        if is_whole {
            self.journal.record(Phase::Info, Action::Trial, detail);
        }
        is_whole
    }
}
