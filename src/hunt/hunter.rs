//! A hunt: runs what the search proposes until something is found or the time is up, then looks into each find.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use super::agenda::Try;
use super::candidate::CandidatePlan;
use super::results::{self, Find, Hunt};
use super::states::states;
use super::{Search, Shard, Shrinker, outcome};
use crate::check::Finding;
use crate::history::Ending;
use crate::launcher::{self, FinishedRun, RunDir, TestConfig, WorkerPool, reports};
use crate::model::Property;
use crate::model::duration::{nanoseconds, rounded};
use crate::model::text::{self, counted};
use crate::report::Digest;

/// How many runs are kept of each kind of violation, of those that broke, and of those that did not settle.
const MOST_KEPT: usize = 3;

/// A hunt ends if this many clusters fail to start before any has, or this many runs in a row break.
const MOST_FALSE_STARTS: usize = 2;
const MOST_BROKEN_IN_A_ROW: usize = 10;

/// How often a find is tried at real speed, and each smaller plan.
const TRIES: usize = 5;

/// The time that the rounds need is estimated this generously, since some will be tried again.
const MARGIN: f64 = 1.5;

pub struct HuntOptions {
    /// With none, the hunt takes [`Self::USUAL_BUDGET`], or as long as the rounds that it owes need.
    pub budget: Option<Duration>,
    pub seed: u64,
    pub shard: Shard,
    pub jobs: Option<usize>,
    pub expect: Option<Property>,
    pub keeps_going: bool,
    pub shrinks: bool,
}

impl HuntOptions {
    pub const USUAL_BUDGET: Duration = Duration::from_secs(5 * 60);
}

pub struct Hunter {
    config: Arc<TestConfig>,
    search: Search,
    options: HuntOptions,
    workers: WorkerPool,
    began: Instant,
    /// The time to search and to shrink.
    budget: Duration,
    /// The plans that are being played, by tag, and since when.
    playing: HashMap<usize, (CandidatePlan, Instant)>,
    /// How long the runs so far have taken, added up.
    busy: Duration,
    /// The plan behind each of the account's finds.
    culprits: Vec<(Property, CandidatePlan)>,
    /// The sizes at which a cluster has started.
    started: BTreeSet<usize>,
    broken_in_a_row: usize,
    /// Why the last run that broke did.
    trouble: String,
    pub dir: PathBuf,
    pub account: Hunt,
}

impl Hunter {
    /// Makes the hunt's directory. `account` says what is hunted.
    pub fn new(
        config: Arc<TestConfig>,
        mut search: Search,
        options: HuntOptions,
        mut account: Hunt,
    ) -> Result<Self> {
        search.begin(options.seed, options.shard);
        account.covered.ready_made_offered = search.agenda.offered();
        account.set_rounds(search.agenda.account());
        let dir = RunDir::reserve(&config.home(), &format!("{}-hunt", options.seed))?;
        launcher::link_latest(&config.options.results, &dir);
        Ok(Self {
            config,
            search,
            workers: WorkerPool::new(dir.clone(), options.jobs)?,
            budget: options.budget.unwrap_or(HuntOptions::USUAL_BUDGET),
            busy: Duration::ZERO,
            options,
            began: Instant::now(),
            playing: HashMap::new(),
            culprits: Vec::new(),
            started: BTreeSet::new(),
            broken_in_a_row: 0,
            trouble: String::new(),
            dir,
            account,
        })
    }

    /// Whatever goes wrong, what was found until then is in the account and on disk.
    pub fn hunt(&mut self) -> Result<()> {
        let searched = self.save().and_then(|()| self.search());
        self.count_rounds();
        let hunted = searched.and_then(|()| self.look_into_finds());
        self.workers.clear();
        self.workers.display = launcher::Display::Hidden;
        let ending = match &hunted {
            _ if self.workers.is_interrupted => Ending::Interrupted,
            Ok(()) => Ending::Finished,
            Err(_) => Ending::Failed,
        };
        self.account.end(ending, hunted.as_ref().err().map(|error| format!("{error:#}")));
        hunted.and(self.save())
    }

    fn save(&self) -> Result<()> {
        reports::write(&self.dir.join(results::FILE), &format!("{:#}\n", self.account.json()))?;
        reports::write_digest(&self.dir, &Digest::of_hunt(&self.account))
    }

