//! The state and the event loop that the classic algorithms share: the current leader, one timer, and an outbox.

use std::time::Duration;

use crate::specimen::contract::{Algorithm, Answer, Input, NodeId, Now, Role, Roster, Status, Work};
use crate::specimen::parts::Detector;

/// One algorithm's rules.
pub trait Election {
    type Message: Clone;

    /// By default, a node begins by listening for a leader.
    fn start(&mut self, _: &mut ElectionState<Self::Message>) {}

    fn on_message(&mut self, state: &mut ElectionState<Self::Message>, from: NodeId, message: Self::Message);

    /// Handles the expiry of the timer, and must set it again. A leader sends a heartbeat; a follower has lost its
    /// leader.
    fn on_timeout(&mut self, state: &mut ElectionState<Self::Message>);

    /// When to call `on_alarm`, for an algorithm that needs a second timer.
    fn alarm(&self) -> Option<Duration> {
        None
    }

    fn on_alarm(&mut self, _: &mut ElectionState<Self::Message>) {}
}

pub struct ElectionState<M> {
    pub roster: Roster,
    pub now: Duration,
    leader: Option<NodeId>,
    deadline: Duration,
    detector: Detector,
    work: Work<M, ()>,
}

impl<M: Clone> ElectionState<M> {
    pub fn leader(&self) -> Option<NodeId> {
        self.leader
    }

    pub fn leads(&self) -> bool {
        self.leader == Some(self.roster.own_id)
    }

    /// How long a leader may be silent.
    pub fn timeout(&self) -> Duration {
        self.detector.timeout()
    }

    /// The longest that a live node takes to reply.
    pub fn reply_timeout(&self) -> Duration {
        self.detector.heartbeat_interval()
    }

    /// Becomes leader. The first heartbeat is due at once.
    pub fn lead(&mut self) {
        (self.leader, self.deadline) = (Some(self.roster.own_id), self.now);
    }

    /// Follows `leader` until it has been silent for too long.
    pub fn follow(&mut self, leader: NodeId) {
        self.detector.hear(leader, self.now);
        (self.leader, self.deadline) = (Some(leader), self.now + self.timeout());
    }

    /// Accepts an announcement that `leader` leads. When two leaders meet, the higher one stays.
    pub fn recognise(&mut self, leader: NodeId) {
        if leader == self.roster.own_id {
            self.lead();
        } else if !self.leads() || leader > self.roster.own_id {
            self.follow(leader);
        }
    }

    /// Forgets the leader, and sets the timer.
    pub fn wait(&mut self, time: Duration) {
        (self.leader, self.deadline) = (None, self.now + time);
    }

    pub fn schedule_heartbeat(&mut self) {
        self.deadline = self.now + self.detector.heartbeat_interval();
    }

    pub fn heartbeat(&mut self, message: impl Into<M>) {
        self.send_all(self.roster.peers(), message);
        self.schedule_heartbeat();
    }

    pub fn send(&mut self, to: NodeId, message: impl Into<M>) {
        self.work.messages.push((to, message.into()));
    }

    pub fn send_all(&mut self, nodes: impl IntoIterator<Item = NodeId>, message: impl Into<M>) {
        let message = message.into();
        self.work.messages.extend(nodes.into_iter().map(|to| (to, message.clone())));
    }
}

pub struct Node<E: Election> {
    state: ElectionState<E::Message>,
    election: E,
}

impl<E: Election> Node<E> {
    pub fn start(roster: Roster, detector: Detector, mut election: E, now: Duration) -> Self {
        let deadline = now + detector.timeout();
        let mut state =
            ElectionState { roster, now, leader: None, deadline, detector, work: Work::default() };
        election.start(&mut state);
        Self { state, election }
    }
}

impl<E: Election> Algorithm<E::Message, ()> for Node<E> {
    fn handle(&mut self, input: Input<E::Message>, now: Now) {
        self.state.now = now.monotonic;
        match input {
            Input::Message(from, message) => self.election.on_message(&mut self.state, from, message),
            Input::Request(ticket, _) => {
                self.state.work.answers.push((ticket, Answer::Refused("this algorithm keeps no data")))
            }
        }
    }

    fn tick(&mut self, Now { monotonic: now, .. }: Now) {
        self.state.now = now;
        if self.election.alarm().is_some_and(|alarm| alarm <= now) {
            self.election.on_alarm(&mut self.state);
        }
        if self.state.deadline <= now {
            self.election.on_timeout(&mut self.state);
        }
    }

    fn take_work(&mut self) -> Work<E::Message, ()> {
        std::mem::take(&mut self.state.work)
    }

    fn deadline(&self) -> Option<Duration> {
        self.election.alarm().into_iter().chain([self.state.deadline]).min()
    }

    fn status(&self, _: Now) -> Status {
        let role = match self.state.leader {
            _ if self.state.leads() => Role::Leader,
            Some(_) => Role::Follower,
            None => Role::Candidate,
        };
        Status { role, term: 0, leader: self.state.leader }
    }
}
