//! Correct systems pass on real failovers, and flawed ones are caught.

use std::os::unix::fs::MetadataExt;

use serde_json::Value;

use crate::harness::{Desk, NOBODY, PROJECT, Ran};
use crate::machine::need;

/// How many fresh clusters a test may try in which to find a planted bug.
pub const CLUSTERS: u64 = 3;

#[track_caller]
pub fn assert_failed_over(desk: &Desk) {
    let claims = desk.records("probe", "ok").into_iter().filter(|probe| probe["leads"] == true);
    let leaders: std::collections::HashSet<Value> = claims.map(|claim| claim["node"].clone()).collect();
    assert!(leaders.len() >= 2, "only {leaders:?} led");
    assert_eq!(desk.result()["verdict"], "passed");
}

/// Runs until `property` is violated, and returns the history lines that prove it.
pub fn proof(desk: &Desk, property: &str, mut run: impl FnMut(u64) -> Ran) -> Vec<Value> {
    let violations = || desk.result()["properties"][property]["violations"].clone();
    let found = (1..=CLUSTERS).any(|seed| run(seed).code == Some(1) && violations()[0].is_object());
    assert!(found, "{property} was not violated in {CLUSTERS} clusters");
    let history = desk.history();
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
    let desk = Desk::new();
    let ran = Ran::from(desk.unprivileged("run raft --seed 1 --duration 10s", NOBODY).output().unwrap());
    ran.exits(0).says("seed 1").says("leads in epoch").says("PASSED");
    assert_failed_over(&desk);
    assert_ne!(desk.path("results/latest/history.jsonl").metadata().unwrap().uid(), 0);
    assert!(!desk.said("n1", "").is_empty());

    let checked = desk.dethrone("check results/latest --json").exits(0);
    assert_eq!(
        serde_json::from_str::<Value>(&checked.stdout).unwrap()["properties"],
        desk.result()["properties"]
    );
    desk.dethrone("run results/latest --nemesis results/latest/plan.toml --duration 0s --results again")
        .exits(0);
}

#[test]
fn raft_passes_every_plan() {
    need!("sandbox");
    for plan in
        ["isolate-leader", "split", "pause-leader", "crash-leader", "restart-followers", "restart-all"]
    {
        let desk = Desk::new();
        desk.dethrone(&format!("run raft --nodes 3 --duration 0s --nemesis {plan}")).exits(0);
        assert_eq!(desk.records("round", "info").len(), 1, "{plan}");
    }
}

#[test]
fn etcd_passes() {
    need!("sandbox", "etcd");
    let desk = Desk::new();
    desk.dethrone("run etcd --duration 10s").exits(0);
    assert_failed_over(&desk);
}

#[test]
fn a_python_program_described_by_one_file_passes() {
    need!("sandbox", "python3");
    let desk = Desk::new();
    std::os::unix::fs::symlink(format!("{PROJECT}/tests/fixtures/python"), desk.path("python")).unwrap();
    desk.dethrone("run python/workload.toml --duration 8s").exits(0);
    assert_failed_over(&desk);
}

#[test]
fn acknowledging_before_commit_is_proved_by_a_stale_write() {
    need!("sandbox");
    let desk = Desk::new();
    let command = "run raft --variant acks-before-commit --nemesis isolate-leader --duration 0s";
    let proof = proof(&desk, "no-stale-writes", |seed| desk.dethrone(&format!("{command} --seed {seed}")));
    assert!(proof.iter().all(|write| write["f"] == "add" && write["type"] == "ok"));
    assert!(proof[0]["epoch"].as_u64() > proof[1]["epoch"].as_u64(), "{proof:?}");
}

