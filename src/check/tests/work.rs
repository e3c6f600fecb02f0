//! The checks of the work, on scripted runs in which n1 works until it is cut from its store at 1 s, and n2 from 5 s.

use serde_json::{Value, json};

use super::liveness::{END, NODES, change, probe_all};
use super::script::{MS, Script};
use crate::check::Verdict::{Inconclusive, Passed, Violated};
use crate::check::check;
use crate::history::History;

const OVERLAP: &str = "no-overlapping-work";

pub fn started_with_store(has_probe: bool) -> Script {
    let nodes = ["n1", "n2", "n3", "store1"];
    let work = json!({"ends": true, "probe": has_probe});
    let mut script = Script::new(
        json!({"nodes": nodes, "candidates": NODES, "quorum": 1, "failover": "300ms", "work": work, "run": {}}),
    );
    change(&mut script, 0..10, "start", json!({"nodes": nodes}));
    script
}

/// Adds a line that was printed at some instant from `since` until it `arrived`.
pub fn report(script: &mut Script, during: (u64, u64), node: &str, event: &str, key: &str) {
    report_with(script, during, node, event, json!({"key": key}));
}

fn report_with(script: &mut Script, (since, arrived): (u64, u64), node: &str, event: &str, more: Value) {
    let mut value = json!({"nodes": [node], "event": event, "since": since * MS, "process": "main"});
    value.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    script.record(arrived, "info", "work", &value);
}

pub fn finish(mut script: Script, time: u64) -> Script {
    script.record(time, "info", "end", &json!({"ending": "finished"}));
    script
}

pub fn job(script: &mut Script, (begins, ends): (u64, u64), node: &str, key: &str) {
    report(script, (begins - 1, begins), node, "begins", key);
    report(script, (ends - 1, ends), node, "ends", key);
}

/// n1 claims to lead until `claims_until`. The cut heals at 8 s, and `more` adds to the run.
pub fn failover(claims_until: u64, more: impl FnOnce(&mut Script)) -> Script {
    let mut script = started_with_store(true);
    let links = json!({"n1": ["store1"], "store1": ["n1"]});
    change(&mut script, 1000..1010, "partition", json!({"nodes": ["n1"], "links": links}));
    change(&mut script, 8000..8010, "heal", json!({"nodes": ["n1"], "links": {}}));
    probe_all(&mut script, |time, node| {
        Some((if node == "n1" { time < claims_until } else { node == "n2" && time > 5000 }, 1))
    });
    job(&mut script, (500, 900), "n1", "first");
    for time in (5100..END - 200).step_by(200) {
        job(&mut script, (time, time + 190), "n2", &time.to_string());
    }
    more(&mut script);
    finish(script, END)
}

#[test]
fn an_end_that_may_have_come_late_proves_no_overlap() {
    let ending = |since| {
        failover(1100, |script| {
            report(script, (949, 950), "n1", "begins", "late");
            report(script, (since, 6000), "n1", "ends", "late");
        })
    };
    assert_eq!(ending(5990).outcome(OVERLAP).verdict(), Violated);
    ending(5000).assert_inconclusive(OVERLAP, "may have come late");
}

#[test]
fn a_job_with_no_end_is_neither_proof_nor_evidence() {
    let script = failover(1100, |script| report(script, (949, 950), "n1", "begins", "failed"));
    script.assert_inconclusive(OVERLAP, "match that line with `aborts`");
    assert!(script.findings(&[OVERLAP]).blind_spot.is_some());
}

#[test]
fn an_end_without_a_key_belongs_to_the_latest_job() {
    let script = failover(1100, |script| {
        report_with(script, (949, 950), "n1", "begins", json!({}));
        report_with(script, (9950, 9951), "n1", "begins", json!({}));
        report_with(script, (9960, 9961), "n1", "ends", json!({}));
    });
    assert_eq!(script.outcome(OVERLAP).verdict(), Inconclusive);
}

#[test]
fn an_end_with_no_beginning_keeps_everything_from_passing() {
    let script = failover(1100, |script| report(script, (949, 950), "n1", "ends", "stray"));
    for promise in [OVERLAP, "work-runs-once", "elects-within=9s"] {
        script.assert_inconclusive(promise, "that it had not begun");
    }
}

