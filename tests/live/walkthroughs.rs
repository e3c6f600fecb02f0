//! Follows each walk-through in an empty directory, exactly as its page shows it.
//!
//! | On the page | The test |
//! |---|---|
//! | a `console` block | runs each `$ COMMAND` with `sh`, and with dethrone on `PATH`. A `\` continues a line |
//! | `$ echo $?` and a number | requires that exit code of the command before it. Any other command must exit with 0 |
//! | a line of output that gives a verdict | requires that verdict; see [`verdict`] |
//! | a block after a paragraph that ends in ``as `FILE`:`` | writes the block to that file |
//! | a `diff` block after a paragraph that ends in `` `FILE`:`` | makes that one change in the file |
//! | any other block, such as `sh` | leaves it alone: it installs something, takes minutes, or needs the reader's own program |

use std::path::Path;
use std::{env, fs};

use regex::Regex;

use crate::harness::{CommandOutput, DETHRONE, PROJECT, WorkDir};
use crate::machine::need;

/// Makes a test for each page, which needs the listed things on the machine.
macro_rules! walkthroughs {
    ($($test:ident: $page:literal needs $($need:literal),+;)*) => {
        const PAGES: &[&str] = &[$($page),*];
        $(
            #[test]
            fn $test() {
                need!($($need),+);
                follow(&fs::read_to_string(Path::new(PROJECT).join($page)).unwrap());
            }
        )*
    };
}

walkthroughs! {
    first_verdict: "docs/start/first-verdict.md" needs "sandbox";
    lock_or_lease: "docs/start/lock-or-lease.md" needs "sandbox", "redis-server", "/usr/lib/python3/dist-packages/redis";
    consensus: "docs/start/consensus.md" needs "sandbox";
    database: "docs/start/database.md" needs "sandbox", "redis-server", "redis-cli";
    ci: "docs/start/ci.md" needs "sandbox";
}

const SHOW_EXIT_CODE: &str = "echo $?\n";

fn follow(page: &str) {
    let work_dir = WorkDir::new();
    let block =
        Regex::new(r"(?ms)(?:(?<as>\bas\s)?`(?<file>[^`\s]+)`:\n\n)?^```(?<language>\w*)\n(?<text>.*?)^```")
            .unwrap();
    let mut commands = 0;
    for block in block.captures_iter(page) {
        match &block["language"] {
            "console" => commands += run_commands(&work_dir, &block["text"]),
            "diff" => apply_diff(&work_dir.path(&block["file"]), &block["text"]),
            _ if block.name("as").is_some() => _ = work_dir.write(&block["file"], &block["text"]),
            _ => {}
        }
    }
    assert!(commands > 0, "the page has no command in a `console` block");
}

/// Runs the commands of a `console` block, and returns how many there were.
fn run_commands(work_dir: &WorkDir, block: &str) -> usize {
    let block = format!("\n{}", block.replace("\\\n", ""));
    let mut entries = block.split("\n$ ").skip(1).peekable();
    let path = format!("{}:{}", Path::new(DETHRONE).parent().unwrap().display(), env::var("PATH").unwrap());
    let mut count = 0;
    while let Some(entry) = entries.next() {
        let (command, shown) = entry.split_once('\n').unwrap_or((entry, ""));
        let code = entries.next_if(|next| next.starts_with(SHOW_EXIT_CODE));
        let code = code.map_or(0, |entry| entry[SHOW_EXIT_CODE.len()..].trim().parse().unwrap());
        println!("$ {command}");
        let output = work_dir.command("sh", "-c").arg(command).env("PATH", &path).output().unwrap();
        let CommandOutput { stdout, stderr, .. } = CommandOutput::from(output).exits(code);
        let printed = Vec::from_iter(stdout.lines().chain(stderr.lines()).flat_map(verdict));
        for shown in shown.lines().flat_map(verdict) {
            assert!(
                printed.contains(&shown),
                "the page shows `{shown}`, but the output is:\n{stdout}{stderr}"
            );
        }
        count += 1;
    }
    count
}

/// The verdict that a line gives: that of a run, as in `VIOLATED`, or of a promise, as in `passed recovers`. The rest of
/// the output has times and nodes' names, which differ from run to run.
fn verdict(line: &str) -> Option<String> {
    match Vec::from_iter(line.split([' ', ':', ',']).filter(|word| !word.is_empty()))[..] {
        [run @ ("PASSED" | "VIOLATED" | "INCONCLUSIVE"), ..] => Some(run.to_owned()),
        [verdict @ ("passed" | "violated" | "inconclusive"), promise, ..] => {
            Some(format!("{verdict} {promise}"))
        }
        _ => None,
    }
}

fn apply_diff(file: &Path, diff: &str) {
    let without = |sign: char| {
        String::from_iter(
            diff.split_inclusive('\n').filter(|line| !line.starts_with(sign)).map(|line| &line[1..]),
        )
    };
    let (text, old, new) = (fs::read_to_string(file).unwrap(), without('+'), without('-'));
    assert_eq!(text.matches(&old).count(), 1, "{} must have these lines once:\n{old}", file.display());
    fs::write(file, text.replace(&old, &new)).unwrap();
}

#[test]
fn every_page_that_shows_an_exit_code_is_followed() {
    for entry in fs::read_dir(format!("{PROJECT}/docs/start")).unwrap() {
        let page = format!("docs/start/{}", entry.unwrap().file_name().display());
        let text = fs::read_to_string(Path::new(PROJECT).join(&page)).unwrap();
        assert!(!text.contains(SHOW_EXIT_CODE) || PAGES.contains(&&*page), "add {page} to `walkthroughs!`");
    }
}

#[test]
fn a_page_is_followed_through_its_files_changes_and_exit_codes() {
    follow(
        "Save this as `a.sh`:\n\n```sh\ntrue\nexit 3\n```\n\nChange `a.sh`:\n\n```diff\n true\n-exit 3\n+exit 4\n```\n\n\
         ```console\n$ sh \\\n  a.sh\n$ echo $?\n4\n```\n",
    );
}

#[test]
#[should_panic(expected = "Some(1)")]
fn a_page_with_a_wrong_exit_code_fails() {
    follow("```console\n$ true\n$ echo $?\n1\n```\n");
}

#[test]
#[should_panic(expected = "the page shows `passed recovers`")]
fn a_page_with_a_wrong_verdict_fails() {
    follow("```console\n$ echo violated recovers\n  passed  recovers\n```\n");
}
