//! Tests that run the real program on real clusters.

mod authoring;
mod bad_input;
mod browser;
mod clocks;
mod conformance;
mod disks;
mod docker;
mod harness;
mod hunt;
mod lease;
mod life_cycle;
mod liveness;
mod machine;
mod main_job;
mod nemesis;
mod network;
mod page;
mod sandbox;
mod shards;
mod specimens;
mod systems;
mod transports;
