//! The faults as stretches of time on each node, and who could hear whom.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::focus::{Focus, Nearest};
use super::{Texts, micros, weight};
use crate::fault::ClockChange;
use crate::history::{Action, Change, History};
use crate::model::duration::length;
use crate::model::text::{excerpt, listed};
use crate::model::{Links, Node};

const BAND_BYTES: usize = 300_000;
const NETWORK_BYTES: usize = 300_000;
const NOTE_BYTES: usize = 100_000;

#[derive(Serialize)]
pub struct Faults {
    /// Node, start, end, and what ailed it as a text.
    bands: Vec<(usize, u64, u64, usize)>,
    /// Start, end, and a text with a row for each node and a last digit in it for the clients. A digit says how the
    /// row's node hears that one: 0 well, 1 badly, 2 not at all. Where none is listed the network is whole.
    networks: Vec<(u64, u64, usize)>,
    /// How far from the focus both of those are complete, if not everywhere.
    fault_reach: Option<u64>,
    /// Time and text: the rounds of the plan, and whatever else the nemesis noted.
    notes: Vec<(u64, usize)>,
}

/// What can ail a node once at a time.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Slot<'h> {
    Process(Option<&'h str>),
    WallClock,
    ClockRate,
    Disk,
    Command,
}

impl Faults {
    pub(super) fn new(history: &History, focus: &Focus, texts: &mut Texts) -> Self {
        let (nodes, changes, end) = (&history.setup.nodes, &history.nemesis.changes, history.extent().1);
        let mut bands = Nearest::new(BAND_BYTES);
        let mut paid = HashSet::new();
        each_band(changes, end, |node, start, end, words| {
            let Some(node) = nodes.iter().position(|known| known == node) else { return };
            let cost = 30 + if paid.insert(words.clone()) { weight(&words) } else { 0 };
            bands.offer(focus.distance(start, end), || ((node, start, end, words), cost));
        });

        let mut networks = Nearest::new(NETWORK_BYTES);
        let relinked = Vec::from_iter(changes.iter().filter(|change| change.links.is_some()));
        for (at, change) in relinked.iter().enumerate() {
            let until = relinked.get(at + 1).map_or(end, |next| next.began);
            networks.offer(focus.distance(change.began, until), || {
                let matrix =
                    Some(matrix(change, nodes)).filter(|matrix| matrix.bytes().any(|digit| digit != b'0'));
                let cost = matrix.as_ref().map_or(0, |matrix| 25 + matrix.len());
                (matrix.map(|matrix| (change.began, until, matrix)), cost)
            });
        }

        let mut notes = Nearest::new(NOTE_BYTES);
        for note in &history.nemesis.notes {
            let (Some(text), on) = (&note.detail.note, listed(&note.detail.nodes, 5)) else { continue };
            let text = match note.action {
                None => excerpt(text, 200),
                Some(Action::Round) => format!("round: {}", excerpt(text, 200)),
                Some(Action::Exit | Action::Respawn) => format!("on {on}, {}", excerpt(text, 200)),
                Some(Action::Unmet) => format!("in vain, {}", excerpt(text, 200)),
                _ => continue,
            };
            let cost = 15 + weight(&text);
            notes.offer(focus.distance(note.time, note.time), || ((note.time, text), cost));
        }
        let reach = bands.reach.min(networks.reach);
        let networks = networks.into_items().into_iter().flatten();
        Self {
            fault_reach: (reach < u64::MAX).then_some(micros(reach)),
            bands: bands
                .into_items()
                .into_iter()
                .map(|(node, start, end, words)| (node, micros(start), micros(end), texts.place(&words)))
                .collect(),
            networks: networks
                .map(|(start, end, matrix)| (micros(start), micros(end), texts.place(&matrix)))
                .collect(),
            notes: notes
                .into_items()
                .into_iter()
                .map(|(time, text)| (micros(time), texts.place(&text)))
                .collect(),
        }
    }
}

fn matrix(change: &Change, nodes: &[Node]) -> String {
    let mut digits = String::new();
    for to in nodes {
        digits.extend(nodes.iter().map(|from| match (&change.links, &change.disturbed) {
            (Some(cut), _) if !cut.carries(from, to) => '2',
            (_, Some(disturbed)) if !disturbed.carries(from, to) => '1',
            _ => '0',
        }));
        digits.push(if change.unreachable.contains(to) { '1' } else { '0' });
    }
    digits
}

