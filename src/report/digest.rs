//! A result in the words and lists that the page, the JUnit file and the Markdown summary are filled with.
//!
//! Its text comes from the history as it is. The templates' formatter makes each piece safe where it lands.

use std::collections::{BTreeSet, HashMap};

use serde::Serialize;

use super::sources::{self, Raw};
use super::story::{self, Sentence};
use super::{notes, words};
use crate::check::{Finding, Findings, Outcome, Verdict, Violation};
use crate::history::{Call, Ending, History, RunInfo};
use crate::model::Property;
use crate::model::duration::{length, moment};
use crate::model::text::{self, excerpt};

/// How many episodes of one property are told: of one that decides the verdict, and of any other.
const MOST_EPISODES: (usize, usize) = (20, 3);
const MOST_PROOF_LINES: usize = 10;
const MOST_NOTES: usize = 50;

#[derive(Serialize)]
pub struct Digest {
    pub title: String,
    /// What stays the same from one run of a test to the next: workload, variant and plan.
    pub class: String,
    pub verdict: &'static str,
    pub conclusion: String,
    /// What the exit code goes by: the expectation if there is one, or else the verdict.
    #[serde(serialize_with = "by_name")]
    pub outcome: Verdict,
    /// With `--expect`, what became of that. It then decides the exit code alone.
    pub expectation: Option<Expectation>,
    /// Why the history as a whole cannot pass.
    pub doubt: Option<String>,
    pub command: String,
    pub is_run: bool,
    /// A hunt has no page of its own, so an index shows its counts and notes.
    pub is_hunt: bool,
    pub properties: Vec<Entry>,
    /// The names of the other properties, with why nothing can be said of each.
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
    pub words: String,
    /// `Passed` if the bug showed.
    #[serde(skip)]
    pub outcome: Verdict,
}

fn by_name<S: serde::Serializer>(verdict: &Verdict, serializer: S) -> Result<S::Ok, S::Error> {
    verdict.name().serialize(serializer)
}

impl Expectation {
    /// Turns a known bug into a test, which passes as long as the bug shows.
    pub fn of(property: Property, verdict: Verdict, is_finished: bool) -> Self {
        let (outcome, news) = match verdict {
            _ if !is_finished => {
                (Verdict::Inconclusive, "was expected to be violated, but the run did not finish")
            }
            Verdict::Violated => (Verdict::Passed, "was violated, as expected"),
            Verdict::Passed => (Verdict::Violated, "was expected to be violated, but it passed"),
            Verdict::Inconclusive => {
                (Verdict::Inconclusive, "was expected to be violated, but it is inconclusive")
            }
        };
        Self { name: property.name(), words: format!("{} {news}", property.name()), outcome }
    }
}

#[derive(Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub terms: String,
    pub meaning: &'static str,
    pub promised: bool,
    /// Whether it is promised or expected, and so what the reader came for.
    pub matters: bool,
    pub verdict: &'static str,
    pub reason: Option<String>,
    pub reasoning: &'static str,
    pub aside: Option<&'static str>,
    pub episodes: Vec<Episode>,
    /// How many there are, told or not.
    pub count: usize,
}

#[derive(Serialize)]
pub struct Episode {
    /// From 1 through the whole report.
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
    words: String,
    request: Option<String>,
    reply: Option<String>,
    raw: Option<String>,
}

