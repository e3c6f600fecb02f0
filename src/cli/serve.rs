//! `dethrone serve`: keeps a cluster up for a client that sends it steps as JSON lines, and ends with a verdict.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::options::{self, VerdictFlags, WorkloadFlags};
use super::output::{add_job_summary, print_line, status};
use super::{Exit, Failure, command_line};
use crate::check::{self, Verdict};
use crate::controller::{RunSpec, Task};
use crate::launcher::{self, Run, RunDir, reports};
use crate::plan;
use crate::report::{self, Digest};

/// The start of the saved plan, to which each step is added as it is played.
const PLAN: &str = "description = \"The steps that a client asked for\"\nin-order = true\n";

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    workload: WorkloadFlags,
    /// Seeds the choice of targets [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    verdict: VerdictFlags,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let (config, expect) = (Arc::new(arguments.workload.load(&arguments.verdict)?), arguments.verdict.expect);
    let seed = arguments.seed.unwrap_or_else(Run::random_seed);
    // The nodes are prepared as for a default run, so that they can take every fault that the workload tolerates.
    let like = Run::of_each_kind(
        config.clone(),
        plan::BUILT_IN.built_in("mixed").map_err(Failure::bad_input)?,
        seed,
        expect,
    )?;
    like.check_needs()?;
    options::warn_of_untestable_promises(&config);
    let mut header = config.header("serve", Duration::ZERO, seed);
    header.run.expect = expect.map(|property| property.name().to_owned());
    let path = RunDir::reserve(&config.runs_dir(), &seed.to_string())?;
    header.run.command = vec!["replay".to_owned(), path.to_string_lossy().into_owned()];
    let mut dir = RunDir::begin(path, &header, &config.options.source)?;
    dir.save(RunDir::PLAN, PLAN)?;
    launcher::link_latest(&config.options.results, &dir.path);

    let outcome = launcher::serve(
        &config,
        &RunSpec { task: Task::Serve(like.source.clone()), ..like.spec() },
        &mut dir,
    );
    dir.flush()?;
    let history = dir.read_history()?;
    let findings = check::check(&history, &[]);
    let digest = Digest::new(&history, &findings, &command_line::arguments());
    reports::write_result(&dir.path, &history, &findings, &digest)?;
    add_job_summary(|| report::markdown(&digest));
    print_line(json!({
        "ok": outcome.failure.is_none(),
        "error": outcome.failure,
        "verdict": digest.outcome.name(),
        "summary": console::strip_ansi_codes(&report::summary(&history, &findings)),
        "report": dir.path.join(reports::PAGE).to_string_lossy(),
        "result": report::json(&history, &findings),
    }))?;
    status!("The history, the logs and {} are in {}", reports::PAGE, dir.path.display());
    if outcome.interrupted {
        return Ok(Exit::Interrupted);
    }
    Exit::of_test(outcome.failure, findings.verdict() == Verdict::Violated && expect.is_none(), &digest)
}
