//! A measurement as plots: each row's distribution, and each figure along the last axis of the sweep.

use std::error::Error;

use plotters::coord::Shift;
use plotters::prelude::*;

use super::results::{Figures, Measurement};
use super::statistics::{Distribution, Estimate};
use crate::model::text::{excerpt, printable};

const WIDTH: u32 = 940;
const CHART_WIDTH: u32 = 640;
const HEIGHT: u32 = 380;
const LEGEND_LINE: u32 = 20;
const FONT: (&str, u32) = ("sans-serif", 16);

/// Paul Tol's muted scheme, and black.
const COLOURS: [u32; 10] =
    [0x332288, 0xcc6677, 0x117733, 0x88ccee, 0x882255, 0x999933, 0x44aa99, 0xaa4499, 0xddcc77, 0];

pub struct Plot {
    pub file: &'static str,
    pub title: &'static str,
    pub svg: String,
}

/// An axis that is logarithmic where its values lie far apart.
#[derive(Clone, Copy)]
struct Scale {
    is_logarithmic: bool,
    min: f64,
    max: f64,
}

impl Scale {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let (min, max) = values.fold((f64::MAX, 0.0), |(min, max), value| (value.min(min), value.max(max)));
        match min > 0.0 && max > min * 30.0 {
            true => Self { is_logarithmic: true, min: min.log10().floor(), max: max.log10() + 0.1 },
            false => Self { is_logarithmic: false, min: 0.0, max: max.max(1.0) * 1.05 },
        }
    }

    fn position(self, value: f64) -> f64 {
        (if self.is_logarithmic { value.log10() } else { value }).clamp(self.min, self.max)
    }

    /// Rounds away floating-point noise, and on a logarithmic axis all but two digits.
    fn label(self, position: f64) -> String {
        let (value, unit) = match self.is_logarithmic {
            true => (10f64.powf(position), 10f64.powf((position + 1e-6).floor() - 1.0)),
            false => (position, 1e-3),
        };
        (((value / unit).round() * unit * 1e6).round() / 1e6).to_string()
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type DrawResult = Result<(), Box<dyn Error>>;

/// Picks what a plot shows from a row's figures.
type Select<T> = fn(Figures) -> Option<T>;

impl Measurement {
    pub fn plots(&self) -> Vec<Plot> {
        let cdf = |file, title, select: Select<_>| Some(Plot { file, title, svg: self.cdf(title, select)? });
        let trend = |file, title, unit, select: Select<_>| {
            Some(Plot { file, title, svg: self.trend(title, unit, select)? })
        };
        let plots = [
            cdf("leader.svg", "Time to a new leader", |it| it.leader_ns),
            cdf("write.svg", "Time to the first write", |it| it.write_ns),
            trend("median.svg", "Median time to a new leader, in ms", 1e6, |it| Some(it.leader_ns?.median)),
            trend("agreed.svg", "Median time to one leader alone, in ms", 1e6, |it| {
                Some(it.agreed_ns?.median)
            }),
            trend("packets.svg", "Median packets an election", 1.0, |it| Some(it.packets?.median)),
            trend("needless.svg", "Needless elections a minute", 1.0, |it| it.needless_per_minute),
        ];
        plots.into_iter().flatten().collect()
    }

    /// Plots the share of trials that had ended by each time. A line that stops short of the top has trials over the limit.
    fn cdf(&self, title: &str, select: Select<Distribution>) -> Option<String> {
        let rows = Vec::from_iter(self.begun().filter_map(|row| Some((row, select(row.figures())?))));
        let names = rows.iter().map(|(row, _)| self.line_name(&row.values));
        let scale = Scale::of(rows.iter().flat_map(|(_, times)| &times.uncensored).map(|time| time / 1e6));
        with_legend(&self.axes.join(", "), names.collect(), |area| {
            let mut chart = frame(area, title).build_cartesian_2d(scale.min..scale.max, 0.0..100.0)?;
            let (time, share) = (|x: &f64| scale.label(*x), |y: &f64| format!("{y:.0}%"));
            let mut mesh = chart.configure_mesh();
            mesh.max_light_lines(0).label_style(FONT).x_label_formatter(&time).y_label_formatter(&share);
            mesh.x_desc("ms after the fault").y_desc("trials").draw()?;
            for ((row, times), colour) in rows.iter().zip(colours()) {
                let step = 100.0 / row.trials.len() as f64;
                let ranked =
                    times.uncensored.iter().enumerate().step_by(times.uncensored.len().div_ceil(150).max(1));
                let last = times.uncensored.iter().enumerate().next_back();
                let corners = ranked.chain(last).flat_map(|(before, time)| {
                    [before, before + 1].map(|count| (scale.position(time / 1e6), count as f64 * step))
                });
                chart.draw_series(LineSeries::new(corners, colour.stroke_width(2)))?;
            }
            Ok(())
        })
    }

    /// Plots a figure along the last axis, with a line for each combination of the other axes. A hollow point is only a
    /// lower bound.
    fn trend(&self, title: &str, unit: f64, select: Select<Estimate>) -> Option<String> {
        let (x_axis, other_axes) = self.axes.split_last()?;
        let (mut ticks, mut points) = (Vec::new(), Vec::new());
        for (row, figure) in self.begun().filter_map(|row| Some((row, select(row.figures())?))) {
            let (tick, others) = row.values.split_last()?;
            ticks.extend((!ticks.contains(&tick)).then_some(tick));
            points.push((others, ticks.iter().position(|known| *known == tick)? as f64, figure));
        }
        let lines = Vec::from_iter(points.chunk_by(|a, b| a.0 == b.0));
        let values = points.iter().flat_map(|(.., it)| [it.value, it.high.unwrap_or(it.value)]);
        let scale = Scale::of(values.map(|value| value / unit));
        let names = lines.iter().map(|line| self.line_name(line[0].0)).filter(|_| ticks.len() > 1);
        with_legend(&other_axes.join(", "), names.collect(), |area| {
            let x_range = -0.3..ticks.len() as f64 - 0.7;
            let mut chart = frame(area, title).build_cartesian_2d(x_range, scale.min..scale.max)?;
            let x_label = |x: &f64| {
                let tick = ticks.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6);
                tick.map_or(String::new(), |tick| label(tick, 16))
            };
            let (y_label, mut mesh) = (|y: &f64| scale.label(*y), chart.configure_mesh());
            mesh.max_light_lines(0).disable_x_mesh().label_style(FONT).x_labels(ticks.len() + 1);
            mesh.x_label_formatter(&x_label).y_label_formatter(&y_label).x_desc(label(x_axis, 70)).draw()?;
            let y = |value: f64| scale.position(value / unit);
            for (line, colour) in lines.iter().zip(colours()) {
                let corners = line.iter().map(|(_, x, figure)| (*x, y(figure.value)));
                chart.draw_series(LineSeries::new(corners, colour.stroke_width(2)))?;
                for &(_, x, Estimate { value, low, high, at_least }) in *line {
                    let ends = [low, high].map(|end| (x, y(end.unwrap_or(value))));
                    let dot = if at_least { colour.stroke_width(2) } else { colour.filled() };
                    chart.draw_series([PathElement::new(ends, colour)])?;
                    chart.draw_series([Circle::new((x, y(value)), 4, dot)])?;
                }
            }
            Ok(())
        })
    }

    fn line_name(&self, values: &[String]) -> String {
        if values.is_empty() { self.title() } else { values.join(", ") }
    }
}

