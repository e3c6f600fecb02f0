//! The ways to make a plan smaller, each with the boldest first. Pure.

use std::time::Duration;

use super::candidate::CandidatePlan;
use crate::fault::Length;
use crate::plan::{Action, Control};

pub type Reduction = fn(&CandidatePlan, Duration) -> Vec<CandidatePlan>;

/// In the order in which they are tried. Each takes the workload's failover.
pub const REDUCTIONS: [Reduction; 3] = [fewer_steps, fewer_nodes, simpler];

/// Without each half, each quarter, and so on down to each step.
pub fn fewer_steps(draft: &CandidatePlan, _: Duration) -> Vec<CandidatePlan> {
    let count = draft.steps.len();
    let lengths =
        std::iter::successors(Some(count.div_ceil(2)), |length| (*length > 1).then(|| length.div_ceil(2)));
    let cuts = lengths
        .flat_map(|length| (0..count).step_by(length.max(1)).rev().map(move |start| start..start + length));
    cuts.map(|cut| draft.without(cut)).filter(|smaller| !smaller.steps.is_empty()).collect()
}

pub fn fewer_nodes(draft: &CandidatePlan, _: Duration) -> Vec<CandidatePlan> {
    let sizes =
        [2, 3, draft.nodes / 2, draft.nodes - 1].into_iter().filter(|nodes| (2..draft.nodes).contains(nodes));
    sizes.map(|nodes| CandidatePlan { nodes, ..draft.clone() }).collect()
}

/// Played once, without an option, or with a sleep half as long. A sleep keeps half a failover: one cut to the brink
/// would fail on a slower machine.
pub fn simpler(draft: &CandidatePlan, failover: Duration) -> Vec<CandidatePlan> {
    let mut drafts = Vec::from_iter(
        (!draft.duration.is_zero()).then(|| CandidatePlan { duration: Duration::ZERO, ..draft.clone() }),
    );
    for (index, step) in draft.steps.iter().enumerate() {
        let mut simpler_steps = step.without_each_option();
        if let Action::Control(Control::Sleep { sleep }) = step.action
            && let failovers @ 1.0.. = sleep.duration(failover).div_duration_f64(failover)
        {
            simpler_steps
                .push(Control::Sleep { sleep: Length::Failovers((failovers * 5.0).round() / 10.0) }.into());
        }
        drafts.extend(simpler_steps.into_iter().map(|simpler_step| {
            let mut simpler = draft.clone();
            simpler.steps[index] = simpler_step;
            simpler
        }));
    }
    drafts
}
