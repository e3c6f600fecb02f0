//! Hunting, replaying and shrinking.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::harness::{
    BEACON_PROBE, CommandOutput, DETHRONE, PROJECT, WorkDir, descendants, eventually, parent_if_alive,
};
use crate::machine::need;

/// Other tests run beside these, so they do not take all that the machine has.
const JOBS: &str = "--jobs 3";

fn printed(output: &CommandOutput) -> Value {
    serde_json::from_str(&output.stdout).unwrap()
}

/// The files of this name below the results.
fn files(work_dir: &WorkDir, name: &str) -> Vec<std::path::PathBuf> {
    let entries = walkdir::WalkDir::new(work_dir.path("results")).into_iter().flatten();
    entries.filter(|entry| entry.file_name() == name).map(|entry| entry.into_path()).collect()
}

fn words(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|word| word.as_str().unwrap()).collect()
}

#[test]
fn a_hunt_finds_a_flaw_with_no_hint_and_hands_over_a_plan_that_shows_it_again() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let hunt = format!("hunt raft --variant acks-before-commit --nodes 3 --seed 1 --json {JOBS}");
    let output = work_dir.command(DETHRONE, &hunt).env("GITHUB_STEP_SUMMARY", "github.md").output();
    let output = CommandOutput::from(output.unwrap()).exits(1).prints("Found after");
    let result = printed(&output);
    let page = output.stderr.lines().last().and_then(|line| line.strip_prefix("The hunt's page is "));
    let page = fs::read_to_string(work_dir.path(page.unwrap())).unwrap();
    for part in ["class=\"story\"", "Open the run's page", "The shrunk plan", "What to try next"] {
        assert!(page.contains(part), "{part}: {page}");
    }
    assert!(fs::read_to_string(work_dir.path("github.md")).unwrap().starts_with("## Violated: "));
    let shrunk = &result["finds"][0]["shrunk"];
    assert!(words(&shrunk["steps"]).len() <= 4, "{shrunk}");
    // Runs go side by side, so another may have shown a second kind of violation by then.
    let finds = result["finds"].as_array().unwrap().iter();
    let named = finds.flat_map(|find| words(&find["runs"]).into_iter().chain(find["shrunk"]["run"].as_str()));
    let named = BTreeSet::from_iter(named.map(|run| work_dir.path(run).join("history.jsonl")));
    assert_eq!(
        BTreeSet::from_iter(files(&work_dir, "history.jsonl")),
        named,
        "only failures are kept: {result:#}"
    );
    assert_eq!(work_dir.result()["verdict"], "violated");

    let again = format!("replay {} --times 3 --json {JOBS}", shrunk["run"].as_str().unwrap());
    let replayed = printed(&work_dir.dethrone(&again).exits(1));
    assert!(replayed["tried"] == 3 && replayed["shown"] != 0, "{replayed}");
    let mut fixed = work_dir.command(DETHRONE, "");
    let fixed = CommandOutput::from(
        fixed.args(words(&shrunk["command"])).args(["--set", "flaw=none"]).output().unwrap(),
    );
    assert!(matches!(fixed.code, Some(0 | 3)), "{fixed:?}");
}

#[test]
fn a_hunt_in_a_correct_system_passes_says_what_it_covered_and_keeps_no_run() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    work_dir
        .dethrone(&format!("hunt raft --nemesis split --nodes 3 --budget 10s --seed 1 {JOBS}"))
        .exits(0)
        .prints("2 of 2 ready-made rounds")
        .prints("PASSED");
    assert!(files(&work_dir, "history.jsonl").is_empty());
    let result: Value = serde_json::from_str(&work_dir.saved("hunt.json")).unwrap();
    assert!(result["covered"]["failovers"] != 0 && result["properties"]["no-lost-writes"]["passed"] != 0);
    assert!(work_dir.saved("junit.xml").contains("failures=\"0\" errors=\"0\""));
}

#[test]
fn a_hunt_that_has_not_played_every_round_does_not_pass_and_says_how_long_that_takes() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let output = work_dir.dethrone("hunt raft --nodes 3 --budget 0s --json").exits(3);
    let (result, advice) =
        (printed(&output), regex::Regex::new("needs about [0-9]+[sm] .* --budget").unwrap());
    assert!(advice.is_match(result["reason"].as_str().unwrap()), "{result:#}");
    assert!(result["shards"][0]["rounds"]["owed"].as_array().unwrap().len() > 30);
    work_dir.dethrone("report results --exit-code").exits(3);
    // A bug is not gone just because the round that shows it has not been played.
    work_dir
        .dethrone("hunt raft --nodes 3 --nemesis split --budget 0s --expect one-leader-per-epoch")
        .exits(3)
        .prints("1 round still to play");
}

