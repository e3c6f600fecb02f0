//! Multi-Paxos (Lamport, "Paxos Made Simple", 2001), with no I/O. Every node is a proposer and an acceptor.
//!
//! A proposer picks a ballot above all that it has seen. In phase 1, Q1 acceptors promise to accept nothing
//! in a lower one, and tell what they have accepted so far. The proposer now leads that ballot. In each slot
//! it must propose the value that was accepted in the highest ballot, since that may have been chosen; only
//! after those may it propose its own. In phase 2, a value that Q2 acceptors accept in one ballot is chosen.
//!
//! Unlike in Raft, any node may win, however far behind: phase 1 brings it up to date.
//!
//! Paxos does not say when to propose. Here a node first asks for pre-votes (`Canvass`), so that a node that is merely
//! cut off deposes nobody. A leader resigns when fewer than Q2 nodes answer it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::rngs::ChaCha8Rng;

use super::acceptor::{Acceptor, Proposal, Record, Slot, Value};
use super::message::{BATCH_MAX, Body, Message};
use super::quorums::Quorums;
use crate::specimen::contract::{
    Algorithm, Answer, Input, NodeId, Now, Request, Role, Roster, Status, Ticket, Work,
};
use crate::specimen::parts::{Detector, Followers, Timeouts, WaitingRequests, page};

#[derive(Clone, Copy)]
pub struct Config {
    pub roster: Roster,
    pub timeouts: Timeouts,
    pub quorums: Quorums,
}

pub struct Node {
    config: Config,
    acceptor: Acceptor,
    /// Each slot up to this one is chosen, or was accepted in the promised ballot.
    matched: Slot,
    state: State,
    /// When a leader's next heartbeat is due, or any other node's next attempt to lead.
    deadline: Duration,
    detector: Detector,
    random: ChaCha8Rng,
    work: Work<Message, Record>,
}

enum State {
    Follower { leader: Option<NodeId> },
    Canvassing { supporters: BTreeSet<NodeId> },
    Preparing(PhaseOne),
    Leader { followers: Followers, waiting: WaitingRequests },
}

/// The replies that phase 1 has collected so far.
struct PhaseOne {
    /// The acceptors whose promise is not yet complete, each with the last slot that it has reported.
    awaited: BTreeMap<NodeId, Slot>,
    /// For each slot past the chosen ones, the proposal with the highest ballot.
    highest: BTreeMap<Slot, Proposal>,
}

impl Node {
    /// Starts as a follower, from the records on disk.
    pub fn start(config: Config, records: Vec<Record>, random: ChaCha8Rng, now: Duration) -> Self {
        let mut acceptor = Acceptor::default();
        records.into_iter().for_each(|record| acceptor.apply(record));
        let (matched, state) = (acceptor.chosen, State::Follower { leader: None });
        let (detector, work) = (config.timeouts.detector(), Work::default());
        let mut node = Self { config, acceptor, matched, state, deadline: now, detector, random, work };
        node.reset_timer(now);
        node
    }

    fn on_message(&mut self, from: NodeId, Message { ballot, body }: Message, now: Duration) {
        // Promising is always safe, so any message with a higher ballot is treated as a request for a promise.
        if ballot > self.acceptor.promised {
            self.record(Record::Promised(ballot));
            self.follow(None, now);
        }
        let is_outbid = ballot < self.acceptor.promised;
        match body {
            Body::Canvass | Body::Prepare { .. } | Body::Accept { .. } if is_outbid => {
                self.send(from, Body::Outbid)
            }
            _ if is_outbid => {}
            Body::Canvass => self.on_canvass(from, now),
            Body::Support => self.count_support(from, now),
            Body::Prepare { after } => {
                self.follow(None, now);
                let accepted = page(&self.acceptor.accepted, after, BATCH_MAX);
                self.send(from, Body::Promise { after, accepted });
            }
            Body::Promise { after, accepted } => self.on_promise(from, after, accepted, now),
            Body::Accept { after, values, chosen } => {
                self.detector.hear(from, now);
                self.follow(Some(from), now);
                self.on_accept(from, after, values, chosen);
            }
            Body::Accepted { through } => self.with_followers(|followers| followers.accepted(from, through)),
            Body::Behind { after, through } => {
                self.with_followers(|followers| followers.redirect(from, after, through))
            }
            Body::Outbid => {}
        }
    }
}

