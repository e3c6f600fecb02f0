//! The flags that several commands share, and the steps that their commands have in common.

use std::path::PathBuf;

use clap::builder::{NonEmptyStringValueParser, RangedI64ValueParser};

use super::output::status;
use super::{Failure, command_line};
use crate::controller::RunSpec;
use crate::hunt::{self, RecordedRun};
use crate::launcher::{self, RunDir, RunOutcome, Runtime, TestConfig, TestOptions, TryOutput};
use crate::model::{Property, speed, text};
use crate::runtime::{docker, sandbox};
use crate::workload::{self, Choices, Workload};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct WorkloadFlags {
    /// A built-in workload's name, or a workload file; write builtin:NAME or ./NAME where a name is both
    workload: String,
    /// Apply one of the workload's variants
    #[arg(long, value_name = "NAME")]
    variant: Option<String>,
    /// Override a parameter of the workload
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    settings: Vec<(String, String)>,
    /// How many nodes the main pool has
    #[arg(long, value_name = "N")]
    nodes: Option<i64>,
    /// What makes the containers [default: docker if there is an image, else sandbox]
    #[arg(long)]
    runtime: Option<Runtime>,
    /// Make the nodes from this image, in place of the workload's; other pools keep theirs
    #[arg(long, value_name = "NAME")]
    image: Option<String>,
    /// Where the run's directory is made
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
}

/// The flags of the commands that give a verdict.
#[derive(Debug, Default, clap::Args)]
pub struct VerdictFlags {
    /// Run all clocks N times faster; durations of faults are then in the cluster's time
    #[arg(long, value_name = "N", value_parser = speed::parse, allow_negative_numbers = true)]
    pub speed: Option<f64>,
    /// Add or change a promise; NAME=false withdraws it
    #[arg(long = "promise", value_name = "NAME[=VALUE]")]
    promises: Vec<String>,
    /// Exit with 0 if this property is violated, 1 if it passed, 3 if neither
    #[arg(long, value_name = "NAME")]
    pub expect: Option<Property>,
}

impl WorkloadFlags {
    pub fn load(self, verdict: &VerdictFlags) -> Result<TestConfig, Failure> {
        let config = TestConfig::load(self.options(verdict)?)?;
        command_line::hide_secrets_of(&config);
        print_notes(&config.workload);
        Ok(config)
    }

    pub fn options(self, verdict: &VerdictFlags) -> Result<TestOptions, Failure> {
        let Self { workload: name, variant, settings, nodes, runtime, image, results } = self;
        let (promises, speed) = (verdict.promises.clone(), verdict.speed);
        let choices = Choices { variant, settings, nodes, image, promises, speed };
        Ok(TestOptions { source: workload::BUILT_IN.find(&name)?, name, choices, runtime, results })
    }
}

/// The flags of the commands that play a saved run again.
#[derive(Debug, clap::Args)]
pub struct SavedRunFlags {
    /// A run's directory
    #[arg(value_name = "RUN")]
    pub dir: PathBuf,
    /// Give the value of a secret parameter, which the run did not save
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    secrets: Vec<(String, String)>,
    /// Where the programs beside the workload are, if they have moved
    #[arg(long, value_name = "DIR")]
    workload_dir: Option<PathBuf>,
    /// Where the new runs' directories are made
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
}

impl SavedRunFlags {
    pub fn open(&self) -> Result<RecordedRun, Failure> {
        let Self { dir, secrets, workload_dir, results } = self;
        let saved = RecordedRun::open(dir, workload_dir.as_deref(), results.clone(), secrets)?;
        command_line::hide_secrets_of(&saved.run.config);
        saved.run.check_needs()?;
        if saved.is_workload_edited() {
            let mut command = saved
                .run
                .command(&dir.canonicalize().unwrap_or(dir.clone()).join(RunDir::PLAN).to_string_lossy());
            command.extend(["--seed".to_owned(), saved.run.seed.to_string()]);
            let (name, command) = (&saved.run.config.options.name, text::shell_command(&command));
            status!(
                "note: {name} has changed since this run, and the saved copy is used. To try the change:"
            );
            status!("  {command}");
        }
        Ok(saved)
    }
}

#[derive(Debug, clap::Args)]
pub struct Jobs {
    /// How many runs go in parallel [default: as many as the machine can handle]
    #[arg(long = "jobs", id = "jobs", value_name = "N", value_parser = count_up_to(1000))]
    pub count: Option<usize>,
}

#[derive(Debug, clap::Args)]
pub struct HuntId {
    /// The id that tells the shards of this hunt from those of an earlier one [default: the CI run's id]
    #[arg(long = "hunt-id", id = "hunt_id", value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub given: Option<String>,
}

impl HuntId {
    pub fn or_default(&self) -> Option<String> {
        self.given.clone().or_else(hunt::ci_run_id)
    }
}

pub fn count_up_to(max: i64) -> RangedI64ValueParser<usize> {
    RangedI64ValueParser::new().range(1..=max)
}

fn setting(argument: &str) -> Result<(String, String), &'static str> {
    let (key, value) = argument.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// Explains each promise that the workload gives no means to test.
pub fn untestable_promises(config: &TestConfig) -> impl Iterator<Item = String> {
    let promises = config.workload.uncheckable_promises();
    promises.map(|(it, missing)| format!("{} cannot pass, since the workload has no {missing}", it.name()))
}

/// Says how a run differs from what its Compose file asks for.
pub fn print_notes(Workload { notes, secrets, .. }: &Workload) {
    notes.iter().for_each(|note| status!("note: {}", secrets.hide(note)));
}

pub fn warn_of_untestable_promises(config: &TestConfig) {
    untestable_promises(config).for_each(|why| status!("warning: {why}"));
}

/// Launches a run in the foreground.
pub fn launch(
    config: &TestConfig,
    spec: &RunSpec,
    dir: &mut RunDir,
    output: Option<&mut TryOutput>,
) -> RunOutcome {
    launcher::link_latest(&config.options.results, &dir.path);
    let outcome = launcher::launch(config.runtime, spec, Some(dir), output);
    RunOutcome { failure: outcome.failure.map(|why| suggest_docker(config, why)), ..outcome }
}

/// If the machine does not allow the sandbox but has Docker, adds the equivalent command for Docker to a failure.
pub fn suggest_docker(config: &TestConfig, failure: String) -> String {
    if !sandbox::is_refusal(&failure) || !docker::host::is_reachable() {
        return failure;
    }
    let mut words = Vec::new();
    let mut typed = command_line::arguments().into_iter();
    while let Some(word) = typed.next() {
        match word.as_str() {
            "--runtime" => drop(typed.next()),
            flag if flag.starts_with("--runtime=") => {}
            _ => words.push(word),
        }
    }
    let (image, requirement) = match Runtime::Docker.obstacle(&config.workload, &config.options.source) {
        Some(_) => (" --image IMAGE", ", and an image with the workload's programs"),
        None => ("", ""),
    };
    let command = text::printable(&text::shell_command(&words));
    format!(
        "{failure}\nOr use the Docker engine that is here{requirement}:\n  {command} --runtime docker{image}"
    )
}
