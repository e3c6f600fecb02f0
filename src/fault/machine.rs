//! Faults of a node as a machine: its boots, its address, its lookups of names, and the version of its programs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{EnumDiscriminants, EnumIter};

use super::family::{Context, Description, Family, Impact, InvalidOption, Need};
use super::kind::FaultKind;
use super::options::{Length, Targets};
use super::sampler::Aim::{One, Several};
use super::sampler::Sampler;
use crate::model::duration;

/// Each verb but `fail-dns` takes the node down and starts it again, after `down` if it has that.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(EnumIter))]
pub enum MachineFault {
    /// Cuts the targets' power and boots them again, with empty temporary directories and a new monotonic clock.
    Reboot {
        /// How long the nodes stay down. By default they start again at once.
        down: Option<Length>,
    },
    /// Cuts the targets' power, and starts them again under the same names with other IP addresses.
    ChangeAddress {
        /// How long the nodes stay down. By default they start again at once.
        down: Option<Length>,
    },
    /// Disturbs the targets' DNS lookups.
    FailDns {
        /// Whether lookups fail, get no answer, or keep getting the present answers. Without `delay`, the default is to
        /// fail.
        how: Option<DnsFailure>,
        /// How long each lookup takes. Without `how`, it then succeeds.
        delay: Option<Length>,
    },
    /// Stops the targets, and starts them in the version that `[upgrade]` describes.
    Upgrade {
        /// Whether the nodes take turns, and the cluster settles after each.
        rolling: Option<bool>,
    },
    /// Stops the targets, and starts them in the version that they had before `upgrade`.
    Rollback {
        /// Whether the nodes take turns, and the cluster settles after each.
        rolling: Option<bool>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum DnsFailure {
    Fail,
    Hang,
    /// The answers stay as they were when the fault began.
    Stale,
}

impl DnsFailure {
    /// What becomes of the lookups under a step with these options, once its delay is over.
    pub fn of_step(how: Option<Self>, delay: Option<Length>) -> Option<Self> {
        how.or(delay.is_none().then_some(Self::Fail))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MachineHeal {
    RestoreDns,
}

impl Family for MachineFault {
    type Heal = MachineHeal;

    fn kind(&self) -> FaultKind {
        match self {
            Self::Reboot { .. } => FaultKind::Reboot,
            Self::ChangeAddress { .. } => FaultKind::AddressChange,
            Self::FailDns { .. } => FaultKind::Dns,
            Self::Upgrade { .. } => FaultKind::Upgrade,
            Self::Rollback { .. } => FaultKind::Rollback,
        }
    }

    fn impact(&self) -> Impact {
        if self.heal().is_some() { Impact::Degraded } else { Impact::Altered }
    }

    fn heal(&self) -> Option<MachineHeal> {
        matches!(self, Self::FailDns { .. }).then_some(MachineHeal::RestoreDns)
    }

    fn needs(&self, failover: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        let invalid = |message: &str| Err(InvalidOption { key: "delay", message: message.to_owned() });
        match self {
            Self::FailDns { how: Some(DnsFailure::Hang), delay: Some(_) } => {
                invalid("a lookup that hangs is never answered; leave out `delay` or `how`")
            }
            Self::FailDns { delay: Some(delay), .. } if delay.duration(failover).is_zero() => {
                invalid("a delay of zero changes nothing; write one like `2s`")
            }
            Self::Reboot { .. } | Self::FailDns { .. } => Ok(Vec::new()),
            Self::ChangeAddress { .. } => Ok(vec![Need::SpareAddresses]),
            Self::Upgrade { .. } | Self::Rollback { .. } => Ok(vec![Need::Upgrade]),
        }
    }

    fn describe(&self, Context { nodes, was, failover, .. }: &Context) -> Description {
        let (f, label, happened) = match self {
            Self::Reboot { .. } => ("reboot", "rebooted", format!("{was} rebooted")),
            Self::ChangeAddress { .. } => ("change-address", "new address", "got another address".to_owned()),
            Self::Upgrade { .. } => ("upgrade", "upgraded", format!("{was} upgraded")),
            Self::Rollback { .. } => ("rollback", "rolled back", format!("{was} rolled back")),
            Self::FailDns { how, delay } => {
                let (label, happened) = match DnsFailure::of_step(*how, *delay) {
                    Some(DnsFailure::Fail) => ("DNS fails", "began to get errors from DNS"),
                    Some(DnsFailure::Hang) => ("DNS hangs", "stopped getting answers from DNS"),
                    Some(DnsFailure::Stale) => ("DNS is stale", "began to get old answers from DNS"),
                    None => ("DNS is slow", "began to get late answers from DNS"),
                };
                let after = delay
                    .map(|delay| format!(", each after {}", duration::rounded(delay.duration(*failover))));
                ("fail-dns", label, format!("{happened}{}", after.unwrap_or_default()))
            }
        };
        Description {
            f,
            label: label.to_owned(),
            summary: format!("{nodes}: {label}"),
            sentence: format!("{nodes} {happened}."),
            ..Description::default()
        }
    }

    fn samples(verb: Verb, sampler: &mut Sampler) -> Vec<(Targets, Self)> {
        let mut down = || Some(sampler.long_time()).filter(|_| sampler.pick(&[false, true]));
        let fault = match verb {
            Verb::Reboot => Self::Reboot { down: down() },
            Verb::ChangeAddress => Self::ChangeAddress { down: down() },
            Verb::FailDns => {
                let delay = Some(sampler.long_time());
                let (how, delay) = sampler.pick(&[
                    (None, None),
                    (None, delay),
                    (Some(DnsFailure::Hang), None),
                    (Some(DnsFailure::Stale), None),
                ]);
                Self::FailDns { how, delay }
            }
            Verb::Upgrade => Self::Upgrade { rolling: None },
            Verb::Rollback => Self::Rollback { rolling: None },
        };
        sampler.aimed(&[One, Several], fault)
    }
}

impl MachineHeal {
    pub fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        Description {
            f: "heal-dns",
            summary: format!("heal the DNS of {nodes}"),
            sentence: format!("DNS worked again for {nodes}."),
            ..Description::default()
        }
    }
}
