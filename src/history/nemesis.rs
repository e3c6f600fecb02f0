//! Reads the nemesis's lines: a run's changes of state and its notes, or another harness's notes.

use std::collections::BTreeMap;

use super::fields::{self, Fields};
use super::reader::Damage;
use super::setup::Setup;
use super::{Action, Detail, Ending, Phase};
use crate::fault::{ClockChange, ClockReading, FaultKind};
use crate::model::{Links, Node, text};

/// A change of state, from its `invoke` to its completion.
#[derive(Debug)]
pub struct Change {
    pub action: Action,
    pub began: u64,
    /// `None` if the history ends first.
    pub ended: Option<u64>,
    pub landed: bool,
    /// The completion's line, or the invocation's if there is none.
    pub line: usize,
    pub nodes: Vec<Node>,
    pub links: Option<Links>,
    /// The rest are as in [`Detail`].
    pub disturbed: Option<Links>,
    pub unreachable: Vec<Node>,
    pub process: Option<String>,
    pub ailing: Option<Vec<Node>>,
    pub busy: Option<bool>,
    pub what: Option<String>,
    pub clock: Option<ClockChange>,
    pub readings: BTreeMap<Node, ClockReading>,
    pub note: Option<String>,
    pub subject: Option<Node>,
    pub removes: Option<bool>,
}

impl Change {
    /// Whether this disturbs the cluster, rather than starting or mending it.
    pub fn is_fault(&self) -> bool {
        self.action.is_fault(self.what.as_deref(), self.clock)
    }

    pub fn kind(&self) -> Option<FaultKind> {
        self.action.fault_kind(self.what.as_deref(), self.clock)
    }
}

/// A line that stands alone.
#[derive(Debug)]
pub struct Note {
    pub time: u64,
    pub line: usize,
    /// `None` if the line is another harness's, or of a kind that this version does not know. Its `f` and
    /// `value` are then the text of `detail.note`. Where the value names nodes, they are `detail.nodes`, and the `f` is
    /// `detail.what`.
    pub action: Option<Action>,
    pub detail: Detail,
}

/// The nemesis's part of a history, in order of time.
#[derive(Debug, Default)]
pub struct Nemesis {
    pub changes: Vec<Change>,
    pub notes: Vec<Note>,
}

impl Nemesis {
    pub fn notes_of(&self, action: Action) -> impl Iterator<Item = &Note> {
        self.notes.iter().filter(move |note| note.action == Some(action))
    }

    /// When the last fault began that surely is one, so that evidence must come after it. Of another harness's notes
    /// only the first counts, since any later one may be a heal.
    pub fn last_sure_fault(&self) -> Option<u64> {
        let fault = self.changes.iter().rfind(|change| change.is_fault() && change.landed);
        let first_note = || self.notes.iter().find(|note| note.action.is_none()).map(|note| note.time);
        fault.map(|fault| fault.began).or_else(first_note)
    }

    /// How the run ended, if it lived to say so.
    pub fn ending(&self) -> Option<Ending> {
        self.notes_of(Action::End).last()?.detail.ending
    }
}

/// The nemesis's lines so far, in the file's order.
#[derive(Default)]
pub struct NemesisLines(Vec<(Phase, Note)>);

impl NemesisLines {
    pub fn push(&mut self, line: usize, fields: &Fields, setup: &Setup) -> Result<(), String> {
        let time = fields.time()?;
        let Some((phase, action)) = record_kind(fields, setup)? else {
            let detail = foreign_note(fields);
            self.0.push((Phase::Info, Note { time, line, action: None, detail }));
            return Ok(());
        };
        let detail: Detail =
            fields::optional(fields::unless_null(fields.value), "value", "the run wrote it")?
                .unwrap_or_default();
        let linked = detail
            .links
            .iter()
            .chain(&detail.disturbed)
            .flat_map(Links::cuts)
            .flat_map(|(from, to)| [from, to]);
        let listed = detail.nodes.iter().chain(&detail.unreachable).chain(detail.ailing.iter().flatten());
        if let Some(stranger) = listed.chain(linked).find(|node| !setup.nodes.contains(node)) {
            return Err(format!("`{stranger}` is not among the header's `nodes`; {RESTORE}"));
        }
        if action == Action::Starved && detail.since.is_none_or(|since| since > time) {
            return Err(format!("`starved` needs a `since` that is not after its `time`; {RESTORE}"));
        }
        self.0.push((phase, Note { time, line, action: Some(action), detail }));
        Ok(())
    }

