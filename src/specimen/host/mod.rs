//! Runs one node of any algorithm, and gives it peers, clients, a clock and a disk.
//!
//! The host guarantees that no message, answer or status leaves before the records that came with it are on disk.

mod http;
mod peers;
mod wal;

use std::collections::BTreeMap;
use std::io::Write;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, oneshot};
use tokio::task::yield_now;
use tokio::time::{Instant, sleep_until};

use super::contract::{Algorithm, Answer, Durability, Input, NodeId, Now, Roster, Status, Ticket, Work};
use http::{Call, ClientRequest, Probe};
use peers::Peers;
use wal::WriteAheadLog;

const PEER_PORT: u16 = 7000;
const CLIENT_PORT: u16 = 8000;

/// The most inputs of each kind that share one sync, so that a flood cannot starve the timers.
const TURN_MAX: usize = 256;

/// The flags that every specimen takes.
#[derive(Clone, Debug, clap::Args)]
pub struct NodeFlags {
    /// This node's position in --cluster, from 1; it listens on that address
    #[arg(long)]
    id: usize,
    /// The address of every node, this one included, in the same order everywhere
    #[arg(long, value_name = "IP,...", value_delimiter = ',', required = true)]
    cluster: Vec<IpAddr>,
    /// The directory for what must survive a crash
    #[arg(long)]
    dir: PathBuf,
    /// The shard's number, from 0, if several share an address. Each shard has its own ports and directory.
    #[arg(skip)]
    shard: Option<u16>,
}

impl NodeFlags {
    pub fn roster(&self) -> Roster {
        Roster { own_id: NodeId(self.id), size: self.cluster.len() }
    }

    pub fn shard(&self, shard: u16) -> Self {
        Self { shard: Some(shard), dir: self.dir.join(format!("shard-{shard}")), ..self.clone() }
    }

    fn own_address(&self) -> Result<IpAddr> {
        let Self { id, cluster, .. } = self;
        ensure!(
            (1..=cluster.len()).contains(id),
            "--id {id} is not in --cluster: use 1 to {}",
            cluster.len()
        );
        for (index, address) in cluster.iter().enumerate() {
            ensure!(
                !cluster[..index].contains(address),
                "--cluster lists {address} twice: give each node its own"
            );
        }
        Ok(cluster[id - 1])
    }
}

/// Hosts an algorithm whose messages are `M` and whose records are `R`.
pub struct Host<M, R> {
    started: Instant,
    shard: Option<u16>,
    wal: WriteAheadLog<R>,
    peers: Peers<M>,
    calls: mpsc::Receiver<Call>,
    unanswered: BTreeMap<Ticket, oneshot::Sender<Answer>>,
    tickets_issued: u64,
    probes: mpsc::Receiver<Probe>,
    status_logged: Option<Status>,
}

impl<M: Serialize + DeserializeOwned, R: Serialize + DeserializeOwned> Host<M, R> {
    /// Opens the sockets and the disk, and returns the records that the node stored before it restarted.
    pub fn open(flags: &NodeFlags, durability: Durability) -> Result<(Self, Vec<R>)> {
        let address = flags.own_address()?;
        // The ports come first: they stop a second copy of this node before it touches the write-ahead log.
        let offset = flags.shard.unwrap_or(0);
        let peers = Peers::bind(address, &flags.cluster, PEER_PORT + offset)?;
        let ((prober, probes), (caller, calls)) = (mpsc::channel(TURN_MAX), mpsc::channel(TURN_MAX));
        http::serve(address, CLIENT_PORT + offset, prober, caller)?;
        let (wal, records) = WriteAheadLog::open(&flags.dir, durability)?;
        let (started, unanswered) = (Instant::now(), BTreeMap::new());
        let host = Self {
            started,
            shard: flags.shard,
            wal,
            peers,
            calls,
            unanswered,
            tickets_issued: 0,
            probes,
            status_logged: None,
        };
        Ok((host, records))
    }

