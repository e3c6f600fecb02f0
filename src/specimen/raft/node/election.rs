//! How a Raft node stands for election, votes, becomes leader and steps down.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Node, State};
use crate::specimen::contract::NodeId;
use crate::specimen::parts::{Followers, WaitingRequests};
use crate::specimen::raft::durable::{Ballot, Position, Record};
use crate::specimen::raft::message::Body;
use crate::specimen::raft::registers::Registers;

impl Node {
    /// A new random timeout in every round keeps candidates from splitting the vote repeatedly (section 5.2).
    pub(super) fn reset_election_timer(&mut self, now: Duration) {
        self.jitter = self.config.flaw.jitter(self.jitter, self.config.timeouts.jitter(&mut self.random));
        self.deadline = now + self.detector.timeout() + self.jitter;
    }

    pub(super) fn start_pre_vote(&mut self, now: Duration) {
        self.state = State::PreCandidate { votes: BTreeSet::new() };
        self.reset_election_timer(now);
        self.broadcast(Body::RequestPreVote { last: self.durable.log.last() });
        self.count_pre_vote(self.config.roster.own_id, now);
    }

    pub(super) fn on_request_pre_vote(&mut self, candidate: NodeId, last: Position, now: Duration) {
        let is_led = match self.state {
            State::Leader { .. } => true,
            State::Follower { leader: Some(_) } => self.detector.trusts(now),
            _ => false,
        };
        let granted = !is_led && self.config.flaw.is_up_to_date(last, self.durable.log.last());
        self.send(candidate, Body::PreVote { granted });
    }

    pub(super) fn count_pre_vote(&mut self, voter: NodeId, now: Duration) {
        let State::PreCandidate { votes } = &mut self.state else { return };
        votes.insert(voter);
        if votes.len() >= self.majority() {
            self.campaign(now);
        }
    }

    pub(super) fn campaign(&mut self, now: Duration) {
        self.record(Record::Ballot(Ballot { term: self.term() + 1, vote: Some(self.config.roster.own_id) }));
        self.state = State::Candidate { votes: BTreeSet::new() };
        self.reset_election_timer(now);
        self.broadcast(Body::RequestVote { last: self.durable.log.last() });
        self.count_vote(self.config.roster.own_id, now);
    }

    pub(super) fn on_request_vote(&mut self, candidate: NodeId, last: Position, now: Duration) {
        let flaw = self.config.flaw;
        let granted = flaw.may_vote(self.durable.ballot, candidate)
            && flaw.is_up_to_date(last, self.durable.log.last());
        // A refusal leaves the timer alone, or a candidate that cannot win would hold back one that can.
        if granted {
            self.record(Record::Ballot(Ballot { term: self.term(), vote: Some(candidate) }));
            // Pre-votes that are still on their way must not start an election against this one.
            if matches!(self.state, State::PreCandidate { .. }) {
                self.follow(None, now);
            }
            self.reset_election_timer(now);
        }
        self.send(candidate, Body::Vote { granted });
    }

    pub(super) fn count_vote(&mut self, voter: NodeId, now: Duration) {
        let State::Candidate { votes } = &mut self.state else { return };
        votes.insert(voter);
        if votes.len() >= self.majority() {
            self.lead(now);
        }
    }

    pub(super) fn lead(&mut self, now: Duration) {
        let followers = Followers::new(self.config.roster, self.durable.log.last().index);
        let registers = Box::new(Registers::new(self.durable.log.last().index + 1));
        self.state = State::Leader { followers, waiting: WaitingRequests::default(), registers };
        // Entries of earlier terms are committed only along with an entry of this term, so append a no-op (section 8).
        self.append(None, None);
        self.heartbeat(now);
    }

    pub(super) fn follow(&mut self, leader: Option<NodeId>, now: Duration) {
        if let State::Leader { waiting, registers, .. } =
            std::mem::replace(&mut self.state, State::Follower { leader })
        {
            self.work.answers.extend(waiting.abandon().chain(registers.abandon()));
            self.reset_election_timer(now);
        }
    }
}
