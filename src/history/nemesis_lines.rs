//! Reads the nemesis's lines: a run's changes and notes, or another harness's notes.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use strum::VariantNames;

use super::call::Phase;
use super::fields::{self, Fields};
use super::line_error::LineError;
use super::migrate::{self, Migration};
use super::nemesis::{NemesisRecords, Noted, RecordedChange};
use super::note::{ForeignNote, LateLanding, Note};
use super::record::{Completion, overlay, without_nulls};
use super::setup::Setup;
use crate::fault::{Action, Change, Heal, Impact};
use crate::model::{Node, text};

const RESTORE: &str =
    "use the file as the run wrote it, or remove `run` from the header to check safety alone";

/// The nemesis's lines so far, in the file's order.
#[derive(Default)]
pub struct NemesisLines(Vec<Noted<Line>>);

enum Line {
    Change { phase: Phase, f: String, value: Value },
    Note(Note),
    Foreign(ForeignNote),
}

/// The lines of one change, whose values have been merged.
struct Joined {
    f: String,
    value: Value,
    began: u64,
    ended: Option<(u64, Phase)>,
    line: usize,
}

impl NemesisLines {
    pub fn push(&mut self, line: usize, fields: &Fields, setup: &Setup) -> Result<(), String> {
        let time = fields.time()?;
        let value = if setup.run.is_some() { read_line(time, fields, setup)? } else { foreign_line(fields) };
        self.0.push(Noted { time, line, value });
        Ok(())
    }

    pub fn join(mut self, setup: &Setup) -> Result<NemesisRecords, LineError> {
        self.0.sort_by_key(|line| line.time);
        let extent = self.0.first().zip(self.0.last()).map(|(first, last)| (first.time, last.time));
        let mut nemesis = NemesisRecords { extent, ..NemesisRecords::default() };
        // By id, the index of each change that is in progress. Changes with no id cannot overlap.
        let (mut changes, mut open) = (Vec::<Joined>::new(), BTreeMap::new());
        for Noted { time, line, value } in self.0 {
            let at_line = |cause: &str| LineError { line, message: format!("{cause}; {RESTORE}") };
            match value {
                Line::Foreign(value) => nemesis.foreign.push(Noted { time, line, value }),
                Line::Note(Note::Landed(LateLanding { id, note })) => {
                    let change =
                        changes.iter_mut().rfind(|change| change.value["id"] == id && change.ended.is_some());
                    let change = change.ok_or_else(|| at_line("a fault lands whose change has not ended"))?;
                    change.ended = change.ended.map(|(time, _)| (time, Phase::Ok));
                    overlay(&mut change.value, json!({"note": note}));
                }
                Line::Note(note) => add_note(&mut nemesis, time, line, note),
                Line::Change { phase: Phase::Invoke, f, value } => {
                    if open.insert(value["id"].as_u64(), changes.len()).is_some() {
                        return Err(at_line("a change begins before the last one has ended"));
                    }
                    changes.push(Joined { f, value, began: time, ended: None, line });
                }
                Line::Change { phase, f, value } => {
                    let begun = open.remove(&value["id"].as_u64()).map(|index| &mut changes[index]);
                    let change = begun
                        .filter(|begun| begun.f == f)
                        .ok_or_else(|| at_line("a change ends that has not begun"))?;
                    overlay(&mut change.value, value);
                    (change.ended, change.line) = (Some((time, phase)), line);
                }
            }
        }
        let mut migration = Migration::default();
        for Joined { f, value, began, ended, line } in changes {
            let at_line = |message| LineError { line, message };
            let change = match value.get("change") {
                None => parse(&value).map(|old| migration.change(&f, old)).map_err(at_line)?,
                Some(_) => Change::deserialize(&value).ok(),
            };
            // To skip a fault would be to judge the cluster as if there had been none.
            let unknown =
                || format!("this dethrone does not know this change `{f}`; upgrade dethrone, or {RESTORE}");
            let change = change.ok_or_else(unknown).map_err(at_line)?;
            validate(&change, ended.is_some(), setup).map_err(at_line)?;
            let landed = ended.is_some_and(|(_, phase)| phase == Phase::Ok);
            let completion = Completion { landed, ..parse(&value).map_err(at_line)? };
            let ended = ended.map(|(time, _)| time);
            nemesis.changes.push(RecordedChange { change: change.into(), began, ended, completion, line });
        }
        Ok(nemesis)
    }
}

