//! The sentences that all report formats share. They may contain text from the history.

use std::collections::{BTreeMap, HashSet};
use std::fmt::Display;

use super::anomaly::scope_of_pass;
use crate::check::{Finding, Findings, Verdict};
use crate::history::{Call, History, Kind, Phase};
use crate::model::duration::{exact, format_length};
use crate::model::text::{self, counted, excerpt, listed};
use crate::model::{OwnKind, Promises, Property};

/// The verdict's line names this many kinds of fault for one reason. `result.json` has them all.
const MAX_LEFT_OUT_KINDS: usize = 6;

/// The value after a prefix, or an empty string if there is no value.
pub fn prefixed(prefix: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!("{prefix}{value}")).unwrap_or_default()
}

pub fn title(history: &History) -> String {
    let Some(run) = &history.setup.run else { return history.path.display().to_string() };
    let workload = text::title(&run.workload, run.variant.as_deref());
    let nodes = counted(history.setup.nodes.len(), "node");
    let speed = run.speed.map(|speed| format!(", speed {speed} (times are the cluster's)"));
    format!("{workload} on {nodes}, nemesis {}, seed {}{}", run.plan, run.seed, speed.unwrap_or_default())
}

/// The explanation that follows the overall verdict.
pub fn conclusion(findings: &Findings) -> String {
    let verdict = findings.verdict();
    let mut reason = reason_for(verdict, &findings.promised_with(verdict), findings.doubt.as_ref());
    if verdict == Verdict::Passed
        && findings.measures.work.as_ref().is_some_and(|work| work.interrupted == Some(0))
    {
        reason += ". No pause or crash came in the middle of a job; the plan `interrupt-job` aims there, and needs jobs of 50 ms or more";
    }
    // A violation stands whatever else went untested.
    if verdict == Verdict::Violated || findings.left_out.is_empty() {
        return reason;
    }
    let (all, mut seen) = (&findings.left_out, HashSet::new());
    let by_reason = all.iter().filter(|first| seen.insert(&first.why)).map(|first| {
        let kinds = all.iter().filter(|other| other.why == first.why).map(|other| other.kind.as_str());
        format!("{} ({})", listed(kinds, MAX_LEFT_OUT_KINDS), excerpt(&first.why, 200))
    });
    format!("{reason}. Left out: {}", Vec::from_iter(by_reason).join("; "))
}

/// Explains a verdict. `names` lists the promises that got it.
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

/// A property's name with its promised bound. The bound is exact and has one unit: `1.5s`, not `1s 500ms`.
pub fn with_terms(property: Property, promises: &Promises) -> String {
    let terms = match promises.bound(property) {
        Some(bound) if bound.subsec_nanos() == 0 && bound.as_secs().is_multiple_of(60) => Some(exact(bound)),
        Some(bound) => Some(format!("{bound:?}")),
        None => promises.terms(property).map(|terms| terms.word().to_owned()),
    };
    property.name().to_owned() + &prefixed(" = ", terms)
}

/// A caveat to show when a property that nobody promised did not hold.
pub fn caveat(property: Property) -> Option<&'static str> {
    (property == Property::OneLeaderAtATime)
        .then_some("normal in most systems: a deposed leader takes a while to find out")
}

/// What a pass does not cover, if the run has other results that seem to contradict it.
pub fn scope(finding: &Finding, history: &History, findings: &Findings) -> Option<&'static str> {
    let has_lost_writes = findings.measures.writes.lost > 0;
    scope_of_pass(finding.property, has_lost_writes, !history.nemesis.exits.is_empty())
        .filter(|_| finding.outcome.verdict() == Verdict::Passed)
}