#[test]
fn buffered_lines_neither_accuse_nor_pass() {
    let script = failover(1100, |script| {
        for event in ["begins", "ends"].repeat(50) {
            report_with(script, (6000, 6001), "n1", event, json!({"batched": true}));
        }
    });
    for promise in [OVERLAP, "work-runs-once", "stops-within=1s", "writes-resume-within=1s"] {
        script.assert_inconclusive(promise, "buffers its output");
    }
}

#[test]
fn jobs_whose_lines_come_together_cannot_be_timed() {
    let script = failover(1100, |script| {
        ["begins", "ends"]
            .repeat(50)
            .into_iter()
            .for_each(|event| report(script, (6000, 6001), "n1", event, "x"));
    });
    script.assert_inconclusive(OVERLAP, "too short to time");
}

#[test]
fn jobs_that_are_too_short_for_a_fault_to_hit_prove_a_repeat_but_give_no_pass() {
    let with_keys = |distinct: u64| {
        failover(1100, |script| {
            for (number, event) in (0..100).flat_map(|number| [(number, "begins"), (number, "ends")]) {
                let time = 6000 + number * 10;
                report(script, (time - 5, time), "n1", event, &format!("short-{}", number % distinct));
            }
        })
    };
    with_keys(100).assert_inconclusive("work-runs-once", "too short for a fault");
    assert!(with_keys(100).findings(&["work-runs-once"]).blind_spot.is_some());
    assert_eq!(with_keys(99).outcome("work-runs-once").verdict(), Violated);
}

#[test]
fn a_post_that_may_have_waited_for_a_link_proves_no_overlap() {
    let posted = |unreachable: &[&str]| {
        failover(1100, |script| {
            change(script, 2000..2010, "partition", json!({"links": {}, "unreachable": unreachable}));
            report_with(script, (949, 950), "n1", "begins", json!({"process": null}));
            report_with(script, (8100, 8110), "n1", "ends", json!({"process": null}));
        })
    };
    assert_eq!(
        [&[][..], &["n1"]].map(|cut| posted(cut).outcome(OVERLAP).verdict()),
        [Violated, Inconclusive]
    );
}

#[test]
fn jobs_too_short_to_prove_an_overlap_do_not_pass() {
    let short = failover(1100, |script| {
        for time in (1100..3100).step_by(20) {
            report(script, (time - 9, time), "n1", "begins", "x");
            report(script, (time - 5, time + 5), "n1", "ends", "x");
        }
    });
    short.assert_inconclusive(OVERLAP, "most jobs are too short");
    // Each of n2's jobs has just begun, by a line that may be as late as n1's.
    let script = failover(1100, |script| {
        for time in [5100, 5300, 5500] {
            report(script, (time - 9, time + 1), "n1", "begins", "x");
            report(script, (time - 5, time + 5), "n1", "ends", "x");
        }
    });
    script.assert_inconclusive(OVERLAP, "too briefly to prove it");
}

#[test]
fn a_trap_excuses_an_overlap_only_once_it_holds_a_thread() {
    for (action, verdict) in [("arm", Violated), ("fire", Passed)] {
        let script = failover(1100, |script| {
            let trap =
                json!({"id": 90, "nodes": ["n1"], "change": {action: {"hold-call": {"call": "sync"}}}});
            super::liveness::change(script, 960..970, "call", trap);
            job(script, (950, 7000), "n1", "long");
        });
        assert_eq!(script.outcome("no-overlapping-work=unless-paused").verdict(), verdict, "{action}");
    }
}

#[test]
fn an_overlap_that_only_starvation_excuses_does_not_pass() {
    let script = failover(1100, |script| {
        script.record(900, "info", "starved", &json!({"since": 800 * MS}));
        job(script, (950, 7000), "n1", "long");
    });
    script.assert_inconclusive("no-overlapping-work=unless-paused", "had just starved");
    assert_eq!(script.outcome(OVERLAP).verdict(), Violated);
}

#[test]
fn a_job_whose_end_is_missing_may_have_been_done() {
    let forgotten = |key: &str| failover(1100, |script| report(script, (5094, 5095), "n2", "begins", key));
    forgotten("first").assert_inconclusive("work-runs-once", "reported no end");
    assert_eq!(forgotten("new").outcome("work-runs-once").verdict(), Passed);
    forgotten("new").assert_inconclusive("work-runs-once=exactly", "reported no end");
}

#[test]
fn a_key_that_only_an_abort_names_must_be_done_too() {
    let script = failover(1100, |script| {
        report_with(script, (949, 950), "n1", "begins", json!({}));
        report(script, (1200, 1201), "n1", "aborts", "dropped");
    });
    assert_eq!(
        script.findings(&["work-runs-once=exactly", "recovers=1s"]).promised_with(Violated),
        ["work-runs-once"]
    );
}

