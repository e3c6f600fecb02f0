//! Joins the events of the work into jobs, and says whether their record can be trusted.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::check::outcome::DEPOSE;
use crate::fault::Impact;
use crate::history::{History, Noted, WorkEvent, WorkReport};
use crate::model::Node;
use crate::model::duration::format_moment;
use crate::model::text::excerpt;

/// What to do about a program that buffers its output.
pub const UNBUFFER: &str =
    "have it flush each line, as with `python3 -u`, PYTHONUNBUFFERED=1 or `stdbuf -oL`";

/// What to do about jobs that are too short.
pub const LENGTHEN: &str = "have each take 50 ms or more under test";

pub type Report = Noted<WorkReport>;

/// One piece of work on one node.
pub struct Job<'h> {
    pub begin: &'h Report,
    pub fate: Fate<'h>,
    /// Whether a pause of its node certainly landed between its two reports.
    pub was_frozen: bool,
}

#[derive(Clone, Copy)]
pub enum Fate<'h> {
    /// The report of its end. For work that is an instant, that is its beginning.
    Done(&'h Report),
    Aborted(&'h Report),
    /// Its process had ended by this time.
    Interrupted(u64),
    Open,
}

impl<'h> Job<'h> {
    pub fn node(&self) -> &'h Node {
        self.begin.node()
    }

    pub fn end(&self) -> Option<&'h Report> {
        if let Fate::Done(end) = self.fate { Some(end) } else { None }
    }

    pub fn key(&self) -> Option<&'h str> {
        let last = match self.fate {
            Fate::Done(report) | Fate::Aborted(report) => report,
            Fate::Interrupted(_) | Fate::Open => self.begin,
        };
        self.begin.key.as_deref().or(last.key.as_deref())
    }

    /// From when a job that was done had certainly begun, to when it had certainly not ended. The range is reversed
    /// for a job that is shorter than the doubt about its lines' times.
    pub fn certain(&self) -> Option<Range<u64>> {
        Some(self.begin.time..self.end()?.since)
    }

    /// When the job may have been going on, in a history that ends at `last`. One that was aborted does not count.
    pub fn possible(&self, last: u64) -> Option<Range<u64>> {
        match self.fate {
            Fate::Done(end) => Some(self.begin.since..end.time),
            Fate::Interrupted(time) => Some(self.begin.since..time),
            Fate::Open => Some(self.begin.since..last),
            Fate::Aborted(_) => None,
        }
    }

    /// The job in words, such as "its work on `7`".
    pub fn describe(&self) -> String {
        self.key().map_or("its work".to_owned(), |key| format!("its work on `{}`", excerpt(key, 60)))
    }

    pub fn describe_missing_end(&self) -> String {
        let (node, work, began) = (self.node(), self.describe(), format_moment(self.begin.time));
        format!(
            "{node} began {work} at {began} and reported no end; log each job that fails, and match that line with `aborts`"
        )
    }
}

/// All the work of a history.
#[derive(Default)]
pub struct Jobs<'h> {
    /// In the order of their beginnings.
    pub all: Vec<Job<'h>>,
    /// Why the record of the work proves nothing, either way.
    pub flaw: Option<String>,
}

