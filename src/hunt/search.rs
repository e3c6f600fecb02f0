//! Decides what a hunt tries next. It knows a system only by what it tolerates, and by the states that runs reached.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::seq::{IndexedRandom, IteratorRandom, SliceRandom};
use rand::{RngExt, SeedableRng};

use super::agenda::{Agenda, Try};
use super::candidate::{self, CandidatePlan};
use super::generate::Generator;
use super::states::State;
use super::{Shard, ready_made};
use crate::agent::clock;
use crate::fault::FaultKind;
use crate::launcher::{Run, TestConfig};
use crate::model::Property;
use crate::plan::{self, Plan};
use crate::source::{ConfigError, Source};

/// The sizes that are tried besides the workload's own.
const SIZES: [usize; 3] = [3, 4, 5];

/// Rounds cost less than clusters. So a plan is played again for this many failovers, or this many times as long as
/// a cluster takes to start, whichever is longer.
const FAILOVERS_PER_RUN: u32 = 4;
const STARTS_PER_RUN: u32 = 3;

const MOST_PARENTS: usize = 1000;

/// How often a plan is drawn before the search gives up on finding one that suits the cluster.
const MOST_DRAWS: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Strategy {
    /// The ready-made plans, then variations of those that reached rare states
    Guided,
    /// Plans drawn at random, with nothing learnt
    Random,
}

pub struct Search {
    config: Arc<TestConfig>,
    expect: Option<Property>,
    /// `None` where one plan is played again and again.
    strategy: Option<Strategy>,
    kinds: Vec<FaultKind>,
    /// The kinds that the user named. Any other is tolerated only by default or by a built-in workload.
    asked: BTreeSet<FaultKind>,
    /// The kinds that nobody asked for, and that have turned out not to work on this system.
    dropped: BTreeSet<FaultKind>,
    sizes: Vec<usize>,
    /// The subject at each of them.
    sized: Vec<Arc<TestConfig>>,
    random: ChaCha8Rng,
    /// The rounds of all shards, each with why it cannot be played, if it cannot.
    ready_made: Vec<(CandidatePlan, Option<String>)>,
    /// This shard's share of them.
    pub agenda: Agenda,
    /// The plans that reached a new state, with all that they reached.
    parents: Vec<(CandidatePlan, BTreeSet<State>)>,
    /// How many runs have reached each state.
    visits: HashMap<State, u32>,
    /// The shortest time that a cluster has taken to be ready for its first fault.
    start_up: Option<Duration>,
    /// How long a plan is played again, if the user says.
    pub duration: Option<Duration>,
    /// How much real time the hunt has left, beyond which no plan is played again.
    pub time_left: Duration,
}

impl Search {
    /// Searches among the faults that the subject tolerates, and `more`.
    pub fn new(
        config: Arc<TestConfig>,
        expect: Option<Property>,
        strategy: Strategy,
        more: &[FaultKind],
    ) -> Result<Self, ConfigError> {
        let tolerated = BTreeSet::from_iter(config.workload.tolerates.iter().chain(more).copied());
        let is_possible = |kind: &FaultKind| !kind.needs_clocks() || clock::unsupported().is_none();
        let mut search = Self {
            strategy: Some(strategy),
            kinds: tolerated.iter().copied().filter(is_possible).collect(),
            asked: named_kinds(&config).chain(more.iter().copied()).collect(),
            ..Self::empty(config, expect)
        };
        if search.config.options.choices.nodes.is_none() {
            let others = SIZES.into_iter().filter(|size| *size != search.config.size());
            search.sized.extend(others.filter_map(|size| candidate::resized(&search.config, size)));
            search.sizes = search.sized.iter().map(|config| config.size()).collect();
        }
        search.offer(ready_made::rounds(&tolerated));
        if search.playable().next().is_none() && search.fresh().is_none() {
            let advice = "add a kind of fault to `tolerates` or with --tolerate, or use more nodes";
            return Err(ConfigError(format!("no fault suits this workload; {advice}")));
        }
        Ok(search)
    }

    /// Plays only the rounds of one plan, with other seeds.
    pub fn of_plan(
        config: Arc<TestConfig>,
        expect: Option<Property>,
        source: &Source,
    ) -> Result<Self, ConfigError> {
        let plan = Plan::load_whole(source, &config.workload)?;
        let rounds = CandidatePlan::of_rounds(&source.name, &plan.rounds, config.size());
        // Such a plan takes its kinds from the workload, and so asks for none of its own.
        let is_asked =
            |kind: &FaultKind| !plan.only_tolerated || named_kinds(&config).any(|named| named == *kind);
        let asked = rounds.iter().flat_map(CandidatePlan::kinds).filter(is_asked).collect();
        let mut search = Self { asked, ..Self::empty(config, expect) };
        search.offer(rounds);
        Ok(search)
    }

