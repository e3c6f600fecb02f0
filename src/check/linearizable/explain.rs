//! The messages that explain why a key's operations are not linearizable.

use std::cell::LazyCell;
use std::collections::HashMap;

use super::object::{Object, Value, end};
use super::zones::Anomaly;
use crate::check::Violation;
use crate::history::{Call, History, Kind, Model, Phase};
use crate::model::duration::nanoseconds;
use crate::model::text::excerpt;

const VALUE_LENGTH_MAX: usize = 40;

fn value(history: &History, value: Value) -> String {
    let text = value.map(|value| &history.symbols[value]);
    if history.setup.model != Some(Model::Kv) {
        return excerpt(text.unwrap_or("nil"), VALUE_LENGTH_MAX);
    }
    // Strings that were appended to differ at the end, so the end is shown.
    let text = text.unwrap_or_default();
    let start = text.ceil_char_boundary(text.len().saturating_sub(VALUE_LENGTH_MAX));
    format!("\"{}{}\"", if start > 0 { "…" } else { "" }, &text[start..])
}

/// What a read or a cas must have found in the object.
fn needed(call: &Call) -> Value {
    if call.kind == Kind::Cas { call.expected } else { call.value }
}

/// An operation in a few words: `write of 9`.
pub fn describe_call(history: &History, call: &Call) -> String {
    let own_text = value(history, call.value);
    match call.kind {
        Kind::Read if call.is_ok() && !call.is_blank => format!("read of {own_text}"),
        Kind::Write if !call.is_blank => format!("write of {own_text}"),
        Kind::Append if !call.is_blank => format!("append of {own_text}"),
        Kind::Cas if !call.is_blank => format!("cas from {} to {own_text}", value(history, call.expected)),
        kind => kind.name(),
    }
}

pub fn missing_value(call: &Call) -> String {
    let wanted = match call.kind {
        Kind::Read => "what it returned, or null for nothing",
        Kind::Cas => "a list of the old value and the new",
        _ => "what it writes",
    };
    let (kind, line) = (call.kind.name(), call.line);
    format!("the {kind} on line {line} has no `value` that fits the model; record {wanted}")
}

impl Object<'_> {
    /// `on n1`, or `by process 3`.
    fn origin(&self, call: &Call) -> String {
        let word = if self.history.import.is_some() { "by" } else { "on" };
        format!("{word} {}", excerpt(&self.history.symbols[call.node], 60))
    }

    fn describe(&self, call: &Call) -> String {
        format!("the {} {}", describe_call(self.history, call), self.origin(call))
    }

    /// Says what an operation observed, as the first clause of a message.
    fn observation(&self, call: &Call) -> String {
        match call.kind {
            Kind::Read => {
                format!("a read {} returned {}", self.origin(call), value(self.history, call.value))
            }
            _ => format!("{} took effect", self.describe(call)),
        }
    }

    /// Suggests `--initial` for a value that nobody wrote, since an imported history does not record the initial value.
    fn hint(&self, call: &Call) -> String {
        let needed = needed(call);
        let may_help =
            self.model == Model::Register && self.initial().is_none() && self.history.setup.run.is_none();
        let hint = |_| {
            format!(" (if the register begins so, check it with --initial {})", value(self.history, needed))
        };
        needed.filter(|_| may_help).map(hint).unwrap_or_default()
    }
}

