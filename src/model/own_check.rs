//! The names of the checks that a user writes: invariants, expectations, external checkers and assertions.

use std::collections::BTreeSet;
use std::sync::Mutex;

use strum::{EnumIter, EnumMessage, IntoEnumIterator, IntoStaticStr};

/// Where one of the user's own checks is written. Each doc comment is the meaning that a report shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, EnumIter, EnumMessage, IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum OwnKind {
    /// The workload's invariant holds on the nodes' latest replies.
    Invariant,
    /// The plan's expectation comes true in time.
    Expect,
    /// The workload's external checker accepts the history.
    Checker,
    /// The assertion inside the program holds, and is reached.
    Assert,
}

/// One of the user's own checks, such as `invariant:one-primary`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct OwnCheck {
    pub(crate) kind: OwnKind,
    /// The name with its kind. It is stored once for the life of the process, so that a property stays `Copy`.
    pub(super) name: &'static str,
}

impl OwnCheck {
    pub(crate) fn new(kind: OwnKind, label: &str) -> Self {
        static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());
        let mut names = NAMES.lock().expect("no holder panics");
        let name = format!("{}:{label}", <&str>::from(kind));
        let name = names.get(name.as_str()).copied().unwrap_or_else(|| name.leak());
        names.insert(name);
        Self { kind, name }
    }

    /// Reads `KIND:LABEL`.
    pub(super) fn parse(name: &str) -> Option<Self> {
        let (prefix, label) = name.split_once(':').filter(|(_, label)| !label.is_empty())?;
        OwnKind::iter().find(|kind| <&str>::from(kind) == prefix).map(|kind| Self::new(kind, label))
    }

    /// Checks a label that a user has chosen. It must be easy to type after `--promise`.
    pub(crate) fn check_label(label: &str) -> Result<(), String> {
        let is_plain = label.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
        if is_plain && (1..=100).contains(&label.len()) {
            return Ok(());
        }
        Err(format!("`{label}` cannot name a check; use up to 100 letters, digits and dashes"))
    }
}
