//! Each flaw causes the error that it names, where correct Raft does not.

use clap::ValueEnum;

use super::*;

/// Rounds of isolating the leader until a successor has taken writes.
fn depose(flaw: Flaw, seed: u64, restart_followers: bool) -> BTreeSet<Anomaly> {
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
    cluster.checker.anomalies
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
        let anomalies = depose(Flaw::AcksBeforeCommit, seed, false);
        assert_eq!(anomalies, [Anomaly::StaleWrite, Anomaly::LostWrite].into(), "seed {seed}");
    }
}

#[test]
fn forgets_term_elects_two_leaders_in_one_term() {
    for seed in 0..10 {
        assert!(depose(Flaw::ForgetsTerm, seed, true).contains(&Anomaly::TwoLeadersInOneTerm), "seed {seed}");
    }
}

#[test]
fn skips_fsync_survives_crashes_but_not_a_loss_of_power() {
    for seed in 0..5 {
        for flaw in [Flaw::None, Flaw::SkipsFsync] {
            let mut cluster = cluster(3, flaw, seed);
            cluster.depose(|cluster, old| cluster.crash(old));
            assert_eq!(cluster.checker.anomalies, BTreeSet::new(), "seed {seed}");
            cluster.cut_power(flaw.durability());
            cluster.recover();
            assert_eq!(
                cluster.checker.anomalies.contains(&Anomaly::LostWrite),
                flaw == Flaw::SkipsFsync,
                "seed {seed}"
            );
        }
    }
}

/// Requires that something shows with the flaw, and not without it.
#[track_caller]
fn assert_only(flaw: Flaw, shows: impl Fn(Flaw) -> bool) {
    assert_eq!([flaw, Flaw::None].map(shows), [true, false]);
}

/// Whether any of a few clusters of five breaks this rule.
fn breaks(flaw: Flaw, anomaly: Anomaly, inject: fn(&mut Cluster)) -> bool {
    (0..10).any(|seed| {
        let mut cluster = cluster(5, flaw, seed);
        inject(&mut cluster);
        cluster.checker.anomalies.contains(&anomaly)
    })
}

/// Node 1 of 3, with no pre-vote.
fn plain(flaw: Flaw, records: Vec<Record>) -> Node {
    let config = Config { pre_vote: false, ..config(NodeId(1), 3, flaw) };
    Node::start(config, records, ChaCha8Rng::seed_from_u64(0), Duration::ZERO)
}

const ASK: Body = Body::RequestVote { last: Position { term: 0, index: 0 } };

fn leads(node: &Node) -> bool {
    node.status(Now::default()).role == Role::Leader
}

#[test]
fn no_vote_restriction_lets_a_laggard_win_and_lose_writes() {
    assert_only(Flaw::NoVoteRestriction, |flaw| {
        breaks(flaw, Anomaly::LostWrite, Cluster::fail_over_to_laggard)
    });
}

#[test]
fn half_is_quorum_takes_writes_on_both_sides() {
    assert_only(Flaw::HalfIsQuorum, |flaw| breaks(flaw, Anomaly::StaleWrite, Cluster::split));
}

#[test]
fn votes_twice_needs_no_restart_for_it_and_forgets_vote_does() {
    let votes_again = |flaw, restarts| {
        let mut node = plain(flaw, Vec::new());
        let records = tell(&mut node, 2, 1, ASK).records;
        let mut node = if restarts { plain(flaw, records) } else { node };
        bodies(tell(&mut node, 3, 1, ASK)) == [Body::Vote { granted: true }]
    };
    assert_only(Flaw::VotesTwice, |flaw| votes_again(flaw, false));
    assert_only(Flaw::ForgetsVote, |flaw| votes_again(flaw, true));
    assert!(!votes_again(Flaw::ForgetsVote, false));
}

#[test]
fn counts_old_votes_wins_one_term_with_the_votes_of_another() {
    assert_only(Flaw::CountsOldVotes, |flaw| {
        let mut node = plain(flaw, Vec::new());
        (0..2).for_each(|_| run_out_timer(&mut node));
        tell(&mut node, 2, 1, Body::Vote { granted: true });
        leads(&node)
    });
}

#[test]
fn obeys_old_leader_lets_it_overwrite_a_newer_entry() {
    assert_only(Flaw::ObeysOldLeader, |flaw| {
        let append = |term| {
            let entries = vec![Entry { term, value: Some(term), change: None }];
            Body::Append { previous: Position { term: 0, index: 0 }, entries, committed: 0 }
        };
        let mut node = plain(flaw, Vec::new());
        tell(&mut node, 2, 2, append(2));
        !tell(&mut node, 3, 1, append(1)).records.is_empty()
    });
}

#[test]
fn leads_after_restart_needs_no_vote_but_its_own() {
    assert_only(Flaw::LeadsAfterRestart, |flaw| {
        let mut node = plain(flaw, Vec::new());
        run_out_timer(&mut node);
        leads(&plain(flaw, node.take_work().records))
    });
}

#[test]
fn fixed_timeout_is_always_the_shortest_and_keeps_first_timeout_always_the_same() {
    let timeouts = |flaw| {
        let mut node = plain(flaw, Vec::new());
        BTreeSet::from_iter((0..9).map(|_| {
            let before = node.deadline().unwrap();
            run_out_timer(&mut node);
            node.deadline().unwrap() - before
        }))
    };
    let shortest = BTreeSet::from([Duration::from_millis(150)]);
    assert_eq!(timeouts(Flaw::FixedTimeout), shortest);
    assert_ne!(timeouts(Flaw::KeepsFirstTimeout), shortest);
    assert_only(Flaw::KeepsFirstTimeout, |flaw| timeouts(flaw).len() == 1);
}

#[test]
fn any_message_resets_timer_lets_a_deposed_leader_hold_back_the_election() {
    assert_only(Flaw::AnyMessageResetsTimer, |flaw| {
        let mut cluster = cluster_of(5, 0, move |id| Config { check_quorum: false, ..config(id, 5, flaw) });
        cluster.recover();
        let deposed = cluster.leader().unwrap();
        cluster.isolate(deposed);
        cluster.run_ms(1000);
        cluster.heal();
        cluster.cut(|_, to| to == deposed);
        cluster.crash(cluster.leader().unwrap());
        !cluster.writes_within_ms(5000)
    });
}

#[test]
fn flawed_nodes_keep_running_through_the_consequences() {
    for (&flaw, seed) in Flaw::value_variants().iter().cycle().zip(0..140) {
        let (size, pre_vote) = (3 + seed as usize % 3, seed / 14 % 2 == 0);
        let mut cluster = cluster_of(size, seed, move |id| Config { pre_vote, ..config(id, size, flaw) });
        cluster.storm(|_| {});
        cluster.heal();
        let may_split_votes_for_ever = flaw == Flaw::FixedTimeout;
        assert!(cluster.writes_within_ms(5000) || may_split_votes_for_ever, "{flaw:?}, seed {seed}");
    }
}
