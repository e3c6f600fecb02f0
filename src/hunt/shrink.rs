//! Makes a plan smaller for as long as the same property is still violated.
//!
//! One run proves little, so a smaller plan must show the violation as often, in a few tries, as the first plan did.
//! Each try has its own seed, so the result does not depend on a seed. The plan that wins was probably lucky, so the
//! rate that is reported is measured in fresh runs.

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

/// A plan that shows the violation too rarely is played for longer, at most this many times.
const MAX_EXTENSIONS: usize = 2;

pub struct Shrinker<'a> {
    pub workers: &'a mut WorkerPool,
    pub config: Arc<TestConfig>,
    pub property: Property,
    /// Whether its runs expect the property, as they must if it is not promised.
    pub expects: bool,
    pub keeps_nodes: bool,
    /// How many times each plan is tried.
    pub tries: usize,
    pub deadline: Option<Instant>,
}

/// A plan with the results of its runs.
#[derive(Default)]
pub struct Sample {
    plan: CandidatePlan,
    started: usize,
    pub rate: Rate,
    /// The latest run that showed the violation.
    pub evidence: Option<FinishedRun>,
}

impl Sample {
    fn record(&mut self, property: Property, finished: FinishedRun) {
        self.rate.tried += 1;
        if finished.findings.verdict_of(property) == Verdict::Violated {
            self.rate.shown += 1;
            self.evidence = Some(finished);
        }
    }
}

/// What earlier races have ruled out.
#[derive(Default)]
struct Rejected {
    /// The identity of each plan that can no longer win.
    plans: HashSet<(Vec<String>, usize, Duration)>,
    /// The error of the latest run that broke.
    failure: Option<String>,
    any_run_finished: bool,
}

