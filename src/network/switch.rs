//! Applies the rules to each frame, and counts what happened. Pure: time is an argument.
//!
//! A frame is first degraded, then waits out its delay, and only then meets the cuts. So nothing crosses a
//! link while it is cut, not even what was already on its way.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use regex::bytes::Regex;

use super::Link;
use super::backlog::Backlog;
use super::delay::{DelayQueue, MAX_FRAMES};
use super::interceptor::{Interceptor, Verdict};
use super::meter::Meter;
use super::packet::{self, DNS_PORT, Packet, PacketKind, Payload};
use crate::fault::network::{Cut, Degradation, LinkEffect};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RuleId(pub u64);

/// A narrow link queues what it can send in this time, and drops what comes on top.
const QUEUE_TIME: Duration = Duration::from_millis(250);

/// However narrow a link is, its queue takes a few full frames.
const MIN_QUEUE_BYTES: f64 = 6000.0;

/// The two ends of a TCP connection, in order, each as a port of the switch and a port of TCP.
type Connection = [(usize, u16); 2];

fn connection(link: Link, packet: Packet) -> Option<Connection> {
    let [source, destination] = packet.ports.filter(|_| packet.kind == PacketKind::Tcp)?;
    let (from, to) = ((link.0, source), (link.1, destination));
    Some([from.min(to), from.max(to)])
}

/// The hardware address that goes with an address. It is fixed, so nobody has to learn it.
pub fn mac(ip: Ipv4Addr) -> [u8; 6] {
    let [a, b, c, d] = ip.octets();
    [0x02, 0x44, a, b, c, d]
}

/// What one direction of one link has carried. A ping is counted only in `pings`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LinkCounters {
    pub forwarded: u64,
    pub dropped: u64,
    pub pings: u64,
}

/// At most this many messages are noted until somebody takes them.
const MAX_SEEN: usize = 20_000;

/// A message that one node has sent to another, on a link that was not cut.
#[derive(Debug)]
pub struct SeenMessage {
    pub time: Duration,
    /// The positions of the sender and the receiver among the nodes.
    pub link: (usize, usize),
    pub ports: [u16; 2],
    pub is_datagram: bool,
    pub size: usize,
    pub head: Vec<u8>,
}

#[derive(Debug)]
struct ActiveRule {
    id: RuleId,
    /// Each link has the deadline of the last frame that the rule delayed on it, which the next frame may not overtake.
    links: BTreeMap<Link, Duration>,
    ports: Vec<u16>,
    effect: LinkEffect,
    affected: u64,
    /// Under a limit on bandwidth, when each link will have sent all that is in its queue.
    busy_until: BTreeMap<Link, Duration>,
    /// The connections that have begun under a rule that has forgotten the earlier ones.
    new_connections: BTreeSet<Connection>,
    interceptor: Option<Interceptor>,
}

impl ActiveRule {
    fn new(id: RuleId, links: BTreeMap<Link, Duration>, ports: &[u16], effect: LinkEffect) -> Self {
        let (busy_until, new_connections) = Default::default();
        Self {
            id,
            links,
            ports: ports.to_vec(),
            effect,
            affected: 0,
            busy_until,
            new_connections,
            interceptor: None,
        }
    }

    fn covers(&self, link: Link, packet: Packet) -> bool {
        self.links.contains_key(&link) && packet.uses(&self.ports)
    }

    fn cut(&self, link: Link, packet: Packet) -> Option<Cut> {
        let cut = match self.effect {
            LinkEffect::Cut(cut) => cut,
            LinkEffect::Forget if !self.new_connections.contains(&connection(link, packet)?) => Cut::Drop,
            LinkEffect::Forget | LinkEffect::Degrade(_) | LinkEffect::Intercept(_) => return None,
        };
        self.covers(link, packet).then_some(cut)
    }
}

