//! Reads saved `hunt.json` files, and joins those that are shards of one hunt.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use serde_json::Value;

use super::{FORMAT, Hunt, MatrixRow, SHRUNK, SearchSpec, ShardResult};
use crate::history::Ending;

/// Shards with no id are not joined if they began further apart than this.
const MAX_SPREAD: Duration = Duration::from_secs(6 * 3600);

impl ShardResult {
    fn began(&self) -> Option<SystemTime> {
        humantime::parse_rfc3339(self.began.as_ref()?).ok()
    }

    /// Whether two shards with no id can belong to one hunt. `later` did not begin before this one.
    fn goes_with(&self, later: &Self) -> bool {
        let (Some(first), Some(second)) = (self.began(), later.began()) else {
            return self.began() == later.began();
        };
        // Nobody runs a shard again for the same hunt once it has played all its rounds.
        let has_played_all = self.rounds.as_ref().is_none_or(|rounds| rounds.owed.is_empty());
        let is_repeated =
            self.number == later.number && self.ending == Some(Ending::Finished) && has_played_all;
        !is_repeated && second.duration_since(first).unwrap_or_default() <= MAX_SPREAD
    }
}

impl Hunt {
    /// Parses a `hunt.json`. The paths of its runs are changed to `dir`, since the directory may have moved.
    pub fn parse(text: &str, dir: &Path) -> Result<Self, String> {
        let refuse = |why: &dyn Display| format!("{why}; use the file as the hunt wrote it");
        let saved: Value = serde_json::from_str(text).map_err(|error| refuse(&error))?;
        if let Some(format) = saved["format"].as_u64().filter(|format| *format > FORMAT.into()) {
            return Err(format!(
                "it has format {format}, and this dethrone reads {FORMAT}; upgrade dethrone"
            ));
        }
        let mut hunt: Self = serde_json::from_value(saved).map_err(|error| refuse(&error))?;
        if !hunt.is_consistent() {
            return Err(refuse(&"its `properties` do not fit its promises and finds"));
        }
        let moved = |run: &mut PathBuf| *run = dir.join(run.file_name().unwrap_or_default());
        hunt.broken.iter_mut().chain(&mut hunt.discarded).for_each(|broken| moved(&mut broken.run));
        hunt.unsettled.iter_mut().for_each(|unsettled| moved(&mut unsettled.run));
        hunt.known.iter_mut().filter_map(|known| known.run.as_mut()).for_each(moved);
        for find in &mut hunt.finds {
            find.runs.iter_mut().for_each(moved);
            if let Some((shrunk, run)) = find.shrunk.as_mut().zip(find.runs.first()) {
                moved(&mut shrunk.run);
                let was = std::mem::replace(&mut shrunk.plan, run.join(SHRUNK));
                let mentions = shrunk.command.iter_mut().filter(|word| Path::new(word) == was);
                mentions.for_each(|word| *word = shrunk.plan.to_string_lossy().into_owned());
            }
        }
        Ok(Self { dir: dir.to_owned(), ..hunt })
    }

    fn is_consistent(&self) -> bool {
        let tally = |name: &String| self.properties.get(name);
        self.sought.promised().all(|name| tally(name).is_some_and(|tally| tally.promised))
            && self.finds.iter().all(|find| tally(&find.property).is_some_and(|tally| tally.violated > 0))
    }

    /// Joins the shards of each hunt into one result.
    pub fn join(mut hunts: Vec<Self>) -> Vec<Self> {
        hunts.sort_by_key(|hunt| hunt.shards.first().and_then(ShardResult::began));
        let mut joined: Vec<Self> = Vec::new();
        for hunt in hunts {
            match joined.iter_mut().rfind(|other| other.is_joined && other.sought == hunt.sought) {
                Some(other) if hunt.sought.id.is_some() || other.goes_with(&hunt) => other.merge(hunt),
                _ => joined.push(Self { is_joined: hunt.sought.shards > 1, ..hunt }),
            }
        }
        joined
    }

    fn goes_with(&self, later: &Self) -> bool {
        self.shards.iter().all(|shard| later.shards.iter().all(|later| shard.goes_with(later)))
    }

