//! Tracks each follower's log for a leader, and decides what to send next. Log indexes count from 1.

use std::collections::BTreeMap;

use crate::specimen::contract::{NodeId, Roster};

pub struct Followers(BTreeMap<NodeId, Progress>);

#[derive(Default)]
struct Progress {
    /// The follower's log is assumed to match the leader's up to this index. The next batch follows it.
    assumed: usize,
    /// The follower's log is known to match the leader's up to this index.
    matched: usize,
    /// Whether a batch awaits its reply, which holds back the next batch. If either is lost, a heartbeat resends it.
    in_flight: bool,
    is_heartbeat_due: bool,
    /// The heartbeats since the follower's last reply. Elapsed time would also count the leader's own stalls.
    unanswered: u32,
}

impl Followers {
    pub fn new(roster: Roster, assumed: usize) -> Self {
        Self(roster.peers().map(|peer| (peer, Progress { assumed, ..Progress::default() })).collect())
    }

    /// Makes a message due to every follower, even if there are no entries to send.
    pub fn queue_heartbeat(&mut self) {
        for progress in self.0.values_mut() {
            progress.is_heartbeat_due = true;
            progress.unanswered = progress.unanswered.saturating_add(1);
        }
    }

    /// The followers that are due a batch, each with the index that its batch follows. `last` gives the last index that
    /// a follower may receive.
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

    /// Records that the follower's log matches the leader's up to `matched`.
    pub fn accepted(&mut self, follower: NodeId, matched: usize) {
        let Some(progress) = self.answered_by(follower) else { return };
        progress.matched = progress.matched.max(matched);
        // A reply that brings no news starts no batch, or every duplicate would double the traffic.
        if matched > progress.assumed {
            (progress.assumed, progress.in_flight) = (matched, false);
        }
    }

    /// Records that the follower rejected the batch after index `tried`, and wants the batch after index `wanted`.
    pub fn redirect(&mut self, follower: NodeId, tried: usize, wanted: usize) {
        if let Some(progress) = self.answered_by(follower).filter(|progress| progress.assumed == tried) {
            (progress.assumed, progress.in_flight) = (wanted, false);
        }
    }

    /// The highest index that `quorum` nodes hold, including the leader, whose log ends at `last`.
    pub fn held_by(&self, quorum: usize, last: usize) -> usize {
        let mut matched = Vec::from_iter(self.0.values().map(|progress| progress.matched.min(last)));
        matched.push(last);
        matched.sort_unstable();
        matched[matched.len() - quorum]
    }

    /// Whether `quorum` nodes, including the leader, have left fewer than `heartbeats` heartbeats unanswered.
    pub fn are_answering(&self, quorum: usize, heartbeats: u32) -> bool {
        1 + self.0.values().filter(|progress| progress.unanswered < heartbeats).count() >= quorum
    }

    fn answered_by(&mut self, follower: NodeId) -> Option<&mut Progress> {
        let progress = self.0.get_mut(&follower)?;
        progress.unanswered = 0;
        Some(progress)
    }
}
