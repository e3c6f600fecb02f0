//! Runs the plans that the search proposes until a violation is found or the time is up, then shrinks each find.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::candidate::CandidatePlan;
use super::required::{Attempt, Status};
use super::results::{self, Broken, Find, Hunt, Rounds, Unsettled};
use super::states::states;
use super::{Search, Shard, Shrinker, outcome};
use crate::check::Violation;
use crate::history::Ending;
use crate::launcher::{self, FinishedRun, RunDir, TestConfig, WorkerPool, reports};
use crate::model::Property;
use crate::model::duration::{nanoseconds, rounded};
use crate::model::text::{self, counted};
use crate::report::{self, Digest};

/// How many runs are kept of each kind of violation, of those that broke, and of those that did not settle.
const MAX_KEPT: usize = 3;

/// A hunt fails if this many clusters fail to start before any has started, or this many runs in a row break.
const MAX_FAILED_STARTS: usize = 2;
const MAX_BROKEN_IN_A_ROW: usize = 10;

/// How many times a find is tried at real speed, and how many times each smaller plan is tried.
const TRIES: usize = 5;

/// The estimate of the time that the open rounds need is multiplied by this, since some will be tried again.
const MARGIN: f64 = 1.5;

pub struct HuntOptions {
    /// Without a budget, the hunt takes [`Self::DEFAULT_BUDGET`], or longer if its required rounds need that.
    pub budget: Option<Duration>,
    pub seed: u64,
    pub shard: Shard,
    pub jobs: Option<usize>,
    pub expect: Option<Property>,
    pub keeps_going: bool,
    pub shrinks: bool,
}

impl HuntOptions {
    pub const DEFAULT_BUDGET: Duration = Duration::from_secs(5 * 60);
}

pub struct Hunter {
    config: Arc<TestConfig>,
    search: Search,
    options: HuntOptions,
    workers: WorkerPool,
    began: Instant,
    /// The time to search and to shrink.
    budget: Duration,
    /// The plans that are being played, by tag, each with its start time.
    playing: HashMap<usize, (CandidatePlan, Instant)>,
    /// How long the runs so far have taken, added up.
    busy: Duration,
    /// The property and the plan of each find.
    found: Vec<(Property, CandidatePlan)>,
    /// The sizes at which a cluster has started.
    started_sizes: BTreeSet<usize>,
    broken_in_a_row: usize,
    /// The error of the latest run that broke.
    last_error: String,
    pub dir: PathBuf,
    pub result: Hunt,
}

impl Hunter {
    /// Creates the hunt's directory.
    pub fn new(
        config: Arc<TestConfig>,
        mut search: Search,
        options: HuntOptions,
        mut result: Hunt,
    ) -> Result<Self> {
        search.begin(options.seed, options.shard);
        result.covered.ready_made_offered = search.required.count(|_| true);
        result.shards[0].rounds = Some(search.required.report());
        let dir = RunDir::reserve(&config.runs_dir(), &format!("{}-hunt", options.seed))?;
        launcher::link_latest(&config.options.results, &dir);
        Ok(Self {
            config,
            search,
            workers: WorkerPool::new(dir.clone(), options.jobs)?,
            budget: options.budget.unwrap_or(HuntOptions::DEFAULT_BUDGET),
            busy: Duration::ZERO,
            options,
            began: Instant::now(),
            playing: HashMap::new(),
            found: Vec::new(),
            started_sizes: BTreeSet::new(),
            broken_in_a_row: 0,
            last_error: String::new(),
            dir,
            result,
        })
    }

    /// Even after an error, the results so far are recorded and saved.
    pub fn hunt(&mut self) -> Result<()> {
        let searched = self.save().and_then(|()| self.search());
        self.count_rounds();
        let hunted = searched.and_then(|()| self.confirm_and_shrink());
        self.workers.clear();
        self.workers.display = launcher::ProgressDisplay::Hidden;
        let ending = if hunted.is_ok() { Ending::Finished } else { Ending::Failed };
        let shard = &mut self.result.shards[0];
        shard.ending = Some(if self.workers.is_interrupted { Ending::Interrupted } else { ending });
        shard.failure = hunted.as_ref().err().map(|error| format!("{error:#}"));
        hunted.and(self.save())
    }

    fn save(&self) -> Result<()> {
        reports::write(&self.dir.join(results::FILE), &format!("{:#}\n", self.result.json()))?;
        reports::write_digest(&self.dir, &Digest::of_hunt(&self.result))
    }

