//! `dethrone check`: judges saved histories.

use std::path::PathBuf;

use super::output::{print, remark};
use super::{Exit, Failure};
use crate::check::{self, Verdict};
use crate::history::History;
use crate::launcher::reports;
use crate::model::{Promise, Property};
use crate::report::{self, Digest};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    /// A history in JSON Lines, or a run's folder
    #[arg(required = true, value_name = "HISTORY")]
    histories: Vec<PathBuf>,
    /// Add or change a promise; NAME=false withdraws it
    #[arg(long = "promise", value_name = "NAME[=VALUE]")]
    promises: Vec<Promise>,
    /// What the reads and writes mean, for a history with no header
    #[arg(long)]
    model: Option<Model>,
    /// Also write the page that explains the result, for one history
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Print each result as one line of JSON
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
enum Model {
    /// Values are added, and a final read lists them; promises no-lost-writes
    Set,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let implied = arguments.model.map(|Model::Set| Property::NoLostWrites.name().parse::<Promise>());
    let implied = implied.transpose().map_err(Failure::bad_input)?;
    let promises: Vec<Promise> = implied.into_iter().chain(arguments.promises).collect();
    if arguments.html.is_some() && arguments.histories.len() > 1 {
        return Err(Failure::bad_input(
            "--html writes the page of one history; check each alone, or use `dethrone report`",
        ));
    }
    let typed = Vec::from_iter(std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()));
    let (mut exits, mut separator) = (Vec::new(), "");
    for path in &arguments.histories {
        let history = match History::open(path) {
            Ok(history) => history,
            Err(error) => {
                remark(&format!("error: {error}"));
                exits.push(Exit::BadInput);
                continue;
            }
        };
        let findings = check::check(&history, &promises);
        exits.push(findings.verdict().into());
        if arguments.json {
            print(&format!("{}\n", report::json(&history, &findings)))?;
        } else {
            print(&format!("{separator}{}", report::summary(&history, &findings)))?;
            separator = "\n";
        }
        let digest = || Digest::new(&history, &findings, &typed);
        super::output::tell_github(|| report::markdown(&digest()));
        if let Some(page) = &arguments.html {
            if page.canonicalize().is_ok_and(|page| history.path.canonicalize().is_ok_and(|own| own == page))
            {
                return Err(Failure::bad_input(
                    "--html names the history itself; name another file for the page",
                ));
            }
            let written = reports::write(page, &report::page(&history, &findings, &digest()));
            // A violation outranks a failure of the tool.
            let exit = if findings.verdict() == Verdict::Violated { Exit::Violated } else { Exit::Broken };
            written.map_err(|error| Failure { exit, ..error.into() })?;
        }
    }
    let gravest =
        [Exit::BadInput, Exit::Violated, Exit::Inconclusive].into_iter().find(|exit| exits.contains(exit));
    Ok(gravest.unwrap_or(Exit::Passed))
}
