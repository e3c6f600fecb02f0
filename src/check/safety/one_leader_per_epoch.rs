//! `one-leader-per-epoch`: no two nodes claim the same epoch, at any time.

use crate::check::group::{Group, split_by};
use crate::check::{Outcome, Violation};
use crate::model::duration::format_moment;

/// Each contested epoch is one violation. It lists the claims of all but the first claimant.
pub fn check(group: &Group) -> Outcome {
    let mut violations = Vec::new();
    for (epoch, claims) in split_by(&group.claims, |claim| claim.epoch) {
        let Some(epoch) = epoch else { continue };
        let first = claims[0];
        let rivals = || claims.iter().filter(|claim| claim.node != first.node);
        let Some(rival) = rivals().next() else { continue };
        let (second, time) = (group.text(rival.node), format_moment(rival.call.completed));
        let (owner, earlier) = (group.text(first.node), format_moment(first.call.completed));
        let summary =
            format!("{second} claimed epoch {epoch} at {time}, which {owner} had claimed at {earlier}");
        let instances = rivals().map(|claim| claim.call.line);
        violations.push(Violation::new(summary, rival.call.completed, &[first.call, rival.call], instances));
    }
    Outcome::of(violations, group.lacks_two_epochs())
}
