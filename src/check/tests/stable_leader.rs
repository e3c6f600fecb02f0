//! `stable-leader`, on scripted runs in which n1 leads and its link to n2 is down from 6 s to 7 s.

use serde_json::{Value, json};

use super::liveness::{END, NODES, between, change, cut, finished, probe_all, started, started_at};
use super::script::{MS, Script};
use crate::check::Verdict::{self, Inconclusive, Passed, Violated};

const PROMISE: &str = "stable-leader";

fn flapped(mut script: Script, answer: impl Fn(u64, &str) -> (bool, u64)) -> Script {
    cut(&mut script, 6000..7000, json!({"links": between("n1", &["n2"])}));
    probe_all(&mut script, |time, node| Some(answer(time, node)));
    script
}

/// The heal of the link deposes n1, and n3 succeeds it.
fn deposed(script: Script) -> Script {
    flapped(
        script,
        |time, node| if time < 9000 { (node == "n1" && time < 7200, 1) } else { (node == "n3", 2) },
    )
}

fn verdict(script: Script) -> Verdict {
    finished(script).outcome(PROMISE).verdict()
}

#[test]
fn a_leader_that_outlasts_a_flap_passes() {
    assert_eq!(verdict(flapped(started(), |_, node| (node == "n1", 1))), Passed);
}

#[test]
fn a_cut_too_short_to_time_anyone_out_is_no_evidence() {
    let mut script = started();
    cut(&mut script, 5000..5100, json!({"links": between("n1", &["n2"])}));
    probe_all(&mut script, |_, node| Some((node == "n1", 1)));
    finished(script).assert_inconclusive(PROMISE, "as long as a failover");
}

#[test]
fn a_no_or_anyones_higher_claim_is_a_violation_even_after_the_heal() {
    for (script, expected) in [
        (deposed(started()), "it said no at 7.230 s"),
        (flapped(started(), |time, node| (node == "n1", 1 + u64::from(time > 7200))), "n1 claimed epoch 2"),
        (
            flapped(
                started(),
                |time, node| if node == "n2" && time > 6500 { (true, 2) } else { (node == "n1", 1) },
            ),
            "n2 claimed epoch 2",
        ),
    ] {
        let outcome = finished(script).outcome(PROMISE);
        let [violation] = outcome.violations() else { panic!("{outcome:?}") };
        assert!(violation.summary.contains(expected) && violation.lines.len() == 2, "{violation:?}");
    }
}

#[test]
fn a_higher_epoch_that_has_yet_to_reach_the_leader_keeps_it_from_passing() {
    let script = flapped(started(), |time, node| (node == "n1", 1 + u64::from(node == "n2" && time > 6500)));
    finished(script).assert_inconclusive(PROMISE, "no settled leader");
}

#[test]
fn whatever_touches_the_leader_or_its_quorum_excuses_it() {
    let flap = between("n1", &["n2"]);
    for (f, value) in [
        ("pause", json!({"nodes": ["n1"]})),
        ("stop", json!({"nodes": ["n3"]})),
        ("pause", json!({"nodes": ["n1"], "process": "a", "ailing": ["n1"]})),
        ("disk", json!({"nodes": ["n3"], "what": "stall", "ailing": ["n3"]})),
        ("command", json!({"nodes": ["n3"], "what": "transfer"})),
        ("clock", json!({"nodes": ["n3"], "clock": {"kind": "drift", "rate": 2.0}})),
        ("partition", json!({"links": {"n1": ["n2", "n3"]}})),
        ("partition", json!({"links": flap, "disturbed": {"n3": ["n1"]}})),
        ("partition", json!({"links": flap, "unreachable": ["n1"]})),
    ] {
        let mut script = deposed(started());
        change(&mut script, 6500..6510, f, value.clone());
        assert_eq!(verdict(script), Inconclusive, "{f} {value}");
    }
}

#[test]
fn a_step_of_a_wall_clock_is_no_excuse() {
    let mut script = deposed(started());
    change(&mut script, 6500..6510, "clock", json!({"nodes": ["n3"], "clock": {"kind": "step", "by_ns": 9}}));
    assert_eq!(verdict(script), Violated);
}

#[test]
fn another_fault_outside_its_quorum_is_no_excuse() {
    let mut script = deposed(started());
    change(&mut script, 6500..6510, "crash", json!({"nodes": ["n2"]}));
    assert_eq!(verdict(script), Violated);
}

