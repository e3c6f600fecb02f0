//! Disk faults, observed from inside the nodes on every runtime, and the plans that use them.

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use crate::conformance::{noticed, on_every_runtime, play};
use crate::harness::{BEACON_PROBE, Desk, build_fixture};
use crate::machine::need;

static SCRIBE: LazyLock<PathBuf> = LazyLock::new(|| build_fixture("scribe"));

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

/// A desk whose beacons are each started by a scribe in this mode. `top` begins the workload.
fn with_scribe(mode: &str, top: &str) -> Desk {
    let desk = Desk::with_beacon("");
    fs::copy(&*SCRIBE, desk.path("scribe")).unwrap();
    let command = format!(
        "['{{{{ workload.dir }}}}/scribe', '{mode}', '{{{{ workload.dir }}}}/beacon', '{{{{ node.name }}}}']"
    );
    let rest = format!("[files]\ngiven = 'installed'\n[process.main]\ncommand = {command}\n{BEACON_PROBE}");
    desk.write("beacon.toml", &format!("{top}\nnodes = 3\nfailover = '1s'\n{rest}"));
    desk
}

fn a_power_loss_takes_what_was_not_synced_and_a_crash_does_not(runtime: &str) {
    need!("disks");
    let desk = play(with_scribe("once", ""), runtime, "{ power-loss = 'n2' }, { crash = 'n3' }");
    assert_eq!(desk.said("n2", "found"), [INSTALLED, SYNCED]);
    assert_eq!(desk.said("n3", "found"), [INSTALLED, UNSYNCED]);
    assert_eq!((desk.records("crash", "ok").len(), desk.records("disk", "ok").len()), (2, 1));
    assert!(desk.records("exit", "info").is_empty());
}

fn a_power_loss_works_on_a_node_whose_clock_is_stepped(runtime: &str) {
    need!("disks", "clocks");
    let steps = "{ step-clock = 'n2', by = '-3days' }, { sleep = '1s' }, { power-loss = 'n2' }";
    let desk = play(with_scribe("once", ""), runtime, steps);
    assert_eq!(noticed(&desk, "main is -3 days off"), ["n2 main is -3 days off"]);
    assert_eq!(desk.said("n2", "found"), [INSTALLED, SYNCED]);
}

fn a_wipe_leaves_what_was_installed(runtime: &str) {
    let desk = play(with_scribe("always", ""), runtime, "{ wipe = 'n2' }, { crash = 'n3' }");
    assert_eq!(desk.said("n2", "found"), [INSTALLED, INSTALLED]);
    assert_eq!(noticed(&desk, "boot 2"), ["n3 boot 2"]);
    assert_eq!(desk.records("disk", "ok").len(), 1);
}

fn a_stall_holds_a_sync_through_signals_and_a_pause_until_the_heal(runtime: &str) {
    need!("disks");
    let steps = "{ stall-disk = 'n2' }, { sleep = '1500ms' }, { pause = 'n2' }, { resume = 'n2' }, \
                 { sleep = '1s' }, { heal = 'all' }, { sleep = '1s' }";
    let desk = play(with_scribe("always", ""), runtime, steps);
    assert_eq!(desk.said("n2", "sync "), ["sync was slow", "sync works"]);
    assert_eq!(noticed(&desk, "sync was slow"), ["n2 sync was slow"]);
    assert_eq!((desk.records("pause", "ok").len(), desk.records("disk", "ok").len()), (1, 2));
}

fn a_crash_lands_during_a_stall(runtime: &str) {
    need!("disks");
    let desk = play(
        with_scribe("always", ""),
        runtime,
        "{ stall-disk = 'n2' }, { restart = 'n2' }, { sleep = '3s' }",
    );
    assert_eq!(desk.records("crash", "ok")[0]["value"]["note"], "3 processes gone");
    assert_eq!(desk.said("n2", "sync was slow").len(), 1, "the stall outlasts the restart");
}

fn a_slow_disk_delays_every_sync(runtime: &str) {
    need!("disks");
    let steps = "{ stall-disk = 'n2', delay = '1100ms' }, { sleep = '4s' }";
    let desk = play(with_scribe("always", ""), runtime, steps);
    assert!(desk.said("n2", "sync was slow").len() >= 2);
    assert_eq!(noticed(&desk, "sync was slow"), ["n2 sync was slow"]);
}

fn a_failing_disk_refuses_syncs_and_keeps_nothing_of_them(runtime: &str) {
    need!("disks");
    let steps = "{ fail-disk = ['n2', 'n3'] }, { sleep = '1s' }, { power-loss = 'n2' }, { crash = 'n3' }";
    let desk = play(with_scribe("always", ""), runtime, steps);
    let failed = ["n2", "n3"].map(|node| format!("{node} sync failed: Input/output error (os error 5)"));
    assert_eq!(noticed(&desk, "sync failed"), failed);
    assert_eq!(desk.said("n2", "found")[1], "found appended= given=installed");
}

fn a_good_sync_does_not_save_what_a_failed_one_dropped(runtime: &str) {
    need!("disks");
    let steps =
        "{ fail-disk = 'n2' }, { sleep = '1s' }, { heal = 'all' }, { sleep = '1s' }, { power-loss = 'n2' }";
    let desk = play(with_scribe("careless", ""), runtime, steps);
    assert_eq!(desk.said("n2", "sync works").len(), 1);
    let found = &desk.said("n2", "found")[1];
    assert!(found.starts_with("found appended=") && !found.contains("REFUSED"), "{found}");
}

