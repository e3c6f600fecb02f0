//! Plays the steps of one round, each aimed by what the observer sees.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use rand::seq::SliceRandom;

use super::context::{Nemesis, Scope, TIMEOUT_FAILOVERS, Victims};
use super::named_faults::NamedFaults;
use crate::fault::clock::ClockHeal;
use crate::fault::process::ProcessHeal;
use crate::fault::{ChangeId, Fault, Heal, Targets};
use crate::history::{Note, Remark, RoundStart};
use crate::model::{Epoch, Node, Property, speed, text};
use crate::observer::{Observer, View};
use crate::plan::{Action, Await, Control, Event, HealScope, Leaders, Round, Step, Target};

/// Why a step did nothing.
enum Skip {
    /// These nodes were already as the step would have left them.
    NoChange(Vec<Node>),
    /// There was nobody to aim at, for this reason, so the round ends.
    NoTarget(String),
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Skip {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

/// What a round remembers between its steps.
struct Player<'r, 'a> {
    nemesis: &'r mut Nemesis<'a>,
    /// The number of the group that roles and events are about.
    group: usize,
    named: BTreeMap<String, Vec<Node>>,
    faults: NamedFaults<'r>,
    /// The last leader that the round aimed at or waited for, and when. A "new" leader comes after this one.
    incumbent: (Option<Node>, u64),
    /// When the last step with targets began, and the highest epoch that had been seen by then.
    last_action: (u64, Option<Epoch>),
    /// Whether all that the round has done is a disk fault that did not land, so that the leader has no reason to go.
    has_only_missed: bool,
    landed_before: usize,
}

/// Plays the round at `index` of its plan, about one group.
pub async fn play<'r>(
    nemesis: &'r mut Nemesis<'_>,
    round: &'r Round,
    index: usize,
    group: usize,
) -> Result<()> {
    let journal = nemesis.journal;
    let about = nemesis.workload.groups.get(group).filter(|_| round.is_for_any_group);
    let about = about.map(|name| format!(" (group {name})")).unwrap_or_default();
    journal
        .note(Note::Round(RoundStart { index: Some(index), note: format!("{}{about}", round.description) }));
    let mut player = journal.look(|observer, now| Player {
        nemesis,
        group,
        named: BTreeMap::new(),
        faults: NamedFaults::default(),
        incumbent: (observer.group(group).leader(now).cloned(), now),
        last_action: (now, observer.group(group).highest_epoch().cloned()),
        has_only_missed: false,
        landed_before: observer.counts.faults,
    });
    for (number, step) in (1..).zip(&round.steps) {
        let place = format!("step {number} of \"{}\"", round.description);
        let skip = |nodes, note| journal.note(Note::Skip(Remark::new(nodes, note)));
        match player.step(step).await {
            Err(Skip::Failed(error)) => return Err(error),
            _ if journal.is_stopping() => break,
            Ok(()) => {}
            Err(Skip::NoChange(nodes)) => skip(nodes, format!("{place}: it would have changed nothing")),
            Err(Skip::NoTarget(why)) => {
                skip(Vec::new(), format!("{place}, and the rest of that round: {why}"));
                break;
            }
        }
    }
    Ok(())
}

impl<'r> Player<'r, '_> {
    async fn step(&mut self, step: &'r Step) -> Result<(), Skip> {
        let journal = self.nemesis.journal;
        let (nodes, change) = match &step.action {
            Action::Control(Control::Heal { heal }) => return self.heal(HealScope::of(heal)).await,
            Action::Control(Control::Sleep { sleep }) => {
                self.nemesis.sleep(sleep.duration(self.nemesis.workload.failover)).await;
                return Ok(());
            }
            Action::Control(Control::Await(wait)) => {
                let found = self.wait(wait).await?;
                self.named.extend(step.name.clone().map(|name| (name, Vec::from_iter(found))));
                return Ok(());
            }
            Action::Control(Control::QueueWrites {}) => {
                (self.nemesis.queue_writes)(&self.victims(step).await?.sorted());
                self.has_only_missed = false;
                return Ok(());
            }
            Action::Control(Control::Resume { process }) => {
                self.undo(step, Heal::Process(ProcessHeal::Resume { process: process.clone() })).await?
            }
            Action::Control(Control::ResetClock {}) => self.undo(step, Heal::Clock(ClockHeal::Reset)).await?,
            Action::Fault(fault) => {
                let victims = self.victims(step).await?;
                let change = self.nemesis.inject(fault, &victims).await?;
                let last_change = journal.look(|observer, _| observer.last_change);
                self.faults.add(step.name.as_deref(), fault, victims.sorted(), change, last_change);
                (victims.listed, change)
            }
        };
        change.ok_or(Skip::NoChange(nodes))?;
        let none_landed = journal.look(|observer, _| observer.counts.faults) == self.landed_before;
        self.has_only_missed = none_landed && matches!(step.fault(), Some(Fault::Disk(_)));
        Ok(())
    }

