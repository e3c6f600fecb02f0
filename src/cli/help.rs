//! The examples in `--help`, shell completions and manual pages.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Command;
use clap_complete::Shell;

use super::Failure;
use super::output::{print, status};
use crate::launcher::reports::Document;
use crate::model::text::printable;

/// Each command's help shows its own examples. The program's help shows the first example of each command.
pub const EXAMPLES: &str = "\
dethrone run raft
dethrone run raft --variant acks-before-commit --nemesis isolate-leader
dethrone run my-service.toml --nodes 5 --duration 1m
dethrone init my-service.toml
dethrone init --template redis
dethrone try my-service.toml
dethrone try my-service.toml --shell n2
dethrone hunt my-service.toml --budget 5m
dethrone hunt raft --variant forgets-term
dethrone replay results/latest --times 10
dethrone shrink results/latest
dethrone measure raft --trials 100 --sweep timeout_max_ms=175,300
dethrone measure etcd --fault isolate
dethrone serve my-service.toml
dethrone check results/latest
dethrone check store/latest/history.edn --model register
dethrone export results/latest
dethrone report results
dethrone completions bash > ~/.local/share/bash-completion/completions/dethrone
dethrone completions fish > ~/.config/fish/completions/dethrone.fish
dethrone manual ~/.local/share/man/man1";

const EXIT_CODES: &str = "Exit codes: 0 passed, 1 violated, 2 bad arguments or file, 3 inconclusive, 4 could not run, 130 interrupted";

fn command_of(example: &str) -> Option<&str> {
    example.split(' ').nth(1)
}

pub fn add_examples(program: Command) -> Command {
    let listed = |examples: &[&str]| format!("Examples:\n  {}", examples.join("\n  "));
    let mut firsts = Vec::from_iter(EXAMPLES.lines());
    firsts.dedup_by_key(|example| command_of(example));
    program.after_help(format!("{}\n\n{EXIT_CODES}", listed(&firsts))).mut_subcommands(|command| {
        let is_own = |example: &&str| command_of(example) == Some(command.get_name());
        match Vec::from_iter(EXAMPLES.lines().filter(is_own)).as_slice() {
            [] => command,
            own => command.after_help(listed(own)),
        }
    })
}

pub fn print_completions(mut program: Command, shell: Shell) -> Result<()> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut program, "dethrone", &mut script);
    print(&String::from_utf8_lossy(&script))
}

pub fn write_manual(program: Command, dir: &Path) -> Result<(), Failure> {
    let mut program = program.disable_help_subcommand(true);
    program.build();
    let source = format!("dethrone {}", env!("CARGO_PKG_VERSION"));
    let commands = program.get_subcommands().filter(|command| !command.is_hide_set()).chain([&program]);
    // An empty date would shift the fields that follow it.
    let page = |command: &Command| clap_mangen::Man::new(command.clone()).date(" ").source(&source);
    let pages = Vec::from_iter(commands.map(page));
    for page in &pages {
        Document::ManualPage.check_overwrite(&dir.join(page.get_filename()), "name another directory")?;
    }
    std::fs::create_dir_all(dir)
        .and_then(|()| pages.iter().try_for_each(|page| page.generate_to(dir).map(drop)))
        .with_context(|| printable(&format!("cannot write to {} (name another directory)", dir.display())))?;
    status!("Wrote dethrone.1, and a page for each command, to {}", dir.display());
    Ok(())
}
