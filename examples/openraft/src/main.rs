//! A node that keeps a set of numbers and some registers with openraft. This file reads the flags and joins the parts.

mod api;
mod journal;
mod log;
mod network;
mod store;

use std::collections::BTreeMap;
use std::error::Error;
use std::io::Cursor;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use clap::Parser;
use openraft::{BasicNode, Config};
use tokio::net::TcpListener;

const CLIENT_PORT: u16 = 8000;
const PEER_PORT: u16 = 7000;

openraft::declare_raft_types!(
    /// A command has no result.
    pub Types: D = store::Command, R = ()
);

type NodeId = u64;
type Raft = openraft::Raft<Types>;
type Entry = openraft::Entry<Types>;
type StorageResult<T> = Result<T, openraft::StorageError<NodeId>>;

#[derive(Parser)]
#[command(about, long_about = None)]
struct Flags {
    /// This node's place in --cluster, from 1
    #[arg(long)]
    id: NodeId,
    /// The addresses of all nodes, separated by commas
    #[arg(long, required = true, value_delimiter = ',')]
    cluster: Vec<IpAddr>,
    /// The directory for the journal and the snapshot
    #[arg(long)]
    dir: PathBuf,
    #[command(flatten)]
    config: Config,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let Flags { id, cluster, dir, config } = Flags::parse();
    let addresses: BTreeMap<NodeId, IpAddr> = (1..).zip(cluster).collect();
    let address = *addresses.get(&id).ok_or("--id must be a place in --cluster, from 1")?;
    let config = config.validate()?;

    let store = store::Store::open(&dir)?;
    let raft =
        Raft::new(id, Arc::new(config), network::Network, log::Log::open(&dir)?, store.clone()).await?;
    if !raft.is_initialized().await? {
        // Every node may do this, as long as all name the same members.
        let members = addresses.iter().map(|(&id, ip)| (id, BasicNode::new(ip)));
        raft.initialize(members.collect::<BTreeMap<_, _>>()).await?;
    }

    let peers = TcpListener::bind((address, PEER_PORT)).await?;
    let clients = TcpListener::bind((address, CLIENT_PORT)).await?;
    tokio::select! {
        result = network::serve(peers, raft.clone()) => Ok(result?),
        result = axum::serve(clients, api::router(raft.clone(), store)) => Ok(result?),
        () = print_roles(&raft) => Ok(raft.metrics().borrow().running_state.clone()?),
    }
}

/// Prints each change of role or vote, until openraft stops.
async fn print_roles(raft: &Raft) {
    let mut metrics = raft.server_metrics();
    while metrics.changed().await.is_ok() {
        let now = metrics.borrow_and_update();
        println!("{:?} with vote {}", now.state, now.vote);
    }
}