#[test]
fn a_stray_end_does_not_hide_a_key_that_was_done_twice() {
    let script = failover(1100, |script| {
        job(script, (910, 950), "n1", "5100");
        report(script, (959, 960), "n1", "ends", "stray");
    });
    assert_eq!(script.outcome("work-runs-once").verdict(), Violated);
}

#[test]
fn a_leader_with_a_quorum_of_candidates_needs_no_support_node() {
    let text = failover(9000, |_| {}).text().replace(r#""quorum":1"#, r#""quorum":2"#);
    let history = History::read("script".as_ref(), text.as_bytes(), None).unwrap();
    assert_eq!(check(&history, &["stops-within=1s".parse().unwrap()]).verdict(), Inconclusive);
}

#[test]
fn a_claim_after_the_bound_violates_stops_within() {
    let verdicts = [1900, 2200].map(|until| failover(until, |_| {}).outcome("stops-within=1s").verdict());
    assert_eq!(verdicts, [Passed, Violated]);
    failover(1900, |_| {}).assert_inconclusive("stops-within=7s", "no leader ran without");
}

#[test]
fn time_in_a_pause_does_not_count_against_stops_within() {
    let script = failover(4200, |script| {
        change(script, 1500..1510, "pause", json!({"nodes": ["n1"]}));
        change(script, 4000..4010, "resume", json!({"nodes": ["n1"]}));
    });
    assert_eq!(script.outcome("stops-within=1s").verdict(), Passed);
}

#[test]
fn time_without_the_store_does_not_count_against_writes_resume_within() {
    let outage = |script: &mut Script| {
        change(script, 1500..1510, "crash", json!({"nodes": ["store1"]}));
        change(script, 4500..4510, "restart", json!({"nodes": ["store1"]}));
    };
    assert_eq!(failover(1100, |_| {}).outcome("writes-resume-within=2s").verdict(), Violated);
    assert_eq!(failover(1100, outage).outcome("writes-resume-within=2s").verdict(), Passed);
}

#[test]
fn a_leader_whose_every_job_is_aborted_has_not_recovered() {
    let mut script = started_with_store(true);
    job(&mut script, (500, 900), "n1", "first");
    change(&mut script, 1000..1010, "crash", json!({"nodes": ["store1"]}));
    change(&mut script, 1100..1110, "restart", json!({"nodes": ["store1"]}));
    probe_all(&mut script, |_, node| Some((node == "n1", 1)));
    for time in (1200..END - 200).step_by(200) {
        report(&mut script, (time, time), "n1", "begins", "fenced");
        report(&mut script, (time + 100, time + 100), "n1", "aborts", "fenced");
    }
    let outcome = finish(script, END).outcome("recovers=2s");
    assert!(outcome.violations()[0].summary.contains("no work was done"), "{outcome:?}");
}

#[test]
fn a_repeat_names_the_pause_or_the_crash_of_the_store_that_came_with_it() {
    let summary = |fault: &str, heal: &str, node: &str, during| {
        let script = failover(1100, |script| {
            change(script, 1500..1510, fault, json!({"nodes": [node]}));
            change(script, 4000..4010, heal, json!({"nodes": [node]}));
            job(script, during, "n1", "5100");
        });
        let interrupted = script.findings(&[]).measures.work.unwrap().interrupted;
        (script.outcome("work-runs-once").violations()[0].summary.clone(), interrupted)
    };
    let (frozen, interrupted) = summary("pause", "resume", "n1", (950, 4050));
    assert!(frozen.ends_with("n1 had been paused in the middle of it") && interrupted == Some(1), "{frozen}");
    let (idle, interrupted) = summary("pause", "resume", "n1", (910, 950));
    assert!(!idle.contains(';') && interrupted == Some(0), "{idle}");
    let (forgotten, _) = summary("crash", "restart", "store1", (910, 950));
    assert!(forgotten.ends_with("store1 had gone down in between, at 1.500 s"), "{forgotten}");
}

#[test]
fn a_repeat_names_a_worker_that_was_cut_off_during_its_job() {
    let outcome = failover(1100, |script| job(script, (950, 4050), "n1", "5100")).outcome("work-runs-once");
    let summary = &outcome.violations()[0].summary;
    assert!(summary.ends_with("; n1 had lost its quorum or its store in the middle of it"), "{summary}");
}
