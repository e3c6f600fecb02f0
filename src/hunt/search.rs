//! Chooses the plan that a hunt tries next, from the faults that the workload tolerates and the states that earlier
//! runs reached.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::candidate::{self, CandidatePlan, Origin};
use super::corpus_file::CorpusFile;
use super::explorer::Explorer;
use super::generate::Generator;
use super::required::{Attempt, RequiredRounds, Status};
use super::results::Coverage;
use super::signals::Feature;
use super::{Shard, built_in};
use crate::fault::FaultKind;
use crate::launcher::{Run, TestConfig};
use crate::model::Property;
use crate::plan::{self, Plan};
use crate::source::{ConfigError, Source};

/// The cluster sizes that are tried besides the workload's own.
const SIZES: [usize; 3] = [3, 4, 5];

/// How many plans are drawn before the search gives up on finding one that suits the cluster.
const MAX_DRAWS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Strategy {
    /// The ready-made plans, then faults at the moments that the system's own runs have shown
    Guided,
    /// Plans drawn at random, with nothing learnt
    Random,
}

pub struct Search {
    config: Arc<TestConfig>,
    /// The configuration for each cluster size that is tried. The first is `config`.
    sizes: Vec<Arc<TestConfig>>,
    expect: Option<Property>,
    /// `None` if only the rounds of one plan are played.
    strategy: Option<Strategy>,
    kinds: Vec<FaultKind>,
    /// The kinds that the user named. Any other is tolerated only by default or by a built-in workload.
    asked: BTreeSet<FaultKind>,
    /// The kinds that the user did not request, and that turned out not to work on this system.
    dropped: BTreeSet<FaultKind>,
    random: ChaCha8Rng,
    /// The rounds that the shards must play between them.
    rounds: Vec<(CandidatePlan, Status)>,
    /// This shard's share of `rounds`.
    pub required: RequiredRounds,
    pub explorer: Explorer,
    /// How long a run repeats its round, if the user says.
    pub duration: Option<Duration>,
    /// The real time that the hunt has left. No run repeats its round for longer.
    pub time_left: Duration,
}

impl Search {
    /// The name of every plan that the search has made or mutated.
    pub const GENERATED: &str = "generated";

    /// Searches among the faults that the workload tolerates, and `more`.
    pub fn new(
        config: Arc<TestConfig>,
        expect: Option<Property>,
        strategy: Strategy,
        more: &[FaultKind],
    ) -> Result<Self, ConfigError> {
        let tolerated = BTreeSet::from_iter(config.workload.tolerates.iter().chain(more).copied());
        let other_sizes = SIZES.into_iter().filter(|size| *size != config.size());
        let other_sizes = other_sizes.filter(|_| config.options.choices.nodes.is_none());
        let mut search = Self {
            strategy: Some(strategy),
            kinds: tolerated.iter().copied().collect(),
            asked: named_kinds(&config).chain(more.iter().copied()).collect(),
            ..Self::empty(config.clone(), expect)
        };
        search.sizes.extend(other_sizes.filter_map(|size| candidate::resized(&config, size)));
        let mut rounds = built_in::rounds(&tolerated);
        rounds.retain(|round| config.workload.work.is_some() || !round.aims_at_job());
        search.set_rounds(rounds);
        if playable(&search.rounds).next().is_none()
            && search
                .draw(|search| Some(CandidatePlan { nodes: config.size(), ..search.random_plan() }))
                .is_none()
        {
            let advice = "add a kind of fault to `tolerates` or with --tolerate, or use more nodes";
            return Err(ConfigError(format!("no fault suits this workload; {advice}")));
        }
        Ok(search)
    }

