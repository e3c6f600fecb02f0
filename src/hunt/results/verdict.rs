//! The verdict on a hunt, and the reasons why a hunt that found nothing may still not pass.

use std::collections::{BTreeMap, BTreeSet};

use super::{Find, Hunt, Rounds, Tally};
use crate::check::{NOTHING_PROMISED, Verdict};
use crate::history::Ending;
use crate::model::text::{counted, excerpt, listed};

impl Hunt {
    pub fn verdict(&self) -> Verdict {
        Verdict::of_promises(|verdict| !self.promised_with(verdict).is_empty(), self.doubt().is_some())
    }

    pub(super) fn promised_with(&self, verdict: Verdict) -> Vec<&str> {
        let matching = self.properties.iter().filter(|(_, it)| it.promised && it.verdict() == verdict);
        matching.map(|(name, _)| name.as_str()).collect()
    }

    /// Why the hunt cannot pass, whatever its runs showed.
    pub(super) fn doubt(&self) -> Option<String> {
        self.why_incomplete().or(self.promises_nothing().then(|| NOTHING_PROMISED.to_owned()))
    }

    pub(super) fn promises_nothing(&self) -> bool {
        // The runs add the assertions and expectations that they come upon.
        let has_more =
            self.properties.iter().any(|(name, it)| it.promised && !self.sought.promises.contains_key(name));
        !has_more && (self.sought.promises.is_empty() || self.sought.promises_by_default)
    }

    /// Whether a find counts as a violation, which one that only fast clocks have shown may not.
    pub(super) fn stands(&self, find: &Find) -> bool {
        self.properties.get(&find.property).is_some_and(|tally| tally.verdict() == Verdict::Violated)
    }

    /// Why finding nothing proves too little.
    pub(super) fn why_incomplete(&self) -> Option<String> {
        let lost = self.unsettled.iter().find(|run| !run.came_back).map(|run| {
            format!("a cluster never came back ({}); see {}", excerpt(&run.why, 300), run.run.display())
        });
        let unfinished = if self.is_joined { self.missing_shards() } else { self.why_unfinished() };
        let doubt = self.why_stale().or(unfinished).or_else(|| self.unconfirmed()).or(lost);
        doubt.or_else(|| self.unplayed()).or_else(|| self.not_landed())
    }

    fn unconfirmed(&self) -> Option<String> {
        let is_unconfirmed = |tally: &Tally| tally.violated > 0 && tally.verdict() != Verdict::Violated;
        let (name, _) = self.properties.iter().find(|(_, tally)| is_unconfirmed(tally))?;
        Some(format!(
            "{name} was violated with fast clocks, but not at real speed; read that run's report, or hunt with --speed 1"
        ))
    }

    /// Why even the hunt's finds say nothing about the current system.
    pub(super) fn why_stale(&self) -> Option<String> {
        let (wanted, own) = (self.lacking_id.as_ref()?, self.sought.id.as_deref().unwrap_or("none"));
        let advice = "run its shards, or name their id with --hunt-id";
        Some(format!("no shard of this hunt has the id {wanted}, and these have {own}; {advice}"))
    }

    /// A shard that was run again counts once one of its runs has finished.
    pub(super) fn missing_numbers(&self) -> impl Iterator<Item = usize> {
        let finished = self.shards.iter().filter(|shard| shard.ending == Some(Ending::Finished));
        let finished = BTreeSet::from_iter(finished.map(|shard| shard.number));
        (1..=self.sought.shards.min(1 << 20)).filter(move |number| !finished.contains(number))
    }

    pub(super) fn missing_shards(&self) -> Option<String> {
        let (missing, count) = (listed(self.missing_numbers(), 8), self.sought.shards);
        let advice = match &self.sought.id {
            _ if missing.is_empty() => return None,
            Some(id) => format!("run them again with the id {id}"),
            None => "run them again; to join shards whenever they ran, give them one --hunt-id".to_owned(),
        };
        Some(format!("of {count} shards, these are missing or did not finish: {missing}; {advice}"))
    }

    pub(super) fn why_unfinished(&self) -> Option<String> {
        Some(match self.shards.first().map_or((None, None), |it| (it.ending, it.failure.as_deref())) {
            (Some(Ending::Finished), _) => return None,
            (Some(Ending::Interrupted), _) => "the hunt was interrupted; let it use up its budget".to_owned(),
            (_, Some(why)) => format!("the hunt failed ({}); fix that", why.lines().next().unwrap_or("")),
            (_, None) => "the hunt has not ended, or was killed; let it use up its budget".to_owned(),
        })
    }

    /// The required rounds of each shard. If a shard was run several times, its most complete run counts.
    pub(super) fn rounds(&self) -> impl Iterator<Item = &Rounds> {
        let mut shards = Vec::from_iter(&self.shards);
        let owed = |rounds: &Rounds| rounds.owed.len();
        shards
            .sort_by_key(|it| (it.number, it.ending != Some(Ending::Finished), it.rounds.as_ref().map(owed)));
        shards.dedup_by_key(|shard| shard.number);
        shards.into_iter().filter_map(|shard| shard.rounds.as_ref())
    }

    fn unplayed(&self) -> Option<String> {
        let owed = Vec::from_iter(self.rounds().flat_map(|rounds| &rounds.owed));
        let noun = if self.sought.search.starts_with("plan ") { "round" } else { "built-in round" };
        let each = if self.is_joined { " for each shard" } else { "" };
        let needs = self.rounds().filter_map(|rounds| rounds.needs_ns).max().map(as_budget);
        let advice = match (needs, owed.iter().find_map(|round| round.why.as_ref())) {
            _ if owed.is_empty() => return None,
            (Some(needs), _) => format!(
                ", and needs about {needs}{each} to play them all; give --budget {needs}, or leave --budget out"
            ),
            (None, Some(why)) => format!(": {}", excerpt(why, 500)),
            (None, None) => "; leave --budget out".to_owned(),
        };
        Some(format!("the hunt has {} still to play{advice}", counted(owed.len(), noun)))
    }

    pub(super) fn has_landed(&self, kind: &str) -> bool {
        self.rounds().any(|rounds| rounds.landed.contains(kind))
    }

    /// The kinds of fault that the user asked for and that landed in no shard, each with the reason if it is known.
    pub(super) fn kinds_not_landed(&self) -> BTreeMap<&String, &Option<String>> {
        self.rounds().flat_map(|it| &it.not_landed).filter(|(kind, _)| !self.has_landed(kind)).collect()
    }

    fn not_landed(&self) -> Option<String> {
        let (kind, why) = self.kinds_not_landed().pop_first()?;
        let why = why.as_ref().map(|why| format!(" ({})", excerpt(why, 500))).unwrap_or_default();
        let advice = "fix that, or do not ask for that kind";
        Some(format!("faults of the kind `{kind}` were asked for, but none landed{why}; {advice}"))
    }
}

/// Formats a time for `--budget`, rounded up.
pub(super) fn as_budget(nanoseconds: u64) -> String {
    match nanoseconds.div_ceil(1_000_000_000).next_multiple_of(10) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds => format!("{}m", seconds.div_ceil(60)),
    }
}
