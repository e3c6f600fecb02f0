//! Reads and checks the histories of leader elections.
//!
//! ```
//! use dethrone::{History, Property, Verdict};
//!
//! // A planted bug let a deposed leader go on leading beside its successor.
//! let history = History::open("tests/formats/1")?;
//! let findings = dethrone::check(&history, &[]);
//! assert_eq!(findings.verdict_of(Property::OneLeaderAtATime), Verdict::Violated);
//!
//! // The overlap was over within five seconds.
//! let findings = dethrone::check(&history, &["one-leader-at-a-time=5s".parse()?]);
//! assert_eq!(findings.verdict_of(Property::OneLeaderAtATime), Verdict::Passed);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod agent;
mod check;
mod cli;
mod client;
mod controller;
mod fault;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod fuzz;
mod history;
mod hunt;
mod journal;
mod launcher;
mod measure;
mod model;
mod nemesis;
mod network;
mod observer;
mod plan;
mod report;
mod runtime;
mod source;
mod specimen;
mod transport;
mod workload;

pub use check::{Findings, Verdict, check};
#[doc(hidden)]
pub use cli::main;
pub use history::{History, ReadError};
pub use model::{Promise, Property};
