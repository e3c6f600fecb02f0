//! Disk faults, observed from inside the nodes on every runtime, and the plans that use them.

use std::fs;

use crate::conformance::{distinct_log_lines, on_every_runtime, play};
use crate::harness::{BEACON_PROBE, WorkDir, fixture};
use crate::machine::need;

const INSTALLED: &str = "found given=installed";
const UNSYNCED: &str = "found appended=fdatasyncMORE given=CHANGED mapped=LATER moved=sync new=NEW \
                        inner/synced=fsync through=dsync";
const SYNCED: &str = "found appended=fdatasync given=installed mapped=msync removed=sync inner/synced=fsync \
                      through=dsync stays=sync";

on_every_runtime!(
    a_power_loss_takes_what_was_not_synced_and_a_crash_does_not,
    a_power_loss_works_on_a_node_whose_clock_is_stepped,
    a_wipe_leaves_what_was_installed,
    a_stall_holds_a_sync_through_signals_and_a_pause_until_the_heal,
    a_crash_lands_during_a_stall,
    a_slow_disk_delays_every_sync,
    a_failing_disk_refuses_syncs_and_keeps_nothing_of_them,
    a_good_sync_does_not_save_what_a_failed_one_dropped,
    a_power_loss_and_a_wipe_reach_every_directory,
    a_stall_that_misses_writes_which_sync_themselves_has_not_landed,
);

/// A directory whose beacons are each started by a scribe in this mode. `top` begins the workload.
fn with_scribe(mode: &str, top: &str) -> WorkDir {
    let work_dir = WorkDir::with_beacon("");
    fs::copy(fixture("scribe"), work_dir.path("scribe")).unwrap();
    let command = format!(
        "['{{{{ workload.dir }}}}/scribe', '{mode}', '{{{{ workload.dir }}}}/beacon', '{{{{ node.name }}}}']"
    );
    let rest = format!("[files]\ngiven = 'installed'\n[process.main]\ncommand = {command}\n{BEACON_PROBE}");
    work_dir.write("beacon.toml", &format!("{top}\nnodes = 3\nfailover = '1s'\n{rest}"));
    work_dir
}

fn a_power_loss_takes_what_was_not_synced_and_a_crash_does_not(runtime: &str) {
    need!("disks");
    let work_dir = play(with_scribe("once", ""), runtime, "{ power-loss = 'n2' }, { crash = 'n3' }");
    assert_eq!(work_dir.log_lines("n2", "found"), [INSTALLED, SYNCED]);
    assert_eq!(work_dir.log_lines("n3", "found"), [INSTALLED, UNSYNCED]);
    assert_eq!((work_dir.records("crash", "ok").len(), work_dir.records("disk", "ok").len()), (2, 1));
    assert!(work_dir.records("exit", "info").is_empty());
}

fn a_power_loss_works_on_a_node_whose_clock_is_stepped(runtime: &str) {
    need!("disks", "clocks");
    let steps = "{ step-clock = 'n2', by = '-3days' }, { sleep = '1s' }, { power-loss = 'n2' }";
    let work_dir = play(with_scribe("once", ""), runtime, steps);
    assert_eq!(distinct_log_lines(&work_dir, "main is -3 days off"), ["n2 main is -3 days off"]);
    assert_eq!(work_dir.log_lines("n2", "found"), [INSTALLED, SYNCED]);
}

fn a_wipe_leaves_what_was_installed(runtime: &str) {
    let work_dir = play(with_scribe("always", ""), runtime, "{ wipe = 'n2' }, { crash = 'n3' }");
    assert_eq!(work_dir.log_lines("n2", "found"), [INSTALLED, INSTALLED]);
    assert_eq!(distinct_log_lines(&work_dir, "boot 2"), ["n3 boot 2"]);
    assert_eq!(work_dir.records("disk", "ok").len(), 1);
}

