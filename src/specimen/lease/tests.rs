//! The lease keeps its promises, and each flaw breaks the one that it should: in whole simulated clusters,
//! and on one node for the corners that chance rarely reaches.

use std::collections::BTreeSet;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use super::candidate::{Candidate, Config};
use super::flaw::Flaw;
use super::message::{Body, Message, PAGE_MAX};
use super::store::{Record, Store};
use crate::specimen::contract::{Algorithm, Answer, Input, NodeId, Now, Request, Role, Ticket};
use crate::specimen::parts::WAITING_MAX;
use crate::specimen::simulation::{Anomaly, Boot, Checker, MonotonicTerms, Simulation, fits_one_frame};

type Cluster = Simulation<Message, Record>;

const STORE: NodeId = NodeId(4);
const LEASE: Duration = Duration::from_millis(400);

fn config(flaw: Flaw) -> Config {
    Config { store: STORE, lease: LEASE, flaw }
}

fn cluster(flaw: Flaw, seed: u64) -> Cluster {
    let boot: Boot<_, _> = Box::new(move |id, disk, random, now| match id {
        STORE => Box::new(Store::start(LEASE, flaw, disk, now)),
        _ => Box::new(Candidate::start(config(flaw), id, random, now)),
    });
    Simulation::new(STORE.0, seed, MonotonicTerms::Claimed, boot)
}

/// Storms with pauses and steps of the wall clock, in which `more` also injects a fault into random nodes. Requires
/// safe data and a recovery, and says in how many of them two nodes led at once.
fn overlaps_in_storms(more: fn(&mut Cluster, NodeId)) -> usize {
    let (mut reigns, mut overlaps) = (0, 0);
    for seed in 0..150 {
        let mut cluster = cluster(Flaw::None, seed);
        cluster.storm(|cluster| {
            for id in cluster.ids() {
                let step = cluster.random.random_range(-60_000..60_000);
                cluster.step_wall_ms(id, step);
                if cluster.random.random_bool(0.1) {
                    cluster.pause(id);
                }
                if cluster.random.random_bool(0.3) {
                    more(cluster, id);
                }
            }
        });
        cluster.recover();
        assert_eq!(cluster.checker.anomalies, BTreeSet::new(), "seed {seed}");
        reigns += cluster.checker.leaders.len();
        overlaps += usize::from(cluster.checker.overlapped);
    }
    assert!(reigns > 600, "only {reigns} leaders were elected, which proves little");
    overlaps
}

#[test]
fn while_clocks_keep_their_rate_no_storm_makes_two_leaders() {
    assert_eq!(overlaps_in_storms(|_, _| {}), 0);
}

#[test]
fn drifting_clocks_make_two_leaders_but_harm_no_data_and_delay_no_recovery() {
    let overlaps = overlaps_in_storms(|cluster, id| {
        let percent = [1, 10, 50, 200, 1000, 10_000][cluster.random.random_range(0..6)];
        cluster.set_rate(id, percent);
    });
    assert!(overlaps > 30, "only {overlaps} storms put the fence to the test");
}

/// Asserts, for several seeds, which anomalies occur and whether two nodes lead at once.
fn assert_deposing_shows(flaw: Flaw, inject: fn(&mut Cluster, NodeId), expected: (&[Anomaly], bool)) {
    for seed in 0..10 {
        let mut cluster = cluster(flaw, seed);
        cluster.depose(inject);
        let Checker { anomalies, overlapped, .. } = cluster.checker;
        assert_eq!((&Vec::from_iter(anomalies)[..], overlapped), expected, "{flaw:?}, seed {seed}");
    }
}

#[test]
fn only_an_unfenced_resource_takes_the_stale_writes_of_a_holder_that_wakes() {
    assert_deposing_shows(Flaw::Unfenced, Cluster::pause, (&[Anomaly::StaleWrite], false));
    assert_deposing_shows(Flaw::None, Cluster::pause, (&[], false));
}

#[test]
fn only_a_holder_on_the_wall_clock_leads_on_when_that_is_stepped_back() {
    let jump = |cluster: &mut Cluster, old| {
        cluster.isolate(old);
        cluster.run_ms(10);
        cluster.step_wall_ms(old, -50_000);
    };
    assert_deposing_shows(Flaw::WallClock, jump, (&[], true));
    assert_deposing_shows(Flaw::None, jump, (&[], false));
}

#[test]
fn only_a_lock_that_counts_in_memory_gives_a_token_twice() {
    for (flaw, seed) in [Flaw::None, Flaw::ReusesTokens].into_iter().cycle().zip(0..10) {
        let mut cluster = cluster(flaw, seed);
        cluster.recover();
        cluster.crash(cluster.leader().unwrap());
        cluster.restart(STORE);
        cluster.run_ms(1000);
        let is_reused = cluster.checker.anomalies.contains(&Anomaly::TwoLeadersInOneTerm);
        assert_eq!(is_reused, flaw == Flaw::ReusesTokens, "seed {seed}");
    }
}

