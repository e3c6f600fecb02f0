//! A correct system keeps its promises of liveness. `systems.rs` has those that do not.

use crate::harness::Desk;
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

fn desk() -> Desk {
    let desk = Desk::new();
    desk.write("flap.toml", FLAP);
    desk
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
