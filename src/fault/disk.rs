//! Faults of a node's disk.

use std::time::Duration;

use globset::{GlobBuilder, GlobMatcher};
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
    /// Kills the targets, and discards what they had written but not synced.
    PowerLoss {
        /// Whether a random part of the unsynced data survives.
        torn: Option<bool>,
    },
    /// Makes the targets' syncs hang, or take longer.
    StallDisk {
        /// How long each sync takes. By default it hangs until the heal.
        delay: Option<Length>,
    },
    /// Makes the targets' syncs fail with `EIO`.
    FailDisk {},
    /// Kills the targets, and removes the data that they have written since their first start.
    Wipe {},
    /// Makes the targets' writes to files fail with `ENOSPC`.
    FillDisk {
        /// A glob for the files that are on the full disk. The default is all files.
        file: Option<String>,
    },
    /// Kills the targets, damages one file of each, and starts them again.
    CorruptFile {
        /// A glob for the files among which one is chosen.
        file: Option<String>,
        /// The kind of damage. The default is to flip a bit.
        how: Option<Damage>,
    },
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Damage {
    #[default]
    FlipBit,
    Truncate,
    OlderCopy,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DiskHeal {
    /// Syncs work again, also those that were hanging.
    RestoreSyncs,
    FreeSpace,
    /// A node that has stopped on a damaged file gets the intact one back.
    RepairFiles,
}

impl Family for DiskFault {
    type Heal = DiskHeal;

    fn kind(&self) -> FaultKind {
        match self {
            Self::PowerLoss { torn: Some(true) } => FaultKind::TornWrites,
            Self::PowerLoss { .. } => FaultKind::PowerLoss,
            Self::FillDisk { .. } => FaultKind::DiskFull,
            Self::CorruptFile { .. } => FaultKind::Corruption,
            Self::StallDisk { .. } => FaultKind::DiskStall,
            Self::FailDisk {} => FaultKind::DiskErrors,
            Self::Wipe {} => FaultKind::Wipe,
        }
    }

    fn impact(&self) -> Impact {
        match self {
            Self::PowerLoss { .. } => Impact::DataLoss { is_total: false },
            Self::Wipe {} => Impact::DataLoss { is_total: true },
            Self::StallDisk { .. } | Self::FailDisk {} | Self::FillDisk { .. } | Self::CorruptFile { .. } => {
                Impact::Degraded
            }
        }
    }

    fn heal(&self) -> Option<DiskHeal> {
        match self {
            Self::PowerLoss { .. } | Self::Wipe {} => None,
            Self::FillDisk { .. } => Some(DiskHeal::FreeSpace),
            Self::CorruptFile { .. } => Some(DiskHeal::RepairFiles),
            Self::StallDisk { .. } | Self::FailDisk {} => Some(DiskHeal::RestoreSyncs),
        }
    }

    fn needs(&self, _: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        if let Self::CorruptFile { file: Some(file), .. } | Self::FillDisk { file: Some(file) } = self {
            file_pattern(file).map_err(|message| InvalidOption { key: "file", message })?;
        }
        Ok(Vec::new())
    }

    fn describe(&self, Context { nodes, failover, .. }: &Context) -> Description {
        let (label, happened) = match self {
            Self::PowerLoss { torn: Some(true) } => {
                ("torn power loss".to_owned(), "lost power in the middle of its writes".to_owned())
            }
            Self::FillDisk { .. } => ("full".to_owned(), "became full".to_owned()),
            Self::CorruptFile { how, .. } => {
                let (label, happened) = match how.unwrap_or_default() {
                    Damage::FlipBit => ("flipped bit", "had a bit flipped in a file"),
                    Damage::Truncate => ("truncated file", "had a file cut short"),
                    Damage::OlderCopy => ("older file", "had a file replaced by an older copy"),
                };
                (label.to_owned(), happened.to_owned())
            }
            Self::PowerLoss { .. } => ("power loss".to_owned(), "lost power".to_owned()),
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
            Verb::PowerLoss => [None, Some(true)]
                .into_iter()
                .flat_map(|torn| sampler.aimed(&[One, Several], Self::PowerLoss { torn }))
                .collect(),
            Verb::FillDisk => sampler.aimed(&[One, Several], Self::FillDisk { file: None }),
            Verb::CorruptFile => {
                let how = sampler.pick(&[None, Some(Damage::Truncate), Some(Damage::OlderCopy)]);
                vec![("any".into(), Self::CorruptFile { file: None, how })]
            }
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

/// Compiles the `file` of a step. An absolute pattern must match a whole path, and any other the end of one.
pub fn file_pattern(file: &str) -> Result<GlobMatcher, String> {
    let example = "write a pattern such as \"*.wal\" or \"/var/lib/thing/state\"";
    if file.is_empty() || file.split('/').any(|part| part == "..") {
        return Err(format!("only the node's own files can be named; {example}"));
    }
    let whole =
        if file.starts_with('/') { file.to_owned() } else { format!("**/{}", file.trim_start_matches("./")) };
    let glob = GlobBuilder::new(&whole).literal_separator(true).build();
    Ok(glob.map_err(|error| format!("{}; {example}", error.kind()))?.compile_matcher())
}

impl DiskHeal {
    pub fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        let sentence = match self {
            Self::RestoreSyncs => format!("Syncs on {nodes} worked again."),
            Self::FreeSpace => format!("The disk of {nodes} had room again."),
            Self::RepairFiles => {
                format!("The corruption on {nodes} was repaired, if it had stopped the node.")
            }
        };
        Description {
            f: "disk",
            summary: format!("heal the disk of {nodes}"),
            sentence,
            ..Description::default()
        }
    }
}