#[test]
fn a_round_that_never_lands_is_listed_and_a_kind_that_never_lands_keeps_the_hunt_from_passing() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let depose = "{ crash = 'leader' }, { await = 'write-by-new-leader' }";
    let raft = include_str!("../../workloads/raft.toml");
    work_dir.write(
        "w.toml",
        &format!("{raft}\n[command.good]\nrun = ['true']\n[command.bad]\nrun = ['false']\n"),
    );
    for (other, code, words) in [("good", 0, "cannot be played"), ("bad", 3, "`command` were asked for")] {
        let round = |name| format!("[[round]]\nstep = [{{ command = '{name}', on = 'leader' }}, {depose}]\n");
        let sound = format!("[[round]]\nstep = [{depose}]\n");
        work_dir.write("plan.toml", &(round("bad") + &if other == "good" { round(other) } else { sound }));
        let hunt = "hunt w.toml --nodes 3 --nemesis plan.toml --duration 0s --budget 1s --jobs 2";
        work_dir.dethrone(hunt).exits(code).prints(words).prints("did not land");
    }
}

#[test]
fn a_hunt_waits_for_a_cluster_that_does_not_come_back_and_keeps_its_run() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let raft = "specimen raft --id {{ node.index }} --cluster {{ nodes | map(attribute='ip') | join(',') }} --dir {{ node.dir }}";
    let workload = format!(
        r#"nodes = 3
        failover = "500ms"
        process.main.command = ["sh", "-c", "[ -e started ] && exec sleep 1000; touch started; exec '{DETHRONE}' {raft}"]
        probe = {{ http.url = "http://{{{{ node.ip }}}}:8000/status", leads = "json.role == 'leader'", epoch = "json.term" }}
        promises = {{ one-leader-per-epoch = true, recovers = false }}"#
    );
    let depose = "{ isolate = 'leader' }, { await = 'new-leader' }";
    work_dir.write("w.toml", &workload);
    work_dir.write(
        "plan.toml",
        &format!("round = [{{ step = [{depose}] }}, {{ step = [{{ restart = 'all' }}] }}]"),
    );
    work_dir
        .dethrone("hunt w.toml --nemesis plan.toml --budget 1s --jobs 2")
        .exits(3)
        .prints("a cluster never came back (no node led at the end)");
    assert!(work_dir.saved("report.html").contains("/report.html\">Open its page"));
    work_dir.dethrone("report results --exit-code").exits(3).prints("a run did not settle");
}

#[test]
fn a_hunt_does_not_pass_on_the_promises_that_every_run_makes() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let raft = include_str!("../../workloads/raft.toml");
    work_dir.write("w.toml", raft.split("\n[promises]").next().unwrap());
    work_dir
        .dethrone("hunt w.toml --nemesis crash-leader --nodes 3 --budget 0s")
        .exits(3)
        .prints("nothing is promised");
}

#[test]
fn a_promise_for_which_no_run_gave_evidence_does_not_pass() {
    need!("sandbox");
    let flags = "--nemesis crash-leader --nodes 3 --budget 0s --promise election-needs-quorum";
    WorkDir::new()
        .dethrone(&format!("hunt raft {flags}"))
        .exits(3)
        .prints("too little evidence for election-needs-quorum");
}

#[test]
fn a_find_at_speed_is_tried_again_at_real_speed() {
    need!("sandbox", "clocks");
    let flags = "--nemesis split --nodes 3 --speed 2 --no-shrink --expect one-leader-at-a-time";
    WorkDir::new()
        .dethrone(&format!("hunt bully {flags} {JOBS}"))
        .exits(0)
        .prints("It also showed at real speed");
}

#[test]
fn a_hunt_speeds_up_by_default_and_plays_many_rounds_on_a_cluster() {
    need!("sandbox", "clocks", "python3");
    let hunt =
        format!("hunt {PROJECT}/tests/fixtures/python --nemesis crash-leader --budget 15s --jobs 2 --json");
    let output = WorkDir::new().dethrone(&hunt).exits(0).prints("failovers a minute");
    let covered = &printed(&output)["covered"];
    let count = |value: &Value| value.as_u64().unwrap();
    let (runs, rounds) = (count(&covered["runs"]), covered["rounds"].as_object().unwrap().values());
    assert!((1..runs).contains(&count(&covered["fast_runs"])), "{covered:#}");
    assert!(rounds.map(|round| count(&round["count"])).sum::<u64>() > runs, "{covered:#}");
}

