//! `dethrone try`: starts a workload with no faults, and shows each raw reply beside what was read from it.

use std::time::Duration;

use anyhow::Context;

use super::output::{print, remark};
use super::{Exit, Failure, test_options};
use crate::check::{self, Verdict};
use crate::controller::Task;
use crate::history::History;
use crate::journal::Fate;
use crate::launcher::{Audience, RunDir, TryOutput};
use crate::model::{Node, text};
use crate::workload::{Register, Workload};

#[derive(Debug, clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    config: test_options::Arguments,
    /// Then keep the cluster up, and open a shell in this node
    #[arg(long, value_name = "NODE", num_args = 0..=1, default_missing_value = "n1")]
    shell: Option<String>,
}

pub fn main(arguments: Arguments) -> Result<Exit, Failure> {
    let config = arguments.config.load(&test_options::Terms::default())?;
    let shell = arguments.shell.map(|name| node(&config.workload, &name)).transpose()?;
    let mut header = config.header("none", Duration::ZERO, 0);
    header.run.command = super::typed();
    config.check_needs()?;
    let mut dir = RunDir::begin(RunDir::reserve(&config.home(), "0")?, &header, &config.options.source)?;
    let (name, nodes) =
        (text::printable(&config.options.source.name), text::counted(header.nodes.len(), "node"));
    remark(&format!(
        "Trying {name}: {nodes}, runtime {}, no faults. Each kind of reply is shown a few times.\n",
        header.run.runtime
    ));
    let mut inspector = TryOutput::default();
    let outcome = test_options::launch(
        &config,
        &config.spec(Task::Try { shell }),
        &mut dir,
        Audience::TryOutput(&mut inspector),
    );
    inspector.conclude();
    dir.flush()?;
    remark(&format!("\nThe history and the logs are in {}", text::printable(&dir.path.to_string_lossy())));
    if outcome.interrupted {
        return Ok(Exit::Interrupted);
    }
    if let Some(message) = outcome.failure {
        return Err(Failure { exit: Exit::Broken, message });
    }
    let history = History::open(dir.history_path()).context("cannot read back the history")?;
    let (exit, words) = assess(&config.workload, &inspector, &history);
    print(&format!("{}\n", text::printable(&words)))?;
    Ok(exit)
}

fn node(workload: &Workload, name: &str) -> Result<Node, Failure> {
    let nodes = workload.nodes();
    nodes.iter().find(|node| node.as_str() == name).cloned().ok_or_else(|| {
        let hint = text::suggest(name, nodes.iter().map(Node::as_str));
        Failure::bad_input(text::printable(&format!("--shell: there is no node `{name}`; {hint}")))
    })
}

/// Whether the file fits the system. It says nothing of the promises, which only faults can test.
fn assess(workload: &Workload, inspector: &TryOutput, history: &History) -> (Exit, String) {
    let findings = check::check(history, &[]);
    let mut broken = findings
        .properties
        .iter()
        .filter(|found| found.promised && found.outcome.verdict() == Verdict::Violated);
    if let Some(found) = broken.next() {
        let (name, summary) = (found.property.name(), &found.outcome.violations()[0].summary);
        return (
            Exit::Violated,
            format!("{name} is violated with no fault at all, so first suspect the file: {summary}"),
        );
    }
    let unmet = history.nemesis.unmet.first().map(|wait| wait.note.clone());
    let unreadable = ["probe", "write", "read", Register::READ, Register::WRITE, Register::CAS, "witness"]
        .into_iter()
        .find(|purpose| inspector.count(purpose, Fate::Unreadable) > 0);
    let unreadable =
        unreadable.map(|purpose| format!("some replies to [{purpose}] could not be read, as shown above"));
    let hopeless = workload.hopeless_promises().next();
    let hopeless = hopeless
        .map(|(property, lack)| format!("{} cannot pass, since the workload has no {lack}", property.name()));
    match unreadable.or(unmet).or(hopeless) {
        Some(why) => (Exit::Inconclusive, format!("Not ready for faults: {why}")),
        None => (
            Exit::Passed,
            "The file fits the system. To test its promises, use `dethrone run` in place of `try`."
                .to_owned(),
        ),
    }
}
