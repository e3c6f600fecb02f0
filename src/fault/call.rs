//! Faults at one system call of a program.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::{EnumDiscriminants, EnumIter};

use super::disk::file_pattern;
use super::family::{Context, Description, Family, Impact, InvalidOption, Need};
use super::kind::{Device, FaultKind};
use super::options::{Length, Ordinal, Targets};
use super::sampler::Sampler;
use crate::model::text::excerpt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(EnumIter))]
pub enum CallFault {
    /// Waits for a system call on one of the targets, and stops the thread that makes it until the heal.
    HoldCall {
        /// At which call, as in call = "sync"
        call: Syscall,
        /// Which of those calls to stop at, counted over all the targets. The default is the first.
        nth: Option<Ordinal>,
        /// Whether to stop before or after the call takes effect. The default is before.
        when: Option<When>,
        /// A glob for the file of a sync or a write. The default is any file.
        file: Option<String>,
        /// Whether the other targets are stopped at their next such call too.
        each: Option<bool>,
        /// How long to wait for the call. The default is 4 failovers.
        within: Option<Length>,
    },
    /// Waits for a system call on one of the targets, and makes it fail.
    FailCall {
        /// Which call, as in call = "sync"
        call: Syscall,
        /// Which of those calls fails, counted over all the targets. The default is the first.
        nth: Option<Ordinal>,
        /// A glob for the file of a sync or a write. The default is any file.
        file: Option<String>,
        /// Whether a send or a receive fails because its TCP connection has been reset.
        reset: Option<bool>,
        /// How long to wait for the call. The default is 4 failovers.
        within: Option<Length>,
    },
}

/// A group of system calls with one purpose. The first three act on the node's disk, and the others on a socket to
/// another node.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Syscall {
    Sync,
    Write,
    Rename,
    Send,
    Receive,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum When {
    #[default]
    Before,
    After,
}

/// The calls at which an agent stops a thread.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Trap {
    pub call: Syscall,
    pub when: When,
    pub file: Option<String>,
    /// Whether the call's connection is to be reset, so that only a call on one of TCP matches.
    pub resets: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CallHeal {
    /// The threads that are held go on.
    Release,
}

impl Syscall {
    pub fn is_on_a_file(self) -> bool {
        matches!(self, Self::Sync | Self::Write | Self::Rename)
    }
}

impl CallFault {
    pub fn trap(&self) -> Trap {
        match self {
            Self::HoldCall { call, when, file, .. } => {
                Trap { call: *call, when: when.unwrap_or_default(), file: file.clone(), resets: false }
            }
            Self::FailCall { call, file, reset, .. } => {
                Trap { call: *call, when: When::Before, file: file.clone(), resets: *reset == Some(true) }
            }
        }
    }

    /// What the agents must intercept for it. A thread is stopped after a call other than a sync at its next call.
    pub fn devices(&self) -> &'static [Device] {
        let Trap { call, when, .. } = self.trap();
        match (call, when) {
            (Syscall::Sync, _) | (Syscall::Rename, When::Before) => &[Device::Syncs],
            (Syscall::Write, When::Before) => &[Device::Syncs, Device::Writes],
            (Syscall::Send | Syscall::Receive, _) | (_, When::After) => {
                &[Device::Syncs, Device::Writes, Device::Sockets]
            }
        }
    }
}

impl Family for CallFault {
    type Heal = CallHeal;

    fn kind(&self) -> FaultKind {
        match self {
            Self::HoldCall { .. } => FaultKind::HoldCall,
            Self::FailCall { reset: Some(true), .. } => FaultKind::Network,
            Self::FailCall { call: Syscall::Sync, .. } => FaultKind::DiskErrors,
            Self::FailCall { .. } => FaultKind::CallErrors,
        }
    }

    /// A program may rightly stop working after a failed call, so that fault too lasts until the heal.
    fn impact(&self) -> Impact {
        Impact::Degraded
    }

    fn heal(&self) -> Option<CallHeal> {
        Some(CallHeal::Release)
    }

    fn needs(&self, _: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        let invalid = |message| InvalidOption { key: "file", message };
        match self.trap() {
            Trap { call, resets: true, .. } if call.is_on_a_file() => Err(InvalidOption {
                key: "reset",
                message: "`reset` goes with a send or a receive; leave it out".to_owned(),
            }),
            Trap { call: Syscall::Sync | Syscall::Write, file: Some(file), .. } => {
                file_pattern(&file).map(|_| Vec::new()).map_err(invalid)
            }
            Trap { file: Some(_), .. } => {
                Err(invalid("`file` goes with a sync or a write; leave it out".to_owned()))
            }
            Trap { call: Syscall::Send | Syscall::Receive, .. } => Ok(vec![Need::TwoNodes]),
            Trap { .. } => Ok(Vec::new()),
        }
    }

    fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        let Trap { call, when, file, resets } = self.trap();
        let of_file = file.map(|file| format!(" of `{}`", excerpt(&file, 60))).unwrap_or_default();
        let (label, sentence) = match self {
            Self::HoldCall { .. } => (
                format!("held {when} a {call}"),
                format!("A thread of {nodes} was held just {when} a {call}{of_file}."),
            ),
            Self::FailCall { .. } if resets => (
                format!("reset before a {call}"),
                format!("A connection of {nodes} was reset just before a {call}."),
            ),
            Self::FailCall { .. } => {
                (format!("a {call} fails"), format!("One {call}{of_file} failed on {nodes}."))
            }
        };
        let summary = format!("{nodes}: {label}");
        Description { f: "call", fields: json!({"what": label}), summary, sentence, label }
    }

    /// A hunt aims these faults at the calls that it has seen, and never at random.
    fn samples(_: Verb, _: &mut Sampler) -> Vec<(Targets, Self)> {
        Vec::new()
    }
}

impl CallHeal {
    pub fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        Description {
            f: "call",
            summary: format!("release {nodes}"),
            sentence: format!("No call of {nodes} was held or failed any more."),
            ..Description::default()
        }
    }
}
