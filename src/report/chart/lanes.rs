//! What each node said and did over the whole run, in a bounded number of pieces.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::encoding::{Layout, Texts, micros, outcome};
use super::focus::Focus;
use crate::history::{Call, History, Kind};
use crate::model::Epoch;
use crate::model::duration::nanoseconds;

const MAX_SPANS: usize = 15_000;
const MAX_TALLIES: u64 = 20_000;
const MAX_BINS: u64 = 600;
const SLOW_ANSWER_NANOS: u64 = 120_000_000;
const MIN_BIN_NANOS: u64 = 100_000_000;

#[derive(Serialize)]
pub struct Lanes {
    /// Node, group, start, end, state, and the epoch as a text.
    spans: Vec<(usize, usize, u64, u64, u8, usize)>,
    /// The writes that are not shown one by one. Node, group, bin, and a bit for each outcome that occurred.
    tallies: Vec<(usize, usize, u64, u8)>,
    tally_width: u64,
    /// For each bin: writes acknowledged, and the median and the longest of their latencies.
    load: Vec<(usize, u64, u64)>,
    load_width: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State<'h> {
    Follows,
    Leads(Option<&'h Epoch>),
    Silent,
    /// Several states, each too short to show.
    Mixed,
}

struct Span<'h> {
    start: u64,
    end: u64,
    state: State<'h>,
}

impl Lanes {
    /// `detailed` has the lines of the operations that are shown one by one, and `lost` those of the lost writes.
    pub(super) fn new(
        history: &History,
        layout: &Layout,
        focus: &Focus,
        detailed: &HashSet<usize>,
        lost: &HashSet<usize>,
        texts: &mut Texts,
    ) -> Self {
        let ((start, end), silence) = (history.extent(), nanoseconds(history.setup.silence));
        let bins =
            (MAX_TALLIES / (layout.nodes.len() * layout.groups.len()).max(1) as u64).clamp(1, MAX_BINS);
        let width = |bins: u64, min: u64| (end - start).div_ceil(bins).max(min).next_multiple_of(1000);
        let (tally_width, load_width) = (width(bins, 1000), width(MAX_BINS, MIN_BIN_NANOS));

        let mut lanes: BTreeMap<(usize, usize), Vec<Span>> = BTreeMap::new();
        let mut tallies: BTreeMap<_, u8> = BTreeMap::new();
        let mut latencies = vec![Vec::new(); ((end - start) / load_width + 1) as usize];
        for call in &history.clients.calls {
            if call.kind == Kind::Probe {
                add_probe(lanes.entry(layout.lane(call)).or_default(), call, silence);
            } else if call.is_write() {
                if !detailed.contains(&call.line) {
                    let bin = (call.completed - start) / tally_width;
                    *tallies.entry((layout.lane(call), bin)).or_default() |= 1 << outcome(call, lost);
                }
                let bin = &mut latencies[((call.completed - start) / load_width) as usize];
                bin.extend(call.is_ok().then_some(micros(call.completed - call.invoked)));
            }
        }
        let mut resolution = silence.max(1);
        while lanes.values().map(Vec::len).sum::<usize>() > MAX_SPANS && resolution < u64::MAX {
            // Spans near the focus stay exact, but that zone shrinks as the resolution gets coarser.
            let coarseness = resolution / silence.max(1);
            let zone = (end - start).saturating_mul(64) / coarseness.saturating_pow(2) / 1024;
            for spans in lanes.values_mut() {
                merge_short(spans, resolution, |span| focus.distance(span.start, span.end) < zone);
            }
            resolution = resolution.saturating_mul(2);
        }

        let mut spans = Vec::new();
        for ((node, group), lane) in lanes {
            for Span { start, end, state } in lane {
                let (state, epoch) = match state {
                    State::Follows => (0, None),
                    State::Leads(epoch) => (1, epoch),
                    State::Silent => (2, None),
                    State::Mixed => (3, None),
                };
                spans.push((node, group, micros(start), micros(end), state, texts.intern_epoch(epoch)));
            }
        }
        let load = latencies.into_iter().map(|mut bin| {
            bin.sort_unstable();
            (bin.len(), bin.get(bin.len() / 2).copied().unwrap_or(0), bin.last().copied().unwrap_or(0))
        });
        Self {
            spans,
            tallies: tallies.iter().map(|(&((node, group), bin), &bits)| (node, group, bin, bits)).collect(),
            tally_width: micros(tally_width),
            load: load.collect(),
            load_width: micros(load_width),
        }
    }
}

/// Adds a probe to its lane. A slow answer counts as silence until it arrives.
fn add_probe<'h>(spans: &mut Vec<Span<'h>>, probe: &'h Call, silence: u64) {
    let mut add = |start: u64, state| {
        let last_end = spans.last().map_or(0, |last| last.end);
        let (start, end) = (start.max(last_end), probe.completed.max(last_end));
        match spans.last_mut().filter(|last| start - last.end <= silence) {
            Some(last) if last.state == state => last.end = end,
            last => {
                last.into_iter().for_each(|last| last.end = start);
                spans.push(Span { start, end, state });
            }
        }
    };
    if !probe.is_ok() || probe.completed - probe.invoked > silence.min(SLOW_ANSWER_NANOS) {
        add(probe.invoked, State::Silent);
    }
    if probe.is_ok() {
        add(probe.completed, if probe.leads { State::Leads(probe.epoch.as_deref()) } else { State::Follows });
    }
}

/// Merges neighbouring spans that are each shorter than `resolution`, unless they are in focus.
fn merge_short(spans: &mut Vec<Span>, resolution: u64, in_focus: impl Fn(&Span) -> bool) {
    let is_short = |it: &Span| it.state == State::Mixed || (it.end - it.start < resolution && !in_focus(it));
    spans.dedup_by(|next, last| {
        let merges = is_short(last) && is_short(next);
        if merges {
            (last.end, last.state) = (next.end, State::Mixed);
        }
        merges
    });
}
