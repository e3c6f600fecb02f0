//! What the summary shows of a history, and in which words.

use serde_json::json;

use crate::{check, check_content, path};

#[test]
fn a_long_timeline_is_cut_around_the_first_violation_of_a_promise() {
    let mut history = String::new();
    for turn in 0..60_u64 {
        let epoch = if turn == 40 { 39 } else { turn };
        for phase in ["invoke", "ok"] {
            let line = json!({
                "time": turn * 1_000_000_000, "process": 0, "type": phase, "f": "probe",
                "node": format!("n{turn}"), "leads": true, "epoch": epoch,
            });
            history += &format!("{line}\n");
        }
    }
    let summary = check_content(&history, &["--promise=one-leader-per-epoch"]).stdout;
    for words in ["31 earlier events", "n40 leads", "a violation of one-leader-per-epoch begins", "14 later"]
    {
        assert!(summary.contains(words), "{words}: {summary}");
    }
    let summary = check_content(&history, &[]).stdout;
    assert!(summary.contains("n0 leads") && summary.contains("44 later events"), "{summary}");
}

#[test]
fn a_bound_is_shown_as_one_would_write_it() {
    for bound in ["5s", "500ms", "1.5s", "1.234s", "90s", "2m"] {
        let summary = check(&[&path("etcd"), &format!("--promise=elects-within={bound}")]).stdout;
        assert!(summary.contains(&format!("elects-within = {bound}\n")), "{summary}");
    }
}

#[test]
fn the_counts_and_the_result_say_how_long_there_was_no_leader_or_two() {
    let summary = check(&[&path("sentinel")]).stdout;
    assert!(summary.contains(" without a leader, 13.96 s with two"), "{summary}");
    assert!(check(&[&path("etcd")]).stdout.contains(" burnt"));
    let measures = &check(&[&path("etcd"), "--json"]).json()["measures"];
    assert_eq!(measures["two_leaders_ns"], 0);
    assert!(measures["no_leader_ns"].as_u64() > Some(0) && measures["epochs_burnt"].as_u64() > Some(0));
    assert_eq!(check(&[&path("keepalived"), "--json"]).json()["measures"].get("epochs_burnt"), None);
}