impl Algorithm<Message, Record> for Node {
    fn handle(&mut self, input: Input<Message>, now: Now) {
        match input {
            Input::Request(ticket, request) => self.on_request(ticket, request),
            Input::Message(from, message) => self.on_message(from, message, now.monotonic),
        }
    }

    fn tick(&mut self, Now { monotonic: now, .. }: Now) {
        let Config { timeouts, quorums, .. } = self.config;
        match &mut self.state {
            _ if now < self.deadline => {}
            State::Leader { followers, .. } => {
                if !followers.are_answering(quorums.acceptances, timeouts.heartbeats_in_longest()) {
                    return self.follow(None, now);
                }
                followers.queue_heartbeat();
                self.deadline = now + self.detector.heartbeat_interval();
            }
            _ => self.canvass(now),
        }
    }

    fn take_work(&mut self) -> Work<Message, Record> {
        self.drive_phase_two();
        // The record is added only when a sync is needed anyway.
        if !self.work.records.is_empty() {
            self.work.records.push(Record::Chosen(self.acceptor.chosen));
        }
        std::mem::take(&mut self.work)
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.deadline)
    }

    fn status(&self, _: Now) -> Status {
        let (role, leader) = match self.state {
            State::Follower { leader } => (Role::Follower, leader),
            State::Canvassing { .. } | State::Preparing(_) => (Role::Candidate, None),
            State::Leader { .. } => (Role::Leader, Some(self.config.roster.own_id)),
        };
        Status { role, term: self.acceptor.promised, leader }
    }
}

// When to propose.
impl Node {
    fn canvass(&mut self, now: Duration) {
        self.state = State::Canvassing { supporters: BTreeSet::new() };
        self.reset_timer(now);
        self.config.roster.peers().for_each(|peer| self.send(peer, Body::Canvass));
        self.count_support(self.config.roster.own_id, now);
    }

    fn on_canvass(&mut self, from: NodeId, now: Duration) {
        match self.state {
            State::Leader { .. } => {}
            State::Follower { leader: Some(_) } if self.detector.trusts(now) => {}
            _ => self.send(from, Body::Support),
        }
    }

    fn count_support(&mut self, supporter: NodeId, now: Duration) {
        let State::Canvassing { supporters } = &mut self.state else { return };
        supporters.insert(supporter);
        if supporters.len() >= self.config.quorums.larger() {
            self.prepare(now);
        }
    }

    fn follow(&mut self, leader: Option<NodeId>, now: Duration) {
        self.reset_timer(now);
        if let State::Leader { waiting, .. } = std::mem::replace(&mut self.state, State::Follower { leader })
        {
            self.work.answers.extend(waiting.abandon());
        }
    }

    /// The random part keeps two proposers from pre-empting each other for ever (section 2.4).
    fn reset_timer(&mut self, now: Duration) {
        self.deadline = now + self.detector.timeout() + self.config.timeouts.jitter(&mut self.random);
    }
}

// Phase 1 (section 2.2), run once for all slots that are not known to be chosen (section 3).
impl Node {
    fn prepare(&mut self, now: Duration) {
        let (roster, after) = (self.config.roster, self.acceptor.chosen);
        self.record(Record::Promised(self.acceptor.next_ballot(roster.own_id)));
        // The proposer counts its own promise first.
        let highest = (1..).zip(self.acceptor.accepted.iter().copied()).skip(after).collect();
        let awaited = roster.peers().map(|peer| (peer, after)).collect();
        self.state = State::Preparing(PhaseOne { awaited, highest });
        self.reset_timer(now);
        roster.peers().for_each(|peer| self.send(peer, Body::Prepare { after }));
        self.lead_if_promised(now);
    }

