//! A correct system keeps its promises of liveness. `systems.rs` has the systems that break them.

use crate::harness::WorkDir;
use crate::machine::need;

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

fn work_dir() -> WorkDir {
    let work_dir = WorkDir::new();
    work_dir.write("flap.toml", FLAP);
    work_dir
}

#[test]
fn raft_keeps_every_promise_of_liveness() {
    need!("sandbox");
    let work_dir = work_dir();
    let promises = "--promise stable-leader --promise election-needs-quorum";
    work_dir.dethrone(&format!("run raft --nemesis flap.toml --duration 0s {promises}")).exits(0);
    for property in ["elects-within", "converges-within", "stable-leader", "election-needs-quorum"] {
        assert_eq!(work_dir.result()["properties"][property]["verdict"], "passed", "{property}");
    }
}

#[test]
fn a_property_with_a_bound_cannot_be_expected_without_one() {
    WorkDir::new()
        .dethrone("run lease --expect converges-within")
        .exits(2)
        .prints("--promise converges-within=10s");
}