/// Calls `see` with each stretch in which something ailed a node, and the words for it.
fn each_band(changes: &[Change], end: u64, mut see: impl FnMut(&Node, u64, u64, String)) {
    each_link_band(changes, end, &mut see);
    let mut open: BTreeMap<(&Node, Slot), (u64, String)> = BTreeMap::new();
    for change in changes {
        let process = change.process.as_deref();
        let slot = match change.action {
            Action::Pause | Action::Resume | Action::Crash | Action::Stop | Action::Restart => {
                Slot::Process(process)
            }
            Action::Clock if matches!(change.clock, Some(ClockChange::Drift { .. })) => Slot::ClockRate,
            Action::Clock => Slot::WallClock,
            Action::Disk => Slot::Disk,
            Action::Command => Slot::Command,
            _ => continue,
        };
        for node in &change.nodes {
            // A change to the whole node also ends what befell its single processes.
            let ends = |other: &Slot, words: &str| match (change.action, other) {
                (Action::Restart | Action::Resume | Action::Crash, Slot::Process(_)) if process.is_none() => {
                    change.action != Action::Resume || words.ends_with("paused")
                }
                (Action::Clock, Slot::ClockRate) if !change.is_fault() => true,
                _ => *other == slot,
            };
            let over = open
                .extract_if((node, Slot::Process(None))..=(node, Slot::Command), |(_, other), (_, words)| {
                    ends(other, words)
                });
            over.for_each(|(_, (start, words))| see(node, start, change.began, words));
            let lasts = match change.action {
                Action::Command => change.busy == Some(true),
                Action::Disk => change.ailing.as_ref().is_some_and(|ailing| ailing.contains(node)),
                _ => true,
            };
            match change.is_fault().then(|| ailment(change, node)) {
                Some(words) if lasts => drop(open.insert((node, slot), (change.began, words))),
                Some(words) => see(node, change.began, change.ended.unwrap_or(end), words),
                None => {}
            }
        }
    }
    open.into_iter().for_each(|((node, _), (start, words))| see(node, start, end, words));
}

/// A direction that is out of order, and whether it is wholly cut. No sender stands for the clients.
type Trouble<'h> = (Option<&'h Node>, &'h Node, bool);

/// The same for the network, whose faults overlap. A heal does not say which it ends, so each fault is taken to last
/// while any trouble that it brought is left. One that brought none to see lasts until its nodes are healed.
fn each_link_band(changes: &[Change], end: u64, see: &mut impl FnMut(&Node, u64, u64, String)) {
    let mut open: Vec<(&Change, Vec<&Node>, Vec<Trouble>)> = Vec::new();
    let mut before = HashSet::new();
    for change in changes.iter().filter(|change| change.links.is_some()) {
        let cut = change.links.iter().flat_map(Links::cuts).map(|(from, to)| (Some(from), to, true));
        let disturbed =
            change.disturbed.iter().flat_map(Links::cuts).map(|(from, to)| (Some(from), to, false));
        let now: HashSet<Trouble> =
            cut.chain(disturbed).chain(change.unreachable.iter().map(|node| (None, node, false))).collect();
        for (fault, nodes, brought) in &mut open {
            let was_seen = !brought.is_empty();
            // A cut hides that a link is slow as well.
            brought.retain(|&(from, to, is_cut)| {
                now.contains(&(from, to, is_cut)) || now.contains(&(from, to, true))
            });
            let is_over = |node: &mut &Node| {
                (was_seen && brought.is_empty())
                    || (change.action == Action::Heal && change.nodes.contains(node))
            };
            nodes
                .extract_if(.., is_over)
                .for_each(|node| see(node, fault.began, change.began, ailment(fault, node)));
        }
        open.retain(|(_, nodes, _)| !nodes.is_empty());
        let brought = Vec::from_iter(now.difference(&before).copied());
        if change.action == Action::Partition {
            open.push((change, change.nodes.iter().collect(), brought));
        }
        before = now;
    }
    for (fault, nodes, _) in open {
        nodes.into_iter().for_each(|node| see(node, fault.began, end, ailment(fault, node)));
    }
}

fn ailment(change: &Change, node: &Node) -> String {
    let fate = if change.landed { "" } else { " (did not land)" };
    format!("{}{fate}", harm(change, node))
}

fn harm(change: &Change, node: &Node) -> String {
    let process = change.process.as_ref().map(|name| format!("{} ", excerpt(name, 40))).unwrap_or_default();
    let what = change.what.as_ref().map(|what| excerpt(what, 70));
    match (change.action, what, change.clock, change.readings.get(node)) {
        (_, _, Some(ClockChange::Step { .. }), Some(reading)) => {
            let way = if reading.offset_ns < 0 { "behind" } else { "ahead" };
            format!("clock {} {way}", length(reading.offset_ns.unsigned_abs()))
        }
        (_, _, Some(fault), _) => format!("clock: {fault}"),
        (Action::Command, Some(what), ..) => format!("command: {what}"),
        (_, Some(what), ..) => what,
        (Action::Partition, ..) => "cut off".to_owned(),
        (Action::Pause, ..) => format!("{process}paused"),
        (Action::Stop, ..) => format!("{process}stopped"),
        _ => format!("{process}killed"),
    }
}
