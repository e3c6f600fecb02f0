//! `no-overlapping-work`: no two nodes are inside their work at once. A crash ends a node's work, and a pause does not.
//!
//! Only jobs that were done prove an overlap. A job with no reported end may have failed without a word, so it can
//! only keep the property from passing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::jobs::{Job, LENGTHEN, UNBUFFER};
use crate::check::group::{Group, split_by};
use crate::check::intervals::{IntervalSet, intersection};
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::model::Node;
use crate::model::duration::{format_length, format_moment};

/// One pair of lines may arrive out of order in a quick handover, but this many pairs in a row are suspect.
const SUSPECT_PAIRS: usize = 3;

/// Two jobs of different nodes, the one that began first and the other, and the time that they share.
type Overlap<'j, 'h> = ([&'j Job<'h>; 2], Range<u64>);

pub fn check(run: &Run, excuses_pauses: bool) -> Outcome {
    if let Some(why) = untimed(run.group) {
        return Outcome::Inconclusive(why);
    }
    let checker = Checker::new(run, excuses_pauses);
    let mut proven = checker.overlaps(|job| run.certain_time_of(job));
    proven.retain(|overlap| !checker.may_be_due_to_starvation(overlap));
    let violations = checker.episodes(&proven).map(|episode| checker.violation(episode)).collect();
    Outcome::of(violations, checker.blind_spot().or_else(|| run.group.jobs.lacks_two_workers()))
}

/// Why the history may hide an overlap that it cannot prove.
pub fn blind_spot(run: &Run, excuses_pauses: bool) -> Option<String> {
    untimed(run.group).or_else(|| Checker::new(run, excuses_pauses).blind_spot())
}

/// Why no run of this program could pass, if none could.
pub fn obstacle(group: &Group) -> Option<String> {
    untimed(group).or_else(|| too_short(group))
}

/// Why the history does not show when the nodes were inside their work.
fn untimed(group: &Group) -> Option<String> {
    // Lines that were read together have the same `since`.
    let together = group.jobs.done().filter(|(job, end)| job.begin.since == end.since).count();
    group.jobs.flaw.clone().or_else(|| {
        if group.history.setup.work.is_some_and(|work| !work.has_ends) {
            return Some("work that is an instant cannot overlap; add `ends` to [work]".to_owned());
        }
        (together * 2 > group.jobs.done().count()).then(|| {
            format!("most jobs' two lines came together, so they are too short to time, or the program buffers its output; {UNBUFFER}")
        })
    })
}

/// A job that is shorter than the doubt about its times can overlap another without a trace.
fn too_short(group: &Group) -> Option<String> {
    group.jobs.are_too_short().then(|| format!("most jobs are too short for an overlap to show; {LENGTHEN}"))
}

struct Checker<'r, 'g, 'h> {
    run: &'r Run<'g, 'h>,
    excuses_pauses: bool,
    /// The history's last time.
    last: u64,
    /// For each node, when it may have been paused.
    paused: BTreeMap<&'h Node, IntervalSet>,
}

impl<'r, 'g, 'h> Checker<'r, 'g, 'h> {
    fn new(run: &'r Run<'g, 'h>, excuses_pauses: bool) -> Self {
        let nodes = run.history.setup.nodes.iter().zip(0..);
        let paused = nodes.map(|(node, at)| (node, run.when(|period| period.paused[at]).collect()));
        Self { run, excuses_pauses, last: run.history.extent().1, paused: paused.collect() }
    }

    /// Whether one of `times` touches a job, or came so shortly before it that its node still trusted its lease.
    fn is_touched(&self, job: &Job, times: &IntervalSet) -> bool {
        let last = job.possible(self.last).map_or(job.begin.time, |possible| possible.end);
        times.touches(&(job.begin.since.saturating_sub(self.run.group.failover)..last))
    }

    fn was_paused(&self, job: &Job) -> bool {
        self.is_touched(job, &self.paused[job.node()])
    }

    /// A machine that starves the harness may in effect have paused a node too.
    fn may_be_due_to_starvation(&self, (jobs, _): &Overlap) -> bool {
        self.excuses_pauses && jobs.iter().any(|job| self.is_touched(job, &self.run.group.starved))
    }

    /// The jobs that no pause excuses.
    fn jobs(&self) -> impl Iterator<Item = &'g Job<'h>> {
        self.run.group.jobs.all.iter().filter(|job| !(self.excuses_pauses && self.was_paused(job)))
    }

