//! Raft keeps its promises, and each flaw breaks the one that it should: in whole simulated clusters,
//! and on one node for the corners that chance rarely reaches.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::durable::{Ballot, Durable, Entry, Position, Record};
use super::flaw::Flaw;
use super::message::{BATCH_MAX, Body, Message};
use super::node::{Config, Node, PENDING_MAX};
use super::timeout_range;
use crate::specimen::contract::{Algorithm, Answer, Input, NodeId, Now, Request, Role, Ticket, Work};
use crate::specimen::host::DATAGRAM_BYTES_MAX;
use crate::specimen::simulation::{Boot, Breach, RisingTerms, Simulation};

type Cluster = Simulation<Message, Record>;

fn config(id: NodeId, cluster_size: usize, flaw: Flaw) -> Config {
    let timeout = Duration::from_millis(150)..=Duration::from_millis(300);
    Config { id, cluster_size, timeout, pre_vote: true, check_quorum: flaw != Flaw::AcksBeforeCommit, flaw }
}

fn cluster(size: usize, flaw: Flaw, seed: u64) -> Cluster {
    cluster_of(size, seed, move |id| config(id, size, flaw))
}

fn cluster_of(size: usize, seed: u64, config: impl Fn(NodeId) -> Config + 'static) -> Cluster {
    let boot: Boot<_, _> =
        Box::new(move |id, disk, random, now| Box::new(Node::start(config(id), disk, random, now.monotonic)));
    Simulation::new(size, seed, RisingTerms::All, boot)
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

/// Rounds of isolating the leader until a successor has taken writes.
fn depose(flaw: Flaw, seed: u64, restart_followers: bool) -> BTreeSet<Breach> {
    let mut cluster = cluster(5, flaw, seed);
    cluster.depose(|cluster, old| {
        cluster.isolate(old);
        if restart_followers {
            // A heartbeat from before the cut would tell the restarted nodes their term again.
            cluster.run_ms(10);
            cluster.ids().filter(|&id| id != old).for_each(|id| cluster.restart(id));
        }
    });
    assert!(flaw == Flaw::ForgetsTerm || logs_match(&cluster), "seed {seed}");
    cluster.ledger.breaches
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
            ..config(id, size, Flaw::None)
        });
        cluster.storm(|_| {});
        cluster.recover();
        assert_eq!(cluster.ledger.breaches, BTreeSet::new(), "seed {seed}");
        assert!(logs_match(&cluster), "seed {seed}");
        reigns += cluster.ledger.leaders.len();
    }
    assert!(reigns > 400, "only {reigns} leaders were elected, which proves little");
}

#[test]
fn raft_survives_what_exposes_the_flaws() {
    for seed in 0..6 {
        assert_eq!(depose(Flaw::None, seed, seed % 2 == 0), BTreeSet::new(), "seed {seed}");
    }
}

#[test]
fn acks_before_commit_takes_stale_writes_and_loses_them() {
    for seed in 0..10 {
        let breaches = depose(Flaw::AcksBeforeCommit, seed, false);
        assert_eq!(breaches, [Breach::StaleWrite, Breach::LostWrite].into(), "seed {seed}");
    }
}

#[test]
fn forgets_term_elects_two_leaders_in_one_term() {
    for seed in 0..10 {
        assert!(depose(Flaw::ForgetsTerm, seed, true).contains(&Breach::TwoLeadersInOneTerm), "seed {seed}");
    }
}

#[test]
fn skips_fsync_survives_crashes_but_not_a_loss_of_power() {
    for seed in 0..5 {
        for flaw in [Flaw::None, Flaw::SkipsFsync] {
            let mut cluster = cluster(3, flaw, seed);
            cluster.depose(|cluster, old| cluster.crash(old));
            assert_eq!(cluster.ledger.breaches, BTreeSet::new(), "seed {seed}");
            cluster.cut_power(flaw.durability());
            cluster.recover();
            assert_eq!(
                cluster.ledger.breaches.contains(&Breach::LostWrite),
                flaw == Flaw::SkipsFsync,
                "seed {seed}"
            );
        }
    }
}

/// Whether a direction is cut, between nodes that are numbered from the leader, 0.
type Shape = fn(usize, usize) -> bool;

