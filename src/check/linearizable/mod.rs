//! `linearizable`: some order of a key's operations fits both the model and "precedes".
//!
//! Each key is decided alone, and keys side by side. Where no value is written twice, [`zones`] decides at once.
//! Otherwise [`search`] tries ever harder, on all keys by turns, so that a hard key hides no easy violation.

mod front;
mod object;
mod problem;
mod search;
mod states;
mod sweep;
#[cfg(test)]
mod tests;
mod words;
mod zones;

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::Outcome;
use super::group::Group;
use crate::history::{Call, Kind};
use crate::model::duration::{exact, moment};
use object::Object;
use search::Decision;

pub use words::noun;

/// What a search may take.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    pub time: Duration,
    pub memory_mib: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { time: Duration::from_secs(60), memory_mib: 2048 }
    }
}

/// Nobody should wait long for what is no part of the verdict.
const TIME_IF_NOT_PROMISED: Duration = Duration::from_secs(2);

/// Limits whose time is running.
#[derive(Clone, Copy)]
pub struct Budget {
    limits: Limits,
    began: Instant,
}

impl Budget {
    pub fn new(mut limits: Limits, is_promised: bool) -> Self {
        limits.time = limits.time.min(if is_promised { Duration::MAX } else { TIME_IF_NOT_PROMISED });
        Self { limits, began: Instant::now() }
    }

    fn is_late(&self) -> bool {
        self.began.elapsed() >= self.limits.time
    }
}

pub fn check(group: &Group, budget: &Budget) -> Outcome {
    let objects = Object::all(group);
    let (mut violations, mut lacking) = (Vec::new(), lacks_evidence(group, &objects));
    let mut open = Vec::new();
    for object in &objects {
        match object.calls.iter().find(|call| call.is_blank && object.counts(call)) {
            Some(blank) => lacking = Some(words::blank(blank)),
            None => open.push(object),
        }
    }
    for round in 0.. {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if open.len() > 1 { cores().min(open.len()) } else { 1 };
        let memory_bytes = budget.limits.memory_mib.saturating_mul(1 << 20) / threads;
        let decide = |object: &Object| match (round == 0).then(|| zones::check(object)).flatten() {
            Some(breaches) if breaches.is_empty() => Decision::Linearizable,
            Some(breaches) => Decision::Violated(words::episodes(object, breaches)),
            None => search::attempt(object, round, budget, memory_bytes),
        };
        for (object, decision) in side_by_side(std::mem::take(&mut open), threads, decide) {
            let limit = match decision {
                Decision::Linearizable => continue,
                Decision::Violated(found) => {
                    violations.extend(found);
                    continue;
                }
                Decision::Undecided => {
                    open.push(object);
                    continue;
                }
                Decision::OutOfTime => format!("{}; raise `check --time-limit`", exact(budget.limits.time)),
                Decision::OutOfMemory => {
                    format!("{} MiB; raise `check --memory-limit`", budget.limits.memory_mib)
                }
                Decision::TooConcurrent(most) => {
                    format!("{most} operations in flight at once; use fewer clients")
                }
            };
            let advice = "or write each value only once, which needs no search";
            lacking = Some(format!("{}the search reached its limit of {limit}, {advice}", object.place()));
        }
        if open.is_empty() || !violations.is_empty() {
            break;
        }
    }
    Outcome::of(violations, lacking)
}

/// Writes alone always have an order, so some operation must have observed a value, and done so after the faults.
fn lacks_evidence(group: &Group, objects: &[Object]) -> Option<String> {
    let history = group.history;
    let is_run = history.setup.run.is_some();
    let observes = |call: &&&Call| match call.kind {
        Kind::Read => call.value.is_some() || !is_run,
        Kind::Cas | Kind::Acquire => !is_run,
        Kind::Probe | Kind::Add | Kind::Write | Kind::Append | Kind::Release => false,
    };
    let calls = objects.iter().flat_map(|object| &object.calls).filter(|call| call.is_ok());
    let advice = match calls.filter(observes).map(|call| call.invoked).max() {
        None if objects.is_empty() && history.import.is_none() => {
            "there is no operation on a register; give the workload a [register]"
        }
        None if is_run => {
            "no read returned a value that was written; check [register] against the replies, with `dethrone try`"
        }
        None => "no read or cas succeeded, so any order fits; record some that do",
        Some(last) => {
            let fault = history.nemesis.last_sure_fault().filter(|fault| last < *fault)?;
            return Some(format!(
                "no read or cas succeeded after the fault at {}; go on reading after the faults",
                moment(fault)
            ));
        }
    };
    Some(advice.to_owned())
}

/// The results are in the order of the items.
fn side_by_side<T: Sync, R: Send>(
    items: Vec<&T>,
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<(&T, R)> {
    let (queue, done) = (Mutex::new(items.into_iter().enumerate()), Mutex::new(Vec::new()));
    let next = || queue.lock().expect("no worker panics").next();
    let worker = || {
        while let Some((place, item)) = next() {
            let result = work(item);
            done.lock().expect("no worker panics").push((place, item, result));
        }
    };
    std::thread::scope(|scope| {
        // If the machine grants no more threads, this one does it all.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, worker)));
        worker();
    });
    let mut done = done.into_inner().expect("no worker panics");
    done.sort_by_key(|(place, ..)| *place);
    done.into_iter().map(|(_, item, result)| (item, result)).collect()
}
