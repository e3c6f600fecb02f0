//! Pairs Jepsen's events into operations. Once the whole file has been read, they become the calls of one model.

use std::path::Path;

use foldhash::HashMap;

use super::value::{Value, Values};
use super::{Entry, Import};
use crate::history::clients::ClientRecords;
use crate::history::line_error::LineError;
use crate::history::nemesis::{NemesisRecords, Noted};
use crate::history::note::ForeignNote;
use crate::history::setup::Setup;
use crate::history::{Call, History, Kind, Model, Phase, Symbol};
use crate::model::Promise;
use crate::model::text::{excerpt, excerpt_of_bytes};

/// The interval between events that have no time.
const TICK_NANOS: u64 = 1_000_000;
const ADVICE: &str = "see that the history is whole, and of one test";

struct Operation {
    invoked: u64,
    completed: u64,
    first_line: usize,
    /// The line of the operation's last event, and that event's position among all events.
    line: usize,
    number: usize,
    outcome: Phase,
    kind: Kind,
    process: Symbol,
    key: Option<Symbol>,
    argument: Value,
    /// The value of its completion, if that is `ok` and has one.
    result: Option<Value>,
}

#[derive(Default)]
pub struct Operations {
    /// The models that support every operation so far.
    models: Vec<Model>,
    values: Values,
    /// In order of invocation.
    all: Vec<Operation>,
    /// Each client's name, and its open operation.
    clients: HashMap<i64, (Symbol, Option<usize>)>,
    /// The nemesis's events, each with its position among all events.
    notes: Vec<(usize, Noted<ForeignNote>)>,
    import: Import,
    /// The time, line and position of the latest event.
    time: u64,
    line: usize,
    number: usize,
}

/// A keyword or a string, without its colon or quotes.
fn bare(form: &[u8]) -> &[u8] {
    match form {
        [b':', name @ ..] | [b'"', name @ .., b'"'] => name,
        name => name,
    }
}

fn shown(form: &[u8]) -> String {
    excerpt_of_bytes(form, 200)
}

fn integer(form: &[u8]) -> Option<i64> {
    str::from_utf8(form.strip_suffix(b"N").unwrap_or(form)).ok()?.parse().ok()
}

fn required<'a>(field: Option<&'a [u8]>, name: &str) -> Result<&'a [u8], String> {
    field.ok_or_else(|| format!("the event has no `{name}`; each needs a process, a type and an f"))
}

impl Operations {
    pub fn new(is_json: bool, model: Option<Model>) -> Self {
        Self {
            models: model.map_or(Model::ALL.into(), |model| vec![model]),
            values: Values::new(is_json),
            import: Import { has_times: true, ..Import::default() },
            ..Self::default()
        }
    }

    pub(super) fn push(&mut self, line: usize, entry: &Entry) -> Result<(), String> {
        // Position decides the order, so a time is raised if it would contradict that order.
        let time = entry.time.and_then(integer).and_then(|time| u64::try_from(time).ok());
        self.time = time.map_or(self.time + TICK_NANOS, |time| time.max(self.time + 1));
        self.import.has_times &= time.is_some();
        self.import.is_numbered |= line == self.line;
        (self.line, self.number) = (line, self.number + 1);

        let process = required(entry.process, "process")?;
        let Some(process) = integer(process) else {
            if str::from_utf8(bare(process)).is_ok_and(|name| name.parse::<f64>().is_ok_and(f64::is_finite)) {
                return Err(format!("the process is {}; write it as an integer", shown(process)));
            }
            self.note(process, entry);
            return Ok(());
        };
        let outcome = match bare(required(entry.phase, "type")?) {
            b"invoke" => Phase::Invoke,
            b"ok" => Phase::Ok,
            b"fail" => Phase::Fail,
            b"info" => Phase::Info,
            other => {
                return Err(format!("`{}` is not a valid type; use invoke, ok, fail or info", shown(other)));
            }
        };
        let kind = self.kind(bare(required(entry.f, "f")?))?;
        let key = self.values.read(entry.key).map(|key| self.values.symbol(key))?;
        self.reject_truncated(entry)?;
        let client = self.clients.entry(process);
        let (name, open) =
            client.or_insert_with(|| (self.values.symbols.intern(&format!("process {process}")), None));
        let (time, number) = (self.time, self.number);
        match (open.take().map(|open| &mut self.all[open]), outcome) {
            (None, Phase::Invoke) => {
                *open = Some(self.all.len());
                self.all.push(Operation {
                    invoked: time,
                    completed: time,
                    first_line: line,
                    line,
                    number,
                    outcome,
                    kind,
                    process: *name,
                    key,
                    argument: self.values.read(entry.value)?,
                    result: None,
                });
            }
            (None, _) => {
                return Err(format!(
                    "process {process} completes an operation that it has not invoked; {ADVICE}"
                ));
            }
            (Some(open), Phase::Invoke) => {
                let earlier = open.line;
                return Err(format!(
                    "process {process} invokes while its operation of line {earlier} is open; {ADVICE}"
                ));
            }
            (Some(open), _) if open.kind != kind || key.is_some_and(|key| open.key != Some(key)) => {
                let line = open.line;
                return Err(format!(
                    "`f` or `key` differs from that of the invocation on line {line}; {ADVICE}"
                ));
            }
            (Some(open), _) => {
                (open.completed, open.line, open.number, open.outcome) = (time, line, number, outcome);
                if outcome == Phase::Ok && entry.value.is_some() {
                    open.result = Some(self.values.read(entry.value)?);
                }
            }
        }
        Ok(())
    }

