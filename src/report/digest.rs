//! The values that fill the templates of the page, the JUnit file and the Markdown summary.
//!
//! Text from the history is not escaped here. The templates' formatter escapes it for each format.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;
use serde_json::json;

use super::advice::advice;
use super::anomaly::{anomaly, anomaly_in, broken_promise};
use super::notes::{abridge, notes};
use super::sentences::{self, prefixed};
use super::sources::{self, Raw};
use super::story::{self, Sentence};
use crate::check::{Finding, Findings, Outcome, Verdict, Violation};
use crate::history::{Call, Ending, History, RunInfo};
use crate::model::Property;
use crate::model::duration::{format_length, format_moment};
use crate::model::text::{self, excerpt};

/// How many episodes are shown of a property that is promised or expected, and of any other property.
const MAX_EPISODES: usize = 20;
const MAX_OTHER_EPISODES: usize = 3;
pub const MAX_PROOF_LINES: usize = 10;
const MAX_NOTES_PER_KIND: usize = 50;

#[derive(Serialize)]
pub struct Digest {
    pub title: String,
    /// The JUnit class name, which is the same for every run of a test: workload, variant and plan.
    pub class: String,
    pub verdict: &'static str,
    pub conclusion: String,
    /// The verdict that decides the exit code: that of the expectation if there is one, and otherwise that of the promises.
    #[serde(serialize_with = "by_name")]
    pub outcome: Verdict,
    /// The result of `--expect`.
    pub expectation: Option<Expectation>,
    /// Why the history as a whole cannot pass.
    pub doubt: Option<String>,
    pub command: String,
    pub is_run: bool,
    /// An index shows a hunt's counts and notes too.
    pub is_hunt: bool,
    pub properties: Vec<Entry>,
    /// The name of each property that was not checked, with the reason.
    pub unchecked: Vec<(&'static str, String)>,
    pub counts: Vec<String>,
    pub notes: Vec<String>,
    pub seconds: f64,
    pub failovers: usize,
    pub faults: usize,
}

#[derive(Serialize)]
pub struct Expectation {
    pub name: &'static str,
    pub message: String,
    /// `Passed` if the bug showed.
    #[serde(skip)]
    pub outcome: Verdict,
}

fn by_name<S: serde::Serializer>(verdict: &Verdict, serializer: S) -> Result<S::Ok, S::Error> {
    verdict.name().serialize(serializer)
}

impl Expectation {
    /// Turns a known bug into a test that passes while the bug shows. `doubt` says why the verdict cannot be trusted.
    pub fn of(property: Property, verdict: Verdict, doubt: Option<&str>) -> Self {
        let (outcome, objection) = match (doubt, verdict) {
            (Some(_), _) => (Verdict::Inconclusive, doubt),
            (None, Verdict::Violated) => (Verdict::Passed, None),
            (None, Verdict::Passed) => (Verdict::Violated, Some("it passed")),
            (None, Verdict::Inconclusive) => (Verdict::Inconclusive, Some("it is inconclusive")),
        };
        let unmet = objection.map(|objection| format!("expected to be violated, but {objection}"));
        let message =
            format!("{} was {}", property.name(), unmet.as_deref().unwrap_or("violated, as expected"));
        Self { name: property.name(), message, outcome }
    }
}

#[derive(Default, Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub terms: String,
    pub meaning: &'static str,
    /// What a violation is called where it is only observed, and where it breaks a promise.
    pub anomaly: &'static str,
    pub headline: String,
    /// What a pass does not cover, if other results seem to contradict it.
    pub scope: Option<&'static str>,
    pub promised: bool,
    /// Whether the property is promised or expected.
    pub matters: bool,
    pub verdict: &'static str,
    pub reason: Option<String>,
    pub reasoning: &'static str,
    pub advice: Option<String>,
    pub caveat: Option<&'static str>,
    pub episodes: Vec<Episode>,
    /// The number of episodes, including those that are not shown.
    pub count: usize,
}

