//! Next-in-line failover: Bully, with a short cut.
//!
//! The leader's heartbeat names its successors. A node that misses the leader asks them, one at a time, to take over,
//! and the first that is alive does so with no election. That costs about N messages. If every successor is down, the
//! node falls back on Bully.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::bully::{self, Bully};
use super::election::{Election, ElectionState};
use crate::specimen::contract::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// The sender leads, and names its successors in order.
    Heartbeat {
        successors: Vec<NodeId>,
    },
    TakeOver,
    Bully(bully::Message),
}

impl From<bully::Message> for Message {
    fn from(message: bully::Message) -> Self {
        Self::Bully(message)
    }
}

pub struct NextInLine {
    /// How many successors this node names when it leads.
    successors: usize,
    /// The leader's successors that this node has not yet asked.
    untried: VecDeque<NodeId>,
    bully: Bully,
}

impl NextInLine {
    pub fn new(successors: usize) -> Self {
        Self { successors, untried: VecDeque::new(), bully: Bully::default() }
    }
}

impl Election for NextInLine {
    type Message = Message;

    fn start(&mut self, state: &mut ElectionState<Message>) {
        self.bully.hold_election(state);
    }

    fn on_message(&mut self, state: &mut ElectionState<Message>, from: NodeId, message: Message) {
        match message {
            Message::Heartbeat { successors } => {
                self.bully.receive(state, from, bully::Message::Coordinator);
                if state.leader() == Some(from) {
                    self.untried = successors.into();
                }
            }
            Message::TakeOver if state.leads() => {}
            Message::TakeOver => self.bully.win(state),
            Message::Bully(message) => self.bully.receive(state, from, message),
        }
    }

    fn on_timeout(&mut self, state: &mut ElectionState<Message>) {
        let own_id = state.roster.own_id;
        if state.leads() {
            // Whoever outranks a leader is dead, or about to depose it.
            let successors =
                state.roster.peers().rev().filter(|&peer| peer < own_id).take(self.successors).collect();
            return state.heartbeat(Message::Heartbeat { successors });
        }
        match self.untried.pop_front().filter(|_| self.bully == Bully::Settled) {
            Some(next) if next == own_id => self.bully.win(state),
            Some(next) => {
                state.send(next, Message::TakeOver);
                state.wait(state.reply_timeout());
            }
            None => self.bully.give_up_waiting(state),
        }
    }
}
