//! What a leader knows of its followers' logs, and whom to send what next. A place in a log is the number
//! of entries up to and including it.

use std::collections::BTreeMap;

use crate::specimen::contract::{NodeId, Roster};

pub struct Followers(BTreeMap<NodeId, Progress>);

#[derive(Default)]
struct Progress {
    /// How far its log is believed to equal the leader's. The next batch follows this place.
    assumed: usize,
    /// How far it is known to.
    matched: usize,
    /// A batch is under way. The next waits for its reply; if either is lost, a heartbeat repeats it.
    in_flight: bool,
    is_heartbeat_due: bool,
    /// The heartbeats since its last reply. Time would also count the leader's own stalls against it.
    unanswered: u32,
}

impl Followers {
    pub fn new(roster: Roster, assumed: usize) -> Self {
        Self(roster.peers().map(|peer| (peer, Progress { assumed, ..Progress::default() })).collect())
    }

    /// Makes a message due to each, even an empty one.
    pub fn queue_heartbeat(&mut self) {
        for progress in self.0.values_mut() {
            progress.is_heartbeat_due = true;
            progress.unanswered = progress.unanswered.saturating_add(1);
        }
    }

    /// Who is to be sent a batch of a log that ends at `last`, and after which place it begins.
    pub fn due(&mut self, last: impl Fn(NodeId) -> usize) -> Vec<(NodeId, usize)> {
        let mut due = Vec::new();
        for (&follower, progress) in &mut self.0 {
            let lags = progress.assumed < last(follower);
            if std::mem::take(&mut progress.is_heartbeat_due) || (lags && !progress.in_flight) {
                progress.in_flight = lags;
                due.push((follower, progress.assumed));
            }
        }
        due
    }

    /// Its log equals the leader's up to `matched`.
    pub fn accepted(&mut self, follower: NodeId, matched: usize) {
        let Some(progress) = self.answered_by(follower) else { return };
        progress.matched = progress.matched.max(matched);
        // A reply that brings no news starts no batch, or every duplicate would double the traffic.
        if matched > progress.assumed {
            (progress.assumed, progress.in_flight) = (matched, false);
        }
    }

    /// In reply to the batch after `tried`, it wants the one after `wanted`.
    pub fn redirect(&mut self, follower: NodeId, tried: usize, wanted: usize) {
        if let Some(progress) = self.answered_by(follower).filter(|progress| progress.assumed == tried) {
            (progress.assumed, progress.in_flight) = (wanted, false);
        }
    }

    /// The last place that so many nodes hold, the leader included.
    pub fn held_by(&self, quorum: usize, last: usize) -> usize {
        let mut matched = Vec::from_iter(self.0.values().map(|progress| progress.matched.min(last)));
        matched.push(last);
        matched.sort_unstable();
        matched[matched.len() - quorum]
    }

    /// How many have left fewer than so many heartbeats unanswered.
    pub fn answering(&self, heartbeats: u32) -> usize {
        self.0.values().filter(|progress| progress.unanswered < heartbeats).count()
    }

    fn answered_by(&mut self, follower: NodeId) -> Option<&mut Progress> {
        let progress = self.0.get_mut(&follower)?;
        progress.unanswered = 0;
        Some(progress)
    }
}
