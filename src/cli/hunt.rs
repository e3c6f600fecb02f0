//! `dethrone hunt`: many runs, searching for a violation.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use sha2::{Digest as _, Sha256};

use super::options::{self, HuntId, Jobs, VerdictFlags, WorkloadFlags};
use super::output::{add_job_summary, print, print_line, status};
use super::{Exit, Failure, command_line};
use crate::check::Verdict;
use crate::fault::FaultKind;
use crate::hunt::{self, Hunt, HuntOptions, Hunter, Search, SearchSpec, Shard, Strategy};
use crate::launcher::{Run, TestConfig, TestOptions, reports};
use crate::model::{duration, speed, text};
use crate::plan;
use crate::report::{self, Digest};

#[derive(Debug, clap::Args)]
#[command(mut_arg("speed", |flag| flag.value_name("N|auto").value_parser(speed_or_auto).help(SPEED_HELP)))]
pub struct Arguments {
    #[command(flatten)]
    workload: WorkloadFlags,
    /// Real time to search and to shrink [default: 5m, or as long as it takes to play each built-in round]
    #[arg(long, value_parser = duration::parse)]
    budget: Option<Duration>,
    /// Give each plan after the ready-made ones a cluster of its own, and repeat it there for this long
    #[arg(long, value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Keep searching after the first violation
    #[arg(long)]
    keep_going: bool,
    /// Do not shrink the plans that show a violation
    #[arg(long)]
    no_shrink: bool,
    /// Also draw this kind of fault, as if the workload tolerated it
    #[arg(long = "tolerate", value_name = "KIND", conflicts_with = "nemesis")]
    tolerated: Vec<FaultKind>,
    /// How plans are chosen
    #[arg(long, value_name = "HOW", default_value = "guided", conflicts_with = "nemesis")]
    search: Strategy,
    /// Play only this plan's rounds, again and again
    #[arg(long, value_name = "PLAN")]
    nemesis: Option<String>,
    /// Continue from what earlier hunts have learnt in this file, and add to it
    #[arg(long, value_name = "FILE", conflicts_with_all = ["nemesis", "search"])]
    corpus: Option<PathBuf>,
    /// Do not fail on the findings that this file accepts
    #[arg(long, value_name = "FILE", conflicts_with = "expect")]
    known: Option<PathBuf>,
    /// Do one of N shares of the search; count from 0 or from 1
    #[arg(long, value_name = "I/N")]
    shard: Option<Shard>,
    #[command(flatten)]
    id: HuntId,
    #[command(flatten)]
    jobs: Jobs,
    /// Seeds the choice of plans [default: random]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    #[command(flatten)]
    verdict: VerdictFlags,
    /// Print the result as one line of JSON, in place of the summary
    #[arg(long)]
    json: bool,
}

const SPEED_HELP: &str =
    "Run all clocks N times faster, or as fast as the machine keeps up with [default: auto]";

/// `auto` is the same as no speed, which the flag's type has no value for.
const AUTO: f64 = 0.0;

fn speed_or_auto(text: &str) -> Result<f64, String> {
    if text == "auto" { Ok(AUTO) } else { speed::parse(text).map_err(|why| format!("{why}, or `auto`")) }
}

