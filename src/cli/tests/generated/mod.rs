//! Generates pages of the reference from the code, and checks that the pages in `docs/reference` are up to date.

mod commands;
mod keys;
mod promises;
mod schema;
mod steps;

use std::path::Path;
use std::{env, fs};

const REGENERATE: &str = "DETHRONE_WRITE_DOCS=1 cargo test --lib generated";

/// Marks a page as generated, below its title. Then compares it with its file, or writes the file if `DETHRONE_WRITE_DOCS` is set.
fn assert_up_to_date(name: &str, page: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/reference").join(name);
    let notice = format!("*This page is generated from the code, by `{REGENERATE}`.*");
    let page = page.replacen("\n\n", &format!("\n\n{notice}\n\n"), 1);
    if env::var_os("DETHRONE_WRITE_DOCS").is_some() {
        fs::write(&path, &page).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|saved| saved == page);
    assert!(is_current, "docs/reference/{name} is out of date. Generate it again with `{REGENERATE}`");
}

/// A Markdown table with an empty line before it. The last cell of a row is its description, which must not be empty.
fn table<const N: usize>(heading: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = format!("\n| {} |\n|{}\n", heading.join(" | "), "---|".repeat(N));
    for row in rows {
        assert!(!row[N - 1].is_empty(), "{} needs a doc comment", row[0]);
        table += &format!("| {} |\n", row.map(|cell| cell.replace('|', "\\|")).join(" | "));
    }
    table
}

/// A doc comment on one line, with a full stop at its end.
fn sentence(comment: &str) -> String {
    let line = Vec::from_iter(comment.split_whitespace()).join(" ");
    if line.is_empty() || line.ends_with('.') { line } else { line + "." }
}

/// Each word as code, with commas between them.
fn code_list(words: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    Vec::from_iter(words.into_iter().map(|word| format!("`{}`", word.as_ref()))).join(", ")
}

#[test]
fn the_page_of_commands_is_up_to_date() {
    assert_up_to_date("commands.md", &commands::page());
}

#[test]
fn the_page_of_keys_is_up_to_date() {
    assert_up_to_date("keys.md", &keys::page());
}

#[test]
fn the_page_of_steps_is_up_to_date() {
    assert_up_to_date("steps.md", &steps::page());
}

#[test]
fn the_page_of_promises_is_up_to_date() {
    assert_up_to_date("promises.md", &promises::page());
}
