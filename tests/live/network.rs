//! Every fault of the network, on every runtime, as the nodes see it.

use std::collections::BTreeSet;
use std::fs::File;

use pcap_file::pcap::PcapReader;
use serde_json::json;

use crate::conformance::on_every_runtime;
use crate::harness::WorkDir;

const WATCH: &str = "[process.main.env]\nWATCH = \"{{ peers | map(attribute='name') | join(' ') }}\"";
const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];

on_every_runtime!(
    a_bridge_hears_two_sides_that_cannot_hear_each_other,
    in_a_ring_each_node_loses_the_two_furthest,
    in_a_chain_only_neighbours_hear_each_other,
    a_cut_can_go_both_ways_and_spare_a_node,
    a_cut_of_one_port_spares_the_others,
    a_cut_from_the_clients_spares_the_nodes,
    a_reset_breaks_connections_and_refuses_new_ones,
    held_frames_all_arrive_late_and_in_order,
    a_delay_is_never_early_and_jitter_keeps_the_order,
    loss_duplication_and_reordering_each_do_only_that,
    overlapping_faults_heal_one_by_one,
    traffic_is_counted_and_captured,
);

/// Plays one round on beacons, which promise nothing. Every fault and heal must land.
fn play(runtime: &str, flags: &str, steps: &str) -> WorkDir {
    let work_dir = WorkDir::with_beacon(WATCH);
    let heal = "{ heal = 'network' }, { sleep = '500ms' }";
    // A gap shows only between two messages, so some must arrive before the fault and some after.
    work_dir.write("plan.toml", &format!("step = [{steps}, {{ sleep = '1s' }}, {heal}]"));
    work_dir
        .dethrone(&format!("run beacon.toml --nemesis plan.toml --duration 0s --runtime {runtime} {flags}"))
        .exits(3);
    assert_eq!(work_dir.records("end", "info")[0]["value"]["ending"], "finished");
    let notes = work_dir.result()["notes"].as_array().unwrap().clone();
    assert!(notes.iter().all(|note| note["kind"] == "starved"), "{notes:?}");
    work_dir
}

/// The numbers of the messages that came one way, in order of arrival, each with its age in milliseconds.
fn arrivals(work_dir: &WorkDir, way: &str, from: &str, to: &str) -> (Vec<u64>, Vec<u64>) {
    let read = |line: String| {
        let numbers = Vec::from_iter(line.split(' ').filter_map(|word| word.parse::<u64>().ok()));
        (numbers[0], numbers[1] / 1000)
    };
    work_dir.log_lines(to, &format!("{way} {from} ")).into_iter().map(read).unzip()
}

/// The directions, as `n1>n2`, in which the datagrams' sequence numbers satisfy the predicate.
fn links_where(work_dir: &WorkDir, predicate: impl Fn(&[u64]) -> bool) -> Vec<String> {
    let links = NODES.into_iter().flat_map(|from| NODES.map(|to| (from, to)));
    let links = links.filter(|(from, to)| predicate(&arrivals(work_dir, "udp", from, to).0));
    links.map(|(from, to)| format!("{from}>{to}")).collect()
}

fn has_gap(numbers: &[u64]) -> bool {
    let distinct = Vec::from_iter(BTreeSet::from_iter(numbers));
    distinct.windows(2).any(|pair| pair[1] - pair[0] > 1)
}

/// Checks that the nodes lost just what the history calls cut. Returns how many each could not hear.
fn unheard_peer_counts(work_dir: &WorkDir) -> Vec<usize> {
    let recorded = &work_dir.records("partition", "ok")[0]["value"]["links"];
    let mut cut = Vec::new();
    for (to, senders) in recorded.as_object().unwrap() {
        cut.extend(senders.as_array().unwrap().iter().map(|from| format!("{}>{to}", from.as_str().unwrap())));
    }
    cut.sort();
    assert_eq!(links_where(work_dir, has_gap), cut);
    NODES.map(|node| cut.iter().filter(|link| link.ends_with(node)).count()).to_vec()
}

fn a_bridge_hears_two_sides_that_cannot_hear_each_other(runtime: &str) {
    assert_eq!(unheard_peer_counts(&play(runtime, "--nodes 5", "{ bridge = 'n3' }")), [2, 2, 0, 2, 2]);
}

