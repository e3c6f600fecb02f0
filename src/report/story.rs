//! A violation as a short story: who led, which faults hit which nodes, and the operations that prove it.

use std::collections::HashSet;

use serde::Serialize;

use super::sentences::prefixed;
use crate::check::{Election, Measures, Violation, describe_call};
use crate::fault::{Action, Change};
use crate::history::{Call, History, Kind, Model, Phase, WorkEvent};
use crate::model::Node;
use crate::model::duration::format_moment;
use crate::model::text::{counted, excerpt, listed};

/// How many faults and elections are shown before a violation begins, and from then until its proof is complete.
const EVENTS_BEFORE: usize = 5;
const EVENTS_AFTER: usize = 4;

/// The proof of a liveness violation has an operation for every node, and a few of them are enough for a story.
const MAX_OPERATIONS: usize = 5;

pub const MAX_SENTENCE_CHARS: usize = 300;

#[derive(Clone, Serialize)]
pub struct Sentence {
    #[serde(skip)]
    time: u64,
    at: String,
    text: String,
    is_proof: bool,
}

fn sentence(time: u64, text: &str, is_proof: bool) -> Sentence {
    Sentence { time, at: format_moment(time), text: excerpt(text, MAX_SENTENCE_CHARS), is_proof }
}

/// `proof` has the operations on the violation's lines.
pub fn tell(history: &History, measures: &Measures, violation: &Violation, proof: &[&Call]) -> Vec<Sentence> {
    let (nemesis, group) = (&history.nemesis, proof.first().and_then(|call| call.group));
    let elections = Vec::from_iter(measures.elections.iter().filter(|election| election.group == group));
    // The story begins when the nodes in the proof became leader. If none led, it begins at the last election.
    let previous = elections.iter().copied().rfind(|election| election.time <= violation.time);
    let claims = proof.iter().filter(|call| call.is_ok() && (call.leads || call.kind != Kind::Probe));
    let mut main = Vec::from_iter(claims.filter_map(|call| election_behind(call, &elections)));
    let has_leader_in_proof = !main.is_empty();
    main.extend(previous.filter(|_| !has_leader_in_proof));
    let first = main.iter().map(|election| election.time).min().filter(|first| *first <= violation.time);
    let reports = Vec::from_iter(nemesis.work.iter().filter(|report| violation.lines.contains(&report.line)));
    let start = first.or(previous.map(|election| election.time)).unwrap_or(0);
    // The fault behind an overlap of work comes before the second node's election.
    let earlier = reports.first().and_then(|report| elections.iter().rfind(|it| it.time <= report.time));
    let start = earlier.map_or(start, |election| election.time.min(start));
    // The fault that explains a violation may come before the last election, as when a crashed leader stays down.
    let cause = nemesis.landed_faults().rfind(|fault| fault.began <= violation.time);
    let start = cause.filter(|_| !has_leader_in_proof).map_or(start, |fault| fault.began.min(start));
    // A reign that proves an overlap may go on long after the overlap.
    let last = proof.iter().map(|call| call.completed).fold(violation.time, u64::max);
    let last = last.min(violation.time.saturating_add(violation.duration.unwrap_or(u64::MAX)));
    let period = start..=reports.iter().map(|report| report.time).fold(last, u64::max);

    // With several groups, most faults are aimed at the leaders of other groups.
    let actors = Vec::from_iter(proof.iter().map(|call| &history.symbols[call.node]));
    let leaders = elections.iter().map(|election| &history.symbols[election.node]);
    let involved: HashSet<&str> = leaders.chain(actors.iter().copied()).collect();
    let is_relevant =
        |node: &Node| involved.contains(node.as_str()) || !history.setup.candidates.contains(node);
    let mut story = Vec::new();
    for change in nemesis.changes.iter().filter(|change| period.contains(&change.began) && change.landed()) {
        if change.action != Action::Start && (group.is_none() || change.nodes.iter().any(is_relevant)) {
            story.push(sentence(change.began, &describe_change(history, change, &actors), false));
        }
    }
    let (main, others): (Vec<&Election>, Vec<_>) =
        elections.iter().partition(|election| main.iter().any(|main| std::ptr::eq(*main, **election)));
    // With no probe, a node is seen to lead only after it has begun to work, which would read as work without the lock.
    let (main, others) = if history.setup.has_probe() { (main, others) } else { (Vec::new(), Vec::new()) };
    let took_the_lead = |election| election_sentence(history, election, proof);
    story.extend(others.into_iter().filter(|election| period.contains(&election.time)).map(took_the_lead));
    // Another harness records its faults only as notes.
    for note in nemesis.foreign.iter().filter(|note| period.contains(&note.time)) {
        story.push(sentence(note.time, &format!("The nemesis noted: {}.", excerpt(&note.text, 70)), false));
    }
    story.sort_by_key(|sentence| sentence.time);
    merge_repeats(&mut story);
    let before = story.partition_point(|sentence| sentence.time <= violation.time);
    story.truncate(before + EVENTS_AFTER);
    story.drain(..before.saturating_sub(EVENTS_BEFORE));

    // A node's first claim appears only once if it is also part of the proof.
    let is_proof =
        |first: &Election| proof.iter().any(|it| (it.completed, it.node) == (first.time, first.node));
    story.extend(main.into_iter().filter(|election| !is_proof(election)).map(took_the_lead));
    for (index, call) in proof.iter().enumerate().take(MAX_OPERATIONS) {
        let relation = prefixed(", ", relation(history, call, &proof[..index]));
        story.push(sentence(call.completed, &format!("{}{relation}.", operation(history, call)), true));
    }
    for report in reports {
        let did = match report.event {
            WorkEvent::Begins => "began",
            WorkEvent::Ends => "ended",
            WorkEvent::Aborts => "aborted",
        };
        story.push(sentence(report.time, &format!("{} {did} work: `{}`.", report.node(), report.note), true));
    }
    for exit in nemesis.exits.iter().filter(|exit| violation.lines.contains(&exit.line)) {
        story.push(sentence(exit.time, &format!("On {}, {}.", listed(&exit.nodes, 5), exit.note), true));
    }
    story.sort_by_key(|sentence| sentence.time);
    story
}