    fn search(&mut self) -> Result<()> {
        let mut launched = 0;
        loop {
            let (budget, spent, required) = (self.budget, self.began.elapsed(), &self.search.required);
            let has_found = !self.found.is_empty();
            // A third of the budget is left for shrinking.
            let end = if has_found && self.options.shrinks { budget * 2 / 3 } else { budget };
            let is_done = has_found && !self.options.keeps_going || self.workers.is_interrupted;
            let is_late = spent >= end && launched > 0;
            let may_overrun = self.options.budget.is_none() && required.count(Status::is_open) > 0;
            let is_over = is_done || is_late && !may_overrun;
            let failed_starts = if self.started_sizes.is_empty() { self.broken_in_a_row } else { 0 };
            let cannot_start = failed_starts >= MAX_FAILED_STARTS;
            let keeps_breaking = self.broken_in_a_row >= MAX_BROKEN_IN_A_ROW;
            // Runs in progress get a little longer, and the first run gets as long as it takes. A hunt that may pass
            // waits for all of them, since the slowest run is the one whose cluster does not recover.
            let cannot_pass = required.count(|it| matches!(it, Status::Waiting | Status::GivenUp(_))) > 0;
            let is_overdue = is_over && spent > end + budget / 10 && self.result.covered.runs > 0;
            if is_done || cannot_start || is_overdue && (has_found || cannot_pass) {
                self.workers.abandon(|_| true);
            }
            if self.workers.running() == 0 {
                if keeps_breaking || !has_found && (cannot_start || is_over && failed_starts > 0) {
                    bail!("{}", self.last_error);
                }
                if is_over {
                    return Ok(());
                }
            }
            if !is_over && !cannot_start && !keeps_breaking && self.workers.has_room() {
                self.search.time_left = end.saturating_sub(spent);
                let next = match is_late {
                    true => self.search.next_required(),
                    false => Some(self.search.next().context("no plan suits this workload any more")?),
                };
                if let Some((plan, run)) = next {
                    self.workers.start(&run, launched)?;
                    self.playing.insert(launched, (plan, Instant::now()));
                    launched += 1;
                }
            }
            if let Some(finished) = self.workers.next()? {
                self.record(finished)?;
            }
            self.result.covered.time_ns = nanoseconds(self.began.elapsed());
            self.show_progress();
        }
    }

    /// Records the status of the required rounds, and how long a hunt would need to play the open ones too.
    fn count_rounds(&mut self) {
        let (required, spent) = (&self.search.required, self.began.elapsed());
        let open = required.count(Status::is_open);
        // The time of abandoned runs is counted too, so the estimate errs on the safe side.
        let at_once = self.busy.div_duration_f64(spent).max(1.0);
        let each = self.busy.checked_div(self.result.covered.runs as u32).filter(|_| open > 0);
        let needs = each.map(|each| spent + each.mul_f64((open as f64 / at_once).max(1.0) * MARGIN));
        self.result.shards[0].rounds = Some(Rounds { needs_ns: needs.map(nanoseconds), ..required.report() });
        self.result.covered.ready_made = required.count(|status| *status == Status::Played);
        if self.options.budget.is_none() {
            // A late find still gets its third of the time for shrinking.
            self.budget = self.budget.max(spent * 3 / 2);
        }
    }

    fn record(&mut self, mut finished: FinishedRun) -> Result<()> {
        let (plan, began) = self.playing.remove(&finished.tag).expect("each run has a plan");
        self.busy += began.elapsed();
        let FinishedRun { history, findings, is_abandoned, .. } = &finished;
        let expect = self.options.expect;
        let found = findings.earliest(|it| expect.map_or(it.promised, |expect| expect == it.property));
        let has_begun = history.nemesis.faults().next().is_some();
        let error = finished.startup_failure().or(finished.failure.clone());
        if has_begun || error.is_none() && !is_abandoned {
            self.started_sizes.insert(plan.nodes);
        }
        let cause = error.as_ref().map(|why| why.lines().next().unwrap_or_default().to_owned());
        let (attempt, landed) = match &cause {
            _ if *is_abandoned => (Attempt::Abandoned, BTreeSet::new()),
            Some(cause) if found.is_none() && self.search.is_tentative(&plan) => {
                let why = format!("the run broke once the nodes had clocks or disks of their own: {cause}");
                self.search.record(&plan, Attempt::Missed(why), BTreeSet::new());
                return Ok(());
            }
            Some(cause) => (Attempt::Invalid(format!("the run broke: {cause}")), BTreeSet::new()),
            None => outcome::judge(history, findings, &plan.kinds()),
        };
        self.search.record(&plan, attempt, landed);
        // If a cluster does not start at a size that the search chose, that is not the workload's fault.
        if !is_abandoned && (plan.nodes == self.config.size() || error.is_none() || has_begun) {
            self.broken_in_a_row = if error.is_some() { self.broken_in_a_row + 1 } else { 0 };
        }
        if error.is_some() && !self.started_sizes.contains(&plan.nodes) {
            self.search.drop_size(plan.nodes);
        }
        if *is_abandoned && found.is_none() {
            return Ok(());
        }
        if let Some(round) = history.nemesis.rounds.first() {
            self.search.record_start_up(Duration::from_nanos(round.time));
        }
        self.search.learn(plan.clone(), states(history));
        self.result.count(history, findings, plan.nodes);
        let Hunt { covered, broken, unsettled, .. } = &mut self.result;
        covered.generated += usize::from(plan.name == Search::GENERATED);
        covered.states = self.search.visits.len();
        if let Some((property, first)) = found {
            self.record_find(property, first.clone(), plan, finished)?;
        } else if let Some((error, why)) = error.zip(cause) {
            covered.broken += 1;
            self.last_error = error;
            if broken.len() < MAX_KEPT {
                broken.push(Broken { why, run: finished.keep()? });
            }
        } else if let Some((why, came_back)) = outcome::unsettled(history, findings) {
            covered.unsettled += 1;
            if unsettled.iter().filter(|kept| kept.came_back == came_back).count() < MAX_KEPT {
                unsettled.push(Unsettled { why, came_back, run: finished.keep()? });
            }
        }
        Ok(())
    }

