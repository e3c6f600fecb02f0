//! One model's operations as Jepsen's `history.edn`, a map on each line.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use crate::fault::Description;
use crate::history::{Call, History, Kind, Model, Phase, Symbol};

enum EdnEvent {
    /// The invocation or the completion of the call with this index.
    Call(usize, Phase),
    /// The `f` and the value of a nemesis operation.
    Nemesis(&'static str, String),
}

/// The calls that belong to a model. In a history with a set and a register, the set has only the final reads.
pub fn calls(history: &History, model: Model) -> Vec<&Call> {
    let has_model =
        history.setup.model.map_or(matches!(model, Model::Set | Model::Register), |it| it == model);
    let belongs = |call: &&Call| match call.kind {
        Kind::Read if model == Model::Set => call.is_final,
        Kind::Read if history.setup.model.is_none() && history.setup.run.is_some() => call.key.is_some(),
        Kind::Read if history.clients.final_reads.contains_key(&call.line) => false,
        kind => model.name_of(kind).is_some(),
    };
    history.clients.calls.iter().filter(|call| has_model && belongs(call)).collect()
}

/// The calls on each key, with the key's name. Groups are checked separately, as keys are.
pub fn by_key<'h>(history: &History, calls: &[&'h Call]) -> Vec<(String, Vec<&'h Call>)> {
    let mut keys = BTreeMap::<_, Vec<_>>::new();
    for call in calls {
        let key = [call.group, call.key].map(|part| part.map(|part| &history.symbols[part]));
        keys.entry(key).or_default().push(*call);
    }
    let name = |parts: [Option<&str>; 2]| match parts {
        [Some(group), Some(key)] => format!("{group}-{key}"),
        [group, key] => group.or(key).unwrap_or("nil").to_owned(),
    };
    keys.into_iter().map(|(parts, calls)| (name(parts), calls)).collect()
}

/// Writes the `calls` of a `model`. Values are plain if all calls are on one key, and are `[key value]` otherwise.
///
/// Each call takes the lowest free process number. As in Jepsen, a number is never reused after an unknown outcome.
pub fn edn(history: &History, model: Model, calls: &[&Call]) -> String {
    let mut events = Vec::new();
    for (id, call) in calls.iter().enumerate() {
        events.push((call.invoked, EdnEvent::Call(id, Phase::Invoke)));
        if call.outcome != Phase::Invoke {
            events.push((call.completed, EdnEvent::Call(id, call.outcome)));
        }
    }
    for change in &history.nemesis.changes {
        let Description { f, summary, .. } = history.describe(change);
        let result = if change.landed() { "landed" } else { "did not land" };
        events.push((change.began, EdnEvent::Nemesis(f, summary)));
        events.extend(change.ended.map(|time| (time, EdnEvent::Nemesis(f, result.to_owned()))));
    }
    // Jepsen goes by position alone. Equal times are concurrent, so completions come last.
    events
        .sort_by_key(|(time, event)| (*time, matches!(event, EdnEvent::Call(_, it) if *it != Phase::Invoke)));

    let has_keys = calls.iter().any(|call| (call.group, call.key) != (calls[0].group, calls[0].key));
    let (mut processes, mut free) = (vec![0; calls.len()], BTreeSet::<usize>::new());
    let (mut text, mut unused) = (String::new(), 0..);
    for (index, (time, event)) in events.into_iter().enumerate() {
        _ = write!(text, "{{:index {index}, :time {time}, ");
        let (id, phase) = match event {
            EdnEvent::Call(id, phase) => (id, phase),
            EdnEvent::Nemesis(f, value) => {
                _ = writeln!(text, ":type :info, :process :nemesis, :f :{f}, :value {}}}", string(&value));
                continue;
            }
        };
        match phase {
            Phase::Invoke => processes[id] = free.pop_first().or_else(|| unused.next()).unwrap_or_default(),
            Phase::Ok | Phase::Fail => _ = free.insert(processes[id]),
            Phase::Info => {}
        }
        let (call, process) = (calls[id], processes[id]);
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
    let is_integer = text.parse::<i64>().is_ok_and(|number| number.to_string() == text);
    if is_integer { text.into() } else { string(text) }
}

/// EDN accepts JSON's escapes.
fn string(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
