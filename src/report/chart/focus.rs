//! Chooses what a page keeps of a long run: the items that are nearest to the moments of interest.

use std::collections::BTreeMap;

/// The moments of interest, in ascending order.
pub struct Focus(pub Vec<u64>);

impl Focus {
    /// The distance from an interval to the nearest moment.
    pub fn distance(&self, start: u64, end: u64) -> u64 {
        let next = self.0.partition_point(|moment| *moment < start);
        let (before, after) = (next.checked_sub(1).map(|last| start - self.0[last]), self.0.get(next));
        before.into_iter().chain(after.map(|after| after.saturating_sub(end))).min().unwrap_or(start)
    }
}

/// Keeps the nearest of the items that it is offered, as long as their costs fit a budget.
pub struct Nearest<T> {
    /// Each item with its cost, by distance and order of arrival.
    kept: BTreeMap<(u64, usize), (T, usize)>,
    budget_left: isize,
    offered: usize,
    /// Every item that is nearer than this is kept.
    pub reach: u64,
}

impl<T> Nearest<T> {
    pub fn new(budget: usize) -> Self {
        Self { kept: BTreeMap::new(), budget_left: budget as isize, offered: 0, reach: u64::MAX }
    }

    /// `make` returns the item and its cost. It is not called for an item that is too far away.
    pub fn offer(&mut self, distance: u64, make: impl FnOnce() -> (T, usize)) {
        if distance >= self.reach {
            return;
        }
        let (item, cost) = make();
        self.kept.insert((distance, self.offered), (item, cost));
        (self.budget_left, self.offered) = (self.budget_left - cost as isize, self.offered + 1);
        while self.budget_left < 0 {
            let Some(((distance, _), (_, cost))) = self.kept.pop_last() else { break };
            (self.budget_left, self.reach) = (self.budget_left + cost as isize, distance);
        }
    }

    /// The items that were kept, in the order in which they were offered.
    pub fn into_items(self) -> impl Iterator<Item = T> {
        let mut kept = Vec::from_iter(self.kept);
        kept.sort_unstable_by_key(|((_, order), _)| *order);
        kept.into_iter().map(|(_, (item, _))| item)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_items_nearest_to_any_moment_are_kept_in_order() {
        let (focus, mut nearest) = (Focus(vec![10, 90]), Nearest::new(12));
        (0..100).for_each(|time| nearest.offer(focus.distance(time, time), || (time, 2)));
        assert_eq!(nearest.reach, 2);
        assert_eq!(Vec::from_iter(nearest.into_items()), [9, 10, 11, 89, 90, 91]);
        assert_eq!([focus.distance(5, 20), focus.distance(20, 85)], [0, 5]);
    }
}
