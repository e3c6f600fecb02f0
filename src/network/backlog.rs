//! Keeps the last frame of each TCP flow that a cut has dropped, to deliver it at the heal. Pure.
//!
//! TCP's timers stay on real time, so in a fast run its back-off after a cut would look like a slow
//! recovery of the system's. A late frame gets both ends going again, and any network may deliver one.

use std::collections::BTreeMap;

use super::Link;
use super::packet::{Packet, PacketKind};

const MAX_FLOWS: usize = 4096;

#[derive(Debug, Default)]
pub struct Backlog {
    frames: BTreeMap<(Link, [u16; 2]), Vec<u8>>,
}

impl Backlog {
    /// Keeps a frame if it carries TCP.
    pub fn keep(&mut self, link: Link, packet: Packet, frame: &[u8]) {
        if let Some(ports) = packet.ports.filter(|_| packet.kind == PacketKind::Tcp) {
            let flow = (link, ports);
            if self.frames.len() < MAX_FLOWS || self.frames.contains_key(&flow) {
                self.frames.insert(flow, frame.to_vec());
            }
        }
    }

    /// Takes out the frames that may pass now.
    pub fn release(&mut self, passes: impl Fn(Link, &[u8]) -> bool) -> Vec<(Link, Vec<u8>)> {
        let released = self.frames.extract_if(.., |(link, _), frame| passes(*link, frame));
        released.map(|((link, _), frame)| (link, frame)).collect()
    }
}