fn in_a_ring_each_node_loses_the_two_furthest(runtime: &str) {
    assert_eq!(unheard_peer_counts(&play(runtime, "--nodes 5", "{ ring = 'all' }")), [2; 5]);
}

fn in_a_chain_only_neighbours_hear_each_other(runtime: &str) {
    let mut unheard = unheard_peer_counts(&play(runtime, "--nodes 5", "{ chain = 'all' }"));
    unheard.sort();
    assert_eq!(unheard, [2, 2, 2, 3, 3]);
}

fn a_cut_can_go_both_ways_and_spare_a_node(runtime: &str) {
    let steps = "{ cut = { from = 'leader', to = 'followers', spare = 1, both = true } }";
    let mut unheard = unheard_peer_counts(&play(runtime, "--nodes 4", steps));
    unheard[1..4].sort();
    assert_eq!(unheard[..4], [2, 0, 1, 1]);
}

fn a_cut_of_one_port_spares_the_others(runtime: &str) {
    let work_dir = play(runtime, "", "{ cut = { from = 'n2', to = 'n3' }, ports = [7001] }");
    assert_eq!(links_where(&work_dir, has_gap), ["n2>n3"]);
    assert!(work_dir.log_lines("n3", "missed").is_empty(), "port 7000 is open");
    let cut = &work_dir.records("partition", "ok")[0]["value"];
    assert_eq!((&cut["links"], &cut["disturbed"]), (&json!({}), &json!({"n3": ["n2"]})));
}

fn a_cut_from_the_clients_spares_the_nodes(runtime: &str) {
    let work_dir = play(runtime, "", "{ cut-clients = 'n2' }, { sleep = '1500ms' }");
    assert_eq!(["n1", "n2", "n3"].map(|node| work_dir.log_lines(node, "long unasked").len()), [0, 1, 0]);
    assert!(links_where(&work_dir, has_gap).is_empty());
    assert_eq!(work_dir.records("partition", "ok")[0]["value"]["unreachable"], json!(["n2"]));
}

fn a_reset_breaks_connections_and_refuses_new_ones(runtime: &str) {
    let work_dir =
        play(runtime, "", "{ isolate = 'n2', how = 'reset' }, { cut = { from = 'n1', to = 'n3' } }");
    let broken = work_dir.log_lines("n1", "broke n2");
    assert_eq!(broken[..2], ["broke n2 ConnectionReset", "broke n2 ConnectionRefused"]);
    assert!(work_dir.log_lines("n1", "broke n3").is_empty(), "a drop is silent");
    assert_eq!(links_where(&work_dir, has_gap), ["n1>n2", "n1>n3", "n2>n1", "n2>n3", "n3>n2"]);
}

fn held_frames_all_arrive_late_and_in_order(runtime: &str) {
    let work_dir = play(runtime, "", "{ cut = { from = 'n2', to = 'n3' }, how = 'hold' }");
    for way in ["udp", "tcp"] {
        let (numbers, ages) = arrivals(&work_dir, way, "n2", "n3");
        assert!(numbers.is_sorted() && !has_gap(&numbers), "{numbers:?}");
        assert!(ages.iter().any(|age| *age > 500), "{ages:?}");
    }
}

fn a_delay_is_never_early_and_jitter_keeps_the_order(runtime: &str) {
    let work_dir = play(runtime, "", "{ slow = 'n2', delay = '400ms', jitter = '200ms' }");
    for (from, to) in [("n2", "n3"), ("n3", "n2")] {
        let (numbers, ages) = arrivals(&work_dir, "udp", from, to);
        assert!(numbers.is_sorted() && !has_gap(&numbers), "{numbers:?}");
        // These are the messages that were sent in the first half of the fault.
        let delayed = Vec::from_iter(ages.iter().skip_while(|age| **age < 400).take(15));
        assert!(delayed.len() == 15 && delayed.iter().all(|age| **age >= 400), "{ages:?}");
        assert!(delayed.iter().any(|age| **age > 450), "{ages:?}");
    }
    let spared = arrivals(&work_dir, "udp", "n1", "n3").1;
    assert!(spared.iter().filter(|age| **age >= 400).count() < 15, "{spared:?}");
}

