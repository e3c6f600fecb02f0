//! The result of a hunt, as `hunt.json` holds it: what it searched for, what it covered and what it found.
//!
//! Outside scripts depend on it: add fields, and never change one.

mod matrix;
mod next_steps;
mod page;
mod rate;
mod saved;
mod summary;
mod verdict;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::check::{Findings, Outcome, Verdict};
use crate::history::{Ending, History};
use crate::model::{Property, crash_pattern};

pub use matrix::MatrixRow;
pub use rate::Rate;
pub use summary::shrunk_lines;

pub const FILE: &str = "hunt.json";

/// The file of a shrunk plan, in the directory of the run that the plan comes from.
pub const SHRUNK: &str = "shrunk.toml";

/// The file with an entry for each find, which a user can copy to accept it.
pub const KNOWN: &str = "known.toml";

/// How many runs are kept of each kind of violation, of those that broke, and of those that did not settle.
pub const MAX_KEPT: usize = 3;

const FORMAT: u32 = 1;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Hunt {
    format: u32,
    /// The directory that it was read from.
    #[serde(skip)]
    pub dir: PathBuf,
    pub sought: SearchSpec,
    /// The arguments of `dethrone` that began it.
    pub command: Vec<String>,
    /// There is one shard, unless several were joined.
    pub(super) shards: Vec<ShardResult>,
    /// Whether this is the result of the whole search, and so needs every shard.
    #[serde(default)]
    is_joined: bool,
    /// Each promise, and the expected property.
    properties: BTreeMap<String, Tally>,
    pub covered: Coverage,
    pub finds: Vec<Find>,
    /// Each finding of the file of `--known`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub known: Vec<Accepted>,
    /// The first few runs that broke because of the tool, the machine or the cluster's start-up.
    pub broken: Vec<Broken>,
    /// The first few fast runs that were discarded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub discarded: Vec<Broken>,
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
pub struct SearchSpec {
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
    /// The id that distinguishes this hunt from an earlier one of the same search.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct ShardResult {
    number: usize,
    seed: u64,
    /// `None` while the shard runs, or if it was killed.
    pub ending: Option<Ending>,
    pub failure: Option<String>,
    /// When it began, in RFC 3339. The first release did not record this.
    #[serde(skip_serializing_if = "Option::is_none")]
    began: Option<String>,
    /// The first release did not record this, and required no rounds.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rounds: Option<Rounds>,
}

/// The status of the rounds that a shard must play before the hunt can pass.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rounds {
    /// The rounds that are still to be played.
    pub owed: Vec<Unplayed>,
    /// The rounds that do not fit the system or the machine.
    pub unplayable: Vec<Unplayed>,
    /// The kinds of fault that landed in a run which finished and did not starve.
    pub landed: BTreeSet<String>,
    /// The kinds that the user asked for and that did not land, each with the reason if it is known.
    pub not_landed: BTreeMap<String, Option<String>>,
    /// If the budget was too short, an estimate of the time needed to play every round.
    pub needs_ns: Option<u64>,
    /// How long the hunt took until no round was left to play.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub played_after_ns: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unplayed {
    pub plan: String,
    /// The round's description.
    pub round: String,
    /// `None` if there was just no time for it.
    pub why: Option<String>,
}

/// How many runs gave a property each verdict.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    pub promised: bool,
    pub passed: usize,
    pub violated: usize,
    /// How many of the violations may be due to fast clocks, since none has been seen at real speed.
    #[serde(skip_serializing_if = "is_zero")]
    pub unconfirmed: usize,
    /// How many runs had only violations that known findings account for. `violated` does not count them.
    #[serde(skip_serializing_if = "is_zero")]
    pub known: usize,
    pub inconclusive: usize,
    /// The reason of the last inconclusive run.
    pub reason: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Coverage {
    /// The time of the search without shrinking, summed over the shards.
    pub time_ns: u64,
    pub runs: usize,
    pub broken: usize,
    #[serde(skip_serializing_if = "is_zero")]
    pub unsettled: usize,
    /// The fast runs that broke, or fell behind and did not settle. Nothing else counts them.
    #[serde(skip_serializing_if = "is_zero")]
    pub discarded: usize,
    /// How many ready-made rounds were played, and how many there were.
    pub ready_made: usize,
    pub ready_made_offered: usize,
    pub generated: usize,
    pub failovers: usize,
    /// The number of faults that landed, by kind.
    pub faults: BTreeMap<String, usize>,
    /// The number of runs, by the size of the main pool.
    pub sizes: BTreeMap<usize, usize>,
    /// The number of runs whose clocks were fast, and the highest speed among them.
    #[serde(skip_serializing_if = "is_zero")]
    pub fast_runs: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub top_speed: Option<f64>,
    /// How often each ready-made round was played, by its description.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rounds: BTreeMap<String, Plays>,
    /// The number of distinct states. For joined shards, it is the highest number that one of them reached.
    pub states: usize,
    /// How many of them were first reached in the last quarter of the rounds, unless there were too few rounds to tell.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub late_states: Option<usize>,
    /// The kinds of fault that the search could draw. A hunt of one plan has none.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub kinds: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub matrix: Vec<MatrixRow>,
    /// How many rounds each part of the search made. A varied plan counts for the signal that put it in the corpus.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub origins: BTreeMap<String, usize>,
    /// How many rounds showed a known finding along with other faults, and were not told apart from it.
    #[serde(skip_serializing_if = "is_zero")]
    pub unchecked_known: usize,
    /// Why no fault was aimed at a system call, if that was not possible.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub without_calls: Option<String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Plays {
    pub count: usize,
    /// In the cluster's time, with the recovery after each.
    pub time_ns: u64,
}

