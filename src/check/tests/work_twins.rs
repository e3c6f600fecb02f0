//! Compares the checks of the work with naive twins, on seeded runs of three workers and their store.
//!
//! A run is a table of what each node truly does in each tick, and the twins count its cells. The checks see only the
//! history, in which each line arrives a little late. Faults fall between the lines, and no bound is a whole number
//! of ticks, so the verdicts must agree exactly.

use std::collections::{BTreeMap, BTreeSet};

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use super::liveness::{NODES, change};
use super::script::Script;
use super::work::{finish, report, started_with_store};
use crate::check::Verdict::{self, Inconclusive, Passed, Violated};

const SEEDS: u64 = 1000;
const TICK_MS: u64 = 100;
const FAILOVER_TICKS: usize = 3;

/// Faults come only before `CALM`, so that undone keys can be judged.
const CALM: usize = 40;
const TICKS: usize = 60;
const STOP_TICKS: usize = 2;
const RESUME_TICKS: usize = 7;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum State {
    #[default]
    Healthy,
    Paused,
    Down,
    CutOff,
}

#[derive(Clone, Debug)]
struct Job {
    node: usize,
    key: usize,
    /// It is at work in `ticks`, and reports its end in the last of them.
    ticks: Vec<usize>,
    /// `None` if a crash ended it.
    end: Option<&'static str>,
}

#[derive(Debug)]
struct Run {
    states: Vec<[State; 3]>,
    leaders: Vec<usize>,
    jobs: Vec<Job>,
}

impl Run {
    /// The lead passes on a while after a fault hits the leader. The seed decides how careless the old leader is.
    fn simulate(seed: u64) -> Self {
        let mut random = ChaCha8Rng::seed_from_u64(seed);
        let (lingers, takeover) = (random.random_range(0..7), random.random_range(2..9));
        let (repeats, drops) = (random.random_bool(0.3), random.random_bool(0.4));
        let (fences, deposes) = (random.random_bool(0.3), random.random_bool(0.9));
        let (mut states, mut leaders) = (vec![[State::Healthy; 3]; TICKS], vec![0; TICKS]);
        let mut works = [[true, false, false]; TICKS];
        for began in [random.random_range(4..8), random.random_range(23..27)] {
            let (old, length) = (leaders[began], random.random_range(10..13));
            let node = if deposes { old } else { 2 };
            let state = [State::Paused, State::Down, State::CutOff, State::CutOff][random.random_range(0..4)];
            (began..began + length).for_each(|tick| states[tick][node] = state);
            for tick in (began..TICKS).filter(|_| deposes) {
                let is_over = tick >= began + takeover;
                leaders[tick] = if is_over { (old + 1) % 3 } else { old };
                works[tick] = [0, 1, 2].map(|node| {
                    if node == old { tick < began + lingers } else { is_over && node == leaders[tick] }
                });
            }
        }
        let (mut jobs, mut open, mut undone, mut keys) = (Vec::new(), [None, None, None], Vec::new(), 0);
        for tick in 1..TICKS {
            for (node, open) in open.iter_mut().enumerate() {
                let state = states[tick][node];
                if open.is_none()
                    && works[tick][node]
                    && tick < TICKS - 1
                    && matches!(state, State::Healthy | State::CutOff)
                {
                    let key = undone.pop().unwrap_or_else(|| {
                        keys += usize::from(!repeats || random.random_bool(0.95));
                        keys
                    });
                    *open = Some(Job { node, key, ticks: Vec::new(), end: None });
                }
                let Some(job): Option<&mut Job> = open.as_mut() else { continue };
                job.ticks.extend((state != State::Down).then_some(tick));
                if job.ticks.len() >= 2 && matches!(state, State::Healthy | State::CutOff) {
                    job.end = Some(if fences && (leaders[tick] != node || state == State::CutOff) {
                        "aborts"
                    } else {
                        "ends"
                    });
                }
                if job.end.is_some() || state == State::Down {
                    undone.extend((job.end != Some("ends") && !drops).then_some(job.key));
                    jobs.extend(open.take());
                }
            }
        }
        Self { states, leaders, jobs }
    }

