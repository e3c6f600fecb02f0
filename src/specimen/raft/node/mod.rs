//! Raft, as a state machine with no I/O: input, time and randomness in; work out.
//!
//! Time is cut into terms, and a node votes once in each. Any two majorities share a node, so a term
//! has at most one leader. The leader copies its log to the others, and an entry of its own term that a
//! majority holds is committed. Nobody votes for a log that is behind their own, so every later leader
//! has that entry too. Timing decides only how soon there is a leader, never whether there are two.
//!
//! Two additions keep it live when links fail in part. With pre-vote, a node raises its term only once a
//! majority has lost its leader too, so one that is merely cut off deposes nobody. With check-quorum, a
//! leader that no majority answers resigns, so that its heartbeats hold back no successor.
//!
//! All of this rests on the host, which syncs a turn's records before it sends anything of that turn.

mod election;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;

use super::durable::{Ballot, Durable, Entry, Index, Position, Record, Term};
use super::flaw::Flaw;
use super::message::{BATCH_MAX, Body, Message};
use crate::specimen::contract::{Algorithm, Answer, Input, NodeId, Now, Request, Role, Status, Ticket, Work};

/// The most requests that may wait for a commit. A leader that is cut off refuses the rest.
pub const PENDING_MAX: usize = 1024;

/// With three, one lost heartbeat does not start an election.
const HEARTBEATS_PER_TIMEOUT: u32 = 3;

pub struct Config {
    pub id: NodeId,
    pub cluster_size: usize,
    /// The range that election timeouts are drawn from.
    pub timeout: RangeInclusive<Duration>,
    pub pre_vote: bool,
    pub check_quorum: bool,
    pub flaw: Flaw,
}

pub struct Node {
    config: Config,
    durable: Durable,
    state: State,
    /// The last entry known to be committed. After a restart it is learnt again.
    committed: Index,
    /// When a leader's next heartbeat is due, or anyone else's next election.
    deadline: Duration,
    /// When a leader was last heard.
    heard: Duration,
    random: ChaCha8Rng,
    work: Work<Message, Record>,
}

enum State {
    Follower { leader: Option<NodeId> },
    PreCandidate { votes: BTreeSet<NodeId> },
    Candidate { votes: BTreeSet<NodeId> },
    Leader { followers: BTreeMap<NodeId, Progress>, pending: VecDeque<Pending> },
}

/// What a leader knows of one follower's log.
struct Progress {
    /// How far it is believed to equal the leader's. The next batch follows this entry.
    assumed: Index,
    /// How far it is known to.
    matched: Index,
    /// A batch is under way. The next waits for its reply; if either is lost, a heartbeat repeats it.
    in_flight: bool,
    /// The heartbeats since its last reply. Time would also count the leader's own stalls against it.
    unanswered: u32,
}

/// A request that is answered once the entry at `index` is committed.
struct Pending {
    index: Index,
    ticket: Ticket,
    request: Request,
}

impl Node {
    /// Starts as a follower, from the records of all earlier lives.
    pub fn start(config: Config, records: Vec<Record>, random: ChaCha8Rng, now: Duration) -> Self {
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
            heard: now,
            random,
            work: Work::default(),
        };
        node.reset_election_timer(now);
        node
    }
}

impl Algorithm<Message, Record> for Node {
    fn status(&self, _: Now) -> Status {
        let (role, leader) = match self.state {
            State::Follower { leader } => (Role::Follower, leader),
            State::PreCandidate { .. } | State::Candidate { .. } => (Role::Candidate, None),
            State::Leader { .. } => (Role::Leader, Some(self.config.id)),
        };
        Status { role, term: self.term(), leader }
    }

    fn deadline(&self) -> Option<Duration> {
        Some(self.deadline)
    }

    fn tick(&mut self, Now { monotonic: now, .. }: Now) {
        match self.state {
            _ if now < self.deadline => {}
            State::Leader { .. } if self.config.check_quorum && self.is_deserted() => self.follow(None, now),
            State::Leader { .. } => self.heartbeat(now),
            _ if self.config.pre_vote => self.canvass(now),
            _ => self.campaign(now),
        }
    }

    fn handle(&mut self, input: Input<Message>, now: Now) {
        match input {
            Input::Message(from, message) => self.on_message(from, message, now.monotonic),
            Input::Request(ticket, request) => self.on_request(ticket, request),
        }
    }

    /// Ends a turn. A leader does its rounds here, so that all of the turn's requests share a batch.
    fn take_work(&mut self) -> Work<Message, Record> {
        self.advance_commit();
        self.answer_pending();
        let last = self.durable.log.last().index;
        self.replicate(|progress| !progress.in_flight && progress.assumed < last);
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
        let stale = term < self.term();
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
                self.heard = now;
                self.reset_election_timer(now);
                self.on_append(from, previous, entries, committed);
            }
            Body::Accepted { matched } => self.on_accepted(from, matched),
            Body::Rejected { previous, hint } => self.on_rejected(from, previous, hint),
        }
    }
}

