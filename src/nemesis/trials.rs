//! Fails the leader again and again, from a settled cluster each time, and marks each trial in the history.

use std::time::Duration;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde::{Deserialize, Serialize};

use super::context::{Nemesis, Scope, TIMEOUT_FAILOVERS, Victims};
use crate::client::Clients;
use crate::fault::disk::DiskFault;
use crate::fault::network::{CutOptions, NetworkFault, SlowOptions};
use crate::fault::process::ProcessFault;
use crate::fault::{Fault, Heal, Length, Share};
use crate::history::{Note, TrialEnd, TrialMark};
use crate::model::{Node, duration};
use crate::network::Network;
use crate::observer::Observer;

/// A cluster begins no trial after so many failovers, which keeps its history and its data small.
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

/// The conditions of each trial.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct TrialSpec {
    pub fault: TrialFault,
    /// How long a failover may take, or with no fault, how long a trial lasts.
    pub limit: Duration,
    /// `delay`, `jitter` and `loss` apply to every link between nodes.
    pub delay: Duration,
    pub jitter: Duration,
    pub loss: f64,
    /// What is added to every sync.
    pub sync: Duration,
    /// Whether the clients write only to see that a leader takes writes.
    pub is_idle: bool,
    pub resolution: Option<Duration>,
}

impl TrialFault {
    fn fault(self) -> Option<Fault> {
        match self {
            Self::Crash => Some(Fault::Process(ProcessFault::Crash { process: None })),
            Self::Pause => Some(Fault::Process(ProcessFault::Pause { process: None })),
            Self::Isolate => Some(Fault::Network(NetworkFault::Isolate(CutOptions::default()))),
            Self::None => None,
        }
    }
}

impl Nemesis<'_> {
    /// Gives every link and disk the conditions of the trials.
    pub async fn set_conditions(&mut self, spec: &TrialSpec) -> Result<()> {
        let time = |time: Duration| (!time.is_zero()).then_some(Length::Time(time));
        let loss = (spec.loss > 0.0).then_some(Share(spec.loss));
        let slow = SlowOptions {
            delay: time(spec.delay),
            jitter: time(spec.jitter),
            loss,
            ..SlowOptions::default()
        };
        let disks = time(spec.sync).map(|delay| Fault::Disk(DiskFault::StallDisk { delay: Some(delay) }));
        let links = (slow != SlowOptions::default()).then_some(Fault::Network(NetworkFault::Slow(slow)));
        for fault in disks.iter().chain(&links) {
            self.inject(fault, &mut Victims::of(self.workload.nodes())).await?;
        }
        if disks.or(links).is_some() {
            // An adaptive failure detector needs time to adapt to the conditions.
            self.sleep(self.workload.failover * 2).await;
        }
        Ok(())
    }
}

pub struct Trials<'a> {
    pub nemesis: Nemesis<'a>,
    pub clients: &'a Clients,
    pub network: &'a Network,
    pub spec: &'a TrialSpec,
}

