//! `dethrone run`: one run. Start, disturb, heal, check, report.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow};

use super::output::{print, remark};
use super::{Exit, Failure};
use crate::agent::clock;
use crate::check::{self, Findings, Verdict};
use crate::cluster::sandbox;
use crate::controller::Assignment;
use crate::history::{Header, History, RunInfo};
use crate::launcher::{self, Folder, Runtime, docker};
use crate::model::{Property, duration, speed, text};
use crate::nemesis::{self, Plan};
use crate::report;
use crate::source::Source;
use crate::workload::{self, Choices, Workload};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A built-in workload's name, or a workload file
    workload: String,
    /// Apply one of the workload's variants
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Override a parameter of the workload
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// The size of the cluster, not counting its [pool] tables
    #[arg(long, value_name = "N")]
    nodes: Option<i64>,
    /// What makes the containers [default: docker if there is an image, else sandbox]
    #[arg(long)]
    runtime: Option<Runtime>,
    /// Make the nodes from this image, in place of the workload's; a [pool] keeps its own
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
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
    /// Where the run's folder is made
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
    /// Save the delivered frames as frames.pcap in the run's folder, for Wireshark
    #[arg(long)]
    pcap: bool,
    /// Print the result as one line of JSON, in place of the summary
    #[arg(long)]
    json: bool,
}

fn setting(argument: &str) -> Result<(String, String), &'static str> {
    let (key, value) = argument.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn main(mut arguments: Arguments) -> Result<Exit, Failure> {
    let source = workload::BUILT_IN.find(&arguments.workload)?;
    let choices = Choices {
        variant: arguments.variant.clone(),
        settings: arguments.settings.clone(),
        nodes: arguments.nodes,
        image: arguments.image.clone(),
        promises: arguments.promises.clone(),
        speed: arguments.speed,
    };
    let workload = Workload::load(&source, &choices)?;
    let plan_source = nemesis::BUILT_IN.find(&arguments.nemesis)?;
    // Short enough to type, and to survive any reader of JSON.
    let seed = *arguments.seed.get_or_insert_with(|| rand::random::<u32>().into());
    let plan = Plan::load(&plan_source, &workload, seed)?;
    let has_clocks = plan.touches_clocks() || workload.speed != 1.0;
    if let Some(why) = clock::unsupported().filter(|_| has_clocks) {
        return Err(anyhow!("{why}; use a plan without them, at real speed").into());
    }
    let runtime = Runtime::choose(arguments.runtime, &workload, &source)?;
    let header = header(&arguments, &source, &workload, &plan_source, runtime);
    if let Some(bounded) =
        arguments.expect.filter(|expected| expected.needs_bound() && !header.promises.contains(*expected))
    {
        let name = bounded.name();
        return Err(Failure::bad_input(format!("--expect {name} needs a bound; add --promise {name}=10s")));
    }

    let mut folder = Folder::create(&arguments.results, &header)?;
    folder.save("workload.toml", &source.text)?;
    folder.save("plan.toml", &plan.text)?;
    if arguments.pcap {
        folder.begin_capture()?;
    }
    remark(&announcement(&header));
    for (property, lack) in workload.hopeless_promises() {
        remark(&format!("warning: {} cannot pass, since the workload has no {lack}", property.name()));
    }
    let duration = arguments.duration;
    let results = arguments.results.canonicalize().unwrap_or_default();
    let assignment = Assignment {
        workload: source,
        choices,
        plan: Some(plan_source),
        has_clocks,
        has_disks: plan.touches_syncs(),
        captures: arguments.pcap,
        seed,
        duration,
        results,
    };
    let mut outcome = launcher::launch(runtime, &assignment, Some(&mut folder));
    if let Some(refusal) =
        outcome.failure.as_mut().filter(|why| sandbox::is_refusal(why) && docker::is_reachable())
    {
        *refusal += &docker_instead(Runtime::Docker.obstacle(&workload, &assignment.workload).is_some());
    }

    // Whatever went wrong, what was recorded is judged: a violation in it stands.
    let flushed = folder.flush();
    let history = History::open(folder.history_path()).context("cannot read back the history")?;
    let findings = check::check(&history, &[]);
    let result = report::json(&history, &findings);
    let saved = flushed.and_then(|()| folder.save("result.json", &format!("{result:#}\n")));
    let failure = outcome.failure.or(saved.err().map(|error| format!("{error:#}")));
    let violated = findings.verdict() == Verdict::Violated;
    if arguments.json {
        print(&format!("{result}\n"))?;
    } else if failure.is_none() || violated {
        print(&format!("\n{}", report::summary(&history, &findings)))?;
    }
    remark(&format!("The history and the logs are in {}", text::printable(&folder.path.to_string_lossy())));
    match (failure, arguments.expect) {
        _ if outcome.interrupted => Ok(Exit::Interrupted),
        (Some(message), expect) => Err(Failure {
            exit: if violated && expect.is_none() { Exit::Violated } else { Exit::Broken },
            message,
        }),
        (None, Some(property)) => Ok(expectation(property, &findings)),
        (None, None) => Ok(findings.verdict().into()),
    }
}

fn header(
    arguments: &Arguments,
    source: &Source,
    workload: &Workload,
    plan: &Source,
    runtime: Runtime,
) -> Header {
    Header {
        format: 1,
        nodes: workload.nodes(),
        model: "set",
        promises: workload.promises.clone(),
        silence: duration::exact(workload.silence()),
        torn: workload.torn,
        failover: duration::exact(workload.failover),
        candidates: workload.candidates(),
        quorum: workload.quorum,
        run: RunInfo {
            version: env!("CARGO_PKG_VERSION").to_owned(),
            workload: source.name.clone(),
            variant: arguments.variant.clone(),
            params: workload.params.clone(),
            plan: plan.name.clone(),
            duration: duration::exact(arguments.duration),
            seed: arguments.seed.unwrap_or_default(),
            runtime: runtime.name().to_owned(),
            speed: arguments.speed.filter(|speed| *speed != 1.0),
            image: arguments.image.clone(),
        },
    }
}

/// The command that was typed, changed to use Docker.
fn docker_instead(needs_image: bool) -> String {
    let mut words = vec!["dethrone".to_owned()];
    let mut typed = std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = typed.next() {
        match word.as_str() {
            "--runtime" => drop(typed.next()),
            flag if flag.starts_with("--runtime=") => {}
            _ => words.push(word),
        }
    }
    let command = shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default();
    let (image, what) = if needs_image {
        (" --image IMAGE", ", and an image with the workload's programs")
    } else {
        ("", "")
    };
    format!(
        "\nOr use the Docker engine that is here{what}:\n  {} --runtime docker{image}",
        text::printable(&command)
    )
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

/// Turns a known bug into a test, which passes as long as the bug shows.
fn expectation(property: Property, findings: &Findings) -> Exit {
    let (exit, news) = match findings.verdict_of(property) {
        Verdict::Violated => (Exit::Passed, "was violated, as expected"),
        Verdict::Passed => (Exit::Violated, "was expected to be violated, but it passed"),
        Verdict::Inconclusive => (Exit::Inconclusive, "was expected to be violated, but it is inconclusive"),
    };
    remark(&format!("{} {news}", property.name()));
    exit
}