fn colours() -> impl Iterator<Item = RGBColor> {
    COLOURS.into_iter().map(u32::to_be_bytes).map(|[_, red, green, blue]| RGBColor(red, green, blue)).cycle()
}

fn label(text: &str, max: usize) -> String {
    printable(&excerpt(text, max))
}

fn frame<'a, 'b>(area: &'a Area<'b>, title: &str) -> ChartBuilder<'a, 'a, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.caption(title, (FONT.0, 20)).margin(12).x_label_area_size(44).y_label_area_size(64);
    builder
}

/// Draws a chart beside its legend, which has a heading and a name for each line. Without names there is no plot.
fn with_legend(heading: &str, names: Vec<String>, draw: impl FnOnce(&Area) -> DrawResult) -> Option<String> {
    names.first()?;
    let mut svg = String::new();
    let drawn = || -> DrawResult {
        let height = HEIGHT.max((names.len() as u32 + 3) * LEGEND_LINE);
        let whole = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        whole.fill(&WHITE)?;
        let (chart, legend) = whole.split_horizontally(CHART_WIDTH);
        draw(&chart)?;
        legend.draw(&Text::new(label(heading, 44), (0, LEGEND_LINE as i32), FONT))?;
        for ((name, colour), line) in names.iter().zip(colours()).zip(2..) {
            let top = line * LEGEND_LINE as i32;
            legend.draw(&Rectangle::new([(0, top + 4), (20, top + 8)], colour.filled()))?;
            legend.draw(&Text::new(label(name, 40), (26, top), FONT))?;
        }
        Ok(whole.present()?)
    };
    drawn().expect("drawing to memory cannot fail");
    Some(svg)
}
