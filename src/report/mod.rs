//! Verdicts as people and programs read them.

mod json;
mod notes;
mod summary;
mod timeline;

pub use json::json;
pub use summary::summary;
