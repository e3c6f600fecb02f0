//! The fates of frames, on a switch with three nodes and the clients, and no kernel.

use std::net::Ipv4Addr;
use std::time::Duration;

use etherparse::{PacketBuilder, SlicedPacket, TransportSlice};

use super::delay::MAX_FRAMES;
use super::packet::{self, Packet};
use super::switch::{LinkCounters, Switch, mac};
use super::{Link, RuleId};
use crate::fault::network::{Cut, Degradation, InterceptOptions, LinkEffect, message_pattern};

const DROP: LinkEffect = LinkEffect::Cut(Cut::Drop);
const HOLD: LinkEffect = LinkEffect::Cut(Cut::Hold);
const RESET: LinkEffect = LinkEffect::Cut(Cut::Reset);
const LINK: Link = (0, 1);

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

fn address(port: usize) -> Ipv4Addr {
    Ipv4Addr::new(10, 77, 0, port as u8 + 1)
}

fn ip((from, to): Link) -> etherparse::PacketBuilderStep<etherparse::IpHeaders> {
    let (from, to) = (address(from), address(to));
    PacketBuilder::ethernet2(mac(from), mac(to)).ipv4(from.octets(), to.octets(), 64)
}

fn udp(link: Link, port: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(link).udp(40_000, port).write(&mut frame, payload).unwrap();
    frame
}

fn tcp(link: Link, port: u16, payload: &[u8]) -> Vec<u8> {
    let mut frame = Vec::new();
    ip(link).tcp(40_000, port, 100, 1000).ack(777).write(&mut frame, payload).unwrap();
    frame
}

/// A switch, and what it has delivered.
struct Bench {
    switch: Switch,
    now: Duration,
    delivered: Vec<(Duration, Link, Vec<u8>)>,
}

impl Bench {
    fn new(speed: f64) -> Self {
        let switch = Switch::new(&[0, 1, 2, 3].map(address), speed);
        Self { switch, now: Duration::ZERO, delivered: Vec::new() }
    }

    fn degraded(how: Degradation) -> (Self, RuleId) {
        let mut bench = Self::new(1.0);
        let rule = bench.switch.add([LINK], &[], LinkEffect::Degrade(how));
        (bench, rule)
    }

    fn send(&mut self, from: usize, frame: &[u8]) {
        let Self { switch, now, delivered } = self;
        switch.route(*now, from, frame, &mut |link, frame| delivered.push((*now, link, frame.to_vec())));
    }

    /// Sends a datagram with each number, one a millisecond.
    fn count(&mut self, numbers: impl IntoIterator<Item = u8>) {
        for number in numbers {
            self.send(0, &udp(LINK, 7000, &[number]));
            self.wait(1);
        }
    }

    fn wait(&mut self, millis: u64) {
        let Self { switch, now, delivered } = self;
        for _ in 0..millis {
            *now += ms(1);
            switch.advance(*now, &mut |link, frame| delivered.push((*now, link, frame.to_vec())));
        }
    }

    fn lift(&mut self, rule: RuleId) {
        let Self { switch, now, delivered } = self;
        switch.lift(|id, _| id == rule, &mut |link, frame| delivered.push((*now, link, frame.to_vec())));
    }

    /// The last byte of each frame delivered.
    fn numbers(&self) -> Vec<u8> {
        self.delivered.iter().map(|(.., frame)| frame[frame.len() - 1]).collect()
    }

    fn links(&self) -> Vec<Link> {
        self.delivered.iter().map(|(_, link, _)| *link).collect()
    }
}

#[test]
fn a_cut_drops_one_direction_and_counts_it() {
    let mut bench = Bench::new(1.0);
    let rule = bench.switch.add([LINK], &[], DROP);
    for link in [(0, 1), (1, 0), (3, 1)] {
        bench.send(link.0, &udp(link, 7000, b"x"));
    }
    assert_eq!(bench.links(), [(1, 0), (3, 1)]);
    assert_eq!(bench.switch.traffic[0][1], LinkCounters { dropped: 1, ..LinkCounters::default() });
    assert_eq!(bench.switch.traffic[1][0], LinkCounters { forwarded: 1, ..LinkCounters::default() });
    assert_eq!(bench.switch.affected(rule), 1);
}