fn a_power_loss_and_a_wipe_reach_every_directory(runtime: &str) {
    need!("disks");
    let places = ["/run/node", "/tmp", "/var/tmp/data", "/run/app", "/dev/shm", "/dev"];
    let desk = with_scribe("scatter", &format!("env.PLACES = '{}'", places.join(" ")));
    let desk = play(desk, runtime, "{ power-loss = 'n1' }, { wipe = 'n2' }, { crash = 'n3' }");
    let on_disk = places.iter().filter(|place| !place.starts_with("/dev"));
    assert_eq!(desk.said("n1", "kept"), Vec::from_iter(on_disk.map(|place| format!("kept {place} synced"))));
    assert_eq!((desk.said("n2", "found").len(), desk.said("n2", "kept").len()), (2, 0));
    assert_eq!(desk.said("n3", "kept"), places.map(|place| format!("kept {place} syncedRANGE")));
    assert_eq!(desk.records("disk", "ok").len(), 2);
}

fn a_stall_that_misses_writes_which_sync_themselves_has_not_landed(runtime: &str) {
    need!("disks");
    let desk = play(with_scribe("through", ""), runtime, "{ stall-disk = 'n2' }");
    assert!(desk.records("disk", "fail")[0]["value"]["note"].as_str().unwrap().contains("`scribe` has"));
}

#[test]
fn a_power_loss_reaches_the_volumes_of_an_image() {
    need!("docker", "disks");
    let desk = with_scribe("scatter", "build = { context = '.' }\nenv.PLACES = '/data /wal'");
    desk.write("Dockerfile", "FROM scratch\nCOPY scribe /\nVOLUME /data /wal");
    let desk = play(desk, "docker", "{ power-loss = 'n2' }");
    assert_eq!(desk.said("n2", "kept"), ["kept /data synced", "kept /wal synced"]);
}

#[test]
fn a_power_loss_that_cannot_undo_a_change_to_the_image_has_not_landed() {
    need!("docker", "disks", "dethrone-test/debian");
    let desk = crate::power::with_script("docker", "", "echo vote >>/etc/passwd; sleep 600");
    let desk = play(desk, "docker", "{ power-loss = 'n2' }");
    assert!(desk.records("disk", "fail")[0]["value"]["note"].as_str().unwrap().contains("/etc/passwd"));
}

#[test]
fn a_stall_that_no_sync_meets_has_not_landed() {
    need!("sandbox", "disks");
    let desk = play(Desk::with_beacon(""), "sandbox", "{ stall-disk = 'n2' }");
    assert_eq!(desk.records("disk", "fail").len(), 3);
}

#[test]
fn a_power_loss_works_for_the_user_of_an_image() {
    need!("docker", "disks");
    let desk = with_scribe("once", "build = { context = '.' }");
    desk.write("Dockerfile", "FROM scratch\nCOPY scribe /\nUSER 4321:77");
    let desk = play(desk, "docker", "{ power-loss = 'n2' }");
    assert_eq!(desk.said("n2", "found"), [INSTALLED, SYNCED]);
    assert_eq!(desk.said("n2", "user 4321:77").len(), 2);
}

#[test]
fn a_power_loss_needs_no_root() {
    need!("sandbox", "disks");
    let desk = with_scribe("once", "");
    desk.write("plan.toml", "step = [{ power-loss = 'n2' }]");
    let arguments = "run beacon.toml --nemesis plan.toml --duration 0s --runtime sandbox";
    crate::harness::Ran::from(desk.unprivileged(arguments, crate::harness::NOBODY).output().unwrap())
        .exits(3);
    assert_eq!(desk.said("n2", "found"), [INSTALLED, SYNCED]);
}

fn survives_both_plans(workload: &str) {
    for plan in ["power-loss", "disk-stall"] {
        let desk = Desk::new();
        desk.dethrone(&format!("run {workload} --nemesis {plan} --duration 0s")).exits(0);
        assert!(!desk.records("disk", "ok").is_empty() && desk.records("disk", "fail").is_empty());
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
    let desk = Desk::new();
    desk.dethrone("run raft --variant skips-fsync --nemesis crash-leader --duration 2s").exits(0);
    let command = "run raft --variant skips-fsync --nemesis power-loss --duration 0s";
    let proof = crate::main_job::proof(&desk, "no-lost-writes", |seed| {
        desk.dethrone(&format!("{command} --seed {seed}"))
    });
    assert_eq!((&proof[0]["f"], &proof[1]["f"]), (&"add".into(), &"read".into()));
}

#[test]
fn a_program_that_dies_of_a_disk_error_just_after_the_heal_is_started_again() {
    need!("disks", "etcd");
    let desk = Desk::new();
    desk.write("plan.toml", "step = [{ fail-disk = 'leader' }]");
    desk.dethrone("run etcd --nemesis plan.toml --duration 0s").exits(0);
    assert_eq!((desk.records("exit", "info").len(), desk.records("restart", "ok").len()), (1, 1));
}
