//! The file of `--known`: the findings that a user has accepted, and which violations they account for.

use std::collections::BTreeSet;
use std::path::Path;

use clap::ValueEnum;
use regex::Regex;
use serde::Deserialize;

use super::candidate::CandidatePlan;
use crate::check::Violation;
use crate::fault::{Fault, FaultKind};
use crate::history::History;
use crate::model::{Property, text};
use crate::plan::{self, Step, StepAction};
use crate::report;
use crate::source::{ConfigError, Source, Spanned, Text, TextList};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(default)]
    finding: Vec<Spanned<Entry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    description: String,
    property: Text,
    faults: Option<TextList>,
    summary: Option<Text>,
    log: Option<Text>,
}

#[derive(Debug)]
pub struct KnownFinding {
    pub description: String,
    pub property: Property,
    /// Verbs of steps, or kinds of fault. Each must have landed in the round.
    faults: Vec<String>,
    summary: Option<Regex>,
    log: Option<Regex>,
}

pub fn read(path: &Path) -> Result<Vec<KnownFinding>, ConfigError> {
    let source = Source::read(path, "known").map_err(|error| {
        let advice = "name a file of known findings, such as the known.toml that a hunt leaves";
        ConfigError(text::printable(&format!("--known: cannot read {}: {error}; {advice}", path.display())))
    })?;
    parse(&source)
}

pub fn parse(source: &Source) -> Result<Vec<KnownFinding>, ConfigError> {
    let kinds = FaultKind::value_variants().iter().map(FaultKind::to_string);
    let names = BTreeSet::from_iter(kinds.chain(plan::fault_verbs().map(str::to_owned)));
    let fault = |name: &String| match names.contains(name) {
        true => Ok(name.clone()),
        false => {
            Err(format!("`{name}` is no fault; {}", text::suggest(name, names.iter().map(String::as_str))))
        }
    };
    let finding = |spanned: &Spanned<Entry>| {
        let Entry { description, property, faults, summary, log } = spanned.get_ref();
        let faults = faults.iter().flat_map(|list| list.get_ref()).map(|name| source.take(name, fault));
        let finding = KnownFinding {
            description: description.clone(),
            property: source.take(property, |name| name.parse())?,
            faults: faults.collect::<Result<_, _>>()?,
            summary: source.take_optional(summary, |text| text::compile_regex(text))?,
            log: source.take_optional(log, |text| text::compile_regex(text))?,
        };
        let is_telling =
            |pattern: &Option<Regex>| pattern.as_ref().is_some_and(|pattern| !pattern.is_match(""));
        if finding.faults.is_empty() && !is_telling(&finding.summary) && !is_telling(&finding.log) {
            let why =
                "this would accept every violation of its property; give it `faults`, a `summary` or a `log`";
            return Err(source.error_at(spanned.span(), why));
        }
        Ok(finding)
    };
    source.parse::<File>()?.finding.iter().map(finding).collect()
}

impl KnownFinding {
    /// The index in the plan of the round by which this finding accounts for a violation, if it does.
    pub fn round_of(&self, history: &History, property: Property, violation: &Violation) -> Option<usize> {
        if property != self.property
            || self.summary.as_ref().is_some_and(|it| !it.is_match(&violation.summary))
        {
            return None;
        }
        let mut rounds = rounds_of(history, property, violation.time).into_iter();
        let (index, _) = rounds.find(|(_, landed)| {
            self.faults.iter().all(|name| landed.iter().any(|fault| is_named(fault, name)))
        })?;
        self.log
            .as_ref()
            .is_none_or(|pattern| report::any_log_line(history, |line| pattern.is_match(line)))
            .then_some(index)
    }

    /// A round with only the faults that this finding lists, if it has others and can do without them.
    pub fn without_other_faults(&self, round: &CandidatePlan) -> Option<CandidatePlan> {
        let is_other = |step: &Step| {
            step.fault().is_some_and(|fault| !self.faults.iter().any(|name| is_named(fault, name)))
        };
        let mut smaller = None::<CandidatePlan>;
        while let Some(index) = smaller.as_ref().unwrap_or(round).steps.iter().rposition(is_other) {
            smaller = Some(smaller.as_ref().unwrap_or(round).without(index..index + 1));
        }
        let has = |plan: &CandidatePlan, name| {
            plan.steps.iter().filter_map(Step::fault).any(|fault| is_named(fault, name))
        };
        smaller.filter(|plan| !self.faults.is_empty() && self.faults.iter().all(|name| has(plan, name)))
    }
}

/// An entry of the file that accepts a violation.
pub fn entry(history: &History, property: Property, violation: &Violation) -> String {
    let landed = rounds_of(history, property, violation.time).into_iter().flat_map(|(_, landed)| landed);
    let faults = Vec::from_iter(BTreeSet::from_iter(landed.map(verb)));
    let keys = [
        ("description", toml::Value::from(text::excerpt(&violation.summary, 300))),
        ("property", property.name().into()),
        ("faults", faults.into()),
    ];
    format!("[[finding]]\n{}", String::from_iter(keys.map(|(key, value)| format!("{key} = {value}\n"))))
}

/// The rounds that may have caused a violation at `time`, each with its index in the plan and its faults that landed.
///
/// The time of a lost write is when it was acknowledged, which may be just before the round that loses it.
fn rounds_of(history: &History, property: Property, time: u64) -> Vec<(usize, Vec<&Fault>)> {
    let rounds = &history.nemesis.rounds;
    let current = rounds.partition_point(|round| round.time <= time);
    let last = (current + usize::from(property == Property::NoLostWrites)).min(rounds.len());
    let with_faults = |place: usize| {
        let lines = rounds[place].line..rounds.get(place + 1).map_or(usize::MAX, |next| next.line);
        let landed =
            history.nemesis.planned_faults().filter(|change| change.landed() && lines.contains(&change.line));
        Some((rounds[place].index?, landed.filter_map(|change| change.fault()).collect()))
    };
    (current.saturating_sub(1)..last).filter_map(with_faults).collect()
}

fn verb(fault: &Fault) -> String {
    Step { action: StepAction::Fault(fault.clone()), targets: Default::default(), name: None }.verb()
}

fn is_named(fault: &Fault, name: &str) -> bool {
    fault.kind().to_string() == name || verb(fault) == name
}
