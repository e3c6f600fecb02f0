//! Runs the workload's external checkers on a finished history, and adds their verdicts to it.
//!
//! The verdicts are recorded, so checking a saved history never runs a program.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::process::{ExitStatus, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::Deserialize;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::process::Command;

use super::RunDir;
use crate::history::{CheckResult, CheckVerdict, Ending, History, Note, Record};
use crate::journal::Message;
use crate::model::{duration, text};
use crate::workload::{Checker, Secrets};

const MAX_OUTPUT_BYTES: u64 = 16 << 20;
const MAX_PROOF_LINES: usize = 100;

/// The last line of a checker's output.
#[derive(Deserialize)]
pub(super) struct Printed {
    pub verdict: CheckVerdict,
    #[serde(default)]
    summary: String,
    #[serde(default)]
    lines: Vec<usize>,
}

pub async fn run(checkers: &[Checker], secrets: &Secrets, dir: &mut RunDir) -> Result<()> {
    dir.flush()?;
    let history = dir.read_history()?;
    let (mut results, length) = (Vec::new(), BufReader::new(File::open(&history.path)?).split(b'\n').count());
    // Each checker reads the same history, without the verdicts of the others.
    for checker in checkers.iter().filter(|_| history.nemesis.ending() == Some(Ending::Finished)) {
        let Printed { verdict, summary, mut lines } = ask(checker, &history).await.unwrap_or_else(|error| {
            Printed { verdict: CheckVerdict::Error, summary: format!("{error:#}"), lines: Vec::new() }
        });
        lines.retain(|line| (1..=length).contains(line));
        lines.truncate(MAX_PROOF_LINES);
        let summary = if summary.is_empty() { "the checker gave no reason" } else { &summary };
        let note = text::excerpt(&secrets.hide(summary), 1000);
        results.push(CheckResult { lines, ..CheckResult::new(checker.property, verdict, note) });
    }
    let end = history.extent().1;
    results.into_iter().try_for_each(|result| {
        dir.record(&Message::Event(serde_json::value::to_raw_value(&Record::of_note(
            end,
            &Note::Check(result),
        ))?))
    })
}

async fn ask(checker: &Checker, history: &History) -> Result<Printed> {
    let (name, path) = (&checker.command[0], history.path.canonicalize()?);
    let mut command = Command::new(name);
    command.args(&checker.command[1..]).env("DETHRONE_HISTORY", &path).stdin(File::open(&path)?);
    command.current_dir(checker.dir.as_deref().unwrap_or(".".as_ref())).process_group(0);
    let spawned = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child =
        spawned.map_err(|error| anyhow!("cannot start `{name}` ({error}); correct its `command`"))?;
    let _group = child.id().map(|pid| ProcessGroup(Pid::from_raw(pid as i32)));
    let (stdout, stderr) = (last_line(child.stdout.take()), last_line(child.stderr.take()));
    let ended = async { tokio::try_join!(stdout, stderr, async { Ok(child.wait().await?) }) };
    let limit = duration::rounded(checker.timeout);
    let timed_out = || format!("the checker did not end within {limit}; raise its `timeout`, or fix it");
    let (stdout, stderr, status) =
        tokio::time::timeout(checker.timeout, ended).await.ok().with_context(timed_out)??;
    verdict(&stdout, &stderr, status)
}

/// Dropping this kills whatever is left of a checker.
struct ProcessGroup(Pid);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        _ = killpg(self.0, Signal::SIGKILL);
    }
}

pub(super) async fn last_line(stream: Option<impl AsyncRead + Unpin>) -> Result<String> {
    let mut bytes = Vec::new();
    if stream.expect("it is piped").take(MAX_OUTPUT_BYTES).read_to_end(&mut bytes).await? as u64
        == MAX_OUTPUT_BYTES
    {
        bail!("the checker printed {} MiB or more; have it print less", MAX_OUTPUT_BYTES >> 20);
    }
    let mut decoded = Vec::new();
    std::io::copy(&mut text::decoded(&bytes[..]), &mut decoded)?;
    Ok(String::from_utf8_lossy(&decoded).trim().lines().last().unwrap_or_default().to_owned())
}

/// A checker may exit with an error code to go with a violation, but a pass counts only after a clean exit.
pub(super) fn verdict(line: &str, error_line: &str, status: ExitStatus) -> Result<Printed> {
    let (word, summary) = line.split_once(':').unwrap_or((line, ""));
    let plain = serde_json::json!({"verdict": word.trim().to_lowercase(), "summary": summary.trim()});
    match serde_json::from_str::<Printed>(line).or_else(|_| serde_json::from_value(plain)) {
        Ok(printed) if status.success() || printed.verdict != CheckVerdict::Passed => Ok(printed),
        _ if !status.success() => {
            bail!("the checker failed ({status}): `{}`; fix it", text::excerpt(error_line, 300))
        }
        _ => bail!(
            "the checker's last line, `{}`, is no verdict; print `passed`, `violated: REASON` or `inconclusive: REASON`",
            text::excerpt(line, 200)
        ),
    }
}
