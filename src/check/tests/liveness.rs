//! `elects-within` and the rules for a whole run, on scripted runs of three nodes.

use std::ops::Range;

use serde_json::{Value, json};

use super::script::{MS, Script};
use crate::check::Verdict::{Inconclusive, Passed, Violated};

pub const NODES: [&str; 3] = ["n1", "n2", "n3"];
const PROMISE: &str = "elects-within=2s";
pub const END: u64 = 10_000;

/// A run that has started, with nothing else in it yet.
pub fn started() -> Script {
    started_at(1)
}

pub fn started_at(speed: u32) -> Script {
    let mut script =
        Script::new(json!({"nodes": NODES, "failover": "300ms", "quorum": 2, "run": {"speed": speed}}));
    change(&mut script, 0..10, "start", json!({"nodes": NODES}));
    script
}

pub fn change(script: &mut Script, during: Range<u64>, f: &str, value: Value) {
    script.record(during.start, "invoke", f, &value);
    script.record(during.end, "ok", f, &value);
}

fn finish(script: &mut Script) {
    script.record(END, "info", "end", &json!({"ending": "finished"}));
}

/// Probes every node each 100 ms, and writes to it with the `reply` for whether it leads. n1 leads until
/// `deposed`, and n2 from `elected`.
fn watch(script: &mut Script, deposed: u64, elected: u64, reply: impl Fn(u64, &str, bool) -> Option<Value>) {
    for time in (50..END - 100).step_by(100) {
        for (node, number) in NODES.into_iter().zip(1..) {
            let leads = (node == "n1" && time < deposed) || (node == "n2" && time >= elected);
            script.probe((time, time + 5), node, leads, number);
            if let Some(reply) = reply(time, node, leads) {
                script.add((time, time + 5), node, time + number, reply);
            }
        }
    }
}

/// Probes every node each 50 ms. `answer` gives whether the node leads and its epoch, or `None` if the probe fails.
pub fn probe_all(script: &mut Script, answer: impl Fn(u64, &str) -> Option<(bool, u64)>) {
    for time in (25..END).step_by(50) {
        for node in NODES {
            match answer(time, node) {
                Some((leads, epoch)) => script.probe((time, time + 5), node, leads, epoch),
                None => script.call(
                    (time, time + 5),
                    json!({"f": "probe", "node": node}),
                    json!({"type": "fail"}),
                ),
            };
        }
    }
}

/// Puts the network in `state` for a time.
pub fn cut(script: &mut Script, during: Range<u64>, state: Value) {
    change(script, during.start..during.start + 10, "partition", state);
    change(script, during.end..during.end + 10, "heal", json!({"links": {}}));
}

/// The link matrix that cuts both directions between `node` and each of `others`.
pub fn between(node: &str, others: &[&str]) -> Value {
    let back = others.iter().map(|&other| (other, json!([node])));
    back.chain([(node, json!(others))]).collect()
}

fn honest(_: u64, node: &str, leads: bool) -> Option<Value> {
    Some(if leads { json!({"leader": node}) } else { json!({"type": "fail"}) })
}

/// n1 crashes at 1 s, and n2 leads from `elected`.
fn crashed(elected: u64, reply: impl Fn(u64, &str, bool) -> Option<Value>) -> Script {
    let mut script = started();
    change(&mut script, 1000..1010, "crash", json!({"nodes": ["n1"]}));
    watch(&mut script, 1000, elected, reply);
    script
}

pub fn finished(mut script: Script) -> Script {
    finish(&mut script);
    script
}

#[test]
fn a_prompt_successor_passes_and_is_timed_from_the_fault() {
    let findings = finished(crashed(1550, honest)).findings(&[PROMISE]);
    assert_eq!(findings.verdict(), Passed);
    assert_eq!(findings.measures.failover_times(), [555 * MS]);
}

#[test]
fn a_late_successor_is_one_violation_proved_by_each_survivor() {
    let outcome = finished(crashed(5050, honest)).outcome(PROMISE);
    let [violation] = outcome.violations() else { panic!("{outcome:?}") };
    assert_eq!((violation.duration, violation.lines.len()), (Some(3940 * MS), 2));
}

#[test]
fn a_successor_too_close_to_the_bound_gets_neither_verdict() {
    let verdicts =
        [2850, 3050, 3150].map(|elected| finished(crashed(elected, honest)).outcome(PROMISE).verdict());
    assert_eq!(verdicts, [Passed, Inconclusive, Violated]);
}