impl<'h> Jobs<'h> {
    pub fn of(history: &'h History) -> Self {
        let Some(info) = history.setup.work else {
            return Self {
                all: Vec::new(),
                flaw: Some("the history records no work; give the workload a [work]".into()),
            };
        };
        let (mut all, mut stray) = (Vec::<Job>::new(), None);
        let mut open: BTreeMap<(&Node, &Option<String>), Vec<usize>> = BTreeMap::new();
        let mut exits = exits(history).into_iter().peekable();
        for report in history.nemesis.work.iter().map(Some).chain([None]) {
            while let Some((time, nodes, ended)) =
                exits.next_if(|(time, ..)| report.is_none_or(|it| *time < it.time))
            {
                let is_hit =
                    |process: &Option<String>| ended.is_none() || process.is_none() || *process == ended;
                let hit = open.extract_if(.., |(node, process), _| nodes.contains(node) && is_hit(process));
                hit.flat_map(|(_, jobs)| jobs).for_each(|index| all[index].fate = Fate::Interrupted(time));
            }
            let Some(report) = report else { break };
            let open = open.entry((report.node(), &report.process)).or_default();
            // The latest job that fits is taken. An earlier one may have failed without a word, and must not seem to last.
            let fits =
                |index: &usize| all[*index].key().zip(report.key.as_deref()).is_none_or(|(a, b)| a == b);
            let place = if report.event == WorkEvent::Begins { None } else { open.iter().rposition(fits) };
            match (report.event, place) {
                (WorkEvent::Begins, _) => {
                    open.extend(info.has_ends.then_some(all.len()));
                    all.push(Job {
                        begin: report,
                        was_frozen: false,
                        fate: if info.has_ends { Fate::Open } else { Fate::Done(report) },
                    });
                }
                (WorkEvent::Ends, Some(place)) => all[open.remove(place)].fate = Fate::Done(report),
                (WorkEvent::Aborts, Some(place)) => all[open.remove(place)].fate = Fate::Aborted(report),
                // A request to the witness may still be on its way when its process is killed.
                (WorkEvent::Ends, None) if report.process.is_none() && is_late(&all, report) => {}
                (WorkEvent::Ends, None) => stray = stray.or(Some(report)),
                // A pattern such as `error|lost the lock` also matches between jobs.
                (WorkEvent::Aborts, None) => {}
            }
        }
        mark_frozen(&mut all, history);
        Self { flaw: flaw(&history.nemesis.work, stray), all }
    }

    /// The jobs that were done, each with the report of its end.
    pub fn done(&self) -> impl Iterator<Item = (&Job<'h>, &'h Report)> + Clone {
        self.all.iter().filter_map(|job| Some((job, job.end()?)))
    }

    /// Whether most jobs are shorter than the doubt about their lines' times.
    pub fn are_too_short(&self) -> bool {
        self.done().filter(|(job, end)| end.since <= job.begin.time).count() * 2 > self.done().count()
    }

    /// Why the work does not show a change of leader, if it does not.
    pub fn lacks_two_workers(&self) -> Option<String> {
        let mut workers = self.done().map(|(job, _)| job.node());
        let Some(first) = workers.next() else {
            return Some("no work was done; see that [work] fits the logs".into());
        };
        workers.all(|node| node == first).then(|| format!("only {first} did any work; {DEPOSE}"))
    }
}

fn mark_frozen(jobs: &mut [Job], history: &History) {
    let pauses =
        history.nemesis.landed_faults().filter(|fault| matches!(fault.impact(), Some(Impact::Paused(_))));
    let landings = pauses.flat_map(|pause| pause.nodes.iter().filter_map(|node| Some((node, pause.ended?))));
    let landings = BTreeSet::from_iter(landings);
    for job in jobs {
        if let Fate::Done(last) | Fate::Aborted(last) = job.fate {
            let next = landings.range((job.node(), job.begin.time)..).next();
            job.was_frozen = next.is_some_and(|(node, landed)| *node == job.node() && *landed < last.since);
        }
    }
}

/// Whether an end belongs to its node's last job, which was interrupted. That job then keeps its fate.
fn is_late(jobs: &[Job], end: &Report) -> bool {
    jobs.iter()
        .rfind(|job| job.node() == end.node())
        .is_some_and(|job| matches!(job.fate, Fate::Interrupted(_)))
}

/// Each time by which processes had ended, in order, with their nodes and with their name unless all of them did.
fn exits(history: &History) -> Vec<(u64, &[Node], Option<String>)> {
    let nemesis = &history.nemesis;
    let crashes = nemesis.landed_faults().filter_map(|fault| match fault.impact()? {
        Impact::Down(process) => Some((fault.ended?, &fault.nodes[..], process)),
        _ => None,
    });
    let exits =
        nemesis.exits.iter().chain(&nemesis.respawns).map(|it| (it.time, &it.nodes[..], it.process.clone()));
    let mut all = Vec::from_iter(crashes.chain(exits));
    all.sort_by_key(|(time, ..)| *time);
    all
}

fn flaw(reports: &[Report], stray: Option<&Report>) -> Option<String> {
    if reports.iter().filter(|report| report.is_batched).count() * 2 > reports.len() {
        return Some(format!(
            "the lines of the work came in blocks, so the program buffers its output; {UNBUFFER}"
        ));
    }
    stray.map(|end| {
        let (node, time, line) = (end.node(), format_moment(end.time), excerpt(&end.note, 100));
        format!("at {time} {node} reported the end of work that it had not begun (`{line}`); see that `begins` fits every job, with the same key")
    })
}
