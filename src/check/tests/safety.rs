//! Cases at the edges of the safety properties, and the shape of their violations.

use serde_json::json;

use super::script::{MS, Script};
use crate::check::Verdict;

/// Adds a claim by `node` every 10 ms.
fn lead(script: &mut Script, node: &str, from: u64, until: u64) {
    for time in (from..=until).step_by(10) {
        script.probe((time, time + 1), node, true, None);
    }
}

#[test]
fn a_write_sent_at_the_instant_of_a_newer_reply_is_concurrent() {
    for (sent, verdict) in [(20, Verdict::Passed), (21, Verdict::Violated)] {
        let mut script = Script::new(json!({}));
        script.add((10, 20), "n2", 1, json!({"epoch": 10}));
        script.add((sent, 30), "n1", 2, json!({"epoch": "9"}));
        assert_eq!(script.outcome("no-stale-writes").verdict(), verdict);
    }
}

#[test]
fn a_deposed_leaders_writes_are_one_episode_while_its_successors_advance() {
    let mut script = Script::new(json!({}));
    for round in 1..=20 {
        script.add((round * 10, round * 10 + 1), "n2", round, json!({"epoch": [2, round]}));
        script.add((round * 10 + 5, round * 10 + 6), "n1", 100 + round, json!({"epoch": [1, 99]}));
    }
    let outcome = script.outcome("no-stale-writes");
    let [violation] = outcome.violations() else { panic!("{outcome:?}") };
    assert_eq!((violation.lines.as_slice(), violation.instances.len()), (&[3, 5][..], 20));
}

#[test]
fn writes_of_different_keys_are_no_evidence() {
    let mut script = Script::new(json!({}));
    script.call((0, 1), json!({"f": "write", "node": "n1", "key": "a"}), json!({"epoch": 2}));
    script.call((5, 6), json!({"f": "cas", "node": "n1", "key": "b"}), json!({"epoch": 1}));
    script.assert_inconclusive("no-stale-writes", "in one epoch");
}

#[test]
fn overlaps_far_apart_are_separate_episodes() {
    let mut script = Script::new(json!({}));
    lead(&mut script, "n1", 0, 3000);
    lead(&mut script, "n2", 100, 200);
    lead(&mut script, "n2", 2000, 2300);
    for time in (300..2000).chain(2400..3000).step_by(100) {
        script.probe((time, time + 1), "n2", false, None);
    }
    let outcome = script.outcome("one-leader-at-a-time");
    let durations: Vec<_> = outcome.violations().iter().map(|violation| violation.duration).collect();
    assert_eq!(durations, [Some(99 * MS), Some(299 * MS)]);
    assert!(outcome.violations()[0].summary.contains("assuming that nobody can lose and regain"));
    assert_eq!(script.outcome("one-leader-at-a-time=99ms").violations().len(), 1);
    assert_eq!(script.outcome("one-leader-at-a-time=299ms").verdict(), Verdict::Passed);
}

#[test]
fn failed_probes_cannot_hide_a_long_overlap() {
    let mut script = Script::new(json!({}));
    lead(&mut script, "n1", 0, 1000);
    lead(&mut script, "n2", 0, 1000);
    for time in (55..1000).step_by(100) {
        script.call((time, time + 1), json!({"f": "probe", "node": "n2"}), json!({"type": "info"}));
    }
    script.assert_inconclusive("one-leader-at-a-time=200ms", "may have led for 999 ms");
}

#[test]
fn a_torn_reply_after_a_long_silence_is_not_a_violation() {
    let mut script = Script::new(json!({"torn": true}));
    script.probe((0, 1), "n1", false, 2);
    script.probe((0, 1), "n2", false, 2);
    script.probe((10, 11), "n1", true, 3);
    // While no probe saw it, n2 followed n1 in epoch 3 and then won epoch 4.
    script.probe((2000, 2001), "n2", true, 3);
    script.probe((2010, 2011), "n2", true, 4);
    assert_eq!(script.outcome("one-leader-per-epoch").verdict(), Verdict::Passed);
}

#[test]
fn a_leader_under_another_name_is_not_its_own_rival() {
    let mut script = Script::new(json!({"nodes": ["n1", "n2"]}));
    script.probe((0, 1), "n1", true, 1);
    script.add((2, 3), "n1", 1, json!({"epoch": 1, "leader": "10.0.0.1"}));
    script.probe((10, 11), "n2", true, 2);
    assert_eq!(script.outcome("one-leader-per-epoch").verdict(), Verdict::Passed);
}

#[test]
fn values_are_compared_as_text_and_may_be_tried_again() {
    let mut script = Script::new(json!({}));
    script.add((0, 1), "n1", 17, json!({"type": "fail"}));
    script.add((2, 3), "n2", 17, json!({}));
    script.add((2, 3), "n2", 18, json!({"type": "info"}));
    script.final_read((10, 11), "n2", json!(["17", 18.0]));
    assert_eq!(script.outcome("no-lost-writes").verdict(), Verdict::Passed);
}

#[test]
fn a_value_that_several_replicas_lack_is_lost_once() {
    let mut script = Script::new(json!({}));
    let add = script.add((0, 1), "n1", 7, json!({}));
    let read = script.final_read((10, 11), "n1", json!([]));
    script.final_read((10, 11), "n2", json!([]));
    let findings = script.findings(&["no-lost-writes"]);
    assert_eq!(findings.measures.writes.lost, 1);
    assert_eq!(findings.properties[0].outcome.violations()[0].lines, [add, read]);
}

#[test]
fn a_read_that_leaves_out_the_key_is_not_a_violation() {
    let mut script = Script::new(json!({}));
    script.call((0, 1), json!({"f": "add", "node": "n1", "key": "a", "value": 1}), json!({}));
    script.final_read((10, 11), "n1", json!([1]));
    script.assert_inconclusive("no-lost-writes", "names no `group` or `key`");
}
