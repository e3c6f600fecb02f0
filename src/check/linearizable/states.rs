//! Numbers the states of an object, and says how each operation changes them.
//!
//! All values that no operation observes share one state, `UNOBSERVED`. The search then need not try every order of the
//! writes and appends that nobody read.

use foldhash::HashMap;

use super::object::{Object, Value};
use crate::history::{Call, Kind, Model};

pub type State = u64;

pub const UNOBSERVED: State = State::MAX;

const FREE: State = 0;
const HELD: State = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect<'h> {
    Read(State),
    Write(State),
    Cas(State, State),
    Append(&'h str),
}

impl Effect<'_> {
    /// The state that the object must be in for the operation to take effect.
    pub fn needs(self) -> Option<State> {
        match self {
            Self::Read(state) | Self::Cas(state, _) => Some(state),
            Self::Write(_) | Self::Append(_) => None,
        }
    }

    /// The state after the operation, unless that depends on the state before.
    pub fn result(self) -> Option<State> {
        match self {
            Self::Read(state) | Self::Write(state) | Self::Cas(_, state) => Some(state),
            Self::Append(_) => None,
        }
    }
}

pub enum States<'h> {
    /// A state for each value that a read returned or a cas expected.
    Values(HashMap<Value, State>),
    /// The strings that were read, sorted. A state is a prefix of one of them. Its high 32 bits are the index of the
    /// first string with that prefix, and its low 32 bits are the prefix's length.
    Prefixes(Vec<&'h [u8]>),
}

impl<'h> States<'h> {
    pub fn of(object: &Object<'h>) -> Self {
        let seen = object.operations().filter_map(|call| match call.kind {
            Kind::Read => Some(call.value),
            Kind::Cas => Some(call.expected),
            _ => None,
        });
        if object.model == Model::Kv {
            let mut read = Vec::from_iter(seen.map(|value| text(object, value).as_bytes()));
            read.sort_unstable();
            read.dedup();
            return Self::Prefixes(read);
        }
        let mut values = HashMap::from_iter([(None, FREE)]);
        for value in seen {
            let next = values.len() as State;
            values.entry(value).or_insert(next);
        }
        Self::Values(values)
    }

    pub fn state_of(&self, object: &Object, value: Value) -> State {
        match self {
            Self::Values(values) => values.get(&value).copied().unwrap_or(UNOBSERVED),
            Self::Prefixes(_) => self.append(0, text(object, value)),
        }
    }

    pub fn effect(&self, object: &Object<'h>, call: &Call) -> Effect<'h> {
        let state = |value| self.state_of(object, value);
        match call.kind {
            Kind::Acquire => Effect::Cas(FREE, HELD),
            Kind::Release => Effect::Cas(HELD, FREE),
            Kind::Append => Effect::Append(text(object, call.value)),
            Kind::Cas if call.expected != call.value => Effect::Cas(state(call.expected), state(call.value)),
            Kind::Write => Effect::Write(state(call.value)),
            Kind::Read | Kind::Cas | Kind::Probe | Kind::Add => Effect::Read(state(call.value)),
        }
    }

    /// The state after `effect`, or `None` if the effect is impossible in `state`.
    pub fn step(&self, state: State, effect: Effect) -> Option<State> {
        match effect {
            Effect::Append(text) => Some(self.append(state, text)),
            _ => effect.result().filter(|_| effect.needs().is_none_or(|needed| needed == state)),
        }
    }

    fn append(&self, state: State, text: &str) -> State {
        let (first, length, text) = ((state >> 32) as usize, state as u32 as usize, text.as_bytes());
        let Self::Prefixes(read) = self else { return UNOBSERVED };
        let Some(held) = read.get(first).map(|string| &string[..length]) else { return UNOBSERVED };
        let goes_on = |string: &[u8]| string.strip_prefix(held).is_some_and(|rest| rest.starts_with(text));
        let is_before = |string: &&[u8]| string.strip_prefix(held).is_some_and(|rest| rest < text);
        let first =
            if goes_on(read[first]) { first } else { first + read[first..].partition_point(is_before) };
        match read.get(first) {
            Some(string) if goes_on(string) => (first as State) << 32 | (length + text.len()) as State,
            _ => UNOBSERVED,
        }
    }
}

fn text<'h>(object: &Object<'h>, value: Value) -> &'h str {
    value.map_or("", |value| &object.history.symbols[value])
}