impl Shrinker<'_> {
    /// Begins with the first of `starts` that shows the violation, and writes the result to `file`, or beside it if
    /// that name is taken by then. Returns `None` if the violation did not show again.
    pub fn shrink(&mut self, starts: Vec<CandidatePlan>, file: &Path) -> Result<Option<Shrunk>> {
        let (from_steps, from_nodes) = starts.last().map_or((0, 0), |whole| (whole.steps.len(), whole.nodes));
        let Some(found) = self.reproduce(starts)? else { return Ok(None) };
        let mut best = self.make_reliable(found, self.tries, |rate| rate.shown * 2 > rate.tried)?;
        let (needed, mut rejected, mut has_shrunk) = (best.rate.shown.max(1), Rejected::default(), true);
        while std::mem::take(&mut has_shrunk) {
            for reduce in REDUCTIONS {
                loop {
                    let (steps, nodes) = (best.plan.steps.len(), best.plan.nodes);
                    let mut smaller = reduce(&best.plan, self.config.workload.failover);
                    smaller.retain(|plan| plan.nodes == nodes || !self.keeps_nodes);
                    let doing = format!("shrinking {} on {}", counted(steps, "step"), counted(nodes, "node"));
                    let Some(winner) = self.race(&smaller, needed, &doing, &mut rejected)? else { break };
                    (best, has_shrunk) = (winner, true);
                }
            }
        }
        best = self.make_reliable(best, FINAL_TRIES, |rate| rate.shown * 5 >= rate.tried * 4)?;
        self.save(best, file, from_steps, from_nodes).map(Some)
    }

    /// The first of `plans` that shows the violation. If none does, they are played for longer.
    fn reproduce(&mut self, mut plans: Vec<CandidatePlan>) -> Result<Option<Sample>> {
        for _ in 0..=MAX_EXTENSIONS {
            let mut rejected = Rejected::default();
            if let Some(found) = self.race(&plans, 1, "looking for the violation again", &mut rejected)? {
                return Ok(Some(found));
            }
            if let Some(why) = rejected.failure.filter(|_| !rejected.any_run_finished) {
                bail!("{why}");
            }
            plans.iter_mut().for_each(|plan| self.extend(plan));
        }
        Ok(None)
    }

    fn is_over(&self) -> bool {
        self.workers.is_interrupted || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn run(&self, plan: &CandidatePlan) -> Option<Run> {
        let description = format!("Shows a violation of {}", self.property.name());
        let plan = CandidatePlan { name: "shrunk".to_owned(), description, ..plan.clone() };
        plan.without_unused_names().run(
            &self.config,
            Run::random_seed(),
            self.expects.then_some(self.property),
        )
    }

    fn extend(&self, plan: &mut CandidatePlan) {
        plan.duration = (plan.duration * 3).max(self.config.workload.failover * 8);
    }

    /// Measures how often a plan shows the violation in `times` fresh runs.
    pub fn measure(&mut self, plan: &CandidatePlan, times: usize, doing: &str) -> Result<Sample> {
        let runs = Vec::from_iter((0..times).filter_map(|_| self.run(plan)));
        let mut sample = Sample { plan: plan.clone(), ..Sample::default() };
        repeat(self.workers, &runs, self.deadline, doing, |finished| {
            sample.record(self.property, finished);
            Ok(format!("shown in {}", sample.rate))
        })?;
        Ok(sample)
    }

    /// Measures a plan's rate, and plays the plan for longer if the rate is too low.
    fn make_reliable(
        &mut self,
        mut best: Sample,
        times: usize,
        is_enough: fn(Rate) -> bool,
    ) -> Result<Sample> {
        let mut plan = best.plan.clone();
        for extensions in 0..=MAX_EXTENSIONS {
            let sample = self.measure(&plan, times, "measuring how often the plan shows it")?;
            if sample.rate.tried == times && (extensions == 0 || sample.rate.shown > best.rate.shown) {
                best = Sample { evidence: sample.evidence.or(best.evidence), ..sample };
            }
            if is_enough(best.rate) || self.is_over() {
                break;
            }
            self.extend(&mut plan);
        }
        Ok(best)
    }

    /// Runs `plans` side by side, and returns the first that shows the violation `needed` times. A plan that can no
    /// longer do so in its remaining tries is `rejected`, and is never tried again.
    fn race(
        &mut self,
        plans: &[CandidatePlan],
        needed: usize,
        doing: &str,
        rejected: &mut Rejected,
    ) -> Result<Option<Sample>> {
        let mut seen = rejected.plans.clone();
        let plans = plans.iter().filter(|plan| seen.insert(plan.identity()) && self.run(plan).is_some());
        let mut samples = Vec::from_iter(plans.map(|it| Sample { plan: it.clone(), ..Sample::default() }));
        let (tries, allowed_misses, mut winner) = (self.tries, self.tries - needed, None);
        let can_win = |it: &Sample| it.rate.tried - it.rate.shown <= allowed_misses;
        // Most plans never show the violation, so a plan gets all its tries only after it has shown it once.
        let allowed_starts = |it: &Sample| if it.rate.shown > 0 { tries } else { allowed_misses + 1 };
        while winner.is_none() && samples.iter().any(can_win) && !self.is_over() {
            let ready = samples.iter_mut().enumerate();
            let ready = ready.filter(|(_, it)| can_win(it) && it.started < allowed_starts(it));
            let next = ready.min_by_key(|(_, it)| if it.rate.shown > 0 { 0 } else { 1 + it.started });
            if let Some((index, sample)) = next.filter(|_| self.workers.has_room()) {
                self.workers.start(&self.run(&sample.plan).expect("the plan is valid"), index)?;
                sample.started += 1;
            }
            if let Some(finished) = self.workers.next()?.filter(|finished| !finished.is_abandoned) {
                let (index, sample) = (finished.tag, &mut samples[finished.tag]);
                rejected.any_run_finished |= finished.failure.is_none();
                rejected.failure = finished.failure.clone().or(rejected.failure.take());
                sample.record(self.property, finished);
                if !can_win(sample) {
                    rejected.plans.insert(sample.plan.identity());
                    sample.evidence = None;
                    self.workers.abandon(|tag| tag == index);
                }
                winner = (sample.rate.shown == needed).then_some(index);
            }
            let left = counted(samples.iter().filter(|it| can_win(it)).count(), "plan");
            let status = format!("{doing} | {left} in the race, {} at once", self.workers.running());
            self.workers.display.update(doing, &status);
        }
        self.workers.clear();
        Ok(winner.map(|index| samples.swap_remove(index)))
    }

    fn save(&self, best: Sample, file: &Path, from_steps: usize, from_nodes: usize) -> Result<Shrunk> {
        let run = self.run(&best.plan).expect("the plan has been played");
        let cannot_write = format!("cannot write {} (name another file with --output)", file.display());
        let (path, mut output) = create_near(file).context(text::printable(&cannot_write))?;
        let mut command = run.command(&plan::BUILT_IN.name_of_path(&path));
        // With the promise, the command fails while the bug is there and passes once it is fixed.
        if !self.config.workload.promises.contains(self.property) {
            command.extend(["--promise", self.property.name()].map(Into::into));
        }
        let comment = text::printable(&text::shell_command(&command));
        write!(output, "# {comment}\n{}", run.source.text).context(text::printable(&cannot_write))?;
        Ok(Shrunk {
            plan: path,
            nodes: best.plan.nodes,
            steps: best.plan.without_unused_names().lines(),
            from_steps,
            from_nodes,
            rate: best.rate,
            is_finished: !self.is_over(),
            command,
            run: best.evidence.expect("the plan has shown the violation").keep()?,
        })
    }
}

/// Creates a new file. If `shrunk.toml` exists, it tries `shrunk-2.toml`, `shrunk-3.toml` and so on.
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
