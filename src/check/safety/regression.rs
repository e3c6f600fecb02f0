//! Finds operations with a lower epoch than one that precedes them, and gathers them into episodes.

use std::collections::HashMap;

use crate::check::Violation;
use crate::history::Call;
use crate::model::Epoch;

/// An `ok` operation and its epoch.
pub type Stamped<'h> = (&'h Call, &'h Epoch);

/// An operation that went back to a lower epoch.
pub struct Regression<'h> {
    /// The operation with the highest epoch among those that precede `low`. Of several, it is the first to complete.
    high: Stamped<'h>,
    low: Stamped<'h>,
}

/// Every operation that regresses, in order of completion.
pub fn find(mut operations: Vec<Stamped<'_>>) -> Vec<Regression<'_>> {
    operations.sort_by_key(|(call, _)| call.completed);
    // Each operation that set a new highest epoch. Whatever precedes an operation completed first, so it has been seen.
    let mut maxima: Vec<Stamped> = Vec::new();
    let mut regressions = Vec::new();
    for (call, epoch) in operations {
        let preceding = maxima.partition_point(|(earlier, _)| earlier.precedes(call));
        if let Some(&high) = maxima[..preceding].last().filter(|(_, highest)| *highest > epoch) {
            regressions.push(Regression { high, low: (call, epoch) });
        }
        if maxima.last().is_none_or(|(_, highest)| *highest < epoch) {
            maxima.push((call, epoch));
        }
    }
    regressions
}

/// Makes one violation of each episode. `describe` gets the high and the low operation of its first regression.
///
/// Regressions are one episode if they share the low epoch (a deposed leader goes on while its successors
/// advance) or the high one (a counter that was reset climbs back).
pub fn violations(
    mut regressions: Vec<Regression>,
    describe: impl Fn(Stamped, Stamped) -> String,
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
        let Regression { high, low } = *episode[0];
        let instances = episode.iter().map(|regression| regression.low.0.line);
        Violation::new(describe(high, low), low.0.completed, &[high.0, low.0], instances)
    };
    episodes.into_iter().map(violation).collect()
}
