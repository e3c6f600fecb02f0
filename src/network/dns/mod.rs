//! The cluster's DNS server, at the clients' address, and the faults of its answers.

mod zone;

use std::collections::BTreeMap;
use std::io::Result;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::Semaphore;

use super::packet::DNS_PORT;
use crate::fault::machine::DnsFailure;
use crate::model::Node;

pub use zone::{Host, answer};

/// A larger answer is marked as truncated, and the resolver then asks over TCP.
const MAX_UDP_BYTES: usize = 512;

/// Bounds the late answers and the connections, so that a node that floods the server cannot exhaust the controller.
const MAX_PENDING: usize = 512;

/// How long a connection may stay open, in real time.
const CONNECTION_TIMEOUT: Duration = Duration::from_secs(60);

/// What happens to the lookups of one node.
#[derive(Clone, Copy)]
pub struct DnsFault {
    /// In real time.
    pub delay: Duration,
    pub failure: Option<DnsFailure>,
}

struct FaultInForce {
    fault: DnsFault,
    hosts_at_start: Vec<Host>,
    lookups: u64,
}

#[derive(Default)]
struct State {
    hosts: Vec<Host>,
    faults: BTreeMap<Node, FaultInForce>,
}

#[derive(Clone, Default)]
pub struct Dns(Arc<Mutex<State>>);

impl Dns {
    /// Serves for as long as the controller runs.
    pub async fn serve(&self, ip: Ipv4Addr, hosts: Vec<Host>) -> Result<()> {
        self.state().hosts = hosts;
        let (socket, listener) =
            (UdpSocket::bind((ip, DNS_PORT)).await?, TcpListener::bind((ip, DNS_PORT)).await?);
        tokio::spawn(self.clone().serve_datagrams(socket.into()));
        tokio::spawn(self.clone().serve_connections(listener));
        Ok(())
    }

    pub fn set_address(&self, node: &Node, ip: Ipv4Addr) {
        self.state().hosts.iter_mut().filter(|host| host.name == *node).for_each(|host| host.ip = ip);
    }

    /// Replaces a node's fault, or with `None` heals it.
    pub fn set_fault(&self, node: &Node, fault: Option<DnsFault>) {
        let State { hosts, faults } = &mut *self.state();
        faults.remove(node);
        let in_force = |fault| FaultInForce { fault, hosts_at_start: hosts.clone(), lookups: 0 };
        faults.extend(fault.map(|fault| (node.clone(), in_force(fault))));
    }

    /// How many lookups a node's fault has affected.
    pub fn affected(&self, node: &Node) -> u64 {
        self.state().faults.get(node).map_or(0, |fault| fault.lookups)
    }

    /// The answer to a query, if there is to be one, and how long it is to wait.
    fn reply(&self, sender: IpAddr, query: &[u8], max_bytes: usize) -> Option<(Vec<u8>, Duration)> {
        let State { hosts, faults } = &mut *self.state();
        // A machine knows its own name without asking a server.
        let asker = hosts.iter().find(|host| host.ip == sender).filter(|host| !zone::is_about(query, host));
        let Some(in_force) = asker.and_then(|host| faults.get_mut(&host.name)) else {
            return Some((answer(Some(hosts), query, max_bytes)?, Duration::ZERO));
        };
        in_force.lookups += 1;
        let hosts = match in_force.fault.failure {
            None => Some(&hosts[..]),
            Some(DnsFailure::Stale) => Some(&in_force.hosts_at_start[..]),
            Some(DnsFailure::Fail) => None,
            Some(DnsFailure::Hang) => return None,
        };
        Some((answer(hosts, query, max_bytes)?, in_force.fault.delay))
    }

    async fn serve_datagrams(self, socket: Arc<UdpSocket>) {
        let (mut query, pending) = ([0; 1500], Arc::new(Semaphore::new(MAX_PENDING)));
        loop {
            let Ok((length, sender)) = socket.recv_from(&mut query).await else { continue };
            let Some((reply, delay)) = self.reply(sender.ip(), &query[..length], MAX_UDP_BYTES) else {
                continue;
            };
            if delay.is_zero() {
                _ = socket.try_send_to(&reply, sender);
            } else if let (Ok(permit), socket) = (pending.clone().try_acquire_owned(), socket.clone()) {
                tokio::spawn(async move {
                    tokio::time::sleep(delay).await;
                    _ = (socket.try_send_to(&reply, sender), permit);
                });
            }
        }
    }

    async fn serve_connections(self, listener: TcpListener) {
        let pending = Arc::new(Semaphore::new(MAX_PENDING));
        while let Ok(permit) = pending.clone().acquire_owned().await {
            let Ok((stream, sender)) = listener.accept().await else { continue };
            let serving =
                tokio::time::timeout(CONNECTION_TIMEOUT, self.clone().serve_connection(stream, sender.ip()));
            tokio::spawn(async move { drop((serving.await, permit)) });
        }
    }

    async fn serve_connection(self, mut stream: TcpStream, sender: IpAddr) -> Result<()> {
        loop {
            let mut query = vec![0; stream.read_u16().await?.into()];
            stream.read_exact(&mut query).await?;
            if let Some((reply, delay)) = self.reply(sender, &query, u16::MAX.into()) {
                tokio::time::sleep(delay).await;
                stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
            }
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder panics")
    }
}
