//! A measurement as pictures: each row's distribution, and each figure along the last axis of the sweep.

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
const COLOURS: [RGBColor; 10] = [
    RGBColor(0x33, 0x22, 0x88),
    RGBColor(0xcc, 0x66, 0x77),
    RGBColor(0x11, 0x77, 0x33),
    RGBColor(0x88, 0xcc, 0xee),
    RGBColor(0x88, 0x22, 0x55),
    RGBColor(0x99, 0x99, 0x33),
    RGBColor(0x44, 0xaa, 0x99),
    RGBColor(0xaa, 0x44, 0x99),
    RGBColor(0xdd, 0xcc, 0x77),
    RGBColor(0, 0, 0),
];

pub struct Plot {
    pub file: &'static str,
    pub title: &'static str,
    pub svg: String,
}

#[derive(Default)]
struct Line {
    name: String,
    points: Vec<(f64, Estimate)>,
}

/// An axis that is logarithmic where its values lie far apart.
#[derive(Clone, Copy)]
struct Scale {
    is_logarithmic: bool,
    least: f64,
    most: f64,
}

impl Scale {
    fn of(values: impl Iterator<Item = f64>) -> Self {
        let (least, most) =
            values.fold((f64::MAX, 0.0), |(least, most), value| (value.min(least), value.max(most)));
        match least > 0.0 && most > least * 30.0 {
            true => Self { is_logarithmic: true, least: least.log10().floor(), most: most.log10() + 0.1 },
            false => Self { is_logarithmic: false, least: 0.0, most: most.max(1.0) * 1.05 },
        }
    }

    fn place(self, value: f64) -> f64 {
        (if self.is_logarithmic { value.log10() } else { value }).clamp(self.least, self.most)
    }

    /// With two digits on a logarithmic one, and without the noise of floating point on any.
    fn label(self, place: f64) -> String {
        let (value, unit) = match self.is_logarithmic {
            true => (10f64.powf(place), 10f64.powf((place + 1e-6).floor() - 1.0)),
            false => (place, 1e-3),
        };
        (((value / unit).round() * unit * 1e6).round() / 1e6).to_string()
    }
}

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Drawn = Result<(), Box<dyn Error>>;

impl Measurement {
    pub fn plots(&self) -> Vec<Plot> {
        let median = |of: Option<Distribution>| Some(of?.median);
        let plots = [
            self.distributions("leader.svg", "Time to a new leader", |figures| figures.leader_ns),
            self.distributions("write.svg", "Time to the first write", |figures| figures.write_ns),
            self.trend("median.svg", "Median time to a new leader, in ms", 1e6, |it| median(it.leader_ns)),
            self.trend("agreed.svg", "Median time to one leader alone, in ms", 1e6, |it| {
                median(it.agreed_ns)
            }),
            self.trend("packets.svg", "Median packets an election", 1.0, |it| median(it.packets)),
            self.trend("needless.svg", "Needless elections a minute", 1.0, |it| it.needless_per_minute),
        ];
        plots.into_iter().flatten().collect()
    }

    /// The share of trials that were over by each time. A line that stops short of the top has trials over the limit.
    fn distributions(
        &self,
        file: &'static str,
        title: &'static str,
        times_of: fn(Figures) -> Option<Distribution>,
    ) -> Option<Plot> {
        let rows = Vec::from_iter(self.begun().filter_map(|row| Some((row, times_of(row.figures())?))));
        let names = rows.iter().map(|(row, _)| match self.axes.len() {
            0 => self.title.clone(),
            _ => row.values.join(", "),
        });
        let scale = Scale::of(rows.iter().flat_map(|(_, times)| &times.known).map(|time| time / 1e6));
        picture(file, title, &self.axes.join(", "), names.collect(), |area| {
            let mut chart = frame(area, title).build_cartesian_2d(scale.least..scale.most, 0.0..100.0)?;
            let (time, share) = (|place: &f64| scale.label(*place), |share: &f64| format!("{share:.0}%"));
            let mut mesh = chart.configure_mesh();
            mesh.max_light_lines(0).label_style(FONT).x_label_formatter(&time).y_label_formatter(&share);
            mesh.x_desc("ms after the fault").y_desc("trials").draw()?;
            for ((row, times), colour) in rows.iter().zip(COLOURS.iter().cycle()) {
                let step = 100.0 / row.trials.len() as f64;
                let ranked = times.known.iter().enumerate().step_by(times.known.len().div_ceil(150).max(1));
                let last = times.known.iter().enumerate().next_back();
                let corners = ranked.chain(last).flat_map(|(before, time)| {
                    [before, before + 1].map(|count| (scale.place(time / 1e6), count as f64 * step))
                });
                chart.draw_series(LineSeries::new(corners, colour.stroke_width(2)))?;
            }
            Ok(())
        })
    }

