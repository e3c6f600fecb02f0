//! One key's operations: a register, a string or a lock.

use crate::check::group::{Group, split_by};
use crate::history::{Call, History, Kind, Model, Phase, Symbol};
use crate::model::text::excerpt;

/// `None` is nil.
pub type Value = Option<Symbol>;

pub struct Object<'h> {
    pub history: &'h History,
    pub model: Model,
    key: Option<Symbol>,
    /// In order of invocation.
    pub calls: Vec<&'h Call>,
}

impl<'h> Object<'h> {
    /// Splits a group's operations by key. If the history states no model, a key counts as a register if it has a write
    /// or a cas. Once there is such a key, so does any key that is read and never added to.
    pub fn all(group: &Group<'h>) -> Vec<Self> {
        let (history, stated) = (group.history, group.history.setup.model);
        let Some(model) = stated.or(Some(Model::Register)).filter(|model| model.has_order()) else {
            return Vec::new();
        };
        let is_written = |call: &&Call| matches!(call.kind, Kind::Write | Kind::Cas);
        if stated.is_none() && !group.calls.iter().any(is_written) {
            return Vec::new();
        }
        let is_of_set = |call: &Call| call.kind == Kind::Add || (call.is_final && stated.is_none());
        let object = |(key, mut calls): (_, Vec<&'h Call>)| {
            let is_register = stated.is_some()
                || calls.iter().any(is_written)
                || (!calls.iter().any(|call| is_of_set(call))
                    && calls.iter().any(|call| call.value.is_some()));
            calls.retain(|call| !is_of_set(call));
            is_register.then_some(Self { history, model, key, calls })
        };
        let calls = group.calls.iter().copied().filter(|call| call.kind != Kind::Probe);
        split_by(calls, |call| call.key).into_iter().filter_map(object).collect()
    }

    pub fn initial(&self) -> Value {
        self.history.setup.initial.filter(|_| self.model == Model::Register)
    }

    /// A failed operation had no effect, and an unanswered read observed nothing, so the check ignores both.
    pub fn counts(&self, call: &Call) -> bool {
        call.is_ok() || (call.is_write() && call.outcome != Phase::Fail)
    }

    pub fn operations(&self) -> impl Iterator<Item = &'h Call> {
        self.calls.iter().copied().filter(|call| self.counts(call))
    }

    /// The start of a message about this object: `at key 3, `.
    pub fn key_prefix(&self) -> String {
        self.key
            .map(|key| format!("at key {}, ", excerpt(&self.history.symbols[key], 40)))
            .unwrap_or_default()
    }
}

/// The time by which an operation had certainly taken effect. An indeterminate operation has no such time.
pub fn end(call: &Call) -> u64 {
    if call.is_ok() { call.completed } else { u64::MAX }
}