    /// A truncated value would be read as a different value, which could cause a false violation.
    fn reject_truncated(&self, entry: &Entry) -> Result<(), String> {
        let Some(value) = entry.value.filter(|_| entry.ends_file) else { return Ok(()) };
        let mut known = self.values.symbols.texts().chain(["nil"]);
        let longer = known.find(|whole| whole.len() > value.len() && whole.as_bytes().starts_with(value));
        let Some(whole) = longer.map(|whole| excerpt(whole, 40)) else { return Ok(()) };
        let advice = "end the line if it is whole, or else remove it";
        Err(format!("the file ends at `{}`, which may be what is left of `{whole}`; {advice}", shown(value)))
    }

    fn note(&mut self, process: &[u8], entry: &Entry) {
        if bare(process) != b"nemesis" {
            self.import.first_unknown_process.get_or_insert(self.line);
            return;
        }
        let mut text = shown(bare(entry.f.unwrap_or_default()));
        if let Some(value) = entry.value.filter(|value| *value != b"nil") {
            text = format!("{text} {}", shown(value));
        }
        let value = ForeignNote { text, ..ForeignNote::default() };
        self.notes.push((self.number, Noted { time: self.time, line: self.line, value }));
    }

    /// Looks up an operation's name, and rules out the models that lack it.
    fn kind(&mut self, name: &[u8]) -> Result<Kind, String> {
        let of = |model: &Model| model.operations().iter().find(|(known, _)| known.as_bytes() == name);
        let Some(&(_, kind)) = self.models.iter().find_map(of) else {
            let advice = "--model takes register, kv, mutex or set, and no other can be checked";
            return Err(format!("{}; {advice}", self.models[0].lacks(&shown(name))));
        };
        self.models.retain(|model| of(model).is_some());
        Ok(kind)
    }

    /// Whether each value is a pair of a key and the rest. A cas without a key is a pair too, and a register may
    /// hold pairs, so only all operations together can tell.
    fn has_independent_keys(&self) -> Result<bool, LineError> {
        let inner = |one: &Operation| {
            self.values.pair(one.argument).filter(|_| one.key.is_none()).map(|[_, inner]| inner)
        };
        let fits = |one: &&Operation| {
            inner(one).is_some_and(|inner| one.kind != Kind::Cas || self.values.pair(inner).is_some())
        };
        let Some(odd) = self.all.iter().find(|one| !fits(one)) else { return Ok(true) };
        let is_keyed_read =
            |one: &&Operation| one.kind == Kind::Read && matches!(inner(one), Some(Value::Nil));
        let Some(read) = self.all.iter().find(is_keyed_read) else { return Ok(false) };
        let (value, line) = (excerpt(&self.values.text(odd.argument), 60), read.first_line);
        let advice = "write every value as [key value], and a cas as [key [old new]]";
        let message = format!("`{value}` has no key, though the read on line {line} has one; {advice}");
        Err(LineError::new(odd.first_line, message))
    }