    /// Runs belong to the same find if the same property was the first to be violated in them.
    fn record_find(
        &mut self,
        property: Property,
        first: Violation,
        plan: CandidatePlan,
        mut finished: FinishedRun,
    ) -> Result<()> {
        if let Some(find) = self.result.finds.iter_mut().find(|find| find.property == property.name()) {
            find.count += 1;
            if find.runs.len() < MAX_KEPT {
                find.runs.push(finished.keep()?);
            }
            return Ok(());
        }
        let (run, spent) = (finished.keep()?, self.began.elapsed());
        if self.found.is_empty() {
            launcher::link_latest(&self.config.options.results, &run);
        }
        let message = format!("Found after {}: {}: {}", rounded(spent), property.name(), first.summary);
        self.workers.display.say(&text::printable(&text::excerpt(&message, 500)));
        self.result.finds.push(Find {
            property: property.name().to_owned(),
            logs: report::last_log_lines(&finished.history, &first).into_iter().collect(),
            summary: first.summary,
            after_ns: nanoseconds(spent),
            count: 1,
            runs: vec![run],
            at_real_speed: None,
            shrunk: None,
        });
        self.found.push((property, plan));
        self.save()
    }

    fn show_progress(&mut self) {
        let (covered, kinds) = (&self.result.covered, self.found.len());
        let found = if kinds == 0 { "nothing".to_owned() } else { counted(kinds, "kind") + " of violation" };
        let line = format!(
            "{:.0} of {:.0} s | {} to play | {}, {} at once | {}, {} | {found} found",
            self.began.elapsed().as_secs_f64(),
            self.budget.as_secs_f64(),
            counted(self.search.required.count(Status::is_open), "round"),
            counted(covered.runs, "run"),
            self.workers.running(),
            counted(covered.failovers, "failover"),
            counted(covered.states, "state"),
        );
        self.workers.display.update("hunting", &line);
    }

    /// Tries each find at real speed, even if the budget is used up, and shrinks it in its share of the time left.
    fn confirm_and_shrink(&mut self) -> Result<()> {
        for (index, (property, plan)) in self.found.iter().enumerate() {
            let mut shrinker = Shrinker {
                workers: &mut self.workers,
                config: self.config.clone(),
                property: *property,
                expects_violation: self.options.expect.is_some(),
                keeps_cluster_size: self.config.options.choices.nodes.is_some(),
                tries: TRIES,
                deadline: None,
            };
            let find = &mut self.result.finds[index];
            if self.config.workload.speed != 1.0 {
                shrinker.config = Arc::new(self.config.with(|choices| choices.speed = None)?);
                let sample = shrinker.measure(plan, TRIES, "trying the find at real speed")?;
                find.at_real_speed = Some(sample.rate).filter(|rate| rate.tried > 0);
                match sample.evidence {
                    Some(mut finished) => find.runs.push(finished.keep()?),
                    None => shrinker.config = self.config.clone(),
                }
            }
            if self.options.shrinks {
                let left = self.budget.saturating_sub(self.began.elapsed());
                shrinker.deadline = Some(Instant::now() + left / (self.found.len() - index) as u32);
                find.shrunk = shrinker.shrink(vec![plan.clone()], &find.runs[0].join(results::SHRUNK))?;
            }
            self.save()?;
        }
        Ok(())
    }
}
