//! A flapping link deposes a leader without pre-vote, and correct systems keep their promises of liveness.

use crate::harness::Desk;
use crate::machine::need;
use crate::main_job::proof;

/// The election at the end is evidence for the other promises.
const FLAP: &str = r#"
step = [
  { cut = { from = "follower", to = "leader" }, name = "far" },
  { cut = { from = "leader", to = "far" } },
  { sleep = "2 failovers" },
  { heal = "network" },
  { sleep = "3 failovers" },
  { isolate = "leader" },
  { await = "write-by-new-leader" },
  { sleep = "2 failovers" },
]
"#;

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("flap.toml", FLAP);
    desk
}

#[test]
fn a_flapping_link_deposes_etcds_leader() {
    need!("sandbox", "etcd");
    let desk = desk();
    let command = "run etcd --nemesis flap.toml --promise stable-leader --duration 0s";
    let proof = proof(&desk, "stable-leader", |seed| desk.dethrone(&format!("{command} --seed {seed}")));
    assert_eq!(proof[0]["leads"], true);
    assert!(proof[1]["epoch"].as_u64() > proof[0]["epoch"].as_u64(), "{proof:?}");
}

#[test]
fn with_pre_vote_it_does_not() {
    need!("sandbox", "etcd");
    let desk = desk();
    desk.dethrone("run etcd --variant pre-vote --promise stable-leader --nemesis flap.toml --duration 0s")
        .exits(0);
    assert_eq!(desk.result()["properties"]["stable-leader"]["verdict"], "passed");
}

#[test]
fn raft_keeps_every_promise_of_liveness() {
    need!("sandbox");
    let desk = desk();
    let promises = "--promise stable-leader --promise election-needs-quorum";
    desk.dethrone(&format!("run raft --nemesis flap.toml --duration 0s {promises}")).exits(0);
    for property in ["elects-within", "converges-within", "stable-leader", "election-needs-quorum"] {
        assert_eq!(desk.result()["properties"][property]["verdict"], "passed", "{property}");
    }
}

#[test]
fn a_property_with_a_bound_cannot_be_expected_without_one() {
    Desk::new()
        .dethrone("run lease --expect converges-within")
        .exits(2)
        .says("--promise converges-within=10s");
}
