//! Makes a plan smaller for as long as the same property is still violated.
//!
//! One run proves little, so each plan gets a few runs, each with a new seed. A smaller plan must reproduce the
//! violation in as many of them as the original did. The chosen plan's rate is then biased upwards, so the rate that is
//! reported is measured in fresh runs.

use std::collections::{BTreeSet, HashSet};
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::slice;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::candidate::{CandidatePlan, PlanKey};
use super::known::{Case, KnownFinding};
use super::outcome;
use super::reductions::{REDUCTIONS, difference, keeps_expectation, without_many};
use super::results::{Rate, Shrunk};
use crate::launcher::{FinishedRun, Run, TestConfig, WorkerPool, repeat};
use crate::model::text::{self, counted};
use crate::model::{Property, crash_pattern};
use crate::plan;

/// How many runs measure the rate of the result.
const FINAL_TRIES: usize = 10;

/// The share of its runs in which a plan should show the violation: before it is reduced, and at the end.
const SHARE_TO_REDUCE: f64 = 0.6;
const FINAL_SHARE: f64 = 0.9;

/// How many times the duration of a plan is increased if it reproduces the violation too rarely.
const MAX_DURATION_INCREASES: usize = 2;

/// In a shorter plan, dropping one step after another is as quick as dropping several at once.
const MIN_STEPS_TO_LEAP: usize = 5;

pub struct Shrinker<'a> {
    pub workers: &'a mut WorkerPool,
    pub config: Arc<TestConfig>,
    /// Whether runs get `--expect`, which they need if the property is not promised.
    pub expects_violation: bool,
    pub keeps_cluster_size: bool,
    /// How many times each plan is tried.
    pub tries: usize,
    pub deadline: Option<Instant>,
    pub sought: Sought,
}

/// Which violations are the one that is being shrunk.
#[derive(Clone)]
pub struct Sought {
    pub property: Property,
    /// The pattern of the crash that it reports, if it reports one.
    pub crash: Option<String>,
    /// A violation that one of these accounts for is another.
    pub known: Vec<KnownFinding>,
}

impl Sought {
    /// Any violation of a property.
    pub fn any(property: Property) -> Self {
        Self { property, crash: None, known: Vec::new() }
    }

    /// The violations of the property in a run of `plan` that no known finding accounts for, whatever their crashes.
    pub fn cases<'r>(
        &'r self,
        plan: &'r CandidatePlan,
        finished: &'r FinishedRun,
    ) -> impl Iterator<Item = Case<'r>> {
        let (property, history, rounds) = (self.property, &finished.history, slice::from_ref(plan));
        let findings = finished.findings.properties.iter().filter(move |it| it.property == property);
        let violations = findings.flat_map(|finding| finding.outcome.violations());
        let cases = violations.map(move |violation| Case { history, rounds, property, violation });
        cases.filter(|case| case.among(&self.known).is_none())
    }
}

/// A plan with the results of its runs.
#[derive(Default)]
pub struct PlanResults {
    plan: CandidatePlan,
    runs_started: usize,
    pub rate: Rate,
    /// The shortest time that a run took from its first round to its end.
    shortest: Option<Duration>,
    /// The latest run that reproduced the violation.
    pub evidence: Option<FinishedRun>,
    /// The latest run that violated the property by another crash.
    pub other_crash: Option<FinishedRun>,
}

impl PlanResults {
    /// The first violation in a run of the plan that is the one that is sought.
    fn case<'r>(&'r self, sought: &'r Sought, finished: &'r FinishedRun) -> Option<Case<'r>> {
        let crash_of = |case: &Case| crash_pattern(case.property, &case.violation.summary);
        sought
            .cases(&self.plan, finished)
            .find(|case| sought.crash.is_none() || crash_of(case) == sought.crash)
    }

    fn record(&mut self, sought: &Sought, finished: FinishedRun) {
        self.rate.tried += 1;
        let played = outcome::spans(&finished.history, 0).map(|span| span.end - span.start).sum();
        let played = Some(Duration::from_nanos(played)).filter(|played| !played.is_zero());
        self.shortest = self.shortest.into_iter().chain(played).min();
        if self.case(sought, &finished).is_some() {
            self.rate.shown += 1;
            self.evidence = Some(finished);
        } else if sought.cases(&self.plan, &finished).next().is_some() {
            self.other_crash = Some(finished);
        }
    }
}

