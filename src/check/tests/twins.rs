//! Compares each check with its naive twin on seeded histories, which are small and full of ties.

use std::collections::BTreeSet;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::{Value, json};

use super::naive::{self, Judgement, Op, OpKind, Rules};
use super::script::Script;
use crate::check::Verdict;
use crate::check::intervals::IntervalSet;

const SEEDS: u64 = 2000;

/// The operations on a cluster whose leader changes every 20 ms. The seed decides how often the cluster misbehaves.
fn operations(rng: &mut ChaCha8Rng) -> Vec<Op> {
    let noise = [0.0, 0.03, 0.25][rng.random_range(0..3)];
    let (groups, keys) = (1 + u64::from(rng.random_bool(0.15)), 1 + u64::from(rng.random_bool(0.15)));
    let (has_epochs, lingers) = (rng.random_bool(0.8), rng.random_range(0..3) * rng.random_range(0..10));
    let mut ops: Vec<Op> = Vec::new();
    for value in 0..rng.random_range(1..90) {
        let invoked = rng.random_range(0..60);
        let node = rng.random_range(0..3);
        let seen_at = if node == 0 { invoked - lingers.min(invoked) } else { invoked };
        let term = if rng.random_bool(noise) { rng.random_range(0..3) } else { seen_at / 20 };
        let what = if rng.random_bool(0.8) {
            OpKind::Probe { leads: (node == term) != rng.random_bool(noise) }
        } else {
            let value = if rng.random_bool(noise) { 0 } else { value };
            OpKind::Add { value, leader: rng.random_bool(0.5).then_some(term) }
        };
        ops.push(Op {
            invoked,
            completed: invoked + rng.random_range(0..4),
            line: 0,
            outcome: if rng.random_bool(0.88) {
                "ok"
            } else {
                ["fail", "info", "open"][rng.random_range(0..3)]
            },
            node,
            group: rng.random_range(0..groups),
            key: rng.random_range(0..keys),
            epoch: Some(if rng.random_bool(noise) { term } else { term + 1 }).filter(|_| has_epochs),
            what,
        });
    }
    for _ in 0..rng.random_range(0..5) {
        let (like, invoked) = (ops[rng.random_range(0..ops.len())].clone(), rng.random_range(55..75));
        let held = ops.iter().filter(|op| (op.group, op.key) == (like.group, like.key)).filter_map(|op| {
            match op.what {
                OpKind::Add { value, .. } if (op.outcome != "fail") != rng.random_bool(noise) => Some(value),
                _ => None,
            }
        });
        let what = OpKind::FinalRead { values: held.collect() };
        ops.push(Op { invoked, completed: invoked + 1, what, ..like });
    }
    ops
}

fn write(op: &Op, script: &mut Script) -> usize {
    let (mut asked, mut reply) = match &op.what {
        OpKind::Probe { leads } => (json!({"f": "probe"}), json!({"leads": leads})),
        OpKind::Add { value, leader } => (json!({"f": "add", "value": value}), json!({"leader": leader})),
        OpKind::FinalRead { values } => (json!({"f": "read", "final": true}), json!({"value": values})),
    };
    (asked["node"], asked["group"], asked["key"]) = (op.node.into(), op.group.into(), op.key.into());
    (reply["type"], reply["epoch"]) = (op.outcome.into(), op.epoch.into());
    script.call((op.invoked, op.completed), asked, if op.outcome == "open" { Value::Null } else { reply })
}

/// The verdicts must agree, and so must the lines that show a violation, as far as the twin names them.
fn compare(promise: &str, twin: impl Fn(&[Op], Rules) -> Judgement) {
    let mut verdicts = Vec::new();
    for seed in 0..SEEDS {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let rules = Rules { silence: rng.random_range(4..25), torn: rng.random_bool(0.3) };
        let mut script = Script::new(json!({"silence": format!("{}ms", rules.silence), "torn": rules.torn}));
        let mut ops = operations(&mut rng);
        ops.iter_mut().for_each(|op| op.line = write(op, &mut script));
        ops.sort_by_key(|op| (op.group, op.invoked));

        let groups: Vec<Judgement> =
            ops.chunk_by(|a, b| a.group == b.group).map(|ops| twin(ops, rules)).collect();
        let mut shown: BTreeSet<usize> = groups.iter().flat_map(|(shown, _)| shown).copied().collect();
        let expected = match groups.iter().all(|(_, evidence)| *evidence) {
            _ if !shown.is_empty() => Verdict::Violated,
            true => Verdict::Passed,
            false => Verdict::Inconclusive,
        };
        let outcome = script.outcome(promise);
        assert_eq!(outcome.verdict(), expected, "seed {seed}: {outcome:?}\n{}", script.text());
        let found: BTreeSet<usize> =
            outcome.violations().iter().flat_map(|found| &found.instances).copied().collect();
        let agree = if shown.remove(&0) { shown.is_subset(&found) } else { shown == found };
        assert!(agree, "seed {seed}: {shown:?} against {found:?}\n{}", script.text());
        verdicts.push(expected);
    }
    for verdict in [Verdict::Passed, Verdict::Violated, Verdict::Inconclusive] {
        let times = verdicts.iter().filter(|&&seen| seen == verdict).count();
        assert!(times >= 50, "{verdict:?} came up only {times} times, which tests too little");
    }
}

#[test]
fn one_leader_per_epoch_agrees_with_its_twin() {
    compare("one-leader-per-epoch", naive::one_leader_per_epoch);
}

#[test]
fn one_leader_at_a_time_agrees_with_its_twin() {
    compare("one-leader-at-a-time", |ops, rules| naive::one_leader_at_a_time(ops, rules, None));
}

#[test]
fn one_leader_at_a_time_with_a_bound_agrees_with_its_twin() {
    compare("one-leader-at-a-time=1ms", |ops, rules| naive::one_leader_at_a_time(ops, rules, Some(1)));
}

#[test]
fn epochs_never_regress_agrees_with_its_twin() {
    compare("epochs-never-regress", |ops, rules| naive::epochs_never_regress(ops, rules, false));
}

#[test]
fn epochs_never_regress_for_all_probes_agrees_with_its_twin() {
    compare("epochs-never-regress=all", |ops, rules| naive::epochs_never_regress(ops, rules, true));
}

#[test]
fn no_stale_writes_agrees_with_its_twin() {
    compare("no-stale-writes", |ops, _| naive::no_stale_writes(ops));
}

#[test]
fn no_lost_writes_agrees_with_its_twin() {
    compare("no-lost-writes", |ops, _| naive::no_lost_writes(ops));
}

#[test]
fn intervals_agree_with_counting_ticks() {
    for seed in 0..SEEDS {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let mut range = |longest| {
            let start = rng.random_range(0..30);
            start..start + rng.random_range(0..longest)
        };
        let (window, all) = (range(30), [range(8), range(8), range(8), range(2)]);
        let intervals: IntervalSet = all.iter().cloned().collect();
        let outside: Vec<u64> =
            window.clone().filter(|tick| !all.iter().any(|one| one.contains(tick))).collect();
        assert_eq!(intervals.length_outside(&window), outside.len() as u64, "seed {seed}");
        assert_eq!(intervals.gaps(window).into_iter().flatten().collect::<Vec<_>>(), outside, "seed {seed}");
    }
}