impl Entry {
    /// An entry with what is true of the property in any run.
    pub fn of(property: Property) -> Self {
        Self {
            name: property.name(),
            terms: property.name().to_owned(),
            meaning: property.meaning(),
            anomaly: anomaly(property),
            headline: broken_promise(property, anomaly(property)),
            reasoning: sentences::reasoning(property),
            caveat: sentences::caveat(property),
            ..Self::default()
        }
    }

    /// The entry of a property with only one episode: the one with this `summary`, or else the first.
    pub fn of_episode(history: &History, mut findings: Findings, name: &str, summary: &str) -> Option<Self> {
        let finding = findings.properties.iter_mut().find(|finding| finding.property.name() == name)?;
        let (property, violations) = (finding.property, finding.outcome.violations());
        let episode = violations.iter().find(|it| it.summary == summary).or(violations.first())?;
        finding.outcome = Outcome::Violated(vec![episode.clone()]);
        entries(history, &findings, Some(property)).into_iter().find(|entry| entry.name == name)
    }
}

#[derive(Serialize)]
pub struct Episode {
    /// Episodes are numbered from 1 through the whole report.
    pub number: usize,
    pub summary: String,
    story: Vec<Sentence>,
    proof: Vec<Proof>,
    /// Nodes, each with its last log lines.
    logs: Vec<(String, Vec<String>)>,
    operations: usize,
    pub lines: Vec<usize>,
    #[serde(skip)]
    pub time: u64,
    #[serde(skip)]
    pub duration: Option<u64>,
}

#[derive(Serialize)]
struct Proof {
    line: usize,
    sent: String,
    answered: String,
    text: String,
    raw: Raw,
}

impl Digest {
    /// The digest of a run whose history cannot be read, so that an index still lists the run.
    pub fn unreadable(dir: &str, why: String) -> Self {
        Self {
            title: dir.to_owned(),
            class: "history".to_owned(),
            verdict: Verdict::Inconclusive.name(),
            conclusion: why.clone(),
            outcome: Verdict::Inconclusive,
            expectation: None,
            doubt: Some(why),
            command: text::shell_command(&["check", dir]),
            is_run: false,
            is_hunt: false,
            properties: Vec::new(),
            unchecked: Vec::new(),
            counts: Vec::new(),
            notes: Vec::new(),
            seconds: 0.0,
            failovers: 0,
            faults: 0,
        }
    }

    /// `arguments` make `dethrone` check the history again. They are shown if no run can be repeated instead.
    pub fn new(history: &History, findings: &Findings, arguments: &[String]) -> Self {
        let run = history.setup.run.as_ref();
        // A check against other promises is no longer the result of that run.
        let same_run = run.filter(|_| json!(findings.promises) == json!(history.setup.promises));
        let expected: Option<Property> = same_run.and_then(|run| run.expect.as_ref()?.parse().ok());
        let doubt = (history.nemesis.ending() != Some(Ending::Finished)).then_some("the run did not finish");
        let expectation = expected.map(|property| {
            let mut expectation = Expectation::of(property, findings.verdict_of(property), doubt);
            let unchecked = findings.unchecked.iter().find(|(it, _)| *it == property && doubt.is_none());
            expectation.message += &prefixed(": ", unchecked.map(|(_, why)| excerpt(why, 1000)));
            expectation
        });
        let class =
            run.map(|run| format!("{}{}.{}", run.workload, prefixed(".", run.variant.as_ref()), run.plan));
        let unchecked =
            findings.unchecked.iter().map(|(property, why)| (property.name(), excerpt(why, 1000)));
        Self {
            title: excerpt(&sentences::title(history), 300),
            class: class.unwrap_or("history".to_owned()),
            verdict: findings.verdict().name(),
            conclusion: sentences::conclusion(findings),
            outcome: expectation.as_ref().map_or(findings.verdict(), |expectation| expectation.outcome),
            expectation,
            doubt: findings.doubt.clone(),
            command: text::shell_command(&same_run.map_or(arguments.to_vec(), run_arguments)),
            is_run: same_run.is_some(),
            is_hunt: false,
            properties: entries(history, findings, expected),
            unchecked: unchecked.collect(),
            counts: sentences::counts(history, findings),
            notes: abridge(&notes(history, findings), MAX_NOTES_PER_KIND, "", |note| {
                excerpt(&note.text, 600)
            }),
            seconds: findings.measures.duration as f64 / 1e9,
            failovers: findings.measures.failovers(),
            faults: findings.measures.faults_landed,
        }
    }
}

