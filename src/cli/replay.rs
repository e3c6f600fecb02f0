//! `dethrone replay`: plays a saved run's workload, plan and seed again, and counts how often its violation shows.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::options::{self, Jobs, SavedRunFlags};
use super::output::{print_line, status};
use super::{Exit, Failure};
use crate::check::Verdict;
use crate::hunt::RecordedRun;
use crate::launcher::reports::PAGE;
use crate::launcher::{self, FinishedRun, WorkerPool};
use crate::model::text::{counted, printable};
use crate::report;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    saved: SavedRunFlags,
    /// How often, each time on a fresh cluster
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    times: u32,
    #[command(flatten)]
    jobs: Jobs,
    /// Print the result as one line of JSON, in place of the summary
    #[arg(long)]
    json: bool,
}

/// The ways in which a replay can end. The first of them that any replay had decides the exit code.
const ENDINGS: [(Exit, &str); 4] = [
    (Exit::Violated, "violated"),
    (Exit::Passed, "passed"),
    (Exit::Inconclusive, "inconclusive"),
    (Exit::Broken, "broken"),
];

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let saved = arguments.saved.open()?;
    let (run, property) = (&saved.run, saved.violated());
    status!("Replaying {}", run.describe());
    let mut workers = WorkerPool::new(run.config.runs_dir(), arguments.jobs.count)?;
    // For each ending, the number of replays that had it. Only the first of them is kept, with its directory.
    let (mut endings, mut tried, mut shown) = (BTreeMap::<_, (usize, _, _)>::new(), 0, 0);
    let runs = std::iter::repeat_n(run, arguments.times as usize);
    launcher::repeat(&mut workers, runs, None, "replaying", |mut finished| {
        tried += 1;
        let verdict = property.map(|property| finished.findings.verdict_of(property));
        shown += usize::from(verdict == Some(Verdict::Violated));
        let exit = exit_of(&saved, &finished);
        let rank = ENDINGS.iter().position(|ending| ending.0 == exit).expect("each ending is listed");
        match endings.get_mut(&rank) {
            Some((count, _, _)) => *count += 1,
            None => drop(endings.insert(rank, (1, finished.keep()?, finished))),
        }
        Ok(format!("{tried} of {} done", arguments.times))
    })?;
    let is_interrupted = workers.finish();

    let Some((&rank, (_, dir, first))) = endings.first_key_value() else { return Ok(Exit::Interrupted) };
    let (exit, verdict) = ENDINGS[rank];
    launcher::link_latest(&run.config.options.results, dir);
    let endings = endings.iter().map(|(&rank, (count, dir, _))| (ENDINGS[rank].1, *count, dir));
    let property = property.map(|property| property.name());
    if arguments.json {
        let runs = endings.map(|(name, n, dir)| (name, json!({"count": n, "first": dir.to_string_lossy()})));
        let runs = Value::from_iter(runs);
        print_line(json!({
            "format": 1, "verdict": verdict, "property": property, "shown": shown, "tried": tried, "runs": runs
        }))?;
    } else if exit != Exit::Broken {
        print_line(format!("\n{}", report::summary(&first.history, &first.findings)))?;
        for (name, count, dir) in endings {
            let line = format!("{name}: {}; see {}", counted(count, "replay"), dir.join(PAGE).display());
            print_line(printable(&line))?;
        }
        if let Some(name) = property {
            let (replays, percent) = (counted(tried, "replay"), 100 * shown / tried);
            print_line(format!("{name} was violated again in {shown} of {replays} ({percent}%)."))?;
        }
        print_line("The seed fixes the faults but not the timing, so each replay may differ.")?;
    }
    match first.failure.clone() {
        _ if is_interrupted => Ok(Exit::Interrupted),
        Some(why) if exit == Exit::Broken => Err(Failure::broken(options::suggest_docker(&run.config, why))),
        _ => Ok(exit),
    }
}

/// The property that the saved run expected counts as a promise here: the question is whether the bug still shows.
fn exit_of(saved: &RecordedRun, finished: &FinishedRun) -> Exit {
    let expected = saved.run.expect.map(|property| finished.findings.verdict_of(property));
    match finished.findings.earliest(|finding| saved.matters(finding)) {
        Some(_) => Exit::Violated,
        None if finished.failure.is_some() => Exit::Broken,
        None if expected == Some(Verdict::Inconclusive) => Exit::Inconclusive,
        None => finished.findings.verdict().into(),
    }
}
