//! Workloads that are judged by their work, and faults of the services that they depend on.

use std::fs;

use crate::harness::{PROJECT, WorkDir};
use crate::machine::need;

const LOG: &str = r"log = { begins = 'job (?<key>\S+) begins', ends = 'job (?<key>\S+) ends', aborts = 'job (?<key>\S+) aborts' }";
const RUN: &str = "run . --duration 0s --nemesis";

/// Three workers with no probe, which find their store by the name of its pool.
fn workers(arguments: &str, work: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    fs::copy(format!("{PROJECT}/tests/fixtures/work/lock_holder.py"), work_dir.path("lock_holder.py"))
        .unwrap();
    let workload = r#"nodes = 3
quorum = 1
failover = "1s"
process.main.command = ["python3", "-u", "{{ workload.dir }}/lock_holder.py", ARGUMENTS]
pool.store.process.main.command = ["python3", "{{ workload.dir }}/lock_holder.py", "store"]
promises = { no-overlapping-work = true, work-runs-once = true }
"#;
    work_dir.write("workload.toml", &format!("{}[work]\n{work}\n", workload.replace("ARGUMENTS", arguments)));
    work_dir
}

/// Three nodes that run a shell script, and whose start-up is given up on soon.
fn scripts(script: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    let head = "nodes = 3\nfailover = '200ms'\nready.within = '3s'\npromises.work-runs-once = true";
    work_dir.write(
        "workload.toml",
        &format!("{head}\nprocess.main.command = ['sh', '-c', '{script}']\n[work]\n{LOG}\n"),
    );
    work_dir
}

#[test]
fn a_log_is_enough_to_pass() {
    need!("sandbox", "python3");
    let work_dir = workers("'careful'", LOG);
    work_dir.dethrone("try .").exits(0).prints("ends, key = n");
    work_dir
        .dethrone(&format!("{RUN} crash-leader --promise writes-resume-within=20s"))
        .exits(0)
        .prints("jobs done");
    work_dir
        .dethrone(&format!("{RUN} crash-leader --promise one-leader-at-a-time"))
        .exits(3)
        .prints("add a [probe]");
}

#[test]
fn a_worker_that_outlives_its_lock_overlaps_and_does_not_stop() {
    need!("sandbox", "python3");
    let work_dir = workers("'careless'", LOG);
    work_dir.write(
        "plan.toml",
        "step = [{ restart = 'store' }, { await = 'write-by-new-leader', within = '60s' }, { sleep = '1s' }]",
    );
    work_dir
        .dethrone(&format!("{RUN} plan.toml"))
        .exits(1)
        .prints("was inside its work on `n")
        .prints("fencing token");
    assert_eq!(work_dir.result()["properties"]["no-overlapping-work"]["verdict"], "violated");
    assert!(work_dir.saved("report.html").contains("What it means, and what usually fixes it"));

    // The plan ends at once, and the run keeps the store down until the bound has passed.
    work_dir.write("plan.toml", "step = [{ crash = 'store' }]");
    work_dir
        .dethrone(&format!("{RUN} plan.toml --promise stops-within=4s"))
        .exits(1)
        .prints("yet it still worked");
}

#[test]
fn a_fault_is_aimed_at_a_job_in_progress() {
    need!("sandbox");
    // Only n2 works. After a restart it is idle, and then its job never ends, so no delay can make the crash miss that.
    let work_dir = scripts(
        "[ $(hostname) = n2 ] || exec sleep 1000; \
         rm ran && echo idle && sleep 1 && echo job last begins && exec sleep 1000; \
         touch ran; while sleep 0.05; do echo job $((i += 1)) begins; echo job $i ends; done",
    );
    let plan = "step = [
      { restart = 'n2' },
      { await = 'log', matching = 'idle', within = '60s' },
      { await = 'job', name = 'worker', within = '60s' },
      { crash = 'worker' },
    ]";
    work_dir.write("plan.toml", plan).dethrone(&format!("{RUN} plan.toml"));
    // The first crash is part of the restart.
    let crash = &work_dir.records("crash", "ok")[1];
    let work = work_dir.records("work", "info");
    let last = work.iter().rfind(|report| report["time"].as_u64() < crash["time"].as_u64()).unwrap();
    assert_eq!(
        (&crash["value"]["nodes"], &last["value"]["key"]),
        (&serde_json::json!(["n2"]), &"last".into())
    );
    WorkDir::with_beacon("")
        .dethrone("run beacon.toml --nemesis interrupt-job")
        .exits(2)
        .prints("give it a [work]");
}

