//! The kinds of operation that clients perform.

use serde_json::{Value, json};

use crate::history::Kind;
use crate::transport::Arguments;

#[derive(Clone, Copy)]
pub enum OpKind {
    Probe,
    Add(u64),
    /// One attempt of a routed client's add. It may follow an `ASK`, and may be the last attempt that is allowed.
    Hop {
        value: u64,
        is_asking: bool,
        is_last: bool,
    },
    Read {
        is_final: bool,
    },
    /// A read of a register.
    Get {
        key: u64,
    },
    /// A write of a register, which is a cas if it expects a value.
    Put {
        key: u64,
        expected: Option<u64>,
        value: u64,
    },
}

impl OpKind {
    pub fn function(self) -> Kind {
        match self {
            Self::Probe => Kind::Probe,
            Self::Add(_) | Self::Hop { .. } => Kind::Add,
            Self::Read { .. } | Self::Get { .. } => Kind::Read,
            Self::Put { expected: None, .. } => Kind::Write,
            Self::Put { .. } => Kind::Cas,
        }
    }

    pub fn arguments(self) -> Arguments {
        let none = Arguments::default();
        match self {
            Self::Probe | Self::Read { .. } => none,
            Self::Add(value) | Self::Hop { value, .. } => Arguments { value: Some(value), ..none },
            Self::Get { key } => Arguments { key: Some(key), ..none },
            Self::Put { key, expected, value } => Arguments { value: Some(value), key: Some(key), expected },
        }
    }

    /// The `value` of the operation's lines in the history.
    pub fn recorded_value(self) -> Option<Value> {
        let Arguments { value, expected, .. } = self.arguments();
        value.map(|value| expected.map_or(json!(value), |expected| json!([expected, value])))
    }
}
