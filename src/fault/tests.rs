use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;
use serde_json::{Value, json};

use super::*;
use crate::model::Node;

fn nodes(names: &str) -> Vec<Node> {
    names.split_whitespace().map(Node::new).collect()
}

/// A started cluster, whose changes are written as a history has them.
struct Cluster {
    state: ClusterState,
    last_id: ChangeId,
}

impl Cluster {
    fn of(names: &str) -> Self {
        let all = nodes(names);
        let mut cluster =
            Self { state: ClusterState::new(all.clone(), all.clone(), all.len() / 2 + 1), last_id: 0 };
        cluster.land(json!("start"), names);
        cluster
    }

    fn begin_ending(&mut self, action: Value, names: &str, ends: &[ChangeId]) -> Arc<Change> {
        self.last_id += 1;
        let change = Change::new(serde_json::from_value(action).unwrap(), nodes(names));
        let change = Arc::new(Change { id: self.last_id, ends: ends.to_vec(), ..change });
        self.state.apply(StateEvent::Began(&change));
        change
    }

    fn begin(&mut self, action: Value, names: &str) -> Arc<Change> {
        self.begin_ending(action, names, &[])
    }

    fn end(&mut self, change: &Change, landed: bool) {
        self.state.apply(StateEvent::Ended { change, landed });
    }

    fn land(&mut self, action: Value, names: &str) -> ChangeId {
        let change = self.begin(action, names);
        self.end(&change, true);
        change.id
    }

    /// A letter for each node: `u` if it is certainly up, `d` if it is certainly down, and `?` if it may be either.
    fn up(&self) -> String {
        let (worst, best) = (self.state.view(Assume::Worst), self.state.view(Assume::Best));
        let letter = |pair| match pair {
            (true, true) => 'u',
            (false, true) => '?',
            (false, false) => 'd',
            (true, false) => panic!("the worst view is better than the best"),
        };
        worst.up.into_iter().zip(best.up).map(letter).collect()
    }

    fn has_quorum(&self) -> bool {
        self.state.has_quorum(&self.state.view(Assume::Worst))
    }

    fn visible(&self) -> Vec<String> {
        let label = |active: &ActiveFault| active.change.describe(Duration::from_secs(1)).label;
        self.state.visible().map(|active| format!("{} {}", active.node, label(active))).collect()
    }
}

fn inject(verb: &str) -> Value {
    json!({"inject": {verb: {}}})
}

fn heal(verb: &str) -> Value {
    json!({"heal": {"process": {verb: {}}}})
}

#[test]
fn a_node_is_in_doubt_while_a_fault_or_its_heal_is_under_way() {
    let mut cluster = Cluster::of("n1 n2 n3");
    let crash = cluster.begin(inject("crash"), "n1");
    assert_eq!(cluster.up(), "?uu");
    cluster.end(&crash, true);
    assert_eq!(cluster.up(), "duu");
    let restart = cluster.begin(heal("restart"), "n1");
    assert_eq!(cluster.up(), "?uu");
    cluster.end(&restart, true);
    assert_eq!(cluster.up(), "uuu");
}

#[test]
fn changes_may_overlap_and_end_in_any_order() {
    let mut cluster = Cluster::of("n1 n2 n3");
    let (pause, crash) = (cluster.begin(inject("pause"), "n1"), cluster.begin(inject("crash"), "n2"));
    assert_eq!((cluster.up().as_str(), cluster.has_quorum()), ("??u", false));
    cluster.end(&crash, true);
    assert_eq!(cluster.up(), "?du");
    cluster.end(&pause, true);
    cluster.land(heal("resume"), "n1 n2");
    assert_eq!((cluster.up().as_str(), cluster.has_quorum()), ("udu", true));
}

#[test]
fn a_heal_leaves_the_other_faults_of_its_node_in_force() {
    let mut cluster = Cluster::of("n1 n2 n3");
    cluster.land(inject("fail-disk"), "n1");
    cluster.land(inject("pause"), "n1");
    assert_eq!(cluster.visible(), ["n1 syncs fail", "n1 paused"]);
    cluster.land(heal("resume"), "n1");
    assert_eq!(cluster.visible(), ["n1 syncs fail"]);
    assert_eq!(cluster.up(), "?uu");
}

