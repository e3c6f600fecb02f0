//! The page that `dethrone report` writes for a saved hunt.

use std::fs;
use std::path::Path;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::hunts::{calm, dated, report, sample};

const SAVED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1-results/hunt");

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path.as_ref()).unwrap_or_else(|error| panic!("{}: {error}", path.as_ref().display()))
}

/// What a reader sees of a page.
fn text(page: &str) -> String {
    Regex::new("<[^>]*>").unwrap().replace_all(page, "").replace("&#39;", "'").replace("&quot;", "\"")
}

fn links(page: &str) -> Vec<&str> {
    page.split("<a href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()).collect()
}

/// A hunt that is not in shards, found nothing and has played all its rounds.
fn passed() -> Value {
    let mut hunt = dated(1, "01T03", 0, None);
    hunt["sought"]["shards"] = json!(1);
    hunt["command"] = json!(["hunt", "raft", "--budget=25s", "--seed", "1", "--jobs", "2"]);
    hunt
}

fn page_of(hunt: &Value) -> String {
    read(report(&[hunt.to_string()]).0.path().join("moved/0/report.html"))
}

/// The text of the steps that the page suggests, once `changes` are made to a hunt that passed.
fn next_steps(changes: &[(&str, &str, Value)]) -> String {
    let mut hunt = passed();
    for (parent, key, value) in changes {
        hunt.pointer_mut(parent).unwrap()[key] = value.clone();
    }
    let page = page_of(&hunt);
    text(page.split("id=\"next-steps\">").nth(1).unwrap().split("</section>").next().unwrap())
}

#[test]
fn a_find_has_its_story_its_replay_and_a_link_to_its_run_wherever_the_hunt_has_moved() {
    let dir = tempfile::tempdir().unwrap();
    let hunt = dir.path().join("a hunt");
    assert!(Command::new("cp").args(["-r", SAVED]).arg(&hunt).status().unwrap().success());
    let mut command = Command::new(env!("CARGO_BIN_EXE_dethrone"));
    command.args(["report", "a hunt"]).current_dir(&dir).env_remove("GITHUB_STEP_SUMMARY");
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("a hunt/report.html"), "{output:?}");

    let page = read(hunt.join("report.html"));
    let [link] = links(&page)[..] else { panic!("{page}") };
    let run = hunt.join(link);
    let story =
        |page: &str| text(page.split("class=\"story\">").nth(1).unwrap().split("</ol>").next().unwrap());
    assert!(story(&page).contains("2 was not among them") && text(&read(&run)).contains(&story(&page)));
    assert!(
        text(&page).contains(&format!(
            "dethrone replay '{}'",
            run.parent().unwrap().canonicalize().unwrap().display()
        ))
    );
    assert!(links(&read(dir.path().join("results/index.html"))).contains(&"./../a%20hunt/report.html"));

    // The page does not make the directory look like that of a run.
    fs::remove_file(hunt.join("hunt.json")).unwrap();
    let output = command.output().unwrap();
    assert!(String::from_utf8_lossy(&output.stderr).contains("its hunt.json is missing"), "{output:?}");
}

#[test]
fn shards_of_the_first_format_get_a_joined_page_though_their_runs_are_gone() {
    let (dir, ..) = report(&[sample().to_string(), calm(2).to_string()]);
    assert_eq!(links(&read(dir.path().join("results/index.html"))), ["./hunt-1.html"]);
    let page = read(dir.path().join("results/hunt-1.html"));
    for words in [
        "Hunt of raft (acks-before-commit) in 2 shards",
        "the final read on n1 lacks 9 acknowledged writes",
        "Shrunk from 6 steps on 3 nodes to 3 steps",
        "isolate = \"leader\"",
        "4 runs in",
        "--keep-going",
        "did not finish shrinking",
    ] {
        assert!(text(&page).contains(words), "{words}: {}", text(&page));
    }
    assert_eq!(links(&page), [""; 0], "no link leads to a page that is not there");
    assert!(read(dir.path().join("moved/1/report.html")).contains("shard 2 of 2"));

    let (dir, ..) = report(&[calm(1).to_string()]);
    assert!(text(&read(dir.path().join("results/hunt-1.html"))).contains("--budget 25s --shard 2/2"));
}

