//! `dethrone shrink`: a smaller plan that still shows a saved run's violation.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::jobs::Jobs;
use super::output::{print, remark};
use super::saved_run::SavedRun;
use super::{Exit, Failure, run};
use crate::check::Verdict;
use crate::hunt::{self, Shrinker};
use crate::launcher::WorkerPool;
use crate::model::text::printable;
use crate::model::{Property, duration};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    saved: SavedRun,
    /// Which violation must stay [default: the run's first]
    #[arg(long, value_name = "NAME")]
    property: Option<Property>,
    /// Where to write the plan [default: shrunk.toml in the run's directory]
    #[arg(long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Leave the size of the cluster as it is
    #[arg(long)]
    keep_nodes: bool,
    /// How often each smaller plan is tried
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..=100))]
    tries: u8,
    /// Real time after which the best plan so far is written
    #[arg(long, default_value = "10m", value_parser = duration::parse)]
    budget: Duration,
    #[command(flatten)]
    jobs: Jobs,
    /// Print the result as one line of JSON, in place of the summary
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let saved = arguments.saved.open()?;
    let property = arguments.property.or(saved.violated());
    let Some(property) =
        property.filter(|property| saved.findings.verdict_of(*property) == Verdict::Violated)
    else {
        let what =
            property.map_or("no promise was".to_owned(), |property| format!("{} was not", property.name()));
        let advice = "name a run that failed, or with --property one that `dethrone check` says did not hold";
        return Err(Failure::bad_input(format!("{what} violated in this run; {advice}")));
    };
    let file = output(&arguments)?;
    remark(&format!("Shrinking for {} in {}", property.name(), run::describe(&saved.run)));

    let config = saved.run.config.clone();
    let mut workers = WorkerPool::new(config.home(), arguments.jobs.count())?;
    let mut shrinker = Shrinker {
        workers: &mut workers,
        expects: saved.run.expect.is_some() || !config.workload.promises.contains(property),
        config,
        property,
        keeps_nodes: arguments.keep_nodes,
        tries: arguments.tries.into(),
        deadline: Some(Instant::now() + arguments.budget),
    };
    let shrunk = shrinker.shrink(saved.starts(property), &file)?;
    let is_interrupted = workers.is_interrupted;
    drop(workers);

    match &shrunk {
        Some(shrunk) if arguments.json => print(&format!("{}\n", serde_json::json!(shrunk)))?,
        Some(shrunk) => {
            print(&String::from_iter(hunt::shrunk_lines(shrunk).iter().map(|line| printable(line) + "\n")))?
        }
        None => remark(&format!(
            "{} was not violated again, so no plan was written; see whether `dethrone replay` shows it, or give more \
             --tries or --budget",
            property.name()
        )),
    }
    Ok(match shrunk {
        _ if is_interrupted => Exit::Interrupted,
        Some(_) => Exit::Passed,
        None => Exit::Inconclusive,
    })
}

/// Where the plan goes, found fit before any time is spent.
fn output(arguments: &Arguments) -> Result<PathBuf, Failure> {
    let Some(file) = &arguments.output else {
        // The command that is printed must outlast `latest`.
        let dir = &arguments.saved.dir;
        let link = std::fs::read_link(dir.components().as_path()).ok();
        let real = link.map_or(dir.clone(), |link| dir.parent().unwrap_or(dir).join(link));
        return Ok(real.join(hunt::SHRUNK));
    };
    let made = std::fs::File::create_new(file).and_then(|_| std::fs::remove_file(file));
    made.map(|()| file.clone()).map_err(|error| {
        Failure::bad_input(printable(&format!(
            "--output {}: {error}; name a new file in a directory that exists",
            file.display()
        )))
    })
}
