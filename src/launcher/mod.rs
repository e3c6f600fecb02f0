//! The launcher: starts a controller, saves what it reports, and shows the progress of the run.

mod checkers;
mod docker_supervisor;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod hold;
mod machine;
mod progress;
mod redact;
pub mod reports;
mod run;
mod run_dir;
mod runtime;
pub mod scratch;
mod serve;
mod test_config;
mod throttle;
mod try_output;
mod worker;
mod worker_pool;

use std::io::IsTerminal;

use anyhow::{Result, anyhow};
use futures_util::{Stream, StreamExt, stream};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};

use crate::controller::{Instruction, RunSpec};
use crate::journal::Message;
use crate::runtime::sandbox;
use crate::transport::Shortage;
use crate::workload::Secrets;
use hold::Hold;
use runtime::Controller;

pub use docker_supervisor::{SUPERVISOR_COMMAND, main as supervisor_main};
pub use progress::ProgressDisplay;
pub use run::Run;
pub use run_dir::{RunDir, link_latest};
pub use runtime::Runtime;
pub use serve::serve;
pub use test_config::{TestConfig, TestOptions, kernel};
pub use try_output::TryOutput;
pub use worker::{FinishedRun, Interlude};
pub use worker_pool::{WorkerPool, repeat};

/// How a run ended, apart from its verdict.
#[derive(Debug)]
pub struct RunOutcome {
    /// Why the run could not continue.
    pub failure: Option<String>,
    pub interrupted: bool,
}

/// Executes a run to its end, and records it in `dir` if there is one.
///
/// It shows the run's progress, or its requests and replies if there is an `output`. The first interruption asks the
/// controller to heal and stop, and the second ends it at once.
pub fn launch(
    runtime: Runtime,
    spec: &RunSpec,
    dir: Option<&mut RunDir>,
    output: Option<&mut TryOutput>,
) -> RunOutcome {
    let mut interrupted = false;
    let failure =
        execute(runtime, spec, dir, async |controller| follow(controller, output, &mut interrupted).await);
    RunOutcome { failure, interrupted }
}

/// Starts a controller, lets `follow` talk to it, and closes it. Returns why the run could not continue, if it could not.
fn execute(
    runtime: Runtime,
    spec: &RunSpec,
    mut dir: Option<&mut RunDir>,
    follow: impl AsyncFnOnce(&mut Controller<'_>) -> Result<Option<String>>,
) -> Option<String> {
    let run = async {
        let mut controller = Controller::start(runtime, spec, dir.as_deref_mut()).await?;
        let result = follow(&mut controller).await;
        controller.close().await;
        if let Some(dir) = dir.filter(|_| !spec.checkers.is_empty()) {
            let (secrets, mut interruptions) = (Secrets::of(&spec.workload, &spec.choices), interruptions()?);
            tokio::select! {
                checked = checkers::run(&spec.checkers, &secrets, dir) => checked?,
                _ = interruptions.next() => {}
            }
        }
        result
    };
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
    match executor.map_err(Into::into).and_then(|executor| executor.block_on(run)) {
        Ok(Some(failure)) if sandbox::is_refusal(&failure) => Some(explain_shortage(failure)),
        Ok(failure) => failure,
        Err(error) => Some(explain_shortage(format!("{error:#}"))),
    }
}

/// If the harness failed for lack of a resource, replaces the failure's advice with the remedy for that.
fn explain_shortage(failure: String) -> String {
    let cause = failure.lines().next().unwrap_or_default();
    Shortage::named_in(cause).map(|shortage| shortage.explain(cause)).unwrap_or(failure)
}

/// The signals that interrupt a run: SIGINT, SIGTERM and, on a terminal, SIGHUP. Under `nohup` there is no terminal.
fn interruptions() -> Result<impl Stream<Item = SignalKind> + Unpin> {
    let hangup = std::io::stderr().is_terminal().then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let watch = |kind| {
        let mut signal = signal(kind)?;
        anyhow::Ok(stream::poll_fn(move |context| signal.poll_recv(context)).map(move |()| kind))
    };
    Ok(stream::select_all(kinds.map(watch).collect::<Result<Vec<_>>>()?))
}

/// From now on, an interruption calls `react` instead of ending the program.
fn on_interruption(mut react: impl FnMut() + Send + 'static) -> Result<()> {
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut interruptions = executor.block_on(async { interruptions() })?;
    let watcher = std::thread::Builder::new().spawn(move || {
        while executor.block_on(interruptions.next()).is_some() {
            react();
        }
    });
    watcher.map(drop).map_err(|error| anyhow!(explain_shortage(format!("cannot start a thread: {error}"))))
}

/// Returns the failure that the controller reports at the end, if any.
async fn follow(
    controller: &mut Controller<'_>,
    mut output: Option<&mut TryOutput>,
    interrupted: &mut bool,
) -> Result<Option<String>> {
    let mut interruptions = interruptions()?;
    controller.send_spec().await?;
    let mut display = if controller.dir.is_some() { ProgressDisplay::new() } else { ProgressDisplay::Hidden };
    let mut shell: Option<Child> = None;
    let mut hold = Hold::new();
    loop {
        let message = tokio::select! {
            message = controller.receive() => message?,
            Some(_) = async { Some(shell.as_mut()?.wait().await) } => {
                shell = None;
                controller.instruct(Instruction::Stop).await;
                continue;
            }
            Some(kind) = interruptions.next() => {
                // While a shell is open, Ctrl-C is meant for the command that runs in it.
                if shell.is_some() && kind == SignalKind::interrupt() {
                    continue;
                }
                if std::mem::take(&mut hold.is_holding) {
                    controller.instruct(Instruction::Stop).await;
                    continue;
                }
                if std::mem::replace(interrupted, true) {
                    return Ok(None);
                }
                display.say("Interrupted: healing and stopping. Interrupt again to stop at once.");
                controller.instruct(Instruction::Stop).await;
                continue;
            }
        };
        match (message, &mut output) {
            (Message::Over { failure }, _) => return Ok(failure),
            (Message::Milestone(step), _) => display.milestone(&step),
            (Message::Preparing(step), _) => display.update(&step, &step),
            (Message::Warning(warning), _) => display.say(&format!("warning: {warning}")),
            (Message::Progress(progress), None) => {
                display.show(&progress);
                hold.watch(controller).await?;
            }
            (Message::Held, _) if !*interrupted => hold.begin(controller, &mut display).await?,
            (Message::Exchange(exchange), Some(output)) => {
                display = ProgressDisplay::Hidden;
                output.show(&exchange);
            }
            (Message::ShellCommand(_, command), Some(output)) => output.enter_node = command,
            (Message::ShellCommand(node, command), None) => hold.entrances.push((node, command)),
            (Message::ReadyForShell { env, failure }, Some(output)) if !*interrupted => {
                let Some(node) = controller.spec.task.shell() else { continue };
                display = ProgressDisplay::Hidden;
                output.print_totals();
                failure.inspect(|failure| display.say(&format!("error: {failure}")));
                display
                    .say(&format!("\nThis is a shell in {node}. The cluster stays up until you leave it."));
                shell = Some(output.open_shell(node, &env)?);
            }
            _ => {}
        }
    }
}
