//! The systematic search on model-written flaws, its corpus, and known findings.

use std::fs;

use serde_json::Value;

use crate::end_to_end::MAX_CLUSTERS;
use crate::harness::{CommandOutput, PROJECT, WorkDir};
use crate::machine::need;

fn printed(output: &CommandOutput) -> Value {
    serde_json::from_str(&output.stdout).unwrap()
}

/// The entries that accept the finds of the latest hunt.
fn new_entries(work_dir: &WorkDir) -> String {
    fs::read_to_string(work_dir.path("results/latest/../known.toml")).unwrap()
}

/// A directory with one of the scorecard's programs and its plans.
fn with_program(name: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    for file in fs::read_dir(format!("{PROJECT}/tests/scorecard/development/{name}")).unwrap().flatten() {
        _ = fs::copy(file.path(), work_dir.path(file.file_name().to_str().unwrap()));
    }
    work_dir
}

#[test]
fn a_plan_with_a_fault_at_one_message_or_call_proves_its_flaw() {
    need!("sandbox", "/usr/bin/python3", "clocks", "disks");
    for (program, flaw) in
        [("lease-tcp", "check-then-put"), ("paxos-udp", "last-fragment"), ("raft-tcp", "trim-first")]
    {
        let (work_dir, run) = (with_program(program), format!("run . --nemesis {flaw}.toml --duration 0s"));
        assert!(
            (0..MAX_CLUSTERS).any(|_| work_dir.dethrone(&format!("{run} --variant {flaw}")).code == Some(1)),
            "{flaw}"
        );
        work_dir.dethrone(&run).exits(0);
    }
}

/// No built-in round shows this flaw but by rare luck, since the pause must come between a renewal and its reply.
#[test]
fn a_hunt_finds_a_flaw_that_needs_a_fault_at_one_message() {
    need!("sandbox", "/usr/bin/python3", "clocks", "disks");
    let hunt = "hunt . --variant lease-from-reply --budget 12m --no-shrink --jobs 4 --json";
    let work_dir = with_program("lease-tcp");
    let result = printed(&work_dir.dethrone(hunt).exits(1));
    assert_eq!(result["finds"][0]["property"], "one-leader-at-a-time");
}

#[test]
fn a_hunt_lists_its_empty_cells_and_the_next_continues_from_its_corpus() {
    need!("sandbox", "disks");
    let work_dir = WorkDir::new();
    // One shard owes only a round or two, so the search soon begins.
    let hunt_for = |workload, budget| {
        work_dir.dethrone(&format!(
            "hunt {workload} --nodes 3 --shard 1/40 --jobs 3 --budget {budget} --corpus c.json --json"
        ))
    };
    let hunt = |workload| hunt_for(workload, "12s");
    let cells = |result: &Value, which: &str| {
        let rows = result["covered"]["matrix"].as_array().unwrap().iter();
        rows.filter_map(|row| row[which].as_array()).map(Vec::len).sum::<usize>()
    };
    let mut hunts = (0..MAX_CLUSTERS).map(|_| printed(&hunt("raft").exits(0)));
    let first = hunts.find(|result| cells(result, "covered") > 0).expect("some fault meets its moment");
    assert!(cells(&first, "empty") > 0 && cells(&first, "earlier") == 0, "{first:#}");
    // This plays only a built-in round. A longer hunt might cover the same cells again, and so list none as `earlier`.
    let next = printed(&hunt_for("raft", "1ms").prints("Continuing from c.json"));
    assert!(cells(&next, "covered") == 0 && cells(&next, "earlier") > 0, "{next:#}");

    let corpus = fs::read(work_dir.path("c.json")).unwrap();
    hunt("paxos").exits(2).prints("it is the corpus of raft, and this hunt is of paxos");
    assert_eq!(fs::read(work_dir.path("c.json")).unwrap(), corpus);
    for damaged in [&corpus[..corpus.len() / 2], b"", b"{}"] {
        fs::write(work_dir.path("c.json"), damaged).unwrap();
        hunt("raft").exits(2).prints("it is not a corpus as a hunt wrote it");
        assert_eq!(fs::read(work_dir.path("c.json")).unwrap(), damaged);
    }
}

