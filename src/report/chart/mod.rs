//! The data behind the page's timeline. `assets/data.js` has the same types. Times are in microseconds.
//!
//! Each part has a budget, and together the budgets keep the page of any run under 5 MB. What is furthest from the
//! violations is left out first, and their proofs are never left out.

mod encoding;
mod faults;
mod focus;
mod jobs;
mod lanes;

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Serialize;

use super::digest::{Digest, MAX_PROOF_LINES};
use super::sentences::prefixed;
use super::sources;
use crate::check::{Findings, describe_call};
use crate::history::{Call, History, Kind, Model};
use crate::model::Property;
use crate::model::text::{excerpt, printable_lines};
use encoding::{Layout, Texts, micros, outcome, reach, size};
use focus::{Focus, Nearest};

const MAX_OPERATIONS: usize = 20_000;
const OPERATION_BYTES: usize = 1_500_000;
const LOG_BYTES: usize = 700_000;

/// The size of an operation without its texts.
const ROW_BYTES: usize = 60;

#[derive(Serialize)]
pub struct Chart {
    start: u64,
    end: u64,
    nodes: Vec<String>,
    /// For each node, whether it may lead.
    candidates: Vec<bool>,
    groups: Vec<String>,
    marks: Vec<Mark>,
    /// The chart has every operation and log line that is within its reach of one of these moments.
    focus: Vec<u64>,
    operation_reach: Option<u64>,
    log_reach: Option<u64>,
    operations: Vec<Operation>,
    /// Time, node and text.
    logs: Vec<(u64, usize, usize)>,
    jobs: Vec<jobs::Bar>,
    #[serde(flatten)]
    lanes: lanes::Lanes,
    #[serde(flatten)]
    faults: faults::Faults,
    /// The other fields refer to a text by its index here.
    texts: Vec<String>,
}

/// An episode of a violation.
#[derive(Serialize)]
struct Mark {
    number: usize,
    property: &'static str,
    matters: bool,
    time: u64,
    /// Equal to `time`, unless the property is about how long something lasts.
    until: u64,
    group: usize,
    lines: Vec<usize>,
}

/// Line, invocation, completion, node, group, kind and outcome, then the texts of epoch, label, request and reply.
type Operation = (usize, u64, u64, usize, usize, u8, u8, usize, usize, usize, usize);

impl Chart {
    pub fn new(history: &History, findings: &Findings, digest: &Digest) -> Self {
        let episodes = digest.properties.iter().flat_map(|it| it.episodes.iter().map(move |one| (it, one)));
        let lines = episodes.clone().flat_map(|(_, episode)| episode.lines.iter().take(MAX_PROOF_LINES));
        let lines: HashSet<&usize> = lines.collect();
        let proof = history.clients.calls.iter().filter(|call| lines.contains(&call.line));
        let proof: HashMap<usize, &Call> = proof.map(|call| (call.line, call)).collect();
        let layout = Layout::new(history, &proof.values().map(|call| call.node).collect());

        // The focus is on the violations that matter. If there are none, it is on the others and the first elections.
        let any_matters = episodes.clone().any(|(entry, _)| entry.matters);
        let elections = findings.measures.elections.iter().take(if any_matters { 0 } else { 20 });
        let (mut moments, mut marks) = (BTreeSet::from_iter(elections.map(|it| it.time)), Vec::new());
        for (entry, episode) in episodes {
            let mut calls = episode.lines.iter().filter_map(|line| proof.get(line));
            if entry.matters || !any_matters {
                moments.extend(calls.clone().map(|call| call.completed).chain([episode.time]));
            }
            marks.push(Mark {
                number: episode.number,
                property: entry.name,
                matters: entry.matters,
                time: micros(episode.time),
                until: micros(episode.time.saturating_add(episode.duration.unwrap_or(0))),
                group: calls.next().map_or(0, |call| layout.lane(call).1),
                lines: episode.lines.clone(),
            });
        }
        let (focus, mut texts) = (Focus(moments.into_iter().collect()), Texts::default());

        let lost = findings.properties.iter().filter(|finding| finding.property == Property::NoLostWrites);
        let lost = lost.flat_map(|it| it.outcome.violations()).flat_map(|it| it.instances.clone()).collect();
        let (operations, operation_reach) = operations(history, &layout, &focus, &proof, &lost, &mut texts);
        let (logs, log_reach) = logs(history, &focus, &mut texts);
        let detailed = operations.iter().map(|operation| operation.0).collect();
        let ((start, end), setup) = (history.extent(), &history.setup);
        let name = |text: &str| printable_lines(&excerpt(text, 60));
        let support = || setup.nodes.iter().filter(|node| !setup.candidates.contains(node));
        Self {
            start: micros(start),
            end: micros(end) + 1,
            nodes: layout.nodes.iter().map(|node| name(node)).collect(),
            candidates: layout.nodes.iter().map(|node| support().all(|it| it.as_str() != *node)).collect(),
            groups: layout.groups.iter().map(|it| name(it.map_or("", |it| &history.symbols[it]))).collect(),
            marks,
            focus: focus.0.iter().copied().map(micros).collect(),
            operation_reach,
            log_reach,
            operations,
            logs,
            jobs: jobs::bars(history, &layout, &focus, &mut texts),
            lanes: lanes::Lanes::new(history, &layout, &focus, &detailed, &lost, &mut texts),
            faults: faults::Faults::new(history, &focus, &mut texts),
            texts: texts.into_list(),
        }
    }
}

