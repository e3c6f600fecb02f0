//! The zone test and the search agree with a search that tries every order, on small seeded histories of every model.

use std::path::Path;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::budget::{Budget, Limits};
use super::object::Object;
use super::search::{self, Decision};
use super::zones;
use crate::check::group::Group;
use crate::check::{Verdict, Violation, check_within};
use crate::history::History;
use crate::model::Property;

#[derive(Clone, Debug)]
struct Operation {
    f: &'static str,
    /// For a cas, the old value and the new.
    value: Value,
    outcome: &'static str,
    invoked: u64,
    completed: u64,
    /// Whether it must take effect.
    is_required: bool,
}

/// The model, written as plainly as can be.
fn step(state: &Value, Operation { f, value, .. }: &Operation) -> Option<Value> {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    match *f {
        "read" => (state == value).then(|| state.clone()),
        "get" => (text(state) == text(value)).then(|| state.clone()),
        "write" | "put" => Some(value.clone()),
        "append" => Some((text(state) + &text(value)).into()),
        "cas" => (*state == value[0]).then(|| value[1].clone()),
        "acquire" => state.is_null().then_some(true.into()),
        _ => (!state.is_null()).then_some(Value::Null),
    }
}

/// The brute-force search, which tries each operation that may come next.
fn has_order(state: &Value, left: &[&Operation]) -> bool {
    let precedes = |a: &Operation, b: &Operation| a.outcome == "ok" && a.completed < b.invoked;
    !left.iter().any(|one| one.is_required)
        || left.iter().enumerate().any(|(index, next)| {
            let rest = left.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, one)| *one);
            let (passed, rest): (Vec<_>, Vec<_>) = rest.partition(|one| precedes(one, next));
            !passed.iter().any(|one| one.is_required)
                && step(state, next).is_some_and(|state| has_order(&state, &rest))
        })
}

fn is_linearizable(operations: &[Operation]) -> bool {
    let counts =
        |one: &&Operation| one.is_required || (one.outcome != "fail" && !matches!(one.f, "read" | "get"));
    has_order(&Value::Null, &Vec::from_iter(operations.iter().filter(counts)))
}

/// Generates a correct object's answers, and falsifies some. There are few distinct times, so that many are equal.
fn generate(model: &str, is_unique: bool, count: u64, random: &mut ChaCha8Rng) -> Vec<Operation> {
    let (mut state, mut past) = (Value::Null, vec![Value::Null]);
    let (latency_max, unknown_rate, wrong_rate) =
        (random.random_range(1..8), random.random_range(0.0..0.4), random.random_range(0.0..0.4));
    let operation = |number: u64| {
        let new = match model {
            "kv" if is_unique => json!(format!("v{number}")),
            "kv" => json!(["a", "b", "ab", ""][random.random_range(0..4)]),
            _ if is_unique => json!(number),
            _ => json!([None, Some(1), Some(2), Some(3)][random.random_range(0..4)]),
        };
        let is_wrong = random.random_bool(wrong_rate);
        let seen = match random.random_range(0..6) {
            _ if !is_wrong => state.clone(),
            0 if model == "register" => json!(random.random_range(0..count)),
            _ => past[random.random_range(0..past.len())].clone(),
        };
        let (f, value) = match (model, random.random_range(0..3)) {
            ("mutex", _) => (if seen.is_null() { "acquire" } else { "release" }, Value::Null),
            ("kv", 0) => ("get", seen),
            ("kv", _) if is_unique || random.random_bool(0.3) => ("put", new),
            ("kv", _) => ("append", new),
            (_, 0) => ("read", seen),
            (_, 1) => ("write", new),
            _ => ("cas", json!([seen, new])),
        };
        let outcome = if random.random_bool(unknown_rate) {
            ["info", "info", "fail"][random.random_range(0..3)]
        } else {
            "ok"
        };
        let (moment, is_required) = (10 + 2 * number, outcome == "ok");
        let (invoked, completed) =
            (moment - random.random_range(0..latency_max), moment + random.random_range(0..latency_max));
        let operation = Operation { f, value, outcome, invoked, completed, is_required };
        if let Some(next) = step(&state, &operation) {
            past.push(next.clone());
            if is_required || (outcome == "info" && random.random_bool(0.5)) {
                state = next;
            }
        }
        operation
    };
    (0..count).map(operation).collect()
}

/// Operation N, from 0, completes on line 2N + 3.
fn history(model: &str, operations: &[Operation]) -> History {
    let mut text = format!("{}\n", json!({"format": 1, "model": model, "promises": {"linearizable": true}}));
    for (process, one) in operations.iter().enumerate() {
        for (time, phase) in [(one.invoked, "invoke"), (one.completed, one.outcome)] {
            let line = json!({"time": time, "process": process, "type": phase, "f": one.f, "node": "n1", "value": one.value});
            text += &format!("{line}\n");
        }
    }
    History::read(Path::new("test"), text.as_bytes(), None).unwrap()
}

