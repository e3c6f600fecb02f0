//! A violation as a short story: who led, what was done to whom, and the operations that prove it.

use std::collections::HashSet;

use serde::Serialize;

use crate::check::{Election, Measures, Violation, noun};
use crate::fault::{Action, Change};
use crate::history::{Call, History, Kind, Model, Phase, Symbol};
use crate::model::Node;
use crate::model::duration::moment;
use crate::model::text::{counted, excerpt, listed};

/// How many faults and elections are told before a violation begins, and from then until its proof is whole.
const BEFORE: usize = 5;
const AFTER: usize = 4;

/// A proof of liveness has an operation for every node, and a few stand for all.
const MOST_OPERATIONS: usize = 5;

pub const LONGEST_SENTENCE: usize = 300;

#[derive(Serialize)]
pub struct Sentence {
    #[serde(skip)]
    time: u64,
    at: String,
    text: String,
    is_proof: bool,
}

impl Sentence {
    fn new(time: u64, text: String, is_proof: bool) -> Self {
        Self { time, at: moment(time), text: excerpt(&text, LONGEST_SENTENCE), is_proof }
    }
}

/// `proof` has the operations of the violation's lines.
pub fn tell(history: &History, measures: &Measures, violation: &Violation, proof: &[&Call]) -> Vec<Sentence> {
    let group = proof.first().and_then(|call| call.group);
    let elections = Vec::from_iter(measures.elections.iter().filter(|election| election.group == group));
    // A reign that proves an overlap may go on long after it.
    let last = proof.iter().map(|call| call.completed).fold(violation.time, u64::max);
    let end = violation.duration.map_or(last, |duration| last.min(violation.time.saturating_add(duration)));
    let names = Vec::from_iter(proof.iter().map(|call| &history.symbols[call.node]));
    let latest = |time, node: Option<Symbol>| {
        let fits =
            |election: &&&Election| election.time <= time && node.is_none_or(|node| node == election.node);
        elections.iter().rfind(fits).copied()
    };
    // How each actor came to lead. Where none of them led, the last leader sets the scene.
    let actors = proof.iter().filter(|call| call.is_ok() && (call.leads || call.kind != Kind::Probe));
    let rise_of = |call: &&Call| {
        let node = call.leader.unwrap_or(call.node);
        match call.epoch.as_deref() {
            // Its first write may come before a probe has found it leading.
            Some(epoch) => {
                let mut reigns = elections
                    .iter()
                    .filter(|election| election.node == node && election.epoch.as_ref() == Some(epoch));
                reigns.clone().rfind(|election| election.time <= call.completed).or(reigns.next()).copied()
            }
            None => latest(call.completed, Some(node)),
        }
    };
    let mut rises = Vec::from_iter(actors.filter_map(rise_of));
    if rises.is_empty() {
        rises.extend(latest(violation.time, None));
    }
    let first = rises.iter().map(|rise| rise.time).min().unwrap_or(0);
    let start =
        if first > violation.time { latest(violation.time, None).map_or(0, |last| last.time) } else { first };

    let is_rise = |election: &Election| rises.iter().any(|rise| std::ptr::eq(*rise, election));
    let (rises, others): (Vec<&Election>, Vec<&Election>) =
        elections.iter().partition(|election| is_rise(election));
    let others = others.into_iter().filter(|election| (start..=end).contains(&election.time));
    let changes = history.nemesis.changes.iter().filter(|change| (start..=end).contains(&change.began));
    // Among groups, most faults are aimed at the leaders of others.
    let leaders =
        HashSet::<&str>::from_iter(elections.iter().map(|election| &history.symbols[election.node]));
    let concerns = |node: &Node| {
        names.contains(&node.as_str())
            || leaders.contains(node.as_str())
            || !history.setup.candidates.contains(node)
    };
    let changes = changes.filter(|change| {
        change.landed()
            && change.action != Action::Start
            && (group.is_none() || change.nodes.iter().any(concerns))
    });
    let mut events = Vec::from_iter(
        changes.map(|change| Sentence::new(change.began, change_sentence(history, change, &names), false)),
    );
    events.extend(others.map(|election| rise(history, election, proof)));
    // Another harness's faults are only notes.
    let notes = history.nemesis.foreign.iter().filter(|note| (start..=end).contains(&note.time));
    events.extend(notes.map(|note| {
        Sentence::new(note.time, format!("The nemesis noted: {}.", excerpt(&note.text, 70)), false)
    }));
    let exits = history.nemesis.exits.iter().filter(|exit| violation.lines.contains(&exit.line));
    let exits = exits
        .map(|exit| Sentence::new(exit.time, format!("On {}, {}.", listed(&exit.nodes, 5), exit.note), true));
    events.sort_by_key(|event| event.time);
    let begun = events.partition_point(|event| event.time <= violation.time);

    let mut story = Vec::from_iter(events.into_iter().take(begun + AFTER).skip(begun.saturating_sub(BEFORE)));
    // A claim that is both a node's first and part of the proof is told once.
    let is_told = |election: &&Election| {
        proof.iter().any(|call| call.completed == election.time && call.node == election.node)
    };
    story.extend(
        rises
            .into_iter()
            .filter(|election| !is_told(election))
            .map(|election| rise(history, election, proof)),
    );
    for (at, call) in proof.iter().enumerate().take(MOST_OPERATIONS) {
        let text = format!("{}{}.", operation(history, call), bearing(history, call, &proof[..at]));
        story.push(Sentence::new(call.completed, text, true));
    }
    story.extend(exits);
    story.sort_by_key(|sentence| sentence.time);
    story
}

