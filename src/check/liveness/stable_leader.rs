//! `stable-leader`: a leader that keeps its links to a quorum, and that no fault hits, keeps leadership.
//!
//! This applies only once the leader is settled: the cluster was fully healed and agreed on it, and the effects of
//! earlier faults were over. It then applies through later faults and heals, until it has a reason to step down.

use std::collections::BTreeMap;
use std::ops::Range;

use super::leader_links::LeaderLinks;
use crate::check::group::invoked_in;
use crate::check::intervals::{IntervalSet, intersection};
use crate::check::reign::Tenure;
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::history::{Call, Kind, RecordedChange};
use crate::model::duration::format_moment;

/// How many failovers before a leader's last claim a stall may have set off the election that deposed it.
const STALL_FAILOVERS: u64 = 3;

pub fn check(run: &Run) -> Outcome {
    let (agreements, mut by_leader) = (run.agreements(), BTreeMap::new());
    let unhealed: IntervalSet = run.when(|period| !period.is_healed).collect();
    let (mut violations, mut tested, mut unproven) = (Vec::new(), false, None);
    for tenure in &run.group.tenures {
        let Some(&leader) = run.numbers.get(&tenure.first.node) else { continue };
        let links = &*by_leader.entry(leader).or_insert_with(|| LeaderLinks::of(run, leader));
        let checker = Checker { run, tenure, leader, links, agreements: &agreements, unhealed: &unhealed };
        let deposal = checker.deposal();
        let end = deposal.map_or(tenure.last.invoked, |deposal| deposal.completed);
        for safe in links.exposed.gaps(tenure.first.completed..end) {
            let Some(since) = checker.settled_in(safe.clone(), Some(&links.any_severed)) else { continue };
            let faults =
                || run.history.nemesis.faults().filter(|fault| (since..safe.end).contains(&fault.began));
            tested |= faults().any(|fault| checker.has_outlasted(fault, safe.end));
            let Some(deposal) = deposal.filter(|_| safe.end == end) else { continue };
            match checker.violation(deposal, since, faults().next_back()) {
                Ok(violation) => violations.push(violation),
                Err(reason) => unproven = unproven.or(Some(reason)),
            }
        }
    }
    let untested = "no settled leader kept its links to a quorum through a fault as long as a failover, and its \
                    heal; use a plan that spares the leader, such as `flap`";
    Outcome::of(violations, unproven.or((!tested).then(|| untested.into())))
}

/// Checks one tenure.
struct Checker<'t, 'g, 'h> {
    run: &'t Run<'g, 'h>,
    tenure: &'t Tenure<'h>,
    leader: usize,
    links: &'t LeaderLinks,
    agreements: &'t [(Range<u64>, usize)],
    unhealed: &'t IntervalSet,
}

impl<'h> Checker<'_, '_, 'h> {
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

    /// The first time in `window`, and not in `except`, at which the cluster had been healed and agreed on the
    /// leader for half a failover, and no node reported an epoch with which it could yet depose it.
    fn settled_in(&self, window: Range<u64>, except: Option<&IntervalSet>) -> Option<u64> {
        let delay = self.run.group.failover / 2;
        let passed = self.agreements.partition_point(|(agreed, _)| agreed.end < window.start);
        let within = self.agreements[passed..].iter().take_while(|(agreed, _)| agreed.start < window.end);
        within
            .filter(|(_, leader)| *leader == self.leader)
            .flat_map(|(agreed, _)| self.unhealed.gaps(agreed.clone()))
            .map(|healed| intersection(&(healed.start.saturating_add(delay)..healed.end), &window))
            .flat_map(|it| except.map_or_else(|| vec![it.clone()], |except| except.gaps(it.clone())))
            .find(|it| !it.is_empty() && !self.has_higher_epoch(it.start))
            .map(|it| it.start)
    }

    /// Whether any node's latest probe before `time` reported a higher epoch than the leader's.
    fn has_higher_epoch(&self, time: u64) -> bool {
        let (run, epoch) = (self.run, self.tenure.epoch);
        let mut latest =
            run.candidates.iter().filter_map(|&node| invoked_in(run.probes(node), 0..time).last());
        epoch.is_some() && latest.any(|probe| probe.epoch.as_deref() > epoch)
    }

    /// Whether a fault lasted long enough to time a node out, and the leader was settled again before `end`.
    fn has_outlasted(&self, fault: &RecordedChange, end: u64) -> bool {
        let Some(landed) = fault.ended.filter(|_| fault.landed()) else { return false };
        let timed_out = fault.began.saturating_add(self.run.group.failover).max(landed);
        self.run
            .periods_of(landed, timed_out)
            .all(|period| !period.is_connected || period.steps_only_clocks())
            && self.settled_in(landed..end, None).is_some()
    }

    /// The violation by a leader that had been settled `since`, or the reason why its deposal does not prove one.
    fn violation(
        &self,
        deposal: &Call,
        since: u64,
        fault: Option<&RecordedChange>,
    ) -> Result<Violation, String> {
        let (name, time) = (self.run.node(self.leader), format_moment(deposal.completed));
        let unproven = |why: &str| format!("{name} lost leadership at {time}, {why}");
        let earlier = invoked_in(self.run.probes(self.leader), 0..deposal.invoked).iter();
        let claim = earlier.copied().rfind(|probe| probe.leads && probe.precedes(deposal));
        let claim = claim.unwrap_or(self.tenure.first);
        if self.has_stalled(claim, deposal) {
            return Err(unproven(
                "but the harness or a node had just stalled; run it on a less busy machine",
            ));
        }
        let fault = fault.ok_or_else(|| unproven("with no fault since it had settled; read its log"))?;
        let what = match (deposal.claimant(), &deposal.epoch) {
            (Some(node), Some(epoch)) => format!("{} claimed epoch {epoch}", self.run.group.text(node)),
            _ => "it said no".to_owned(),
        };
        let (since, fault) = (format_moment(since), format_moment(fault.began));
        let summary = format!(
            "{name} had led with a quorum behind it since {since}, and the fault at {fault} left it that quorum, yet \
             {what} at {time}"
        );
        Ok(Violation::new(summary, deposal.completed, &[claim, deposal], [deposal.line]))
    }

    /// Whether the harness was starved shortly before a deposal, or a node that no fault touched was slow. A busy
    /// machine can hold up a node, or its disk, and leave the harness running.
    fn has_stalled(&self, claim: &Call, deposal: &Call) -> bool {
        let run = self.run;
        let lead_time = run.group.failover.saturating_mul(STALL_FAILOVERS);
        let window = claim.invoked.saturating_sub(lead_time)..deposal.completed;
        let is_slow = |call: &&Call| {
            // Writes and reads wait out an election, so their latency counts only while the leader may have led.
            let end = match call.kind {
                Kind::Probe => call.completed,
                _ if call.is_write() => call.completed.min(claim.invoked),
                _ => call.completed.min(deposal.invoked),
            };
            let is_relevant = !call.is_write() || call.node == claim.node;
            let is_untouched = |&node: &usize| !self.links.severed[node].touches(&(call.invoked..end));
            is_relevant
                && end.saturating_sub(call.invoked) > run.group.failover / 4
                && run.numbers.get(&call.node).is_some_and(is_untouched)
        };
        run.group.starved.touches(&window) || invoked_in(&run.group.calls, window).iter().any(is_slow)
    }
}
