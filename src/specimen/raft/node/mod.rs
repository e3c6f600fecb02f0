//! Raft, as a state machine with no I/O. "Section" refers to Ongaro and Ousterhout, "In Search of an Understandable
//! Consensus Algorithm" (2014), and "thesis" to Ongaro, "Consensus: Bridging Theory and Practice" (2014).
//!
//! Time is cut into terms, and a node votes once in each. Any two majorities share a node, so a term
//! has at most one leader. The leader copies its log to the others, and an entry of its own term that a
//! majority holds is committed. Nobody votes for a log that is behind their own, so every later leader
//! has that entry too. Timing decides only how soon there is a leader, never whether there are two.
//!
//! Two additions keep Raft live under partial partitions. With pre-vote (thesis 9.6), a node raises its term only once
//! a majority has lost its leader too, so a node that is merely cut off deposes nobody. With check-quorum (thesis 6.2),
//! a leader that no majority answers resigns, so that its heartbeats do not hold back a successor.
//!
//! Safety depends on the host, which syncs a turn's records before it sends any of that turn's messages.

mod clients;
mod election;

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;

use super::durable::{Ballot, Durable, Entry, Index, Position, Record, Term};
use super::flaw::Flaw;
use super::message::{BATCH_MAX, Body, Message};
use super::registers::Registers;
use crate::specimen::contract::{
    Algorithm, Answer, Input, NodeId, Now, RegisterRequest, RegisterWrite, Role, Roster, Status, Ticket, Work,
};
use crate::specimen::parts::{Detector, Followers, Timeouts, WaitingRequests};

#[derive(Clone, Copy)]
pub struct Config {
    pub roster: Roster,
    pub timeouts: Timeouts,
    pub pre_vote: bool,
    pub check_quorum: bool,
    /// How many followers a leader keeps one entry behind, so that they cannot succeed it.
    pub laggards: usize,
    pub flaw: Flaw,
}

pub struct Node {
    config: Config,
    durable: Durable,
    state: State,
    /// The last entry known to be committed. After a restart it is learnt again.
    committed: Index,
    /// When a leader's next heartbeat is due, or any other node's next election.
    deadline: Duration,
    detector: Detector,
    /// The random part of the current election timeout.
    jitter: Duration,
    random: ChaCha8Rng,
    work: Work<Message, Record>,
}

enum State {
    Follower { leader: Option<NodeId> },
    PreCandidate { votes: BTreeSet<NodeId> },
    Candidate { votes: BTreeSet<NodeId> },
    Leader { followers: Followers, waiting: WaitingRequests, registers: Box<Registers> },
}

impl Node {
    /// Starts as a follower, from the records on disk.
    pub fn start(config: Config, records: Vec<Record>, mut random: ChaCha8Rng, now: Duration) -> Self {
        let mut durable = Durable::default();
        records.into_iter().for_each(|record| durable.apply(record));
        durable.ballot = config.flaw.restored(durable.ballot);
        let state = State::Follower { leader: None };
        let mut node = Self {
            config,
            durable,
            state,
            committed: 0,
            deadline: now,
            detector: config.timeouts.detector(),
            jitter: config.timeouts.jitter(&mut random),
            random,
            work: Work::default(),
        };
        node.reset_election_timer(now);
        if config.flaw.starts_as_leader(node.durable.ballot, config.roster.own_id) {
            node.lead(now);
        }
        node
    }
}

impl Algorithm<Message, Record> for Node {
    fn status(&self, _: Now) -> Status {
        let (role, leader) = match self.state {
            State::Follower { leader } => (Role::Follower, leader),
            State::PreCandidate { .. } | State::Candidate { .. } => (Role::Candidate, None),
            State::Leader { .. } => (Role::Leader, Some(self.config.roster.own_id)),
        };
        Status { role, term: self.term(), leader }
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.deadline)
    }

    fn tick(&mut self, Now { monotonic: now, .. }: Now) {
        match self.state {
            _ if now < self.deadline => {}
            State::Leader { .. } if self.config.check_quorum && self.has_lost_quorum() => {
                self.follow(None, now)
            }
            State::Leader { .. } => self.heartbeat(now),
            _ if self.config.pre_vote => self.start_pre_vote(now),
            _ => self.campaign(now),
        }
    }

    fn handle(&mut self, input: Input<Message>, now: Now) {
        match input {
            Input::Message(from, message) => self.on_message(from, message, now.monotonic),
            Input::Request(ticket, request) => {
                let refusal = self.on_request(ticket, request).err();
                self.work.answers.extend(refusal.map(|refusal| (ticket, refusal)));
            }
        }
    }

    fn handle_register(&mut self, ticket: Ticket, access: RegisterRequest) -> Result<(), Answer> {
        self.on_register_request(ticket, access)
    }

    /// Ends a turn. A leader replicates here, so that all of the turn's requests share a batch.
    fn take_work(&mut self) -> Work<Message, Record> {
        self.advance_commit();
        self.answer_clients();
        self.replicate();
        std::mem::take(&mut self.work)
    }
}

