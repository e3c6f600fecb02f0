//! What a run of a hunt came to, besides its verdicts: whether it played its round, and whether its cluster settled.

use std::collections::{BTreeMap, BTreeSet};

use super::agenda::Try;
use crate::check::{Findings, Verdict};
use crate::fault::{FaultKind, Heal};
use crate::history::{Call, Ending, History, Kind, Phase};
use crate::model::Property;
use crate::model::duration::{length, nanoseconds};

/// A sound cluster is not without a leader, or without a successful write, for this many failovers.
const PATIENCE_FAILOVERS: u64 = 10;

/// Judges a run that was left to end by itself, of a round with these `kinds` of fault. Also gives those that landed.
pub fn judge(
    history: &History,
    findings: &Findings,
    kinds: &BTreeSet<FaultKind>,
) -> (Try, BTreeSet<FaultKind>) {
    let (nemesis, measures) = (&history.nemesis, &findings.measures);
    if nemesis.ending() != Some(Ending::Finished) {
        return (Try::Spoiled("the run did not finish".to_owned()), BTreeSet::new());
    }
    if measures.is_starved() {
        let (starved, all) = (length(measures.starved), length(measures.duration));
        let why =
            format!("the harness starved for {starved} of {all}; lower --jobs, or use a less busy machine");
        return (Try::Spoiled(why), BTreeSet::new());
    }
    // A run may play its round several times, and once is enough.
    let begins = Vec::from_iter(nemesis.rounds.iter().map(|round| round.line));
    let ends = begins.iter().skip(1).copied().chain([usize::MAX]);
    let misses = begins.iter().zip(ends).map(|(begin, end)| miss(history, kinds, *begin..end));
    let omission = findings.left_out.iter().find(|kind| kind.was_asked_for).map(|kind| kind.why.clone());
    let outcome = match (misses.collect::<Option<Vec<_>>>().map(|mut misses| misses.pop()), omission) {
        (None, None) => findings.blind_spot.clone().map_or(Try::Played, Try::Spoiled),
        // A program may turn out to have ignored a fault that seemed to land.
        (None, Some(why)) => Try::Missed(why),
        (Some(Some(seen)), Some(why)) => Try::LeftOut(format!("{why}; in the last, {seen}")),
        (Some(Some(seen)), None) => Try::Missed(seen),
        (Some(None), _) => Try::Spoiled("the run never began its round".to_owned()),
    };
    let is_left_out =
        |kind: &FaultKind| findings.left_out.iter().any(|left_out| left_out.kind == kind.to_string());
    let landed = nemesis.landed_faults().filter_map(|fault| fault.kind());
    // A power loss is recorded as a crash too, which the plan did not ask for.
    (outcome, landed.filter(|kind| kinds.contains(kind) && !is_left_out(kind)).collect())
}

/// Why the turn of a round on these lines of the history does not count, if it does not.
fn miss(history: &History, kinds: &BTreeSet<FaultKind>, lines: std::ops::Range<usize>) -> Option<String> {
    let changes = history.nemesis.changes.iter().filter(|change| lines.contains(&change.line));
    let faults = Vec::from_iter(changes.filter_map(|change| Some((change.kind()?, change))));
    if let Some((kind, fault)) = faults.iter().find(|(_, fault)| !fault.landed()) {
        let seen = fault.completion.note.as_ref().map(|note| format!(": {note}")).unwrap_or_default();
        return Some(format!("a fault of the kind `{kind}` did not land{seen}"));
    }
    // A skip that names nodes found them as the step would have left them. Any other had nobody to aim at.
    let mut skips = history.nemesis.skips.iter();
    if let Some(skip) = skips.find(|skip| lines.contains(&skip.line) && skip.nodes.is_empty()) {
        return Some(format!("the run skipped {}", skip.note));
    }
    let absent = kinds.iter().find(|kind| faults.iter().all(|(applied, _)| applied != *kind))?;
    Some(format!("no fault of the kind `{absent}` could be applied"))
}

/// What was wrong with a cluster when its run gave up waiting for it.
pub struct Unrest {
    pub why: String,
    /// Whether it served again all the same.
    pub came_back: bool,
}

/// What was still wrong at the end of a run that finished, if anything was.
pub fn unrest(history: &History, findings: &Findings) -> Option<Unrest> {
    let nemesis = &history.nemesis;
    if nemesis.ending() != Some(Ending::Finished) || nemesis.rounds.is_empty() {
        return None;
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for call in &history.clients.calls {
        groups.entry(call.group).or_default().push(call);
    }
    let has_waited = has_waited_in_vain(history);
    let troubles = groups.values().filter_map(|calls| trouble(history, calls, has_waited));
    let mut worst = troubles.min_by_key(|trouble| trouble.came_back)?;
    let recovers = findings.properties.iter().find(|finding| finding.property == Property::Recovers);
    worst.came_back &=
        recovers.is_none_or(|finding| !finding.promised || finding.outcome.verdict() == Verdict::Passed);
    Some(worst)
}

/// Whether a wait ran out after the last heal. Since then, only processes that exited may have been restarted.
fn has_waited_in_vain(history: &History) -> bool {
    let nemesis = &history.nemesis;
    nemesis.unmet.last().is_some_and(|wait| {
        let exit = nemesis.exits.last().map_or(0, |exit| exit.time);
        let mut later = nemesis.changes.iter().filter(|change| change.began > wait.time);
        later.all(|change| change.heal() == Some(&Heal::RESTART) && exit > wait.time)
    })
}

/// Whether the last of some `attempts` have all been in vain, for longer than a sound cluster would take.
fn end_in_vain<'h>(
    history: &History,
    attempts: impl DoubleEndedIterator<Item = &'h Call>,
    succeeded: fn(&Call) -> bool,
) -> bool {
    let patience = nanoseconds(history.setup.failover.unwrap_or_default()).saturating_mul(PATIENCE_FAILOVERS);
    let mut in_vain = attempts.rev().take_while(|call| !succeeded(call)).map(|call| call.invoked);
    in_vain.next().zip(in_vain.last()).is_some_and(|(last, first)| last.saturating_sub(first) > patience)
}

/// What is wrong with one group at the end of its `calls`.
fn trouble(history: &History, calls: &[&Call], has_waited: bool) -> Option<Unrest> {
    let ended = || calls.iter().copied().filter(|call| call.outcome != Phase::Invoke);
    let probes = || ended().filter(|call| call.kind == Kind::Probe);
    // Writes to a witness come only when a node sees fit.
    let writes = ended().filter(|call| call.is_write() && !history.setup.witness);
    let last = BTreeMap::from_iter(probes().map(|probe| (probe.node, probe)));
    let leaders = last.values().filter(|probe| probe.leads).count();
    // Unless a wait ran out, the last answers may have caught a sound cluster in the middle of an election.
    let is_leaderless =
        has_waited && leaders == 0 && !last.is_empty() || end_in_vain(history, probes(), |probe| probe.leads);
    let (why, came_back) = match last.values().find(|probe| !probe.is_ok()) {
        _ if is_leaderless => ("no node led at the end".to_owned(), false),
        _ if end_in_vain(history, writes, Call::is_ok) => ("no write succeeded at the end".to_owned(), false),
        Some(silent) if has_waited => {
            (format!("{} did not answer at the end", &history.symbols[silent.node]), true)
        }
        None if has_waited && leaders > 1 => (format!("{leaders} nodes claimed to lead at the end"), true),
        _ => return None,
    };
    Some(Unrest { why, came_back })
}
