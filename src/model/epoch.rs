//! The number that orders leaders: a term, ballot, view, timeline or fencing token.

use std::fmt;

use serde::{Serialize, Serializer};
use serde_json::Value;

/// One or more numbers, compared left to right. `10`, `"10"` and `[10]` are the same epoch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Epoch(Box<[u64]>);

impl Epoch {
    /// Reads an unsigned 64-bit integer, a string of digits, or a list of them.
    pub fn from_json(value: &Value) -> Result<Self, String> {
        let part = |value: &Value| match value {
            Value::String(text) if text.bytes().all(|b| b.is_ascii_digit()) => text.parse().ok(),
            other => other.as_u64(),
        };
        let parts = match value {
            Value::Array(parts) if !parts.is_empty() => parts.iter().map(part).collect(),
            single => part(single).map(|number| Box::from([number])),
        };
        parts.map(Self).ok_or_else(|| {
            format!(
                "an epoch is an unsigned 64-bit integer, a string of digits or a list of them, not {value}"
            )
        })
    }
}

impl From<u64> for Epoch {
    fn from(number: u64) -> Self {
        Self(Box::from([number]))
    }
}

impl Serialize for Epoch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &*self.0 {
            [single] => single.serialize(serializer),
            parts => parts.serialize(serializer),
        }
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.0 {
            [single] => write!(f, "{single}"),
            parts => write!(f, "{parts:?}"),
        }
    }
}
