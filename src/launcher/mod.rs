//! The launcher: starts a controller, saves what it reports, and shows how the run stands.

pub mod docker;
mod folder;
mod inspector;
mod progress;
mod runtime;

use std::io::IsTerminal;

use anyhow::{Context, Result, bail};
use futures_util::{Stream, StreamExt, stream};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt};
use tokio::process::Child;
use tokio::signal::unix::{SignalKind, signal};

use crate::controller::Assignment;
use crate::journal::Message;
use progress::Display;
use runtime::Controller;

pub use folder::Folder;
pub use inspector::Inspector;
pub use runtime::Runtime;

/// How a run ended, apart from its verdict.
#[derive(Debug)]
pub struct Outcome {
    /// Why it could not go on.
    pub failure: Option<String>,
    pub interrupted: bool,
}

/// Carries out a run to its end, into `folder` if there is one. A trial has an `inspector`.
///
/// The first interruption asks the controller to heal and stop, and the second ends it at once.
pub fn launch(
    runtime: Runtime,
    assignment: &Assignment,
    folder: Option<&mut Folder>,
    inspector: Option<&mut Inspector>,
) -> Outcome {
    let mut interrupted = false;
    let executor = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let followed = executor.map_err(Into::into).and_then(|executor| {
        executor.block_on(async {
            let mut controller = Controller::start(runtime).await?;
            let followed = follow(&mut controller, assignment, folder, inspector, &mut interrupted).await;
            controller.dismiss().await;
            followed
        })
    });
    Outcome { failure: followed.unwrap_or_else(|error| Some(format!("{error:#}"))), interrupted }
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

async fn follow(
    controller: &mut Controller,
    assignment: &Assignment,
    mut folder: Option<&mut Folder>,
    mut inspector: Option<&mut Inspector>,
    interrupted: &mut bool,
) -> Result<Option<String>> {
    let mut interruptions = interruptions()?;
    let text = format!("{}\n", serde_json::to_string(assignment)?);
    controller
        .input
        .write_all(text.as_bytes())
        .await
        .context("the controller did not take its assignment")?;
    let mut display = Display::new(folder.is_some());
    let mut shell: Option<Child> = None;
    let mut line = Vec::new();
    loop {
        tokio::select! {
            read = controller.output.read_until(b'\n', &mut line) => drop(read?),
            Some(_) = async { Some(shell.as_mut()?.wait().await) } => {
                shell = None;
                let _ = controller.input.write_all(b"stop\n").await;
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
                // A controller that has just finished needs no telling.
                let _ = controller.input.write_all(b"stop\n").await;
                continue;
            }
        }
        if !line.ends_with(b"\n") {
            bail!("the controller ended unexpectedly; see above for its reason, or whether memory ran out");
        }
        match (serde_json::from_slice(&line).context("a message of the controller is damaged")?, &mut folder)
        {
            (Message::Over { failure }, _) => return Ok(failure),
            (Message::Milestone(doing), _) => display.prepare(&doing, true),
            (Message::Preparing(doing), _) => display.prepare(&doing, false),
            (Message::Progress(progress), _) if inspector.is_none() => display.show(&progress),
            (Message::Progress(_), _) => {}
            (Message::Exchange(exchange), _) => {
                display = Display::Hidden;
                inspector.iter_mut().for_each(|inspector| inspector.see(&exchange));
            }
            (Message::Entrance(words), _) => {
                inspector.iter_mut().for_each(|inspector| inspector.entrance = words.clone())
            }
            (Message::Held { env, failure }, _) => {
                if let Some((inspector, node)) =
                    inspector.as_mut().zip(assignment.task.shell()).filter(|_| !*interrupted)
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
            (Message::Event(event), Some(folder)) => folder.append(event.get())?,
            (Message::Log { time, node, program, text }, Some(folder)) => {
                folder.log(time, &node, &program, &text)?
            }
            (Message::Frame { time, base64 }, Some(folder)) => folder.capture(time, &base64)?,
            (Message::Warning(warning), _) => display.say(&format!("warning: {warning}")),
            (_, None) => {}
        }
        line.clear();
        if let Some(folder) = folder.as_mut().filter(|_| controller.output.buffer().is_empty()) {
            folder.flush()?;
        }
    }
}
