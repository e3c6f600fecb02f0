//! Systems that do not come back, crash or escape a fault get no pass, and the default run tries every kind.

use serde_json::json;

use crate::harness::{DETHRONE, WorkDir};
use crate::machine::need;

const RAFT: &str = "specimen raft --id {{ node.index }} --dir {{ node.dir }} \
                    --cluster {{ nodes | map(attribute='ip') | join(',') }}";

/// The built-in Raft as `raft-in-shell.toml`, started by a shell `script` in which RAFT stands for it.
fn raft_in_shell(script: &str, more: &str) -> WorkDir {
    let work_dir = WorkDir::new();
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
    work_dir.write("raft-in-shell.toml", &workload);
    work_dir
}

const CRASH_LEADER: &str = "run raft-in-shell.toml --nemesis crash-leader --duration 0s";
const STALE_LOCK: &str = "[ -e lock ] && { echo 'the <lock> exists'; exit 1; }; touch lock; exec RAFT";

#[test]
fn a_node_that_cannot_start_again_violates_recovers_and_every_report_has_its_last_lines() {
    need!("sandbox");
    let work_dir = raft_in_shell(STALE_LOCK, "ready.within = '6s'");
    let output = work_dir.dethrone(CRASH_LEADER).exits(1);
    output.prints("VIOLATED: recovers\n").prints("answered no probe").prints("| the <lock> exists");
    assert!(work_dir.saved("summary.md").contains("the <lock> exists"));
    for file in ["report.html", "junit.xml"] {
        assert!(work_dir.saved(file).contains("the &lt;lock&gt; exists\n"), "{file}");
    }
    // The story begins with the fault, tells the restarts once, and the page explains why the exits are no crashes.
    let page = work_dir.saved("report.html");
    let story = page.split("class=\"story\"").nth(1).unwrap().split("</ol>").next().unwrap();
    assert!(story.contains("was killed") && story.contains("was started again. This happened "), "{story}");
    assert!(page.contains("none of those exits counts as a crash"));
    // The silent follower has not blocked the final read.
    assert_eq!(work_dir.result()["properties"]["no-lost-writes"]["verdict"], "passed");
}

#[test]
fn a_hunt_outlasts_its_budget_for_such_a_node_and_shows_its_last_lines() {
    need!("sandbox");
    let work_dir = raft_in_shell(STALE_LOCK, "ready.within = '6s'");
    let output = work_dir.dethrone("hunt raft-in-shell.toml --nemesis crash-leader --jobs 1 --budget 1s");
    output.exits(1).prints("VIOLATED: recovers").prints("| the <lock> exists");
}

#[test]
fn a_removed_node_need_not_come_back() {
    need!("sandbox");
    let work_dir = raft_in_shell(STALE_LOCK, "command.kick = { run = ['true'], removes = true }");
    let steps = "{ command = 'kick', on = 'leader', name = 'old' }, { crash = 'old' }, { await = 'write-by-new-leader' }";
    work_dir.write("kick.toml", &format!("step = [{steps}]"));
    work_dir.dethrone("run raft-in-shell.toml --nemesis kick.toml --duration 0s").exits(0);
}

#[test]
fn a_node_that_gives_up_a_few_times_before_it_starts_has_recovered() {
    need!("sandbox");
    let work_dir =
        raft_in_shell("echo >> lives; case $(wc -l < lives) in [2-7]) exit 3;; esac; exec RAFT", "");
    work_dir.dethrone(CRASH_LEADER).exits(0).prints("add `exits = [3]` to its [process.main]");
    assert_eq!(work_dir.records("exit", "info").len(), 6);
}

#[test]
fn a_crash_loop_violates_recovers_though_the_node_answers_in_each_life() {
    need!("sandbox");
    let work_dir =
        raft_in_shell("[ -e lock ] && exec timeout 0.7 RAFT; touch lock; exec RAFT", "ready.within = '6s'");
    work_dir.write("plan.toml", "step = [{ restart = 'leader' }, { sleep = '1s' }]");
    work_dir
        .dethrone("run raft-in-shell.toml --nemesis plan.toml --duration 0s")
        .exits(1)
        .prints("crash loop");
}

