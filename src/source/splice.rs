//! Changes some parts of a text, and keeps the rest byte for byte.

use std::ops::Range;

/// `text` with a new text at each of some places, which are in order and do not overlap.
pub fn spliced(text: &str, changes: impl IntoIterator<Item = (Range<usize>, String)>) -> String {
    let (mut result, mut done) = (String::new(), 0);
    for (place, new) in changes {
        result.extend([&text[done..place.start], &new]);
        done = place.end;
    }
    result + &text[done..]
}
