//! The invitation algorithm (Garcia-Molina, 1982): several leaders are by design, and their groups merge.
//!
//! Every node starts as the leader of a group of one, and so does a member that misses its leader. A leader invites
//! all who are not in its group. When two leaders meet, the one with the smaller group joins the other, and tells
//! its members to move too: that way the fewest have to.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::office::{Election, Office};
use crate::specimen::contract::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// From a leader with so many members, to the nodes outside its group.
    Invite { members: usize },
    /// From a leader to its members.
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
    fn join(&mut self, office: &mut Office<Message>, leader: NodeId) {
        office.send_all(std::mem::take(&mut self.members).into_keys(), Message::Move(leader));
        office.follow(leader);
        office.send(leader, Message::Join);
    }
}

impl Election for Invitation {
    type Message = Message;

    fn start(&mut self, office: &mut Office<Message>) {
        office.lead();
    }

    fn on_message(&mut self, office: &mut Office<Message>, from: NodeId, message: Message) {
        let (own, is_from_leader) = (office.roster.own, office.leader() == Some(from));
        match message {
            Message::Invite { .. } | Message::Heartbeat if is_from_leader => self.join(office, from),
            Message::Invite { members } if office.leads() && (members, from) > (self.members.len(), own) => {
                self.join(office, from)
            }
            Message::Join if office.leads() => _ = self.members.insert(from, office.now),
            Message::Join => {
                office.leader().into_iter().for_each(|leader| office.send(from, Message::Move(leader)))
            }
            // Two leaders have joined each other, going by sizes that were out of date.
            Message::Move(leader) if is_from_leader && leader == own => office.lead(),
            Message::Move(leader) if is_from_leader => self.join(office, leader),
            // A member leaves invitations to its leader, who gets them too.
            Message::Invite { .. } | Message::Heartbeat | Message::Move(_) => {}
        }
    }

    fn on_timeout(&mut self, office: &mut Office<Message>) {
        office.lead();
        self.members.retain(|_, answered| office.now < *answered + office.patience());
        let outsiders = office.roster.peers().filter(|peer| !self.members.contains_key(peer));
        office.send_all(outsiders, Message::Invite { members: self.members.len() });
        office.send_all(self.members.keys().copied(), Message::Heartbeat);
        office.rest();
    }
}