#[test]
fn a_fatal_signal_or_an_uncaught_exception_is_unplanned_even_after_a_fault_unless_exits_allows_it() {
    need!("sandbox", "python3");
    let second_life = |crash: &str| format!("echo >> lives; [ $(wc -l < lives) = 2 ] && {crash}; exec RAFT");
    let uncaught = second_life("exec python3 -c 'assert 1 == 2, 17'");
    let output = raft_in_shell(&uncaught, "").dethrone(CRASH_LEADER).exits(1);
    output.prints("VIOLATED: no-unplanned-exits\n").prints("after printing `AssertionError: 17`");
    raft_in_shell(&second_life("kill -SEGV $$"), "").dethrone(CRASH_LEADER).exits(1).prints("SIGSEGV");
    raft_in_shell(&uncaught, "process.main.exits = [1]").dethrone(CRASH_LEADER).exits(0);
}

#[test]
fn the_default_run_has_partitions_clock_jumps_and_crashes_and_names_what_it_left_out() {
    need!("sandbox", "clocks");
    let work_dir = raft_in_shell("exec RAFT", "");
    let output = work_dir.dethrone("run raft-in-shell.toml").exits(0);
    output.prints("PASSED: all 4 promises held. Left out: clock-drift, power-loss, disk-stall, disk-errors, wipe, reboot and 11 more (not in");
    for fault in ["partition", "pause", "crash", "clock"] {
        assert!(!work_dir.records(fault, "ok").is_empty(), "{fault}");
    }
    assert!(!work_dir.result()["run"]["command"].as_array().unwrap().contains(&json!("--duration")));
}

#[test]
fn a_program_that_refuses_to_be_traced_is_tested_without_clock_faults() {
    need!("sandbox", "clocks");
    let work_dir = raft_in_shell("grep -q 'TracerPid:.0' /proc/self/status || exit 9; exec RAFT", "");
    work_dir
        .dethrone("run raft-in-shell.toml --duration 0s --seed 1")
        .exits(0)
        .prints("clock-jump (the programs did not start");
}

#[test]
fn a_kind_of_fault_that_never_lands_is_tried_three_times_and_the_run_is_inconclusive() {
    need!("sandbox");
    let work_dir = raft_in_shell("exec RAFT", "command.fail.run = ['false']");
    let steps = "{ command = 'fail', on = 'any' }, { crash = 'leader' }, { await = 'write-by-new-leader' }";
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    let output = work_dir.dethrone("run raft-in-shell.toml --nemesis plan.toml --duration 0s").exits(3);
    output.prints("command was asked for and not tested: it did not land in 3 tries");
    assert_eq!(work_dir.records("command", "fail").len(), 3);
}

#[test]
fn the_default_promises_alone_give_no_pass() {
    need!("sandbox");
    let work_dir = raft_in_shell("exec RAFT", "");
    let withdrawn =
        format!("{CRASH_LEADER} --promise one-leader-per-epoch=false --promise no-lost-writes=false");
    work_dir.dethrone(&withdrawn).exits(3).prints("nothing is promised beyond");
    work_dir.dethrone("check results/latest --promise recovers").exits(0);
}

#[test]
fn a_probe_that_a_power_loss_overtakes_does_not_leave_the_node_unobserved() {
    need!("sandbox", "disks");
    let work_dir = raft_in_shell("exec RAFT", "");
    // The pause makes sure that a probe is in flight.
    let steps = "{ pause = 'n1' }, { sleep = '200ms' }, { power-loss = 'n1' }, { restart = 'n1' }";
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    work_dir.dethrone("run raft-in-shell.toml --nemesis plan.toml --duration 0s");
    assert!(work_dir.records("probe", "info").iter().any(|probe| probe["error"] == "the node lost power"));
}

#[test]
fn a_start_that_fails_only_now_and_then_is_not_put_down_to_tracing() {
    need!("sandbox", "clocks");
    // The first try's directory has no logs of an earlier one.
    let earlier = "ls '{{ workload.dir }}'/results/*/*/logs-of-failed-start";
    let work_dir = raft_in_shell(&format!("{earlier} || exit 9; exec RAFT"), "");
    let output = work_dir.dethrone("run raft-in-shell.toml --duration 0s --seed 1").exits(4);
    output.prints("the first of two starts failed");
}

#[test]
fn a_stall_that_misses_the_leader_waits_for_no_successor_and_is_tried_on_the_other_disks() {
    need!("sandbox", "disks");
    let work_dir = WorkDir::new();
    work_dir.dethrone("run lease --nemesis disk-stall --duration 0s").prints("no new leader is expected");
    assert_eq!((work_dir.records("unmet", "info").len(), work_dir.records("disk", "fail").len()), (0, 1));
    assert_eq!(work_dir.result()["measures"]["faults"]["landed"], 1);
}