#[test]
fn the_witness_takes_work_and_fences_it_off() {
    need!("sandbox", "python3");
    let plan =
        "step = [{ restart = 'store' }, { await = 'write-by-new-leader', within = '60s' }, { sleep = '2s' }]";
    let counts = [true, false].map(|fences| {
        let work = format!("witness = ['begins', 'ends']\n[witness]\nfences = {fences}");
        let work_dir = workers("'careless', '{{ witness.url }}'", &work);
        work_dir.write("plan.toml", plan).dethrone(&format!("{RUN} plan.toml"));
        let result = work_dir.result();
        let refused = result["measures"]["writes"]["failed"].as_u64().unwrap();
        (result["properties"]["no-overlapping-work"]["verdict"].as_str().unwrap() == "violated", refused > 0)
    });
    assert_eq!(counts, [(false, true), (true, false)]);
}

#[test]
fn work_that_is_never_seen_gets_a_message_with_the_cause() {
    need!("sandbox", "python3");
    for (script, message) in [
        ("while sleep 0.1; do echo task started; done", "`begins` matched no line"),
        ("while sleep 0.1; do echo job 1 begins; done", "`ends` never matched"),
        ("while sleep 0.1; do echo job 1 ends; done", "had no beginning"),
        (r#"while sleep 0.1; do echo job 1 begins; echo job 1 ends; done | grep job"#, "buffer their output"),
    ] {
        scripts(script).dethrone("try .").exits(4).prints(message);
    }
    scripts("while sleep 0.1; do echo task; done")
        .dethrone("run .")
        .exits(4)
        .prints("`begins` matched no line");
}

#[test]
fn work_that_is_seen_wrongly_is_not_ready_for_faults() {
    need!("sandbox");
    let blocks = r#"while sleep 0.2; do k=$(hostname)-$((n += 1)); seq 300 | sed "s/.*/job $k-& begins\njob $k-& ends/" > jobs; cat jobs; done"#;
    scripts(blocks).dethrone("try .").exits(3).prints("buffers its output");
    let stray = "echo job 0 ends; while sleep 0.1; do echo job $$$(hostname)$((i+=1)) begins; echo job $$$(hostname)$i ends; done";
    scripts(stray).dethrone("try .").exits(3).prints("that it had not begun");
}

#[test]
fn mistakes_under_work_are_refused() {
    for (work, message) in [
        ("log = { begins = 'job (' }", "not a valid regular expression"),
        ("log = { begins = '.*' }", "matches every line"),
        ("log = { begins = 'job (?<id>.+)' }", "only a group named `key`"),
        ("log = { begins = 'job', aborts = 'failed' }", "add `ends`"),
        ("log = { begins = 'job', process = 'mian' }", "did you mean `main`"),
        ("witness = ['ends']", "add \"begins\""),
        ("", "give [work] one of"),
    ] {
        workers("'careful'", work).dethrone("try .").exits(2).prints(message);
    }
}

#[test]
fn a_plan_aims_at_the_leader_of_a_support_pool() {
    need!("sandbox");
    let pool = r#"[pool.store]
nodes = 3
process.main.command = ["sleep", "1000"]
probe = { exec = ["hostname"], leads = "'store2' in text" }
"#;
    let work_dir = WorkDir::with_beacon(pool);
    work_dir.write(
        "plan.toml",
        "step = [{ pause = 'leader:store' }, { heal = 'all' }, { crash = 'leader:support' }]",
    );
    work_dir.dethrone("run beacon.toml --duration 0s --nemesis plan.toml --promise recovers").exits(0);
    for fault in ["pause", "crash"] {
        assert_eq!(work_dir.records(fault, "ok")[0]["value"]["nodes"], serde_json::json!(["store2"]));
    }
    let work_dir = WorkDir::with_beacon(pool.split("probe").next().unwrap());
    work_dir.write("plan.toml", "step = [{ pause = 'leader:store' }]");
    work_dir.dethrone("run beacon.toml --nemesis plan.toml").exits(2).prints("[pool.store.probe]");
}

#[test]
fn work_assertions_and_the_name_of_a_pool_reach_nodes_in_docker() {
    need!("docker", "dethrone-test/debian");
    let script = r#"getent hosts store || exit 1
echo '{"antithesis_assert": {"display_type": "Reachable", "message": "runs", "hit": true, "condition": true}}' >> "$ANTITHESIS_SDK_LOCAL_OUTPUT"
while sleep 0.1; do echo "job $((i += 1)) begins"; sleep 0.1; echo "job $i ends"; done
"#;
    let workload = r#"nodes = 1
failover = "1s"
image = "dethrone-test/debian"
user = "nobody"
assertions = true
process.main.command = ["sh", "{{ workload.dir }}/work.sh"]
pool.store = { image = "dethrone-test/debian", process.main.command = ["sleep", "1000"] }
"#;
    let work_dir = WorkDir::new();
    work_dir.write("work.sh", script).write("workload.toml", &format!("{workload}[work]\n{LOG}"));
    work_dir.dethrone("try .").exits(0).prints("ends, key = 1");
    assert_eq!(work_dir.records("check", "info")[0]["value"]["name"], "assert:runs");
}
