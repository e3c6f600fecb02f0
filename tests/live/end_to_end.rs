//! Correct systems pass on real failovers, and flawed ones are caught.

use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use crate::harness::{CommandOutput, NOBODY, PROJECT, WorkDir};
use crate::machine::need;

/// How many fresh clusters a test may try in which to find a planted bug.
pub const MAX_CLUSTERS: u64 = 3;

#[track_caller]
pub fn assert_failed_over(work_dir: &WorkDir) {
    let claims = work_dir.records("probe", "ok").into_iter().filter(|probe| probe["leads"] == true);
    let leaders: std::collections::HashSet<Value> = claims.map(|claim| claim["node"].clone()).collect();
    assert!(leaders.len() >= 2, "only {leaders:?} led");
    assert_eq!(work_dir.result()["verdict"], "passed");
}

/// Runs until `property` is violated, and returns the history lines that prove it.
pub fn proof(work_dir: &WorkDir, property: &str, mut run: impl FnMut(u64) -> CommandOutput) -> Vec<Value> {
    let violations = || work_dir.result()["properties"][property]["violations"].clone();
    let found = (1..=MAX_CLUSTERS).any(|seed| run(seed).code == Some(1) && violations()[0].is_object());
    assert!(found, "{property} was not violated in {MAX_CLUSTERS} clusters");
    let history = work_dir.history();
    violations()[0]["lines"]
        .as_array()
        .unwrap()
        .iter()
        .map(|line| history[line.as_u64().unwrap() as usize - 1].clone())
        .collect()
}

#[test]
fn raft_passes_for_an_unprivileged_user_and_its_history_gives_the_same_result() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let output = CommandOutput::from(
        work_dir.unprivileged("run raft --seed 1 --duration 10s", NOBODY).output().unwrap(),
    );
    output.exits(0).prints("seed 1").prints("leads in epoch").prints("PASSED");
    assert_failed_over(&work_dir);
    assert_ne!(work_dir.path("results/latest/history.jsonl").metadata().unwrap().uid(), 0);
    assert!(!work_dir.log_lines("n1", "").is_empty());

    let checked = work_dir.dethrone("check results/latest --json").exits(0);
    assert_eq!(
        serde_json::from_str::<Value>(&checked.stdout).unwrap()["properties"],
        work_dir.result()["properties"]
    );
    work_dir
        .dethrone("run results/latest --nemesis results/latest/plan.toml --duration 0s --results again")
        .exits(0);
}

#[test]
fn raft_passes_every_plan() {
    need!("sandbox");
    for plan in
        ["isolate-leader", "split", "pause-leader", "crash-leader", "restart-followers", "restart-all"]
    {
        let work_dir = WorkDir::new();
        work_dir.dethrone(&format!("run raft --nodes 3 --duration 0s --nemesis {plan}")).exits(0);
        assert_eq!(work_dir.records("round", "info").len(), 1, "{plan}");
    }
}

#[test]
fn etcd_passes() {
    need!("sandbox", "etcd");
    let work_dir = WorkDir::new();
    work_dir.dethrone("run etcd --duration 10s").exits(0);
    assert_failed_over(&work_dir);
}

#[test]
fn a_python_program_described_by_one_file_passes() {
    need!("sandbox", "python3");
    let work_dir = WorkDir::new();
    std::os::unix::fs::symlink(format!("{PROJECT}/tests/fixtures/python"), work_dir.path("python")).unwrap();
    work_dir.dethrone("run python/workload.toml --duration 8s").exits(0);
    assert_failed_over(&work_dir);
}

#[test]
fn acknowledging_before_commit_is_proved_by_a_stale_write() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let command = "run raft --variant acks-before-commit --nemesis isolate-leader --duration 0s";
    let proof =
        proof(&work_dir, "no-stale-writes", |seed| work_dir.dethrone(&format!("{command} --seed {seed}")));
    assert!(proof.iter().all(|write| write["f"] == "add" && write["type"] == "ok"));
    assert!(proof[0]["epoch"].as_u64() > proof[1]["epoch"].as_u64(), "{proof:?}");
}

