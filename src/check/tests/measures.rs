//! The measures of time without a leader, time with two leaders, and epochs that elected nobody.

use std::ops::Range;

use serde_json::json;

use super::script::{MS, Script};
use crate::check::Measures;

/// A node answers a probe each 100 ms, within 5 ms.
fn says(script: &mut Script, node: &str, during: Range<u64>, leads: bool, epoch: u64) {
    for time in during.step_by(100) {
        script.probe((time, time + 5), node, leads, epoch);
    }
}

fn measures(script: &Script) -> Measures {
    script.findings(&[]).measures
}

/// n1 falls silent at 1 s. n2 says no from 1.01 s to 1.91 s, and then leads.
fn failover() -> Script {
    let mut script = Script::new(json!({"nodes": ["n1", "n2", "n3"], "run": {}}));
    says(&mut script, "n1", 500..1001, true, 1);
    says(&mut script, "n2", 10..2000, false, 1);
    says(&mut script, "n2", 2010..4000, true, 2);
    script
}

#[test]
fn time_without_a_leader_runs_from_the_first_no_to_the_last() {
    let mut script = failover();
    assert_eq!(measures(&script).leaderless, Some(895 * MS));
    says(&mut script, "n1", 3000..3001, true, 1);
    assert_eq!(measures(&script).leaderless, Some(895 * MS), "a stale yes does not fill the gap");
}

#[test]
fn starving_and_replies_that_may_show_a_leader_are_not_time_without_one() {
    let mut script = failover();
    script.record(1500, "info", "starved", &json!({"since": 1200 * MS}));
    assert_eq!(measures(&script).leaderless, Some(595 * MS));
    script.add((1000, 1500), "n3", 1, json!({"type": "info", "unreadable": true}));
    assert_eq!(measures(&script).leaderless, Some(395 * MS));
}

#[test]
fn steady_writes_show_a_leader_but_one_that_waits_out_an_election_does_not() {
    let mut script = failover();
    script.add((900, 2050), "n3", 1, json!({}));
    assert_eq!(measures(&script).leaderless, Some(895 * MS));
    script.add((1590, 1600), "n3", 2, json!({}));
    assert_eq!(measures(&script).leaderless, Some(495 * MS));
}

#[test]
fn a_leader_that_is_silent_and_not_replaced_is_missing_only_if_it_never_returns_or_refuses() {
    let mut script = Script::new(json!({}));
    assert_eq!(measures(&script).leaderless, None);
    says(&mut script, "n2", 10..3000, false, 1);
    assert_eq!(measures(&script).leaderless, Some(2895 * MS));
    says(&mut script, "n1", 0..1001, true, 1);
    assert_eq!(measures(&script).leaderless, Some(1895 * MS));
    says(&mut script, "n1", 2700..2701, true, 1);
    assert_eq!(measures(&script).leaderless, Some(0));
    script.call((1500, 1501), json!({"f": "probe", "node": "n1"}), json!({"type": "fail"}));
    assert_eq!(measures(&script).leaderless, Some(1595 * MS), "a leader that refuses a probe is gone");
}

#[test]
fn time_with_two_leaders_counts_once_however_many_there_are() {
    let mut script = failover();
    assert_eq!(measures(&script).contested, Some(0));
    says(&mut script, "n1", 2500..3001, true, 1);
    assert_eq!(measures(&script).contested, Some(495 * MS));
    says(&mut script, "n3", 2800..3201, true, 3);
    assert_eq!(measures(&script).contested, Some(695 * MS));
}

#[test]
fn an_epoch_is_burnt_if_it_was_reported_and_left_behind_without_a_leader() {
    let mut script = Script::new(json!({}));
    for epoch in [0, 1, 3, 4, 5, 20, 21] {
        script.probe((epoch, epoch), "n2", false, epoch);
    }
    assert_eq!(measures(&script).burnt_epochs, None);
    script.probe((1, 1), "n1", true, 1);
    script.probe((20, 20), "n1", true, 20);
    assert_eq!(measures(&script).burnt_epochs, Some(3));
    script.add((4, 4), "n1", 1, json!({"epoch": 4}));
    assert_eq!(measures(&script).burnt_epochs, Some(2));
}

#[test]
fn without_epochs_a_leader_that_comes_back_was_elected_again_only_if_it_had_crashed_and_been_replaced() {
    for (fault, is_replaced, failovers) in [("crash", true, 2), ("crash", false, 0), ("pause", true, 1)] {
        let mut script = Script::new(json!({"nodes": ["n1", "n2"], "run": {}}));
        script.probe((100, 105), "n1", true, None);
        script.record(200, "invoke", fault, &json!({"nodes": ["n1"]}));
        script.record(210, "ok", fault, &json!({"nodes": ["n1"]}));
        script.probe((400, 405), "n2", is_replaced, None);
        script.probe((500, 505), "n1", true, None);
        assert_eq!(measures(&script).failovers(), failovers, "{fault}");
    }
}
