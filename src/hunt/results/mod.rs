//! The account of a hunt, as `hunt.json` holds it: what was sought, what was covered and what was found.
//!
//! Outside scripts depend on it: add fields, and never change one.

mod digest;
mod rounds;
mod saved;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::check::{Findings, NOTHING_PROMISED, Outcome, Verdict};
use crate::history::{Ending, History};
use crate::model::text;

pub use rounds::{Rounds, Unplayed};
pub use summary::shrunk_lines;

pub const FILE: &str = "hunt.json";

/// The smaller plan, in the directory of the run that it comes from.
pub const SHRUNK: &str = "shrunk.toml";

const FORMAT: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Hunt {
    format: u32,
    /// Where it was read from.
    #[serde(skip)]
    pub dir: PathBuf,
    pub sought: Sought,
    /// The arguments of `dethrone` that began it.
    pub command: Vec<String>,
    /// One, unless several were joined.
    shards: Vec<Part>,
    /// Whether it speaks for the whole search, and so needs every shard.
    #[serde(default)]
    is_joined: bool,
    /// Each promise, and what was expected.
    pub(super) properties: BTreeMap<String, Tally>,
    pub covered: Coverage,
    pub finds: Vec<Find>,
    /// The first few runs that the tool, the machine or the cluster's start-up failed.
    pub broken: Vec<Broken>,
    /// The first few runs whose cluster did not settle after the last heal, though they violated nothing.
    #[serde(default)]
    pub unsettled: Vec<Unsettled>,
    /// The id that a report was asked for, if no hunt of this search has it.
    #[serde(skip)]
    lacking_id: Option<String>,
}

/// What the shards of one hunt have in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sought {
    pub workload: String,
    pub variant: Option<String>,
    pub params: Map<String, Value>,
    pub promises: BTreeMap<String, Value>,
    /// Whether the only promises are those that every run makes, which say nothing about elections.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub promises_by_default: bool,
    pub expect: Option<String>,
    pub nodes: Option<i64>,
    pub speed: Option<f64>,
    /// `guided`, `random`, or `plan NAME`.
    pub search: String,
    pub shards: usize,
    /// A hash of what else must be the same: the files, the runtime, the image and the kinds of fault.
    pub fingerprint: String,
    /// What tells this hunt from an earlier one of the same search.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Part {
    number: usize,
    seed: u64,
    /// `None` while it goes on, or if it was killed.
    ending: Option<Ending>,
    failure: Option<String>,
    /// When it began, in RFC 3339. The first release did not record this.
    #[serde(skip_serializing_if = "Option::is_none")]
    began: Option<String>,
    /// A hunt of the first release has none, and owes nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    rounds: Option<Rounds>,
}

/// How many runs gave a property each verdict.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub promised: bool,
    pub passed: usize,
    pub violated: usize,
    pub inconclusive: usize,
    /// Why the last inconclusive run was so.
    pub reason: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// Of the search alone, summed over the shards.
    pub time_ns: u64,
    pub runs: usize,
    pub broken: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub unsettled: usize,
    /// How many ready-made rounds were played, and how many there were.
    pub ready_made: usize,
    pub ready_made_offered: usize,
    pub generated: usize,
    pub failovers: usize,
    /// Those that landed, by kind.
    pub faults: BTreeMap<String, usize>,
    /// Runs, by the size of the main pool.
    pub sizes: BTreeMap<usize, usize>,
    /// Of several shards, the most that one reached.
    pub states: usize,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// One kind of violation.
