//! A measurement as CSV. Times are in milliseconds, and a cell is empty where there is no figure.

use super::results::{Measurement, Row};
use super::statistics::Distribution;
use crate::model::text::printable;

type Cells = Vec<(String, String)>;

fn cell(name: &str, figure: Option<impl ToString>) -> (String, String) {
    (name.to_owned(), figure.map(|figure| figure.to_string()).unwrap_or_default())
}

fn milliseconds(nanoseconds: f64) -> String {
    format!("{:.3}", nanoseconds / 1e6)
}

fn times(name: &str, times: Option<&Distribution>) -> Cells {
    let mut cells = vec![cell(&format!("{name}_over_limit"), times.map(|times| times.over_limit))];
    for (place, figure) in Distribution::NAMES.into_iter().enumerate() {
        let estimate = times.map(|times| times.estimates()[place]);
        cells.push(cell(
            &format!("{name}_{figure}_ms"),
            estimate.map(|estimate| milliseconds(estimate.value)),
        ));
        if !matches!(figure, "min" | "max") {
            let ends = [("low", estimate.and_then(|it| it.low)), ("high", estimate.and_then(|it| it.high))];
            cells.extend(
                ends.map(|(end, time)| cell(&format!("{name}_{figure}_{end}_ms"), time.map(milliseconds))),
            );
        }
    }
    cells
}

impl Measurement {
    /// A line for each row.
    pub fn rows_csv(&self) -> String {
        self.sheet(|row| {
            let figures = row.figures();
            let median = |of: &Option<Distribution>| of.as_ref().map(|of| of.median.value);
            let rate = figures.needless_per_minute;
            let cells = [
                vec![cell("trials", Some(row.trials.len())), cell("starved_trials", Some(row.starved()))],
                times("leader", figures.leader_ns.as_ref()),
                times("agreed", figures.agreed_ns.as_ref()),
                times("write", figures.write_ns.as_ref()),
                vec![
                    cell("resolution_median_ms", median(&figures.resolution_ns).map(milliseconds)),
                    cell("epochs_burnt_mean", figures.epochs_burnt.map(|burnt| burnt.mean.value)),
                    cell("packets_median", median(&figures.packets)),
                    cell("peak_packets_per_second_median", median(&figures.peak_packets_per_second)),
                    cell("needless_elections", figures.needless_elections),
                    cell("needless_per_minute", rate.map(|rate| rate.value)),
                    cell("needless_per_minute_low", rate.and_then(|rate| rate.low)),
                    cell("needless_per_minute_high", rate.and_then(|rate| rate.high)),
                    cell("leaderless_share", figures.leaderless_share),
                ],
            ];
            vec![cells.concat()]
        })
    }

    /// A line for each trial.
    pub fn trials_csv(&self) -> String {
        self.sheet(|row| {
            let time = |name, time: Option<u64>| cell(name, time.map(|time| milliseconds(time as f64)));
            let lines = row.trials.iter().map(|trial| {
                vec![
                    time("limit_ms", Some(row.limit)),
                    time("leader_ms", trial.leader),
                    time("agreed_ms", trial.agreed),
                    time("write_ms", trial.write),
                    time("resolution_ms", trial.resolution),
                    cell("epochs_burnt", trial.burnt_epochs),
                    cell("packets", row.has_fault.then_some(trial.packets)),
                    cell("peak_packets_per_second", row.has_fault.then_some(trial.peak)),
                    cell("needless_elections", (!row.has_fault).then_some(trial.elections)),
                    time("leaderless_ms", (!row.has_fault).then_some(trial.leaderless)),
                    cell("starved", Some(trial.is_starved)),
                ]
            });
            lines.collect()
        })
    }

    fn sheet(&self, lines_of: impl Fn(&Row) -> Vec<Cells>) -> String {
        let mut writer = csv::Writer::from_writer(Vec::new());
        let lines = self.begun().flat_map(|row| lines_of(row).into_iter().map(move |cells| (row, cells)));
        for (number, (row, cells)) in lines.enumerate() {
            let (names, figures): (Vec<_>, Vec<_>) = cells.into_iter().unzip();
            let heading = (number == 0).then_some((&self.axes, names));
            for (swept, rest) in heading.into_iter().chain([(&row.values, figures)]) {
                writer
                    .write_record(swept.iter().map(|text| inert(text)).chain(rest))
                    .expect("lines are of one length");
            }
        }
        String::from_utf8_lossy(&writer.into_inner().expect("memory takes every write")).into_owned()
    }
}

/// A spreadsheet would run text that begins like a formula, and a terminal would obey control characters.
fn inert(text: &str) -> String {
    let is_formula = text.starts_with(['=', '+', '-', '@', '\t']) && text.parse::<f64>().is_err();
    if is_formula { format!("'{}", printable(text)) } else { printable(text) }
}
