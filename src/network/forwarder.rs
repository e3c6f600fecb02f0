//! The thread that carries frames between the links, and the handle that changes their fate.

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::{Context, Result};
use tokio::sync::oneshot;

use super::ring::Ring;
use super::switch::{Switch, Traffic};
use super::wiring::FIRST_OUTER_INDEX;
use crate::model::{Links, Node};

/// The running network.
#[derive(Clone, Debug)]
pub struct Network(Arc<Mutex<Switch>>);

impl Network {
    /// Starts forwarding. `addresses` has an entry for each of `nodes`, and then the clients'.
    pub async fn start(nodes: Vec<Node>, addresses: &[Ipv4Addr]) -> Result<Self> {
        let network = Self(Arc::new(Mutex::new(Switch::new(nodes, addresses))));
        let (opened, opening) = oneshot::channel();
        let forwarder = network.clone();
        std::thread::Builder::new().name("network".into()).spawn(move || match Ring::open() {
            Ok(ring) => {
                let _ = opened.send(Ok(()));
                forwarder.forward(ring);
            }
            Err(error) => drop(opened.send(Err(error))),
        })?;
        opening.await?.context("cannot open a packet socket")?;
        Ok(network)
    }

    /// Replaces the matrix. No frame is sent under the old one after this returns.
    pub fn set(&self, links: &Links) {
        self.switch().set(links);
    }

    pub fn traffic(&self, from: &Node, to: &Node) -> Traffic {
        self.switch().traffic(from, to)
    }

    fn switch(&self) -> MutexGuard<'_, Switch> {
        self.0.lock().expect("no holder of the switch panics")
    }

    fn forward(&self, mut ring: Ring) -> ! {
        loop {
            let received = ring.receive(|ring, interface, frame| {
                let Some(from) = interface.checked_sub(FIRST_OUTER_INDEX) else { return };
                self.switch().route(from as usize, frame, |to| {
                    // A node may take its link down, or not have brought it up yet.
                    if let Err(error) = ring.send(FIRST_OUTER_INDEX + to as u32, frame) {
                        tracing::trace!(%error, port = to, "a frame was not delivered");
                    }
                });
            });
            if let Err(error) = received {
                // A run without its network would blame the system for the silence.
                tracing::error!(%error, "the network stopped");
                std::process::abort();
            }
        }
    }
}
