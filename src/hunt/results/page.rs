//! A hunt's page. The story of each find is read from the run that the hunt kept, if that is still there.

use std::path::Path;

use minijinja::context;
use minijinja::value::Serde;
use serde_json::{Value, json};

use super::summary::{at_real_speed, shrinking};
use super::{Find, Hunt, Unplayed, matrix};
use crate::check;
use crate::history::History;
use crate::launcher::reports;
use crate::model::duration::format_length;
use crate::model::text::{counted, excerpt, shell_command};
use crate::report::sentences::prefixed;
use crate::report::{self, Digest, Entry};

/// No list on the page is longer than this. `hunt.json` has the rest.
const MAX_ROWS: usize = 300;

impl Hunt {
    /// The page as one file that loads no other. Its links are relative to `dir`, where it is to be saved.
    pub fn page(&self, dir: &Path) -> String {
        let base = dir.canonicalize().unwrap_or(dir.to_owned());
        let link = |run: &Path| Some(report::link(&run.join(reports::PAGE).canonicalize().ok()?, &base));
        let kept = |(what, why, run)| json!({"what": what, "why": excerpt(why, 500), "link": link(run)});
        let runs = Vec::from_iter(self.kept_runs().map(kept));
        let known = self.known.iter().map(|known| {
            let (description, link) = (excerpt(&known.description, 300), known.run.as_deref().and_then(link));
            json!({"property": known.property, "description": description, "runs": known.count, "link": link})
        });
        let tallies = self.properties.iter().map(|(name, tally)| (name, tally.explanation()));
        let played = self.covered.rounds.iter().map(|(round, plays)| (excerpt(round, 200), plays.count));
        let values = context! {
            digest => Serde(Digest::of_hunt(self)),
            finds => Serde(Vec::from_iter(self.finds.iter().take(MAX_ROWS).map(|find| self.describe(find, &link)))),
            next_steps => Serde(self.next_steps()),
            explanations => Serde(Value::from_iter(tallies)),
            known => Serde(Vec::from_iter(known)),
            kept_runs => Serde(runs),
            remarks => Serde(self.remarks()),
            matrix => Serde(matrix::grid(&self.covered.matrix)),
            has_aimed => self.covered.matrix.iter().any(|row| !row.covered.is_empty()),
            played => Serde(Vec::from_iter(played)),
            owed => Serde(rows(self.rounds().flat_map(|rounds| &rounds.owed))),
            unplayable => Serde(rows(self.rounds().flat_map(|rounds| &rounds.unplayable))),
            is_joined => self.is_joined,
            max_rows => MAX_ROWS,
        };
        report::render("hunt.html", values)
    }

    fn describe(&self, find: &Find, link: &impl Fn(&Path) -> Option<String>) -> Value {
        let run = find.runs.first();
        let told = run.and_then(|run| History::open(run.join(History::FILE)).ok()).and_then(|history| {
            Entry::of_episode(&history, check::check(&history, &[]), &find.property, &find.summary)
        });
        // A later release may have a property that this one lacks.
        let untold = || {
            let unknown = || Entry {
                terms: find.property.clone(),
                headline: find.property.clone(),
                ..Entry::default()
            };
            let promised = self.properties.get(&find.property).is_some_and(|tally| tally.promised);
            Entry { promised, ..find.property.parse().map_or_else(|_| unknown(), Entry::of) }
        };
        let speed = prefixed(", with clocks at speed ", find.speed);
        let shrunk = find.shrunk.as_ref().map(|shrunk| {
            json!({
                "result": shrinking(shrunk),
                "steps": shrunk.steps,
                "command": shell_command(&shrunk.command),
                "link": link(&shrunk.run),
            })
        });
        json!({
            "entry": told.unwrap_or_else(untold),
            "summary": excerpt(&find.summary, 1000),
            "logs": Vec::from_iter(&find.logs),
            "stands": self.stands(find),
            "found": format!("Found after {}{speed}, and seen in {}.", format_length(find.after_ns), counted(find.count, "run")),
            "at_real_speed": find.at_real_speed.map(at_real_speed),
            "link": run.and_then(|run| link(run)),
            "replay": run.map(|run| shell_command(&["replay", &run.to_string_lossy()])),
            "shrunk": shrunk,
        })
    }
}

fn rows<'a>(rounds: impl Iterator<Item = &'a Unplayed>) -> Vec<Value> {
    let row = |it: &Unplayed| json!({"round": excerpt(&it.round, 200), "plan": it.plan, "why": it.why.as_ref().map(|why| excerpt(why, 500))});
    rounds.map(row).collect()
}
