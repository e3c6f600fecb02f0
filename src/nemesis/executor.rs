//! Plays a plan: round after round, each aimed by what the observer sees, with a heal after each.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, SliceRandom};

use super::faults::{Faults, Mending};
use super::ledger::{Harm, Ledger};
use super::recovery::Wait;
use crate::client::Clients;
use crate::fault::ClockChange;
use crate::history::{Action, Detail, Phase};
use crate::journal::Journal;
use crate::model::{Epoch, Node, speed};
use crate::observer::Observer;
use crate::plan::agenda::{Agenda, TRIES};
use crate::plan::schedule::{self, Purpose};
use crate::plan::steps::{Act, Event, Healing, Omission, Plan, ProcessFault, Sight, Step};
use crate::plan::target::{Scene, Target};
use crate::workload::Workload;

/// How many failovers a step waits for somebody to hold a role, and a healed cluster gets to settle.
pub(super) const PATIENCE_FAILOVERS: u32 = 10;

/// Everything that playing a plan needs.
pub struct Nemesis<'a> {
    pub workload: &'a Workload,
    pub clients: &'a Clients,
    pub journal: &'a Journal,
    pub faults: Faults<'a>,
}

/// What a round remembers between its steps.
pub(super) struct Memory<'a> {
    random: &'a mut ChaCha8Rng,
    /// The number of the group that roles and events are about.
    pub group: usize,
    pub named: BTreeMap<String, Vec<Node>>,
    ledger: Ledger<'a>,
    /// The last leader that the round aimed at or waited for, and when. "New" means after this one.
    pub incumbent: (Option<Node>, u64),
    /// When the last act began, and the highest epoch that had been seen by then.
    pub last_act: (u64, Option<Epoch>),
    /// Whether all that the round has done is a disk fault that did not land, so that the leader has no reason to go.
    has_only_missed: bool,
    faults_before: usize,
}

/// How long a plan is played.
#[derive(Clone, Copy)]
pub struct Length {
    /// No round begins after this, but for those that the [`Agenda`] owes.
    pub duration: Duration,
    pub tries_each_kind: bool,
}

