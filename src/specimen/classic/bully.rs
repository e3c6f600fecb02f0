//! The Bully algorithm (Garcia-Molina, 1982): the highest node that is alive leads.
//!
//! A node that misses its leader asks all of higher rank. If none answers, it announces itself. Each that does
//! answer takes the election over, and asks in turn. All nodes miss the leader at the same moment, so one failure
//! costs about N² messages. And a node that comes back takes the lead from any lower one, so a highest node that
//! keeps crashing causes two elections each time.

use serde::{Deserialize, Serialize};

use super::office::{Election, Office};
use crate::specimen::contract::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// To all of higher rank: is anybody there?
    Election,
    Alive,
    /// The sender leads. It is repeated as the heartbeat.
    Coordinator,
}

#[derive(Default, PartialEq)]
pub enum Bully {
    /// It leads or follows.
    #[default]
    Settled,
    Asking,
    /// A higher node has answered, and should soon announce itself.
    Outranked,
}

// These take any office whose messages include Bully's, so that another algorithm can fall back on them.
impl Bully {
    pub fn hold_election<M: Clone + From<Message>>(&mut self, office: &mut Office<M>) {
        let own = office.roster.own;
        if own.0 == office.roster.size {
            return self.win(office);
        }
        *self = Self::Asking;
        office.send_all(office.roster.peers().filter(|&peer| peer > own), Message::Election);
        office.wait(office.reply_time());
    }

    pub fn win<M: Clone>(&mut self, office: &mut Office<M>) {
        *self = Self::Settled;
        office.lead();
    }

    pub fn receive<M: Clone + From<Message>>(
        &mut self,
        office: &mut Office<M>,
        from: NodeId,
        message: Message,
    ) {
        let is_idle = *self == Self::Settled && !office.leads();
        match message {
            Message::Election if office.leads() => office.send(from, Message::Coordinator),
            Message::Election => {
                office.send(from, Message::Alive);
                if is_idle {
                    self.hold_election(office);
                }
            }
            Message::Alive if *self == Self::Asking => {
                *self = Self::Outranked;
                office.wait(office.patience());
            }
            Message::Coordinator if from > office.roster.own => {
                *self = Self::Settled;
                office.follow(from);
            }
            // This is the bullying.
            Message::Coordinator if is_idle => self.hold_election(office),
            Message::Alive | Message::Coordinator => {}
        }
    }

    /// Nothing came of the wait for a heartbeat, an answer or an announcement.
    pub fn give_up_waiting<M: Clone + From<Message>>(&mut self, office: &mut Office<M>) {
        match self {
            Self::Asking => self.win(office),
            Self::Settled | Self::Outranked => self.hold_election(office),
        }
    }
}

impl Election for Bully {
    type Message = Message;

    fn start(&mut self, office: &mut Office<Message>) {
        self.hold_election(office);
    }

    fn on_message(&mut self, office: &mut Office<Message>, from: NodeId, message: Message) {
        self.receive(office, from, message);
    }

    fn on_timeout(&mut self, office: &mut Office<Message>) {
        if office.leads() { office.heartbeat(Message::Coordinator) } else { self.give_up_waiting(office) }
    }
}
