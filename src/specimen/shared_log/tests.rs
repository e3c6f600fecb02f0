//! Election through a shared log keeps its promises, and each flaw breaks the one that it should.

use std::time::Duration;

use rand::RngExt;

use super::candidate::{Candidate, Config};
use super::flaw::Flaw;
use super::log::Log;
use super::message::{BATCH_MAX, ENTRY_WEIGHT, Entry, Message, PAGE_WEIGHT_MAX};
use crate::specimen::contract::NodeId;
use crate::specimen::simulation::{Anomaly, Boot, MonotonicTerms, Simulation, fits_one_frame};

const LOG: NodeId = NodeId(4);

fn cluster(flaw: Flaw, seed: u64) -> Simulation<Message, Entry> {
    let [lease, backoff] = [300, 450].map(Duration::from_millis);
    let boot: Boot<_, _> = Box::new(move |own_id, disk, random, now| match own_id {
        LOG => Box::new(Log::start(disk)),
        _ => Box::new(Candidate::start(
            Config { own_id, log: LOG, lease, backoff, flaw },
            random,
            now.monotonic,
        )),
    });
    Simulation::new(LOG.0, seed, MonotonicTerms::Claimed, boot)
}

#[test]
fn no_storm_makes_two_leaders_or_harms_the_data() {
    let mut reigns = 0;
    for seed in 0..200 {
        let mut cluster = cluster(Flaw::None, seed);
        reigns += cluster.survive_storm();
        assert!(!cluster.checker.overlapped, "seed {seed}");
    }
    assert!(reigns > 600, "only {reigns} leaders were elected, which proves little");
}

#[test]
fn drifting_clocks_make_two_leaders_but_harm_no_data() {
    let mut overlaps = 0;
    for seed in 0..40 {
        let mut cluster = cluster(Flaw::None, seed);
        cluster.storm(|cluster| {
            for id in cluster.ids() {
                let percent = [10, 100, 100, 500][cluster.random.random_range(0..4)];
                cluster.set_rate(id, percent);
            }
        });
        cluster.recover();
        assert_eq!(cluster.checker.anomalies, [].into(), "seed {seed}");
        overlaps += usize::from(cluster.checker.overlapped);
    }
    assert!(overlaps > 10, "only {overlaps} storms put the conditional append to the test");
}

#[test]
fn a_leader_that_can_append_but_not_hear_is_replaced() {
    let mut cluster = cluster(Flaw::None, 0);
    cluster.depose(|cluster, old| cluster.cut(|_, to| to == old));
    assert!(cluster.checker.anomalies.is_empty() && !cluster.checker.overlapped);
}

#[test]
fn nobody_leads_without_the_log() {
    let mut cluster = cluster(Flaw::None, 0);
    cluster.recover();
    cluster.isolate(LOG);
    cluster.run_ms(301);
    assert!((0..30).all(|_| !cluster.writes_within_ms(100) && cluster.leader().is_none()));
}

#[test]
fn only_with_no_backoff_does_a_successor_begin_within_the_lease() {
    for (flaw, seed) in [Flaw::None, Flaw::NoBackoff].into_iter().cycle().zip(0..10) {
        let mut cluster = cluster(flaw, seed);
        cluster.depose(Simulation::isolate);
        assert_eq!(cluster.checker.overlapped, flaw == Flaw::NoBackoff, "seed {seed}");
        assert_eq!(cluster.checker.anomalies, [].into(), "seed {seed}");
    }
}

#[test]
fn only_a_candidate_that_campaigns_while_behind_lacks_writes() {
    for (flaw, seed) in [Flaw::None, Flaw::CampaignsWhileBehind].into_iter().cycle().zip(0..10) {
        let mut cluster = cluster(flaw, seed);
        cluster.recover();
        cluster.isolate(NodeId(cluster.leader().unwrap().0 % 3 + 1));
        cluster.run_ms(1000);
        cluster.recover();
        assert_eq!(
            cluster.checker.anomalies.contains(&Anomaly::LostWrite),
            flaw != Flaw::None,
            "seed {seed}"
        );
    }
}

#[test]
fn the_heaviest_page_fits_one_frame() {
    for values in 0..=BATCH_MAX {
        let entry =
            Entry { author: u64::MAX, term: u64::MAX, sent: u64::MAX, values: vec![u64::MAX; values] };
        let entries = vec![entry; PAGE_WEIGHT_MAX / (ENTRY_WEIGHT + values)];
        assert!(fits_one_frame(Message::Page { after: usize::MAX, entries, length: usize::MAX }), "{values}");
    }
}
