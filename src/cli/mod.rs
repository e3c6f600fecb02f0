//! The command line: a file per command, arguments in, exit code out.

mod check;
mod exit;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

use crate::specimen::{self, Specimen};
use exit::{Exit, Failure};

/// A fault-injection tester for leader election.
#[derive(Debug, Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Check saved histories
    Check(check::Arguments),
    /// Run one node of a built-in election algorithm
    #[command(subcommand, hide = true)]
    Specimen(Specimen),
}

/// The whole `dethrone` program. It is not part of the library's interface.
pub fn main() -> ExitCode {
    let outcome = match Cli::parse().command {
        Command::Check(arguments) => check::main(arguments),
        Command::Specimen(which) => specimen::run(which).map(|()| Exit::Passed).map_err(Failure::from),
    };
    let exit = outcome.unwrap_or_else(|failure| {
        eprintln!("error: {}", failure.message);
        failure.exit
    });
    ExitCode::from(exit as u8)
}
