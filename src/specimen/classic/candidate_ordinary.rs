//! Candidate/ordinary (Murshed and Allen, 2012): only the highest nodes can lead, and only the others elect.
//!
//! An ordinary node that misses the leader asks the candidates, and announces the highest that answers. First it
//! waits for a delay of its own, δ. If the delays differ by more than an election takes, one node does the work
//! for all. With equal delays they all do it at once.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use super::office::{Election, Office};
use crate::specimen::contract::{NodeId, Roster};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// From an ordinary node to the candidates: who is there?
    Election,
    Alive,
    /// An ordinary node's announcement, or from the leader itself, the heartbeat.
    Leader(NodeId),
}

pub struct CandidateOrdinary {
    /// The nodes up to this one are ordinary.
    last_ordinary: usize,
    /// Its δ, unless it is a candidate.
    delay: Option<Duration>,
    phase: Phase,
}

enum Phase {
    Settled,
    Delaying,
    Asking { highest: Option<NodeId> },
}

impl CandidateOrdinary {
    /// Zero candidates stands for half of the nodes. The highest ordinary node has no delay, and each below it `delta` more.
    pub fn new(Roster { own, size }: Roster, candidates: usize, delta: Duration) -> Result<Self> {
        let candidates = if candidates == 0 { size.div_ceil(2) } else { candidates };
        ensure!(
            candidates < size,
            "{candidates} candidates among {size} leave no ordinary node to elect one: lower --candidates, or add nodes"
        );
        let last_ordinary = size - candidates;
        let delay = last_ordinary.checked_sub(own.0).map(|above| delta * above as u32);
        Ok(Self { last_ordinary, delay, phase: Phase::Settled })
    }
}

impl Election for CandidateOrdinary {
    type Message = Message;

    fn on_message(&mut self, office: &mut Office<Message>, from: NodeId, message: Message) {
        match (message, &mut self.phase) {
            (Message::Election, _) => office.send(from, Message::Alive),
            (Message::Alive, Phase::Asking { highest }) => *highest = Some(from).max(*highest),
            (Message::Alive, _) => {}
            (Message::Leader(leader), _) => {
                self.phase = Phase::Settled;
                office.recognise(leader);
            }
        }
    }

    fn on_timeout(&mut self, office: &mut Office<Message>) {
        if office.leads() {
            return office.heartbeat(Message::Leader(office.roster.own));
        }
        // A candidate can only wait to be picked.
        let Some(delay) = self.delay else { return office.wait(office.patience()) };
        self.phase = match self.phase {
            Phase::Settled | Phase::Asking { highest: None } => {
                office.wait(delay);
                Phase::Delaying
            }
            Phase::Delaying => {
                office.send_all((self.last_ordinary + 1..=office.roster.size).map(NodeId), Message::Election);
                office.wait(office.reply_time());
                Phase::Asking { highest: None }
            }
            Phase::Asking { highest: Some(leader) } => {
                office.send_all(office.roster.peers(), Message::Leader(leader));
                office.follow(leader);
                Phase::Settled
            }
        };
    }
}
