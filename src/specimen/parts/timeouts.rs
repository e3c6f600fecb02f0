//! Randomised election timeouts, which keep two candidates from splitting the vote for ever.

use std::time::Duration;

use anyhow::{Result, ensure};
use rand::RngExt;
use rand::rngs::ChaCha8Rng;

use super::detector::{Detector, DetectorFlags, DetectorKind, HEARTBEATS_PER_TIMEOUT};

#[derive(Debug, clap::Args)]
pub struct RandomTimeoutFlags {
    /// The shortest election timeout
    #[arg(long, value_name = "MS", default_value_t = 150)]
    timeout_min_ms: u32,
    /// The longest election timeout
    #[arg(long, value_name = "MS", default_value_t = 300)]
    timeout_max_ms: u32,
    /// Draw timeouts in whole steps of this length from the shortest; with 0, of any length
    #[arg(long, value_name = "MS", default_value_t = 0)]
    timeout_step_ms: u32,
    /// How many heartbeats come in the shortest timeout
    #[arg(long, value_name = "N", default_value_t = HEARTBEATS_PER_TIMEOUT, value_parser = clap::value_parser!(u32).range(2..=100))]
    heartbeats: u32,
    #[command(flatten)]
    detector: DetectorFlags,
}

impl RandomTimeoutFlags {
    pub fn checked(&self) -> Result<Timeouts> {
        let Self { timeout_min_ms, timeout_max_ms, timeout_step_ms, heartbeats, .. } = *self;
        let timeouts =
            Timeouts::new(timeout_min_ms, timeout_max_ms, timeout_step_ms, self.detector.checked()?)?;
        Ok(Timeouts { heartbeats, ..timeouts })
    }
}

/// An election timeout is the failure detector's timeout, which starts at `shortest`, plus random jitter.
#[derive(Clone, Copy, Debug)]
pub struct Timeouts {
    shortest: Duration,
    longest: Duration,
    step: Duration,
    kind: DetectorKind,
    heartbeats: u32,
}

impl Timeouts {
    pub fn new(min_ms: u32, max_ms: u32, step_ms: u32, kind: DetectorKind) -> Result<Self> {
        ensure!(min_ms > 0, "--timeout-min-ms must be at least 1, or no leader has time to be heard");
        ensure!(
            min_ms <= max_ms,
            "the timeout range is empty: --timeout-min-ms {min_ms} is above --timeout-max-ms {max_ms}"
        );
        ensure!(step_ms <= max_ms - min_ms, "--timeout-step-ms {step_ms} is longer than the range: lower it");
        let [shortest, longest, step] = [min_ms, max_ms, step_ms].map(|ms| Duration::from_millis(ms.into()));
        let step = step.max(Duration::from_micros(1));
        Ok(Self { shortest, longest, step, kind, heartbeats: HEARTBEATS_PER_TIMEOUT })
    }

    pub fn detector(&self) -> Detector {
        Detector::new(self.kind, self.shortest, self.heartbeats)
    }

    pub fn jitter(&self, random: &mut ChaCha8Rng) -> Duration {
        let (range, step) = ((self.longest - self.shortest).as_micros() as u64, self.step.as_micros() as u64);
        Duration::from_micros(random.random_range(0..=range / step) * step)
    }

    pub fn heartbeats_in_longest(&self) -> u32 {
        (self.longest * self.heartbeats).div_duration_f64(self.shortest).ceil() as u32
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::SeedableRng;

    use super::*;

    #[test]
    fn a_range_may_be_one_value_but_not_empty_or_zero() {
        let refusal = |min, max, step| {
            Timeouts::new(min, max, step, DetectorKind::Timeout).err().map(|e| e.to_string())
        };
        assert_eq!(refusal(150, 150, 0), None);
        assert!(refusal(151, 150, 0).unwrap().contains("empty"));
        assert!(refusal(0, 150, 0).unwrap().contains("at least 1"));
        assert!(refusal(100, 150, 51).unwrap().contains("longer than the range"));
    }

    #[test]
    fn steps_cover_the_range_and_stay_within_it() {
        let timeouts = Timeouts::new(150, 310, 50, DetectorKind::Timeout).unwrap();
        let mut random = ChaCha8Rng::seed_from_u64(0);
        let drawn = BTreeSet::from_iter((0..100).map(|_| timeouts.jitter(&mut random).as_millis()));
        assert_eq!(drawn, [0, 50, 100, 150].into());
    }
}
