//! `--speed auto`: the speed of each cluster's clocks, raised while the machine keeps up and lowered when it does not. Pure.

use std::time::Duration;

/// How long a failover takes in real time at the first speed that is tried, and at the highest.
const FIRST_FAILOVER: Duration = Duration::from_millis(200);
const SHORTEST_FAILOVER: Duration = Duration::from_millis(125);

/// Tracing costs more than it gains in a system that cannot begin at this speed.
const MIN_FIRST_SPEED: u32 = 3;
const MAX_FIRST_SPEED: u32 = 20;
const MAX_SPEED: u32 = 40;

/// One cluster in this many runs at real speed, since fast clocks hide the bugs that need a race with a slow call.
const REAL_SPEED_EVERY: usize = 6;

pub struct AutoSpeed {
    current: u32,
    ceiling: u32,
    clusters: usize,
}

impl AutoSpeed {
    /// Returns `None` if the system fails over too quickly to gain anything.
    pub fn new(failover: Duration) -> Option<Self> {
        let speed = |real: Duration, max: u32| (failover.div_duration_f64(real) as u32).min(max);
        let (current, ceiling) =
            (speed(FIRST_FAILOVER, MAX_FIRST_SPEED), speed(SHORTEST_FAILOVER, MAX_SPEED));
        (current >= MIN_FIRST_SPEED).then_some(Self { current, ceiling, clusters: 0 })
    }

    /// The speed of the next cluster, which is at most `limit`.
    pub fn next(&mut self, limit: f64, may_be_slow: bool) -> f64 {
        self.clusters += 1;
        let speed = self.current.min(limit.round() as u32).max(1);
        if may_be_slow && self.clusters.is_multiple_of(REAL_SPEED_EVERY) { 1.0 } else { speed.into() }
    }

    /// Whether a running cluster is so much too fast that it should make room for a slower one.
    pub fn is_too_fast(&self, speed: f64) -> bool {
        speed > f64::from(self.current) * 1.4
    }

    pub fn kept_up(&mut self, speed: f64) {
        if speed >= self.current.into() {
            self.current = (self.current + self.current.div_ceil(8)).min(self.ceiling);
        }
    }

    /// The machine did not keep up. It may again later, when it has less to do.
    pub fn fell_behind(&mut self, speed: f64) {
        self.current = self.current.min((speed * 0.7) as u32).max(1);
    }

    /// The system itself did not work at this speed, so the hunt never returns to it.
    pub fn rule_out(&mut self, speed: f64) {
        self.fell_behind(speed);
        self.ceiling = self.ceiling.min((speed * 0.7) as u32).max(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The speeds of 60 clusters on a machine that keeps up with `limit`.
    fn speeds(mut auto: AutoSpeed, limit: f64) -> Vec<f64> {
        let cluster = |_| {
            let speed = auto.next(f64::MAX, true);
            if speed <= limit {
                auto.kept_up(speed)
            } else {
                auto.fell_behind(speed)
            }
            speed
        };
        (0..60).map(cluster).collect()
    }

    #[test]
    fn the_speed_stays_near_what_the_machine_manages_and_some_clusters_run_at_real_speed() {
        assert!(AutoSpeed::new(Duration::from_millis(500)).is_none());
        for limit in [5.0, 12.0, 40.0] {
            let speeds = speeds(AutoSpeed::new(Duration::from_secs(15)).unwrap(), limit);
            let (real, fast): (Vec<f64>, Vec<f64>) = speeds[30..].iter().partition(|speed| **speed == 1.0);
            assert_eq!(real.len(), 5);
            assert!(fast.iter().all(|speed| (limit * 0.7..=limit * 1.25).contains(speed)), "{speeds:?}");
        }
    }

    #[test]
    fn a_speed_that_broke_the_system_is_not_tried_again() {
        for (broken, highest) in [(10.0, 7.0), (1.0, 1.0)] {
            let mut auto = AutoSpeed::new(Duration::from_secs(2)).unwrap();
            auto.rule_out(broken);
            assert_eq!(speeds(auto, 100.0).into_iter().reduce(f64::max), Some(highest));
        }
    }
}