    fn empty(config: Arc<TestConfig>, expect: Option<Property>) -> Self {
        Self {
            sizes: vec![config.size()],
            sized: vec![config.clone()],
            config,
            expect,
            strategy: None,
            kinds: Vec::new(),
            asked: BTreeSet::new(),
            dropped: BTreeSet::new(),
            random: ChaCha8Rng::seed_from_u64(0),
            ready_made: Vec::new(),
            agenda: Agenda::default(),
            parents: Vec::new(),
            visits: HashMap::new(),
            start_up: None,
            duration: None,
            time_left: Duration::MAX,
        }
    }

    fn offer(&mut self, rounds: Vec<CandidatePlan>) {
        let fitted = rounds.into_iter().map(|round| ready_made::fit(self.aimed(round), &self.sized));
        self.ready_made = fitted.collect();
    }

    fn playable(&self) -> impl Iterator<Item = &CandidatePlan> {
        self.ready_made.iter().filter(|(_, misfit)| misfit.is_none()).map(|(draft, _)| draft)
    }

    /// Whether a plan may break its run only because the system cannot be given clocks or disks of its own, for a
    /// kind of fault that nobody asked for.
    pub fn is_tentative(&self, draft: &CandidatePlan) -> bool {
        let is_unproven = |kind: &FaultKind| !self.asked.contains(kind) && !self.agenda.has_landed(*kind);
        draft.kinds().into_iter().filter(is_unproven).any(|kind| kind.needs_clocks() || kind.needs_syncs())
    }

    /// A store that leases rest on may rightly depend on its clock, so by default only the candidates' clocks jump.
    fn aimed(&self, mut draft: CandidatePlan) -> CandidatePlan {
        let workload = &self.config.workload;
        let is_default = workload.tolerates_by_default && !self.asked.contains(&FaultKind::ClockJump);
        let has_support = workload.members.iter().any(|member| !member.is_candidate);
        if is_default && has_support {
            plan::spare_support_clocks(&mut draft.steps, workload);
        }
        draft
    }

    /// Takes this shard's share of the ready-made plans, and a stream of chance of its own. Those that open a run
    /// show the most, so they come first.
    pub fn begin(&mut self, seed: u64, shard: Shard) {
        self.random = ChaCha8Rng::seed_from_u64(seed);
        self.random.set_stream(shard.number as u64);
        let mut share = Vec::from_iter(shard.share(self.ready_made.iter().cloned()));
        share.shuffle(&mut self.random);
        share.sort_by_key(|(draft, _)| (!draft.opens, self.is_tentative(draft)));
        // A shard answers for the kinds in the rounds that it can play, and for those that no shard can.
        let is_own = |kind: &FaultKind| {
            share.iter().any(|(draft, misfit)| misfit.is_none() && draft.kinds().contains(kind))
                || self.playable().all(|draft| !draft.kinds().contains(kind))
        };
        let asked = self.asked.iter().copied().filter(is_own).collect();
        self.agenda = Agenda::new(share, asked);
        if self.strategy == Some(Strategy::Random) {
            self.agenda.give_up("a random search plays none, and so cannot pass; leave --search out");
        }
    }

    pub fn states(&self) -> usize {
        self.visits.len()
    }

    /// The next round that the agenda has waiting.
    pub fn next_owed(&mut self) -> Option<(CandidatePlan, Run)> {
        loop {
            let draft = self.agenda.next()?;
            if let Some(run) = self.run(&draft) {
                return Some((draft, run));
            }
            let why =
                format!("it needs {} nodes, and the cluster does not start with that many", draft.nodes);
            self.agenda.rule_out(|other| other.round == draft.round, &why);
        }
    }

    /// Takes in what a run came to, and the kinds of fault that `landed` in it.
    pub fn enter(&mut self, draft: &CandidatePlan, outcome: Try, landed: BTreeSet<FaultKind>) {
        self.agenda.enter(draft, outcome, landed);
        // Where a clock fault alone cannot be had, the other rounds with it would only fail in the same way.
        if let [kind] = Vec::from_iter(draft.kinds())[..]
            && kind.needs_clocks()
            && self.is_tentative(draft)
            && let Some(why) = self.agenda.why_unplayable(draft).map(str::to_owned)
        {
            self.agenda.rule_out(|other| other.kinds().contains(&kind), &why);
            self.dropped.insert(kind);
        }
    }

