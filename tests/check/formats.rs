//! A run's folder in each released format still opens, whole. The samples are never edited.

use std::process::Command;

use serde_json::Value;

const SAMPLES: [&str; 1] = [concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1")];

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
    for sample in SAMPLES {
        let saved: Value =
            serde_json::from_slice(&std::fs::read(format!("{sample}/result.json")).unwrap()).unwrap();
        let result = crate::check(&[sample, "--json"]).json();
        assert!(keeps(&result, &saved), "{result:#}");
    }
}

#[test]
fn a_saved_workload_and_plan_are_still_valid() {
    for sample in SAMPLES {
        // Both are validated in full before the results folder is made, which here cannot be.
        let mut run = Command::new(env!("CARGO_BIN_EXE_dethrone"));
        let output = run
            .args(["run", sample, "--nemesis", sample, "--results", "/dev/null/results"])
            .output()
            .unwrap();
        assert_eq!(output.status.code(), Some(4), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
