//! `dethrone report`, and the files that CI reads.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};

use crate::{check_content, content};

const HOSTILE: &str = "<b>]]>&\u{1b}[2J|`x`[a](b)";

fn sample() -> String {
    fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/history.jsonl")).unwrap()
}

/// A history with its header changed.
fn with_header(history: &str, change: impl FnOnce(&mut Value)) -> String {
    let (header, rest) = history.split_once('\n').unwrap();
    let mut header = serde_json::from_str(header).unwrap();
    change(&mut header);
    format!("{header}\n{rest}")
}

fn save(dir: &Path, history: impl AsRef<[u8]>) {
    fs::create_dir_all(dir).unwrap();
    fs::write(dir.join("history.jsonl"), history).unwrap();
}

fn report(dir: &Path, arguments: &[&str]) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dethrone"));
    command
        .arg("report")
        .args(arguments)
        .current_dir(dir)
        .env("GITHUB_STEP_SUMMARY", "github.md")
        .output()
        .unwrap()
}

/// The text of each of a history's reports, by name.
fn reports(history: impl AsRef<[u8]>) -> impl Fn(&str) -> String {
    let dir = tempfile::tempdir().unwrap();
    save(dir.path(), history);
    let output = report(dir.path(), &["."]);
    assert!(output.status.success(), "{output:?}");
    move |name| fs::read_to_string(dir.path().join(name)).unwrap()
}

/// Each case as `name` or `name:element`. The suites' counts must agree with them.
fn cases(junit: &str) -> Vec<String> {
    let document = roxmltree::Document::parse(junit).unwrap();
    let counts =
        [("tests", "testcase"), ("failures", "failure"), ("errors", "error"), ("skipped", "skipped")];
    for suite in document.descendants().filter(|node| node.tag_name().name().starts_with("testsuite")) {
        // The schemas allow the root no `skipped`.
        for &(count, tag) in &counts[..if suite.has_tag_name("testsuites") { 3 } else { 4 }] {
            let found = suite.descendants().filter(|node| node.has_tag_name(tag)).count();
            assert_eq!(suite.attribute(count), Some(&*found.to_string()), "{junit}");
        }
    }
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase")).map(|case| {
        let element = case.first_element_child().map(|child| format!(":{}", child.tag_name().name()));
        format!("{}{}", case.attribute("name").unwrap(), element.unwrap_or_default())
    });
    cases.collect()
}

#[test]
fn a_promise_is_a_case_a_violation_a_failure_and_no_verdict_an_error() {
    let promises = json!({"one-leader-per-epoch": true, "no-lost-writes": true, "elects-within": "1s"});
    let file = reports(with_header(&content("redis-cluster"), |header| header["promises"] = promises));
    let found = cases(&file("junit.xml"));
    assert_eq!(found.len(), 3);
    assert_eq!(found[1..], ["no-lost-writes:failure", "elects-within:error"]);
    assert!(file("summary.md").starts_with("## Violated: no-lost-writes\n"));
    assert_eq!(file("github.md"), file("summary.md") + "\n");
    assert_eq!(cases(&reports("{\"format\":1}")("junit.xml")), ["the run:error"]);
}

#[test]
fn a_known_bug_is_a_case_that_passes_while_the_bug_shows() {
    let verdicts = check_content(sample(), &["--json"]).json();
    let found = |verdict: &str| {
        let mut properties = verdicts["properties"].as_object().unwrap().iter();
        properties.find(|(_, found)| found["verdict"] == verdict).unwrap().0.clone()
    };
    for (name, ending) in
        [(found("violated"), ""), (found("passed"), ":failure"), ("stable-leader".to_owned(), ":error")]
    {
        let cases = cases(&reports(with_header(&sample(), |header| header["run"]["expect"] = json!(name)))(
            "junit.xml",
        ));
        assert_eq!(cases[0], format!("{name} is violated{ending}"));
        assert!(
            cases[1..].iter().all(|case| !case.ends_with(":failure") && !case.ends_with(":error")),
            "{cases:?}"
        );
    }
}