#[test]
fn a_fault_that_did_not_land_leaves_doubt_until_it_is_healed() {
    let mut cluster = Cluster::of("n1 n2 n3");
    let pause = cluster.begin(inject("pause"), "n1");
    cluster.end(&pause, false);
    assert_eq!(cluster.up(), "?uu");
    cluster.land(heal("resume"), "n1");
    assert_eq!((cluster.up().as_str(), cluster.visible().len()), ("uuu", 0));
}

#[test]
fn a_heal_that_did_not_land_leaves_doubt() {
    let mut cluster = Cluster::of("n1 n2 n3");
    cluster.land(inject("crash"), "n1");
    let restart = cluster.begin(heal("restart"), "n1");
    cluster.end(&restart, false);
    assert_eq!(cluster.up(), "?uu");
}

#[test]
fn a_crash_ends_a_pause() {
    let mut cluster = Cluster::of("n1 n2 n3");
    cluster.land(inject("pause"), "n1");
    cluster.land(inject("crash"), "n1");
    assert_eq!(cluster.visible(), ["n1 killed"]);
    cluster.land(heal("restart"), "n1");
    assert_eq!(cluster.up(), "uuu");
}

#[test]
fn an_armed_fault_is_possible_until_it_fires_or_is_disarmed() {
    let mut cluster = Cluster::of("n1 n2 n3");
    let armed = cluster.land(json!({"arm": {"crash": {}}}), "n1 n2");
    assert_eq!(cluster.up(), "??u");
    assert!(cluster.state.is_running(&Node::new("n1")));

    // A restart has nothing to heal yet, and must not withdraw the fault.
    cluster.land(heal("restart"), "n1");
    let fired = cluster.begin_ending(json!({"fire": {"crash": {}}}), "n1", &[armed]);
    cluster.end(&fired, true);
    assert_eq!(cluster.up(), "d?u");
    assert_eq!(cluster.visible(), ["n2 armed: killed", "n1 killed"]);

    let disarmed = cluster.begin_ending(json!("disarm"), "n2", &[armed]);
    cluster.end(&disarmed, true);
    cluster.land(heal("restart"), "n1");
    assert_eq!((cluster.up().as_str(), cluster.visible().len()), ("uuu", 0));
}

#[test]
fn during_a_change_of_members_a_quorum_must_hold_under_both_memberships() {
    let mut cluster = Cluster::of("n1 n2 n3 n4 n5");
    cluster.land(inject("crash"), "n3 n4 n5");
    assert!(!cluster.has_quorum());

    let shrink = cluster.begin(json!({"reconfigure": {"members": ["n1", "n2", "n3"], "quorum": 2}}), "");
    assert!(!cluster.has_quorum());
    assert!(cluster.state.view(Assume::Best).can_lead(0));
    assert_eq!(cluster.state.exemption(&Node::new("n5")), Some(Exemption::PerhapsRemoved));

    cluster.end(&shrink, true);
    assert!(cluster.has_quorum());
    assert!(cluster.state.is_removed_or_wiped(&Node::new("n5")) && !cluster.state.takes_part(4));

    cluster.land(json!({"reconfigure": {"members": ["n1", "n4", "n5"], "quorum": 2}}), "");
    assert!(!cluster.has_quorum());
    assert_eq!(cluster.state.exemption(&Node::new("n5")), None);
}

#[test]
fn every_sampled_fault_is_read_back_from_json_as_itself_and_is_ended_by_its_own_heal() {
    for seed in 0..20 {
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        for (_, fault) in Fault::samples(&mut Sampler { random, names: Vec::new() }) {
            assert_eq!(serde_json::from_value::<Fault>(json!(fault)).unwrap(), fault);
            let Some(heal) = fault.heal() else { continue };
            assert_eq!(serde_json::from_value::<Heal>(json!(heal)).unwrap(), heal);
            assert!(heal.ends(&fault), "{fault:?}");
        }
    }
}
