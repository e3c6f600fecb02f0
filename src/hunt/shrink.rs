//! Makes a plan smaller for as long as the same property is still violated.
//!
//! One run proves little either way, so a smaller plan must show the violation as often, in a few tries, as the first
//! did. Each try has a seed of its own, so that the result depends on none. Chance favours whichever is picked, so
//! the rate that is reported comes from fresh runs.

use std::collections::HashSet;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::candidate::CandidatePlan;
use super::reductions::REDUCTIONS;
use super::results::{Rate, Shrunk};
use crate::check::Verdict;
use crate::launcher::{FinishedRun, Run, TestConfig, WorkerPool, repeat};
use crate::model::Property;
use crate::model::text::{self, counted};
use crate::plan;

/// How many runs measure the rate of the result.
const FINAL_TRIES: usize = 10;

/// A plan that shows the violation too seldom is played for longer, at most this often.
const LENGTHENINGS: usize = 2;

pub struct Shrinker<'a> {
    pub workers: &'a mut WorkerPool,
    pub config: Arc<TestConfig>,
    pub property: Property,
    /// Whether its runs expect the property, as they must if it is not promised.
    pub expects: bool,
    pub keeps_nodes: bool,
    /// How often each plan is tried.
    pub tries: usize,
    pub deadline: Option<Instant>,
}

/// A plan, how often it showed the violation, and one run in which it did.
struct Proven {
    draft: CandidatePlan,
    rate: Rate,
    evidence: FinishedRun,
}

/// A plan in a race.
struct Entrant {
    draft: CandidatePlan,
    rate: Rate,
    started: usize,
    evidence: Option<FinishedRun>,
}

/// What has been tried in vain.
#[derive(Default)]
struct Losses {
    /// The identity of each plan that cannot win any more.
    plans: HashSet<(Vec<String>, usize, Duration)>,
    /// Why the latest run that could not go on could not, and whether any other ran to its end.
    failure: Option<String>,
    has_sound_run: bool,
}