/// The switch has a port for each node, in order, and a last one for the clients. Times are real, since the start.
#[derive(Debug)]
pub struct Switch {
    macs: Vec<[u8; 6]>,
    speed: f64,
    random: ChaCha8Rng,
    rules: Vec<ActiveRule>,
    rules_made: u64,
    /// Lifted rules whose delayed frames are still on their way. They only keep later frames behind those.
    draining: Vec<ActiveRule>,
    delayed: DelayQueue,
    held: Vec<(Link, Vec<u8>)>,
    backlog: Option<Backlog>,
    /// The counts, indexed by sending port and then by receiving port.
    pub traffic: Vec<Vec<LinkCounters>>,
    /// The frames for which a queue had no room.
    pub overflowed: u64,
    pub meter: Option<Meter>,
    /// The messages between nodes, if somebody wants to know them.
    pub seen: Option<Vec<SeenMessage>>,
}

impl Switch {
    pub fn new(addresses: &[Ipv4Addr], speed: f64) -> Self {
        Self {
            macs: addresses.iter().copied().map(mac).collect(),
            speed,
            random: ChaCha8Rng::seed_from_u64(0),
            rules: Vec::new(),
            rules_made: 0,
            draining: Vec::new(),
            delayed: DelayQueue::default(),
            held: Vec::new(),
            backlog: (speed > 1.0).then(Backlog::default),
            traffic: vec![vec![LinkCounters::default(); addresses.len()]; addresses.len()],
            overflowed: 0,
            meter: None,
            seen: None,
        }
    }

    pub fn seed(&mut self, seed: u64) {
        self.random = ChaCha8Rng::seed_from_u64(seed);
    }

    pub fn add(
        &mut self,
        links: impl IntoIterator<Item = Link>,
        ports: &[u16],
        effect: LinkEffect,
    ) -> RuleId {
        self.rules_made += 1;
        let links = links.into_iter().map(|link| (link, Duration::ZERO)).collect();
        let id = RuleId(self.rules_made);
        self.rules.push(ActiveRule::new(id, links, ports, effect));
        id
    }

    /// Makes a rule that intercepts take effect, for the messages that match `pattern`.
    pub fn start_intercepting(&mut self, id: RuleId, pattern: Option<Regex>) {
        if let Some(rule) = self.rules.iter_mut().find(|rule| rule.id == id)
            && let LinkEffect::Intercept(interception) = rule.effect
        {
            rule.interceptor = Some(Interceptor::new(interception, pattern, self.speed));
        }
    }

    /// The link of the first message that a rule has intercepted.
    pub fn first_intercepted(&self, id: RuleId) -> Option<Link> {
        self.rules.iter().find(|rule| rule.id == id)?.interceptor.as_ref()?.first
    }

    /// Takes links out of rules, all at one instant, and delivers what no longer has to wait.
    pub fn lift(&mut self, lifted: impl Fn(RuleId, Link) -> bool, deliver: &mut impl FnMut(Link, &[u8])) {
        let mut released = Vec::new();
        for ActiveRule { id, links, ports, effect, interceptor, .. } in &mut self.rules {
            released.extend(interceptor.iter_mut().flat_map(|it| it.release(|link| lifted(*id, link))));
            let links = links.extract_if(.., |link, _| lifted(*id, *link)).collect();
            if matches!(effect, LinkEffect::Degrade(_)) {
                let effect = LinkEffect::Degrade(Degradation::default());
                self.draining.push(ActiveRule::new(*id, links, ports, effect));
            }
        }
        self.rules.retain(|rule| !rule.links.is_empty());
        self.forget_drained();
        let cuts = |link, frame: &[u8]| {
            let packet = Packet::read(frame);
            self.rules.iter().filter_map(move |rule| rule.cut(link, packet))
        };
        released
            .extend(self.held.extract_if(.., |(link, frame)| cuts(*link, frame).all(|cut| cut != Cut::Hold)));
        if let Some(backlog) = &mut self.backlog {
            released.extend(backlog.release(|link, frame| cuts(link, frame).next().is_none()));
        }
        for (link, frame) in released {
            self.arrive(link, Packet::read(&frame), &frame, deliver);
        }
    }

    /// How many frames a rule that is still in force has affected.
    pub fn affected(&self, id: RuleId) -> u64 {
        self.rules.iter().find(|rule| rule.id == id).map_or(0, |rule| rule.affected)
            + u64::from(self.first_intercepted(id).is_some())
    }

