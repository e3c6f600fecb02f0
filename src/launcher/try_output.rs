//! The output of `dethrone try`: each kind of reply beside what was read from it, and optionally a shell in a node.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use console::style;
use tokio::process::{Child, Command};

use crate::history::WorkReport;
use crate::journal::{Exchange, ReplyKind};
use crate::model::Node;
use crate::model::text::{listed, printable};

/// For how many nodes and groups each kind of successful reply is shown.
const MAX_SUCCESSES: usize = 3;

/// How many different errors for one kind of request are shown.
const MAX_ERRORS: usize = 5;

/// Runs bash if the node has it, and otherwise sh.
const SHELL: [&str; 3] = ["sh", "-c", "command -v bash >/dev/null && exec bash --norc; exec sh"];

#[derive(Default)]
pub struct TryOutput {
    /// The replies for each purpose, such as `probe`, in the order in which the purposes first appeared.
    purposes: Vec<(String, BTreeMap<ReplyKind, Replies>)>,
    /// The command prefix that runs a program inside the node.
    pub enter_node: Vec<String>,
    /// Whether the totals have been printed. Nothing is shown after them.
    is_finished: bool,
}

#[derive(Default)]
struct Replies {
    count: usize,
    /// The key of each reply that was shown. A reply with the same key is not shown again.
    shown: Vec<String>,
}

impl TryOutput {
    pub fn has_seen(&self, purpose: &str, reply_kind: ReplyKind) -> bool {
        self.purposes.iter().any(|(known, by_kind)| known == purpose && by_kind.contains_key(&reply_kind))
    }

    pub fn show(&mut self, exchange: &Exchange) {
        if self.is_finished {
            return;
        }
        let Exchange { purpose, node, group, sent, reply, reply_kind, reading } = exchange;
        let at = self.purposes.iter().position(|(known, _)| known == purpose).unwrap_or_else(|| {
            self.purposes.push((purpose.clone(), BTreeMap::new()));
            self.purposes.len() - 1
        });
        let replies = self.purposes[at].1.entry(*reply_kind).or_default();
        replies.count += 1;
        let group = group.as_ref().map(|group| format!(", group {group}")).unwrap_or_default();
        let without_numbers = |text: &str| text.chars().filter(|c| !c.is_ascii_digit()).collect();
        let (key, limit) = match reply_kind {
            ReplyKind::Claim | ReplyKind::Ok => (format!("{node}{group}"), MAX_SUCCESSES),
            ReplyKind::Fail | ReplyKind::Unmatched => {
                (without_numbers(reply.as_deref().unwrap_or("")), MAX_ERRORS)
            }
            ReplyKind::Unreadable | ReplyKind::NoReply => (without_numbers(reading), MAX_ERRORS),
        };
        if replies.shown.len() == limit || replies.shown.contains(&key) {
            return;
        }
        replies.shown.push(key);
        let lines = |text: &str| Vec::from_iter(text.lines().map(printable)).join("\n          ");
        let (label, reading) = match reply_kind {
            ReplyKind::Claim | ReplyKind::Ok | ReplyKind::Fail => ("read", style(lines(reading)).green()),
            ReplyKind::Unmatched => ("read", style(lines(reading)).yellow()),
            ReplyKind::Unreadable => ("error", style(lines(reading)).red()),
            ReplyKind::NoReply => ("reply", style(format!("none: {}", lines(reading))).dim()),
        };
        let reply = reply.as_ref().map(|reply| format!("  reply   {}\n", lines(reply))).unwrap_or_default();
        let title = style(printable(&format!("{purpose}, {node}{group}"))).bold();
        // A reader that closes the pipe early is no error.
        _ = writeln!(std::io::stdout(), "{title}\n  sent    {}\n{reply}  {label:<8}{reading}\n", lines(sent));
    }

    /// Shows an event of the work as a reply is shown, beside what was read from it.
    pub fn show_work(&mut self, report: &WorkReport) {
        let key = report.key.as_ref().map(|key| format!(", key = {key}")).unwrap_or_default();
        self.show(&Exchange {
            purpose: format!("work {}", report.event),
            node: report.node().clone(),
            group: None,
            sent: "nothing; the node reported this itself".to_owned(),
            reply: Some(report.note.clone()),
            reply_kind: ReplyKind::Ok,
            reading: format!("{}{key}", report.event),
        });
    }

    /// Prints how often each kind of reply came. Only the first call does so.
    pub fn print_totals(&mut self) {
        if std::mem::replace(&mut self.is_finished, true) {
            return;
        }
        let width = self.purposes.iter().map(|(purpose, _)| purpose.len()).fold(8, usize::max);
        for (purpose, by_kind) in &self.purposes {
            let counts = by_kind.iter().map(|(reply_kind, replies)| {
                let label = match reply_kind {
                    ReplyKind::Claim => "yes",
                    ReplyKind::Ok if purpose.ends_with("probe") => "no",
                    ReplyKind::Ok => "ok",
                    ReplyKind::Fail => "failed",
                    ReplyKind::Unmatched => "matched no rule",
                    ReplyKind::Unreadable => "unreadable",
                    ReplyKind::NoReply => "without a reply",
                };
                format!("{} {label}", replies.count)
            });
            _ = writeln!(std::io::stdout(), "{:<width$} {}", style(purpose).bold(), listed(counts, 6));
        }
    }

    /// Opens a shell in a node, on this process's own streams.
    pub fn open_shell(&self, node: &Node, env: &BTreeMap<String, String>) -> Result<Child> {
        let (program, prefix) = self.enter_node.split_first().context("the runtime cannot enter the node")?;
        let mut command = Command::new(program);
        command.args(prefix).args(["env", &format!("PS1={node}:\\w# ")]);
        command.args(env.iter().map(|(name, value)| format!("{name}={value}"))).args(SHELL);
        let advice = || format!("cannot open a shell with `{program}`; install it, or leave out --shell");
        command.kill_on_drop(true).spawn().with_context(advice)
    }
}
