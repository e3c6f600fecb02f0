//! The timeline of the terminal summary: faults, changes of leader, work and violations.

use super::sentences::prefixed;
use crate::check::{Findings, Jobs};
use crate::fault::Action;
use crate::history::History;
use crate::model::duration::{format_length, format_moment, nanoseconds};
use crate::model::text::{counted, excerpt, listed};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Actor {
    Cluster,
    Nemesis,
    Checker,
}

/// Each event with its time and its actor, in order of time. The text may come from the history.
pub fn events(history: &History, findings: &Findings) -> Vec<(u64, Actor, String)> {
    let (nemesis, mut events) = (&history.nemesis, Vec::new());
    let mut add = |time, actor, text| events.push((time, actor, text));
    for change in nemesis.changes.iter().filter(|change| change.action != Action::Start) {
        let result = if change.landed() { "" } else { " (did not land)" };
        add(change.began, Actor::Nemesis, history.describe(change).summary + result);
    }
    for note in &nemesis.foreign {
        add(note.time, Actor::Nemesis, excerpt(&note.text, 70));
    }
    for exit in &nemesis.exits {
        add(exit.time, Actor::Cluster, listed(&exit.nodes, 5) + " exits");
    }
    for exit in &nemesis.respawns {
        add(exit.time, Actor::Cluster, listed(&exit.nodes, 5) + " exits by design, and starts again");
    }
    for election in findings.measures.elections.iter().filter(|_| history.setup.has_probe()) {
        let node = &history.symbols[election.node];
        let group = prefixed(" group ", election.group.map(|group| &history.symbols[group]));
        let epoch = prefixed(" in epoch ", election.epoch.as_ref());
        let took = prefixed(", after ", election.took.map(format_length));
        add(election.time, Actor::Cluster, format!("{node} leads{group}{epoch}{took}"));
        if let Some(time) = election.resigned {
            add(time, Actor::Cluster, format!("{node} no longer leads{group}"));
        }
    }
    // The jobs of one node are one event, until it does none for a failover.
    let (jobs, idle) = (Jobs::of(history), nanoseconds(history.setup.failover.unwrap_or_default()));
    let mut done = Vec::from_iter(jobs.done());
    done.sort_by_key(|(job, _)| job.node());
    for run in done
        .chunk_by(|(a, end), (b, _)| a.node() == b.node() && b.begin.time <= end.time.saturating_add(idle))
    {
        let (first, until) = (run[0].0, format_moment(run[run.len() - 1].1.time));
        add(
            first.begin.time,
            Actor::Cluster,
            format!("{} does {}, until {until}", first.node(), counted(run.len(), "job")),
        );
    }
    for finding in findings.properties.iter().filter(|finding| finding.promised) {
        for violation in finding.outcome.violations() {
            add(violation.time, Actor::Checker, format!("a violation of {} begins", finding.property.name()));
        }
    }
    events.sort_by_key(|(time, ..)| *time);
    events
}