#[test]
fn no_flaw_shows_without_its_fault() {
    assert_deposing_shows(Flaw::ReusesTokens, Cluster::crash, (&[], false));
    assert_deposing_shows(Flaw::Unfenced, Cluster::crash, (&[], false));
    assert_deposing_shows(Flaw::WallClock, Cluster::isolate, (&[], false));
    assert_deposing_shows(Flaw::WallClock, Cluster::pause, (&[], false));
}

fn at(milliseconds: u64) -> Now {
    Now { monotonic: Duration::from_millis(milliseconds), ..Now::default() }
}

/// What a store replies to node 1.
fn ask(store: &mut Store, body: Body, now: Now) -> Option<Body> {
    store.handle(Input::Message(NodeId(1), Message { incarnation: 0, body }), now);
    store.take_work().messages.pop().map(|(_, message)| message.body)
}

#[test]
fn a_restarted_lock_renews_nothing_and_waits_out_a_lease() {
    let (mut store, sent) = (Store::start(LEASE, Flaw::None, vec![Record::Issued(7)], at(0)), at(0));
    assert_eq!(ask(&mut store, Body::Renew { sent, token: 7 }, at(1)), Some(Body::Ended { token: 7 }));
    assert_eq!(ask(&mut store, Body::Acquire { sent }, at(399)), None);
    assert_eq!(ask(&mut store, Body::Acquire { sent }, at(400)), Some(Body::Granted { sent, token: 8 }));
}

#[test]
fn the_fence_outlives_a_restart_and_does_not_deny_a_write_that_it_let_through() {
    let mut store =
        Store::start(LEASE, Flaw::None, vec![Record::Written(1, 10), Record::Written(2, 20)], at(0));
    let mut write = |value| ask(&mut store, Body::Write { call: 0, token: 1, value }, at(0)).unwrap();
    assert_eq!(write(10), Body::Written { call: 0, token: 1 });
    assert_eq!(write(20), Body::Fenced { call: 0 });
    assert_eq!(write(30), Body::Fenced { call: 0 });
}

/// A candidate that asked at time 0, and the grant that is on its way.
fn asking(seed: u64) -> (Candidate, Input<Message>) {
    let mut candidate =
        Candidate::start(config(Flaw::None), NodeId(1), ChaCha8Rng::seed_from_u64(seed), at(0));
    candidate.tick(at(0));
    let incarnation = candidate.take_work().messages[0].1.incarnation;
    (candidate, Input::Message(STORE, Message { incarnation, body: Body::Granted { sent: at(0), token: 1 } }))
}

#[test]
fn a_lease_is_timed_from_the_request_and_not_from_the_grant() {
    let (mut holder, grant) = asking(0);
    holder.handle(grant, at(300));
    assert_eq!([399, 400].map(|time| holder.status(at(time)).role), [Role::Leader, Role::Candidate]);
}

#[test]
fn a_holder_that_hears_nothing_for_a_lease_stops_renewing_until_it_does() {
    let (mut candidate, grant) = asking(1);
    candidate.handle(grant, at(10));
    let next = |candidate: &mut Candidate, time| {
        candidate.tick(at(time));
        candidate.take_work().messages.pop().unwrap().1
    };
    assert!(matches!(next(&mut candidate, 300).body, Body::Renew { .. }));
    let ping = next(&mut candidate, 500);
    assert_eq!(ping.body, Body::Ping);
    candidate.handle(Input::Message(STORE, ping), at(510));
    assert!(matches!(next(&mut candidate, 510).body, Body::Renew { .. }));
}

#[test]
fn a_grant_to_an_earlier_incarnation_is_ignored() {
    let ((_, grant), (mut restarted, _)) = (asking(0), asking(1));
    restarted.handle(grant, at(1));
    assert_eq!(restarted.status(at(1)).role, Role::Candidate);
}

#[test]
fn a_holder_that_is_cut_off_keeps_a_bounded_number_of_requests_for_a_bounded_time() {
    let (mut holder, grant) = asking(0);
    holder.handle(grant, at(1));
    for number in 0..=WAITING_MAX as u64 {
        holder.handle(Input::Request(Ticket(number), Request::Add(number)), at(1));
    }
    assert!(matches!(holder.take_work().answers[..], [(_, Answer::Refused(_))]));
    holder.tick(at(401));
    let answers = holder.take_work().answers;
    assert_eq!(answers.iter().filter(|(_, answer)| *answer == Answer::Unknown).count(), WAITING_MAX);
}

#[test]
fn the_largest_page_fits_one_frame() {
    let body = Body::Page { call: u64::MAX, skip: usize::MAX, items: vec![u64::MAX; PAGE_MAX] };
    assert!(fits_one_frame(Message { incarnation: u64::MAX, body }));
}
