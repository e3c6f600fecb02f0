//! `dethrone measure`: failover time and cost as distributions, for one setting or a sweep.

use std::time::Duration;

use super::output::{print, remark};
use super::{Exit, Failure, test_options};
use crate::launcher::{Run, TestOptions, reports};
use crate::measure::Measurement;
use crate::measure::Measurer;
use crate::measure::sweep::{self, Axis, Setting};
use crate::model::duration;
use crate::model::text::{counted, printable};
use crate::nemesis::{TrialFault, TrialSpec};
use crate::workload::Secrets;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: test_options::Arguments,
    /// How many failovers for each setting
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    trials: u32,
    /// What happens to the leader
    #[arg(long, value_name = "KIND", default_value = "crash")]
    fault: TrialFault,
    /// Measure at each value of a parameter, or of nodes, delay, jitter, loss, sync, fault, variant or workload
    ///
    /// Several sweeps give every combination. Keys that change together are joined by colons: a:b=1:10,2:20
    #[arg(long = "sweep", value_name = "KEY=VALUE,...")]
    axes: Vec<Axis>,
    /// The one-way delay of every link between nodes
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = sweep::delay)]
    delay: Duration,
    /// The most that is added to the delay, at random
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = sweep::delay)]
    jitter: Duration,
    /// The share of packets that those links drop
    #[arg(long, value_name = "SHARE", default_value = "0", value_parser = sweep::share)]
    loss: f64,
    /// What is added to each sync to disk
    #[arg(long, value_name = "TIME", default_value = "0", value_parser = sweep::delay)]
    sync: Duration,
    /// The longest that a trial waits; with --fault none, how long each lasts [default: 10 failovers]
    #[arg(long, value_name = "TIME", value_parser = period)]
    limit: Option<Duration>,
    /// Write only to see that a leader takes writes, so that nothing but heartbeats keeps its followers
    #[arg(long)]
    idle: bool,
    /// The pause between probes during a failover [default: 1ms at first, then a fiftieth of the time so far]
    #[arg(long, value_name = "TIME", value_parser = period)]
    resolution: Option<Duration>,
    /// How many clusters go side by side; they may slow each other
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1000))]
    jobs: u16,
    /// Seeds the moments of the faults, and the links' chances [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Print the result as one line of JSON, in place of the tables
    #[arg(long)]
    json: bool,
    /// Print it as CSV, a line for each row
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

fn period(text: &str) -> Result<Duration, String> {
    match duration::parse(text)? {
        period if period < Duration::from_millis(1) => Err("it must be at least 1ms".to_owned()),
        period => Ok(period),
    }
}

impl Arguments {
    pub(super) fn settings(&self) -> Result<Vec<Setting>, Failure> {
        let Self { fault, delay, jitter, loss, sync, idle: is_idle, resolution, .. } = *self;
        let limit = self.limit.unwrap_or_default();
        let protocol = TrialSpec { fault, limit, delay, jitter, loss, sync, is_idle, resolution };
        let options = self.config.clone().options(&test_options::Terms::default())?;
        self.refuse_secret_axes(&options)?;
        let settings = sweep::settings(&options, protocol, &self.axes)?;
        for Setting { config, .. } in &settings {
            // A sweep may name other workloads and variants.
            self.refuse_secret_axes(&config.options)?;
            super::typed::hide_secrets_of(config);
        }
        Ok(settings)
    }

    /// The values of a sweep name its rows, so they cannot be hidden.
    fn refuse_secret_axes(&self, options: &TestOptions) -> Result<(), Failure> {
        for key in self.axes.iter().flat_map(|axis| axis.keys.split(':')) {
            let (name, mut choices) = (key.strip_prefix("params.").unwrap_or(key), options.choices.clone());
            // A parameter that is empty so far would be secret with any value.
            choices.settings.push((name.to_owned(), "any".to_owned()));
            if Secrets::of(&options.source, &choices).include(name) {
                return Err(Failure::bad_input(printable(&format!(
                    "--sweep: `{name}` is secret, and a sweep shows its values; if it is no secret, write \
                     `{name} = false` under [secrets]"
                ))));
            }
        }
        Ok(())
    }
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let settings = arguments.settings()?;
    settings.iter().try_for_each(|setting| setting.config.check_needs())?;

    let mut titles = Vec::new();
    for title in settings.iter().map(|setting| setting.config.title()) {
        titles.extend((!titles.contains(&title)).then_some(title));
    }
    let account = Measurement {
        title: titles.join(", "),
        command: super::typed(),
        seed: arguments.seed.unwrap_or_else(Run::any_seed),
        wanted: arguments.trials as usize,
        axes: arguments.axes.into_iter().map(|axis| axis.keys).collect(),
        rows: settings.iter().map(Setting::row).collect(),
        is_interrupted: false,
    };
    let (rows, trials) = (counted(settings.len(), "row"), counted(account.wanted, "trial"));
    remark(&printable(&format!("Measuring {}: {rows} of {trials}, seed {}", account.title, account.seed)));
    let mut measurer = Measurer::new(&settings, account, arguments.jobs.into())?;
    let measured = measurer.measure();

    let account = &measurer.account;
    if arguments.json {
        print(&format!("{}\n", account.json()))?;
    } else if arguments.csv {
        print(&account.rows_csv())?;
        account.notes().iter().for_each(|note| remark(&printable(note)));
    } else if account.rows.iter().any(|row| !row.trials.is_empty()) || measured.is_ok() {
        print(&format!("\n{}", account.summary()))?;
    }
    let dir = printable(&measurer.dir.to_string_lossy());
    if let Err(error) = measured {
        let advised = test_options::with_advice(&settings[0].config, format!("{error:#}"));
        return Err(anyhow::anyhow!("{advised}\nWhat there is so far is in {dir}").into());
    }
    remark(&format!("{}, the plots, JSON and CSV are in {dir}", reports::PAGE));
    Ok(match &account.rows {
        _ if account.is_interrupted => Exit::Interrupted,
        rows if rows.iter().any(|row| row.violation.is_some()) => Exit::Violated,
        rows if rows.iter().any(|row| row.trials.len() < account.wanted) => Exit::Inconclusive,
        _ => Exit::Passed,
    })
}
