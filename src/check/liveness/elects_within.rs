//! `elects-within`: a quorum that is up and linked does not go without a leader for longer than a bound.
//!
//! Where the workload writes, to lead is to have a write succeed; elsewhere it is to claim. An accusation
//! takes every doubt in the system's favour, and a pass takes every doubt against it. Time in which the
//! harness starved counts for neither.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::check::group::{DEPOSE, split_by};
use crate::check::intervals::IntervalSet;
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::history::{Call, Kind, Phase};
use crate::model::duration::{length, moment};

/// A node that goes untried for this many failovers may have led unseen. It allows for a probe's time-out.
const PATIENCE_FAILOVERS: u64 = 3;

pub fn check(run: &Run, bound: u64) -> Outcome {
    let group = run.group;
    let writes = run.tries_writes;
    // A cas also fails where the value has changed.
    let is_telling = |call: &Call| call.is_write() && (call.kind, call.outcome) != (Kind::Cas, Phase::Fail);
    let is_attempt = |call: &&Call| if writes { is_telling(call) } else { call.kind == Kind::Probe };
    let trial = Trial {
        run,
        bound,
        writes,
        patience: PATIENCE_FAILOVERS * run.failover,
        attempts: group.calls.iter().copied().filter(is_attempt).collect(),
    };
    let (Some(first), Some(last)) = (trial.attempts.first(), trial.attempts.last()) else {
        return Outcome::inconclusive("no node was asked anything; check the workload's probe");
    };
    // Otherwise a mistake in how the system is asked would pass for its failure to elect.
    if !trial.attempts.iter().any(|attempt| trial.succeeded(attempt)) {
        let never = if writes { "no write ever succeeded" } else { "no node ever claimed to lead" };
        return Outcome::Inconclusive(format!(
            "{never}, even before a fault; check the workload against the replies"
        ));
    }
    let watched = first.invoked..last.invoked;
    Outcome::of(trial.violations(watched.clone()), trial.lacking(watched))
}

struct Trial<'g, 'h> {
    run: &'g Run<'g, 'h>,
    bound: u64,
    writes: bool,
    patience: u64,
    /// The operations that could show a leader, in order of invocation.
    attempts: Vec<&'h Call>,
}

