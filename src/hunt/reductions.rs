//! The ways to make a plan smaller. Each lists its biggest reductions first. Pure.

use std::collections::BTreeSet;
use std::time::Duration;

use super::candidate::{CandidatePlan, PlanKey};
use crate::fault::network::NetworkFault;
use crate::fault::{Fault, Length};
use crate::model::Property;
use crate::plan::{Control, Step, StepAction};

pub type Reduction = fn(&CandidatePlan, Duration) -> Vec<CandidatePlan>;

/// The reductions in the order in which they are tried. Each also takes the workload's failover time.
pub const REDUCTIONS: [Reduction; 3] = [fewer_steps, fewer_nodes, simpler];

/// Whether `smaller` has every step up to the `expect` that was violated, if one was. An expectation fails on any system
/// once the steps that it counts on are gone.
pub fn keeps_expectation(smaller: &CandidatePlan, plan: &CandidatePlan, violated: Property) -> bool {
    let expect = plan.steps.iter().position(|step| step.expectation() == Some(violated));
    expect.is_none_or(|at| smaller.steps.starts_with(&plan.steps[..=at]))
}

/// Removes each half of the steps, then each quarter, and so on down to each single step.
pub fn fewer_steps(plan: &CandidatePlan, _: Duration) -> Vec<CandidatePlan> {
    let count = plan.steps.len();
    let lengths = std::iter::successors(Some(count.div_ceil(2)), |it| (*it > 1).then(|| it.div_ceil(2)));
    let cuts =
        lengths.flat_map(|length| (0..count).step_by(length.max(1)).rev().map(move |it| it..it + length));
    cuts.map(|cut| plan.without(cut)).filter(|smaller| !smaller.steps.is_empty()).collect()
}

/// Removes all the steps that are each `needless`. Since one may only stand in for another, the next plan keeps the waits
/// among them.
pub fn without_many(plan: &CandidatePlan, needless: &BTreeSet<usize>) -> Vec<CandidatePlan> {
    let without = |keeps_waits: bool| {
        let indexes = needless.iter().rev().filter(|index| !(keeps_waits && plan.steps[**index].waits()));
        indexes.fold(plan.clone(), |smaller, index| smaller.without(*index..index + 1))
    };
    let is_smaller = |smaller: &CandidatePlan| (1..plan.steps.len()).contains(&smaller.steps.len());
    [false, true].map(without).into_iter().filter(is_smaller).collect()
}

fn fewer_nodes(plan: &CandidatePlan, _: Duration) -> Vec<CandidatePlan> {
    let sizes = [2, 3, plan.nodes / 2, plan.nodes - 1].into_iter().filter(|it| (2..plan.nodes).contains(it));
    sizes.map(|nodes| CandidatePlan { nodes, ..plan.clone() }).collect()
}

/// The options by which a step finds its call or its message. Without one it would be no simpler, and would often miss.
fn aim(step: &Step) -> Vec<(String, toml::Value)> {
    let is_precise =
        matches!(step.fault(), Some(Fault::Call(_) | Fault::Network(NetworkFault::Intercept(_))));
    let aims = |key: &str| {
        is_precise && ["file", "matching", "sizes", "ports", "nth", "reset", "within"].contains(&key)
    };
    step.keys().into_iter().filter(|(key, _)| aims(key)).collect()
}

/// Plays the round only once, removes an option, or halves a sleep. A sleep keeps at least half a failover, since one
/// that is only just long enough would be too short on a slower machine.
pub fn simpler(plan: &CandidatePlan, failover: Duration) -> Vec<CandidatePlan> {
    let once = CandidatePlan { duration: Duration::ZERO, ..plan.clone() };
    let mut plans = if plan.duration.is_zero() { Vec::new() } else { vec![once] };
    for (index, step) in plan.steps.iter().enumerate() {
        let mut steps = step.without_each_option();
        steps.retain(|simpler| aim(simpler) == aim(step));
        if let StepAction::Control(Control::Sleep { sleep }) = step.action
            && let failovers @ 1.0.. = sleep.duration(failover).div_duration_f64(failover)
        {
            steps.push(Control::Sleep { sleep: Length::Failovers((failovers * 5.0).round() / 10.0) }.into());
        }
        for step in steps {
            let mut changed = plan.clone();
            changed.steps[index] = step;
            plans.push(changed);
        }
    }
    plans
}

/// What a reduction has taken out of a plan, and what it has put in its place: the steps that differ, each with the one
/// before it, and the size and the duration. It stays the same while other parts of the plan are reduced.
pub fn difference(plan: &CandidatePlan, smaller: &CandidatePlan) -> PlanKey {
    let pairs = |plan: &CandidatePlan| {
        let lines = plan.lines();
        let before = [String::new()].into_iter().chain(lines.clone());
        BTreeSet::from_iter(before.zip(lines).map(|(before, line)| format!("{before}; {line}")))
    };
    (pairs(plan).symmetric_difference(&pairs(smaller)).cloned().collect(), smaller.nodes, smaller.duration)
}
