//! Runs, hunts and measurements in each released format still open, whole. The samples are never edited.

use std::process::Command;

use serde_json::{Value, json};

const FORMATS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");

/// A run with a violation, one for each family of faults, the one that a hunt kept, and one whose nemesis lines have
/// a typed `change`.
const RUNS: [&str; 8] = [
    "1",
    "1-results/network",
    "1-results/process",
    "1-results/clock",
    "1-results/disk",
    "1-results/command",
    "1-results/hunt/20261230T024251.392Z-3658934869",
    "1-results/typed",
];

fn runs() -> [String; 8] {
    RUNS.map(|run| format!("{FORMATS}/{run}"))
}

fn json(path: impl AsRef<std::path::Path>) -> Value {
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

/// Whether `new` has all that `old` had. It may have more keys, and other words.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(new), Value::Object(old)) => old.iter().all(|(key, old)| {
            new.get(key)
                .is_some_and(|new| ["history", "summary", "text"].contains(&key.as_str()) || keeps(new, old))
        }),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn a_saved_history_gives_the_result_that_was_saved_with_it() {
    for sample in runs() {
        let saved = json(format!("{sample}/result.json"));
        let result = crate::check(&[&sample, "--json"]).json();
        assert_eq!(result["promises"], saved["promises"], "a saved history gains no promises");
        assert!(keeps(&result, &saved), "{result:#}");
    }
}

#[test]
fn a_saved_history_keeps_its_work_and_the_results_of_the_users_own_checks() {
    let result = crate::check(&[&format!("{FORMATS}/work-1.jsonl"), "--json"]).json();
    let verdict = |name: &str| result["properties"][name]["verdict"].as_str().unwrap();
    assert_eq!(verdict("no-overlapping-work"), "violated");
    assert_eq!(
        ["work-runs-once", "invariant:one", "expect:some-leader", "checker:always"].map(verdict),
        ["passed"; 4]
    );
}

#[test]
fn a_saved_history_keeps_the_faults_of_its_machines_and_its_page_shows_them() {
    let history = format!("{FORMATS}/machine-1.jsonl");
    let result = crate::check(&[&history, "--json"]).json();
    assert_eq!(result["measures"]["faults"], json!({"landed": 20, "not_landed": 0}));
    assert_eq!(result["properties"]["recovers"]["verdict"], "passed");
    let page = page(&history);
    let labels = "link down,rebooted,full,DNS is stale,new address,CPU at 50%,truncated file,torn power loss,upgraded,\
                  rolled back,being removed,being added,fenced by n1";
    labels.split(',').for_each(|label| assert!(page.contains(label), "{label}"));
}

#[test]
fn a_saved_history_keeps_its_faults_at_calls_and_messages_and_its_page_shows_them() {
    let history = format!("{FORMATS}/precise-1.jsonl");
    let result = crate::check(&[&history, "--json"]).json();
    assert_eq!((&result["verdict"], &result["measures"]["faults"]["landed"]), (&json!("passed"), &json!(5)));
    let page = page(&history);
    for label in ["no writes", "messages lost", "a send fails", "held after a sync"] {
        assert!(page.contains(label), "{label}");
    }
}

fn page(history: &str) -> String {
    let dir = tempfile::tempdir().unwrap();
    let page = dir.path().join("page.html");
    crate::check(&[history, "--html", page.to_str().unwrap()]);
    std::fs::read_to_string(page).unwrap()
}

/// The data behind the chart of a page.
fn chart(page: &str) -> Value {
    serde_json::from_str(page.split("id=\"data\">").nth(1).unwrap().split('<').next().unwrap()).unwrap()
}

/// `charts.json` has what the release that wrote each sample made of it, promised or not.
#[test]
fn a_saved_history_keeps_every_verdict_and_the_bands_of_its_chart() {
    let pinned = json(format!("{FORMATS}/charts.json"));
    for (name, sample) in RUNS.into_iter().zip(runs()) {
        let result = crate::check(&[&sample, "--json"]).json();
        let properties = result["properties"].as_object().unwrap().iter();
        let verdicts = Value::from_iter(properties.map(|(name, found)| (name, found["verdict"].clone())));
        assert_eq!(verdicts, pinned[name]["verdicts"], "{name}");

        let chart = chart(&page(&sample));
        let text =
            |list: &str, index: &Value| chart[list][index.as_u64().unwrap() as usize].as_str().unwrap();
        let rows = |list: &str| chart[list].as_array().unwrap().iter();
        let mut bands = Vec::from_iter(rows("bands"));
        bands.sort_by_key(|band| [1, 2, 0].map(|column| band[column].as_u64()));
        let band = |row: &Value| {
            format!("{}..{} {}: {}", row[1], row[2], text("nodes", &row[0]), text("texts", &row[3]))
        };
        assert_eq!(Value::from_iter(bands.into_iter().map(band)), pinned[name]["bands"], "{name}");
        let network = |row: &Value| format!("{}..{} {}", row[0], row[1], text("texts", &row[2]));
        assert_eq!(Value::from_iter(rows("networks").map(network)), pinned[name]["networks"], "{name}");
    }
}

