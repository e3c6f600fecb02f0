//! A cache of compiled regular expressions.

use std::cell::RefCell;
use std::collections::HashMap;

use regex::Regex;

use crate::model::text;

/// A workload has a few patterns, unless it builds them from replies.
const MAX_CACHED: usize = 256;

/// Uses a regular expression, which is compiled only the first time.
pub fn with_pattern<T>(pattern: &str, work: impl FnOnce(&Regex) -> T) -> Result<T, String> {
    thread_local!(static PATTERNS: RefCell<HashMap<String, Regex>> = RefCell::default());
    PATTERNS.with_borrow_mut(|patterns| {
        if !patterns.contains_key(pattern) {
            if patterns.len() == MAX_CACHED {
                patterns.clear();
            }
            patterns.insert(pattern.to_owned(), text::compile_regex(pattern)?);
        }
        Ok(work(&patterns[pattern]))
    })
}