    /// Marks the hunts of a search as stale if no shard of that search has the `wanted` id.
    ///
    /// Unless the user gave it, the id is a CI run's `VARIABLE=VALUE`. It then does not apply to shards whose ids the
    /// user chose.
    pub fn mark_stale(hunts: &mut [Self], wanted: &str, is_given: bool) {
        let search = |hunt: &Self| SearchSpec { id: None, ..hunt.sought.clone() };
        let current = hunts.iter().filter(|hunt| hunt.sought.id.as_deref() == Some(wanted));
        let current = Vec::from_iter(current.map(search));
        for hunt in hunts {
            let applies = match &hunt.sought.id {
                Some(id) => is_given || id.split('=').next() == wanted.split('=').next(),
                None => is_given && hunt.is_joined,
            };
            if applies && !current.contains(&search(hunt)) {
                hunt.lacking_id = Some(wanted.to_owned());
            }
        }
    }

    fn merge(&mut self, other: Self) {
        let add = |sum: &mut usize, more| *sum = sum.saturating_add(more);
        self.shards.extend(other.shards);
        self.broken.extend(other.broken);
        self.discarded.extend(other.discarded);
        self.unsettled.extend(other.unsettled);
        for (name, more) in other.properties {
            let tally = self.properties.entry(name).or_default();
            tally.promised |= more.promised;
            add(&mut tally.passed, more.passed);
            add(&mut tally.violated, more.violated);
            add(&mut tally.unconfirmed, more.unconfirmed);
            add(&mut tally.known, more.known);
            add(&mut tally.inconclusive, more.inconclusive);
            tally.reason = more.reason.or(tally.reason.take());
        }
        let (covered, more) = (&mut self.covered, other.covered);
        covered.time_ns = covered.time_ns.saturating_add(more.time_ns);
        if more.states > covered.states {
            (covered.states, covered.late_states) = (more.states, more.late_states);
        }
        covered.kinds.extend(more.kinds);
        covered.matrix = MatrixRow::merged(covered.matrix.drain(..).chain(more.matrix));
        covered.without_calls = covered.without_calls.take().or(more.without_calls);
        more.origins
            .into_iter()
            .for_each(|(origin, count)| add(covered.origins.entry(origin).or_default(), count));
        add(&mut covered.unchecked_known, more.unchecked_known);
        add(&mut covered.runs, more.runs);
        add(&mut covered.fast_runs, more.fast_runs);
        covered.top_speed = covered.top_speed.into_iter().chain(more.top_speed).reduce(f64::max);
        for (round, more) in more.rounds {
            let plays = covered.rounds.entry(round).or_default();
            add(&mut plays.count, more.count);
            plays.time_ns = plays.time_ns.saturating_add(more.time_ns);
        }
        add(&mut covered.discarded, more.discarded);
        add(&mut covered.broken, more.broken);
        add(&mut covered.unsettled, more.unsettled);
        add(&mut covered.ready_made, more.ready_made);
        add(&mut covered.ready_made_offered, more.ready_made_offered);
        add(&mut covered.generated, more.generated);
        add(&mut covered.failovers, more.failovers);
        more.faults.into_iter().for_each(|(kind, count)| add(covered.faults.entry(kind).or_default(), count));
        more.sizes.into_iter().for_each(|(size, count)| add(covered.sizes.entry(size).or_default(), count));
        for more in other.known {
            match self
                .known
                .iter_mut()
                .find(|it| (&it.description, &it.property) == (&more.description, &more.property))
            {
                Some(known) => {
                    (known.count, known.run) =
                        (known.count.saturating_add(more.count), known.run.take().or(more.run))
                }
                None => self.known.push(more),
            }
        }
        for find in other.finds {
            match self.finds.iter_mut().find(|known| known.is_of(&find.property, &find.summary)) {
                Some(known) => {
                    add(&mut known.count, find.count);
                    find.rounds
                        .into_iter()
                        .for_each(|(round, count)| add(known.rounds.entry(round).or_default(), count));
                    known.runs.extend(find.runs);
                    let rates = known.at_real_speed.into_iter().chain(find.at_real_speed);
                    known.at_real_speed = rates.max_by_key(|rate| rate.shown);
                    known.after_ns = known.after_ns.min(find.after_ns);
                    let shrunk = known.shrunk.take().into_iter().chain(find.shrunk);
                    known.shrunk = shrunk.min_by_key(|shrunk| shrunk.steps.len());
                }
                None => self.finds.push(find),
            }
        }
    }
}
