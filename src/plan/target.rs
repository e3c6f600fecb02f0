//! Whom a step is aimed at. Pure: who leads and the randomness are arguments.

use std::collections::{BTreeMap, BTreeSet};

use rand::Rng;
use rand::seq::{IteratorRandom, SliceRandom};
use strum::{Display, EnumIter, IntoEnumIterator};

use crate::model::{Node, text};
use crate::workload::Workload;

const NO_ZONES: &str = r#"all nodes are in one zone; give the workload zones = ["a", "b", "c"]"#;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Role(Role),
    /// The leader of the group with this index. The rest of the round resolves its roles in that group.
    LeaderOf(usize),
    Node(Node),
    /// The nodes of a pool or a zone.
    Pool(Vec<Node>),
    /// The leader among these nodes of a support pool, by the pool's own probe.
    PoolLeader(Vec<Node>),
    /// The nodes that an earlier step of the round gave this name.
    Named(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display, EnumIter)]
#[strum(serialize_all = "kebab-case")]
pub enum Role {
    Leader,
    /// The last node to have led before the one that led last.
    OldLeader,
    /// A node that does not lead, and reports an epoch in which nobody has led.
    Candidate,
    Follower,
    Followers,
    /// Every node but the leader, support nodes too.
    Others,
    Any,
    All,
    Minority,
    MinorityWithLeader,
    MinorityWithoutLeader,
    Majority,
    Candidates,
    Support,
    /// The leader of one of the support pools that have a probe.
    #[strum(serialize = "leader:support")]
    SupportLeader,
    /// The candidates that are no members.
    Removed,
    /// Every node in the leader's zone.
    #[strum(serialize = "zone:leader")]
    LeadersZone,
    /// Every node in a random zone.
    #[strum(serialize = "zone:any")]
    AnyZone,
}

impl Role {
    /// The fewest candidates with which somebody can hold this role.
    fn fewest_candidates(self) -> usize {
        match self {
            Self::Leader
            | Self::Any
            | Self::All
            | Self::Majority
            | Self::Candidates
            | Self::Support
            | Self::SupportLeader
            | Self::Removed
            | Self::LeadersZone
            | Self::AnyZone => 1,
            Self::OldLeader | Self::Candidate | Self::Follower | Self::Followers | Self::Others => 2,
            Self::Minority | Self::MinorityWithLeader | Self::MinorityWithoutLeader => 3,
        }
    }

    fn needs_leader(self) -> bool {
        matches!(
            self,
            Self::Leader
                | Self::Follower
                | Self::Followers
                | Self::Others
                | Self::MinorityWithLeader
                | Self::MinorityWithoutLeader
                | Self::LeadersZone
        )
    }
}

impl Target {
    pub fn needs_leader(&self) -> bool {
        matches!(self, Self::LeaderOf(_)) || matches!(self, Self::Role(role) if role.needs_leader())
    }

    /// `names` are those that earlier steps gave. They and the workload's names come before roles, so that a new role
    /// breaks no file.
    pub fn parse(word: &str, workload: &Workload, names: &[String]) -> Result<Self, String> {
        let names = names.iter().map(|name| (name.clone(), Self::Named(name.clone())));
        let pools = workload.members.chunk_by(|a, b| a.pool == b.pool).map(|members| {
            (members[0].pool.clone(), Self::Pool(members.iter().map(|member| member.name.clone()).collect()))
        });
        let roles = Role::iter().map(|role| (role.to_string(), Self::Role(role)));
        let leaders = workload
            .groups
            .iter()
            .zip(0..)
            .map(|(group, number)| (format!("leader:{group}"), Self::LeaderOf(number)));
        let pool_leaders = workload.probed_pools().map(|(members, _)| {
            (
                format!("leader:{}", members[0].pool),
                Self::PoolLeader(members.iter().map(|it| it.name.clone()).collect()),
            )
        });
        let nodes = workload.nodes().into_iter().map(|node| (node.to_string(), Self::Node(node)));
        let zones = zones(workload)
            .filter(|_| workload.machines.has_zones)
            .map(|zone| (format!("zone:{zone}"), Self::Pool(nodes_in(workload, zone))));
        let known =
            names.chain(pools).chain(leaders).chain(roles).chain(pool_leaders).chain(nodes).chain(zones);
        let known = Vec::from_iter(known);
        known.iter().find(|(name, _)| name == word).map(|(_, target)| target.clone()).ok_or_else(|| {
            let is_support =
                |pool: &&str| workload.members.iter().any(|it| it.pool == *pool && !it.is_candidate);
            if let Some(pool) = word.strip_prefix("leader:").filter(is_support) {
                return format!("nothing says who leads `{pool}`; give the workload a [pool.{pool}.probe]");
            }
            if word.starts_with("zone:") && !workload.machines.has_zones {
                return NO_ZONES.to_owned();
            }
            let hint = text::suggest(word, known.iter().map(|(name, _)| name.as_str()));
            format!("`{word}` is no role, no node, no pool, and no name that an earlier step gave; {hint}")
        })
    }