/// What an operation adds to the `earlier` ones of a proof.
fn bearing(history: &History, call: &Call, earlier: &[&Call]) -> String {
    let added = earlier.iter().find_map(|add| add.value);
    match (history.clients.final_reads.get(&call.line), added) {
        (Some(values), Some(value)) => {
            let is_there = if values.contains(&value) { "was" } else { "was not" };
            format!(", and {} {is_there} among them", excerpt(&history.symbols[value], 40))
        }
        _ => {
            let first = earlier.iter().find(|claim| {
                call.leads && claim.leads && claim.node == call.node && claim.epoch == call.epoch
            });
            first
                .map(|first| format!(", as at every probe since {}", moment(first.completed)))
                .unwrap_or_default()
        }
    }
}

fn rise(history: &History, election: &Election, proof: &[&Call]) -> Sentence {
    // A probe may find a new leader only just after its first write.
    let is_its = |call: &&&Call| {
        call.leader.unwrap_or(call.node) == election.node
            && call.is_write()
            && call.epoch.is_some()
            && call.epoch.as_deref() == election.epoch.as_ref()
    };
    let time = proof.iter().filter(is_its).map(|write| write.completed).fold(election.time, u64::min);
    let epoch = election.epoch.as_ref().map(|epoch| format!(" in epoch {epoch}")).unwrap_or_default();
    Sentence::new(time, format!("{} took the lead{epoch}.", &history.symbols[election.node]), false)
}

/// In a long list of nodes, the story's `actors` come first.
fn change_sentence(history: &History, change: &Change, actors: &[&str]) -> String {
    let mut nodes = change.nodes.clone();
    nodes.sort_by_key(|node| (change.nodes.len() > 5 && !actors.contains(&node.as_str()), node.clone()));
    change.describe_with(listed(nodes, 5), history.setup.failover.unwrap_or_default()).sentence
}

/// One operation in words, with no full stop.
pub fn operation(history: &History, call: &Call) -> String {
    let node = &history.symbols[call.node];
    let epoch = call.epoch.as_ref().map(|epoch| format!(" in epoch {epoch}")).unwrap_or_default();
    if history.setup.model != Some(Model::Set)
        && !matches!(call.kind, Kind::Probe | Kind::Add)
        && !call.is_final
    {
        return format!("{node} {}", access(history, call, &epoch));
    }
    let write = match call.value {
        Some(value) => format!("the write of {}", excerpt(&history.symbols[value], 40)),
        None => "a write".to_owned(),
    };
    match (call.kind, call.outcome) {
        (Kind::Probe, Phase::Ok) if call.leads => format!("{node} said that it led{epoch}"),
        (Kind::Probe, Phase::Ok) => format!("{node} said{epoch} that it did not lead"),
        (Kind::Probe, _) => format!("{node} did not say whether it led"),
        (Kind::Read, Phase::Ok) => match history.clients.final_reads.get(&call.line) {
            Some(values) => format!("The final read on {node} returned {}", counted(values.len(), "value")),
            None => format!("{node} answered a read"),
        },
        (Kind::Read, _) => format!("{node} did not answer a read"),
        (_, Phase::Ok) => match call.leader {
            Some(leader) => format!("{} accepted {write}{epoch}", &history.symbols[leader]),
            None => format!("{node} acknowledged {write}{epoch}"),
        },
        (_, Phase::Fail) => format!("{node} did not take {write}"),
        _ => format!("{node} left {write} unconfirmed"),
    }
}

/// What a node did in an operation whose order matters.
fn access(history: &History, call: &Call, epoch: &str) -> String {
    let noun = noun(history, call);
    let noun =
        call.key.map_or(noun.clone(), |key| format!("{noun} at key {}", excerpt(&history.symbols[key], 40)));
    match call.outcome {
        Phase::Ok => format!("completed the {noun}{epoch}"),
        Phase::Fail => format!("failed the {noun}"),
        Phase::Info | Phase::Invoke => format!("left the {noun} unconfirmed"),
    }
}
