//! What a violation of each property is commonly called. A property's name says what should happen, so on its own it
//! reads like good news: "linearizable", "recovers".

use crate::check::{Findings, Verdict};
use crate::model::Property;

/// What happens when the property does not hold, as a noun phrase that raises no alarm by itself.
pub fn anomaly(property: Property) -> &'static str {
    match property {
        Property::OneLeaderPerEpoch => "two leaders in one epoch",
        Property::OneLeaderAtATime => "two leaders at once",
        Property::EpochsNeverRegress => "an epoch that went backwards",
        Property::NoStaleWrites => "stale writes by a deposed leader",
        Property::OneSideTakesWrites => "writes on both sides of a partition",
        Property::NoLostWrites => "lost writes",
        Property::NoDuplicateWrites => "duplicated writes",
        Property::Linearizable => "a stale read or another non-linearizable result",
        Property::NoOverlappingWork => "jobs on two nodes at once",
        Property::WorkRunsOnce => "a job that ran twice or was dropped",
        Property::ElectsWithin => "a failover that took too long",
        Property::ConvergesWithin => "no agreement on one leader in time",
        Property::StableLeader => "a needless failover",
        Property::ElectionNeedsQuorum => "a leader elected without a quorum",
        Property::StopsWithin => "a cut-off leader that kept going",
        Property::WritesResumeWithin => "an outage that lasted too long",
        Property::Recovers => "a cluster that did not recover",
        Property::NoUnplannedExits => "a process that crashed",
        Property::Own(_) => "a failure of your own check",
    }
}

/// The anomaly as one run had it. `no-lost-writes` is also violated by a value that should not be there.
pub fn anomaly_in(findings: &Findings, property: Property) -> &'static str {
    let has_only_extra_values = property == Property::NoLostWrites
        && findings.verdict_of(property) == Verdict::Violated
        && findings.measures.writes.lost == 0;
    if has_only_extra_values { "values that no successful write explains" } else { anomaly(property) }
}

/// What to call an `anomaly` that breaks a promise. Two leaders are split brain only in a system that promises to have one.
pub fn broken_promise(property: Property, anomaly: &str) -> String {
    let is_split_brain = matches!(
        property,
        Property::OneLeaderPerEpoch | Property::OneLeaderAtATime | Property::OneSideTakesWrites
    );
    if is_split_brain { format!("split brain ({anomaly})") } else { anomaly.to_owned() }
}

/// Why a property may pass beside evidence that seems to contradict it. `has_lost_writes` says whether a set lost any.
pub fn scope_of_pass(property: Property, has_lost_writes: bool, has_exits: bool) -> Option<&'static str> {
    let registers = "this covers only the registers; the lost writes were to the set, which is separate data";
    let exits = "some processes did exit, but none of those exits counts as a crash, since a fault or the machine may explain it";
    (property == Property::Linearizable && has_lost_writes)
        .then_some(registers)
        .or((property == Property::NoUnplannedExits && has_exits).then_some(exits))
}