    /// How many nodes the target stands for, if that is known before the run.
    pub fn size(&self, workload: &Workload) -> Option<usize> {
        let (nodes, candidates) = (workload.members.len(), workload.candidates().len());
        Some(match self {
            Self::Named(_) | Self::Role(Role::Removed | Role::LeadersZone | Role::AnyZone) => return None,
            Self::Pool(pool) => pool.len(),
            Self::Role(Role::All) => nodes,
            Self::Role(Role::Others) => nodes - 1,
            Self::Role(Role::Candidates) => candidates,
            Self::Role(Role::Followers) => candidates - 1,
            Self::Role(Role::Support) => nodes - candidates,
            Self::Role(Role::Majority) => candidates / 2 + 1,
            Self::Role(Role::Minority | Role::MinorityWithLeader | Role::MinorityWithoutLeader) => {
                (candidates - 1) / 2
            }
            Self::Role(Role::Leader | Role::OldLeader | Role::Candidate | Role::Follower | Role::Any)
            | Self::Role(Role::SupportLeader)
            | Self::LeaderOf(_)
            | Self::PoolLeader(_)
            | Self::Node(_) => 1,
        })
    }

    /// Whether the target certainly stands for support nodes alone.
    pub fn is_support(&self, workload: &Workload) -> bool {
        let candidates = workload.candidates();
        match self {
            Self::Role(role) => matches!(role, Role::Support | Role::SupportLeader),
            Self::Pool(nodes) | Self::PoolLeader(nodes) => {
                nodes.iter().all(|node| !candidates.contains(node))
            }
            Self::Node(node) => !candidates.contains(node),
            Self::LeaderOf(_) | Self::Named(_) => false,
        }
    }

    /// Whether each node that is added to the cluster also becomes one of the target's nodes.
    pub fn grows(&self) -> bool {
        matches!(self, Self::Role(Role::All | Role::Others | Role::Candidates | Role::Followers))
    }
}

fn zones(workload: &Workload) -> impl ExactSizeIterator<Item = &str> {
    BTreeSet::from_iter(workload.members.iter().map(|member| member.zone.as_str())).into_iter()
}

fn nodes_in(workload: &Workload, zone: &str) -> Vec<Node> {
    workload.nodes_where(|member| member.zone == zone)
}

/// The advice to give a cluster `missing` more nodes.
pub fn add_nodes(workload: &Workload, missing: usize) -> String {
    format!(
        "add --nodes {}",
        workload.nodes_where(|member| member.is_in_main_pool()).len().saturating_add(missing)
    )
}

/// What a workload lacks for a step that aims at `targets` and takes at least `fewest_nodes`.
pub fn lack(workload: &Workload, targets: &[Target], fewest_nodes: usize) -> Option<String> {
    let (nodes, candidates) = (workload.members.len(), workload.candidates().len());
    let roles =
        targets.iter().filter_map(|target| if let Target::Role(role) = target { Some(role) } else { None });
    if nodes == candidates && roles.clone().any(|role| *role == Role::Support) {
        return Some(
            "this workload has no support nodes; aim at others, or give it a [pool.NAME]".to_owned(),
        );
    }
    if workload.probed_pools().next().is_none() && roles.clone().any(|role| *role == Role::SupportLeader) {
        return Some("no support pool of this workload has a probe; give one a [pool.NAME.probe]".to_owned());
    }
    if zones(workload).len() < 2
        && roles.clone().any(|role| matches!(role, Role::LeadersZone | Role::AnyZone))
    {
        return Some(NO_ZONES.to_owned());
    }
    if workload.member_commands.is_none() && roles.clone().any(|role| *role == Role::Removed) {
        return Some("no node of this workload is ever removed; give it a [members]".to_owned());
    }
    // Only a cluster of one, which has no support node, can have too few nodes but enough candidates.
    let needed =
        roles.map(|role| role.fewest_candidates()).chain((nodes < fewest_nodes).then_some(fewest_nodes));
    let needed = needed.max().filter(|needed| *needed > candidates)?;
    let what = if nodes == candidates { "nodes" } else { "candidates" };
    Some(format!(
        "this needs {needed} {what}, and the cluster has {candidates}; {}",
        add_nodes(workload, needed - candidates)
    ))
}