impl<'h> Anomaly<'h> {
    /// The operation that the message blames.
    fn culprit(&self) -> &'h Call {
        match *self {
            Self::Unwritten { seen_by: culprit, .. }
            | Self::Stale { culprit, .. }
            | Self::Fork([_, (_, culprit)]) => culprit,
            Self::Cycle(ref cycle) => cycle[0],
            Self::Backwards { done, begun } if begun.is_write() => done,
            Self::Backwards { begun, .. } => begun,
        }
    }

    /// Returns a message and the operations that prove it. `failed` maps a value to a failed write of that value.
    fn explain(&self, object: &Object<'h>, failed: &HashMap<Value, &'h Call>) -> (String, Vec<&'h Call>) {
        let (history, observation) = (object.history, object.observation(self.culprit()));
        match *self {
            Self::Unwritten { culprit, seen_by } => {
                let needed = needed(culprit);
                let failed = failed.get(&needed).copied();
                let why = match failed {
                    Some(failed) => format!("{} had failed", object.describe(failed)),
                    None => format!("nobody wrote {}{}", value(history, needed), object.hint(culprit)),
                };
                let proof = [culprit, seen_by].into_iter().chain(failed).collect();
                (format!("{}, though {why}", object.observation(culprit)), proof)
            }
            Self::Fork([(one, one_seen), (other, other_seen)]) => {
                let (first, second, old) =
                    (object.describe(one), object.describe(other), value(history, one.expected));
                let why = format!("{first} and {second} both took effect, though {old} was there only once");
                (why, vec![one, one_seen, other, other_seen])
            }
            Self::Cycle(ref cycle) => {
                let why = "only cas operations that need each other's values lead to that";
                (format!("{observation}, though {why}"), cycle.clone())
            }
            Self::Backwards { done, begun } if begun.is_write() => (
                format!("{observation} before {}, which it needs, had begun", object.describe(begun)),
                vec![done, begun],
            ),
            Self::Backwards { done, begun } => {
                let why = format!("{}, a later value, had finished before it began", object.describe(done));
                (format!("{observation}, though {why}"), vec![done, begun])
            }
            Self::Stale { old, begun, done, culprit } => {
                let ordering = match (std::ptr::eq(begun, done), std::ptr::eq(old, culprit)) {
                    (_, true) => String::new(),
                    (true, _) => format!(", and came after {}", object.describe(old)),
                    _ => format!(", and {} came after {}", object.describe(begun), object.describe(old)),
                };
                let why = format!("{} had finished before it began{ordering}", object.describe(done));
                (format!("{observation}, though {why}"), vec![old, begun, done, culprit])
            }
        }
    }
}

/// Anomalies that follow each other within `silence` become one violation, whose message explains the first of them.
pub fn episodes(object: &Object, mut anomalies: Vec<Anomaly>) -> Vec<Violation> {
    let silence = nanoseconds(object.history.setup.silence);
    anomalies.sort_by_key(|anomaly| (anomaly.culprit().completed, anomaly.culprit().line));
    let episodes = anomalies.chunk_by(|a, b| b.culprit().completed - a.culprit().completed <= silence);
    let failed = object.calls.iter().filter(|call| call.is_write() && call.outcome == Phase::Fail);
    let failed = LazyCell::new(|| HashMap::from_iter(failed.map(|&call| (call.value, call))));
    let violation = |episode: &[Anomaly]| {
        let (why, proof) = episode[0].explain(object, &failed);
        let lines = Vec::from_iter(episode.iter().map(|anomaly| anomaly.culprit().line));
        Violation::new(object.key_prefix() + &why, episode[0].culprit().completed, &proof, lines)
    };
    episodes.map(violation).collect()
}

/// Explains a proof from the search. `proof` is in order of completion, and no order survives its last operation.
pub fn no_order(object: &Object, proof: &[&Call]) -> Violation {
    let (culprit, earlier) = proof.split_last().expect("a proof has an operation");
    let why = match earlier {
        [] => format!("which nothing that had been sent by then can explain{}", object.hint(culprit)),
        [done] if end(done) < culprit.invoked => {
            format!(
                "though {} had finished before it began, and no other operation explains that",
                object.describe(done)
            )
        }
        [other] => format!("which fits no order with {}, whatever the others did", object.describe(other)),
        [_, _, ..]
            if object.model == Model::Mutex && earlier.iter().all(|call| call.kind == culprit.kind) =>
        {
            let (own_text, other) =
                if culprit.kind == Kind::Acquire { ("acquire", "release") } else { ("release", "acquire") };
            format!(
                "though too few {other}s had begun to go between it and {} other {own_text}s",
                earlier.len()
            )
        }
        _ if proof.iter().all(|call| call.kind == Kind::Read) => {
            format!("though too few writes had begun to explain both that and {} other reads", earlier.len())
        }
        _ => format!("which fits no order with {} other operations, whatever the rest did", earlier.len()),
    };
    let why = format!("{}{}, {why}", object.key_prefix(), object.observation(culprit));
    Violation::new(why, culprit.completed, proof, vec![culprit.line])
}