impl<'h> Trial<'_, 'h> {
    fn succeeded(&self, attempt: &Call) -> bool {
        if self.writes { attempt.is_ok() } else { attempt.leads }
    }

    /// Whether an attempt may show a leader that is linked to a quorum. An unreadable reply may have been a yes,
    /// and a leader behind a slow link or disk may take a write after its client has given up.
    fn may_show_leader(&self, attempt: &Call) -> bool {
        let claimant = attempt.claimant();
        let mut periods = self.run.periods_of(attempt.invoked, attempt.invoked);
        let may_be_late = self.writes
            && attempt.outcome == Phase::Info
            && periods.any(|period| period.is_disturbed || period.is_degraded);
        (self.succeeded(attempt) || attempt.unreadable || may_be_late)
            && self.run.numbers.get(&claimant.unwrap_or(attempt.node)).is_none_or(|&node| {
                self.run.periods_of(attempt.invoked, attempt.completed).any(|period| {
                    if claimant.is_some() { period.best.backed[node] } else { period.best.served[node] }
                })
            })
    }

    /// A node that takes a write does its job, even with a stalled disk or one process down.
    fn surely_shows_leader(&self, attempt: &Call) -> bool {
        self.succeeded(attempt)
            && self.run.numbers.get(&attempt.claimant().unwrap_or(attempt.node)).is_some_and(|&node| {
                self.run.periods_of(attempt.invoked, attempt.completed).all(|period| {
                    period.worst.backed[node]
                        && if self.writes { period.best.up[node] } else { period.worst.up[node] }
                })
            })
    }

    /// Each candidate's attempts that show it not leading. A probe without an answer shows nothing.
    fn refusals(&self) -> BTreeMap<usize, Vec<&'h Call>> {
        let refused = self.attempts.iter().copied().filter(|attempt| self.writes || attempt.is_ok());
        let mut by_node = split_by(refused, |attempt| self.run.numbers.get(&attempt.node).copied());
        self.run
            .candidates
            .iter()
            .map(|&node| (node, by_node.remove(&Some(node)).unwrap_or_default()))
            .collect()
    }

    /// The stretches in which a node that might have led was not tried often enough.
    fn untried(&self, node: usize, attempts: &[&Call]) -> Vec<Range<u64>> {
        let out = self.run.periods.iter().filter(|period| !period.best.can_lead(node));
        let down = out.map(|period| period.during.clone());
        let covered: IntervalSet =
            down.chain(attempts.iter().map(|call| call.invoked..call.invoked)).collect();
        let mut gaps = covered.gaps(0..u64::MAX);
        gaps.retain(|gap| self.run.starved.length_outside(gap) > self.patience);
        gaps
    }

    fn violations(&self, watched: Range<u64>) -> Vec<Violation> {
        let refusals = self.refusals();
        let unfair = self.run.periods.iter().filter(|period| !period.is_fair);
        let unfair = unfair.map(|period| period.during.clone());
        let led = self.attempts.iter().filter(|attempt| self.may_show_leader(attempt));
        let untried = refusals.iter().flat_map(|(&node, attempts)| self.untried(node, attempts));
        let excused: IntervalSet = unfair
            .chain(led.map(|call| call.invoked..call.completed))
            .chain(untried)
            .chain(self.run.start_ups())
            .collect();
        let mut gaps = excused.gaps(watched);
        gaps.retain(|gap| self.run.starved.length_outside(gap) > self.bound);
        gaps.into_iter().filter_map(|gap| self.violation(gap, &refusals)).collect()
    }

    /// Proof that nobody led in `gap`: every node that might have was still tried in vain after the bound.
    fn violation(&self, gap: Range<u64>, refusals: &BTreeMap<usize, Vec<&'h Call>>) -> Option<Violation> {
        let (mut proof, mut instances) = (Vec::new(), Vec::new());
        for (&node, attempts) in refusals {
            let until = |time| attempts.partition_point(|attempt| attempt.invoked < time);
            let within = &attempts[until(gap.start)..until(gap.end)];
            instances.extend(within.iter().map(|attempt| attempt.line));
            if self.run.periods_of(gap.start + 1, gap.end - 1).all(|period| period.best.can_lead(node)) {
                // An attempt that the next fault or the end overtook might have succeeded.
                let ran_its_course = |attempt: &&&Call| {
                    attempt.outcome != Phase::Invoke
                        && self
                            .run
                            .periods_of(attempt.invoked, attempt.completed)
                            .all(|period| period.is_fair)
                };
                proof.push(*within.iter().rfind(ran_its_course)?);
            }
        }
        let end = proof.iter().map(|attempt| attempt.invoked).min()?;
        let duration = self.run.starved.length_outside(&(gap.start..end));
        let summary = format!(
            "a quorum was up and linked for {}, from {} to {}, yet {}",
            length(duration),
            moment(gap.start),
            moment(end),
            if self.writes {
                "no write through it succeeded"
            } else {
                "no node linked to it claimed to lead"
            },
        );
        let violation =
            Violation { duration: Some(duration), ..Violation::new(summary, gap.start, &proof, instances) };
        (duration > self.bound + self.run.allowance).then_some(violation)
    }

    fn lacking(&self, watched: Range<u64>) -> Option<String> {
        let mut led: Vec<&Call> =
            self.attempts.iter().copied().filter(|call| self.surely_shows_leader(call)).collect();
        led.sort_by_key(|call| call.completed);
        let hopeless = self
            .run
            .periods
            .iter()
            .filter(|period| !(0..period.best.up.len()).any(|node| period.best.can_lead(node)));
        let hopeless: IntervalSet = hopeless.map(|period| period.during.clone()).collect();

        // A leader may have been lost as soon as one success was sent, and found as late as the next came back.
        let mut since = watched.start;
        for (invoked, completed) in
            led.iter().map(|call| (call.invoked, call.completed)).chain([(0, watched.end)])
        {
            let mut gaps = hopeless.gaps(since..completed).into_iter();
            if let Some(gap) = gaps.find(|gap| self.run.starved.length_outside(gap) > self.bound) {
                let speed = if self.run.group.history.setup.speed() > 1.0 { "lower --speed, " } else { "" };
                return Some(format!(
                    "no leader was seen from {} to {}, but faults or too few answers in that time leave it \
                     unproven; {speed}leave the cluster in peace for longer between faults, or raise the bound",
                    moment(gap.start),
                    moment(gap.end),
                ));
            }
            since = since.max(invoked);
        }
        match self.run.group.tenures.get(1) {
            None => Some(format!("no leader was lost and replaced; {DEPOSE}")),
            Some(successor) if led.iter().any(|call| call.invoked >= successor.first.invoked) => None,
            Some(_) => Some("no successor was seen to act with a quorum behind it; give it longer".into()),
        }
    }
}
