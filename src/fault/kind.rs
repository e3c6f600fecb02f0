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
    Reboot,
    TornWrites,
    DiskFull,
    Corruption,
    SlowCpu,
    DropConnections,
    LinkDown,
    Dns,
    AddressChange,
    Membership,
    Upgrade,
    Rollback,
    HoldCall,
    CallErrors,
    Load,
}

impl FaultKind {
    /// What a workload tolerates unless it says otherwise.
    pub const DEFAULT: [Self; 4] = [Self::Network, Self::Pause, Self::Crash, Self::ClockJump];

    /// Whether the nodes need clocks of their own for it.
    pub fn needs_clocks(self) -> bool {
        self.devices().contains(&Device::Clock)
    }

    /// Whether the agents must see the nodes' syncs for it.
    pub fn needs_syncs(self) -> bool {
        self.devices().contains(&Device::Syncs)
    }

    pub fn devices(self) -> &'static [Device] {
        match self {
            Self::ClockJump | Self::ClockDrift | Self::Reboot => &[Device::Clock],
            Self::PowerLoss
            | Self::TornWrites
            | Self::DiskStall
            | Self::DiskErrors
            | Self::HoldCall
            | Self::CallErrors => &[Device::Syncs],
            Self::DiskFull => &[Device::Syncs, Device::Writes],
            Self::Dns | Self::AddressChange => &[Device::Dns],
            Self::Upgrade | Self::Rollback => &[Device::Images],
            Self::Network
            | Self::Pause
            | Self::Crash
            | Self::Wipe
            | Self::Command
            | Self::Corruption
            | Self::SlowCpu
            | Self::DropConnections
            | Self::LinkDown
            | Self::Load
            | Self::Membership => &[],
        }
    }
}

/// What the nodes must be given before their programs start, for some kind of fault. Each has a cost, so a run gets
/// only those that its plan needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Device {
    /// Each node has a clock of its own.
    Clock,
    /// The agents intercept syncs.
    Syncs,
    /// The agents intercept writes too.
    Writes,
    /// The agents also intercept the calls that send and receive.
    Sockets,
    /// The nodes' names are not in `/etc/hosts`, so every lookup goes to the DNS server.
    Dns,
    /// The files of the images between which an upgrade switches are at hand.
    Images,
}
