//! Real systems: each known bug by its documented command, its control, and the system's own promises.

use serde_json::Value;

use crate::end_to_end::MAX_CLUSTERS;
use crate::harness::{CommandOutput, DETHRONE, PROJECT, WorkDir};
use crate::machine::need;

const DEBIANS_BSON: &str = "/usr/lib/python3/dist-packages/bson";
const DEBIANS_PYSYNCOBJ: &str = "/usr/lib/python3/dist-packages/pysyncobj";
const OLDER_ETCD: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/old-etcd/bin/etcd");
const NEWER_PYSYNCOBJ: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/pysyncobj");

/// Runs a command of `docs/reference/systems.md` until it shows the bug that it expects. Returns the result.
#[track_caller]
fn finds(command: &str) -> Value {
    assert_documented(command);
    let work_dir = WorkDir::new();
    let mut runs = (1..=MAX_CLUSTERS)
        .map(|seed| work_dir.dethrone(&format!("run {command} --duration 0s --seed {seed}")));
    let mut last = None;
    assert!(
        runs.any(|output| last.insert(output).code == Some(0)),
        "not in {MAX_CLUSTERS} clusters: {last:#?}"
    );
    work_dir.result()
}

#[track_caller]
pub fn assert_documented(command: &str) {
    let page = std::fs::read_to_string(format!("{PROJECT}/docs/reference/systems.md")).unwrap();
    assert!(page.contains(&format!("`{command}`")), "docs/reference/systems.md lacks `{command}`");
}

/// Plays the opening round, in which every promise must hold and every reply be understood.
#[track_caller]
fn passes(command: &str) -> Value {
    let work_dir = WorkDir::new();
    work_dir.dethrone(&format!("run {command} --duration 0s")).exits(0);
    assert_eq!(work_dir.result()["measures"]["unreadable_replies"], 0, "{}", work_dir.result()["notes"]);
    work_dir.result()
}

fn lost(result: &Value) -> u64 {
    result["measures"]["writes"]["lost"].as_u64().unwrap()
}

#[test]
fn pysyncobj_elects_two_leaders_in_one_term_until_it_keeps_the_term() {
    need!("sandbox", DEBIANS_PYSYNCOBJ, NEWER_PYSYNCOBJ);
    finds("pysyncobj --nemesis restart-followers --expect one-leader-per-epoch");
    let work_dir = WorkDir::new();
    // This version has another bug, by which a deposed leader that is sent a snapshot loses writes.
    let run = "run pysyncobj --nemesis restart-followers --duration 0s --set snapshot_entries=100000 --set";
    let mut control = work_dir.command(DETHRONE, run);
    CommandOutput::from(control.arg(format!("library={NEWER_PYSYNCOBJ}")).output().unwrap()).exits(0);
}

#[test]
fn a_flapping_link_deposes_etcds_leader_unless_it_has_pre_vote() {
    need!("sandbox", "etcd");
    finds("etcd --nemesis flap --expect stable-leader");
    passes("etcd --variant pre-vote --nemesis flap --promise stable-leader");
}

#[test]
fn etcd_elects_a_dead_waiter_whose_puts_are_stale_unless_guarded() {
    need!("sandbox", "etcd", "python3");
    finds("etcd-election --variant unguarded --nemesis expire-waiters --expect no-stale-writes");
    passes("etcd-election --nemesis expire-waiters");
}

#[test]
fn etcd_keeps_a_dead_leaders_lease_after_its_clock_steps_back_but_not_forward() {
    need!("sandbox", "clocks", "etcd", "python3");
    finds("etcd-election --nemesis clock-back --expect elects-within");
    passes("etcd-election --nemesis clock-forward");
}

#[test]
fn redis_cluster_takes_stale_writes_after_a_pause_and_keeps_its_own_promises() {
    need!("sandbox", "redis-server");
    let result = finds("redis-cluster --nemesis pause-leader --expect no-stale-writes");
    assert_eq!(result["verdict"], "passed");
    assert!(lost(&result) > 0);
}

