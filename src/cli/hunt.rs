//! `dethrone hunt`: many runs, searching for a violation.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use clap::ValueEnum;
use sha2::{Digest as _, Sha256};

use super::jobs::{HuntId, Jobs};
use super::output::{print, remark, tell_github};
use super::{Exit, Failure, test_options};
use crate::agent::clock;
use crate::check::Verdict;
use crate::fault::FaultKind;
use crate::hunt::{self, Hunt, HuntOptions, Hunter, Search, Shard, Sought, Strategy};
use crate::launcher::{Run, TestConfig};
use crate::model::{Property, duration, text};
use crate::plan;
use crate::report::{self, Digest};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: test_options::Arguments,
    /// Real time to search and to shrink [default: 5m, or as long as it takes to play each built-in round]
    #[arg(long, value_parser = duration::parse)]
    budget: Option<Duration>,
    /// How long each run plays its plan again, after the ready-made ones [default: a few failovers]
    #[arg(long, value_parser = duration::parse)]
    duration: Option<Duration>,
    /// Search on after the first violation
    #[arg(long)]
    keep_going: bool,
    /// Leave the plans that show a violation as they are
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
    terms: test_options::Terms,
    /// Print the result as one line of JSON, in place of the summary
    #[arg(long)]
    json: bool,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let (config, expect) = (Arc::new(arguments.config.load(&arguments.terms)?), arguments.terms.expect);
    config.check_expectation(expect)?;
    let (mut search, how, scope) = match &arguments.nemesis {
        Some(name) => {
            let plan = plan::BUILT_IN.find(name)?;
            Run::new(config.clone(), plan.clone(), Duration::ZERO, 0, expect)?.check_needs()?;
            (Search::of_plan(config.clone(), expect, &plan)?, format!("plan {}", plan.name), plan.text)
        }
        None => {
            let how = arguments.search.to_possible_value().expect("none is hidden").get_name().to_owned();
            (
                Search::new(config.clone(), expect, arguments.search, &arguments.tolerated)?,
                how,
                format!("{:?}", BTreeSet::from_iter(&arguments.tolerated)),
            )
        }
    };
    search.duration = arguments.duration;
    if let Some(why) = clock::unsupported().filter(|_| config.workload.speed != 1.0) {
        return Err(anyhow::anyhow!("{why}; hunt at real speed").into());
    }
    config.check_needs()?;

    let options = HuntOptions {
        budget: arguments.budget,
        seed: arguments.seed.unwrap_or_else(Run::any_seed),
        shard: arguments.shard.unwrap_or(Shard::WHOLE),
        jobs: arguments.jobs.count(),
        expect,
        keeps_going: arguments.keep_going,
        shrinks: !arguments.no_shrink,
    };
    let usual = format!("{}, or as long as its rounds need", duration::exact(HuntOptions::USUAL_BUDGET));
    let (budget, seed) = (options.budget.map_or(usual, duration::exact), options.seed);
    let id = if arguments.shard.is_some() { arguments.id.given_or_default() } else { arguments.id.given() };
    let sought = Sought { id, ..sought(&config, &options, how, &scope) };
    let account = Hunt::new(sought, super::typed(), options.shard.number, seed);
    let mut hunter = Hunter::new(config.clone(), search, options, account)?;
    remark(&text::printable(&format!("Hunting in {} for {budget}, seed {seed}", config.title())));
    test_options::warn_of_hopeless_promises(&config);
    let hunted = hunter.hunt();

    let (account, digest) = (&hunter.account, Digest::of_hunt(&hunter.account));
    tell_github(|| report::markdown(&digest));
    if arguments.json {
        print(&format!("{}\n", account.json()))?;
    } else if account.covered.runs > account.covered.broken || hunted.is_ok() {
        print(&format!("\n{}", account.summary()))?;
    }
    let dir = text::printable(&hunter.dir.to_string_lossy());
    remark(&format!("{} and the runs that were kept are in {dir}", hunt::FILE));
    let failure = hunted.err().map(|error| test_options::with_advice(&config, format!("{error:#}")));
    let accuses = account.verdict() == Verdict::Violated && expect.is_none();
    Exit::of_test(account.is_interrupted(), failure, accuses, &digest)
}

/// `scope` is what limits the search: a plan, or the kinds of fault that were added.
fn sought(config: &TestConfig, options: &HuntOptions, search: String, scope: &str) -> Sought {
    let (workload, choices) = (&config.workload, &config.options.choices);
    let source = &config.options.source;
    // The text with its secrets would let a reader of the hash guess them.
    let text = source.saved_text.as_ref().unwrap_or(&source.text);
    let rest = serde_json::json!([text, source.helpers, config.runtime.name(), choices.image, scope]);
    Sought {
        fingerprint: Sha256::digest(rest.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect(),
        workload: config.options.source.name.clone(),
        variant: choices.variant.clone(),
        params: workload.params.clone(),
        promises: serde_json::from_value(serde_json::json!(workload.promises)).expect("promises are a map"),
        promises_by_default: Property::ALL.into_iter().all(|property| {
            !workload.promises.contains(property) || workload.default_promises.contains(&property)
        }),
        expect: options.expect.map(|property| property.name().to_owned()),
        nodes: choices.nodes,
        speed: choices.speed.filter(|speed| *speed != 1.0),
        search,
        shards: options.shard.count,
        id: None,
    }
}
