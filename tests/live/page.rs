//! `report.html` in a real browser, and the recipe for GitHub Actions.

use std::process::Command;

use serde_json::json;

use crate::browser::Tab;
use crate::end_to_end::proof;
use crate::harness::{PROJECT, WorkDir};
use crate::machine::need;
use crate::transports::{play, scripted};

/// The interval in view, in seconds.
fn range(tab: &mut Tab) -> (f64, f64) {
    let numbers = Vec::from_iter(tab.text("#range").split(' ').filter_map(|word| word.parse::<f64>().ok()));
    (numbers[0], numbers[1])
}

fn width((from, to): (f64, f64)) -> f64 {
    to - from
}

#[test]
fn a_reader_can_jump_to_a_violation_zoom_and_read_the_evidence() {
    need!("sandbox", "chromium");
    let work_dir = WorkDir::new();
    let command = "run raft --variant acks-before-commit --nemesis isolate-leader --duration 0s --seed";
    let writes = proof(&work_dir, "no-stale-writes", |seed| work_dir.dethrone(&format!("{command} {seed}")));
    let (old, stale) = (writes[1]["node"].as_str().unwrap(), writes[1]["time"].as_f64().unwrap() / 1e9);
    let mut tab = Tab::open(&work_dir.path("results/latest/report.html"));
    assert!(tab.text("h1").starts_with("Violated: "));
    assert!(tab.text("#command").starts_with(&format!("dethrone {command} ")));
    let story = tab.text(".violation .story");
    assert!(
        story.contains(&format!("{old} was cut off"))
            && story.contains(&format!("{old} accepted the write of {}", writes[1]["value"])),
        "{story}"
    );

    tab.click("#next");
    assert!(!tab.text("#moment").contains("violation 1 "));
    tab.click("[data-mark='1']");
    assert!(tab.text("#moment").contains("violation 1 (no-stale-writes)"), "{}", tab.text("#moment"));
    let evidence = tab.text("#operations .proof");
    for write in &writes {
        assert!(
            evidence.contains(write["request"].as_str().unwrap())
                && evidence.contains(write["reply"].as_str().unwrap()),
            "{evidence}"
        );
    }
    assert!(tab.text("#nodes").contains("says it leads") && tab.text("#logs").contains("leader in term"));

    // The button has given the timeline the focus, so the keys work at once.
    let before = range(&mut tab);
    tab.press("+");
    tab.click("#zoom-in");
    let zoomed = range(&mut tab);
    assert!(
        (width(zoomed) * 4.0 - width(before)).abs() < 0.01 && (zoomed.0..zoomed.1).contains(&stale),
        "{before:?} {zoomed:?}"
    );
    for (kind, across) in [("mousePressed", 0.5), ("mouseMoved", 0.7), ("mouseReleased", 0.7)] {
        tab.mouse(kind, "#timeline", (across, 0.3));
    }
    assert!(range(&mut tab).0 < zoomed.0, "dragging to the right shows earlier times");
    tab.mouse("mouseMoved", "#timeline", (0.5, 0.15));
    assert!(tab.text("#tooltip").starts_with("n1 at "));
    let moment = tab.text("#moment");
    tab.press("ArrowLeft");
    assert_ne!(tab.text("#moment"), moment);
    tab.press("0");
    assert!(width(range(&mut tab)) > width(zoomed));

    let paper = "getComputedStyle(document.body).backgroundColor";
    let light = tab.evaluate(paper);
    tab.call(
        "Emulation.setEmulatedMedia",
        json!({"features": [{"name": "prefers-color-scheme", "value": "dark"}]}),
    );
    assert_ne!(tab.evaluate(paper), light);
    tab.assert_no_errors_or_requests();
}

#[test]
fn what_a_node_logs_or_replies_is_shown_as_text_and_a_cut_as_who_cannot_hear_whom() {
    need!("sandbox", "chromium");
    let hostile = "</script><img src=x onerror=document.title=7><!--";
    let probe = format!(
        "[probe]\nexec = ['echo', '{hostile}']\nleads = 'true'\n[promises]\none-leader-at-a-time = true"
    );
    let work_dir = scripted(
        3,
        &format!(r"printf '{hostile}\033[2J\377\n'; exec sleep 600"),
        &format!("ready.within = '2s'\n{probe}"),
    );
    let output = play(&work_dir, "{ cut = { from = 'n1', to = 'n3' } }", "").exits(1);
    assert!(!output.stdout.contains('\u{1b}') && !output.stderr.contains('\u{1b}'));
    let mut tab = Tab::open(&work_dir.path("results/latest/report.html"));
    assert!(tab.text("#logs").contains(&format!("{hostile}\\u{{1b}}[2J\u{fffd}")), "{}", tab.text("#logs"));
    assert!(tab.text("#operations .proof").contains(hostile));
    assert_eq!(
        tab.evaluate("[document.images.length, document.scripts.length, document.title == '7']"),
        json!([0, 2, false])
    );
    tab.click("button[data-time]");
    assert!(
        tab.text("#nodes").lines().any(|row| row.starts_with("n3") && row.ends_with("cannot hear n1")),
        "{}",
        tab.text("#nodes")
    );
    tab.assert_no_errors_or_requests();
}

#[test]
fn the_page_of_any_history_opens() {
    need!("chromium");
    let work_dir = WorkDir::new();
    work_dir.write("bare.jsonl", "{\"format\":1}\n");
    std::fs::copy(format!("{PROJECT}/tests/histories/redis-cluster.jsonl"), work_dir.path("groups.jsonl"))
        .unwrap();
    for (name, code, verdict) in [("bare", 3, "Inconclusive: "), ("groups", 1, "Violated: ")] {
        work_dir.dethrone(&format!("check {name}.jsonl --html {name}.html")).exits(code);
        let mut tab = Tab::open(&work_dir.path(&format!("{name}.html")));
        assert!(tab.text("h1").starts_with(verdict) && tab.text("#moment").starts_with("At "), "{name}");
        tab.assert_no_errors_or_requests();
    }
}

#[test]
fn on_a_phone_no_part_of_the_page_of_a_run_or_a_hunt_is_out_of_sight() {
    need!("chromium");
    let work_dir = WorkDir::new();
    let saved = format!("{PROJECT}/tests/formats/1-results/hunt");
    assert!(Command::new("cp").args(["-r", &saved]).arg(work_dir.path("hunt")).status().unwrap().success());
    work_dir.dethrone("report hunt").exits(0);
    let mut tab = Tab::open(&work_dir.path("hunt/report.html"));
    let phone = json!({"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": true});
    tab.call("Emulation.setDeviceMetricsOverride", phone);
    let too_wide = "document.querySelectorAll('details').forEach(part => part.open = true); \
        [...document.querySelectorAll('html, .wide, .scroll')].filter(part => part.scrollWidth > Math.min(390, part.clientWidth)) \
        .map(part => part.innerText.slice(0, 60))";
    assert_eq!(tab.evaluate(too_wide), json!([]));
    assert!(tab.text("#next-steps").contains("dethrone shrink "));
    tab.assert_no_errors_or_requests();

    let run = tab.evaluate("document.querySelector('.find a').href");
    tab.go_to(run.as_str().unwrap());
    assert!(tab.text("#nodes").contains("lead"));
    assert_eq!(tab.evaluate(too_wide), json!([]));
}
