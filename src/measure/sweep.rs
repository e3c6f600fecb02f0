//! From the axes of a sweep to its settings, each found valid before any is measured.

use std::str::FromStr;
use std::time::Duration;

use clap::ValueEnum;

use crate::launcher::{TestConfig, TestOptions};
use crate::model::{duration, text};
use crate::nemesis::{TrialFault, TrialSpec};
use crate::source::ConfigError;
use crate::workload;

const MOST_ROWS: usize = 1000;
const LONGEST_DELAY: Duration = Duration::from_secs(600);
const LIMIT_FAILOVERS: u32 = 10;

/// What can be swept besides a workload's parameters.
const CONDITIONS: [&str; 8] = ["workload", "variant", "nodes", "fault", "delay", "jitter", "loss", "sync"];

/// `KEY=VALUE,...`, or for keys that change together, `KEY:KEY=VALUE:VALUE,...`.
#[derive(Clone, Debug)]
pub struct Axis {
    pub keys: String,
    values: Vec<String>,
}

impl FromStr for Axis {
    type Err = String;

    fn from_str(argument: &str) -> Result<Self, String> {
        let (keys, values) = argument.split_once('=').ok_or("write KEY=VALUE,VALUE, as in nodes=3,5,7")?;
        let values = Vec::from_iter(values.split(',').map(|value| value.trim().to_owned()));
        let axis = Self { keys: keys.trim().to_owned(), values };
        for (place, value) in axis.values.iter().enumerate() {
            if axis.pairs(value).filter(|(_, part)| !part.is_empty()).count() != axis.keys.split(':').count()
            {
                return Err(text::printable(&format!("`{value}` does not give a value to each of `{keys}`")));
            }
            if axis.values[..place].contains(value) {
                let advice = "remove one; a comma parts values, so write a decimal point";
                return Err(text::printable(&format!("`{value}` is listed twice; {advice}")));
            }
        }
        Ok(axis)
    }
}

impl Axis {
    fn pairs<'a>(&'a self, value: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.keys.split(':').zip(value.splitn(self.keys.split(':').count(), ':'))
    }
}

/// One row of a measurement.
pub struct Setting {
    /// Its value on each axis.
    pub values: Vec<String>,
    pub config: TestConfig,
    pub protocol: TrialSpec,
}

/// A link's delay or jitter, or a sync's time.
pub fn delay(text: &str) -> Result<Duration, String> {
    match if text == "0" { Duration::ZERO } else { duration::parse(text)? } {
        delay if delay > LONGEST_DELAY => Err(format!("`{text}` is longer than the limit of 10 minutes")),
        delay => Ok(delay),
    }
}

pub fn share(text: &str) -> Result<f64, String> {
    let share = text.parse().ok().filter(|share| (0.0..1.0).contains(share));
    share.ok_or(format!("`{text}` is no share from 0 to below 1; write 0.2 for a fifth of all packets"))
}

/// Every combination of the axes' values, with the last axis changing fastest. A limit of zero stands for the default.
pub fn settings(
    options: &TestOptions,
    protocol: TrialSpec,
    axes: &[Axis],
) -> Result<Vec<Setting>, ConfigError> {
    let keys = Vec::from_iter(axes.iter().flat_map(|axis| axis.keys.split(':')));
    let meant = Vec::from_iter(keys.iter().map(|key| (CONDITIONS.contains(key), param(key))));
    if let Some((_, key)) = keys.iter().enumerate().find(|&(place, _)| meant[..place].contains(&meant[place]))
    {
        return Err(ConfigError(text::printable(&format!(
            "`{key}` is swept twice; list its values in one --sweep"
        ))));
    }
    let mut combinations = vec![Vec::new()];
    for axis in axes {
        let longer = |values: Vec<String>| {
            axis.values.iter().map(move |new| [&values[..], std::slice::from_ref(new)].concat())
        };
        combinations = combinations.into_iter().flat_map(longer).take(MOST_ROWS + 1).collect();
    }
    if combinations.len() > MOST_ROWS {
        return Err(ConfigError(format!(
            "a sweep has up to {MOST_ROWS} rows, one for each combination; list fewer values"
        )));
    }
    combinations.into_iter().map(|values| setting(options.clone(), protocol, axes, values)).collect()
}

fn setting(
    mut options: TestOptions,
    mut protocol: TrialSpec,
    axes: &[Axis],
    values: Vec<String>,
) -> Result<Setting, ConfigError> {
    let pairs = Vec::from_iter(axes.iter().zip(&values).flat_map(|(axis, value)| axis.pairs(value)));
    for (key, value) in &pairs {
        let applied = apply(&mut options, &mut protocol, key, value);
        applied.map_err(|why| ConfigError(text::printable(&format!("--sweep {key}: {why}"))))?;
    }
    let known = workload::Outline::of(&options.source)?.params;
    let is_known = |key: &str| CONDITIONS.contains(&key) || known.iter().any(|name| name == param(key));
    if let Some((key, _)) = pairs.iter().find(|(key, _)| !is_known(key)) {
        let hint = text::suggest(key, known.iter().map(String::as_str).chain(CONDITIONS));
        return Err(ConfigError(text::printable(&format!(
            "--sweep: {} has no parameter `{key}`; {hint}",
            options.name
        ))));
    }
    let row = text::listed(pairs.iter().map(|(key, value)| text::printable(&format!("{key}={value}"))), 9);
    let in_row = |why: &str| {
        ConfigError(if pairs.is_empty() { why.to_owned() } else { format!("in the row {row}: {why}") })
    };
    let config = TestConfig::load(options).map_err(|ConfigError(why)| in_row(&why))?;
    if protocol.fault != TrialFault::None && config.workload.candidates().len() < 2 {
        return Err(in_row("a leader that is alone has no successor; use 2 nodes or more, or --fault none"));
    }
    if protocol.limit.is_zero() {
        protocol.limit = config.workload.failover * LIMIT_FAILOVERS;
    }
    Ok(Setting { values, config, protocol })
}

/// `params.delay` is a parameter even though `delay` is not.
fn param(key: &str) -> &str {
    key.strip_prefix("params.").unwrap_or(key)
}

fn apply(options: &mut TestOptions, protocol: &mut TrialSpec, key: &str, value: &str) -> Result<(), String> {
    match key {
        "workload" => {
            options.source = workload::BUILT_IN.find(value).map_err(|ConfigError(why)| why)?;
            options.name = value.to_owned();
        }
        "variant" => options.choices.variant = (value != "-").then(|| value.to_owned()),
        "nodes" => {
            options.choices.nodes = Some(value.parse().map_err(|_| format!("`{value}` is no whole number"))?)
        }
        "fault" => {
            let unknown = |_| format!("`{value}` is none of crash, pause, isolate and none");
            protocol.fault = TrialFault::from_str(value, false).map_err(unknown)?;
        }
        "delay" => protocol.delay = delay(value)?,
        "jitter" => protocol.jitter = delay(value)?,
        "sync" => protocol.sync = delay(value)?,
        "loss" => protocol.loss = share(value)?,
        _ => options.choices.settings.push((param(key).to_owned(), value.to_owned())),
    }
    Ok(())
}
