//! The filters that templates and expressions have besides MiniJinja's own.

use std::cell::RefCell;
use std::collections::HashMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use minijinja::{Environment, Error, ErrorKind, Value};
use regex::Regex;

use crate::model::{slot, text};

/// A workload has a few patterns, unless it builds them from replies.
const MOST_PATTERNS_KEPT: usize = 256;

pub fn add_to(environment: &mut Environment) {
    environment.add_filter("b64encode", |text: String| BASE64_STANDARD.encode(text));
    environment.add_filter("b64decode", |text: String| {
        let decoded = BASE64_STANDARD.decode(&text).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        decoded.ok_or_else(|| refusal("b64decode needs text in base64".to_owned()))
    });
    environment.add_filter("from_hex", |digits: &str| {
        u64::from_str_radix(digits.trim_start_matches("0x"), 16)
            .map_err(|_| refusal(format!("from_hex needs a number in hexadecimal, not `{digits}`")))
    });
    environment.add_filter("find", find);
    environment.add_filter("slot", |key: &str| slot::of(key.as_bytes()));
    environment.add_test("within", is_within);
}

fn refusal(why: String) -> Error {
    Error::new(ErrorKind::InvalidOperation, why)
}

/// Uses a regular expression, which is compiled only the first time.
pub fn with_pattern<T>(pattern: &str, work: impl FnOnce(&Regex) -> T) -> Result<T, String> {
    thread_local!(static PATTERNS: RefCell<HashMap<String, Regex>> = RefCell::default());
    PATTERNS.with_borrow_mut(|patterns| {
        if !patterns.contains_key(pattern) {
            if patterns.len() == MOST_PATTERNS_KEPT {
                patterns.clear();
            }
            patterns.insert(pattern.to_owned(), text::pattern(pattern)?);
        }
        Ok(work(&patterns[pattern]))
    })
}

/// What the first group of a regular expression finds, or the whole if it has none. Undefined if it finds nothing.
fn find(text: &str, pattern: &str) -> Result<Value, Error> {
    let found = with_pattern(pattern, |pattern| {
        pattern.captures(text).and_then(|found| found.get(found.len().min(2) - 1))
    });
    Ok(found.map_err(refusal)?.map_or(Value::UNDEFINED, |found| found.as_str().into()))
}

/// Whether a number is in a list such as `0-5460 7000`. A word of any other form holds no number.
fn is_within(number: u64, ranges: &str) -> bool {
    ranges.split([' ', ',']).any(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        first
            .parse()
            .ok()
            .zip(last.parse().ok())
            .is_some_and(|(first, last)| (first..=last).contains(&number))
    })
}