/// Why the operations of a violation prove it, whatever the delays were.
pub fn reasoning(property: Property) -> &'static str {
    match property {
        Property::OneLeaderPerEpoch => {
            "An epoch belongs to one leader forever. Each claim has its leader and its epoch from one reply, so timing plays no part."
        }
        Property::OneLeaderAtATime => {
            "One node answered that it was the leader at every probe of a period. Within that period, the other node was asked and gave the same answer. No slow reply can explain that."
        }
        Property::EpochsNeverRegress => {
            "The higher epoch had been reported before the node was asked again, so the lower one is no late reply."
        }
        Property::NoStaleWrites => {
            "The write in the later epoch had been acknowledged before the other was sent, so the old epoch took a write after the new one had."
        }
        Property::OneSideTakesWrites => {
            "Every link between the two sides was wholly cut, both ways, from before these writes were sent until after they were answered. Each side acknowledged one before the other was sent one, so neither merely took over from the other."
        }
        Property::NoLostWrites => {
            "A final read is taken once the cluster has settled. It must hold every write that was acknowledged before it, and none that failed or had not been sent. Writes with an unknown outcome count neither way."
        }
        Property::Linearizable => {
            "Each operation takes effect at one instant between its request and its reply. Whichever instants are chosen, these operations cannot have given these results. Operations that failed do not count, and one with an unknown outcome may take effect at any later time, or never."
        }
        Property::ElectsWithin => {
            "Every node that could have led was tried throughout, and none had succeeded when the bound ran out. Time in which a fault left no quorum, or the harness starved, is not counted."
        }
        Property::ConvergesWithin => {
            "The nodes' own answers rule out every interval in which one led and all others said no. Time in which the harness starved is not counted."
        }
        Property::Recovers => {
            "After the last fault was healed, the cluster had all the time that it is allowed. The nodes were asked throughout, and each process that ended was started again. Time in which dethrone itself was short of processor time is not counted."
        }
        Property::NoUnplannedExits => {
            "The node's agent saw the process end, and had not killed it. A fatal signal or a panic is a bug whenever it comes; any other exit counts only with no fault in force or just healed."
        }
        Property::NoDuplicateWrites => {
            "Every add of the value that may have taken effect is counted, those with an unknown outcome too, and the final read holds it more often than that."
        }
        Property::NoOverlappingWork => {
            "Each node began its job before the other ended its own, even allowing for delays in their reports. Neither job was aborted."
        }
        Property::WorkRunsOnce => {
            "The nodes themselves reported each job with its key, and every job with this key is counted."
        }
        Property::StopsWithin => {
            "The faults in force certainly left the node no quorum, or no support node. Time in which it was paused, or the harness starved, is not counted."
        }
        Property::WritesResumeWithin => {
            "Only time in which a quorum was certainly up and linked, to the support nodes too, is counted. Time in which the harness starved is not."
        }
        Property::Own(check) => match check.kind {
            OwnKind::Invariant => {
                "The expression was false, and was still false when every node that answered had been asked again."
            }
            OwnKind::Expect => {
                "The expression was false on every fresh set of replies, from the start of the step until its limit."
            }
            OwnKind::Checker => "This is the verdict of your own checker, which read the whole history.",
            OwnKind::Assert => "The program reported this itself.",
        },
        Property::StableLeader => {
            "No fault touched the leader itself, and it kept working links to a quorum the whole time."
        }
        Property::ElectionNeedsQuorum => {
            "The node said no after it had been cut off for a whole failover, so no vote from before the cut can have elected it."
        }
    }
}

