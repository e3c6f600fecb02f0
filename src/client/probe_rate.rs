//! How often nodes are probed in a measurement: seldom while nothing happens, and often during a failover.

use std::time::Duration;

/// Each probe takes processor time from the nodes, so each prober past the first few lengthens the interval.
const INTERVAL_PER_PROBER: Duration = Duration::from_micros(500);
const FREE_PROBERS: usize = 3;
const TIMER_RESOLUTION: Duration = Duration::from_millis(1);
/// A long failover is timed to one part in this many.
const PRECISION: u32 = 50;

/// By default, probers use the interval that the workload gives.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProbeRate {
    shortest: Duration,
    pub is_measuring: bool,
    /// The interval during a failover, if the user has chosen one.
    resolution: Option<Duration>,
    /// The group whose failover is being timed, and since when.
    pub timed_failover: Option<(usize, u64)>,
}

impl ProbeRate {
    /// The interval is capped, since an answer must stay fresh until the next one however many probers there are.
    pub fn new(probers: usize, failover: Duration, resolution: Option<Duration>) -> Self {
        Self {
            shortest: (INTERVAL_PER_PROBER * probers.saturating_sub(FREE_PROBERS) as u32).min(failover / 4),
            is_measuring: true,
            resolution,
            timed_failover: None,
        }
    }

    /// The time from one probe of a group to the next. `every` is the workload's own interval.
    pub fn interval(&self, group: usize, now: u64, every: Duration) -> Duration {
        let usual = every.max(self.shortest);
        let Some((_, since)) = self.timed_failover.filter(|(timed, _)| *timed == group) else { return usual };
        let part = Duration::from_nanos(now.saturating_sub(since)) / PRECISION;
        self.resolution.unwrap_or(part.max(TIMER_RESOLUTION).max(self.shortest)).min(usual)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn probes_are_closest_early_in_a_failover_of_their_group_and_in_a_small_cluster() {
        let milliseconds = Duration::from_millis;
        let interval = |probers, resolution: Option<u64>, group, elapsed: u64| {
            let probe_rate = ProbeRate::new(probers, milliseconds(500), resolution.map(milliseconds));
            ProbeRate { timed_failover: Some((0, 0)), ..probe_rate }
                .interval(group, elapsed * 1_000_000, milliseconds(20))
                .as_millis()
        };
        assert_eq!([30, 500, 5000].map(|elapsed| interval(3, None, 0, elapsed)), [1, 10, 20]);
        assert_eq!(
            [interval(3, None, 1, 30), interval(100, None, 0, 30), interval(100, Some(5), 0, 5000)],
            [20, 48, 5]
        );
        assert_eq!(ProbeRate::default().interval(0, 0, milliseconds(1)), milliseconds(1));
    }
}
