//! Scenarios that the tests of several algorithms share.

use serde::Serialize;

use super::Simulation;
use crate::specimen::contract::NodeId;
use crate::specimen::host::DATAGRAM_BYTES_MAX;
use crate::specimen::parts::DetectorKind;

/// Whether a direction is cut, between nodes that are numbered from the leader, 0.
pub type Shape = fn(usize, usize) -> bool;

/// Cuts of five nodes that leave some node linked to a majority.
pub const SHAPES: [(&str, Shape); 7] = [
    ("a deaf leader", |_, to| to == 0),
    ("a mute leader", |from, _| from == 0),
    ("a deaf follower", |_, to| to == 1),
    ("a bridge", |from, to| from.min(to) < 2 && from.max(to) > 2),
    ("a chain", |from, to| from.abs_diff(to) > 1),
    ("a leader with one follower", |from, to| from.min(to) == 0 && from.max(to) > 1),
    ("a star around a follower", |from, to| from != 1 && to != 1),
];

/// Each kind of failure detector in turn, for five seeds at a time.
pub fn detector_kind(seed: u64) -> DetectorKind {
    [DetectorKind::Timeout, DetectorKind::at_phi(8.0)][seed as usize / 5 % 2]
}

pub fn fits_one_frame(message: impl Serialize) -> bool {
    serde_json::to_vec(&message).unwrap().len() <= DATAGRAM_BYTES_MAX
}

impl<M: Clone, R: Clone> Simulation<M, R> {
    /// Whether a write is acknowledged in this time.
    pub fn writes_within_ms(&mut self, length: u64) -> bool {
        let before = self.checker.acknowledged.len();
        self.run_ms(length);
        self.checker.acknowledged.len() > before
    }

    /// Whether the cluster goes on taking writes under a cut.
    pub fn stays_live(&mut self, is_cut: Shape) -> bool {
        self.recover();
        let (leader, size) = (self.leader().unwrap(), self.machines.len());
        let index = |id: NodeId| (id.0 + size - leader.0) % size;
        self.cut(|from, to| is_cut(index(from), index(to)));
        self.run_ms(2000);
        (0..10).all(|_| self.writes_within_ms(100))
    }

    /// The node whose number is `distance` above the leader's, wrapping around.
    pub fn after_leader(&self, distance: usize) -> NodeId {
        NodeId((self.leader().unwrap().0 - 1 + distance) % self.machines.len() + 1)
    }

    /// Partitions the leader and one other node from the rest for a while, and heals.
    pub fn split(&mut self) {
        self.recover();
        self.partition(&[self.after_leader(0), self.after_leader(1)]);
        self.run_ms(1500);
        self.recover();
    }

    /// Lets the node after the leader fall behind, and kills the leader as that node returns.
    pub fn fail_over_to_laggard(&mut self) {
        self.recover();
        let (leader, laggard) = (self.after_leader(0), self.after_leader(1));
        self.isolate(laggard);
        self.run_ms(3000);
        self.heal();
        self.crash(leader);
        self.run_ms(1000);
        self.recover();
    }

    /// Whether any node becomes leader while `count` nodes, the leader among them, are down.
    pub fn elects_without(&mut self, count: usize) -> bool {
        self.recover();
        let reigns = self.checker.leaders.len();
        Vec::from_iter((0..count).map(|distance| self.after_leader(distance)))
            .into_iter()
            .for_each(|id| self.crash(id));
        self.run_ms(3000);
        self.checker.leaders.len() > reigns
    }

    /// Requires safety in a storm, and a recovery after it. Returns how many leaders there were.
    pub fn survive_storm(&mut self) -> usize {
        self.storm(|cluster| {
            if cluster.seed % 2 == 0 {
                cluster.leader().into_iter().for_each(|leader| cluster.pause(leader));
            }
        });
        self.recover();
        assert_eq!(self.checker.anomalies, [].into(), "seed {}", self.seed);
        self.checker.leaders.len()
    }
}