#[test]
fn a_find_in_a_later_round_of_a_cluster_is_replayed_with_the_rounds_before_it() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let raft = include_str!("../../workloads/raft.toml");
    // Each round restarts n1 once, and only its second restart goes wrong.
    let frail = "echo >> starts; [ $(wc -l < starts) = 3 ] && kill -SEGV $$; exec sleep 1000";
    work_dir.write("w.toml", &format!("{raft}\n[process.frail]\ncommand = ['sh', '-c', '{frail}']\n"));
    work_dir.write(
        "plan.toml",
        "round = [{ step = [{ restart = 'n1' }] }, { step = [{ restart = 'n1' }, { sleep = '1ms' }] }]",
    );
    let output = work_dir.dethrone("hunt w.toml --nemesis plan.toml --nodes 3 --no-shrink --jobs 1").exits(1);
    output.prints("no-unplanned-exits");
    assert!(work_dir.saved("plan.toml").contains("in-order = true"));
    work_dir.dethrone("replay results/latest").exits(1).prints("violated again in 1 of 1");
}

#[test]
fn an_exit_that_only_fast_clocks_cause_makes_a_hunt_inconclusive() {
    need!("sandbox", "clocks");
    let work_dir = WorkDir::new();
    let raft = include_str!("../../workloads/raft.toml");
    // A file's time is the host's. The program crashes at its second start if its own clock is well ahead of that.
    let frail = "echo >> starts; [ $(wc -l < starts) = 2 ] && [ $(date +%s) -gt $(($(stat -c %Y starts) + 1)) ] \
                 && kill -SEGV $$; exec sleep 1000";
    let slow = raft.replace("failover = \"500ms\"", "failover = \"2s\"");
    work_dir.write("w.toml", &format!("{slow}\n[process.frail]\ncommand = ['sh', '-c', '{frail}']\n"));
    work_dir.write("plan.toml", "step = [{ sleep = '4s' }, { restart = 'n1' }, { sleep = '1s' }]");
    let flags = "--set timeout_min_ms=600 --set timeout_max_ms=1200 --nodes 3 --speed 2 --budget 0s --jobs 5";
    work_dir
        .dethrone(&format!("hunt w.toml --nemesis plan.toml {flags}"))
        .exits(3)
        .prints("no-unplanned-exits was violated with fast clocks, but not at real speed");
    work_dir.dethrone("report results --exit-code").exits(3);
}

#[test]
fn a_plan_that_breaks_a_fast_run_is_played_again_at_real_speed() {
    need!("sandbox", "clocks");
    let work_dir = WorkDir::new();
    let raft = include_str!("../../workloads/raft.toml").replace("failover = \"500ms\"", "failover = \"1s\"");
    // This program fails to start whenever it is traced, as it is in a fast run.
    let frail = "grep -q \"TracerPid:.0\" /proc/self/status && exec sleep 1000";
    work_dir.write("w.toml", &format!("{raft}\n[process.frail]\ncommand = ['sh', '-c', '{frail}']\n"));
    work_dir.write("plan.toml", "step = [{ crash = 'leader' }, { await = 'new-leader' }]");
    let hunt = "hunt w.toml --nemesis plan.toml --nodes 3 --budget 15s --jobs 1 --json";
    let output = work_dir.dethrone(hunt).exits(0).prints("at real speed, since a fast run went wrong in it");
    let kept = printed(&output)["discarded"][0]["run"].as_str().map(|run| work_dir.path(run));
    assert!(kept.is_some_and(|run| run.join("history.jsonl").exists()), "{output:?}");
}

#[test]
fn a_workload_that_cannot_start_ends_the_hunt() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let program = "process.main.command = ['sh', '-c', 'echo no licence; exit 7']";
    work_dir.write("w.toml", &format!("nodes = 3\nfailover = '1s'\n{program}\n{BEACON_PROBE}"));
    work_dir.dethrone("hunt w.toml --budget 1h --jobs 1").exits(4).prints("no licence");
    assert_eq!(files(&work_dir, "history.jsonl").len(), 2);
}

#[test]
fn a_broken_run_is_counted_and_an_interruption_keeps_what_was_found() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let flags = "--nemesis split --nodes 3 --promise one-leader-at-a-time --keep-going --budget 1h --jobs 1";
    let hunt = work_dir.command(DETHRONE, &format!("hunt bully {flags}")).process_group(0).spawn().unwrap();
    let is_playing =
        |file: &std::path::PathBuf| fs::read_to_string(file).is_ok_and(|text| text.contains("partition"));
    eventually("a fault lands", || files(&work_dir, "history.jsonl").iter().any(is_playing));
    let controller = descendants(hunt.id())[0];
    nix::sys::signal::kill(Pid::from_raw(controller as i32), Signal::SIGKILL).unwrap();
    let account =
        || serde_json::from_slice::<Value>(&fs::read(&files(&work_dir, "hunt.json")[0]).unwrap()).ok();
    eventually("something is found", || account().is_some_and(|account| account["finds"][0].is_object()));
    let family = descendants(hunt.id());
    killpg(Pid::from_raw(hunt.id() as i32), Signal::SIGINT).unwrap();
    CommandOutput::from(hunt.wait_with_output().unwrap()).exits(130).prints("VIOLATED: one-leader-at-a-time");
    assert_eq!(account().unwrap()["covered"]["broken"], 1);
    assert!(work_dir.saved("report.html").contains("one-leader-at-a-time"));
    work_dir.dethrone("report results").exits(0).prints("a run broke");
    assert!(!fs::read_to_string(work_dir.path("results/junit.xml")).unwrap().contains("was cut short"));
    eventually("nothing is left", || family.iter().all(|pid| parent_if_alive(*pid).is_none()));
}