#[test]
fn forgetting_the_term_is_proved_by_two_leaders_in_one_epoch() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let command = "run raft --variant forgets-term --nemesis restart-followers --duration 2s";
    let proof = proof(&work_dir, "one-leader-per-epoch", |seed| {
        work_dir.dethrone(&format!("{command} --seed {seed}"))
    });
    assert_eq!(proof[0]["epoch"], proof[1]["epoch"]);
    assert_ne!(proof[0]["node"], proof[1]["node"]);
}

#[test]
fn expect_turns_a_known_bug_into_a_test() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let command = "run raft --nemesis isolate-leader --duration 0s --expect no-lost-writes --json";
    let output = work_dir.dethrone(&format!("{command} --variant acks-before-commit")).exits(0);
    assert_eq!(serde_json::from_str::<Value>(&output.stdout).unwrap(), work_dir.result());
    work_dir.dethrone(command).exits(1).prints("was expected to be violated");
    let untested = "run raft --nemesis crash-leader --duration 0s --expect stable-leader";
    work_dir.dethrone(untested).exits(3).prints("but it is inconclusive: no settled leader");
}

#[test]
fn a_run_in_which_no_fault_lands_does_not_pass() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    work_dir.write("idle.toml", "step = [{ await = 'new-leader', within = '100ms' }, { resume = 'n1' }]");
    let output = work_dir.dethrone(
        "run raft --nemesis idle.toml --duration 0s --set timeout_max_ms=2000 --set timeout_min_ms=1000",
    );
    output.exits(3).prints("no fault landed").prints("for a new leader").prints("would have changed nothing");
}

#[test]
fn a_workload_may_ask_for_a_final_read_from_every_node() {
    need!("sandbox", "etcd");
    let work_dir = WorkDir::new();
    let etcd = std::fs::read_to_string(format!("{PROJECT}/workloads/etcd.toml")).unwrap();
    work_dir.write("all.toml", &etcd.replace("[read]", "[read]\nfrom = 'all'"));
    work_dir.dethrone("run all.toml --nemesis crash-leader --duration 0s").exits(0);
    assert_eq!(work_dir.records("read", "ok").iter().filter(|read| read["final"] == true).count(), 3);
}

#[test]
fn a_leader_that_nobody_replaces_is_not_rescued_by_the_heal() {
    need!("sandbox");
    let work_dir =
        WorkDir::with_beacon("[promises]\nelects-within = '2s'\n[variant.quick]\nfailover = '100ms'");
    work_dir
        .dethrone("run beacon.toml --variant quick --nemesis crash-leader --duration 0s")
        .exits(1)
        .prints("VIOLATED: elects-within");
}

#[test]
fn a_node_with_one_process_that_has_exited_still_takes_faults() {
    need!("sandbox");
    let once = "test -e done && exec sleep 60; touch done; sleep 2";
    let work_dir = WorkDir::with_beacon(&format!("[process.side]\ncommand = ['sh', '-c', '{once}']"));
    work_dir.write("plan.toml", "step = [{ sleep = '4s' }, { pause = 'leader' }]");
    work_dir
        .dethrone("run beacon.toml --nemesis plan.toml --duration 0s")
        .exits(1)
        .prints("with no fault in force or just healed, process `side` exited with code 0");
    assert_eq!(work_dir.records("pause", "ok")[0]["value"]["note"], "2 processes stopped");
    assert_eq!(work_dir.records("restart", "ok")[0]["value"]["note"], "3 processes started");
}

#[test]
fn a_program_can_be_paused_while_it_is_starting_another() {
    need!("sandbox", "python3");
    // The child blocks on a pipe before its exec, so the parent stays inside vfork.
    let spawn = "import os; os.mkfifo('p'); os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'p', os.O_RDONLY, 0)])";
    let work_dir =
        WorkDir::with_beacon(&format!("[process.spawner]\ncommand = ['python3', '-c', \"{spawn}\"]"));
    work_dir.write("plan.toml", "step = [{ sleep = '2s' }, { pause = 'n1' }]");
    work_dir.dethrone("run beacon.toml --nemesis plan.toml --duration 0s").exits(3);
    assert_eq!(work_dir.records("pause", "ok").len(), 1);
}
