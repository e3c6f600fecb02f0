//! The thread that forwards frames between the links, and the handle that changes its rules.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use nix::errno::Errno;
use tokio::sync::oneshot;

use super::Link;
use super::dns::Dns;
use super::meter::Meter;
use super::packet::Packet;
use super::ring::{Ring, Socket};
use super::switch::{LinkCounters, RuleId, SeenMessage, Switch};
use super::wiring::{self, FIRST_OUTER_INDEX};
use crate::fault::network::{End, Rule, message_pattern};
use crate::model::Node;

/// The running network.
#[derive(Clone)]
pub struct Network {
    pub dns: Dns,
    /// The switch's port for each node. The clients have the next port after those.
    ports: Arc<BTreeMap<Node, usize>>,
    origin: Instant,
    state: Arc<Mutex<State>>,
}

/// The loss and the delay that the forwarder itself has caused, because it could not keep up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Overload {
    /// Frames that were lost for lack of room.
    pub lost: u64,
    /// The longest that a frame waited for the forwarder, in real time.
    pub lateness: Duration,
}

struct State {
    switch: Switch,
    outlet: Outlet,
    lost: u64,
    lateness: Duration,
}

type Tap = Box<dyn FnMut(&[u8]) + Send>;

/// Where frames leave the switch.
struct Outlet {
    socket: Socket,
    unsent: u64,
    watches: Vec<Watch>,
    tap: Option<Tap>,
}

struct Watch {
    from: BTreeMap<usize, Node>,
    to: BTreeMap<usize, Node>,
    ports: Vec<u16>,
    sender: oneshot::Sender<(Node, Node)>,
}

impl Network {
    /// Starts forwarding. `addresses` has an entry for each of `nodes`, and then the clients'.
    pub async fn start(nodes: Vec<Node>, addresses: &[Ipv4Addr], speed: f64) -> Result<Self> {
        let switch = Switch::new(addresses, speed);
        let ports = Arc::new(BTreeMap::from_iter(nodes.into_iter().zip(0..)));
        let (opened, opening) = oneshot::channel();
        std::thread::Builder::new().name("network".into()).spawn(move || match Ring::open(ports.len()) {
            Ok(ring) => {
                let outlet = Outlet { socket: ring.socket.clone(), unsent: 0, watches: vec![], tap: None };
                let state = State { switch, outlet, lost: 0, lateness: Duration::ZERO };
                let (dns, state) = (Dns::default(), Arc::new(Mutex::new(state)));
                let network = Self { dns, ports, origin: Instant::now(), state };
                _ = opened.send(Ok(network.clone()));
                let Err(error) = network.forward(ring);
                // A run without its network would blame the system for the silence.
                tracing::error!(%error, "the network stopped");
                std::process::abort();
            }
            Err(error) => drop(opened.send(Err(error))),
        })?;
        opening.await?.context("cannot open a packet socket")
    }

    /// Seeds the draws of loss, jitter, duplication and reordering.
    pub fn seed(&self, seed: u64) {
        self.state().switch.seed(seed);
    }

    /// Shows `tap` every frame that is delivered from now on. It must not wait.
    pub fn tap(&self, tap: impl FnMut(&[u8]) + Send + 'static) {
        self.state().outlet.tap = Some(Box::new(tap));
    }

    /// Puts a rule in force. No frame escapes it after this returns.
    pub fn add(&self, rule: &Rule) -> RuleId {
        let links = Vec::from_iter(rule.links.iter().map(|(from, to)| self.link(from, to)));
        let pattern = rule.matching.as_deref().map(|text| message_pattern(text).expect("the plan is valid"));
        let switch = &mut self.state().switch;
        let id = switch.add(links, &rule.ports, rule.effect);
        switch.start_intercepting(id, pattern);
        id
    }

    /// The sender and the receiver of the first message that a rule has intercepted.
    pub fn first_intercepted(&self, rule: RuleId) -> Option<[Node; 2]> {
        let (from, to) = self.state().switch.first_intercepted(rule)?;
        let node = |port| self.ports.iter().find(|(_, other)| **other == port).map(|(node, _)| node.clone());
        Some([node(from)?, node(to)?])
    }

    /// Returns the time on the network's own clock, and the messages between nodes since the last call. None are noted
    /// before the first call.
    pub fn take_messages(&self) -> (Duration, Vec<SeenMessage>) {
        (self.origin.elapsed(), self.state().switch.seen.replace(Vec::new()).unwrap_or_default())
    }

    /// Takes some links out of some rules, all at one instant. A rule with no link left is gone.
    pub fn lift(&self, lifted: &[(RuleId, (End, End))]) {
        let lifted = BTreeSet::from_iter(lifted.iter().map(|(id, (from, to))| (*id, self.link(from, to))));
        let State { switch, outlet, .. } = &mut *self.state();
        switch.lift(|id, link| lifted.contains(&(id, link)), &mut |link, frame| outlet.deliver(link, frame));
    }

