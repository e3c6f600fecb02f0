//! The safety properties, which are judged from the clients' operations alone.

pub mod epochs_never_regress;
pub mod no_lost_writes;
pub mod no_stale_writes;
pub mod one_leader_at_a_time;
pub mod one_leader_per_epoch;
mod regression;
mod unobserved;
