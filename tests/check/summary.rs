//! What the summary shows of a history, and in which words.

use serde_json::json;

use crate::{check, check_content, content, path};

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

/// The summary of a history, and its page.
fn summary_and_page(history: &str, flags: &[&str]) -> (String, String) {
    let dir = tempfile::tempdir().unwrap();
    let page = dir.path().join("page.html");
    let summary = check_content(history, &[flags, &["--html", page.to_str().unwrap()]].concat()).stdout;
    (summary, std::fs::read_to_string(page).unwrap())
}

#[test]
fn a_pass_of_linearizable_beside_lost_writes_says_that_they_concern_different_data() {
    let history = |final_read| {
        let operations = [("write", json!(1)), ("read", json!(1)), ("add", json!(7)), ("read", final_read)];
        let lines = operations.into_iter().zip(0..).flat_map(|((f, value), at)| {
            [("invoke", 2 * at), ("ok", 2 * at + 1)].map(|(phase, time)| {
                let key = if at < 2 { "register" } else { "set" };
                let line = json!({"time": time, "process": 0, "type": phase, "f": f, "node": "n1", "key": key, "value": value, "final": at == 3});
                format!("{line}\n")
            })
        });
        String::from_iter(lines)
    };
    let (flags, scope) =
        (["--promise=linearizable", "--promise=no-lost-writes"], "covers only the registers");
    let (summary, page) = summary_and_page(&history(json!([])), &flags);
    assert!(summary.contains(&format!("passed        linearizable (this {scope}")), "{summary}");
    assert!(page.contains(scope) && page.contains("Violated:</span> lost writes</h1>"), "{page}");
    let (_, page) = summary_and_page(&history(json!([7, 8])), &flags);
    assert!(page.contains("Violated:</span> values that no successful write explains</h1>"), "{page}");
    let (summary, page) = summary_and_page(&history(json!([7])), &flags);
    assert!(summary.contains("passed        linearizable\n") && !page.contains(scope), "{summary}");
}

#[test]
fn two_leaders_are_an_observation_in_a_pass_and_split_brain_where_one_is_promised() {
    let (summary, page) = summary_and_page(&content("zookeeper"), &[]);
    assert!(
        summary.contains("seen          two leaders at once (one-leader-at-a-time), which is normal"),
        "{summary}"
    );
    assert!(page.contains("so that is not a failure"));
    for text in [summary, page] {
        assert!(!text.contains("did not hold") && !text.contains("split brain"), "{text}");
    }
    let (summary, page) = summary_and_page(&content("zookeeper"), &["--promise=one-leader-at-a-time"]);
    assert!(
        summary.contains("This is split brain") && page.contains("Violated:</span> split brain"),
        "{summary}"
    );
}
