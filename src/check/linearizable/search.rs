//! Decides whether any object is linearizable, by approximating the answer from both sides.
//!
//! A traversal that keeps only the likeliest configurations is fast, and if it reaches the end, an order exists. If it
//! gets stuck, a second traversal solves a relaxed problem: only the last few operations must take effect, and
//! indeterminate operations are counted loosely. If that gets stuck too, no order exists. Each round lets both
//! traversals keep more configurations, until they are exact.

use super::budget::Budget;
use super::explain;
use super::frontier::Configuration;
use super::input::{SearchEvent, SearchInput};
use super::object::Object;
use super::traversal::{Counting, Halt, Pruning, Rules, Traversal, WORKING_FACTOR};
use crate::check::Violation;

const FIRST_WIDTH: usize = 16;

/// The number of initial rounds that compare only how many indeterminate operations were used, and not which.
const APPROXIMATE_ROUNDS: usize = 2;

/// A stuck traversal goes back by up to twice this many events, and retries them with less pruning.
const STRIDE: usize = 256;

/// The most operations that are traversed, in total, to shrink a proof.
const SHRINK_OPERATIONS_MAX: usize = 300_000;

pub enum Decision {
    Linearizable,
    Violated(Vec<Violation>),
    /// A later round may reach a decision.
    Undecided,
    OutOfTime,
    OutOfMemory,
    /// More than this many operations are in flight at once.
    TooConcurrent(usize),
}

pub fn attempt(object: &Object, round: usize, budget: &Budget, memory_bytes: usize) -> Decision {
    let input = SearchInput::of(object);
    let search = match input.slots.div_ceil(64) {
        0..=1 => search::<1>,
        2..=4 => search::<4>,
        5..=32 => search::<32>,
        _ => return Decision::TooConcurrent(32 * 64),
    };
    search(object, &input, round, budget, memory_bytes)
}

/// Operations that cannot all take effect, whatever the others do.
struct Proof {
    /// In order of completion.
    operations: Vec<usize>,
    counting: Counting,
}

/// The rules for the traversal that looks for an order in this round.
fn with_pruning<'a>(rules: Rules<'a>, round: usize) -> Rules<'a> {
    let pruning = Pruning { slack: (1 << round) - 1, is_approximate: round < APPROXIMATE_ROUNDS };
    Rules { width: FIRST_WIDTH << (2 * round), pruning: Some(pruning), ..rules }
}

fn search<const WORDS: usize>(
    object: &Object,
    input: &SearchInput,
    round: usize,
    budget: &Budget,
    memory_bytes: usize,
) -> Decision {
    let required = vec![true; input.operations.len()];
    let exact =
        Rules { input, budget, counting: Counting::Exact, required: &required, width: 0, pruning: None };
    // A vector's capacity may be twice its length, and each configuration has a `used` list on the heap.
    let (width, config_bytes) =
        (with_pruning(exact, round + 1).width, 2 * size_of::<Configuration<WORDS>>() + 80);
    if width.saturating_mul(WORKING_FACTOR * config_bytes) > memory_bytes {
        return Decision::OutOfMemory;
    }
    let exact = Rules { width, ..exact };
    let found = confirm::<WORDS>(exact, round).and_then(|stuck| {
        stuck.map(|(stuck, is_certain)| refute::<WORDS>(exact, stuck, is_certain)).transpose()
    });
    match found {
        Ok(None) => Decision::Linearizable,
        Ok(Some(proof)) => {
            let proof = shrink::<WORDS>(exact, proof).into_iter().map(|number| input.operations[number].call);
            Decision::Violated(vec![explain::no_order(object, &Vec::from_iter(proof))])
        }
        Err(Halt::OutOfTime) => Decision::OutOfTime,
        Err(Halt::Stuck(_) | Halt::TooWide) => Decision::Undecided,
    }
}