    /// Plays only the rounds of one plan, with different seeds.
    pub fn of_plan(
        config: Arc<TestConfig>,
        expect: Option<Property>,
        source: &Source,
    ) -> Result<Self, ConfigError> {
        let plan = Plan::load_whole(source, &config.workload)?;
        let rounds = CandidatePlan::of_rounds(&source.name, &plan.rounds, config.size());
        // A plan that takes its kinds from the workload asks for none of its own.
        let is_asked = |kind: &FaultKind| !plan.only_tolerated || named_kinds(&config).any(|it| it == *kind);
        let asked = rounds.iter().flat_map(CandidatePlan::kinds).filter(is_asked).collect();
        let mut search = Self { asked, ..Self::empty(config, expect) };
        search.set_rounds(rounds);
        Ok(search)
    }

    fn empty(config: Arc<TestConfig>, expect: Option<Property>) -> Self {
        Self {
            sizes: vec![config.clone()],
            config,
            expect,
            strategy: None,
            kinds: Vec::new(),
            asked: BTreeSet::new(),
            dropped: BTreeSet::new(),
            random: ChaCha8Rng::seed_from_u64(0),
            rounds: Vec::new(),
            required: RequiredRounds::default(),
            explorer: Explorer::default(),
            duration: None,
            time_left: Duration::MAX,
        }
    }

    /// Continues from the corpus in a file, which is kept up to date from now on.
    pub fn use_corpus(&mut self, path: &Path) -> Result<(), ConfigError> {
        let (file, corpus, matrix) = CorpusFile::open(path, self.config.title())?;
        (self.explorer.file, self.explorer.corpus, self.explorer.matrix) = (Some(file), corpus, matrix);
        Ok(())
    }

    pub fn report(&self, covered: &mut Coverage) {
        self.explorer.report(&self.kinds, covered);
    }

    fn set_rounds(&mut self, rounds: Vec<CandidatePlan>) {
        self.rounds =
            rounds.into_iter().map(|it| built_in::fit(self.spare_clocks(it), &self.sizes)).collect();
    }

    /// Whether a plan needs virtual clocks or disks, for a kind of fault that the user did not request and that has not landed
    /// yet. Its run may then break only because the system does not work with them.
    pub fn is_tentative(&self, plan: &CandidatePlan) -> bool {
        let is_unproven =
            |kind: &FaultKind| !self.asked.contains(kind) && !self.required.landed.contains(kind);
        plan.kinds().into_iter().filter(is_unproven).any(|kind| kind.needs_clocks() || kind.needs_syncs())
    }

    /// A store that holds leases may rightly depend on its clock, so by default only the candidates' clocks jump.
    fn spare_clocks(&self, mut plan: CandidatePlan) -> CandidatePlan {
        let workload = &self.config.workload;
        let is_default = workload.tolerates_by_default && !self.asked.contains(&FaultKind::ClockJump);
        if is_default && workload.members.iter().any(|member| !member.is_candidate) {
            plan::spare_support_clocks(&mut plan.steps, workload);
        }
        plan
    }

    /// Takes this shard's share of the rounds, and gives it a random stream of its own. The rounds that have
    /// found the most for their time come first, and then those that open a plan.
    pub fn begin(&mut self, seed: u64, shard: Shard) {
        self.explorer.matrix.has_pool_leader = self.config.workload.probed_pools().next().is_some();
        self.random = ChaCha8Rng::seed_from_u64(seed);
        self.random.set_stream(shard.number as u64);
        let mut share =
            Vec::from_iter(self.rounds.iter().skip(shard.number - 1).step_by(shard.count).cloned());
        share.shuffle(&mut self.random);
        share.sort_by_key(|(plan, _)| {
            (!plan.aims_at_job(), built_in::rank(plan), !plan.opens, self.is_tentative(plan))
        });
        // A shard must land the kinds in the rounds that it can play, and the kinds that no shard can play.
        let [own_kinds, all] =
            [&share, &self.rounds].map(|it| BTreeSet::from_iter(playable(it).flat_map(CandidatePlan::kinds)));
        let asked = self.asked.iter().copied().filter(|kind| own_kinds.contains(kind) || !all.contains(kind));
        self.required = RequiredRounds::new(share, asked.collect());
        if self.strategy == Some(Strategy::Random) {
            let why = "a random search plays none, and so cannot pass; leave --search out";
            self.required.close(|_| true, Status::GivenUp(why.to_owned()));
        }
    }

