//! Which of the rounds that a run played may have caused its violation. Pure.

use std::collections::HashSet;

use super::candidate::CandidatePlan;
use crate::history::History;
use crate::model::Property;

/// A find that has not been refuted, and is still to be shrunk.
pub struct OpenFind {
    pub property: Property,
    /// Its place among the finds of the result.
    pub index: usize,
    /// The plans that may show it again, the likeliest first.
    pub suspects: Vec<CandidatePlan>,
    /// The lowest speed at which it has shown.
    pub speed: f64,
    /// Whether it is a violation even if it does not show at real speed.
    pub stands: bool,
}

/// A round that showed a known finding, and that has other faults too. `reduced` is the round without those.
pub struct DoubtedRound {
    pub property: Property,
    /// The sentence of its violation.
    pub summary: String,
    pub whole: CandidatePlan,
    pub reduced: CandidatePlan,
}

/// The plans to try on fresh clusters for a violation at `time`, in a run whose plan has these `rounds`.
pub fn of(rounds: &[CandidatePlan], history: &History, property: Property, time: u64) -> Vec<CandidatePlan> {
    let played = history.nemesis.rounds.iter().filter_map(|note| Some((note.time, note.index?)));
    among(rounds, played, property, likely_time(property, time))
}

/// When the fault behind a violation at `time` has most likely come, in a run of a hunt.
///
/// The time of a lost write is when it was acknowledged. But such a run ends as soon as its leader lacks one.
pub fn likely_time(property: Property, time: u64) -> u64 {
    if property == Property::NoLostWrites { u64::MAX } else { time }
}

/// Like [`of`], given when each round began and its index. The round of that time comes first, then the others by
/// their distance from it, and last all of them joined into one.
pub fn among(
    rounds: &[CandidatePlan],
    played: impl Iterator<Item = (u64, usize)>,
    property: Property,
    time: u64,
) -> Vec<CandidatePlan> {
    if let [only] = rounds {
        return vec![only.clone()];
    }
    let mut played = Vec::from_iter(played.filter_map(|(began, index)| Some((began, rounds.get(index)?))));
    let current = played.iter().rposition(|(began, _)| *began <= time).unwrap_or(0);
    // The time of a lost write is when it was acknowledged, and any later round may have lost it.
    if property != Property::NoLostWrites {
        played.truncate(current + 1);
    }
    let played = Vec::from_iter(played.into_iter().map(|(_, round)| round.clone()));
    if played.is_empty() {
        return rounds[..1].to_vec();
    }
    let mut order = Vec::from_iter(0..played.len());
    order.sort_by_key(|position| (position.abs_diff(current), *position < current));
    let mut seen = HashSet::new();
    let each = order.into_iter().map(|position| played[position].clone());
    each.chain([CandidatePlan::joined(&played)]).filter(|plan| seen.insert(plan.key())).collect()
}