    pub fn now(&self) -> Now {
        Now { monotonic: self.started.elapsed(), wall: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default() }
    }

    /// Runs the node's event loop until the disk fails.
    pub async fn run(mut self, mut node: impl Algorithm<M, R>) -> Result<()> {
        let mut probes = Vec::new();
        loop {
            self.perform(node.take_work())?;
            // The clock is read after the probes arrived, since a cached status could predate a pause.
            self.report(node.status(self.now()), &mut probes);
            let calls = self.wait(node.deadline(), &mut probes).await;
            let messages = Vec::from_iter(self.peers.receive(TURN_MAX));
            // Input goes before the timer: a node that was held up may have a heartbeat waiting.
            let now = self.now();
            for (from, message) in messages {
                node.handle(Input::Message(from, message), now);
            }
            calls.into_iter().for_each(|call| self.submit(&mut node, call, now));
            node.tick(now);
        }
    }

    /// Sleeps until there is input or a probe, or `deadline` has come, and returns the queued calls.
    async fn wait(&mut self, deadline: Option<Duration>, probes: &mut Vec<Probe>) -> Vec<Call> {
        let mut calls = Vec::new();
        tokio::select! {
            _ = self.calls.recv_many(&mut calls, TURN_MAX) => {}
            _ = self.probes.recv_many(probes, TURN_MAX) => {}
            () = self.peers.readable() => {}
            () = sleep_until(self.started + deadline.unwrap_or_default()), if deadline.is_some() => {
                // After a pause the timer fires before the sockets are polled, though their data arrived first. One
                // yield lets the runtime notice that data, and a second lets the connections read it.
                yield_now().await;
                yield_now().await;
            }
        }
        // Whatever woke the node, requests that are already here belong to this turn.
        calls.extend(std::iter::from_fn(|| self.calls.try_recv().ok()).take(TURN_MAX - calls.len()));
        calls
    }

    fn submit(&mut self, node: &mut impl Algorithm<M, R>, (request, reply): Call, now: Now) {
        self.tickets_issued += 1;
        let ticket = Ticket(self.tickets_issued);
        let taken = match request {
            ClientRequest::Set(request) => {
                node.handle(Input::Request(ticket, request), now);
                Ok(())
            }
            ClientRequest::Register(access) => node.handle_register(ticket, access),
        };
        match taken {
            Ok(()) => _ = self.unanswered.insert(ticket, reply),
            // The client may have hung up.
            Err(refusal) => _ = reply.send(refusal),
        }
    }

    fn report(&mut self, status: Status, probes: &mut Vec<Probe>) {
        if self.status_logged.replace(status) != Some(status) {
            let shard = self.shard.map(|shard| format!("shard {shard}: ")).unwrap_or_default();
            // A closed log is no reason to stop.
            let _ = std::io::stderr().write_all(format!("{shard}{status}\n").as_bytes());
        }
        for probe in probes.drain(..) {
            // The client may have hung up.
            let _ = probe.send(status);
        }
    }

    /// Syncs the records, and only then sends the messages and answers.
    fn perform(&mut self, work: Work<M, R>) -> Result<()> {
        self.wal.append(&work.records)?;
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
        let address = NodeFlags { id, cluster, dir: PathBuf::new(), shard: None }.own_address();
        address.map(|address| address.to_string()).map_err(|error| error.to_string())
    }

    #[test]
    fn a_node_needs_an_id_and_an_address_of_its_own() {
        assert_eq!(own_address(2, &["10.0.0.1", "10.0.0.2"]).unwrap(), "10.0.0.2");
        assert!(own_address(0, &["10.0.0.1"]).unwrap_err().contains("use 1 to 1"));
        assert!(own_address(2, &["10.0.0.1"]).unwrap_err().contains("use 1 to 1"));
        assert!(own_address(1, &["10.0.0.1", "10.0.0.1"]).unwrap_err().contains("twice"));
    }
}
