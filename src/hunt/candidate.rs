//! A plan of one round that a hunt can change, with the size of the cluster that it is for.
//!
//! It is written out and read back as a plan file before it is played. So it can say nothing that a user could not.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::scenario::Move;
use super::signals::Signal;
use crate::fault::{Device, Fault, FaultKind};
use crate::launcher::{Run, TestConfig};
use crate::model::Property;
use crate::plan::{AwaitEvent, Round, Step};
use crate::source::Source;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CandidatePlan {
    /// The name of the plan that the round comes from.
    pub name: String,
    pub description: String,
    /// Whether the round may be the first of that plan.
    pub opens: bool,
    pub steps: Vec<Step>,
    /// The moves from which the steps were compiled, if it is a scenario.
    pub moves: Vec<Move>,
    pub origin: Origin,
    /// The size of the main pool.
    pub nodes: usize,
    /// How long a run repeats the round.
    pub duration: Duration,
    /// Its index among the required rounds, if it is played as one of them.
    pub round: Option<usize>,
}

/// The part of the search that made a plan.
#[derive(Clone, Copy, Debug, Default, PartialEq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Origin {
    #[default]
    ReadyMade,
    Random,
    Matrix,
    Pair,
    /// It is a variation of a plan that showed something new by this signal.
    #[strum(to_string = "{0}")]
    Varied(Signal),
}

/// A plan's steps as text, its number of nodes and its duration.
pub type PlanKey = (Vec<String>, usize, Duration);

impl CandidatePlan {
    /// One candidate for each of the rounds of the plan `name`, played once.
    pub fn of_rounds(name: &str, rounds: &[Round], nodes: usize) -> Vec<Self> {
        let candidate = |round: &Round| Self {
            name: name.to_owned(),
            description: round.description.clone(),
            opens: round.first || rounds.len() == 1,
            steps: round.steps.clone(),
            nodes,
            ..Self::default()
        };
        rounds.iter().map(candidate).collect()
    }

    pub fn kinds(&self) -> BTreeSet<FaultKind> {
        self.steps.iter().filter_map(Step::fault).map(Fault::kind).collect()
    }

    pub fn devices(&self) -> BTreeSet<Device> {
        self.steps.iter().flat_map(Step::devices).copied().collect()
    }

    pub fn aims_at_job(&self) -> bool {
        self.steps.iter().any(Step::awaits_job)
    }

    /// Joins several rounds into one, with the steps that a run takes between rounds.
    pub fn joined(rounds: &[Self]) -> Self {
        let between = [Step::heal("all"), Step::wait_for(AwaitEvent::Converged, None)];
        let steps = Vec::from_iter(rounds.iter().map(|round| &round.steps[..])).join(&between[..]);
        Self { steps, duration: Duration::ZERO, ..rounds[0].clone() }
    }

    /// The text of its plan file.
    pub fn text(&self) -> String {
        let steps = self.steps.iter().map(|step| format!("\n[[step]]\n{}\n", step.text("\n")));
        let description = toml::Value::from(self.description.as_str());
        format!("description = {description}\n{}", String::from_iter(steps))
    }

    /// A line for each step.
    pub fn lines(&self) -> Vec<String> {
        self.steps.iter().map(|step| step.text(", ")).collect()
    }

    /// A key that is equal for candidates that do the same.
    pub fn key(&self) -> PlanKey {
        (self.lines(), self.nodes, self.duration)
    }

    /// Makes a run of the plan, unless the plan does not suit the workload.
    pub fn run(&self, config: &Arc<TestConfig>, seed: u64, expect: Option<Property>) -> Option<Run> {
        let source = Source::from_text(&self.name, self.text());
        Run::new(resized(config, self.nodes)?, source, self.duration, seed, expect).ok()
    }

    /// The plan without some steps, and without those that refer to a name which only they defined.
    pub fn without(&self, range: Range<usize>) -> Self {
        let (mut steps, mut lost) = (Vec::<Step>::new(), Vec::<String>::new());
        for (index, step) in self.steps.iter().enumerate() {
            if range.contains(&index) || step.references().any(|word| lost.iter().any(|name| name == word)) {
                lost.extend(step.name.clone().filter(|_| steps.iter().all(|kept| kept.name != step.name)));
            } else {
                lost.retain(|name| Some(name) != step.name.as_ref());
                steps.push(step.clone());
            }
        }
        Self { steps, ..self.clone() }
    }

    pub fn without_unused_names(mut self) -> Self {
        for index in 0..self.steps.len() {
            let (earlier, later) = self.steps.split_at_mut(index + 1);
            if earlier[index].expectation().is_none() {
                earlier[index]
                    .name
                    .take_if(|name| later.iter().flat_map(Step::references).all(|it| it != name));
            }
        }
        self
    }
}

/// The workload on a cluster of another size. A file may fix a quorum that holds only for its own size, and then the
/// checks would report a false violation. So the quorum must be a majority or 1 at both sizes. With a
/// majority, the nodes' start-up must also change with the size, which shows that they are told about each other.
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
