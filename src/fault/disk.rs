//! Faults of a node's disk.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::{EnumDiscriminants, EnumIter};

use super::family::{Context, Description, Family, Impact, InvalidOption, Need};
use super::kind::FaultKind;
use super::options::{Length, Targets};
use super::sampler::Aim::{One, Several};
use super::sampler::Sampler;
use crate::model::duration;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(EnumIter))]
pub enum DiskFault {
    /// Kills the node, and takes away what it had not synced.
    PowerLoss {},
    /// Each sync takes `delay`. With no `delay`, it hangs until the heal.
    StallDisk { delay: Option<Length> },
    /// Each sync fails.
    FailDisk {},
    /// Kills the node, and leaves only the files that were installed.
    Wipe {},
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DiskHeal {
    /// Syncs work again, also those that were hanging.
    RestoreSyncs,
}

impl Family for DiskFault {
    type Heal = DiskHeal;

    fn kind(&self) -> FaultKind {
        match self {
            Self::PowerLoss {} => FaultKind::PowerLoss,
            Self::StallDisk { .. } => FaultKind::DiskStall,
            Self::FailDisk {} => FaultKind::DiskErrors,
            Self::Wipe {} => FaultKind::Wipe,
        }
    }

    fn impact(&self) -> Impact {
        match self {
            Self::PowerLoss {} => Impact::DataLoss { is_total: false },
            Self::Wipe {} => Impact::DataLoss { is_total: true },
            Self::StallDisk { .. } | Self::FailDisk {} => Impact::Degraded,
        }
    }

    fn heal(&self) -> Option<DiskHeal> {
        match self {
            Self::PowerLoss {} | Self::Wipe {} => None,
            Self::StallDisk { .. } | Self::FailDisk {} => Some(DiskHeal::RestoreSyncs),
        }
    }

    fn needs(&self, _: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        Ok(Vec::new())
    }

    fn describe(&self, Context { nodes, failover, .. }: &Context) -> Description {
        let (label, happened) = match self {
            Self::PowerLoss {} => ("power loss".to_owned(), "lost power".to_owned()),
            Self::StallDisk { delay: None } => {
                ("syncs hang".to_owned(), "stopped completing syncs".to_owned())
            }
            Self::StallDisk { delay: Some(delay) } => {
                let delay = duration::rounded(delay.duration(*failover));
                (format!("syncs take {delay}"), format!("began to take {delay} for each sync"))
            }
            Self::FailDisk {} => ("syncs fail".to_owned(), "began to fail each sync".to_owned()),
            Self::Wipe {} => ("wipe".to_owned(), "was wiped".to_owned()),
        };
        Description {
            f: "disk",
            fields: json!({"what": label}),
            summary: format!("disk of {nodes}: {label}"),
            sentence: format!("The disk of {nodes} {happened}."),
            label,
        }
    }

    fn samples(verb: Verb, sampler: &mut Sampler) -> Vec<(Targets, Self)> {
        match verb {
            Verb::PowerLoss => sampler.aimed(&[One, Several], Self::PowerLoss {}),
            Verb::StallDisk => {
                let delays = [None, None, Some(sampler.short_time())];
                let delay = sampler.pick(&delays);
                sampler.aimed(&[One], Self::StallDisk { delay })
            }
            Verb::FailDisk => sampler.aimed(&[One], Self::FailDisk {}),
            // No system survives the loss of all its copies, and a name may stand for all nodes.
            Verb::Wipe => vec![("any".into(), Self::Wipe {})],
        }
    }
}

impl DiskHeal {
    pub fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        let sentence = match self {
            Self::RestoreSyncs => format!("Syncs on {nodes} worked again."),
        };
        Description {
            f: "disk",
            summary: format!("heal the disk of {nodes}"),
            sentence,
            ..Description::default()
        }
    }
}
