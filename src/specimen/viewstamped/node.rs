//! Viewstamped Replication (Liskov and Cowling, "Viewstamped Replication Revisited", 2012), as a state machine with no
//! I/O.
//!
//! Nobody is elected: the replicas take turns, and the primary of view v is replica v mod N, counting from 0.
//! It copies its log to the backups, and an operation that a majority holds is committed.
//!
//! When a majority suspects the primary, those replicas enter the next view and never return to the old one. Each
//! reports its log to the next primary. Any majority includes a replica that has every committed operation, so the most
//! recent of those logs has them all, and starts the view. If the next primary is dead too, the view changes again.
//!
//! A backup swaps its log for the new view's in one step, once it has all that the view inherited. If it truncated its
//! log first, it could bring to the next view change a log that looks recent and lacks operations.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::durable::{Durable, Operation, Record, View, Viewstamp};
use super::flaw::Flaw;
use super::message::{BATCH_MAX, Body, Message};
use crate::specimen::contract::{
    Algorithm, Answer, Input, NodeId, Now, Request, Role, Roster, Status, Ticket, Work,
};
use crate::specimen::parts::{Detector, Followers, WaitingRequests, page};

/// A primary resigns when no majority has answered for twice the backups' timeout.
const UNANSWERED_HEARTBEATS_MAX: u32 = 6;

pub struct Node {
    roster: Roster,
    flaw: Flaw,
    durable: Durable,
    state: State,
    /// The operations received so far of a newer log. They follow the committed operations, which all logs share.
    incoming: Vec<Operation>,
    /// The replicas that have voted for a view change since the primary was last heard.
    voters: BTreeSet<NodeId>,
    /// When a primary's next heartbeat is due, or when any other replica suspects the primary.
    deadline: Duration,
    detector: Detector,
    work: Work<Message, Record>,
}

enum State {
    Backup,
    /// The new primary waits for a majority to report their logs.
    Gathering {
        offers: BTreeMap<NodeId, Viewstamp>,
    },
    /// The new primary fetches the most recent log.
    Fetching {
        source: NodeId,
        length: usize,
    },
    Primary {
        inherited: usize,
        backups: Followers,
        waiting: WaitingRequests,
    },
}

impl Node {
    /// Starts as a backup. If this replica is the primary of its stored view, that view is left to time out.
    pub fn start(
        roster: Roster,
        detector: Detector,
        flaw: Flaw,
        records: Vec<Record>,
        now: Duration,
    ) -> Self {
        let mut durable = Durable::default();
        records.iter().for_each(|record| durable.apply(record));
        let (incoming, voters, deadline) = (Vec::new(), BTreeSet::new(), now + detector.timeout());
        Self {
            roster,
            flaw,
            durable,
            state: State::Backup,
            incoming,
            voters,
            deadline,
            detector,
            work: Work::default(),
        }
    }

    fn primary(&self) -> NodeId {
        NodeId((self.durable.view % self.roster.size as u64) as usize + 1)
    }

    fn on_message(&mut self, from: NodeId, Message { view, body }: Message, now: Duration) {
        if view > self.durable.view {
            self.enter(view, now);
        }
        let is_outdated = view < self.durable.view;
        match body {
            Body::StartViewChange | Body::Prepare { .. } if is_outdated => self.send(from, Body::Outdated),
            _ if is_outdated => {}
            Body::StartViewChange => self.count_vote(from, now),
            Body::DoViewChange(stamp) => self.on_offer(from, stamp, now),
            Body::GetState { after } => {
                self.deadline = now + self.detector.timeout();
                let operations = page(&self.durable.log, after, BATCH_MAX);
                self.send(from, Body::NewState { after, operations });
            }
            Body::NewState { after, operations } => self.on_new_state(after, operations, now),
            Body::Prepare { inherited, after, operations, committed } => {
                self.detector.hear(from, now);
                self.voters.clear();
                self.deadline = now + self.detector.timeout();
                let reply = self.on_prepare(inherited, after, operations, committed);
                self.send(from, reply);
            }
            Body::PrepareOk { length } => self.with_backups(|backups| backups.accepted(from, length)),
            Body::Missing { after, wanted } => {
                self.with_backups(|backups| backups.redirect(from, after, wanted))
            }
            Body::Outdated => {}
        }
    }
}

