//! `stable-leader`: a leader that keeps its links to a quorum, and that nothing touches, keeps the lead.
//!
//! A leader answers for this only once it is established: the cluster was whole and at rest under it, with
//! nothing left of earlier faults. It then does so through later faults and their heals, until it is exposed.

use std::collections::BTreeMap;
use std::ops::Range;

use super::position::Position;
use crate::check::intervals::IntervalSet;
use crate::check::reign::Tenure;
use crate::check::run::{Run, invoked_in};
use crate::check::{Outcome, Violation};
use crate::history::{Call, RecordedChange};
use crate::model::duration::moment;

/// How many failovers before a leader's last claim a stall may have set off the election that deposed it.
const STALL_FAILOVERS: u64 = 3;

pub fn check(run: &Run) -> Outcome {
    let (agreements, mut positions) = (run.agreements(), BTreeMap::new());
    let troubled: IntervalSet = run.when(|period| !period.is_healed).collect();
    let (mut violations, mut tested, mut unproven) = (Vec::new(), false, None);
    for tenure in &run.group.tenures {
        let Some(&leader) = run.numbers.get(&tenure.first.node) else { continue };
        let position = &*positions.entry(leader).or_insert_with(|| Position::of(run, leader));
        let trial = Trial { run, tenure, leader, position, agreements: &agreements, troubled: &troubled };
        let deposal = trial.deposal();
        let end = deposal.map_or(tenure.last.invoked, |deposal| deposal.completed);
        for safe in position.exposed.gaps(tenure.first.completed..end) {
            let Some(since) = trial.rest_in(safe.clone(), Some(&position.incomplete)) else { continue };
            let faults = faults_in(run, since..safe.end);
            tested |= faults.iter().any(|fault| trial.has_outlasted(fault, safe.end));
            match deposal
                .filter(|_| safe.end == end)
                .map(|deposal| trial.violation(deposal, since, faults.last()))
            {
                Some(Ok(violation)) => violations.push(violation),
                Some(Err(doubt)) => unproven = unproven.or(Some(doubt)),
                None => {}
            }
        }
    }
    let untested = "no settled leader kept its links to a quorum through a fault as long as a failover, and its heal; use a plan that \
                    spares the leader, such as `flap`";
    Outcome::of(violations, unproven.or((!tested).then(|| untested.into())))
}

fn faults_in<'h>(run: &Run<'_, 'h>, window: Range<u64>) -> Vec<&'h RecordedChange> {
    run.group.history.nemesis.faults().filter(|fault| window.contains(&fault.began)).collect()
}

struct Trial<'t, 'g, 'h> {
    run: &'t Run<'g, 'h>,
    tenure: &'t Tenure<'h>,
    leader: usize,
    position: &'t Position,
    agreements: &'t [(Range<u64>, usize)],
    troubled: &'t IntervalSet,
}

