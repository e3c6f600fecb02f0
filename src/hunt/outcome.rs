//! What a hunt needs to know of a run besides its verdicts: whether it played each round, and whether the cluster settled.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::required::Attempt;
use crate::check::{Findings, Measures, Verdict};
use crate::fault::{FaultKind, Heal};
use crate::history::{Call, Ending, History, Kind, Noted, Phase, RoundStart};
use crate::model::Property;
use crate::model::duration::{format_length, nanoseconds};

/// A healthy cluster never goes this many failovers without a leader, or without a successful write.
const OUTAGE_FAILOVERS: u64 = 10;

/// Judges the round at `index` of a run that was not abandoned. Adds those of its `kinds` that landed to `landed`.
pub fn judge(
    history: &History,
    findings: &Findings,
    index: usize,
    kinds: &BTreeSet<FaultKind>,
    landed: &mut BTreeSet<FaultKind>,
) -> Attempt {
    let (nemesis, measures) = (&history.nemesis, &findings.measures);
    if nemesis.ending() != Some(Ending::Finished) {
        return Attempt::Invalid("the run did not finish".to_owned());
    }
    let own = spans(history, index).map(|span| (measures.starved_during(&span), span.end - span.start));
    let own = own.fold((0, 0), |sum, part| (sum.0 + part.0, sum.1 + part.1));
    let mut shares = [(measures.starved, measures.duration), own].into_iter();
    if let Some((starved, all)) = shares.find(|(starved, all)| Measures::is_too_starved(*starved, *all)) {
        let (starved, all) = (format_length(starved), format_length(all));
        return Attempt::Invalid(format!(
            "the harness starved for {starved} of {all}; lower --jobs, or use a less busy machine"
        ));
    }
    let left_out = |kind: &FaultKind| findings.left_out.iter().find(|it| it.kind == kind.to_string());
    // A power loss is recorded as a crash too, which the plan did not ask for.
    let in_run = nemesis.landed_kinds();
    landed.extend(in_run.filter(|kind| kinds.contains(kind) && left_out(kind).is_none()));
    // A run may play its round several times, and once is enough.
    let misses =
        plays(history, index, |round| round.line, usize::MAX).map(|lines| miss(history, kinds, lines));
    let left_out = kinds.iter().filter_map(left_out).find(|it| it.was_asked_for).map(|it| it.why.clone());
    match (misses.collect::<Option<Vec<_>>>().map(|mut misses| misses.pop()), left_out) {
        (None, None) => findings.blind_spot.clone().map_or(Attempt::Played, Attempt::Invalid),
        // A program may turn out to have ignored a fault that seemed to land.
        (None, Some(why)) => Attempt::Missed(why),
        (Some(Some(miss)), _) => miss,
        (Some(None), _) => Attempt::Invalid("the run never began its round".to_owned()),
    }
}

/// When the round at `index` was played, each time up to the next round or the end.
pub fn spans(history: &History, index: usize) -> impl Iterator<Item = Range<u64>> {
    plays(history, index, |round| round.time, history.extent().1)
}

/// The same by any measure of a round's `start`.
fn plays<T: Copy>(
    history: &History,
    index: usize,
    start: fn(&Noted<RoundStart>) -> T,
    end: T,
) -> impl Iterator<Item = Range<T>> {
    let rounds = &history.nemesis.rounds;
    let ends = rounds.iter().skip(1).map(start).chain([end]);
    let own = rounds.iter().zip(ends).filter(move |(round, _)| round.index == Some(index));
    own.map(move |(round, end)| start(round)..end)
}

