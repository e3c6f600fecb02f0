//! Each classic algorithm converges, has two leaders in a partition, and shows what it is known for.

use std::time::Duration;

use super::election::{Election, Node};
use super::{
    Bully, CandidateOrdinary, Invitation, NextInLine, Ring, bully, candidate_ordinary, next_in_line,
};
use crate::specimen::contract::{NodeId, Roster};
use crate::specimen::parts::Detector;
use crate::specimen::simulation::{Boot, MonotonicTerms, Simulation, detector_kind};

type Cluster<E> = Simulation<<E as Election>::Message, ()>;

/// A cluster that has had time to elect.
fn cluster<E: Election + 'static>(
    size: usize,
    seed: u64,
    election: impl Fn(Roster) -> E + 'static,
) -> Cluster<E> {
    let boot: Boot<_, _> = Box::new(move |own_id, _, _, now| {
        let (roster, detector) =
            (Roster { own_id, size }, Detector::new(detector_kind(seed), Duration::from_millis(150), 3));
        Box::new(Node::start(roster, detector, election(roster), now.monotonic))
    });
    let mut cluster = Simulation::new(size, seed, MonotonicTerms::Claimed, boot);
    cluster.run_ms(1000);
    cluster
}

/// After a while, the one leader that every node that is up names, and goes on naming.
#[track_caller]
fn settled<M: Clone>(cluster: &mut Simulation<M, ()>) -> NodeId {
    cluster.run_ms(1500);
    let leader = cluster.leader().expect("nobody leads");
    for _ in 0..20 {
        assert!(cluster.statuses().all(|status| status.leader == Some(leader)));
        cluster.run_ms(25);
    }
    leader
}

fn assert_converges_and_splits<E: Election + 'static>(election: fn(Roster) -> E) {
    for (size, seed) in [5, 3, 8].into_iter().cycle().zip(0..60) {
        let mut cluster = cluster(size, seed, election);
        cluster.storm(|_| {});
        cluster.heal();
        let first = settled(&mut cluster);
        cluster.crash(first);
        assert_ne!(settled(&mut cluster), first, "seed {seed}");
        cluster.heal();
        let side = [settled(&mut cluster)];
        cluster.partition(&side);
        cluster.run_ms(1500);
        assert_eq!(cluster.claims().count(), 2, "seed {seed}");
        cluster.heal();
        settled(&mut cluster);
    }
}

fn ordinary(delta_ms: u64) -> impl Fn(Roster) -> CandidateOrdinary {
    move |roster| CandidateOrdinary::new(roster, 0, Duration::from_millis(delta_ms)).unwrap()
}

#[test]
fn each_converges_after_storms_and_crashes_and_has_two_leaders_in_a_partition() {
    assert_converges_and_splits(|_| Bully::default());
    assert_converges_and_splits(|_| NextInLine::new(2));
    assert_converges_and_splits(|roster| ordinary(75)(roster));
    assert_converges_and_splits(|_| Invitation::default());
    assert_converges_and_splits(|_| Ring::default());
}

/// Kills the highest nodes of 20, requires that the next takes over, and counts the messages of one kind.
fn cost<M: Clone>(mut cluster: Simulation<M, ()>, killed: usize, counts: fn(&M) -> bool) -> usize {
    assert_eq!(settled(&mut cluster), NodeId(20));
    cluster.sent.clear();
    (0..killed).for_each(|below| cluster.crash(NodeId(20 - below)));
    assert_eq!(settled(&mut cluster), NodeId(20 - killed));
    cluster.sent.iter().filter(|message| counts(message)).count()
}

#[test]
fn under_bully_all_ask_at_once_and_the_highest_takes_the_lead_back() {
    let bullies = || cluster(20, 0, |_| Bully::default());
    assert!(cost(bullies(), 1, |message| matches!(message, bully::Message::Election)) >= (1..20).sum());
    let mut cluster = bullies();
    cluster.crash(NodeId(20));
    assert_eq!(settled(&mut cluster), NodeId(19));
    cluster.heal();
    assert_eq!(settled(&mut cluster), NodeId(20));
}

#[test]
fn a_successor_needs_no_election_and_a_stale_list_falls_back_on_one() {
    use next_in_line::Message;
    let untried = || cluster(20, 0, |_| NextInLine::new(2));
    assert!(cost(untried(), 1, |message| !matches!(message, Message::Heartbeat { .. })) < 20);
    let asks = |message: &Message| matches!(message, Message::Bully(bully::Message::Election));
    assert_eq!(cost(untried(), 2, asks), 0);
    assert!(cost(untried(), 3, asks) > 100);
}

#[test]
fn delays_leave_the_election_to_one_ordinary_node() {
    let asks = |message: &_| matches!(message, candidate_ordinary::Message::Election);
    assert_eq!([75, 0].map(|delta_ms| cost(cluster(20, 0, ordinary(delta_ms)), 1, asks)), [10, 100]);
}

#[test]
fn ordinary_nodes_never_lead_and_there_must_be_one() {
    let mut cluster = cluster(4, 0, ordinary(75));
    [3, 4].into_iter().for_each(|candidate| cluster.crash(NodeId(candidate)));
    cluster.run_ms(3000);
    assert_eq!(cluster.leader(), None);
    let refusal =
        CandidateOrdinary::new(Roster { own_id: NodeId(1), size: 3 }, 3, Duration::ZERO).err().unwrap();
    assert!(refusal.to_string().contains("no ordinary node"));
}

#[test]
fn the_smaller_group_joins_the_larger_whatever_their_ranks() {
    let mut cluster = cluster(5, 0, |_| Invitation::default());
    cluster.partition(&[NodeId(4), NodeId(5)]);
    cluster.run_ms(1000);
    cluster.heal();
    assert!(settled(&mut cluster) < NodeId(4));
}

#[test]
fn a_token_skips_the_dead_and_each_half_of_a_ring_elects_its_highest() {
    let mut cluster = cluster(8, 0, |_| Ring::default());
    [8, 6, 2].into_iter().for_each(|dead| cluster.crash(NodeId(dead)));
    assert_eq!(settled(&mut cluster), NodeId(7));
    cluster.partition(&[1, 3, 4].map(NodeId));
    cluster.run_ms(1500);
    assert_eq!(Vec::from_iter(cluster.claims().filter_map(|claim| claim.leader)), [4, 7].map(NodeId));
}