    pub fn into_history(mut self, path: &Path) -> Result<History, LineError> {
        if self.all.is_empty() && (self.notes.is_empty() || self.import.first_unknown_process.is_some()) {
            let message = "there is no operation of a client, whose process is an integer; name a history that has some";
            return Err(LineError::new(self.import.first_unknown_process.unwrap_or(1), message));
        }
        let (model, is_keyed) = (self.models[0], self.has_independent_keys()?);
        let (mut clients, mut last_reads) = (ClientRecords::default(), HashMap::default());
        clients.calls.reserve_exact(self.all.len());
        for operation in std::mem::take(&mut self.all) {
            let (call, result) = self.call(&operation, model, is_keyed)?;
            if model == Model::Set && call.kind == Kind::Read && call.is_ok() {
                last_reads.insert(call.key, (clients.calls.len(), operation.line, result));
            }
            clients.calls.push(call);
        }
        for (place, line, result) in last_reads.into_values().filter(|read| !matches!(read.2, Value::Nil)) {
            let message = "the last read of the set did not return a collection; name another --model".into();
            let items = self.values.items(result).ok_or(LineError { line, message })?.to_vec();
            clients.calls[place].is_final = true;
            let items = items.into_iter().map(|item| self.values.name(item));
            clients.final_reads.insert(clients.calls[place].line, items.collect());
        }
        let mut setup = Setup { model: Some(model), ..Setup::default() };
        setup.promises.apply(Promise::plain(model.property()));
        let renumber = |(line, note)| if self.import.is_numbered { Noted { line, ..note } } else { note };
        let foreign: Vec<Noted<ForeignNote>> = self.notes.into_iter().map(renumber).collect();
        let extent = foreign.first().zip(foreign.last()).map(|(first, last)| (first.time, last.time));
        let nemesis = NemesisRecords { foreign, extent, ..NemesisRecords::default() };
        let (path, symbols, import) = (path.to_owned(), self.values.symbols, Some(self.import));
        Ok(History { path, setup, symbols, clients, nemesis, truncated_line: None, import })
    }

    /// Converts an operation to a call. Also returns its result, without the key.
    fn call(
        &mut self,
        operation: &Operation,
        model: Model,
        is_keyed: bool,
    ) -> Result<(Call, Value), LineError> {
        let Operation { invoked, completed, outcome, kind, mut key, mut argument, first_line, line, .. } =
            *operation;
        let (values, mut result) = (&mut self.values, operation.result.unwrap_or(Value::Nil));
        let differs =
            |what| LineError::new(line, format!("the {what} is not that of line {first_line}; {ADVICE}"));
        if let Some([outer, inner]) = values.pair(argument).filter(|_| is_keyed) {
            (key, argument) = (Some(values.name(outer)), inner);
            if !matches!(result, Value::Nil) || (kind == Kind::Read && operation.result.is_some()) {
                let keyed = values.pair(result).filter(|[keyed, _]| values.are_equal(*keyed, outer));
                result = keyed.ok_or_else(|| differs("key"))?[1];
            }
        }
        // A client may choose what to write only once it has been invoked.
        match (argument, result) {
            _ if matches!(kind, Kind::Read | Kind::Acquire | Kind::Release) => {}
            (Value::Nil, _) => argument = result,
            (_, Value::Nil) => {}
            _ if values.are_equal(argument, result) => {}
            _ => return Err(differs("value")),
        }
        let (expected, value) = match kind {
            Kind::Cas => {
                let error =
                    || LineError::new(first_line, "the value of a cas is not a pair; write it as [old new]");
                values.pair(argument).ok_or_else(error)?.map(|value| values.symbol(value)).into()
            }
            Kind::Add => (None, Some(values.name(argument))),
            Kind::Write | Kind::Append => (None, values.symbol(argument)),
            Kind::Read if model.has_order() => (None, values.symbol(result)),
            _ => (None, None),
        };
        let is_blank = (kind, outcome) == (Kind::Read, Phase::Ok) && operation.result.is_none();
        let line = if self.import.is_numbered { operation.number } else { line };
        let call = Call::new(invoked, line, outcome, kind, operation.process);
        Ok((Call { completed, key, value, expected, is_blank, ..call }, result))
    }
}