#[test]
fn names_stay_text_and_a_damaged_history_still_gets_its_reports() {
    let mut history =
        format!("{}\n", json!({"format": 1, "promises": {"one-leader-per-epoch": true}})).into_bytes();
    for (time, node, phase) in
        [(1, HOSTILE, "invoke"), (2, HOSTILE, "ok"), (3, "n2", "invoke"), (4, "n2", "ok")]
    {
        let line = json!({"time": time, "process": 0, "type": phase, "f": "probe", "node": node, "leads": true, "epoch": 1, "reply": "~"});
        history.extend(format!("{line}\n").bytes().map(|byte| if byte == b'~' { 0xff } else { byte }));
    }
    history.extend(b"{\"time\":5,\"error\":\"\xe2\x82");
    let file = reports(&history);
    assert_eq!(cases(&file("junit.xml")), ["one-leader-per-epoch:failure"]);
    assert!(
        file("report.html").contains("← \u{fffd}")
            && file("report.html").contains("the last line was cut off")
    );
    assert!(
        file("summary.md").contains(r"\<b\>\]\]\>\&\\u{1b}\[2J\|\`x\`\[a\](b)"),
        "{}",
        file("summary.md")
    );
    for name in ["report.html", "junit.xml", "summary.md"] {
        assert!(!file(name).contains("<b>]") && !file(name).contains('\u{1b}'), "{name}");
    }
    let name_not_utf8 = history.iter().map(|byte| if *byte == b'|' { 0xff } else { *byte });
    assert_eq!(check_content(Vec::from_iter(name_not_utf8), &[]).code, 2);
}

#[test]
fn many_runs_get_one_index_with_the_violated_first() {
    let dir = tempfile::tempdir().unwrap();
    save(&dir.path().join("shard 1/a#b"), content("zookeeper"));
    save(&dir.path().join("shard 2/c"), content("redis-cluster"));
    save(&dir.path().join("shard 2/damaged"), "nonsense\n");
    std::os::unix::fs::symlink("c", dir.path().join("shard 2/latest")).unwrap();
    let output = report(dir.path(), &["shard 1", "shard 2", "shard 2/latest"]);
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(2), &b"results/index.html\n"[..]));
    let file = |name| fs::read_to_string(dir.path().join(name)).unwrap();
    let index = file("results/index.html");
    let links = Vec::from_iter(index.split("<a href=\"").skip(1).map(|rest| rest.split('"').next().unwrap()));
    assert_eq!(
        links,
        [
            "./../shard%202/c/report.html",
            "./../shard%202/damaged/history.jsonl",
            "./../shard%201/a%23b/report.html"
        ]
    );
    assert_eq!(
        cases(&file("results/junit.xml")),
        [
            cases(&file("shard 2/c/junit.xml")),
            vec!["the run:error".to_owned()],
            cases(&file("shard 1/a#b/junit.xml"))
        ]
        .concat()
    );
    assert!(
        file("github.md").starts_with("## dethrone: 1 violated, 1 inconclusive, 1 passed\n"),
        "{}",
        file("github.md")
    );
    assert_eq!(report(dir.path(), &["results"]).status.code(), Some(2));
}

