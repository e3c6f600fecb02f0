//! A scenario is a few moves, such as "strike at this moment" and "let only these nodes decide". A corpus saves them.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumIter};

use super::moments::Moment;
use crate::fault::call::{Syscall, When};
use crate::fault::clock::ClockFault;
use crate::fault::disk::DiskFault;
use crate::fault::network::{CutOptions, NetworkFault};
use crate::fault::occurrence::Occurrence;
use crate::fault::process::ProcessFault;
use crate::fault::{Fault, FaultKind};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Move {
    /// Takes some nodes away, until they return.
    Lose(Whom, Blow),
    Strike(Strike),
    /// Leaves as the only quorum these nodes and those that were away. What they alone remember then decides.
    Swap(Whom),
    /// Keeps one class of message from these nodes, until the next delivery. If it is the class with which others
    /// campaign, then only these nodes can win their votes.
    Favour(Whom, Moment),
    /// Brings back all the nodes that are away, or only those that have been away longest.
    Return {
        only_oldest: bool,
    },
    /// Removes a follower from the members, and adds it again.
    Replace,
    /// Delivers the messages that are held, and intercepts no more.
    Deliver,
    /// Waits until a leader has taken a write.
    Progress,
    /// Waits for this many failovers.
    Wait(f64),
    /// Disturbs every link for the rest of the round.
    Noise(Noise),
    /// Makes some clocks wrong for the rest of the round.
    Skew(Whom, ClockFault),
    /// Makes the clients write to some nodes at this rate.
    Load(Whom, f64),
}

/// One noise stands in for many strikes on messages, since it hits some of every class.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Noise {
    /// Each message takes this many failovers, which widens each window between two of them.
    Delay(f64),
    Loss,
    /// Some messages are overtaken, and some arrive twice.
    Disorder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Whom {
    Leader,
    /// The largest minority with the leader, and the largest without.
    LeadersSide,
    SpareFollowers,
    Follower,
    Followers,
    Support,
    SupportLeader,
    Candidates,
    /// The node that the last strike hit.
    Victim,
    /// The node at the other end of the last strike's message.
    Peer,
    /// The nodes that have gone away last.
    Absent,
    /// The nodes that have been away longest.
    LongestAbsent,
}

/// One fault at one moment.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Strike {
    pub moment: Moment,
    pub blow: Blow,
    pub role: Role,
    /// Which occurrence of the moment, from 1 on.
    pub nth: u32,
    /// For a message, whether all later ones of its class are hit too. For a call, whether every node of the role is.
    pub is_repeated: bool,
    /// For a call, whether the blow comes a little later, while the thread is still held.
    pub lingers: bool,
    /// For a message that is held, whether all that its receiver is sent queues up behind it.
    pub blocks: bool,
    /// For a message, the end of it at which the node that has come back last must be.
    #[serde(default)]
    pub returning_end: Option<Role>,
    pub when: When,
    /// How long a message is delayed, in failovers.
    pub delay: f64,
    /// How long the moment is waited for, in failovers.
    pub within: f64,
}

/// The faults of a strike. The first eight hit a node, the next two a call, the next four a message, and the last a connection.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, EnumIter, Serialize, Deserialize,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Blow {
    Crash,
    PowerLoss,
    TornWrite,
    Pause,
    /// Pauses only the process `main`, so that a daemon which it has started runs on.
    PauseMain,
    Isolate,
    Stop,
    /// Stalls every sync, whenever it comes.
    StallDisk,
    Stall,
    Error,
    Hold,
    Delay,
    Drop,
    Duplicate,
    /// Resets the connection of a send or a receive.
    Reset,
}

/// Whom a strike hits: an end of its message, or the node that makes its call or prints its line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Sender,
    Receiver,
    Leader,
    Follower,
    Candidate,
    /// The node that has just come back.
    Returning,
    Support,
}

impl Move {
    pub fn is_tolerated(&self, kinds: &[FaultKind]) -> bool {
        match self {
            Self::Lose(_, blow) => blow.is_tolerated(None, kinds),
            Self::Strike(Strike { blow, moment, .. }) => {
                blow.is_tolerated(Some(&moment.sighting.what), kinds)
            }
            Self::Swap(_) | Self::Favour(..) | Self::Noise(_) => kinds.contains(&FaultKind::Network),
            Self::Skew(_, fault) => kinds.contains(&Fault::Clock(fault.clone()).kind()),
            Self::Replace => kinds.contains(&FaultKind::Membership),
            Self::Return { .. } | Self::Deliver | Self::Progress | Self::Wait(_) | Self::Load(..) => true,
        }
    }
}

impl Blow {
    /// Whether it may be struck at a `moment`, in a workload that tolerates these `kinds` of fault.
    pub fn is_tolerated(self, moment: Option<&Occurrence>, kinds: &[FaultKind]) -> bool {
        let call = if let Some(Occurrence::Call { call, .. }) = moment { Some(*call) } else { None };
        // To stop at a message is to hold it for a moment.
        let can_stop =
            !matches!(moment, Some(Occurrence::Message { .. })) || kinds.contains(&FaultKind::Network);
        can_stop && self.kinds(call).iter().any(|kind| kinds.contains(kind))
    }

    /// The kinds of fault of which a workload must tolerate one. `call` is that of the strike's moment.
    fn kinds(self, call: Option<Syscall>) -> &'static [FaultKind] {
        match (self, call) {
            (Self::Crash | Self::Stop, _) => &[FaultKind::Crash],
            (Self::PowerLoss, _) => &[FaultKind::PowerLoss],
            (Self::TornWrite, _) => &[FaultKind::TornWrites],
            (Self::Pause | Self::PauseMain, _) => &[FaultKind::Pause],
            (Self::StallDisk, _) => &[FaultKind::DiskStall],
            (Self::Stall, Some(Syscall::Sync)) => &[FaultKind::HoldCall, FaultKind::DiskStall],
            (Self::Stall, _) => &[FaultKind::HoldCall],
            (Self::Error, Some(Syscall::Sync)) => &[FaultKind::DiskErrors],
            (Self::Error, _) => &[FaultKind::CallErrors],
            (Self::Isolate | Self::Hold | Self::Delay | Self::Drop | Self::Duplicate | Self::Reset, _) => {
                &[FaultKind::Network]
            }
        }
    }

    pub fn hits_a_message(self) -> bool {
        (Self::Hold..=Self::Duplicate).contains(&self)
    }

    /// The fault of a blow that hits nodes. With `is_side`, they stay linked to each other.
    pub fn on_nodes(self, is_side: bool) -> Option<Fault> {
        Some(match self {
            Self::Crash => Fault::Process(ProcessFault::Crash { process: None }),
            Self::Stop => Fault::Process(ProcessFault::Stop { process: None, within: None }),
            Self::Pause => Fault::Process(ProcessFault::Pause { process: None }),
            Self::PauseMain => Fault::Process(ProcessFault::Pause { process: Some("main".to_owned()) }),
            Self::PowerLoss => Fault::Disk(DiskFault::PowerLoss { torn: None }),
            Self::TornWrite => Fault::Disk(DiskFault::PowerLoss { torn: Some(true) }),
            Self::StallDisk => Fault::Disk(DiskFault::StallDisk { delay: None }),
            Self::Isolate if is_side => Fault::Network(NetworkFault::Partition(CutOptions::default())),
            Self::Isolate => Fault::Network(NetworkFault::Isolate(CutOptions::default())),
            Self::Stall
            | Self::Error
            | Self::Hold
            | Self::Delay
            | Self::Drop
            | Self::Duplicate
            | Self::Reset => {
                return None;
            }
        })
    }
}
