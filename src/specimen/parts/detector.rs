//! The failure detector: how long a leader may be silent before it is suspected.
//!
//! A fixed timeout must be tuned to the network. Phi accrual (Hayashibara et al., 2004) learns it instead: it
//! takes the gaps between heartbeats to be normally distributed, and suspects the leader once a silence
//! of that length would have a chance of only 10^-phi.

use std::collections::VecDeque;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::specimen::contract::NodeId;

/// With three heartbeats, one lost heartbeat does not start an election.
pub const HEARTBEATS_PER_TIMEOUT: u32 = 3;

/// Phi accrual uses the fixed timeout until it has seen `GAPS_MIN` gaps, and remembers at most `GAPS_MAX`.
const GAPS_MIN: usize = 10;
const GAPS_MAX: usize = 100;

#[derive(Debug, clap::Args)]
pub struct DetectorFlags {
    /// How a silent leader comes to be suspected
    #[arg(long, value_enum, default_value_t = DetectorName::Timeout)]
    detector: DetectorName,
    /// For phi accrual: suspect a silence whose chance is 10^-PHI
    #[arg(long, value_name = "PHI", default_value_t = 8.0)]
    phi: f64,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum DetectorName {
    /// After a fixed time
    Timeout,
    /// By phi accrual, which learns how regular the heartbeats are
    Phi,
}

impl DetectorFlags {
    pub fn checked(&self) -> Result<DetectorKind> {
        ensure!((1.0..=100.0).contains(&self.phi), "--phi {} is out of range: use 1 to 100", self.phi);
        Ok(match self.detector {
            DetectorName::Timeout => DetectorKind::Timeout,
            DetectorName::Phi => DetectorKind::at_phi(self.phi),
        })
    }
}

/// The flags of an algorithm whose timeout needs no random part.
#[derive(Debug, clap::Args)]
pub struct FixedTimeoutFlags {
    /// How long a leader may be silent; heartbeats come three times as often
    #[arg(long, value_name = "MS", default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..))]
    timeout_ms: u32,
    #[command(flatten)]
    detector: DetectorFlags,
}

impl FixedTimeoutFlags {
    pub fn detector(&self) -> Result<Detector> {
        let timeout = Duration::from_millis(self.timeout_ms.into());
        Ok(Detector::new(self.detector.checked()?, timeout, HEARTBEATS_PER_TIMEOUT))
    }
}

/// The rule that decides when a leader has been silent for too long.
#[derive(Clone, Copy, Debug)]
pub enum DetectorKind {
    Timeout,
    /// The timeout is this many standard deviations above the mean gap between heartbeats.
    Accrual {
        deviations: f64,
    },
}

impl DetectorKind {
    pub fn at_phi(threshold: f64) -> Self {
        // The normal distribution's tail, by a logistic approximation.
        let phi = |y: f64| (1.0 + (y * (1.5976 + 0.070566 * y * y)).exp()).log10();
        let (mut low, mut high) = (0.0, 20.0);
        for _ in 0..30 {
            let middle = (low + high) / 2.0;
            *(if phi(middle) < threshold { &mut low } else { &mut high }) = middle;
        }
        Self::Accrual { deviations: high }
    }
}

pub struct Detector {
    kind: DetectorKind,
    heartbeat_interval: Duration,
    timeout: Duration,
    /// The leader that was last heard, and when.
    last: Option<(NodeId, Duration)>,
    /// The gaps between heartbeats in seconds, oldest first.
    gaps: VecDeque<f64>,
}

impl Detector {
    /// Makes a detector for a leader that sends `heartbeats` heartbeats in each `timeout`.
    pub fn new(kind: DetectorKind, timeout: Duration, heartbeats: u32) -> Self {
        let heartbeat_interval = timeout / heartbeats;
        Self { kind, heartbeat_interval, timeout, last: None, gaps: VecDeque::new() }
    }

    /// How often a leader must send a heartbeat.
    pub fn heartbeat_interval(&self) -> Duration {
        self.heartbeat_interval
    }

    /// How long a leader may be silent.
    pub fn timeout(&self) -> Duration {
        self.timeout
    }

    pub fn trusts(&self, now: Duration) -> bool {
        self.last.is_some_and(|(_, heard)| now < heard + self.timeout)
    }

    pub fn hear(&mut self, leader: NodeId, now: Duration) {
        let last = self.last.replace((leader, now)).filter(|&(last, _)| last == leader);
        let (DetectorKind::Accrual { deviations }, Some((_, heard))) = (self.kind, last) else { return };
        // A short gap is other traffic, which may stop at any time. A very long one was an outage, not a late heartbeat.
        let gap = (now - heard).clamp(self.heartbeat_interval(), self.timeout * 2);
        if self.gaps.len() == GAPS_MAX {
            self.gaps.pop_front();
        }
        self.gaps.push_back(gap.as_secs_f64());
        if self.gaps.len() >= GAPS_MIN {
            let count = self.gaps.len() as f64;
            let mean = self.gaps.iter().sum::<f64>() / count;
            let variance = self.gaps.iter().map(|gap| (gap - mean).powi(2)).sum::<f64>() / count;
            // On a perfect network the slightest delay would otherwise raise suspicion.
            let deviation = variance.sqrt().max(self.heartbeat_interval().as_secs_f64() / 4.0);
            self.timeout = Duration::from_secs_f64(mean + deviations * deviation);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The timeout, in milliseconds, after heartbeats at these gaps.
    fn timeout_after(kind: DetectorKind, gaps: &[u64]) -> u128 {
        let (mut detector, mut now) = (Detector::new(kind, Duration::from_millis(150), 3), Duration::ZERO);
        for &gap in gaps {
            now += Duration::from_millis(gap);
            detector.hear(NodeId(1), now);
        }
        detector.timeout().as_millis()
    }

    #[test]
    fn a_threshold_is_the_matching_quantile_of_the_normal_distribution() {
        for (phi, quantile) in [(1.0, 1.2816), (2.0, 2.3263), (3.0, 3.0902)] {
            let DetectorKind::Accrual { deviations } = DetectorKind::at_phi(phi) else { panic!() };
            assert!((deviations - quantile).abs() < 0.06, "{deviations} at {phi}");
        }
    }

    #[test]
    fn phi_is_quicker_than_the_timeout_on_a_steady_network_and_slower_on_a_lossy_one() {
        let (steady, lossy) = ([50; 100], [50, 50, 100, 50, 150].repeat(20));
        assert_eq!([&steady[..], &lossy].map(|gaps| timeout_after(DetectorKind::Timeout, gaps)), [150, 150]);
        assert!((100..150).contains(&timeout_after(DetectorKind::at_phi(8.0), &steady)));
        assert!(timeout_after(DetectorKind::at_phi(8.0), &lossy) > 250);
        assert_eq!(timeout_after(DetectorKind::at_phi(8.0), &steady[..GAPS_MIN]), 150);
    }

    #[test]
    fn neither_a_burst_of_traffic_nor_an_outage_misleads_phi() {
        let phi = DetectorKind::at_phi(8.0);
        assert_eq!(timeout_after(phi, &[1; 100]), timeout_after(phi, &[50; 100]));
        assert!(timeout_after(phi, &[&[50; 100][..], &[60_000]].concat()) < 200);
    }
}
