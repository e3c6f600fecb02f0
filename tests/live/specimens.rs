//! The specimens: each keeps its promises, and each command in their manual shows what it says.

use serde_json::Value;

use crate::end_to_end::{MAX_CLUSTERS, assert_failed_over};
use crate::harness::{PROJECT, WorkDir};
use crate::machine::need;

const WITH_A_QUORUM: [&str; 5] = ["raft", "paxos", "viewstamped", "lease", "shared-log"];
const WITHOUT_A_QUORUM: [&str; 5] = ["bully", "next-in-line", "candidate-ordinary", "invitation", "ring"];

/// The commands of the manual that expect a violation of this specimen.
fn documented(specimen: &str) -> Vec<String> {
    let page = include_str!("../../docs/reference/specimens.md");
    let is_one = |code: &&str| code.starts_with(&format!("{specimen} --")) && code.contains("--expect");
    page.split('`').filter(is_one).map(Into::into).collect()
}

/// Runs a command until it shows what it expects.
#[track_caller]
fn shows(command: &str) -> WorkDir {
    let (work_dir, mut last) = (WorkDir::new(), None);
    let mut runs = (1..=MAX_CLUSTERS).map(|seed| work_dir.dethrone(&format!("run {command} --seed {seed}")));
    assert!(
        runs.any(|output| last.insert(output).code == Some(0)),
        "{command}, in {MAX_CLUSTERS} clusters: {last:#?}"
    );
    work_dir
}

#[test]
fn the_manual_has_a_command_for_each_specimen_and_each_flaw() {
    let mut flaws = 0;
    for specimen in WITH_A_QUORUM.into_iter().chain(WITHOUT_A_QUORUM) {
        let commands = documented(specimen);
        assert!(commands.iter().any(|command| !command.contains("--variant")), "{specimen}");
        let file = std::fs::read_to_string(format!("{PROJECT}/workloads/{specimen}.toml")).unwrap();
        let file = serde_json::to_value(file.parse::<toml::Table>().unwrap()).unwrap();
        let variants = file["variant"].as_object().into_iter().flatten();
        for (name, _) in variants.filter(|(_, variant)| variant["params"]["flaw"].is_string()) {
            assert!(commands.iter().any(|command| command.contains(&format!("--variant {name} "))), "{name}");
            flaws += 1;
        }
    }
    assert!(flaws >= 20, "{flaws}");
}

#[test]
fn each_flaw_of_raft_is_caught() {
    need!("sandbox", "disks");
    documented("raft").iter().for_each(|command| drop(shows(command)));
}

#[test]
fn each_flaw_of_the_others_is_caught() {
    need!("sandbox", "clocks");
    WITH_A_QUORUM[1..]
        .iter()
        .flat_map(|specimen| documented(specimen))
        .for_each(|command| drop(shows(&command)));
}

#[test]
fn the_plans_that_are_made_for_rafts_flaws_accuse_no_correct_raft() {
    need!("sandbox");
    for plan in ["two-candidates", "late-votes", "close-race", "ghost-leader"] {
        let command = documented("raft").into_iter().find(|command| command.contains(plan)).unwrap();
        let (subject, _) = command.split_once(" --duration").unwrap();
        WorkDir::new().dethrone(&format!("run {subject} --duration 2s --set flaw=none")).exits(0);
    }
}

#[test]
fn each_algorithm_with_a_quorum_keeps_its_promises_and_elects_nobody_in_a_minority() {
    need!("sandbox");
    for specimen in WITH_A_QUORUM {
        let work_dir = WorkDir::new();
        let flags = "--nemesis restart-alone --duration 0s --promise election-needs-quorum";
        work_dir.dethrone(&format!("run {specimen} {flags}")).exits(0);
        assert_failed_over(&work_dir);
    }
}

#[test]
fn shards_flexible_quorums_and_phi_accrual_keep_the_promises() {
    need!("sandbox");
    for subject in [
        "raft --variant sharded --nodes 3",
        "paxos --set q1=4 --set q2=2",
        "viewstamped --set detector=phi --nodes 3",
    ] {
        let work_dir = WorkDir::new();
        work_dir.dethrone(&format!("run {subject} --duration 0s")).exits(0);
        assert_failed_over(&work_dir);
    }
}

#[test]
fn each_algorithm_without_a_quorum_has_two_leaders_in_a_partition_and_converges_after_it() {
    need!("sandbox");
    for command in WITHOUT_A_QUORUM.into_iter().flat_map(documented) {
        let work_dir = shows(&command);
        let (result, time) = (work_dir.result(), |f| work_dir.records(f, "invoke")[0]["time"].as_u64());
        assert_eq!(result["verdict"], "passed", "{command}");
        let partition = time("partition")..time("heal");
        let overlaps = result["properties"]["one-leader-at-a-time"]["violations"].as_array().unwrap();
        let is_inside = |overlap: &Value| partition.contains(&overlap["time_ns"].as_u64());
        assert!(overlaps.iter().any(is_inside), "{command}: {overlaps:?}");
    }
}

#[test]
fn a_top_node_that_keeps_crashing_costs_bully_two_elections_each_time() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    work_dir.dethrone("run bully --nemesis crash-leader --duration 2s").exits(0);
    let crashes = work_dir.records("crash", "ok");
    assert!(crashes.iter().all(|crash| crash["value"]["nodes"][0] == "n5"), "{crashes:?}");
    assert!(work_dir.result()["measures"]["failovers"].as_u64().unwrap() >= 2 * crashes.len() as u64);
}
