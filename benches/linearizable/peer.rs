//! Converts the output of `dethrone export` for `porcupine-rs`, with the same semantics as our check.

use std::collections::HashMap;

use anyhow::{Context, Result};
use porcupine_rs::{Model, Operation};
use regex::Regex;
use serde_json::Value;

/// Values are numbered from 1, so that nil is 0. A lock is a register.
#[derive(Clone, Debug)]
pub enum Step {
    Read(usize),
    Write(usize),
    Cas { old: usize, new: usize, is_unknown: bool },
    Get(String),
    Put(String),
    Append(String),
}

#[derive(Clone)]
pub struct Store;

impl Model for Store {
    type State = (usize, String);
    type Op = (usize, Step);
    type Metadata = ();

    fn partition_operations(history: &[Operation<Self>]) -> Vec<Vec<Operation<Self>>> {
        let mut keys: HashMap<usize, Vec<_>> = HashMap::new();
        history.iter().for_each(|operation| keys.entry(operation.op.0).or_default().push(operation.clone()));
        keys.into_values().collect()
    }

    fn init() -> Self::State {
        (0, String::new())
    }

    fn step(state: &Self::State, (_, step): &Self::Op) -> (bool, Self::State) {
        match step {
            Step::Read(value) => (*value == state.0, state.clone()),
            Step::Write(value) => (true, (*value, String::new())),
            Step::Cas { old, new, .. } if *old == state.0 => (true, (*new, String::new())),
            Step::Cas { is_unknown, .. } => (*is_unknown, state.clone()),
            Step::Get(text) => (*text == state.1, state.clone()),
            Step::Put(text) => (true, (0, text.clone())),
            Step::Append(text) => (true, (0, format!("{}{text}", state.1))),
        }
    }
}

pub fn operations(exported: &str) -> Result<Vec<Operation<Store>>> {
    let fields = Regex::new(r":type :(\w+), :process (\d+), :f :(\w+), :value (.*), :node")?;
    let gaps = Regex::new(r#"("(?:[^"\\]|\\.)*") ?|(nil) ?|(\]|\d+) ?"#)?;
    let json = |edn: &str| {
        let text = gaps.replace_all(edn, |found: &regex::Captures| match found[0].strip_suffix(' ') {
            Some(item) => format!("{},", if item == "nil" { "null" } else { item }),
            None => if &found[0] == "nil" { "null" } else { &found[0] }.to_owned(),
        });
        serde_json::from_str::<Value>(&text)
    };
    let (mut open, mut joined) = (HashMap::new(), Vec::new());
    for (time, line) in (0..).zip(exported.lines()) {
        let Some((_, [phase, process, f, value])) = fields.captures(line).map(|found| found.extract()) else {
            continue;
        };
        match (phase, open.insert(process, joined.len())) {
            ("invoke", _) => joined.push((f, json(value)?, time, i64::MAX, "info")),
            (_, index) => {
                let operation = &mut joined[index.context("a completion has an invocation")?];
                (operation.1, operation.3, operation.4) = (json(value)?, time, phase);
            }
        }
    }
    let has_keys = joined.iter().all(|(f, value, ..)| if *f == "cas" { &value[1] } else { value }.is_array());
    let mut numbers = HashMap::from([(Value::Null, 0)]);
    let mut number = |value: &Value| {
        let next = numbers.len();
        *numbers.entry(value.clone()).or_insert(next)
    };
    let mut operations = Vec::new();
    for (f, whole, call_time, ended, outcome) in joined {
        let (key, value) = if has_keys { (number(&whole[0]), &whole[1]) } else { (0, &whole) };
        let (is_unknown, text) = (outcome == "info", value.as_str().unwrap_or_default().to_owned());
        let step = match f {
            _ if outcome == "fail" => continue,
            "read" | "get" if is_unknown => continue,
            "read" => Step::Read(number(value)),
            "write" => Step::Write(number(value)),
            "cas" => Step::Cas { old: number(&value[0]), new: number(&value[1]), is_unknown },
            "acquire" => Step::Cas { old: 0, new: 1, is_unknown },
            "release" => Step::Cas { old: 1, new: 0, is_unknown },
            "get" => Step::Get(text),
            "put" => Step::Put(text),
            _ => Step::Append(text),
        };
        let return_time = if is_unknown { i64::MAX } else { ended };
        operations.push(Operation {
            client_id: None,
            call_time,
            return_time,
            op: (key, step),
            metadata: None,
        });
    }
    Ok(operations)
}
