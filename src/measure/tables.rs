//! A measurement as tables, for the terminal and the page.

use console::{Alignment, measure_text_width, pad_str, style};
use serde::Serialize;

use super::results::{Figures, Measurement};
use super::statistics::{Distribution, Estimate};
use crate::model::duration::length;
use crate::model::text::printable;

const MILLISECOND: f64 = 1e6;

/// Agreement gets a table where its median or its mean is later than the first claim's by more than this factor.
const LATER: f64 = 1.05;

#[derive(Serialize)]
pub struct Table {
    title: &'static str,
    /// The heading comes first.
    lines: Vec<Vec<String>>,
}

/// With three digits or so.
fn number(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|&bound| value < bound && value.fract() != 0.0).count();
    format!("{value:.decimals$}")
}

/// `143 [139, 150]`, or for one that the limit cut short, `>5000`.
fn cell(estimate: Estimate, unit: f64) -> String {
    let end = |end: Option<f64>| end.map_or("?".to_owned(), |end| number(end / unit));
    match (number(estimate.value / unit), estimate) {
        (value, Estimate { at_least: true, .. }) => format!(">{value}"),
        (value, Estimate { low: None, high: None, .. }) => value,
        (value, Estimate { low, high, .. }) => format!("{value} [{}, {}]", end(low), end(high)),
    }
}

fn times(times: Option<&Distribution>) -> Option<Vec<String>> {
    let (over, estimates) = (times?.over_limit.to_string(), times?.estimates());
    Some([over].into_iter().chain(estimates.map(|estimate| cell(estimate, MILLISECOND))).collect())
}

fn burnt(figures: &Figures) -> String {
    figures.epochs_burnt.as_ref().map_or("-".to_owned(), |burnt| cell(burnt.mean, 1.0))
}

impl Measurement {
    pub fn tables(&self) -> Vec<Table> {
        let rows = Vec::from_iter(self.begun().map(|row| (row, row.figures())));
        let table = |title, heading: &[&str], cells: &dyn Fn(&Figures) -> Option<Vec<String>>| {
            let heading =
                self.axes.iter().map(String::as_str).chain(["trials"]).chain(heading.iter().copied());
            let lines = rows.iter().filter_map(|(row, figures)| {
                Some([row.values.clone(), vec![row.trials.len().to_string()], cells(figures)?].concat())
            });
            let lines = Vec::from_iter([heading.map(Into::into).collect()].into_iter().chain(lines));
            (lines.len() > 1).then_some(Table { title, lines })
        };
        let heading = [&["over limit"][..], &Distribution::NAMES].concat();
        let lags = rows.iter().any(|(_, figures)| {
            let both = figures.agreed_ns.as_ref().zip(figures.leader_ns.as_ref());
            both.is_some_and(|(agreed, first)| {
                let pairs = [(agreed.median, first.median), (agreed.mean, first.mean)];
                pairs.iter().any(|(agreed, first)| agreed.value > first.value * LATER)
                    || agreed.over_limit > first.over_limit
            })
        });
        let cost = |figures: &Figures| {
            let resolution = figures.resolution_ns.as_ref().map_or("-".to_owned(), |width| {
                format!("{}, at most {}", length(width.median.value as u64), length(width.max.value as u64))
            });
            let (packets, peak) = (figures.packets.as_ref()?, figures.peak_packets_per_second.as_ref()?);
            Some(vec![burnt(figures), cell(packets.median, 1.0), cell(peak.median, 1.0), resolution])
        };
        let needless = |figures: &Figures| {
            let (watched, count) = (length(figures.watched_ns?), figures.needless_elections?.to_string());
            let leaderless = format!("{}%", number(figures.leaderless_share? * 100.0));
            Some(vec![watched, count, cell(figures.needless_per_minute?, 1.0), leaderless, burnt(figures)])
        };
        let tables = [
            table("Time to a new leader, in ms", &heading, &|figures| times(figures.leader_ns.as_ref())),
            table("Time to one leader alone, in ms", &heading, &|figures| times(figures.agreed_ns.as_ref()))
                .filter(|_| lags),
            table("Time to the first write, in ms", &heading, &|figures| times(figures.write_ns.as_ref())),
            table(
                "Each election",
                &["mean epochs burnt", "median packets", "median peak a second", "probe's resolution"],
                &cost,
            ),
            table(
                "Needless elections",
                &["watched", "elections", "a minute", "without a leader", "mean epochs burnt a trial"],
                &needless,
            ),
        ];
        tables.into_iter().flatten().collect()
    }

    pub fn summary(&self) -> String {
        let mut text = String::new();
        for Table { title, lines } in self.tables() {
            let lines = Vec::from_iter(
                lines.iter().map(|line| Vec::from_iter(line.iter().map(|cell| printable(cell)))),
            );
            let width =
                |column: usize| lines.iter().map(|line| measure_text_width(&line[column])).max().unwrap_or(0);
            let widths = Vec::from_iter((0..lines[0].len()).map(width));
            text += &format!("{}\n", style(title).bold());
            for line in &lines {
                let cells = line
                    .iter()
                    .zip(&widths)
                    .map(|(cell, width)| pad_str(cell, *width, Alignment::Left, None));
                text += &format!("  {}\n", Vec::from_iter(cells).join("  ").trim_end());
            }
            text += "\n";
        }
        if !text.is_empty() {
            text += &format!("{}\n", Self::LEGEND);
        }
        text + &String::from_iter(self.notes().iter().map(|note| printable(note) + "\n"))
    }

    pub const LEGEND: &str = "In brackets is the 95% confidence interval, with ? for an end that the trials do not bound. \
                              A figure with > was cut short by the limit.";
}
