//! Compares each liveness check with a naive twin, on seeded runs of a simulated cluster.
//!
//! A check sees only the history, while its twin sees the true state of every tick. Probes sample that state, so the two
//! cannot agree exactly near a bound. Each twin therefore says which verdicts are allowed and which are required.

mod cluster;
mod naive;
mod recording;

use std::collections::BTreeMap;

use crate::check::Verdict::{self, Inconclusive, Passed, Violated};
use cluster::{Run, TICK_MS};
use naive::Expectation;

const DEFAULT_SEEDS: u64 = 400;

/// Each verdict of each check must occur at least this often, or the seeds test too little.
const MIN_OCCURRENCES: usize = 5;

type Twin = fn(&Run) -> Option<Expectation>;

/// A bound of half a tick more than `ticks`, so that no duration in a run is equal to it.
fn bound(ticks: usize) -> String {
    format!("{}ms", ticks as u64 * TICK_MS + TICK_MS / 2)
}

/// Says how a verdict contradicts the twin, if it does.
fn contradiction(verdict: Verdict, expected: &Expectation) -> Option<&'static str> {
    match verdict {
        Violated if !expected.is_violated => Some("the twin finds no violation"),
        Passed | Inconclusive if expected.is_clearly_violated => Some("the twin finds a clear violation"),
        Passed if !expected.has_evidence => Some("the twin finds too little evidence"),
        Inconclusive if expected.has_clear_evidence && !expected.is_violated => {
            Some("the twin finds clear evidence for a pass")
        }
        Violated | Passed | Inconclusive => None,
    }
}

/// One test covers all the checks, because writing and reading a history takes longer than checking it.
#[test]
fn each_liveness_check_agrees_with_its_twin() {
    let twins: [(String, Twin); 6] = [
        (format!("elects-within={}", bound(naive::ELECTION_BOUND)), naive::elects_within),
        (format!("converges-within={}", bound(naive::CONVERGENCE_BOUND)), naive::converges_within),
        ("stable-leader".into(), naive::stable_leader),
        ("election-needs-quorum".into(), naive::election_needs_quorum),
        (format!("recovers={}", bound(naive::RECOVERY_BOUND)), naive::recovers),
        ("no-unplanned-exits".into(), naive::no_unplanned_exits),
    ];
    let promises = twins.each_ref().map(|(promise, _)| promise.as_str());
    let seeds = std::env::var("DETHRONE_SEEDS").map_or(DEFAULT_SEEDS, |seeds| seeds.parse().unwrap());
    let mut verdicts = BTreeMap::<&str, Vec<Verdict>>::new();
    for seed in 0..seeds.max(DEFAULT_SEEDS) {
        let run = Run::simulate(seed);
        let findings = recording::record(&run).findings(&promises);
        for (promise, twin) in &twins {
            let Some(expected) = twin(&run) else { continue };
            let property = promise.split('=').next().unwrap().parse().unwrap();
            let outcome =
                &findings.properties.iter().find(|found| found.property == property).unwrap().outcome;
            if let Some(problem) = contradiction(outcome.verdict(), &expected) {
                panic!("seed {seed}: {promise} gives {outcome:?}, but {problem}\n{run}");
            }
            verdicts.entry(promise).or_default().push(outcome.verdict());
        }
    }
    for promise in promises {
        let count = |verdict| verdicts[promise].iter().filter(|&&seen| seen == verdict).count();
        let counts = [Passed, Violated, Inconclusive].map(|verdict| (verdict, count(verdict)));
        assert!(counts.iter().all(|&(_, count)| count >= MIN_OCCURRENCES), "{promise}: only {counts:?}");
    }
}
