//! Enumerates the pairs of faults that hit a leader and then its successor. Pure.
//!
//! Scenarios come to these only by chance, and a system that fails over slowly gets too few scenarios for that.

use super::scenario::{Blow, Move, Whom};
use crate::fault::FaultKind;

/// The ways in which a node can be gone: it runs unheard, it remembers only what it saved, or its time stands still.
const BLOWS: [Blow; 3] = [Blow::Isolate, Blow::Crash, Blow::Pause];

/// Each pair that a workload tolerates. The built-in rounds bring the first leader back while its successor's claim still
/// holds, so here it returns only once that has run out.
pub fn all(kinds: &[FaultKind]) -> impl Iterator<Item = Vec<Move>> {
    let pairs = BLOWS.into_iter().flat_map(|first| BLOWS.map(|second| (first, second)));
    let moves = pairs.map(|(first, second)| {
        vec![
            Move::Lose(Whom::Leader, first),
            Move::Progress,
            Move::Wait(1.0),
            Move::Lose(Whom::Leader, second),
            Move::Wait(1.5),
            Move::Return { only_oldest: true },
            Move::Wait(1.5),
        ]
    });
    moves.filter(|moves| moves.iter().all(|it| it.is_tolerated(kinds)))
}
