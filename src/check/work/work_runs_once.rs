//! `work-runs-once`: no key is done twice. With `"exactly"`, no key that was begun is left undone either.

use std::ops::Range;

use super::jobs::{Fate, Job, LENGTHEN};
use crate::check::group::{Group, split_by};
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::fault::Impact;
use crate::model::duration::{format_length, format_moment};
use crate::model::text::{counted, excerpt};

/// `retry_bound` is how long a healed cluster gets to do a key that was left undone, if that is promised.
pub fn check(run: &Run, retry_bound: Option<u64>) -> Outcome {
    let jobs = &run.group.jobs;
    let keyed = jobs.all.iter().filter(|job| job.key().is_some());
    let mut keys = Vec::from_iter(split_by(keyed, |job| job.key()).into_values());
    keys.sort_by_key(|attempts| attempts[0].begin.line);
    let mut violations = repeats(&keys, run);
    if jobs.flaw.is_some() {
        return Outcome::of(violations, jobs.flaw.clone());
    }
    let needs_key =
        |job: &&Job| job.end().is_some() || (retry_bound.is_some() && !matches!(job.fate, Fate::Open));
    let keyless = jobs.all.iter().filter(needs_key).find(|job| job.key().is_none()).map(|job| {
        let (node, began) = (job.node(), format_moment(job.begin.time));
        format!("the work that {node} began at {began} has no key; put a group such as `(?<key>\\S+)` in `begins`, or post a `key`")
    });
    // A job whose end is missing may have been done. That matters if its key was tried again, or must be done.
    let in_doubt = keys.iter().filter(|attempts| retry_bound.is_some() || attempts.len() > 1).flatten();
    let mut missing_evidence = keyless
        .or_else(|| forgotten(run, in_doubt.copied()))
        .or_else(|| too_short(run.group))
        .or_else(|| jobs.lacks_two_workers());
    if let Some(bound) = retry_bound {
        let healed = run.when(|period| !period.is_healed).last().map_or(0, |faulty| faulty.end);
        let calm = healed..run.history.extent().1;
        for attempts in keys.iter().filter(|attempts| attempts.iter().all(|job| job.end().is_none())) {
            match undone(run, attempts, &calm, bound.saturating_add(run.allowance)) {
                Outcome::Passed => {}
                Outcome::Violated(more) => violations.extend(more),
                Outcome::Inconclusive(why) => missing_evidence = missing_evidence.or(Some(why)),
            }
        }
    }
    Outcome::of(violations, missing_evidence)
}

/// A job is repeated when a fault comes in the middle of it. Work that is an instant has no middle to aim at.
pub fn too_short(group: &Group) -> Option<String> {
    let has_ends = group.history.setup.work?.has_ends;
    (has_ends && group.jobs.are_too_short())
        .then(|| format!("most jobs are too short for a fault to come in the middle of one; {LENGTHEN}"))
}

/// Describes a job whose end is missing: its node went on to finish a job that it began much later.
fn forgotten<'j>(run: &Run, mut suspects: impl Iterator<Item = &'j Job<'j>>) -> Option<String> {
    let done = || run.group.jobs.done();
    let mut lengths = Vec::from_iter(done().map(|(job, end)| end.time - job.begin.time));
    lengths.sort_unstable();
    let much_later = lengths.get(lengths.len() / 2)?.saturating_mul(4).saturating_add(run.group.failover);
    let by_node = split_by(done().map(|(job, _)| job), |job| job.node());
    let forgotten = suspects.find(|job| {
        let until = match job.fate {
            Fate::Done(_) | Fate::Aborted(_) => return false,
            Fate::Interrupted(time) => time,
            Fate::Open => u64::MAX,
        };
        let own = by_node.get(job.node()).map_or(&[][..], Vec::as_slice);
        let later =
            own.partition_point(|other| other.begin.time <= job.begin.time.saturating_add(much_later));
        own.get(later).is_some_and(|later| later.begin.time < until)
    });
    forgotten.map(Job::describe_missing_end)
}

