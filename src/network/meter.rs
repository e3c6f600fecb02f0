//! Counts the packets that nodes send to each other, by the millisecond. Pure: time is an argument.

use std::time::Duration;

/// The peak rate is measured over windows of this many milliseconds.
const PEAK_MILLISECONDS: usize = 10;

#[derive(Debug)]
pub struct Meter {
    began: Duration,
    counts: Vec<u32>,
}

impl Meter {
    pub fn new(now: Duration) -> Self {
        Self { began: now, counts: Vec::new() }
    }

    pub fn count(&mut self, now: Duration) {
        let index = now.saturating_sub(self.began).as_millis() as usize;
        self.counts.resize(self.counts.len().max(index + 1), 0);
        self.counts[index] += 1;
    }

    /// Returns the number of packets in the first `interval`, and their peak rate per second.
    pub fn read(mut self, interval: Duration) -> (u64, u64) {
        self.counts.truncate(interval.as_millis() as usize + 1);
        self.counts.extend([0; PEAK_MILLISECONDS]);
        let sum = |counts: &[u32]| counts.iter().copied().map(u64::from).sum::<u64>();
        let peak = self.counts.windows(PEAK_MILLISECONDS).map(sum).max().unwrap_or(0);
        (sum(&self.counts), peak * (1000 / PEAK_MILLISECONDS) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_counts_whole_wherever_it_falls_and_nothing_after_the_interval_does() {
        let mut meter = Meter::new(Duration::from_millis(1000));
        for time in [1000, 1018, 1019, 1020, 1021, 1050, 1051, 1051, 1051, 1051, 1051] {
            meter.count(Duration::from_millis(time));
        }
        assert_eq!(meter.read(Duration::from_millis(50)), (6, 400));
    }
}