#[test]
fn a_slot_migration_under_load_accuses_nobody() {
    need!("sandbox", "redis-server");
    let command = "redis-cluster --nemesis command-leader --promise no-stale-writes --promise no-lost-writes";
    assert_documented(command);
    let work_dir = WorkDir::new();
    work_dir.dethrone(&format!("run {command} --duration 0s")).exits(0).prints(" ASK");
    let taken = work_dir.records("add", "ok");
    let was_followed = |asked: &Value| {
        taken.iter().any(|add| {
            add["value"] == asked["value"] && add["node"] != asked["node"] && add["epoch"].is_null()
        })
    };
    assert!(work_dir.records("add", "fail").iter().filter(|add| add["redirect"] == "ask").any(was_followed));
}

#[test]
fn sentinel_has_two_masters_and_loses_writes_but_fewer_with_min_replicas() {
    need!("sandbox", "redis-server");
    let plain = finds("redis-sentinel --nemesis isolate-leader --expect no-lost-writes");
    assert_eq!(plain["properties"]["one-leader-at-a-time"]["verdict"], "violated");
    let control = passes("redis-sentinel --variant min-replicas --nemesis isolate-leader");
    assert!(lost(&control) < lost(&plain), "{} and {}", lost(&control), lost(&plain));
}

#[test]
fn postgresql_takes_writes_that_are_lost_while_patroni_is_paused() {
    need!("sandbox", "etcd", "patroni");
    let result = finds("patroni --nemesis pause-supervisor --expect no-lost-writes");
    assert_eq!(result["properties"]["one-leader-at-a-time"]["verdict"], "violated");
}

#[test]
fn synchronous_patroni_loses_none() {
    need!("sandbox", "etcd", "patroni");
    let result = passes("patroni --variant synchronous --nemesis pause-supervisor");
    assert_eq!(result["properties"]["no-lost-writes"]["verdict"], "passed");
}

#[test]
fn keepalived_has_the_address_on_two_hosts_and_keeps_its_own_promises() {
    need!("sandbox", "keepalived", "ip");
    assert_eq!(
        finds("keepalived --nemesis isolate-leader --expect one-leader-at-a-time")["verdict"],
        "passed"
    );
}

#[test]
fn a_scheduler_leads_on_after_a_pause_longer_than_its_lease() {
    need!("sandbox", "etcd", "kube-apiserver", "kube-scheduler");
    let result = finds("kubernetes-lease --nemesis pause-leader --expect one-leader-at-a-time");
    assert_eq!(result["verdict"], "passed");
}

#[test]
fn zookeeper_keeps_its_promises() {
    need!("sandbox", "java", "/usr/share/java/zookeeper.jar");
    passes("zookeeper");
}

#[test]
fn nats_keeps_its_promises_through_a_driver() {
    need!("sandbox", "nats-server", "python3");
    passes("nats");
}

#[test]
fn mongodb_rolls_back_writes_that_only_its_primary_acknowledged() {
    need!("sandbox", "mongod", "python3", DEBIANS_BSON);
    assert!(lost(&finds("mongodb --variant w1 --nemesis isolate-leader --expect no-lost-writes")) > 0);
}

#[test]
fn mongodb_keeps_its_promises_while_a_member_is_replaced() {
    need!("sandbox", "mongod", "python3", DEBIANS_BSON);
    assert_eq!(passes("mongodb --nemesis replace-member")["measures"]["faults"]["not_landed"], 0);
}

#[test]
fn valkey_cluster_keeps_its_promises() {
    need!("sandbox", "valkey-server", "valkey-cli");
    passes("valkey-cluster");
}

#[test]
fn openraft_keeps_its_promises() {
    need!("sandbox", "openraft-node");
    passes("openraft");
}

fn finding(workload: &str, plan: &str) -> String {
    format!("run {workload} --nemesis {PROJECT}/examples/findings/{plan}.toml --duration 0s")
}

