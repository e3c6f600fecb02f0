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
use crate::hunt::{self, Hunt, Sought};
use crate::hunt::{Hunter, Orders, Search, Shard, Strategy};
use crate::launcher::{Run, Subject};
use crate::model::{Property, duration, text};
use crate::plan;
use crate::report::{self, Digest};
use crate::workload::FaultKind;

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    subject: test_options::Arguments,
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
    let (subject, expect) = (Arc::new(arguments.subject.load(&arguments.terms)?), arguments.terms.expect);
    subject.check_expectation(expect)?;
    let (mut search, how, scope) = match &arguments.nemesis {
        Some(name) => {
            let plan = plan::BUILT_IN.find(name)?;
            Run::new(subject.clone(), plan.clone(), Duration::ZERO, 0, expect)?.check_needs()?;
            (Search::of_plan(subject.clone(), expect, &plan)?, format!("plan {}", plan.name), plan.text)
        }
        None => {
            let how = arguments.search.to_possible_value().expect("none is hidden").get_name().to_owned();
            (
                Search::new(subject.clone(), expect, arguments.search, &arguments.tolerated)?,
                how,
                format!("{:?}", BTreeSet::from_iter(&arguments.tolerated)),
            )
        }
    };
    search.duration = arguments.duration;
    if let Some(why) = clock::unsupported().filter(|_| subject.workload.speed != 1.0) {
        return Err(anyhow::anyhow!("{why}; hunt at real speed").into());
    }
    subject.check_needs()?;

    let orders = Orders {
        budget: arguments.budget,
        seed: arguments.seed.unwrap_or_else(Run::any_seed),
        shard: arguments.shard.unwrap_or(Shard::WHOLE),
        jobs: arguments.jobs.count(),
        expect,
        keeps_going: arguments.keep_going,
        shrinks: !arguments.no_shrink,
    };
    let usual = format!("{}, or as long as its rounds need", duration::exact(Orders::USUAL_BUDGET));
    let (budget, seed) = (orders.budget.map_or(usual, duration::exact), orders.seed);
    let id = if arguments.shard.is_some() { arguments.id.given_or_default() } else { arguments.id.given() };
    let sought = Sought { id, ..sought(&subject, &orders, how, &scope) };
    let account = Hunt::new(sought, super::typed(), orders.shard.number, seed);
    let mut hunter = Hunter::new(subject.clone(), search, orders, account)?;
    remark(&text::printable(&format!("Hunting in {} for {budget}, seed {seed}", subject.title())));
    test_options::warn_of_hopeless_promises(&subject);
    let hunted = hunter.hunt();

    let (account, digest) = (&hunter.account, Digest::of_hunt(&hunter.account));
    tell_github(|| report::markdown(&digest));
    if arguments.json {
        print(&format!("{}\n", account.json()))?;
    } else if account.covered.runs > account.covered.broken || hunted.is_ok() {
        print(&format!("\n{}", account.summary()))?;
    }
    let folder = text::printable(&hunter.folder.to_string_lossy());
    remark(&format!("{} and the runs that were kept are in {folder}", hunt::FILE));
    let failure = hunted.err().map(|error| test_options::with_advice(&subject, format!("{error:#}")));
    let accuses = account.verdict() == Verdict::Violated && expect.is_none();
    Exit::of_test(account.is_interrupted(), failure, accuses, &digest)
}

/// `scope` is what limits the search: a plan, or the kinds of fault that were added.
fn sought(subject: &Subject, orders: &Orders, search: String, scope: &str) -> Sought {
    let (workload, choices) = (&subject.workload, &subject.wish.choices);
    let source = &subject.wish.source;
    // The text with its secrets would let a reader of the hash guess them.
    let text = source.saved_text.as_ref().unwrap_or(&source.text);
    let rest = serde_json::json!([text, source.helpers, subject.runtime.name(), choices.image, scope]);
    Sought {
        fingerprint: Sha256::digest(rest.to_string())[..8].iter().map(|byte| format!("{byte:02x}")).collect(),
        workload: subject.wish.source.name.clone(),
        variant: choices.variant.clone(),
        params: workload.params.clone(),
        promises: serde_json::from_value(serde_json::json!(workload.promises)).expect("promises are a map"),
        promises_by_default: Property::ALL.into_iter().all(|property| {
            !workload.promises.contains(property) || workload.default_promises.contains(&property)
        }),
        expect: orders.expect.map(|property| property.name().to_owned()),
        nodes: choices.nodes,
        speed: choices.speed.filter(|speed| *speed != 1.0),
        search,
        shards: orders.shard.count,
        id: None,
    }
}
