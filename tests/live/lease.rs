//! Pools and support nodes on real clusters, and the lease specimen that stands on them.

use std::collections::BTreeSet;

use serde_json::json;

use crate::end_to_end::{assert_failed_over, proof};
use crate::harness::WorkDir;
use crate::machine::need;

#[test]
fn the_lease_passes_and_its_store_is_never_asked() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    work_dir.dethrone("run lease --seed 1 --duration 10s").exits(0);
    assert_failed_over(&work_dir);
    let history = work_dir.history();
    assert_eq!(history[0]["nodes"], json!(["n1", "n2", "n3", "store1"]));
    assert_eq!((&history[0]["candidates"], &history[0]["quorum"]), (&json!(["n1", "n2", "n3"]), &json!(1)));
    let asked = BTreeSet::from_iter(history.iter().filter_map(|line| line["node"].as_str()));
    assert_eq!(asked, ["n1", "n2", "n3"].into());
}

#[test]
fn the_lease_passes_every_plan_that_deposes_its_holder() {
    need!("sandbox");
    for plan in ["isolate-leader", "split", "pause-leader", "crash-leader", "restart-followers"] {
        let work_dir = WorkDir::new();
        work_dir.dethrone(&format!("run lease --duration 0s --nemesis {plan}")).exits(0);
        assert_failed_over(&work_dir);
    }
}

#[test]
fn the_lease_passes_on_from_a_holder_that_can_send_but_not_hear() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    work_dir.write(
        "plan.toml",
        "step = [{ cut = { from = 'others', to = 'leader' } }, { await = 'write-by-new-leader' }]",
    );
    work_dir.dethrone("run lease --nemesis plan.toml --duration 0s").exits(0);
    assert!(work_dir.records("unmet", "info").is_empty());
}

#[test]
fn the_lease_passes_restarts_of_all_nodes_and_its_store() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    // A pass needs two different leaders, and the same node may win again, so the test plays many rounds.
    work_dir.dethrone("run lease --nemesis restart-all --duration 20s").exits(0);
    assert_eq!(work_dir.records("crash", "ok")[0]["value"]["nodes"], json!(["n1", "n2", "n3", "store1"]));
}

#[test]
fn the_lease_passes_in_docker() {
    need!("docker");
    let work_dir = WorkDir::new();
    work_dir.dethrone("run lease --runtime docker --seed 1 --duration 5s").exits(0);
    assert_failed_over(&work_dir);
}

#[test]
fn a_missing_fence_is_proved_by_a_stale_write() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let command = "run lease --variant unfenced --nemesis pause-leader --duration 2s";
    let proof =
        proof(&work_dir, "no-stale-writes", |seed| work_dir.dethrone(&format!("{command} --seed {seed}")));
    assert!(proof.iter().all(|write| write["f"] == "add" && write["type"] == "ok"));
    assert!(proof[0]["epoch"].as_u64() > proof[1]["epoch"].as_u64(), "{proof:?}");
}

#[test]
fn no_election_is_demanded_while_the_store_is_away() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let away = "{ crash = 'support' }, { sleep = '4s' }, { restart = 'store' }, { await = 'converged' }";
    work_dir.write("plan.toml", &format!("step = [{away}]"));
    // Nobody leads for longer than the bound, which is neither the system's fault nor evidence for it.
    work_dir.dethrone("run lease --nemesis plan.toml --duration 0s --promise elects-within=3s").exits(3);
    assert_eq!(work_dir.result()["properties"]["elects-within"]["verdict"], "inconclusive");
    assert_eq!(work_dir.records("restart", "ok")[0]["value"]["nodes"], json!(["store1"]));
}

#[test]
fn a_support_node_that_is_never_ready_is_named() {
    need!("sandbox");
    let pool = "[pool.db]\nprocess.main.command = ['sleep', '60']\nready.http.url = 'http://db1:9/'";
    let work_dir = WorkDir::with_beacon(&format!("[ready]\nwithin = '2s'\n{pool}"));
    work_dir.dethrone("run beacon.toml").exits(4).prints("db1 did not pass [ready]");
}

#[test]
fn each_pool_has_its_own_image_and_a_pool_of_candidates_is_probed() {
    need!("docker");
    let pool = |name: &str, role: &str| {
        let build = format!("{{ context = '.', args.WORD = '{name}' }}");
        format!("[pool.{name}]\nrole = '{role}'\nbuild = {build}\nprocess.main.args = ['{name}1', 'n1']\n")
    };
    let work_dir = WorkDir::with_beacon(&(pool("db", "support") + &pool("spare", "candidate")));
    let image = "FROM scratch\nCOPY beacon /\nARG WORD\nENV GREETING=$WORD\nENTRYPOINT [\"/beacon\"]";
    work_dir.write("Dockerfile", image).write("plan.toml", "step = [{ isolate = 'db' }]");
    work_dir.dethrone("run beacon.toml --nemesis plan.toml --duration 0s").exits(3).prints("runtime docker");
    assert_eq!(work_dir.log_lines("db1", "greeting"), ["greeting db"]);
    assert_eq!(work_dir.log_lines("spare1", "greeting"), ["greeting spare"]);
    assert!(work_dir.records("probe", "ok").iter().any(|probe| probe["node"] == "spare1"));
    assert_eq!(work_dir.records("partition", "ok")[0]["value"]["nodes"], json!(["db1"]));
}

#[test]
fn a_lease_on_the_wall_clock_has_two_leaders_after_a_jump_and_the_correct_one_does_not() {
    need!("clocks");
    let work_dir = WorkDir::new();
    let command = "run lease --variant wall-clock --nemesis clock-jump --duration 0s";
    let proof = proof(&work_dir, "one-leader-at-a-time", |seed| {
        work_dir.dethrone(&format!("{command} --seed {seed}"))
    });
    assert_eq!(BTreeSet::from_iter(proof.iter().map(|claim| claim["node"].to_string())).len(), 2);
    work_dir.dethrone("run lease --nemesis clock-jump --duration 8s").exits(0);
}

#[test]
fn drift_defeats_any_lease_but_not_its_fence() {
    need!("clocks");
    let work_dir = WorkDir::new();
    work_dir
        .dethrone("run lease --nemesis clock-drift --duration 8s --promise one-leader-at-a-time=false")
        .exits(0);
    assert_eq!(work_dir.result()["properties"]["one-leader-at-a-time"]["verdict"], "violated");
    assert_eq!(work_dir.result()["properties"]["no-stale-writes"]["verdict"], "passed");
}