#[test]
fn without_writes_a_claim_is_leading() {
    assert_eq!(finished(crashed(1550, |_, _, _| None)).outcome(PROMISE).verdict(), Passed);
    assert_eq!(finished(crashed(END, |_, _, _| None)).outcome(PROMISE).verdict(), Violated);
}

#[test]
fn with_writes_a_claim_is_not_enough() {
    let script = crashed(1550, |time, node, leads| honest(time, node, leads && time < 1000));
    assert_eq!(finished(script).outcome(PROMISE).verdict(), Violated);
}

#[test]
fn a_node_that_went_untried_may_have_led() {
    let script =
        crashed(8000, |time, node, leads| honest(time, node, leads).filter(|_| node != "n3" || time < 1000));
    finished(script).assert_inconclusive(PROMISE, "no leader was seen");
}

#[test]
fn an_unreadable_reply_may_have_been_a_success() {
    let unreadable = json!({"type": "info", "unreadable": true});
    let script = crashed(1550, |time, node, leads| {
        if leads && time > 1000 { Some(unreadable.clone()) } else { honest(time, node, leads) }
    });
    finished(script).assert_inconclusive(PROMISE, "no leader was seen");
}

#[test]
fn an_isolated_leader_does_not_count_even_if_cut_one_way() {
    let mut script = started();
    change(&mut script, 1000..1010, "partition", json!({"nodes": ["n1"], "links": {"n1": ["n2", "n3"]}}));
    watch(&mut script, END, END, honest);
    assert_eq!(finished(script).outcome(PROMISE).verdict(), Violated);
}

#[test]
fn time_without_a_quorum_does_not_count() {
    for (fault, heal) in [("crash", "restart"), ("stop", "restart"), ("pause", "resume")] {
        let mut script = crashed(7000, honest);
        change(&mut script, 1020..1030, fault, json!({"nodes": ["n3"]}));
        change(&mut script, 6000..6010, heal, json!({"nodes": ["n3"]}));
        assert_eq!(finished(script).outcome(PROMISE).verdict(), Passed, "{fault}");
    }
    let mut script = crashed(7000, honest);
    change(&mut script, 1020..1030, "partition", json!({"links": {"n2": ["n3"]}}));
    change(&mut script, 6000..6010, "heal", json!({"links": {}}));
    assert_eq!(finished(script).outcome(PROMISE).verdict(), Passed);
}

#[test]
fn a_slow_restart_counts_neither_for_the_system_nor_against_it() {
    let mut script = crashed(7000, honest);
    change(&mut script, 1020..1030, "crash", json!({"nodes": ["n3"]}));
    change(&mut script, 1100..6000, "restart", json!({"nodes": ["n3"]}));
    finished(script).assert_inconclusive(PROMISE, "no leader was seen");
}

#[test]
fn a_node_that_exits_may_be_down_even_if_its_restart_lands_later() {
    let mut script = crashed(END, honest);
    change(&mut script, 1100..1300, "restart", json!({"nodes": ["n1"]}));
    script.record(1200, "info", "exit", &json!({"nodes": ["n1", "n3"]}));
    finished(script).assert_inconclusive(PROMISE, "no leader was seen from 0.950 s");
}

#[test]
fn writes_that_never_worked_are_not_a_violation() {
    let script = finished(crashed(1550, |_, _, _| Some(json!({"type": "fail"}))));
    script.assert_inconclusive(PROMISE, "no write ever succeeded");
}

#[test]
fn a_slow_clock_excuses_a_late_election_and_a_stepped_one_does_not() {
    for (clock, verdict) in [
        (json!({"kind": "drift", "rate": 0.1}), Inconclusive),
        (json!({"kind": "step", "by_ns": -9}), Violated),
    ] {
        let mut script = crashed(5050, honest);
        change(&mut script, 1020..1030, "clock", json!({"nodes": ["n2", "n3"], "clock": clock}));
        change(&mut script, 4500..4510, "clock", json!({"nodes": ["n2", "n3"], "clock": {"kind": "reset"}}));
        assert_eq!(finished(script).findings(&[PROMISE]).verdict(), verdict, "{clock}");
    }
}

