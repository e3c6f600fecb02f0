//! Sets of stretches of time.

use std::ops::Range;

use crate::history::History;

/// Stretches that neither overlap nor touch, in order. One of no length still divides the time around it.
pub struct IntervalSet {
    stretches: Vec<Range<u64>>,
    /// The total length of those before each index.
    before: Vec<u64>,
}

impl FromIterator<Range<u64>> for IntervalSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(all: I) -> Self {
        let mut stretches: Vec<Range<u64>> = all.into_iter().collect();
        stretches.sort_unstable_by_key(|stretch| stretch.start);
        stretches.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        let mut before = vec![0];
        for stretch in &stretches {
            before.push(before[before.len() - 1] + (stretch.end - stretch.start));
        }
        Self { stretches, before }
    }
}

impl IntervalSet {
    /// When the harness did not get to run.
    pub fn starved(history: &History) -> Self {
        history.nemesis.starved.iter().map(|note| note.since..note.time).collect()
    }

    pub fn total(&self) -> u64 {
        self.before[self.stretches.len()]
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.stretches.iter().cloned()
    }

    /// Whether any of these stretches shares an instant with `window`, ends included.
    pub fn touches(&self, window: &Range<u64>) -> bool {
        let passed = self.stretches.partition_point(|stretch| stretch.end < window.start);
        self.stretches.get(passed).is_some_and(|stretch| stretch.start <= window.end)
    }

    /// Where the last stretch that began before `time` ends.
    pub fn last_end_before(&self, time: u64) -> Option<u64> {
        self.stretches[..self.stretches.partition_point(|stretch| stretch.start < time)]
            .last()
            .map(|last| last.end)
    }

    /// How much of `window` lies outside these stretches.
    pub fn length_outside(&self, window: &Range<u64>) -> u64 {
        let outside_until = |time: u64| {
            let begun = self.stretches.partition_point(|stretch| stretch.start < time);
            let unspent = self.stretches[..begun].last().map_or(0, |last| last.end.saturating_sub(time));
            time - (self.before[begun] - unspent)
        };
        outside_until(window.end).saturating_sub(outside_until(window.start))
    }

    /// The pieces into which these stretches cut `window`.
    pub fn gaps(&self, window: Range<u64>) -> Vec<Range<u64>> {
        let passed = self.stretches.partition_point(|stretch| stretch.end < window.start);
        let (mut gaps, mut start) = (Vec::new(), window.start);
        for stretch in self.stretches[passed..].iter().take_while(|stretch| stretch.start < window.end) {
            gaps.push(start..stretch.start);
            start = stretch.end;
        }
        gaps.push(start..window.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}
