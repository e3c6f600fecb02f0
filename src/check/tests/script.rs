//! Writes histories for tests, and passes them through the real reader.

use std::path::Path;

use serde_json::{Value, json};

use crate::check::{Findings, Outcome, check};
use crate::history::History;
use crate::model::Property;

/// A millisecond, the unit of every time in a script.
pub const MS: u64 = 1_000_000;

pub struct Script {
    lines: Vec<Value>,
}

impl Script {
    pub fn new(header: Value) -> Self {
        Self { lines: vec![merged(json!({"format": 1}), &header)] }
    }

    /// Adds an operation by a process of its own, and returns its last line's number. `reply` adds to what
    /// was `asked`, and its `type` is `ok` unless it says otherwise. With `null` there is no completion.
    pub fn call(&mut self, (invoked, completed): (u64, u64), asked: Value, reply: Value) -> usize {
        let asked =
            merged(json!({"time": invoked * MS, "process": self.lines.len(), "type": "invoke"}), &asked);
        self.lines.push(asked.clone());
        if !reply.is_null() {
            self.lines.push(merged(merged(asked, &json!({"time": completed * MS, "type": "ok"})), &reply));
        }
        self.lines.len()
    }

    pub fn probe(
        &mut self,
        during: (u64, u64),
        node: &str,
        leads: bool,
        epoch: impl Into<Option<u64>>,
    ) -> usize {
        self.call(during, json!({"f": "probe", "node": node}), json!({"leads": leads, "epoch": epoch.into()}))
    }

    pub fn add(&mut self, during: (u64, u64), node: &str, value: u64, reply: Value) -> usize {
        self.call(during, json!({"f": "add", "node": node, "value": value}), reply)
    }

    pub fn final_read(&mut self, during: (u64, u64), node: &str, values: Value) -> usize {
        self.call(during, json!({"f": "read", "node": node, "final": true}), json!({"value": values}))
    }

    pub fn record(&mut self, time: u64, phase: &str, f: &str, value: &Value) {
        self.lines
            .push(json!({"time": time * MS, "process": "nemesis", "type": phase, "f": f, "value": value}));
    }

    pub fn text(&self) -> String {
        self.lines.iter().map(|line| format!("{line}\n")).collect()
    }

    pub fn history(&self) -> History {
        History::read(Path::new("script"), self.text().as_bytes(), None).unwrap()
    }

    pub fn findings(&self, promises: &[&str]) -> Findings {
        check(&self.history(), &promises.iter().map(|promise| promise.parse().unwrap()).collect::<Vec<_>>())
    }

    /// The outcome of one promise, given as `--promise` takes it.
    pub fn outcome(&self, promise: &str) -> Outcome {
        let property: Property = promise.split('=').next().unwrap().parse().unwrap();
        let mut found = self.findings(&[promise]).properties.into_iter();
        found.find(|finding| finding.property == property).unwrap().outcome
    }

    /// Asserts that a promise is inconclusive, for a reason that contains `expected`.
    #[track_caller]
    pub fn assert_inconclusive(&self, promise: &str, expected: &str) {
        let outcome = self.outcome(promise);
        assert!(
            matches!(&outcome, Outcome::Inconclusive(reason) if reason.contains(expected)),
            "{outcome:?}"
        );
    }
}

fn merged(mut object: Value, more: &Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}