    /// Gives a node's interface its carrier, or takes it away.
    pub fn set_carrier(&self, node: &Node, has_carrier: bool) -> Result<()> {
        wiring::set_outer_end(self.ports[node], has_carrier).context("cannot switch a link on or off")
    }

    /// How many frames of the system or the clients a rule has affected.
    pub fn affected(&self, rule: RuleId) -> u64 {
        self.state().switch.affected(rule)
    }

    /// Returns how much longer, in real time, frames will be delayed by rules that have been lifted.
    pub fn drain_time(&self) -> Duration {
        self.state().switch.drained_at().unwrap_or_default().saturating_sub(self.origin.elapsed())
    }

    pub fn traffic(&self, from: &End, to: &End) -> LinkCounters {
        let (from, to) = self.link(from, to);
        self.state().switch.traffic[from][to]
    }

    /// Fires, with sender and receiver, when the next TCP or UDP packet with a payload from one of `from`
    /// to one of `to` has been delivered. If there are `ports`, it must be from or to one of them.
    pub fn next_payload(&self, from: &[Node], to: &[Node], ports: &[u16]) -> oneshot::Receiver<(Node, Node)> {
        let by_port = |nodes: &[Node]| nodes.iter().map(|node| (self.ports[node], node.clone())).collect();
        let (sender, receiver) = oneshot::channel();
        let watch = Watch { from: by_port(from), to: by_port(to), ports: ports.to_vec(), sender };
        let watches = &mut self.state().outlet.watches;
        watches.retain(|watch| !watch.sender.is_closed());
        watches.push(watch);
        receiver
    }

    /// Begins to count what the nodes send to each other.
    pub fn start_meter(&self) {
        self.state().switch.meter = Some(Meter::new(self.origin.elapsed()));
    }

    /// Stops the meter. Returns the packets in its first `interval` of real time, and their peak rate per second.
    pub fn read_meter(&self, interval: Duration) -> (u64, u64) {
        let meter = self.state().switch.meter.take();
        meter.map_or((0, 0), |meter| meter.read(interval))
    }

    /// The overload since the last call.
    pub fn take_overload(&self) -> Overload {
        let State { switch, outlet, lost: total, lateness } = &mut *self.state();
        let lost = outlet.socket.take_drops()
            + std::mem::take(&mut outlet.unsent)
            + std::mem::take(&mut switch.overflowed);
        *total += lost;
        Overload { lost, lateness: std::mem::take(lateness) }
    }

    /// The total of the lost frames that [`Self::take_overload`] has returned.
    pub fn lost(&self) -> u64 {
        self.state().lost
    }

    fn link(&self, from: &End, to: &End) -> Link {
        let port = |end: &End| end.node().map_or(self.ports.len(), |node| self.ports[node]);
        (port(from), port(to))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of the switch panics")
    }

    fn forward(&self, mut ring: Ring) -> nix::Result<std::convert::Infallible> {
        // By default the kernel may add 50 µs to every wait.
        _ = nix::sys::prctl::set_timerslack(1);
        // Only this thread delays frames, so no earlier deadline can turn up while it waits.
        let mut deadline: Option<Duration> = None;
        loop {
            let timeout = deadline.map(|deadline| deadline.saturating_sub(self.origin.elapsed()));
            ring.receive(timeout, |arrival| {
                let State { switch, outlet, lateness, .. } = &mut *self.state();
                let (now, mut deliver) =
                    (self.origin.elapsed(), |link, frame: &[u8]| outlet.deliver(link, frame));
                *lateness = now.saturating_sub(deadline.unwrap_or(now)).max(*lateness);
                match arrival.filter(|arrival| arrival.interface >= FIRST_OUTER_INDEX) {
                    Some(arrival) => {
                        *lateness = arrival.at.elapsed().unwrap_or_default().max(*lateness);
                        let from = (arrival.interface - FIRST_OUTER_INDEX) as usize;
                        switch.route(now, from, arrival.frame, &mut deliver);
                    }
                    None => switch.advance(now, &mut deliver),
                }
                deadline = switch.next_deadline();
            })?;
        }
    }
}

impl Outlet {
    fn deliver(&mut self, (from, to): Link, frame: &[u8]) {
        if let Err(error) = self.socket.send(FIRST_OUTER_INDEX + to as u32, frame) {
            // Other errors are a node's doing: it may take its link down, or not have brought it up yet.
            self.unsent += u64::from(matches!(error, Errno::EAGAIN | Errno::ENOBUFS | Errno::ENOMEM));
            return tracing::trace!(%error, to, "a frame was not delivered");
        }
        let awaits = |watch: &mut Watch| {
            watch.from.contains_key(&from) && watch.to.contains_key(&to) && {
                let packet = Packet::read(frame);
                packet.has_payload && packet.uses(&watch.ports)
            }
        };
        for watch in self.watches.extract_if(.., awaits) {
            _ = watch.sender.send((watch.from[&from].clone(), watch.to[&to].clone()));
        }
        self.tap.iter_mut().for_each(|tap| tap(frame));
    }
}
