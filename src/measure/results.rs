//! The account of a measurement: its rows, their trials, and the figures that those come to.

use std::path::PathBuf;

use serde::Serialize;
use serde_json::{Value, json};

use super::statistics::{Distribution, Estimate};
use crate::check::Trial;
use crate::model::text::counted;

pub const FILE: &str = "measure.json";

pub struct Measurement {
    pub title: String,
    pub command: Vec<String>,
    pub seed: u64,
    /// How many trials each row should have.
    pub wanted: usize,
    /// What is swept, the slowest to change first.
    pub axes: Vec<String>,
    pub rows: Vec<Row>,
    pub is_interrupted: bool,
}

/// One setting, and what came of it.
#[derive(Default)]
pub struct Row {
    /// Its value on each axis.
    pub values: Vec<String>,
    /// The whole setting, as `measure.json` gives it.
    pub setting: Value,
    pub has_fault: bool,
    pub has_writes: bool,
    /// In nanoseconds.
    pub limit: u64,
    pub trials: Vec<Trial>,
    /// Why each cluster that ended before its time did, and why a condition may have had no effect.
    pub troubles: Vec<String>,
    /// A promise that was broken, and the first run that proves it.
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
    pub fn figures(&self) -> Figures {
        let times = |time: fn(&Trial) -> Option<u64>| {
            Distribution::of(self.trials.iter().map(|trial| Some(time(trial)? as f64)), self.limit as f64)
        };
        // A count is cut short where the event that ends it did not come within the limit.
        let counts = |count: fn(&Trial) -> Option<u64>, end: fn(&Trial) -> Option<u64>| {
            let bound = |trial| Some((count(trial)? as f64, self.has_fault && end(trial).is_none()));
            Distribution::of_bounds(self.trials.iter().filter_map(bound))
        };
        let epochs_burnt = counts(|trial| Some(trial.burnt_epochs? as u64), |trial| trial.leader);
        if self.has_fault {
            return Figures {
                leader_ns: times(|trial| trial.leader),
                agreed_ns: times(|trial| trial.agreed),
                write_ns: times(|trial| trial.write).filter(|_| self.has_writes),
                resolution_ns: counts(|trial| trial.resolution, |trial| trial.leader),
                epochs_burnt,
                packets: counts(|trial| Some(trial.packets), |trial| trial.agreed),
                peak_packets_per_second: counts(|trial| Some(trial.peak), |trial| trial.agreed),
                ..Figures::default()
            };
        }
        let watched_ns = Some(self.limit * self.trials.len() as u64).filter(|watched| *watched > 0);
        let count = self.trials.iter().map(|trial| trial.elections).sum();
        let leaderless: u64 = self.trials.iter().map(|trial| trial.leaderless.min(self.limit)).sum();
        Figures {
            epochs_burnt,
            watched_ns,
            needless_elections: watched_ns.map(|_| count),
            needless_per_minute: watched_ns.map(|watched| Estimate::rate(count, watched as f64 / 60e9)),
            leaderless_share: watched_ns.map(|watched| leaderless as f64 / watched as f64),
            ..Figures::default()
        }
    }

    pub(super) fn starved(&self) -> usize {
        self.trials.iter().filter(|trial| trial.is_starved).count()
    }

    /// What a reader of its figures must know.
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
            notes.push(format!(
                "the harness fell behind in {trials}; lower --jobs, or use a less busy machine"
            ));
        }
        let mut troubles = Vec::from_iter(&self.troubles);
        troubles.sort();
        let kinds = troubles.chunk_by(|a, b| a == b);
        notes.extend(kinds.map(|same| format!("on {}, {}", counted(same.len(), "cluster"), same[0])));
        notes
    }
}

impl Measurement {
    /// The rows that have been begun.
    pub fn begun(&self) -> impl Iterator<Item = &Row> {
        self.rows.iter().filter(|row| !row.trials.is_empty() || !row.troubles.is_empty())
    }

    /// The values of a row on some of the axes: `nodes=3 delay=5ms`.
    fn label(&self, row: &Row, axes: impl IntoIterator<Item = usize>) -> String {
        Vec::from_iter(axes.into_iter().map(|axis| format!("{}={}", self.axes[axis], row.values[axis])))
            .join(" ")
    }

    pub fn name(&self, row: &Row) -> String {
        if self.axes.is_empty() { self.title.clone() } else { self.label(row, 0..self.axes.len()) }
    }

    pub fn notes(&self) -> Vec<String> {
        let of_row = |row| {
            Vec::from_iter(
                Row::notes(row, self.wanted).iter().map(|note| format!("{}: {note}", self.name(row))),
            )
        };
        let left = self.rows.len() - self.begun().count();
        let cut_short =
            (left > 0).then(|| format!("{} of {} not begun", left, counted(self.rows.len(), "row")));
        self.begun().flat_map(of_row).chain(cut_short).collect()
    }

    pub fn json(&self) -> Value {
        let rows = self.begun().map(|row| {
            let mut figures = json!(row.figures());
            figures.as_object_mut().into_iter().for_each(|all| all.retain(|_, figure| !figure.is_null()));
            json!({
                "swept": Value::from_iter(self.axes.iter().cloned().zip(row.values.iter().cloned())),
                "setting": row.setting,
                "trials": row.trials.len(),
                "starved_trials": row.starved(),
                "figures": figures,
                "violated": row.violation.as_ref().map(|(promise, _)| promise),
                "notes": row.notes(self.wanted),
            })
        });
        json!({
            "format": 1,
            "version": env!("CARGO_PKG_VERSION"),
            "command": self.command,
            "seed": self.seed,
            "trials": self.wanted,
            "interrupted": self.is_interrupted,
            "rows": Vec::from_iter(rows),
        })
    }
}
