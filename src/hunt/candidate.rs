//! A plan of one round that a hunt can change, with the size of the cluster that it is for.
//!
//! It is written out and read back as a plan file before it is played. So it can say nothing that a user could not.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use crate::fault::{Fault, FaultKind};
use crate::launcher::{Run, TestConfig};
use crate::model::Property;
use crate::plan::{Event, Round, Step};
use crate::source::Source;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CandidatePlan {
    /// The plan that it is or comes from.
    pub name: String,
    pub description: String,
    /// Whether its plan may begin with it.
    pub opens: bool,
    pub steps: Vec<Step>,
    /// The size of the main pool.
    pub nodes: usize,
    /// For how long the round is played again and again.
    pub duration: Duration,
    /// Its index on a hunt's agenda, if it is played for that.
    pub round: Option<usize>,
}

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

    /// Several rounds as one, with what a run does between rounds.
    pub fn joined(rounds: &[Self]) -> Self {
        let between = [Step::heal("all"), Step::wait_for(Event::Converged, None)];
        let steps = Vec::from_iter(rounds.iter().map(|round| &round.steps[..])).join(&between[..]);
        Self { steps, duration: Duration::ZERO, ..rounds[0].clone() }
    }

    /// Its plan file.
    pub fn text(&self) -> String {
        let steps = self.steps.iter().map(|step| format!("\n[[step]]\n{}\n", step.text("\n")));
        format!(
            "description = {}\n{}",
            toml::Value::from(self.description.as_str()),
            String::from_iter(steps)
        )
    }

    /// A line for each step.
    pub fn lines(&self) -> Vec<String> {
        self.steps.iter().map(|step| step.text(", ")).collect()
    }

    /// What two candidates share if they do the same.
    pub fn identity(&self) -> (Vec<String>, usize, Duration) {
        (self.lines(), self.nodes, self.duration)
    }

    /// Its run, unless it does not suit the workload.
    pub fn run(&self, config: &Arc<TestConfig>, seed: u64, expect: Option<Property>) -> Option<Run> {
        let source = Source::made(&self.name, self.text());
        Run::new(resized(config, self.nodes)?, source, self.duration, seed, expect).ok()
    }

    /// The plan without some steps, and without those that need a name which only they gave.
    pub fn without(&self, range: Range<usize>) -> Self {
        let (mut steps, mut lost) = (Vec::<Step>::new(), Vec::new());
        for (index, step) in self.steps.iter().enumerate() {
            if range.contains(&index) || step.references().any(|word| lost.contains(word)) {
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
            earlier[index]
                .name
                .take_if(|name| !later.iter().flat_map(Step::references).any(|word| word == name));
        }
        self
    }
}

/// The workload on a cluster of another size. A file may fix a quorum that holds only for its own size, and then the
/// checks would accuse the system of our error. So the quorum must be seen to follow a rule, and nodes that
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
