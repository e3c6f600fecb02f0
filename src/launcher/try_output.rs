//! Shows a trial: each kind of reply beside what was read from it, and then perhaps a shell in a node.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use console::style;
use tokio::process::{Child, Command};

use crate::journal::{Exchange, Fate};
use crate::model::Node;
use crate::model::text::{listed, printable};

/// For how many nodes and groups one kind of reply is shown.
const MOST_OF_A_KIND: usize = 3;

/// How many different complaints about one kind of request are shown.
const MOST_COMPLAINTS: usize = 5;

/// A bash where there is one, with a prompt that says where it is.
const SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"];

#[derive(Default)]
pub struct TryOutput {
    /// In the order in which each purpose first came.
    purposes: Vec<(String, BTreeMap<Fate, Kind>)>,
    pub entrance: Vec<String>,
    /// Whether the tally has been shown, and with it why the trial failed, if it did.
    pub has_concluded: bool,
}

#[derive(Default)]
struct Kind {
    count: usize,
    /// What told apart those that were shown.
    shown: Vec<String>,
}

impl TryOutput {
    pub fn count(&self, purpose: &str, fate: Fate) -> usize {
        let fates = self.purposes.iter().find(|(known, _)| known == purpose);
        fates.and_then(|(_, fates)| fates.get(&fate)).map_or(0, |kind| kind.count)
    }

    pub fn see(&mut self, exchange: &Exchange) {
        if self.has_concluded {
            return;
        }
        let Exchange { purpose, node, group, sent, reply, fate, reading } = exchange;
        let at = self.purposes.iter().position(|(known, _)| known == purpose).unwrap_or_else(|| {
            self.purposes.push((purpose.clone(), BTreeMap::new()));
            self.purposes.len() - 1
        });
        let kind = self.purposes[at].1.entry(*fate).or_default();
        kind.count += 1;
        let group = group.as_ref().map(|group| format!(", group {group}")).unwrap_or_default();
        let without_numbers = |text: &str| text.chars().filter(|c| !c.is_ascii_digit()).collect();
        let (mark, most) = match fate {
            Fate::Claim | Fate::Ok => (format!("{node}{group}"), MOST_OF_A_KIND),
            Fate::Fail | Fate::Unmatched => {
                (without_numbers(reply.as_deref().unwrap_or_default()), MOST_COMPLAINTS)
            }
            Fate::Unreadable | Fate::NoReply => (without_numbers(reading), MOST_COMPLAINTS),
        };
        if kind.shown.len() == most || kind.shown.contains(&mark) {
            return;
        }
        kind.shown.push(mark);
        let lines = |text: &str| Vec::from_iter(text.lines().map(printable)).join("\n          ");
        let (label, reading) = match fate {
            Fate::Claim | Fate::Ok | Fate::Fail => ("read", style(lines(reading)).green()),
            Fate::Unmatched => ("read", style(lines(reading)).yellow()),
            Fate::Unreadable => ("error", style(lines(reading)).red()),
            Fate::NoReply => ("reply", style(format!("none: {}", lines(reading))).dim()),
        };
        let reply = reply.as_ref().map(|reply| format!("  reply   {}\n", lines(reply))).unwrap_or_default();
        let title = style(printable(&format!("{purpose}, {node}{group}"))).bold();
        // A reader that has seen enough changes nothing.
        _ = writeln!(std::io::stdout(), "{title}\n  sent    {}\n{reply}  {label:<8}{reading}\n", lines(sent));
    }

    /// Shows how often each kind of reply came.
    pub fn conclude(&mut self) {
        if std::mem::replace(&mut self.has_concluded, true) {
            return;
        }
        let width = self.purposes.iter().map(|(purpose, _)| purpose.len()).fold(8, usize::max);
        for (purpose, fates) in &self.purposes {
            let counts = fates.iter().map(|(fate, kind)| {
                let words = match fate {
                    Fate::Claim => "yes",
                    Fate::Ok if purpose == "probe" => "no",
                    Fate::Ok => "ok",
                    Fate::Fail => "failed",
                    Fate::Unmatched => "matched no rule",
                    Fate::Unreadable => "unreadable",
                    Fate::NoReply => "without a reply",
                };
                format!("{} {words}", kind.count)
            });
            _ = writeln!(std::io::stdout(), "{:<width$} {}", style(purpose).bold(), listed(counts, 6));
        }
    }

    /// Opens a shell in a node, on this process's own streams.
    pub fn open_shell(&self, node: &Node, env: &BTreeMap<String, String>) -> Result<Child> {
        let (program, words) =
            self.entrance.split_first().context("the runtime named no way into the node")?;
        let variables = env.iter().map(|(name, value)| format!("{name}={value}"));
        let mut command = Command::new(program);
        command
            .args(words)
            .args(["env", &format!("PS1={node}:\\w# ")])
            .args(variables)
            .args(SHELL)
            .kill_on_drop(true);
        command.spawn().with_context(|| {
            format!("cannot open a shell with `{program}`; install it, or leave out --shell")
        })
    }
}