#[test]
fn forgetting_the_term_is_proved_by_two_leaders_in_one_epoch() {
    need!("sandbox");
    let desk = Desk::new();
    let command = "run raft --variant forgets-term --nemesis restart-followers --duration 2s";
    let proof =
        proof(&desk, "one-leader-per-epoch", |seed| desk.dethrone(&format!("{command} --seed {seed}")));
    assert_eq!(proof[0]["epoch"], proof[1]["epoch"]);
    assert_ne!(proof[0]["node"], proof[1]["node"]);
}

#[test]
fn expect_turns_a_known_bug_into_a_test() {
    need!("sandbox");
    let desk = Desk::new();
    let command = "run raft --nemesis isolate-leader --duration 0s --expect no-lost-writes --json";
    let ran = desk.dethrone(&format!("{command} --variant acks-before-commit")).exits(0);
    assert_eq!(serde_json::from_str::<Value>(&ran.stdout).unwrap(), desk.result());
    desk.dethrone(command).exits(1).says("was expected to be violated");
}

#[test]
fn a_run_in_which_no_fault_lands_does_not_pass() {
    need!("sandbox");
    let desk = Desk::new();
    desk.write("idle.toml", "step = [{ await = 'new-leader', within = '100ms' }, { resume = 'n1' }]");
    let ran = desk.dethrone(
        "run raft --nemesis idle.toml --duration 0s --set timeout_max_ms=2000 --set timeout_min_ms=1000",
    );
    ran.exits(3).says("no fault landed").says("for a new leader").says("would have changed nothing");
}

#[test]
fn a_workload_may_ask_for_a_final_read_from_every_node() {
    need!("sandbox", "etcd");
    let desk = Desk::new();
    let etcd = std::fs::read_to_string(format!("{PROJECT}/workloads/etcd.toml")).unwrap();
    desk.write("all.toml", &etcd.replace("[read]", "[read]\nfrom = 'all'"));
    desk.dethrone("run all.toml --nemesis crash-leader --duration 0s").exits(0);
    assert_eq!(desk.records("read", "ok").iter().filter(|read| read["final"] == true).count(), 3);
}

#[test]
fn a_leader_that_nobody_replaces_is_not_rescued_by_the_heal() {
    need!("sandbox");
    let desk = Desk::with_beacon("[promises]\nelects-within = '2s'\n[variant.quick]\nfailover = '100ms'");
    desk.dethrone("run beacon.toml --variant quick --nemesis crash-leader --duration 0s")
        .exits(1)
        .says("VIOLATED: elects-within");
}

#[test]
fn a_node_with_one_process_that_has_exited_still_takes_faults() {
    need!("sandbox");
    let once = "test -e done && exec sleep 60; touch done; sleep 2";
    let desk = Desk::with_beacon(&format!("[process.side]\ncommand = ['sh', '-c', '{once}']"));
    desk.write("plan.toml", "step = [{ sleep = '4s' }, { pause = 'leader' }]");
    desk.dethrone("run beacon.toml --nemesis plan.toml --duration 0s")
        .exits(1)
        .says("with no fault in force or just healed, process `side` exited with code 0");
    assert_eq!(desk.records("pause", "ok")[0]["value"]["note"], "2 processes stopped");
    assert_eq!(desk.records("restart", "ok")[0]["value"]["note"], "3 processes started");
}

#[test]
fn a_program_can_be_paused_while_it_is_starting_another() {
    need!("sandbox", "python3");
    // The child blocks on a pipe before its exec, so the parent stays inside vfork.
    let spawn = "import os; os.mkfifo('p'); os.posix_spawn('/bin/true', ['true'], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 0, 'p', os.O_RDONLY, 0)])";
    let desk = Desk::with_beacon(&format!("[process.spawner]\ncommand = ['python3', '-c', \"{spawn}\"]"));
    desk.write("plan.toml", "step = [{ sleep = '2s' }, { pause = 'n1' }]");
    desk.dethrone("run beacon.toml --nemesis plan.toml --duration 0s").exits(3);
    assert_eq!(desk.records("pause", "ok").len(), 1);
}
