//! `dethrone run`: one run. Start, disturb, heal, check, report.

use std::time::Duration;

use anyhow::{Context, anyhow};

use super::output::{print, remark};
use super::reports::{self, PAGE};
use super::subject::{self, Subject};
use super::{Exit, Failure};
use crate::agent::clock;
use crate::check::{self, Verdict};
use crate::controller::{Assignment, Task};
use crate::history::{Header, History, RunInfo};
use crate::model::{Property, duration, speed, text};
use crate::nemesis::{self, Plan};
use crate::report::{self, Digest};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: subject::Arguments,
    /// A built-in plan's name, or a plan file
    #[arg(long, value_name = "PLAN", default_value = "mixed")]
    nemesis: String,
    /// How long faults go on; the round in progress is finished
    #[arg(long, default_value = "15s", value_parser = duration::parse)]
    duration: Duration,
    /// Run all clocks N times faster; durations are then in the cluster's time
    #[arg(long, value_name = "N", value_parser = speed::parse, allow_negative_numbers = true)]
    speed: Option<f64>,
    /// Seeds the choice of rounds and targets [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// Add or change a promise; NAME=false withdraws it
    #[arg(long = "promise", value_name = "NAME[=VALUE]")]
    promises: Vec<String>,
    /// Exit with 0 if this property is violated, 1 if it passed, 3 if neither
    #[arg(long, value_name = "NAME")]
    expect: Option<Property>,
    /// Save the delivered frames as frames.pcap in the run's folder, for Wireshark
    #[arg(long)]
    pcap: bool,
    /// Print the result as one line of JSON, in place of the summary
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let subject = Subject::load(&arguments.subject, &arguments.promises, arguments.speed)?;
    let workload = &subject.workload;
    let plan_source = nemesis::BUILT_IN.find(&arguments.nemesis)?;
    // Short enough to type, and to survive any reader of JSON.
    let seed = arguments.seed.unwrap_or_else(|| rand::random::<u32>().into());
    let plan = Plan::load(&plan_source, workload, seed)?;
    let has_clocks = plan.touches_clocks() || workload.speed != 1.0;
    if let Some(why) = clock::unsupported().filter(|_| has_clocks) {
        return Err(anyhow!("{why}; use a plan without them, at real speed").into());
    }
    let mut header = subject.header(&plan_source.name, arguments.duration, seed);
    header.run.command = command(&arguments, seed);
    header.run.expect = arguments.expect.map(|property| property.name().to_owned());
    if let Some(bounded) =
        arguments.expect.filter(|expected| expected.needs_bound() && !header.promises.contains(*expected))
    {
        let name = bounded.name();
        return Err(Failure::bad_input(format!("--expect {name} needs a bound; add --promise {name}=10s")));
    }

    let mut folder = subject.begin(&header)?;
    folder.save("plan.toml", &plan.text)?;
    if arguments.pcap {
        folder.begin_capture()?;
    }
    remark(&announcement(&header));
    for (property, lack) in workload.hopeless_promises() {
        remark(&format!("warning: {} cannot pass, since the workload has no {lack}", property.name()));
    }
    let assignment = Assignment {
        has_clocks,
        has_disks: plan.touches_syncs(),
        captures: arguments.pcap,
        seed,
        duration: arguments.duration,
        ..subject.assignment(Task::Run(plan_source))
    };
    let outcome = subject.launch(&assignment, &mut folder, None);

    // Whatever went wrong, what was recorded is judged: a violation in it stands.
    let flushed = folder.flush();
    let history = History::open(folder.history_path()).context("cannot read back the history")?;
    let findings = check::check(&history, &[]);
    let result = report::json(&history, &findings);
    let saved = flushed.and_then(|()| folder.save("result.json", &format!("{result:#}\n")));
    let digest = Digest::new(&history, &findings, &[]);
    let saved = saved.and_then(|()| reports::write_all(&folder.path, &history, &findings, &digest));
    reports::tell_github(|| report::markdown(&digest));
    let failure = outcome.failure.or(saved.err().map(|error| format!("{error:#}")));
    let violated = findings.verdict() == Verdict::Violated;
    if arguments.json {
        print(&format!("{result}\n"))?;
    } else if failure.is_none() || violated {
        print(&format!("\n{}", report::summary(&history, &findings)))?;
    }
    remark(&format!(
        "The history, the logs and {PAGE} are in {}",
        text::printable(&folder.path.to_string_lossy())
    ));
    match (failure, arguments.expect) {
        _ if outcome.interrupted => Ok(Exit::Interrupted),
        (Some(message), expect) => Err(Failure {
            exit: if violated && expect.is_none() { Exit::Violated } else { Exit::Broken },
            message,
        }),
        (None, _) => {
            digest.expectation.inspect(|expectation| remark(&expectation.words));
            Ok(digest.outcome.into())
        }
    }
}

/// The arguments that start the same run again.
fn command(arguments: &Arguments, seed: u64) -> Vec<String> {
    let flags = [
        ("--nemesis", Some(arguments.nemesis.clone())),
        ("--duration", Some(duration::exact(arguments.duration))),
        ("--speed", arguments.speed.map(|speed| speed.to_string())),
        ("--expect", arguments.expect.map(|property| property.name().to_owned())),
        ("--seed", Some(seed.to_string())),
    ];
    let promises = arguments.promises.iter().map(|promise| ("--promise", Some(promise.clone())));
    ["run".to_owned()]
        .into_iter()
        .chain(arguments.subject.words())
        .chain(text::flags(promises.chain(flags)))
        .collect()
}

fn announcement(header: &Header) -> String {
    let RunInfo { workload, variant, plan, duration, seed, runtime, speed, .. } = &header.run;
    let variant = variant.as_ref().map(|variant| format!(" ({variant})")).unwrap_or_default();
    let speed = speed.map(|speed| format!(", speed {speed}")).unwrap_or_default();
    let nodes = header.nodes.len();
    text::printable(&format!(
        "Running {workload}{variant}: {nodes} nodes, runtime {runtime}, plan {plan} for {duration}, seed {seed}{speed}"
    ))
}
