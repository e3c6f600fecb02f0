//! Why a history as a whole cannot pass, whatever each property's own evidence is.

use super::group::Group;
use super::intervals::IntervalSet;
use super::{Finding, LeftOut, Measures};
use crate::history::{Call, Ending, History, Kind, Phase};
use crate::model::duration::{length, moment, nanoseconds};
use crate::model::{Promise, Property};

/// At the end of a run, the last sign of a leader may be this many failovers old, which allows for a time-out.
const FRESH_FAILOVERS: u64 = 3;

pub const NOTHING_PROMISED: &str =
    "nothing is promised; say what should hold with --promise NAME, or under `promises`";

/// Why a run of ours is no fair test, whatever its clients saw.
pub fn about_fairness(history: &History, measures: &Measures) -> Option<String> {
    history.setup.run.as_ref()?;
    let last_words = history.nemesis.end.as_ref().and_then(|end| end.note.as_ref());
    match history.nemesis.ending() {
        None => {
            Some("the run was cut short before it recorded its end; run it again and let it finish".into())
        }
        Some(Ending::Interrupted) => Some("the run was interrupted; run it again and let it finish".into()),
        Some(Ending::Failed) => {
            let cause = last_words.and_then(|note| note.lines().next()).unwrap_or("no cause was recorded");
            Some(format!("the run failed ({cause}); fix that and run it again"))
        }
        Some(Ending::Finished) if measures.faults_landed == 0 && !history.clients.calls.iter().any(|call| call.leads) => Some(
            "no node ever claimed to lead; see that `leads` under [probe] fits the replies, and read the logs".into(),
        ),
        Some(Ending::Finished) if measures.faults_landed == 0 => Some(
            "no fault landed, so nothing was put to the test; use a plan with faults that this cluster can \
             take, or a longer --duration"
                .into(),
        ),
        Some(Ending::Finished) if measures.is_starved() && history.setup.speed() > 1.0 => {
            Some(format!(
                "the machine did not keep up with --speed {} for {} of {}; lower it",
                history.setup.speed(),
                length(measures.starved),
                length(measures.duration)
            ))
        }
        Some(Ending::Finished) if measures.is_starved() => Some(format!(
            "the harness starved for {} of {}; run it on a less busy machine, or with fewer nodes",
            length(measures.starved),
            length(measures.duration)
        )),
        Some(Ending::Finished) => None,
    }
}

/// Why a fair run has too little evidence for any property. A violation in it still stands.
pub fn about_evidence(history: &History, groups: &[Group], left_out: &[LeftOut]) -> Option<String> {
    history.setup.run.as_ref()?;
    let starved = IntervalSet::starved(history);
    let leaderless = groups.iter().find_map(|group| Some((group, leaderless_to_the_end(group, &starved)?)));
    if let Some((group, (what, since))) = leaderless {
        let of_group = group.name.map(|name| format!(" in group {}", group.text(name))).unwrap_or_default();
        return Some(format!(
            "{what}{of_group} from {} to the end of the run, so the cluster was not seen to survive; read the logs",
            moment(since)
        ));
    }
    let missed = left_out.iter().find(|left_out| left_out.was_asked_for)?;
    Some(format!(
        "the fault {} was asked for and not tested: {}; fix that, or take it out of the plan and of `tolerates`",
        missed.kind, missed.why
    ))
}

/// What was missing, and since when, if the group's last stretch without a leader never ended. Where the workload
/// writes, a leader must also take writes.
fn leaderless_to_the_end(group: &Group, starved: &IntervalSet) -> Option<(&'static str, u64)> {
    let setup = &group.history.setup;
    let fresh = nanoseconds(setup.failover?).saturating_mul(FRESH_FAILOVERS);
    let is_stale = |since: u64, end: u64| starved.length_outside(&(since..end)) > fresh;
    let last_claim = group.claims.last()?.call.completed;
    let end = group.probes.values().filter_map(|probes| probes.last()).map(|probe| probe.invoked).max()?;
    let mut last_answers =
        group.probes.values().filter_map(|probes| probes.iter().rfind(|probe| probe.is_ok()));
    if !last_answers.any(|answer| answer.leads && !is_stale(answer.completed, end)) {
        return Some(("no node led", last_claim));
    }
    // A cas also fails where the value has changed.
    let is_attempt = |call: &&&Call| call.is_write() && (call.kind, call.outcome) != (Kind::Cas, Phase::Fail);
    let writes = || group.calls.iter().filter(is_attempt);
    let written = writes().filter(|write| write.is_ok()).map(|write| write.completed).max()?;
    let mut in_vain = writes().map(|write| write.invoked).filter(|invoked| *invoked > written);
    let (first, last) = (in_vain.next()?, in_vain.next_back()?);
    (!setup.witness && is_stale(first, last)).then_some(("no write succeeded", written))
}

/// Why the promises that were checked cannot add up to a pass.
pub fn about_promises(history: &History, overrides: &[Promise], properties: &[Finding]) -> Option<String> {
    if let Some(unknown) = history.setup.unknown_promises.first() {
        return Some(format!(
            "a promise in the header was not checked, so correct it or upgrade dethrone: {unknown}"
        ));
    }
    // What every run promises says nothing about elections, so it must not hide a forgotten [promises].
    let defaults = history.setup.run.iter().flat_map(|run| &run.default_promises);
    let is_stated = |property: Property| {
        !defaults.clone().any(|name| name == property.name())
            || overrides.iter().any(|promise| promise.property == property)
    };
    let mut promised = properties.iter().filter(|finding| finding.promised).peekable();
    let why = match promised.peek() {
        None => NOTHING_PROMISED.to_owned(),
        Some(_) => NOTHING_PROMISED.replacen(';', " beyond what every run promises;", 1),
    };
    (!promised.any(|finding| is_stated(finding.property))).then_some(why)
}
