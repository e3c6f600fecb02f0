//! The liveness properties, which also depend on the faults that were in force.

pub mod converges_within;
pub mod election_needs_quorum;
pub mod elects_within;
mod leader_links;
pub mod no_unplanned_exits;
pub mod recovers;
pub mod stable_leader;
pub mod stops_within;
pub mod writes_resume_within;
