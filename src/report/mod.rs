//! Reports of a checked history, for people and for programs.

mod advice;
mod anomaly;
mod chart;
mod digest;
mod documents;
pub mod edn;
mod json;
mod notes;
pub mod sentences;
mod sources;
mod story;
pub mod summary;
mod timeline;

pub use anomaly::scope_of_pass;
pub use digest::{Digest, Entry, Expectation};
pub use documents::{IndexRow, index, junit, link, markdown, overview, page, render};
pub use json::json;
pub use sources::{any_log_line, last_log_lines};
pub use summary::summary;
