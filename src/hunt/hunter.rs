//! Starts clusters, and gives them the rounds that the search proposes, until a violation is found or the time is up.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::candidate::CandidatePlan;
use super::cluster::{self, Cluster};
use super::known::KnownFinding;
use super::required::Status;
use super::results::{self, Accepted, Hunt, Rounds};
use super::speed::AutoSpeed;
use super::suspects::{DoubtedRound, OpenFind};
use super::{Search, Shard};
use crate::history::Ending;
use crate::launcher::{self, Interlude, Run, RunDir, TestConfig, WorkerPool, reports};
use crate::model::Property;
use crate::model::duration::nanoseconds;
use crate::model::text::counted;
use crate::report::Digest;

/// A hunt fails if this many clusters fail to start before any has started, or this many runs in a row break.
const MAX_FAILED_STARTS: usize = 2;
const MAX_BROKEN_IN_A_ROW: usize = 10;

/// The estimate of the time that the open rounds need is multiplied by this, since some will be tried again.
const MARGIN: f64 = 1.5;

/// About how long a round takes, with the wait for the cluster to settle afterwards.
const FAILOVERS_PER_ROUND: u32 = 6;

pub struct HuntOptions {
    /// Without a budget, the hunt takes [`Self::DEFAULT_BUDGET`], or longer if its required rounds need that.
    pub budget: Option<Duration>,
    pub seed: u64,
    pub shard: Shard,
    pub jobs: Option<usize>,
    pub expect: Option<Property>,
    /// Whether the hunt chooses each cluster's speed.
    pub chooses_speed: bool,
    pub keeps_going: bool,
    pub shrinks: bool,
    pub known: Vec<KnownFinding>,
}

impl HuntOptions {
    pub const DEFAULT_BUDGET: Duration = Duration::from_secs(5 * 60);
}