fn a_stall_holds_a_sync_through_signals_and_a_pause_until_the_heal(runtime: &str) {
    need!("disks");
    let steps = "{ stall-disk = 'n2' }, { sleep = '1500ms' }, { pause = 'n2' }, { resume = 'n2' }, \
                 { sleep = '1s' }, { heal = 'all' }, { sleep = '1s' }";
    let work_dir = play(with_scribe("always", ""), runtime, steps);
    assert_eq!(work_dir.log_lines("n2", "sync "), ["sync was slow", "sync works"]);
    assert_eq!(distinct_log_lines(&work_dir, "sync was slow"), ["n2 sync was slow"]);
    assert_eq!((work_dir.records("pause", "ok").len(), work_dir.records("disk", "ok").len()), (1, 2));
}

fn a_crash_lands_during_a_stall(runtime: &str) {
    need!("disks");
    let work_dir = play(
        with_scribe("always", ""),
        runtime,
        "{ stall-disk = 'n2' }, { restart = 'n2' }, { sleep = '3s' }",
    );
    assert_eq!(work_dir.records("crash", "ok")[0]["value"]["note"], "3 processes gone");
    assert_eq!(work_dir.log_lines("n2", "sync was slow").len(), 1, "the stall outlasts the restart");
}

fn a_slow_disk_delays_every_sync(runtime: &str) {
    need!("disks");
    let steps = "{ stall-disk = 'n2', delay = '1100ms' }, { sleep = '4s' }";
    let work_dir = play(with_scribe("always", ""), runtime, steps);
    assert!(work_dir.log_lines("n2", "sync was slow").len() >= 2);
    assert_eq!(distinct_log_lines(&work_dir, "sync was slow"), ["n2 sync was slow"]);
}

fn a_failing_disk_refuses_syncs_and_keeps_nothing_of_them(runtime: &str) {
    need!("disks");
    let steps = "{ fail-disk = ['n2', 'n3'] }, { sleep = '1s' }, { power-loss = 'n2' }, { crash = 'n3' }";
    let work_dir = play(with_scribe("always", ""), runtime, steps);
    let failed = ["n2", "n3"].map(|node| format!("{node} sync failed: Input/output error (os error 5)"));
    assert_eq!(distinct_log_lines(&work_dir, "sync failed"), failed);
    assert_eq!(work_dir.log_lines("n2", "found")[1], "found appended= given=installed");
}

fn a_good_sync_does_not_save_what_a_failed_one_dropped(runtime: &str) {
    need!("disks");
    let steps =
        "{ fail-disk = 'n2' }, { sleep = '1s' }, { heal = 'all' }, { sleep = '1s' }, { power-loss = 'n2' }";
    let work_dir = play(with_scribe("careless", ""), runtime, steps);
    assert_eq!(work_dir.log_lines("n2", "sync works").len(), 1);
    let found = &work_dir.log_lines("n2", "found")[1];
    assert!(found.starts_with("found appended=") && !found.contains("REFUSED"), "{found}");
}

fn a_power_loss_and_a_wipe_reach_every_directory(runtime: &str) {
    need!("disks");
    let places = ["/run/node", "/tmp", "/var/tmp/data", "/run/app", "/dev/shm", "/dev"];
    let work_dir = with_scribe("scatter", &format!("env.PLACES = '{}'", places.join(" ")));
    let work_dir = play(work_dir, runtime, "{ power-loss = 'n1' }, { wipe = 'n2' }, { crash = 'n3' }");
    let on_disk = places.iter().filter(|place| !place.starts_with("/dev"));
    assert_eq!(
        work_dir.log_lines("n1", "kept"),
        Vec::from_iter(on_disk.map(|place| format!("kept {place} synced")))
    );
    assert_eq!((work_dir.log_lines("n2", "found").len(), work_dir.log_lines("n2", "kept").len()), (2, 0));
    assert_eq!(work_dir.log_lines("n3", "kept"), places.map(|place| format!("kept {place} syncedRANGE")));
    assert_eq!(work_dir.records("disk", "ok").len(), 2);
}

fn a_stall_that_misses_writes_which_sync_themselves_has_not_landed(runtime: &str) {
    need!("disks");
    let work_dir = play(with_scribe("through", ""), runtime, "{ stall-disk = 'n2' }");
    assert!(work_dir.records("disk", "fail")[0]["value"]["note"].as_str().unwrap().contains("`scribe` has"));
}

