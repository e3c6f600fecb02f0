//! How the recorded results of the user's own checks become verdicts.

use serde_json::json;

use super::liveness::{change, finished, probe_all, started};
use super::script::Script;
use crate::check::Verdict::{Inconclusive, Passed, Violated};

const NAME: &str = "assert:a = b";

fn with_results(verdicts: &[&str]) -> Script {
    let mut script = started();
    change(&mut script, 1000..1010, "pause", json!({"nodes": ["n3"]}));
    probe_all(&mut script, |_, node| Some((node == "n1", 1)));
    for verdict in verdicts {
        script.record(2000, "info", "check", &json!({"name": NAME, "verdict": verdict, "note": verdict}));
    }
    finished(script)
}

#[test]
fn a_violation_outranks_an_error_and_an_error_outranks_a_pass() {
    for (results, expected) in [
        (&["inconclusive"][..], Inconclusive),
        (&["inconclusive", "passed", "inconclusive"], Passed),
        (&["error", "passed"], Inconclusive),
        (&["passed", "violated", "error"], Violated),
    ] {
        let findings = with_results(results).findings(&[]);
        assert_eq!(findings.verdict(), expected, "{results:?}");
        assert_eq!(findings.blind_spot.is_some(), results[0] == "error", "{results:?}");
    }
}

#[test]
fn a_check_can_be_withdrawn_and_one_without_a_result_does_not_pass() {
    let findings = with_results(&["violated"]).findings(&["assert:a = b=false", "invariant:absent"]);
    assert_eq!(findings.verdict(), Inconclusive);
    assert_eq!(findings.promised_with(Inconclusive), ["invariant:absent"]);
}