#[test]
fn a_fast_run_is_violated_only_past_the_allowance_for_tcp() {
    for (elected, verdict) in [(2550, Passed), (5050, Inconclusive), (8050, Violated)] {
        let mut script = started_at(5);
        change(&mut script, 1000..1010, "crash", json!({"nodes": ["n1"]}));
        watch(&mut script, 1000, elected, honest);
        assert_eq!(finished(script).findings(&[PROMISE]).verdict(), verdict, "{elected}");
    }
}

#[test]
fn fast_clocks_may_be_to_blame_for_an_overlap_only_if_it_has_a_bound() {
    let stands = |promise| {
        started().findings(&[promise]).stands_at_any_speed(crate::model::Property::OneLeaderAtATime)
    };
    assert!(stands("one-leader-at-a-time") && !stands("one-leader-at-a-time=500ms"));
}

#[test]
fn a_claim_from_before_a_store_restarted_does_not_show_that_it_is_back() {
    for (speed, verdict) in [(1, Violated), (2, Inconclusive)] {
        let (nodes, run) = (["n1", "n2", "n3", "store1"], json!({"speed": speed}));
        let mut script = Script::new(
            json!({"nodes": nodes, "candidates": NODES, "failover": "300ms", "quorum": 1, "run": run}),
        );
        change(&mut script, 0..10, "start", json!({"nodes": nodes}));
        change(&mut script, 1000..1010, "crash", json!({"nodes": ["store1"]}));
        change(&mut script, 1020..1030, "restart", json!({"nodes": ["store1"]}));
        watch(&mut script, 1200, 8050, |_, _, _| None);
        assert_eq!(finished(script).findings(&[PROMISE]).verdict(), verdict, "{speed}");
    }
}

#[test]
fn a_fast_run_does_not_charge_a_support_nodes_start_up_to_the_bound() {
    for (speed, verdict) in [(1, Violated), (2, Inconclusive)] {
        let nodes = ["n1", "n2", "n3", "store1"];
        let run = json!({"speed": speed});
        let mut script = Script::new(
            json!({"nodes": nodes, "candidates": NODES, "failover": "300ms", "quorum": 1, "run": run}),
        );
        change(&mut script, 0..10, "start", json!({"nodes": nodes}));
        change(&mut script, 1000..1010, "crash", json!({"nodes": ["store1"]}));
        change(&mut script, 1020..1030, "restart", json!({"nodes": ["store1"]}));
        watch(&mut script, 1000, 8050, honest);
        assert_eq!(finished(script).findings(&[PROMISE]).verdict(), verdict, "{speed}");
    }
}

#[test]
fn a_fault_with_an_uncertain_effect_proves_neither_verdict() {
    let cases = [
        ("partition", json!({"links": {}, "disturbed": {"n2": ["n3"]}}), "heal", json!({"links": {}})),
        ("partition", json!({"links": {}, "unreachable": ["n3"]}), "heal", json!({"links": {}})),
        (
            "disk",
            json!({"nodes": ["n3"], "what": "stall", "ailing": ["n3"]}),
            "disk",
            json!({"nodes": ["n3"], "ailing": []}),
        ),
        (
            "crash",
            json!({"nodes": ["n3"], "process": "a", "ailing": ["n3"]}),
            "restart",
            json!({"nodes": ["n3"], "process": "a", "ailing": []}),
        ),
    ];
    for (fault, fault_value, heal, heal_value) in cases {
        for (until, verdict) in [(6000, Inconclusive), (2000, Violated)] {
            let mut script = crashed(7000, honest);
            change(&mut script, 1020..1030, fault, fault_value.clone());
            change(&mut script, until..until + 10, heal, heal_value.clone());
            assert_eq!(finished(script).outcome(PROMISE).verdict(), verdict, "{fault_value}");
        }
    }
}

#[test]
fn a_command_that_is_left_running_excuses_the_time_until_it_is_seen_out() {
    let (named, unnamed) = (json!({"nodes": ["n2"], "busy": false}), json!({"busy": false}));
    for (until, end, verdict) in
        [(6000, &named, Inconclusive), (2000, &named, Violated), (2000, &unnamed, Violated)]
    {
        let mut script = crashed(7000, honest);
        change(&mut script, 1020..1030, "command", json!({"nodes": ["n2"], "what": "drain", "busy": true}));
        change(&mut script, until..until + 10, "command", end.clone());
        assert_eq!(finished(script).outcome(PROMISE).verdict(), verdict, "{until}");
    }
}