    /// The next round that is owed, or else a plan of the search's own choice.
    pub fn next(&mut self) -> Option<(CandidatePlan, Run)> {
        if let Some(owed) = self.next_owed() {
            return Some(owed);
        }
        (0..MOST_DRAWS).find_map(|_| {
            let draft = match (self.strategy, self.random.random_range(0..10)) {
                (Some(Strategy::Random), _) | (Some(_), 0) => self.generator().fresh(),
                // What takes luck gets more tries, also on other sizes.
                (None, _) | (_, 1..=3) => self.again()?,
                _ => self.variation()?,
            };
            self.finish(draft)
        })
    }

    fn fresh(&mut self) -> Option<(CandidatePlan, Run)> {
        (0..MOST_DRAWS).find_map(|_| {
            let draft = self.generator().fresh();
            self.finish(draft)
        })
    }

    fn again(&mut self) -> Option<CandidatePlan> {
        let nodes = *self.sizes.choose(&mut self.random)?;
        Some(CandidatePlan { nodes, ..self.any_ready_made()? })
    }

    fn any_ready_made(&mut self) -> Option<CandidatePlan> {
        let playable = self.ready_made.iter().filter(|(_, misfit)| misfit.is_none());
        playable.choose(&mut self.random).map(|(draft, _)| draft.clone())
    }

    /// A parent is the likelier, the fewer runs have reached its states.
    fn variation(&mut self) -> Option<CandidatePlan> {
        let rarity = |(_, states): &(CandidatePlan, BTreeSet<State>)| {
            states.iter().map(|state| 1.0 / f64::from(self.visits[state])).sum::<f64>().sqrt()
        };
        let mut draft = self.parents.choose_weighted(&mut self.random, rarity).ok()?.0.clone();
        let other = self.any_ready_made().unwrap_or_else(|| draft.clone());
        for _ in 0..self.random.random_range(1..=2) {
            draft = self.generator().mutate(draft, &other);
        }
        Some(CandidatePlan { name: String::new(), ..draft })
    }

    fn generator(&mut self) -> Generator<'_> {
        Generator { random: &mut self.random, kinds: &self.kinds, sizes: &self.sizes }
    }

    /// Makes a drawn plan ready to be played, unless it does not suit the cluster or has no fault.
    fn finish(&mut self, draft: CandidatePlan) -> Option<(CandidatePlan, Run)> {
        if !self.dropped.is_disjoint(&draft.kinds()) {
            return None;
        }
        let mut draft = CandidatePlan { round: None, ..self.aimed(draft) };
        let start_up = self.start_up.unwrap_or_default() * STARTS_PER_RUN;
        let usual =
            (self.config.workload.failover * FAILOVERS_PER_RUN).max(Duration::from_secs(start_up.as_secs()));
        let left = Duration::from_secs((self.time_left.as_secs_f64() * self.config.workload.speed) as u64);
        draft.duration = self.duration.unwrap_or(usual).min(left);
        if draft.name.is_empty() {
            (draft.name, draft.description) =
                (Self::GENERATED.to_owned(), "A plan that a hunt made".to_owned());
        }
        let run = self.run(&draft.clone().without_unused_names())?;
        let has_fault = self.strategy.is_none() || run.plan.rounds[0].kinds().next().is_some();
        has_fault.then_some((draft, run))
    }

    pub const GENERATED: &str = "generated";

    fn run(&mut self, draft: &CandidatePlan) -> Option<Run> {
        let seed = self.random.random::<u32>().into();
        let config = self.sized.iter().find(|config| config.size() == draft.nodes)?;
        self.sizes.contains(&draft.nodes).then(|| draft.run(config, seed, self.expect))?
    }

    /// Notes the states that a plan reached.
    pub fn learn(&mut self, draft: CandidatePlan, states: BTreeSet<State>) {
        let is_new = states.iter().any(|state| !self.visits.contains_key(state));
        states.iter().for_each(|state| *self.visits.entry(*state).or_default() += 1);
        if is_new && self.parents.len() < MOST_PARENTS {
            self.parents.push((draft, states));
        } else if is_new {
            self.parents[self.random.random_range(0..MOST_PARENTS)] = (draft, states);
        }
    }

    /// Notes how long a cluster took to be ready for its first fault.
    pub fn time_start(&mut self, took: Duration) {
        self.start_up = Some(self.start_up.map_or(took, |shortest| shortest.min(took)));
    }

    /// Tries no more of a size at which the cluster does not start, unless it is the workload's own.
    pub fn give_up(&mut self, size: usize) {
        self.sizes.retain(|kept| *kept != size || size == self.config.size());
    }
}

/// The kinds of fault that the user's own file says it tolerates.
fn named_kinds(config: &TestConfig) -> impl Iterator<Item = FaultKind> {
    let workload = &config.workload;
    workload.tolerates.iter().copied().filter(|_| !workload.tolerates_by_default && !workload.is_built_in)
}
