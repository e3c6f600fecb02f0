//! `epochs-never-regress = "across-nodes"`, on a scripted run and against a naive twin.

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::liveness::{change, finished, probe_all, started};
use super::script::Script;
use crate::check::Verdict::{Passed, Violated};

const PROMISE: &str = "epochs-never-regress=across-nodes";

#[test]
fn a_deposed_leader_is_a_later_one_once_the_cluster_settles_on_it() {
    // n1 never says no while it claims epoch 1. n2 claims epoch 2 from 2 s.
    let verdicts = |yields: &str| {
        let mut script = started();
        change(&mut script, 1000..1010, "pause", json!({"nodes": ["n1"]}));
        change(&mut script, 4000..4010, "resume", json!({"nodes": ["n1"]}));
        probe_all(&mut script, |time, node| match node {
            _ if node == yields && time > 5000 => Some((false, 2)),
            "n1" => (!(1000..4000).contains(&time)).then_some((true, 1)),
            _ => Some((node == "n2" && time > 2000, 2)),
        });
        let script = finished(script);
        ["epochs-never-regress", PROMISE].map(|promise| script.outcome(promise).verdict())
    };
    assert_eq!(verdicts("n1"), [Passed, Passed]);
    assert_eq!(verdicts("n2"), [Passed, Violated]);
}

#[test]
fn it_agrees_with_its_twin() {
    let mut counts = [0, 0];
    for seed in 0..2000 {
        let (mut random, mut script) = (ChaCha8Rng::seed_from_u64(seed), Script::new(json!({})));
        // Each node keeps to an epoch of its own, so only a comparison across nodes can find a regression.
        let probes = Vec::from_iter((0..random.random_range(2..14)).map(|_| {
            let (invoked, node) = (random.random_range(0..30u64), random.random_range(0..3u64));
            (invoked, invoked + random.random_range(0..3), node, random.random_bool(0.6))
        }));
        for &(invoked, completed, node, leads) in &probes {
            script.probe((invoked, completed), &node.to_string(), leads, node);
        }
        let with = |leads| probes.iter().filter(move |probe| probe.3 == leads);
        let is_violated = with(true).any(|high| {
            let mut noes = with(false).filter(|no| no.2 < high.2 && high.1 < no.0);
            noes.any(|no| with(true).any(|low| low.2 == no.2 && no.1 < low.0))
        });
        assert_eq!(script.outcome(PROMISE).verdict() == Violated, is_violated, "seed {seed}: {probes:?}");
        counts[usize::from(is_violated)] += 1;
    }
    assert!(counts.iter().all(|count| *count > 100), "{counts:?}");
}
