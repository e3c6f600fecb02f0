//! `converges-within`, on scripted runs in which n1 is cut off from 1 s to 2 s, and n2 succeeds it.

use serde_json::json;

use super::liveness::{END, between, change, cut, finished, probe_all, started_at};
use super::script::{MS, Script};
use crate::check::Verdict::{self, Inconclusive, Passed, Violated};

const PROMISE: &str = "converges-within=2s";

fn healed(speed: u32, answer: impl Fn(u64, &str) -> Option<bool>) -> Script {
    let mut script = started_at(speed);
    cut(&mut script, 1000..2000, json!({"links": between("n1", &["n2", "n3"])}));
    probe_all(&mut script, |time, node| {
        Some((if time < 1500 { node == "n1" } else { answer(time, node)? }, 1))
    });
    script
}

/// n1 goes on claiming until `resigned`.
fn stubborn(speed: u32, resigned: u64) -> Script {
    healed(speed, |time, node| Some(node == "n2" || (node == "n1" && time < resigned)))
}

fn verdict(script: Script) -> Verdict {
    finished(script).outcome(PROMISE).verdict()
}

#[test]
fn agreement_passes_before_the_bound_is_violated_after_it_and_is_neither_close_to_it() {
    let verdicts = [2200, 3950, 4000, 4050, END].map(|resigned| verdict(stubborn(1, resigned)));
    assert_eq!(verdicts, [Passed, Passed, Inconclusive, Violated, Violated]);
}

#[test]
fn one_heal_is_one_violation_proved_by_each_nodes_answer() {
    let outcome = finished(stubborn(1, 6000)).outcome(PROMISE);
    let [violation] = outcome.violations() else { panic!("{outcome:?}") };
    assert_eq!((violation.duration, violation.lines.len()), (Some(3965 * MS), 3));
}

#[test]
fn no_leader_and_a_lead_that_keeps_moving_are_violations() {
    assert_eq!(verdict(healed(1, |_, _| Some(false))), Violated);
    assert_eq!(
        verdict(healed(1, |time, node| Some(node == ["n1", "n2"][time as usize / 200 % 2]))),
        Violated
    );
}

#[test]
fn a_silent_node_may_have_agreed() {
    let script = healed(1, |_, node| (node != "n1").then_some(node == "n2"));
    finished(script).assert_inconclusive(PROMISE, "too few answers");
}

#[test]
fn a_heal_is_not_full_while_any_fault_remains() {
    for (f, value) in [
        ("pause", json!({"nodes": ["n3"]})),
        ("disk", json!({"nodes": ["n3"], "what": "stall", "ailing": ["n3"]})),
        ("clock", json!({"nodes": ["n3"], "clock": {"kind": "step", "by_ns": 9}})),
        ("partition", json!({"links": {}, "disturbed": {"n1": ["n3"]}})),
        ("partition", json!({"links": {}, "unreachable": ["n3"]})),
    ] {
        let mut script = stubborn(1, END);
        change(&mut script, 2100..2110, f, value);
        finished(script).assert_inconclusive(PROMISE, "no full heal");
    }
}

#[test]
fn starved_time_and_what_tcp_costs_a_fast_run_do_not_count() {
    let mut script = stubborn(1, 5000);
    script.record(4000, "info", "starved", &json!({"since": 2500 * MS}));
    assert_eq!(verdict(script), Passed);
    assert_eq!([5000, 9000].map(|resigned| verdict(stubborn(5, resigned))), [Inconclusive, Violated]);
}

#[test]
fn an_unfinished_run_is_inconclusive() {
    stubborn(1, END).assert_inconclusive(PROMISE, "cut short");
}
