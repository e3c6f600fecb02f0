//! Seeded histories of one correct register under busy clients, as `history.edn`.

use std::fmt::Write;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

#[derive(Clone, Copy)]
pub struct Parameters {
    pub operations: usize,
    pub clients: usize,
    /// How many distinct values are written, or `None` if no value is written twice.
    pub values: Option<u64>,
    /// The share of unknown outcomes. Half of those take effect.
    pub unknown: f64,
    /// How many reads in the second half return what had been overwritten before they began.
    pub stale_reads: usize,
    /// Whether stale reads return 0, which no indeterminate operation then writes. Otherwise an indeterminate write
    /// usually explains them.
    pub is_plainly_stale: bool,
    pub seed: u64,
}

/// Reads, writes and cas operations in equal parts. Each client begins one as soon as its last has ended.
pub fn history(parameters: Parameters) -> String {
    let mut random = ChaCha8Rng::seed_from_u64(parameters.seed);
    let (mut clocks, mut processes) = (vec![0u64; parameters.clients], Vec::from_iter(0..parameters.clients));
    let mut timed = Vec::new();
    for number in 0..parameters.operations {
        let client = number % parameters.clients;
        let mut tick = || {
            clocks[client] += random.random_range(1..1_000_000);
            clocks[client]
        };
        let ([invoked, effect, completed], is_unknown) =
            ([tick(), tick(), tick()], random.random_bool(parameters.unknown));
        timed.push((effect, invoked, completed, processes[client], is_unknown));
        processes[client] += if is_unknown { parameters.clients } else { 0 };
    }
    timed.sort_unstable();

    let shown = |value: Option<u64>| value.map_or("nil".to_owned(), |value| value.to_string());
    let mut stale_from = Vec::from_iter(
        (0..parameters.stale_reads).map(|_| random.random_range(timed.len() / 2..timed.len() * 9 / 10)),
    );
    stale_from.sort_unstable_by_key(|from| std::cmp::Reverse(*from));
    // Each value that the register has held, and since when.
    let (mut held, mut events) = (vec![(0, None)], Vec::new());
    for (number, (effect, invoked, completed, process, is_unknown)) in timed.into_iter().enumerate() {
        let now = held[held.len() - 1].1;
        let new = parameters.values.map_or(number as u64, |values| {
            random.random_range(u64::from(is_unknown && parameters.is_plainly_stale)..values)
        });
        let expected = match parameters.values {
            Some(values) => Some(random.random_range(0..values)),
            None => held[held.len().saturating_sub(random.random_range(1..=2))].1,
        };
        let (f, asked, fits) = match random.random_range(0..3) {
            0 => ("read", shown(None), true),
            1 => ("write", new.to_string(), true),
            _ => ("cas", format!("[{} {new}]", shown(expected)), expected == now),
        };
        let mut answered = if f == "read" { shown(now) } else { asked.clone() };
        if f == "read" && !is_unknown && stale_from.last().is_some_and(|from| number >= *from) {
            // A stale value is one that the register has not held since the read began.
            let recent = &held[held.partition_point(|(since, _)| *since < invoked).saturating_sub(1)..];
            let mut older = held
                .iter()
                .rev()
                .map(|(_, value)| *value)
                .filter(|value| value.is_some_and(|value| value == 0 || !parameters.is_plainly_stale));
            if let Some(value) = older.find(|value| recent.iter().all(|(_, recent)| recent != value)) {
                answered = shown(value);
                stale_from.pop();
            }
        }
        if f != "read" && fits && (!is_unknown || random.random_bool(0.5)) {
            held.push((effect, Some(new)));
        }
        let outcome = if is_unknown {
            "info"
        } else if fits {
            "ok"
        } else {
            "fail"
        };
        events.extend([(invoked, "invoke", process, f, asked), (completed, outcome, process, f, answered)]);
    }
    events.sort_unstable_by_key(|(time, phase, ..)| (*time, *phase != "invoke"));
    let mut text = String::new();
    for (index, (time, phase, process, f, value)) in events.into_iter().enumerate() {
        _ = writeln!(
            text,
            "{{:index {index}, :time {time}, :type :{phase}, :process {process}, :f :{f}, :value {value}}}"
        );
    }
    text
}
