//! Raft keeps its promises: in whole simulated clusters, and on one node for the corners that chance rarely reaches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::durable::{Ballot, Durable, Entry, Position, Record};
use super::flaw::Flaw;
use super::message::{BATCH_MAX, Body, Message};
use super::node::{Config, Node};
use crate::specimen::contract::{
    Algorithm, Answer, Input, NodeId, Now, RegisterWrite, Request, Role, Roster, Ticket, Work,
};
use crate::specimen::parts::{DetectorKind, Timeouts, WAITING_MAX};
use crate::specimen::simulation::{
    Anomaly, Boot, MonotonicTerms, SHAPES, Simulation, detector_kind, fits_one_frame,
};

mod flaws;
mod registers;

type Cluster = Simulation<Message, Record>;

fn config(own_id: NodeId, size: usize, flaw: Flaw) -> Config {
    let timeouts = Timeouts::new(150, 300, 0, DetectorKind::Timeout).unwrap();
    let check_quorum = flaw != Flaw::AcksBeforeCommit;
    Config { roster: Roster { own_id, size }, timeouts, pre_vote: true, check_quorum, laggards: 0, flaw }
}

fn cluster(size: usize, flaw: Flaw, seed: u64) -> Cluster {
    cluster_of(size, seed, move |id| config(id, size, flaw))
}

fn cluster_of(size: usize, seed: u64, config: impl Fn(NodeId) -> Config + 'static) -> Cluster {
    let boot: Boot<_, _> =
        Box::new(move |id, disk, random, now| Box::new(Node::start(config(id), disk, random, now.monotonic)));
    Simulation::new(size, seed, MonotonicTerms::All, boot)
}

/// If each position has only ever had one entry, with one predecessor, logs match by induction.
fn logs_match(cluster: &Cluster) -> bool {
    let mut links = BTreeMap::new();
    cluster.disks().all(|disk| {
        let mut replayed = Durable::default();
        disk.iter().all(|&record| {
            replayed.apply(record);
            let Record::Entry(index, entry) = record else { return true };
            let link = (entry, replayed.log.position(index - 1));
            *links.entry(Position { term: entry.term, index }).or_insert(link) == link
        })
    })
}

#[test]
fn raft_is_safe_in_a_storm_and_recovers_after_it() {
    let mut reigns = 0;
    for seed in 0..120 {
        let size = [3, 5, 4, 3, 2, 1][seed as usize % 6];
        let (pre_vote, check_quorum) = (seed / 6 % 2 == 0, seed / 12 % 2 == 0);
        let mut cluster = cluster_of(size, seed, move |id| Config {
            pre_vote,
            check_quorum,
            timeouts: Timeouts::new(150, 300, 0, detector_kind(seed)).unwrap(),
            ..config(id, size, Flaw::None)
        });
        cluster.storm(|_| {});
        cluster.recover();
        assert_eq!(cluster.checker.anomalies, BTreeSet::new(), "seed {seed}");
        assert!(logs_match(&cluster), "seed {seed}");
        reigns += cluster.checker.leaders.len();
    }
    assert!(reigns > 400, "only {reigns} leaders were elected, which proves little");
}

#[test]
fn raft_stays_live_when_links_fail_in_part() {
    for (shape, is_cut) in SHAPES {
        for seed in 0..5 {
            assert!(cluster(5, Flaw::None, seed).stays_live(is_cut), "{shape}, seed {seed}");
        }
    }
}

#[test]
fn without_check_quorum_a_deaf_leader_stalls_the_cluster() {
    let mut cluster = cluster_of(5, 0, |id| Config { check_quorum: false, ..config(id, 5, Flaw::None) });
    assert!(!cluster.stays_live(|_, to| to == 0));
}

#[test]
fn a_laggard_never_succeeds_its_leader() {
    for seed in 0..20 {
        let mut cluster =
            cluster_of(5, seed, |id| Config { laggards: 2, pre_vote: false, ..config(id, 5, Flaw::None) });
        cluster.recover();
        let old = cluster.leader().unwrap();
        cluster.crash(old);
        cluster.run_ms(2000);
        let new = cluster.leader().unwrap();
        assert!(cluster.ids().filter(|id| *id != old).skip(2).any(|id| id == new), "seed {seed}");
    }
}

#[test]
fn only_a_majority_elects() {
    assert_eq!([2, 3].map(|down| cluster(5, Flaw::None, 0).elects_without(down)), [true, false]);
}

#[test]
fn a_flapping_link_deposes_the_leader_only_without_pre_vote() {
    for (seed, pre_vote) in (0..10).zip([true, false].into_iter().cycle()) {
        let mut cluster = cluster_of(3, seed, move |id| Config { pre_vote, ..config(id, 3, Flaw::None) });
        cluster.recover();
        let (leader, reigns) = (cluster.leader().unwrap(), cluster.checker.leaders.len());
        for follower in cluster.ids().filter(|&id| id != leader) {
            cluster.cut(|from, to| [(leader, follower), (follower, leader)].contains(&(from, to)));
            cluster.run_ms(800);
            cluster.recover();
        }
        assert_eq!(cluster.checker.leaders.len() == reigns, pre_vote, "seed {seed}");
    }
}

