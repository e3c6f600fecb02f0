//! The command line: a file for each command, which takes its arguments and returns an exit code.

mod check;
mod clean;
mod command_line;
mod doctor;
mod exit;
mod export;
mod help;
mod hunt;
mod init;
mod list;
mod measure;
mod options;
mod output;
mod replay;
mod report;
mod run;
mod serve;
mod shrink;
#[cfg(test)]
mod tests;
mod try_workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::agent::clock;
use crate::runtime::{docker, sandbox};
use crate::specimen::{self, Specimen};
use crate::{controller, launcher};
use exit::{Exit, Failure};

/// The limit on open files that every dethrone process asks for. Nodes inherit it, and some programs are slow to
/// start under a much higher one.
const OPEN_FILES: u64 = 1 << 16;

/// A fault-injection tester for leader election.
#[derive(Debug, Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Start a cluster, inject faults, heal it, and check what happened
    Run(run::Arguments),
    /// Search for a violation in many short runs, and shrink the plan that shows it
    Hunt(hunt::Arguments),
    /// Play a saved run's plan again; the timing, and so the outcome, may differ
    Replay(replay::Arguments),
    /// Find a smaller plan that still shows a saved run's violation
    Shrink(shrink::Arguments),
    /// Fail the leader again and again, and report how long a failover takes and what it costs
    Measure(measure::Arguments),
    /// Start a cluster with no faults, and show each reply beside what was read from it
    Try(try_workload::Arguments),
    /// Keep a cluster up for a client that sends steps as JSON lines, and end with a verdict
    Serve(serve::Arguments),
    /// Write a commented workload to start from
    Init(init::Arguments),
    /// Check saved histories, ours or Jepsen's
    Check(check::Arguments),
    /// Write a run's operations as history.edn and a file for each key, for Jepsen's tools
    Export(export::Arguments),
    /// Write the reports of runs again, and an index of several
    Report(report::Arguments),
    /// Show the built-in workloads, plans and properties
    List,
    /// Find out what works on this machine
    Doctor,
    /// Remove dethrone's unused containers, volumes and images from Docker
    Clean,
    /// Print the script that completes dethrone's commands and flags in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    Manual {
        /// Where to write them; it is created if it is missing
        dir: PathBuf,
    },
    /// Run one node of a built-in election algorithm
    #[command(subcommand, hide = true)]
    Specimen(Specimen),
}

fn command() -> clap::Command {
    help::add_examples(Cli::command())
}

/// Parses the command line. Exits if that is invalid or asks for help.
fn parse() -> Cli {
    Cli::from_arg_matches(&command().get_matches()).unwrap_or_else(|error| error.exit())
}

/// The whole `dethrone` program. It is not part of the library's interface.
pub fn main() -> ExitCode {
    crate::transport::allow_open_files(OPEN_FILES);
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    logger.with_ansi(console::colors_enabled_stderr()).init();
    let exit = dispatch().unwrap_or_else(|failure| {
        output::print_stderr(format!("error: {}", failure.message));
        failure.exit
    });
    ExitCode::from(exit as u8)
}

fn dispatch() -> Result<Exit, Failure> {
    // The hidden commands that start a run's internal processes bypass the argument parser.
    match std::env::args_os().nth(1).as_deref().and_then(|word| word.to_str()) {
        Some(controller::SANDBOX_COMMAND) => controller::sandbox_main()?,
        Some(sandbox::NODE_COMMAND) => sandbox::node_main()?,
        Some(sandbox::SHELL_COMMAND) => sandbox::shell_main()?,
        Some(launcher::SUPERVISOR_COMMAND) => launcher::supervisor_main()?,
        Some(docker::CONTROLLER_COMMAND) => controller::docker_main()?,
        Some(docker::NODE_COMMAND) => docker::node_main()?,
        Some(clock::READER_COMMAND) => clock::reader_main()?,
        _ => match parse().command {
            Command::Run(arguments) => return run::main(arguments),
            Command::Hunt(arguments) => return hunt::main(arguments),
            Command::Replay(arguments) => return replay::main(arguments),
            Command::Shrink(arguments) => return shrink::main(arguments),
            Command::Measure(arguments) => return measure::main(arguments),
            Command::Try(arguments) => return try_workload::main(arguments),
            Command::Serve(arguments) => return serve::main(arguments),
            Command::Init(arguments) => init::main(arguments)?,
            Command::Check(arguments) => return check::main(arguments),
            Command::Export(arguments) => export::main(arguments)?,
            Command::Report(arguments) => return report::main(arguments),
            Command::List => list::main()?,
            Command::Doctor => return doctor::main(),
            Command::Clean => clean::main()?,
            Command::Completions { shell } => help::print_completions(command(), shell)?,
            Command::Manual { dir } => help::write_manual(command(), &dir)?,
            Command::Specimen(which) => specimen::run(which)?,
        },
    }
    Ok(Exit::Passed)
}