#[test]
fn broadcasts_obey_rules_but_arp_does_not_and_nothing_else_travels() {
    let mut bench = Bench::new(1.0);
    let rule = bench.switch.add([LINK], &[], DROP);
    for kind in [[0x08, 0x00], [0x08, 0x06], [0x86, 0xdd], [0x88, 0xcc]] {
        bench.send(0, &[&[0xff; 12][..], &kind].concat());
    }
    bench.send(0, &[0xff; 13]);
    assert_eq!(bench.links(), [(0, 2), (0, 3), (0, 1), (0, 2), (0, 3), (0, 2), (0, 3)]);
    assert_eq!(bench.switch.affected(rule), 2);
}

#[test]
fn a_firewall_that_has_forgotten_passes_only_connections_that_begin_later() {
    let mut bench = Bench::new(1.0);
    let rule = bench.switch.add([(0, 1), (1, 0)], &[], LinkEffect::Forget);
    let (mut syn, mut answer) = (Vec::new(), Vec::new());
    ip(LINK).tcp(40_000, 81, 1, 1000).syn().write(&mut syn, &[2]).unwrap();
    ip((1, 0)).tcp(81, 40_000, 1, 1000).ack(2).write(&mut answer, &[3]).unwrap();
    for (from, frame) in [(0, tcp(LINK, 80, &[1])), (0, syn), (1, answer), (0, udp(LINK, 80, &[4]))] {
        bench.send(from, &frame);
    }
    bench.send(0, &tcp(LINK, 80, &[5]));
    bench.lift(rule);
    bench.send(0, &tcp(LINK, 80, &[6]));
    assert_eq!(bench.numbers(), [2, 3, 4, 6]);
}

#[test]
fn a_narrow_link_sends_at_its_rate_and_drops_what_its_queue_cannot_take() {
    let (mut bench, _) =
        Bench::degraded(Degradation { bandwidth: Some(100_000.0), ..Degradation::default() });
    // Each frame has 1,000 bytes, and so takes 10 ms.
    (0..100).for_each(|number| bench.send(0, &udp(LINK, 7000, &[number; 958])));
    bench.wait(1000);
    assert_eq!(bench.numbers(), Vec::from_iter(0..26));
    assert!(bench.delivered.iter().zip(1..).all(|((time, ..), count)| *time == ms(10 * count)));
    assert_eq!(bench.switch.traffic[0][1].dropped, 74);
}

#[test]
fn a_cut_from_the_clients_spares_dns_but_not_a_nodes_own_port_53() {
    let mut bench = Bench::new(1.0);
    let rule = bench.switch.add([(0, 3), (3, 0)], &[], DROP);
    bench.send(0, &udp((0, 3), 53, &[1]));
    bench.send(3, &udp((3, 0), 53, &[2]));
    assert_eq!((bench.numbers(), bench.switch.affected(rule)), (vec![1], 1));
}

#[test]
fn a_link_carries_only_once_every_rule_on_it_is_lifted() {
    let mut bench = Bench::new(1.0);
    let rules = [DROP, DROP].map(|effect| bench.switch.add([LINK], &[], effect));
    bench.lift(rules[0]);
    bench.count([1]);
    bench.lift(rules[1]);
    bench.count([2]);
    assert_eq!(bench.numbers(), [2]);
}

#[test]
fn a_rule_with_ports_matches_either_end_and_spares_the_rest() {
    for (port, passed) in [(80, &[2, 3][..]), (81, &[1]), (40_000, &[])] {
        let mut bench = Bench::new(1.0);
        bench.switch.add([LINK], &[port], DROP);
        for frame in [tcp(LINK, 80, &[1]), tcp(LINK, 81, &[2]), udp(LINK, 81, &[3])] {
            bench.send(0, &frame);
        }
        assert_eq!(bench.numbers(), passed);
    }
}

#[test]
fn a_ping_is_no_evidence_and_only_a_whole_cut_stops_it() {
    let (mut bench, lossy) = Bench::degraded(Degradation { loss: 1.0, ..Degradation::default() });
    let ping = udp(LINK, 9, &[]);
    bench.send(0, &ping);
    let cut = bench.switch.add([LINK], &[], DROP);
    bench.send(0, &ping);
    assert_eq!(bench.switch.traffic[0][1], LinkCounters { pings: 1, ..LinkCounters::default() });
    assert_eq!([lossy, cut].map(|rule| bench.switch.affected(rule)), [0, 0]);
    assert!(!Packet::read(&ping).has_payload && !Packet::read(&tcp(LINK, 80, &[])).has_payload);
}

