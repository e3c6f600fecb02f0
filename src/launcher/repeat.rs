//! The same plan on several fresh clusters. Runs are not deterministic, so what they show is a rate.

use std::time::Instant;

use anyhow::Result;

use super::{Crew, Ran, Run};

/// Carries out `runs` until they are done, the `deadline` has passed or the user interrupts. `see` gets each that
/// ended by itself, and says how things stand.
pub fn repeat<'r>(
    crew: &mut Crew,
    runs: impl IntoIterator<Item = &'r Run>,
    deadline: Option<Instant>,
    doing: &str,
    mut see: impl FnMut(Ran) -> Result<String>,
) -> Result<()> {
    let (mut runs, mut state) = (runs.into_iter().peekable(), doing.to_owned());
    while !crew.is_interrupted
        && deadline.is_none_or(|deadline| Instant::now() < deadline)
        && (runs.peek().is_some() || crew.running() > 0)
    {
        while let Some(run) = runs.next_if(|_| crew.has_room()) {
            crew.start(run, 0)?;
        }
        if let Some(ran) = crew.next()?.filter(|ran| !ran.is_abandoned) {
            state = format!("{doing} | {}", see(ran)?);
        }
        crew.display.update(doing, &state);
    }
    crew.clear();
    Ok(())
}
