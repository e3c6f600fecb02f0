//! Reads and checks the histories of leader elections.

mod check;
mod cli;
mod history;
mod model;
mod report;
mod specimen;

#[doc(hidden)]
pub use cli::main;
