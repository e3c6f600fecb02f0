//! What is put to the test: a workload that has been found valid, with the choices made for it, and its runtime.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail};

use super::Runtime;
use crate::controller::{Assignment, Task};
use crate::history::{Header, RunInfo};
use crate::model::{duration, text};
use crate::runtime::account;
use crate::source::{Mistake, Source};
use crate::workload::{Choices, Workload};

/// A subject as it was asked for.
#[derive(Clone)]
pub struct Wish {
    /// What to type to name the workload.
    pub name: String,
    pub source: Source,
    pub choices: Choices,
    pub runtime: Option<Runtime>,
    pub results: PathBuf,
}

pub struct Subject {
    pub wish: Wish,
    pub workload: Workload,
    pub runtime: Runtime,
}

impl Subject {
    pub fn load(mut wish: Wish) -> Result<Self, Mistake> {
        let workload = Workload::load(&wish.source, &wish.choices)?;
        let runtime = Runtime::choose(wish.runtime, &workload, &wish.source)?;
        wish.source.saved_text = Some(workload.secrets.saved_text(&wish.source, &wish.choices));
        Ok(Self { wish, workload, runtime })
    }

    /// The same, but for some choices.
    pub fn with(&self, change: impl FnOnce(&mut Choices)) -> Result<Self, Mistake> {
        let mut wish = self.wish.clone();
        change(&mut wish.choices);
        Self::load(wish)
    }

    /// The workload's name, with the variant's.
    pub fn title(&self) -> String {
        text::title(&self.wish.source.name, self.wish.choices.variant.as_deref())
    }

    /// What `--nodes` would say.
    pub fn size(&self) -> usize {
        self.workload.members.iter().filter(|member| member.is_in_main_pool()).count()
    }

    /// The workload and the flags that change it, as they could be typed.
    pub fn words(&self) -> Vec<String> {
        let Wish { name, choices, runtime, .. } = &self.wish;
        let flags = [
            ("--variant", choices.variant.clone()),
            ("--nodes", choices.nodes.map(|nodes| nodes.to_string())),
            ("--runtime", runtime.map(|runtime| runtime.name().to_owned())),
            ("--image", choices.image.clone()),
        ];
        let secrets = &self.workload.secrets;
        let settings =
            choices.settings.iter().map(|(key, value)| ("--set", Some(secrets.setting(key, value))));
        let promises = choices.promises.iter().map(|promise| ("--promise", Some(promise.clone())));
        let speed = ("--speed", choices.speed.map(|speed| speed.to_string()));
        let flags = flags.into_iter().chain(settings).chain(promises).chain([speed]);
        [name.clone()].into_iter().chain(text::flags(flags)).collect()
    }

    /// Fails if the machine lacks what the nodes would run.
    pub fn check_needs(&self) -> Result<()> {
        if self.runtime != Runtime::Sandbox {
            return Ok(());
        }
        let unmet = self.workload.unmet_needs();
        if !unmet.is_empty() {
            let lines = unmet.iter().map(|need| {
                format!("\n  {}", text::printable(&format!("{}, from {}", need.what, need.from)))
            });
            let (name, lines) = (text::printable(&self.wish.source.name), String::from_iter(lines));
            bail!("{name} needs what is not on this machine; install:{}", self.workload.secrets.hide(&lines));
        }
        for user in self.workload.members.iter().filter_map(|member| member.user.as_ref()) {
            account::find(user)
                .map_err(|error| anyhow!(text::printable(&self.workload.secrets.hide(&error.to_string()))))?;
        }
        Ok(())
    }

    /// The folder in which this workload's runs land.
    pub fn home(&self) -> PathBuf {
        self.wish.results.join(&self.wish.source.name)
    }

    pub fn header(&self, plan: &str, length: Duration, seed: u64) -> Header {
        let (workload, Wish { source, choices, .. }) = (&self.workload, &self.wish);
        Header {
            format: 1,
            nodes: workload.nodes(),
            model: workload.model(),
            promises: workload.promises.clone(),
            silence: duration::exact(workload.silence()),
            torn: workload.torn,
            failover: duration::exact(workload.failover),
            candidates: workload.candidates(),
            quorum: workload.quorum,
            witness: workload.witness.is_some(),
            run: RunInfo {
                version: env!("CARGO_PKG_VERSION").to_owned(),
                workload: source.name.clone(),
                folder: source.folder.as_ref().map(|folder| folder.to_string_lossy().into_owned()),
                variant: choices.variant.clone(),
                params: workload.params.clone(),
                plan: plan.to_owned(),
                duration: duration::exact(length),
                tries_each_kind: false,
                ready_within: Some(duration::exact(workload.ready_within)),
                default_promises: workload.default_promises.iter().map(|it| it.name().to_owned()).collect(),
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
        let Wish { source, choices, results, .. } = self.wish.clone();
        let results = results.canonicalize().unwrap_or_default();
        Assignment { choices, results, ..Assignment::new(source, task) }
    }
}
