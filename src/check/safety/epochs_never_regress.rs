//! `epochs-never-regress`: no node claims a lower epoch than it has claimed before, restarts included.
//!
//! Nodes are compared with each other only under `"across-nodes"`, since a paused candidate may rightly win an epoch late.

use std::ops::Range;

use super::regression;
use crate::check::group::{Claim, Group, invoked_in, split_by};
use crate::check::intervals::IntervalSet;
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::fault::Action;
use crate::model::duration::format_moment;

/// With `all`, the epoch in a no counts too.
pub fn check(group: &Group, all: bool) -> Outcome {
    let claims = group.claims.iter().filter_map(|claim| Some((claim.node, (claim.call, claim.epoch?))));
    let noes = group.probes.values().flatten().filter(|probe| all && !probe.leads);
    let noes = noes.filter_map(|&probe| Some((probe.node, (probe, probe.epoch.as_deref()?))));
    let verb = if all { "reported" } else { "claimed" };
    let mut violations = Vec::new();
    // A member that has been replaced is another node under the same name.
    let changes = &group.history.nemesis.changes;
    let replacements = Vec::from_iter(changes.iter().filter(|change| change.action == Action::Replace));
    let generation = |node, time| {
        replacements.iter().filter(|change| change.began < time && change.affects(group.text(node))).count()
    };
    let reports =
        split_by(claims.chain(noes), |(node, (call, _))| (*node, generation(*node, call.completed)));
    for ((node, _), reports) in reports {
        let regressions = regression::find(reports.into_iter().map(|(_, report)| report).collect());
        violations.extend(regression::violations(regressions, |(earlier, high), (later, low)| {
            let (node, earlier, later) =
                (group.text(node), format_moment(earlier.completed), format_moment(later.completed));
            format!("{node} {verb} epoch {low} at {later}, after it had {verb} epoch {high} at {earlier}")
        }));
    }
    Outcome::of(violations, group.lacks_two_epochs())
}

/// Looks for a later leader with a lower epoch than an earlier one. A deposed leader that has yet to find out is not a
/// later leader. It becomes one if it says no and then claims again, or if the healed cluster settles on it.
pub fn check_across_nodes(group: &Group, run: Option<&Run>) -> Outcome {
    // Each claim that set a new highest epoch, in order of completion.
    let mut maxima: Vec<&Claim> = Vec::new();
    for claim in group.claims.iter().filter(|claim| claim.epoch.is_some()) {
        if maxima.last().is_none_or(|highest| highest.epoch < claim.epoch) {
            maxima.push(claim);
        }
    }
    let settled = run.map(settled_leaders).unwrap_or_default();
    let mut violations = Vec::new();
    for (node, claims) in split_by(group.claims.iter().filter(|it| it.call.leads), |claim| claim.node) {
        let noes = Vec::from_iter(group.probes[&node].iter().copied().filter(|it| it.is_ok() && !it.leads));
        let mut reported = None;
        for claim in claims.into_iter().filter(|claim| claim.epoch.is_some()) {
            let time = claim.call.invoked;
            let no =
                invoked_in(&noes, 0..time).iter().rfind(|no| no.precedes(claim.call)).map(|no| no.invoked);
            let place = settled.partition_point(|(_, during)| during.end < time);
            let agreed =
                settled.get(place).filter(|(_, during)| during.start <= time).map(|(since, _)| *since);
            let Some(since) = no.max(agreed) else { continue };
            let earlier = maxima[..maxima.partition_point(|it| it.call.completed < since)].last();
            let Some(earlier) = earlier.filter(|it| it.epoch > claim.epoch && it.node != node) else {
                continue;
            };
            if let Some((high, low)) = earlier.epoch.zip(claim.epoch)
                && reported.replace((high, low)) != Some((high, low))
            {
                let (at, earlier_at) =
                    (format_moment(claim.call.completed), format_moment(earlier.call.completed));
                let (node, other) = (group.text(node), group.text(earlier.node));
                let summary = format!(
                    "{node} had the lead in epoch {low} at {at}, after {other} had led in epoch {high} at {earlier_at}"
                );
                violations.push(Violation::new(
                    summary,
                    claim.call.completed,
                    &[earlier.call, claim.call],
                    [claim.call.line],
                ));
            }
        }
    }
    Outcome::of_all([check(group, false), Outcome::of(violations, None)])
}

/// Each time from which a healed cluster agreed on one leader, with the part of that agreement after half a failover.
fn settled_leaders(run: &Run) -> Vec<(u64, Range<u64>)> {
    let unhealed: IntervalSet = run.when(|period| !period.is_healed).collect();
    let healed = run.agreements().into_iter().flat_map(|(agreed, _)| unhealed.gaps(agreed));
    healed
        .map(|it| (it.start, it.start.saturating_add(run.group.failover / 2)..it.end))
        .filter(|(_, it)| !it.is_empty())
        .collect()
}
