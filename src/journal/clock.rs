//! The run's clock. It is monotonic, runs at the run's speed, and no fault affects it.

use std::time::Duration;

use tokio::time::Instant;

use crate::agent::process::host_time;

/// Counts nanoseconds since the run began. Every wait in a run goes through it.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Instant,
    /// The host's monotonic clock, read just after `origin`.
    host_origin: Duration,
    speed: f64,
}

impl Clock {
    pub fn start(speed: f64) -> Self {
        Self { origin: Instant::now(), host_origin: host_time(), speed }
    }

    pub fn now(&self) -> u64 {
        self.to_cluster_time(self.origin.elapsed()).as_nanos() as u64
    }

    /// The run's time at a reading of the host's monotonic clock. It may be a little early, but never late.
    pub fn at_host_time(&self, reading: Duration) -> u64 {
        self.to_cluster_time(reading.saturating_sub(self.host_origin)).as_nanos() as u64
    }

    /// Converts a duration in real time to the cluster's time, which `--speed` scales.
    pub fn to_cluster_time(self, real: Duration) -> Duration {
        real.mul_f64(self.speed)
    }

    /// The time that has passed since an earlier result of [`Self::now`].
    pub fn since(&self, then: u64) -> Duration {
        Duration::from_nanos(self.now().saturating_sub(then))
    }

    pub async fn sleep(&self, duration: Duration) {
        tokio::time::sleep(duration.div_f64(self.speed)).await;
    }

    /// How long it is until the first multiple of `interval` after the time `last`. Tasks that wait for such ticks wake
    /// together, which costs far less than waking one by one.
    pub fn until_tick(&self, last: u64, interval: Duration) -> Duration {
        let tick = (last + 1).checked_next_multiple_of(interval.as_nanos() as u64).unwrap_or(last);
        Duration::from_nanos(tick.saturating_sub(self.now()))
    }

    /// Runs `work` for at most `limit`.
    pub async fn within<T>(&self, limit: Duration, work: impl Future<Output = T>) -> Option<T> {
        tokio::time::timeout(limit.div_f64(self.speed), work).await.ok()
    }
}
