//! A leader reads its registers only after a majority confirms it, unless it has the flaw.

use super::*;
use crate::specimen::contract::RegisterRequest;

fn ask(node: &mut Node, access: RegisterRequest) -> Work<Message, Record> {
    node.handle_register(Ticket(0), access).unwrap();
    node.take_work()
}

fn answers(work: Work<Message, Record>) -> Vec<Answer> {
    work.answers.into_iter().map(|(_, answer)| answer).collect()
}

#[test]
fn a_read_waits_for_a_round_that_began_after_it_and_for_the_leaders_first_commit() {
    let mut leader = leader_with(&[1]);
    assert!(bodies(ask(&mut leader, RegisterRequest::Read(0))).contains(&Body::Confirm { round: 1 }));
    assert_eq!(answers(tell(&mut leader, 2, 2, Body::Confirmed { round: 1 })), []);
    assert_eq!(answers(tell(&mut leader, 2, 2, Body::Accepted { matched: 2 })), [Answer::Value(None)]);

    assert_eq!(answers(ask(&mut leader, RegisterRequest::Read(0))), []);
    assert_eq!(answers(tell(&mut leader, 3, 2, Body::Confirmed { round: 1 })), []);
    assert_eq!(answers(tell(&mut leader, 3, 1, Body::Confirmed { round: 9 })), []);
    run_out_timer(&mut leader);
    assert!(bodies(leader.take_work()).contains(&Body::Confirm { round: 3 }));
    assert_eq!(answers(tell(&mut leader, 3, 2, Body::Confirmed { round: 3 })), [Answer::Value(None)]);
}

#[test]
fn a_follower_confirms_only_a_leader_of_its_own_term() {
    assert_eq!(
        bodies(tell(&mut node_with(&[2]), 2, 2, Body::Confirm { round: 7 })),
        [Body::Confirmed { round: 7 }]
    );
    assert_eq!(bodies(tell(&mut node_with(&[2]), 2, 1, Body::Confirm { round: 7 })), []);
}

#[test]
fn a_cas_is_decided_when_it_is_committed() {
    let mut leader = leader_with(&[]);
    for change in [
        RegisterWrite(0, None, 5),
        RegisterWrite(0, Some(5), 6),
        RegisterWrite(0, Some(5), 7),
        RegisterWrite(1, Some(6), 8),
    ] {
        assert_eq!(answers(ask(&mut leader, RegisterRequest::Write(change))), []);
    }
    let done = answers(tell(&mut leader, 2, 1, Body::Accepted { matched: 5 }));
    assert!(matches!(
        done[..],
        [Answer::Added { .. }, Answer::Added { .. }, Answer::Refused(_), Answer::Refused(_)]
    ));
    ask(&mut leader, RegisterRequest::Read(0));
    assert_eq!(answers(tell(&mut leader, 2, 1, Body::Confirmed { round: 1 })), [Answer::Value(Some(6))]);
}

#[test]
fn with_the_flaw_a_leader_asks_nobody() {
    let random = ChaCha8Rng::seed_from_u64(0);
    let mut leader =
        elected(Node::start(config(NodeId(1), 3, Flaw::ReadsLocally), Vec::new(), random, Duration::ZERO));
    tell(&mut leader, 2, 1, Body::Accepted { matched: 1 });
    assert_eq!(answers(ask(&mut leader, RegisterRequest::Read(0))), [Answer::Value(None)]);
}
