//! The reasons why a history as a whole cannot pass, whatever the evidence for each property.

use super::group::Group;
use super::{Finding, Measures};
use crate::history::{Ending, History};
use crate::model::duration::{format_length, format_moment};
use crate::model::{OwnKind, Promise, Property};

pub const NOTHING_PROMISED: &str =
    "nothing is promised; say what should hold with --promise NAME, or under `promises`";

pub const NO_ASSERTIONS: &str = "no program reported an assertion; see that it is built with its SDK switched on, or take \
                                 out `assertions`";

/// Why a run was not a valid test: it did not finish, no fault landed, or the harness was starved.
pub fn about_validity(history: &History, measures: &Measures) -> Option<String> {
    history.setup.run.as_ref()?;
    let error = history.nemesis.end.as_ref().and_then(|end| end.note.as_ref()?.lines().next());
    let starved = format!("for {} of {}", format_length(measures.starved), format_length(measures.duration));
    let (speed, has_faults) = (history.setup.speed(), measures.faults_landed > 0);
    Some(match history.nemesis.ending() {
        None => "the run was cut short before it recorded its end; run it again and let it finish".into(),
        Some(Ending::Interrupted) => "the run was interrupted; run it again and let it finish".into(),
        Some(Ending::Failed) => {
            format!("the run failed ({}); fix that and run it again", error.unwrap_or("no cause was recorded"))
        }
        Some(Ending::Finished) if has_faults && !measures.is_starved() => return None,
        Some(Ending::Finished) if has_faults && speed > 1.0 => {
            format!("the machine did not keep up with --speed {speed} {starved}; lower it")
        }
        Some(Ending::Finished) if has_faults => {
            format!("the harness starved {starved}; run it on a less busy machine, or with fewer nodes")
        }
        Some(Ending::Finished) if history.clients.calls.iter().any(|call| call.leads) => {
            "no fault landed, so nothing was tested; use a plan with faults that this cluster can take, or a longer \
             --duration"
                .into()
        }
        Some(Ending::Finished) => {
            "no node ever claimed to lead; see that `leads` under [probe] fits the replies, and read the logs".into()
        }
    })
}

/// Why a valid run has too little evidence for any property to pass. Its violations still count.
pub fn about_evidence(history: &History, groups: &[Group]) -> Option<String> {
    history.setup.run.as_ref()?;
    if let Some((group, (what, since))) = groups.iter().find_map(|group| Some((group, final_outage(group)?)))
    {
        let of_group = group.name.map(|name| format!(" in group {}", group.text(name))).unwrap_or_default();
        return Some(format!(
            "{what}{of_group} from {} to the end of the run, so the cluster was not seen to survive; read the logs",
            format_moment(since)
        ));
    }
    if lacks_assertions(history) {
        return Some(NO_ASSERTIONS.to_owned());
    }
    // Without its record of the work, a run cannot show that the cluster went on working.
    if let Some(flaw) = history.setup.work.and(groups[0].jobs.flaw.clone()) {
        return Some(flaw);
    }
    let missed = history.nemesis.omissions.iter().find(|omission| omission.is_asked_for)?;
    Some(format!(
        "the fault {} was asked for and not tested: {}; fix that, or take it out of the plan and of `tolerates`",
        missed.kind, missed.why
    ))
}

/// Whether the programs were meant to report assertions, and reported none.
pub fn lacks_assertions(history: &History) -> bool {
    history.setup.assertions
        && history.nemesis.checks.iter().all(|it| it.name.own_kind() != Some(OwnKind::Assert))
}

/// If the group ended the run with no leader, or with one that accepted no writes, says which and since when.
fn final_outage(group: &Group) -> Option<(&'static str, u64)> {
    let setup = &group.history.setup;
    setup.failover?;
    let last_claim = group.claims.last()?.call.completed;
    let end = group.probes.values().filter_map(|probes| probes.last()).map(|probe| probe.invoked).max()?;
    let mut latest = group.probes.values().filter_map(|probes| probes.iter().rfind(|probe| probe.is_ok()));
    if !latest.any(|answer| answer.leads && !group.is_stale(&(answer.completed..end))) {
        return Some(("no node led", last_claim));
    }
    let writes = || group.calls.iter().filter(|call| call.tests_availability());
    let written = writes().filter(|write| write.is_ok()).map(|write| write.completed).max()?;
    let mut failures = writes().map(|write| write.invoked).filter(|invoked| *invoked > written);
    let failing = failures.next()?..failures.next_back()?;
    (!setup.witness && group.is_stale(&failing)).then_some(("no write succeeded", written))
}

/// Why the promises that were checked are not enough for a pass.
pub fn about_promises(history: &History, overrides: &[Promise], properties: &[Finding]) -> Option<String> {
    if let Some(unknown) = history.setup.unknown_promises.first() {
        return Some(format!(
            "a promise in the header was not checked, so correct it or upgrade dethrone: {unknown}"
        ));
    }
    // The default promises say nothing about elections, so they must not hide a forgotten [promises] table.
    let defaults = history.setup.run.iter().flat_map(|run| &run.default_promises);
    let is_explicit = |property: Property| {
        !defaults.clone().any(|name| name == property.name())
            || overrides.iter().any(|promise| promise.property == property)
    };
    let mut promised = properties.iter().filter(|finding| finding.promised).peekable();
    let why = match promised.peek() {
        None => NOTHING_PROMISED.to_owned(),
        Some(_) => NOTHING_PROMISED.replacen(';', " beyond what every run promises;", 1),
    };
    (!promised.any(|finding| is_explicit(finding.property))).then_some(why)
}
