//! Verdicts as people and programs read them.

mod chart;
mod digest;
mod documents;
pub mod edn;
pub mod hunt;
mod json;
pub mod measurement;
mod notes;
mod sources;
mod story;
mod summary;
mod timeline;
mod words;

pub use digest::Digest;
pub use documents::{Listed, index, junit, markdown, measurement_page, overview, page};
pub use json::json;
pub use sources::last_log_lines;
pub use summary::summary;
