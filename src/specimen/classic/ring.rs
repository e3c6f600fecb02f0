//! The ring algorithm: a token goes round and collects the nodes that are alive, and the highest of them leads.
//!
//! A node that misses the leader sends a token to its successor, the next by number. Each adds itself and passes it on,
//! and skips a successor that does not confirm it. When the token is back at its start, that node announces the highest
//! node on it. A ring that is cut in two closes into two rings, and each elects.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::election::{Election, ElectionState};
use crate::specimen::contract::NodeId;

/// Identifies a token by the node that started it, and that node's count of its tokens.
type Serial = (NodeId, u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Token {
    serial: Serial,
    #[serde(rename = "living")]
    alive: Vec<NodeId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Token(Token),
    Received(Serial),
    /// Names the leader. From the leader itself it is a heartbeat, and from another node an announcement.
    Leader(NodeId),
}

#[derive(Default)]
pub struct Ring {
    started: u64,
    /// For each node, the latest of its tokens that this node has passed on. A lost confirmation makes a second copy.
    passed: BTreeMap<NodeId, u64>,
    /// The unconfirmed tokens, oldest first, each with its deadline and the node that must confirm it.
    hops: VecDeque<(Duration, NodeId, Token)>,
}

impl Ring {
    /// Passes a token to the node after `previous`.
    fn pass(&mut self, state: &mut ElectionState<Message>, previous: NodeId, token: Token) {
        let next = NodeId(previous.0 % state.roster.size + 1);
        if next == state.roster.own_id {
            return self.on_token(state, token);
        }
        state.send(next, Message::Token(token.clone()));
        self.hops.push_back((state.now + state.reply_timeout(), next, token));
    }

    fn on_token(&mut self, state: &mut ElectionState<Message>, mut token: Token) {
        let (own_id, (start, count)) = (state.roster.own_id, token.serial);
        if !token.alive.contains(&own_id) {
            if self.passed.insert(start, count) != Some(count) {
                token.alive.push(own_id);
                self.pass(state, own_id, token);
            }
        } else if token.serial == (own_id, self.started) && state.leader().is_none() {
            let highest = token.alive.into_iter().fold(own_id, NodeId::max);
            state.send_all(state.roster.peers(), Message::Leader(highest));
            state.recognise(highest);
        }
        // Otherwise another token was quicker, or the node that started this token has died and the token has come
        // round again.
    }
}

impl Election for Ring {
    type Message = Message;

    fn on_message(&mut self, state: &mut ElectionState<Message>, from: NodeId, message: Message) {
        match message {
            Message::Token(token) => {
                state.send(from, Message::Received(token.serial));
                self.on_token(state, token);
            }
            Message::Received(serial) => {
                self.hops.retain(|(_, to, token)| (*to, token.serial) != (from, serial))
            }
            Message::Leader(leader) => state.recognise(leader),
        }
    }

    fn on_timeout(&mut self, state: &mut ElectionState<Message>) {
        let own_id = state.roster.own_id;
        if state.leads() {
            return state.heartbeat(Message::Leader(own_id));
        }
        self.started += 1;
        // The timeout allows for a lap on which every other node is dead.
        state.wait(state.timeout() + state.reply_timeout() * state.roster.size as u32);
        self.pass(state, own_id, Token { serial: (own_id, self.started), alive: vec![own_id] });
    }

    fn alarm(&self) -> Option<Duration> {
        self.hops.front().map(|(due, ..)| *due)
    }

    fn on_alarm(&mut self, state: &mut ElectionState<Message>) {
        if let Some((_, silent, token)) = self.hops.pop_front() {
            self.pass(state, silent, token);
        }
    }
}
