//! A plan that has been found valid for a workload.

use std::collections::BTreeSet;
use std::time::Duration;

use regex::Regex;

use super::schedule;
use super::target::Target;
use crate::fault::network::Effect;
use crate::fault::{ClockChange, FaultKind};

/// The rounds from which a run draws. The nemesis heals after each.
#[derive(Debug)]
pub struct Plan {
    pub rounds: Vec<Round>,
    /// A plan file with just these rounds, which names no other plan.
    pub text: String,
    /// The kinds of fault that the file has and `rounds` lack.
    pub omissions: Vec<Omission>,
    /// Whether its kinds of fault come from the default `tolerates`, or from a built-in workload's. The run then does
    /// without one that cannot be had. Otherwise the user has asked for each, and each must land.
    pub is_flexible: bool,
}

/// A kind of fault that a run does not test.
#[derive(Clone, Debug)]
pub struct Omission {
    pub kind: FaultKind,
    pub why: String,
    /// If so, the run cannot pass.
    pub is_asked_for: bool,
}

impl Plan {
    pub fn kinds(&self) -> BTreeSet<FaultKind> {
        self.rounds.iter().flat_map(Round::kinds).collect()
    }

    /// Whether nodes need clocks of their own for it.
    pub fn touches_clocks(&self) -> bool {
        self.acts().any(|act| matches!(act, Act::Clock(_)))
    }

    /// Whether the agents must see the nodes' syncs for it.
    pub fn touches_syncs(&self) -> bool {
        self.kinds().into_iter().any(FaultKind::needs_syncs)
    }

    /// The places in `rounds` of those that a seed plays, in order and without end.
    pub fn order(&self, seed: u64) -> impl Iterator<Item = usize> {
        schedule::rounds(self, seed)
            .filter_map(|round| self.rounds.iter().position(|own| std::ptr::eq(own, round)))
    }

    fn acts(&self) -> impl Iterator<Item = &Act> {
        self.rounds.iter().flat_map(Round::acts)
    }
}

#[derive(Debug)]
pub struct Round {
    pub description: String,
    pub first: bool,
    pub always: bool,
    pub steps: Vec<Step>,
}

impl Round {
    pub fn kinds(&self) -> impl Iterator<Item = FaultKind> {
        self.acts().filter_map(Act::kind)
    }

    /// Whether it aims by the leader of whichever group's turn it is.
    pub fn is_for_any_group(&self) -> bool {
        let targets = self.steps.iter().flat_map(|step| match step {
            Step::Act { act, targets, .. } => [&targets[..], act.counterparts()].concat(),
            _ => Vec::new(),
        });
        matches!(targets.into_iter().find(Target::needs_leader), Some(Target::Role(_)))
    }

    fn acts(&self) -> impl Iterator<Item = &Act> {
        self.steps.iter().filter_map(|step| if let Step::Act { act, .. } = step { Some(act) } else { None })
    }
}

#[derive(Debug)]
pub enum Step {
    /// Does something to some nodes. Later steps may use `name` for those nodes, and to heal just this.
    Act {
        act: Act,
        targets: Vec<Target>,
        name: Option<String>,
    },
    Heal(Healing),
    /// `name` is for the node at which the event happens.
    Await {
        event: Event,
        within: Duration,
        name: Option<String>,
    },
    Sleep(Duration),
}

#[derive(Debug)]
pub enum Act {
    Network(NetworkFault),
    /// On one of the node's processes, or else on all.
    Process(ProcessFault, Option<String>),
    Clock(ClockChange),
    Disk(DiskFault),
    Command(Command),
    /// Write to them on connections that are already open.
    QueueWrites,
}

impl Act {
    /// Whom it is aimed at besides the step's own targets.
    pub fn counterparts(&self) -> &[Target] {
        match self {
            Self::Network(NetworkFault { shape: Shape::Cut { to, .. }, .. })
            | Self::Command(Command { to: Some(to), .. }) => to,
            _ => &[],
        }
    }

    pub fn kind(&self) -> Option<FaultKind> {
        match self {
            Self::Network(_) => Some(FaultKind::Network),
            Self::Process(ProcessFault::Resume, _) | Self::Clock(ClockChange::Reset) | Self::QueueWrites => {
                None
            }
            Self::Process(ProcessFault::Pause, _) => Some(FaultKind::Pause),
            Self::Process(..) => Some(FaultKind::Crash),
            Self::Clock(ClockChange::Step { .. } | ClockChange::Strobe { .. }) => Some(FaultKind::ClockJump),
            Self::Clock(ClockChange::Drift { .. }) => Some(FaultKind::ClockDrift),
            Self::Disk(DiskFault::PowerLoss) => Some(FaultKind::PowerLoss),
            Self::Disk(DiskFault::Stall { .. }) => Some(FaultKind::DiskStall),
            Self::Disk(DiskFault::Errors) => Some(FaultKind::DiskErrors),
            Self::Disk(DiskFault::Wipe) => Some(FaultKind::Wipe),
            Self::Command(_) => Some(FaultKind::Command),
        }
    }
}

#[derive(Debug)]
pub struct NetworkFault {
    pub shape: Shape,
    /// None stand for all traffic.
    pub ports: Vec<u16>,
    pub effect: Effect,
}

/// Which links of a step's targets are meant.
#[derive(Debug)]
pub enum Shape {
    /// Those between each and every other node.
    Isolate,
    /// Those between them, as one side, and the rest.
    Partition,
    /// Those from them to these, but for a random few, and perhaps back.
    Cut { to: Vec<Target>, both: bool, spare: usize },
    /// Those between two random halves of the rest.
    Bridge,
    /// Among them, all but those to the nearest that make a majority.
    Ring,
    /// Among them, all but those to the neighbours in a line.
    Chain,
    /// Those between them and the clients.
    Clients,
}

#[derive(Clone, Copy, Debug)]
pub enum ProcessFault {
    Pause,
    Resume,
    Crash,
    /// Ask them to end, and kill what is left after a time.
    Stop {
        within: Duration,
    },
    /// Start them again: at once, or one by one with a gap, in random order unless that of the list is meant.
    Restart {
        gap: Option<Duration>,
        is_listed: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    /// Crash them, and take away what was not synced.
    PowerLoss,
    /// Each sync takes this long, or else hangs until the heal.
    Stall { delay: Option<Duration> },
    /// Syncs fail.
    Errors,
    /// Crash them, and leave only what was installed.
    Wipe,
}

/// One of the workload's commands, drawn from `choices`.
#[derive(Debug)]
pub struct Command {
    pub choices: Vec<String>,
    pub to: Option<Vec<Target>>,
    /// Whether the plan goes on only once it has ended.
    pub waits: bool,
}

/// What a `heal` step mends.
#[derive(Clone, Debug)]
pub enum Healing {
    Network,
    /// Everything among a random quorum and the support nodes, and nothing else.
    Quorum,
    All,
    /// What the steps of this name did.
    Named(String),
}

/// What an `await` step waits for.
#[derive(Debug)]
pub enum Event {
    Sight(Sight),
    Log { on: Vec<Target>, pattern: Regex },
    Packet { from: Vec<Target>, to: Vec<Target>, ports: Vec<u16> },
}

/// An event that the probes show.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// Any node claims to lead.
    Leader,
    /// Another node than the last leader has begun a reign.
    NewLeader,
    /// That node has also accepted a write, if the workload has writes.
    WriteByNewLeader,
    /// Any node that leads has accepted a write that was sent after the wait began.
    Write,
    /// A node reports a higher epoch than any had when the last fault began.
    NewEpoch,
    /// One node claims, and all the others say no.
    Converged,
}
