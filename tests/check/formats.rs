//! Runs, hunts and measurements in each released format still open, whole. The samples are never edited.

use std::process::Command;

use serde_json::Value;

const FORMATS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats");

/// A run with a violation, one for each family of faults, and the one that a hunt kept.
const RUNS: [&str; 7] = [
    "1",
    "1-results/network",
    "1-results/process",
    "1-results/clock",
    "1-results/disk",
    "1-results/command",
    "1-results/hunt/20261230T024251.392Z-3658934869",
];

fn runs() -> [String; 7] {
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
    let desk = tempfile::tempdir().unwrap();
    let (saved, copy) = (format!("{FORMATS}/1-results"), desk.path().join("saved"));
    assert!(Command::new("cp").arg("-r").arg(&saved).arg(&copy).status().unwrap().success());
    let mut report = Command::new(env!("CARGO_BIN_EXE_dethrone"));
    report.args(["report", "saved", "--exit-code"]).current_dir(&desk).env_remove("GITHUB_STEP_SUMMARY");
    let output = report.output().unwrap();
    assert_eq!(output.status.code(), Some(1), "{output:?}");
    assert!(!String::from_utf8_lossy(&output.stderr).contains("error"), "{output:?}");

    let (hunt, joined) =
        (json(format!("{saved}/hunt/hunt.json")), json(desk.path().join("results/hunts.json")));
    for key in ["verdict", "properties", "covered"] {
        assert!(keeps(&joined[0][key], &hunt[key]), "{key}: {joined:#}");
    }
    assert_eq!(joined[0]["finds"][0]["summary"], hunt["finds"][0]["summary"]);
    assert_eq!(
        json(copy.join("measurement/measure.json")),
        json(format!("{saved}/measurement/measure.json"))
    );
}
