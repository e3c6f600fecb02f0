//! Any bytes as a frame that a node sends.

use std::net::Ipv4Addr;
use std::time::Duration;

use super::packet::{DNS_PORT, Packet, PacketKind};
use super::switch::{Switch, mac};
use crate::fault::network::{Cut, LinkEffect};

/// Sends it as it is and to the other node's address, across each kind of cut. Only address resolution and DNS may
/// get through. It is also a query to the DNS server.
pub fn frames(bytes: &[u8]) {
    super::dns::answer(Some(&[]), bytes, 512);
    let packet = Packet::read(bytes);
    let passes = packet.kind == PacketKind::AddressResolution || packet.uses(&[DNS_PORT]);
    let addresses = [Ipv4Addr::new(10, 77, 0, 1), Ipv4Addr::new(10, 77, 0, 2)];
    let addressed = [&mac(addresses[1]), bytes.get(6..).unwrap_or_default()].concat();
    for cut in [Cut::Drop, Cut::Reset, Cut::Hold] {
        let mut switch = Switch::new(&addresses, 2.0);
        switch.add([(0, 1)], &[], LinkEffect::Cut(cut));
        for frame in [bytes, &addressed] {
            switch.route(Duration::ZERO, 0, frame, &mut |(_, to), _| {
                assert!(passes || (cut, to) == (Cut::Reset, 0))
            });
        }
        switch.lift(|_, _| true, &mut |link, _| assert_eq!(link, (0, 1)));
    }
}
