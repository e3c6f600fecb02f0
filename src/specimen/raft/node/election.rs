//! How a Raft node stands for election, votes, takes the lead and gives it up.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use rand::RngExt;

use super::{Node, Progress, State};
use crate::specimen::contract::{Answer, NodeId};
use crate::specimen::raft::durable::{Ballot, Position, Record};
use crate::specimen::raft::message::Body;

impl Node {
    /// A new draw for every round keeps two candidates from splitting the vote again and again.
    pub(super) fn reset_election_timer(&mut self, now: Duration) {
        self.deadline = now + self.random.random_range(self.config.timeout.clone());
    }

    pub(super) fn canvass(&mut self, now: Duration) {
        self.state = State::PreCandidate { votes: BTreeSet::new() };
        self.reset_election_timer(now);
        for peer in self.peers() {
            self.send(peer, Body::RequestPreVote { last: self.durable.log.last() });
        }
        self.count_pre_vote(self.config.id, now);
    }

    pub(super) fn on_request_pre_vote(&mut self, candidate: NodeId, last: Position, now: Duration) {
        let is_led = match self.state {
            State::Leader { .. } => true,
            State::Follower { leader: Some(_) } => now < self.heard + *self.config.timeout.start(),
            _ => false,
        };
        self.send(candidate, Body::PreVote { granted: !is_led && last >= self.durable.log.last() });
    }

    pub(super) fn count_pre_vote(&mut self, voter: NodeId, now: Duration) {
        let State::PreCandidate { votes } = &mut self.state else { return };
        votes.insert(voter);
        if votes.len() >= self.majority() {
            self.campaign(now);
        }
    }

    pub(super) fn campaign(&mut self, now: Duration) {
        self.record(Record::Ballot(Ballot { term: self.term() + 1, vote: Some(self.config.id) }));
        self.state = State::Candidate { votes: BTreeSet::new() };
        self.reset_election_timer(now);
        for peer in self.peers() {
            self.send(peer, Body::RequestVote { last: self.durable.log.last() });
        }
        self.count_vote(self.config.id, now);
    }

    pub(super) fn on_request_vote(&mut self, candidate: NodeId, last: Position, now: Duration) {
        let free = self.durable.ballot.vote.is_none_or(|vote| vote == candidate);
        let granted = free && last >= self.durable.log.last();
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

    fn lead(&mut self, now: Duration) {
        let assumed = self.durable.log.last().index;
        let followers = self
            .peers()
            .map(|peer| (peer, Progress { assumed, matched: 0, in_flight: false, unanswered: 0 }));
        self.state = State::Leader { followers: followers.collect(), pending: VecDeque::new() };
        // Inherited entries are committed only beneath one of this term, so make one at once.
        self.append(None);
        self.heartbeat(now);
    }

    pub(super) fn follow(&mut self, leader: Option<NodeId>, now: Duration) {
        if let State::Leader { pending, .. } = std::mem::replace(&mut self.state, State::Follower { leader })
        {
            // The next leader may commit these entries or overwrite them.
            self.work.answers.extend(pending.iter().map(|pending| (pending.ticket, Answer::Unknown)));
            self.reset_election_timer(now);
        }
    }
}
