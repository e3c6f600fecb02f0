//! Changes some parts of a text, and keeps the rest byte for byte.

use std::ops::Range;

/// Replaces some spans of `text`. The spans must be in order and must not overlap.
pub fn spliced(text: &str, changes: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (span, new) in changes {
        result.extend([&text[done..span.start], &new]);
        done = span.end;
    }
    result + &text[done..]
}
