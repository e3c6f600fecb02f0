//! Verdicts as people and programs read them.

mod chart;
mod digest;
mod documents;
pub mod hunt;
mod json;
mod notes;
mod sources;
mod story;
mod summary;
mod timeline;
mod words;

pub use digest::Digest;
pub use documents::{Listed, index, junit, markdown, overview, page};
pub use json::json;
pub use summary::summary;