pub fn main(mut arguments: Arguments) -> Result<Exit, Failure> {
    arguments.verdict.speed.take_if(|speed| *speed == AUTO);
    let (config, expect) = (Arc::new(arguments.workload.load(&arguments.verdict)?), arguments.verdict.expect);
    config.check_expectation(expect)?;
    let (mut search, strategy, scope) = match &arguments.nemesis {
        Some(name) => {
            let plan = plan::BUILT_IN.find(name)?;
            Run::new(config.clone(), plan.clone(), Duration::ZERO, 0, expect)?.check_needs()?;
            (Search::of_plan(config.clone(), expect, &plan)?, format!("plan {}", plan.name), plan.text)
        }
        None => {
            let search = Search::new(config.clone(), expect, arguments.search, &arguments.tolerated)?;
            let strategy = arguments.search.to_possible_value().expect("no strategy is hidden");
            let kinds = BTreeSet::from_iter(&arguments.tolerated);
            (search, strategy.get_name().to_owned(), format!("{kinds:?}"))
        }
    };
    search.duration = arguments.duration;
    config.check_needs()?;
    let known = arguments.known.as_deref().map(hunt::known::read).transpose()?.unwrap_or_default();
    arguments.corpus.as_deref().map(|path| search.use_corpus(path)).transpose()?;

    let options = HuntOptions {
        budget: arguments.budget,
        seed: arguments.seed.unwrap_or_else(Run::random_seed),
        shard: arguments.shard.unwrap_or(Shard::WHOLE),
        jobs: arguments.jobs.count,
        expect,
        chooses_speed: arguments.verdict.speed.is_none(),
        keeps_going: arguments.keep_going,
        shrinks: !arguments.no_shrink,
        known,
    };
    let default = format!("{}, or as long as its rounds need", duration::exact(HuntOptions::DEFAULT_BUDGET));
    let (budget, seed) = (options.budget.map_or(default, duration::exact), options.seed);
    let id = if arguments.shard.is_some() { arguments.id.or_default() } else { arguments.id.given };
    let sought = SearchSpec { id, ..identify(&config, &options, strategy, &scope) };
    let results = Hunt::new(sought, command_line::arguments(), options.shard.number, seed);
    let saved_plans = search.explorer.corpus.entries.len();
    let mut hunter = Hunter::new(config.clone(), search, options, results)?;
    status!("Hunting in {} for {budget}, seed {seed}", config.title());
    if let Some(path) = arguments.corpus.filter(|_| saved_plans > 0) {
        status!("Continuing from {}, which has {}", path.display(), text::counted(saved_plans, "plan"));
    }
    options::warn_of_untestable_promises(&config);
    let failure = hunter.hunt().err();

    let (results, digest) = (&hunter.result, Digest::of_hunt(&hunter.result));
    add_job_summary(|| report::markdown(&digest));
    if arguments.json {
        print_line(results.json())?;
    } else if results.covered.runs > results.covered.broken || failure.is_none() {
        print(&format!("\n{}", results.summary()))?;
    }
    status!("{} and the runs that were kept are in {}", hunt::FILE, hunter.dir.display());
    if !results.finds.is_empty() && expect.is_none() {
        status!(
            "To accept a find, copy its entry from {} there to a file, and give that as --known",
            hunt::KNOWN
        );
    }
    status!("The hunt's page is {}", hunter.dir.join(reports::PAGE).display());
    if results.is_interrupted() {
        return Ok(Exit::Interrupted);
    }
    let failure = failure.map(|error| options::suggest_docker(&config, format!("{error:#}")));
    Exit::of_test(failure, results.verdict() == Verdict::Violated && expect.is_none(), &digest)
}

/// Collects what the shards of one hunt must have in common. `scope` is the text of the plan that limits the search,
/// or the kinds of fault that were added to it.
fn identify(config: &TestConfig, options: &HuntOptions, search: String, scope: &str) -> SearchSpec {
    let (workload, TestOptions { source, choices, .. }) = (&config.workload, &config.options);
    // A hash of the text with its secrets in it would let a reader guess them.
    let text = source.saved_text.as_ref().unwrap_or(&source.text);
    let rest = serde_json::json!([text, source.helpers, config.runtime.name(), choices.image, scope]);
    let mut promised = workload.promises.properties();
    SearchSpec {
        fingerprint: Sha256::digest(rest.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect(),
        workload: source.name.clone(),
        variant: choices.variant.clone(),
        params: workload.params.clone(),
        promises: serde_json::from_value(serde_json::json!(workload.promises)).expect("promises are a map"),
        promises_by_default: promised.all(|property| workload.default_promises.contains(&property)),
        expect: options.expect.map(|property| property.name().to_owned()),
        nodes: choices.nodes,
        speed: choices.speed.filter(|speed| *speed != 1.0),
        search,
        shards: options.shard.count,
        id: None,
    }
}
