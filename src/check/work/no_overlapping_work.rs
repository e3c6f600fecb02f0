//! `no-overlapping-work`: no two nodes are inside their work at once. A crash ends a node's work, and a pause does not.
//!
//! Only jobs that were done prove an overlap. A job with no reported end may have failed without a word, so it can
//! only keep the property from passing.

use std::collections::BTreeMap;
use std::ops::Range;

use super::jobs::{Job, UNBUFFER};
use crate::check::group::Group;
use crate::check::intervals::{IntervalSet, intersection};
use crate::check::run::Run;
use crate::check::{Outcome, Violation};
use crate::model::Node;
use crate::model::duration::{format_length, format_moment};

/// Two jobs of different nodes, the one that began first and the other, and the time that they share.
type Overlap<'j, 'h> = ([&'j Job<'h>; 2], Range<u64>);

pub fn check(run: &Run, excuses_pauses: bool) -> Outcome {
    if let Some(why) = untimed(run.group) {
        return Outcome::Inconclusive(why);
    }
    let (checker, jobs) = (Checker::new(run, excuses_pauses), &run.group.jobs);
    let proven = checker.overlaps(|job| Some(job.begin.time..checker.latest_certain_end(job)?));
    let episodes = proven.chunk_by(|(_, a), (_, b)| b.start.saturating_sub(a.end) <= run.group.failover);
    let violations = episodes.map(|episode| checker.violation(episode)).collect();
    Outcome::of(violations, checker.unproven_overlap().or_else(|| jobs.lacks_two_workers()))
}

/// Why the history may hide an overlap that it cannot prove.
pub fn blind_spot(run: &Run, excuses_pauses: bool) -> Option<String> {
    untimed(run.group).or_else(|| Checker::new(run, excuses_pauses).unproven_overlap())
}

/// Why the history does not show when the nodes were inside their work.
pub fn untimed(group: &Group) -> Option<String> {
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

struct Checker<'r, 'g, 'h> {
    run: &'r Run<'g, 'h>,
    excuses_pauses: bool,
    /// The history's last time.
    last: u64,
    /// For each node, when it may have been paused, and when the witness may not have heard from it.
    paused: BTreeMap<&'h Node, IntervalSet>,
    unheard: BTreeMap<&'h Node, IntervalSet>,
}

impl<'r, 'g, 'h> Checker<'r, 'g, 'h> {
    fn new(run: &'r Run<'g, 'h>, excuses_pauses: bool) -> Self {
        let nodes = || run.history.setup.nodes.iter().zip(0..);
        let paused = nodes().map(|(node, at)| (node, run.when(|period| period.paused[at]).collect()));
        let unheard = nodes().map(|(node, at)| {
            (
                node,
                run.during_and_after(|period| !period.worst.reachable[at])
                    .chain(run.group.starved.iter())
                    .collect(),
            )
        });
        Self {
            run,
            excuses_pauses,
            last: run.history.extent().1,
            paused: paused.collect(),
            unheard: unheard.collect(),
        }
    }

    /// A request to the witness may have waited for a link to heal, and then says little of when it was sent.
    fn latest_certain_end(&self, job: &Job) -> Option<u64> {
        let certain = job.certain()?;
        let may_be_late = job.begin.process.is_none() && self.unheard[job.node()].touches(&certain);
        Some(if may_be_late { job.begin.since } else { certain.end })
    }

    /// Whether one of `times` touches a job, or came so shortly before it that its node still trusted its lease.
    fn is_touched(&self, job: &Job, times: &IntervalSet) -> bool {
        let last = job.possible(self.last).map_or(job.begin.time, |possible| possible.end);
        times.touches(&(job.begin.since.saturating_sub(self.run.group.failover)..last))
    }

    fn was_paused(&self, job: &Job) -> bool {
        self.is_touched(job, &self.paused[job.node()])
    }

    /// Each pair of jobs whose `extent`s overlap and that is not excused, in order of the overlap's start.
    fn overlaps(&self, extent: impl Fn(&Job) -> Option<Range<u64>>) -> Vec<Overlap<'g, 'h>> {
        // A machine that starves the harness has in effect paused the nodes too.
        let is_excused = |job: &Job| {
            self.excuses_pauses && (self.was_paused(job) || self.is_touched(job, &self.run.group.starved))
        };
        let jobs = self.run.group.jobs.all.iter().filter(|job| !is_excused(job));
        let mut jobs = Vec::from_iter(jobs.filter_map(|job| Some((job, extent(job)?))));
        jobs.sort_by_key(|(_, extent)| extent.start);
        let (mut overlaps, mut ongoing) = (Vec::new(), Vec::<(&Job, Range<u64>)>::new());
        for (job, extent) in jobs {
            ongoing.retain(|(_, earlier)| earlier.end > extent.start);
            let rivals = ongoing
                .iter()
                .filter(|(other, earlier)| other.node() != job.node() && earlier.start < extent.end);
            overlaps.extend(rivals.map(|(other, earlier)| ([*other, job], intersection(earlier, &extent))));
            ongoing.push((job, extent));
        }
        overlaps
    }

    /// Describes an overlap that is not proven, and is too long for the usual doubt about a line's time.
    fn unproven_overlap(&self) -> Option<String> {
        // For each job, when another node may have been at work too.
        let mut contested: BTreeMap<usize, (&Job, Vec<Range<u64>>)> = BTreeMap::new();
        for (jobs, during) in self.overlaps(|job| job.possible(self.last)) {
            for job in jobs {
                contested.entry(job.begin.line).or_insert((job, Vec::new())).1.push(during.clone());
            }
        }
        contested.into_values().find_map(|(job, times)| {
            // A job with no end does nothing while its node is paused, and may never have been resumed.
            let beyond_doubt = match self.latest_certain_end(job) {
                Some(end) => &IntervalSet::from_iter(Some(job.begin.time..end.max(job.begin.time))),
                None => &self.paused[job.node()],
            };
            let doubtful: u64 = IntervalSet::from_iter(times).iter().map(|it| beyond_doubt.length_outside(&it)).sum();
            let (node, work, began) = (job.node(), job.describe(), format_moment(job.begin.time));
            (doubtful > self.run.group.silence).then(|| match job.end() {
                Some(_) => format!("the lines of {node} on {work} at {began} may have come late, which could hide an overlap; run it on a less busy machine"),
                None => format!(
                    "{node} began {work} at {began} and reported no end, while another node worked for {}; log \
                     each job that fails, and match that line with `aborts`",
                    format_length(doubtful)
                ),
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
