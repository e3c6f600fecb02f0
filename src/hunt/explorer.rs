//! Makes the plans that follow the required rounds: scenarios from the matrix, and variations of what showed something new.

use std::collections::{BTreeSet, HashSet};

use anyhow::Result;
use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IteratorRandom;

use super::candidate::{CandidatePlan, Origin};
use super::composer::{Composer, Setting};
use super::corpus::Corpus;
use super::corpus_file::CorpusFile;
use super::matrix::Matrix;
use super::pairs;
use super::results::Coverage;
use super::scenario::Move;
use super::script::Script;
use super::signals::{Feature, Signal};
use crate::fault::occurrence::Activity;
use crate::fault::{Device, Fault, FaultKind};
use crate::plan::Step;
use crate::workload::Workload;

/// The search does without calls once this many clusters have broken with them trapped, and none has worked.
const MAX_BROKEN_WITH_TRAPS: usize = 2;

/// With fewer rounds than this, their last quarter says nothing about whether new states still appear.
const MIN_ROUNDS_FOR_TREND: usize = 8;

#[derive(Default)]
enum Trapping {
    #[default]
    Untried,
    Broke(usize, String),
    Works,
}

#[derive(Default)]
pub struct Explorer {
    pub corpus: Corpus,
    pub matrix: Matrix,
    pub file: Option<CorpusFile>,
    trapping: Trapping,
    /// The states that this hunt has reached. The corpus may have those of earlier hunts too.
    states: HashSet<u64>,
    /// How many states there were before each round was learnt.
    states_before_round: Vec<usize>,
    /// The pairs that this hunt has drawn.
    pairs: Vec<Vec<Move>>,
}

impl Explorer {
    /// A scenario for a cluster of this workload, which is a pair that is still to be played, new, or a variation.
    pub fn scenario(
        &self,
        workload: &Workload,
        kinds: &[FaultKind],
        random: &mut ChaCha8Rng,
    ) -> Option<CandidatePlan> {
        let pair = pairs::all(kinds).filter(|pair| !self.pairs.contains(pair)).choose(random);
        if let Some(pair) = pair.filter(|_| random.random_ratio(1, 3)) {
            let Script { moves, steps, .. } = Script::of(&pair)?;
            return Some(CandidatePlan { moves, steps, origin: Origin::Pair, ..CandidatePlan::default() });
        }
        let candidates = workload.candidates().len();
        let has_majority = candidates >= 3 && workload.quorum > candidates / 2;
        let setting = Setting {
            kinds,
            has_majority,
            is_large: has_majority && candidates >= 5,
            has_support: candidates < workload.members.len(),
            has_writes: workload.has_writing_clients(),
            can_trap_calls: self.why_without_calls().is_none(),
        };
        let parent = random
            .random_ratio(1, 5)
            .then(|| self.corpus.choose(|plan| !plan.moves.is_empty(), random))
            .flatten();
        let mut composer = Composer { random, matrix: &self.matrix, setting };
        let (Script { moves, steps, .. }, origin) = match parent {
            Some(parent) => (composer.vary(&parent.plan.moves)?, Origin::Varied(parent.features.first()?.0)),
            None => (composer.fresh()?, Origin::Matrix),
        };
        Some(CandidatePlan { moves, steps, origin, ..CandidatePlan::default() })
    }

    /// Whether the workload tolerates a plan's faults, which one from an earlier hunt's corpus may not.
    pub fn allows(&self, plan: &CandidatePlan, kinds: &[FaultKind]) -> bool {
        // Any system must bear a change of its load, and a scheduler that holds a thread for a moment.
        let is_harmless =
            |kind| !plan.moves.is_empty() && matches!(kind, FaultKind::Load | FaultKind::HoldCall);
        let needs_traps = |step: &Step| matches!(step.fault(), Some(Fault::Call(_)));
        let traps = !plan.moves.is_empty() && plan.steps.iter().any(needs_traps);
        plan.kinds().into_iter().all(|kind| kinds.contains(&kind) || is_harmless(kind))
            && plan.moves.iter().all(|it| it.is_tolerated(kinds))
            && !(traps && self.why_without_calls().is_some())
    }

    /// What a new cluster gets besides the devices of its first round. Trapping calls slows a system, so half do without.
    pub fn more_devices(&self, plan: &CandidatePlan, random: &mut ChaCha8Rng) -> BTreeSet<Device> {
        let traps = self.why_without_calls().is_none()
            && (plan.devices().contains(&Device::Syncs) || random.random());
        [Device::Syncs, Device::Writes].into_iter().filter(|_| traps).collect()
    }

    /// Records a cluster whose calls were trapped, and why it broke if it did. Returns whether the traps may be to blame.
    pub fn record_trapping(&mut self, failure: Option<&str>) -> bool {
        self.trapping = match (&self.trapping, failure) {
            (Trapping::Works, _) | (_, None) => Trapping::Works,
            (Trapping::Untried, Some(why)) => Trapping::Broke(1, why.to_owned()),
            (Trapping::Broke(count, _), Some(why)) => Trapping::Broke(count + 1, why.to_owned()),
        };
        matches!(self.trapping, Trapping::Broke(..))
    }

    fn why_without_calls(&self) -> Option<&str> {
        if let Trapping::Broke(MAX_BROKEN_WITH_TRAPS.., why) = &self.trapping { Some(why) } else { None }
    }

    pub fn count_drawn(&mut self, plan: &CandidatePlan) {
        self.pairs.extend((plan.origin == Origin::Pair).then(|| plan.moves.clone()));
        Script::of(&plan.moves).inspect(|script| self.matrix.count_drawn(script));
    }

    /// Learns the moments of a round, and which of its strikes hit.
    pub fn observe(&mut self, plan: &CandidatePlan, activity: &Activity) {
        self.matrix.catalog.learn(&plan.steps, activity);
        Script::of(&plan.moves).inspect(|script| self.matrix.count_played(script, activity));
    }

    pub fn learn(&mut self, plan: CandidatePlan, features: BTreeSet<Feature>, random: &mut ChaCha8Rng) {
        self.states_before_round.push(self.states.len());
        self.states
            .extend(features.iter().filter(|(signal, _)| *signal == Signal::State).map(|(_, state)| state));
        self.corpus.learn(plan, features, random);
    }

    pub fn report(&self, kinds: &[FaultKind], covered: &mut Coverage) {
        (covered.states, covered.matrix) = (self.states.len(), self.matrix.rows(kinds));
        let rounds = self.states_before_round.len();
        covered.late_states = (rounds >= MIN_ROUNDS_FOR_TREND)
            .then(|| self.states.len() - self.states_before_round[rounds - rounds / 4]);
        covered.kinds = kinds.iter().map(FaultKind::to_string).collect();
        covered.without_calls =
            self.why_without_calls().map(|why| format!("with its calls trapped, the cluster broke: {why}"));
    }

    pub fn save(&mut self) -> Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        self.matrix.prune();
        file.save(&self.corpus, &self.matrix)
    }
}
