//! `dethrone check`: judges saved histories.

use std::path::PathBuf;

use super::output::{print, remark};
use super::{Exit, Failure};
use crate::history::History;
use crate::model::{Promise, Property};
use crate::{check, report};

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
    }
    let gravest =
        [Exit::BadInput, Exit::Violated, Exit::Inconclusive].into_iter().find(|exit| exits.contains(exit));
    Ok(gravest.unwrap_or(Exit::Passed))
}