/// Node 1 of 3, restarted with a log of these terms.
fn node_with(terms: &[u64]) -> Node {
    let ballot = Record::Ballot(Ballot { term: terms.last().copied().unwrap_or(0), vote: None });
    let entries = (1..)
        .zip(terms)
        .map(|(index, &term)| Record::Entry(index, Entry { term, value: Some(7), change: None }));
    restarted(entries.chain([ballot]).collect())
}

fn restarted(records: Vec<Record>) -> Node {
    Node::start(config(NodeId(1), 3, Flaw::None), records, ChaCha8Rng::seed_from_u64(0), Duration::ZERO)
}

fn leader_with(terms: &[u64]) -> Node {
    elected(node_with(terms))
}

fn elected(mut node: Node) -> Node {
    run_out_timer(&mut node);
    let term = node.status(Now::default()).term;
    tell(&mut node, 2, term, Body::PreVote { granted: true });
    tell(&mut node, 2, term + 1, Body::Vote { granted: true });
    assert_eq!(node.status(Now::default()).role, Role::Leader);
    node
}

fn run_out_timer(node: &mut Node) {
    node.tick(Now { monotonic: node.deadline().unwrap(), ..Now::default() });
}

fn tell(node: &mut Node, from: usize, term: u64, body: Body) -> Work<Message, Record> {
    node.handle(Input::Message(NodeId(from), Message { term, body }), Now::default());
    node.take_work()
}

fn bodies(work: Work<Message, Record>) -> Vec<Body> {
    work.messages.into_iter().map(|(_, message)| message.body).collect()
}

#[test]
fn a_vote_outlives_a_restart() {
    let ask = || Body::RequestVote { last: Position { term: 0, index: 0 } };
    let mut node = restarted(tell(&mut node_with(&[]), 2, 1, ask()).records);
    assert_eq!(bodies(tell(&mut node, 3, 1, ask())), [Body::Vote { granted: false }]);
    assert_eq!(bodies(tell(&mut node, 2, 1, ask())), [Body::Vote { granted: true }]);
}

#[test]
fn a_log_that_is_behind_gets_no_vote_and_delays_no_election() {
    for (term, index, granted) in [(1, 9, false), (2, 2, false), (2, 3, true), (3, 1, true)] {
        let mut node = node_with(&[1, 2, 2]);
        let deadline = node.deadline();
        let work = tell(&mut node, 2, 4, Body::RequestVote { last: Position { term, index } });
        assert_eq!(bodies(work), [Body::Vote { granted }]);
        assert_eq!(node.deadline() != deadline, granted);
    }
}

#[test]
fn an_inherited_entry_is_committed_only_beneath_one_of_the_leaders_term() {
    let mut leader = leader_with(&[1]);
    let mut committed_after = |matched| {
        tell(&mut leader, 2, 2, Body::Accepted { matched });
        run_out_timer(&mut leader);
        let Some(Body::Append { committed, .. }) = bodies(leader.take_work()).pop() else {
            panic!("no heartbeat")
        };
        committed
    };
    assert_eq!(committed_after(1), 0);
    assert_eq!(committed_after(2), 2);
}

#[test]
fn a_long_divergence_is_found_in_one_round_trip() {
    let mut leader = leader_with(&[[1; 500], [3; 500]].concat());
    let mut follower = node_with(&[1; 2000]);
    run_out_timer(&mut leader);
    let rejection = bodies(tell(&mut follower, 2, 4, bodies(leader.take_work()).remove(0))).remove(0);
    let batch = bodies(tell(&mut leader, 2, 4, rejection)).remove(0);
    assert_eq!(bodies(tell(&mut follower, 2, 4, batch)), [Body::Accepted { matched: 500 + BATCH_MAX }]);
}

#[test]
fn a_leader_that_is_cut_off_holds_a_bounded_number_of_requests_until_it_is_deposed() {
    let mut leader = leader_with(&[]);
    for number in 0..=WAITING_MAX as u64 {
        leader.handle(Input::Request(Ticket(number), Request::Add(number)), Now::default());
    }
    let work = leader.take_work();
    assert_eq!(work.records.len(), WAITING_MAX);
    assert!(matches!(work.answers[..], [(_, Answer::Refused(_))]));
    let answers = tell(&mut leader, 2, 2, Body::Vote { granted: false }).answers;
    assert_eq!(answers.iter().filter(|(_, answer)| *answer == Answer::Unknown).count(), WAITING_MAX);
}

#[test]
fn the_largest_message_fits_one_frame() {
    let (term, most) = (u64::MAX, Some(u64::MAX));
    for (value, change) in [(most, None), (None, Some(RegisterWrite(u16::MAX, most, u64::MAX)))] {
        let mut durable = Durable::default();
        (1..=99).for_each(|index| durable.apply(Record::Entry(index, Entry { term, value, change })));
        let (previous, entries) =
            (Position { term, index: usize::MAX }, durable.log.after(0, BATCH_MAX).to_vec());
        assert!(entries.len() >= BATCH_MAX / 2);
        assert!(fits_one_frame(Message {
            term,
            body: Body::Append { previous, entries, committed: usize::MAX }
        }));
    }
}
