//! Registers on real clusters: stale reads are caught and explained, and correct reads pass.

use serde_json::Value;

use crate::browser::Tab;
use crate::end_to_end::proof;
use crate::harness::{PROJECT, WorkDir};
use crate::machine::need;

/// Runs a workload until it shows a stale read, and returns that read.
fn catches(work_dir: &WorkDir, subject: &str) -> Value {
    let command = format!("run {subject} --nemesis isolate-leader --duration 0s --seed");
    let read = proof(work_dir, "linearizable", |seed| work_dir.dethrone(&format!("{command} {seed}")))
        .pop()
        .unwrap();
    assert_eq!((&read["f"], &read["type"]), (&"read".into(), &"ok".into()));
    let broken = work_dir.result()["properties"].as_object().unwrap().clone().into_iter();
    let broken = broken.filter(|(_, found)| found["promised"] == true && found["verdict"] == "violated");
    assert_eq!(Vec::from_iter(broken.map(|(name, _)| name)), ["linearizable"]);
    read
}

#[test]
fn a_deposed_raft_leader_that_reads_locally_is_shown_on_the_timeline_and_in_the_export() {
    need!("sandbox", "chromium");
    let work_dir = WorkDir::new();
    let read = catches(&work_dir, "raft --variant reads-locally");
    let mut tab = Tab::open(&work_dir.path("results/latest/report.html"));
    tab.click("[data-mark='1']");
    let (evidence, key) = (tab.text("#operations .proof"), read["key"].as_str().unwrap());
    assert!(evidence.contains(&format!("read of {} at key {key}", read["value"])), "{evidence}");

    work_dir.dethrone("export results/latest").exits(0);
    work_dir
        .dethrone("check results/latest/history.edn --model register")
        .exits(1)
        .prints("had finished before it began");
    work_dir.dethrone("export results/latest --model set --output set.edn").exits(0);
    work_dir.dethrone("check set.edn").exits(0).prints("no-lost-writes");
}

#[test]
fn etcds_serializable_reads_are_stale_and_its_usual_ones_are_not() {
    need!("sandbox", "etcd");
    catches(&WorkDir::new(), "etcd --variant serializable");
    let work_dir = WorkDir::new();
    work_dir.dethrone("run etcd --nemesis isolate-leader --duration 0s").exits(0);
    assert_eq!(work_dir.result()["properties"]["linearizable"]["verdict"], "passed");
    assert!(!work_dir.records("cas", "ok").is_empty() && !work_dir.records("cas", "fail").is_empty());
}

#[test]
fn registers_alone_serve_as_a_workloads_writes() {
    need!("sandbox");
    let text = std::fs::read_to_string(format!("{PROJECT}/workloads/raft.toml")).unwrap();
    let mut workload: toml::Table = text.parse().unwrap();
    workload.retain(|key, _| !matches!(key, "write" | "read"));
    let work_dir = WorkDir::new();
    work_dir.write("registers.toml", &workload.to_string());
    let flags =
        "--promise no-lost-writes=false --promise no-stale-writes=false --nemesis pause-leader --duration 0s";
    work_dir.dethrone(&format!("run registers.toml --nodes 3 {flags}")).exits(0);
    assert_eq!(work_dir.history()[0]["model"], "register");
    assert_eq!(work_dir.result()["properties"]["linearizable"]["verdict"], "passed");
}