    /// When the last frame arrives that waits because of a lifted rule.
    pub fn drained_at(&self) -> Option<Duration> {
        self.draining.iter().flat_map(|rule| rule.links.values()).max().copied()
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        let interceptors = self.rules.iter().filter_map(|rule| rule.interceptor.as_ref());
        interceptors.filter_map(Interceptor::next_deadline).chain(self.delayed.next_deadline()).min()
    }

    /// Delivers the delayed frames that are due.
    pub fn advance(&mut self, now: Duration, deliver: &mut impl FnMut(Link, &[u8])) {
        while let Some((link, frame)) = self.pop_due(now) {
            self.arrive(link, Packet::read(&frame), &frame, deliver);
        }
        self.forget_drained();
    }

    fn pop_due(&mut self, now: Duration) -> Option<(Link, Vec<u8>)> {
        let mut interceptors = self.rules.iter_mut().filter_map(|rule| rule.interceptor.as_mut());
        self.delayed.pop(now).or_else(|| interceptors.find_map(|interceptor| interceptor.pop_due(now)))
    }

    fn forget_drained(&mut self) {
        let next = self.delayed.next_deadline().unwrap_or(Duration::MAX);
        self.draining.retain(|rule| rule.links.values().any(|last| *last >= next));
    }

    /// Routes a new frame, after delivering those that are due.
    pub fn route(&mut self, now: Duration, from: usize, frame: &[u8], deliver: &mut impl FnMut(Link, &[u8])) {
        self.advance(now, deliver);
        let Some(header) = frame.first_chunk::<14>().filter(|_| from < self.macs.len()) else { return };
        let ports = match self.macs.iter().position(|mac| *mac == header[..6]) {
            Some(port) => port..port + 1,
            None => 0..self.macs.len(),
        };
        let packet = Packet::read(frame);
        for link in ports.filter(|to| *to != from).map(|to| (from, to)) {
            match packet.kind {
                // Without ARP a one-way cut would become two-way, and senders would get errors, not silence.
                PacketKind::AddressResolution => deliver(link, frame),
                PacketKind::Ping => self.ping(link, frame, deliver),
                PacketKind::Tcp | PacketKind::Other if self.is_dns(link, packet) => deliver(link, frame),
                PacketKind::Tcp | PacketKind::Other => self.depart(now, link, packet, frame, deliver),
                PacketKind::Ignored => {}
            }
        }
    }

    /// The DNS server shares the clients' link, but is no client, and has faults of its own.
    fn is_dns(&self, (from, to): Link, packet: Packet) -> bool {
        let server = (self.macs.len() - 1, DNS_PORT);
        packet
            .ports
            .is_some_and(|[source, destination]| [(from, source), (to, destination)].contains(&server))
    }

    /// A ping asks whether a link is wholly cut, so no other rule applies to it.
    fn ping(&mut self, link: Link, frame: &[u8], deliver: &mut impl FnMut(Link, &[u8])) {
        if self.rules.iter().all(|rule| rule.cut(link, Packet::default()).is_none()) {
            self.traffic[link.0][link.1].pings += 1;
            deliver(link, frame);
        }
    }

