//! What the nemesis needs of a cluster. Its tests stand in for both traits.

use std::time::Duration;

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::LocalBoxFuture;

use crate::agent::protocol::{Request, Response};
use crate::fault::network::{End, Rule};
use crate::model::Node;
use crate::network::dns::Dns;
use crate::network::{Network, RuleId};
use crate::runtime::Cluster;

pub trait Agents {
    /// Sends one request to several nodes at once, and returns the response of each.
    fn request<'a>(
        &'a self,
        nodes: &'a [Node],
        request: &'a Request,
    ) -> LocalBoxFuture<'a, Result<Vec<Response>>>;
}

pub trait NetworkControl {
    fn add_rule(&self, rule: &Rule) -> RuleId;

    fn set_carrier(&self, node: &Node, has_carrier: bool) -> Result<()>;

    fn dns(&self) -> &Dns;

    /// Whether the fault of a node's DNS has met one of its lookups.
    fn has_affected_lookup(&self, node: &Node) -> bool;

    /// Whether a rule has done something to a frame of the system's or the clients'.
    fn has_affected(&self, rule: RuleId) -> bool;

    /// The sender and the receiver of the first message that a rule has intercepted.
    fn first_intercepted(&self, rule: RuleId) -> Option<[Node; 2]>;

    /// Takes some links out of some rules. Returns for how much real time delayed frames will still be on their way.
    fn lift_links(&self, lifted: &[(RuleId, (End, End))]) -> Duration;

    /// How many of the datagrams that test a healed link have crossed this one.
    fn test_datagrams(&self, from: &End, to: &End) -> u64;

    /// The sender of the next packet with a payload from one of `from` to one of `to`.
    fn next_sender(&self, from: &[Node], to: &[Node], ports: &[u16])
    -> LocalBoxFuture<'static, Option<Node>>;
}

impl Agents for Cluster {
    fn request<'a>(
        &'a self,
        nodes: &'a [Node],
        request: &'a Request,
    ) -> LocalBoxFuture<'a, Result<Vec<Response>>> {
        Cluster::request(self, nodes, request).boxed_local()
    }
}

impl NetworkControl for Network {
    fn add_rule(&self, rule: &Rule) -> RuleId {
        self.add(rule)
    }

    fn set_carrier(&self, node: &Node, has_carrier: bool) -> Result<()> {
        Network::set_carrier(self, node, has_carrier)
    }

    fn dns(&self) -> &Dns {
        &self.dns
    }

    fn has_affected_lookup(&self, node: &Node) -> bool {
        self.dns.affected(node) > 0
    }

    fn has_affected(&self, rule: RuleId) -> bool {
        self.affected(rule) > 0
    }

    fn first_intercepted(&self, rule: RuleId) -> Option<[Node; 2]> {
        Network::first_intercepted(self, rule)
    }

    fn lift_links(&self, lifted: &[(RuleId, (End, End))]) -> Duration {
        self.lift(lifted);
        self.drain_time()
    }

    fn test_datagrams(&self, from: &End, to: &End) -> u64 {
        self.traffic(from, to).pings
    }

    fn next_sender(
        &self,
        from: &[Node],
        to: &[Node],
        ports: &[u16],
    ) -> LocalBoxFuture<'static, Option<Node>> {
        self.next_payload(from, to, ports).map(|seen| Some(seen.ok()?.0)).boxed_local()
    }
}
