//! Faults that freeze, throttle, end and restart processes. Each reaches the `process` that it names with its descendants, or
//! else all of a node's processes.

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
use crate::model::text::excerpt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(EnumIter))]
pub enum ProcessFault {
    /// Freezes the targets' processes, as a long garbage collection or a suspended machine does.
    Pause {
        /// Limits the step to this `[process.NAME]` and its descendants.
        process: Option<String>,
    },
    /// Kills the targets' processes with SIGKILL. Their files stay as they are, synced or not.
    Crash {
        /// Limits the step to this `[process.NAME]` and its descendants.
        process: Option<String>,
    },
    /// Asks the targets' processes to exit, with SIGTERM or their image's `STOPSIGNAL`.
    Stop {
        /// Limits the step to this `[process.NAME]` and its descendants.
        process: Option<String>,
        /// How long to wait before killing what is left. The default is 5 failovers.
        within: Option<Length>,
    },
    /// Kills the targets' processes and starts them again. With `gap` or `order`, the nodes start one at a time.
    Restart {
        /// Limits the step to this `[process.NAME]` and its descendants.
        process: Option<String>,
        /// The time between two nodes' starts. With `rolling`, it is how long each node stays down.
        gap: Option<Length>,
        /// Whether the nodes start in random order, or in the order of the targets.
        order: Option<RestartOrder>,
        /// Whether each node in turn is stopped and started, and the cluster settles before the next.
        rolling: Option<bool>,
    },
    /// Lets the targets run for only a share of every 100 ms.
    ThrottleCpu {
        /// For how much of the time the node runs, as in share = 0.1
        share: f64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum RestartOrder {
    Random,
    Listed,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ProcessHeal {
    Resume {
        process: Option<String>,
    },
    /// Starts the processes that are not running.
    Restart {
        process: Option<String>,
    },
    RestoreCpu,
}

impl Family for ProcessFault {
    type Heal = ProcessHeal;

    fn kind(&self) -> FaultKind {
        match self {
            Self::Pause { .. } => FaultKind::Pause,
            Self::Crash { .. } | Self::Stop { .. } | Self::Restart { .. } => FaultKind::Crash,
            Self::ThrottleCpu { .. } => FaultKind::SlowCpu,
        }
    }

    fn impact(&self) -> Impact {
        match self {
            Self::Pause { process } => Impact::Paused(process.clone()),
            Self::Crash { process } | Self::Stop { process, .. } | Self::Restart { process, .. } => {
                Impact::Down(process.clone())
            }
            Self::ThrottleCpu { .. } => Impact::Degraded,
        }
    }

    fn heal(&self) -> Option<ProcessHeal> {
        Some(match self {
            Self::Pause { process } => ProcessHeal::Resume { process: process.clone() },
            Self::Crash { process } | Self::Stop { process, .. } | Self::Restart { process, .. } => {
                ProcessHeal::Restart { process: process.clone() }
            }
            Self::ThrottleCpu { .. } => ProcessHeal::RestoreCpu,
        })
    }

    fn needs(&self, _: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        match self {
            Self::Pause { process }
            | Self::Crash { process }
            | Self::Stop { process, .. }
            | Self::Restart { process, .. } => Ok(Vec::from_iter(process.as_deref().map(Need::Process))),
            Self::ThrottleCpu { share: 0.01..=0.99 } => Ok(Vec::new()),
            Self::ThrottleCpu { share } => Err(InvalidOption {
                key: "share",
                message: format!(
                    "a share is from 0.01 to 0.99, as in 0.1 for a tenth of the time; {share} is not"
                ),
            }),
        }
    }

    fn describe(&self, context: &Context) -> Description {
        match self {
            Self::Pause { process } => describe(context, process, "pause", "paused", "paused"),
            Self::Crash { process } | Self::Restart { process, .. } => {
                describe(context, process, "crash", "killed", "killed")
            }
            Self::Stop { process, .. } => describe(context, process, "stop", "stopped", "asked to end"),
            Self::ThrottleCpu { share } => {
                let share = format!("{:.0}%", share * 100.0);
                let participle = format!("throttled to {share} of the time");
                describe(context, &None, "throttle", &format!("CPU at {share}"), &participle)
            }
        }
    }

    fn samples(verb: Verb, sampler: &mut Sampler) -> Vec<(Targets, Self)> {
        match verb {
            Verb::Pause => sampler.aimed(&[One, Several], Self::Pause { process: None }),
            Verb::Crash => sampler.aimed(&[One, Several], Self::Crash { process: None }),
            Verb::Stop => sampler.aimed(&[One], Self::Stop { process: None, within: None }),
            Verb::Restart => {
                let restart = |gap| Self::Restart { process: None, gap, order: None, rolling: None };
                let rolling = (sampler.targets(Several), restart(Some(sampler.short_time())));
                [sampler.aimed(&[One, Several], restart(None)), vec![rolling]].concat()
            }
            Verb::ThrottleCpu => {
                let share = sampler.pick(&[0.02, 0.1, 0.3]);
                sampler.aimed(&[One, Several], Self::ThrottleCpu { share })
            }
        }
    }
}

impl ProcessHeal {
    /// Whether this heal also does what `other` would. A heal of a whole node covers each of its processes.
    pub fn covers(&self, other: &Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Resume { process: None }, Self::Resume { .. })
                    | (Self::Restart { process: None }, Self::Restart { .. })
            )
    }

    pub fn describe(&self, context: &Context) -> Description {
        match self {
            Self::Resume { process } => describe(context, process, "resume", "", "resumed"),
            Self::Restart { process } => describe(context, process, "restart", "", "started again"),
            Self::RestoreCpu => describe(context, &None, "unthrottle", "", "no longer throttled"),
        }
    }
}

fn describe(
    context: &Context,
    process: &Option<String>,
    f: &'static str,
    label: &str,
    participle: &str,
) -> Description {
    let Context { nodes, was, .. } = context;
    let (label, summary, sentence) = match process.as_ref().map(|name| excerpt(name, 40)) {
        None => (label.to_owned(), format!("{f} {nodes}"), format!("{nodes} {was} {participle}.")),
        Some(name) => (
            format!("{name} {label}"),
            format!("{f} `{name}` on {nodes}"),
            format!("The process `{name}` on {nodes} was {participle}."),
        ),
    };
    Description { f, fields: json!({"process": process}), label, summary, sentence }
}
