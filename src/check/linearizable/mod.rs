//! `linearizable`: each key's operations have an order that fits both the model and real time.
//!
//! Linearizability is local (Herlihy and Wing, 1990), so keys are checked separately, in parallel. If no value is
//! written twice, [`zones`] decides a key at once. Otherwise [`search`] runs in rounds of growing effort. Every key
//! gets a round before any key gets the next, so that a hard key cannot hide an easy violation.

mod budget;
mod explain;
mod frontier;
mod input;
mod object;
mod search;
mod states;
#[cfg(test)]
mod tests;
mod traversal;
mod zones;

use std::sync::Mutex;

use super::Outcome;
use super::group::Group;
use crate::history::{Call, Kind};
use crate::model::duration::{exact, format_moment};
use object::Object;
use search::Decision;

pub use budget::{Budget, Limits};
pub use explain::describe_call;

pub fn check(group: &Group, budget: &Budget) -> Outcome {
    let objects = Object::all(group);
    let (mut violations, mut missing_evidence) = (Vec::new(), lacks_evidence(group, &objects));
    let mut open = Vec::new();
    for object in &objects {
        match object.calls.iter().find(|call| call.is_blank && object.counts(call)) {
            Some(blank) => missing_evidence = Some(explain::missing_value(blank)),
            None => open.push(object),
        }
    }
    for round in 0.. {
        let cores = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = if open.len() > 1 { cores().min(open.len()) } else { 1 };
        let memory_bytes = budget.limits.memory_mib.saturating_mul(1 << 20) / threads;
        let decide = |object: &Object| match (round == 0).then(|| zones::check(object)).flatten() {
            Some(anomalies) if anomalies.is_empty() => Decision::Linearizable,
            Some(anomalies) => Decision::Violated(explain::episodes(object, anomalies)),
            None => search::attempt(object, round, budget, memory_bytes),
        };
        for (object, decision) in parallel_map(std::mem::take(&mut open), threads, decide) {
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
            missing_evidence =
                Some(format!("{}the search reached its limit of {limit}, {advice}", object.key_prefix()));
        }
        if open.is_empty() || !violations.is_empty() {
            break;
        }
    }
    Outcome::of(violations, missing_evidence)
}

/// Writes alone are always linearizable, so a pass needs an operation that observed a value after the faults.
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
            let fault = history.nemesis.last_certain_fault().filter(|fault| last < *fault)?;
            return Some(format!(
                "no read or cas succeeded after the fault at {}; go on reading after the faults",
                format_moment(fault)
            ));
        }
    };
    Some(advice.to_owned())
}

/// Pairs each item with the result of `work`, in the order of the items.
fn parallel_map<T: Sync, R: Send>(
    items: Vec<&T>,
    threads: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<(&T, R)> {
    let mut results = Vec::from_iter(items.iter().map(|_| None));
    let queue = Mutex::new(items.iter().zip(&mut results));
    let next = || queue.lock().expect("no worker panics").next();
    let worker = || std::iter::from_fn(next).for_each(|(item, result)| *result = Some(work(item)));
    std::thread::scope(|scope| {
        // If no more threads can be started, this thread does all the work.
        (1..threads).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, worker)));
        worker();
    });
    items.into_iter().zip(results.into_iter().flatten()).collect()
}