    /// Applies a heal to the targets of a step. Returns them, and the change if there was any to make.
    async fn undo(&mut self, step: &Step, heal: Heal) -> Result<(Vec<Node>, Option<ChangeId>), Skip> {
        let victims = self.victims(step).await?;
        let change = self.nemesis.heal(&heal, Scope::Among(&victims.sorted())).await?;
        Ok((victims.listed, change))
    }

    async fn heal(&mut self, scope: HealScope<'_>) -> Result<(), Skip> {
        let nemesis = &mut *self.nemesis;
        match scope {
            HealScope::Network => _ = nemesis.heal(&Heal::LINKS, Scope::All).await?,
            HealScope::All => nemesis.heal_every_fault(Scope::All).await?,
            HealScope::Quorum => {
                let mut core = nemesis.workload.candidates();
                core.shuffle(&mut nemesis.random);
                core.truncate(nemesis.workload.quorum);
                core.extend(nemesis.workload.nodes_where(|member| !member.is_candidate));
                core.sort();
                nemesis.heal_every_fault(Scope::Among(&core)).await?;
            }
            HealScope::Named(name) => {
                let mut last = None;
                for step in nemesis.state(|state| self.faults.take(name, state)) {
                    last = nemesis.heal(&step.heal, Scope::Fault(&step.nodes, step.change)).await?.or(last);
                }
                last.ok_or(Skip::NoChange(Vec::new()))?;
            }
        }
        Ok(())
    }

    /// Aims a step, and gives its nodes the step's name.
    async fn victims(&mut self, step: &Step) -> Result<Victims, Skip> {
        let listed = self.aim(&step.targets).await?;
        let peers = self.aim(step.fault().and_then(Fault::peers).unwrap_or(&Targets::default())).await?;
        self.named.extend(step.name.clone().map(|name| (name, listed.clone())));
        self.last_action = self
            .nemesis
            .journal
            .look(|observer, now| (now, observer.group(self.group).highest_epoch().cloned()));
        Ok(Victims { listed, peers, group: self.group })
    }

    /// The nodes that some targets stand for, in their order.
    async fn aim(&mut self, words: &Targets) -> Result<Vec<Node>, Skip> {
        let names = Vec::from_iter(self.named.keys().cloned());
        let parse =
            |word: &String| Target::parse(word, self.nemesis.workload, &names).expect("the plan is valid");
        let (targets, mut nodes) = (Vec::from_iter(words.0.iter().map(parse)), Vec::new());
        // Each of these parts is about one group.
        for part in targets.chunk_by(|_, next| !matches!(next, Target::LeaderOf(_))) {
            if let Target::LeaderOf(group) = part[0] {
                self.group = group;
            }
            let found = self.aim_in_group(part).await?;
            nodes.extend(Vec::from_iter(found.into_iter().filter(|node| !nodes.contains(node))));
        }
        Ok(nodes)
    }

    async fn aim_in_group(&mut self, targets: &[Target]) -> Result<Vec<Node>, Skip> {
        let (workload, journal) = (self.nemesis.workload, self.nemesis.journal);
        let look = |observer: &Observer, now| {
            let group = observer.group(self.group);
            let (leader, old_leader) = (group.leader(now).cloned(), group.old_leader(now).cloned());
            Leaders { workload, leader, old_leader, campaigning: group.campaigning(now).cloned().collect() }
        };
        let is_filled =
            |observer: &Observer, now| look(observer, now).unfilled_role(targets).is_none().then_some(());
        journal.wait_for(workload.failover * TIMEOUT_FAILOVERS, is_filled).await;
        let leaders = journal.look(look);
        if let Some(role) = leaders.unfilled_role(targets) {
            return Err(Skip::NoTarget(format!("nobody was the {role}")));
        }
        let is_used = |name: &String| targets.contains(&Target::Named(name.clone()));
        if let Some((name, _)) = self.named.iter().find(|(name, nodes)| nodes.is_empty() && is_used(name)) {
            return Err(Skip::NoTarget(format!("the wait for `{name}` ran out")));
        }
        let nodes = leaders.resolve(targets, &self.named, &mut self.nemesis.random);
        if targets.iter().any(Target::needs_leader)
            && leaders.leader.as_ref().is_some_and(|leader| nodes.contains(leader))
        {
            self.incumbent = (leaders.leader, journal.clock.now());
        }
        Ok(nodes)
    }