impl Algorithm<Message, Record> for Node {
    fn handle(&mut self, input: Input<Message>, Now { monotonic: now, .. }: Now) {
        match input {
            Input::Message(from, message) => self.on_message(from, message, now),
            Input::Request(ticket, request) => self.on_request(ticket, request),
        }
    }

    fn tick(&mut self, Now { monotonic: now, .. }: Now) {
        if now < self.deadline {
            return;
        }
        self.deadline = now + self.detector.heartbeat_interval();
        match &mut self.state {
            State::Primary { backups, .. }
                if backups.are_answering(self.roster.majority(), UNANSWERED_HEARTBEATS_MAX) =>
            {
                backups.queue_heartbeat()
            }
            _ => self.suspect_primary(now),
        }
    }

    fn take_work(&mut self) -> Work<Message, Record> {
        self.replicate();
        std::mem::take(&mut self.work)
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.deadline)
    }

    fn status(&self, now: Now) -> Status {
        let role = match self.state {
            State::Primary { .. } => Role::Leader,
            State::Backup if self.durable.is_normal() && self.detector.trusts(now.monotonic) => {
                Role::Follower
            }
            _ => Role::Candidate,
        };
        Status { role, term: self.durable.view, leader: (role != Role::Candidate).then(|| self.primary()) }
    }
}

// The view change (section 4.2).
impl Node {
    fn suspect_primary(&mut self, now: Duration) {
        if matches!(self.state, State::Primary { .. }) {
            self.change_state(State::Backup);
            self.voters.clear();
        }
        self.broadcast(Body::StartViewChange);
        self.count_vote(self.roster.own_id, now);
    }

    /// A view change needs a majority, or a replica that is merely cut off would depose a healthy primary.
    fn count_vote(&mut self, voter: NodeId, now: Duration) {
        self.voters.insert(voter);
        if self.voters.contains(&self.roster.own_id) && self.voters.len() >= self.roster.majority() {
            self.enter(self.durable.view + 1, now);
            // Every replica is told, since the others may not have received each other's votes.
            self.broadcast(Body::DoViewChange(self.durable.stamp()));
        }
    }

    fn enter(&mut self, view: View, now: Duration) {
        self.record(Record::Entered(view));
        self.incoming.clear();
        self.voters.clear();
        self.deadline = now + self.detector.timeout();
        if self.primary() == self.roster.own_id {
            self.change_state(State::Gathering { offers: BTreeMap::new() });
            self.on_offer(self.roster.own_id, self.durable.stamp(), now);
        } else {
            self.change_state(State::Backup);
            self.send(self.primary(), Body::DoViewChange(self.durable.stamp()));
        }
    }

    fn on_offer(&mut self, from: NodeId, stamp: Viewstamp, now: Duration) {
        let State::Gathering { offers } = &mut self.state else { return };
        offers.insert(from, stamp);
        if offers.len() < self.roster.majority() {
            return;
        }
        let source = self.flaw.source(self.roster.own_id, offers);
        if source == self.roster.own_id {
            return self.start_view(self.durable.log.len(), now);
        }
        self.state = State::Fetching { source, length: offers[&source].length };
        self.send(source, Body::GetState { after: self.durable.committed });
    }

    fn on_new_state(&mut self, after: usize, operations: Vec<Operation>, now: Duration) {
        let State::Fetching { source, length } = self.state else { return };
        if after != self.durable.committed + self.incoming.len() {
            return;
        }
        let after = after + operations.len();
        self.incoming.extend(operations);
        if after >= length {
            return self.start_view(self.durable.committed, now);
        }
        self.deadline = now + self.detector.timeout();
        self.send(source, Body::GetState { after });
    }

