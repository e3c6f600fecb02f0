//! The launcher: starts a controller, saves what it reports, and shows how the run stands.

mod docker_supervisor;
mod hiding;
mod progress;
mod repeat;
pub mod reports;
mod run;
mod run_dir;
mod runtime;
pub mod scratch;
mod test_config;
mod throttle;
mod try_output;
mod worker_pool;

use std::io::IsTerminal;

use anyhow::{Result, anyhow};
use futures_util::{Stream, StreamExt, stream};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::oneshot;

use crate::controller::RunSpec;
use crate::journal::{Message, Shortage};
use crate::runtime::sandbox;
use crate::workload::Secrets;
use runtime::Controller;

pub use docker_supervisor::{SUPERVISOR_COMMAND, main as supervisor_main};
pub use progress::Display;
pub use repeat::repeat;
pub use run::Run;
pub use run_dir::{RunDir, link_latest};
pub use runtime::Runtime;
pub use test_config::{TestConfig, TestOptions};
pub use try_output::TryOutput;
pub use worker_pool::{FinishedRun, WorkerPool};

/// How a run ended, apart from its verdict.
#[derive(Debug)]
pub struct Outcome {
    /// Why it could not go on.
    pub failure: Option<String>,
    pub interrupted: bool,
}

/// Who follows a run, and may end it.
pub enum Audience<'a> {
    /// Sees its progress. The first interruption asks the controller to heal and stop, and the second ends it at once.
    Person,
    /// The same, but sees the exchanges of a trial.
    TryOutput(&'a mut TryOutput),
    /// Hears only what is no mere progress. The run ends at once when the other end of `wanted` is dropped.
    Campaign { hear: &'a dyn Fn(String), wanted: oneshot::Receiver<()> },
}

/// Carries out a run to its end, into `dir` if there is one.
pub fn launch(runtime: Runtime, spec: &RunSpec, dir: Option<&mut RunDir>, audience: Audience) -> Outcome {
    let mut interrupted = false;
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let followed = executor.map_err(Into::into).and_then(|executor| {
        executor.block_on(async {
            let secrets = Secrets::of(&spec.workload, &spec.choices);
            let mut controller = Controller::start(runtime, secrets).await?;
            let followed = match audience {
                Audience::Person => follow(&mut controller, spec, dir, None, &mut interrupted).await,
                Audience::TryOutput(inspector) => {
                    follow(&mut controller, spec, dir, Some(inspector), &mut interrupted).await
                }
                Audience::Campaign { hear, wanted } => tokio::select! {
                    followed = follow_quietly(&mut controller, spec, dir, hear) => followed,
                    _ = wanted => {
                        interrupted = true;
                        Ok(None)
                    }
                },
            };
            controller.dismiss().await;
            followed
        })
    });
    let failure = match followed {
        Ok(Some(failure)) if sandbox::is_refusal(&failure) => Some(with_shortage(failure)),
        Ok(failure) => failure,
        Err(error) => Some(with_shortage(format!("{error:#}"))),
    };
    Outcome { failure, interrupted }
}

/// Where a failure of the harness comes from a shortage, gives the remedy for that in place of any other.
fn with_shortage(failure: String) -> String {
    let cause = failure.lines().next().unwrap_or_default();
    match Shortage::named_in(cause) {
        Some(shortage) => shortage.explain(cause),
        None => failure,
    }
}

/// Ctrl-C, SIGTERM, and the closing of the terminal if there is one: under `nohup` there is not.
fn interruptions() -> Result<impl Stream<Item = SignalKind> + Unpin> {
    let hangup = std::io::stderr().is_terminal().then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    let watch = |kind| {
        let mut signal = signal(kind)?;
        anyhow::Ok(stream::poll_fn(move |context| signal.poll_recv(context)).map(move |()| kind))
    };
    Ok(stream::select_all(kinds.map(watch).collect::<Result<Vec<_>>>()?))
}

/// Calls `react` at every interruption from now on, which then no longer ends the program.
pub fn on_interruption(mut react: impl FnMut() + Send + 'static) -> Result<()> {
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let mut interruptions = executor.block_on(async { interruptions() })?;
    let watcher = std::thread::Builder::new().spawn(move || {
        while executor.block_on(interruptions.next()).is_some() {
            react();
        }
    });
    watcher.map(drop).map_err(|error| anyhow!(with_shortage(format!("cannot start a thread: {error}"))))
}

/// Saves a message if it is part of the record. Gives any other back.
fn save(message: Message, dir: &mut Option<&mut RunDir>, is_last_at_hand: bool) -> Result<Option<Message>> {
    let Some(dir) = dir else { return Ok(Some(message)) };
    let mut other = None;
    match message {
        Message::Event(event) => dir.append(event.get())?,
        Message::Log { time, node, program, text } => dir.log(time, &node, &program, &text)?,
        Message::Frame { time, base64 } => dir.capture(time, &base64)?,
        message => other = Some(message),
    }
    if is_last_at_hand {
        dir.flush()?;
    }
    Ok(other)
}

async fn follow_quietly(
    controller: &mut Controller,
    spec: &RunSpec,
    mut dir: Option<&mut RunDir>,
    hear: &dyn Fn(String),
) -> Result<Option<String>> {
    controller.assign(spec).await?;
    loop {
        match save(controller.message().await?, &mut dir, controller.is_drained())? {
            Some(Message::Over { failure }) => return Ok(failure),
            Some(Message::Milestone(doing)) => hear(doing),
            Some(Message::Warning(warning)) => hear(format!("warning: {warning}")),
            _ => {}
        }
    }
}

async fn follow(
    controller: &mut Controller,
    spec: &RunSpec,
    mut dir: Option<&mut RunDir>,
    mut inspector: Option<&mut TryOutput>,
    interrupted: &mut bool,
) -> Result<Option<String>> {
    let mut interruptions = interruptions()?;
    controller.assign(spec).await?;
    let mut display = Display::new(dir.is_some());
    let mut shell: Option<Child> = None;
    loop {
        let message = tokio::select! {
            message = controller.message() => message?,
            Some(_) = async { Some(shell.as_mut()?.wait().await) } => {
                shell = None;
                controller.stop().await;
                continue;
            }
            Some(kind) = interruptions.next() => {
                // Ctrl-C is then meant for what runs in the shell.
                if shell.is_some() && kind == SignalKind::interrupt() {
                    continue;
                }
                if std::mem::replace(interrupted, true) {
                    return Ok(None);
                }
                display.say("Interrupted: healing and stopping. Interrupt again to stop at once.");
                controller.stop().await;
                continue;
            }
        };
        match save(message, &mut dir, controller.is_drained())? {
            Some(Message::Over { failure }) => return Ok(failure),
            Some(Message::Milestone(doing)) => display.prepare(&doing, true),
            Some(Message::Preparing(doing)) => display.prepare(&doing, false),
            Some(Message::Progress(progress)) if inspector.is_none() => display.show(&progress),
            Some(Message::Exchange(exchange)) => {
                display = Display::Hidden;
                inspector.iter_mut().for_each(|inspector| inspector.see(&exchange));
            }
            Some(Message::Entrance(words)) => {
                inspector.iter_mut().for_each(|inspector| inspector.entrance = words.clone())
            }
            Some(Message::Held { env, failure }) => {
                if let Some((inspector, node)) =
                    inspector.as_mut().zip(spec.task.shell()).filter(|_| !*interrupted)
                {
                    display = Display::Hidden;
                    inspector.conclude();
                    failure.inspect(|failure| display.say(&format!("error: {failure}")));
                    display.say(&format!(
                        "\nThis is a shell in {node}. The cluster stays up until you leave it."
                    ));
                    shell = Some(inspector.open_shell(node, &env)?);
                }
            }
            Some(Message::Warning(warning)) => display.say(&format!("warning: {warning}")),
            _ => {}
        }
    }
}