impl Nemesis<'_> {
    /// Plays a plan without the kinds of fault that are `unavailable`, and records which kinds went untested. Leaves
    /// the cluster healed. Returns how long the last round took, or nothing if the cluster did not recover from one.
    ///
    /// Groups take turns. Each gets the opening round, since each is judged on evidence of its own.
    pub async fn play(
        &mut self,
        plan: &Plan,
        seed: u64,
        length: Length,
        unavailable: &[Omission],
    ) -> Result<Option<Duration>> {
        let clock = self.journal.clock;
        let (began, mut random) = (clock.now(), schedule::random(seed, Purpose::Targets));
        let (groups, skipped) =
            (self.workload.group_numbers().len(), Vec::from_iter(unavailable.iter().map(|it| it.kind)));
        let mut agenda = Agenda::new(plan, seed, groups, length.tries_each_kind, &skipped);
        let (mut next, mut turn, mut last_round) = (agenda.next(false), 0, Some(Duration::ZERO));
        while let Some(place) = next.filter(|_| last_round.is_some() && !self.journal.is_stopping()) {
            let round_began = clock.now();
            self.round(plan, place, turn % groups, &mut random).await?;
            self.faults.heal().await?;
            self.journal.look(|observer, _| agenda.played(place, &observer.landed));
            (next, turn) = (agenda.next(clock.since(began) < length.duration), turn + 1);
            let (failover, trouble) = (self.workload.failover, clock.since(round_began));
            let limit = failover * PATIENCE_FAILOVERS + trouble + speed::allowance(self.workload.speed);
            let wait = Wait { agreement: failover / 2, limit, trouble, is_last: false };
            last_round = (next.is_none() || self.recover(wait).await?).then_some(trouble);
        }
        let landed = self.journal.look(|observer, _| observer.landed.clone());
        let untested =
            plan.kinds().into_iter().filter(|kind| !landed.contains(kind) && !skipped.contains(kind));
        let untested = Vec::from_iter(untested.map(|kind| {
            let (why, is_asked_for) = match agenda.misses(kind) {
                _ if self.journal.is_stopping() => ("the run was stopped first".to_owned(), false),
                misses if misses >= TRIES => {
                    (format!("it did not land in {misses} tries"), !plan.is_flexible)
                }
                _ if last_round.is_none() => ("the cluster had stopped recovering".to_owned(), false),
                _ => ("--duration was over first".to_owned(), false),
            };
            Omission { kind, why, is_asked_for }
        }));
        unavailable.iter().chain(&untested).chain(&plan.omissions).for_each(|omission| self.omit(omission));
        Ok(last_round)
    }

    pub fn omit(&self, omission: &Omission) {
        let Omission { kind, why, is_asked_for } = omission.clone();
        let detail = Detail { kind: Some(kind), note: Some(why), asked: is_asked_for, ..Detail::default() };
        self.journal.record(Phase::Info, Action::Omit, detail);
    }

    async fn round(
        &mut self,
        plan: &Plan,
        place: usize,
        group: usize,
        random: &mut ChaCha8Rng,
    ) -> Result<()> {
        let round = &plan.rounds[place];
        let about = self.workload.groups.get(group).filter(|_| round.is_for_any_group());
        let about = about.map(|name| format!(" (group {name})")).unwrap_or_default();
        let note = Some(format!("{}{about}", round.description));
        self.journal.record(
            Phase::Info,
            Action::Round,
            Detail { note, round: Some(place), ..Detail::default() },
        );
        let incumbent = self.journal.look(|observer, now| (observer.group(group).leader(now).cloned(), now));
        let mut memory = Memory {
            random,
            group,
            named: BTreeMap::new(),
            ledger: Ledger::default(),
            incumbent,
            last_act: self.mark(group),
            has_only_missed: false,
            faults_before: self.faults_landed(),
        };
        for (number, step) in (1..).zip(&round.steps) {
            let outcome = self.step(step, &mut memory).await?;
            let place = format!("step {number} of \"{}\"", round.description);
            match outcome {
                _ if self.journal.is_stopping() => break,
                Outcome::Done => {}
                Outcome::Idle(nodes) => {
                    self.journal.note(Action::Skip, nodes, format!("{place}: it would have changed nothing"))
                }
                Outcome::Vacant(why) => {
                    self.journal.note(
                        Action::Skip,
                        Vec::new(),
                        format!("{place}, and the rest of that round: {why}"),
                    );
                    break;
                }
            }
        }
        Ok(())
    }

    async fn step<'r>(&mut self, step: &'r Step, memory: &mut Memory<'r>) -> Result<Outcome> {
        match step {
            Step::Heal(healing) => return self.heal(healing, memory).await,
            Step::Sleep(duration) => self.sleep(*duration).await,
            Step::Await { event: Event::Sight(Sight::NewLeader | Sight::WriteByNewLeader), .. }
                if memory.has_only_missed =>
            {
                return Ok(Outcome::Vacant(
                    "no successor is due, since the disk fault did not land".to_owned(),
                ));
            }
            Step::Await { event, within, name } => match self.wait(event, *within, memory).await {
                Ok(found) => memory.named.extend(name.clone().map(|name| (name, Vec::from_iter(found)))),
                Err(why) => return Ok(Outcome::Vacant(why)),
            },
            Step::Act { act, targets, name } => {
                let counterparts = act.counterparts();
                let (nodes, others) =
                    match (self.aim(targets, memory).await, self.aim(counterparts, memory).await) {
                        (Ok(nodes), Ok(others)) => (nodes, others),
                        (Err(why), _) | (_, Err(why)) => return Ok(Outcome::Vacant(why)),
                    };
                memory.named.extend(name.clone().map(|name| (name, nodes.clone())));
                memory.last_act = self.mark(memory.group);
                if !self.act(act, name.as_deref(), nodes.clone(), &others, memory).await? {
                    return Ok(Outcome::Idle(nodes));
                }
                memory.has_only_missed =
                    matches!(act, Act::Disk(_)) && self.faults_landed() == memory.faults_before;
            }
        }
        Ok(Outcome::Done)
    }

    fn faults_landed(&self) -> usize {
        self.journal.look(|observer, _| observer.counts.faults)
    }

    fn mark(&self, group: usize) -> (u64, Option<Epoch>) {
        self.journal.look(|observer, now| (now, observer.group(group).highest_epoch().cloned()))
    }

    /// The nodes that some targets stand for, in their order, or why there are none.
    pub(super) async fn aim(&self, targets: &[Target], memory: &mut Memory<'_>) -> Result<Vec<Node>, String> {
        let mut nodes = Vec::new();
        // Each of these parts is about one group.
        for part in targets.chunk_by(|_, next| !matches!(next, Target::LeaderOf(_))) {
            if let Target::LeaderOf(group) = part[0] {
                memory.group = group;
            }
            let found = self.aim_in_group(part, memory).await?;
            nodes.extend(Vec::from_iter(found.into_iter().filter(|node| !nodes.contains(node))));
        }
        Ok(nodes)
    }

    async fn aim_in_group(&self, targets: &[Target], memory: &mut Memory<'_>) -> Result<Vec<Node>, String> {
        let (limit, group) = (self.workload.failover * PATIENCE_FAILOVERS, memory.group);
        let scene = |observer: &Observer, now| Scene::of(observer.group(group), now, self.workload);
        self.journal
            .wait_for(limit, |observer, now| scene(observer, now).vacancy(targets).is_none().then_some(()))
            .await;
        let scene = self.journal.look(scene);
        if let Some(role) = scene.vacancy(targets) {
            return Err(format!("nobody was the {role}"));
        }
        if let Some(Target::Named(name)) = targets
            .iter()
            .find(|target| matches!(target, Target::Named(name) if memory.named[name].is_empty()))
        {
            return Err(format!("the wait for `{name}` ran out"));
        }
        let nodes = scene.resolve(targets, &memory.named, memory.random);
        if targets.iter().any(Target::needs_leader)
            && scene.leader.as_ref().is_some_and(|leader| nodes.contains(leader))
        {
            memory.incumbent = (scene.leader, self.journal.clock.now());
        }
        Ok(nodes)
    }

    /// Says whether there was anything to do.
    async fn act<'r>(
        &mut self,
        act: &'r Act,
        name: Option<&'r str>,
        listed: Vec<Node>,
        others: &[Node],
        memory: &mut Memory<'r>,
    ) -> Result<bool> {
        let (mut nodes, faults, random) = (listed.clone(), &mut self.faults, &mut *memory.random);
        nodes.sort();
        let (aimed, mut disturbance) = (nodes.clone(), None);
        let changed = match act {
            Act::Network(fault) => {
                disturbance = faults.disturb(fault, nodes, others, random).await;
                disturbance.is_some()
            }
            Act::Process(ProcessFault::Pause, process) => faults.pause(nodes, process.as_deref()).await?,
            Act::Process(ProcessFault::Resume, process) => faults.resume(nodes, process.as_deref()).await?,
            Act::Process(ProcessFault::Crash, process) => faults.crash(nodes, process.as_deref()).await?,
            Act::Process(ProcessFault::Stop { within }, process) => {
                faults.stop(nodes, process.as_deref(), *within).await?
            }
            Act::Process(ProcessFault::Restart { gap, is_listed }, process) => {
                faults.crash(nodes.clone(), process.as_deref()).await?;
                if gap.is_some() {
                    nodes.shuffle(random);
                }
                self.restart(if *is_listed { listed } else { nodes }, process.as_deref(), *gap).await?
            }
            Act::Clock(fault) => faults.set_clocks(nodes, *fault).await?,
            Act::Disk(fault) => faults.harm_disks(nodes, *fault).await?,
            Act::Command(command) => {
                let mut ran = false;
                for node in &listed {
                    let (name, target) = (
                        command.choices.choose(random).expect("a plan has no empty choice"),
                        others.choose(random),
                    );
                    ran |= faults
                        .command(name, node, target.unwrap_or(node), memory.group, command.waits)
                        .await?;
                }
                ran
            }
            Act::QueueWrites => {
                self.clients.queue_writes(&nodes);
                true
            }
        };
        memory.ledger.enter(name, act, aimed, disturbance);
        Ok(changed)
    }

    async fn restart(
        &mut self,
        nodes: Vec<Node>,
        process: Option<&str>,
        gap: Option<Duration>,
    ) -> Result<bool> {
        let Some(gap) = gap else { return self.faults.restart(nodes, process).await };
        let mut started = false;
        for node in nodes {
            self.sleep(gap).await;
            started |= self.faults.restart(vec![node], process).await?;
        }
        Ok(started)
    }

    async fn heal(&mut self, healing: &Healing, memory: &mut Memory<'_>) -> Result<Outcome> {
        match healing {
            Healing::Network => self.faults.mend(Mending::All).await?,
            Healing::All => {
                self.faults.heal().await?;
                memory.ledger = Ledger::default();
            }
            Healing::Quorum => {
                let mut core = self.workload.candidates();
                core.shuffle(memory.random);
                core.truncate(self.workload.quorum);
                core.extend(self.workload.nodes_where(|member| !member.is_candidate));
                core.sort();
                self.faults.heal_among(&core, Mending::Among(&core)).await?;
                memory.ledger.forget(&core, |_| true);
            }
            Healing::Named(name) => {
                let harms = memory.ledger.take(name);
                if harms.is_empty() {
                    return Ok(Outcome::Idle(Vec::new()));
                }
                for (harm, nodes) in harms {
                    self.undo(harm, nodes).await?;
                }
            }
        }
        Ok(Outcome::Done)
    }

    async fn undo(&mut self, harm: Harm<'_>, nodes: Vec<Node>) -> Result<()> {
        let faults = &mut self.faults;
        match harm {
            Harm::Links(disturbance) => faults.mend(Mending::One(disturbance)).await,
            Harm::Paused(process) => faults.resume(nodes, process).await.map(drop),
            Harm::Down(process) => faults.restart(nodes, process).await.map(drop),
            Harm::Clock => faults.set_clocks(nodes, ClockChange::Reset).await.map(drop),
            Harm::Disk => faults.mend_disks(&nodes).await,
            Harm::Command => faults.finish_commands().await,
        }
    }

    pub(super) async fn sleep(&self, duration: Duration) {
        self.journal.unless_stopped(self.journal.clock.sleep(duration)).await;
    }
}

/// How a step went.
enum Outcome {
    Done,
    /// There was nothing to do to these nodes.
    Idle(Vec<Node>),
    /// There was nobody to aim at, for this reason.
    Vacant(String),
}