fn is_zero(count: &usize) -> bool {
    *count == 0
}

/// One kind of violation.
#[derive(Debug, Default, Serialize, Deserialize)]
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
    /// In how many of those runs it showed during each ready-made round, by its description.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub rounds: BTreeMap<String, usize>,
    /// The part of the search that made the round in which it first showed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<String>,
    /// The speed of the first of `runs`, if its clocks were fast.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed: Option<f64>,
    pub at_real_speed: Option<Rate>,
    pub shrunk: Option<Shrunk>,
    /// The entry of a file of known findings that accepts it.
    #[serde(skip)]
    pub known_entry: String,
}

impl Find {
    /// Whether a violation is of this kind. Those of one property are, unless they report different crashes.
    pub fn is_of(&self, property: &str, summary: &str) -> bool {
        let crash = |summary| crash_pattern(property.parse().ok()?, summary);
        self.property == property && crash(&self.summary) == crash(summary)
    }
}

/// A known finding, with how many runs showed it and the directory of the first.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Accepted {
    pub description: String,
    pub property: String,
    pub count: usize,
    pub run: Option<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Broken {
    pub why: String,
    pub run: PathBuf,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unsettled {
    pub why: String,
    /// Whether the cluster served clients again anyway. If not, the hunt cannot pass.
    pub came_back: bool,
    pub run: PathBuf,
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
    /// The entry of a `--known` file that accepts what the plan shows.
    #[serde(default)]
    pub known_entry: String,
}

impl SearchSpec {
    /// The names of the promises, without the user's own checks that were withdrawn.
    fn promised(&self) -> impl Iterator<Item = &String> {
        self.promises.iter().filter(|(_, terms)| **terms != false).map(|(name, _)| name)
    }
}

impl Tally {
    pub fn verdict(&self) -> Verdict {
        match (self.violated, self.passed) {
            (violated, _) if violated > self.unconfirmed => Verdict::Violated,
            (0, 1..) => Verdict::Passed,
            _ => Verdict::Inconclusive,
        }
    }
}

impl Hunt {
    pub fn new(sought: SearchSpec, command: Vec<String>, shard: usize, seed: u64) -> Self {
        let tally = |name| Tally { promised: sought.promised().any(|it| it == name), ..Tally::default() };
        let properties = sought.promised().chain(&sought.expect).map(|it| (it.clone(), tally(it))).collect();
        let began = Some(humantime::format_rfc3339_millis(SystemTime::now()).to_string());
        let shards = vec![ShardResult { number: shard, seed, began, ..ShardResult::default() }];
        Self { format: FORMAT, properties, sought, command, shards, ..Self::default() }
    }

    /// Counts a run on a main pool of `size` nodes. A violation is unconfirmed unless its property `stands`, and
    /// is set aside if its property is `known`.
    pub fn count(
        &mut self,
        history: &History,
        findings: &Findings,
        size: usize,
        stands: impl Fn(Property) -> bool,
        known: &[Property],
    ) {
        let speed = history.setup.speed();
        self.covered.runs += 1;
        if speed > 1.0 {
            self.covered.fast_runs += 1;
            self.covered.top_speed = Some(speed.max(self.covered.top_speed.unwrap_or(speed)));
        }
        self.covered.failovers += findings.measures.failovers();
        *self.covered.sizes.entry(size).or_default() += 1;
        for fault in history.nemesis.landed_faults() {
            *self.covered.faults.entry(history.describe(fault).f.to_owned()).or_default() += 1;
        }
        // Only a run shows which assertions a program has, and which expectations a round has.
        for finding in findings.properties.iter().filter(|finding| finding.promised) {
            self.properties.entry(finding.property.name().to_owned()).or_default().promised = true;
        }
        for (name, tally) in &mut self.properties {
            let finding = findings.properties.iter().find(|finding| finding.property.name() == name);
            let unchecked = findings.unchecked.iter().find(|(property, _)| property.name() == name);
            let last_reason = tally.reason.clone();
            let mut inconclusive = |why| (tally.inconclusive, tally.reason) = (tally.inconclusive + 1, why);
            match finding.map(|finding| &finding.outcome) {
                Some(Outcome::Passed) => tally.passed += 1,
                Some(Outcome::Violated(_)) if finding.is_some_and(|it| known.contains(&it.property)) => {
                    tally.known += 1
                }
                Some(Outcome::Violated(_)) => {
                    tally.violated += 1;
                    tally.unconfirmed += usize::from(!finding.is_some_and(|it| stands(it.property)));
                }
                Some(Outcome::Inconclusive(why)) => inconclusive(Some(why.clone())),
                None => inconclusive(unchecked.map(|(_, why)| why.clone()).or(last_reason)),
            }
        }
    }

    /// Records that the violations of a property do not depend on fast clocks.
    pub fn confirm(&mut self, property: Property) {
        self.properties.entry(property.name().to_owned()).and_modify(|tally| tally.unconfirmed = 0);
    }

    /// Whether the result is just what its `hunt.json` says, so that the page in its directory shows it.
    pub fn is_as_saved(&self) -> bool {
        !self.is_joined && self.lacking_id.is_none()
    }

    pub fn is_interrupted(&self) -> bool {
        self.shards.iter().any(|shard| shard.ending == Some(Ending::Interrupted))
    }
}
