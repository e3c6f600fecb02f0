//! A plan of one round that a campaign can change, with the cluster that it is for.
//!
//! Its steps are the tables of a plan file, and it is read back as one. So it can say nothing that a user could not.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use toml::{Table, Value};

use crate::fault::FaultKind;
use crate::launcher::{Run, TestConfig};
use crate::model::Property;
use crate::plan::{self, Plan};
use crate::source::Source;

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct CandidatePlan {
    /// The plan that it is or comes from.
    #[serde(skip)]
    pub name: String,
    pub description: String,
    /// Whether its plan may begin with it.
    #[serde(rename = "first")]
    pub opens: bool,
    #[serde(rename = "step")]
    pub steps: Vec<Table>,
    /// The size of the main pool.
    #[serde(skip)]
    pub nodes: usize,
    /// How long the round is played again.
    #[serde(skip)]
    pub duration: Duration,
    /// Its place on a hunt's agenda, if it is played for that.
    #[serde(skip)]
    pub round: Option<usize>,
}

/// The parts of a plan file that drafts are made from.
#[derive(Default, Deserialize)]
#[serde(default)]
struct File {
    description: String,
    step: Vec<Table>,
    round: Vec<CandidatePlan>,
}

impl CandidatePlan {
    /// One for each round of a plan, played once.
    pub fn rounds(name: &str, plan: &Plan, nodes: usize) -> Vec<Self> {
        let written = Self::written(&Source::made(name, plan.text.clone()));
        written.into_iter().map(|round| Self { nodes, ..round }).collect()
    }

    /// One for each round of a valid plan file, with no size yet. A round that only names another plan has no steps.
    pub fn written(source: &Source) -> Vec<Self> {
        let mut file: File = toml::from_str(&source.text).expect("the plan is valid");
        if file.round.is_empty() {
            file.round.push(Self { steps: file.step, ..Self::default() });
        }
        let is_alone = file.round.len() == 1;
        let own = |round: Self| Self {
            name: source.name.clone(),
            description: if round.description.is_empty() {
                file.description.clone()
            } else {
                round.description
            },
            opens: round.opens || is_alone,
            ..round
        };
        file.round.into_iter().map(own).collect()
    }

    /// The kinds of fault that it has. Unlike a plan's, they are known even where it does not suit the cluster.
    pub fn kinds(&self) -> BTreeSet<FaultKind> {
        self.steps.iter().flat_map(Table::keys).filter_map(|key| kind_of(key)).collect()
    }

    /// The same round, with no jump of the clock aimed at a support node.
    pub fn sparing_support(mut self) -> Self {
        let mut wide = Vec::from(["all", "others", "support"].map(String::from));
        for step in &mut self.steps {
            let is_wide = wide.iter().any(|target| uses(step, target));
            let jump = step.iter_mut().find(|(key, _)| kind_of(key) == Some(FaultKind::ClockJump));
            match jump.filter(|_| is_wide) {
                Some((_, target)) => {
                    *target =
                        if target.as_str() == Some("others") { "followers" } else { "candidates" }.into();
                }
                None => wide.extend(name(step).filter(|_| is_wide).map(String::from)),
            }
        }
        self
    }

    /// Several as one, with what a run does between rounds.
    pub fn joined(rounds: &[Self]) -> Self {
        let between = [step("heal = 'all'"), step("await = 'converged'")];
        let steps = Vec::from_iter(rounds.iter().map(|round| &round.steps[..])).join(&between[..]);
        Self { steps, duration: Duration::ZERO, ..rounds[0].clone() }
    }

    /// A plan file.
    pub fn text(&self) -> String {
        let steps = self.steps.iter().map(|step| format!("\n[[step]]\n{}\n", entries(step).join("\n")));
        format!("description = {}\n{}", Value::from(self.description.as_str()), String::from_iter(steps))
    }

    /// A line for each step.
    pub fn lines(&self) -> Vec<String> {
        self.steps.iter().map(|step| entries(step).join(", ")).collect()
    }

    /// What two drafts share if they do the same.
    pub fn essence(&self) -> (Vec<String>, usize, Duration) {
        (self.lines(), self.nodes, self.duration)
    }

