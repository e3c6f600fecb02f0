//! One change to a cluster, as the nemesis makes it and a history records it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::any::{Fault, Heal};
use super::family::{Context, Description, Impact};
use super::kind::FaultKind;
use super::network::Connectivity;
use crate::model::Node;
use crate::model::text::listed;

/// The changes of a run are numbered in the order in which they begin.
pub type ChangeId = u64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub id: ChangeId,
    #[serde(rename = "change")]
    pub action: Action,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<Node>,
    /// The earlier changes that this one ends: network faults of which a heal leaves no link, or armed faults.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ends: Vec<ChangeId>,
    /// After a change of the network, the state of every link.
    #[serde(flatten)]
    pub network: Option<Connectivity>,
    /// The node that a command acts on, which may not be the one that runs it.
    pub subject: Option<Node>,
    /// Whether that command removes its `subject` from the cluster, if the workload says.
    pub removes: Option<bool>,
    /// Who has cut the power of the nodes, if the plan has not.
    pub by: Option<PoweredOffBy>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PoweredOffBy {
    Node(Node),
    Watchdog,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    /// The nodes are started for the first time. It has landed when all are ready.
    Start,
    Inject(Fault),
    /// The nodes are told to set off a fault themselves, at a moment that only they can see.
    Arm(Fault),
    /// The nodes have set off a fault that was armed.
    Fire(Fault),
    /// A fault that was armed on the nodes can no longer fire.
    Disarm,
    Heal(Heal),
    /// The members or the quorum change.
    Reconfigure(Membership),
    /// Nodes that are no members are wiped, so that they can join as new ones.
    Replace,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Membership {
    /// The nodes that vote and may lead.
    pub members: Vec<Node>,
    /// How many members it takes to elect one.
    pub quorum: usize,
}

impl Change {
    /// The journal gives the change its id when it begins.
    pub fn new(action: Action, nodes: Vec<Node>) -> Self {
        Self { id: 0, action, nodes, ends: Vec::new(), network: None, subject: None, removes: None, by: None }
    }

    /// The fault that this change puts in force.
    pub fn fault(&self) -> Option<&Fault> {
        match &self.action {
            Action::Inject(fault) | Action::Fire(fault) => Some(fault),
            Action::Start
            | Action::Arm(_)
            | Action::Disarm
            | Action::Heal(_)
            | Action::Reconfigure(_)
            | Action::Replace => None,
        }
    }

    pub fn heal(&self) -> Option<&Heal> {
        if let Action::Heal(heal) = &self.action { Some(heal) } else { None }
    }

    pub fn is_fault(&self) -> bool {
        self.fault().is_some()
    }

    pub fn kind(&self) -> Option<FaultKind> {
        self.fault().map(Fault::kind)
    }

    pub fn impact(&self) -> Option<Impact> {
        self.fault().map(Fault::impact)
    }

    pub fn describe(&self, failover: Duration) -> Description {
        self.describe_with(listed(&self.nodes, 5), failover)
    }

    /// Describes the change with its nodes listed as the caller likes.
    pub fn describe_with(&self, nodes: String, failover: Duration) -> Description {
        let context = Context {
            nodes,
            was: if self.nodes.len() == 1 { "was" } else { "were" },
            subject: self.subject.as_ref().filter(|subject| !self.nodes.contains(subject)),
            leaves_bad_links: self.network.as_ref().is_some_and(Connectivity::has_bad_links),
            spares_clients: self.network.as_ref().is_none_or(|network| network.unreachable.is_empty()),
            failover,
        };
        let Context { nodes, was, .. } = &context;
        let plain = |f, sentence| Description {
            f,
            summary: format!("{f} {nodes}"),
            sentence,
            ..Description::default()
        };
        if let Some(by) = &self.by {
            let (label, sentence) = match by {
                PoweredOffBy::Node(node) => {
                    (format!("fenced by {node}"), format!("{node} powered {nodes} off."))
                }
                PoweredOffBy::Watchdog => {
                    ("watchdog reset".to_owned(), format!("The watchdog of {nodes} expired, and reset it."))
                }
            };
            return Description {
                summary: format!("{nodes}: {label}"),
                label,
                ..plain("power-off", sentence)
            };
        }
        match &self.action {
            Action::Inject(fault) | Action::Fire(fault) => fault.describe(&context),
            Action::Heal(heal) => heal.describe(&context),
            Action::Start => plain("start", format!("{nodes} {was} started.")),
            Action::Replace => plain("replace", format!("{nodes} {was} wiped, to join as new.")),
            Action::Arm(fault) => {
                let Description { label, summary, .. } = fault.describe(&context);
                let sentence = format!("A fault was armed: {summary}.");
                let (label, summary) = (format!("armed: {label}"), format!("set a trap on {nodes}"));
                Description { label, summary, ..plain("arm", sentence) }
            }
            Action::Disarm => Description {
                summary: format!("remove the trap from {nodes}"),
                ..plain("disarm", format!("The fault that was armed on {nodes} was withdrawn."))
            },
            Action::Reconfigure(Membership { members, quorum }) => {
                let members = listed(members, 9);
                let sentence = format!("The members became {members}, with a quorum of {quorum}.");
                Description {
                    summary: format!("members {members}; quorum {quorum}"),
                    ..plain("reconfigure", sentence)
                }
            }
        }
    }
}
