//! Messages between nodes, as JSON over UDP: sending never waits, and any message may be lost.
//!
//! TCP would keep backing off for seconds after a cut has healed, and hide the algorithm's own speed.

use std::marker::PhantomData;
use std::net::{IpAddr, UdpSocket};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::specimen::contract::NodeId;

/// What a 1500-byte frame holds after the IPv6 and UDP headers.
pub const DATAGRAM_BYTES_MAX: usize = 1452;

pub struct Peers<M> {
    inbox: tokio::net::UdpSocket,
    /// A socket for each node. Datagrams that wait for an unreachable node's hardware address count
    /// against their socket's buffer, and in a shared one would crowd out those for healthy nodes.
    outboxes: Vec<(IpAddr, UdpSocket)>,
    port: u16,
    message: PhantomData<M>,
}

impl<M: Serialize + DeserializeOwned> Peers<M> {
    pub fn bind(own_address: IpAddr, cluster: &[IpAddr], port: u16) -> Result<Self> {
        let bind = |port| -> Result<UdpSocket> {
            let socket = UdpSocket::bind((own_address, port))
                .with_context(|| format!("cannot listen for peers on {own_address}, UDP port {port}"))?;
            socket.set_nonblocking(true)?;
            Ok(socket)
        };
        let inbox = tokio::net::UdpSocket::from_std(bind(port)?)?;
        let outboxes = cluster.iter().map(|&address| Ok((address, bind(0)?))).collect::<Result<_>>()?;
        Ok(Self { inbox, outboxes, port, message: PhantomData })
    }

    pub fn send(&self, to: NodeId, message: &M) -> Result<()> {
        let datagram = serde_json::to_vec(message)?;
        let length = datagram.len();
        ensure!(length <= DATAGRAM_BYTES_MAX, "a message of {length} bytes does not fit in a frame");
        let (address, socket) = &self.outboxes[to.0 - 1];
        // A failure to send is one more way to lose a message.
        let _ = socket.send_to(&datagram, (*address, self.port));
        Ok(())
    }

    /// Waits until `receive` may have something.
    pub async fn readable(&self) {
        // This fails only while the runtime shuts down.
        let _ = self.inbox.readable().await;
    }

    /// The messages among the next `limit` datagrams that have arrived. Unknown senders and invalid JSON are ignored.
    pub fn receive(&self, limit: usize) -> impl Iterator<Item = (NodeId, M)> {
        let mut buffer = [0; DATAGRAM_BYTES_MAX];
        let datagrams = std::iter::from_fn(move || {
            let (length, source) = self.inbox.try_recv_from(&mut buffer).ok()?;
            let index = self.outboxes.iter().position(|(address, _)| *address == source.ip());
            Some(index.map(|index| NodeId(index + 1)).zip(serde_json::from_slice(&buffer[..length]).ok()))
        });
        datagrams.take(limit).flatten()
    }
}
