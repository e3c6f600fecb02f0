//! The thread that carries frames between the links, and the handle that changes their fate.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::backlog::Backlog;
use super::ring::{Ring, Socket};
use super::switch::{Switch, Traffic};
use super::wiring::FIRST_OUTER_INDEX;
use crate::model::{Links, Node};

/// The running network.
#[derive(Clone, Debug)]
pub struct Network {
    switch: Arc<Mutex<Switch>>,
    socket: Socket,
}

impl Network {
    /// Starts forwarding. `addresses` has an entry for each of `nodes`, and then the clients'. A network
    /// that `hastens_tcp` keeps a [`Backlog`].
    pub async fn start(nodes: Vec<Node>, addresses: &[Ipv4Addr], hastens_tcp: bool) -> Result<Self> {
        let switch = Arc::new(Mutex::new(Switch::new(nodes, addresses, hastens_tcp.then(Backlog::default))));
        let (opened, opening) = oneshot::channel();
        std::thread::Builder::new().name("network".into()).spawn(move || match Ring::open() {
            Ok(ring) => {
                let network = Self { switch, socket: ring.socket() };
                _ = opened.send(Ok(network.clone()));
                network.forward(ring);
            }
            Err(error) => drop(opened.send(Err(error))),
        })?;
        opening.await?.context("cannot open a packet socket")
    }

    /// Replaces the matrix. No frame is sent under the old one after this returns.
    pub fn set(&self, links: &Links) {
        self.switch().set(links).iter().for_each(|(port, frame)| self.deliver(*port, frame));
    }

    pub fn traffic(&self, from: &Node, to: &Node) -> Traffic {
        self.switch().traffic(from, to)
    }

    fn switch(&self) -> MutexGuard<'_, Switch> {
        self.switch.lock().expect("no holder of the switch panics")
    }

    fn deliver(&self, port: usize, frame: &[u8]) {
        // A node may take its link down, or not have brought it up yet.
        if let Err(error) = self.socket.send(FIRST_OUTER_INDEX + port as u32, frame) {
            tracing::trace!(%error, port, "a frame was not delivered");
        }
    }

    fn forward(&self, mut ring: Ring) -> ! {
        loop {
            let received = ring.receive(|interface, frame| {
                let Some(from) = interface.checked_sub(FIRST_OUTER_INDEX) else { return };
                self.switch().route(from as usize, frame, |to| self.deliver(to, frame));
            });
            if let Err(error) = received {
                // A run without its network would blame the system for the silence.
                tracing::error!(%error, "the network stopped");
                std::process::abort();
            }
        }
    }
}
