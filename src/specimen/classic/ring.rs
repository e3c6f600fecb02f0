//! The ring algorithm: a token goes round and collects the living, and the highest of them leads.
//!
//! A node that misses the leader sends a token to its successor, the next by number. Each adds itself and passes it
//! on, and skips a successor that does not confirm it. When the token is back at its start, that node announces
//! the highest on it. A ring that is cut in two closes into two rings, and each elects.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::office::{Election, Office};
use crate::specimen::contract::NodeId;

/// Names a token: where it started, and that node's count of its tokens.
type Serial = (NodeId, u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    serial: Serial,
    living: Vec<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Token(Token),
    Received(Serial),
    /// The announcement, or from the leader itself, the heartbeat.
    Leader(NodeId),
}

#[derive(Default)]
pub struct Ring {
    started: u64,
    /// The latest token of each node that it has passed on. A lost confirmation makes a second copy.
    passed: BTreeMap<NodeId, u64>,
    /// The tokens that are not yet confirmed: until when, and by whom. The oldest is first.
    hops: VecDeque<(Duration, NodeId, Token)>,
}

impl Ring {
    /// Passes a token to the node after `previous`.
    fn pass(&mut self, office: &mut Office<Message>, previous: NodeId, token: Token) {
        let next = NodeId(previous.0 % office.roster.size + 1);
        if next == office.roster.own {
            return self.on_token(office, token);
        }
        office.send(next, Message::Token(token.clone()));
        self.hops.push_back((office.now + office.reply_time(), next, token));
    }

    fn on_token(&mut self, office: &mut Office<Message>, mut token: Token) {
        let (own, (start, count)) = (office.roster.own, token.serial);
        if !token.living.contains(&own) {
            if self.passed.insert(start, count) != Some(count) {
                token.living.push(own);
                self.pass(office, own, token);
            }
        } else if token.serial == (own, self.started) && office.leader().is_none() {
            let highest = token.living.into_iter().fold(own, NodeId::max);
            office.send_all(office.roster.peers(), Message::Leader(highest));
            office.recognise(highest);
        }
        // Otherwise another token was quicker, or this one's start has died and it has come round again.
    }
}

impl Election for Ring {
    type Message = Message;

    fn on_message(&mut self, office: &mut Office<Message>, from: NodeId, message: Message) {
        match message {
            Message::Token(token) => {
                office.send(from, Message::Received(token.serial));
                self.on_token(office, token);
            }
            Message::Received(serial) => {
                self.hops.retain(|(_, to, token)| (*to, token.serial) != (from, serial))
            }
            Message::Leader(leader) => office.recognise(leader),
        }
    }

    fn on_timeout(&mut self, office: &mut Office<Message>) {
        let own = office.roster.own;
        if office.leads() {
            return office.heartbeat(Message::Leader(own));
        }
        self.started += 1;
        // Long enough for a lap on which every other node is dead.
        office.wait(office.patience() + office.reply_time() * office.roster.size as u32);
        self.pass(office, own, Token { serial: (own, self.started), living: vec![own] });
    }

    fn alarm(&self) -> Option<Duration> {
        self.hops.front().map(|(due, ..)| *due)
    }

    fn on_alarm(&mut self, office: &mut Office<Message>) {
        if let Some((_, silent, token)) = self.hops.pop_front() {
            self.pass(office, silent, token);
        }
    }
}
