//! Sets of time intervals.

use std::ops::Range;

/// Sorted intervals that neither overlap nor touch. An empty interval still splits the time around it.
#[derive(Clone, Debug, Default)]
pub struct IntervalSet {
    intervals: Vec<Range<u64>>,
    /// The total length of the intervals before each index.
    before: Vec<u64>,
}

impl FromIterator<Range<u64>> for IntervalSet {
    fn from_iter<I: IntoIterator<Item = Range<u64>>>(all: I) -> Self {
        let mut intervals: Vec<Range<u64>> = all.into_iter().collect();
        intervals.sort_unstable_by_key(|interval| interval.start);
        intervals.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        let mut before = vec![0];
        for interval in &intervals {
            before.push(before[before.len() - 1] + (interval.end - interval.start));
        }
        Self { intervals, before }
    }
}

impl IntervalSet {
    pub fn total(&self) -> u64 {
        self.before[self.intervals.len()]
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<u64>> {
        self.intervals.iter().cloned()
    }

    /// Whether any of these intervals shares an instant with `window`, ends included.
    pub fn touches(&self, window: &Range<u64>) -> bool {
        let passed = self.intervals.partition_point(|interval| interval.end < window.start);
        self.intervals.get(passed).is_some_and(|interval| interval.start <= window.end)
    }

    /// The end of the last interval that began before `time`.
    pub fn last_end_before(&self, time: u64) -> Option<u64> {
        let begun = self.intervals.partition_point(|interval| interval.start < time);
        self.intervals[..begun].last().map(|last| last.end)
    }

    /// How much of `window` lies outside these intervals.
    pub fn length_outside(&self, window: &Range<u64>) -> u64 {
        let outside_until = |time: u64| {
            let begun = self.intervals.partition_point(|interval| interval.start < time);
            let overhang = self.intervals[..begun].last().map_or(0, |last| last.end.saturating_sub(time));
            time - (self.before[begun] - overhang)
        };
        outside_until(window.end).saturating_sub(outside_until(window.start))
    }

    /// The pieces into which these intervals cut `window`.
    pub fn gaps(&self, window: Range<u64>) -> Vec<Range<u64>> {
        let passed = self.intervals.partition_point(|interval| interval.end < window.start);
        let (mut gaps, mut start) = (Vec::new(), window.start);
        for interval in self.intervals[passed..].iter().take_while(|interval| interval.start < window.end) {
            gaps.push(start..interval.start);
            start = interval.end;
        }
        gaps.push(start..window.end);
        gaps.retain(|gap| !gap.is_empty());
        gaps
    }
}

/// The part that two intervals share. It may be empty.
pub fn intersection(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}
