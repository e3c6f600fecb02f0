//! Recognises JSON in a shape that we do not read, so that its error lists the shapes that we do read.
//!
//! Only the first object of a file is examined. A file whose first object is an event is a damaged history, and keeps
//! the error that names the damage.

use serde::de::{Deserializer as _, IgnoredAny, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::jepsen::Format;
use super::line_error::LineError;
use crate::model::text::{excerpt, listed};

pub const SHAPES: &str = concat!(
    "A history must have one of these shapes: ",
    r#"(1) JSON Lines, with an event such as {"time":5,"process":0,"type":"invoke","f":"write","node":"n1","value":7} on each line; "#,
    r#"(2) a JSON array of Jepsen's events, such as [{"process":0,"type":"invoke","f":"write","value":7}]; "#,
    "(3) Jepsen's history.edn, history.txt or log"
);

const KEYS_OF_LINE: [&str; 5] = ["time", "process", "type", "f", "node"];
const KEYS_IN_ARRAY: [&str; 3] = ["process", "type", "f"];
/// The fields of a header whose values are lists or objects.
const NESTED_IN_HEADER: [&str; 5] = ["nodes", "candidates", "promises", "work", "run"];

/// The keys of Porcupine's operations and events, and of the watches of etcd's robustness tests, in lower case.
const KNOWN_SHAPES: [(&[&str], &str); 3] = [
    (&["input", "call"], "Porcupine's operations, as in the operations.json of etcd's robustness tests"),
    (&["clientid", "kind", "id"], "Porcupine's events"),
    (&["request", "responses"], "the watch.json of etcd's robustness tests"),
];

/// The keys of an object, with their values as JSON. The last has no value if the bytes end or are damaged there.
#[derive(Default)]
struct Object<'a> {
    fields: Vec<(String, Option<&'a str>)>,
    is_whole: bool,
}

impl<'a> Visitor<'a> for &mut Object<'a> {
    type Value = ();

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<M: MapAccess<'a>>(self, mut map: M) -> Result<(), M::Error> {
        while let Some(key) = map.next_key()? {
            let value = map.next_value::<&RawValue>();
            self.fields.push((key, value.as_ref().ok().map(|raw| raw.get())));
            value?;
        }
        Ok(())
    }
}

impl<'a> Object<'a> {
    /// Reads as much as it can of the object with which `bytes` begin.
    fn read(bytes: &'a [u8]) -> Self {
        let mut object = Self::default();
        object.is_whole = serde_json::Deserializer::from_slice(bytes).deserialize_map(&mut object).is_ok();
        object
    }

    fn has(&self, key: &str) -> bool {
        self.fields.iter().any(|(name, _)| name == key)
    }

    fn value(&self, key: &str) -> Option<&'a str> {
        self.fields.iter().find(|(name, _)| name == key)?.1
    }

    /// Why it is not an event with the `required` keys. One that was cut short may be, if it has any of them.
    fn why_no_event(&self, required: &[&str]) -> Option<String> {
        let missing = Vec::from_iter(required.iter().filter(|key| !self.has(key)));
        let may_be_cut = !self.is_whole && (self.fields.is_empty() || missing.len() < required.len());
        if missing.is_empty() || self.is_of_nemesis() || may_be_cut {
            return None;
        }
        let has = |key: &&str| self.fields.iter().any(|(name, _)| name.eq_ignore_ascii_case(key));
        if let Some((_, name)) = KNOWN_SHAPES.iter().find(|(keys, _)| keys.iter().all(has)) {
            return Some(format!("this looks like {name}, which dethrone does not read"));
        }
        let keys = listed(self.fields.iter().map(|(key, _)| format!("`{}`", excerpt(key, 30))), 6);
        let missing = listed(missing.iter().map(|key| format!("`{key}`")), required.len());
        let found = if keys.is_empty() { "no keys" } else { &keys };
        Some(format!("this JSON object is not an event: it has {found}, and lacks {missing}"))
    }

    fn is_of_nemesis(&self) -> bool {
        self.value("process") == Some(r#""nemesis""#)
    }

    fn is_header(&self) -> bool {
        self.value("format").is_some_and(|format| format.trim_matches('"').parse::<f64>().is_ok())
            || self.has("promises")
    }
}

/// A message that gives the cause and lists the shapes that we read.
pub fn refusal(cause: &str) -> String {
    format!("{cause}. {SHAPES}")
}

/// Takes the `error` of a file that begins with `start`. If the file is JSON in another shape, it returns an error that
/// says so.
pub fn explain(start: &[u8], error: LineError) -> LineError {
    let text = start.trim_ascii_start();
    let refuse = |rest: &[u8], cause: &str| {
        let line = 1 + memchr::memchr_iter(b'\n', &start[..start.len() - rest.len()]).count();
        LineError::new(line, refusal(cause))
    };
    if let Some(items) = text.strip_prefix(b"[").map(<[u8]>::trim_ascii_start) {
        // An EDN vector is no JSON, unless it is empty.
        let is_json = serde_json::from_slice::<IgnoredAny>(text).err().is_none_or(|error| error.is_eof());
        let first = Object::read(items);
        let is_invocation = first.value("type") == Some(r#""invoke""#)
            && first.value("process").is_some_and(|process| process.parse::<i64>().is_ok());
        let begins_history = is_invocation || first.is_of_nemesis();
        return match first.why_no_event(&KEYS_IN_ARRAY) {
            Some(cause) => refuse(items, &cause),
            None if is_json && !begins_history && Format::of(start).is_some() => {
                LineError::new(error.line, refusal(&error.message))
            }
            None => error,
        };
    }
    let (first_line, rest) = split_line(text);
    let first = Object::read(text);
    let (event, line) = match first.is_header() && Object::read(first_line).is_whole {
        true => (rest, split_line(rest).0),
        false => (text, first_line),
    };
    let object = Object::read(event);
    match object.why_no_event(&KEYS_OF_LINE).filter(|_| !object.is_header()) {
        Some(cause) => refuse(event, &cause),
        None if !object.fields.is_empty() && line.trim_ascii() == b"{" => {
            refuse(event, "this JSON object is spread over several lines")
        }
        None => error,
    }
}

/// The first line, and the text from the next line that is not blank.
fn split_line(text: &[u8]) -> (&[u8], &[u8]) {
    let (line, rest) = text.split_at(memchr::memchr(b'\n', text).unwrap_or(text.len()));
    (line, rest.trim_ascii_start())
}

/// Refuses a file that is one object with `"format":1` and its events nested inside. It would otherwise be read as a
/// header with an unknown field, and no events.
pub fn refuse_nested_events(start: &[u8]) -> Result<(), LineError> {
    let (line, rest) = split_line(start.trim_ascii_start());
    let is_nested = |(key, value): &(String, Option<&str>)| {
        !NESTED_IN_HEADER.contains(&key.as_str()) && value.is_none_or(|value| value.starts_with(['[', '{']))
    };
    let only = Some(Object::read(line)).filter(|only| rest.is_empty() && !only.is_of_nemesis());
    let Some((key, _)) = only.and_then(|header| header.fields.into_iter().find(is_nested)) else {
        return Ok(());
    };
    let cause = format!("no event follows the header, and `{}` is not read", excerpt(&key, 30));
    Err(LineError::new(1, refusal(&cause)))
}
