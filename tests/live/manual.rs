//! The commands of the reference, run page by page and in order. Only how long they go on is changed.
//!
//! The commands of docs/evidence/experiments.md take hours, so `src/cli/tests.rs` only checks their rows. The pages on Docker, on the
//! specimens and on real systems have `docker.rs`, `specimens.rs` and `systems.rs`. `systems.rs` also has the README's finding.
//! `walkthroughs.rs` follows the walk-throughs, which have the commands of docs/start/your-system.md and docs/reference/work.md too.

use std::fs;
use std::os::unix::fs::symlink;

use regex::Regex;

use crate::harness::{CommandOutput, DETHRONE, PROJECT, WorkDir};
use crate::machine::need;

/// The flags that keep each command short, and its load small.
fn shortening_flags(command: &str) -> &'static [(&'static str, &'static str)] {
    match command {
        "run" => &[("--duration", "0s")],
        "hunt" | "shrink" => &[("--budget", "2s"), ("--jobs", "2")],
        "replay" => &[("--times", "1")],
        "measure" => &[("--trials", "1"), ("--limit", "3s")],
        _ => &[],
    }
}

/// The arguments of each command on a page.
fn commands(page: &str) -> Vec<Vec<String>> {
    let page = fs::read_to_string(format!("{PROJECT}/{page}")).unwrap().replace("\\\n", " ");
    let command = Regex::new(r"(?m)^(?:\$ )?dethrone (.*)").unwrap();
    let blocks = page.split("```").skip(1).step_by(2);
    let blocks = blocks.filter(|block| block.starts_with("sh\n") || block.starts_with("console\n"));
    let found = blocks.flat_map(|block| command.captures_iter(block));
    let commands = Vec::from_iter(found.map(|found| shlex::split(&found[1]).unwrap()));
    assert!(!commands.is_empty());
    commands
}

/// Each command must come to a verdict. Other tests check which verdict it is, in runs of full length.
fn follow(work_dir: &WorkDir, page: &str) {
    for dir in ["examples", "tests"] {
        _ = symlink(format!("{PROJECT}/{dir}"), work_dir.path(dir));
    }
    for mut words in commands(page) {
        // A hunt this short may have found nothing.
        if words[0] == "replay" {
            work_dir
                .dethrone("run bully --nodes 3 --nemesis split --duration 0s --expect one-leader-at-a-time")
                .exits(0);
        }
        for (flag, value) in shortening_flags(&words[0]) {
            if let Some(place) = words.iter().position(|word| word == flag) {
                words.drain(place..place + 2);
            }
            words.extend([flag, value].map(ToString::to_string));
        }
        let output = CommandOutput::from(work_dir.command(DETHRONE, "").args(&words).output().unwrap());
        assert!(matches!(output.code, Some(0 | 1 | 3)), "{page}: {words:?}: {output:?}");
    }
}

/// Puts a sample where the manual has the reader's own file.
fn copy_sample(work_dir: &WorkDir, name: &str, sample: &str) {
    fs::create_dir_all(work_dir.path(name).parent().unwrap()).unwrap();
    fs::copy(format!("{PROJECT}/tests/{sample}"), work_dir.path(name)).unwrap();
}

#[test]
fn the_pages_on_results_can_be_followed() {
    need!("sandbox", "gzip");
    let work_dir = WorkDir::new();
    copy_sample(&work_dir, "history.jsonl", "formats/1/history.jsonl");
    copy_sample(&work_dir, "store/latest/history.edn", "fuzz/jepsen/register.edn");
    copy_sample(&work_dir, "jepsen.log", "fuzz/jepsen/register.log");
    CommandOutput::from(work_dir.command("gzip", "jepsen.log").output().unwrap()).exits(0);
    for page in
        ["docs/reference/linearizability.md", "docs/reference/history.md", "docs/reference/reports.md"]
    {
        follow(&work_dir, page);
    }
}

#[test]
fn the_pages_on_ci_drivers_and_hunting_can_be_followed() {
    need!("sandbox", "python3");
    let work_dir = WorkDir::new();
    for page in ["docs/reference/drivers.md", "docs/reference/hunting.md", "docs/reference/search.md"] {
        follow(&work_dir, page);
    }
}

#[test]
fn the_page_on_serving_can_be_followed() {
    need!("sandbox");
    follow(&WorkDir::new(), "docs/reference/serve.md");
}

#[test]
fn the_pages_on_faults_and_measuring_can_be_followed() {
    need!("sandbox", "clocks", "disks", "etcd");
    for page in [
        "docs/reference/clocks.md",
        "docs/reference/disks.md",
        "docs/reference/network.md",
        "docs/reference/operations.md",
        "docs/reference/measuring.md",
    ] {
        follow(&WorkDir::new(), page);
    }
}

#[test]
fn the_recipes_for_github_actions_pass_actionlint() {
    need!("actionlint", "git");
    let work_dir = WorkDir::new();
    // actionlint checks the inputs of an action only if that is in the workflow's own repository.
    CommandOutput::from(work_dir.command("git", "init").output().unwrap()).exits(0);
    fs::create_dir_all(work_dir.path(".github/workflows")).unwrap();
    work_dir.write("action.yml", include_str!("../../action.yml"));
    let page = include_str!("../../docs/start/ci.md");
    let page = page.replace(concat!("OWNER/dethrone@v", env!("CARGO_PKG_VERSION")), "./");
    let recipes = Vec::from_iter(page.split("```").filter_map(|block| block.strip_prefix("yaml\nname: ")));
    assert_eq!(recipes.len(), 2);
    for recipe in recipes {
        assert!(recipe.contains("uses: ./\n"), "the recipe does not use this version's action:\n{recipe}");
        work_dir.write(".github/workflows/chaos.yml", &format!("name: {recipe}"));
        CommandOutput::from(work_dir.command("actionlint", "").output().unwrap()).exits(0);
    }
}
