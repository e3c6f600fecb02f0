//! Any bytes as a frame, a DNS query or a series of messages that a node sends.

use std::net::Ipv4Addr;
use std::time::Duration;

use etherparse::PacketBuilder;
use simple_dns::PacketFlag;

use super::classes::Classifier;
use super::dns::{self, Host};
use super::packet::{DNS_PORT, Packet, PacketKind};
use super::switch::{Switch, mac};
use crate::fault::network::{Cut, Fate, Interception, LinkEffect};
use crate::fault::occurrence::{Occurrence, Shape};
use crate::model::Node;

/// Sends it as it is and to the other node's address, across each kind of cut. Only address resolution and DNS may
/// get through.
pub fn frames(bytes: &[u8]) {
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

pub fn messages(bytes: &[u8]) {
    dns_query(bytes);
    let sent = Vec::from_iter(bytes.split(|byte| *byte == b'|').filter_map(message));
    for fate in [Fate::Hold, Fate::Drop, Fate::Duplicate] {
        intercept(&sent, fate);
    }
}

/// An answer belongs to its query, and fits in a datagram.
fn dns_query(bytes: &[u8]) {
    let hosts = Vec::from_iter((1..=20).map(|number| Host {
        name: Node::new(&format!("n{number}")),
        pool: "main".to_owned(),
        aliases: vec!["db".to_owned()],
        ip: address(number),
        ip6: Some(address(number).to_ipv6_mapped()),
        services: [("raft".to_owned(), 2380)].into(),
    }));
    for hosts in [Some(&hosts[..]), None] {
        let Some(answer) = dns::answer(hosts, bytes, 512) else { continue };
        assert!(answer.len() <= 512 && answer[..2] == bytes[..2]);
        let reply = simple_dns::Packet::parse(&answer).expect("a resolver can read the answer");
        assert!(reply.has_flags(PacketFlag::RESPONSE) && reply.questions.len() == 1);
        assert!(reply.answers.is_empty() || hosts.is_some() && !reply.has_flags(PacketFlag::TRUNCATION));
        assert_eq!(dns::answer(hosts, &answer, 512), None);
    }
}

fn address(number: u8) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, number)
}

/// A frame between two of three nodes, with its sender. The first byte chooses the link and the kind of segment or
/// datagram, the second is the sequence number, and the rest is the payload.
fn message(bytes: &[u8]) -> Option<(usize, Vec<u8>)> {
    let ([kind, sequence], payload) = bytes.split_first_chunk()?;
    let (from, mut frame) = (kind % 3, Vec::new());
    let (source, destination) = (address(from), address((from + 1 + kind / 3 % 2) % 3));
    let ip = PacketBuilder::ethernet2(mac(source), mac(destination));
    let ip = ip.ipv4(source.octets(), destination.octets(), 64);
    // Half of the sequence numbers lie just before the point at which they wrap around.
    let sequence = i32::from(sequence.cast_signed()).cast_unsigned();
    let written = match kind / 6 % 5 {
        0 => ip.udp(40_000, 7000).write(&mut frame, payload),
        1 => ip.tcp(40_000, 7000, sequence, 0).syn().write(&mut frame, payload),
        2 => ip.tcp(40_000, 7000, sequence, 0).fin().write(&mut frame, payload),
        _ => ip.tcp(40_000, 7000, sequence, 0).ack(1).write(&mut frame, payload),
    };
    written.ok().map(|()| (from.into(), frame))
}

/// Only the second and third message are taken, and only the fate that was asked for befalls them.
fn intercept(sent: &[(usize, Vec<u8>)], fate: Fate) {
    let (mut switch, mut delivered) = (Switch::new(&[0, 1, 2, 3].map(address), 1.0), Vec::new());
    let mut deliver = |_: (usize, usize), frame: &[u8]| delivered.push(frame.to_vec());
    let links = (0..3).flat_map(|from| (0..3).map(move |to| (from, to)));
    let interception = Interception { sizes: [0, usize::MAX], skip: 1, count: 2, fate, delay: None };
    let rule = switch.add(links, &[], LinkEffect::Intercept(interception));
    switch.start_intercepting(rule, None);
    switch.seen = Some(Vec::new());
    sent.iter().for_each(|(from, frame)| switch.route(Duration::ZERO, *from, frame, &mut deliver));
    switch.lift(|_, _| true, &mut deliver);

    let is_datagram = |frame: &&Vec<u8>| Packet::read(frame).kind != PacketKind::Tcp;
    let before = sent.iter().map(|(_, frame)| frame).filter(is_datagram).count();
    let after = delivered.iter().filter(is_datagram).count();
    assert!(match fate {
        Fate::Hold => after == before,
        Fate::Drop => (after..=after + 2).contains(&before),
        Fate::Duplicate => (before..=before + 2).contains(&after),
    });
    assert!(delivered.iter().filter(is_datagram).all(|frame| sent.iter().any(|(_, sent)| sent == frame)));

    // A fault that is aimed at a class must be able to hit the messages that were put in it.
    let seen = switch.seen.unwrap_or_default();
    for (message, class) in seen.iter().zip(Classifier::default().classify(&seen)) {
        let Occurrence::Message { shape, .. } = class else { panic!("{class:?} is no message") };
        assert!(match shape {
            Shape::Words(words) =>
                words.iter().all(|it| memchr::memmem::find(&message.head, it.as_bytes()).is_some()),
            Shape::Byte { offset, value } => message.head[offset] == value,
            Shape::Sizes([least, most]) => (least..=most).contains(&message.size),
        });
    }
}