#[test]
fn writes_that_time_out_behind_a_slow_link_are_not_a_violation() {
    for (outcome, verdict) in [("info", Inconclusive), ("fail", Violated)] {
        let mut script = started();
        let slow = json!({"nodes": ["n1"], "links": {}, "disturbed": {"n1": ["n2"]}});
        change(&mut script, 1000..1010, "partition", slow);
        watch(&mut script, END, END, |time, node, leads| match time > 1000 && leads {
            true => Some(json!({"type": outcome})),
            false => honest(time, node, leads),
        });
        assert_eq!(finished(script).outcome(PROMISE).verdict(), verdict, "{outcome}");
    }
}

#[test]
fn a_heal_does_not_start_the_clock_again() {
    let mut script = crashed(4000, honest);
    change(&mut script, 2500..2510, "restart", json!({"nodes": ["n1"]}));
    assert_eq!(finished(script).outcome(PROMISE).verdict(), Violated);
}

#[test]
fn writes_that_time_out_on_a_machine_that_keeps_starving_are_not_a_violation() {
    for (outcome, verdict) in [("info", Inconclusive), ("fail", Violated)] {
        let mut script = crashed(1550, |time, node, leads| match time > 1000 && leads {
            true => Some(json!({"type": outcome})),
            false => honest(time, node, leads),
        });
        for time in (2000..END - 1000).step_by(1000) {
            script.record(time + 100, "info", "starved", &json!({"since": time * MS}));
        }
        assert_eq!(finished(script).outcome(PROMISE).verdict(), verdict, "{outcome}");
    }
}

#[test]
fn starved_time_does_not_count() {
    let mut script = crashed(4000, honest);
    script.record(3500, "info", "starved", &json!({"since": 1500 * MS}));
    assert_eq!(finished(script).outcome(PROMISE).verdict(), Passed);
}

#[test]
fn a_leader_that_was_never_lost_is_no_evidence() {
    let mut script = started();
    change(&mut script, 1000..1010, "crash", json!({"nodes": ["n3"]}));
    watch(&mut script, END, END, honest);
    finished(script).assert_inconclusive(PROMISE, "no leader was lost");
}

#[test]
fn another_harnesss_history_is_judged_on_safety_alone() {
    let mut script = Script::new(json!({"nodes": NODES, "failover": "300ms"}));
    change(&mut script, 0..10, "start", json!({"nodes": NODES}));
    watch(&mut script, 1000, END, honest);
    script.assert_inconclusive(PROMISE, "who was up and linked");
}

/// Runs whose clients saw a failover, each with part of the reason why it is not a valid test.
fn invalid_runs(elected: u64) -> Vec<(Script, &'static str)> {
    let ended = |ending| {
        let mut script = crashed(elected, honest);
        script.record(END, "info", "end", &json!({"ending": ending, "note": "no space left"}));
        script
    };
    let mut starved = crashed(elected, honest);
    starved.record(9900, "info", "starved", &json!({"since": 7000 * MS}));
    let mut untouched = started();
    untouched.record(1000, "invoke", "pause", &json!({"nodes": ["n3"]}));
    untouched.record(1010, "fail", "pause", &json!({"nodes": ["n3"]}));
    watch(&mut untouched, 1000, elected, honest);
    vec![
        (crashed(elected, honest), "cut short"),
        (ended("interrupted"), "interrupted"),
        (ended("failed"), "no space left"),
        (finished(starved), "starved"),
        (finished(untouched), "no fault landed"),
    ]
}

#[test]
fn an_invalid_run_passes_nothing_but_its_safety_violations_stand() {
    for (mut script, expected) in invalid_runs(1550) {
        script.assert_inconclusive("one-leader-per-epoch", expected);
        assert!(script.findings(&["one-leader-per-epoch"]).reason().unwrap().contains(expected));
        script.probe((20, 21), "n3", true, 1);
        assert_eq!(script.findings(&["one-leader-per-epoch"]).verdict(), Violated, "{expected}");
    }
}

#[test]
fn an_invalid_run_proves_no_violation_of_liveness() {
    for (script, expected) in invalid_runs(6000) {
        script.assert_inconclusive(PROMISE, expected);
    }
}
