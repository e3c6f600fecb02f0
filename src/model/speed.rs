//! A run's speed: how many times faster than real time its cluster's clocks go.

use std::time::Duration;

/// The longest delay that a lost SYN adds to a TCP connection. TCP stays on real time at any speed.
pub const TCP_RETRY: Duration = Duration::from_secs(1);

/// Reads the value of `--speed`.
pub fn parse(text: &str) -> Result<f64, String> {
    let speed = text.parse().ok().filter(|speed| (1.0..=100.0).contains(speed));
    speed.ok_or("a speed is a number from 1 to 100".to_owned())
}

/// The extra time, on the cluster's clocks, that a recovery may take because TCP's retries are not sped up.
pub fn allowance(speed: f64) -> Duration {
    TCP_RETRY.mul_f64((speed - 1.0).clamp(0.0, 1000.0))
}
