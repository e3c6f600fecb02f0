//! `recovers`, `no-unplanned-exits` and the end of a run, on scripted runs of three nodes.

use serde_json::{Value, json};

use super::liveness::{END, change, cut, probe_all, started};
use super::script::Script;
use crate::check::Verdict::{self, Inconclusive, Passed, Violated};

const RECOVERS: &str = "recovers=4s";
const EXITS: &str = "no-unplanned-exits";
const HEALED: u64 = 2010;

/// n1 is killed at 1 s and started again at 2 s, and n2 succeeds it. After the heal, `answer` says whether a node leads.
fn crashed(answer: impl Fn(u64, &str) -> Option<bool>) -> Script {
    let mut script = started();
    change(&mut script, 1000..1010, "crash", json!({"nodes": ["n1"]}));
    change(&mut script, 2000..HEALED, "restart", json!({"nodes": ["n1"]}));
    probe_all(&mut script, |time, node| match time {
        ..1000 => Some((node == "n1", 1)),
        1000..HEALED => (node != "n1").then_some((node == "n2" && time > 1500, 2)),
        _ => answer(time, node).map(|leads| (leads, if node == "n3" && leads { 3 } else { 2 })),
    });
    script.record(END, "info", "end", &json!({"ending": "finished"}));
    script
}

fn healthy() -> Script {
    crashed(|_, node| Some(node == "n2"))
}

/// n1 answers from `back` on.
fn back_at(back: u64) -> Script {
    crashed(|time, node| (node != "n1" || time >= back).then_some(node == "n2"))
}

fn exit(script: &mut Script, time: u64, node: &str, cause: Value) {
    script.record(time, "info", "exit", &json!({"nodes": [node], "cause": cause, "note": "it ended"}));
    change(script, time + 1..time + 2, "restart", json!({"nodes": [node]}));
}

#[track_caller]
fn assert_violated(script: &Script, promise: &str, expected: &str) {
    let outcome = script.outcome(promise);
    assert!(
        outcome.violations().first().is_some_and(|first| first.summary.contains(expected)),
        "{outcome:?}"
    );
}

#[test]
fn a_member_must_answer_within_the_bound() {
    assert_eq!(back_at(5900).outcome(RECOVERS).verdict(), Passed);
    assert_violated(&back_at(6200), RECOVERS, "n1 answered no probe");
    assert_eq!(back_at(END).outcome(RECOVERS).violations()[0].logs_of[0].as_str(), "n1");
}

#[test]
fn silent_members_share_a_violation_only_if_they_ended_alike() {
    let summaries = |exited: &[&str]| {
        let mut script = crashed(|_, node| (node == "n2").then_some(true));
        for node in exited {
            let note = "process `main` exited with code 2 after printing `panic: x`";
            script.record(2500, "info", "exit", &json!({"nodes": [node], "cause": "panic", "note": note}));
        }
        Vec::from_iter(script.outcome(RECOVERS).violations().iter().map(|it| it.summary.clone()))
    };
    for alike in [&[][..], &["n1", "n3"]] {
        assert!(matches!(&summaries(alike)[..], [both] if both.contains("n1, n3 answered no probe")));
    }
    let apart = summaries(&["n1"]);
    let blames_the_panic = |node| apart.iter().find(|it| it.contains(node)).map(|it| it.contains("panic: x"));
    assert_eq!(["yet n1 answered", "yet n3 answered"].map(blames_the_panic), [Some(true), Some(false)]);
}