#[derive(Debug, Serialize, Deserialize)]
pub struct Find {
    pub property: String,
    pub summary: String,
    /// The last log lines of the nodes that its first violation names.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub logs: BTreeMap<String, Vec<String>>,
    /// How long the hunt took to find it.
    pub after_ns: u64,
    /// How many runs showed it, and the directories of the first few.
    pub count: usize,
    pub runs: Vec<PathBuf>,
    pub at_real_speed: Option<Rate>,
    pub shrunk: Option<Shrunk>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Broken {
    pub why: String,
    pub run: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unsettled {
    pub why: String,
    /// Whether the cluster served again all the same. If not, the hunt cannot pass.
    pub came_back: bool,
    pub run: PathBuf,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rate {
    pub shown: usize,
    pub tried: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Shrunk {
    pub plan: PathBuf,
    pub steps: Vec<String>,
    pub nodes: usize,
    pub from_steps: usize,
    pub from_nodes: usize,
    pub rate: Rate,
    /// False if the time ran out or the user interrupted.
    pub is_finished: bool,
    /// The arguments of `dethrone` that play it.
    pub command: Vec<String>,
    /// A run in which it showed the violation.
    pub run: PathBuf,
}

impl Tally {
    pub fn verdict(&self) -> Verdict {
        match (self.violated, self.passed) {
            (1.., _) => Verdict::Violated,
            (0, 1..) => Verdict::Passed,
            (0, 0) => Verdict::Inconclusive,
        }
    }
}

impl Hunt {
    pub fn new(sought: Sought, command: Vec<String>, shard: usize, seed: u64) -> Self {
        let tally = |name: &String| {
            (name.clone(), Tally { promised: sought.promises.contains_key(name), ..Tally::default() })
        };
        let began = Some(humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        Self {
            format: FORMAT,
            dir: PathBuf::new(),
            properties: sought.promises.keys().chain(&sought.expect).map(tally).collect(),
            sought,
            command,
            shards: vec![Part { number: shard, seed, ending: None, failure: None, began, rounds: None }],
            is_joined: false,
            covered: Coverage::default(),
            finds: Vec::new(),
            broken: Vec::new(),
            unsettled: Vec::new(),
            lacking_id: None,
        }
    }

    /// Enters a run on a main pool of `size`.
    pub fn count(&mut self, history: &History, findings: &Findings, size: usize) {
        let covered = &mut self.covered;
        covered.runs += 1;
        covered.failovers += findings.measures.failovers();
        *covered.sizes.entry(size).or_default() += 1;
        for fault in history.nemesis.landed_faults() {
            *covered.faults.entry(history.describe(fault).f.to_owned()).or_default() += 1;
        }
        for (name, tally) in &mut self.properties {
            let finding = findings.properties.iter().find(|finding| finding.property.name() == name);
            let unchecked = findings.unchecked.iter().find(|(property, _)| property.name() == name);
            match finding.map(|finding| &finding.outcome) {
                Some(Outcome::Passed) => tally.passed += 1,
                Some(Outcome::Violated(_)) => tally.violated += 1,
                Some(Outcome::Inconclusive(why)) => {
                    (tally.inconclusive, tally.reason) = (tally.inconclusive + 1, Some(why.clone()))
                }
                None => {
                    (tally.inconclusive, tally.reason) =
                        (tally.inconclusive + 1, unchecked.map(|(_, why)| why.clone()))
                }
            }
        }
    }

    pub fn set_rounds(&mut self, rounds: Rounds) {
        self.shards[0].rounds = Some(rounds);
    }

    pub fn end(&mut self, ending: Ending, failure: Option<String>) {
        (self.shards[0].ending, self.shards[0].failure) = (Some(ending), failure);
    }

    pub fn is_interrupted(&self) -> bool {
        self.shards.iter().any(|part| part.ending == Some(Ending::Interrupted))
    }

    /// Why the search is not whole. A shard that was begun again counts once it has finished.
    fn unfinished(&self) -> Option<String> {
        let finished = self.shards.iter().filter(|part| part.ending == Some(Ending::Finished));
        let finished = BTreeSet::from_iter(finished.map(|part| part.number));
        if self.is_joined {
            let mut missing =
                (1..=self.sought.shards.min(1 << 20)).filter(|number| !finished.contains(number)).peekable();
            missing.peek()?;
            let (missing, count) = (text::listed(missing, 8), self.sought.shards);
            let advice = match &self.sought.id {
                Some(id) => format!("run them again with the id {id}"),
                None => {
                    "run them again; to join shards whenever they ran, give them one --hunt-id".to_owned()
                }
            };
            return Some(format!(
                "of {count} shards, these are missing or did not finish: {missing}; {advice}"
            ));
        }
        Some(match self.shards.first().map(|part| (part.ending, part.failure.as_deref())) {
            Some((Some(Ending::Finished), _)) => return None,
            Some((Some(Ending::Interrupted), _)) => {
                "the hunt was interrupted; let it use up its budget".to_owned()
            }
            Some((_, Some(why))) => {
                format!("the hunt failed ({}); mend that", why.lines().next().unwrap_or_default())
            }
            _ => "the hunt has not ended, or was killed; let it use up its budget".to_owned(),
        })
    }

    /// Why the search says nothing of today's system, even by what it found.
    pub(super) fn staleness(&self) -> Option<String> {
        let (wanted, own) = (self.lacking_id.as_ref()?, self.sought.id.as_deref().unwrap_or("none"));
        Some(format!(
            "no shard of this hunt has the id {wanted}, and these have {own}; run its shards, or name their id with --hunt-id"
        ))
    }

    /// Why it shows too little that the search found nothing.
    pub(super) fn shortfall(&self) -> Option<String> {
        let lost = self.unsettled.iter().find(|run| !run.came_back).map(|run| {
            format!("a cluster never came back ({}); see {}", text::excerpt(&run.why, 300), run.run.display())
        });
        self.staleness().or_else(|| self.unfinished()).or(lost).or_else(|| self.owed())
    }

    /// Why it cannot pass, whatever its runs showed.
    pub(super) fn doubt(&self) -> Option<String> {
        let promises_nothing = self.sought.promises.is_empty() || self.sought.promises_by_default;
        self.shortfall().or(promises_nothing.then(|| NOTHING_PROMISED.to_owned()))
    }

    pub(super) fn promised_with(&self, verdict: Verdict) -> Vec<&str> {
        let matching =
            self.properties.iter().filter(|(_, tally)| tally.promised && tally.verdict() == verdict);
        matching.map(|(name, _)| name.as_str()).collect()
    }

    pub fn verdict(&self) -> Verdict {
        Verdict::of_promises(|verdict| !self.promised_with(verdict).is_empty(), self.doubt().is_some())
    }

    pub fn json(&self) -> Value {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        json["verdict"] = self.verdict().name().into();
        if self.verdict() == Verdict::Inconclusive {
            json["reason"] = self.conclusion().into();
        }
        for (name, tally) in &self.properties {
            json["properties"][name]["verdict"] = tally.verdict().name().into();
        }
        json
    }
}
