//! Saved accounts: read back wherever they now are, and joined where they are shards of one hunt.

use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{FORMAT, Hunt, SHRUNK};

impl Hunt {
    /// Reads the text of a saved one. Its runs are in `folder`, wherever that was then.
    pub fn parse(text: &str, folder: &Path) -> Result<Self, String> {
        let refuse = |error| format!("{error}; use the file as the hunt wrote it");
        let saved: Value = serde_json::from_str(text).map_err(refuse)?;
        if saved["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
            return Err(format!(
                "it has format {}, and this dethrone reads {FORMAT}; upgrade dethrone",
                saved["format"]
            ));
        }
        let mut hunt: Self = serde_json::from_value(saved).map_err(refuse)?;
        if !hunt.adds_up() {
            return Err(
                "its `properties` do not fit its promises and finds; use the file as the hunt wrote it"
                    .to_owned(),
            );
        }
        let moved = |run: &mut PathBuf| *run = folder.join(run.file_name().unwrap_or_default());
        hunt.broken.iter_mut().for_each(|broken| moved(&mut broken.run));
        for find in &mut hunt.finds {
            find.runs.iter_mut().for_each(moved);
            if let Some((shrunk, run)) = find.shrunk.as_mut().zip(find.runs.first()) {
                moved(&mut shrunk.run);
                let was = std::mem::replace(&mut shrunk.plan, run.join(SHRUNK));
                let mentions = shrunk.command.iter_mut().filter(|word| Path::new(word) == was);
                mentions.for_each(|word| *word = shrunk.plan.to_string_lossy().into_owned());
            }
        }
        Ok(Self { folder: folder.to_owned(), ..hunt })
    }

    fn adds_up(&self) -> bool {
        let tally = |name: &String| self.properties.get(name);
        self.sought.promises.keys().all(|name| tally(name).is_some_and(|tally| tally.promised))
            && self.finds.iter().all(|find| tally(&find.property).is_some_and(|tally| tally.violated > 0))
    }

    /// Makes one account of the shards of each hunt.
    pub fn join(hunts: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut joined: Vec<Self> = Vec::new();
        for hunt in hunts {
            match joined.iter_mut().find(|other| other.is_joined && other.sought == hunt.sought) {
                Some(other) => other.absorb(hunt),
                None => joined.push(Self { is_joined: hunt.sought.shards > 1, ..hunt }),
            }
        }
        joined
    }

    fn absorb(&mut self, other: Self) {
        let add = |sum: &mut usize, more| *sum = sum.saturating_add(more);
        self.shards.extend(other.shards);
        self.broken.extend(other.broken);
        for (name, more) in other.properties {
            let tally = self.properties.entry(name).or_default();
            add(&mut tally.passed, more.passed);
            add(&mut tally.violated, more.violated);
            add(&mut tally.inconclusive, more.inconclusive);
            tally.reason = more.reason.or(tally.reason.take());
        }
        let (covered, more) = (&mut self.covered, other.covered);
        covered.time_ns = covered.time_ns.saturating_add(more.time_ns);
        covered.states = covered.states.max(more.states);
        add(&mut covered.runs, more.runs);
        add(&mut covered.broken, more.broken);
        add(&mut covered.ready_made, more.ready_made);
        add(&mut covered.ready_made_offered, more.ready_made_offered);
        add(&mut covered.generated, more.generated);
        add(&mut covered.failovers, more.failovers);
        more.faults.into_iter().for_each(|(kind, count)| add(covered.faults.entry(kind).or_default(), count));
        more.sizes.into_iter().for_each(|(size, count)| add(covered.sizes.entry(size).or_default(), count));
        for find in other.finds {
            match self.finds.iter_mut().find(|known| known.property == find.property) {
                Some(known) => {
                    add(&mut known.count, find.count);
                    known.runs.extend(find.runs);
                    known.at_real_speed = known
                        .at_real_speed
                        .into_iter()
                        .chain(find.at_real_speed)
                        .max_by_key(|rate| rate.shown);
                    known.after_ns = known.after_ns.min(find.after_ns);
                    known.shrunk = known
                        .shrunk
                        .take()
                        .into_iter()
                        .chain(find.shrunk)
                        .min_by_key(|shrunk| shrunk.steps.len());
                }
                None => self.finds.push(find),
            }
        }
    }
}