/// With this flaw every write is lost if all nodes lose power, and with `acks-before-commit` some are if the leader is cut off.
#[test]
fn an_accepted_finding_does_not_fail_a_hunt_but_another_bug_under_its_property_does() {
    need!("sandbox", "disks");
    let work_dir = WorkDir::new();
    let rounds = ["{ power-loss = 'all' }", "{ isolate = 'leader' }, { await = 'write-by-new-leader' }"];
    work_dir.write("plan.toml", &rounds.map(|steps| format!("[[round]]\nstep = [{steps}]\n")).concat());
    let only_lost_writes =
        ["one-leader-per-epoch", "epochs-never-regress", "no-stale-writes", "linearizable"];
    let only_lost_writes = only_lost_writes.map(|name| format!("--promise {name}=false")).join(" ");
    let hunt = |flaw: &str, more: &str| {
        work_dir.dethrone(&format!("hunt raft --variant {flaw} --nodes 3 --nemesis plan.toml {only_lost_writes} --speed 1 --jobs 3 {more}"))
    };
    hunt("skips-fsync", "").exits(1).prints("To accept a find");
    let entries = new_entries(&work_dir);
    assert!(entries.contains("power-loss") && !entries.contains("isolate"), "{entries}");
    work_dir.write("known.toml", &entries);

    let known = "--known known.toml --no-shrink --budget 8s";
    hunt("skips-fsync", known).exits(0).prints("but for 1 known finding");
    // This flaw may also lose a write in the power loss, and that loss counts as the known finding.
    hunt("acks-before-commit", known).exits(1);
    let others = new_entries(&work_dir);
    assert!(others.contains("isolate") && !others.contains("power-loss"), "{others}");
    // A power loss is recorded as a crash too.
    work_dir.write("known.toml", &entries.replace("power-loss", "crash"));
    hunt("skips-fsync", known).exits(1).prints("did not show");
}

#[test]
fn two_crashes_after_the_same_fault_are_two_finds_and_accepting_one_leaves_the_other() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    // At its second start, n1 dies of one error and n2 of another.
    let program = r#"if [ -e started ] && [ ! -e died ]; then touch died; echo "panic: $1 at $$" >&2; exit 2; fi
        touch started; exec sleep 600"#;
    let workload = r#"nodes = 2
        failover = "200ms"
        process.main.command = ["sh", "{{ workload.dir }}/node.sh", "{{ 'no term' if node.index == 1 else 'no vote' }}"]
        probe = { exec = ["echo", "{{ node.index }}"], leads = "text | trim == '1'" }
        promises.recovers = false"#;
    let rounds = ["n1", "n2"].map(|node| {
        format!(
            "[[round]]\nstep = [{{ crash = '{node}' }}, {{ restart = '{node}' }}, {{ sleep = '300ms' }}]\n"
        )
    });
    work_dir.write("node.sh", program).write("w.toml", workload).write("plan.toml", &rounds.concat());
    let hunt = |more: &str| {
        let flags = "--nemesis plan.toml --speed 1 --jobs 2 --no-shrink --keep-going --budget 6s --json";
        let result = printed(&work_dir.dethrone(&format!("hunt w.toml {flags} {more}")).exits(1));
        Vec::from_iter(result["finds"].as_array().unwrap().iter().map(|find| find["summary"].to_string()))
    };
    assert_eq!(hunt("").len(), 2);
    let entries = new_entries(&work_dir);
    let entry = entries.split("[[finding]]").find(|entry| entry.contains("no term")).unwrap();
    work_dir.write("known.toml", &format!("[[finding]]{entry}"));
    let left = hunt("--known known.toml");
    assert!(left.len() == 1 && left[0].contains("no vote"), "{left:?}");
}