/// Looks for an order. If it finds none, returns the operation at which it got stuck, and whether that is certain.
fn confirm<const WORDS: usize>(rules: Rules, round: usize) -> Result<Option<(usize, bool)>, Halt> {
    let (input, end) = (rules.input, rules.input.events.len());
    let mut traversal = Traversal::<WORDS>::new(input);
    let mut earlier = traversal.clone();
    while traversal.next_event < end {
        let (before, until) = (traversal.clone(), end.min(traversal.next_event + STRIDE));
        let mut outcome = traversal.advance(&with_pruning(rules, round), until);
        if matches!(outcome, Err(Halt::Stuck(_))) && traversal.has_pruned {
            traversal = earlier;
            outcome = traversal.advance(&with_pruning(rules, round + 1), until);
        }
        match outcome {
            Ok(()) => earlier = before,
            Err(Halt::Stuck(number)) => return Ok(Some((number, !traversal.has_pruned))),
            Err(halt) => return Err(halt),
        }
    }
    Ok(None)
}

/// Looks for proof that no order gets past the completion of `stuck`, among more and more of the operations before it.
fn refute<const WORDS: usize>(rules: Rules, stuck: usize, is_certain: bool) -> Result<Proof, Halt> {
    let (input, stuck) = (rules.input, &rules.input.operations[stuck]);
    let completed =
        Vec::from_iter(input.events[..=stuck.completion].iter().filter_map(|event| match event {
            SearchEvent::Complete(number) => Some(*number),
            _ => None,
        }));
    let loose = stuck.effect.needs().map(Counting::Only).into_iter().chain([Counting::ByResult]);
    for counting in loose.filter(|_| !input.indeterminate.is_empty()).chain([Counting::Exact]) {
        for count in (1..).map(|power| completed.len().min(1 << (3 * power))) {
            let operations = completed[completed.len() - count..].to_vec();
            let rules = Rules { counting, ..rules };
            match skip_to::<WORDS>(rules, &operations).and_then(|start| require(rules, start, &operations)) {
                Err(Halt::Stuck(_)) => return Ok(Proof { operations, counting }),
                Err(Halt::OutOfTime) if !is_certain => return Err(Halt::OutOfTime),
                Ok(()) if count < completed.len() => {}
                _ => break,
            }
        }
    }
    is_certain.then_some(Proof { operations: completed, counting: Counting::Exact }).ok_or(Halt::TooWide)
}

/// Traverses the events before the first of `operations`, without requiring any operation to take effect.
fn skip_to<const WORDS: usize>(rules: Rules, operations: &[usize]) -> Result<Traversal<WORDS>, Halt> {
    let (all, mut traversal) = (&rules.input.operations, Traversal::new(rules.input));
    let first = operations.iter().map(|&number| all[number].invocation).min().unwrap_or(0);
    traversal.advance(&Rules { required: &vec![false; all.len()], ..rules }, first).map(|()| traversal)
}

/// Continues a traversal past the last of `operations`, and requires only those to take effect.
fn require<const WORDS: usize>(
    rules: Rules,
    mut traversal: Traversal<WORDS>,
    operations: &[usize],
) -> Result<(), Halt> {
    let all = &rules.input.operations;
    let mut required = vec![false; all.len()];
    operations.iter().for_each(|&number| required[number] = true);
    let until = operations.last().map_or(0, |&last| all[last].completion + 1);
    traversal.advance(&Rules { required: &required, ..rules }, until)
}

/// Removes smaller and smaller chunks from a proof, the oldest first, as long as the rest is still a proof.
fn shrink<const WORDS: usize>(rules: Rules, Proof { mut operations, counting }: Proof) -> Vec<usize> {
    let rules = Rules { counting, ..rules };
    let Ok(start) = skip_to::<WORDS>(rules, &operations) else { return operations };
    let (mut size, mut effort) = (operations.len(), 0);
    while size > 1 {
        size = size.div_ceil(2);
        let mut index = 0;
        while index < operations.len() && effort < SHRINK_OPERATIONS_MAX {
            let mut rest = operations.clone();
            rest.drain(index..rest.len().min(index + size));
            effort +=
                rest.last().map_or(0, |&last| rules.input.operations[last].completion - start.next_event) / 2;
            match require(rules, start.clone(), &rest) {
                Err(Halt::Stuck(last)) => {
                    let stuck_at = rest.iter().position(|number| *number == last);
                    rest.truncate(stuck_at.map_or(rest.len(), |at| at + 1));
                    operations = rest;
                }
                _ => index += size,
            }
        }
    }
    operations
}
