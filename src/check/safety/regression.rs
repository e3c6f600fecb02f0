//! Finds operations with a lower epoch than one that precedes them, and gathers them into episodes.

use std::collections::HashMap;

use crate::check::Violation;
use crate::history::Call;
use crate::model::Epoch;

/// An `ok` operation and its epoch.
pub type Stamped<'h> = (&'h Call, &'h Epoch);

/// An operation that went back to a lower epoch.
pub struct Regression<'h> {
    /// The first to complete of those that precede `low` with the highest epoch.
    pub high: Stamped<'h>,
    pub low: Stamped<'h>,
}

/// Every operation that regresses, in order of completion.
pub fn find(mut operations: Vec<Stamped<'_>>) -> Vec<Regression<'_>> {
    operations.sort_by_key(|(call, _)| call.completed);
    // Each new record so far. Whatever precedes an operation has completed before it, so is seen by then.
    let mut records: Vec<Stamped> = Vec::new();
    let mut regressions = Vec::new();
    for (call, epoch) in operations {
        let preceding = records.partition_point(|(record, _)| record.precedes(call));
        if let Some(&high) = records[..preceding].last().filter(|(_, highest)| *highest > epoch) {
            regressions.push(Regression { high, low: (call, epoch) });
        }
        if records.last().is_none_or(|(_, highest)| *highest < epoch) {
            records.push((call, epoch));
        }
    }
    regressions
}

/// One violation for each episode, in the words that `describe` finds for its first regression.
///
/// Regressions are one episode if they share the low epoch (a deposed leader goes on while its successors
/// advance) or the high one (a counter that was reset climbs back).
pub fn violations(
    mut regressions: Vec<Regression>,
    describe: impl Fn(&Regression) -> String,
) -> Vec<Violation> {
    regressions.sort_by_key(|regression| regression.low.0.completed);
    let mut episodes: Vec<Vec<&Regression>> = Vec::new();
    let (mut by_low, mut by_high) = (HashMap::new(), HashMap::new());
    for regression in &regressions {
        let (low, high) = (regression.low.1, regression.high.1);
        let episode = by_low.get(low).or(by_high.get(high)).copied().unwrap_or_else(|| {
            episodes.push(Vec::new());
            episodes.len() - 1
        });
        episodes[episode].push(regression);
        by_low.insert(low, episode);
        by_high.insert(high, episode);
    }
    let violation = |episode: Vec<&Regression>| {
        let (high, low) = (episode[0].high.0, episode[0].low.0);
        let instances = episode.iter().map(|regression| regression.low.0.line);
        Violation::new(describe(episode[0]), low.completed, &[high, low], instances)
    };
    episodes.into_iter().map(violation).collect()
}
