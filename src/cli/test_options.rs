//! What the commands that start a cluster share: the flags that name and adjust a workload, and its launch.

use std::path::PathBuf;

use super::Failure;
use super::output::remark;
use crate::controller::RunSpec;
use crate::launcher::{self, Audience, Outcome, RunDir, Runtime, TestConfig, TestOptions};
use crate::model::{Property, speed, text};
use crate::runtime::docker::host;
use crate::runtime::sandbox;
use crate::workload::{self, Choices};

#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// A built-in workload's name, or a workload file; write builtin:NAME or ./NAME where a name is both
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
    /// Where the run's directory is made
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
}

/// The flags of the commands that give a verdict.
#[derive(Debug, Default, clap::Args)]
pub struct Terms {
    /// Run all clocks N times faster; durations of faults are then in the cluster's time
    #[arg(long, value_name = "N", value_parser = speed::parse, allow_negative_numbers = true)]
    speed: Option<f64>,
    /// Add or change a promise; NAME=false withdraws it
    #[arg(long = "promise", value_name = "NAME[=VALUE]")]
    promises: Vec<String>,
    /// Exit with 0 if this property is violated, 1 if it passed, 3 if neither
    #[arg(long, value_name = "NAME")]
    pub expect: Option<Property>,
}

impl Arguments {
    pub fn load(self, terms: &Terms) -> Result<TestConfig, Failure> {
        let config = TestConfig::load(self.options(terms)?)?;
        super::typed::hide_secrets_of(&config);
        Ok(config)
    }

    pub fn options(self, terms: &Terms) -> Result<TestOptions, Failure> {
        let Self { workload: name, variant, settings, nodes, runtime, image, results } = self;
        let (promises, speed) = (terms.promises.clone(), terms.speed);
        let choices = Choices { variant, settings, nodes, image, promises, speed };
        Ok(TestOptions { source: workload::BUILT_IN.find(&name)?, name, choices, runtime, results })
    }
}

pub fn setting(argument: &str) -> Result<(String, String), &'static str> {
    let (key, value) = argument.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

pub fn warn_of_hopeless_promises(config: &TestConfig) {
    for (property, lack) in config.workload.hopeless_promises() {
        remark(&format!("warning: {} cannot pass, since the workload has no {lack}", property.name()));
    }
}

/// Carries out an assignment while a person watches.
pub fn launch(config: &TestConfig, spec: &RunSpec, dir: &mut RunDir, audience: Audience) -> Outcome {
    launcher::link_latest(&config.options.results, &dir.path);
    let outcome = launcher::launch(config.runtime, spec, Some(dir), audience);
    Outcome { failure: outcome.failure.map(|why| with_advice(config, why)), ..outcome }
}

/// Where the sandbox is refused but Docker is there, adds the command that was typed, changed to use that.
pub fn with_advice(config: &TestConfig, failure: String) -> String {
    if !sandbox::is_refusal(&failure) || !host::is_reachable() {
        return failure;
    }
    let mut words = Vec::new();
    let mut typed = super::typed().into_iter();
    while let Some(word) = typed.next() {
        match word.as_str() {
            "--runtime" => drop(typed.next()),
            flag if flag.starts_with("--runtime=") => {}
            _ => words.push(word),
        }
    }
    let (image, what) = match Runtime::Docker.obstacle(&config.workload, &config.options.source) {
        Some(_) => (" --image IMAGE", ", and an image with the workload's programs"),
        None => ("", ""),
    };
    let command = text::printable(&text::command(&words));
    format!("{failure}\nOr use the Docker engine that is here{what}:\n  {command} --runtime docker{image}")
}