/// Tells an event once if it happened several times in a row, as a restart does in a crash loop.
fn merge_repeats(story: &mut Vec<Sentence>) {
    let merged = story.chunk_by(|a, b| a.text == b.text).map(|repeats| match repeats {
        [first, .., last] => {
            let text = format!("{} This happened {} times, until {}.", first.text, repeats.len(), last.at);
            sentence(first.time, &text, false)
        }
        _ => repeats[0].clone(),
    });
    *story = merged.collect();
}

/// The election that made the node behind a claim or a write the leader.
fn election_behind<'e>(call: &Call, elections: &[&'e Election]) -> Option<&'e Election> {
    let (node, epoch) = (call.leader.unwrap_or(call.node), call.epoch.as_deref());
    let is_own = |it: &&Election| it.node == node && (epoch.is_none() || it.epoch.as_ref() == epoch);
    let mut own_elections = elections.iter().copied().filter(is_own);
    // A leader's first write in an epoch may come before a probe has seen it lead.
    own_elections
        .clone()
        .rfind(|election| election.time <= call.completed)
        .or(epoch.and(own_elections.next()))
}

/// A clause that relates an operation to the `earlier` operations of a proof.
fn relation(history: &History, call: &Call, earlier: &[&Call]) -> Option<String> {
    let added = earlier.iter().find_map(|add| add.value);
    if let Some((values, value)) = history.clients.final_reads.get(&call.line).zip(added) {
        let was = if values.contains(&value) { "was" } else { "was not" };
        return Some(format!("and {} {was} among them", excerpt(&history.symbols[value], 40)));
    }
    let first =
        earlier.iter().find(|it| call.leads && it.leads && it.node == call.node && it.epoch == call.epoch)?;
    Some(format!("as at every probe since {}", format_moment(first.completed)))
}

fn election_sentence(history: &History, election: &Election, proof: &[&Call]) -> Sentence {
    // A probe may see a new leader only just after the leader's first write.
    let (node, epoch) = (election.node, election.epoch.as_ref());
    let writes = proof.iter().filter(|call| call.is_write() && call.leader.unwrap_or(call.node) == node);
    let in_epoch = writes.filter(|write| epoch.is_some() && write.epoch.as_deref() == epoch);
    let time = in_epoch.map(|write| write.completed).fold(election.time, u64::min);
    let text = format!("{} became leader{}.", &history.symbols[node], prefixed(" in epoch ", epoch));
    sentence(time, &text, false)
}

/// A long list of nodes is cut short, so the story's `actors` come first in it.
fn describe_change(history: &History, change: &Change, actors: &[&str]) -> String {
    let mut nodes = change.nodes.clone();
    nodes.sort_by_key(|node| (change.nodes.len() > 5 && !actors.contains(&node.as_str()), node.clone()));
    change.describe_with(listed(nodes, 5), history.setup.failover.unwrap_or_default()).sentence
}

/// Describes one operation in a sentence with no full stop.
pub fn operation(history: &History, call: &Call) -> String {
    let (node, epoch) = (&history.symbols[call.node], prefixed(" in epoch ", call.epoch.as_ref()));
    let short = |symbol| excerpt(&history.symbols[symbol], 40);
    let is_on_set = history.setup.model == Some(Model::Set) || call.kind == Kind::Add || call.is_final;
    if !is_on_set && call.kind != Kind::Probe {
        let noun = describe_call(history, call) + &prefixed(" at key ", call.key.map(short));
        return match call.outcome {
            Phase::Ok => format!("{node} completed the {noun}{epoch}"),
            Phase::Fail => format!("{node} failed the {noun}"),
            Phase::Info | Phase::Invoke => format!("{node} left the {noun} unconfirmed"),
        };
    }
    let write = call.value.map_or("a write".to_owned(), |value| format!("the write of {}", short(value)));
    match (call.kind, call.outcome) {
        (Kind::Probe, Phase::Ok) if call.leads => format!("{node} said that it led{epoch}"),
        (Kind::Probe, Phase::Ok) => format!("{node} said{epoch} that it did not lead"),
        (Kind::Probe, _) => format!("{node} gave no usable answer to a probe"),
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
