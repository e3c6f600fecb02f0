//! The invitation algorithm (Garcia-Molina, 1982): it allows several leaders, whose groups merge.
//!
//! Every node starts as the leader of a group of one, and so does a member that misses its leader. A leader invites
//! every node outside its group. When two leaders meet, the one with the smaller group joins the other, and tells its
//! members to move too: that way the fewest nodes move.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::election::{Election, ElectionState};
use crate::specimen::contract::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// A leader with this many members invites a node outside its group.
    Invite { members: usize },
    /// A leader sends this to each of its members.
    Heartbeat,
    /// Accepts an invitation, and answers each heartbeat.
    Join,
    /// The sender does not lead any more, and has joined this node.
    Move(NodeId),
}

#[derive(Default)]
pub struct Invitation {
    /// A leader's members, each with when it last answered.
    members: BTreeMap<NodeId, Duration>,
}

impl Invitation {
    fn join(&mut self, state: &mut ElectionState<Message>, leader: NodeId) {
        state.send_all(std::mem::take(&mut self.members).into_keys(), Message::Move(leader));
        state.follow(leader);
        state.send(leader, Message::Join);
    }
}

impl Election for Invitation {
    type Message = Message;

    fn start(&mut self, state: &mut ElectionState<Message>) {
        state.lead();
    }

    fn on_message(&mut self, state: &mut ElectionState<Message>, from: NodeId, message: Message) {
        let (own_id, is_from_leader) = (state.roster.own_id, state.leader() == Some(from));
        match message {
            Message::Invite { .. } | Message::Heartbeat if is_from_leader => self.join(state, from),
            Message::Invite { members }
                if state.leads() && (members, from) > (self.members.len(), own_id) =>
            {
                self.join(state, from)
            }
            Message::Join if state.leads() => _ = self.members.insert(from, state.now),
            Message::Join => {
                state.leader().into_iter().for_each(|leader| state.send(from, Message::Move(leader)))
            }
            // Two leaders have joined each other, going by sizes that were out of date.
            Message::Move(leader) if is_from_leader && leader == own_id => state.lead(),
            Message::Move(leader) if is_from_leader => self.join(state, leader),
            // A member leaves invitations to its leader, who gets them too.
            Message::Invite { .. } | Message::Heartbeat | Message::Move(_) => {}
        }
    }

    fn on_timeout(&mut self, state: &mut ElectionState<Message>) {
        state.lead();
        self.members.retain(|_, answered| state.now < *answered + state.timeout());
        let outsiders = state.roster.peers().filter(|peer| !self.members.contains_key(peer));
        state.send_all(outsiders, Message::Invite { members: self.members.len() });
        state.send_all(self.members.keys().copied(), Message::Heartbeat);
        state.schedule_heartbeat();
    }
}
