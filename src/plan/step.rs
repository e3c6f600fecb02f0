//! One step of a plan.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::fault::network::NetworkFault;
use crate::fault::{Device, Fault, Length, Ports, Targets};
use crate::model::{OwnKind, Property};

const RECEIVER: &str = "receiver:";
const OUTSIDE: &str = "outside:";

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub action: StepAction,
    /// There are none for `heal`, `await`, `sleep` and `expect`.
    pub targets: Targets,
    /// Later steps of the round may use this name for the step's nodes, and to heal this step alone.
    pub name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum StepAction {
    Fault(Fault),
    Control(Control),
}

/// The verbs that inject no fault. An option with the name of its verb holds the verb's own value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Control {
    /// Lets the paused processes of the targets run again.
    Resume {
        /// Limits the step to this `[process.NAME]` and its descendants.
        process: Option<String>,
    },
    /// Corrects the targets' wall clocks, and sets their rate back to 1.
    ResetClock {},
    /// Sends writes to the targets on connections that are already open, so that a paused node finds them on waking.
    QueueWrites {},
    /// Ends faults.
    Heal {
        /// "network" heals every link, "all" ends every fault, "quorum" ends those of a random quorum and the support
        /// nodes, and the `name` of a step ends that step alone.
        heal: String,
    },
    /// Waits for an event.
    Await(Await),
    /// Lets time pass while the faults stay in force.
    Sleep { sleep: Length },
    /// Waits for an expression over the nodes' replies to be true. The step needs a `name`, and is checked as the
    /// property `expect:NAME`.
    Expect {
        /// The expression sees `reply.NODE`, `replies` and `leaders`.
        expect: String,
        /// How long it may stay false. The default is 10 failovers.
        within: Option<Length>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Await {
    #[serde(rename = "await")]
    pub event: AwaitEvent,
    /// How long to wait at most. The default is 10 failovers, or 3 more than `elects-within` if that is longer.
    pub within: Option<Length>,
    /// For a log line, the nodes that may print it.
    pub on: Option<Targets>,
    /// For a log line, the regular expression that finds it.
    pub matching: Option<String>,
    /// For a packet, the nodes that may send it.
    pub from: Option<Targets>,
    /// For a packet, the nodes that may receive it.
    pub to: Option<Targets>,
    /// For a packet, the ports that it may come from or go to.
    pub ports: Option<Ports>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum AwaitEvent {
    /// Any node claims to lead.
    #[default]
    Leader,
    /// A node other than the leader that the round last targeted begins to lead.
    NewLeader,
    /// A new leader has acknowledged a write or, if the workload has work and no writes, finished a job.
    WriteByNewLeader,
    /// Any node that leads has accepted a write that was sent after the wait began.
    Write,
    /// A node reports a higher epoch than any had when the last fault began.
    NewEpoch,
    /// One node claims to lead, and all the others say that they do not.
    Converged,
    /// A node begins a job, or is inside a long one.
    Job,
    /// A node prints a line that `matching` finds.
    Log,
    /// A TCP or UDP packet with a payload is delivered.
    Packet,
}

/// What a `heal` step ends.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HealScope<'a> {
    Network,
    /// Every fault among a random quorum and the support nodes, and no other.
    Quorum,
    All,
    /// What the steps of this name did.
    Named(&'a str),
}

impl<'a> HealScope<'a> {
    pub const WORDS: [(&'static str, Self); 3] =
        [("network", Self::Network), ("quorum", Self::Quorum), ("all", Self::All)];

    pub fn of(word: &'a str) -> Self {
        Self::WORDS
            .into_iter()
            .find(|(known, _)| *known == word)
            .map_or(Self::Named(word), |(_, scope)| scope)
    }
}

impl Step {
    pub fn heal(scope: &str) -> Self {
        Control::Heal { heal: scope.to_owned() }.into()
    }

    pub fn wait_for(event: AwaitEvent, within: Option<Length>) -> Self {
        Control::Await(Await { event, within, ..Await::default() }).into()
    }

    pub fn fault(&self) -> Option<&Fault> {
        if let StepAction::Fault(fault) = &self.action { Some(fault) } else { None }
    }

    /// The name for the receiver of the first message that this step intercepts.
    pub fn receiver_name(&self) -> Option<String> {
        let intercepts = matches!(self.fault(), Some(Fault::Network(NetworkFault::Intercept(_))));
        self.name.as_ref().filter(|_| intercepts).map(|name| format!("{RECEIVER}{name}"))
    }

    /// The name for the candidates that are not on the side which this step partitions off.
    pub fn outside_name(&self) -> Option<String> {
        let partitions = matches!(self.fault(), Some(Fault::Network(NetworkFault::Partition(_))));
        self.name.as_ref().filter(|_| partitions).map(|name| format!("{OUTSIDE}{name}"))
    }

    /// What the nodes must be given for it before their programs start.
    pub fn devices(&self) -> &'static [Device] {
        self.fault().map_or(&[], Fault::devices)
    }

    pub fn is_derived_name(name: &str) -> bool {
        name.starts_with(RECEIVER) || name.starts_with(OUTSIDE)
    }

    /// Whether it lets time pass until something happens.
    pub fn waits(&self) -> bool {
        matches!(self.action, StepAction::Control(Control::Await(_) | Control::Sleep { .. }))
            || matches!(self.fault(), Some(Fault::Call(_) | Fault::Network(NetworkFault::Intercept(_))))
    }

    pub fn awaits_job(&self) -> bool {
        matches!(&self.action, StepAction::Control(Control::Await(wait)) if wait.event == AwaitEvent::Job)
    }

    /// The property that an `expect` step checks.
    pub fn expectation(&self) -> Option<Property> {
        let is_expect = matches!(self.action, StepAction::Control(Control::Expect { .. }));
        self.name.as_ref().filter(|_| is_expect).map(|name| Property::own(OwnKind::Expect, name))
    }

    /// The targets among which the nodes that get the step's name are found.
    pub fn named_targets(&self) -> Targets {
        match &self.action {
            StepAction::Control(Control::Await(Await { on, from, .. })) => {
                on.clone().or(from.clone()).unwrap_or("all".into())
            }
            StepAction::Control(_) | StepAction::Fault(_) => self.targets.clone(),
        }
    }

    /// Every word by which the step refers to nodes or to an earlier step. `receiver:NAME` and `outside:NAME` refer to `NAME`.
    pub fn references(&self) -> impl Iterator<Item = &str> {
        let (lists, healed) = match &self.action {
            StepAction::Fault(fault) => (vec![fault.peers()], None),
            StepAction::Control(Control::Await(Await { on, from, to, .. })) => {
                (vec![on.as_ref(), from.as_ref(), to.as_ref()], None)
            }
            StepAction::Control(Control::Heal { heal }) => (Vec::new(), Some(heal)),
            StepAction::Control(
                Control::Resume { .. }
                | Control::ResetClock {}
                | Control::QueueWrites {}
                | Control::Sleep { .. }
                | Control::Expect { .. },
            ) => (Vec::new(), None),
        };
        [&self.targets]
            .into_iter()
            .chain(lists.into_iter().flatten())
            .flat_map(|targets| &targets.0)
            .chain(healed)
            .map(|word| word.strip_prefix(RECEIVER).or(word.strip_prefix(OUTSIDE)).unwrap_or(word))
    }
}

/// A step with no targets and no name.
impl From<Control> for Step {
    fn from(control: Control) -> Self {
        Self { action: StepAction::Control(control), targets: Targets::default(), name: None }
    }
}
