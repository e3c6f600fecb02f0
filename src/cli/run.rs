//! `dethrone run`: one run. Start, disturb, heal, check, report.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;

use super::output::{print, remark, tell_github};
use super::{Exit, Failure, test_options};
use crate::check::{self, Verdict};
use crate::controller::RunSpec;
use crate::history::History;
use crate::launcher::reports::{self, PAGE};
use crate::launcher::{Audience, Run};
use crate::model::{duration, text};
use crate::plan;
use crate::report::{self, Digest};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: test_options::Arguments,
    /// A built-in plan's name, or a plan file
    #[arg(long, value_name = "PLAN", default_value = "mixed")]
    nemesis: String,
    /// How long faults go on; the round in progress is finished [default: 15s, and until each kind has been tried]
    #[arg(long, value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Seeds the choice of rounds and targets [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    terms: test_options::Terms,
    /// Save the delivered frames as frames.pcap in the run's directory, for Wireshark
    #[arg(long)]
    pcap: bool,
    /// Print the result as one line of JSON, in place of the summary
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let config = Arc::new(arguments.config.load(&arguments.terms)?);
    let (plan, seed) =
        (plan::BUILT_IN.find(&arguments.nemesis)?, arguments.seed.unwrap_or_else(Run::any_seed));
    let run = match arguments.duration {
        Some(duration) => Run::new(config.clone(), plan, duration, seed, arguments.terms.expect)?,
        None => Run::of_each_kind(config.clone(), plan, seed, arguments.terms.expect)?,
    };
    run.check_needs()?;
    let begin = || {
        let mut dir = run.begin(&config.home(), Some(&arguments.nemesis))?;
        if arguments.pcap {
            dir.begin_capture()?;
        }
        anyhow::Ok(dir)
    };
    let mut dir = begin()?;
    remark(&format!("Running {}", describe(&run)));
    test_options::warn_of_hopeless_promises(&config);
    let mut spec = RunSpec { captures: arguments.pcap, ..run.spec() };
    let mut first_failure = None;
    let (mut outcome, flushed, history) = loop {
        let outcome = test_options::launch(&config, &spec, &mut dir, Audience::Person);
        // Whatever went wrong, what was recorded is judged: a violation in it stands.
        let flushed = dir.flush();
        let history = History::open(dir.history_path()).context("cannot read back the history")?;
        // Some programs refuse to be traced, and nobody has asked for clock faults.
        let may_refuse_tracing = spec.has_clocks && run.has_optional_clocks() && died_at_start(&history);
        if !may_refuse_tracing || outcome.interrupted {
            break (outcome, flushed, history);
        }
        // Tracing is blamed only if the program dies a second time. If not, its start is flaky, and that fails the run.
        first_failure = if first_failure.is_some() { None } else { outcome.failure };
        if first_failure.is_none() {
            remark(
                "A program ended as it started. Trying again without clock faults, for which programs are traced.",
            );
            spec.has_clocks = false;
        }
        let failed = std::mem::replace(&mut dir, begin()?).path;
        std::fs::rename(failed.join("logs"), dir.path.join("logs-of-failed-start"))
            .and_then(|()| std::fs::remove_dir_all(&failed))
            .context("cannot move the logs of the failed start")?;
    };
    outcome.failure =
        outcome.failure.or(first_failure.map(|why| format!("the first of two starts failed: {why}")));
    let findings = check::check(&history, &[]);
    let digest = Digest::new(&history, &findings, &[]);
    let saved = flushed.and_then(|()| reports::conclude(&dir.path, &history, &findings, &digest));
    tell_github(|| report::markdown(&digest));
    let failure = outcome.failure.or(saved.err().map(|error| format!("{error:#}")));
    let violated = findings.verdict() == Verdict::Violated;
    if arguments.json {
        print(&format!("{}\n", report::json(&history, &findings)))?;
    } else if failure.is_none() || violated {
        print(&format!("\n{}", report::summary(&history, &findings)))?;
    }
    remark(&format!(
        "The history, the logs and {PAGE} are in {}",
        text::printable(&dir.path.to_string_lossy())
    ));
    Exit::of_test(outcome.interrupted, failure, violated && run.expect.is_none(), &digest)
}

fn died_at_start(history: &History) -> bool {
    let has_started = history.nemesis.changes.iter().any(|change| change.landed());
    !has_started && !history.nemesis.exits.is_empty()
}

pub fn describe(run: &Run) -> String {
    let Run { config, source, duration, seed, .. } = run;
    let speed = Some(config.workload.speed).filter(|speed| *speed != 1.0);
    let at_least = if run.tries_each_kind { "at least " } else { "" };
    text::printable(&format!(
        "{}: {}, runtime {}, plan {} for {at_least}{}, seed {seed}{}",
        config.title(),
        text::counted(config.workload.members.len(), "node"),
        config.runtime.name(),
        source.name,
        duration::exact(*duration),
        speed.map(|speed| format!(", speed {speed}")).unwrap_or_default()
    ))
}