/// Who leads one group at the moment of a step, who led it before, and who stands for election.
pub struct Leaders<'a> {
    pub workload: &'a Workload,
    pub leader: Option<Node>,
    pub old_leader: Option<Node>,
    pub campaigning: Vec<Node>,
    /// The leader of each support pool that has a probe and a leader.
    pub pool_leaders: Vec<Node>,
    /// The candidates that are no members. They hold none of the roles that are drawn from the candidates.
    pub removed: Vec<Node>,
}

impl Leaders<'_> {
    /// The first role that some targets need and no node holds.
    pub fn unfilled_role(&self, targets: &[Target]) -> Option<&'static str> {
        targets.iter().find_map(|target| match target {
            Target::Role(Role::OldLeader) if self.old_leader.is_none() => Some("old leader"),
            Target::Role(Role::Candidate) if self.campaigning.is_empty() => Some("candidate in an election"),
            Target::Role(Role::SupportLeader) if self.pool_leaders.is_empty() => {
                Some("leader of a support pool")
            }
            Target::PoolLeader(pool) if self.leader_of(pool).is_none() => Some("leader of the pool"),
            _ if target.needs_leader() && self.leader.is_none() => Some("leader"),
            _ => None,
        })
    }

    fn leader_of(&self, pool: &[Node]) -> Option<&Node> {
        self.pool_leaders.iter().find(|leader| pool.contains(leader))
    }

    /// The nodes that some targets stand for, in their order and without repeats.
    pub fn resolve(
        &self,
        targets: &[Target],
        named: &BTreeMap<String, Vec<Node>>,
        random: &mut impl Rng,
    ) -> Vec<Node> {
        let mut nodes = Vec::new();
        for target in targets {
            match target {
                Target::LeaderOf(_) => nodes.extend(self.leader.clone()),
                Target::PoolLeader(pool) => nodes.extend(self.leader_of(pool).cloned()),
                Target::Node(node) => nodes.push(node.clone()),
                Target::Pool(pool) => nodes.extend_from_slice(pool),
                Target::Named(name) => nodes.extend(named.get(name).into_iter().flatten().cloned()),
                Target::Role(role) => nodes.extend(self.holders(*role, random)),
            }
        }
        let mut seen = BTreeSet::new();
        nodes.retain(|node| seen.insert(node.clone()));
        nodes
    }

    fn holders(&self, role: Role, random: &mut impl Rng) -> Vec<Node> {
        let mut nodes = match role {
            Role::All | Role::Others => self.workload.nodes(),
            Role::OldLeader => Vec::from_iter(self.old_leader.clone()),
            Role::Candidate => self.campaigning.clone(),
            Role::SupportLeader => self.pool_leaders.clone(),
            Role::Support => self.workload.nodes_where(|member| !member.is_candidate),
            Role::Removed => self.removed.clone(),
            Role::AnyZone => {
                return zones(self.workload)
                    .choose(random)
                    .map_or(Vec::new(), |zone| nodes_in(self.workload, zone));
            }
            Role::LeadersZone => {
                let zone = |leader| nodes_in(self.workload, &self.workload.current(leader).zone);
                return self.leader.as_ref().map_or(Vec::new(), zone);
            }
            // A leader that is being removed still leads.
            _ => self.workload.nodes_where(|it| {
                it.is_candidate
                    && (!self.removed.contains(&it.name) || self.leader.as_ref() == Some(&it.name))
            }),
        };
        nodes.shuffle(random);
        if role.needs_leader() {
            let Some(place) = nodes.iter().position(|node| Some(node) == self.leader.as_ref()) else {
                return Vec::new();
            };
            nodes.swap(0, place);
        }
        let count = nodes.len();
        let (skip, take) = match role {
            Role::Leader | Role::OldLeader | Role::Candidate | Role::Any | Role::SupportLeader => (0, 1),
            Role::Follower => (1, 1),
            Role::Followers | Role::Others => (1, count),
            Role::All
            | Role::Candidates
            | Role::Support
            | Role::Removed
            | Role::LeadersZone
            | Role::AnyZone => (0, count),
            Role::Minority | Role::MinorityWithLeader => (0, (count - 1) / 2),
            Role::MinorityWithoutLeader => (1, (count - 1) / 2),
            Role::Majority => (0, count / 2 + 1),
        };
        nodes.into_iter().skip(skip).take(take).collect()
    }
}