    /// Its run, unless it does not suit the subject.
    pub fn run(&self, config: &Arc<TestConfig>, seed: u64, expect: Option<Property>) -> Option<Run> {
        let source = Source::made(&self.name, self.text());
        Run::new(resized(config, self.nodes)?, source, self.duration, seed, expect).ok()
    }

    /// Without some steps, and without those that need a name which only they gave.
    pub fn without(&self, range: Range<usize>) -> Self {
        let (mut steps, mut lost) = (Vec::<Table>::new(), Vec::<&str>::new());
        for (place, step) in self.steps.iter().enumerate() {
            if range.contains(&place) || lost.iter().any(|name| uses(step, name)) {
                lost.extend(name(step).filter(|given| !steps.iter().any(|kept| name(kept) == Some(given))));
            } else {
                lost.retain(|lost| Some(*lost) != name(step));
                steps.push(step.clone());
            }
        }
        Self { steps, ..self.clone() }
    }

    /// Without the names that no step uses.
    pub fn tidied(mut self) -> Self {
        for place in 0..self.steps.len() {
            let later = &self.steps[place + 1..];
            if name(&self.steps[place]).is_some_and(|name| !later.iter().any(|step| uses(step, name))) {
                self.steps[place].remove("name");
            }
        }
        self
    }
}

/// The subject on a cluster of another size. A file may fix a quorum that holds only for its own size, and then the
/// checks would accuse the system of our mistake. So the quorum must be seen to follow a rule, and nodes that
/// count votes must be seen to be told of each other.
pub fn resized(config: &Arc<TestConfig>, nodes: usize) -> Option<Arc<TestConfig>> {
    if nodes == config.size() {
        return Some(config.clone());
    }
    let other = config.with(|choices| choices.nodes = Some(nodes as i64)).ok()?;
    let both = [&config.workload, &other.workload];
    let is_majority = both.iter().all(|workload| workload.quorum == workload.candidates().len() / 2 + 1);
    let is_one = both.iter().all(|workload| workload.quorum == 1);
    let is_told = !config.workload.members[0].starts_like(&other.workload.members[0]);
    (is_majority && is_told && nodes >= 3 || is_one && nodes >= 2).then(|| Arc::new(other))
}

/// A step of our own, written as the inside of an inline table.
pub fn step(text: &str) -> Table {
    match format!("{{ {text} }}").parse() {
        Ok(Value::Table(step)) => step,
        _ => unreachable!("`{text}` is no step"),
    }
}

/// The kind of fault of a step that has this key.
fn kind_of(verb: &str) -> Option<FaultKind> {
    Some(match verb {
        "isolate" | "partition" | "cut" | "bridge" | "ring" | "chain" | "cut-clients" | "slow" => {
            FaultKind::Network
        }
        "pause" => FaultKind::Pause,
        "crash" | "stop" | "restart" => FaultKind::Crash,
        "step-clock" | "strobe-clock" => FaultKind::ClockJump,
        "drift-clock" => FaultKind::ClockDrift,
        "power-loss" => FaultKind::PowerLoss,
        "stall-disk" => FaultKind::DiskStall,
        "fail-disk" => FaultKind::DiskErrors,
        "wipe" => FaultKind::Wipe,
        "command" => FaultKind::Command,
        _ => return None,
    })
}

/// The name that a step gives.
pub fn name(step: &Table) -> Option<&str> {
    step.get("name")?.as_str()
}

fn uses(step: &Table, name: &str) -> bool {
    fn holds(value: &Value, name: &str) -> bool {
        match value {
            Value::Array(values) => values.iter().any(|value| holds(value, name)),
            Value::Table(table) => table.values().any(|value| holds(value, name)),
            value => value.as_str() == Some(name),
        }
    }
    step.iter().any(|(key, value)| key != "name" && holds(value, name))
}

/// `key = value`, with the verb first and the name last.
fn entries(step: &Table) -> Vec<String> {
    let mut entries = Vec::from_iter(step);
    entries.sort_by_key(|(key, _)| (!plan::is_verb(key), *key == "name"));
    entries.into_iter().map(|(key, value)| format!("{key} = {value}")).collect()
}