impl Trials<'_> {
    /// Runs up to `count` trials, in which the groups take turns. It stops if the cluster does not settle, since it
    /// is quicker to start a fresh one.
    pub async fn run(&mut self, count: usize, seed: u64) -> Result<()> {
        let (clock, workload) = (self.nemesis.journal.clock, self.nemesis.workload);
        let (began, groups) = (clock.now(), workload.group_numbers().len());
        for turn in (seed as usize % groups..).take(count) {
            let goes_on = match self.spec.fault.fault() {
                None => self.watch(turn % groups).await,
                Some(fault) => self.depose(&fault, turn % groups).await?,
            };
            if !goes_on || clock.since(began) > workload.failover * LIFE_FAILOVERS {
                break;
            }
        }
        Ok(())
    }

    /// A trial with no fault. It does not wait for the cluster to settle, or the unsettled intervals would go uncounted.
    async fn watch(&self, group: usize) -> bool {
        let since = self.nemesis.journal.clock.now();
        self.nemesis.sleep(self.spec.limit).await;
        self.mark_trial(since, None, group, TrialMark::default())
    }

    /// One trial. Says whether another can follow.
    async fn depose(&mut self, fault: &Fault, group: usize) -> Result<bool> {
        let (journal, failover) = (self.nemesis.journal, self.nemesis.workload.failover);
        let timeout = self.spec.limit + failover * TIMEOUT_FAILOVERS;
        let random = ChaCha8Rng::from_rng(&mut self.nemesis.random);
        let awaited = format!(
            "one leader{} to last a moment, with every other node reporting that it does not lead",
            self.nemesis.writes_suffix()
        );
        let Some(old) =
            self.nemesis.wait_or_note_timeout(&awaited, timeout, self.steady_leader(group, random)).await
        else {
            return Ok(false);
        };

        let (since, mut victims) = (journal.clock.now(), Victims::of(vec![old.clone()]));
        self.clients.probe_faster(Some((group, since)));
        self.network.start_meter();
        let change = self.nemesis.inject(fault, &mut victims).await?;
        let left = || self.spec.limit.saturating_sub(journal.clock.since(since));
        let served = journal
            .unless_stopped(journal.clock.within(left(), self.write_to_leader(group, Some(&old))))
            .await;
        // An agreement that begins just within the limit shows only with the answers after its length.
        let agreed = journal
            .wait_for(left() + failover / 4 + self.nemesis.workload.silence(), |observer, now| {
                Some(observer.group(group).agreement(now, since, failover / 4, Some(&old))?.2)
            });
        let agreed = agreed.await;
        self.clients.probe_faster(None);
        let length = agreed.map_or(self.spec.limit, |agreed| Duration::from_nanos(agreed - since));
        let (packets, peak) = self.network.read_meter(length);
        let mark = TrialMark { agreed, packets, peak, ..TrialMark::default() };
        if !self.mark_trial(since, Some(old), group, mark) || agreed.and(served.flatten()).is_none() {
            return Ok(false);
        }

        if let Some(heal) = fault.heal() {
            self.nemesis.heal(&heal, Scope::Fault(&victims.in_plan_order, change)).await?;
        }
        self.nemesis.heal(&Heal::RESTART, Scope::All).await?;
        Ok(true)
    }

    /// Waits for a settled cluster, and then for a random time, so that the fault falls anywhere between two heartbeats.
    async fn steady_leader(&self, group: usize, mut random: ChaCha8Rng) -> Node {
        let (journal, failover) = (self.nemesis.journal, self.nemesis.workload.failover);
        let agreed = |since, length| {
            move |observer: &Observer, now| {
                let mut leaders = observer.groups().map(|group| group.agreed_leader(now, since, length));
                leaders.all(|leader| leader.is_some()).then(|| observer.group(group).leader(now).cloned())?
            }
        };
        loop {
            self.write_to_leader(group, None).await;
            let since = journal.clock.now();
            journal.until(agreed(since, failover / 2)).await;
            journal.clock.sleep(failover.mul_f64(random.random())).await;
            // The last answers may be a whole pause old.
            let asked = journal.clock.now();
            self.clients.probe_faster(Some((group, asked)));
            let answered = |observer: &Observer, _| {
                observer.group(group).state.views.values().all(|view| view.probed_at >= asked).then_some(())
            };
            journal.clock.within(failover, journal.until(answered)).await;
            match journal.with_observer(agreed(since, failover / 2)) {
                Some(leader) => return leader,
                None => self.clients.probe_faster(None),
            }
        }
    }

    /// Waits until a node other than `old` leads and has taken a write. It is offered one as often as it is probed.
    async fn write_to_leader(&self, group: usize, old: Option<&Node>) {
        let (journal, since) = (self.nemesis.journal, self.nemesis.journal.clock.now());
        let claimant = |observer: &Observer, now| {
            let claimants = observer.group(group).claimants(now).filter(|(node, _)| Some(*node) != old);
            claimants.max_by_key(|(_, view)| view.reign_since).map(|(node, _)| node.clone())
        };
        journal.until(claimant).await;
        let written = journal.until(|observer, _| {
            let mut views = observer.group(group).state.views.iter();
            views.any(|(node, view)| Some(node) != old && self.nemesis.has_written(view, since)).then_some(())
        });
        let offering = async {
            let mut open = FuturesUnordered::new();
            loop {
                open.push(self.clients.offer_write(journal.until(claimant).await, group));
                if open.len() == OPEN_WRITES {
                    open.next().await;
                }
                journal.clock.sleep(self.clients.probe_interval(group)).await;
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
        let (workload, journal) = (self.nemesis.workload, self.nemesis.journal);
        let trial = TrialMark { group: workload.groups.get(group).cloned(), ..mark };
        let note = format!("a trial of {}", duration::rounded(journal.clock.since(since)));
        let is_whole = !journal.is_stopping();
        if is_whole {
            journal.note(Note::Trial(TrialEnd { since, nodes: Vec::from_iter(old), trial, note }));
        }
        is_whole
    }
}
