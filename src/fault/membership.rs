//! Changes of the cluster's members, by the workload's own commands.

use std::convert::Infallible;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumDiscriminants, EnumIter};

use super::family::{Context, Description, Family, Impact, InvalidOption, Need};
use super::kind::FaultKind;
use super::options::Targets;
use super::sampler::Sampler;

/// The command runs `on` a node, by default the leader.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(EnumIter))]
pub enum MembershipFault {
    /// Adds removed nodes to the cluster again, with the `add` command of `[members]`.
    AddMember {
        /// The node on which the command runs. The default is the leader.
        on: Option<Targets>,
    },
    /// Takes the targets out of the cluster, with the `remove` command of `[members]`.
    RemoveMember {
        /// The node on which the command runs. The default is the leader.
        on: Option<Targets>,
    },
}

impl Family for MembershipFault {
    /// The fault is the command. The membership that it leaves is a change of its own, which a full heal undoes.
    type Heal = Infallible;

    fn kind(&self) -> FaultKind {
        FaultKind::Membership
    }

    fn impact(&self) -> Impact {
        Impact::Command
    }

    fn heal(&self) -> Option<Infallible> {
        None
    }

    fn needs(&self, _: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        Ok(vec![Need::Members, Need::TwoNodes])
    }

    fn peers(&self) -> Option<&Targets> {
        let (Self::AddMember { on } | Self::RemoveMember { on }) = self;
        on.as_ref()
    }

    fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        let (f, label, verb) = match self {
            Self::AddMember { .. } => ("add-member", "being added", "add"),
            Self::RemoveMember { .. } => ("remove-member", "being removed", "remove"),
        };
        Description {
            f,
            label: label.to_owned(),
            summary: format!("{verb} the member {nodes}"),
            sentence: format!("The cluster was asked to {verb} the member {nodes}."),
            ..Description::default()
        }
    }

    fn samples(verb: Verb, sampler: &mut Sampler) -> Vec<(Targets, Self)> {
        vec![match verb {
            Verb::AddMember => ("removed".into(), Self::AddMember { on: None }),
            Verb::RemoveMember => {
                (sampler.pick(&["follower", "leader"]).into(), Self::RemoveMember { on: None })
            }
        }]
    }
}