    fn on_promise(&mut self, from: NodeId, after: Slot, accepted: Vec<Proposal>, now: Duration) {
        let State::Preparing(phase_one) = &mut self.state else { return };
        if phase_one.awaited.get(&from) != Some(&after) {
            return;
        }
        for (slot, &proposal) in (after + 1..).zip(&accepted) {
            let highest = phase_one.highest.entry(slot).or_insert(proposal);
            if proposal.0 > highest.0 {
                *highest = proposal;
            }
        }
        if accepted.len() == BATCH_MAX {
            phase_one.awaited.insert(from, after + BATCH_MAX);
            self.send(from, Body::Prepare { after: after + BATCH_MAX });
            self.reset_timer(now);
        } else {
            phase_one.awaited.remove(&from);
            self.lead_if_promised(now);
        }
    }

    fn lead_if_promised(&mut self, now: Duration) {
        let State::Preparing(phase_one) = &mut self.state else { return };
        if self.config.roster.size - phase_one.awaited.len() < self.config.quorums.promises {
            return;
        }
        let inherited = std::mem::take(&mut phase_one.highest);
        let followers = Followers::new(self.config.roster, self.acceptor.chosen);
        (self.state, self.deadline) = (State::Leader { followers, waiting: WaitingRequests::default() }, now);
        inherited.into_values().for_each(|Proposal(_, value)| self.accept_next(value));
    }
}

// Phase 2.
impl Node {
    fn on_request(&mut self, ticket: Ticket, request: Request) {
        let admission = match &mut self.state {
            State::Leader { waiting, .. } => waiting.admit(self.matched + 1, ticket, request),
            _ => Err(Answer::Refused("not the leader")),
        };
        match admission {
            Ok(()) => self.accept_next(request.value()),
            Err(refusal) => self.work.answers.push((ticket, refusal)),
        }
    }

    fn on_accept(&mut self, leader: NodeId, after: Slot, values: Vec<Value>, chosen: Slot) {
        let Some(known) = self.matched.checked_sub(after) else {
            return self.send(leader, Body::Behind { after, through: self.matched });
        };
        values.into_iter().skip(known).for_each(|value| self.accept_next(value));
        // What lies beyond `matched` is from older ballots, and may not be what was chosen.
        self.acceptor.chosen = self.acceptor.chosen.max(chosen.min(self.matched));
        self.send(leader, Body::Accepted { through: self.matched });
    }

    fn accept_next(&mut self, value: Value) {
        self.matched += 1;
        self.record(Record::Accepted(self.matched, Proposal(self.acceptor.promised, value)));
    }

    /// Learns what is chosen, tells the clients, and sends what is due.
    fn drive_phase_two(&mut self) {
        let State::Leader { followers, waiting } = &mut self.state else { return };
        let Acceptor { promised: ballot, accepted, chosen } = &mut self.acceptor;
        *chosen = followers.held_by(self.config.quorums.acceptances, self.matched).max(*chosen);
        let items = |slot| accepted[..slot].iter().filter_map(|proposal: &Proposal| proposal.1).collect();
        self.work.answers.extend(waiting.answer(*ballot, *chosen, *chosen, items));
        for (follower, after) in followers.due(|_| self.matched) {
            let values = page(accepted, after, BATCH_MAX).into_iter().map(|proposal| proposal.1).collect();
            let body = Body::Accept { after, values, chosen: *chosen };
            self.work.messages.push((follower, Message { ballot: *ballot, body }));
        }
    }
}

// Bookkeeping.
impl Node {
    fn with_followers(&mut self, update: impl FnOnce(&mut Followers)) {
        if let State::Leader { followers, .. } = &mut self.state {
            update(followers);
        }
    }

    fn record(&mut self, record: Record) {
        if matches!(record, Record::Promised(_)) {
            self.matched = self.acceptor.chosen;
        }
        self.acceptor.apply(record);
        self.work.records.push(record);
    }

    fn send(&mut self, to: NodeId, body: Body) {
        self.work.messages.push((to, Message { ballot: self.acceptor.promised, body }));
    }
}
