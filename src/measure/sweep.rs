//! Expands the axes of `--sweep` into rows. All rows are validated before any is measured.

use std::collections::HashSet;
use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;

use super::results::Row;
use crate::launcher::{TestConfig, TestOptions};
use crate::model::{duration, text};
use crate::nemesis::{TrialFault, TrialSpec};
use crate::source::ConfigError;
use crate::workload;

const MAX_ROWS: usize = 1000;
const MAX_DELAY: Duration = Duration::from_secs(600);
/// The default limit of a trial, as a multiple of the workload's failover time.
const LIMIT_FAILOVERS: u32 = 10;

/// What can be swept besides a workload's parameters.
const CONDITIONS: [&str; 8] = ["workload", "variant", "nodes", "fault", "delay", "jitter", "loss", "sync"];

/// `KEY=VALUE,...`, or for keys that change together, `KEY:KEY=VALUE:VALUE,...`.
#[derive(Clone, Debug)]
pub struct Axis {
    /// The keys, joined by colons.
    pub name: String,
    values: Vec<String>,
}

impl FromStr for Axis {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        let (keys, values) = argument.split_once('=').ok_or("write KEY=VALUE,VALUE, as in nodes=3,5,7")?;
        let values = Vec::from_iter(values.split(',').map(|value| value.trim().to_owned()));
        let axis = Self { name: keys.trim().to_owned(), values };
        for (index, value) in axis.values.iter().enumerate() {
            if axis.pairs(value).filter(|(_, part)| !part.is_empty()).count() != axis.keys().count() {
                return Err(text::printable(&format!("`{value}` does not give a value to each of `{keys}`")));
            }
            if axis.values[..index].contains(value) {
                let advice = "remove one; a comma separates values, so write a decimal point";
                return Err(text::printable(&format!("`{value}` is listed twice; {advice}")));
            }
        }
        Ok(axis)
    }
}

impl Axis {
    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.name.split(':')
    }

    fn pairs<'a>(&'a self, value: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.keys().zip(value.splitn(self.keys().count(), ':'))
    }
}

/// Parses a link's delay or jitter, or a sync's time.
pub fn delay(text: &str) -> Result<Duration, String> {
    match if text == "0" { Duration::ZERO } else { duration::parse(text)? } {
        delay if delay > MAX_DELAY => Err(format!("`{text}` is longer than the limit of 10 minutes")),
        delay => Ok(delay),
    }
}

pub fn share(text: &str) -> Result<f64, String> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or(format!("`{text}` is no share from 0 to below 1; write 0.2 for a fifth of all packets"))
}

/// Every combination of the axes' values, with the last axis changing fastest. A limit of zero stands for the default.
pub fn rows(options: &TestOptions, spec: TrialSpec, axes: &[Axis]) -> Result<Vec<Row>, ConfigError> {
    let mut seen = HashSet::new();
    let mut keys = axes.iter().flat_map(Axis::keys);
    if let Some(key) = keys.find(|key| !seen.insert((CONDITIONS.contains(key), param(key)))) {
        return Err(error(format!("`{key}` is swept twice; list its values in one --sweep")));
    }
    let mut combinations = vec![Vec::new()];
    for axis in axes {
        let extend =
            |row: Vec<String>| axis.values.iter().map(move |new| [row.clone(), vec![new.clone()]].concat());
        combinations = combinations.into_iter().flat_map(extend).take(MAX_ROWS + 1).collect();
    }
    if combinations.len() > MAX_ROWS {
        let why = format!("a sweep has up to {MAX_ROWS} rows, one for each combination; list fewer values");
        return Err(error(why));
    }
    combinations.into_iter().map(|values| row(options.clone(), spec, axes, values)).collect()
}

fn error(message: String) -> ConfigError {
    ConfigError(text::printable(&message))
}

fn row(
    mut options: TestOptions,
    mut spec: TrialSpec,
    axes: &[Axis],
    values: Vec<String>,
) -> Result<Row, ConfigError> {
    let pairs = Vec::from_iter(axes.iter().zip(&values).flat_map(|(axis, value)| axis.pairs(value)));
    for (key, value) in &pairs {
        apply(&mut options, &mut spec, key, value).map_err(|why| error(format!("--sweep {key}: {why}")))?;
    }
    let known = workload::Outline::of(&options.source)?.params;
    let is_known = |key: &str| CONDITIONS.contains(&key) || known.iter().any(|name| name == param(key));
    if let Some((key, _)) = pairs.iter().find(|(key, _)| !is_known(key)) {
        let hint = text::suggest(key, known.iter().map(String::as_str).chain(CONDITIONS));
        return Err(error(format!("--sweep: {} has no parameter `{key}`; {hint}", options.name)));
    }
    let label = text::listed(pairs.iter().map(|(key, value)| text::printable(&format!("{key}={value}"))), 9);
    let prefix = if pairs.is_empty() { String::new() } else { format!("in the row {label}: ") };
    let in_row = |why: &str| ConfigError(format!("{prefix}{why}"));
    let config = TestConfig::load(options).map_err(|ConfigError(why)| in_row(&why))?;
    if spec.fault != TrialFault::None && config.workload.candidates().len() < 2 {
        return Err(in_row("a leader that is alone has no successor; use 2 nodes or more, or --fault none"));
    }
    if spec.limit.is_zero() {
        spec.limit = config.workload.failover * LIMIT_FAILOVERS;
    }
    Ok(Row { values, config, spec, trials: Vec::new(), problems: Vec::new(), violation: None })
}

/// The name of the parameter that a key means. `params.delay` is a parameter even though `delay` is not.
pub fn param(key: &str) -> &str {
    key.strip_prefix("params.").unwrap_or(key)
}

fn apply(options: &mut TestOptions, spec: &mut TrialSpec, key: &str, value: &str) -> Result<(), String> {
    let choices = &mut options.choices;
    match key {
        "workload" => {
            options.source = workload::BUILT_IN.find(value).map_err(|ConfigError(why)| why)?;
            options.name = value.to_owned();
        }
        "variant" => choices.variant = (value != "-").then(|| value.to_owned()),
        "nodes" => choices.nodes = Some(value.parse().map_err(|_| format!("`{value}` is no whole number"))?),
        "fault" => {
            let unknown = |_| format!("`{value}` is none of crash, pause, isolate and none");
            spec.fault = TrialFault::from_str(value, false).map_err(unknown)?;
        }
        "delay" => spec.delay = delay(value)?,
        "jitter" => spec.jitter = delay(value)?,
        "sync" => spec.sync = delay(value)?,
        "loss" => spec.loss = share(value)?,
        _ => choices.settings.push((param(key).to_owned(), value.to_owned())),
    }
    Ok(())
}
