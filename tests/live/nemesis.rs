//! How the nemesis picks targets and times faults: roles, waits, heals of one fault, and the built-in plans.

use serde_json::{Value, json};

use crate::harness::WorkDir;
use crate::machine::need;

/// The `nodes` of each landed change with this name.
fn landed(work_dir: &WorkDir, f: &str) -> Vec<Value> {
    work_dir.records(f, "ok").into_iter().map(|record| record["value"]["nodes"].clone()).collect()
}

fn play(work_dir: &WorkDir, workload: &str, steps: &str) -> crate::harness::CommandOutput {
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    work_dir.dethrone(&format!("run {workload} --nemesis plan.toml --duration 0s"))
}

#[test]
fn the_old_leader_is_the_one_that_was_deposed() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    play(
        &work_dir,
        "raft",
        "{ isolate = 'leader' }, { await = 'new-epoch' }, { await = 'new-leader' }, { pause = 'old-leader' }",
    )
    .exits(0);
    assert_eq!(landed(&work_dir, "pause"), landed(&work_dir, "partition"));
    assert!(work_dir.records("unmet", "info").is_empty());
}

#[test]
fn a_candidate_is_a_node_that_campaigns() {
    need!("sandbox", "etcd");
    let work_dir = WorkDir::new();
    play(&work_dir, "etcd", "{ isolate = 'follower' }, { crash = 'candidate' }, { heal = 'all' }, { await = 'converged' }, { crash = 'leader' }, { await = 'new-leader' }").exits(0);
    assert_eq!(landed(&work_dir, "crash")[0], landed(&work_dir, "partition")[0]);
}

#[test]
fn a_role_that_nobody_holds_and_a_wait_that_runs_out_are_recorded_skips() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("[variant.quick]\nfailover = '200ms'");
    let output = play(&work_dir, "beacon.toml --variant quick", "{ crash = 'old-leader' }, { crash = 'n1' }");
    output.exits(3).prints("no node was the old leader");
    let steps = "{ await = 'log', matching = 'never', within = '100ms', name = 'who' }, { crash = 'who' }";
    play(&work_dir, "beacon.toml", steps)
        .exits(3)
        .prints("a log line that matches `never`")
        .prints("the step `who` found no node");
    assert!(landed(&work_dir, "crash").is_empty());
}

#[test]
fn a_log_line_names_its_node_even_if_it_came_before_the_wait() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("");
    let steps = "{ restart = 'n3' }, { sleep = '1s' }, { await = 'log', matching = '^boot \\d', name = 'booted' }, { pause = 'booted' }";
    play(&work_dir, "beacon.toml", steps).exits(3);
    assert_eq!(landed(&work_dir, "pause"), [json!(["n3"])]);
}

#[test]
fn a_packet_names_its_sender() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("");
    let steps = "{ pause = 'n2' }, { sleep = '200ms' }, { await = 'packet', from = 'followers', to = 'n1', ports = [7000], name = 'sender' },
                 { crash = 'sender' }, { await = 'packet', ports = [7], within = '200ms' }";
    play(&work_dir, "beacon.toml", steps).exits(3).prints("for a packet");
    assert_eq!(landed(&work_dir, "crash"), [json!(["n3"])]);
}

#[test]
fn faults_that_overlap_heal_one_by_one() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("");
    let steps = "{ isolate = 'n1', name = 'a' }, { isolate = 'n2', name = 'b' }, { pause = 'n3', name = 'c' }, { heal = 'c' }, { heal = 'a' }";
    play(&work_dir, "beacon.toml", steps).exits(3);
    assert_eq!(landed(&work_dir, "heal"), [json!(["n1"]), json!(["n2"])]);
    let first = &work_dir.records("heal", "ok")[0];
    assert_eq!(first["value"]["links"], json!({"n1": ["n2"], "n2": ["n1", "n3"], "n3": ["n2"]}));
    assert!(work_dir.records("resume", "ok")[0]["time"].as_u64() < first["time"].as_u64());
}

#[test]
fn healing_a_quorum_leaves_the_rest_as_it_is() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    play(&work_dir, "raft", "{ crash = 'leader' }, { await = 'write-by-new-leader' }, { isolate = 'all' }, { crash = 'all' }, { heal = 'quorum' }, { await = 'write' }").exits(0);
    let sizes = |f| Vec::from_iter(landed(&work_dir, f).iter().map(|nodes| nodes.as_array().unwrap().len()));
    assert_eq!((sizes("restart"), sizes("heal")), (vec![3, 2], vec![3, 2]));
    assert!(work_dir.records("unmet", "info").is_empty());
}

#[test]
fn raft_and_etcd_pass_a_plan_for_each_class_of_bug() {
    need!("sandbox", "etcd");
    let plans = [
        "crash-voter",
        "late-messages",
        "pause-successor",
        "reset-leader",
        "stale-follower",
        "bare-quorum",
        "two-failovers",
        "stop-leader",
        "one-way",
        "lone-follower",
        "slow-network",
    ];
    for workload in ["raft", "etcd"] {
        for plan in plans {
            let work_dir = WorkDir::new();
            work_dir.dethrone(&format!("run {workload} --nemesis {plan} --duration 0s")).exits(0);
        }
    }
}

#[test]
fn etcd_hands_over_on_command() {
    need!("sandbox", "etcd", "etcdctl");
    let work_dir = WorkDir::new();
    let steps = "{ command = 'transfer', on = 'leader', to = 'follower' }, { await = 'write-by-new-leader' }, { isolate = 'follower' }, { sleep = '3 failovers' }";
    play(&work_dir, "etcd", steps).exits(0);
    assert_eq!(landed(&work_dir, "command").len(), 1);
    assert!(work_dir.records("unmet", "info").is_empty());
    work_dir.dethrone("run etcd --nemesis operator --duration 5s").exits(0);
    let any = "{ command = 'any', on = 'leader', to = 'follower' }, { sleep = '1 failover' }";
    let all = play(&work_dir, "etcd", &[any; 3].join(", "));
    all.exits(0).prints(": transfer to").prints(": compact to").prints(": defragment to");
}