pub fn counts(history: &History, findings: &Findings) -> Vec<String> {
    let measures = &findings.measures;
    if history.import.is_some() {
        return vec![outcome_counts(history, "operation", |_| true)];
    }
    let mut times = measures.failover_times();
    times.sort_unstable();
    let took = match times[..] {
        [] => String::new(),
        [only] if measures.failovers() == 1 => format!(" ({})", format_length(only)),
        [only] => format!(" (one was timed: {})", format_length(only)),
        [.., longest] => {
            format!(
                " (median {}, longest {})",
                format_length(times[(times.len() - 1) / 2]),
                format_length(longest)
            )
        }
    };
    let elections = counted(measures.elections.len(), "election");
    let failovers = counted(measures.failovers(), "failover");
    let burnt = prefixed(", ", measures.burnt_epochs.map(|count| counted(count, "epoch") + " burnt"));
    let gap = measures.longest_write_gap.map(format_length);
    let gap = prefixed("; the longest time with no successful write was ", gap);
    let length = format_length(measures.duration);
    // With no probe, the history's probes and elections are derived from the work, whose own counts say more.
    let mut lines = match history.setup.has_probe() {
        true if findings.promises.allow_several_primaries() => {
            let none =
                measures.leaderless.map(|time| format!("; {} without a primary", length_or_none(time)));
            vec![format!(
                "{} in {length}{}{gap}",
                counted(measures.probes, "probe"),
                none.unwrap_or_default()
            )]
        }
        true => vec![
            format!("{} in {length}", counted(measures.probes, "probe")),
            format!("{elections}, {failovers}{took}{burnt}{gap}"),
        ],
        // A lock that is taken for each job changes hands with no failure, so those changes are not timed.
        false => vec![format!("{} in {length}{gap}", counted(measures.failovers(), "handover"))],
    };
    if let Some((none, two)) =
        measures.leaderless.zip(measures.contested).filter(|_| history.setup.has_probe())
    {
        let [none, two] = [none, two].map(length_or_none);
        lines.push(format!("{none} without a leader, {two} with two"));
    }
    if history.setup.run.is_some() {
        let mut by_kind = BTreeMap::new();
        for kind in history.nemesis.landed_kinds() {
            *by_kind.entry(kind).or_insert(0) += 1;
        }
        let kinds = Vec::from_iter(by_kind.iter().map(|(kind, count)| format!("{count} {kind}"))).join(", ");
        let kinds = if kinds.is_empty() { kinds } else { format!("; landed by kind: {kinds}") };
        let landed = counted(measures.faults_landed, "fault");
        lines.push(format!("{landed} landed, {} did not{kinds}", measures.faults_not_landed));
    }
    if let Some(packets) = &measures.packets {
        let lost = (packets.lost > 0).then(|| format!(", {} lost by the harness", packets.lost));
        let forwarded = counted(packets.forwarded as usize, "packet");
        lines.push(format!("{forwarded} forwarded, {} dropped{}", packets.dropped, lost.unwrap_or_default()));
    }
    if let Some(work) = &measures.work {
        let gap = prefixed("; the longest time between two was ", work.longest_gap.map(format_length));
        let hit =
            work.interrupted.map(|count| format!("; a pause or a crash hit {count}")).unwrap_or_default();
        lines.push(format!(
            "{} done, {} aborted, {} unfinished{hit}{gap}",
            counted(work.done, "job"),
            work.aborted,
            work.unfinished
        ));
    }
    let writes = &measures.writes;
    if writes.acknowledged + writes.failed + writes.unknown > 0 {
        let (ok, failed, unknown) = (counted(writes.acknowledged, "write"), writes.failed, writes.unknown);
        let mut line = format!("{ok} acknowledged, {failed} failed, {unknown} unknown");
        // Only a final read can show that writes were lost or duplicated.
        if !history.clients.final_reads.is_empty() {
            line += &format!(", {} lost, {} duplicated", writes.lost, writes.duplicated);
        }
        lines.push(line);
    }
    let is_read = |call: &Call| call.kind == Kind::Read && !call.is_blank && !call.is_final;
    if history.clients.calls.iter().any(|call| is_read(call) && call.is_ok()) {
        lines.push(outcome_counts(history, "read", is_read));
    }
    if !measures.redirects.is_empty() {
        let counts = measures.redirects.iter().map(|(kind, count)| format!("{count} {}", kind.name()));
        lines.push(format!("routed writes were turned away: {}", listed(counts, 5)));
    }
    lines
}

fn length_or_none(time: u64) -> String {
    if time == 0 { "no time".into() } else { format_length(time) }
}

fn outcome_counts(history: &History, noun: &str, is_counted: impl Fn(&Call) -> bool) -> String {
    let calls = || history.clients.calls.iter().filter(|call| is_counted(call));
    let count = |outcome| calls().filter(|call| call.outcome == outcome).count();
    let (all, ok, failed) = (calls().count(), count(Phase::Ok), count(Phase::Fail));
    let keys = HashSet::<_>::from_iter(calls().filter_map(|call| call.key)).len();
    let keys = prefixed(" of ", (keys > 0).then(|| counted(keys, "key")));
    let model = history.import.as_ref().and(history.setup.model);
    let model = model.map(|model| format!(", in the model `{}`", model.name())).unwrap_or_default();
    format!("{}{keys}{model}: {ok} ok, {failed} failed, {} unknown", counted(all, noun), all - ok - failed)
}
