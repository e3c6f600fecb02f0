//! `no-stale-writes`: no write is accepted in a lower epoch than a write of the same key that precedes it.
//!
//! A newer leader's mere claim makes no write stale: a fenced resource may accept the old token until it
//! has seen the new one.

use super::regression;
use crate::check::Outcome;
use crate::check::group::{Group, split_by};
use crate::check::outcome::DEPOSE;
use crate::history::Call;
use crate::model::duration::format_moment;

pub fn check(group: &Group) -> Outcome {
    let accepted = || group.calls.iter().copied().filter(|call| call.is_ok_write());
    let keys =
        split_by(accepted().filter_map(|call| Some((call, call.epoch.as_deref()?))), |(call, _)| call.key);
    // Writes of different keys are never compared, so their epochs are not evidence either.
    let missing_evidence = if keys
        .values()
        .any(|writes| writes.iter().any(|(_, epoch)| *epoch != writes[0].1))
    {
        None
    } else if accepted().next().is_none() {
        Some("no write was acknowledged; check that the workload writes, and what it reads as `ok`".into())
    } else if keys.is_empty() {
        Some("no acknowledged write has an epoch; read one from the reply, or withdraw this promise".into())
    } else {
        let of_a_key = if keys.len() > 1 { " of a key" } else { "" };
        Some(format!("all acknowledged writes{of_a_key} are in one epoch; {DEPOSE}"))
    };

    // Without `leader`, the node that was asked may only have passed the write on.
    let actor = |write: &Call| match write.leader {
        Some(leader) => (group.text(leader), "accepted"),
        None => (group.text(write.node), "acknowledged"),
    };
    let regressions = keys.into_values().flat_map(regression::find).collect();
    let violations = regression::violations(regressions, |(earlier, high), (later, low)| {
        let ((old, did), (new, had_done), of_key) = (actor(later), actor(earlier), group.of_key(later.key));
        let (sent, completed) = (format_moment(later.invoked), format_moment(earlier.completed));
        format!(
            "{old} {did} a write{of_key} in epoch {low}, sent at {sent}, after {new} had {had_done} one in epoch \
             {high} at {completed}"
        )
    });
    Outcome::of(violations, missing_evidence)
}