/// The arguments that started a run. If the header does not record them, most can be rebuilt from its other fields.
fn run_arguments(run: &RunInfo) -> Vec<String> {
    if !run.command.is_empty() {
        return run.command.clone();
    }
    let flags = [
        ("--variant", run.variant.clone()),
        ("--nemesis", Some(run.plan.clone())),
        ("--duration", (!run.tries_each_kind).then(|| run.duration.clone())),
        ("--speed", run.speed.map(|speed| speed.to_string())),
        ("--seed", Some(run.seed.to_string())),
    ];
    ["run".to_owned(), run.workload.clone()].into_iter().chain(text::flag_arguments(flags)).collect()
}

/// An entry for each checked property. Those that are promised or expected come first.
fn entries(history: &History, findings: &Findings, expected: Option<Property>) -> Vec<Entry> {
    let matters = |finding: &Finding| finding.promised || Some(finding.property) == expected;
    let limit = |finding: &Finding| if matters(finding) { MAX_EPISODES } else { MAX_OTHER_EPISODES };
    let mut sorted = Vec::from_iter(&findings.properties);
    sorted.sort_by_key(|finding| !matters(finding));

    // The history is searched once for the proofs of all episodes.
    let shown = sorted.iter().flat_map(|finding| finding.outcome.violations().iter().take(limit(finding)));
    let lines = BTreeSet::from_iter(shown.flat_map(|one| one.lines.iter().take(MAX_PROOF_LINES).copied()));
    let calls = history.clients.calls.iter().filter(|call| lines.contains(&call.line));
    let calls: HashMap<usize, &Call> = calls.map(|call| (call.line, call)).collect();
    let raw = sources::raw_lines(history, lines);
    let proof = |call: &&Call| Proof {
        line: call.line,
        sent: format_moment(call.invoked),
        answered: format!("{} later", format_length(call.completed - call.invoked)),
        text: excerpt(&story::operation(history, call), story::MAX_SENTENCE_CHARS),
        raw: raw.get(&call.line).cloned().unwrap_or_default(),
    };
    let mut number = 0;
    let mut episode = |violation: &Violation| {
        let lines = violation.lines.iter().take(MAX_PROOF_LINES);
        let mut calls = Vec::from_iter(lines.filter_map(|line| calls.get(line).copied()));
        calls.sort_by_key(|call| call.completed);
        number += 1;
        Episode {
            number,
            summary: capitalized(history, excerpt(&violation.summary, 1000)),
            story: story::tell(history, &findings.measures, violation, &calls),
            proof: calls.iter().map(proof).collect(),
            logs: sources::last_log_lines(history, violation),
            operations: violation.instances.len(),
            lines: violation.lines.clone(),
            time: violation.time,
            duration: violation.duration,
        }
    };
    let entry = |finding @ Finding { property, promised, outcome }: &Finding| Entry {
        terms: sentences::with_terms(*property, &findings.promises),
        anomaly: anomaly_in(findings, *property),
        headline: broken_promise(*property, anomaly_in(findings, *property)),
        scope: sentences::scope(finding, history, findings),
        promised: *promised,
        matters: matters(finding),
        verdict: outcome.verdict().name(),
        reason: if let Outcome::Inconclusive(reason) = outcome { Some(excerpt(reason, 1000)) } else { None },
        advice: advice(finding, findings),
        episodes: outcome.violations().iter().take(limit(finding)).map(&mut episode).collect(),
        count: outcome.violations().len(),
        ..Entry::of(*property)
    };
    sorted.into_iter().map(entry).collect()
}

/// Makes the first letter a capital, unless the text begins with a node's name.
fn capitalized(history: &History, mut text: String) -> String {
    let is_name = text.split(' ').next().is_some_and(|word| history.symbols.find(word).is_some());
    if let Some(first) = text.get_mut(..1).filter(|_| !is_name) {
        first.make_ascii_uppercase();
    }
    text
}
