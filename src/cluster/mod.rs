//! The nodes of a run, as the controller holds them: an agent and a link each.
//!
//! This is the seam between runtimes. One only makes a container for each node, starts the agent in
//! it, and hands over the agent's control socket. Everything after that is the same for all.

pub mod docker;
mod remote;
pub mod sandbox;

use std::net::Ipv4Addr;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use futures_util::future::try_join_all;

use crate::agent::clock::Origin;
use crate::agent::protocol::{Effect, Order};
use crate::journal::Journal;
use crate::model::Node;
use crate::network::Network;
use crate::network::wiring::Wiring;
use crate::workload::{CLIENTS_IP, Workload};
use remote::Remote;

/// Containers that are up and linked.
pub struct Cluster {
    pub network: Network,
    remotes: Vec<Remote>,
}

impl Cluster {
    /// Links the agents behind `controls`, in whatever order they come, and installs their programs.
    /// With an `origin`, each node gets a clock of its own.
    pub async fn assemble(
        controls: Vec<UnixStream>,
        workload: &Workload,
        origin: Option<Origin>,
        journal: &Journal,
    ) -> Result<Self> {
        let members = &workload.members;
        let addresses: Vec<Ipv4Addr> = members.iter().map(|member| member.ip).chain([CLIENTS_IP]).collect();
        let wiring = Wiring::open()?;
        let join = async |control| {
            let (control, position, namespace) = remote::greeting(control).await?;
            let member = members.get(position).context("an agent of no node greeted")?;
            wiring.add_link(position, member.ip, Some(namespace.as_fd())).await?;
            let remote = Remote::new(control, member.name.clone(), journal.clone());
            remote.order(&Order::Connect { ip: member.ip, addresses: addresses.clone() }).await?;
            remote
                .order(&Order::Install {
                    programs: member.programs.clone(),
                    files: member.files.clone(),
                    clock: origin.clone(),
                })
                .await?;
            anyhow::Ok(remote)
        };
        let link_clients = async {
            wiring.add_link(members.len(), CLIENTS_IP, None).await?;
            wiring.bring_up(CLIENTS_IP, &addresses).await
        };
        let (network, (), remotes) = tokio::try_join!(
            Network::start(workload.nodes(), &addresses, workload.speed),
            link_clients,
            try_join_all(controls.into_iter().map(join))
        )?;
        Ok(Self { network, remotes })
    }

    fn remote(&self, node: &Node) -> Result<&Remote> {
        self.remotes
            .iter()
            .find(|remote| remote.node == *node)
            .with_context(|| format!("there is no node {node}"))
    }

    /// Gives one order to several nodes at once. Returns its effect in each.
    pub async fn order(&self, nodes: &[Node], order: &Order) -> Result<Vec<Effect>> {
        try_join_all(nodes.iter().map(async |node| self.remote(node)?.order(order).await)).await
    }

    /// The last lines that a node's programs wrote.
    pub fn last_lines(&self, node: &Node) -> Vec<String> {
        self.remote(node).map(Remote::last_lines).unwrap_or_default()
    }
}
