//! The Bully algorithm (Garcia-Molina, 1982): the highest node that is alive leads.
//!
//! A node that misses its leader asks all nodes of higher rank. If none answers, it announces itself. Each node that
//! answers takes the election over, and asks in turn. All nodes miss the leader at the same moment, so one failure
//! costs about N² messages. And a node that comes back takes leadership from any lower one, so a highest node that keeps
//! crashing causes two elections each time.

use serde::{Deserialize, Serialize};

use super::election::{Election, ElectionState};
use crate::specimen::contract::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// Asks a node of higher rank whether it is alive.
    Election,
    Alive,
    /// The sender leads. This message is repeated as the heartbeat.
    Coordinator,
}

#[derive(Default, PartialEq)]
pub enum Bully {
    /// The node leads or follows.
    #[default]
    Settled,
    Asking,
    /// A higher node has answered, and should soon announce itself.
    Outranked,
}

// These methods accept any message type that includes Bully's, so that another algorithm can fall back on them.
impl Bully {
    pub fn hold_election<M: Clone + From<Message>>(&mut self, state: &mut ElectionState<M>) {
        let own_id = state.roster.own_id;
        if own_id.0 == state.roster.size {
            return self.win(state);
        }
        *self = Self::Asking;
        state.send_all(state.roster.peers().filter(|&peer| peer > own_id), Message::Election);
        state.wait(state.reply_timeout());
    }

    pub fn win<M: Clone>(&mut self, state: &mut ElectionState<M>) {
        *self = Self::Settled;
        state.lead();
    }

    pub fn receive<M: Clone + From<Message>>(
        &mut self,
        state: &mut ElectionState<M>,
        from: NodeId,
        message: Message,
    ) {
        let is_idle = *self == Self::Settled && !state.leads();
        match message {
            Message::Election if state.leads() => state.send(from, Message::Coordinator),
            Message::Election => {
                state.send(from, Message::Alive);
                if is_idle {
                    self.hold_election(state);
                }
            }
            Message::Alive if *self == Self::Asking => {
                *self = Self::Outranked;
                state.wait(state.timeout());
            }
            Message::Coordinator if from > state.roster.own_id => {
                *self = Self::Settled;
                state.follow(from);
            }
            // A higher node takes leadership from a lower one, which gives the algorithm its name.
            Message::Coordinator if is_idle => self.hold_election(state),
            Message::Alive | Message::Coordinator => {}
        }
    }

    /// Handles a timeout while waiting for a heartbeat, an answer or an announcement.
    pub fn give_up_waiting<M: Clone + From<Message>>(&mut self, state: &mut ElectionState<M>) {
        match self {
            Self::Asking => self.win(state),
            Self::Settled | Self::Outranked => self.hold_election(state),
        }
    }
}

impl Election for Bully {
    type Message = Message;

    fn start(&mut self, state: &mut ElectionState<Message>) {
        self.hold_election(state);
    }

    fn on_message(&mut self, state: &mut ElectionState<Message>, from: NodeId, message: Message) {
        self.receive(state, from, message);
    }

    fn on_timeout(&mut self, state: &mut ElectionState<Message>) {
        if state.leads() { state.heartbeat(Message::Coordinator) } else { self.give_up_waiting(state) }
    }
}
