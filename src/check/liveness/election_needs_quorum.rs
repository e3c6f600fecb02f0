//! `election-needs-quorum`: a node that is cut off from every quorum does not take the lead.
//!
//! Votes that reached it before the cut may still elect it. So it must first have run, cut off, for a
//! failover, and have said no after that. From then on, no pause or restart gives it a right to lead.

use std::ops::Range;

use crate::check::intervals::IntervalSet;
use crate::check::run::{Run, invoked_in};
use crate::check::{Outcome, Violation};
use crate::history::Call;
use crate::model::duration::moment;

pub fn check(run: &Run) -> Outcome {
    // An operator may force a promotion, and a frame that was held or delayed may still bring a vote.
    let excused: Vec<_> =
        run.during_and_after(|period| period.may_move_lead || period.is_disturbed).collect();
    let (mut violations, mut tested) = (Vec::new(), false);
    for &node in &run.candidates {
        let joined: IntervalSet =
            run.when(|period| !period.cut_off[node]).chain(excused.iter().cloned()).collect();
        let unseen: IntervalSet =
            run.when(|period| !period.worst.up[node] || !period.worst.reachable[node]).collect();
        for alone in joined.gaps(0..u64::MAX) {
            let lives = unseen.gaps(alone.clone());
            let answers = Vec::from_iter(lives.iter().flat_map(|life| late_answers(run, node, life)));
            // A node that claims all along never stands for election, and so shows nothing.
            tested |= answers.iter().rev().skip(1).any(|answer| !answer.leads);
            violations.extend(violation(run, node, &alone, &answers));
        }
    }
    let lacking = match () {
        () if run.group.claims.is_empty() => {
            Some("no node ever claimed to lead; check what the probe reads as `leads`")
        }
        () if tested => None,
        () => Some(
            "no node said no after it had been cut off from every quorum for a failover; isolate a follower for longer",
        ),
    };
    Outcome::of(violations, lacking.map(Into::into))
}

/// What a node answered while it ran `alone`, once it had had a failover to read what came before.
fn late_answers<'h>(run: &Run<'_, 'h>, node: usize, alone: &Range<u64>) -> Vec<&'h Call> {
    let probes = invoked_in(run.probes(node), alone.clone()).iter().copied();
    let mut answers = probes.filter(|probe| probe.is_ok() && probe.completed < alone.end).peekable();
    // Only an answer shows that a program has finished starting, and runs.
    let since = answers.peek().map_or(alone.end, |first| first.completed);
    let wait = run.failover.saturating_add(run.allowance);
    answers.filter(|answer| run.starved.length_outside(&(since..answer.invoked)) >= wait).collect()
}

fn violation(run: &Run, node: usize, alone: &Range<u64>, answers: &[&Call]) -> Option<Violation> {
    let no = answers.iter().find(|answer| !answer.leads)?;
    let later = invoked_in(&run.group.calls, no.completed.saturating_add(1)..alone.end).iter();
    let claims: Vec<_> =
        later.filter(|call| call.claimant() == Some(no.node) && call.completed < alone.end).collect();
    let claim = claims.first()?;
    let no = answers.iter().rfind(|answer| !answer.leads && answer.precedes(claim))?;
    let summary = format!(
        "{} had been cut off from every quorum since {}, yet it said no at {} and claimed to lead at {}",
        run.name(node),
        moment(alone.start),
        moment(no.completed),
        moment(claim.completed),
    );
    Some(Violation::new(summary, claim.completed, &[no, claim], claims.iter().map(|claim| claim.line)))
}
