//! The templates of `examples/locks`: each runs as written, and a broken variant fails where the correct one passes.

use crate::end_to_end::MAX_CLUSTERS;
use crate::harness::WorkDir;
use crate::machine::need;

const REDIS_PY: &str = "/usr/lib/python3/dist-packages/redis";
const PSYCOPG: &str = "/usr/lib/python3/dist-packages/psycopg";
const KAZOO: &str = "/usr/lib/python3/dist-packages/kazoo";
const ETCD3: &str = "/usr/lib/python3/dist-packages/etcd3";
const KUBERNETES: &str = "/usr/lib/python3/dist-packages/kubernetes";

/// The old leader wakes in the middle of a job that its successor has finished.
const PAUSE_LEADER: &str = r#"step = [
  { pause = "leader", name = "old" },
  { await = "write-by-new-leader", within = "60s" },
  { resume = "old" },
  { sleep = "2 failovers" },
]"#;

/// The restart frees the lock. The leader may win it again, so the crash makes sure that a second node works.
const RESTART_STORE: &str = r#"step = [
  { restart = "store" },
  { await = "write", within = "60s" },
  { sleep = "2 failovers" },
  { crash = "leader" },
  { await = "write-by-new-leader", within = "60s" },
]"#;

/// Returns a directory with a copy of the template, which has passed `dethrone try`.
#[track_caller]
fn tried(template: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    work_dir.dethrone(&format!("init --template {template}")).exits(0);
    work_dir.dethrone("try workload.toml").exits(0);
    work_dir
}

#[track_caller]
fn assert_only_the_broken_variant_fails(work_dir: &WorkDir, plan: &str) {
    work_dir.write("plan.toml", plan);
    // These plans cut no link, and the time that a failover takes depends on the machine's load.
    let run = "run workload.toml --nemesis plan.toml --duration 0s \
               --promise stops-within=false --promise writes-resume-within=false";
    let is_violated = |property: &str| work_dir.result()["properties"][property]["verdict"] == "violated";
    let mut last = None;
    let is_found = (1..=MAX_CLUSTERS).any(|seed| {
        let output = last.insert(work_dir.dethrone(&format!("{run} --variant broken --seed {seed}")));
        output.code == Some(1) && (is_violated("work-runs-once") || is_violated("no-overlapping-work"))
    });
    assert!(is_found, "not in {MAX_CLUSTERS} clusters: {last:#?}");
    work_dir.dethrone(run).exits(0);
}

#[test]
fn a_paused_holder_of_a_redis_lock_repeats_a_job_unless_it_is_fenced() {
    need!("sandbox", "redis-server", REDIS_PY);
    assert_only_the_broken_variant_fails(&tried("redis"), PAUSE_LEADER);
}

#[test]
fn a_restart_of_postgresql_leaves_two_workers_unless_the_job_uses_the_locks_session() {
    need!("sandbox", "/usr/lib/postgresql/15/bin/postgres", PSYCOPG);
    assert_only_the_broken_variant_fails(&tried("postgres"), RESTART_STORE);
}

#[test]
fn a_worker_outlives_its_zookeeper_session_unless_it_is_fenced() {
    need!("sandbox", "java", "/usr/share/java/zookeeper.jar", KAZOO);
    assert_only_the_broken_variant_fails(&tried("zookeeper"), PAUSE_LEADER);
}

#[test]
fn the_etcd_template_runs_as_written() {
    need!("sandbox", "etcd", ETCD3);
    tried("etcd");
}

#[test]
fn the_kubernetes_template_runs_as_written() {
    need!("sandbox", "etcd", "kube-apiserver", "openssl", KUBERNETES);
    tried("kubernetes");
}
