//! `election-needs-quorum`: a node that is cut off from every quorum does not become leader.
//!
//! Votes that reached it before the cut may still elect it. So it must first have run, cut off, for a
//! failover, and have said no after that. From then on, it must not lead, even after a pause or a restart.

use std::ops::Range;

use crate::check::group::{NO_CLAIMS, invoked_in};
use crate::check::intervals::IntervalSet;
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::history::Call;
use crate::model::duration::format_moment;

pub fn check(run: &Run) -> Outcome {
    // An operator may force a promotion, and a frame that was held or delayed may still bring a vote.
    let excused = Vec::from_iter(run.during_and_after(|period| period.may_move_lead || period.delays_frames));
    let (mut violations, mut tested) = (Vec::new(), false);
    for &node in &run.candidates {
        let connected: IntervalSet =
            run.when(|period| !period.cut_off[node]).chain(excused.clone()).collect();
        let unseen: IntervalSet = run.when(|period| !period.is_observable(node)).collect();
        for alone in connected.gaps(0..u64::MAX) {
            let running = unseen.gaps(alone.clone());
            let answers = Vec::from_iter(running.iter().flat_map(|it| late_answers(run, node, it)));
            // A node that claims all along never stands for election, and so shows nothing.
            tested |= answers.iter().rev().skip(1).any(|answer| !answer.leads);
            violations.extend(violation(run, node, &alone, &answers));
        }
    }
    let untested = "no node said no after it had been cut off from every quorum for a failover; isolate a follower for longer";
    let missing = if run.group.claims.is_empty() { Some(NO_CLAIMS) } else { (!tested).then_some(untested) };
    Outcome::of(violations, missing.map(Into::into))
}

/// A node's answers while it ran `alone`, after it had had a failover's time to process earlier messages.
fn late_answers<'h>(run: &Run<'_, 'h>, node: usize, alone: &Range<u64>) -> Vec<&'h Call> {
    let mut answers = run.answers(node, alone).peekable();
    // Only an answer shows that a program has finished starting, and runs.
    let since = answers.peek().map_or(alone.end, |first| first.completed);
    let wait = run.group.failover.saturating_add(run.allowance);
    answers.filter(|answer| run.group.elapsed(&(since..answer.invoked)) >= wait).collect()
}

fn violation(run: &Run, node: usize, alone: &Range<u64>, answers: &[&Call]) -> Option<Violation> {
    let no = answers.iter().find(|answer| !answer.leads)?;
    let later = invoked_in(&run.group.calls, no.completed.saturating_add(1)..alone.end).iter();
    let claims =
        Vec::from_iter(later.filter(|it| it.claimant() == Some(no.node) && it.completed < alone.end));
    let claim = claims.first()?;
    let no = answers.iter().rfind(|answer| !answer.leads && answer.precedes(claim))?;
    let summary = format!(
        "{} had been cut off from every quorum since {}, yet it said no at {} and claimed to lead at {}",
        run.node(node),
        format_moment(alone.start),
        format_moment(no.completed),
        format_moment(claim.completed),
    );
    Some(Violation::new(summary, claim.completed, &[no, claim], claims.iter().map(|claim| claim.line)))
}
