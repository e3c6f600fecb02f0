//! `work-runs-once`: no key is done twice. With `"exactly"`, no key that was begun is left undone either.

use super::jobs::{Fate, Job};
use crate::check::group::split_by;
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::model::duration::{format_length, format_moment};
use crate::model::text::{counted, excerpt};

/// `retry_bound` is how long a healed cluster gets to do a key that was left undone, if that is promised.
pub fn check(run: &Run, retry_bound: Option<u64>) -> Outcome {
    let jobs = &run.group.jobs;
    if let Some(flaw) = &jobs.flaw {
        return Outcome::Inconclusive(flaw.clone());
    }
    let keyed = jobs.all.iter().filter(|job| job.key().is_some());
    let mut keys = Vec::from_iter(split_by(keyed, |job| job.key()).into_values());
    keys.sort_by_key(|attempts| attempts[0].begin.line);
    let mut violations = repeats(&keys, run.group.failover);
    let mut missing_evidence = match jobs.done().find(|(job, _)| job.key().is_none()) {
        Some((job, _)) => Some(format!(
            "the work that {} began at {} has no key; put a group such as `(?<key>\\S+)` in the patterns, or post a `key`",
            job.node(),
            format_moment(job.begin.time)
        )),
        None => jobs.lacks_two_workers(),
    };
    if let Some(bound) = retry_bound {
        for attempts in keys.iter().filter(|attempts| attempts.iter().all(|job| job.end().is_none())) {
            match undone(run, attempts, bound.saturating_add(run.allowance)) {
                Outcome::Passed => {}
                Outcome::Violated(more) => violations.extend(more),
                Outcome::Inconclusive(why) => missing_evidence = missing_evidence.or(Some(why)),
            }
        }
    }
    Outcome::of(violations, missing_evidence)
}

/// Keys that were done again with at most a `failover` between them are one episode.
fn repeats(keys: &[Vec<&Job>], failover: u64) -> Vec<Violation> {
    let mut repeats = Vec::from_iter(keys.iter().filter_map(|attempts| {
        let mut ends = Vec::from_iter(attempts.iter().filter_map(|job| job.end()));
        ends.sort_by_key(|end| end.line);
        Some((attempts[0].key()?, *ends.first()?, *ends.get(1)?))
    }));
    repeats.sort_by_key(|(.., again)| again.time);
    let episodes = repeats.chunk_by(|(.., a), (.., b)| b.time - a.time <= failover).map(|episode| {
        let (key, first, again) = episode[0];
        let (key, at, again_at) = (excerpt(key, 60), format_moment(first.time), format_moment(again.time));
        let mut summary = format!(
            "`{key}` was done by {} at {at}, and again by {} at {again_at}",
            first.node(),
            again.node()
        );
        summary.extend(
            (episode.len() > 1).then(|| format!("; {} were done twice", counted(episode.len(), "key"))),
        );
        Violation::on_lines(
            summary,
            again.time,
            [first.line, again.line],
            episode.iter().map(|(.., it)| it.line),
        )
    });
    episodes.collect()
}

/// Judges a key that was never done, given every attempt at it.
fn undone(run: &Run, attempts: &[&Job], bound: u64) -> Outcome {
    let (first, last) = (attempts[0], attempts[attempts.len() - 1]);
    let healed = run.when(|period| !period.is_healed).last().map_or(0, |faulty| faulty.end);
    let (node, work, began) = (last.node(), last.describe(), format_moment(last.begin.time));
    let (given_up, how) = match last.fate {
        Fate::Aborted(abort) => (abort.time, "aborted it"),
        Fate::Interrupted(time) => (time, "lost its process"),
        Fate::Open
            if first.begin.time < healed
                && run.group.jobs.done().any(|(job, _)| job.begin.line > last.begin.line) =>
        {
            return Outcome::Inconclusive(format!(
                "{node} began {work} at {began} and reported no end; log each job that fails, and match that line with `aborts`"
            ));
        }
        Fate::Open | Fate::Done(_) => return Outcome::Passed,
    };
    let waited = run.group.elapsed(&(given_up.max(healed)..run.history.extent().1));
    let summary = format!(
        "{node} began {work} at {began} and {how} at {}, and nobody did it in the {} for which the healed cluster then ran",
        format_moment(given_up),
        format_length(waited)
    );
    if waited > bound {
        let lines = [last.begin.line];
        Outcome::Violated(vec![Violation::on_lines(summary, given_up, lines, lines).lasting(waited)])
    } else if first.begin.time < healed {
        Outcome::Inconclusive(format!(
            "{summary}, which is too short to tell; promise it in the run, which then waits for it"
        ))
    } else {
        Outcome::Passed
    }
}
