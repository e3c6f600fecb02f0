//! The faults as intervals on each node, and the state of the network over time.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::encoding::{Texts, micros, reach, size};
use super::focus::{Focus, Nearest};
use crate::fault::clock::ClockFault;
use crate::fault::network::Connectivity;
use crate::fault::{ChangeId, Fault};
use crate::history::{History, RecordedChange};
use crate::model::Node;
use crate::model::duration::format_length;
use crate::model::text::{excerpt, listed};

const BAND_BYTES: usize = 300_000;
const NETWORK_BYTES: usize = 300_000;
const NOTE_BYTES: usize = 100_000;

#[derive(Serialize)]
pub struct Faults {
    /// Node, start, end, and the fault as a text.
    bands: Vec<(usize, u64, u64, usize)>,
    /// Start, end, and a matrix as a text. It has a row for each receiving node, with a digit for each sender and a
    /// last digit for the clients: 0 if the link is intact, 1 if it is disturbed, 2 if it is cut. At times that are
    /// not listed, all links are intact.
    networks: Vec<(u64, u64, usize)>,
    /// How far from the focus the bands and the networks are complete, if not everywhere.
    fault_reach: Option<u64>,
    /// Time and text: the rounds of the plan, and whatever else the nemesis noted.
    notes: Vec<(u64, usize)>,
}

impl Faults {
    pub(super) fn new(history: &History, focus: &Focus, texts: &mut Texts) -> Self {
        let (nodes, nemesis, end) = (&history.setup.nodes, &history.nemesis, history.extent().1);
        let (mut bands, mut stored) = (Nearest::new(BAND_BYTES), HashSet::new());
        each_band(history, end, |change, node, end| {
            let Some(number) = nodes.iter().position(|known| known == node) else { return };
            let text = label(history, change, node);
            let cost = 30 + if stored.insert(text.clone()) { size(&text) } else { 0 };
            bands.offer(focus.distance(change.began, end), || ((number, change.began, end, text), cost));
        });

        let mut networks = Nearest::new(NETWORK_BYTES);
        let changes = nemesis.changes.iter();
        let mut states =
            changes.filter_map(|change| Some((change.began, change.network.as_ref()?))).peekable();
        while let Some((began, network)) = states.next() {
            let until = states.peek().map_or(end, |(next, _)| *next);
            networks.offer(focus.distance(began, until), || {
                let matrix = matrix(network, nodes);
                let (is_intact, cost) = (matrix.bytes().all(|digit| digit == b'0'), 25 + matrix.len());
                if is_intact { (None, 0) } else { (Some((began, until, matrix)), cost) }
            });
        }

        let mut all = Vec::from_iter(nemesis.foreign.iter().map(|it| (it.time, String::new(), &it.text)));
        all.extend(nemesis.rounds.iter().map(|round| (round.time, "round: ".to_owned(), &round.note)));
        all.extend(nemesis.unmet.iter().map(|wait| (wait.time, "timed out: ".to_owned(), &wait.note)));
        let exits = nemesis.exits.iter().chain(&nemesis.respawns);
        all.extend(exits.map(|exit| (exit.time, format!("on {}, ", listed(&exit.nodes, 5)), &exit.note)));
        all.sort_by_key(|(time, ..)| *time);
        let mut notes = Nearest::new(NOTE_BYTES);
        for (time, prefix, text) in all {
            let text = prefix + &excerpt(text, 200);
            let cost = 15 + size(&text);
            notes.offer(focus.distance(time, time), || ((time, text), cost));
        }
        let fault_reach = reach(bands.reach.min(networks.reach));
        let (bands, networks) = (bands.into_items(), networks.into_items().flatten());
        let bands = bands.map(|(node, from, to, text)| (node, micros(from), micros(to), texts.intern(&text)));
        Self {
            bands: bands.collect(),
            networks: networks.map(|(from, to, it)| (micros(from), micros(to), texts.intern(&it))).collect(),
            fault_reach,
            notes: notes.into_items().map(|(time, text)| (micros(time), texts.intern(&text))).collect(),
        }
    }
}

fn matrix(network: &Connectivity, nodes: &[Node]) -> String {
    let mut digits = String::new();
    for to in nodes {
        digits.extend(nodes.iter().map(|from| {
            match (network.links.carries(from, to), network.disturbed.carries(from, to)) {
                (false, _) => '2',
                (true, false) => '1',
                (true, true) => '0',
            }
        }));
        digits.push(if network.unreachable.contains(to) { '1' } else { '0' });
    }
    digits
}

/// Calls `draw` with each interval in which a fault was visible on a node. The history lasts until `end`.
fn each_band(history: &History, end: u64, mut draw: impl FnMut(&RecordedChange, &Node, u64)) {
    let changes =
        HashMap::<ChangeId, _>::from_iter(history.nemesis.changes.iter().map(|change| (change.id, change)));
    let (mut state, mut open) = (history.initial_state(), BTreeSet::<(ChangeId, Node)>::new());
    for (time, event) in history.nemesis.events() {
        state.apply(event);
        let visible =
            BTreeSet::from_iter(state.visible().map(|active| (active.change.id, active.node.clone())));
        open.difference(&visible).for_each(|(id, node)| draw(changes[id], node, time));
        open = visible;
    }
    open.iter().for_each(|(id, node)| draw(changes[id], node, end));
}

fn label(history: &History, change: &RecordedChange, node: &Node) -> String {
    let label = match (change.fault(), change.completion.readings.get(node)) {
        // Steps add up, so the clock's reading says more than the last step.
        (Some(Fault::Clock(ClockFault::StepClock { .. })), Some(reading)) => {
            let direction = if reading.offset_ns < 0 { "behind" } else { "ahead" };
            format!("clock {} {direction}", format_length(reading.offset_ns.unsigned_abs()))
        }
        _ => history.describe(change).label,
    };
    if change.landed() { label } else { format!("{label} (did not land)") }
}
