//! The sentences that every form of the report shares. They may hold text from the history.

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use crate::check::{Findings, Measures, Verdict};
use crate::fault::FaultKind;
use crate::history::{Call, History, Kind, Phase};
use crate::model::duration::{exact, length};
use crate::model::text::{self, counted, listed};
use crate::model::{Promises, Property};

pub fn title(history: &History) -> String {
    let Some(run) = &history.setup.run else { return history.path.display().to_string() };
    let subject = text::title(&run.workload, run.variant.as_deref());
    let nodes = counted(history.setup.nodes.len(), "node");
    let speed =
        run.speed.map(|speed| format!(", speed {speed} (times are the cluster's)")).unwrap_or_default();
    format!("{subject} on {nodes}, nemesis {}, seed {}{speed}", run.plan, run.seed)
}

/// What follows the overall verdict.
pub fn conclusion(findings: &Findings) -> String {
    let verdict = findings.verdict();
    let reason = reason_for(verdict, &findings.promised_with(verdict), findings.doubt.as_ref());
    // Kinds with the same reason are named together. A violation stands whatever else went untested.
    let mut reasons: Vec<(&str, Vec<&str>)> = Vec::new();
    for left_out in findings.left_out.iter().filter(|_| verdict != Verdict::Violated) {
        match reasons.iter_mut().find(|(why, _)| *why == left_out.why) {
            Some((_, kinds)) => kinds.push(&left_out.kind),
            None => reasons.push((&left_out.why, vec![&left_out.kind])),
        }
    }
    let left_out = Vec::from_iter(
        reasons.iter().map(|(why, kinds)| format!("{} ({})", kinds.join(", "), text::excerpt(why, 200))),
    );
    if left_out.is_empty() { reason } else { format!("{reason}. Left out: {}", left_out.join("; ")) }
}

/// `names` are those of the promises that got the verdict.
pub fn reason_for(verdict: Verdict, names: &[&str], doubt: Option<&String>) -> String {
    match (verdict, doubt) {
        (Verdict::Passed, _) if names.len() == 1 => "the promise held".to_owned(),
        (Verdict::Passed, _) if names.len() == 2 => "both promises held".to_owned(),
        (Verdict::Passed, _) => format!("all {} promises held", names.len()),
        (Verdict::Violated, _) => names.join(", "),
        (Verdict::Inconclusive, Some(doubt)) => doubt.clone(),
        (Verdict::Inconclusive, None) => format!("too little evidence for {}", names.join(", ")),
    }
}

pub fn with_terms(property: Property, promises: &Promises) -> String {
    match promises.bound(property) {
        Some(bound) => format!("{} = {}", property.name(), as_written(bound)),
        None if promises.covers_all(property) => format!("{} = all", property.name()),
        None => property.name().to_owned(),
    }
}

/// A bound without loss, and in one unit where one would use one: `1.5s`, not `1s 500ms`.
fn as_written(bound: Duration) -> String {
    let is_whole_minutes = bound.subsec_nanos() == 0 && bound.as_secs().is_multiple_of(60);
    if is_whole_minutes { exact(bound) } else { format!("{bound:?}") }
}

/// What to bear in mind when a property that nobody promised did not hold.
pub fn aside(property: Property) -> Option<&'static str> {
    (property == Property::OneLeaderAtATime)
        .then_some("normal in most systems: a deposed leader takes a while to find out")
}

/// Why the operations of a violation prove it, whatever the delays were.
pub fn reasoning(property: Property) -> &'static str {
    match property {
        Property::OneLeaderPerEpoch => {
            "An epoch belongs to one leader for good. Each claim has its leader and its epoch from one reply, so timing plays no part."
        }
        Property::OneLeaderAtATime => {
            "One node said that it led both before and after, without a break, and the other's claim was asked for and answered in between. No slow reply can explain that."
        }
        Property::EpochsNeverRegress => {
            "The higher epoch had been reported before the node was asked again, so the lower one is no late reply."
        }
        Property::NoStaleWrites => {
            "The write in the later epoch had been acknowledged before the other was sent, so the old epoch took a write after the new one had."
        }
        Property::NoLostWrites => {
            "A final read is taken once the cluster has settled. It must hold every write that was acknowledged before it, and none that failed or had not been sent. Writes with an unknown outcome count neither way."
        }
        Property::Linearizable => {
            "Each operation takes effect at one instant between its request and its reply. No choice of instants explains these. Operations that failed do not count, and one with an unknown outcome may take effect at any later time, or never."
        }
        Property::ElectsWithin => {
            "Every node that could have led was tried throughout, and still in vain after the bound. Time in which a fault left no quorum, or the harness starved, is not counted."
        }
        Property::ConvergesWithin => {
            "The nodes' own answers rule out every stretch in which one led and all others said no. Time in which the harness starved is not counted."
        }
        Property::Recovers => {
            "No fault was in force for longer than the bound, the nodes were asked throughout, and each process that ended was started again. Time in which the harness starved is not counted."
        }
        Property::NoUnplannedExits => {
            "The node's agent saw the process end, and had not killed it. A fatal signal or a panic is a bug whenever it comes; any other exit counts only with no fault in force or just healed."
        }
        Property::NoDuplicateWrites => {
            "Every add of the value that may have taken effect is counted, those with an unknown outcome too, and the final read holds it more often than that."
        }
        Property::StableLeader => {
            "No fault touched the leader itself, and it kept working links to a quorum the whole time."
        }
        Property::ElectionNeedsQuorum => {
            "The node said no after it had been cut off for a whole failover, so no vote from before the cut can have elected it."
        }
    }
}

