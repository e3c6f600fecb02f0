//! A run's speed: how many times faster than real time its cluster's clocks go.

use std::time::Duration;

/// The longest that TCP, which stays on real time, holds up a connection after a lost first packet.
pub const TCP_RETRY: Duration = Duration::from_secs(1);

/// Reads the value of `--speed`.
pub fn parse(text: &str) -> Result<f64, String> {
    text.parse()
        .ok()
        .filter(|speed| (1.0..=100.0).contains(speed))
        .ok_or("a speed is a number from 1 to 100".to_owned())
}

/// How much longer, in the cluster's time, a recovery may take for no other reason than the speed.
pub fn allowance(speed: f64) -> Duration {
    TCP_RETRY.mul_f64((speed - 1.0).clamp(0.0, 1000.0))
}