// Replication, as a follower.
impl Node {
    fn on_append(&mut self, leader: NodeId, previous: Position, entries: Vec<Entry>, committed: Index) {
        // A term's one leader makes one entry per index, and each is taken only on top of its
        // predecessor. So two logs that share a position are equal up to it.
        if !self.durable.log.holds(previous) {
            return self.reject(leader, previous);
        }
        let matched = previous.index + entries.len();
        for (index, entry) in (previous.index + 1..).zip(entries) {
            // Only a conflict may cut the log: a late message must not undo what a newer one added.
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
        self.deadline = now + self.heartbeat_interval();
        if let State::Leader { followers, .. } = &mut self.state {
            followers
                .values_mut()
                .for_each(|progress| progress.unanswered = progress.unanswered.saturating_add(1));
        }
        self.replicate(|_| true);
    }

    fn heartbeat_interval(&self) -> Duration {
        *self.config.timeout.start() / HEARTBEATS_PER_TIMEOUT
    }

    /// Whether no majority has answered for the longest election timeout.
    fn is_deserted(&self) -> bool {
        let State::Leader { followers, .. } = &self.state else { return false };
        let answers = |progress: &&Progress| {
            self.heartbeat_interval() * progress.unanswered < *self.config.timeout.end()
        };
        1 + followers.values().filter(answers).count() < self.majority()
    }

    /// Sends its next batch, which may be empty, to each follower that is `due`.
    fn replicate(&mut self, due: impl Fn(&Progress) -> bool) {
        let State::Leader { followers, .. } = &mut self.state else { return };
        let Durable { ballot, log } = &self.durable;
        for (&follower, progress) in followers.iter_mut().filter(|(_, progress)| due(progress)) {
            let entries = log.after(progress.assumed, BATCH_MAX).to_vec();
            progress.in_flight = !entries.is_empty();
            let body =
                Body::Append { previous: log.position(progress.assumed), entries, committed: self.committed };
            self.work.messages.push((follower, Message { term: ballot.term, body }));
        }
    }

    fn on_accepted(&mut self, follower: NodeId, matched: Index) {
        let Some(progress) = self.answered_by(follower) else { return };
        progress.matched = progress.matched.max(matched);
        // A reply that brings no news starts no batch, or every duplicate would double the traffic.
        if matched > progress.assumed {
            progress.assumed = matched;
            progress.in_flight = false;
        }
    }

    /// Each side skips what the other's terms rule out, so a round trip goes back a term, not an entry.
    fn on_rejected(&mut self, follower: NodeId, previous: Index, hint: Position) {
        let shared = self.durable.log.last_within(hint).index;
        if let Some(progress) = self.answered_by(follower).filter(|progress| progress.assumed == previous) {
            progress.assumed = shared;
            progress.in_flight = false;
        }
    }

    fn advance_commit(&mut self) {
        let State::Leader { followers, .. } = &self.state else { return };
        let mut matched: Vec<Index> = followers.values().map(|progress| progress.matched).collect();
        matched.push(self.durable.log.last().index);
        matched.sort_unstable();
        let index = matched[matched.len() - self.majority()];
        // An older term's entry is not safe even on a majority: a node whose log ends in a later term
        // can still be elected, and overwrite it (figure 8 of the Raft paper).
        if self.durable.log.holds(Position { term: self.term(), index }) {
            self.committed = self.committed.max(index);
        }
    }

    /// Notes that a follower has answered, and returns what is known of it.
    fn answered_by(&mut self, follower: NodeId) -> Option<&mut Progress> {
        let State::Leader { followers, .. } = &mut self.state else { return None };
        let progress = followers.get_mut(&follower)?;
        progress.unanswered = 0;
        Some(progress)
    }
}

// Clients.
impl Node {
    fn on_request(&mut self, ticket: Ticket, request: Request) {
        let State::Leader { pending, .. } = &mut self.state else {
            return self.work.answers.push((ticket, Answer::Refused("not the leader")));
        };
        if pending.len() >= PENDING_MAX {
            return self.work.answers.push((ticket, Answer::Refused("too many requests await a commit")));
        }
        pending.push_back(Pending { index: self.durable.log.last().index + 1, ticket, request });
        self.append(match request {
            Request::Add(value) => Some(value),
            // A leader may be deposed and not know. Committing a no-op proves that it was not.
            Request::Read => None,
        });
    }

    fn answer_pending(&mut self) {
        let State::Leader { pending, .. } = &mut self.state else { return };
        let Durable { ballot, log } = &self.durable;
        let acknowledged = self.config.flaw.acknowledged(self.committed, log.last().index);
        while let Some(&Pending { index, ticket, request }) = pending.front() {
            let answer = match request {
                Request::Add(_) if index <= acknowledged => Answer::Added { term: ballot.term },
                Request::Read if index <= self.committed => {
                    Answer::Items(log.through(index).iter().filter_map(|entry| entry.value).collect())
                }
                _ => break,
            };
            self.work.answers.push((ticket, answer));
            pending.pop_front();
        }
    }
}

// Bookkeeping.
impl Node {
    fn term(&self) -> Term {
        self.durable.ballot.term
    }

    fn majority(&self) -> usize {
        self.config.cluster_size / 2 + 1
    }

    fn peers(&self) -> impl Iterator<Item = NodeId> + use<> {
        let own = self.config.id;
        (1..=self.config.cluster_size).map(NodeId).filter(move |&node| node != own)
    }

    fn append(&mut self, value: Option<u64>) {
        self.record(Record::Entry(self.durable.log.last().index + 1, Entry { term: self.term(), value }));
    }

    fn record(&mut self, record: Record) {
        self.durable.apply(record);
        self.work.records.push(record);
    }

    fn send(&mut self, to: NodeId, body: Body) {
        self.work.messages.push((to, Message { term: self.term(), body }));
    }
}