#[test]
fn a_replay_has_the_saved_choices_and_finds_the_programs_that_have_moved() {
    need!("sandbox", "python3");
    let work_dir = WorkDir::new();
    fs::create_dir(work_dir.path("here")).unwrap();
    for file in ["workload.toml", "node.py"] {
        fs::copy(format!("{PROJECT}/tests/fixtures/python/{file}"), work_dir.path("here").join(file))
            .unwrap();
    }
    let flags = "--nodes 4 --set timeout_ms=250 --promise elects-within=20s --promise no-stale-writes=false";
    work_dir.dethrone(&format!("run here --nemesis crash-leader --duration 0s {flags}")).exits(0);
    let first = work_dir.history().remove(0);
    work_dir.write("here/workload.toml", "the saved file counts, not this one");
    let replay = work_dir.dethrone("replay results/latest --results elsewhere").exits(0);
    replay.prints("here has changed since this run").prints("dethrone run here --nodes 4");
    fs::rename(work_dir.path("here"), work_dir.path("there")).unwrap();
    work_dir.dethrone("replay results/latest").exits(2).prints("--workload-dir");
    work_dir.dethrone("replay results/latest --workload-dir there").exits(0).prints("passed: 1 replay");
    let second = work_dir.history().remove(0);
    for field in ["/nodes", "/promises", "/run/params", "/run/seed", "/run/plan", "/run/workload"] {
        assert_eq!(first.pointer(field), second.pointer(field), "{field}");
    }
    assert_eq!(files(&work_dir, "history.jsonl").len(), 2);
    work_dir.dethrone("shrink results/latest").exits(2).prints("no promise was violated");
}

#[test]
fn shrinking_drops_the_steps_and_the_nodes_that_play_no_part() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let noise = "{ pause = 'follower', name = 'p' }, { sleep = '20ms' }, { resume = 'p' }";
    work_dir.write(
        "plan.toml",
        &format!("step = [{noise}, {{ isolate = 'leader' }}, {{ sleep = '2 failovers' }}, {noise}]"),
    );
    work_dir
        .dethrone("run bully --nodes 4 --nemesis plan.toml --duration 0s --expect one-leader-at-a-time")
        .exits(0);
    work_dir.dethrone("shrink results/latest --output plan.toml").exits(2).prints("name a new file");
    let output = work_dir
        .dethrone(&format!("shrink results/latest --output small.toml --tries 2 --json {JOBS}"))
        .exits(0);
    let shrunk = printed(&output);
    assert!(words(&shrunk["steps"]).len() <= 2, "{shrunk}");
    assert_eq!((&shrunk["from_steps"], &shrunk["nodes"]), (&json!(8), &json!(3)));
    CommandOutput::from(work_dir.command(DETHRONE, "").args(words(&shrunk["command"])).output().unwrap())
        .exits(1);
    work_dir.dethrone("report results --exit-code").exits(1);
}

#[test]
fn errors_are_refused_before_anything_starts() {
    let work_dir = WorkDir::new();
    let raft = include_str!("../../workloads/raft.toml");
    work_dir.write("frail.toml", &format!("tolerates = []\n{}", raft.replace("\ntolerates =", "\n# ")));
    for (arguments, message) in [
        ("hunt raft --shard 5/4", "write I/N"),
        ("hunt raft --shard 1", "write I/N"),
        ("hunt raft --jobs 0", "1..=1000"),
        ("hunt raft --budget 5", "no unit"),
        ("hunt raft --speed fast", "or `auto`"),
        ("hunt raft --tolerate clocks", "clock-jump"),
        ("hunt lease --expect converges-within", "needs a bound"),
        ("hunt frail.toml", "no fault suits this workload"),
        ("replay .", "there is no history.jsonl in it"),
        ("shrink nowhere", "name a run's directory"),
    ] {
        work_dir.dethrone(arguments).exits(2).prints(message);
    }
    assert!(!work_dir.path("results").exists());
}
