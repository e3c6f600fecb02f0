//! Reads the steps of a round, with a file for each family of verbs.

mod clock;
mod command;
mod disk;
mod network;
mod process;
mod waiting;

use std::ops::Range;
use std::time::Duration;

use super::amount;
use super::file::{self, Targets, Text, Words};
use super::steps::{Act, Step};
use super::target::{self, Role, Target};
use crate::fault::FaultKind;
use crate::model::text;
use crate::source::{ConfigError, Source, Spanned};
use crate::workload::Workload;

/// Every verb, with the options that it takes.
const VERBS: &[(&str, &[&str])] = &[
    ("isolate", &["name", "ports", "how"]),
    ("partition", &["name", "ports", "how"]),
    ("cut", &["name", "ports", "how"]),
    ("bridge", &["name", "ports", "how"]),
    ("ring", &["name", "ports", "how"]),
    ("chain", &["name", "ports", "how"]),
    ("cut-clients", &["name", "ports", "how"]),
    ("slow", &["name", "ports", "delay", "jitter", "loss", "duplicate", "reorder"]),
    //
    ("pause", &["name", "process"]),
    ("resume", &["name", "process"]),
    ("crash", &["name", "process"]),
    ("stop", &["name", "process", "within"]),
    ("restart", &["name", "process", "gap", "order"]),
    //
    ("step-clock", &["name", "by"]),
    ("drift-clock", &["name", "rate"]),
    ("strobe-clock", &["name", "by", "every"]),
    ("reset-clock", &["name"]),
    //
    ("power-loss", &["name"]),
    ("stall-disk", &["name", "delay"]),
    ("fail-disk", &["name"]),
    ("wipe", &["name"]),
    //
    ("command", &["name", "on", "to", "wait"]),
    ("queue-writes", &["name"]),
    ("heal", &[]),
    ("await", &["name", "within", "on", "matching", "from", "to", "ports"]),
    ("sleep", &[]),
];

/// Whether a key of a step says what it does, rather than how.
pub fn is_verb(key: &str) -> bool {
    VERBS.iter().any(|(verb, _)| *verb == key)
}

/// What a family makes of a step: its act and whom that is aimed at, if the verb is one of the family's.
type Aimed<'s> = Result<Option<(&'s Targets, Act)>, ConfigError>;

/// Reads the steps of one round, in order.
pub struct Reader<'a> {
    source: &'a Source,
    workload: &'a Workload,
    names: Vec<String>,
    /// By how much the round has stepped clocks so far.
    stepped: Duration,
    /// The first place where the round needs what the workload does not have, such as more nodes: in words,
    /// and as a mistake in the file.
    pub misfit: Option<(String, ConfigError)>,
}

impl<'a> Reader<'a> {
    pub fn new(source: &'a Source, workload: &'a Workload) -> Self {
        Self { source, workload, names: Vec::new(), stepped: Duration::ZERO, misfit: None }
    }

    pub fn step(&mut self, place: &Spanned<file::Step>) -> Result<Step, ConfigError> {
        self.check_keys(place)?;
        let step = place.get_ref();
        for family in [Self::network, Self::process, Self::clock, Self::disk, Self::command] {
            if let Some((targets, act)) = family(self, step)? {
                let is_between_nodes = act.kind() == Some(FaultKind::Network) && step.cut_clients.is_none();
                let fewest_nodes = if is_between_nodes { 2 } else { 1 };
                return Ok(Step::Act {
                    targets: self.targets(targets, fewest_nodes)?,
                    act,
                    name: self.name(&step.name)?,
                });
            }
        }
        self.waiting(place)
    }

