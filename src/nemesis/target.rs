//! Whom a step is aimed at. Pure: the leader and the randomness are arguments.

use std::collections::BTreeMap;

use rand::Rng;
use rand::seq::SliceRandom;

use crate::model::Node;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Role(Role),
    Node(Node),
    /// The nodes that an earlier step of the round gave this name.
    Named(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Follower,
    Followers,
    Any,
    All,
    Minority,
    MinorityWithLeader,
    Majority,
}

impl Role {
    pub const NAMES: [(&str, Self); 8] = [
        ("leader", Self::Leader),
        ("follower", Self::Follower),
        ("followers", Self::Followers),
        ("any", Self::Any),
        ("all", Self::All),
        ("minority", Self::Minority),
        ("minority-with-leader", Self::MinorityWithLeader),
        ("majority", Self::Majority),
    ];

    /// The smallest cluster in which somebody holds this role.
    pub fn fewest_nodes(self) -> usize {
        match self {
            Self::Leader | Self::Any | Self::All | Self::Majority => 1,
            Self::Follower | Self::Followers => 2,
            Self::Minority | Self::MinorityWithLeader => 3,
        }
    }

    fn needs_leader(self) -> bool {
        matches!(self, Self::Leader | Self::Follower | Self::Followers | Self::MinorityWithLeader)
    }
}

impl Target {
    pub fn needs_leader(&self) -> bool {
        matches!(self, Self::Role(role) if role.needs_leader())
    }
}

/// The cluster at the moment of a step.
pub struct Scene<'a> {
    pub candidates: &'a [Node],
    pub leader: Option<&'a Node>,
    pub named: &'a BTreeMap<String, Vec<Node>>,
}

impl Scene<'_> {
    /// The nodes that some targets stand for, without repeats.
    pub fn resolve(&self, targets: &[Target], random: &mut impl Rng) -> Vec<Node> {
        let mut nodes = Vec::new();
        for target in targets {
            match target {
                Target::Node(node) => nodes.push(node.clone()),
                Target::Named(name) => nodes.extend(self.named.get(name).into_iter().flatten().cloned()),
                Target::Role(role) => nodes.extend(self.holders(*role, random)),
            }
        }
        nodes.sort();
        nodes.dedup();
        nodes
    }

    fn holders(&self, role: Role, random: &mut impl Rng) -> Vec<Node> {
        let mut nodes = self.candidates.to_vec();
        nodes.shuffle(random);
        if role.needs_leader() {
            let Some(place) = nodes.iter().position(|node| Some(node) == self.leader) else {
                return Vec::new();
            };
            nodes.swap(0, place);
        }
        let count = nodes.len();
        let (skip, take) = match role {
            Role::Leader | Role::Any => (0, 1),
            Role::Follower => (1, 1),
            Role::Followers => (1, count),
            Role::All => (0, count),
            Role::Minority | Role::MinorityWithLeader => (0, (count - 1) / 2),
            Role::Majority => (0, count / 2 + 1),
        };
        nodes.into_iter().skip(skip).take(take).collect()
    }
}
