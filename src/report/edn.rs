//! One model's operations as Jepsen's `history.edn`, a map on each line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::fault::Description;
use crate::history::{Call, History, Kind, Model, Phase, Symbol};

enum Event {
    Invocation(usize),
    /// Its `f` and its value.
    Nemesis(&'static str, String),
    Completion(usize),
}

/// The calls that belong to a model. In a history with both, a set has only its final reads.
pub fn calls(history: &History, model: Model) -> Vec<&Call> {
    let fits = |call: &&Call| match call.kind {
        _ if !history
            .setup
            .model
            .map_or(matches!(model, Model::Set | Model::Register), |own| own == model) =>
        {
            false
        }
        Kind::Read if model == Model::Set => call.is_final,
        Kind::Read if history.setup.model.is_none() && history.setup.run.is_some() => call.key.is_some(),
        Kind::Read if history.clients.final_reads.contains_key(&call.line) => false,
        kind => model.name_of(kind).is_some(),
    };
    history.clients.calls.iter().filter(fits).collect()
}

/// The calls on each key, with the key in words. Groups are checked apart, as keys are.
pub fn by_key<'h>(history: &History, calls: &[&'h Call]) -> Vec<(String, Vec<&'h Call>)> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for call in calls {
        let key = [call.group, call.key].map(|part| part.map(|part| &history.symbols[part]));
        keys.entry(key).or_default().push(*call);
    }
    let named = |(key, calls): ([Option<&str>; 2], _)| match key {
        [Some(group), Some(key)] => (format!("{group}-{key}"), calls),
        [group, key] => (group.or(key).unwrap_or("nil").to_owned(), calls),
    };
    keys.into_iter().map(named).collect()
}

/// `calls` are of `model`. Their values are plain if they are all on one key, and are `[key value]` otherwise.
///
/// A process is a client that is free, and is never used again after an unknown outcome.
pub fn edn(history: &History, model: Model, calls: &[&Call]) -> String {
    let mut events = Vec::new();
    for (place, call) in calls.iter().enumerate() {
        events.push((call.invoked, Event::Invocation(place)));
        events.extend((call.outcome != Phase::Invoke).then_some((call.completed, Event::Completion(place))));
    }
    for change in &history.nemesis.changes {
        let Description { f, summary, .. } = history.describe(change);
        let event = |value: &str| Event::Nemesis(f, value.to_owned());
        events.push((change.began, event(&summary)));
        events.extend(
            change.ended.map(|time| (time, event(if change.landed() { "landed" } else { "did not land" }))),
        );
    }
    // Position is all that counts there, and equal times are concurrent.
    events.sort_by_key(|(time, event)| (*time, matches!(event, Event::Completion(_))));

    let has_keys = calls.iter().any(|call| (call.group, call.key) != (calls[0].group, calls[0].key));
    let (mut processes, mut free, mut count) = (vec![0; calls.len()], BTreeSet::new(), 0);
    let mut text = String::new();
    for (index, (time, event)) in events.into_iter().enumerate() {
        _ = write!(text, "{{:index {index}, :time {time}, ");
        let (place, phase) = match event {
            Event::Nemesis(f, value) => {
                _ = writeln!(text, ":type :info, :process :nemesis, :f :{f}, :value {}}}", string(&value));
                continue;
            }
            Event::Invocation(place) => {
                processes[place] = free.pop_first().unwrap_or(count);
                count = count.max(processes[place] + 1);
                (place, Phase::Invoke)
            }
            Event::Completion(place) => {
                free.extend((calls[place].outcome != Phase::Info).then_some(processes[place]));
                (place, calls[place].outcome)
            }
        };
        let (call, process) = (calls[place], processes[place]);
        let (f, value) = (model.name_of(call.kind).unwrap_or_default(), value(history, model, call, phase));
        let value = if has_keys { format!("[{} {value}]", key(history, call)) } else { value };
        let (phase, node) = (format!("{phase:?}").to_lowercase(), string(&history.symbols[call.node]));
        _ = writeln!(text, ":type :{phase}, :process {process}, :f :{f}, :value {value}, :node {node}}}");
    }
    text
}

fn value(history: &History, model: Model, call: &Call, phase: Phase) -> String {
    let one = |value: Option<Symbol>| match value.map(|value| &history.symbols[value]) {
        Some(text) if model == Model::Kv => string(text),
        text => text.map_or("nil".into(), atom),
    };
    match (call.kind, history.clients.final_reads.get(&call.line)) {
        (Kind::Read, _) if phase != Phase::Ok => one(None),
        (Kind::Read, Some(values)) => {
            let values = BTreeSet::from_iter(values).into_iter().map(|value| one(Some(*value)));
            format!("#{{{}}}", Vec::from_iter(values).join(" "))
        }
        (Kind::Cas, _) => format!("[{} {}]", one(call.expected), one(call.value)),
        _ => one(call.value),
    }
}

fn key(history: &History, call: &Call) -> String {
    match [call.group, call.key].map(|part| part.map(|part| atom(&history.symbols[part]))) {
        [Some(group), Some(key)] => format!("[{group} {key}]"),
        [group, key] => group.or(key).unwrap_or("nil".into()),
    }
}

fn atom(text: &str) -> String {
    if text.parse::<i64>().is_ok_and(|number| number.to_string() == text) {
        text.into()
    } else {
        string(text)
    }
}

/// JSON's escapes are EDN's too.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