    fn search(&mut self) -> Result<()> {
        let mut tags = 0..;
        loop {
            let (budget, spent) = (self.budget, self.began.elapsed());
            let has_found = !self.culprits.is_empty();
            // Shrinking needs its share of the time.
            let end = if has_found && self.options.shrinks { budget * 2 / 3 } else { budget };
            let is_done = has_found && !self.options.keeps_going || self.workers.is_interrupted;
            let seems_unable = self.started.is_empty() && self.broken_in_a_row >= MOST_FALSE_STARTS;
            let is_late = spent >= end && tags.start > 0;
            let is_over =
                is_done || is_late && (self.options.budget.is_some() || self.search.agenda.open() == 0);
            // Runs that have begun get a little longer, and the first all that it takes. A hunt that may pass waits
            // for them all, since the run that takes longest is the one whose cluster does not come back.
            let may_pass = !has_found && self.search.agenda.is_within_reach();
            let is_overdue =
                is_over && !may_pass && spent > end + budget / 10 && self.account.covered.runs > 0;
            if is_done || seems_unable || is_overdue {
                self.workers.abandon(|_| true);
            }
            if self.workers.running() == 0 {
                let has_failed =
                    self.started.is_empty() && self.broken_in_a_row > 0 && (is_over || seems_unable);
                if !has_found && has_failed || self.broken_in_a_row >= MOST_BROKEN_IN_A_ROW {
                    bail!("{}", self.trouble);
                }
                if is_over {
                    return Ok(());
                }
            }
            if !is_over
                && !seems_unable
                && self.broken_in_a_row < MOST_BROKEN_IN_A_ROW
                && self.workers.has_room()
            {
                self.search.time_left = end.saturating_sub(spent);
                let next = match is_late && self.options.budget.is_none() {
                    true => self.search.next_owed(),
                    false => Some(self.search.next().context("no plan suits this workload any more")?),
                };
                if let Some((draft, run)) = next {
                    let tag = tags.next().expect("there is no end of numbers");
                    self.workers.start(&run, tag)?;
                    self.playing.insert(tag, (draft, Instant::now()));
                }
            }
            if let Some(finished) = self.workers.next()? {
                self.enter(finished)?;
            }
            self.account.covered.time_ns = nanoseconds(self.began.elapsed());
            self.show();
        }
    }

    /// Enters in the account what became of the rounds, and how long those that are still open would take.
    fn count_rounds(&mut self) {
        let (agenda, covered, spent) = (&self.search.agenda, &mut self.account.covered, self.began.elapsed());
        covered.ready_made = agenda.played();
        // Runs that were abandoned took their time too, which errs on the safe side.
        let at_once = self.busy.div_duration_f64(spent).max(1.0);
        let each = self.busy.checked_div(covered.runs as u32).filter(|_| agenda.open() > 0);
        let needs = each.map(|each| spent + each.mul_f64((agenda.open() as f64 / at_once).max(1.0) * MARGIN));
        self.account.set_rounds(results::Rounds { needs_ns: needs.map(nanoseconds), ..agenda.account() });
        if self.options.budget.is_none() {
            // A late find still gets its third for shrinking.
            self.budget = self.budget.max(spent * 3 / 2);
        }
    }

    fn enter(&mut self, mut finished: FinishedRun) -> Result<()> {
        let (draft, began) = self.playing.remove(&finished.tag).expect("each run has a plan");
        self.busy += began.elapsed();
        let expect = self.options.expect;
        let is_sought =
            |finding: &Finding| expect.map_or(finding.promised, |expect| expect == finding.property);
        let found =
            finished.findings.earliest(is_sought).map(|(property, first)| (property, first.summary.clone()));
        let has_begun = finished.history.nemesis.faults().next().is_some();
        if has_begun {
            self.started.insert(draft.nodes);
        }
        let trouble = finished.false_start().or(finished.failure.clone());
        let cause = trouble.as_ref().map(|why| why.lines().next().unwrap_or_default().to_owned());
        let (outcome, landed) = match &cause {
            _ if finished.is_abandoned => (Try::Abandoned, BTreeSet::new()),
            Some(cause) if found.is_none() && self.search.is_tentative(&draft) => {
                let why = format!("the run broke once the nodes had clocks or disks of their own: {cause}");
                self.search.enter(&draft, Try::Missed(why), BTreeSet::new());
                return Ok(());
            }
            Some(cause) => (Try::Spoiled(format!("the run broke: {cause}")), BTreeSet::new()),
            None => outcome::judge(&finished.history, &finished.findings, &draft.kinds()),
        };
        self.search.enter(&draft, outcome, landed);
        // A size of our own choosing says nothing about the workload.
        if !finished.is_abandoned && (draft.nodes == self.config.size() || trouble.is_none() || has_begun) {
            self.broken_in_a_row = if trouble.is_some() { self.broken_in_a_row + 1 } else { 0 };
        }
        if trouble.is_none() && !finished.is_abandoned {
            self.started.insert(draft.nodes);
        } else if trouble.is_some() && !self.started.contains(&draft.nodes) {
            self.search.give_up(draft.nodes);
        }
        if finished.is_abandoned && found.is_none() {
            return Ok(());
        }
        self.account.count(&finished.history, &finished.findings, draft.nodes);
        self.account.covered.generated += usize::from(draft.name == Search::GENERATED);
        if let Some(round) = finished.history.nemesis.rounds.first() {
            self.search.time_start(Duration::from_nanos(round.time));
        }
        self.search.learn(draft.clone(), states(&finished.history));
        self.account.covered.states = self.search.states();
        match (found, trouble) {
            (Some((property, summary)), _) => self.enter_find(property, summary, draft, finished)?,
            (None, Some(trouble)) => {
                self.account.covered.broken += 1;
                self.trouble = trouble;
                if self.account.broken.len() < MOST_KEPT {
                    let why = cause.unwrap_or_default();
                    self.account.broken.push(results::Broken { why, run: finished.keep()? });
                }
            }
            (None, None) => self.enter_unrest(finished)?,
        }
        Ok(())
    }

