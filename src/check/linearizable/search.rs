//! Decides any object, by sweeps from both sides.
//!
//! A sweep that keeps only the likeliest ways is quick, and if it gets through, there is an order. Where it sticks,
//! a sweep of an easier problem follows: only the last few operations must take effect, and spares are counted
//! loosely. If even that sticks, there is no order. Each round gives both more room, until they are one exact sweep.

use super::budget::Budget;
use super::front::Way;
use super::object::Object;
use super::problem::{Event, Problem};
use super::sweep::{Accounting, Halt, Pruning, Rules, Sweep, WORKING_ROOM};
use super::words;
use crate::check::Violation;

const FIRST_WIDTH: usize = 16;

/// The rounds in which one spare passes for any other.
const ROUGH_ROUNDS: usize = 2;

/// A sweep that sticks goes back by up to twice this many events, and tries that part harder.
const STRIDE: usize = 256;

/// How many operations may be swept, in all, to make a proof smaller.
const SHRINKING_EFFORT: usize = 300_000;

pub enum Decision {
    Linearizable,
    Violated(Vec<Violation>),
    /// A later round may decide it.
    Undecided,
    OutOfTime,
    OutOfMemory,
    /// More than so many operations are in flight at once.
    TooConcurrent(usize),
}

pub fn attempt(object: &Object, round: usize, budget: &Budget, memory_bytes: usize) -> Decision {
    let problem = Problem::of(object);
    let search = match problem.slots.div_ceil(64) {
        0..=1 => search::<1>,
        2..=4 => search::<4>,
        5..=32 => search::<32>,
        _ => return Decision::TooConcurrent(32 * 64),
    };
    search(object, &problem, round, budget, memory_bytes)
}

/// Operations that cannot all take effect, whatever the others do.
struct Proof {
    /// In order of completion.
    operations: Vec<usize>,
    accounting: Accounting,
}

/// The rules of a round that looks for an order.
fn hopeful<'a>(rules: Rules<'a>, round: usize) -> Rules<'a> {
    let pruning = Pruning { slack: (1 << round) - 1, is_rough: round < ROUGH_ROUNDS };
    Rules { width: FIRST_WIDTH << (2 * round), pruning: Some(pruning), ..rules }
}

fn search<const WORDS: usize>(
    object: &Object,
    problem: &Problem,
    round: usize,
    budget: &Budget,
    memory_bytes: usize,
) -> Decision {
    let binds = vec![true; problem.operations.len()];
    let exact =
        Rules { problem, budget, accounting: Accounting::Exact, binds: &binds, width: 0, pruning: None };
    // Lists grow by doubling, and a way's spares lie elsewhere.
    let (width, way_bytes) = (hopeful(exact, round + 1).width, 2 * size_of::<Way<WORDS>>() + 80);
    if width.saturating_mul(WORKING_ROOM * way_bytes) > memory_bytes {
        return Decision::OutOfMemory;
    }
    let exact = Rules { width, ..exact };
    let found = confirm::<WORDS>(exact, round).and_then(|stuck| {
        stuck.map(|(stuck, is_certain)| refute::<WORDS>(exact, stuck, is_certain)).transpose()
    });
    match found {
        Ok(None) => Decision::Linearizable,
        Ok(Some(proof)) => {
            let proof =
                shrink::<WORDS>(exact, proof).into_iter().map(|number| problem.operations[number].call);
            Decision::Violated(vec![words::no_order(object, &Vec::from_iter(proof))])
        }
        Err(Halt::OutOfTime) => Decision::OutOfTime,
        Err(Halt::Stuck(_) | Halt::TooWide) => Decision::Undecided,
    }
}

