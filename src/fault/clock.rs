//! Faults of a node's clock, and what a process then reads on it.

use std::fmt;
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
#[strum_discriminants(name(Verb), derive(EnumIter), allow(clippy::enum_variant_names))]
#[expect(clippy::enum_variant_names, reason = "the variants are the verbs of a plan")]
pub enum ClockFault {
    /// Makes the targets' wall clocks jump forward or back.
    StepClock {
        /// How far, as in by = "-30s"
        by: Offset,
    },
    /// Runs the targets' wall and monotonic clocks at a multiple of true time.
    DriftClock {
        /// How fast, as in rate = 0.5
        rate: f64,
    },
    /// Makes the targets' wall clocks jump back and forth until the heal.
    StrobeClock {
        /// How far, as in by = "30s"
        by: Offset,
        /// How often, as in every = "100ms"
        every: Length,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClockHeal {
    Reset,
}

impl ClockFault {
    /// What the node's agent does to the clock.
    pub fn change(&self, failover: Duration) -> ClockChange {
        let nanos = |length: Length| i64::try_from(length.duration(failover).as_nanos()).unwrap_or(i64::MAX);
        let signed = |by: Offset| if by.is_back { -nanos(by.length) } else { nanos(by.length) };
        match *self {
            Self::StepClock { by } => ClockChange::Step { by_ns: signed(by) },
            Self::DriftClock { rate } => ClockChange::Drift { rate },
            Self::StrobeClock { by, every } => {
                ClockChange::Strobe { by_ns: signed(by), every_ns: nanos(every) }
            }
        }
    }
}

impl Family for ClockFault {
    type Heal = ClockHeal;

    fn kind(&self) -> FaultKind {
        match self {
            Self::StepClock { .. } | Self::StrobeClock { .. } => FaultKind::ClockJump,
            Self::DriftClock { .. } => FaultKind::ClockDrift,
        }
    }

    fn impact(&self) -> Impact {
        match self {
            Self::StepClock { .. } | Self::StrobeClock { .. } => Impact::WallClock,
            Self::DriftClock { .. } => Impact::ClockRate,
        }
    }

    fn heal(&self) -> Option<ClockHeal> {
        Some(ClockHeal::Reset)
    }

    fn needs(&self, failover: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        let invalid = |key, message: &str| Err(InvalidOption { key, message: message.to_owned() });
        match *self {
            Self::DriftClock { rate: 0.001..=1000.0 } => Ok(Vec::new()),
            Self::DriftClock { rate } => invalid(
                "rate",
                &format!("a clock's rate is from 0.001 to 1000, where 1 is true time; {rate} is not"),
            ),
            Self::StrobeClock { every, .. } if every.duration(failover) < Duration::from_millis(1) => {
                invalid("every", "a strobe jumps at most once a millisecond; write `1ms` or more")
            }
            Self::StepClock { by } | Self::StrobeClock { by, .. } => match by.length.duration(failover) {
                Duration::ZERO => invalid("by", "a step of zero changes nothing; write one like `-30s`"),
                length => Ok(vec![Need::ClockStep(length)]),
            },
        }
    }

    fn describe(&self, context: &Context) -> Description {
        let change = self.change(context.failover);
        describe(context, change, &format!("made to {change}"))
    }

    fn samples(verb: Verb, sampler: &mut Sampler) -> Vec<(Targets, Self)> {
        match verb {
            Verb::StepClock => {
                let by = Offset { is_back: sampler.pick(&[false, true]), length: Length::Failovers(100.0) };
                sampler.aimed(&[One, Several], Self::StepClock { by })
            }
            Verb::DriftClock => {
                let rate = sampler.pick(&[0.02, 0.5, 2.0, 10.0]);
                sampler.aimed(&[Several], Self::DriftClock { rate })
            }
            Verb::StrobeClock => Vec::new(),
        }
    }
}

impl ClockHeal {
    pub fn describe(&self, context: &Context) -> Description {
        describe(context, ClockChange::Reset, "put right")
    }
}

fn describe(Context { nodes, .. }: &Context, change: ClockChange, participle: &str) -> Description {
    Description {
        f: "clock",
        fields: json!({"clock": change}),
        label: format!("clock: {change}"),
        summary: format!("clock of {nodes}: {change}"),
        sentence: format!("The time on {nodes} was {participle}."),
    }
}

/// How far a clock jumps: `-30s`, `+2years` or `100 failovers`.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Offset {
    pub is_back: bool,
    pub length: Length,
}

impl TryFrom<String> for Offset {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let unsigned = text.trim().trim_start_matches(['-', '+']).trim();
        let length = match humantime::parse_duration(unsigned) {
            // `1M` is a month, which is seldom what is meant.
            Ok(time) if !unsigned.ends_with('M') => Length::Time(time),
            Err(humantime::DurationError::NumberOverflow) => Length::Time(Duration::MAX),
            _ => unsigned.parse()?,
        };
        Ok(Self { is_back: text.trim().starts_with('-'), length })
    }
}

impl From<Offset> for String {
    fn from(offset: Offset) -> Self {
        format!("{}{}", if offset.is_back { "-" } else { "" }, offset.length)
    }
}

/// What an agent can do to its node's clock.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum ClockChange {
    /// The wall clock jumps.
    Step { by_ns: i64 },
    /// The wall and monotonic clocks run at this multiple of true time.
    Drift { rate: f64 },
    /// The wall clock jumps there and back, again and again.
    Strobe { by_ns: i64, every_ns: i64 },
    /// The wall clock is right again, and both run true.
    Reset,
}

impl fmt::Display for ClockChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let length = |nanos: i64| duration::rounded(Duration::from_nanos(nanos.unsigned_abs()));
        let jump = |by: i64| format!("{} {}", if by < 0 { "back" } else { "forward" }, length(by));
        match *self {
            Self::Step { by_ns } => write!(f, "step {}", jump(by_ns)),
            Self::Drift { rate } => write!(f, "run at rate {rate}"),
            Self::Strobe { by_ns, every_ns } => {
                write!(f, "strobe {} every {}", jump(by_ns), length(every_ns))
            }
            Self::Reset => write!(f, "reset"),
        }
    }
}

/// A node's clock, as a process of that node read it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ClockReading {
    /// The wall clock, since 1970.
    pub wall_ns: i64,
    /// How far that was ahead of true time.
    pub offset_ns: i64,
    /// How fast the monotonic clock ran, as a multiple of true time.
    pub rate: f64,
}