impl Digest {
    /// For a run whose history cannot be read, so that an index does not pass over it.
    pub fn unreadable(dir: &str, why: String) -> Self {
        Self {
            title: dir.to_owned(),
            class: "history".to_owned(),
            verdict: Verdict::Inconclusive.name(),
            conclusion: why.clone(),
            outcome: Verdict::Inconclusive,
            expectation: None,
            doubt: Some(why),
            command: text::command(&["check", dir]),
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

    /// `arguments` are those of `dethrone` that check a history again, for one that is no run of ours.
    pub fn new(history: &History, findings: &Findings, arguments: &[String]) -> Self {
        let run = history.setup.run.as_ref();
        // With other promises, this is no longer the result of that run.
        let as_run =
            run.filter(|_| serde_json::json!(findings.promises) == serde_json::json!(history.setup.promises));
        let expected: Option<Property> = as_run.and_then(|run| run.expect.as_ref()?.parse().ok());
        let matters = |finding: &Finding| finding.promised || Some(finding.property) == expected;
        let told = |finding: &Finding| if matters(finding) { MOST_EPISODES.0 } else { MOST_EPISODES.1 };
        let mut found = Vec::from_iter(&findings.properties);
        found.sort_by_key(|finding| !matters(finding));

        let violations =
            found.iter().flat_map(|finding| finding.outcome.violations().iter().take(told(finding)));
        let lines = BTreeSet::from_iter(
            violations.flat_map(|violation| violation.lines.iter().take(MOST_PROOF_LINES).copied()),
        );
        let calls = history.clients.calls.iter().filter(|call| lines.contains(&call.line));
        let calls = calls.map(|call| (call.line, call)).collect();
        let mut teller =
            Teller { history, findings, calls, raw: sources::raw_lines(history, lines), told: 0 };
        let entry = |finding: &Finding| Entry {
            name: finding.property.name(),
            terms: words::with_terms(finding.property, &findings.promises),
            meaning: finding.property.meaning(),
            promised: finding.promised,
            matters: matters(finding),
            verdict: finding.outcome.verdict().name(),
            reason: if let Outcome::Inconclusive(reason) = &finding.outcome {
                Some(excerpt(reason, 1000))
            } else {
                None
            },
            reasoning: words::reasoning(finding.property),
            aside: words::aside(finding.property),
            episodes: finding
                .outcome
                .violations()
                .iter()
                .take(told(finding))
                .map(|one| teller.episode(one))
                .collect(),
            count: finding.outcome.violations().len(),
        };
        let words = as_run.map_or(arguments.to_vec(), command);
        let is_finished = history.nemesis.ending() == Some(Ending::Finished);
        let expectation =
            expected.map(|property| Expectation::of(property, findings.verdict_of(property), is_finished));
        Self {
            outcome: expectation.as_ref().map_or(findings.verdict(), |expectation| expectation.outcome),
            title: excerpt(&words::title(history), 300),
            class: run.map_or("history".to_owned(), |run| {
                Vec::from_iter(
                    [Some(&run.workload), run.variant.as_ref(), Some(&run.plan)]
                        .into_iter()
                        .flatten()
                        .cloned(),
                )
                .join(".")
            }),
            verdict: findings.verdict().name(),
            conclusion: words::conclusion(findings),
            expectation,
            doubt: findings.doubt.clone(),
            command: text::command(&words),
            is_run: as_run.is_some(),
            is_hunt: false,
            properties: found.into_iter().map(entry).collect(),
            unchecked: findings
                .unchecked
                .iter()
                .map(|(property, why)| (property.name(), excerpt(why, 1000)))
                .collect(),
            counts: words::counts(history, &findings.measures),
            notes: notes(history, findings),
            seconds: findings.measures.duration as f64 / 1e9,
            failovers: findings.measures.failovers(),
            faults: findings.measures.faults_landed,
        }
    }
}

/// A header that does not record its arguments still has the most of them.
fn command(run: &RunInfo) -> Vec<String> {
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
    ["run".to_owned(), run.workload.clone()].into_iter().chain(text::flags(flags)).collect()
}

fn notes(history: &History, findings: &Findings) -> Vec<String> {
    let remarks = notes::remarks(history, findings);
    let mut notes = Vec::new();
    for alike in remarks.chunk_by(|a, b| a.kind == b.kind) {
        notes.extend(alike.iter().take(MOST_NOTES).map(|remark| excerpt(&remark.text, 600)));
        notes.extend(
            (alike.len() > MOST_NOTES).then(|| format!("and {} more like these", alike.len() - MOST_NOTES)),
        );
    }
    notes
}

struct Teller<'h> {
    history: &'h History,
    findings: &'h Findings,
    /// By line.
    calls: HashMap<usize, &'h Call>,
    raw: HashMap<usize, Raw>,
    told: usize,
}

impl Teller<'_> {
    /// Begins a text with a capital, unless it begins with a node's name.
    fn as_sentence(&self, text: &str) -> String {
        match text.split_at_checked(1) {
            Some((first, rest))
                if text.split(' ').next().is_some_and(|word| self.history.symbols.find(word).is_none()) =>
            {
                first.to_ascii_uppercase() + rest
            }
            _ => text.to_owned(),
        }
    }

    fn episode(&mut self, violation: &Violation) -> Episode {
        let lines = violation.lines.iter().take(MOST_PROOF_LINES);
        let mut calls = Vec::from_iter(lines.filter_map(|line| self.calls.get(line).copied()));
        calls.sort_by_key(|call| call.completed);
        let proof = |call: &&Call| {
            let raw = self.raw.get(&call.line);
            Proof {
                line: call.line,
                sent: moment(call.invoked),
                answered: format!("{} later", length(call.completed - call.invoked)),
                words: excerpt(&story::operation(self.history, call), story::LONGEST_SENTENCE),
                request: raw.and_then(|raw| raw.request.clone()),
                reply: raw.and_then(|raw| raw.reply.clone()),
                raw: raw.and_then(|raw| raw.line.clone()),
            }
        };
        self.told += 1;
        Episode {
            number: self.told,
            summary: self.as_sentence(&excerpt(&violation.summary, 1000)),
            story: story::tell(self.history, &self.findings.measures, violation, &calls),
            proof: calls.iter().map(proof).collect(),
            logs: sources::last_log_lines(self.history, violation),
            operations: violation.instances.len(),
            lines: violation.lines.clone(),
            time: violation.time,
            duration: violation.duration,
        }
    }
}