/// Whether five nodes go on taking writes under a cut.
fn stays_live(seed: u64, check_quorum: bool, is_cut: Shape) -> bool {
    let mut cluster = cluster_of(5, seed, move |id| Config { check_quorum, ..config(id, 5, Flaw::None) });
    cluster.recover();
    let leader = cluster.leader().unwrap();
    let place = |id: NodeId| (id.0 + 5 - leader.0) % 5;
    cluster.cut(|from, to| is_cut(place(from), place(to)));
    cluster.run_ms(2000);
    (0..10).all(|_| {
        let before = cluster.ledger.acknowledged.len();
        cluster.run_ms(100);
        cluster.ledger.acknowledged.len() > before
    })
}

#[test]
fn raft_stays_live_when_links_fail_in_part() {
    let shapes: [(_, Shape); 7] = [
        ("a deaf leader", |_, to| to == 0),
        ("a mute leader", |from, _| from == 0),
        ("a deaf follower", |_, to| to == 1),
        ("a bridge", |from, to| from.min(to) < 2 && from.max(to) > 2),
        ("a chain", |from, to| from.abs_diff(to) > 1),
        ("a leader with one follower", |from, to| from.min(to) == 0 && from.max(to) > 1),
        ("a star around a follower", |from, to| from != 1 && to != 1),
    ];
    for (shape, is_cut) in shapes {
        for seed in 0..5 {
            assert!(stays_live(seed, true, is_cut), "{shape}, seed {seed}");
        }
    }
}

#[test]
fn without_check_quorum_a_deaf_leader_stalls_the_cluster() {
    assert!(!stays_live(0, false, |_, to| to == 0));
}

#[test]
fn a_flapping_link_deposes_the_leader_only_without_pre_vote() {
    for (seed, pre_vote) in (0..10).zip([true, false].into_iter().cycle()) {
        let mut cluster = cluster_of(3, seed, move |id| Config { pre_vote, ..config(id, 3, Flaw::None) });
        cluster.recover();
        let (leader, reigns) = (cluster.leader().unwrap(), cluster.ledger.leaders.len());
        for follower in cluster.ids().filter(|&id| id != leader) {
            cluster.cut(|from, to| [(leader, follower), (follower, leader)].contains(&(from, to)));
            cluster.run_ms(800);
            cluster.recover();
        }
        assert_eq!(cluster.ledger.leaders.len() == reigns, pre_vote, "seed {seed}");
    }
}

#[test]
fn flawed_nodes_keep_running_through_the_consequences() {
    for seed in 0..20 {
        let mut cluster = cluster(3, [Flaw::ForgetsTerm, Flaw::AcksBeforeCommit][seed as usize % 2], seed);
        cluster.storm(|_| {});
        cluster.recover();
    }
}

/// Node 1 of 3, restarted with a log of these terms.
fn node_with(terms: &[u64]) -> Node {
    let ballot = Record::Ballot(Ballot { term: terms.last().copied().unwrap_or(0), vote: None });
    let entries = (1..).zip(terms).map(|(index, &term)| Record::Entry(index, Entry { term, value: Some(7) }));
    restarted(entries.chain([ballot]).collect())
}

fn restarted(records: Vec<Record>) -> Node {
    Node::start(config(NodeId(1), 3, Flaw::None), records, ChaCha8Rng::seed_from_u64(0), Duration::ZERO)
}

fn leader_with(terms: &[u64]) -> Node {
    let mut node = node_with(terms);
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
    for number in 0..=PENDING_MAX as u64 {
        leader.handle(Input::Request(Ticket(number), Request::Add(number)), Now::default());
    }
    let work = leader.take_work();
    assert_eq!(work.records.len(), PENDING_MAX);
    assert!(matches!(work.answers[..], [(_, Answer::Refused(_))]));
    let answers = tell(&mut leader, 2, 2, Body::Vote { granted: false }).answers;
    assert_eq!(answers.iter().filter(|(_, answer)| *answer == Answer::Unknown).count(), PENDING_MAX);
}

#[test]
fn the_largest_message_fits_one_frame() {
    let entries = vec![Entry { term: u64::MAX, value: Some(u64::MAX) }; BATCH_MAX];
    let previous = Position { term: u64::MAX, index: usize::MAX };
    let message = Message { term: u64::MAX, body: Body::Append { previous, entries, committed: usize::MAX } };
    assert!(serde_json::to_vec(&message).unwrap().len() <= DATAGRAM_BYTES_MAX);
}

#[test]
fn a_timeout_range_may_be_one_value_but_not_empty_or_zero() {
    assert!(timeout_range(150, 150).is_ok());
    assert!(timeout_range(151, 150).unwrap_err().to_string().contains("empty"));
    assert!(timeout_range(0, 150).unwrap_err().to_string().contains("at least 1"));
}
