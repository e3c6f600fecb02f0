//! A fault of any family, and a heal of any family.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::{EnumDiscriminants, EnumIter, IntoEnumIterator};

use super::call::{CallFault, CallHeal};
use super::clock::{ClockFault, ClockHeal};
use super::command::{CommandFault, CommandHeal};
use super::disk::{DiskFault, DiskHeal};
use super::family::{Context, Description, Family, Impact, InvalidOption, Need};
use super::kind::{Device, FaultKind};
use super::load::{LoadFault, LoadHeal};
use super::machine::{MachineFault, MachineHeal};
use super::membership::MembershipFault;
use super::network::{NetworkFault, NetworkHeal};
use super::options::Targets;
use super::process::{ProcessFault, ProcessHeal};
use super::sampler::Sampler;

/// A verb of a plan with its options. It does not say which nodes it is aimed at. See [`Family`] for its methods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, EnumDiscriminants)]
#[serde(untagged)]
#[strum_discriminants(name(FaultFamily), derive(EnumIter))]
pub enum Fault {
    Network(NetworkFault),
    Process(ProcessFault),
    Clock(ClockFault),
    Disk(DiskFault),
    Command(CommandFault),
    Machine(MachineFault),
    Membership(MembershipFault),
    Call(CallFault),
    Load(LoadFault),
}

/// A way to end faults. A full heal goes in this order, so that a process restarts with its clock, disk and links sound.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Heal {
    Clock(ClockHeal),
    Disk(DiskHeal),
    Call(CallHeal),
    Load(LoadHeal),
    Machine(MachineHeal),
    Network(NetworkHeal),
    Process(ProcessHeal),
    Command(CommandHeal),
}

/// Evaluates an expression with the family's own value of a [`Fault`].
macro_rules! of_family {
    ($value:expr, $inner:ident => $expression:expr) => {
        match $value {
            Self::Network($inner) => $expression,
            Self::Process($inner) => $expression,
            Self::Clock($inner) => $expression,
            Self::Disk($inner) => $expression,
            Self::Command($inner) => $expression,
            Self::Machine($inner) => $expression,
            Self::Membership($inner) => $expression,
            Self::Call($inner) => $expression,
            Self::Load($inner) => $expression,
        }
    };
}

impl Fault {
    pub fn kind(&self) -> FaultKind {
        of_family!(self, fault => fault.kind())
    }

    /// What the nodes must be given for it before their programs start.
    pub fn devices(&self) -> &'static [Device] {
        if let Self::Call(fault) = self { fault.devices() } else { self.kind().devices() }
    }

    pub fn impact(&self) -> Impact {
        of_family!(self, fault => fault.impact())
    }

    pub fn heal(&self) -> Option<Heal> {
        match self {
            Self::Network(fault) => fault.heal().map(Heal::Network),
            Self::Process(fault) => fault.heal().map(Heal::Process),
            Self::Clock(fault) => fault.heal().map(Heal::Clock),
            Self::Disk(fault) => fault.heal().map(Heal::Disk),
            Self::Command(fault) => fault.heal().map(Heal::Command),
            Self::Machine(fault) => fault.heal().map(Heal::Machine),
            Self::Call(fault) => fault.heal().map(Heal::Call),
            Self::Load(fault) => fault.heal().map(Heal::Load),
            Self::Membership(fault) => fault.heal().map(|never| match never {}),
        }
    }

    pub fn needs(&self, failover: Duration) -> Result<Vec<Need<'_>>, InvalidOption> {
        of_family!(self, fault => fault.needs(failover))
    }

    pub fn peers(&self) -> Option<&Targets> {
        of_family!(self, fault => fault.peers())
    }

    pub(super) fn describe(&self, context: &Context) -> Description {
        of_family!(self, fault => fault.describe(context))
    }

    /// Draws the samples of every verb of every family.
    pub fn samples(sampler: &mut Sampler) -> Vec<(Targets, Self)> {
        fn of<F: Family<Discriminant: IntoEnumIterator>>(
            wrap: fn(F) -> Fault,
            sampler: &mut Sampler,
        ) -> Vec<(Targets, Fault)> {
            let samples = F::Discriminant::iter().flat_map(|verb| F::samples(verb, sampler));
            samples.map(|(targets, fault)| (targets, wrap(fault))).collect()
        }
        let of_family = |family| match family {
            FaultFamily::Network => of(Self::Network, sampler),
            FaultFamily::Process => of(Self::Process, sampler),
            FaultFamily::Clock => of(Self::Clock, sampler),
            FaultFamily::Disk => of(Self::Disk, sampler),
            FaultFamily::Command => of(Self::Command, sampler),
            FaultFamily::Machine => of(Self::Machine, sampler),
            FaultFamily::Call => of(Self::Call, sampler),
            FaultFamily::Load => of(Self::Load, sampler),
            FaultFamily::Membership => of(Self::Membership, sampler),
        };
        FaultFamily::iter().flat_map(of_family).collect()
    }
}

impl Heal {
    pub const LINKS: Self = Self::Network(NetworkHeal::RestoreLinks);

    /// Starts every process of a node that is not running.
    pub const RESTART: Self = Self::Process(ProcessHeal::Restart { process: None });

    /// Whether this heal ends a fault on the nodes that it reaches.
    pub fn ends(&self, fault: &Fault) -> bool {
        match (self, fault.heal()) {
            (Self::Process(heal), Some(Self::Process(needed))) => heal.covers(&needed),
            (heal, needed) => Some(heal) == needed.as_ref(),
        }
    }

    pub(super) fn describe(&self, context: &Context) -> Description {
        match self {
            Self::Clock(heal) => heal.describe(context),
            Self::Disk(heal) => heal.describe(context),
            Self::Call(heal) => heal.describe(context),
            Self::Load(heal) => heal.describe(context),
            Self::Machine(heal) => heal.describe(context),
            Self::Network(heal) => heal.describe(context),
            Self::Process(heal) => heal.describe(context),
            Self::Command(heal) => heal.describe(context),
        }
    }
}
