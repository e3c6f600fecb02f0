//! The amounts in a plan: durations that may count failovers, steps of a clock, and rates.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::model::duration;

/// The most by which one round may step a clock, in all. It stays after 1970, and far from overflow in 2262.
const FURTHEST_YEARS: u64 = 50;
const YEAR_SECONDS: u64 = 31_557_600;

const RATES: RangeInclusive<f64> = 0.001..=1000.0;

/// Reads `500ms` or `1.5 failovers`.
pub fn span(text: &str, failover: Duration) -> Result<Duration, String> {
    let Some(count) = text.strip_suffix("failovers").or(text.strip_suffix("failover")) else {
        return duration::parse(text).map_err(|why| format!("{why}, or count failovers: `2 failovers`"));
    };
    let count = count.trim().parse().ok().filter(|count| (0.0..=10_000.0).contains(count));
    Ok(failover
        .mul_f64(count.ok_or("count from 0 to 10000 failovers, as in `0.5 failovers` or `2 failovers`")?))
}

/// Reads `-30s`, `+2years` or `100 failovers`, in nanoseconds. `so_far` adds up the steps of a round.
pub fn step(text: &str, failover: Duration, so_far: &mut Duration) -> Result<i64, String> {
    let length = text.trim().trim_start_matches(['-', '+']).trim();
    let length = match humantime::parse_duration(length) {
        // `1M` is a month, which is seldom what is meant.
        Ok(long) if !length.ends_with('M') => long,
        Err(humantime::DurationError::NumberOverflow) => Duration::MAX,
        _ => span(length, failover)?,
    };
    *so_far = so_far.saturating_add(length);
    if length.is_zero() {
        return Err("a step of zero changes nothing; write one like `-30s`".to_owned());
    }
    if so_far.as_secs() > FURTHEST_YEARS * YEAR_SECONDS {
        return Err(format!(
            "the steps of one round add up to no more than {FURTHEST_YEARS} years: from \
             `-{FURTHEST_YEARS}years` to `{FURTHEST_YEARS}years`"
        ));
    }
    Ok(length.as_nanos() as i64 * if text.trim().starts_with('-') { -1 } else { 1 })
}

pub fn rate(rate: f64) -> Result<f64, String> {
    let refusal = || {
        format!(
            "a clock's rate is from {} to {}, where 1 is true time; {rate} is not",
            RATES.start(),
            RATES.end()
        )
    };
    RATES.contains(&rate).then_some(rate).ok_or_else(refusal)
}

/// Reads the time between two jumps of a strobe, in nanoseconds.
pub fn strobe_period(text: &str, failover: Duration) -> Result<i64, String> {
    let period = Some(span(text, failover)?).filter(|period| *period >= Duration::from_millis(1));
    Ok(period.ok_or("a strobe jumps at most once a millisecond; write `1ms` or more")?.as_nanos() as i64)
}