/// Looks for an order. Failing that, gives the operation at which it stuck, and whether every order does.
fn confirm<const WORDS: usize>(rules: Rules, round: usize) -> Result<Option<(usize, bool)>, Halt> {
    let (problem, end) = (rules.problem, rules.problem.events.len());
    let mut sweep = Sweep::<WORDS>::new(problem);
    let mut earlier = sweep.clone();
    while sweep.at < end {
        let (before, until) = (sweep.clone(), end.min(sweep.at + STRIDE));
        let mut outcome = sweep.advance(&hopeful(rules, round), until);
        if matches!(outcome, Err(Halt::Stuck(_))) && sweep.has_lost_ways {
            sweep = earlier;
            outcome = sweep.advance(&hopeful(rules, round + 1), until);
        }
        match outcome {
            Ok(()) => earlier = before,
            Err(Halt::Stuck(number)) => return Ok(Some((number, !sweep.has_lost_ways))),
            Err(halt) => return Err(halt),
        }
    }
    Ok(None)
}

/// Looks for proof that no order gets past the completion of `stuck`, among ever more of the operations before it.
fn refute<const WORDS: usize>(rules: Rules, stuck: usize, is_certain: bool) -> Result<Proof, Halt> {
    let (problem, stuck) = (rules.problem, &rules.problem.operations[stuck]);
    let completed =
        Vec::from_iter(problem.events[..=stuck.completion].iter().filter_map(|event| match event {
            Event::Complete(number) => Some(*number),
            _ => None,
        }));
    let loose = stuck.effect.needs().map(Accounting::Only).into_iter().chain([Accounting::Pooled]);
    for accounting in loose.filter(|_| !problem.spares.is_empty()).chain([Accounting::Exact]) {
        for count in (1..).map(|power| completed.len().min(1 << (3 * power))) {
            let operations = completed[completed.len() - count..].to_vec();
            let rules = Rules { accounting, ..rules };
            match lead_in::<WORDS>(rules, &operations).and_then(|start| bind(rules, start, &operations)) {
                Err(Halt::Stuck(_)) => return Ok(Proof { operations, accounting }),
                Err(Halt::OutOfTime) if !is_certain => return Err(Halt::OutOfTime),
                Ok(()) if count < completed.len() => {}
                _ => break,
            }
        }
    }
    is_certain.then_some(Proof { operations: completed, accounting: Accounting::Exact }).ok_or(Halt::TooWide)
}

/// A sweep up to the first of these operations, in which none binds.
fn lead_in<const WORDS: usize>(rules: Rules, operations: &[usize]) -> Result<Sweep<WORDS>, Halt> {
    let (all, mut sweep) = (&rules.problem.operations, Sweep::new(rules.problem));
    let first = operations.iter().map(|&number| all[number].invocation).min().unwrap_or(0);
    sweep.advance(&Rules { binds: &vec![false; all.len()], ..rules }, first).map(|()| sweep)
}

/// Goes on past the last of these operations, of which alone each binds.
fn bind<const WORDS: usize>(rules: Rules, mut sweep: Sweep<WORDS>, operations: &[usize]) -> Result<(), Halt> {
    let all = &rules.problem.operations;
    let mut binds = vec![false; all.len()];
    operations.iter().for_each(|&number| binds[number] = true);
    sweep.advance(
        &Rules { binds: &binds, ..rules },
        operations.last().map_or(0, |&last| all[last].completion + 1),
    )
}

/// Leaves out ever smaller parts of a proof, the oldest first, for as long as the rest is still one.
fn shrink<const WORDS: usize>(rules: Rules, Proof { mut operations, accounting }: Proof) -> Vec<usize> {
    let rules = Rules { accounting, ..rules };
    let Ok(start) = lead_in::<WORDS>(rules, &operations) else { return operations };
    let (mut size, mut effort) = (operations.len(), 0);
    while size > 1 {
        size = size.div_ceil(2);
        let mut place = 0;
        while place < operations.len() && effort < SHRINKING_EFFORT {
            let mut rest = operations.clone();
            rest.drain(place..rest.len().min(place + size));
            effort += rest.last().map_or(0, |&last| rules.problem.operations[last].completion - start.at) / 2;
            match bind(rules, start.clone(), &rest) {
                Err(Halt::Stuck(last)) => {
                    rest.truncate(
                        rest.iter().position(|number| *number == last).map_or(rest.len(), |at| at + 1),
                    );
                    operations = rest;
                }
                _ => place += size,
            }
        }
    }
    operations
}