    /// Records whether a run played its round, and the kinds of fault that `landed` in it.
    pub fn record(&mut self, plan: &CandidatePlan, attempt: Attempt, landed: BTreeSet<FaultKind>) {
        self.required.record(plan, attempt, landed);
        // If a clock fault does not work alone, the other rounds that have it would fail in the same way.
        if let [kind] = Vec::from_iter(plan.kinds())[..]
            && kind.needs_clocks()
            && self.is_tentative(plan)
            && let Some(why) = self.required.why_unplayable(plan)
        {
            self.required.close(|other| other.kinds().contains(&kind), Status::Unplayable(why));
            self.dropped.insert(kind);
        }
    }

    /// The next required round, for a new cluster.
    pub fn next_required(&mut self) -> Option<(CandidatePlan, Run)> {
        self.take_required(&|_, _| true)
    }

    /// The next required round that a running cluster of this many `nodes` can take.
    pub fn next_required_for(
        &mut self,
        nodes: usize,
        suits: impl Fn(&CandidatePlan) -> bool,
    ) -> Option<(CandidatePlan, Run)> {
        self.take_required(&|required, plan| {
            plan.nodes == nodes && suits(plan) && !required.needs_fair_try(plan)
        })
    }

    fn take_required(
        &mut self,
        fits: &dyn Fn(&RequiredRounds, &CandidatePlan) -> bool,
    ) -> Option<(CandidatePlan, Run)> {
        loop {
            let plan = self.required.next(fits)?;
            if let Some(run) = self.run(&plan) {
                return Some((plan, run));
            }
            let why = format!("it needs {} nodes, and the cluster does not start with that many", plan.nodes);
            self.required.close(|other| other.round == plan.round, Status::Unplayable(why));
        }
    }

    /// The next required round for a new cluster. If none is left, the search chooses a plan.
    pub fn next(&mut self) -> Option<(CandidatePlan, Run)> {
        self.next_required().or_else(|| self.draw_for_new_cluster())
    }

    /// Chooses a plan for a new cluster, which may get devices for the scenarios that it plays later.
    pub fn draw_for_new_cluster(&mut self) -> Option<(CandidatePlan, Run)> {
        // The smallest cluster has the fewest ways to hide a harm, and costs the least.
        let smallest = self.sizes.iter().map(|config| config.size()).min()?;
        let nodes = if self.random.random_ratio(7, 10) {
            smallest
        } else {
            self.sizes.choose(&mut self.random)?.size()
        };
        let (plan, mut run) = self.draw(|search| search.choose(nodes))?;
        if run.surveys {
            run.more_devices = self.explorer.more_devices(&plan, &mut self.random);
        }
        Some((plan, run))
    }

    /// Chooses a plan for a running cluster of this many `nodes`. With `--duration`, each plan has a cluster of its own.
    pub fn draw_for(
        &mut self,
        nodes: usize,
        suits: impl Fn(&CandidatePlan) -> bool,
    ) -> Option<(CandidatePlan, Run)> {
        if self.duration.is_some_and(|duration| !duration.is_zero()) {
            return None;
        }
        self.draw(|search| search.choose(nodes).filter(&suits))
    }

    fn choose(&mut self, nodes: usize) -> Option<CandidatePlan> {
        let plan = match (self.strategy, self.random.random_range(0..40)) {
            (Some(Strategy::Random), _) | (Some(_), 0) => self.random_plan(),
            // A bug that depends on timing needs more tries of the same round, also at other sizes.
            (None, _) | (_, 1..=4) => playable(&self.rounds).choose(&mut self.random)?.clone(),
            (_, 5..=6) => self.mutation()?,
            _ => {
                let config = self.sizes.iter().find(|config| config.size() == nodes)?;
                self.explorer.scenario(&config.workload, &self.kinds, &mut self.random)?
            }
        };
        let is_allowed = self.strategy.is_none() || self.explorer.allows(&plan, &self.kinds);
        is_allowed.then_some(CandidatePlan { nodes, round: None, ..plan })
    }

