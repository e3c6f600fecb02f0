//! Checks the manual against the program: its commands parse, its files load, its links resolve, its index
//! is complete, and imports follow the order of its layers.

mod generated;
mod import_cycles;

use std::fs;
use std::path::{Path, PathBuf};

use clap::Parser;
use regex::Regex;
use serde_json::Value;

use super::{Cli, Command, help};
use crate::plan::{self, Plan};
use crate::source::Source;
use crate::workload::{self, Choices, Workload};

fn pages() -> Vec<(PathBuf, String)> {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let docs =
        walkdir::WalkDir::new(project.join("docs")).into_iter().map(|entry| entry.unwrap().path().to_owned());
    let paths = docs.filter(|path| path.extension().is_some_and(|kind| kind == "md"));
    let read = |path: PathBuf| (path.clone(), fs::read_to_string(path).unwrap());
    paths.chain(["README.md", "CONTRIBUTING.md"].map(|name| project.join(name))).map(read).collect()
}

fn blocks(language: &str) -> Vec<String> {
    let block = Regex::new(&format!("(?ms)^```{language}\n(.*?)^```")).unwrap();
    let in_page =
        |(_, page): (_, String)| Vec::from_iter(block.captures_iter(&page).map(|found| found[1].to_owned()));
    pages().into_iter().flat_map(in_page).collect()
}

#[test]
fn every_command_in_the_manual_and_the_help_parses() {
    let shown = [blocks("sh").concat(), blocks("console").concat(), help::EXAMPLES.to_owned()].concat();
    let shown = shown.replace("\\\n", " ");
    let command = Regex::new(r"(?m)^(?:\$ )?(?:dethrone|cargo run --release --) ([^>\n]*)").unwrap();
    assert!(command.find_iter(&shown).count() > 50);
    for found in command.captures_iter(&shown) {
        let words = shlex::split(&format!("dethrone {}", &found[1])).unwrap();
        let parsed = Cli::try_parse_from(words).unwrap_or_else(|error| panic!("{}: {error}", &found[0]));
        if let Command::Measure(arguments) = parsed.command {
            assert!(arguments.rows().is_ok(), "a row is not valid: {}", &found[0]);
        }
    }
}