#[test]
fn a_reset_has_the_number_that_the_sender_expects_and_is_never_answered() {
    let mut bench = Bench::new(1.0);
    bench.switch.add([LINK], &[], RESET);
    let mut opening = Vec::new();
    ip(LINK).tcp(40_000, 80, u32::MAX, 1000).syn().write(&mut opening, &[]).unwrap();
    for frame in [tcp(LINK, 80, b"abc"), opening, udp(LINK, 80, &[0x50; 40])] {
        bench.send(0, &frame);
    }
    let resets = bench.delivered.iter().map(|(_, link, frame)| {
        let Some(TransportSlice::Tcp(tcp)) = SlicedPacket::from_ethernet(frame).unwrap().transport else {
            panic!("not TCP")
        };
        assert!(tcp.rst() && *link == (1, 0) && packet::reset(frame).is_none());
        (tcp.sequence_number(), tcp.ack().then(|| tcp.acknowledgment_number()))
    });
    assert_eq!(Vec::from_iter(resets), [(777, None), (0, Some(0))]);
}

#[test]
fn held_frames_come_in_order_when_the_last_hold_is_lifted() {
    let mut bench = Bench::new(1.0);
    let rules = [HOLD, HOLD].map(|effect| bench.switch.add([LINK], &[], effect));
    bench.count(1..=3);
    bench.lift(rules[0]);
    assert!(bench.delivered.is_empty());
    bench.lift(rules[1]);
    bench.count([4]);
    assert_eq!(bench.numbers(), [1, 2, 3, 4]);
}

#[test]
fn a_full_queue_counts_what_it_cannot_take() {
    for effect in [HOLD, LinkEffect::Degrade(Degradation { delay: ms(1), ..Degradation::default() })] {
        let (mut bench, frame) = (Bench::new(1.0), udp(LINK, 7000, b"x"));
        bench.switch.add([LINK], &[], effect);
        (0..MAX_FRAMES + 2).for_each(|_| bench.send(0, &frame));
        assert_eq!(bench.switch.overflowed, 2);
    }
}

#[test]
fn delays_add_up_are_in_the_clusters_time_and_are_never_early() {
    let mut bench = Bench::new(5.0);
    for delay in [ms(20), ms(30)] {
        bench.switch.add([LINK], &[], LinkEffect::Degrade(Degradation { delay, ..Degradation::default() }));
    }
    bench.count([1]);
    bench.wait(100);
    assert_eq!(Vec::from_iter(bench.delivered.iter().map(|(time, ..)| *time)), [ms(10)]);
}

#[test]
fn neither_jitter_nor_its_end_reorders() {
    let (mut bench, rule) = Bench::degraded(Degradation { jitter: ms(50), ..Degradation::default() });
    bench.count(0..100);
    bench.lift(rule);
    assert!(bench.switch.drained_at() > Some(bench.now));
    bench.count(100..200);
    assert_eq!(bench.numbers(), Vec::from_iter(0..200));
    assert_eq!(bench.switch.drained_at(), None);
}

#[test]
fn a_cut_stops_what_was_already_on_its_way() {
    let (mut bench, _) = Bench::degraded(Degradation { delay: ms(10), ..Degradation::default() });
    bench.count([1]);
    bench.switch.add([LINK], &[], DROP);
    bench.wait(100);
    assert_eq!(bench.switch.traffic[0][1], LinkCounters { dropped: 1, ..LinkCounters::default() });
}

