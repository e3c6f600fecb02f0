//! The rounds that a hunt begins with: those of the built-in plans that the workload tolerates.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use super::candidate::CandidatePlan;
use crate::agent::clock;
use crate::fault::FaultKind;
use crate::launcher::TestConfig;
use crate::plan::{self, Plan};
use crate::source::Source;

/// Every round that has only these `kinds` of fault, once. The list is the same on every machine, so that shards can
/// share it out.
pub fn rounds(kinds: &BTreeSet<FaultKind>) -> Vec<CandidatePlan> {
    let of_plan = |source: Source| {
        CandidatePlan::of_rounds(
            &source.name,
            &plan::own_rounds(&source).expect("a built-in plan is valid"),
            0,
        )
    };
    let mut plans = Vec::from_iter(plan::BUILT_IN.all().map(of_plan));
    // A round that several plans have goes by the name of the smallest.
    plans.sort_by_key(Vec::len);
    let mut rounds = plans.concat();
    rounds.retain(|round| round.kinds().is_subset(kinds));
    let mut seen = HashSet::new();
    rounds.retain(|round| seen.insert(round.lines()));
    rounds
}

/// Puts a round on the first of the `sized` subjects that it fits, or else says why it cannot be played.
pub fn fit(mut round: CandidatePlan, sized: &[Arc<TestConfig>]) -> (CandidatePlan, Option<String>) {
    let source = Source::made(&round.name, round.text());
    let misfit = |config: &Arc<TestConfig>| Plan::load_whole(&source, &config.workload).err();
    let config = sized.iter().find(|config| misfit(config).is_none()).unwrap_or(&sized[0]);
    round.nodes = config.size();
    // The other lines of a mistake quote a file that nobody wrote.
    let misfit = misfit(config).map(|error| error.0.lines().next().unwrap_or_default().to_owned());
    let no_clocks = clock::unsupported().filter(|_| round.kinds().into_iter().any(FaultKind::needs_clocks));
    (round, misfit.or(no_clocks))
}
