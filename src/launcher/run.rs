//! A validated run: a test's configuration, a plan and a seed.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::{RunDir, TestConfig};
use crate::controller::{RunSpec, Task};
use crate::fault::Device;
use crate::model::{Property, duration, text};
use crate::plan::{Plan, Round};
use crate::source::{ConfigError, Source};

pub struct Run {
    pub config: Arc<TestConfig>,
    /// The plan's file.
    pub source: Source,
    pub plan: Plan,
    pub duration: Duration,
    /// Whether the run continues past `duration` until it has tried each kind of fault in the plan.
    pub tries_each_kind: bool,
    /// Whether more rounds are added to the plan while it is played.
    is_open_ended: bool,
    /// Whether the run reports what the nodes did in each round.
    pub surveys: bool,
    /// What the nodes get besides the devices that the plan needs, for the rounds that may be added.
    pub more_devices: BTreeSet<Device>,
    pub seed: u64,
    pub expect: Option<Property>,
}

impl Run {
    /// The minimum time for which faults are injected if there is no `--duration`.
    const DEFAULT_DURATION: Duration = Duration::from_secs(15);

    /// A random seed that is short enough to type, and small enough for any JSON reader.
    pub fn random_seed() -> u64 {
        rand::random::<u32>().into()
    }

    pub fn new(
        config: Arc<TestConfig>,
        source: Source,
        duration: Duration,
        seed: u64,
        expect: Option<Property>,
    ) -> Result<Self, ConfigError> {
        let plan = Plan::load(&source, &config.workload, seed)?;
        config.check_expectation(expect)?;
        Ok(Self {
            config,
            source,
            plan,
            duration,
            tries_each_kind: false,
            is_open_ended: false,
            surveys: false,
            more_devices: BTreeSet::new(),
            seed,
            expect,
        })
    }

    /// A run with no `--duration`. It tries each kind of fault in the plan, whatever the seed.
    pub fn of_each_kind(
        config: Arc<TestConfig>,
        source: Source,
        seed: u64,
        expect: Option<Property>,
    ) -> Result<Self, ConfigError> {
        let plan = Plan::load_whole(&source, &config.workload)?;
        config.check_expectation(expect)?;
        Ok(Self {
            config,
            source,
            plan,
            duration: Self::DEFAULT_DURATION,
            tries_each_kind: true,
            is_open_ended: false,
            surveys: false,
            more_devices: BTreeSet::new(),
            seed,
            expect,
        })
    }

    /// The same run, which plays its round once. An open-ended one asks for another after each
    /// [`Interlude`](super::Interlude).
    pub fn in_order(self, is_open_ended: bool) -> Self {
        let description = "The rounds that a hunt played on one cluster".to_owned();
        let plan = Plan { description, in_order: true, ..self.plan };
        Self { source: Source::from_text("hunt", plan.to_string()), plan, is_open_ended, ..self }
    }

    /// Whether the nodes are traced only for faults that the run may do without.
    pub fn has_optional_clocks(&self) -> bool {
        self.plan.touches_clocks() && self.plan.is_flexible && self.config.workload.speed == 1.0
    }

    fn has_clocks(&self) -> bool {
        self.plan.touches_clocks() || self.config.workload.speed != 1.0
    }

    /// Fails if this machine cannot execute the run.
    pub fn check_needs(&self) -> Result<()> {
        self.config.check_needs()?;
        if self.plan.devices().contains(&Device::Images) { self.config.check_upgrade() } else { Ok(()) }
    }

    /// The arguments that start such a run, with any seed. `nemesis` names the plan.
    pub fn command(&self, nemesis: &str) -> Vec<String> {
        let length = (!self.tries_each_kind).then(|| duration::exact(self.duration));
        let flags = [("--nemesis", Some(nemesis.to_owned())), ("--duration", length)];
        ["run".to_owned()]
            .into_iter()
            .chain(self.config.arguments())
            .chain(text::flag_arguments(flags))
            .collect()
    }

    /// Makes the run's directory in `home`. The saved command names the plan as `nemesis`, and otherwise by its saved copy.
    pub fn begin(&self, home: &Path, nemesis: Option<&str>) -> Result<RunDir> {
        let path = RunDir::reserve(home, &self.seed.to_string())?;
        let mut header = self.config.header(&self.source.name, self.duration, self.seed);
        self.plan.rounds.iter().flat_map(Round::expectations).for_each(|it| header.promises.add_own(it));
        header.run.tries_each_kind = self.tries_each_kind;
        header.run.expect = self.expect.map(|property| property.name().to_owned());
        header.run.command = self.command(nemesis.unwrap_or(&path.join(RunDir::PLAN).to_string_lossy()));
        let flags = [("--expect", header.run.expect.clone()), ("--seed", Some(self.seed.to_string()))];
        header.run.command.extend(text::flag_arguments(flags));
        let dir = RunDir::begin(path, &header, &self.config.options.source)?;
        dir.save(RunDir::PLAN, &self.plan.to_string())?;
        Ok(dir)
    }

    /// One line for the user, whose control characters are not yet escaped.
    pub fn describe(&self) -> String {
        let Self { config, source, seed, .. } = self;
        let (title, nodes) = (config.title(), text::counted(config.workload.members.len(), "node"));
        let (runtime, plan, length) = (config.runtime.name(), &source.name, duration::exact(self.duration));
        let at_least = if self.tries_each_kind { "at least " } else { "" };
        let length =
            if self.plan.in_order { "in order".to_owned() } else { format!("for {at_least}{length}") };
        let speed = config.workload.speed;
        let speed = if speed == 1.0 { String::new() } else { format!(", speed {speed}") };
        format!("{title}: {nodes}, runtime {runtime}, plan {plan} {length}, seed {seed}{speed}")
    }

    pub fn devices(&self) -> BTreeSet<Device> {
        let clock = self.has_clocks().then_some(Device::Clock);
        self.plan.devices().into_iter().chain(clock).chain(self.more_devices.iter().copied()).collect()
    }

    pub fn spec(&self) -> RunSpec {
        RunSpec {
            has_clocks: self.has_clocks(),
            devices: self.devices(),
            surveys: self.surveys,
            watches_writes: self
                .expect
                .map_or(self.config.workload.promises.contains(Property::NoLostWrites), |it| {
                    it == Property::NoLostWrites
                }),
            seed: self.seed,
            duration: self.duration,
            tries_each_kind: self.tries_each_kind,
            is_open_ended: self.is_open_ended,
            ..self.config.spec(Task::Run(self.source.clone()))
        }
    }
}
