//! What each family of faults must say about its faults.

use std::time::Duration;

use serde_json::Value;
use strum::IntoDiscriminant;

use super::kind::FaultKind;
use super::options::Targets;
use super::sampler::Sampler;
use crate::model::Node;

/// A family of faults is an enum with a variant for each verb of a plan.
///
/// A variant's name is the verb, and its fields are the verb's options. Plans and histories are read and written
/// through serde, so a variant with no options is written `Verb {}`. The doc comment of an option that must be given
/// tells a user who leaves it out what to add. The shrinker tries each fault without each of its other options.
pub trait Family: IntoDiscriminant + Sized {
    /// The family's ways to end a fault.
    type Heal;

    /// The kind that a workload must tolerate for `mixed` and `hunt` to use this fault.
    fn kind(&self) -> FaultKind;

    fn impact(&self) -> Impact;

    /// What ends the fault, if it lasts.
    fn heal(&self) -> Option<Self::Heal>;

    /// Validates the options, and lists what the fault needs of the workload.
    fn needs(&self, failover: Duration) -> Result<Vec<Need<'_>>, InvalidOption>;

    /// The nodes that the fault involves besides its step's targets, such as the far end of a cut.
    fn peers(&self) -> Option<&Targets> {
        None
    }

    fn describe(&self, context: &Context) -> Description;

    /// Draws the steps with this verb from which a hunt picks one. A verb with more of them is picked more often.
    fn samples(verb: Self::Discriminant, sampler: &mut Sampler) -> Vec<(Targets, Self)>;
}

/// What a fault does to a node, in the terms that the checks understand.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Impact {
    /// Some links are cut or disturbed. The change's `network` says which.
    Links,
    /// The process of this name is frozen. With `None`, all of the node's processes are.
    Paused(Option<String>),
    /// The process of this name is not running. With `None`, none of the node's processes is.
    Down(Option<String>),
    /// The node runs, but may not be able to do its job.
    Degraded,
    /// The wall clock is wrong.
    WallClock,
    /// The clocks run at a wrong rate, so that no bound on the node's timeouts holds.
    ClockRate,
    /// A node that has just been killed loses some data, or all of it. The fault is over once it has been injected.
    DataLoss { is_total: bool },
    /// A node that is down gets another address, other programs or a new boot. The fault is over once it has been
    /// injected.
    Altered,
    /// One of the workload's commands runs, which may move leadership even if it fails.
    Command,
    /// The clients write to the node more or less often than usual, or not at all.
    Load,
}

impl Impact {
    /// Whether it takes out only a part of a node, which may or may not go on doing its job.
    pub fn is_partial(&self) -> bool {
        self.may_stop_a_node() && !matches!(self, Self::Paused(None) | Self::Down(None))
    }

    pub fn may_stop_a_node(&self) -> bool {
        match self {
            Self::Paused(_) | Self::Down(_) | Self::Degraded | Self::DataLoss { .. } | Self::Altered => true,
            Self::Links | Self::WallClock | Self::ClockRate | Self::Command | Self::Load => false,
        }
    }
}

/// Something that a fault needs of the workload. `fault_name` is for the error.
#[derive(Debug)]
pub enum Need<'a> {
    /// The cluster has at least two nodes.
    TwoNodes,
    /// The step's targets are at least `count` nodes.
    Targets {
        count: usize,
        fault_name: String,
    },
    /// The fault's peers are at least `count` nodes.
    Peers {
        count: usize,
        fault_name: String,
    },
    /// At least `count` nodes are not among the targets. `why` is the error if there are fewer.
    OtherNodes {
        count: usize,
        why: &'static str,
    },
    /// The targets are not the whole cluster.
    OtherSide,
    Process(&'a str),
    Command(&'a str),
    /// A clock is stepped this far, which counts towards the limit of a round.
    ClockStep(Duration),
    /// The workload says how to add and remove a member.
    Members,
    /// The workload has an upgrade that changes something.
    Upgrade,
    /// Each node has a second address.
    SpareAddresses,
    /// The workload has clients that write.
    Writes,
}

#[derive(Debug)]
pub struct InvalidOption {
    /// The option, or the verb if no single option is wrong.
    pub key: &'static str,
    pub message: String,
}

/// What a description needs to know about one change.
pub struct Context<'a> {
    /// The nodes, listed for a reader.
    pub nodes: String,
    /// "was" or "were", to go with `nodes`.
    pub was: &'static str,
    pub subject: Option<&'a Node>,
    /// Whether the change leaves any link between nodes cut or disturbed.
    pub leaves_bad_links: bool,
    /// Whether the change leaves every node in reach of the clients.
    pub spares_clients: bool,
    pub failover: Duration,
}

/// A change in words. It may hold text from a history.
#[derive(Default)]
pub struct Description {
    /// The `f` of its lines in a history.
    pub f: &'static str,
    /// More fields for those lines, which are there for people and scripts. No check reads them.
    pub fields: Value,
    /// The state of a node under a fault, for the chart and the progress line: `paused`.
    pub label: String,
    /// The change in a few words: `pause n1`.
    pub summary: String,
    /// The change as a sentence of a story: `n1 was paused.`
    pub sentence: String,
}
