//! The world of one node: its peers, its clients, its clock and its disk. Knows no algorithm.
//!
//! The host keeps one promise: no message, answer or status leaves before the records that came with
//! it are on disk.

mod http;
mod journal;
mod peers;

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Instant, sleep_until};

use super::contract::{Answer, Input, NodeId, Status, Ticket, Work};
use http::Call;
use journal::Journal;
use peers::Peers;

/// The most inputs of each kind that share one sync, so that a flood cannot starve the timers.
const TURN_MAX: usize = 256;

/// Where a node stands in its cluster.
#[derive(Debug, clap::Args)]
pub struct Placement {
    /// This node's place in --cluster, from 1; it listens on that address
    #[arg(long)]
    id: usize,
    /// The address of every node, this one included, in the same order everywhere
    #[arg(long, value_name = "IP,...", value_delimiter = ',', required = true)]
    cluster: Vec<IpAddr>,
    /// The folder for what must survive a crash
    #[arg(long)]
    dir: PathBuf,
}

impl Placement {
    pub fn id(&self) -> NodeId {
        NodeId(self.id)
    }

    pub fn cluster_size(&self) -> usize {
        self.cluster.len()
    }

    fn own_address(&self) -> Result<IpAddr> {
        let Self { id, cluster, .. } = self;
        ensure!(
            (1..=cluster.len()).contains(id),
            "--id {id} is not in --cluster: use 1 to {}",
            cluster.len()
        );
        for (place, address) in cluster.iter().enumerate() {
            ensure!(
                !cluster[..place].contains(address),
                "--cluster lists {address} twice: give each node its own"
            );
        }
        Ok(cluster[id - 1])
    }
}

/// Hosts an algorithm whose messages are `M` and whose records are `R`.
pub struct Host<M, R> {
    started: Instant,
    journal: Journal<R>,
    peers: Peers<M>,
    calls: mpsc::Receiver<Call>,
    unanswered: BTreeMap<Ticket, oneshot::Sender<Answer>>,
    tickets_issued: u64,
    status: watch::Sender<Status>,
}

impl<M: Serialize + DeserializeOwned, R: Serialize + DeserializeOwned> Host<M, R> {
    /// Opens the sockets and the disk, and returns the records of the node's earlier lives.
    ///
    /// Clients are served only while the caller awaits, so the first status that they see is the one
    /// given to a `perform` before the first `wait`.
    pub fn open(placement: &Placement) -> Result<(Self, Vec<R>)> {
        let address = placement.own_address()?;
        // The ports come first: they stop a second copy of this node before it touches the journal.
        let peers = Peers::bind(address, &placement.cluster)?;
        let status = watch::Sender::default();
        let (caller, calls) = mpsc::channel(TURN_MAX);
        http::serve(address, status.subscribe(), caller)?;
        let (journal, records) = Journal::open(&placement.dir)?;
        let unanswered = BTreeMap::new();
        let host =
            Self { started: Instant::now(), journal, peers, calls, unanswered, tickets_issued: 0, status };
        Ok((host, records))
    }

    /// The time since the host was opened.
    pub fn now(&self) -> Duration {
        self.started.elapsed()
    }

    /// Sleeps until there is input or `deadline` has come, and returns what has piled up.
    pub async fn wait(&mut self, deadline: Duration) -> Vec<Input<M>> {
        let mut calls = Vec::new();
        tokio::select! {
            _ = self.calls.recv_many(&mut calls, TURN_MAX) => {}
            () = self.peers.readable() => {}
            () = sleep_until(self.started + deadline) => {}
        }
        let messages = self.peers.receive(TURN_MAX);
        let mut inputs: Vec<_> = messages.map(|(from, message)| Input::Message(from, message)).collect();
        for (request, reply) in calls {
            self.tickets_issued += 1;
            let ticket = Ticket(self.tickets_issued);
            self.unanswered.insert(ticket, reply);
            inputs.push(Input::Request(ticket, request));
        }
        inputs
    }

    /// Syncs the records, and only then shows the rest of the work, and the status, to the world.
    pub fn perform(&mut self, work: Work<M, R>, status: Status) -> Result<()> {
        self.journal.append(&work.records)?;
        if self.status.send_replace(status) != status {
            // A closed log is no reason to stop.
            let _ = std::io::stderr().write_all(format!("{status}\n").as_bytes());
        }
        for (to, message) in &work.messages {
            self.peers.send(*to, message)?;
        }
        for (ticket, answer) in work.answers {
            if let Some(reply) = self.unanswered.remove(&ticket) {
                // The client may have hung up.
                let _ = reply.send(answer);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
pub use peers::DATAGRAM_BYTES_MAX;

#[cfg(test)]
mod tests {
    use super::*;

    fn own_address(id: usize, cluster: &[&str]) -> Result<String, String> {
        let cluster = cluster.iter().map(|address| address.parse().unwrap()).collect();
        let address = Placement { id, cluster, dir: PathBuf::new() }.own_address();
        address.map(|address| address.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_node_needs_a_place_and_an_address_of_its_own() {
        assert_eq!(own_address(2, &["10.0.0.1", "10.0.0.2"]).unwrap(), "10.0.0.2");
        assert!(own_address(0, &["10.0.0.1"]).unwrap_err().contains("use 1 to 1"));
        assert!(own_address(2, &["10.0.0.1"]).unwrap_err().contains("use 1 to 1"));
        assert!(own_address(1, &["10.0.0.1", "10.0.0.1"]).unwrap_err().contains("twice"));
    }
}
