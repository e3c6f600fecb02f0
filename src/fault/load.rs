//! Changes of the rate at which the clients write.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::{EnumDiscriminants, EnumIter};

use super::family::{Context, Description, Family, Impact, InvalidOption, Need};
use super::kind::FaultKind;
use super::options::Targets;
use super::sampler::{Aim, Sampler};

const MAX_RATE: f64 = 20.0;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema, EnumDiscriminants)]
#[serde(rename_all = "kebab-case")]
#[strum_discriminants(name(Verb), derive(EnumIter))]
pub enum LoadFault {
    /// Changes how often the clients write to the targets.
    Writes {
        /// How many times as often as usual, as in rate = 5, or rate = 0 for no writes
        rate: f64,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum LoadHeal {
    UsualRate,
}

impl Family for LoadFault {
    type Heal = LoadHeal;

    fn kind(&self) -> FaultKind {
        FaultKind::Load
    }

    fn impact(&self) -> Impact {
        Impact::Load
    }

    fn heal(&self) -> Option<LoadHeal> {
        Some(LoadHeal::UsualRate)
    }

    fn needs(&self, _: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        match self {
            Self::Writes { rate: 0.0..=MAX_RATE } => Ok(vec![Need::Writes]),
            Self::Writes { rate } => Err(InvalidOption {
                key: "rate",
                message: format!("a rate is from 0 to {MAX_RATE}; {rate} is not"),
            }),
        }
    }

    fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        let (label, sentence) = match self {
            Self::Writes { rate: 0.0 } => {
                ("no writes".to_owned(), format!("The clients stopped writing to {nodes}."))
            }
            Self::Writes { rate } => (
                format!("writes x{rate}"),
                format!("The clients began to write {rate} times as often to {nodes}."),
            ),
        };
        let summary = format!("{nodes}: {label}");
        Description { f: "load", fields: json!({"what": label}), summary, sentence, label }
    }

    fn samples(Verb::Writes: Verb, sampler: &mut Sampler) -> Vec<(Targets, Self)> {
        let rate = sampler.pick(&[0.0, 0.0, 5.0]);
        sampler.aimed(&[Aim::OneOrSeveral], Self::Writes { rate })
    }
}

impl LoadHeal {
    pub fn describe(&self, Context { nodes, .. }: &Context) -> Description {
        Description {
            f: "load",
            summary: format!("usual writes to {nodes}"),
            sentence: format!("The clients wrote to {nodes} as usual again."),
            ..Description::default()
        }
    }
}
