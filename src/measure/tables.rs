//! A measurement as tables, in a summary for the terminal and in an HTML page.

use base64::prelude::{BASE64_STANDARD, Engine};
use console::{Alignment, measure_text_width, pad_str, style};
use minijinja::value::Serde;
use serde::Serialize;
use serde_json::json;

use super::plots::Plot;
use super::results::{Figures, Measurement};
use super::statistics::{Distribution, Estimate};
use crate::model::duration::format_length;
use crate::model::text::{printable, shell_command};
use crate::report::render;

const MILLISECOND: f64 = 1e6;

const LEGEND: &str = "In brackets is the 95% confidence interval, with ? for an end that the trials do not bound. \
                      A figure with > was cut short by the limit.";

/// The time to agreement gets a table if its median or mean exceeds that of the first claim by more than this factor.
const LAG_FACTOR: f64 = 1.05;

#[derive(Serialize)]
struct Table {
    title: &'static str,
    /// The heading comes first.
    lines: Vec<Vec<String>>,
}

/// Formats a number with about three significant digits.
fn number(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|&bound| value < bound && value.fract() != 0.0).count();
    format!("{value:.decimals$}")
}

/// Formats an estimate as `143 [139, 150]`, or as `>5000` if it is only a lower bound.
fn cell(estimate: Estimate, unit: f64) -> String {
    let end = |end: Option<f64>| end.map_or("?".to_owned(), |end| number(end / unit));
    match (number(estimate.value / unit), estimate) {
        (value, Estimate { at_least: true, .. }) => format!(">{value}"),
        (value, Estimate { low: None, high: None, .. }) => value,
        (value, Estimate { low, high, .. }) => format!("{value} [{}, {}]", end(low), end(high)),
    }
}

fn time_cells(times: &Option<Distribution>) -> Option<Vec<String>> {
    let estimates = times.as_ref()?.estimates().map(|estimate| cell(estimate, MILLISECOND));
    Some([times.as_ref()?.over_limit.to_string()].into_iter().chain(estimates).collect())
}

fn epochs_burnt(figures: &Figures) -> String {
    figures.epochs_burnt.as_ref().map_or("-".to_owned(), |burnt| cell(burnt.mean, 1.0))
}

fn cost_cells(figures: &Figures) -> Option<Vec<String>> {
    let resolution = figures.resolution_ns.as_ref().map_or("-".to_owned(), |width| {
        let [median, max] = [width.median, width.max].map(|width| format_length(width.value as u64));
        format!("{median}, at most {max}")
    });
    let (packets, peak) = (figures.packets.as_ref()?, figures.peak_packets_per_second.as_ref()?);
    Some(vec![epochs_burnt(figures), cell(packets.median, 1.0), cell(peak.median, 1.0), resolution])
}

fn needless_cells(figures: &Figures) -> Option<Vec<String>> {
    let (watched, count) = (format_length(figures.watched_ns?), figures.needless_elections?.to_string());
    let leaderless = format!("{}%", number(figures.leaderless_share? * 100.0));
    Some(vec![watched, count, cell(figures.needless_per_minute?, 1.0), leaderless, epochs_burnt(figures)])
}

fn agreement_lags(figures: &Figures) -> bool {
    let (Some(agreed), Some(first)) = (&figures.agreed_ns, &figures.leader_ns) else { return false };
    agreed.median.value > first.median.value * LAG_FACTOR
        || agreed.mean.value > first.mean.value * LAG_FACTOR
        || agreed.over_limit > first.over_limit
}

impl Measurement {
    fn tables(&self) -> Vec<Table> {
        let rows = Vec::from_iter(self.begun().map(|row| (row, row.figures())));
        let mut tables = Vec::new();
        let mut add = |title, columns: &[&str], cells: fn(&Figures) -> Option<Vec<String>>| {
            let heading = self.axes.iter().map(String::as_str).chain(["trials"]).chain(columns.to_vec());
            let mut lines = vec![heading.map(str::to_owned).collect()];
            lines.extend(rows.iter().filter_map(|(row, figures)| {
                Some([row.values.clone(), vec![row.trials.len().to_string()], cells(figures)?].concat())
            }));
            tables.extend((lines.len() > 1).then_some(Table { title, lines }));
        };
        let columns = [&["over limit"][..], &Distribution::NAMES].concat();
        add("Time to a new leader, in ms", &columns, |figures| time_cells(&figures.leader_ns));
        if rows.iter().any(|(_, figures)| agreement_lags(figures)) {
            add("Time to one leader alone, in ms", &columns, |figures| time_cells(&figures.agreed_ns));
        }
        add("Time to the first write, in ms", &columns, |figures| time_cells(&figures.write_ns));
        let columns = ["mean epochs burnt", "median packets", "median peak a second", "probe's resolution"];
        add("Each election", &columns, cost_cells);
        let columns = ["watched", "elections", "a minute", "without a leader", "mean epochs burnt a trial"];
        add("Needless elections", &columns, needless_cells);
        tables
    }

    pub fn summary(&self) -> String {
        let mut text = String::new();
        for Table { title, mut lines } in self.tables() {
            lines.iter_mut().flatten().for_each(|cell| *cell = printable(cell));
            let width = |column: usize| lines.iter().map(|line| measure_text_width(&line[column])).max();
            let widths = Vec::from_iter((0..lines[0].len()).filter_map(width));
            text += &format!("{}\n", style(title).bold());
            for line in &lines {
                let cells =
                    line.iter().zip(&widths).map(|(cell, &n)| pad_str(cell, n, Alignment::Left, None));
                text += &format!("  {}\n", Vec::from_iter(cells).join("  ").trim_end());
            }
            text += "\n";
        }
        if !text.is_empty() {
            text += &format!("{LEGEND}\n");
        }
        text + &String::from_iter(self.notes().iter().map(|note| printable(note) + "\n"))
    }

    pub fn page(&self, plots: &[Plot]) -> String {
        let plots =
            plots.iter().map(|it| json!({"title": it.title, "base64": BASE64_STANDARD.encode(&it.svg)}));
        let context = minijinja::context! {
            title => self.title(),
            command => shell_command(&self.command),
            notes => Serde(self.notes()),
            tables => Serde(self.tables()),
            legend => LEGEND,
            plots => Serde(Vec::from_iter(plots)),
        };
        render("measurement.html", context)
    }
}
