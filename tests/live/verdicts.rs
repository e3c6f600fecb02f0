//! Systems that do not come back, crash or escape a fault get no pass, and the default run tries every kind.

use serde_json::json;

use crate::harness::{DETHRONE, Desk};
use crate::machine::need;

const RAFT: &str = "specimen raft --id {{ node.index }} --dir {{ node.dir }} \
                    --cluster {{ nodes | map(attribute='ip') | join(',') }}";

/// The built-in Raft as `raft-in-shell.toml`, started by a shell `script` in which RAFT stands for it.
fn raft_in_shell(script: &str, more: &str) -> Desk {
    let desk = Desk::new();
    let workload = format!(
        r#"
        nodes = 3
        failover = "400ms"
        needs."{DETHRONE}" = "cargo"
        process.main.command = ["sh", "-c", """{}"""]
        probe = {{ http.url = "http://{{{{ node.ip }}}}:8000/status", leads = "json.role == 'leader'", epoch = "json.term" }}
        write = {{ http = {{ method = "POST", url = "http://{{{{ node.ip }}}}:8000/items", body = "{{{{ value }}}}" }}, ok = "status == 200" }}
        read = {{ http.url = "http://{{{{ node.ip }}}}:8000/items", ok = "status == 200", value = "json.items" }}
        promises = {{ one-leader-per-epoch = true, no-lost-writes = true }}
        {more}
        "#,
        script.replace("RAFT", &format!("'{DETHRONE}' {RAFT}"))
    );
    desk.write("raft-in-shell.toml", &workload);
    desk
}

const CRASH_LEADER: &str = "run raft-in-shell.toml --nemesis crash-leader --duration 0s";
const STALE_LOCK: &str = "[ -e lock ] && { echo 'the <lock> exists'; exit 1; }; touch lock; exec RAFT";

#[test]
fn a_node_that_cannot_start_again_violates_recovers_and_every_report_has_its_last_lines() {
    need!("sandbox");
    let desk = raft_in_shell(STALE_LOCK, "ready.within = '6s'");
    let ran = desk.dethrone(CRASH_LEADER).exits(1);
    ran.says("VIOLATED: recovers\n").says("answered no probe").says("| the <lock> exists");
    assert!(desk.saved("summary.md").contains("the <lock> exists"));
    for file in ["report.html", "junit.xml"] {
        assert!(desk.saved(file).contains("the &lt;lock&gt; exists\n"), "{file}");
    }
    // The silent follower has not blocked the final read.
    assert_eq!(desk.result()["properties"]["no-lost-writes"]["verdict"], "passed");
}

#[test]
fn a_hunt_outlasts_its_budget_for_such_a_node_and_shows_its_last_lines() {
    need!("sandbox");
    let desk = raft_in_shell(STALE_LOCK, "ready.within = '6s'");
    let ran = desk.dethrone("hunt raft-in-shell.toml --nemesis crash-leader --jobs 1 --budget 1s");
    ran.exits(1).says("VIOLATED: recovers").says("| the <lock> exists");
}

#[test]
fn a_removed_node_need_not_come_back() {
    need!("sandbox");
    let desk = raft_in_shell(STALE_LOCK, "command.kick = { run = ['true'], removes = true }");
    let steps = "{ command = 'kick', on = 'leader', name = 'old' }, { crash = 'old' }, { await = 'write-by-new-leader' }";
    desk.write("kick.toml", &format!("step = [{steps}]"));
    desk.dethrone("run raft-in-shell.toml --nemesis kick.toml --duration 0s").exits(0);
}

#[test]
fn a_node_that_gives_up_a_few_times_before_it_starts_has_recovered() {
    need!("sandbox");
    let desk = raft_in_shell("echo >> lives; case $(wc -l < lives) in [2-7]) exit 3;; esac; exec RAFT", "");
    desk.dethrone(CRASH_LEADER).exits(0).says("add `exits = [3]` to its [process.main]");
    assert_eq!(desk.records("exit", "info").len(), 6);
}

#[test]
fn a_crash_loop_violates_recovers_though_the_node_answers_in_each_life() {
    need!("sandbox");
    let desk =
        raft_in_shell("[ -e lock ] && exec timeout 0.7 RAFT; touch lock; exec RAFT", "ready.within = '6s'");
    desk.write("plan.toml", "step = [{ restart = 'leader' }, { sleep = '1s' }]");
    desk.dethrone("run raft-in-shell.toml --nemesis plan.toml --duration 0s").exits(1).says("crash loop");
}

