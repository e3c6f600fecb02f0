//! What became of the rounds that a hunt must play before it can pass.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Hunt;
use crate::history::Ending;
use crate::model::text::{counted, excerpt};

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Rounds {
    /// The rounds that are still to be played.
    pub owed: Vec<Unplayed>,
    /// The rounds that do not fit the system or the machine.
    pub unplayable: Vec<Unplayed>,
    /// The kinds of fault that landed in a run which finished and did not starve.
    pub landed: BTreeSet<String>,
    /// The kinds that the user asked for and that did not, each with the reason if it is known.
    pub not_landed: BTreeMap<String, Option<String>>,
    /// About how long a search would take to play every round, where this one was too short.
    pub needs_ns: Option<u64>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unplayed {
    pub plan: String,
    /// The round's description.
    pub round: String,
    /// `None` if only the time was lacking.
    pub why: Option<String>,
}

impl Unplayed {
    fn words(&self, what: &str) -> Option<String> {
        let (round, why) = (excerpt(&self.round, 200), excerpt(self.why.as_ref()?, 500));
        Some(format!("the round \"{round}\" of {} {what}: {why}", self.plan))
    }
}

impl Hunt {
    /// The rounds of each shard. Of a shard that was begun again, those of its best try count.
    fn rounds(&self) -> impl Iterator<Item = &Rounds> {
        let mut tries = Vec::from_iter(&self.shards);
        let owed = |rounds: &Rounds| rounds.owed.len();
        tries.sort_by_key(|part| {
            (part.number, part.ending != Some(Ending::Finished), part.rounds.as_ref().map(owed))
        });
        tries.dedup_by_key(|part| part.number);
        tries.into_iter().filter_map(|part| part.rounds.as_ref())
    }

    /// Why the rounds that were played are too few for a pass.
    pub(super) fn owed(&self) -> Option<String> {
        let owed = Vec::from_iter(self.rounds().flat_map(|rounds| &rounds.owed));
        if owed.is_empty() {
            return self.kind_not_landed();
        }
        let rounds = if self.sought.search.starts_with("plan ") { "round" } else { "built-in round" };
        let lack = format!("the hunt has {} still to play", counted(owed.len(), rounds));
        let needs = self.rounds().filter_map(|rounds| rounds.needs_ns).max().map(budget);
        let each = if self.is_joined { " for each shard" } else { "" };
        Some(match (owed.iter().find_map(|round| round.why.as_ref()), needs) {
            (_, Some(needs)) => format!(
                "{lack}, and needs about {needs}{each} to play them all; give --budget {needs}, or leave --budget out"
            ),
            (Some(why), None) => format!("{lack}: {}", excerpt(why, 500)),
            (None, None) => format!("{lack}; leave --budget out"),
        })
    }

    fn kind_not_landed(&self) -> Option<String> {
        let has_landed = |kind| self.rounds().any(|rounds| rounds.landed.contains(kind));
        let (kind, why) =
            self.rounds().flat_map(|rounds| &rounds.not_landed).find(|(kind, _)| !has_landed(*kind))?;
        let why = why.as_ref().map(|why| format!(" ({})", excerpt(why, 500))).unwrap_or_default();
        Some(format!(
            "faults of the kind `{kind}` were asked for, but none landed{why}; fix that, or do not ask for that kind"
        ))
    }

    /// A line for each round that was not played for any other reason than the time.
    pub(super) fn round_lines(&self) -> Vec<String> {
        let unplayable = self.rounds().flat_map(|rounds| &rounds.unplayable);
        let mut lines = Vec::from_iter(unplayable.filter_map(|round| round.words("cannot be played")));
        // A random search owes every round, all for the one reason that its verdict gives.
        let owed = self.rounds().flat_map(|rounds| &rounds.owed).filter(|_| self.sought.search != "random");
        lines.extend(owed.filter_map(|round| round.words("was not played")));
        lines
    }
}

/// A time as `--budget` takes it, rounded up.
fn budget(nanoseconds: u64) -> String {
    match nanoseconds.div_ceil(1_000_000_000).next_multiple_of(10) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds => format!("{}m", seconds.div_ceil(60)),
    }
}
