//! What the commands that start a cluster share: the workload, the flags that adjust it, and its launch.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::anyhow;

use super::Failure;
use crate::cluster::{account, sandbox};
use crate::controller::{Assignment, Task};
use crate::history::{Header, RunInfo};
use crate::launcher::{self, Folder, Inspector, Outcome, Runtime, docker};
use crate::model::{duration, text};
use crate::source::Source;
use crate::workload::{self, Choices, Workload};

#[derive(Debug, clap::Args)]
#[group(skip)]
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
    /// Where the run's folder is made
    #[arg(long, value_name = "DIR", default_value = "results")]
    results: PathBuf,
}

impl Arguments {
    /// The workload and the flags that change it, as they could be typed.
    pub fn words(&self) -> Vec<String> {
        let flags = [
            ("--variant", self.variant.clone()),
            ("--nodes", self.nodes.map(|nodes| nodes.to_string())),
            ("--runtime", self.runtime.map(|runtime| runtime.name().to_owned())),
            ("--image", self.image.clone()),
        ];
        let settings = self.settings.iter().map(|(key, value)| ("--set", Some(format!("{key}={value}"))));
        [self.workload.clone()].into_iter().chain(text::flags(flags.into_iter().chain(settings))).collect()
    }
}

fn setting(argument: &str) -> Result<(String, String), &'static str> {
    let (key, value) = argument.split_once('=').ok_or("write KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

/// A workload that has been found valid, and its runtime.
pub struct Subject {
    pub source: Source,
    pub choices: Choices,
    pub workload: Workload,
    pub runtime: Runtime,
    pub results: PathBuf,
}

impl Subject {
    pub fn load(arguments: &Arguments, promises: &[String], speed: Option<f64>) -> Result<Self, Failure> {
        let source = workload::BUILT_IN.find(&arguments.workload)?;
        let choices = Choices {
            variant: arguments.variant.clone(),
            settings: arguments.settings.clone(),
            nodes: arguments.nodes,
            image: arguments.image.clone(),
            promises: promises.to_vec(),
            speed,
        };
        let workload = Workload::load(&source, &choices)?;
        let runtime = Runtime::choose(arguments.runtime, &workload, &source)?;
        Ok(Self { source, choices, workload, runtime, results: arguments.results.clone() })
    }

    /// Makes the run's folder, unless the machine lacks what the nodes would run.
    pub fn begin(&self, header: &Header) -> Result<Folder, Failure> {
        let unmet = self.workload.unmet_needs();
        if self.runtime == Runtime::Sandbox && !unmet.is_empty() {
            let lines = unmet.iter().map(|need| {
                format!("\n  {}", text::printable(&format!("{}, from {}", need.what, need.from)))
            });
            let (name, lines) = (text::printable(&self.source.name), String::from_iter(lines));
            return Err(anyhow!("{name} needs what is not on this machine; install:{lines}").into());
        }
        for user in self
            .workload
            .members
            .iter()
            .filter_map(|member| member.user.as_ref())
            .filter(|_| self.runtime == Runtime::Sandbox)
        {
            account::find(user).map_err(|error| anyhow!(text::printable(&error.to_string())))?;
        }
        let folder = Folder::create(&self.results, header)?;
        folder.save_workload(&self.source)?;
        Ok(folder)
    }

    pub fn header(&self, plan: &str, length: Duration, seed: u64) -> Header {
        let Self { workload, choices, .. } = self;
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
            witness: workload.witness.is_some(),
            run: RunInfo {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                workload: self.source.name.clone(),
                variant: choices.variant.clone(),
                params: workload.params.clone(),
                plan: plan.to_owned(),
                duration: duration::exact(length),
                seed,
                runtime: self.runtime.name().to_owned(),
                speed: choices.speed.filter(|speed| *speed != 1.0),
                image: choices.image.clone(),
                command: Vec::new(),
                expect: None,
                began: Some(humantime::format_rfc3339_seconds(SystemTime::now()).to_string()),
                kernel: std::fs::read_to_string("/proc/sys/kernel/osrelease")
                    .ok()
                    .map(|release| format!("Linux {}", release.trim())),
            },
        }
    }

    /// An assignment with none of the extras that a plan may need.
    pub fn assignment(&self, task: Task) -> Assignment {
        let results = self.results.canonicalize().unwrap_or_default();
        Assignment { choices: self.choices.clone(), results, ..Assignment::new(self.source.clone(), task) }
    }

    pub fn launch(
        &self,
        assignment: &Assignment,
        folder: &mut Folder,
        inspector: Option<&mut Inspector>,
    ) -> Outcome {
        let mut outcome = launcher::launch(self.runtime, assignment, Some(folder), inspector);
        if let Some(refusal) =
            outcome.failure.as_mut().filter(|why| sandbox::is_refusal(why) && docker::is_reachable())
        {
            *refusal += &docker_instead(Runtime::Docker.obstacle(&self.workload, &self.source).is_some());
        }
        outcome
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