fn loss_duplication_and_reordering_each_do_only_that(runtime: &str) {
    let has_twins = |numbers: &[u64]| BTreeSet::from_iter(numbers).len() < numbers.len();
    for fault in ["loss", "duplicate", "reorder"] {
        let work_dir = play(runtime, "", &format!("{{ slow = 'n2', {fault} = 0.5, ports = [7001] }}"));
        let links = |name| if name == fault { &["n1>n2", "n2>n1", "n2>n3", "n3>n2"][..] } else { &[] };
        assert_eq!(links_where(&work_dir, has_gap), links("loss"));
        assert_eq!(links_where(&work_dir, has_twins), links("duplicate"));
        assert_eq!(links_where(&work_dir, |numbers| !numbers.is_sorted()), links("reorder"));
    }
}

fn overlapping_faults_heal_one_by_one(runtime: &str) {
    let steps = "{ isolate = 'n2', how = 'hold', name = 'held' }, { cut = { from = 'n2', to = 'n3' } }, \
                 { heal = 'held' }, { await = 'packet', from = 'n2', to = 'n1', ports = [7001] }";
    let work_dir = play(runtime, "", steps);
    assert_eq!(links_where(&work_dir, has_gap), ["n2>n3"]);
    let heals = work_dir.records("heal", "ok");
    let states = heals.iter().map(|heal| json!([heal["value"]["links"], heal["value"]["disturbed"]]));
    assert_eq!(Vec::from_iter(states), [json!([{"n3": ["n2"]}, {}]), json!([{}, {}])]);
}

fn traffic_is_counted_and_captured(runtime: &str) {
    let work_dir = play(runtime, "--pcap", "{ cut = { from = 'n2', to = 'n3' }, ports = [7001] }");
    let numbers = arrivals(&work_dir, "udp", "n2", "n3").0;
    let missing = numbers[numbers.len() - 1] + 1 - numbers[0] - numbers.len() as u64;
    let links = &work_dir.records("traffic", "info")[0]["value"]["traffic"]["links"];
    assert_eq!([&links["n2"]["n3"]["dropped"], &links["n3"]["n2"]["dropped"]], [missing, 0]);
    let packets = &work_dir.result()["measures"]["packets"];
    assert_eq!([&packets["dropped"], &packets["lost_by_harness"]], [missing, 0]);

    let mut reader =
        PcapReader::new(File::open(work_dir.path("results/latest/frames.pcap")).unwrap()).unwrap();
    let mut frames = 0;
    while let Some(frame) = reader.next_packet() {
        etherparse::SlicedPacket::from_ethernet(frame.unwrap().data()).unwrap();
        frames += 1;
    }
    assert!(missing > 0 && frames >= packets["forwarded"].as_u64().unwrap());
}

#[test]
fn a_bad_step_is_refused_with_its_line() {
    let work_dir = WorkDir::with_beacon("");
    for (flags, step, complaint) in [
        ("", "ring = 'all'", "add --nodes 4"),
        ("--nodes 5", "ring = ['n1', 'n2']", "at least 4"),
        ("", "chain = 'leader'", "at least 3"),
        ("", "bridge = 'followers'", "two sides"),
        ("", "slow = 'all'", "delay"),
        ("", "slow = 'all', loss = 20", "from 0 to 1"),
        ("", "slow = 'all', loss = nan", "from 0 to 1"),
        ("", "slow = 'all', delay = '2h'", "at most"),
        ("", "slow = 'all', loss = 1, how = 'hold'", "`how`"),
        ("", "isolate = 'n1', delay = '1s'", "`delay`"),
        ("", "isolate = 'n1', how = 'reject'", "`reset`"),
        ("", "isolate = 'n1', ports = []", "1 to 65535"),
        ("", "isolate = 'n1', ports = [70000]", "1 to 65535"),
        ("", "pause = 'n1', ports = [80]", "`ports`"),
    ] {
        work_dir.write("plan.toml", &format!("\nstep = [{{ {step} }}]"));
        let output = work_dir.dethrone(&format!("run beacon.toml --nemesis plan.toml {flags}"));
        output.exits(2).prints("plan.toml:2").prints(complaint);
    }
}