/// Runs a command until it violates a property.
#[track_caller]
fn until_violated(command: &str, property: &str) -> CommandOutput {
    let work_dir = WorkDir::new();
    let mut runs = (0..MAX_CLUSTERS).map(|_| work_dir.dethrone(command));
    let shown = runs.find(|_| work_dir.result()["properties"][property]["verdict"] == "violated");
    shown.unwrap_or_else(|| panic!("not in {MAX_CLUSTERS} clusters"))
}

#[test]
fn an_openraft_node_that_dies_before_it_has_saved_a_snapshot_never_starts_again() {
    need!("sandbox", "openraft-node");
    let command = finding("openraft", "openraft-purged-before-snapshot");
    until_violated(&command, "recovers").prints("Failed to get log entries");
}

#[test]
fn a_deposed_pysyncobj_leader_commits_its_own_entries_as_a_snapshot_arrives() {
    need!("sandbox", NEWER_PYSYNCOBJ);
    let workload = format!("pysyncobj --set library={NEWER_PYSYNCOBJ}");
    let command = finding(&workload, "pysyncobj-commit-by-snapshot");
    until_violated(&command, "no-lost-writes");
    WorkDir::new().dethrone(&format!("{command} --set snapshot_entries=100000")).exits(0);
}

#[test]
fn a_lock_lets_stale_work_reach_the_witness_unless_that_fences() {
    need!("sandbox", "redis-server", "python3");
    let work_dir = WorkDir::new();
    let run = |flags: &str| {
        let mut command =
            work_dir.command(DETHRONE, &format!("run --nemesis pause-leader --duration 3s {flags}"));
        CommandOutput::from(command.arg(format!("{PROJECT}/examples/witness")).output().unwrap())
    };
    let proof = crate::end_to_end::proof(&work_dir, "no-stale-writes", |seed| {
        run(&format!("--variant unfenced --seed {seed}"))
    });
    assert!(
        proof[0]["node"] != proof[1]["node"] && proof.iter().all(|write| write["f"] == "add"),
        "{proof:?}"
    );
    run("").exits(0);
}

#[test]
fn etcd_replaces_a_member_and_is_upgraded_and_rolled_back_under_faults() {
    need!("sandbox", "etcd", "etcdctl", OLDER_ETCD);
    passes("etcd --nemesis replace-member --promise epochs-never-regress=all");
    let work_dir = WorkDir::new();
    // etcd exits once it has been removed, and has no process left to kill when it is added again.
    let steps = "{ remove-member = 'leader' }, { await = 'write-by-new-leader' }, { sleep = '2s' }, { add-member = 'removed' }";
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    work_dir.dethrone("run etcd --nemesis plan.toml --duration 0s").exits(0);
    assert_eq!(work_dir.result()["measures"]["faults"]["not_landed"], 0);
    let mut run = work_dir.command(DETHRONE, "run etcd --nemesis rolling-rollback --duration 0s --set");
    CommandOutput::from(run.arg(format!("program={OLDER_ETCD}")).output().unwrap()).exits(0);
    let mut versions = work_dir
        .log_lines("n1", "etcd Version: ")
        .into_iter()
        .map(|line| line.rsplit(' ').next().unwrap().to_owned());
    assert_eq!(versions.next().unwrap(), "3.4.16");
    assert!(versions.next().unwrap() != "3.4.16" && versions.next_back().unwrap() == "3.4.16");
}

#[test]
fn patronis_watchdog_resets_a_primary_before_a_second_one_is_writable() {
    need!("sandbox", "disks", "patroni", "etcd");
    let work_dir = WorkDir::new();
    let command = "patroni --variant watchdog --nemesis pause-supervisor --promise one-leader-at-a-time";
    work_dir.dethrone(&format!("run {command} --duration 0s")).exits(0);
    assert_eq!(work_dir.records("power-off", "ok")[0]["value"]["by"], "watchdog");
}