#[test]
fn every_file_in_the_manual_is_toml_and_a_whole_workload_or_plan_loads() {
    let raft = Workload::load(&workload::BUILT_IN.find("raft").unwrap(), &Choices::default()).unwrap();
    let workers =
        workload::BUILT_IN.find(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/locks/redis")).unwrap();
    let workers = Workload::load(&workers, &Choices::default()).unwrap();
    let (mut workloads, mut plans) = (0, 0);
    for block in blocks("toml") {
        let subject = if block.contains(r#"await = "job""#) { &workers } else { &raft };
        let source = Source::from_text("example", block);
        let keys: toml::Table = source.parse().unwrap();
        if keys.contains_key("compose") {
            // The manual has no Compose file to go with it, so only its keys are checked.
            workload::Outline::of(&source).unwrap();
        } else if keys.contains_key("failover") && (keys.contains_key("probe") || keys.contains_key("work")) {
            Workload::load(&source, &Choices::default()).unwrap();
            workloads += 1;
        } else if keys.contains_key("step") || keys.contains_key("round") {
            Plan::load_whole(&source, subject).unwrap();
            plans += 1;
        }
    }
    assert!(workloads > 0 && plans > 0, "{workloads} workloads, {plans} plans");
}

#[test]
fn each_model_written_flaw_has_a_plan_that_suits_its_workload() {
    let sets = ["development", "held-out"]
        .map(|set| format!("{}/tests/scorecard/{set}", env!("CARGO_MANIFEST_DIR")));
    let mut flaws = 0;
    for program in sets.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path()) {
        let source = workload::BUILT_IN.find(&program.to_string_lossy()).unwrap();
        for (flaw, _) in workload::Outline::of(&source).unwrap().variants {
            let plan =
                crate::plan::BUILT_IN.find(&program.join(format!("{flaw}.toml")).to_string_lossy()).unwrap();
            let workload =
                Workload::load(&source, &Choices { variant: Some(flaw), ..Choices::default() }).unwrap();
            flaws += Plan::load_whole(&plan, &workload).unwrap().rounds.len();
        }
    }
    assert!(flaws >= 18, "{flaws}");
}

#[test]
fn the_plan_of_each_outage_suits_its_workload() {
    let project = env!("CARGO_MANIFEST_DIR");
    let page = fs::read_to_string(format!("{project}/docs/reference/outages.md")).unwrap();
    let command = Regex::new(r"\| `(\S+)(?: --variant (\S+))? --nemesis (\S+)` \|").unwrap();
    assert_eq!(command.find_iter(&page).count(), 7);
    let located = |name: &str| name.replace("examples/", &format!("{project}/examples/"));
    for found in command.captures_iter(&page) {
        let choices =
            Choices { variant: found.get(2).map(|name| name.as_str().to_owned()), ..Choices::default() };
        let workload =
            Workload::load(&workload::BUILT_IN.find(&located(&found[1])).unwrap(), &choices).unwrap();
        Plan::load_whole(&plan::BUILT_IN.find(&located(&found[3])).unwrap(), &workload).unwrap();
    }
}

/// The names of the fields in a part of a result, at any depth. The header's own fields and the promises' names are left out.
fn field_names(value: &Value) -> Vec<&str> {
    match value {
        Value::Object(fields) => Vec::from_iter(fields.iter().flat_map(|(name, value)| {
            let inner = match name.as_str() {
                "run" | "promises" | "logs" => Vec::new(),
                "properties" => value.as_object().unwrap().values().flat_map(field_names).collect(),
                _ => field_names(value),
            };
            inner.into_iter().chain([name.as_str()])
        })),
        Value::Array(items) => items.iter().flat_map(field_names).collect(),
        _ => Vec::new(),
    }
}

/// A result has no schema from which to generate its page, so the results of saved histories stand in for one.
#[test]
fn the_manual_names_every_field_of_a_result() {
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = fs::read_to_string(project.join("docs/reference/history.md")).unwrap();
    for sample in ["formats/1/history", "formats/work-1", "formats/machine-1", "histories/redis-cluster"] {
        let history = crate::History::open(project.join(format!("tests/{sample}.jsonl"))).unwrap();
        let result = crate::report::json(&history, &crate::check(&history, &[]));
        let mut missing = field_names(&result);
        missing.retain(|name| !page.contains(&format!("`{name}`")));
        assert!(missing.is_empty(), "describe these fields in docs/reference/history.md: {missing:?}");
    }
}

/// The anchors that GitHub makes from a page's headings.
fn anchors(page: &str) -> Vec<String> {
    let headings =
        page.lines().filter_map(|line| line.strip_prefix('#')?.trim_start_matches('#').strip_prefix(' '));
    let is_dropped = |c: char| !c.is_alphanumeric() && !"-_ ".contains(c);
    headings.map(|heading| heading.to_lowercase().replace(is_dropped, "").replace(' ', "-")).collect()
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let link = Regex::new(r"\]\(([^:)#]*)(?:#([^)]*))?\)").unwrap();
    let mut broken = Vec::new();
    for (path, page) in pages() {
        for found in link.captures_iter(&page) {
            let target = if found[1].is_empty() { path.clone() } else { path.with_file_name(&found[1]) };
            let has =
                |anchor: &str| anchors(&fs::read_to_string(&target).unwrap()).contains(&anchor.to_owned());
            if !(target.exists() && found.get(2).is_none_or(|anchor| has(anchor.as_str()))) {
                broken.push(format!("{}: {}", path.display(), &found[0]));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn every_page_of_the_manual_is_in_its_index() {
    let docs = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs");
    let index = fs::read_to_string(docs.join("README.md")).unwrap();
    let names = pages()
        .into_iter()
        .filter_map(|(path, _)| Some(path.strip_prefix(&docs).ok()?.display().to_string()));
    let missing =
        Vec::from_iter(names.filter(|name| name != "README.md" && !index.contains(&format!("]({name})"))));
    assert!(missing.is_empty(), "add these pages to docs/README.md: {missing:?}");
}

#[test]
fn imports_point_down_the_list_in_the_architecture() {
    let rows = Regex::new(r"(?m)^\| `(\w+)/` \|").unwrap();
    let layers = Vec::from_iter(
        rows.captures_iter(include_str!("../../docs/architecture.md")).map(|row| row[1].to_owned()),
    );
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for dir in fs::read_dir(&source).unwrap().flatten().filter(|entry| entry.path().is_dir()) {
        let name = dir.file_name().into_string().unwrap();
        let place =
            layers.iter().position(|layer| *layer == name).unwrap_or_else(|| panic!("{name} is not listed"));
        let barred = if name == "specimen" { &layers[..] } else { &layers[..place] };
        for file in walkdir::WalkDir::new(dir.path()).into_iter().flatten() {
            let code = fs::read_to_string(file.path()).unwrap_or_default();
            let mut upward =
                barred.iter().filter(|layer| **layer != name && code.contains(&format!("crate::{layer}::")));
            assert_eq!(upward.next(), None, "{}", file.path().display());
        }
    }
}
