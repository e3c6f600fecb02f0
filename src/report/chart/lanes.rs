//! What each node said and did over the whole run, in a bounded number of pieces.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::focus::Focus;
use super::{Cast, Texts, micros, outcome};
use crate::history::{Call, History, Kind};
use crate::model::Epoch;
use crate::model::duration::nanoseconds;
use crate::model::text::excerpt;

const MOST_SPANS: usize = 15_000;
const MOST_TALLIES: u64 = 20_000;
const MOST_BINS: u64 = 600;
const SLOWEST_ANSWER_NANOS: u64 = 120_000_000;
const NARROWEST_BIN_NANOS: u64 = 100_000_000;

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
    /// Several of those, too short to keep apart.
    Mixed,
}

struct Span<'h> {
    start: u64,
    end: u64,
    state: State<'h>,
}

impl Lanes {
    /// `detailed` and `lost` are sets of lines.
    pub(super) fn new(
        history: &History,
        cast: &Cast,
        focus: &Focus,
        detailed: &HashSet<usize>,
        lost: &HashSet<usize>,
        texts: &mut Texts,
    ) -> Self {
        let ((start, end), silence) = (history.extent(), nanoseconds(history.setup.silence));
        let bins = (MOST_TALLIES / (cast.nodes.len() * cast.groups.len()).max(1) as u64).clamp(1, MOST_BINS);
        let width =
            |bins: u64, narrowest: u64| (end - start).div_ceil(bins).max(narrowest).next_multiple_of(1000);
        let (tally_width, load_width) = (width(bins, 1000), width(MOST_BINS, NARROWEST_BIN_NANOS));

        let mut lanes: BTreeMap<(usize, usize), Vec<Span>> = BTreeMap::new();
        let mut tallies: BTreeMap<_, u8> = BTreeMap::new();
        let mut latencies = vec![Vec::new(); ((end - start) / load_width + 1) as usize];
        for call in &history.clients.calls {
            if call.kind == Kind::Probe {
                extend(lanes.entry(cast.lane(call)).or_default(), call, silence);
            } else if call.is_write() {
                if !detailed.contains(&call.line) {
                    *tallies.entry((cast.lane(call), (call.completed - start) / tally_width)).or_default() |=
                        1 << outcome(call, lost);
                }
                let bin = &mut latencies[((call.completed - start) / load_width) as usize];
                bin.extend(call.is_ok().then_some(micros(call.completed - call.invoked)));
            }
        }
        let mut grain = silence.max(1);
        while lanes.values().map(Vec::len).sum::<usize>() > MOST_SPANS && grain < u64::MAX {
            // The coarser the grain must be, the nearer to the focus it comes.
            let spared = (end - start).saturating_mul(64) / (grain / silence.max(1)).saturating_pow(2) / 1024;
            lanes
                .values_mut()
                .for_each(|spans| blur(spans, grain, |span| focus.distance(span.start, span.end) < spared));
            grain = grain.saturating_mul(2);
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
                let epoch = epoch.map_or(0, |epoch| texts.place(&excerpt(&epoch.to_string(), 60)));
                spans.push((node, group, micros(start), micros(end), state, epoch));
            }
        }
        let load = latencies.into_iter().map(|mut bin| {
            bin.sort_unstable();
            (bin.len(), bin.get(bin.len() / 2).copied().unwrap_or(0), bin.last().copied().unwrap_or(0))
        });
        Self {
            spans,
            tallies: tallies
                .into_iter()
                .map(|(((node, group), bin), bits)| (node, group, bin, bits))
                .collect(),
            tally_width: micros(tally_width),
            load: load.collect(),
            load_width: micros(load_width),
        }
    }
}

/// Adds a probe to its lane. An answer that was long in coming is silence until it came.
fn extend<'h>(spans: &mut Vec<Span<'h>>, probe: &'h Call, silence: u64) {
    let mut add = |start: u64, state| {
        let (start, end) = spans
            .last()
            .map_or((start, probe.completed), |last| (start.max(last.end), probe.completed.max(last.end)));
        match spans.last_mut().filter(|last| start - last.end <= silence) {
            Some(last) if last.state == state => last.end = end,
            last => {
                last.into_iter().for_each(|last| last.end = start);
                spans.push(Span { start, end, state });
            }
        }
    };
    if !probe.is_ok() || probe.completed - probe.invoked > silence.min(SLOWEST_ANSWER_NANOS) {
        add(probe.invoked, State::Silent);
    }
    if probe.is_ok() {
        add(probe.completed, if probe.leads { State::Leads(probe.epoch.as_deref()) } else { State::Follows });
    }
}

/// Joins neighbours that are each shorter than `grain`.
fn blur(spans: &mut Vec<Span>, grain: u64, is_spared: impl Fn(&Span) -> bool) {
    let is_fine =
        |span: &Span| span.state == State::Mixed || (span.end - span.start < grain && !is_spared(span));
    spans.dedup_by(|next, last| {
        let joins = is_fine(last) && is_fine(next);
        if joins {
            (last.end, last.state) = (next.end, State::Mixed);
        }
        joins
    });
}