#[test]
fn accepting_a_panic_leaves_one_with_the_same_message_at_another_line() {
    need!("sandbox", "python3");
    let work_dir = WorkDir::new();
    let program = "import os, sys, time
lives = os.listdir('.')
os.mkdir(f'life-{len(lives)}')
if 'died' not in lives and any(name.startswith('life') for name in lives):
    os.mkdir('died')
    if sys.argv[1] == '1':
        None['term']
    None['term']
time.sleep(600)
";
    let workload = r#"nodes = 2
        failover = "200ms"
        process.main.command = ["python3", "{{ workload.dir }}/node.py", "{{ node.index }}"]
        ready = { exec = ["sh", "-c", "ls -d life-*"] }
        probe = { exec = ["echo", "{{ node.index }}"], leads = "text | trim == '1'" }
        promises.recovers = false"#;
    work_dir.write("node.py", program).write("w.toml", workload);
    let hunt = |node: &str, more: &str| {
        work_dir.write("plan.toml", &format!("step = [{{ restart = '{node}' }}, {{ sleep = '2s' }}]"));
        work_dir
            .dethrone(&format!("hunt w.toml --nemesis plan.toml --speed 1 --no-shrink --budget 5s {more}"))
    };
    hunt("n1", "").exits(1);
    work_dir.write("known.toml", &new_entries(&work_dir));
    hunt("n2", "--known known.toml").exits(1).prints("at node.py:8 after printing `TypeError");
}

#[test]
fn another_crash_that_shows_while_a_fast_find_is_tried_at_real_speed_is_a_find_unless_it_is_known() {
    need!("sandbox", "clocks");
    let work_dir = WorkDir::new();
    // Only fast clocks make this program traced, so it dies of one error with them and of another without.
    let program = r#"error="no term"; grep -q 'TracerPid:.0$' /proc/$$/status && error="no vote"
        if [ -e started ] && [ ! -e died ]; then touch died; echo "panic: $error" >&2; exit 2; fi
        touch started; exec sleep 600"#;
    let workload = r#"nodes = 2
        failover = "200ms"
        tolerates = ["crash"]
        process.main.command = ["sh", "{{ workload.dir }}/node.sh"]
        ready = { exec = ["ls", "started"] }
        probe = { exec = ["echo", "{{ node.index }}"], leads = "text | trim == '1'" }
        promises.recovers = false"#;
    let plan = "step = [{ restart = 'n2' }, { sleep = '2s' }]";
    work_dir.write("node.sh", program).write("w.toml", workload).write("plan.toml", plan);
    let hunt = work_dir.dethrone("hunt w.toml --nemesis plan.toml --speed 2 --jobs 2 --no-shrink --json");
    let finds = printed(&hunt.exits(1))["finds"].to_string();
    assert!(finds.contains("no term") && finds.contains("no vote"), "{finds}");

    let accepted =
        "description = 'x', property = 'no-unplanned-exits', summary = 'no vote', faults = ['restart']";
    work_dir.write("known.toml", &format!("finding = [{{ {accepted} }}]"));
    let flags = "--speed 2 --jobs 2 --no-shrink --budget 3s --known known.toml --json";
    let hunt = work_dir.dethrone(&format!("hunt w.toml --nemesis plan.toml {flags}"));
    let finds = printed(&hunt.exits(3))["finds"].to_string();
    assert!(finds.contains("no term") && !finds.contains("no vote"), "{finds}");
}

#[test]
fn accepting_an_outage_leaves_one_with_another_symptom() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let workload = r#"nodes = 2
        failover = "200ms"
        params.delay = 0
        process.main.command = ["sh", "-c", "[ -e started ] && touch again; touch started; exec sleep 600"]
        ready = { exec = ["ls", "started"] }
        probe.exec = ["sh", "-c", "if [ -e again ]; then sleep {{ params.delay }}; echo 0; else echo {{ node.index }}; fi"]
        probe.leads = "text | trim == '1'"
        promises.recovers = "1s""#;
    work_dir.write("w.toml", workload).write("plan.toml", "step = [{ restart = 'n1' }]");
    let hunt = |more: &str| {
        work_dir
            .dethrone(&format!("hunt w.toml --nemesis plan.toml --speed 1 --no-shrink --budget 3s {more}"))
    };
    hunt("").exits(1).prints("no node claimed to lead");
    work_dir.write("known.toml", &new_entries(&work_dir));
    hunt("--known known.toml --set delay=5").exits(1).prints("n1 answered no probe");
}