#[test]
fn the_gate_passes_over_nothing_that_it_cannot_read() {
    let (run, hunt) = ("20270101T030000.000Z-1", "20270101T030000.000Z-1-hunt");
    let measured = |trials, interrupted| {
        json!({"trials": 2, "interrupted": interrupted, "rows": [{"trials": trials}]}).to_string()
    };
    let result =
        fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/formats/1/result.json")).unwrap();
    for (files, code, words) in [
        (vec![("m/measure.json".to_owned(), measured(2, false))], 0, ""),
        (vec![("m/measure.json".to_owned(), measured(1, false))], 3, "did not hold all its trials"),
        (vec![("m/measure.json".to_owned(), measured(2, true))], 3, "did not hold all its trials"),
        (vec![("m/measure.json".to_owned(), "{\"trials\":".to_owned())], 2, "measure.json"),
        (vec![(format!("{run}/plan.toml"), String::new())], 2, "history.jsonl is missing"),
        (vec![(format!("{hunt}/junit.xml"), String::new())], 2, "hunt.json is missing"),
        (
            vec![("r/result.json".to_owned(), result), ("r/workload.toml".to_owned(), String::new())],
            2,
            "is missing",
        ),
        (vec![("r/history.jsonl".to_owned(), String::new())], 2, "empty"),
        (vec![("r/history.jsonl/file".to_owned(), String::new())], 2, "history.jsonl"),
        (vec![("r/history.jsonl".to_owned(), content("zookeeper") + "{\"time\":")], 3, "cut off"),
        (vec![("1/2/3/4/5/6/7/history.jsonl".to_owned(), content("redis-cluster"))], 1, ""),
    ] {
        let dir = tempfile::tempdir().unwrap();
        save(&dir.path().join("all/sound"), content("zookeeper"));
        for (name, text) in &files {
            let path = dir.path().join("all").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        let output = report(dir.path(), &["all", "--exit-code"]);
        assert_eq!(output.status.code(), Some(code), "{}: {output:?}", files[0].0);
        assert!(String::from_utf8_lossy(&output.stderr).contains(words), "{output:?}");
    }
}

#[test]
fn a_page_that_cannot_hold_everything_keeps_what_is_around_the_violation() {
    let mut history = format!("{}\n", json!({"format": 1, "promises": {"one-leader-per-epoch": true}}));
    for number in 0..30_000u64 {
        let (time, node) = (number * 1_000_000, if number == 20_000 { "n2" } else { "n1" });
        let head = format!(r#""process":0,"f":"probe","node":"{node}""#);
        let (leads, reply) = (number % 2 == 0, format!("reply {number} {}", "<".repeat(100)));
        writeln!(history, r#"{{"time":{time},"type":"invoke",{head}}}"#).unwrap();
        writeln!(
            history,
            r#"{{"time":{},"type":"ok",{head},"leads":{leads},"epoch":1,"reply":"{reply}"}}"#,
            time + 9
        )
        .unwrap();
    }
    let page = reports(history)("report.html");
    assert!(page.len() < 5_000_000, "{}", page.len());
    assert!((19_900..20_100).chain([0]).all(|number| page.contains(&format!("reply {number} "))));
    assert!(!page.contains("reply 10000 "));
}

/// The bands on the page of a history with these changes, one each millisecond.
fn bands(changes: &[(&str, Value)]) -> Value {
    let mut history = format!("{}\n", json!({"format": 1, "nodes": ["n1", "n2", "n3"], "run": {}}));
    for (millis, (f, value)) in (1..).zip(changes) {
        for phase in ["invoke", "ok"] {
            writeln!(history, "{}", json!({"time": millis * 1_000_000, "process": "nemesis", "type": phase, "f": f, "value": value})).unwrap();
        }
    }
    let page = reports(history)("report.html");
    let data: Value =
        serde_json::from_str(page.split("id=\"data\">").nth(1).unwrap().split('<').next().unwrap()).unwrap();
    let bands = data["bands"].as_array().unwrap().iter();
    bands.map(|band| json!([band[1], band[2], data["texts"][band[3].as_u64().unwrap() as usize]])).collect()
}

#[test]
fn a_fault_of_the_network_is_drawn_for_as_long_as_its_own_trouble_lasts() {
    let (cut, slow) = (json!({"n1": ["n2"]}), json!({"n1": ["n3"]}));
    let drawn = bands(&[
        ("partition", json!({"nodes": ["n1"], "links": cut})),
        ("partition", json!({"nodes": ["n1"], "links": cut, "disturbed": slow, "what": "slow"})),
        ("heal", json!({"links": cut})),
        ("heal", json!({"nodes": ["n1"], "links": {}})),
    ]);
    assert_eq!(drawn, json!([[2000, 3000, "slow"], [1000, 4000, "cut off"]]));
}

#[test]
fn a_fault_that_begins_beneath_another_is_drawn_too() {
    let link = json!({"n1": ["n2"]});
    let drawn = bands(&[
        ("partition", json!({"nodes": ["n1"], "links": link})),
        ("partition", json!({"nodes": ["n1"], "links": link, "what": "slow"})),
        ("heal", json!({"links": {}, "disturbed": link})),
        ("heal", json!({"nodes": ["n1"], "links": {}})),
    ]);
    assert_eq!(drawn, json!([[1000, 3000, "cut off"], [2000, 4000, "slow"]]));
}
