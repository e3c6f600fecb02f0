//! `one-leader-per-epoch`: no two nodes claim the same epoch, at any time.

use crate::check::group::{Group, split_by};
use crate::check::{Outcome, Violation};
use crate::model::duration::moment;

/// Each contested epoch is one violation. Its instances are the claims of all but the first claimant.
pub fn check(group: &Group) -> Outcome {
    let violations =
        split_by(&group.claims, |claim| claim.epoch).into_iter().filter_map(|(epoch, claims)| {
            let (epoch, first) = (epoch?, claims[0]);
            let rivals = || claims.iter().filter(|claim| claim.node != first.node);
            let rival = rivals().next()?;
            let summary = format!(
                "{} claimed epoch {epoch} at {}, which {} had claimed at {}",
                group.text(rival.node),
                moment(rival.call.completed),
                group.text(first.node),
                moment(first.call.completed),
            );
            let instances = rivals().map(|claim| claim.call.line);
            Some(Violation::new(summary, rival.call.completed, &[first.call, rival.call], instances))
        });
    Outcome::of(violations.collect(), group.lacks_two_epochs())
}