pub struct Hunter {
    pub(super) config: Arc<TestConfig>,
    pub(super) search: Search,
    pub(super) options: HuntOptions,
    pub(super) workers: WorkerPool,
    pub(super) began: Instant,
    /// The time to search and to shrink.
    pub(super) budget: Duration,
    /// `None` if every cluster runs at the configuration's speed.
    pub(super) auto_speed: Option<AutoSpeed>,
    /// The running clusters, by tag.
    pub(super) clusters: HashMap<usize, Cluster>,
    launched: usize,
    /// How many rounds have been played to their end, on any cluster.
    rounds_played: usize,
    pub(super) finds: Vec<OpenFind>,
    pub(super) doubted: Vec<DoubtedRound>,
    /// The plans in which a fast run went wrong without a violation. Each gets a cluster at real speed, and has the
    /// number of further tries that it may get.
    pub(super) retries: Vec<(CandidatePlan, usize)>,
    /// The sizes at which a cluster has started.
    pub(super) started_sizes: BTreeSet<usize>,
    /// The other sizes at which a fast cluster has failed to start, for which the size or the speed may be to blame.
    pub(super) doubted_sizes: BTreeSet<usize>,
    pub(super) broken_in_a_row: usize,
    /// The error of the latest run that broke.
    pub(super) last_error: String,
    /// When the last of the required rounds was played.
    pub(super) first_pass: Option<Duration>,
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
        let accepted = |known: &KnownFinding| Accepted {
            description: known.description.clone(),
            property: known.property.name().to_owned(),
            ..Accepted::default()
        };
        result.known = options.known.iter().map(accepted).collect();
        let dir = RunDir::reserve(&config.runs_dir(), &format!("{}-hunt", options.seed))?;
        launcher::link_latest(&config.options.results, &dir);
        Ok(Self {
            auto_speed: AutoSpeed::new(config.workload.failover).filter(|_| options.chooses_speed),
            config,
            search,
            workers: WorkerPool::new(dir.clone(), options.jobs)?,
            budget: options.budget.unwrap_or(HuntOptions::DEFAULT_BUDGET),
            options,
            began: Instant::now(),
            clusters: HashMap::new(),
            launched: 0,
            rounds_played: 0,
            finds: Vec::new(),
            doubted: Vec::new(),
            retries: Vec::new(),
            started_sizes: BTreeSet::new(),
            doubted_sizes: BTreeSet::new(),
            broken_in_a_row: 0,
            last_error: String::new(),
            first_pass: None,
            dir,
            result,
        })
    }

    /// Even after an error, the results so far are recorded and saved.
    pub fn hunt(&mut self) -> Result<()> {
        let hunted = self.save().and_then(|()| self.search_and_confirm());
        let hunted = hunted.and_then(|()| self.settle_doubts()).and_then(|()| self.shrink_finds());
        let is_interrupted = self.workers.finish();
        let ending = if hunted.is_ok() { Ending::Finished } else { Ending::Failed };
        let shard = &mut self.result.shards[0];
        shard.ending = Some(if is_interrupted { Ending::Interrupted } else { ending });
        shard.failure = hunted.as_ref().err().map(|error| format!("{error:#}"));
        let saved = self.save().and(self.search.explorer.save());
        // The page checks the run of each find again, which would hold up the clusters if it were written earlier.
        let page = reports::write(&self.dir.join(reports::PAGE), &self.result.page(&self.dir));
        hunted.and(saved).and(page)
    }

    pub(super) fn save(&self) -> Result<()> {
        reports::write(&self.dir.join(results::FILE), &format!("{:#}\n", self.result.json()))?;
        if !self.result.finds.is_empty() {
            let entries = Vec::from_iter(self.result.finds.iter().map(|find| find.known_entry.as_str()));
            reports::write(&self.dir.join(results::KNOWN), &entries.join("\n"))?;
        }
        reports::write_digest(&self.dir, &Digest::of_hunt(&self.result))
    }

    /// The search goes on after a find that does not stand, since another may.
    fn search_and_confirm(&mut self) -> Result<()> {
        loop {
            let searched = self.search();
            self.count_rounds();
            let has_found = !self.finds.is_empty();
            searched.and_then(|()| self.confirm_finds())?;
            if !has_found || !self.finds.is_empty() {
                return Ok(());
            }
        }
    }

    /// When the search ends. Once there is a find, a third of the budget is left for shrinking.
    fn end(&self) -> Duration {
        if !self.finds.is_empty() && self.options.shrinks { self.budget * 2 / 3 } else { self.budget }
    }

    fn search(&mut self) -> Result<()> {
        loop {
            let (end, spent, required) = (self.end(), self.began.elapsed(), &self.search.required);
            let has_found = !self.finds.is_empty();
            let is_done = has_found && !self.options.keeps_going || self.workers.is_interrupted;
            let is_late = spent >= end && self.launched > 0;
            let may_overrun = self.options.budget.is_none() && required.count(Status::is_open) > 0
                || !has_found && required.awaits_only_misses();
            let is_over = is_done || is_late && !may_overrun;
            let failed_starts = if self.started_sizes.is_empty() { self.broken_in_a_row } else { 0 };
            let cannot_start = failed_starts >= MAX_FAILED_STARTS;
            let keeps_breaking = self.broken_in_a_row >= MAX_BROKEN_IN_A_ROW;
            // Runs in progress get a little longer, and the first run gets as long as it takes. A hunt that may pass
            // waits for all of them, since the slowest run is the one whose cluster does not recover.
            let cannot_pass = required.count(|it| matches!(it, Status::Waiting | Status::GivenUp(_))) > 0;
            let is_overdue = is_over && spent > end + self.budget / 10 && self.result.covered.runs > 0;
            if is_done || cannot_start || is_overdue && (has_found || cannot_pass) {
                self.workers.abandon(|_| true);
            }
            // A hunt that may pass makes its retries even if the budget is used up.
            let is_cut_short = is_done || keeps_breaking || is_over && (has_found || cannot_pass);
            let must_retry = !self.retries.is_empty() && !is_cut_short;
            if self.workers.running() == 0 && !must_retry {
                if keeps_breaking || !has_found && (cannot_start || is_over && failed_starts > 0) {
                    bail!("{}", self.last_error);
                }
                if is_over {
                    return Ok(());
                }
            }
            let goes_on = !is_over && !cannot_start && !keeps_breaking;
            self.search.time_left = end.saturating_sub(spent);
            for interlude in std::mem::take(&mut self.workers.interludes) {
                self.rounds_played += 1;
                if goes_on {
                    self.give_next_round(interlude);
                }
            }
            if must_retry && self.workers.has_room() {
                self.retry()?;
            } else if goes_on && self.workers.has_room() {
                self.start_cluster(is_late)?;
            }
            if let Some(finished) = self.workers.next()? {
                self.record(finished)?;
            }
            self.result.covered.time_ns = nanoseconds(self.began.elapsed());
            self.show_progress();
        }
    }

    fn start_cluster(&mut self, is_late: bool) -> Result<()> {
        // A cluster that could only just start is not worth its cost.
        let is_worthwhile = self.search.time_left > self.workers.start_up().unwrap_or_default() * 2
            || self.workers.running() == 0;
        let next = match is_late || !is_worthwhile {
            true => self.search.next_required(),
            false => Some(self.search.next().context("no plan suits this workload any more")?),
        };
        let Some((plan, mut run)) = next else { return Ok(()) };
        let needs_fair_try = self.search.required.needs_fair_try(&plan);
        if !needs_fair_try && let Some(speed) = self.choose_speed(plan.nodes) {
            run.config = Arc::new(run.config.at_speed(speed)?);
        }
        if plan.duration.is_zero() {
            run = run.in_order(!needs_fair_try);
        }
        self.launch(plan, &run, 0)
    }

    fn retry(&mut self) -> Result<()> {
        let Some((plan, retries_left)) = self.retries.pop() else { return Ok(()) };
        self.workers
            .notify("A plan is played again at real speed, since a fast run went wrong in it".to_owned());
        let run = self.search.run(&plan.clone().without_unused_names());
        run.map_or(Ok(()), |run| self.launch(plan, &run, retries_left))
    }

    fn launch(&mut self, plan: CandidatePlan, run: &Run, retries_left: usize) -> Result<()> {
        self.workers.start(run, self.launched)?;
        let (speed, born) = (run.config.workload.speed, self.began.elapsed());
        let (rounds, devices) = (vec![plan], run.devices());
        self.clusters
            .insert(self.launched, Cluster { rounds, speed, devices, born, failovers: 0, retries_left });
        self.launched += 1;
        Ok(())
    }

    /// The speed that `--speed auto` gives a new cluster. Until one has started, a failure to start must be the workload's.
    fn choose_speed(&mut self, nodes: usize) -> Option<f64> {
        let start_up = self.workers.start_up().filter(|_| !self.doubted_sizes.contains(&nodes))?;
        // Computing gets no faster, so a promised bound must stay long enough in real time for a program to start.
        let bounds =
            Property::built_in().filter_map(|property| self.config.workload.promises.bound(property));
        let limit = bounds
            .map(|bound| bound.div_duration_f64(start_up))
            .fold(self.workers.affordable_speed(), f64::min);
        // Near the end, a cluster at real speed would keep the hunt waiting.
        let may_be_slow = self.has_time_for_round(1.0);
        Some(self.auto_speed.as_mut()?.next(limit, may_be_slow))
    }

    fn has_time_for_round(&self, speed: f64) -> bool {
        self.search.time_left > (self.config.workload.failover * FAILOVERS_PER_ROUND).div_f64(speed)
    }

    /// Gives a waiting cluster another round, or lets it finish.
    fn give_next_round(&mut self, interlude: Interlude) {
        let speed = self.clusters[&interlude.tag].speed;
        if let Some(findings) = &interlude.findings {
            self.clusters.entry(interlude.tag).and_modify(|it| it.failovers = findings.measures.failovers());
            let is_starved = findings.measures.is_starved();
            if let Some(auto) = self.auto_speed.as_mut().filter(|_| is_starved && speed > 1.0) {
                auto.fell_behind(speed);
            }
            if is_starved
                || self.sought_violation(findings, speed, |it| it.outcome.violations().first()).is_some()
            {
                return;
            }
        }
        let has_time = self.has_time_for_round(speed);
        let cluster = self.clusters.get_mut(&interlude.tag).expect("each run has a cluster");
        let age = cluster.age(self.began.elapsed(), interlude.start_up);
        let is_too_fast = self.auto_speed.as_ref().is_some_and(|auto| auto.is_too_fast(speed));
        if age >= 1.0 || is_too_fast || self.workers.wants_fewer() {
            return;
        }
        // A required round counts only once its cluster has finished, so that takes no other kind afterwards.
        let may_generate = has_time && cluster.rounds.iter().all(|round| round.round.is_none());
        let is_welcome = |round: &_| cluster.suits(round) && (age > 0.5 || !cluster::changes_members(round));
        let nodes = cluster.rounds[0].nodes;
        let required = self.search.next_required_for(nodes, |round| cluster.suits(round));
        let next =
            required.or_else(|| may_generate.then(|| self.search.draw_for(nodes, is_welcome)).flatten());
        if let Some((plan, run)) = next {
            cluster.rounds.push(plan);
            interlude.go_on_with(run);
        }
    }

    /// How much longer the open rounds will take, at the rate so far.
    fn time_for_open_rounds(&self) -> Option<Duration> {
        let open = self.search.required.count(Status::is_open);
        let each = self.began.elapsed().checked_div(self.rounds_played.max(self.result.covered.runs) as u32);
        each.filter(|_| open > 0).map(|each| each * open as u32)
    }

    /// Records the status of the required rounds, and how long a hunt would need to play the open ones too.
    fn count_rounds(&mut self) {
        let (required, spent) = (&self.search.required, self.began.elapsed());
        let needs_ns = self.time_for_open_rounds().map(|left| nanoseconds(spent + left.mul_f64(MARGIN)));
        let played_after_ns = self.first_pass.map(nanoseconds);
        self.result.shards[0].rounds = Some(Rounds { needs_ns, played_after_ns, ..required.report() });
        self.result.covered.ready_made = required.count(|status| *status == Status::Played);
        self.search.report(&mut self.result.covered);
    }

    fn show_progress(&mut self) {
        let (covered, required, spent) = (&self.result.covered, &self.search.required, self.began.elapsed());
        let overrun = self.time_for_open_rounds().filter(|_| self.options.budget.is_none());
        let left = match self.end().saturating_sub(spent).max(overrun.unwrap_or_default()).as_secs() {
            0 => "finishing".to_owned(),
            seconds => format!("{}:{:02} left", seconds / 60, seconds % 60),
        };
        let fastest = self.clusters.values().map(|cluster| cluster.speed).fold(1.0, f64::max);
        let speed = if fastest > 1.0 { format!(", top speed {fastest}") } else { String::new() };
        let failovers = covered.failovers + self.clusters.values().map(|it| it.failovers).sum::<usize>();
        let unplayable = match required.count(|status| matches!(status, Status::Unplayable(_))) {
            0 => String::new(),
            count => format!(", {count} not playable"),
        };
        let kinds = self.result.finds.len();
        let pace = match self.config.workload.promises.allow_several_primaries() {
            true => String::new(),
            false => format!(" | {:.0} failovers a minute", failovers as f64 * 60.0 / spent.as_secs_f64()),
        };
        let line = format!(
            "{} of {}{unplayable} | {}{speed}{pace} | {left} | {} found",
            required.count(|status| *status == Status::Played),
            counted(covered.ready_made_offered, "round"),
            counted(self.workers.running(), "cluster"),
            if kinds == 0 { "nothing".to_owned() } else { counted(kinds, "kind") + " of violation" },
        );
        self.workers.display.update("hunting", &line);
    }
}