/// The page of a run in which the nemesis makes these changes, a second apart, and two nodes then lead in one epoch.
/// Each change is an `f`, the `type` of its completion, and a `value` with no typed `change`.
fn page_after(changes: &[(&str, &str, Value)]) -> String {
    let (promises, second) = (json!({"one-leader-per-epoch": true}), 1_000_000_000);
    let mut lines = vec![json!({"format": 1, "nodes": ["n1", "n2", "n3"], "promises": promises, "run": {}})];
    let claim = |time: u64, node| {
        [("invoke", time), ("ok", time + 1)].map(|(phase, time)| {
            json!({"time": time, "process": 0, "type": phase, "f": "probe", "node": node, "leads": true, "epoch": 1})
        })
    };
    lines.extend(claim(0, "n1"));
    for (time, (f, outcome, value)) in (1u64..).map(|number| number * second).zip(changes) {
        lines.extend([("invoke", time), (outcome, time + 1)].map(
            |(phase, time)| json!({"time": time, "process": "nemesis", "type": phase, "f": f, "value": value}),
        ));
    }
    lines.extend(claim(9 * second, "n3"));
    let dir = tempfile::tempdir().unwrap();
    let history = dir.path().join("history.jsonl");
    std::fs::write(&history, String::from_iter(lines.iter().map(|line| format!("{line}\n")))).unwrap();
    page(history.to_str().unwrap())
}

#[test]
fn a_bridge_on_some_ports_is_not_told_as_a_whole_cut() {
    let disturbed = json!({"n1": ["n3"], "n3": ["n1"]});
    let bridge = json!({"nodes": ["n2"], "links": {}, "disturbed": disturbed, "what": "bridge (port 2380)"});
    let page = page_after(&[("partition", "ok", bridge)]);
    assert!(page.contains("On port 2380 only, n2 became the only link between two sides"));
}

#[test]
fn the_band_of_a_pause_that_did_not_land_ends_at_its_resume() {
    let n2 = json!({"nodes": ["n2"]});
    let chart = chart(&page_after(&[("pause", "fail", n2.clone()), ("resume", "ok", n2)]));
    assert_eq!(chart["bands"].as_array().unwrap().len(), 1);
    assert_eq!([&chart["bands"][0][1], &chart["bands"][0][2]], [1_000_000, 2_000_000]);
}

#[test]
fn a_partition_needs_its_links_only_once_it_has_ended() {
    let line = |phase| json!({"time": 1, "process": "nemesis", "type": phase, "f": "partition"});
    let begun = format!("{}\n{}\n", json!({"format": 1, "nodes": ["n1"], "run": {}}), line("invoke"));
    assert_eq!(crate::check_content(&begun, &[]).code, 3);
    let ended = crate::check_content(format!("{begun}{}\n", line("ok")), &[]);
    assert!(ended.code == 2 && ended.stderr.contains("no valid `links`"), "{ended:?}");
}

#[test]
fn a_saved_workload_and_plan_are_still_valid() {
    for sample in &runs() {
        // Both are validated in full before the results directory is made, which here cannot be.
        let mut run = Command::new(env!("CARGO_BIN_EXE_dethrone"));
        let output = run
            .args(["run", sample, "--nemesis", sample, "--results", "/dev/null/results"])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(4), "{}", String::from_utf8_lossy(&output.stderr));
    }
}

#[test]
fn a_saved_hunt_keeps_its_finds_and_a_saved_measurement_is_left_as_it_is() {
    let dir = tempfile::tempdir().unwrap();
    let (saved, copy) = (format!("{FORMATS}/1-results"), dir.path().join("saved"));
    assert!(Command::new("cp").arg("-r").arg(&saved).arg(&copy).status().unwrap().success());
    let mut report = Command::new(env!("CARGO_BIN_EXE_dethrone"));
    report.args(["report", "saved", "--exit-code"]).current_dir(&dir).env_remove("GITHUB_STEP_SUMMARY");
    let output = report.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("error"), "{output:?}");

    let (hunt, joined) =
        (json(format!("{saved}/hunt/hunt.json")), json(dir.path().join("results/hunts.json")));
    for key in ["verdict", "properties", "covered"] {
        assert!(keeps(&joined[0][key], &hunt[key]), "{key}: {joined:#}");
    }
    assert_eq!(joined[0]["finds"][0]["summary"], hunt["finds"][0]["summary"]);
    assert_eq!(
        json(copy.join("measurement/measure.json")),
        json(format!("{saved}/measurement/measure.json"))
    );
}
