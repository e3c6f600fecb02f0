//! Measures the intervals in which a node was held up by more than is tolerated, on the host's monotonic clock.
//!
//! A wait that ends late shows most of them. A thread that the agent keeps waiting anywhere else shows nothing, so
//! the agent also watches its own punctuality.

use std::time::Duration;

use super::host_time;

const MIN_CHECK_INTERVAL: Duration = Duration::from_millis(10);

pub struct Lateness {
    tolerated: Option<Duration>,
    reported_until: i64,
    unreported: Option<Duration>,
    /// When the agent must check in again.
    expected: i64,
}

fn now() -> i64 {
    host_time(libc::CLOCK_MONOTONIC)
}

impl Lateness {
    pub fn new(tolerated: Option<Duration>) -> Self {
        Self { tolerated, reported_until: 0, unreported: None, expected: now() }
    }

    /// The longest time between two calls of [`Self::record_poll`].
    pub fn check_interval(&self) -> Option<Duration> {
        self.tolerated.map(|tolerated| tolerated.max(MIN_CHECK_INTERVAL))
    }

    pub fn record_poll(&mut self, has_threads: bool) {
        let Some(check_interval) = self.check_interval() else { return };
        if has_threads {
            self.note(self.expected);
        }
        self.expected = now() + check_interval.as_nanos() as i64;
    }

    /// Records that something which was due at `due` is happening now.
    pub fn note(&mut self, due: i64) {
        let now = now();
        let late = Duration::from_nanos((now - due.max(self.reported_until)).max(0) as u64);
        if self.tolerated.is_some_and(|tolerated| late > tolerated) {
            (self.reported_until, self.unreported) = (now, Some(late + self.unreported.unwrap_or_default()));
        }
    }

    pub fn take(&mut self) -> Option<Duration> {
        self.unreported.take()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_agent_that_stays_away_from_its_threads_is_late_though_no_wait_was_due() {
        for has_threads in [true, false] {
            let mut lateness = Lateness::new(Some(Duration::from_millis(1)));
            lateness.record_poll(false);
            std::thread::sleep(5 * MIN_CHECK_INTERVAL);
            lateness.record_poll(has_threads);
            assert_eq!(lateness.take().is_some(), has_threads);
        }
    }
}
