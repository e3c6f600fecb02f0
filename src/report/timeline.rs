//! Who led when, among the faults: the story of a history in a few lines.

use crate::check::Findings;
use crate::fault::Action;
use crate::history::History;
use crate::model::duration::length;
use crate::model::text::{excerpt, listed};

/// One line of the story. Its text may hold text from the history.
pub struct Entry {
    pub time: u64,
    pub text: String,
    pub by: Actor,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Actor {
    Cluster,
    Nemesis,
    /// A check, which marks where a promise was broken.
    Check,
}

/// The whole story, in order of time.
pub fn entries(history: &History, findings: &Findings) -> Vec<Entry> {
    let mut entries = Vec::new();
    let mut tell = |time, by, text| entries.push(Entry { time, text, by });
    for change in history.nemesis.changes.iter().filter(|change| change.action != Action::Start) {
        let fate = if change.landed() { "" } else { " (did not land)" };
        tell(change.began, Actor::Nemesis, format!("{}{fate}", history.describe(change).summary));
    }
    for note in &history.nemesis.foreign {
        tell(note.time, Actor::Nemesis, excerpt(&note.text, 70));
    }
    for (exits, how) in
        [(&history.nemesis.exits, ""), (&history.nemesis.respawns, " by design, and starts again")]
    {
        exits.iter().for_each(|exit| {
            tell(exit.time, Actor::Cluster, format!("{} exits{how}", listed(&exit.nodes, 5)))
        });
    }
    for election in &findings.measures.elections {
        let node = &history.symbols[election.node];
        let group =
            election.group.map(|group| format!(" group {}", &history.symbols[group])).unwrap_or_default();
        let epoch = election.epoch.as_ref().map(|epoch| format!(" in epoch {epoch}")).unwrap_or_default();
        let took = election.took.map(|took| format!(", after {}", length(took))).unwrap_or_default();
        tell(election.time, Actor::Cluster, format!("{node} leads{group}{epoch}{took}"));
        if let Some(time) = election.resigned {
            tell(time, Actor::Cluster, format!("{node} no longer leads{group}"));
        }
    }
    for finding in findings.properties.iter().filter(|finding| finding.promised) {
        for violation in finding.outcome.violations() {
            tell(violation.time, Actor::Check, format!("a violation of {} begins", finding.property.name()));
        }
    }
    entries.sort_by_key(|entry| entry.time);
    entries
}