/// The label of a read or a write: `write 7`, `read of 7 at key 1`.
fn label(history: &History, call: &Call) -> String {
    let [value, key] = [call.value, call.key].map(|it| it.map(|it| excerpt(&history.symbols[it], 40)));
    let action = match call.kind {
        Kind::Probe => String::new(),
        Kind::Add => "write".to_owned() + &prefixed(" ", value),
        Kind::Read if history.setup.model == Some(Model::Set) => call.kind.name(),
        _ => describe_call(history, call),
    };
    action + &prefixed(" at key ", key)
}

/// The operations that are shown one by one, in order of completion, and how far from the focus they reach.
fn operations(
    history: &History,
    layout: &Layout,
    focus: &Focus,
    proof: &HashMap<usize, &Call>,
    lost: &HashSet<usize>,
    texts: &mut Texts,
) -> (Vec<Operation>, Option<u64>) {
    let distance = |call: &Call| focus.distance(call.invoked, call.completed);
    let mut by_count = Nearest::new(MAX_OPERATIONS);
    for call in history.clients.calls.iter().filter(|call| !proof.contains_key(&call.line)) {
        by_count.offer(distance(call), || (call, 1));
    }
    let (count_reach, mut nearest) = (by_count.reach, Vec::from_iter(by_count.into_items()));
    let lines = nearest.iter().map(|call| call.line).chain(proof.keys().copied());
    let raw = sources::raw_lines(history, lines.collect());
    let request_and_reply = |call: &Call| {
        let Some(raw) = raw.get(&call.line) else { return ["", ""] };
        [raw.request.as_deref(), raw.reply.as_deref().or(raw.line.as_deref())].map(Option::unwrap_or_default)
    };
    // A text is stored once, so it counts only for the nearest operation that has it.
    nearest.sort_by_key(|call| distance(call));
    let (mut by_size, mut stored) = (Nearest::new(OPERATION_BYTES), HashSet::new());
    for call in nearest {
        let new_texts = request_and_reply(call).into_iter().filter(|text| stored.insert(*text));
        let cost = ROW_BYTES + size(&label(history, call)) + 3;
        by_size.offer(distance(call), || (call, cost + new_texts.map(size).sum::<usize>()));
    }
    let reach = reach(count_reach.min(by_size.reach));
    let mut calls = Vec::from_iter(by_size.into_items().chain(proof.values().copied()));
    calls.sort_by_key(|call| (call.completed, call.line));
    let row = |call: &Call| {
        let [request, reply] = request_and_reply(call).map(|text| texts.intern(text));
        let (epoch, label) = (texts.intern_epoch(call.epoch.as_deref()), texts.intern(&label(history, call)));
        let (sent, ended, (node, group)) = (micros(call.invoked), micros(call.completed), layout.lane(call));
        let kind = if call.kind == Kind::Probe { 0 } else { 2 - u8::from(call.is_write()) };
        (call.line, sent, ended, node, group, kind, outcome(call, lost), epoch, label, request, reply)
    };
    (calls.into_iter().map(row).collect(), reach)
}

/// The lines of all logs, merged in order of time, and how far from the focus they reach.
fn logs(history: &History, focus: &Focus, texts: &mut Texts) -> (Vec<(u64, usize, usize)>, Option<u64>) {
    let mut nearest = Nearest::new(LOG_BYTES);
    for (node, log) in sources::logs(history) {
        sources::each_log_line(&log, |time, text| {
            nearest.offer(focus.distance(time, time), || {
                let text = excerpt(text, sources::MAX_TEXT_CHARS);
                let cost = ROW_BYTES / 2 + size(&text);
                ((time, node.clone(), text), cost)
            });
        });
    }
    let (reach, mut lines) = (reach(nearest.reach), Vec::from_iter(nearest.into_items()));
    lines.sort_by_key(|(time, ..)| *time);
    let rows = lines.iter().map(|(time, node, text)| (micros(*time), texts.intern(node), texts.intern(text)));
    (rows.collect(), reach)
}