    /// The nodes that a wait watches, which are all unless it says. To watch the leader is not to aim at it.
    async fn watched(&mut self, words: &Option<Targets>) -> Result<Vec<Node>, Skip> {
        let (incumbent, group) = (self.incumbent.clone(), self.group);
        let nodes = self.aim(words.as_ref().unwrap_or(&"all".into())).await;
        (self.incumbent, self.group) = (incumbent, group);
        nodes
    }

    /// Returns the node at which the event happened, if it did.
    async fn wait(&mut self, wait: &Await) -> Result<Option<Node>, Skip> {
        let (workload, journal) = (self.nemesis.workload, self.nemesis.journal);
        // A wait outlasts a promised bound on elections, or the heal would rescue a stuck cluster before it could be
        // shown to be stuck.
        let bound = workload.promises.bound(Property::ElectsWithin).unwrap_or_default();
        let usual = (workload.failover * TIMEOUT_FAILOVERS).max(bound + workload.failover * 3)
            + speed::allowance(workload.speed);
        let limit = wait.within.map_or(usual, |within| within.duration(workload.failover));
        let taking_writes = self.nemesis.taking_writes();
        let what = match wait.event {
            Event::Log => {
                let pattern = text::compile_regex(wait.matching.as_deref().unwrap_or_default())
                    .expect("the plan is valid");
                let (nodes, since) = (self.watched(&wait.on).await?, Cell::new(self.last_action.0));
                let line = journal.until(|observer, now| {
                    let mut lines = observer.lines_since(since.replace(now));
                    lines
                        .find(|line| nodes.contains(&line.node) && pattern.is_match(&line.text))
                        .map(|line| line.node.clone())
                });
                return Ok(self
                    .nemesis
                    .expect(&format!("a log line that matches `{pattern}`"), limit, line)
                    .await);
            }
            Event::Packet => {
                let (from, to) = (self.watched(&wait.from).await?, self.watched(&wait.to).await?);
                let packet =
                    self.nemesis.network.next_sender(&from, &to, &wait.ports.clone().unwrap_or_default().0);
                return Ok(self.nemesis.expect("a packet", limit, packet).await.flatten());
            }
            Event::NewLeader | Event::WriteByNewLeader if self.has_only_missed => {
                return Err(Skip::NoTarget(
                    "no successor is due, since the disk fault did not land".to_owned(),
                ));
            }
            Event::Leader => "a leader",
            Event::NewLeader => "a new leader",
            Event::WriteByNewLeader => &format!("a new leader{taking_writes}"),
            Event::Write => &format!("a leader{taking_writes}"),
            Event::NewEpoch => "a new epoch",
            Event::Converged => "one leader, with every other node saying no",
        };
        Ok(self.wait_for_probes(wait.event, what, limit).await)
    }

    async fn wait_for_probes(&mut self, event: Event, what: &str, limit: Duration) -> Option<Node> {
        let (nemesis, (old, since)) = (&*self.nemesis, &self.incumbent);
        let began = nemesis.journal.clock.now();
        let is_new = |node: &Node, view: &View| Some(node) != old.as_ref() && view.reign_since > Some(*since);
        let seen = nemesis.journal.until(|observer, now| {
            let group = observer.group(self.group);
            let mut claimants = group.claimants(now);
            let found = match event {
                Event::Leader => claimants.find(|(_, view)| view.probed_at > began),
                Event::NewLeader => claimants.find(|(node, view)| is_new(node, view)),
                Event::WriteByNewLeader => {
                    claimants.find(|(node, view)| is_new(node, view) && nemesis.has_written(view, *since))
                }
                Event::Write => {
                    claimants.find(|(_, view)| view.probed_at > began && nemesis.has_written(view, began))
                }
                Event::NewEpoch => group.group.views.iter().find(|(_, view)| view.epoch > self.last_action.1),
                Event::Converged => group.agreed_leader(now, began, nemesis.workload.failover / 2),
                Event::Log | Event::Packet => unreachable!("no probe shows these"),
            };
            found.map(|(node, _)| node.clone())
        });
        let found = nemesis.expect(what, limit, seen).await;
        // A new leader does not become the incumbent, so that a later step can still wait for its first write.
        if found.is_some() && matches!(event, Event::Leader | Event::Write | Event::Converged) {
            self.incumbent = (found.clone(), nemesis.journal.clock.now());
        }
        found
    }
}