    pub fn join(mut self) -> Result<Nemesis, Damage> {
        self.0.sort_by_key(|(_, note)| note.time);
        let mut nemesis = Nemesis::default();
        for (phase, note) in self.0 {
            let Some(action) = note.action.filter(|_| phase != Phase::Info) else {
                nemesis.notes.push(note);
                continue;
            };
            let Note { time, line, detail, .. } = note;
            let Detail {
                nodes,
                links,
                disturbed,
                unreachable,
                process,
                ailing,
                busy,
                what,
                clock,
                readings,
                note,
                subject,
                removes,
                ..
            } = detail;
            let damage = |cause: &str| Damage { line, message: format!("{cause}; {RESTORE}") };
            match (phase, nemesis.changes.last_mut().filter(|change| change.ended.is_none())) {
                (Phase::Invoke, Some(_)) => {
                    return Err(damage("a change begins before the last one has ended"));
                }
                (Phase::Invoke, None) => {
                    let change = Change {
                        action,
                        began: time,
                        ended: None,
                        landed: false,
                        line,
                        nodes,
                        links,
                        disturbed,
                        unreachable,
                        process,
                        ailing,
                        busy,
                        what,
                        clock,
                        readings,
                        note,
                        subject,
                        removes,
                    };
                    nemesis.changes.push(change);
                }
                (_, Some(change)) if change.action == action => {
                    (change.ended, change.landed, change.line) = (Some(time), phase == Phase::Ok, line);
                    (change.note, change.readings) = (note, readings);
                    if links.is_some() {
                        (change.links, change.disturbed, change.unreachable) =
                            (links, disturbed, unreachable);
                    }
                    change.busy = busy;
                    change.ailing = ailing.or(change.ailing.take());
                    if change.nodes.is_empty() {
                        change.nodes = nodes;
                    }
                    if matches!(action, Action::Partition | Action::Heal) && change.links.is_none() {
                        return Err(damage("a change of the network has no `links`"));
                    }
                }
                _ => return Err(damage("a change ends that has not begun")),
            }
        }
        Ok(nemesis)
    }
}

const RESTORE: &str =
    "use the file as the run wrote it, or remove `run` from the header to check safety alone";

/// What a line of one of our runs records. `None` for a line that is only text.
fn record_kind(fields: &Fields, setup: &Setup) -> Result<Option<(Phase, Action)>, String> {
    use Action::{Clock, Command, Crash, Disk, Heal, Partition, Pause, Restart, Resume, Start, Stop};
    if setup.run.is_none() {
        return Ok(None);
    }
    let phase = fields.phase()?;
    let f = fields.f.map(fields::as_text).unwrap_or_default();
    match (fields::required(fields.f, "f", "").ok(), phase) {
        (None, Phase::Info) => Ok(None),
        // To skip a fault would be to judge the cluster as if it had been left in peace.
        (None, _) => Err(format!("this dethrone does not know the change `{f}`; upgrade dethrone")),
        (Some(action), _) => {
            let is_change = matches!(
                action,
                Start | Partition | Heal | Pause | Resume | Crash | Restart | Clock | Stop | Disk | Command
            );
            if is_change == (phase == Phase::Info) {
                return Err(format!("`{f}` has the wrong `type`; {RESTORE}"));
            }
            Ok(Some((phase, action)))
        }
    }
}

/// A line's `f` and `value` as text. The common value, a list of nodes and nothing else, loses its JSON.
fn foreign_note(fields: &Fields) -> Detail {
    #[derive(serde::Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Targets {
        nodes: Vec<Node>,
    }
    let (f, value) = (fields.f.map(fields::as_text), fields::unless_null(fields.value));
    let nodes = value.and_then(|raw| serde_json::from_str(raw.get()).ok()).map(|Targets { nodes }| nodes);
    let value = nodes.as_ref().map(|nodes| text::listed(nodes, 5).into()).or(value.map(fields::as_text));
    let words: Vec<_> = f.clone().into_iter().chain(value).collect();
    Detail {
        note: Some(text::excerpt(&words.join(" "), 200)),
        what: f.map(Into::into),
        nodes: nodes.unwrap_or_default(),
        ..Detail::default()
    }
}
