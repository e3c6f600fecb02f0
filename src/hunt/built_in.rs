//! The rounds that a hunt begins with: those of the built-in plans that the workload tolerates.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::candidate::CandidatePlan;
use super::required::Status;
use crate::fault::FaultKind;
use crate::launcher::TestConfig;
use crate::plan::{self, Plan};
use crate::source::Source;

/// The descriptions of the built-in rounds that have found a known bug, the most finds a second first.
pub const RANKED: &str = include_str!("round_order.txt");

/// Each distinct round that has only these `kinds` of fault. The list is the same on every machine, so that shards
/// can divide it.
pub fn rounds(kinds: &BTreeSet<FaultKind>) -> Vec<CandidatePlan> {
    let mut plans = Vec::from_iter(plan::BUILT_IN.all().map(|source| {
        let rounds = plan::own_rounds(&source).expect("a built-in plan is valid");
        CandidatePlan::of_rounds(&source.name, &rounds, 0)
    }));
    // A round that several plans have gets the name of the smallest.
    plans.sort_by_key(Vec::len);
    let mut seen = HashSet::new();
    plans.into_iter().flatten().filter(|it| it.kinds().is_subset(kinds) && seen.insert(it.lines())).collect()
}

/// A round's place in the order that `scripts/scorecard.py --parts order` has measured. Those that found nothing come last.
pub fn rank(round: &CandidatePlan) -> usize {
    RANKED.lines().position(|description| description == round.description).unwrap_or(usize::MAX)
}

/// Gives a round the size of the first of `configs` that it fits. The status says whether it can be played.
pub fn fit(mut round: CandidatePlan, configs: &[Arc<TestConfig>]) -> (CandidatePlan, Status) {
    let source = Source::from_text(&round.name, round.text());
    let error = |config: &Arc<TestConfig>| Plan::load_whole(&source, &config.workload).err();
    let config = configs.iter().find(|config| error(config).is_none()).unwrap_or(&configs[0]);
    round.nodes = config.size();
    // The other lines of the error quote a generated file, which the user has never seen.
    let error = error(config).map(|error| error.0.lines().next().unwrap_or_default().to_owned());
    (round, error.map_or(Status::Waiting, Status::Unplayable))
}