fn read_line(time: u64, fields: &Fields, setup: &Setup) -> Result<Line, String> {
    let (phase, f) = (fields.phase()?, fields.f.map(fields::as_text).unwrap_or_default().into_owned());
    let value: Option<Value> =
        fields::optional(fields::unless_null(fields.value), "value", "the run wrote it")?;
    let value = without_nulls(value.unwrap_or(json!({})));
    let is_change = value.get("change").is_some() || migrate::CHANGES.contains(&f.as_str());
    let line = match (phase, Note::VARIANTS.contains(&f.as_str())) {
        (Phase::Info, true) => Line::Note(parse(&json!({"f": f, "value": value}))?),
        (Phase::Info, false) if !is_change => return Ok(foreign_line(fields)),
        (Phase::Info, false) | (_, true) => return Err(format!("`{f}` has the wrong `type`; {RESTORE}")),
        (_, false) => return Ok(Line::Change { phase, f, value }),
    };
    if value["since"].as_u64() > Some(time) && matches!(line, Line::Note(Note::Starved(_) | Note::Work(_))) {
        return Err(format!("`{f}` needs a `since` that is not after its `time`; {RESTORE}"));
    }
    if matches!(&line, Line::Note(Note::Check(result)) if result.name.own_kind().is_none()) {
        return Err(format!("a `check` needs a name such as `invariant:NAME`; {RESTORE}"));
    }
    let nodes: Option<Vec<Node>> = parse(&value["nodes"])?;
    among(nodes.iter().flatten(), &setup.nodes, "nodes").map(|()| line)
}

fn add_note(nemesis: &mut NemesisRecords, time: u64, line: usize, note: Note) {
    match note {
        Note::Round(value) => nemesis.rounds.push(Noted { time, line, value }),
        Note::Omit(omission) => nemesis.omissions.push(omission),
        Note::Exit(value) => nemesis.exits.push(Noted { time, line, value }),
        Note::Respawn(value) => nemesis.respawns.push(Noted { time, line, value }),
        Note::Skip(value) => nemesis.skips.push(Noted { time, line, value }),
        Note::Unmet(value) => nemesis.unmet.push(Noted { time, line, value }),
        Note::Starved(value) => nemesis.starved.push(Noted { time, line, value }),
        Note::Traffic { traffic } => nemesis.traffic = Some(traffic),
        Note::Trial(value) => nemesis.trials.push(Noted { time, line, value }),
        Note::Work(value) => nemesis.work.push(Noted { time, line, value }),
        Note::Check(value) => nemesis.checks.push(Noted { time, line, value }),
        Note::Landed(_) => unreachable!("it belongs to its change"),
        Note::End(end) => nemesis.end = Some(end),
    }
}

fn parse<T: DeserializeOwned>(value: &Value) -> Result<T, String> {
    T::deserialize(value).map_err(|error| format!("in `value`, {error}; {RESTORE}"))
}

fn validate(change: &Change, has_ended: bool, setup: &Setup) -> Result<(), String> {
    among(&change.nodes, &setup.nodes, "nodes")?;
    if let Some(network) = &change.network {
        let linked = network.links.cuts().chain(network.disturbed.cuts()).flat_map(|(from, to)| [from, to]);
        among(linked.chain(&network.unreachable), &setup.nodes, "nodes")?;
    } else if has_ended && (change.impact() == Some(Impact::Links) || change.heal() == Some(&Heal::LINKS)) {
        return Err(format!("a change of the network has no valid `links`; {RESTORE}"));
    }
    if let Action::Reconfigure(membership) = &change.action {
        among(&membership.members, &setup.candidates, "candidates")?;
        let count = setup.candidates.iter().filter(|node| membership.members.contains(node)).count();
        if count != membership.members.len() || !(1..=count).contains(&membership.quorum) {
            return Err(format!(
                "a membership lists each member once, and has a quorum from 1 to their number; {RESTORE}"
            ));
        }
    }
    Ok(())
}

fn among<'n>(nodes: impl IntoIterator<Item = &'n Node>, known: &[Node], field: &str) -> Result<(), String> {
    match nodes.into_iter().find(|node| !known.contains(node)) {
        Some(unknown) => Err(format!("`{unknown}` is not among the header's `{field}`; {RESTORE}")),
        None => Ok(()),
    }
}

/// A line's `f` and `value` as text. The common value, a list of nodes and nothing else, loses its JSON.
fn foreign_line(fields: &Fields) -> Line {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Targets {
        nodes: Vec<Node>,
    }
    let (f, value) = (fields.f.map(fields::as_text), fields::unless_null(fields.value));
    let nodes = value.and_then(|raw| serde_json::from_str(raw.get()).ok()).map(|Targets { nodes }| nodes);
    let value = nodes.as_ref().map(|nodes| text::listed(nodes, 5).into()).or(value.map(fields::as_text));
    let text = text::excerpt(&Vec::from_iter(f.clone().into_iter().chain(value)).join(" "), 200);
    Line::Foreign(ForeignNote { f: f.unwrap_or_default().into(), nodes: nodes.unwrap_or_default(), text })
}
