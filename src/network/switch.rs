//! A frame's fate: where it goes under the link matrix, and the counts of what happened. Pure.

use std::net::Ipv4Addr;

use super::backlog::Backlog;
use crate::model::{Links, Node};

const IPV4: [u8; 2] = [0x08, 0x00];
const ARP: [u8; 2] = [0x08, 0x06];

/// The hardware address that goes with an address. It is fixed, so nobody has to learn it.
pub fn mac(ip: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = ip.octets();
    [0x02, 0x44, a, b, c, d]
}

/// What one direction of one link has carried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic {
    pub forwarded: u64,
    pub dropped: u64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Link {
    cut: bool,
    traffic: Traffic,
}

/// A port for each node, in order, and a last one for the clients, which no cut touches.
#[derive(Debug)]
pub struct Switch {
    nodes: Vec<Node>,
    macs: Vec<[u8; 6]>,
    /// By sending port, then by receiving port.
    links: Vec<Vec<Link>>,
    backlog: Option<Backlog>,
}

impl Switch {
    /// `addresses` has an entry for each of `nodes`, and then the clients'.
    pub fn new(nodes: Vec<Node>, addresses: &[Ipv4Addr], backlog: Option<Backlog>) -> Self {
        let links = vec![vec![Link::default(); addresses.len()]; addresses.len()];
        Self { nodes, macs: addresses.iter().copied().map(mac).collect(), links, backlog }
    }

    /// Replaces the whole matrix. Returns the frames to deliver late, each with its port.
    pub fn set(&mut self, links: &Links) -> Vec<(usize, Vec<u8>)> {
        for (from, row) in self.nodes.iter().zip(&mut self.links) {
            for (to, link) in self.nodes.iter().zip(row) {
                link.cut = !links.carries(from, to);
            }
        }
        self.backlog
            .as_mut()
            .map(|backlog| backlog.release(|from, to| !self.links[from][to].cut))
            .unwrap_or_default()
    }

    pub fn traffic(&self, from: &Node, to: &Node) -> Traffic {
        let port = |node| self.nodes.iter().position(|known| known == node);
        port(from).zip(port(to)).map_or_else(Traffic::default, |(from, to)| self.links[from][to].traffic)
    }

    /// Calls `deliver` with each port that gets the frame. Only IPv4 and ARP travel.
    pub fn route(&mut self, from: usize, frame: &[u8], mut deliver: impl FnMut(usize)) {
        let (Some(header), Some(row)) = (frame.first_chunk::<14>(), self.links.get_mut(from)) else { return };
        let ports = match self.macs.iter().position(|mac| *mac == header[..6]) {
            Some(port) => port..port + 1,
            None => 0..self.macs.len(),
        };
        for to in ports.filter(|to| *to != from) {
            let link = &mut row[to];
            match [header[12], header[13]] {
                // Without ARP a one-way cut would become two-way, and senders would get errors, not silence.
                ARP => deliver(to),
                IPV4 if link.cut => {
                    link.traffic.dropped += 1;
                    self.backlog.iter_mut().for_each(|backlog| backlog.keep(from, to, frame));
                }
                IPV4 => {
                    link.traffic.forwarded += 1;
                    deliver(to);
                }
                _ => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVERYONE: [u8; 6] = [0xff; 6];

    /// Three nodes and the clients, where n2 cannot hear n1.
    fn one_way() -> (Switch, [Node; 3], Vec<[u8; 6]>) {
        let nodes = ["n1", "n2", "n3"].map(Node::new);
        let addresses = [1, 2, 3, 254].map(|host| Ipv4Addr::new(10, 77, 0, host));
        let mut switch = Switch::new(nodes.to_vec(), &addresses, None);
        switch.set(&[(&nodes[0], &nodes[1])].into_iter().collect());
        (switch, nodes, addresses.map(mac).to_vec())
    }

    fn receivers(switch: &mut Switch, from: usize, to: [u8; 6], kind: [u8; 2]) -> Vec<usize> {
        let mut ports = Vec::new();
        switch.route(from, &[&to[..], &[0; 6], &kind].concat(), |port| ports.push(port));
        ports
    }

    #[test]
    fn a_cut_drops_one_direction_and_counts_it() {
        let (mut switch, [n1, n2, _], macs) = one_way();
        assert!(receivers(&mut switch, 0, macs[1], IPV4).is_empty());
        assert_eq!(receivers(&mut switch, 1, macs[0], IPV4), [0]);
        assert_eq!(receivers(&mut switch, 3, macs[1], IPV4), [1]);
        assert_eq!(switch.traffic(&n1, &n2), Traffic { forwarded: 0, dropped: 1 });
        assert_eq!(switch.traffic(&n2, &n1), Traffic { forwarded: 1, dropped: 0 });
    }

    #[test]
    fn broadcasts_obey_the_matrix_but_arp_does_not() {
        let (mut switch, ..) = one_way();
        assert_eq!(receivers(&mut switch, 0, EVERYONE, IPV4), [2, 3]);
        assert_eq!(receivers(&mut switch, 0, EVERYONE, ARP), [1, 2, 3]);
    }

    #[test]
    fn other_frames_go_nowhere_and_are_no_evidence_of_a_cut() {
        let (mut switch, [n1, n2, _], _) = one_way();
        assert!(receivers(&mut switch, 0, EVERYONE, [0x86, 0xdd]).is_empty());
        switch.route(0, &[0xff; 13], |port| panic!("a runt reached port {port}"));
        assert_eq!(switch.traffic(&n1, &n2), Traffic::default());
    }
}
