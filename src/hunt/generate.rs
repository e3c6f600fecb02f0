//! Generates and mutates plans at random, from the kinds of fault that the workload tolerates. Pure.
//!
//! A plan may not suit the cluster. The search then draws another.

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom};

use super::candidate::CandidatePlan;
use crate::fault::network::{NetworkFault, SlowOptions};
use crate::fault::{Aim, Fault, FaultKind, Length, Sampler};
use crate::plan::{Await, AwaitEvent, Control, Step, StepAction};

const MAX_STEPS: usize = 16;

/// A method that makes a step takes the steps `before` it, since the new step may refer to their names.
pub struct Generator<'a> {
    pub random: &'a mut ChaCha8Rng,
    pub kinds: &'a [FaultKind],
}

impl Generator<'_> {
    /// A few faults, most of them followed by a wait.
    pub fn fresh(&mut self) -> CandidatePlan {
        let mut steps = Vec::new();
        for _ in 0..self.random.random_range(1..=4) {
            steps.extend(self.fault(&steps));
            if self.random.random_ratio(2, 3) {
                steps.push(self.wait(&steps));
            }
            if self.random.random_ratio(1, 4) {
                steps.push(self.heal(&steps));
            }
        }
        if self.random.random_ratio(1, 4) {
            // Only a wait that outlasts the promised bound can show that a quorum is stuck.
            steps.extend([Step::heal("quorum"), Step::wait_for(AwaitEvent::Write, None)]);
        }
        CandidatePlan { steps, ..CandidatePlan::default() }
    }

    /// `parent` with one thing changed, which may be taken from `other`.
    pub fn mutate(&mut self, mut parent: CandidatePlan, other: &CandidatePlan) -> CandidatePlan {
        let steps = &mut parent.steps;
        let index = self.random.random_range(0..steps.len().max(1));
        match self.random.random_range(0..8) {
            0 => drop(steps.splice(index..index, self.fault(&steps[..index]))),
            1 if !steps.is_empty() => {
                let before = &steps[..=index];
                let step = if self.random.random() { self.wait(before) } else { self.heal(before) };
                steps.insert(index + 1, step);
            }
            2 if steps.len() > 1 => return parent.without(index..index + 1),
            3 if index + 1 < steps.len() => steps.swap(index, index + 1),
            4 if self.kinds.contains(&FaultKind::Network) => {
                let slow = SlowOptions { delay: Some(self.sampler(&[]).short_time()), ..Default::default() };
                let action = StepAction::Fault(Fault::Network(NetworkFault::Slow(slow)));
                steps.insert(0, Step { action, targets: "all".into(), name: None });
            }
            5 => {
                steps.truncate(index + 1);
                steps.extend_from_slice(&other.steps[self.random.random_range(0..other.steps.len())..]);
            }
            6 => self.redraw_options(steps),
            _ => self.retarget(steps, index),
        }
        parent.steps.truncate(MAX_STEPS);
        parent
    }

    fn sampler<'s>(&'s mut self, before: &'s [Step]) -> Sampler<'s> {
        let names = before.iter().filter_map(|step| step.name.as_deref()).collect();
        Sampler { random: self.random, names }
    }

    /// The samples of every fault that is tolerated.
    fn faults(&mut self, before: &[Step]) -> Vec<Step> {
        let samples = Fault::samples(&mut self.sampler(before)).into_iter();
        let tolerated = samples.filter(|(_, fault)| self.kinds.contains(&fault.kind()));
        let step =
            |(targets, fault)| Step { action: StepAction::Fault(fault), targets, name: free_name(before) };
        tolerated.map(step).collect()
    }

    fn fault(&mut self, before: &[Step]) -> Option<Step> {
        self.faults(before).choose(self.random).cloned()
    }

    /// Most waits have a short timeout, since a random plan often waits for what cannot happen.
    fn wait(&mut self, before: &[Step]) -> Step {
        let (mut sampler, within) = (self.sampler(before), |count| Some(Length::Failovers(count)));
        let (from, to) = (Some("candidates".into()), Some(sampler.targets(Aim::One)));
        let events = [AwaitEvent::NewLeader, AwaitEvent::NewEpoch, AwaitEvent::Write, AwaitEvent::Converged];
        let packet = Await { event: AwaitEvent::Packet, within: within(2.0), from, to, ..Await::default() };
        let wait = match sampler.random.random_range(0..5) {
            0 | 1 => return self.sleep(),
            2 => Step::wait_for(sampler.pick(&events), within(3.0)),
            3 => Step::wait_for(AwaitEvent::WriteByNewLeader, within(3.0)),
            _ => Control::Await(packet).into(),
        };
        Step { name: free_name(before), ..wait }
    }

    fn sleep(&mut self) -> Step {
        let mut sampler = self.sampler(&[]);
        let sleep = if sampler.random.random() { sampler.short_time() } else { sampler.long_time() };
        Control::Sleep { sleep }.into()
    }

    /// Heals an earlier fault, or all of them.
    fn heal(&mut self, before: &[Step]) -> Step {
        let faults = before.iter().filter_map(|step| step.fault().and(step.name.as_deref()));
        Step::heal(faults.chain(["all"]).choose(self.random).unwrap_or_default())
    }

    /// Changes the nodes that a step targets, the event that it awaits, or the fault that it heals.
    fn retarget(&mut self, steps: &mut [Step], index: usize) {
        let (before, [step, ..]) = steps.split_at_mut(index) else { return };
        match &step.action {
            StepAction::Control(Control::Await(_) | Control::Sleep { .. }) => *step = self.wait(before),
            StepAction::Control(Control::Expect { .. }) => {}
            StepAction::Control(Control::Heal { .. }) => *step = self.heal(before),
            // No system survives the loss of all its copies. Peers were chosen to go with the targets.
            StepAction::Fault(fault)
                if matches!(
                    fault.kind(),
                    FaultKind::Wipe | FaultKind::Corruption | FaultKind::Membership
                ) || fault.peers().is_some() => {}
            StepAction::Fault(_)
            | StepAction::Control(
                Control::Resume { .. } | Control::ResetClock {} | Control::QueueWrites {},
            ) => step.targets = self.sampler(before).targets(Aim::OneOrSeveral),
        }
    }

    /// Gives a sleep another length, or a fault one or all of the options of another sample of its verb.
    fn redraw_options(&mut self, steps: &mut [Step]) {
        let mut samples = self.faults(&[]);
        samples.retain(|sample| sample.fault().is_some_and(|fault| fault.peers().is_none()));
        samples.push(self.sleep());
        let mut changes = Vec::new();
        for (index, step) in steps.iter().enumerate() {
            for sample in samples.iter().filter(|sample| sample.verb() == step.verb()) {
                let varied = step.with_each_option_of(sample).into_iter().chain([sample.clone()]);
                changes.extend(varied.filter(|new| new.action != step.action).map(|new| (index, new.action)));
            }
        }
        if let Some((index, action)) = changes.into_iter().choose(self.random) {
            steps[index].action = action;
        }
    }
}

/// A name for a new step, so that later ones can aim at the same nodes.
fn free_name(before: &[Step]) -> Option<String> {
    ('a'..='z').map(String::from).find(|name| before.iter().all(|step| step.name.as_ref() != Some(name)))
}
