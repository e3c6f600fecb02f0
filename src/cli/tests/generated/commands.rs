//! `commands.md`: the commands and their flags, from clap's definitions.

use clap::{Arg, Command};

use super::{code_list, sentence, table};

const INTRODUCTION: &str = "\
# Commands and flags

This page lists what `dethrone COMMAND --help` prints. [Running](running.md) explains a run, its
[exit codes](running.md#exit-codes) and its files.
";

pub fn page() -> String {
    let mut program = crate::cli::command().disable_help_subcommand(true);
    program.build();
    let commands = Vec::from_iter(program.get_subcommands().filter(|command| !command.is_hide_set()));
    let summary = |command: &&Command| [format!("[`{0}`](#{0})", command.get_name()), about(command)];
    let mut page =
        INTRODUCTION.to_owned() + &table(["Command", "What it does"], commands.iter().map(summary));
    for (index, command) in commands.iter().enumerate() {
        page += &section(command, &commands[..index]);
    }
    page
}

/// A flag that is the same in an earlier command is only named, with a link to that command.
fn section(command: &Command, earlier: &[&Command]) -> String {
    let usage = command.clone().render_usage().to_string();
    let usage = usage.trim_start_matches("Usage: ");
    let mut section = format!("\n## `{}`\n\n`{usage}`\n\n{}\n", command.get_name(), about(command));
    let mut own = Vec::from_iter(arguments(command));
    let mut references = Vec::new();
    for other in earlier {
        let is_shared =
            |it: &mut &Arg| !it.is_positional() && arguments(other).any(|its| row(its) == row(it));
        let shared =
            code_list(own.extract_if(.., is_shared).map(|it| format!("--{}", it.get_long().unwrap())));
        if !shared.is_empty() {
            references.push(format!("{shared} as in [`{0}`](#{0})", other.get_name()));
        }
    }
    if !references.is_empty() {
        section += &format!("It takes {}.\n", references.join("; "));
    }
    if !own.is_empty() {
        section += &table(["Argument", "Meaning"], own.into_iter().map(row));
    }
    section
}

fn about(command: &Command) -> String {
    sentence(&command.get_about().unwrap().to_string())
}

fn arguments(command: &Command) -> impl Iterator<Item = &Arg> {
    command.get_arguments().filter(|argument| !argument.is_hide_set() && argument.get_id() != "help")
}

fn row(argument: &Arg) -> [String; 2] {
    let help = argument.get_help().map(ToString::to_string).unwrap_or_default();
    let mut parts = match help.split_once(" [default: ") {
        Some((help, default)) => vec![sentence(help), format!("Default: {}.", default.trim_end_matches(']'))],
        None => vec![sentence(&help)],
    };
    if argument.get_action().takes_values() {
        let choices = code_list(argument.get_possible_values().iter().map(|value| value.get_name()));
        parts.extend((!choices.is_empty()).then(|| format!("One of {choices}.")));
        let defaults = code_list(argument.get_default_values().iter().map(|value| value.to_string_lossy()));
        parts.extend((!defaults.is_empty()).then(|| format!("Default: {defaults}.")));
    }
    if matches!(argument.get_action(), clap::ArgAction::Append) && !argument.is_positional() {
        parts.push("May be repeated.".to_owned());
    }
    [format!("`{argument}`"), parts.join(" ")]
}
