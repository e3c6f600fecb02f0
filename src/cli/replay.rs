//! `dethrone replay`: a saved run's workload, plan and seed again, and how often its violation shows.

use std::path::PathBuf;

use serde_json::json;

use super::jobs::Jobs;
use super::output::{print, remark};
use super::saved_run::SavedRun;
use super::{Exit, Failure, run, test_options};
use crate::check::Verdict;
use crate::hunt::RecordedRun;
use crate::launcher::reports::PAGE;
use crate::launcher::{self, FinishedRun, WorkerPool};
use crate::model::text::{counted, printable};
use crate::report;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    saved: SavedRun,
    /// How often, each time on a fresh cluster
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    times: u32,
    #[command(flatten)]
    jobs: Jobs,
    /// Print the result as one line of JSON, in place of the summary
    #[arg(long)]
    json: bool,
}

/// How a replay can end, with the gravest first.
const ENDS: [(&str, Exit); 4] = [
    ("violated", Exit::Violated),
    ("passed", Exit::Passed),
    ("inconclusive", Exit::Inconclusive),
    ("broken", Exit::Broken),
];

/// The replays that ended in one way. Only the first is kept.
#[derive(Default)]
struct Heap {
    count: usize,
    first: Option<(PathBuf, FinishedRun)>,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let saved = arguments.saved.open()?;
    let (run, property) = (&saved.run, saved.violated());
    remark(&format!("Replaying {}", run::describe(run)));
    let mut workers = WorkerPool::new(run.config.home(), arguments.jobs.count())?;
    let (mut heaps, mut tried, mut shown) = (<[Heap; 4]>::default(), 0, 0);
    let runs = std::iter::repeat_n(run, arguments.times as usize);
    launcher::repeat(&mut workers, runs, None, "replaying", |mut finished| {
        tried += 1;
        shown += usize::from(
            property.is_some_and(|property| finished.findings.verdict_of(property) == Verdict::Violated),
        );
        let exit = exit(&saved, &finished);
        let heap = &mut heaps[ENDS.iter().position(|(_, end)| *end == exit).expect("each end is listed")];
        heap.count += 1;
        if heap.first.is_none() {
            heap.first = Some((finished.keep()?, finished));
        }
        Ok(format!("{tried} of {} done", arguments.times))
    })?;
    let is_interrupted = workers.is_interrupted;
    drop(workers);

    let ended = Vec::from_iter(
        ENDS.iter().zip(&heaps).filter_map(|(end, heap)| Some((end, heap.count, heap.first.as_ref()?))),
    );
    let Some(&(&(word, exit), _, (dir, finished))) = ended.first() else { return Ok(Exit::Interrupted) };
    launcher::link_latest(&run.config.options.results, dir);
    if arguments.json {
        let runs = ended.iter().map(|((word, _), count, (dir, _))| {
            (*word, json!({"count": count, "first": dir.to_string_lossy()}))
        });
        let runs = serde_json::Value::from_iter(runs);
        let property = property.map(|property| property.name());
        print(&format!(
            "{}\n",
            json!({"format": 1, "verdict": word, "property": property, "shown": shown, "tried": tried, "runs": runs})
        ))?;
    } else if exit != Exit::Broken {
        let mut text = format!("\n{}\n", report::summary(&finished.history, &finished.findings));
        for ((word, _), count, (dir, _)) in &ended {
            text += &printable(&format!(
                "{word}: {}; see {}",
                counted(*count, "replay"),
                dir.join(PAGE).display()
            ));
            text += "\n";
        }
        if let Some(property) = property {
            let (name, share) = (property.name(), 100 * shown / tried);
            text += &format!(
                "{name} was violated again in {shown} of {} ({share}%).\n",
                counted(tried, "replay")
            );
        }
        print(&format!("{text}The seed fixes the faults but not the timing, so each replay may differ.\n"))?;
    }
    match finished.failure.clone() {
        _ if is_interrupted => Ok(Exit::Interrupted),
        Some(why) if exit == Exit::Broken => {
            Err(Failure { exit, message: test_options::with_advice(&run.config, why) })
        }
        _ => Ok(exit),
    }
}

/// What the saved run expected counts as a promise here: the question is whether the bug still shows.
fn exit(saved: &RecordedRun, finished: &FinishedRun) -> Exit {
    let expected = saved.run.expect.map(|property| finished.findings.verdict_of(property));
    match finished.findings.earliest(|finding| saved.matters(finding)) {
        Some(_) => Exit::Violated,
        None if finished.failure.is_some() => Exit::Broken,
        None if expected == Some(Verdict::Inconclusive) => Exit::Inconclusive,
        None => finished.findings.verdict().into(),
    }
}