/// Keys that were done again with at most a `failover` between them are one episode.
fn repeats(keys: &[Vec<&Job>], run: &Run) -> Vec<Violation> {
    let mut repeats = Vec::from_iter(keys.iter().filter_map(|attempts| {
        let mut done = Vec::from_iter(attempts.iter().filter_map(|job| Some((*job, job.end()?))));
        done.sort_by_key(|(_, end)| (end.time, end.line));
        let (&(first_job, first), &(second_job, again)) = done.first().zip(done.get(1))?;
        Some((attempts[0].key()?, [first_job, second_job], first, again))
    }));
    repeats.sort_by_key(|(.., again)| again.time);
    let episodes =
        repeats.chunk_by(|(.., a), (.., b)| b.time - a.time <= run.group.failover).map(|episode| {
            let (key, jobs, first, again) = episode[0];
            let (key, at, again_at) =
                (excerpt(key, 60), format_moment(first.time), format_moment(again.time));
            let mut summary = format!(
                "job `{key}` was done by {} at {at}, and again by {} at {again_at}",
                first.node(),
                again.node()
            );
            let frozen = jobs.into_iter().find(|job| job.was_frozen);
            summary.extend(match frozen {
                Some(job) => Some(format!("; {} had been paused in the middle of it", job.node())),
                None => support_crash(run, first.time..jobs[1].begin.time)
                    .or_else(|| jobs.into_iter().find_map(|job| stranding(run, job))),
            });
            summary.extend(
                (episode.len() > 1).then(|| format!("; {} were done twice", counted(episode.len(), "job"))),
            );
            let proof = [first.line, again.line].into_iter().chain(frozen.map(|job| job.begin.line));
            let violation =
                Violation::on_lines(summary, again.time, proof, episode.iter().map(|(.., it)| it.line));
            Violation { involves_pause: frozen.is_some(), ..violation }
        });
    episodes.collect()
}

/// A clause on the first crash of a support node in `between`, after which it may have forgotten what was done.
fn support_crash(run: &Run, between: Range<u64>) -> Option<String> {
    let faults = run.history.nemesis.landed_faults().filter(|fault| between.contains(&fault.began));
    faults.filter(|fault| matches!(fault.impact(), Some(Impact::Down(_)))).find_map(|crash| {
        let node = crash.nodes.iter().find(|node| !run.history.setup.candidates.contains(node))?;
        Some(format!("; {node} had gone down in between, at {}", format_moment(crash.began)))
    })
}

/// A clause that says so if the job's node was cut off from its quorum or its store during the job.
fn stranding(run: &Run, job: &Job) -> Option<String> {
    let (node, number) = (job.node(), run.number(job.node()));
    run.periods_of(job.begin.time, job.end()?.time)
        .any(|period| period.stranded[number])
        .then(|| format!("; {node} had lost its quorum or its store in the middle of it"))
}

/// Judges a key that was never done, given every attempt at it. `calm` is the time after the last heal.
fn undone(run: &Run, attempts: &[&Job], calm: &Range<u64>, bound: u64) -> Outcome {
    let (first, last) = (attempts[0], attempts[attempts.len() - 1]);
    let (node, work, began) = (last.node(), last.describe(), format_moment(last.begin.time));
    let (given_up, how) = match last.fate {
        Fate::Aborted(abort) => (abort.time, "aborted it"),
        Fate::Interrupted(time) => (time, "lost its process"),
        Fate::Open | Fate::Done(_) => return Outcome::Passed,
    };
    let waited = run.group.elapsed(&(given_up.max(calm.start)..calm.end));
    let summary = format!(
        "{node} began {work} at {began} and {how} at {}, and nobody did it in the {} for which the healed cluster then ran",
        format_moment(given_up),
        format_length(waited)
    );
    if waited > bound {
        let lines = [last.begin.line];
        Outcome::Violated(vec![Violation::on_lines(summary, given_up, lines, lines).lasting(waited)])
    } else if first.begin.time < calm.start {
        Outcome::Inconclusive(format!(
            "{summary}, which is too short to tell; promise it in the run, which then waits for it"
        ))
    } else {
        Outcome::Passed
    }
}
