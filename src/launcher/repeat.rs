//! The same plan on several fresh clusters. Runs are not deterministic, so what they show is a rate.

use std::time::Instant;

use anyhow::Result;

use super::{FinishedRun, Run, WorkerPool};

/// Carries out `runs` until they are done, the `deadline` has passed or the user interrupts. `see` gets each that
/// ended by itself, and says how things stand.
pub fn repeat<'r>(
    workers: &mut WorkerPool,
    runs: impl IntoIterator<Item = &'r Run>,
    deadline: Option<Instant>,
    doing: &str,
    mut see: impl FnMut(FinishedRun) -> Result<String>,
) -> Result<()> {
    let (mut runs, mut state) = (runs.into_iter().peekable(), doing.to_owned());
    while !workers.is_interrupted
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
        && (runs.peek().is_some() || workers.running() > 0)
    {
        while let Some(run) = runs.next_if(|_| workers.has_room()) {
            workers.start(run, 0)?;
        }
        if let Some(finished) = workers.next()?.filter(|finished| !finished.is_abandoned) {
            state = format!("{doing} | {}", see(finished)?);
        }
        workers.display.update(doing, &state);
    }
    workers.clear();
    Ok(())
}