// Messages.
impl Node {
    fn on_message(&mut self, from: NodeId, Message { term, body }: Message, now: Duration) {
        if term > self.term() {
            self.record(Record::Ballot(Ballot { term, vote: None }));
            self.follow(None, now);
        }
        let stale = self.config.flaw.is_stale(&body, term, self.term());
        let is_from_leader = !stale && matches!(body, Body::Append { .. });
        match body {
            // A refusal carries our term, which is how a deposed leader finds out.
            Body::RequestPreVote { .. } if stale => self.send(from, Body::PreVote { granted: false }),
            Body::RequestVote { .. } if stale => self.send(from, Body::Vote { granted: false }),
            Body::Append { previous, .. } if stale => self.reject(from, previous),
            _ if stale => {}
            Body::RequestPreVote { last } => self.on_request_pre_vote(from, last, now),
            Body::PreVote { granted: true } => self.count_pre_vote(from, now),
            Body::RequestVote { last } => self.on_request_vote(from, last, now),
            Body::Vote { granted: true } => self.count_vote(from, now),
            Body::PreVote { granted: false } | Body::Vote { granted: false } => {}
            Body::Append { previous, entries, committed } => {
                self.follow(Some(from), now);
                self.detector.hear(from, now);
                self.on_append(from, previous, entries, committed);
            }
            Body::Confirm { round } => self.send(from, Body::Confirmed { round }),
            Body::Confirmed { round } => {
                if let State::Leader { registers, .. } = &mut self.state {
                    registers.confirm(from, round);
                }
            }
            Body::Accepted { matched } => {
                if let State::Leader { followers, .. } = &mut self.state {
                    followers.accepted(from, matched);
                }
            }
            // Each side skips what the other's terms rule out, so a round trip goes back a term, not an entry.
            Body::Rejected { previous, hint } => {
                if let State::Leader { followers, .. } = &mut self.state {
                    followers.redirect(from, previous, self.durable.log.last_within(hint).index);
                }
            }
        }
        if self.config.flaw.postpones_election(is_from_leader) && !matches!(self.state, State::Leader { .. })
        {
            self.reset_election_timer(now);
        }
    }
}

// Replication, as a follower.
impl Node {
    fn on_append(&mut self, leader: NodeId, previous: Position, entries: Vec<Entry>, committed: Index) {
        // Log matching (section 5.3): a term's leader makes one entry per index, and a follower accepts an entry only
        // after its predecessor. So two logs that share a position are equal up to it.
        if !self.durable.log.holds(previous) {
            return self.reject(leader, previous);
        }
        let matched = previous.index + entries.len();
        for (index, entry) in (previous.index + 1..).zip(entries) {
            // Only a conflict may truncate the log: a late message must not undo what a newer one added.
            if !self.durable.log.holds(Position { term: entry.term, index }) {
                self.record(Record::Entry(index, entry));
            }
        }
        // What lies beyond `matched` may be left over from another leader.
        self.committed = self.committed.max(committed.min(matched));
        self.send(leader, Body::Accepted { matched });
    }

    fn reject(&mut self, leader: NodeId, previous: Position) {
        let hint =
            self.durable.log.last_within(Position { index: previous.index.saturating_sub(1), ..previous });
        self.send(leader, Body::Rejected { previous: previous.index, hint });
    }
}

// Replication, as the leader.
impl Node {
    fn heartbeat(&mut self, now: Duration) {
        self.deadline = now + self.detector.heartbeat_interval();
        if let State::Leader { followers, registers, .. } = &mut self.state {
            followers.queue_heartbeat();
            registers.queue_heartbeat();
        }
    }

    /// Whether no majority has answered for the longest election timeout.
    fn has_lost_quorum(&self) -> bool {
        let State::Leader { followers, .. } = &self.state else { return false };
        !followers.are_answering(self.majority(), self.config.timeouts.heartbeats_in_longest())
    }

    fn replicate(&mut self) {
        let State::Leader { followers, .. } = &mut self.state else { return };
        let (log, Config { roster, laggards, .. }) = (&self.durable.log, self.config);
        let last = |follower| {
            log.last().index - usize::from(roster.peers().take(laggards).any(|peer| peer == follower))
        };
        for (follower, assumed) in followers.due(last) {
            let room = last(follower).saturating_sub(assumed).min(BATCH_MAX);
            let (previous, entries) = (log.position(assumed), log.after(assumed, room).to_vec());
            let body = Body::Append { previous, entries, committed: self.committed };
            self.work.messages.push((follower, Message { term: self.durable.ballot.term, body }));
        }
    }

    fn advance_commit(&mut self) {
        let State::Leader { followers, .. } = &self.state else { return };
        let index = followers.held_by(self.majority(), self.durable.log.last().index);
        // An older term's entry is not safe even on a majority: a node whose log ends in a later term can still be
        // elected, and overwrite it (section 5.4.2 and figure 8).
        if self.durable.log.holds(Position { term: self.term(), index }) {
            self.committed = self.committed.max(index);
        }
    }
}

// Bookkeeping.
impl Node {
    fn term(&self) -> Term {
        self.durable.ballot.term
    }

    fn majority(&self) -> usize {
        self.config.flaw.quorum(self.config.roster)
    }

    fn append(&mut self, value: Option<u64>, change: Option<RegisterWrite>) {
        let index = self.durable.log.last().index + 1;
        self.record(Record::Entry(index, Entry { term: self.term(), value, change }));
    }

    fn record(&mut self, record: Record) {
        self.durable.apply(record);
        self.work.records.push(record);
    }

    fn broadcast(&mut self, body: Body) {
        self.config.roster.peers().for_each(|peer| self.send(peer, body.clone()));
    }

    fn send(&mut self, to: NodeId, body: Body) {
        self.work.messages.push((to, Message { term: self.term(), body }));
    }
}