    fn done(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| job.end == Some("ends"))
    }

    fn has_two_workers(&self) -> bool {
        BTreeSet::from_iter(self.done().map(|job| job.node)).len() > 1
    }

    fn record(&self, seed: u64) -> Script {
        let (mut script, mut random) = (started_with_store(true), ChaCha8Rng::seed_from_u64(seed));
        for tick in 1..TICKS {
            let time = tick as u64 * TICK_MS;
            for (node, name) in NODES.into_iter().enumerate() {
                let (before, now, nodes) =
                    (self.states[tick - 1][node], self.states[tick][node], json!({"nodes": [name]}));
                let cut = json!({"nodes": [name], "links": {name: ["store1"], "store1": [name]}});
                let (f, value) = match (before, now) {
                    _ if before == now => ("", nodes),
                    (_, State::Paused) => ("pause", nodes),
                    (_, State::Down) => ("crash", nodes),
                    (_, State::CutOff) => ("partition", cut),
                    (State::Paused, _) => ("resume", nodes),
                    (State::Down, _) => ("restart", nodes),
                    _ => ("heal", json!({"nodes": [name], "links": {}})),
                };
                if !f.is_empty() {
                    change(&mut script, time..time + 1, f, value);
                }
                if matches!(now, State::Healthy | State::CutOff) {
                    let leads = self.leaders[tick] == node && now == State::Healthy;
                    script.probe((time + 80, time + 81), name, leads, None);
                }
            }
        }
        for Job { node, key, ticks, end } in &self.jobs {
            let events = [(ticks[0], 10, Some("begins")), (ticks[ticks.len() - 1], 70, *end)];
            for (tick, offset, event) in events {
                let printed = tick as u64 * TICK_MS + offset;
                let during = (printed - random.random_range(0..5), printed + random.random_range(0..5));
                event
                    .into_iter()
                    .for_each(|event| report(&mut script, during, NODES[*node], event, &key.to_string()));
            }
        }
        finish(script, TICKS as u64 * TICK_MS)
    }
}

fn verdict(is_violated: bool, has_evidence: bool) -> Verdict {
    match (is_violated, has_evidence) {
        (true, _) => Violated,
        (false, true) => Passed,
        (false, false) => Inconclusive,
    }
}

fn no_overlapping_work(run: &Run, excuses_pauses: bool) -> Verdict {
    let is_excused = |job: &&Job| {
        let ticks = job.ticks[0].saturating_sub(FAILOVER_TICKS)..=job.ticks[job.ticks.len() - 1];
        excuses_pauses && ticks.into_iter().any(|tick| run.states[tick][job.node] == State::Paused)
    };
    let workers = |tick| run.done().filter(|job| !is_excused(job) && job.ticks.contains(&tick)).count();
    verdict((0..TICKS).any(|tick| workers(tick) > 1), run.has_two_workers())
}

fn work_runs_once(run: &Run, is_exact: bool) -> Verdict {
    let times_done = |key| run.done().filter(|job| job.key == key).count();
    let is_wrong =
        |job: &Job| times_done(job.key) > 1 || (is_exact && times_done(job.key) == 0 && job.ticks[0] < CALM);
    verdict(run.jobs.iter().any(is_wrong), run.has_two_workers())
}

fn stops_within(run: &Run) -> Verdict {
    let is_overdue = |node: usize, tick: usize| {
        tick >= STOP_TICKS && (tick - STOP_TICKS..=tick).all(|tick| run.states[tick][node] == State::CutOff)
    };
    let is_tested = (1..TICKS).any(|tick| run.states[tick][run.leaders[tick - 1]] == State::CutOff);
    verdict(run.done().any(|job| job.ticks.iter().any(|&tick| is_overdue(job.node, tick))), is_tested)
}

fn writes_resume_within(run: &Run) -> Verdict {
    let ends = Vec::from_iter(BTreeSet::from_iter(run.done().map(|job| job.ticks[job.ticks.len() - 1])));
    verdict(ends.windows(2).any(|pair| pair[1] - pair[0] > RESUME_TICKS), true)
}

#[test]
fn each_check_of_the_work_agrees_with_its_twin() {
    let bound = |ticks: usize| format!("{}ms", ticks as u64 * TICK_MS + 40);
    let mut verdicts = BTreeMap::<String, Vec<Verdict>>::new();
    for seed in 0..SEEDS {
        let run = Run::simulate(seed);
        let script = run.record(seed);
        let plain = [
            ("no-overlapping-work".to_owned(), no_overlapping_work(&run, false)),
            ("work-runs-once".to_owned(), work_runs_once(&run, false)),
            (format!("stops-within={}", bound(STOP_TICKS)), stops_within(&run)),
            (format!("writes-resume-within={}", bound(RESUME_TICKS)), writes_resume_within(&run)),
        ];
        let with_terms = [
            ("no-overlapping-work=unless-paused".to_owned(), no_overlapping_work(&run, true)),
            ("work-runs-once=exactly".to_owned(), work_runs_once(&run, true)),
        ];
        for expected in [&plain[..], &with_terms] {
            let promises = expected.iter().map(|(promise, _)| promise.as_str()).chain(["recovers=1s"]);
            let findings = script.findings(&Vec::from_iter(promises));
            for (promise, expected) in expected {
                let name = promise.split('=').next().unwrap();
                let outcome =
                    &findings.properties.iter().find(|it| it.property.name() == name).unwrap().outcome;
                assert_eq!(
                    outcome.verdict(),
                    *expected,
                    "seed {seed}: {promise} gives {outcome:?}\n{:?}",
                    run.jobs
                );
                verdicts.entry(promise.clone()).or_default().push(*expected);
            }
        }
    }
    for (promise, verdicts) in verdicts {
        let counts =
            [Passed, Violated].map(|verdict| verdicts.iter().filter(|seen| **seen == verdict).count());
        assert!(counts.iter().all(|count| *count >= 50), "{promise} tests too little: {counts:?}");
    }
}
