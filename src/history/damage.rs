//! The error that every reader of a history gives.

/// What is wrong with a line, and what to do about it.
pub struct Damage {
    pub line: usize,
    pub message: String,
}
