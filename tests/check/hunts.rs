//! `dethrone report` on the saved accounts of hunts. The sample is in the first format, and is never edited.

use std::fs;
use std::process::{Command, Output};

use serde_json::{Value, json};
use tempfile::TempDir;

/// The first of two shards, with a find and its shrunk plan.
const SAMPLE: &str = include_str!("../formats/hunt-1.json");

pub fn sample() -> Value {
    serde_json::from_str(SAMPLE).unwrap()
}

/// Another shard of the same hunt, which found nothing.
pub fn calm(number: u64) -> Value {
    let mut shard = sample();
    (shard["shards"][0]["number"], shard["finds"]) = (json!(number), json!([]));
    for tally in shard["properties"].as_object_mut().unwrap().values_mut() {
        (tally["passed"], tally["violated"]) = (json!(1), json!(0));
    }
    shard
}

/// A calm shard as later releases write it: with when it began, how many rounds it owes, and perhaps an id.
pub fn dated(number: u64, began: &str, owed: usize, id: Option<&str>) -> Value {
    let (mut shard, round) = (calm(number), json!({"plan": "split", "round": "Split the cluster"}));
    shard["shards"][0]["began"] = json!(format!("2027-01-{began}:00:00Z"));
    shard["shards"][0]["rounds"] =
        json!({"owed": vec![round; owed], "unplayable": [], "landed": [], "not_landed": {}});
    shard["sought"]["id"] = json!(id);
    shard
}

pub fn report(accounts: &[String]) -> (TempDir, Output, Value) {
    report_with(accounts, &[])
}

fn report_with(accounts: &[String], flags: &[&str]) -> (TempDir, Output, Value) {
    let desk = tempfile::tempdir().unwrap();
    for (place, account) in accounts.iter().enumerate() {
        let dir = desk.path().join(format!("moved/{place}"));
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join("hunt.json"), account).unwrap();
    }
    let mut command = Command::new(env!("CARGO_BIN_EXE_dethrone"));
    command.args(["report", "moved", "--exit-code"]).current_dir(&desk).env_remove("GITHUB_STEP_SUMMARY");
    let output = command.args(flags).output().unwrap();
    let joined = fs::read(desk.path().join("results/hunts.json")).unwrap_or(b"null".into());
    (desk, output, serde_json::from_slice(&joined).unwrap())
}

#[test]
fn a_saved_hunt_opens_whole_wherever_it_has_been_moved() {
    let (_desk, output, joined) = report(&[format!("\u{feff}{}", SAMPLE.replace('\n', "\r\n"))]);
    assert_eq!(output.status.code(), Some(1));
    for field in ["verdict", "sought", "shards", "properties", "covered"] {
        assert_eq!(joined[0][field], sample()[field], "{field}");
    }
    let shrunk = &joined[0]["finds"][0]["shrunk"];
    assert!(shrunk["plan"].as_str().unwrap().contains("/moved/0/"));
    assert!(shrunk["command"].as_array().unwrap().contains(&shrunk["plan"]));
}

#[test]
fn shards_pass_only_if_each_has_finished_and_all_sought_the_same() {
    let (mut killed, mut edited) = (calm(2), calm(2));
    killed["shards"][0]["ending"] = Value::Null;
    edited["sought"]["fingerprint"] = json!("another file");
    for (shards, code) in [
        (vec![calm(1), calm(2)], 0),
        (vec![calm(1), killed.clone(), calm(2)], 0),
        (vec![calm(2), sample()], 1),
        (vec![calm(1), calm(1)], 3),
        (vec![calm(1), killed], 3),
        (vec![calm(1), edited], 3),
    ] {
        let (_desk, output, joined) = report(&Vec::from_iter(shards.iter().map(Value::to_string)));
        assert_eq!(output.status.code(), Some(code), "{joined:#}");
    }
}

#[test]
fn yesterdays_shard_never_stands_in_for_todays() {
    let (old, new, wants_new) = (Some("old"), Some("new"), &["--hunt-id", "new"][..]);
    for (shards, flags, code) in [
        (vec![(1, "01T03", new), (2, "02T03", new)], &[][..], 0),
        (vec![(1, "01T03", old), (2, "01T03", new)], &[], 3),
        (vec![(1, "01T03", old), (2, "01T03", old), (1, "02T03", new)], &[], 3),
        (vec![(1, "01T03", old), (2, "01T03", old)], wants_new, 3),
        (vec![(1, "01T03", None), (2, "01T03", None)], wants_new, 3),
        (vec![(1, "01T03", old), (2, "01T03", old), (1, "02T03", new), (2, "02T03", new)], wants_new, 0),
        // With no id, only the times tell.
        (vec![(1, "01T03", None), (2, "01T04", None)], &[], 0),
        (vec![(1, "02T03", None), (2, "01T03", None)], &[], 3),
        (vec![(1, "01T03", None), (2, "01T03", None), (1, "01T04", None)], &[], 3),
        (vec![(1, "01T03", None), (1, "02T03", None), (2, "01T03", None), (2, "02T03", None)], &[], 0),
    ] {
        let accounts = shards.iter().map(|(number, began, id)| dated(*number, began, 0, *id).to_string());
        let (_desk, output, _) = report_with(&Vec::from_iter(accounts), flags);
        assert_eq!(output.status.code(), Some(code), "{shards:?} {flags:?}: {output:?}");
    }
}

#[test]
fn shards_pass_only_once_each_has_played_its_share_and_each_kind_has_landed_in_some() {
    let shard = |number, owed| dated(number, "01T03", owed, Some("id"));
    let (mut missed, mut landed) = (shard(1, 0), shard(2, 0));
    missed["shards"][0]["rounds"]["not_landed"] = json!({"wipe": null});
    landed["shards"][0]["rounds"]["landed"] = json!(["wipe"]);
    for (shards, code) in [
        (vec![shard(1, 0), shard(2, 1)], 3),
        (vec![shard(1, 0), shard(2, 1), shard(2, 0)], 0),
        (vec![missed.clone(), shard(2, 0)], 3),
        (vec![missed, landed], 0),
    ] {
        let (_desk, output, joined) = report(&Vec::from_iter(shards.iter().map(Value::to_string)));
        assert_eq!(output.status.code(), Some(code), "{joined:#}");
    }
}

#[test]
fn a_damaged_or_newer_account_is_refused() {
    let (mut emptied, mut newer) = (sample(), sample());
    (emptied["properties"], newer["format"]) = (json!({}), json!(2));
    for (account, message) in [
        (SAMPLE[..200].to_owned(), "use the file as the hunt wrote it"),
        (emptied.to_string(), "do not fit its promises"),
        (newer.to_string(), "upgrade dethrone"),
    ] {
        let (_desk, output, _) = report(&[account]);
        assert_eq!(output.status.code(), Some(2));
        assert!(String::from_utf8_lossy(&output.stderr).contains(message), "{output:?}");
    }
}
