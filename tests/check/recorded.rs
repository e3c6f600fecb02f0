//! Histories of real systems get the verdicts in `tests/histories/README.md`.

use serde_json::{Value, json};

use crate::{Checked, check, check_content, content, path};

/// Asserts the exit code, and exactly which properties are violated, promised or not. Returns the properties.
#[track_caller]
fn expect(checked: Checked, code: i32, violated: &[&str]) -> Value {
    let properties = checked.json()["properties"].take();
    let found = properties.as_object().unwrap().iter().filter(|(_, found)| found["verdict"] == "violated");
    assert_eq!(found.map(|(name, _)| name).collect::<Vec<_>>(), violated);
    assert_eq!(checked.code, code, "{checked:?}");
    properties
}

fn recorded(name: &str) -> Checked {
    check(&[&path(name), "--json"])
}

#[track_caller]
fn only_violation(property: &Value) -> &Value {
    assert_eq!(property["violations"].as_array().unwrap().len(), 1, "{property}");
    &property["violations"][0]
}

#[track_caller]
fn assert_says(violation: &Value, words: &str) {
    assert!(violation["summary"].as_str().unwrap().contains(words), "{violation}");
}

#[test]
fn etcd_passes_though_a_reply_comes_late() {
    expect(recorded("etcd"), 0, &[]);
    let measures = &recorded("etcd").json()["measures"];
    assert_eq!(measures["writes"], json!({"acknowledged": 388, "failed": 0, "unknown": 13, "lost": 0}));
    assert_eq!((&measures["elections"], &measures["failovers"]), (&json!(4), &json!(3)));
}

#[test]
fn torn_replies_accuse_etcd_in_four_terms_unless_the_header_declares_them() {
    let properties = expect(recorded("etcd-torn"), 1, &["one-leader-per-epoch"]);
    assert_eq!(properties["one-leader-per-epoch"]["violations"].as_array().unwrap().len(), 4);
    expect(check_content(content("etcd-torn").replacen('{', r#"{"torn":true,"#, 1), &["--json"]), 0, &[]);
}

#[test]
fn zookeeper_overlaps_briefly_which_it_never_promised_not_to() {
    let properties = expect(recorded("zookeeper"), 0, &["one-leader-at-a-time"]);
    assert_eq!(properties["one-leader-at-a-time"]["promised"], false);
    assert_says(only_violation(&properties["one-leader-at-a-time"]), "for 83 ms");
}

#[test]
fn sentinel_has_two_masters_and_loses_writes() {
    let properties = expect(recorded("sentinel"), 1, &["no-lost-writes", "one-leader-at-a-time"]);
    assert_says(only_violation(&properties["one-leader-at-a-time"]), "for 13.96 s");
    assert_eq!(only_violation(&properties["no-lost-writes"])["count"], 169);
}

#[test]
fn redis_cluster_accepts_stale_writes_and_loses_them() {
    let violated = ["no-lost-writes", "no-stale-writes", "one-leader-at-a-time"];
    let properties = expect(recorded("redis-cluster"), 1, &violated);
    let stale = only_violation(&properties["no-stale-writes"]);
    assert_eq!(stale["lines"], json!([910, 1093]));
    assert_eq!((&stale["count"], &stale["instances"]), (&json!(5), &json!([1093, 1094, 1095, 1096, 1097])));
    assert_eq!(only_violation(&properties["no-lost-writes"])["count"], 5);
}

#[test]
fn pysyncobj_forgets_its_term() {
    let violated = ["epochs-never-regress", "no-lost-writes", "one-leader-at-a-time", "one-leader-per-epoch"];
    let properties = expect(recorded("pysyncobj-restart"), 1, &violated[1..]);
    assert_says(only_violation(&properties["one-leader-per-epoch"]), "epoch 1 ");
    assert_eq!(only_violation(&properties["no-lost-writes"])["count"], 3);
    expect(
        check(&[&path("pysyncobj-restart"), "--json", "--promise=epochs-never-regress=all"]),
        1,
        &violated,
    );
}

#[test]
fn keepalived_has_two_masters() {
    let properties = expect(recorded("keepalived"), 1, &["one-leader-at-a-time"]);
    assert_says(only_violation(&properties["one-leader-at-a-time"]), "for 3.15 s");
}
