//! Paxos keeps its promises with any quorums that meet, and not with those that need not.

use std::collections::BTreeMap;

use super::acceptor::{Acceptor, Proposal, Record};
use super::message::{BATCH_MAX, Body, Message};
use super::node::{Config, Node};
use super::quorums::{Flaw, Quorums};
use crate::specimen::contract::{NodeId, Roster};
use crate::specimen::parts::Timeouts;
use crate::specimen::simulation::{
    Anomaly, Boot, MonotonicTerms, SHAPES, Simulation, detector_kind, fits_one_frame,
};

type Cluster = Simulation<Message, Record>;

/// The size, Q1 and Q2.
type Sizes = (usize, usize, usize);

const PLAIN: Sizes = (5, 0, 0);

fn cluster((size, q1, q2): Sizes, flaw: Flaw, seed: u64) -> Cluster {
    let boot: Boot<_, _> = Box::new(move |own_id, disk, random, now| {
        let (roster, timeouts) =
            (Roster { own_id, size }, Timeouts::new(150, 300, 0, detector_kind(seed)).unwrap());
        let config = Config { roster, timeouts, quorums: Quorums::new(roster, q1, q2, flaw).unwrap() };
        Box::new(Node::start(config, disk, random, now.monotonic))
    });
    Simulation::new(size, seed, MonotonicTerms::All, boot)
}

/// Whether no two acceptors, at any time, held different values as chosen in one slot.
fn agree(cluster: &Cluster) -> bool {
    let mut chosen = BTreeMap::new();
    cluster.disks().all(|disk| {
        let mut acceptor = Acceptor::default();
        disk.iter().all(|&record| {
            let before = acceptor.chosen;
            acceptor.apply(record);
            let is_rewritten = matches!(record, Record::Accepted(slot, _) if slot <= before);
            let value = |slot: usize| acceptor.accepted[slot].1;
            !is_rewritten
                && (before..acceptor.chosen)
                    .all(|slot| *chosen.entry(slot).or_insert(value(slot)) == value(slot))
        })
    })
}

#[test]
fn paxos_is_safe_in_a_storm_and_recovers_after_it() {
    let sizes = [PLAIN, (3, 0, 0), (5, 4, 2), (5, 2, 4), (4, 3, 2), (3, 3, 1), (1, 0, 0)];
    let mut reigns = 0;
    for (sizes, seed) in sizes.into_iter().cycle().zip(0..210) {
        let mut cluster = cluster(sizes, Flaw::None, seed);
        reigns += cluster.survive_storm();
        assert!(agree(&cluster), "seed {seed}");
    }
    assert!(reigns > 600, "only {reigns} leaders were elected, which proves little");
}

#[test]
fn paxos_stays_live_when_links_fail_in_part() {
    for ((shape, is_cut), seed) in SHAPES.into_iter().cycle().zip(0..35) {
        assert!(cluster(PLAIN, Flaw::None, seed).stays_live(is_cut), "{shape}, seed {seed}");
    }
}

#[test]
fn a_proposer_that_is_far_behind_catches_up_in_phase_one() {
    let mut pages = 0;
    for seed in 0..10 {
        let mut cluster = cluster(PLAIN, Flaw::None, seed);
        cluster.fail_over_to_laggard();
        assert_eq!(cluster.checker.anomalies, [].into(), "seed {seed}");
        let is_full = |message: &&Message| matches!(&message.body, Body::Promise { accepted, .. } if accepted.len() == BATCH_MAX);
        pages += cluster.sent.iter().filter(is_full).count();
    }
    assert!(pages > 0, "no laggard ever proposed");
}

#[test]
fn it_takes_the_larger_quorum_to_elect() {
    for (sizes, bearable) in [(PLAIN, 2), ((5, 4, 2), 1), ((5, 2, 4), 1)] {
        let elects_without = |down| cluster(sizes, Flaw::None, 0).elects_without(down);
        assert_eq!([bearable, bearable + 1].map(elects_without), [true, false], "{sizes:?}");
    }
}

#[test]
fn a_leader_with_a_small_second_quorum_writes_on_in_a_minority() {
    let mut cluster = cluster((5, 4, 2), Flaw::None, 0);
    assert!(cluster.stays_live(|from, to| (from < 2) != (to < 2)));
    assert_eq!(cluster.checker.anomalies, [].into());
}

#[test]
fn only_disjoint_quorums_choose_two_values_in_one_slot() {
    for (flaw, seed) in [Flaw::None, Flaw::DisjointQuorums].into_iter().cycle().zip(0..10) {
        let mut cluster = cluster(PLAIN, flaw, seed);
        cluster.split();
        assert_eq!(agree(&cluster), flaw == Flaw::None, "seed {seed}");
        assert_eq!(
            cluster.checker.anomalies.contains(&Anomaly::StaleWrite),
            flaw != Flaw::None,
            "seed {seed}"
        );
        cluster.storm(|_| {});
        cluster.recover();
    }
}

#[test]
fn quorums_must_fit_the_cluster_and_meet() {
    let quorums = |q1, q2| Quorums::new(Roster { own_id: NodeId(1), size: 5 }, q1, q2, Flaw::None);
    assert_eq!(quorums(4, 0).unwrap(), Quorums { promises: 4, acceptances: 3 });
    assert!(quorums(6, 1).unwrap_err().to_string().contains("larger than the cluster"));
    assert!(quorums(0, 2).unwrap_err().to_string().contains("need not meet"));
}

#[test]
fn the_largest_message_fits_one_frame() {
    let body =
        Body::Promise { after: usize::MAX, accepted: vec![Proposal(u64::MAX, Some(u64::MAX)); BATCH_MAX] };
    assert!(fits_one_frame(Message { ballot: u64::MAX, body }));
}