pub fn counts(history: &History, measures: &Measures) -> Vec<String> {
    if history.import.is_some() {
        return vec![operations(history, "operation", |_| true)];
    }
    let mut times = measures.failover_times();
    times.sort_unstable();
    let took = match times[..] {
        [] => String::new(),
        [only] if measures.failovers() == 1 => format!(" ({})", length(only)),
        [only] => format!(" (one was timed: {})", length(only)),
        [.., longest] => {
            format!(" (median {}, longest {})", length(times[(times.len() - 1) / 2]), length(longest))
        }
    };
    let (elections, failovers) =
        (counted(measures.elections.len(), "election"), counted(measures.failovers(), "failover"));
    let burnt = measures.burnt_epochs.map(|count| format!(", {} burnt", counted(count, "epoch")));
    let gap = measures
        .longest_write_gap
        .map(|gap| format!("; the longest time with no successful write was {}", length(gap)));
    let mut lines = vec![
        format!("{} in {}", counted(measures.probes, "probe"), length(measures.duration)),
        format!("{elections}, {failovers}{took}{}{}", burnt.unwrap_or_default(), gap.unwrap_or_default()),
    ];
    if let Some((none, two)) = measures.leaderless.zip(measures.contested) {
        let [none, two] = [none, two].map(|time| if time == 0 { "no time".into() } else { length(time) });
        lines.push(format!("{none} without a leader, {two} with two"));
    }
    if history.setup.run.is_some() {
        let mut by_kind = BTreeMap::<FaultKind, usize>::new();
        history
            .nemesis
            .landed_faults()
            .filter_map(|fault| fault.kind())
            .for_each(|kind| *by_kind.entry(kind).or_default() += 1);
        let kinds = Vec::from_iter(by_kind.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ");
        let kinds = if kinds.is_empty() { kinds } else { format!("; those that did were {kinds}") };
        lines.push(format!(
            "{} landed, {} did not{kinds}",
            counted(measures.faults_landed, "fault"),
            measures.faults_not_landed
        ));
    }
    if let Some(packets) = &measures.packets {
        let lost = (packets.lost > 0).then(|| format!(", {} lost by the harness", packets.lost));
        let forwarded = counted(packets.forwarded as usize, "packet");
        lines.push(format!("{forwarded} forwarded, {} dropped{}", packets.dropped, lost.unwrap_or_default()));
    }
    let writes = &measures.writes;
    if writes.acknowledged + writes.failed + writes.unknown > 0 {
        // Without a final read nobody has looked.
        let lost = if history.clients.final_reads.is_empty() {
            String::new()
        } else {
            format!(", {} lost, {} duplicated", writes.lost, writes.duplicated)
        };
        let acknowledged = counted(writes.acknowledged, "write");
        lines.push(format!(
            "{acknowledged} acknowledged, {} failed, {} unknown{lost}",
            writes.failed, writes.unknown
        ));
    }
    let is_read = |call: &Call| call.kind == Kind::Read && !call.is_blank && !call.is_final;
    if history.clients.calls.iter().any(|call| is_read(call) && call.is_ok()) {
        lines.push(operations(history, "read", is_read));
    }
    if !measures.redirects.is_empty() {
        let counts = measures.redirects.iter().map(|(kind, count)| format!("{count} {}", kind.name()));
        lines.push(format!("routed writes were turned away: {}", listed(counts, 5)));
    }
    lines
}

/// How many calls fit, and what came of them.
fn operations(history: &History, noun: &str, fits: impl Fn(&Call) -> bool) -> String {
    let calls = || history.clients.calls.iter().filter(|call| fits(call));
    let [ok, failed] =
        [Phase::Ok, Phase::Fail].map(|outcome| calls().filter(|call| call.outcome == outcome).count());
    let (all, keys) = (calls().count(), HashSet::<_>::from_iter(calls().filter_map(|call| call.key)).len());
    let keys = if keys > 0 { format!(" of {}", counted(keys, "key")) } else { String::new() };
    let model = history
        .import
        .as_ref()
        .and(history.setup.model)
        .map(|model| format!(", in the model `{}`", model.name()));
    format!(
        "{}{keys}{}: {ok} ok, {failed} failed, {} unknown",
        counted(all, noun),
        model.unwrap_or_default(),
        all - ok - failed
    )
}
