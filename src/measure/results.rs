//! The results of a measurement: its rows, their trials, and the statistics of those.

use std::collections::HashSet;
use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

use super::statistics::{Distribution, Estimate};
use crate::check::Trial;
use crate::launcher::TestConfig;
use crate::model::duration::nanoseconds;
use crate::model::text::counted;
use crate::nemesis::{TrialFault, TrialSpec};

pub const FILE: &str = "measure.json";

pub struct Measurement {
    pub command: Vec<String>,
    pub seed: u64,
    pub trials_per_row: usize,
    /// The names of the swept axes, with the one that changes most slowly first.
    pub axes: Vec<String>,
    pub rows: Vec<Row>,
    pub is_interrupted: bool,
}

/// One combination of the swept values, and its results.
pub struct Row {
    /// Its value on each axis.
    pub values: Vec<String>,
    pub config: TestConfig,
    pub spec: TrialSpec,
    pub trials: Vec<Trial>,
    /// Why clusters ended early, and why a fault may have had no effect.
    pub problems: Vec<String>,
    /// A promise that was violated, and the first run that proves it.
    pub violation: Option<(&'static str, PathBuf)>,
}

/// A row's figures. Times are in nanoseconds.
#[derive(Default, Serialize)]
pub struct Figures {
    pub leader_ns: Option<Distribution>,
    pub agreed_ns: Option<Distribution>,
    pub write_ns: Option<Distribution>,
    pub resolution_ns: Option<Distribution>,
    pub epochs_burnt: Option<Distribution>,
    pub packets: Option<Distribution>,
    pub peak_packets_per_second: Option<Distribution>,
    pub watched_ns: Option<u64>,
    pub needless_elections: Option<usize>,
    pub needless_per_minute: Option<Estimate>,
    pub leaderless_share: Option<f64>,
}

impl Row {
    pub fn has_fault(&self) -> bool {
        self.spec.fault != TrialFault::None
    }

    pub fn figures(&self) -> Figures {
        let limit = nanoseconds(self.spec.limit);
        let times = |time: fn(&Trial) -> Option<u64>| {
            Distribution::of(self.trials.iter().map(|trial| Some(time(trial)? as f64)), limit as f64)
        };
        // A count is only a lower bound if the event that ends it did not come within the limit.
        let counts = |count: fn(&Trial) -> Option<u64>, end: fn(&Trial) -> Option<u64>| {
            let bound = |trial| Some((count(trial)? as f64, self.has_fault() && end(trial).is_none()));
            Distribution::of_bounds(self.trials.iter().filter_map(bound))
        };
        let epochs_burnt = counts(|trial| Some(trial.burnt_epochs? as u64), |trial| trial.leader);
        if self.has_fault() {
            return Figures {
                leader_ns: times(|trial| trial.leader),
                agreed_ns: times(|trial| trial.agreed),
                write_ns: times(|trial| trial.write).filter(|_| self.config.workload.has_writes()),
                resolution_ns: counts(|trial| trial.resolution, |trial| trial.leader),
                epochs_burnt,
                packets: counts(|trial| Some(trial.packets), |trial| trial.agreed),
                peak_packets_per_second: counts(|trial| Some(trial.peak), |trial| trial.agreed),
                ..Figures::default()
            };
        }
        let watched_ns = Some(limit * self.trials.len() as u64).filter(|watched| *watched > 0);
        let count = self.trials.iter().map(|trial| trial.elections).sum();
        let leaderless: u64 = self.trials.iter().map(|trial| trial.leaderless.min(limit)).sum();
        Figures {
            epochs_burnt,
            watched_ns,
            needless_elections: watched_ns.map(|_| count),
            needless_per_minute: watched_ns.map(|watched| Estimate::rate(count, watched as f64 / 60e9)),
            leaderless_share: watched_ns.map(|watched| leaderless as f64 / watched as f64),
            ..Figures::default()
        }
    }

    pub fn starved(&self) -> usize {
        self.trials.iter().filter(|trial| trial.is_starved).count()
    }

    /// The caveats that a reader of the row's figures must know.
    fn notes(&self, wanted: usize) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some((promise, run)) = &self.violation {
            notes.push(format!("VIOLATED: {promise}; see {}", run.display()));
        }
        if self.trials.len() < wanted {
            notes.push(format!("only {} of {} were held", self.trials.len(), counted(wanted, "trial")));
        }
        if self.starved() > 0 {
            let trials = counted(self.starved(), "trial");
            let advice = "lower --jobs, or use a less busy machine";
            notes.push(format!("the harness fell behind in {trials}; {advice}"));
        }
        let mut problems = Vec::from_iter(&self.problems);
        problems.sort();
        let kinds = problems.chunk_by(|a, b| a == b);
        notes.extend(kinds.map(|same| format!("on {}, {}", counted(same.len(), "cluster"), same[0])));
        notes
    }
}

impl Measurement {
    /// The titles of the workloads that are measured.
    pub fn title(&self) -> String {
        let mut seen = HashSet::new();
        let titles = self.rows.iter().map(|row| row.config.title());
        Vec::from_iter(titles.filter(|title| seen.insert(title.clone()))).join(", ")
    }

    /// The rows that have a trial or a problem.
    pub fn begun(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| !row.trials.is_empty() || !row.problems.is_empty())
    }

    /// A row's label, such as `nodes=3 delay=5ms`.
    pub fn label(&self, row: &Row) -> String {
        let pairs = self.axes.iter().zip(&row.values).map(|(axis, value)| format!("{axis}={value}"));
        if self.axes.is_empty() { self.title() } else { Vec::from_iter(pairs).join(" ") }
    }

    pub fn notes(&self) -> Vec<String> {
        let mut notes = Vec::new();
        for row in self.begun() {
            let label = self.label(row);
            notes.extend(row.notes(self.trials_per_row).iter().map(|note| format!("{label}: {note}")));
        }
        let left = self.rows.len() - self.begun().count();
        notes.extend((left > 0).then(|| format!("{left} of {} not begun", counted(self.rows.len(), "row"))));
        notes
    }

    pub fn json(&self) -> Value {
        let rows = self.begun().map(|row @ Row { config, spec, .. }| {
            let mut figures = json!(row.figures());
            figures.as_object_mut().into_iter().for_each(|all| all.retain(|_, figure| !figure.is_null()));
            json!({
                "swept": Value::from_iter(self.axes.iter().cloned().zip(row.values.iter().cloned())),
                "setting": {
                    "workload": config.options.source.name,
                    "variant": config.options.choices.variant,
                    "runtime": config.runtime.name(),
                    "nodes": config.size(),
                    "params": config.workload.params,
                    "fault": spec.fault,
                    "limit_ns": nanoseconds(spec.limit),
                    "delay_ns": nanoseconds(spec.delay),
                    "jitter_ns": nanoseconds(spec.jitter),
                    "loss": spec.loss,
                    "sync_ns": nanoseconds(spec.sync),
                    "idle": spec.is_idle,
                },
                "trials": row.trials.len(),
                "starved_trials": row.starved(),
                "figures": figures,
                "violated": row.violation.as_ref().map(|(promise, _)| promise),
                "notes": row.notes(self.trials_per_row),
            })
        });
        json!({
            "format": 1,
            "version": env!("CARGO_PKG_VERSION"),
            "command": self.command,
            "seed": self.seed,
            "trials": self.trials_per_row,
            "interrupted": self.is_interrupted,
            "rows": Vec::from_iter(rows),
        })
    }
}
