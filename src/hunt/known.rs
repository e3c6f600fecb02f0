//! The file of `--known`: the findings that a user has accepted, and which violations they account for.

use std::collections::BTreeSet;
use std::path::Path;

use clap::ValueEnum;
use regex::Regex;
use serde::Deserialize;

use super::candidate::CandidatePlan;
use super::suspects::likely_time;
use crate::check::Violation;
use crate::fault::FaultKind;
use crate::fault::occurrence::words;
use crate::history::History;
use crate::model::{AFTER_PRINTING, Property, crash_pattern, symptom, text};
use crate::plan::{self, Step};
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

#[derive(Clone, Debug)]
pub struct KnownFinding {
    pub description: String,
    pub property: Property,
    /// Verbs of steps, or kinds of fault. Each must have landed in the round.
    pub faults: Vec<String>,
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
            |pattern: &Option<Regex>| pattern.as_ref().is_some_and(|pattern| !pattern.is_match("?"));
        if finding.faults.is_empty() && !is_telling(&finding.summary) && !is_telling(&finding.log) {
            let why =
                "this would accept every violation of its property; give it `faults`, a `summary` or a `log`";
            return Err(source.error_at(spanned.span(), why));
        }
        Ok(finding)
    };
    source.parse::<File>()?.finding.iter().map(finding).collect()
}

/// A violation in a run of a hunt, whose plan has these `rounds`.
#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub history: &'a History,
    pub rounds: &'a [CandidatePlan],
    pub property: Property,
    pub violation: &'a Violation,
}

impl<'a> Case<'a> {
    /// The round that has most likely caused it, and the steps of that round whose kinds of fault landed.
    pub fn round(&self) -> Option<(&'a CandidatePlan, Vec<&'a Step>)> {
        let (nemesis, time) = (&self.history.nemesis, likely_time(self.property, self.violation.time));
        let place = nemesis.rounds.iter().rposition(|round| round.time <= time)?;
        let lines =
            nemesis.rounds[place].line..nemesis.rounds.get(place + 1).map_or(usize::MAX, |next| next.line);
        let landed =
            nemesis.planned_faults().filter(|change| change.landed() && lines.contains(&change.line));
        let (landed, round) = (
            Vec::from_iter(landed.filter_map(|it| it.kind())),
            self.rounds.get(nemesis.rounds[place].index?)?,
        );
        Some((
            round,
            round
                .steps
                .iter()
                .filter(|step| step.fault().is_some_and(|it| landed.contains(&it.kind())))
                .collect(),
        ))
    }

    /// The index of the first of some findings that accounts for it.
    pub fn among(&self, known: &[KnownFinding]) -> Option<usize> {
        known.iter().position(|known| {
            known.property == self.property
                && known.allows_summary(&self.violation.summary)
                && known.has_its_faults_in(&self.round().map(|(_, landed)| landed).unwrap_or_default())
                && known
                    .log
                    .as_ref()
                    .is_none_or(|it| report::any_log_line(self.history, |line| it.is_match(line)))
        })
    }

    /// An entry of the file that accepts it.
    pub fn entry(&self) -> String {
        let summary = text::excerpt(&self.violation.summary, 300);
        let faults = Vec::from_iter(BTreeSet::from_iter(
            self.round().into_iter().flat_map(|(_, landed)| landed).map(Step::verb),
        ));
        let first_words = || Vec::from_iter(words(summary.as_bytes()).into_iter().take(6)).join(".*");
        let crash = crash_pattern(self.property, &self.violation.summary);
        // Many faults may lead to one panic. A signal or an exit code says too little by itself.
        let is_panic = crash.is_some() && self.violation.summary.contains(AFTER_PRINTING);
        let lists_faults = !faults.is_empty() && !is_panic;
        let symptom =
            symptom::pattern(&self.violation.summary).filter(|_| self.property == Property::Recovers);
        let pattern = crash.or(symptom).or(faults.is_empty().then(first_words));
        let mut keys =
            vec![("description", toml::Value::from(summary)), ("property", self.property.name().into())];
        keys.extend(pattern.map(|pattern| ("summary", pattern.into())));
        keys.extend(lists_faults.then(|| ("faults", faults.into())));
        format!(
            "[[finding]]\n{}",
            String::from_iter(keys.iter().map(|(key, value)| format!("{key} = {value}\n")))
        )
    }
}

impl KnownFinding {
    pub fn allows_summary(&self, sentence: &str) -> bool {
        self.summary.as_ref().is_none_or(|pattern| pattern.is_match(sentence))
    }

    pub fn has_its_faults_in(&self, steps: &[&Step]) -> bool {
        self.faults.iter().all(|name| steps.iter().any(|step| is_named(step, name)))
    }

    /// A round with only the faults that this finding lists, if it lists any and the round has others.
    pub fn without_other_faults(&self, round: &CandidatePlan) -> Option<CandidatePlan> {
        let is_other =
            |step: &Step| step.fault().is_some() && !self.faults.iter().any(|name| is_named(step, name));
        let mut smaller = round.clone();
        while let Some(index) = smaller.steps.iter().position(is_other) {
            // A later fault that was aimed at the nodes of this step is aimed at some node instead.
            let (name, is_at_support) =
                (smaller.steps[index].name.clone(), smaller.steps[index].targets == "support".into());
            for later in &mut smaller.steps[index + 1..] {
                if later.fault().is_some() && later.references().any(|word| Some(word) == name.as_deref()) {
                    later.targets = if is_at_support { "support" } else { "any" }.into();
                }
            }
            smaller = smaller.without(index..index + 1);
        }
        (!self.faults.is_empty() && smaller.steps != round.steps).then_some(smaller)
    }
}

fn is_named(step: &Step, name: &str) -> bool {
    step.fault().is_some_and(|fault| fault.kind().to_string() == name || step.verb() == name)
}
