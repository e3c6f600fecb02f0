//! `dethrone check` as a user runs it.

mod command;
mod formats;
mod hunt_page;
mod hunts;
mod input;
mod jepsen;
mod recorded;
mod reports;
mod shapes;
mod summary;

use std::process::Command;

use serde_json::Value;

/// What the program printed, and how it ended.
#[derive(Debug)]
struct Checked {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Checked {
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

fn command() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dethrone"));
    command.arg("check").env_remove("CLICOLOR_FORCE").env_remove("GITHUB_STEP_SUMMARY");
    command
}

fn check(arguments: &[&str]) -> Checked {
    let output = command().args(arguments).output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Checked { code: output.status.code().unwrap(), stdout: text(output.stdout), stderr: text(output.stderr) }
}

/// Checks a run's directory whose history has this content.
fn check_content(content: impl AsRef<[u8]>, flags: &[&str]) -> Checked {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("history.jsonl"), content).unwrap();
    check(&[&[dir.path().to_str().unwrap()], flags].concat())
}

fn path(recorded: &str) -> String {
    format!("{}/tests/histories/{recorded}.jsonl", env!("CARGO_MANIFEST_DIR"))
}

fn content(recorded: &str) -> String {
    std::fs::read_to_string(path(recorded)).unwrap()
}