    /// Becomes the primary. The log is the first `kept` operations of its own, and then the fetched operations.
    fn start_view(&mut self, kept: usize, now: Duration) {
        let fetched = std::mem::take(&mut self.incoming);
        self.log(kept, fetched);
        let backups = Followers::new(self.roster, self.durable.committed);
        self.state = State::Primary {
            inherited: self.durable.log.len(),
            backups,
            waiting: WaitingRequests::default(),
        };
        self.voters.clear();
        self.deadline = now;
    }

    fn change_state(&mut self, state: State) {
        if let State::Primary { waiting, .. } = std::mem::replace(&mut self.state, state) {
            self.work.answers.extend(waiting.abandon());
        }
    }
}

// Normal operation (section 4.1).
impl Node {
    fn on_request(&mut self, ticket: Ticket, request: Request) {
        let length = self.durable.log.len();
        let State::Primary { waiting, .. } = &mut self.state else {
            return self.work.answers.push((ticket, Answer::Refused("not the primary")));
        };
        match waiting.admit(length + 1, ticket, request) {
            Ok(()) => self.log(length, vec![request.value()]),
            Err(refusal) => self.work.answers.push((ticket, refusal)),
        }
    }

    /// Learns what is committed, tells the clients, and sends what is due.
    fn replicate(&mut self) {
        let State::Primary { inherited, backups, waiting } = &mut self.state else { return };
        let Durable { view, log, committed, .. } = &mut self.durable;
        *committed = backups.held_by(self.roster.majority(), log.len()).max(*committed);
        let items = |length| log[..length].iter().flatten().copied().collect();
        self.work.answers.extend(waiting.answer(*view, *committed, *committed, items));
        for (backup, after) in backups.due(|_| log.len()) {
            let operations = page(log, after, BATCH_MAX);
            let body = Body::Prepare { inherited: *inherited, after, operations, committed: *committed };
            self.work.messages.push((backup, Message { view: *view, body }));
        }
    }

    fn on_prepare(
        &mut self,
        inherited: usize,
        after: usize,
        operations: Vec<Operation>,
        committed: usize,
    ) -> Body {
        let is_normal = self.durable.is_normal();
        // Of a log from an earlier view, only the committed part can be trusted.
        let kept = if is_normal { self.durable.log.len() } else { self.durable.committed.min(inherited) };
        if let Some(known) = (kept + self.incoming.len()).checked_sub(after) {
            self.incoming.extend(operations.into_iter().skip(known));
        }
        let length = kept + self.incoming.len();
        if length < inherited.max(after) {
            return Body::Missing { after, wanted: length };
        }
        let arrived = std::mem::take(&mut self.incoming);
        if !is_normal || !arrived.is_empty() {
            self.log(kept, arrived);
        }
        self.durable.committed = self.durable.committed.max(committed.min(length));
        Body::PrepareOk { length }
    }
}

// Bookkeeping.
impl Node {
    fn with_backups(&mut self, update: impl FnOnce(&mut Followers)) {
        if let State::Primary { backups, .. } = &mut self.state {
            update(backups);
        }
    }

    fn log(&mut self, after: usize, operations: Vec<Operation>) {
        self.record(Record::Logged { after, operations, committed: self.durable.committed.min(after) });
    }

    fn record(&mut self, record: Record) {
        self.durable.apply(&record);
        self.work.records.push(record);
    }

    fn broadcast(&mut self, body: Body) {
        self.roster.peers().for_each(|peer| self.send(peer, body.clone()));
    }

    fn send(&mut self, to: NodeId, body: Body) {
        self.work.messages.push((to, Message { view: self.durable.view, body }));
    }
}