    fn depart(
        &mut self,
        now: Duration,
        link: Link,
        packet: Packet,
        frame: &[u8],
        deliver: &mut impl FnMut(Link, &[u8]),
    ) {
        let is_between_nodes = link.0.max(link.1) + 1 < self.macs.len();
        if let Some(meter) = self.meter.as_mut().filter(|_| is_between_nodes) {
            meter.count(now);
        }
        // A message that a cut stops anyway is neither noted nor counted by an interceptor.
        if self.rules.iter().all(|rule| rule.cut(link, packet).is_none()) {
            if is_between_nodes {
                self.note(now, link, packet, frame);
            }
            if self.intercept(now, link, packet, frame, deliver) {
                return;
            }
        }
        let (mut deadline, mut detour, mut copies) = (now, Duration::ZERO, 1);
        for rule in self.rules.iter_mut().chain(&mut self.draining).filter(|rule| packet.uses(&rule.ports)) {
            let (LinkEffect::Degrade(how), Some(last)) = (rule.effect, rule.links.get_mut(&link)) else {
                continue;
            };
            let [mut lost, doubled, overtaken] =
                [how.loss, how.duplicate, how.reorder].map(|share| self.random.random_bool(share));
            let mut delay = (how.delay + how.jitter.mul_f64(self.random.random())).div_f64(self.speed);
            if let Some(rate) = how.bandwidth.map(|rate| rate * self.speed) {
                let busy_until = rule.busy_until.entry(link).or_default();
                let queue =
                    QUEUE_TIME.div_f64(self.speed).max(Duration::from_secs_f64(MIN_QUEUE_BYTES / rate));
                lost |= busy_until.saturating_sub(now) > queue;
                if !lost {
                    *busy_until = now.max(*busy_until) + Duration::from_secs_f64(frame.len() as f64 / rate);
                    delay += *busy_until - now;
                }
            }
            rule.affected += u64::from(lost || doubled || overtaken || !delay.is_zero());
            if lost {
                self.traffic[link.0][link.1].dropped += 1;
                return;
            }
            deadline = (deadline + delay).max(*last);
            *last = deadline;
            copies += usize::from(doubled);
            if overtaken {
                detour += how.detour().div_f64(self.speed);
            }
        }
        for _ in 0..copies {
            if deadline + detour == now {
                self.arrive(link, packet, frame, deliver);
            } else if !self.delayed.push(deadline + detour, link, frame) {
                self.overflowed += 1;
            }
        }
    }

    fn note(&mut self, time: Duration, link: Link, packet: Packet, frame: &[u8]) {
        if let Some(seen) = self.seen.as_mut().filter(|seen| packet.has_payload && seen.len() < MAX_SEEN)
            && let Some((ports, payload)) = packet.ports.zip(Payload::read(frame))
        {
            let (size, head) = (payload.bytes.len(), payload.head().to_vec());
            seen.push(SeenMessage { time, link, ports, is_datagram: payload.sequence.is_none(), size, head });
        }
    }

    /// Shows a frame to the interceptors, and returns whether one has taken it.
    fn intercept(
        &mut self,
        now: Duration,
        link: Link,
        packet: Packet,
        frame: &[u8],
        deliver: &mut impl FnMut(Link, &[u8]),
    ) -> bool {
        let covering = self.rules.iter_mut().filter(|rule| rule.covers(link, packet));
        let mut verdicts =
            covering.filter_map(|rule| Some(rule.interceptor.as_mut()?.inspect(now, link, packet, frame)));
        match verdicts.find(|verdict| *verdict != Verdict::Pass) {
            None | Some(Verdict::Pass) => return false,
            Some(Verdict::Kept) => {}
            Some(Verdict::Overflow) => self.overflowed += 1,
            Some(Verdict::Drop) => {
                self.traffic[link.0][link.1].dropped += 1;
                if let Some(reset) = packet::reset(frame) {
                    packet::reset_in_place_of(frame).iter().for_each(|reset| deliver(link, reset));
                    deliver((link.1, link.0), &reset);
                }
            }
        }
        true
    }

    fn arrive(&mut self, link: Link, packet: Packet, frame: &[u8], deliver: &mut impl FnMut(Link, &[u8])) {
        for rule in self.rules.iter_mut().filter(|rule| packet.is_syn && rule.effect == LinkEffect::Forget) {
            rule.new_connections.extend(connection(link, packet).filter(|_| rule.covers(link, packet)));
        }
        let traffic = &mut self.traffic[link.0][link.1];
        let Some(cut) = self.rules.iter().filter_map(|rule| rule.cut(link, packet)).min() else {
            traffic.forwarded += 1;
            return deliver(link, frame);
        };
        for rule in self.rules.iter_mut().filter(|rule| rule.cut(link, packet) == Some(cut)) {
            rule.affected += 1;
        }
        traffic.dropped += u64::from(cut != Cut::Hold);
        match cut {
            Cut::Drop => self.backlog.iter_mut().for_each(|backlog| backlog.keep(link, packet, frame)),
            Cut::Reset => packet::reset(frame).iter().for_each(|reset| deliver((link.1, link.0), reset)),
            Cut::Hold if self.held.len() < MAX_FRAMES => self.held.push((link, frame.to_vec())),
            Cut::Hold => self.overflowed += 1,
        }
    }
}