#[test]
fn loss_duplication_and_reordering_follow_their_shares_and_the_seed() {
    let numbers = |how, seed| {
        let (mut bench, _) = Bench::degraded(how);
        bench.switch.seed(seed);
        bench.count(0..200);
        bench.wait(100);
        bench.numbers()
    };
    let lossy = Degradation { loss: 0.25, ..Degradation::default() };
    assert!((125..175).contains(&numbers(lossy, 1).len()));
    assert!(numbers(lossy, 1) == numbers(lossy, 1) && numbers(lossy, 1) != numbers(lossy, 2));
    let doubled = numbers(Degradation { duplicate: 0.25, ..Degradation::default() }, 1);
    assert!(doubled.is_sorted() && (225..275).contains(&doubled.len()));
    let shuffled = numbers(Degradation { reorder: 0.25, ..Degradation::default() }, 1);
    assert!(!shuffled.is_sorted() && shuffled.len() == 200);
}

#[test]
fn a_fast_run_gets_the_last_dropped_frame_of_each_tcp_flow_on_a_mended_link() {
    for (speed, late) in [(1.0, &[][..]), (2.0, &[2, 3])] {
        let mut bench = Bench::new(speed);
        let [rule, _] = [LINK, (0, 2)].map(|link| bench.switch.add([link], &[], DROP));
        let frames = [(LINK, 80, 1), (LINK, 80, 2), (LINK, 81, 3), ((0, 2), 80, 5)];
        frames.into_iter().for_each(|(link, port, number)| bench.send(0, &tcp(link, port, &[number])));
        bench.count([4]);
        bench.lift(rule);
        assert_eq!(bench.numbers(), late);
    }
}

/// A switch that intercepts on [`LINK`].
fn intercepting(options: &str) -> (Bench, RuleId) {
    let (mut bench, options) = (Bench::new(1.0), toml::from_str::<InterceptOptions>(options).unwrap());
    let rule = bench.switch.add([LINK], &[], LinkEffect::Intercept(options.interception(ms(100))));
    bench.switch.start_intercepting(rule, options.matching.map(|text| message_pattern(&text).unwrap()));
    (bench, rule)
}

#[test]
fn an_interception_takes_only_the_datagrams_that_it_picks() {
    for (options, before_heal, at_heal) in [
        ("nth = 2", &[1, 3, 4, 5][..], &[2][..]),
        ("nth = 2\ncount = 2\nhow = 'drop'", &[1, 4, 5], &[]),
        (r"matching = '[\x02\x04]'", &[1, 3, 5], &[2, 4]),
        ("matching = '[\\x02-\\x05]'\nnth = 2\nhow = 'duplicate'", &[1, 2, 3, 4, 5], &[3]),
        ("nth = 1\ndelay = '2ms'", &[2, 1, 3, 4, 5], &[]),
        ("sizes = [2, 9]", &[1, 2, 3, 4, 5], &[]),
    ] {
        let (mut bench, rule) = intercepting(options);
        bench.count(1..=5);
        assert_eq!(bench.numbers(), before_heal, "{options}");
        assert_eq!(bench.switch.first_intercepted(rule).is_some(), !options.starts_with("sizes"));
        bench.lift(rule);
        assert_eq!(bench.numbers()[before_heal.len()..], *at_heal, "{options}");
    }
}

#[test]
fn a_held_segment_blocks_its_direction_and_a_retransmission_is_no_new_message() {
    let segment = |sequence, payload: &[u8]| {
        let mut frame = Vec::new();
        ip(LINK).tcp(40_000, 7000, sequence, 1000).ack(7).write(&mut frame, payload).unwrap();
        frame
    };
    let (mut bench, rule) = intercepting("nth = 2");
    // The sequence numbers wrap around.
    for (sequence, payload) in
        [(u32::MAX, &[1][..]), (u32::MAX, &[1]), (0, &[2]), (1, &[3]), (0, &[2]), (2, &[])]
    {
        bench.send(0, &segment(sequence, payload));
    }
    assert_eq!(bench.numbers(), [1, 1, 0], "the last is a bare acknowledgement");
    bench.lift(rule);
    assert_eq!(bench.numbers()[3..], [2, 3]);
}

#[test]
fn a_message_that_a_cut_stops_is_not_counted_and_a_held_one_does_not_cross_a_cut() {
    let (mut bench, rule) = intercepting("nth = 1");
    let cut = bench.switch.add([LINK], &[], DROP);
    bench.count([1]);
    bench.lift(cut);
    bench.count([2, 3]);
    bench.switch.add([LINK], &[], DROP);
    bench.lift(rule);
    assert_eq!(bench.numbers(), [3]);
}