/// What is remembered from one set of plans to the next.
#[derive(Default)]
struct ShrinkState {
    /// The plans that reproduced the violation too rarely.
    rejected: HashSet<PlanKey>,
    /// The latest error of the harness.
    failure: Option<String>,
    any_run_finished: bool,
}

impl Shrinker<'_> {
    /// Begins with the first of `initial_plans` that reproduces the violation, and returns `None` if none does. The last of
    /// them is the original plan. The result is written to `file`, with a number added if that exists.
    pub fn shrink(&mut self, initial_plans: Vec<CandidatePlan>, file: &Path) -> Result<Option<Shrunk>> {
        let (from_steps, from_nodes) =
            initial_plans.last().map_or((0, 0), |original| (original.steps.len(), original.nodes));
        let began = Instant::now();
        // A single plan needs no search, so its rate is measured at once.
        let mut best = match &initial_plans[..] {
            [only] => self.measure(only, self.tries, "looking for the violation again")?,
            _ => PlanResults::default(),
        };
        if best.rate.share() < SHARE_TO_REDUCE {
            let found = if best.rate.shown > 0 { Some(best) } else { self.reproduce(initial_plans)? };
            let Some(found) = found else { return Ok(None) };
            // Every smaller plan will take this long too.
            best = self.lengthen_until(found, self.tries, SHARE_TO_REDUCE, 1)?;
        }
        // A plan is worth little without its rate, so the time to measure that is set aside.
        let deadline = self.deadline;
        self.deadline = deadline.map(|deadline| {
            deadline - (began.elapsed() * 3).min(deadline.saturating_duration_since(Instant::now()) / 2)
        });
        let reduced = self.reduce(best);
        let is_cut_short = self.should_stop();
        self.deadline = deadline;
        let best = self.lengthen_until(reduced?, FINAL_TRIES, FINAL_SHARE, MAX_DURATION_INCREASES)?;
        let shrunk = self.save(best, file, from_steps, from_nodes)?;
        Ok(Some(Shrunk { is_finished: shrunk.is_finished && !is_cut_short, ..shrunk }))
    }

    /// Applies the reductions until none reproduces the violation as often as `best` did.
    fn reduce(&mut self, mut best: PlanResults) -> Result<PlanResults> {
        let required_reproductions = best.rate.shown.max(1);
        let (mut state, mut failed, mut has_shrunk) = (ShrinkState::default(), HashSet::new(), true);
        let (needless, missed) = self.try_without_each_step(&best.plan)?;
        if required_reproductions == self.tries {
            failed.extend(missed.iter().map(|plan| difference(&best.plan, plan)));
        }
        let mut leaps = without_many(&best.plan, &needless);
        leaps.retain(|plan| keeps_expectation(plan, &best.plan, self.sought.property));
        for leap in leaps {
            let activity = "dropping several steps at once";
            if let Some(winner) =
                self.first_to_reproduce(&[leap], required_reproductions, activity, &mut state)?
            {
                best = winner;
                break;
            }
        }
        while std::mem::take(&mut has_shrunk) {
            for reduce in REDUCTIONS {
                loop {
                    let (steps, nodes) = (best.plan.steps.len(), best.plan.nodes);
                    let mut smaller = reduce(&best.plan, self.config.workload.failover);
                    smaller.retain(|plan| plan.nodes == nodes || !self.keeps_cluster_size);
                    smaller.retain(|plan| keeps_expectation(plan, &best.plan, self.sought.property));
                    // A reduction that has failed once is unlikely to work after another, elsewhere in the plan.
                    smaller.retain(|plan| !failed.contains(&difference(&best.plan, plan)));
                    let activity =
                        format!("shrinking {} on {}", counted(steps, "step"), counted(nodes, "node"));
                    let winner =
                        self.first_to_reproduce(&smaller, required_reproductions, &activity, &mut state)?;
                    let rejected = smaller.iter().filter(|plan| state.rejected.contains(&plan.key()));
                    failed.extend(rejected.map(|plan| difference(&best.plan, plan)));
                    let Some(winner) = winner else { break };
                    (best, has_shrunk) = (winner, true);
                }
            }
        }
        Ok(best)
    }

    /// Plays a long plan once without each of its steps, all side by side. Returns the steps without which it still showed the
    /// violation, and the plans that did not show it.
    fn try_without_each_step(
        &mut self,
        plan: &CandidatePlan,
    ) -> Result<(BTreeSet<usize>, Vec<CandidatePlan>)> {
        let indexes = (0..plan.steps.len()).filter(|_| plan.steps.len() >= MIN_STEPS_TO_LEAP);
        let plans = indexes.map(|index| (index, plan.without(index..index + 1)));
        let (plans, runs): (Vec<_>, Vec<_>) =
            plans.filter_map(|(index, plan)| self.build_run(&plan).map(|run| ((index, plan), run))).unzip();
        let (mut needless, mut missed) = (BTreeSet::new(), Vec::new());
        repeat(self.workers, &runs, self.deadline, "trying the plan without each step", |finished| {
            let (index, plan) = plans[finished.tag].clone();
            let mut results = PlanResults { plan, ..PlanResults::default() };
            results.record(&self.sought, finished);
            match results.rate.shown {
                0 => missed.push(results.plan),
                _ => _ = needless.insert(index),
            }
            Ok(format!("{} not needed", counted(needless.len(), "step")))
        })?;
        Ok((needless, missed))
    }

    /// The first of some rounds that shows the violation on a fresh cluster.
    pub fn find_culprit(&mut self, plans: &[CandidatePlan]) -> Result<Option<CandidatePlan>> {
        let found =
            self.first_to_reproduce(plans, 1, "looking for the round at fault", &mut ShrinkState::default())?;
        Ok(found.map(|found| found.plan))
    }

    /// The first of `plans` that reproduces the violation. If none does, they are played for longer.
    fn reproduce(&mut self, mut plans: Vec<CandidatePlan>) -> Result<Option<PlanResults>> {
        for _ in 0..=MAX_DURATION_INCREASES {
            let mut state = ShrinkState::default();
            if let Some(found) =
                self.first_to_reproduce(&plans, 1, "looking for the violation again", &mut state)?
            {
                return Ok(Some(found));
            }
            if let Some(why) = state.failure.filter(|_| !state.any_run_finished) {
                bail!("{why}");
            }
            plans.iter_mut().for_each(|plan| plan.duration = self.longer(plan.duration, 3));
        }
        Ok(None)
    }

    fn should_stop(&self) -> bool {
        self.workers.is_interrupted || self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    fn build_run(&self, plan: &CandidatePlan) -> Option<Run> {
        let description = format!("Shows a violation of {}", self.sought.property.name());
        let plan = CandidatePlan { name: "shrunk".to_owned(), description, ..plan.clone() };
        plan.without_unused_names().run(
            &self.config,
            Run::random_seed(),
            self.expects_violation.then_some(self.sought.property),
        )
    }

    fn longer(&self, duration: Duration, factor: u32) -> Duration {
        Duration::from_secs((duration * factor).as_secs()).max(self.config.workload.failover * 8)
    }

    /// Measures how often a plan reproduces the violation in `times` fresh runs.
    pub fn measure(&mut self, plan: &CandidatePlan, times: usize, activity: &str) -> Result<PlanResults> {
        let runs = Vec::from_iter((0..times).filter_map(|_| self.build_run(plan)));
        let mut results = PlanResults { plan: plan.clone(), ..PlanResults::default() };
        repeat(self.workers, &runs, self.deadline, activity, |finished| {
            results.record(&self.sought, finished);
            Ok(format!("reproduced in {}", results.rate))
        })?;
        Ok(results)
    }

    /// Measures a plan's rate, and plays the plan for longer if the rate is below `share`.
    fn lengthen_until(
        &mut self,
        mut best: PlanResults,
        times: usize,
        share: f64,
        max_increases: usize,
    ) -> Result<PlanResults> {
        let mut plan = best.plan.clone();
        for increases in 0..=max_increases {
            let results = self.measure(&plan, times, "measuring the reproduction rate")?;
            let played = results.shortest.unwrap_or_default().max(plan.duration);
            let longer = self.longer(played, results.rate.repeats_for(share));
            if results.rate.tried == times && (increases == 0 || results.rate.shown > best.rate.shown) {
                best = PlanResults { evidence: results.evidence.or(best.evidence), ..results };
            }
            if best.rate.share() >= share || self.should_stop() {
                break;
            }
            plan.duration = longer;
        }
        Ok(best)
    }

    /// Runs `plans` side by side, and returns the first that reproduces the violation `required_reproductions` times. A plan that can no
    /// longer do so in its remaining tries is rejected, and is never tried again.
    fn first_to_reproduce(
        &mut self,
        plans: &[CandidatePlan],
        required_reproductions: usize,
        activity: &str,
        state: &mut ShrinkState,
    ) -> Result<Option<PlanResults>> {
        let mut seen = state.rejected.clone();
        let plans = plans.iter().filter(|plan| seen.insert(plan.key()) && self.build_run(plan).is_some());
        let mut contenders =
            Vec::from_iter(plans.map(|it| PlanResults { plan: it.clone(), ..PlanResults::default() }));
        let (tries, allowed_misses) = (self.tries, self.tries - required_reproductions);
        let mut winner = None;
        let can_qualify = |it: &PlanResults| it.rate.tried - it.rate.shown <= allowed_misses;
        // Most plans never reproduce the violation, so a plan gets all its tries only after it has done so once.
        let allowed_starts = |it: &PlanResults| if it.rate.shown > 0 { tries } else { allowed_misses + 1 };
        while winner.is_none() && contenders.iter().any(can_qualify) && !self.should_stop() {
            let ready = contenders.iter_mut().enumerate();
            let ready = ready.filter(|(_, it)| can_qualify(it) && it.runs_started < allowed_starts(it));
            let next = ready.min_by_key(|(_, it)| if it.rate.shown > 0 { 0 } else { 1 + it.runs_started });
            if let Some((index, results)) = next.filter(|_| self.workers.has_room()) {
                let run = self.build_run(&results.plan).expect("the plan is valid");
                self.workers.start_until(&run, index, self.sought.property)?;
                results.runs_started += 1;
            }
            let finished = self.workers.next()?;
            if let Some(evicted) = finished.as_ref().filter(|finished| finished.is_evicted) {
                contenders[evicted.tag].runs_started -= 1;
            }
            if let Some(finished) = finished.filter(|finished| !finished.is_abandoned) {
                let (index, results) = (finished.tag, &mut contenders[finished.tag]);
                state.any_run_finished |= finished.failure.is_none();
                state.failure = finished.failure.clone().or(state.failure.take());
                results.record(&self.sought, finished);
                if !can_qualify(results) {
                    state.rejected.insert(results.plan.key());
                    results.evidence = None;
                    self.workers.abandon(|tag| tag == index);
                }
                winner = (results.rate.shown == required_reproductions).then_some(index);
            }
            let left = counted(contenders.iter().filter(|it| can_qualify(it)).count(), "plan");
            let status = format!("{activity} | {left} left, {} at once", self.workers.running());
            self.workers.display.update(activity, &status);
        }
        self.workers.clear();
        Ok(winner.map(|index| contenders.swap_remove(index)))
    }

    fn save(&self, best: PlanResults, file: &Path, from_steps: usize, from_nodes: usize) -> Result<Shrunk> {
        let run = self.build_run(&best.plan).expect("the plan has been played");
        let cannot_write = format!("cannot write {} (name another file with --output)", file.display());
        let (path, mut output) = create_numbered(file).context(text::printable(&cannot_write))?;
        let mut command = run.command(&plan::BUILT_IN.name_of_path(&path));
        // Add `--promise`, so that the command fails while the bug is there and passes once it is fixed.
        if !self.config.workload.promises.contains(self.sought.property) {
            command.extend(["--promise", self.sought.property.name()].map(Into::into));
        }
        let comment = text::printable(&text::shell_command(&command));
        write!(output, "# {comment}\n{}", run.source.text).context(text::printable(&cannot_write))?;
        let case = best.evidence.as_ref().and_then(|finished| best.case(&self.sought, finished));
        Ok(Shrunk {
            known_entry: case.map(|case| case.entry()).unwrap_or_default(),
            plan: path,
            nodes: best.plan.nodes,
            steps: best.plan.without_unused_names().lines(),
            from_steps,
            from_nodes,
            rate: best.rate,
            is_finished: !self.should_stop(),
            command,
            run: best.evidence.expect("the plan has shown the violation").keep()?,
        })
    }
}

/// Creates a new file. If `shrunk.toml` exists, it tries `shrunk-2.toml`, `shrunk-3.toml` and so on.
fn create_numbered(wanted: &Path) -> std::io::Result<(PathBuf, File)> {
    let (mut path, mut number) = (wanted.to_owned(), 1);
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return Ok((path, created?)),
        }
        let mut name = wanted.file_stem().unwrap_or_default().to_owned();
        name.push(format!("-{number}"));
        path = wanted.with_file_name(name).with_added_extension(wanted.extension().unwrap_or_default());
    }
}
