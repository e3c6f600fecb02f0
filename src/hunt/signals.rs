//! The feedback of the search: what a round has shown that another round may not have. Pure.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};

use super::states::states_by_round;
use crate::fault::occurrence::{Activity, Occurrence, stable_hash};
use crate::history::{History, Kind};
use crate::model::duration::nanoseconds;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Signal {
    /// A state of the cluster, which includes how its nodes disagree about the leader and the epoch.
    State,
    Log,
    /// Three calls or classes of message in a row.
    Sequence,
    /// How close two leaders came to each other, or how long there was none.
    NearMiss,
    /// A result of one of the program's own assertions, such as a `Sometimes` that came true.
    Assertion,
}

pub type Feature = (Signal, u64);

/// The features of each round of a run, by its index in the plan.
pub fn features_by_round(history: &History, activity: &[Activity]) -> BTreeMap<usize, BTreeSet<Feature>> {
    let states = states_by_round(history).into_iter();
    let mut features = BTreeMap::from_iter(states.map(|(round, states)| {
        (round, BTreeSet::from_iter(states.into_iter().map(|it| (Signal::State, it))))
    }));
    for Activity { round, spans, sequences, .. } in activity {
        let lines = spans.iter().flatten().filter(|(seen, _)| matches!(seen.what, Occurrence::Log(_)));
        let lines = lines.map(|(seen, _)| (Signal::Log, stable_hash(seen)));
        features
            .entry(*round)
            .or_default()
            .extend(lines.chain(sequences.iter().map(|it| (Signal::Sequence, *it))));
    }
    let checks = history.nemesis.checks.iter();
    let assertions = checks.map(|check| {
        (check.time, (Signal::Assertion, stable_hash(&(check.name.name(), check.verdict as u8))))
    });
    let rounds = &history.nemesis.rounds;
    for (time, feature) in handovers(history).into_iter().chain(assertions) {
        let round =
            rounds[..rounds.partition_point(|round| round.time <= time)].last().and_then(|round| round.index);
        round.into_iter().for_each(|round| _ = features.entry(round).or_default().insert(feature));
    }
    features
}

/// For each change of leader, when it happened, and the order of magnitude of the time between the two claims.
fn handovers(history: &History) -> Vec<(u64, Feature)> {
    let unit = (nanoseconds(history.setup.failover.unwrap_or_default()) / 32).max(1);
    let claims =
        history.clients.calls.iter().filter(|call| call.kind == Kind::Probe && call.is_ok() && call.leads);
    let mut latest = HashMap::new();
    let handovers = claims.filter_map(|claim| {
        let before = latest.insert(claim.group, claim).filter(|before| before.node != claim.node)?;
        let gap = (claim.invoked.saturating_sub(before.invoked) / unit + 1).ilog2();
        Some((claim.invoked, (Signal::NearMiss, u64::from(gap))))
    });
    handovers.collect()
}
