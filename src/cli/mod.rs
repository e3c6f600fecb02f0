//! The command line: a file per command, arguments in, exit code out.

mod check;
mod clean;
mod doctor;
mod exit;
mod export;
mod help;
mod hunt;
mod init;
mod jobs;
mod list;
mod measure;
mod output;
mod replay;
mod report;
mod run;
mod saved_run;
mod shrink;
mod test_options;
#[cfg(test)]
mod tests;
mod try_workload;
mod typed;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use tracing_subscriber::EnvFilter;

use crate::agent::clock;
use crate::runtime::{docker, sandbox};
use crate::source::ConfigError;
use crate::specimen::{self, Specimen};
use crate::{controller, journal, launcher};
use exit::{Exit, Failure};
use typed::typed;

/// The limit on open files that every process of ours asks for. Nodes inherit it, and some programs are slow to
/// start under a far higher one.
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
    /// Start a cluster, disturb it, heal it, and check what happened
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
    /// Remove from Docker what is dethrone's and not in use
    Clean,
    /// Print the script that completes dethrone's commands and flags in a shell
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
    /// Write a manual page for each command
    Manual {
        /// Where to write them; it is made if need be
        dir: PathBuf,
    },
    /// Run one node of a built-in election algorithm
    #[command(subcommand, hide = true)]
    Specimen(Specimen),
}

impl Cli {
    fn with_examples() -> clap::Command {
        help::add_examples(Self::command())
    }

    /// Reads the command line. Ends the program if that is wrong, or asks for help.
    fn read() -> Self {
        Self::from_arg_matches(&Self::with_examples().get_matches()).unwrap_or_else(|error| error.exit())
    }
}

/// The whole `dethrone` program. It is not part of the library's interface.
pub fn main() -> ExitCode {
    journal::allow_open_files(OPEN_FILES);
    let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| EnvFilter::new("warn"));
    let logger = tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr);
    logger.with_ansi(console::colors_enabled_stderr()).init();
    let exit = dispatch().unwrap_or_else(|failure| {
        output::remark(&format!("error: {}", failure.message));
        failure.exit
    });
    ExitCode::from(exit as u8)
}

fn dispatch() -> Result<Exit, Failure> {
    // The processes that a run is made of come first. They are no part of the command line.
    match std::env::args_os().nth(1).as_deref().and_then(|word| word.to_str()) {
        Some(controller::SANDBOX_COMMAND) => controller::sandbox_main()?,
        Some(sandbox::NODE_COMMAND) => sandbox::node_main()?,
        Some(sandbox::SHELL_COMMAND) => sandbox::shell_main()?,
        Some(launcher::SUPERVISOR_COMMAND) => launcher::supervisor_main()?,
        Some(docker::CONTROLLER_COMMAND) => controller::docker_main()?,
        Some(docker::NODE_COMMAND) => docker::node_main()?,
        Some(clock::READER_COMMAND) => clock::reader_main()?,
        _ => match Cli::read().command {
            Command::Run(arguments) => return run::main(arguments),
            Command::Hunt(arguments) => return hunt::main(arguments),
            Command::Replay(arguments) => return replay::main(arguments),
            Command::Shrink(arguments) => return shrink::main(arguments),
            Command::Measure(arguments) => return measure::main(arguments),
            Command::Try(arguments) => return try_workload::main(arguments),
            Command::Init(arguments) => return init::main(arguments),
            Command::Check(arguments) => return check::main(arguments),
            Command::Export(arguments) => return export::main(arguments),
            Command::Report(arguments) => return report::main(arguments),
            Command::List => return list::main(),
            Command::Doctor => return doctor::main(),
            Command::Clean => return clean::main(),
            Command::Completions { shell } => help::print_completions(Cli::with_examples(), shell)?,
            Command::Manual { dir } => help::write_manual(Cli::with_examples(), &dir)?,
            Command::Specimen(which) => specimen::run(which)?,
        },
    }
    Ok(Exit::Passed)
}

impl From<ConfigError> for Failure {
    fn from(error: ConfigError) -> Self {
        Self::bad_input(error)
    }
}
