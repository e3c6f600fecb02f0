//! The kinds of fault.

use clap::ValueEnum;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A kind of fault, as a workload's `tolerates` names it.
#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    ValueEnum,
    strum::Display,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum FaultKind {
    Network,
    Pause,
    Crash,
    ClockJump,
    ClockDrift,
    PowerLoss,
    DiskStall,
    DiskErrors,
    Wipe,
    Command,
}

impl FaultKind {
    /// What a workload tolerates unless it says otherwise.
    pub const DEFAULT: [Self; 4] = [Self::Network, Self::Pause, Self::Crash, Self::ClockJump];

    /// Whether the nodes need clocks of their own for it.
    pub fn needs_clocks(self) -> bool {
        self.device() == Some(Device::Clock)
    }

    /// Whether the agents must see the nodes' syncs for it.
    pub fn needs_syncs(self) -> bool {
        self.device() == Some(Device::Disk)
    }

    fn device(self) -> Option<Device> {
        match self {
            Self::ClockJump | Self::ClockDrift => Some(Device::Clock),
            Self::PowerLoss | Self::DiskStall | Self::DiskErrors => Some(Device::Disk),
            Self::Network | Self::Pause | Self::Crash | Self::Wipe | Self::Command => None,
        }
    }
}

#[derive(PartialEq)]
enum Device {
    Clock,
    Disk,
}
