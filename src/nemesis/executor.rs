//! Plays a plan: round after round, each aimed by what the observer sees, with a heal after each.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::ChaCha8Rng;
use rand::seq::SliceRandom;

use super::faults::Faults;
use super::file::{Event, Healing};
use super::plan::{Act, Plan, Round, Step};
use super::schedule::{self, Purpose};
use super::shape;
use super::target::{Scene, Target};
use crate::client::Clients;
use crate::history::Action;
use crate::journal::Journal;
use crate::model::{Node, duration, speed};
use crate::observer::{Observer, View};
use crate::workload::Workload;

/// How many failovers a step waits for a leader to aim at, and a healed cluster gets to settle.
const PATIENCE_FAILOVERS: u32 = 10;

/// Everything that playing a plan needs.
pub struct Nemesis<'a> {
    pub workload: &'a Workload,
    pub clients: &'a Clients,
    pub journal: &'a Journal,
    pub faults: Faults<'a>,
}

/// What a round remembers between its steps.
struct Memory<'a> {
    random: &'a mut ChaCha8Rng,
    named: BTreeMap<String, Vec<Node>>,
    /// The last leader that the round aimed at or waited for, and when. "New" means after this one.
    incumbent: (Option<Node>, u64),
}

impl Nemesis<'_> {
    /// Plays at least one round, and begins none after `duration`. Leaves the cluster healed.
    pub async fn play(&mut self, plan: &Plan, seed: u64, duration: Duration) -> Result<()> {
        let clock = self.journal.clock;
        let (began, mut random) = (clock.now(), schedule::random(seed, Purpose::Targets));
        for round in schedule::rounds(plan, seed) {
            let round_began = clock.now();
            self.round(round, &mut random).await?;
            self.faults.heal().await?;
            if clock.since(began) >= duration || self.journal.is_stopping() {
                break;
            }
            // TCP may back off for as long again as a cut lasted.
            let limit = self.workload.failover * PATIENCE_FAILOVERS
                + clock.since(round_began)
                + speed::allowance(self.workload.speed);
            self.settle(self.workload.failover / 2, limit).await;
            if self.journal.is_stopping() {
                break;
            }
        }
        Ok(())
    }

    /// Waits until one node has led and all the others have said no for `stretch`, from now on, and
    /// that leader has accepted a write. Returns the leader, whether it took the write or not.
    pub async fn settle(&self, stretch: Duration, limit: Duration) -> Option<Node> {
        let since = self.journal.clock.now();
        let agreed = |observer: &Observer, now, must_write: bool| {
            let (leader, view) = observer.agreed_leader(now, since, stretch)?;
            (!must_write || self.has_written(view, since)).then(|| leader.clone())
        };
        let what = "one leader that takes writes, with every other node saying no";
        let settled = self.expect(what, limit, |observer, now| agreed(observer, now, true)).await;
        settled.or_else(|| self.journal.look(|observer, now| agreed(observer, now, false)))
    }

    async fn round(&mut self, round: &Round, random: &mut ChaCha8Rng) -> Result<()> {
        self.journal.note(Action::Round, Vec::new(), round.description.clone());
        let incumbent = self.journal.look(|observer, now| (observer.leader(now).cloned(), now));
        let mut memory = Memory { random, named: BTreeMap::new(), incumbent };
        for (number, step) in (1..).zip(&round.steps) {
            if self.journal.is_stopping() {
                break;
            }
            match step {
                Step::Heal(Healing::Network) => self.faults.heal_network().await?,
                Step::Heal(Healing::All) => self.faults.heal().await?,
                Step::Sleep(duration) => self.sleep(*duration).await,
                Step::Await { event, within } => self.wait(*event, *within, &mut memory).await,
                Step::Act { act, targets, name } => {
                    let place = format!("step {number} of \"{}\"", round.description);
                    let Some(nodes) = self.aim(targets, &mut memory).await else {
                        self.skip(Vec::new(), format!("{place}, and the rest of that round: nobody led"));
                        break;
                    };
                    memory.named.extend(name.clone().map(|name| (name, nodes.clone())));
                    if !self.act(act, nodes.clone(), &mut memory).await? {
                        self.skip(nodes, format!("{place}: it would have changed nothing"));
                    }
                }
            }
        }
        Ok(())
    }

    async fn aim(&self, targets: &[Target], memory: &mut Memory<'_>) -> Option<Vec<Node>> {
        let mut leader = None;
        if targets.iter().any(Target::needs_leader) {
            let limit = self.workload.failover * PATIENCE_FAILOVERS;
            leader = Some(self.journal.wait_for(limit, |observer, now| observer.leader(now).cloned()).await?);
        }
        let scene = Scene { workload: self.workload, leader: leader.as_ref(), named: &memory.named };
        let nodes = scene.resolve(targets, memory.random);
        if leader.as_ref().is_some_and(|leader| nodes.contains(leader)) {
            memory.incumbent = (leader, self.journal.clock.now());
        }
        Some(nodes)
    }

    /// Says whether there was anything to do.
    async fn act(&mut self, act: &Act, mut nodes: Vec<Node>, memory: &mut Memory<'_>) -> Result<bool> {
        let all = self.workload.nodes();
        match act {
            Act::Isolate => Ok(self.faults.cut(nodes.clone(), &shape::isolate(&all, &nodes)).await),
            Act::Partition => Ok(self.faults.cut(nodes.clone(), &shape::partition(&all, &nodes)).await),
            Act::Cut { to } => {
                let receivers = self.aim(to, memory).await.unwrap_or_default();
                Ok(self.faults.cut(nodes.clone(), &shape::one_way(&all, &nodes, &receivers)).await)
            }
            Act::Pause => self.faults.pause(nodes).await,
            Act::Resume => self.faults.resume(nodes).await,
            Act::Crash => self.faults.crash(nodes).await,
            Act::Restart { gap } => {
                self.faults.crash(nodes.clone()).await?;
                let Some(gap) = gap else { return self.faults.restart(nodes).await };
                nodes.shuffle(memory.random);
                for node in nodes {
                    self.sleep(*gap).await;
                    self.faults.restart(vec![node]).await?;
                }
                Ok(true)
            }
            Act::Clock(fault) => self.faults.set_clocks(nodes, *fault).await,
            Act::QueueWrites => {
                self.clients.queue_writes(&nodes);
                Ok(true)
            }
        }
    }

    async fn wait(&self, event: Event, limit: Duration, memory: &mut Memory<'_>) {
        let began = self.journal.clock.now();
        let (old, since) = &memory.incumbent;
        let is_new = |node: &Node, view: &View| Some(node) != old.as_ref() && view.reign_since > Some(*since);
        let seen = |observer: &Observer, now| {
            let mut claimants = observer.claimants(now);
            let found = match event {
                Event::Leader => claimants.find(|(_, view)| view.asked > began),
                Event::NewLeader => claimants.find(|(node, view)| is_new(node, view)),
                Event::WriteByNewLeader => {
                    claimants.find(|(node, view)| is_new(node, view) && self.has_written(view, *since))
                }
                Event::Converged => observer.agreed_leader(now, began, self.workload.failover / 2),
            };
            found.map(|(node, _)| (Some(node.clone()), now))
        };
        let what = match event {
            Event::Leader => "a leader",
            Event::NewLeader => "a new leader",
            Event::WriteByNewLeader => "a new leader that takes writes",
            Event::Converged => "one leader, with every other node saying no",
        };
        let found = self.expect(what, limit, seen).await;
        // A mere sighting leaves the incumbent, so that a later step can wait for its successor's write.
        if let (Some(found), Event::Leader | Event::Converged) = (found, event) {
            memory.incumbent = found;
        }
    }

    fn has_written(&self, view: &View, since: u64) -> bool {
        self.workload.write.is_none() || view.wrote > since
    }

    /// Waits for something, and notes it if the wait runs out.
    async fn expect<T>(
        &self,
        what: &str,
        limit: Duration,
        seen: impl Fn(&Observer, u64) -> Option<T>,
    ) -> Option<T> {
        let found = self.journal.wait_for(limit, seen).await;
        if found.is_none() && !self.journal.is_stopping() {
            let what =
                if self.workload.write.is_some() { what } else { &what.replace(" that takes writes", "") };
            self.journal.note(
                Action::Unmet,
                Vec::new(),
                format!("waited {} for {what}", duration::rounded(limit)),
            );
        }
        found
    }

    fn skip(&self, nodes: Vec<Node>, why: String) {
        if !self.journal.is_stopping() {
            self.journal.note(Action::Skip, nodes, why);
        }
    }

    async fn sleep(&self, duration: Duration) {
        self.journal.unless_stopped(self.journal.clock.sleep(duration)).await;
    }
}
