//! Evidence must come after the faults, and must leave no room for a violation to hide.

use serde_json::{Value, json};

use super::liveness::{END, change, finished, probe_all, started};
use super::script::{MS, Script};
use crate::check::Verdict::{Passed, Violated};

fn with_adds(count: u64) -> Script {
    let mut script = Script::new(json!({}));
    (1..=count).for_each(|value| _ = script.add((value * 10, value * 10 + 1), "n1", value, json!({})));
    script
}

#[test]
fn a_final_read_must_cover_every_acknowledged_write_and_follow_the_faults() {
    let mut early = with_adds(100);
    early.final_read((15, 16), "n1", json!([1]));
    early.assert_inconclusive("no-lost-writes", "covers only 1 of 100");

    let mut overlapping = with_adds(2);
    overlapping.final_read((15, 30), "n1", json!([1, 2]));
    assert_eq!(overlapping.outcome("no-lost-writes").verdict(), Passed);
    overlapping.record(40, "info", "kill", &Value::Null);
    overlapping.assert_inconclusive("no-lost-writes", "before the fault");
}

#[test]
fn a_value_is_duplicated_if_it_is_there_more_often_than_it_was_added() {
    let mut script = with_adds(3);
    script.add((40, 41), "n1", 3, json!({"type": "info"}));
    script.final_read((50, 51), "n1", json!([1, 2, 3, 3]));
    assert_eq!(script.outcome("no-duplicate-writes").verdict(), Passed);
    script.final_read((60, 61), "n1", json!([1, 2, 2, 2, 3, 3]));
    assert_eq!(script.outcome("no-duplicate-writes").verdict(), Violated);
    let findings = script.findings(&["no-lost-writes"]);
    assert_eq!((findings.verdict(), findings.measures.writes.duplicated), (Passed, 1));
}

#[test]
fn linearizability_needs_a_read_after_the_first_fault() {
    let mut script = Script::new(json!({"model": "register"}));
    script.call((1, 2), json!({"f": "write", "node": "n1", "value": 7}), json!({}));
    script.assert_inconclusive("linearizable", "no read or cas succeeded");
    script.call((3, 4), json!({"f": "read", "node": "n1"}), json!({"value": 7}));
    assert_eq!(script.outcome("linearizable").verdict(), Passed);
    script.record(5, "info", "partition", &Value::Null);
    script.assert_inconclusive("linearizable", "after the fault");
    script.call((6, 7), json!({"f": "read", "node": "n1"}), json!({"value": 7}));
    assert_eq!(script.outcome("linearizable").verdict(), Passed);
}

/// n1 leads until 1 s, gives no answer until `back`, and then says no. n2 leads from 1.5 s.
fn silent_until(back: u64) -> Script {
    let mut script = Script::new(json!({}));
    for time in (0..8000).step_by(100) {
        if time < 1000 || time >= back {
            script.probe((time, time + 1), "n1", time < 1000, 1);
        }
        script.probe((time, time + 1), "n2", time >= 1500, 2);
    }
    script
}

#[test]
fn a_running_node_that_went_unobserved_may_hide_an_overlap() {
    assert_eq!(silent_until(1900).outcome("one-leader-at-a-time").verdict(), Passed);
    for back in [5000, 8000] {
        silent_until(back).assert_inconclusive("one-leader-at-a-time", "n1 ran but gave no answer");
    }
    // A hunt must distinguish this outcome from a round that merely deposed nobody.
    let has_blind_spot = |script: Script| script.findings(&["one-leader-at-a-time"]).blind_spot.is_some();
    assert!(has_blind_spot(silent_until(5000)) && !has_blind_spot(with_adds(1)));
    silent_until(5000).assert_inconclusive("one-leader-at-a-time=3s", "n1 ran but gave no answer");
    assert_eq!(silent_until(5000).outcome("one-leader-at-a-time=4s").verdict(), Passed);
}

#[test]
fn time_spent_paused_or_down_is_no_gap() {
    for (leaves, returns) in [("pause", "resume"), ("crash", "restart")] {
        let with_return_at = |time| {
            let mut script = silent_until(5000);
            script.record(950, "info", leaves, &json!({"nodes": ["n1"]}));
            script.record(time, "info", returns, &json!({"nodes": ["n1"]}));
            script
        };
        assert_eq!(with_return_at(4900).outcome("one-leader-at-a-time").verdict(), Passed);
        with_return_at(2000).assert_inconclusive("one-leader-at-a-time", "n1 ran but gave no answer");
    }
}

#[test]
fn failed_probes_between_claims_do_not_turn_an_overlap_into_a_pass() {
    let mut script = silent_until(8000);
    for time in (1000..8000).step_by(200) {
        script.call((time, time + 1), json!({"f": "probe", "node": "n1"}), json!({"type": "info"}));
        script.probe((time + 100, time + 101), "n1", time < 1400, 1);
    }
    assert_eq!(script.outcome("one-leader-at-a-time").verdict(), Passed);
    let mut script = Script::new(json!({}));
    for time in (0..4000).step_by(100) {
        for (node, leads) in [("n1", !(1000..2000).contains(&time)), ("n2", time >= 1000)] {
            let reply = if time >= 1900 && time % 200 == 100 {
                json!({"type": "info"})
            } else {
                json!({"leads": leads})
            };
            script.call((time, time + 1), json!({"f": "probe", "node": node}), reply);
        }
    }
    script.assert_inconclusive("one-leader-at-a-time", "two nodes may have led");
}

#[test]
fn the_longest_time_with_no_successful_write_includes_one_that_never_ends() {
    let mut script = with_adds(3);
    script.add((100, 150), "n1", 4, json!({}));
    assert_eq!(script.findings(&[]).measures.longest_write_gap, Some(119 * MS));
    script.add((500, 501), "n1", 5, json!({"type": "fail"}));
    assert_eq!(script.findings(&[]).measures.longest_write_gap, Some(350 * MS));
}

#[test]
fn a_failover_is_not_timed_from_a_fault_under_which_the_leader_went_on_writing() {
    let mut script = started();
    change(
        &mut script,
        1000..1010,
        "partition",
        json!({"nodes": ["n1"], "links": {}, "disturbed": {"n1": ["n2"]}}),
    );
    change(&mut script, 3000..3010, "crash", json!({"nodes": ["n1"]}));
    probe_all(&mut script, |time, node| {
        Some(if time < 3000 { (node == "n1", 1) } else { (node == "n2" && time > 3200, 2) })
    });
    assert_eq!(script.findings(&[]).measures.failover_times(), [2230 * MS]);
    script.add((2900, 2910), "n1", 1, json!({}));
    assert_eq!(script.findings(&[]).measures.failover_times(), [230 * MS]);
}

#[test]
fn a_leader_that_takes_writes_with_a_stalled_disk_still_leads() {
    let mut script = started();
    change(&mut script, 1000..1010, "disk", json!({"nodes": ["n1"], "what": "syncs hang", "ailing": ["n1"]}));
    change(&mut script, 6000..6010, "disk", json!({"nodes": ["n1"], "ailing": []}));
    let leader = |time| if time < 8000 { ("n1", 1) } else { ("n2", 2) };
    probe_all(&mut script, |time, node| Some((node == leader(time).0, leader(time).1)));
    (100..END)
        .step_by(100)
        .for_each(|time| _ = script.add((time, time + 5), leader(time).0, time, json!({})));
    assert_eq!(finished(script).outcome("elects-within=2s").verdict(), Passed);
}
