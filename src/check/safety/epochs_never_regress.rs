//! `epochs-never-regress`: no node claims a lower epoch than it has claimed before, restarts included.
//!
//! Nodes are never compared with each other: a paused candidate may rightly win an epoch late.

use super::regression;
use crate::check::Outcome;
use crate::check::group::{Group, split_by};
use crate::model::duration::format_moment;

/// With `all`, the epoch in a no counts too.
pub fn check(group: &Group, all: bool) -> Outcome {
    let claims = group.claims.iter().filter_map(|claim| Some((claim.node, (claim.call, claim.epoch?))));
    let noes = group.probes.values().flatten().filter(|probe| all && !probe.leads);
    let noes = noes.filter_map(|&probe| Some((probe.node, (probe, probe.epoch.as_deref()?))));
    let verb = if all { "reported" } else { "claimed" };
    let mut violations = Vec::new();
    for (node, reports) in split_by(claims.chain(noes), |(node, _)| *node) {
        let regressions = regression::find(reports.into_iter().map(|(_, report)| report).collect());
        violations.extend(regression::violations(regressions, |(earlier, high), (later, low)| {
            let (node, earlier, later) =
                (group.text(node), format_moment(earlier.completed), format_moment(later.completed));
            format!("{node} {verb} epoch {low} at {later}, after it had {verb} epoch {high} at {earlier}")
        }));
    }
    Outcome::of(violations, group.lacks_two_epochs())
}
