//! Next-in-line failover: Bully, with a short cut.
//!
//! The leader's heartbeat names its successors. A node that misses the leader asks them, one at a time, to take
//! over, and the first that is alive does so with no election. That costs about N messages. If all on the list
//! are gone, the node falls back on Bully.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::bully::{self, Bully};
use super::office::{Election, Office};
use crate::specimen::contract::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// The sender leads, and these follow it in this order.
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
    /// How many successors it names when it leads.
    successors: usize,
    /// Those of its leader that it has not yet tried.
    line: VecDeque<NodeId>,
    bully: Bully,
}

impl NextInLine {
    pub fn new(successors: usize) -> Self {
        Self { successors, line: VecDeque::new(), bully: Bully::default() }
    }
}

impl Election for NextInLine {
    type Message = Message;

    fn start(&mut self, office: &mut Office<Message>) {
        self.bully.hold_election(office);
    }

    fn on_message(&mut self, office: &mut Office<Message>, from: NodeId, message: Message) {
        match message {
            Message::Heartbeat { successors } => {
                self.bully.receive(office, from, bully::Message::Coordinator);
                if office.leader() == Some(from) {
                    self.line = successors.into();
                }
            }
            Message::TakeOver if office.leads() => {}
            Message::TakeOver => self.bully.win(office),
            Message::Bully(message) => self.bully.receive(office, from, message),
        }
    }

    fn on_timeout(&mut self, office: &mut Office<Message>) {
        let own = office.roster.own;
        if office.leads() {
            // Whoever outranks a leader is dead, or about to depose it.
            let successors =
                office.roster.peers().rev().filter(|&peer| peer < own).take(self.successors).collect();
            return office.heartbeat(Message::Heartbeat { successors });
        }
        match self.line.pop_front().filter(|_| self.bully == Bully::Settled) {
            Some(next) if next == own => self.bully.win(office),
            Some(next) => {
                office.send(next, Message::TakeOver);
                office.wait(office.reply_time());
            }
            None => self.bully.give_up_waiting(office),
        }
    }
}
