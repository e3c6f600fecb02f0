//! One line's fields, still as JSON text, and their conversion with errors that name the field.

use std::borrow::Cow;

use serde::de::value::{BorrowedStrDeserializer, Error, U64Deserializer};
use serde::{Deserialize, Deserializer};
use serde_json::value::{RawValue, Value};

use crate::model::text;

/// A field that may be absent. `null` counts as absent.
pub type Field<'a> = Option<&'a RawValue>;

/// Every field of a line that this version reads.
#[derive(Deserialize)]
pub struct Fields<'a> {
    #[serde(borrow)]
    pub format: Field<'a>,
    pub promises: Field<'a>,
    pub time: Field<'a>,
    pub process: Field<'a>,
    #[serde(rename = "type")]
    pub phase: Field<'a>,
    pub f: Field<'a>,
    pub node: Field<'a>,
    #[serde(rename = "final")]
    pub is_final: Field<'a>,
    #[serde(default, deserialize_with = "even_null")]
    pub value: Field<'a>,
    pub leads: Field<'a>,
    pub epoch: Field<'a>,
    pub leader: Field<'a>,
    pub group: Field<'a>,
    pub key: Field<'a>,
    pub error: Field<'a>,
    pub unreadable: Field<'a>,
    pub redirect: Field<'a>,
}

impl Fields<'_> {
    pub fn time(&self) -> Result<u64, String> {
        required(self.time, "time", "a whole number of nanoseconds since the run began")
    }

    pub fn phase(&self) -> Result<super::Phase, String> {
        required(self.phase, "type", r#""invoke", "ok", "fail" or "info""#)
    }
}

/// Deserializes a field in which `null` is a value, as opposed to an absence.
pub fn even_null<'a, D: Deserializer<'a>>(field: D) -> Result<Field<'a>, D::Error> {
    Deserialize::deserialize(field).map(Some)
}

pub fn unless_null(field: Field) -> Field {
    field.filter(|raw| raw.get() != "null")
}

/// Converts a field if it is there. `wanted` describes what belongs in it.
pub fn optional<'a, T: Deserialize<'a>>(
    raw: Field<'a>,
    name: &str,
    wanted: &str,
) -> Result<Option<T>, String> {
    raw.map(|raw| convert(raw.get()).ok_or_else(|| wrong(raw, name, wanted))).transpose()
}

/// Nearly every field is a plain string or number, which needs no second pass through the JSON parser.
fn convert<'a, T: Deserialize<'a>>(json: &'a str) -> Option<T> {
    if let Some(word) = plain_string(json) {
        T::deserialize(BorrowedStrDeserializer::<Error>::new(word)).ok()
    } else if let Ok(number) = json.parse() {
        T::deserialize(U64Deserializer::<Error>::new(number)).ok()
    } else {
        serde_json::from_str(json).ok()
    }
}

/// The content of a JSON string that has no escapes.
fn plain_string(json: &str) -> Option<&str> {
    json.strip_prefix('"')?.strip_suffix('"').filter(|content| content.bytes().all(|byte| byte != b'\\'))
}

pub fn required<'a, T: Deserialize<'a>>(field: Field<'a>, name: &str, wanted: &str) -> Result<T, String> {
    optional(field, name, wanted)?.ok_or_else(|| format!("`{name}` is missing; add it, as {wanted}"))
}

pub fn flag(field: Field, name: &str) -> Result<Option<bool>, String> {
    optional(field, name, "true or false")
}

/// Converts a field that names something, by a string or a number.
pub fn name<'a>(field: Field<'a>, name: &str) -> Result<Option<Cow<'a, str>>, String> {
    match field {
        Some(raw) if raw.get().starts_with(['[', '{', 't', 'f']) => Err(wrong(raw, name, "a string")),
        field => Ok(field.map(as_text)),
    }
}

/// A value as the text by which it is compared: `17`, `17.0` and `"17"` are the same.
pub fn as_text(raw: &RawValue) -> Cow<'_, str> {
    let json = raw.get();
    if let Some(content) = plain_string(json) {
        return content.into();
    }
    let canonical = match json.as_bytes().first() {
        Some(b'"') => serde_json::from_str(json).ok(),
        // Spacing and the order of keys are not part of a value.
        Some(b'[' | b'{') => serde_json::from_str(json).ok().map(|value: Value| value.to_string()),
        Some(b'-' | b'0'..=b'9') if json.contains(['.', 'e', 'E']) => whole_number(json),
        _ => None,
    };
    canonical.map_or(json.into(), Cow::Owned)
}

/// A system whose only numbers are floats gives 17 back as `17.0`, and has lost nothing.
fn whole_number(json: &str) -> Option<String> {
    let number: f64 = json.parse().ok()?;
    (number.fract() == 0.0 && number.abs() < (1u64 << f64::MANTISSA_DIGITS) as f64)
        .then(|| number.to_string())
}

/// A JSON error's message without its position, which refers to the parsed text rather than to the file.
pub fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause).to_owned()
}

fn wrong(raw: &RawValue, name: &str, wanted: &str) -> String {
    format!("`{name}` is {}; write it as {wanted}", text::excerpt(raw.get(), 60))
}
