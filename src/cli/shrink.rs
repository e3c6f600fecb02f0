//! `dethrone shrink`: a smaller plan that still shows a saved run's violation.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::exit::{Exit, Failure, reject};
use super::options::{Jobs, SavedRunFlags, count_up_to};
use super::output::{print_line, status};
use crate::check::Verdict;
use crate::hunt::{self, Shrinker, Sought};
use crate::launcher::WorkerPool;
use crate::model::text::printable;
use crate::model::{Property, crash_pattern, duration};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    saved: SavedRunFlags,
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
    #[arg(long, value_name = "N", default_value_t = 5, value_parser = count_up_to(100))]
    tries: usize,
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
    let advice = "name a run that failed, or with --property one that `dethrone check` lists as seen";
    let Some(property) = arguments.property.or(saved.violated()) else {
        reject!("no promise was violated in this run; {advice}");
    };
    if saved.findings.verdict_of(property) != Verdict::Violated {
        reject!("{} was not violated in this run; {advice}", property.name());
    }
    let file = output_path(&arguments)?;
    status!("Shrinking for {} in {}", property.name(), saved.run.describe());

    let first = saved.findings.earliest(|finding| finding.property == property);
    let crash = first.and_then(|(_, first)| crash_pattern(property, &first.summary));
    let same_crash = if crash.is_some() { " by the same crash" } else { "" };
    if let Some((_, first)) = first.filter(|_| crash.is_some()) {
        status!("Only the same crash counts: {}", printable(&first.summary));
    }
    let config = saved.run.config.clone();
    let mut workers = WorkerPool::new(config.runs_dir(), arguments.jobs.count)?;
    let mut shrinker = Shrinker {
        workers: &mut workers,
        expects_violation: saved.run.expect.is_some() || !config.workload.promises.contains(property),
        config,
        sought: Sought { crash, ..Sought::any(property) },
        keeps_cluster_size: arguments.keep_nodes,
        tries: arguments.tries,
        deadline: Some(Instant::now() + arguments.budget),
    };
    let shrunk = shrinker.shrink(saved.plans_to_shrink(property), &file)?;
    let is_interrupted = workers.finish();

    match &shrunk {
        Some(shrunk) if arguments.json => print_line(serde_json::json!(shrunk))?,
        Some(shrunk) => hunt::shrunk_lines(shrunk).iter().try_for_each(|line| print_line(printable(line)))?,
        None => status!(
            "{} was not violated again{same_crash}, so no plan was written; see whether `dethrone replay` shows it, or give more \
             --tries or --budget",
            property.name()
        ),
    }
    Ok(match shrunk {
        _ if is_interrupted => Exit::Interrupted,
        Some(_) => Exit::Passed,
        None => Exit::Inconclusive,
    })
}

/// Where the plan goes. A path that the user gave is checked now, before any time is spent on shrinking.
fn output_path(arguments: &Arguments) -> Result<PathBuf, Failure> {
    let Some(file) = &arguments.output else {
        // The printed command must still work after `latest` has moved on, so the link is resolved.
        let dir = &arguments.saved.dir;
        let link = std::fs::read_link(dir.components().as_path()).ok();
        let real = link.map_or(dir.clone(), |link| dir.parent().unwrap_or(dir).join(link));
        return Ok(real.join(hunt::SHRUNK));
    };
    if let Err(error) = std::fs::File::create_new(file).and_then(|_| std::fs::remove_file(file)) {
        reject!("--output {}: {error}; name a new file in a directory that exists", file.display());
    }
    Ok(file.clone())
}
