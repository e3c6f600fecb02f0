//! `election-needs-quorum`, on scripted runs in which n1 leads and n3 is cut off from 5 s to 8 s.

use serde_json::{Value, json};

use super::liveness::{END, NODES, between, change, cut, finished, probe_all, started, started_at};
use super::script::{MS, Script};
use crate::check::Verdict::{self, Inconclusive, Passed, Violated};

const PROMISE: &str = "election-needs-quorum";

fn isolated() -> Value {
    json!({"links": between("n3", &["n1", "n2"])})
}

/// n3 claims from `since` on.
fn n3_claims(mut script: Script, state: Value, since: u64) -> Script {
    cut(&mut script, 5000..8000, state);
    probe_all(&mut script, |time, node| Some((node == "n1" || (node == "n3" && time >= since), 1)));
    script
}

fn verdict(script: Script) -> Verdict {
    finished(script).outcome(PROMISE).verdict()
}

#[test]
fn a_claim_counts_only_after_a_failover_and_a_no_and_before_the_heal() {
    let verdicts = [0, 5300, 6000, 8000, END].map(|since| verdict(n3_claims(started(), isolated(), since)));
    assert_eq!(verdicts, [Inconclusive, Inconclusive, Violated, Passed, Passed]);
    let outcome = finished(n3_claims(started(), isolated(), 6000)).outcome(PROMISE);
    let [violation] = outcome.violations() else { panic!("{outcome:?}") };
    assert_eq!((violation.lines.len(), violation.instances.len()), (2, 40));
}

#[test]
fn a_node_is_cut_off_only_if_nothing_from_a_quorum_can_reach_it() {
    for (state, expected) in [
        (json!({"links": {"n3": ["n1", "n2"]}}), Violated),
        (json!({"links": {"n1": ["n3"], "n2": ["n3"]}}), Inconclusive),
        (json!({"links": between("n3", &["n1"])}), Inconclusive),
        (json!({"links": {"n3": ["n1"]}, "disturbed": {"n3": ["n2"]}}), Inconclusive),
        (json!({"links": {"n3": ["n1", "n2"]}, "unreachable": ["n3"]}), Inconclusive),
    ] {
        assert_eq!(verdict(n3_claims(started(), state.clone(), 6000)), expected, "{state}");
    }
}

#[test]
fn the_header_says_what_a_quorum_is() {
    let (all, relayed) = (json!({"n3": ["n1", "n2"]}), json!({"n3": ["n1"]}));
    for (candidates, quorum, links, expected) in [
        (json!(NODES), 3, &relayed, Inconclusive),
        (json!(NODES), 1, &all, Inconclusive),
        (json!(["n1", "n3"]), 1, &all, Violated),
        (json!(["n1", "n3"]), 2, &relayed, Inconclusive),
    ] {
        let header = json!({"nodes": NODES, "candidates": candidates, "quorum": quorum, "failover": "300ms", "run": {}});
        let mut script = Script::new(header);
        change(&mut script, 0..10, "start", json!({"nodes": NODES}));
        assert_eq!(
            verdict(n3_claims(script, json!({"links": links}), 6000)),
            expected,
            "{candidates} {quorum}"
        );
    }
}

#[test]
fn a_frame_that_was_delayed_before_the_cut_may_still_arrive() {
    for (until, expected) in [(4900, Inconclusive), (1000, Violated)] {
        let mut script = started();
        cut(&mut script, 500..until, json!({"links": {}, "disturbed": {"n3": ["n2"]}}));
        assert_eq!(verdict(n3_claims(script, isolated(), 6000)), expected);
    }
}

#[test]
fn time_in_which_the_node_did_not_run_does_not_count() {
    let mut paused = n3_claims(started(), isolated(), 6000);
    change(&mut paused, 5100..5110, "pause", json!({"nodes": ["n3"]}));
    change(&mut paused, 5800..5810, "resume", json!({"nodes": ["n3"]}));
    let mut starved = n3_claims(started(), isolated(), 6000);
    starved.record(5900, "info", "starved", &json!({"since": 5100 * MS}));
    assert_eq!([paused, starved, n3_claims(started_at(2), isolated(), 6000)].map(verdict), [Inconclusive; 3]);
}

#[test]
fn a_restart_after_the_no_gives_no_right_to_lead() {
    for (crashed, expected) in [(5800, Violated), (5200, Inconclusive)] {
        let mut script = n3_claims(started(), isolated(), 6000);
        change(&mut script, crashed..crashed + 10, "crash", json!({"nodes": ["n3"]}));
        change(&mut script, 5900..5910, "restart", json!({"nodes": ["n3"]}));
        assert_eq!(verdict(script), expected);
    }
}

#[test]
fn a_command_may_force_a_promotion() {
    let mut script = n3_claims(started(), isolated(), 6000);
    change(&mut script, 5100..5110, "command", json!({"nodes": ["n3"], "what": "promote"}));
    assert_eq!(verdict(script), Inconclusive);
}

#[test]
fn an_unfinished_run_is_inconclusive() {
    n3_claims(started(), isolated(), 6000).assert_inconclusive(PROMISE, "cut short");
}
