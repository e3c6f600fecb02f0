//! Takes single messages out of the traffic of some links, and keeps them. Pure: time is an argument.
//!
//! A message is a UDP datagram, or a TCP segment with new data. Nothing of the protocol above them is known.

use std::collections::BTreeMap;
use std::time::Duration;

use regex::bytes::Regex;

use super::Link;
use super::delay::MAX_FRAMES;
use super::packet::{Packet, Payload};
use crate::fault::network::{Fate, Interception};

/// What the switch does with a frame that an interceptor has seen.
#[derive(Debug, PartialEq, Eq)]
pub enum Verdict {
    Pass,
    /// The interceptor keeps the frame, or already keeps its data.
    Kept,
    Drop,
    /// There was no room to keep the frame.
    Overflow,
}

/// One direction of a TCP connection.
#[derive(Debug, Default)]
struct Flow {
    /// The sequence number after the newest data. A segment that ends there or earlier is a retransmission.
    end: Option<u32>,
    /// Until then a message is held, and whatever follows it must wait too.
    blocked_until: Duration,
}

#[derive(Debug)]
pub struct Interceptor {
    interception: Interception,
    pattern: Option<Regex>,
    /// How long a message is kept, in real time.
    delay: Option<Duration>,
    matched: u32,
    flows: BTreeMap<(Link, [u16; 2]), Flow>,
    /// The frames that are kept, by when they are due and then in the order of their arrival.
    kept: BTreeMap<(Duration, u64), (Link, Vec<u8>)>,
    frames_kept: u64,
    /// The link of the first message that was taken.
    pub first: Option<Link>,
}

impl Interceptor {
    pub fn new(interception: Interception, pattern: Option<Regex>, speed: f64) -> Self {
        let (delay, (flows, kept)) =
            (interception.delay.map(|delay| delay.div_f64(speed)), Default::default());
        Self { interception, pattern, delay, matched: 0, flows, kept, frames_kept: 0, first: None }
    }

    pub fn inspect(&mut self, now: Duration, link: Link, packet: Packet, frame: &[u8]) -> Verdict {
        let Some((ports, payload)) = packet.ports.and_then(|ports| Some((ports, Payload::read(frame)?)))
        else {
            return Verdict::Pass;
        };
        let (fate, due) =
            (self.interception.fate, self.delay.map_or(Duration::MAX, |delay| now.saturating_add(delay)));
        let Some(sequence) = payload.sequence else {
            return match (self.takes(link, &payload), fate) {
                (false, _) => Verdict::Pass,
                (true, Fate::Drop) => Verdict::Drop,
                (true, Fate::Hold) => self.keep(due, link, frame),
                (true, Fate::Duplicate) if self.keep(due, link, frame) == Verdict::Kept => Verdict::Pass,
                (true, Fate::Duplicate) => Verdict::Overflow,
            };
        };
        if packet.is_syn {
            self.flows.remove(&(link, ports));
            self.flows.remove(&((link.1, link.0), [ports[1], ports[0]]));
        }
        // A bare acknowledgement passes, so that the other direction of the connection goes on.
        if fate == Fate::Duplicate || payload.bytes.is_empty() && !payload.closes {
            return Verdict::Pass;
        }
        let mut flow = self.flows.remove(&(link, ports)).unwrap_or_default();
        let end = sequence.wrapping_add(payload.bytes.len() as u32);
        let is_new = flow.end.is_none_or(|newest| end.wrapping_sub(newest) as i32 > 0);
        flow.end = if is_new { Some(end) } else { flow.end };
        let is_taken = is_new && self.takes(link, &payload);
        if is_taken && fate == Fate::Hold {
            flow.blocked_until = due;
        }
        let verdict = match flow.blocked_until > now {
            _ if is_taken && fate == Fate::Drop => Verdict::Drop,
            true if is_new || payload.closes => self.keep(flow.blocked_until, link, frame),
            true => Verdict::Kept,
            false => Verdict::Pass,
        };
        if !payload.closes || flow.blocked_until > now {
            self.flows.insert((link, ports), flow);
        }
        verdict
    }

    /// Counts a message if it matches, and says whether it is one of those to take.
    fn takes(&mut self, link: Link, payload: &Payload) -> bool {
        let Interception { sizes: [least, most], skip, count, .. } = self.interception;
        if !(least.max(1)..=most).contains(&payload.bytes.len())
            || self.pattern.as_ref().is_some_and(|pattern| !pattern.is_match(payload.head()))
        {
            return false;
        }
        self.matched = self.matched.saturating_add(1);
        let is_taken = self.matched > skip && self.matched - skip <= count;
        self.first = self.first.or(is_taken.then_some(link));
        is_taken
    }

    fn keep(&mut self, due: Duration, link: Link, frame: &[u8]) -> Verdict {
        if self.kept.len() >= MAX_FRAMES {
            return Verdict::Overflow;
        }
        self.frames_kept += 1;
        self.kept.insert((due, self.frames_kept), (link, frame.to_vec()));
        Verdict::Kept
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.kept.keys().next().map(|(due, _)| *due).filter(|due| *due != Duration::MAX)
    }

    pub fn pop_due(&mut self, now: Duration) -> Option<(Link, Vec<u8>)> {
        self.kept.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }

    /// Takes out all that is kept for the links that are `lifted`.
    pub fn release(&mut self, lifted: impl Fn(Link) -> bool) -> Vec<(Link, Vec<u8>)> {
        self.kept.extract_if(.., |_, (link, _)| lifted(*link)).map(|(_, kept)| kept).collect()
    }
}