fn search(object: &Object) -> Option<Violation> {
    let budget = Budget::new(Limits::default(), true);
    let decide = |round| match search::attempt(object, round, &budget, usize::MAX) {
        Decision::Linearizable => Some(None),
        Decision::Violated(mut found) => Some(found.pop()),
        Decision::Undecided => None,
        _ => panic!("the search gave up"),
    };
    (0..).find_map(decide).unwrap()
}

fn assert_agrees_with_brute_force(model: &str, is_unique: bool) {
    let seeds = std::env::var("DETHRONE_SEEDS").map_or(3000, |seeds| seeds.parse().unwrap());
    let mut valid = 0;
    for seed in 0..seeds {
        let operations = generate(model, is_unique, 2 + seed % 9, &mut ChaCha8Rng::seed_from_u64(seed));
        let (expected, history) = (is_linearizable(&operations), history(model, &operations));
        let groups = Group::all(&history);
        let object = &Object::all(&groups[0])[0];
        let found = search(object);
        assert_eq!(found.is_none(), expected, "search, seed {seed}: {operations:#?}");
        if let Some(violation) = found {
            let alone = operations.iter().zip(0..).map(|(one, number)| Operation {
                is_required: violation.lines.contains(&(2 * number + 3)),
                ..one.clone()
            });
            assert!(!is_linearizable(&Vec::from_iter(alone)), "seed {seed}: {violation:?} is no proof");
        }
        let anomalies = zones::check(object);
        assert!(anomalies.is_some() || !is_unique, "seed {seed}");
        if let Some(anomalies) = anomalies {
            assert_eq!(anomalies.is_empty(), expected, "zones, seed {seed}: {operations:#?}");
            assert_eq!(super::explain::episodes(object, anomalies).is_empty(), expected);
        }
        valid += u64::from(expected);
    }
    assert!(
        (seeds / 4..seeds * 19 / 20).contains(&valid),
        "{valid} of {seeds} were valid, which proves little"
    );
}

#[test]
fn a_register_with_unique_values_is_decided_as_by_brute_force() {
    assert_agrees_with_brute_force("register", true);
}

#[test]
fn a_register_with_few_values_is_decided_as_by_brute_force() {
    assert_agrees_with_brute_force("register", false);
}

#[test]
fn strings_are_decided_as_by_brute_force() {
    assert_agrees_with_brute_force("kv", false);
    assert_agrees_with_brute_force("kv", true);
}

#[test]
fn a_mutex_is_decided_as_by_brute_force() {
    assert_agrees_with_brute_force("mutex", false);
}

#[test]
fn both_paths_agree_on_histories_too_long_for_brute_force() {
    let mut valid = 0;
    for seed in 0..1000 {
        let operations = generate("register", true, 10 + seed % 60, &mut ChaCha8Rng::seed_from_u64(seed));
        let history = history("register", &operations);
        let groups = Group::all(&history);
        let object = &Object::all(&groups[0])[0];
        let is_valid = zones::check(object).unwrap().is_empty();
        assert_eq!(search(object).is_none(), is_valid, "seed {seed}");
        valid += u64::from(is_valid);
    }
    assert!((50..950).contains(&valid), "{valid}");
}

/// Writes of 1 and 2 alternately, all in flight at once, and then a read.
fn concurrent_writes(count: u64, read: u64) -> History {
    let operation = |f, value: u64, invoked| Operation {
        f,
        value: value.into(),
        outcome: "ok",
        invoked,
        completed: invoked + 1,
        is_required: true,
    };
    let writes = (0..count).map(|number| operation("write", 1 + number % 2, 0));
    history("register", &Vec::from_iter(writes.chain([operation("read", read, 5)])))
}

#[test]
fn hundreds_of_operations_may_be_in_flight() {
    for (count, read, verdict) in
        [(100, 1, Verdict::Passed), (300, 2, Verdict::Passed), (300, 3, Verdict::Violated)]
    {
        assert_eq!(check_within(&concurrent_writes(count, read), &[], Limits::default()).verdict(), verdict);
    }
}

#[test]
fn at_a_limit_the_answer_is_inconclusive_and_names_it() {
    let usual = Limits::default();
    let cases = [
        (concurrent_writes(3, 3), Limits { time: Default::default(), ..usual }, "--time-limit"),
        (concurrent_writes(3, 3), Limits { memory_mib: 0, ..usual }, "--memory-limit"),
        (concurrent_writes(2049, 3), usual, "2048 operations in flight"),
    ];
    for (history, limits, named) in cases {
        let findings = check_within(&history, &[], limits);
        assert_eq!(findings.verdict_of(Property::Linearizable), Verdict::Inconclusive);
        assert!(findings.reason().unwrap().contains(named), "{:?}", findings.reason());
    }
}