/// Why the round that was played on these lines of the history does not count, if it does not.
fn miss(history: &History, kinds: &BTreeSet<FaultKind>, lines: Range<usize>) -> Option<Attempt> {
    let changes = history.nemesis.changes.iter().filter(|change| lines.contains(&change.line));
    let faults = Vec::from_iter(changes.filter_map(|change| Some((change.kind()?, change))));
    // A skip that names nodes found them already in the step's end state. Any other skip had no target.
    let skip = history.nemesis.skips.iter().find(|skip| lines.contains(&skip.line) && skip.nodes.is_empty());
    // Whichever went wrong first may have caused the rest.
    let mut earlier = faults.iter().filter(|(_, fault)| skip.is_none_or(|skip| fault.line < skip.line));
    if let Some((kind, fault)) = earlier.find(|(_, fault)| !fault.landed()) {
        let seen = fault.completion.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        let why = format!("a fault of the kind `{kind}` did not land{seen}");
        return Some(if *kind == FaultKind::Network { Attempt::Idle(why) } else { Attempt::Missed(why) });
    }
    if let Some(skip) = skip {
        return Some(Attempt::Missed(format!("the run skipped {}", skip.note)));
    }
    let absent = kinds.iter().find(|kind| faults.iter().all(|(applied, _)| applied != *kind))?;
    Some(Attempt::Missed(format!("no fault of the kind `{absent}` could be applied")))
}

/// What was still wrong at the end of a finished run, if anything, and whether the cluster served clients anyway.
pub fn unsettled(history: &History, findings: &Findings) -> Option<(String, bool)> {
    let nemesis = &history.nemesis;
    if nemesis.ending() != Some(Ending::Finished) || nemesis.rounds.is_empty() {
        return None;
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for call in history.clients.calls.iter().filter(|call| call.outcome != Phase::Invoke) {
        groups.entry(call.group).or_default().push(call);
    }
    // The wait after the last heal is followed only by restarts of processes that exited.
    let last_wait_timed_out = nemesis.unmet.last().is_some_and(|wait| {
        let exit = nemesis.exits.last().map_or(0, |exit| exit.time);
        let mut later = nemesis.changes.iter().filter(|change| change.began > wait.time);
        later.all(|change| change.heal() == Some(&Heal::RESTART) && exit > wait.time)
    });
    let problems = groups.values().filter_map(|calls| problem(history, calls, last_wait_timed_out));
    let (why, came_back) = problems.min_by_key(|(_, came_back)| *came_back)?;
    let recovers = findings.properties.iter().find(|it| it.promised && it.property == Property::Recovers);
    Some((why, came_back && recovers.is_none_or(|finding| finding.outcome.verdict() == Verdict::Passed)))
}

/// What is wrong with one group at the end of its completed `calls`, and whether it serves clients anyway.
fn problem(history: &History, calls: &[&Call], timed_out: bool) -> Option<(String, bool)> {
    let limit = nanoseconds(history.setup.failover.unwrap_or_default()).saturating_mul(OUTAGE_FAILOVERS);
    let ends_in_outage = |is_attempt: fn(&Call) -> bool, succeeded: fn(&Call) -> bool| {
        let mut failed = calls.iter().rev().filter(|it| is_attempt(it)).take_while(|it| !succeeded(it));
        let (last, first) = (failed.next(), failed.last());
        last.zip(first).is_some_and(|(last, first)| last.invoked.saturating_sub(first.invoked) > limit)
    };
    let is_probe = |call: &Call| call.kind == Kind::Probe;
    let last = BTreeMap::from_iter(calls.iter().filter(|it| is_probe(it)).map(|probe| (probe.node, probe)));
    let leaders = last.values().filter(|probe| probe.leads).count();
    // Unless a wait timed out, the last probes may have caught a healthy cluster in the middle of an election.
    if timed_out && leaders == 0 && !last.is_empty() || ends_in_outage(is_probe, |probe| probe.leads) {
        return Some(("no node led at the end".to_owned(), false));
    }
    // Nodes write to a witness only when they choose to, so a gap in its writes proves nothing.
    if !history.setup.witness && ends_in_outage(Call::is_write, Call::is_ok) {
        return Some(("no write succeeded at the end".to_owned(), false));
    }
    let why = match last.values().find(|probe| !probe.is_ok()) {
        Some(silent) => Some(format!("{} did not answer at the end", &history.symbols[silent.node])),
        None => (leaders > 1).then(|| format!("{leaders} nodes claimed to lead at the end")),
    };
    why.filter(|_| timed_out).map(|why| (why, true))
}
