//! One run that has been found valid: a subject, a plan and a seed.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};

use super::{Folder, Subject};
use crate::agent::clock;
use crate::controller::{Assignment, Task};
use crate::model::{Property, duration, text};
use crate::plan::Plan;
use crate::source::{Mistake, Source};

pub struct Run {
    pub subject: Arc<Subject>,
    pub source: Source,
    pub plan: Plan,
    pub duration: Duration,
    /// Whether it goes on past `duration` until it has tried each kind of fault in the plan.
    pub tries_each_kind: bool,
    pub seed: u64,
    pub expect: Option<Property>,
}

impl Run {
    /// How long faults go on at least, unless the user says.
    const DEFAULT_DURATION: Duration = Duration::from_secs(15);

    /// Short enough to type, and to survive any reader of JSON.
    pub fn any_seed() -> u64 {
        rand::random::<u32>().into()
    }

    pub fn new(
        subject: Arc<Subject>,
        source: Source,
        duration: Duration,
        seed: u64,
        expect: Option<Property>,
    ) -> Result<Self, Mistake> {
        let plan = Plan::load(&source, &subject.workload, seed)?;
        subject.check_expectation(expect)?;
        Ok(Self { subject, source, plan, duration, tries_each_kind: false, seed, expect })
    }

    /// A run with no `--duration`. No seed leaves a kind of fault out of it.
    pub fn of_each_kind(
        subject: Arc<Subject>,
        source: Source,
        seed: u64,
        expect: Option<Property>,
    ) -> Result<Self, Mistake> {
        let plan = Plan::load_whole(&source, &subject.workload)?;
        Ok(Self {
            plan,
            tries_each_kind: true,
            ..Self::new(subject, source, Self::DEFAULT_DURATION, seed, expect)?
        })
    }

    /// Whether the nodes are traced only for faults that the run may do without.
    pub fn has_optional_clocks(&self) -> bool {
        self.plan.touches_clocks() && self.plan.is_flexible && self.subject.workload.speed == 1.0
    }

    fn has_clocks(&self) -> bool {
        self.plan.touches_clocks() || self.subject.workload.speed != 1.0
    }

    /// Fails if this machine cannot carry it out.
    pub fn check_needs(&self) -> Result<()> {
        if let Some(why) = clock::unsupported().filter(|_| self.has_clocks() && !self.has_optional_clocks()) {
            bail!("{why}; use a plan without them, at real speed");
        }
        self.subject.check_needs()
    }

    /// The arguments that start such a run, with any seed. `nemesis` names the plan.
    pub fn command(&self, nemesis: &str) -> Vec<String> {
        let length = (!self.tries_each_kind).then(|| duration::exact(self.duration));
        let flags = [("--nemesis", Some(nemesis.to_owned())), ("--duration", length)];
        ["run".to_owned()].into_iter().chain(self.subject.words()).chain(text::flags(flags)).collect()
    }

    /// Makes its folder in `home`. Unless `nemesis` names the plan, the copy in that folder stands for it.
    pub fn begin(&self, home: &Path, nemesis: Option<&str>) -> Result<Folder> {
        let path = Folder::reserve(home, &self.seed.to_string())?;
        let mut header = self.subject.header(&self.source.name, self.duration, self.seed);
        header.run.tries_each_kind = self.tries_each_kind;
        header.run.expect = self.expect.map(|property| property.name().to_owned());
        header.run.command = self.command(nemesis.unwrap_or(&path.join(Folder::PLAN).to_string_lossy()));
        let flags = [("--expect", header.run.expect.clone()), ("--seed", Some(self.seed.to_string()))];
        header.run.command.extend(text::flags(flags));
        let folder = Folder::begin(path, &header, &self.subject.wish.source)?;
        folder.save(Folder::PLAN, &self.plan.text)?;
        Ok(folder)
    }

    pub fn assignment(&self) -> Assignment {
        Assignment {
            has_clocks: self.has_clocks(),
            has_disks: self.plan.touches_syncs(),
            seed: self.seed,
            duration: self.duration,
            tries_each_kind: self.tries_each_kind,
            ..self.subject.assignment(Task::Run(self.source.clone()))
        }
    }
}

impl Subject {
    /// A property that means nothing without a bound can be expected only if a promise gives it one.
    pub fn check_expectation(&self, expect: Option<Property>) -> Result<(), Mistake> {
        match expect.filter(|expected| expected.needs_bound() && !self.workload.promises.contains(*expected))
        {
            Some(property) => {
                let name = property.name();
                Err(Mistake(format!("--expect {name} needs a bound; add --promise {name}=10s")))
            }
            None => Ok(()),
        }
    }
}