    /// Draws plans until one suits the cluster.
    fn draw(&mut self, make: impl Fn(&mut Self) -> Option<CandidatePlan>) -> Option<(CandidatePlan, Run)> {
        let drawn = (0..MAX_DRAWS).find_map(|_| make(self).and_then(|plan| self.prepare(plan)));
        drawn.inspect(|(plan, _)| self.explorer.count_drawn(plan))
    }

    fn random_plan(&mut self) -> CandidatePlan {
        CandidatePlan { origin: Origin::Random, ..self.generator().fresh() }
    }

    /// Mutates the steps of a plan from the corpus that is no scenario.
    fn mutation(&mut self) -> Option<CandidatePlan> {
        let parent = self.explorer.corpus.choose(|plan| plan.moves.is_empty(), &mut self.random)?;
        let mut plan =
            CandidatePlan { origin: Origin::Varied(parent.features.first()?.0), ..parent.plan.clone() };
        let other = playable(&self.rounds).choose(&mut self.random).unwrap_or(&plan).clone();
        for _ in 0..self.random.random_range(1..=2) {
            plan = self.generator().mutate(plan, &other);
        }
        Some(CandidatePlan { name: String::new(), ..plan })
    }

    fn generator(&mut self) -> Generator<'_> {
        Generator { random: &mut self.random, kinds: &self.kinds }
    }

    /// Makes the run for a drawn plan, unless the plan does not suit the cluster or has no fault.
    fn prepare(&mut self, plan: CandidatePlan) -> Option<(CandidatePlan, Run)> {
        if !self.dropped.is_disjoint(&plan.kinds()) {
            return None;
        }
        let left = Duration::from_secs((self.time_left.as_secs_f64() * self.config.workload.speed) as u64);
        let duration = self.duration.unwrap_or_default().min(left);
        let mut plan = CandidatePlan { round: None, duration, ..self.spare_clocks(plan) };
        if plan.name.is_empty() {
            (plan.name, plan.description) = (Self::GENERATED.into(), "A plan that a hunt made".into());
        }
        let run = self.run(&plan.clone().without_unused_names())?;
        let has_fault = self.strategy.is_none() || run.plan.rounds[0].kinds().next().is_some();
        has_fault.then_some((plan, run))
    }

    /// The run of a plan with a new seed, unless the plan does not suit the cluster.
    pub fn run(&mut self, plan: &CandidatePlan) -> Option<Run> {
        let seed = self.random.random::<u32>().into();
        let mut run =
            plan.run(self.sizes.iter().find(|config| config.size() == plan.nodes)?, seed, self.expect)?;
        run.surveys = self.strategy == Some(Strategy::Guided);
        Some(run)
    }

    /// Records the features that a plan has shown. The plan joins the corpus if one of them is new.
    pub fn learn(&mut self, plan: CandidatePlan, features: BTreeSet<Feature>) {
        self.explorer.learn(plan, features, &mut self.random);
    }

    /// Stops trying a size at which the cluster does not start, unless it is the workload's own.
    pub fn drop_size(&mut self, size: usize) {
        self.sizes.retain(|kept| kept.size() != size || size == self.config.size());
    }
}

fn playable(rounds: &[(CandidatePlan, Status)]) -> impl Iterator<Item = &CandidatePlan> {
    rounds.iter().filter(|(_, status)| status.is_open()).map(|(plan, _)| plan)
}

/// The kinds of fault that the user's own workload file lists under `tolerates`.
fn named_kinds(config: &TestConfig) -> impl Iterator<Item = FaultKind> {
    let workload = &config.workload;
    workload.tolerates.iter().copied().filter(|_| !workload.tolerates_by_default && !workload.is_built_in)
}
