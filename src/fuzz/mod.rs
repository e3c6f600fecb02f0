//! What must hold for any bytes that a parser is given. `scripts/fuzz` searches for bytes on which these panic.

#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use crate::check::{self, Limits};
use crate::history::History;
use crate::model::text;
use crate::plan::Plan;
use crate::report::{self, Digest};
use crate::source::Source;
use crate::workload::{self, Choices, Outline, Workload};
use crate::{agent, hunt, launcher, network, runtime, transport};

static RAFT: LazyLock<Workload> = LazyLock::new(|| {
    let raft = workload::BUILT_IN.find("raft").and_then(|raft| Workload::load(&raft, &Choices::default()));
    raft.expect("it is built in")
});

/// The fuzz target whose samples are in the directory of this name in `tests/fuzz`.
pub fn target(name: &str) -> fn(&[u8]) {
    match name {
        "history" | "jepsen" => history,
        "workload" => workload,
        "plan" => plan,
        "frame" => network::fuzz::frames,
        "reply" => transport::fuzz::replies,
        "hunt" => files_of_a_hunt,
        "lines" => lines,
        "compose" => compose,
        "files" => files,
        "messages" => network::fuzz::messages,
        _ => panic!("tests/fuzz has no directory `{name}`"),
    }
}

#[track_caller]
fn assert_printable(message: &str) {
    assert!(!message.is_empty());
    assert_eq!(message, text::printable_lines(message));
}

fn history(bytes: &[u8]) {
    let history = match History::read(Path::new("unsaved"), bytes, None) {
        Ok(history) => history,
        Err(error) => return assert_printable(&error.to_string()),
    };
    let findings =
        check::check_within(&history, &[], Limits { time: Duration::from_secs(1), memory_mib: 64 });
    // With our own colours off, any escape in the summary is the history's.
    console::set_colors_enabled(false);
    assert_printable(&report::summary(&history, &findings));
    assert!(report::json(&history, &findings)["verdict"].is_string());
    let digest = Digest::new(&history, &findings, &[]);
    assert_printable(&report::junit(&[&digest]));
    assert_printable(&report::markdown(&digest));
    assert!(report::page(&history, &findings, &digest).len() < 5 << 20);
}

fn source(bytes: &[u8]) -> Source {
    Source::from_text("unsaved", String::from_utf8_lossy(bytes).into_owned())
}

fn workload(bytes: &[u8]) {
    let source = source(bytes);
    let first = Outline::of(&source).ok().and_then(|outline| outline.variants.into_iter().next());
    for variant in first.map(|(name, _)| Some(name)).into_iter().chain([None]) {
        match Workload::load(&source, &Choices { variant, ..Choices::default() }) {
            Ok(workload) => assert!(!workload.candidates().is_empty()),
            Err(error) => assert_printable(&error.0),
        }
    }
}

/// A plan that loads must also load from the copy that a run saves.
fn plan(bytes: &[u8]) {
    match Plan::load(&source(bytes), &RAFT, 0) {
        Ok(plan) => {
            let saved = Plan::load(&source(plan.to_string().as_bytes()), &RAFT, 0).expect("the copy loads");
            assert_eq!(plan.rounds, saved.rounds);
        }
        Err(error) => assert_printable(&error.0),
    }
}

fn files_of_a_hunt(bytes: &[u8]) {
    console::set_colors_enabled(false);
    let shown = [hunt::fuzz::known_findings(&source(bytes)), hunt::fuzz::results(bytes)];
    shown.iter().flatten().for_each(|text| assert_printable(text));
    hunt::fuzz::corpus(bytes);
}

/// What other programs print for dethrone to read.
fn lines(bytes: &[u8]) {
    launcher::fuzz::served_requests(bytes, &RAFT);
    launcher::fuzz::checker_output(bytes);
    agent::process::fuzz::assertions(bytes);
    agent::process::fuzz::log(bytes);
    agent::process::fuzz::syslog(bytes);
}

fn compose(bytes: &[u8]) {
    workload::compose::fuzz::project(bytes).iter().for_each(|error| assert_printable(error));
}

/// The files that a workload names.
fn files(bytes: &[u8]) {
    transport::tls::fuzz::pem_file(bytes);
    if let Ok(text) = str::from_utf8(bytes) {
        runtime::docker::host::fuzz::ignore_list(text);
        runtime::docker::host::fuzz::dockerfile(text);
    }
}