#[test]
fn a_fatal_signal_or_an_uncaught_exception_is_unplanned_even_after_a_fault_unless_exits_allows_it() {
    need!("sandbox", "python3");
    let second_life = |crash: &str| format!("echo >> lives; [ $(wc -l < lives) = 2 ] && {crash}; exec RAFT");
    let uncaught = second_life("exec python3 -c 'assert 1 == 2, 17'");
    let ran = raft_in_shell(&uncaught, "").dethrone(CRASH_LEADER).exits(1);
    ran.says("VIOLATED: no-unplanned-exits\n").says("after printing `AssertionError: 17`");
    raft_in_shell(&second_life("kill -SEGV $$"), "").dethrone(CRASH_LEADER).exits(1).says("SIGSEGV");
    raft_in_shell(&uncaught, "process.main.exits = [1]").dethrone(CRASH_LEADER).exits(0);
}

#[test]
fn the_default_run_has_partitions_clock_jumps_and_crashes_and_names_what_it_left_out() {
    need!("sandbox", "clocks");
    let desk = raft_in_shell("exec RAFT", "");
    let ran = desk.dethrone("run raft-in-shell.toml").exits(0);
    ran.says("PASSED: all 4 promises held. Left out: clock-drift, power-loss, disk-stall, disk-errors, wipe (not in");
    for fault in ["partition", "pause", "crash", "clock"] {
        assert!(!desk.records(fault, "ok").is_empty(), "{fault}");
    }
    assert!(!desk.result()["run"]["command"].as_array().unwrap().contains(&json!("--duration")));
}

#[test]
fn a_program_that_refuses_to_be_traced_is_tested_without_clock_faults() {
    need!("sandbox", "clocks");
    let desk = raft_in_shell("grep -q 'TracerPid:.0' /proc/self/status || exit 9; exec RAFT", "");
    desk.dethrone("run raft-in-shell.toml --duration 0s --seed 1")
        .exits(0)
        .says("clock-jump (the programs did not start");
}

#[test]
fn a_kind_of_fault_that_never_lands_is_tried_three_times_and_the_run_is_inconclusive() {
    need!("sandbox");
    let desk = raft_in_shell("exec RAFT", "command.fail.run = ['false']");
    let steps = "{ command = 'fail', on = 'any' }, { crash = 'leader' }, { await = 'write-by-new-leader' }";
    desk.write("plan.toml", &format!("step = [{steps}]"));
    let ran = desk.dethrone("run raft-in-shell.toml --nemesis plan.toml --duration 0s").exits(3);
    ran.says("command was asked for and not tested: it did not land in 3 tries");
    assert_eq!(desk.records("command", "fail").len(), 3);
}

#[test]
fn the_default_promises_alone_give_no_pass() {
    need!("sandbox");
    let desk = raft_in_shell("exec RAFT", "");
    let withdrawn =
        format!("{CRASH_LEADER} --promise one-leader-per-epoch=false --promise no-lost-writes=false");
    desk.dethrone(&withdrawn).exits(3).says("nothing is promised beyond");
    desk.dethrone("check results/latest --promise recovers").exits(0);
}

#[test]
fn a_probe_that_a_power_loss_overtakes_does_not_leave_the_node_unobserved() {
    need!("sandbox", "disks");
    let desk = raft_in_shell("exec RAFT", "");
    // The pause makes sure that a probe is in flight.
    let steps = "{ pause = 'n1' }, { sleep = '200ms' }, { power-loss = 'n1' }, { restart = 'n1' }";
    desk.write("plan.toml", &format!("step = [{steps}]"));
    desk.dethrone("run raft-in-shell.toml --nemesis plan.toml --duration 0s");
    assert!(desk.records("probe", "info").iter().any(|probe| probe["error"] == "the node lost power"));
}

#[test]
fn a_start_that_fails_only_now_and_then_is_not_put_down_to_tracing() {
    need!("sandbox", "clocks");
    // The first try's directory has no logs of an earlier one.
    let earlier = "ls '{{ workload.dir }}'/results/*/*/logs-of-failed-start";
    let desk = raft_in_shell(&format!("{earlier} || exit 9; exec RAFT"), "");
    let ran = desk.dethrone("run raft-in-shell.toml --duration 0s --seed 1").exits(4);
    ran.says("the first of two starts failed");
}

#[test]
fn a_stall_that_misses_the_leader_waits_for_no_successor_and_is_tried_on_the_other_disks() {
    need!("sandbox", "disks");
    let desk = Desk::new();
    desk.dethrone("run lease --nemesis disk-stall --duration 0s").says("no successor is due");
    assert_eq!((desk.records("unmet", "info").len(), desk.records("disk", "fail").len()), (0, 1));
    assert_eq!(desk.result()["measures"]["faults"]["landed"], 1);
}