impl Shrinker<'_> {
    /// Begins with the first of `starts` that shows the violation, and writes the result to `file`, or beside it if
    /// that name is taken by then. There is none if the violation did not show again.
    pub fn shrink(&mut self, mut starts: Vec<CandidatePlan>, file: &Path) -> Result<Option<Shrunk>> {
        let (from_steps, from_nodes) = starts.last().map_or((0, 0), |whole| (whole.steps.len(), whole.nodes));
        let mut found = None;
        for _ in 0..=LENGTHENINGS {
            let mut losses = Losses::default();
            found = self.race(starts.clone(), 1, "looking for the violation again", &mut losses)?;
            if found.is_some() {
                break;
            }
            if let Some(why) = losses.failure.filter(|_| !losses.has_sound_run) {
                bail!("{why}");
            }
            starts = starts.iter().map(|draft| self.longer(draft)).collect();
        }
        let Some(found) = found else { return Ok(None) };
        let mut best = self.strengthen(found, self.tries, |rate| rate.shown * 2 > rate.tried)?;
        let (needed, mut lost, mut is_stuck) = (best.rate.shown.max(1), Losses::default(), false);
        while !std::mem::replace(&mut is_stuck, true) {
            for reduce in REDUCTIONS {
                loop {
                    let mut smaller = reduce(&best.draft, self.config.workload.failover);
                    smaller.retain(|draft| draft.nodes == best.draft.nodes || !self.keeps_nodes);
                    let doing = format!(
                        "shrinking {} on {}",
                        counted(best.draft.steps.len(), "step"),
                        counted(best.draft.nodes, "node")
                    );
                    let Some(winner) = self.race(smaller, needed, &doing, &mut lost)? else { break };
                    (best, is_stuck) = (winner, false);
                }
            }
        }
        best = self.strengthen(best, FINAL_TRIES, |rate| rate.shown * 5 >= rate.tried * 4)?;
        self.save(best, file, from_steps, from_nodes).map(Some)
    }

    fn is_over(&self) -> bool {
        self.workers.is_interrupted || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn run(&self, draft: &CandidatePlan) -> Option<Run> {
        let expect = Some(self.property).filter(|_| self.expects);
        let description = format!("Shows a violation of {}", self.property.name());
        let draft = CandidatePlan { name: "shrunk".to_owned(), description, ..draft.clone() };
        draft.without_unused_names().run(&self.config, Run::any_seed(), expect)
    }

    fn longer(&self, draft: &CandidatePlan) -> CandidatePlan {
        CandidatePlan {
            duration: (draft.duration * 3).max(self.config.workload.failover * 8),
            ..draft.clone()
        }
    }

    /// Counts a run, and keeps hold of it if it shows the violation.
    fn count(property: Property, finished: FinishedRun, rate: &mut Rate, evidence: &mut Option<FinishedRun>) {
        rate.tried += 1;
        if finished.findings.verdict_of(property) == Verdict::Violated {
            rate.shown += 1;
            *evidence = Some(finished);
        }
    }

    /// How often a plan shows the violation in `times` fresh runs.
    pub fn measure(
        &mut self,
        draft: &CandidatePlan,
        times: usize,
        doing: &str,
    ) -> Result<(Rate, Option<FinishedRun>)> {
        let runs = Vec::from_iter((0..times).filter_map(|_| self.run(draft)));
        let (mut rate, mut evidence, property) = (Rate::default(), None, self.property);
        repeat(self.workers, &runs, self.deadline, doing, |finished| {
            Self::count(property, finished, &mut rate, &mut evidence);
            Ok(format!("shown in {rate}"))
        })?;
        Ok((rate, evidence))
    }

    /// Measures a plan's rate, and plays it for longer if that is not enough.
    fn strengthen(&mut self, mut best: Proven, times: usize, is_enough: fn(Rate) -> bool) -> Result<Proven> {
        let mut draft = best.draft.clone();
        for turn in 0..=LENGTHENINGS {
            let (rate, evidence) = self.measure(&draft, times, "measuring how often the plan shows it")?;
            if rate.tried == times && (turn == 0 || rate.shown > best.rate.shown) {
                best = Proven { draft: draft.clone(), rate, evidence: evidence.unwrap_or(best.evidence) };
            }
            if is_enough(best.rate) || self.is_over() {
                break;
            }
            draft = self.longer(&draft);
        }
        Ok(best)
    }

    /// The first of `drafts` to show the violation `needed` times in its tries. Those that cannot any more are
    /// `lost`, and are never tried again.
    fn race(
        &mut self,
        drafts: Vec<CandidatePlan>,
        needed: usize,
        doing: &str,
        lost: &mut Losses,
    ) -> Result<Option<Proven>> {
        let mut seen = lost.plans.clone();
        let drafts =
            drafts.into_iter().filter(|draft| seen.insert(draft.identity()) && self.run(draft).is_some());
        let mut field = Vec::from_iter(drafts.map(|draft| Entrant {
            draft,
            rate: Rate::default(),
            started: 0,
            evidence: None,
        }));
        let (tries, spare) = (self.tries, self.tries - needed);
        let is_in = |entrant: &Entrant| entrant.rate.tried - entrant.rate.shown <= spare;
        let mut winner = None;
        while winner.is_none() && field.iter().any(is_in) && !self.is_over() {
            // Most fail at once, so a plan gets its other tries only after it has shown something.
            let may_start = |entrant: &Entrant| {
                is_in(entrant)
                    && entrant.started < tries
                    && (entrant.rate.shown > 0 || entrant.started <= spare)
            };
            let next = field.iter_mut().enumerate().filter(|(_, entrant)| may_start(entrant));
            let next =
                next.min_by_key(|(_, entrant)| if entrant.rate.shown > 0 { 0 } else { 1 + entrant.started });
            if let Some((place, entrant)) = next.filter(|_| self.workers.has_room()) {
                self.workers.start(&self.run(&entrant.draft).expect("it was found valid"), place)?;
                entrant.started += 1;
            }
            if let Some(finished) = self.workers.next()?.filter(|finished| !finished.is_abandoned) {
                let (place, entrant) = (finished.tag, &mut field[finished.tag]);
                lost.has_sound_run |= finished.failure.is_none();
                lost.failure = finished.failure.clone().or(lost.failure.take());
                Self::count(self.property, finished, &mut entrant.rate, &mut entrant.evidence);
                if !is_in(entrant) {
                    lost.plans.insert(entrant.draft.identity());
                    entrant.evidence = None;
                    self.workers.abandon(|tag| tag == place);
                }
                winner = (entrant.rate.shown == needed).then_some(place);
            }
            let left = counted(field.iter().filter(|entrant| is_in(entrant)).count(), "plan");
            self.workers
                .display
                .update(doing, &format!("{doing} | {left} in the race, {} at once", self.workers.running()));
        }
        self.workers.clear();
        let winner = winner.map(|place| field.swap_remove(place));
        Ok(winner.and_then(|Entrant { draft, rate, evidence, .. }| {
            Some(Proven { draft, rate, evidence: evidence? })
        }))
    }

    fn save(&self, mut best: Proven, file: &Path, from_steps: usize, from_nodes: usize) -> Result<Shrunk> {
        let run = self.run(&best.draft).expect("it has been played");
        let unwritten =
            || text::printable(&format!("cannot write {} (name another file with --output)", file.display()));
        let (path, mut plan) = create_near(file).with_context(unwritten)?;
        let mut command = run.command(&plan::BUILT_IN.name_of_path(&path));
        // It then fails while the bug is there, and passes once it is mended.
        if !self.config.workload.promises.contains(self.property) {
            command.extend(["--promise", self.property.name()].map(Into::into));
        }
        let comment = text::printable(&text::command(&command));
        write!(plan, "# {comment}\n{}", run.source.text).with_context(unwritten)?;
        Ok(Shrunk {
            plan: path,
            steps: best.draft.clone().without_unused_names().lines(),
            nodes: best.draft.nodes,
            from_steps,
            from_nodes,
            rate: best.rate,
            is_finished: !self.is_over(),
            command,
            run: best.evidence.keep()?,
        })
    }
}

/// Makes a new file: `shrunk.toml`, or if anything has that name, the first of `shrunk-2.toml` and so on that is free.
fn create_near(wanted: &Path) -> std::io::Result<(PathBuf, File)> {
    let (mut path, mut number) = (wanted.to_owned(), 1);
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            made => return Ok((path, made?)),
        }
        let mut name = wanted.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        path = wanted.with_file_name(name).with_added_extension(wanted.extension().unwrap_or_default());
    }
}