#[test]
fn the_bound_is_the_largest_of_the_time_to_start_and_the_promised_bounds() {
    let verdict = |promises: &[&str]| {
        let text = back_at(6200).text().replacen(r#""run":{"#, r#""run":{"ready_within":"3s","#, 1);
        let history = crate::History::read("script".as_ref(), text.as_bytes(), None).unwrap();
        let promises = Vec::from_iter(promises.iter().map(|promise| promise.parse().unwrap()));
        crate::check(&history, &promises).verdict_of(crate::Property::Recovers)
    };
    assert_eq!(verdict(&["recovers"]), Violated);
    assert_eq!(verdict(&["recovers", "elects-within=2s", "converges-within=5s"]), Passed);
}

#[test]
fn a_member_that_answers_and_then_wedges_has_not_recovered() {
    let wedged_at = |when| crashed(move |time, node| (node != "n1" || time < when).then_some(node == "n2"));
    assert_violated(&wedged_at(3000), RECOVERS, "n1 answered no probe");
    wedged_at(8000).assert_inconclusive(RECOVERS, "gone again at the end");
}

#[test]
fn no_leader_two_leaders_and_no_write_each_violate_it() {
    assert_violated(&crashed(|_, _| Some(false)), RECOVERS, "no node claimed to lead");
    assert_violated(&crashed(|_, node| Some(node != "n1")), RECOVERS, "n2 and n3 both claimed");
    let mut script = healthy();
    for time in (100..END).step_by(100) {
        script.add((time, time + 5), "n2", time, json!({"type": if time < 1000 { "ok" } else { "fail" }}));
    }
    assert_violated(&script, RECOVERS, "no write succeeded");
}

#[test]
fn two_leaders_at_the_end_never_pass_and_a_dropped_probe_does_not_hide_them() {
    let split_from = |split| {
        crashed(move |time, node| {
            (node != "n3" || time % 1000 > 50).then_some(node == "n2" || (node == "n3" && time > split))
        })
    };
    assert_violated(&split_from(3000), RECOVERS, "both claimed");
    split_from(9000).assert_inconclusive(RECOVERS, "more than one node");
}

#[test]
fn a_command_may_explain_an_exit_or_a_signal_but_no_crash() {
    let verdict = |time, cause: Value| {
        let mut script = healthy();
        change(&mut script, 3000..3010, "command", json!({"nodes": ["n3"], "what": "x", "subject": "n3"}));
        exit(&mut script, time, "n3", cause);
        script.outcome(EXITS).verdict()
    };
    assert_eq!([3100, 9000].map(|time| verdict(time, json!("killed"))), [Passed, Violated]);
    assert_eq!([3100, 9000].map(|time| verdict(time, json!({"code": 1}))), [Passed, Inconclusive]);
    assert_eq!(verdict(3100, json!("signal")), Violated);
}

#[test]
fn nodes_that_never_agreed_are_not_a_violation() {
    let mut script = started();
    change(&mut script, 1000..1010, "pause", json!({"nodes": ["n1"]}));
    change(&mut script, 2000..HEALED, "resume", json!({"nodes": ["n1"]}));
    probe_all(&mut script, |_, _| Some((true, 1)));
    script.record(END, "info", "end", &json!({"ending": "finished"}));
    script.assert_inconclusive(RECOVERS, "not seen to agree");
}

#[test]
fn a_crash_loop_violates_it_though_the_node_answers_in_between() {
    let mut script = healthy();
    [3000, 4000].into_iter().for_each(|time| exit(&mut script, time, "n1", json!({"code": 1})));
    assert_eq!(script.outcome(RECOVERS).verdict(), Passed);
    exit(&mut script, 7000, "n1", json!({"code": 1}));
    assert_violated(&script, RECOVERS, "n1 was still in a crash loop");
}

#[test]
fn a_wiped_or_removed_node_is_exempt_and_one_that_may_have_been_removed_is_not_a_violation() {
    let command = |removes: Value| {
        ("command", json!({"nodes": ["n2"], "what": "x", "subject": "n1", "removes": removes}))
    };
    for ((f, value), verdict) in [
        (("disk", json!({"nodes": ["n1"], "what": "wipe"})), Passed),
        (("disk", json!({"nodes": ["n1"], "what": "power loss"})), Violated),
        (("disk", json!({"nodes": ["n3"], "what": "wipe"})), Violated),
        (command(json!(true)), Passed),
        (command(Value::Null), Inconclusive),
        (command(json!(false)), Violated),
    ] {
        let mut script = back_at(END);
        change(&mut script, 1100..1110, f, value.clone());
        assert_eq!(script.outcome(RECOVERS).verdict(), verdict, "{value}");
    }
}

#[test]
fn starvation_and_the_back_off_after_a_cut_do_not_count() {
    let mut script = back_at(6200);
    script.record(4000, "info", "starved", &json!({"since": 3_000_000_000u64}));
    assert_eq!(script.outcome(RECOVERS).verdict(), Passed);
    let mut script = back_at(6200);
    cut(&mut script, 1100..1900, json!({"nodes": ["n3"], "links": {"n3": ["n1", "n2"]}}));
    assert_eq!(script.outcome(RECOVERS).verdict(), Passed);
}

#[test]
fn a_crash_is_unplanned_at_any_time_and_a_plain_exit_only_without_faults() {
    let verdict = |time, cause: Value| -> Verdict {
        let mut script = healthy();
        exit(&mut script, time, "n3", cause);
        script.outcome(EXITS).verdict()
    };
    let plain = [500, 1500, 4900, 5200].map(|time| verdict(time, json!({"code": 0})));
    assert_eq!(plain, [Violated, Passed, Passed, Violated]);
    assert_eq!(["signal", "panic"].map(|cause| verdict(1500, json!(cause))), [Violated; 2]);
    assert_eq!(verdict(8000, json!("harness")), Passed);
    assert_eq!(verdict(8000, Value::Null), Inconclusive);
}

#[test]
fn each_different_panic_of_a_node_is_a_violation_of_its_own() {
    let mut script = healthy();
    for (time, line) in
        [(5000, "index 12 is out of range"), (6000, "index 7 is out of range"), (7000, "no such term")]
    {
        let note = format!("process `main` exited with code 2 after printing `panic: {line}`");
        script.record(time, "info", "exit", &json!({"nodes": ["n3"], "cause": "panic", "note": note}));
        change(&mut script, time + 1..time + 2, "restart", json!({"nodes": ["n3"]}));
    }
    let outcome = script.outcome(EXITS);
    assert_eq!(Vec::from_iter(outcome.violations().iter().map(|it| it.instances.len())), [2, 1]);
}

#[test]
fn a_fault_at_a_call_excuses_a_panic_only_on_a_file_and_only_in_the_process_that_it_hit() {
    let (released, killed) = (json!({"heal": {"call": "release"}}), json!({"inject": {"crash": {}}}));
    for (action, verb, call, next, verdict) in [
        ("fire", "hold-call", "sync", &released, Passed),
        ("fire", "hold-call", "sync", &killed, Violated),
        ("fire", "hold-call", "send", &released, Violated),
        ("fire", "fail-call", "write", &released, Passed),
        ("arm", "fail-call", "write", &released, Violated),
    ] {
        let mut script = healthy();
        let fault = json!({"id": 90, "nodes": ["n3"], "change": {action: {verb: {"call": call}}}});
        change(&mut script, 7000..7010, "call", fault);
        change(&mut script, 7200..7210, "call", json!({"id": 91, "nodes": ["n3"], "change": next}));
        exit(&mut script, 7300, "n3", json!("panic"));
        assert_eq!(script.outcome(EXITS).verdict(), verdict, "{action} {verb} {call} {next}");
    }
}

#[test]
fn a_program_may_give_up_until_it_can_start_and_may_panic_on_a_failing_disk() {
    let mut script = back_at(5900);
    exit(&mut script, 5500, "n1", json!({"code": 1}));
    change(&mut script, 7000..7010, "disk", json!({"nodes": ["n3"], "what": "syncs fail", "ailing": ["n3"]}));
    exit(&mut script, 7100, "n3", json!("panic"));
    assert_eq!(script.outcome(EXITS).verdict(), Passed);
    exit(&mut script, 7200, "n2", json!("panic"));
    assert_violated(&script, EXITS, "on n2");
}

#[test]
fn nothing_passes_on_a_run_that_ends_without_a_leader() {
    assert_eq!(healthy().outcome("one-leader-per-epoch").verdict(), Passed);
    let says_no = crashed(|time, node| Some(node == "n2" && time < 9500));
    let dies = crashed(|time, node| (time < 8000).then_some(node == "n2"));
    for script in [says_no, dies] {
        script.assert_inconclusive("one-leader-per-epoch", "to the end of the run");
    }
}

#[test]
fn a_kind_of_fault_that_was_asked_for_must_land() {
    for (asked, verdict) in [(true, Inconclusive), (false, Passed)] {
        let mut script = healthy();
        script.record(9000, "info", "omit", &json!({"kind": "power-loss", "note": "why", "asked": asked}));
        assert_eq!(script.findings(&["one-leader-per-epoch"]).verdict(), verdict);
    }
}