    /// Counts a run whose cluster did not settle, and keeps the first few.
    fn enter_unrest(&mut self, mut finished: FinishedRun) -> Result<()> {
        let Some(outcome::Unrest { why, came_back }) = outcome::unrest(&finished.history, &finished.findings)
        else {
            return Ok(());
        };
        self.account.covered.unsettled += 1;
        if self.account.unsettled.iter().filter(|kept| kept.came_back == came_back).count() < MOST_KEPT {
            self.account.unsettled.push(results::Unsettled { why, came_back, run: finished.keep()? });
        }
        Ok(())
    }

    /// Violations are of one kind if the same property was the first to break.
    fn enter_find(
        &mut self,
        property: Property,
        summary: String,
        draft: CandidatePlan,
        mut finished: FinishedRun,
    ) -> Result<()> {
        if let Some(find) = self.account.finds.iter_mut().find(|find| find.property == property.name()) {
            find.count += 1;
            if find.runs.len() < MOST_KEPT {
                find.runs.push(finished.keep()?);
            }
            return Ok(());
        }
        let (run, spent) = (finished.keep()?, self.began.elapsed());
        if self.culprits.is_empty() {
            launcher::link_latest(&self.config.options.results, &run);
        }
        let news = format!("Found after {}: {}: {summary}", rounded(spent), property.name());
        self.workers.display.say(&text::printable(&text::excerpt(&news, 500)));
        let first = finished.findings.earliest(|finding| finding.property == property);
        let logs = first
            .iter()
            .flat_map(|(_, first)| crate::report::last_log_lines(&finished.history, first))
            .collect();
        self.account.finds.push(Find {
            logs,
            property: property.name().to_owned(),
            summary,
            after_ns: nanoseconds(spent),
            count: 1,
            runs: vec![run],
            at_real_speed: None,
            shrunk: None,
        });
        self.culprits.push((property, draft));
        self.save()
    }

    fn show(&mut self) {
        let (covered, found) = (&self.account.covered, counted(self.culprits.len(), "kind"));
        let found =
            if self.culprits.is_empty() { "nothing".to_owned() } else { format!("{found} of violation") };
        let line = format!(
            "{:.0} of {:.0} s | {} to play | {}, {} at once | {}, {} | {found} found",
            self.began.elapsed().as_secs_f64(),
            self.budget.as_secs_f64(),
            counted(self.search.agenda.open(), "round"),
            counted(covered.runs, "run"),
            self.workers.running(),
            counted(covered.failovers, "failover"),
            counted(covered.states, "state"),
        );
        self.workers.display.update("hunting", &line);
    }

    /// Tries each find at real speed, whatever time is left, and shrinks it in its share of that.
    fn look_into_finds(&mut self) -> Result<()> {
        for (place, (property, draft)) in self.culprits.clone().into_iter().enumerate() {
            let mut shrinker = Shrinker {
                workers: &mut self.workers,
                config: self.config.clone(),
                property,
                expects: self.options.expect.is_some(),
                keeps_nodes: self.config.options.choices.nodes.is_some(),
                tries: TRIES,
                deadline: None,
            };
            let find = &mut self.account.finds[place];
            if self.config.workload.speed != 1.0 {
                shrinker.config = Arc::new(self.config.with(|choices| choices.speed = None)?);
                let (rate, evidence) = shrinker.measure(&draft, TRIES, "trying the find at real speed")?;
                find.at_real_speed = Some(rate).filter(|rate| rate.tried > 0);
                match evidence {
                    Some(mut finished) => find.runs.push(finished.keep()?),
                    None => shrinker.config = self.config.clone(),
                }
            }
            if self.options.shrinks {
                let share =
                    self.budget.saturating_sub(self.began.elapsed()) / (self.culprits.len() - place) as u32;
                shrinker.deadline = Some(Instant::now() + share);
                find.shrunk = shrinker.shrink(vec![draft], &find.runs[0].join(results::SHRUNK))?;
            }
            self.save()?;
        }
        Ok(())
    }
}