    /// For each job, and each other node that was at work as it began, the overlap of their `extent`s, in order.
    fn overlaps(&self, extent: impl Fn(&Job) -> Option<Range<u64>>) -> Vec<Overlap<'g, 'h>> {
        let mut jobs = Vec::from_iter(self.jobs().filter_map(|job| Some((job, extent(job)?))));
        jobs.sort_by_key(|(_, extent)| extent.start);
        // Of each node's jobs so far, only the one that ends last is kept.
        let (mut overlaps, mut furthest) = (Vec::new(), BTreeMap::<&Node, (&Job, Range<u64>)>::new());
        for (job, extent) in jobs {
            let rivals = furthest.values().filter(|(other, earlier)| {
                other.node() != job.node() && earlier.start < extent.end && extent.start < earlier.end
            });
            overlaps.extend(rivals.map(|(other, earlier)| ([*other, job], intersection(earlier, &extent))));
            if furthest.get(job.node()).is_none_or(|(_, earlier)| earlier.end < extent.end) {
                furthest.insert(job.node(), (job, extent));
            }
        }
        overlaps
    }

    fn episodes<'o>(&self, overlaps: &'o [Overlap<'g, 'h>]) -> impl Iterator<Item = &'o [Overlap<'g, 'h>]> {
        overlaps.chunk_by(|(_, a), (_, b)| b.start.saturating_sub(a.end) <= self.run.group.failover)
    }

    fn blind_spot(&self) -> Option<String> {
        too_short(self.run.group).or_else(|| self.doubtful_job()).or_else(|| self.apparent_overlap())
    }

    /// Describes jobs that overlap by the times at which their lines arrived, unless a quick handover explains that.
    fn apparent_overlap(&self) -> Option<String> {
        let apparent = self.overlaps(|job| Some(job.begin.time..job.end()?.time));
        let starved = apparent.iter().find(|overlap| self.may_be_due_to_starvation(overlap));
        let repeated = || Some(&self.episodes(&apparent).find(|episode| episode.len() >= SUSPECT_PAIRS)?[0]);
        let ([first, second], during) = starved.or_else(repeated)?;
        let why = match starved {
            Some(_) => "the harness had just starved; run it on a less busy machine",
            None => "too briefly to prove it; have each job take longer",
        };
        let at = format_moment(during.start);
        Some(format!(
            "the work of {} and {} seemed to overlap at {at}, but {why}",
            first.node(),
            second.node()
        ))
    }

    /// Describes a job that may have gone on beside another node's, for longer than the usual doubt about a line's time.
    fn doubtful_job(&self) -> Option<String> {
        let possible = |jobs: Vec<&Job>| {
            IntervalSet::from_iter(jobs.into_iter().filter_map(|job| job.possible(self.last)))
        };
        let by_node = split_by(self.jobs(), |job| job.node());
        let at_work = Vec::from_iter(by_node.iter().map(|(node, jobs)| (*node, possible(jobs.clone()))));
        by_node.iter().find_map(|(node, jobs)| {
            let others = at_work.iter().filter(|(other, _)| other != node);
            let contested: IntervalSet = others.flat_map(|(_, times)| times.iter()).collect();
            jobs.iter().find_map(|job| {
                let certain = self.run.certain_time_of(job).map(|it| IntervalSet::from_iter(Some(it.start..it.end.max(it.start))));
                // A job with no end does nothing while its node is paused, and may never have been resumed.
                let doubtful = certain.as_ref().unwrap_or(&self.paused[node]).gaps(job.possible(self.last)?);
                let length: u64 = doubtful.iter().map(|it| it.end - it.start - contested.length_outside(it)).sum();
                let (work, began) = (job.describe(), format_moment(job.begin.time));
                (length > self.run.group.silence).then(|| match job.end() {
                    Some(_) => format!(
                        "the reports of {node} on {work} at {began} may have come late, which could hide an overlap; \
                         run it on a less busy machine"
                    ),
                    None => job.describe_missing_end(),
                })
            })
        })
    }

    fn violation(&self, episode: &[Overlap]) -> Violation {
        let length = |during: &Range<u64>| during.end.saturating_sub(during.start);
        let ([first, second], during) =
            episode.iter().rev().max_by_key(|(_, during)| length(during)).expect("it has one");
        let lasted =
            if during.is_empty() { String::new() } else { format!(" for {}", format_length(length(during))) };
        let mut summary = format!(
            "{} was inside {} while {} was inside {},{lasted} at {}",
            first.node(),
            first.describe(),
            second.node(),
            second.describe(),
            format_moment(during.start)
        );
        let paused = [first, second].into_iter().find(|job| self.was_paused(job));
        summary.extend(paused.map(|job| format!("; {} had been paused", job.node())));
        summary.extend((episode.len() > 1).then(|| format!("; {} pairs of jobs overlapped", episode.len())));
        let proof = [first, second].into_iter().flat_map(|job| job.end().into_iter().chain([job.begin]));
        let instances = episode.iter().map(|([_, later], _)| later.begin.line);
        let (start, end) =
            (episode[0].1.start, episode.iter().map(|(_, during)| during.end).fold(0, u64::max));
        let violation = Violation::on_lines(summary, start, proof.map(|report| report.line), instances)
            .lasting(end.saturating_sub(start));
        Violation { involves_pause: paused.is_some(), ..violation }
    }
}
