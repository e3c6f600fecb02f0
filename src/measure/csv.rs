//! A measurement as CSV. Times are in milliseconds, and a cell is empty where there is no figure.

use super::results::{Measurement, Row};
use super::statistics::Distribution;
use crate::model::duration::nanoseconds;
use crate::model::text::printable;

/// The column name and the value of each cell in a line.
type Cells = Vec<(String, String)>;

fn cell(name: &str, figure: Option<impl ToString>) -> (String, String) {
    (name.to_owned(), figure.map(|figure| figure.to_string()).unwrap_or_default())
}

fn time_cell(name: &str, nanoseconds: Option<f64>) -> (String, String) {
    cell(name, nanoseconds.map(|time| format!("{:.3}", time / 1e6)))
}

/// The cells for a distribution of times.
fn times(name: &str, times: Option<Distribution>) -> Cells {
    let mut cells = vec![cell(&format!("{name}_over_limit"), times.as_ref().map(|it| it.over_limit))];
    for (index, figure) in Distribution::NAMES.into_iter().enumerate() {
        let estimate = times.as_ref().map(|times| times.estimates()[index]);
        let mut push = |suffix, time| cells.push(time_cell(&format!("{name}_{figure}{suffix}_ms"), time));
        push("", estimate.map(|it| it.value));
        if !matches!(figure, "min" | "max") {
            push("_low", estimate.and_then(|it| it.low));
            push("_high", estimate.and_then(|it| it.high));
        }
    }
    cells
}

impl Measurement {
    /// A line for each row.
    pub fn rows_csv(&self) -> String {
        self.to_csv(|row| {
            let (figures, median) = (row.figures(), |of: Option<Distribution>| of.map(|of| of.median.value));
            let rate = figures.needless_per_minute;
            let mut cells = vec![cell("trials", Some(row.trials.len()))];
            cells.push(cell("starved_trials", Some(row.starved())));
            cells.extend(times("leader", figures.leader_ns));
            cells.extend(times("agreed", figures.agreed_ns));
            cells.extend(times("write", figures.write_ns));
            cells.extend([
                time_cell("resolution_median_ms", median(figures.resolution_ns)),
                cell("epochs_burnt_mean", figures.epochs_burnt.map(|burnt| burnt.mean.value)),
                cell("packets_median", median(figures.packets)),
                cell("peak_packets_per_second_median", median(figures.peak_packets_per_second)),
                cell("needless_elections", figures.needless_elections),
                cell("needless_per_minute", rate.map(|rate| rate.value)),
                cell("needless_per_minute_low", rate.and_then(|rate| rate.low)),
                cell("needless_per_minute_high", rate.and_then(|rate| rate.high)),
                cell("leaderless_share", figures.leaderless_share),
            ]);
            vec![cells]
        })
    }

    /// A line for each trial.
    pub fn trials_csv(&self) -> String {
        self.to_csv(|row| {
            let time = |name, time: Option<u64>| time_cell(name, time.map(|time| time as f64));
            let lines = row.trials.iter().map(|trial| {
                vec![
                    time("limit_ms", Some(nanoseconds(row.spec.limit))),
                    time("leader_ms", trial.leader),
                    time("agreed_ms", trial.agreed),
                    time("write_ms", trial.write),
                    time("resolution_ms", trial.resolution),
                    cell("epochs_burnt", trial.burnt_epochs),
                    cell("packets", row.has_fault().then_some(trial.packets)),
                    cell("peak_packets_per_second", row.has_fault().then_some(trial.peak)),
                    cell("needless_elections", (!row.has_fault()).then_some(trial.elections)),
                    time("leaderless_ms", (!row.has_fault()).then_some(trial.leaderless)),
                    cell("starved", Some(trial.is_starved)),
                ]
            });
            lines.collect()
        })
    }

    fn to_csv(&self, lines_of: impl Fn(&Row) -> Vec<Cells>) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let lines = self.begun().flat_map(|row| lines_of(row).into_iter().map(move |cells| (row, cells)));
        for (number, (row, cells)) in lines.enumerate() {
            let (names, figures): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
            let heading = (number == 0).then_some((&self.axes, names));
            for (swept, rest) in heading.into_iter().chain([(&row.values, figures)]) {
                let record = swept.iter().map(|text| escape(text)).chain(rest);
                writer.write_record(record).expect("all lines have the same length");
            }
        }
        String::from_utf8_lossy(&writer.into_inner().expect("a write to memory cannot fail")).into_owned()
    }
}

/// A spreadsheet would run text that begins like a formula, and a terminal would obey control characters.
fn escape(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t']) && text.parse::<f64>().is_err();
    if is_formula { format!("'{}", printable(text)) } else { printable(text) }
}
