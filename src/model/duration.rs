//! Durations as people write and read them.

use std::time::Duration;

/// The longest duration that a file or a flag may give. It also catches `1M`, which is a month.
const LONGEST: Duration = Duration::from_secs(7 * 24 * 3600);

/// Reads a duration such as `500ms`, `1.5s` or `2m 30s`. The error says how to write one.
pub fn parse(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    if text.parse::<f64>().is_ok_and(f64::is_finite) {
        return Err(format!("`{text}` has no unit; write `{text}s` or `{text}ms`"));
    }
    if text.contains(',') {
        return Err(format!("`{text}` has a comma; write a decimal point, as in `1.5s`"));
    }
    match humantime::parse_duration(text) {
        Ok(duration) if duration <= LONGEST => Ok(duration),
        Ok(_) => Err(format!("`{text}` is longer than the limit of 7 days (`m` is minutes, `M` is months)")),
        Err(_) => Err(format!("`{text}` is not a duration; write one like `500ms`, `1.5s` or `2m`")),
    }
}

/// Writes a duration without loss, in a form that [`parse`] reads.
pub fn exact(duration: Duration) -> String {
    humantime::format_duration(duration).to_string()
}

/// Writes a duration for a reader: `83 ms`, `13.96 s`.
pub fn rounded(duration: Duration) -> String {
    match duration.as_secs_f64() {
        seconds if seconds >= 0.9995 => format!("{seconds:.2} s"),
        seconds if seconds >= 0.01 => format!("{:.0} ms", seconds * 1e3),
        seconds => format!("{:.1} ms", seconds * 1e3),
    }
}

/// Like [`rounded`], for a duration in nanoseconds.
pub fn format_length(nanoseconds: u64) -> String {
    rounded(Duration::from_nanos(nanoseconds))
}

/// Writes a moment of a history for a reader: `4.107 s`.
pub fn format_moment(nanoseconds: u64) -> String {
    format!("{:.3} s", nanoseconds as f64 / 1e9)
}

pub fn nanoseconds(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// How long a cluster gets to start, unless its workload sets `ready_within`.
pub fn default_ready_within(failover: Duration) -> Duration {
    failover.saturating_mul(10).max(Duration::from_secs(20))
}
