//! Corosync with Pacemaker, which keeps an address on one node only if it can fence the others.

use crate::harness::{CommandOutput, NOBODY, WorkDir};
use crate::machine::need;
use crate::systems::assert_documented;

const ADDRESS_AGENT: &str = "/usr/lib/ocf/resource.d/heartbeat/IPaddr2";
const NSS_WRAPPER: &str = if cfg!(target_arch = "aarch64") {
    "/usr/lib/aarch64-linux-gnu/libnss_wrapper.so"
} else {
    "/usr/lib/x86_64-linux-gnu/libnss_wrapper.so"
};

/// Checks that another node switched off the node that `fault` hit, and that the address was never on two nodes.
#[track_caller]
fn assert_fenced(work_dir: &WorkDir, fault: &str) {
    let victim = &work_dir.records(fault, "ok")[0]["value"]["nodes"][0];
    let power_offs = work_dir.records("power-off", "ok");
    assert!(
        power_offs.iter().map(|record| &record["value"]).any(|off| {
            off["nodes"][0] == *victim && off["by"]["node"].is_string() && off["by"]["node"] != *victim
        }),
        "no other node fenced {victim}: {power_offs:?}"
    );
    assert_eq!(work_dir.result()["properties"]["one-leader-at-a-time"]["verdict"], "passed");
}

#[test]
fn a_frozen_node_is_fenced_before_its_address_moves() {
    need!("sandbox", "pacemakerd", "curl", ADDRESS_AGENT, NSS_WRAPPER);
    let work_dir = WorkDir::new();
    work_dir.dethrone("run pacemaker --nemesis pause-leader --duration 0s").exits(0);
    assert_fenced(&work_dir, "pause");
}

#[test]
fn a_node_whose_daemons_die_is_fenced_in_a_run_with_no_privilege() {
    need!("sandbox", "pacemakerd", "curl", ADDRESS_AGENT, NSS_WRAPPER);
    let work_dir = WorkDir::new();
    let mut command = work_dir.unprivileged("run pacemaker --nemesis crash-leader --duration 0s", NOBODY);
    CommandOutput::from(command.output().unwrap()).exits(0);
    assert_fenced(&work_dir, "crash");
}

#[test]
fn without_fencing_the_address_is_on_two_nodes() {
    need!("sandbox", "pacemakerd", "curl", ADDRESS_AGENT, NSS_WRAPPER);
    let work_dir = WorkDir::new();
    let command = "pacemaker --variant no-fencing --nemesis pause-leader --expect one-leader-at-a-time";
    assert_documented(command);
    work_dir.dethrone(&format!("run {command} --duration 0s")).exits(0);
    assert_eq!(work_dir.result()["verdict"], "passed");
    assert!(work_dir.records("power-off", "ok").is_empty());
}