    /// Sees that a step has one verb, and only that verb's options.
    fn check_keys(&self, place: &Spanned<file::Step>) -> Result<(), ConfigError> {
        let keys = toml::Table::try_from(place.get_ref()).expect("a step that was read can be written");
        let [(verb, options)] = Vec::from_iter(VERBS.iter().filter(|(verb, _)| keys.contains_key(*verb)))[..]
        else {
            let verbs = Vec::from_iter(VERBS.iter().map(|(verb, _)| *verb)).join(", ");
            return Err(self
                .source
                .error_at(place.span(), &format!("a step does one thing; give it exactly one of: {verbs}")));
        };
        let Some(stray) = keys.keys().find(|key| key != verb && !options.contains(&key.as_str())) else {
            return Ok(());
        };
        let takers = VERBS.iter().filter(|(_, options)| options.contains(&stray.as_str()));
        let takers = Vec::from_iter(takers.map(|(verb, _)| format!("`{verb}`"))).join(", ");
        let advice = if stray == "within" { "; to let a fault last, add a `sleep` step" } else { "" };
        let message = format!("`{verb}` takes no `{stray}`, which goes with {takers}{advice}");
        Err(self.source.error_at(self.source.key_from(place.span(), stray), &message))
    }

    /// Notes that the workload lacks something that the round needs here.
    fn lacks(&mut self, place: Range<usize>, message: &str) {
        self.misfit.get_or_insert_with(|| (message.to_owned(), self.source.error_at(place, message)));
    }

    /// Reads the targets of a step that takes at least `fewest_nodes` in the cluster.
    fn targets(&mut self, place: &Targets, fewest_nodes: usize) -> Result<Vec<Target>, ConfigError> {
        let targets = self.source.take(place, |words| match words {
            Words::One(word) => Ok(vec![self.target(word)?]),
            Words::Several(words) if words.is_empty() => Err("the list is empty; name a target".to_owned()),
            Words::Several(words) => words.iter().map(|word| self.target(word)).collect(),
        })?;
        if let Some(message) = target::lack(self.workload, &targets, fewest_nodes) {
            self.lacks(place.span(), &message);
        }
        Ok(targets)
    }

    /// The same, for an option that means every node where it is left out.
    fn targets_or_all(&mut self, place: &Option<Targets>) -> Result<Vec<Target>, ConfigError> {
        place.as_ref().map_or(Ok(vec![Target::Role(Role::All)]), |place| self.targets(place, 1))
    }

    /// A name that the plan or the workload gave comes before a role, so that a new role breaks no file.
    fn target(&self, word: &str) -> Result<Target, String> {
        let roles = Role::NAMES.into_iter().map(|(name, role)| (name, Target::Role(role)));
        let nodes = self
            .workload
            .members
            .iter()
            .map(|member| (member.name.as_str(), Target::Node(member.name.clone())));
        let names = self.names.iter().map(|name| (name.as_str(), Target::Named(name.clone())));
        let leaders = Vec::from_iter(self.workload.groups.iter().map(|group| format!("leader:{group}")));
        let leaders =
            leaders.iter().enumerate().map(|(number, word)| (word.as_str(), Target::LeaderOf(number)));
        let known: Vec<(&str, Target)> =
            names.chain(Target::pools(self.workload)).chain(roles).chain(leaders).chain(nodes).collect();
        known.iter().find(|(name, _)| *name == word).map(|(_, target)| target.clone()).ok_or_else(|| {
            let hint = text::suggest(word, known.iter().map(|(name, _)| *name));
            format!("`{word}` is no role, no node, no pool, and no name that an earlier step gave; {hint}")
        })
    }

    fn name(&mut self, name: &Option<Text>) -> Result<Option<String>, ConfigError> {
        let name = self.source.take_optional(name, |name| match self.target(name) {
            Ok(Target::Named(_)) | Err(_) if !waiting::is_healing(name) => Ok(name.clone()),
            _ => Err(format!("`{name}` already has a meaning; pick another name")),
        })?;
        self.names.extend(name.clone());
        Ok(name)
    }

    /// Reads a duration, which may be counted in the workload's failovers.
    fn span(&self, text: &Option<Text>) -> Result<Option<Duration>, ConfigError> {
        self.source.take_optional(text, |text| amount::span(text, self.workload.failover))
    }
}
