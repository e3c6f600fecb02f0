//! What the clients' reads and writes mean.

use serde::{Deserialize, Serialize};

use super::Kind;
use crate::model::Property;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Model {
    /// add, and a final read that lists what was added
    Set,
    /// read, write and cas; it begins as nil
    Register,
    /// get, put and append, on strings that begin empty
    Kv,
    /// acquire and release; it begins free
    Mutex,
}

impl Model {
    /// The models, in the order in which they are tried when guessing one from a history's operations.
    pub const ALL: [Self; 4] = [Self::Register, Self::Set, Self::Kv, Self::Mutex];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// The model's operations, by their names in Jepsen.
    pub fn operations(self) -> &'static [(&'static str, Kind)] {
        match self {
            Self::Set => &[("add", Kind::Add), ("read", Kind::Read)],
            Self::Register => &[("read", Kind::Read), ("write", Kind::Write), ("cas", Kind::Cas)],
            Self::Kv => &[("get", Kind::Read), ("put", Kind::Write), ("append", Kind::Append)],
            Self::Mutex => &[("acquire", Kind::Acquire), ("release", Kind::Release)],
        }
    }

    /// The model's name for an operation, if it has that operation.
    pub fn name_of(self, kind: Kind) -> Option<&'static str> {
        self.operations().iter().find(|(_, known)| *known == kind).map(|(name, _)| *name)
    }

    /// The message for an operation that the model does not have.
    pub fn lacks(self, name: &str) -> String {
        let known = Vec::from_iter(self.operations().iter().map(|(name, _)| *name)).join(", ");
        format!("the model `{}` has no `{name}`, only {known}", self.name())
    }

    /// Whether the model is checked for linearizability.
    pub fn has_order(self) -> bool {
        self != Self::Set
    }

    /// The property that a history of this model must satisfy.
    pub fn property(self) -> Property {
        if self.has_order() { Property::Linearizable } else { Property::NoLostWrites }
    }
}
