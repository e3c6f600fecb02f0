//! The checks of the nodes' work.

mod jobs;
pub mod no_overlapping_work;
pub mod work_runs_once;

pub use jobs::{Fate, Job, Jobs, UNBUFFER};
