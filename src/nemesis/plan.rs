//! A plan that has been found valid for a workload.

use std::time::Duration;

use super::file::{Event, Healing};
use super::target::Target;
use crate::model::ClockFault;
use crate::workload::FaultKind;

/// The rounds from which a run draws. The nemesis heals after each.
#[derive(Debug)]
pub struct Plan {
    pub rounds: Vec<Round>,
    /// A plan file with just these rounds, which names no other plan.
    pub text: String,
}

impl Plan {
    /// Whether nodes need clocks of their own for it.
    pub fn touches_clocks(&self) -> bool {
        self.rounds
            .iter()
            .flat_map(|round| &round.steps)
            .any(|step| matches!(step, Step::Act { act: Act::Clock(_), .. }))
    }
}

#[derive(Debug)]
pub struct Round {
    pub description: String,
    pub first: bool,
    pub steps: Vec<Step>,
}

#[derive(Debug)]
pub enum Step {
    /// Does something to some nodes, and may give them a name for later steps.
    Act {
        act: Act,
        targets: Vec<Target>,
        name: Option<String>,
    },
    Heal(Healing),
    Await {
        event: Event,
        within: Duration,
    },
    Sleep(Duration),
}

#[derive(Debug, PartialEq)]
pub enum Act {
    /// Cut each from every other node.
    Isolate,
    /// Cut them, as one side, from the rest.
    Partition,
    /// Drop what they send to these, and nothing that comes back.
    Cut {
        to: Vec<Target>,
    },
    Pause,
    Resume,
    Crash,
    /// Start them again: at once, or in random order with a gap between two.
    Restart {
        gap: Option<Duration>,
    },
    Clock(ClockFault),
    /// Write to them on connections that are already open.
    QueueWrites,
}

impl Act {
    pub fn kind(&self) -> Option<FaultKind> {
        match self {
            Self::Isolate | Self::Partition | Self::Cut { .. } => Some(FaultKind::Network),
            Self::Pause => Some(FaultKind::Pause),
            Self::Crash | Self::Restart { .. } => Some(FaultKind::Crash),
            Self::Clock(ClockFault::Step { .. } | ClockFault::Strobe { .. }) => Some(FaultKind::ClockJump),
            Self::Clock(ClockFault::Drift { .. }) => Some(FaultKind::ClockDrift),
            Self::Resume | Self::Clock(ClockFault::Reset) | Self::QueueWrites => None,
        }
    }
}
