//! Candidate/ordinary (Murshed and Allen, 2012): only the highest nodes can lead, and only the others elect.
//!
//! An ordinary node that misses the leader asks the candidates, and announces the highest that answers. First it
//! waits for a delay of its own, δ. If the delays differ by more than an election takes, one node does the work
//! for all. With equal delays they all do it at once.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::election::{Election, ElectionState};
use crate::specimen::contract::{NodeId, Roster};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// An ordinary node asks a candidate whether it is alive.
    Election,
    Alive,
    /// Names the leader. From an ordinary node it is an announcement, and from the leader a heartbeat.
    Leader(NodeId),
}

pub struct CandidateOrdinary {
    /// The nodes up to this one are ordinary.
    last_ordinary: usize,
    /// The node's δ, or `None` for a candidate.
    delay: Option<Duration>,
    phase: Phase,
}

enum Phase {
    Settled,
    Delaying,
    Asking { highest: Option<NodeId> },
}

impl CandidateOrdinary {
    /// Zero `candidates` means half of the nodes. The highest ordinary node has no delay, and each lower one `delta`
    /// more.
    pub fn new(Roster { own_id, size }: Roster, candidates: usize, delta: Duration) -> Result<Self> {
        let candidates = if candidates == 0 { size.div_ceil(2) } else { candidates };
        ensure!(
            candidates < size,
            "{candidates} candidates among {size} leave no ordinary node to elect one: lower --candidates, or add nodes"
        );
        let last_ordinary = size - candidates;
        let delay = last_ordinary.checked_sub(own_id.0).map(|above| delta * above as u32);
        Ok(Self { last_ordinary, delay, phase: Phase::Settled })
    }
}

impl Election for CandidateOrdinary {
    type Message = Message;

    fn on_message(&mut self, state: &mut ElectionState<Message>, from: NodeId, message: Message) {
        match (message, &mut self.phase) {
            (Message::Election, _) => state.send(from, Message::Alive),
            (Message::Alive, Phase::Asking { highest }) => *highest = Some(from).max(*highest),
            (Message::Alive, _) => {}
            (Message::Leader(leader), _) => {
                self.phase = Phase::Settled;
                state.recognise(leader);
            }
        }
    }

    fn on_timeout(&mut self, state: &mut ElectionState<Message>) {
        if state.leads() {
            return state.heartbeat(Message::Leader(state.roster.own_id));
        }
        // A candidate can only wait to be picked.
        let Some(delay) = self.delay else { return state.wait(state.timeout()) };
        self.phase = match self.phase {
            Phase::Settled | Phase::Asking { highest: None } => {
                state.wait(delay);
                Phase::Delaying
            }
            Phase::Delaying => {
                state.send_all((self.last_ordinary + 1..=state.roster.size).map(NodeId), Message::Election);
                state.wait(state.reply_timeout());
                Phase::Asking { highest: None }
            }
            Phase::Asking { highest: Some(leader) } => {
                state.send_all(state.roster.peers(), Message::Leader(leader));
                state.follow(leader);
                Phase::Settled
            }
        };
    }
}
