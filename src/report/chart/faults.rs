//! The faults as intervals on each node, and who could hear whom.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::focus::{Focus, Nearest};
use super::{Texts, micros, weight};
use crate::fault::clock::ClockFault;
use crate::fault::network::Connectivity;
use crate::fault::{ChangeId, Fault};
use crate::history::{History, RecordedChange};
use crate::model::Node;
use crate::model::duration::length;
use crate::model::text::{excerpt, listed};

const BAND_BYTES: usize = 300_000;
const NETWORK_BYTES: usize = 300_000;
const NOTE_BYTES: usize = 100_000;

#[derive(Serialize)]
pub struct Faults {
    /// Node, start, end, and the fault as a text.
    bands: Vec<(usize, u64, u64, usize)>,
    /// Start, end, and a text with a row for each node and a last digit in it for the clients. A digit says how the
    /// row's node hears that one: 0 well, 1 badly, 2 not at all. Where none is listed the network is whole.
    networks: Vec<(u64, u64, usize)>,
    /// How far from the focus both of those are complete, if not everywhere.
    fault_reach: Option<u64>,
    /// Time and text: the rounds of the plan, and whatever else the nemesis noted.
    notes: Vec<(u64, usize)>,
}

impl Faults {
    pub(super) fn new(history: &History, focus: &Focus, texts: &mut Texts) -> Self {
        let (nodes, nemesis, end) = (&history.setup.nodes, &history.nemesis, history.extent().1);
        let mut bands = Nearest::new(BAND_BYTES);
        let mut paid = HashSet::new();
        each_band(history, end, |change, node, end| {
            let Some(number) = nodes.iter().position(|known| known == node) else { return };
            let words = label(history, change, node);
            let cost = 30 + if paid.insert(words.clone()) { weight(&words) } else { 0 };
            bands.offer(focus.distance(change.began, end), || ((number, change.began, end, words), cost));
        });

        let mut networks = Nearest::new(NETWORK_BYTES);
        let states = Vec::from_iter(
            nemesis.changes.iter().filter_map(|change| Some((change.began, change.network.as_ref()?))),
        );
        for (index, &(began, network)) in states.iter().enumerate() {
            let until = states.get(index + 1).map_or(end, |(next, _)| *next);
            networks.offer(focus.distance(began, until), || {
                let matrix =
                    Some(matrix(network, nodes)).filter(|matrix| matrix.bytes().any(|digit| digit != b'0'));
                let cost = matrix.as_ref().map_or(0, |matrix| 25 + matrix.len());
                (matrix.map(|matrix| (began, until, matrix)), cost)
            });
        }

        let mut all =
            Vec::from_iter(nemesis.foreign.iter().map(|note| (note.time, String::new(), &note.text)));
        all.extend(nemesis.rounds.iter().map(|round| (round.time, "round: ".to_owned(), &round.note)));
        all.extend(nemesis.unmet.iter().map(|wait| (wait.time, "in vain, ".to_owned(), &wait.note)));
        let exits = nemesis.exits.iter().chain(&nemesis.respawns);
        all.extend(exits.map(|exit| (exit.time, format!("on {}, ", listed(&exit.nodes, 5)), &exit.note)));
        all.sort_by_key(|(time, ..)| *time);
        let mut notes = Nearest::new(NOTE_BYTES);
        for (time, prefix, text) in all {
            let text = prefix + &excerpt(text, 200);
            let cost = 15 + weight(&text);
            notes.offer(focus.distance(time, time), || ((time, text), cost));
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
        // Steps add up, so what the clock read says more than the last step does.
        (Some(Fault::Clock(ClockFault::StepClock { .. })), Some(reading)) => {
            let direction = if reading.offset_ns < 0 { "behind" } else { "ahead" };
            format!("clock {} {direction}", length(reading.offset_ns.unsigned_abs()))
        }
        _ => history.describe(change).label,
    };
    if change.landed() { label } else { format!("{label} (did not land)") }
}