/// Adds an earlier partition, which cuts `others` from n1 until `healed`.
fn after_cut(mut script: Script, others: &[&str], healed: u64) -> Script {
    cut(&mut script, healed - 1000..healed, json!({"links": between("n1", others)}));
    deposed(script)
}

#[test]
fn an_earlier_heal_may_land_late() {
    let all = ["n2", "n3"];
    assert_eq!(verdict(after_cut(started(), &all, 5500)), Inconclusive);
    assert_eq!(verdict(after_cut(started(), &all, 2000)), Violated);
    assert_eq!(verdict(after_cut(started_at(5), &all, 2000)), Inconclusive);
}

#[test]
fn a_link_that_flapped_before_is_no_part_of_a_quorum_until_it_has_recovered() {
    // The first flap is evidence, and the second is excused.
    assert_eq!(verdict(after_cut(started(), &["n3"], 5500)), Passed);
    assert_eq!(verdict(after_cut(started(), &["n2"], 5500)), Violated);
    let mut script = after_cut(started(), &["n3"], 5500);
    script.add((5600, 5610), "n3", 1, json!({}));
    assert_eq!(verdict(script), Violated);
}

#[test]
fn an_old_leaders_return_is_no_fault_of_its_successor() {
    let mut script = started();
    cut(&mut script, 1000..4000, json!({"links": between("n3", &["n1", "n2"])}));
    probe_all(&mut script, |time, node| {
        Some(if node == "n3" { (time < 4500, 1) } else { (node == "n1" && (1500..4500).contains(&time), 2) })
    });
    finished(script).assert_inconclusive(PROMISE, "no settled leader");
}

#[test]
fn a_node_that_was_ahead_before_the_fault_excuses_the_leader() {
    let script = flapped(started(), |time, node| (node == "n1" && time < 7200, 1 + u64::from(node == "n3")));
    assert_eq!(verdict(script), Inconclusive);
}

#[test]
fn a_stall_just_before_leaves_a_deposal_unproven() {
    let stalls: [fn(&mut Script, u64); 3] = [
        |script, time| script.record(time + 200, "info", "starved", &json!({"since": time * MS})),
        |script, time| _ = script.probe((time, time + 200), "n3", false, 1),
        |script, time| _ = script.add((time, time + 200), "n1", 1, json!({})),
    ];
    for stall in stalls {
        let [mut late, mut early] = [deposed(started()), deposed(started())];
        stall(&mut late, 6900);
        stall(&mut early, 2000);
        finished(late).assert_inconclusive(PROMISE, "stalled");
        assert_eq!(verdict(early), Violated);
    }
}

#[test]
fn a_read_that_waits_out_the_election_is_no_stall() {
    let with_read = |during| {
        let mut script = deposed(started());
        script.call(during, json!({"f": "read", "node": "n3", "key": 0}), json!({"value": null}));
        verdict(script)
    };
    assert_eq!(with_read((7210, 9000)), Violated);
    assert_eq!(with_read((7080, 9000)), Inconclusive);
}

#[test]
fn a_deposal_with_no_fault_is_inconclusive() {
    let script = flapped(started(), |time, node| (node == "n1", 1 + u64::from(time > 2000)));
    finished(script).assert_inconclusive(PROMISE, "no fault since");
}

#[test]
fn a_leader_needs_its_support_nodes() {
    let run = |links: Value, deposed: u64| {
        let header =
            json!({"nodes": NODES, "candidates": ["n1", "n2"], "quorum": 1, "failover": "300ms", "run": {}});
        let mut script = Script::new(header);
        change(&mut script, 0..10, "start", json!({"nodes": NODES}));
        cut(&mut script, 6000..7000, json!({"links": links}));
        probe_all(&mut script, |time, node| Some((node == "n1" && time < deposed, 1)));
        verdict(script)
    };
    assert_eq!(run(between("n1", &["n3"]), 6500), Inconclusive);
    assert_eq!(run(between("n2", &["n1", "n3"]), 6500), Violated);
    assert_eq!(run(between("n2", &["n1", "n3"]), END), Passed);
}

#[test]
fn an_unfinished_run_is_inconclusive() {
    deposed(started()).assert_inconclusive(PROMISE, "cut short");
}