impl<'h> Trial<'_, '_, 'h> {
    /// The first sign that the tenure was over: the leader's no, or anyone's claim of a higher epoch.
    fn deposal(&self) -> Option<&'h Call> {
        let Tenure { first, epoch, resigned, .. } = *self.tenure;
        let claims = &self.run.group.claims;
        let later = claims[claims.partition_point(|claim| claim.call.completed < first.completed)..].iter();
        let mut later = later.take_while(|claim| {
            epoch.is_some() && resigned.is_none_or(|no| claim.call.completed < no.completed)
        });
        later.find(|claim| claim.epoch > epoch).map(|claim| claim.call).or(resigned)
    }

    /// The first time in `window`, and not in `except`, at which the cluster had been whole and agreed on the
    /// leader for half a failover, and no node reported an epoch with which it could yet depose it.
    fn rest_in(&self, window: Range<u64>, except: Option<&IntervalSet>) -> Option<u64> {
        let passed = self.agreements.partition_point(|(agreed, _)| agreed.end < window.start);
        let within = self.agreements[passed..].iter().take_while(|(agreed, _)| agreed.start < window.end);
        within
            .filter(|(_, leader)| *leader == self.leader)
            .flat_map(|(agreed, _)| self.troubled.gaps(agreed.clone()))
            .map(|calm| {
                calm.start.saturating_add(self.run.failover / 2).max(window.start)..calm.end.min(window.end)
            })
            .flat_map(|rest| except.map_or_else(|| vec![rest.clone()], |except| except.gaps(rest.clone())))
            .find(|rest| !rest.is_empty() && !self.is_outranked(rest.start))
            .map(|rest| rest.start)
    }

    fn is_outranked(&self, time: u64) -> bool {
        let latest =
            self.run.candidates.iter().filter_map(|&node| invoked_in(self.run.probes(node), 0..time).last());
        self.tenure.epoch.is_some()
            && latest.into_iter().any(|probe| probe.epoch.as_deref() > self.tenure.epoch)
    }

    /// Whether a fault harmed the cluster for long enough to time a node out, and the leader saw it come to rest again before `end`.
    fn has_outlasted(&self, fault: &RecordedChange, end: u64) -> bool {
        let Some(landed) = fault.ended.filter(|_| fault.landed()) else { return false };
        let least = fault.began.saturating_add(self.run.failover).max(landed);
        self.run.periods_of(landed, least).all(|period| !period.is_whole)
            && self.rest_in(landed..end, None).is_some()
    }

    /// The violation by a leader that was established `since`, or why its deposal proves none.
    fn violation(
        &self,
        deposal: &Call,
        since: u64,
        fault: Option<&&RecordedChange>,
    ) -> Result<Violation, String> {
        let (name, time) = (self.run.name(self.leader), moment(deposal.completed));
        let earlier = invoked_in(self.run.probes(self.leader), 0..deposal.invoked).iter();
        let claim = earlier
            .copied()
            .rfind(|probe| probe.leads && probe.precedes(deposal))
            .unwrap_or(self.tenure.first);
        if self.has_stalled(claim, deposal) {
            return Err(format!(
                "{name} lost the lead at {time}, but the harness or a node had just stalled; run it on a less busy machine"
            ));
        }
        let Some(fault) = fault else {
            return Err(format!(
                "{name} lost the lead at {time}, with no fault since it had settled; read its log"
            ));
        };
        let what = match (deposal.claimant(), &deposal.epoch) {
            (Some(node), Some(epoch)) => format!("{} claimed epoch {epoch}", self.run.group.text(node)),
            _ => "it said no".to_owned(),
        };
        let summary = format!(
            "{name} had led with a quorum behind it since {}, and the fault at {} left it that quorum, yet {what} at {time}",
            moment(since),
            moment(fault.began),
        );
        Ok(Violation::new(summary, deposal.completed, &[claim, deposal], [deposal.line]))
    }

    /// Whether the harness starved shortly before a deposal, or a node that no fault touched was slow. A busy
    /// machine can hold up a node, or its disk, and leave the harness running.
    fn has_stalled(&self, claim: &Call, deposal: &Call) -> bool {
        let run = self.run;
        let window =
            claim.invoked.saturating_sub(run.failover.saturating_mul(STALL_FAILOVERS))..deposal.completed;
        let is_slow = |call: &&Call| {
            // Writes wait out an election, so they tell only as long as the leader led.
            let end = if call.is_write() { call.completed.min(claim.invoked) } else { call.completed };
            let is_telling = !call.is_write() || call.node == claim.node;
            let is_untouched = |&node: &usize| !self.position.severed[node].touches(&(call.invoked..end));
            is_telling
                && end.saturating_sub(call.invoked) > run.failover / 4
                && run.numbers.get(&call.node).is_some_and(is_untouched)
        };
        run.starved.touches(&window) || invoked_in(&run.group.calls, window).iter().any(is_slow)
    }
}
