//! The moments that a page is about, and the choice of what to keep: whatever is nearest to one of them.

use std::collections::BinaryHeap;

pub struct Focus(Vec<u64>);

impl Focus {
    pub fn new(mut moments: Vec<u64>) -> Self {
        moments.sort_unstable();
        moments.dedup();
        Self(moments)
    }

    pub fn moments(&self) -> &[u64] {
        &self.0
    }

    /// How far a stretch is from the nearest moment.
    pub fn distance(&self, start: u64, end: u64) -> u64 {
        let next = self.0.partition_point(|moment| *moment < start);
        let (before, after) = (next.checked_sub(1).map(|last| start - self.0[last]), self.0.get(next));
        before.into_iter().chain(after.map(|after| after.saturating_sub(end))).min().unwrap_or(start)
    }
}

/// Keeps the nearest of the items that it is offered, as long as their costs fit a budget.
pub struct Nearest<T> {
    /// Distance, order of arrival, and cost.
    kept: BinaryHeap<(u64, usize, usize, Unordered<T>)>,
    room: isize,
    offered: usize,
    /// Everything nearer than this is kept.
    pub reach: u64,
}

impl<T> Nearest<T> {
    pub fn new(budget: usize) -> Self {
        Self { kept: BinaryHeap::new(), room: budget as isize, offered: 0, reach: u64::MAX }
    }

    /// `make` gives the item and its cost, and is not called for one that is too far.
    pub fn offer(&mut self, distance: u64, make: impl FnOnce() -> (T, usize)) {
        if distance >= self.reach {
            return;
        }
        let (item, cost) = make();
        self.kept.push((distance, self.offered, cost, Unordered(item)));
        (self.room, self.offered) = (self.room - cost as isize, self.offered + 1);
        while let Some((distance, _, cost, _)) = (self.room < 0).then(|| self.kept.pop()).flatten() {
            (self.room, self.reach) = (self.room + cost as isize, distance);
        }
    }

    /// In the order in which they came.
    pub fn into_items(self) -> Vec<T> {
        let mut kept = self.kept.into_vec();
        kept.sort_unstable_by_key(|(_, order, ..)| *order);
        kept.into_iter().map(|(.., item)| item.0).collect()
    }
}

/// What rides along in a heap, and has no say in its order.
struct Unordered<T>(T);

impl<T> PartialEq for Unordered<T> {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl<T> Eq for Unordered<T> {}

impl<T> PartialOrd for Unordered<T> {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

impl<T> Ord for Unordered<T> {
    fn cmp(&self, _: &Self) -> std::cmp::Ordering {
        std::cmp::Ordering::Equal
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_nearest_to_any_moment_is_kept_in_its_order() {
        let (focus, mut nearest) = (Focus::new(vec![90, 10]), Nearest::new(12));
        (0..100).for_each(|time| nearest.offer(focus.distance(time, time), || (time, 2)));
        assert_eq!(nearest.reach, 2);
        assert_eq!(nearest.into_items(), [9, 10, 11, 89, 90, 91]);
        assert_eq!([focus.distance(5, 20), focus.distance(20, 85)], [0, 5]);
    }
}
