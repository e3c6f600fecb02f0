//! Viewstamped Replication keeps its promises, and its flaw loses writes.

use std::time::Duration;

use super::durable::Record;
use super::flaw::Flaw;
use super::message::{BATCH_MAX, Body, Message};
use super::node::Node;
use crate::specimen::contract::{Algorithm, Input, NodeId, Now, Roster};
use crate::specimen::parts::Detector;
use crate::specimen::simulation::{
    Anomaly, Boot, MonotonicTerms, SHAPES, Simulation, detector_kind, fits_one_frame,
};

fn replica(roster: Roster, flaw: Flaw, seed: u64, disk: Vec<Record>) -> Node {
    Node::start(
        roster,
        Detector::new(detector_kind(seed), Duration::from_millis(150), 3),
        flaw,
        disk,
        Duration::ZERO,
    )
}

fn cluster(size: usize, flaw: Flaw, seed: u64) -> Simulation<Message, Record> {
    let boot: Boot<_, _> =
        Box::new(move |own_id, disk, _, _| Box::new(replica(Roster { own_id, size }, flaw, seed, disk)));
    Simulation::new(size, seed, MonotonicTerms::All, boot)
}

#[test]
fn it_is_safe_in_a_storm_and_each_view_has_its_own_primary() {
    let mut views = 0;
    for (size, seed) in [3, 5, 4, 3, 2, 5, 1].into_iter().cycle().zip(0..210) {
        let mut cluster = cluster(size, Flaw::None, seed);
        views += cluster.survive_storm();
        assert!(cluster.checker.leaders.iter().all(|(&view, primary)| view as usize % size == primary.0 - 1));
    }
    assert!(views > 600, "only {views} views were started, which proves little");
}

#[test]
fn it_stays_live_when_links_fail_in_part() {
    for ((shape, is_cut), seed) in SHAPES.into_iter().cycle().zip(0..35) {
        assert!(cluster(5, Flaw::None, seed).stays_live(is_cut), "{shape}, seed {seed}");
    }
}

#[test]
fn a_majority_passes_over_dead_primaries_and_a_minority_starts_no_view() {
    assert_eq!([2, 3].map(|down| cluster(5, Flaw::None, 0).elects_without(down)), [true, false]);
}

#[test]
fn a_primary_that_is_behind_loses_writes_only_if_it_keeps_its_own_log() {
    for (flaw, seed) in [Flaw::None, Flaw::KeepsOwnLog].into_iter().cycle().zip(0..20) {
        let mut cluster = cluster(5, flaw, seed);
        cluster.fail_over_to_laggard();
        let expected = Vec::from_iter((flaw == Flaw::KeepsOwnLog).then_some(Anomaly::LostWrite));
        assert_eq!(Vec::from_iter(cluster.checker.anomalies.clone()), expected, "seed {seed}");
        cluster.storm(|_| {});
        cluster.recover();
    }
}

#[test]
fn a_backup_keeps_its_old_log_until_it_has_all_of_the_new() {
    let old = Record::Logged { after: 0, operations: vec![Some(1), Some(9)], committed: 0 };
    let mut backup = replica(Roster { own_id: NodeId(1), size: 3 }, Flaw::None, 0, vec![old]);
    let mut logged = |after, value| {
        let body = Body::Prepare { inherited: 2, after, operations: vec![Some(value)], committed: 0 };
        backup.handle(Input::Message(NodeId(2), Message { view: 1, body }), Now::default());
        backup.take_work().records.into_iter().find(|record| matches!(record, Record::Logged { .. }))
    };
    assert_eq!(logged(0, 1), None);
    assert_eq!(
        logged(1, 2),
        Some(Record::Logged { after: 0, operations: vec![Some(1), Some(2)], committed: 0 })
    );
}

#[test]
fn the_largest_message_fits_one_frame() {
    let (most, operations) = (usize::MAX, vec![Some(u64::MAX); BATCH_MAX]);
    let body = Body::Prepare { inherited: most, after: most, operations, committed: most };
    assert!(fits_one_frame(Message { view: u64::MAX, body }));
}