    /// A line for each setting of the other axes. A hollow point was cut short by the limit.
    fn trend(
        &self,
        file: &'static str,
        title: &'static str,
        unit: f64,
        figure_of: impl Fn(Figures) -> Option<Estimate>,
    ) -> Option<Plot> {
        let last = self.axes.len().checked_sub(1)?;
        let (mut marks, mut lines) = (Vec::<&String>::new(), Vec::<Line>::new());
        for (row, figure) in self.begun().filter_map(|row| Some((row, figure_of(row.figures())?))) {
            let (mark, name) = (&row.values[last], row.values[..last].join(", "));
            marks.extend((!marks.contains(&mark)).then_some(mark));
            if lines.last().is_none_or(|line| line.name != name) {
                lines.push(Line { name, ..Line::default() });
            }
            lines.last_mut()?.points.push((marks.iter().position(|known| *known == mark)? as f64, figure));
        }
        let figures = lines.iter().flat_map(|line| &line.points).map(|(_, figure)| figure);
        let scale =
            Scale::of(figures.flat_map(|it| [it.value, it.high.unwrap_or(it.value)]).map(|it| it / unit));
        let names = lines.iter().map(|line| if last == 0 { self.title.clone() } else { line.name.clone() });
        picture(
            file,
            title,
            &self.axes[..last].join(", "),
            names.filter(|_| marks.len() > 1).collect(),
            |area| {
                let across = -0.3..marks.len() as f64 - 0.7;
                let mut chart = frame(area, title).build_cartesian_2d(across, scale.least..scale.most)?;
                let mark = |place: &f64| match (place - place.round()).abs() < 1e-6 {
                    true => marks.get(place.round() as usize).map_or(String::new(), |mark| plain(mark, 16)),
                    false => String::new(),
                };
                let (figure, mut mesh) = (|place: &f64| scale.label(*place), chart.configure_mesh());
                mesh.max_light_lines(0).disable_x_mesh().label_style(FONT).x_labels(marks.len() + 1);
                mesh.x_label_formatter(&mark)
                    .y_label_formatter(&figure)
                    .x_desc(plain(&self.axes[last], 70))
                    .draw()?;
                let height = |value: f64| scale.place(value / unit);
                for (Line { points, .. }, colour) in lines.iter().zip(COLOURS.iter().cycle()) {
                    let places = points.iter().map(|(place, figure)| (*place, height(figure.value)));
                    chart.draw_series(LineSeries::new(places, colour.stroke_width(2)))?;
                    for (place, Estimate { value, low, high, at_least }) in points.iter().copied() {
                        let ends = [low, high].map(|end| (place, height(end.unwrap_or(value))));
                        let dot = if at_least { colour.stroke_width(2) } else { colour.filled() };
                        chart.draw_series([PathElement::new(ends, colour)])?;
                        chart.draw_series([Circle::new((place, height(value)), 4, dot)])?;
                    }
                }
                Ok(())
            },
        )
    }
}

fn plain(text: &str, most: usize) -> String {
    printable(&excerpt(text, most))
}

fn frame<'a, 'b>(area: &'a Area<'b>, title: &str) -> ChartBuilder<'a, 'a, SVGBackend<'b>> {
    let mut builder = ChartBuilder::on(area);
    builder.caption(title, (FONT.0, 20)).margin(12).x_label_area_size(44).y_label_area_size(64);
    builder
}

/// A chart beside its legend, which has a heading and a name for each line. With no line there is no picture.
fn picture(
    file: &'static str,
    title: &'static str,
    heading: &str,
    names: Vec<String>,
    draw: impl FnOnce(&Area) -> Drawn,
) -> Option<Plot> {
    names.first()?;
    let mut svg = String::new();
    let drawn = || -> Drawn {
        let height = HEIGHT.max((names.len() as u32 + 3) * LEGEND_LINE);
        let whole = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        whole.fill(&WHITE)?;
        let (chart, legend) = whole.split_horizontally(CHART_WIDTH);
        draw(&chart)?;
        legend.draw(&Text::new(plain(heading, 44), (0, LEGEND_LINE as i32), FONT))?;
        for ((name, colour), line) in names.iter().zip(COLOURS.iter().cycle()).zip(2..) {
            let top = line * LEGEND_LINE as i32;
            legend.draw(&Rectangle::new([(0, top + 4), (20, top + 8)], colour.filled()))?;
            legend.draw(&Text::new(plain(name, 40), (26, top), FONT))?;
        }
        Ok(whole.present()?)
    };
    drawn().expect("memory takes every drawing");
    Some(Plot { file, title, svg })
}
