//! The ways to make a plan smaller. Each lists its biggest reductions first. Pure.

use std::time::Duration;

use super::candidate::CandidatePlan;
use crate::fault::Length;
use crate::model::Property;
use crate::plan::{Control, StepAction};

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

fn fewer_nodes(plan: &CandidatePlan, _: Duration) -> Vec<CandidatePlan> {
    let sizes = [2, 3, plan.nodes / 2, plan.nodes - 1].into_iter().filter(|it| (2..plan.nodes).contains(it));
    sizes.map(|nodes| CandidatePlan { nodes, ..plan.clone() }).collect()
}

/// Plays the round only once, removes an option, or halves a sleep. A sleep keeps at least half a failover, since one
/// that is only just long enough would be too short on a slower machine.
pub fn simpler(plan: &CandidatePlan, failover: Duration) -> Vec<CandidatePlan> {
    let once = CandidatePlan { duration: Duration::ZERO, ..plan.clone() };
    let mut plans = if plan.duration.is_zero() { Vec::new() } else { vec![once] };
    for (index, step) in plan.steps.iter().enumerate() {
        let mut steps = step.without_each_option();
        if let StepAction::Control(Control::Sleep { sleep }) = step.action
            && let failovers @ 1.0.. = sleep.duration(failover).div_duration_f64(failover)
        {
            steps.push(Control::Sleep { sleep: Length::Failovers((failovers * 5.0).round() / 10.0) }.into());
        }
        for step in steps {
            plans.push_mut(plan.clone()).steps[index] = step;
        }
    }
    plans
}