#[test]
fn a_power_loss_reaches_the_volumes_of_an_image() {
    need!("docker", "disks");
    let work_dir = with_scribe("scatter", "build = { context = '.' }\nenv.PLACES = '/data /wal'");
    work_dir.write("Dockerfile", "FROM scratch\nCOPY scribe /\nVOLUME /data /wal");
    let work_dir = play(work_dir, "docker", "{ power-loss = 'n2' }");
    assert_eq!(work_dir.log_lines("n2", "kept"), ["kept /data synced", "kept /wal synced"]);
}

#[test]
fn a_power_loss_that_cannot_undo_a_change_to_the_image_has_not_landed() {
    need!("docker", "disks", "dethrone-test/debian");
    let work_dir = crate::power::with_script("docker", "", "echo vote >>/etc/passwd; sleep 600");
    let work_dir = play(work_dir, "docker", "{ power-loss = 'n2' }");
    assert!(work_dir.records("disk", "fail")[0]["value"]["note"].as_str().unwrap().contains("/etc/passwd"));
}

#[test]
fn a_stall_that_no_sync_meets_has_not_landed() {
    need!("sandbox", "disks");
    let work_dir = play(WorkDir::with_beacon(""), "sandbox", "{ stall-disk = 'n2' }");
    assert_eq!(work_dir.records("disk", "fail").len(), 3);
}

#[test]
fn a_power_loss_works_for_the_user_of_an_image() {
    need!("docker", "disks");
    let work_dir = with_scribe("once", "build = { context = '.' }");
    work_dir.write("Dockerfile", "FROM scratch\nCOPY scribe /\nUSER 4321:77");
    let work_dir = play(work_dir, "docker", "{ power-loss = 'n2' }");
    assert_eq!(work_dir.log_lines("n2", "found"), [INSTALLED, SYNCED]);
    assert_eq!(work_dir.log_lines("n2", "user 4321:77").len(), 2);
}

#[test]
fn a_power_loss_needs_no_root() {
    need!("sandbox", "disks");
    let work_dir = with_scribe("once", "");
    work_dir.write("plan.toml", "step = [{ power-loss = 'n2' }]");
    let arguments = "run beacon.toml --nemesis plan.toml --duration 0s --runtime sandbox";
    crate::harness::CommandOutput::from(
        work_dir.unprivileged(arguments, crate::harness::NOBODY).output().unwrap(),
    )
    .exits(3);
    assert_eq!(work_dir.log_lines("n2", "found"), [INSTALLED, SYNCED]);
}

fn survives_both_plans(workload: &str) {
    for plan in ["power-loss", "disk-stall"] {
        let work_dir = WorkDir::new();
        work_dir.dethrone(&format!("run {workload} --nemesis {plan} --duration 0s")).exits(0);
        assert!(!work_dir.records("disk", "ok").is_empty() && work_dir.records("disk", "fail").is_empty());
    }
}

#[test]
fn raft_survives_power_loss_and_a_stalled_disk() {
    need!("sandbox", "disks");
    survives_both_plans("raft");
}

#[test]
fn etcd_survives_power_loss_and_a_stalled_disk() {
    need!("sandbox", "disks", "etcd");
    survives_both_plans("etcd");
}

#[test]
fn a_raft_that_skips_fsync_survives_crashes_and_is_caught_by_power_loss() {
    need!("disks");
    let work_dir = WorkDir::new();
    work_dir.dethrone("run raft --variant skips-fsync --nemesis crash-leader --duration 2s").exits(0);
    let command = "run raft --variant skips-fsync --nemesis power-loss --duration 0s";
    let proof = crate::end_to_end::proof(&work_dir, "no-lost-writes", |seed| {
        work_dir.dethrone(&format!("{command} --seed {seed}"))
    });
    assert_eq!((&proof[0]["f"], &proof[1]["f"]), (&"add".into(), &"read".into()));
}

#[test]
fn a_program_that_dies_of_a_disk_error_just_after_the_heal_is_started_again() {
    need!("disks", "etcd");
    let work_dir = WorkDir::new();
    work_dir.write("plan.toml", "step = [{ fail-disk = 'leader' }]");
    work_dir.dethrone("run etcd --nemesis plan.toml --duration 0s").exits(0);
    assert_eq!((work_dir.records("exit", "info").len(), work_dir.records("restart", "ok").len()), (1, 1));
}
