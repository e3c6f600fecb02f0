//! Trials, from histories in which every moment is known.

use serde_json::{Value, json};

use super::script::{MS, Script};
use crate::check::{Trial, trials};

/// n1 leads epoch 1, and is paused at 100 ms. n2 burns epoch 2, and takes over between 130 and 134 ms.
fn failover(landing: &str, mark: Value) -> Script {
    let mut script = Script::new(json!({"nodes": ["n1", "n2"], "run": {}}));
    script.probe((90, 91), "n1", true, 1);
    script.probe((90, 91), "n2", false, 1);
    script.record(100, "invoke", "pause", &json!({"nodes": ["n1"]}));
    script.record(101, landing, "pause", &json!({}));
    script.probe((102, 103), "n1", true, 1);
    script.add((95, 105), "n2", 1, json!({}));
    script.add((104, 105), "n1", 2, json!({}));
    script.add((106, 107), "n2", 3, json!({"leader": "n1"}));
    script.probe((120, 121), "n2", false, 2);
    script.probe((130, 131), "n2", false, 3);
    script.probe((133, 134), "n2", true, 3);
    script.add((135, 136), "n2", 4, json!({"type": "fail"}));
    script.add((140, 150), "n2", 5, json!({}));
    script.record(200, "info", "trial", &json!({"nodes": ["n1"], "since": 99 * MS, "trial": mark}));
    script
}

#[test]
fn a_takeover_is_placed_between_two_probes_and_the_old_leader_counts_for_nothing() {
    let mut script = failover("ok", json!({"agreed": 134 * MS, "packets": 7, "peak": 300}));
    let [leader, write, resolution] = [32, 50, 4].map(|time| Some(time * MS));
    let expected = Trial {
        leader,
        agreed: leader,
        write,
        resolution,
        burnt_epochs: Some(1),
        packets: 7,
        peak: 300,
        ..Trial::default()
    };
    assert_eq!(trials(&script.history(), 90 * MS), std::slice::from_ref(&expected));
    script.record(110, "info", "starved", &json!({"since": 105 * MS}));
    assert_eq!(trials(&script.history(), 40 * MS), [Trial { write: None, is_starved: true, ..expected }]);
}

#[test]
fn a_trial_over_the_limit_counts_but_one_whose_fault_did_not_land_does_not() {
    let over = trials(&failover("ok", json!({})).history(), 25 * MS);
    assert_eq!(over, [Trial { burnt_epochs: Some(1), ..Trial::default() }]);
    assert_eq!(trials(&failover("ok", json!({})).history(), 10 * MS)[0].burnt_epochs, Some(0));
    assert_eq!(trials(&failover("fail", json!({})).history(), 90 * MS), []);
}

#[test]
fn with_no_fault_each_new_tenure_is_a_needless_election() {
    let mut script = Script::new(json!({"nodes": ["n1", "n2"], "run": {}}));
    for (time, node, leads, epoch) in [
        (10, "n1", true, 1),
        (30, "n1", true, 1),
        (40, "n2", false, 2),
        (50, "n2", true, 3),
        (60, "n2", true, 4),
        (90, "n1", true, 5),
    ] {
        script.probe((time, time + 1), node, leads, epoch);
    }
    script.record(80, "info", "trial", &json!({"since": 20 * MS, "trial": {}}));
    assert_eq!(
        trials(&script.history(), 60 * MS),
        [Trial { elections: 2, burnt_epochs: Some(1), ..Trial::default() }]
    );
}

#[test]
fn a_cluster_that_loses_its_leader_for_good_has_no_election_but_has_leaderless_time() {
    let mut script = Script::new(json!({"nodes": ["n1"], "run": {}}));
    script.probe((10, 11), "n1", true, 1);
    for (time, epoch) in [(19, 1), (50, 2), (2000, 3), (3000, 3)] {
        script.probe((time, time + 1), "n1", false, epoch);
    }
    script.record(2040, "info", "trial", &json!({"since": 40 * MS, "trial": {}}));
    assert_eq!(
        trials(&script.history(), 2000 * MS),
        [Trial { leaderless: 2000 * MS, burnt_epochs: Some(1), ..Trial::default() }]
    );
}