#[test]
fn the_next_steps_follow_from_what_the_hunt_left_untested() {
    let rounds = "/shards/0/rounds";
    let owed = [
        (rounds, "owed", json!([{"plan": "split", "round": "Split"}])),
        (rounds, "needs_ns", json!(85e9 as u64)),
    ];
    let kinds = [("/covered", "kinds", json!(["network", "pause"])), (rounds, "landed", json!(["network"]))];
    let unproved = json!({"promised": true, "inconclusive": 2, "reason": "no leader was cut off"});
    let cases: [(&[_], &[&str], &str); 7] = [
        (&owed, &["1 round still to play", "about 90s", "dethrone hunt raft --jobs 2\n"], "Hunt for longer"),
        (
            &kinds,
            &["tolerates pause, but no such fault", "left out crash, ", "--tolerate crash"],
            "still to play",
        ),
        (
            &[(rounds, "not_landed", json!({"wipe": "no disk"}))],
            &["Make wipe faults land", "no disk"],
            "left out",
        ),
        (
            &[("/covered", "late_states", json!(3))],
            &["3 of the 14", "--jobs 2 --budget 5m --corpus"],
            "--seed",
        ),
        (&[("/covered", "late_states", json!(0))], &["No new state appeared"], "Hunt for longer"),
        (
            &[("/properties", "elects-within", unproved)],
            &["evidence for elects-within", "no leader was cut off"],
            "Fix",
        ),
        (&[("/shards/0", "ending", json!("interrupted"))], &["Run the hunt to its end"], "missing shards"),
    ];
    for (changes, present, absent) in cases {
        let steps = next_steps(changes);
        assert!(present.iter().all(|words| steps.contains(words)) && !steps.contains(absent), "{steps}");
    }
}

#[test]
fn a_find_that_only_fast_clocks_showed_is_not_called_a_bug() {
    let mut hunt = sample();
    (
        hunt["properties"]["no-lost-writes"]["unconfirmed"],
        hunt["properties"]["no-stale-writes"]["violated"],
    ) = (json!(2), json!(0));
    let page = text(&page_of(&hunt));
    assert!(page.contains("Not confirmed: lost writes") && page.contains("--speed 1"), "{page}");
    assert!(!page.contains("Fix the violation"), "{page}");
}

#[test]
fn text_from_nodes_and_users_stays_text() {
    let hostile = "`<img src=x>`\u{1b}";
    let mut hunt = dated(1, "01T03", 0, Some(hostile));
    let round = json!([{"plan": hostile, "round": hostile, "why": hostile}]);
    hunt["shards"][0]["rounds"] =
        json!({"owed": round, "unplayable": round, "landed": [], "not_landed": {hostile: hostile}});
    hunt["broken"] = json!([{"why": hostile, "run": hostile}]);
    hunt["known"] = json!([{"description": hostile, "property": hostile, "count": 1}]);
    hunt["covered"]["rounds"] = json!({hostile: {"count": 1, "time_ns": 1}});
    hunt["covered"]["matrix"] = json!([{"situation": hostile, "covered": ["<img crash"]}]);
    (hunt["command"], hunt["sought"]["workload"]) = (json!(["hunt", hostile]), json!(hostile));
    let calm = page_of(&hunt);
    (hunt["finds"], hunt["properties"]) = (sample()["finds"].take(), sample()["properties"].take());
    let find = &mut hunt["finds"][0];
    (find["summary"], find["logs"], find["runs"]) =
        (json!(hostile), json!({hostile: [hostile]}), json!([hostile]));
    (find["shrunk"]["steps"], find["shrunk"]["command"]) = (json!([hostile]), json!([hostile]));
    for page in [calm, page_of(&hunt)] {
        assert!(
            page.contains("&lt;img src=x&gt;") && !page.contains("<img") && !page.contains('\u{1b}'),
            "{page}"
        );
    }
}

#[test]
fn somebody_elses_page_is_left_as_it_is() {
    for file in ["moved/0/report.html", "results/hunt-1.html"] {
        let (dir, ..) = report(&[sample().to_string()]);
        fs::write(dir.path().join(file), "mine").unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_dethrone"));
        let output =
            command.args(["report", "moved"]).current_dir(&dir).env_remove("GITHUB_STEP_SUMMARY").output();
        assert_eq!(
            (output.unwrap().status.code(), &*read(dir.path().join(file))),
            (Some(2), "mine"),
            "{file}"
        );
    }
}
