//! The network with which a node starts, and to which a power loss takes it back.

use crate::conformance::{on_every_runtime, play};
use crate::harness::WorkDir;
use crate::machine::need;

/// Beacons with one more process, which runs `script` in a shell. In Docker their image is Debian. `top` begins the workload.
pub fn with_script(runtime: &str, top: &str, script: &str) -> WorkDir {
    let work_dir = WorkDir::with_beacon("[process.side]\ncommand = ['bash', '{{ workload.dir }}/side.sh']");
    let image = if runtime == "docker" { "image = 'dethrone-test/debian'" } else { "" };
    let workload = std::fs::read_to_string(work_dir.path("beacon.toml")).unwrap();
    work_dir.write("beacon.toml", &format!("{image}\n{top}\n{workload}")).write("side.sh", script);
    work_dir
}

on_every_runtime!(nodes_start_with_fixed_sysctls, a_power_loss_says_nothing_to_peers_and_leaves_no_socket);

fn nodes_start_with_fixed_sysctls(runtime: &str) {
    need!(if runtime == "docker" { "dethrone-test/debian" } else { "bash" });
    let script = "cd /proc/sys/net/ipv4
            echo settings $(cat ip_forward conf/{all,eth0}/{forwarding,rp_filter} tcp_congestion_control)
            sleep 600";
    let work_dir = play(with_script(runtime, "", script), runtime, "{ pause = 'n2' }");
    assert_eq!(work_dir.log_lines("n1", "settings"), ["settings 0 0 0 0 0 reno"]);
}

fn a_power_loss_says_nothing_to_peers_and_leaves_no_socket(runtime: &str) {
    need!("disks", if runtime == "docker" { "dethrone-test/debian" } else { "bash" });
    // Each node holds a connection to the first one's beacon. The first holds one to each of the others.
    let script = r#"echo "starts with $(grep -c ' 01004D0A:1F40 ' /proc/net/tcp) connections"
            peers=n1; [ $HOSTNAME = n1 ] && peers="n2 n3"
            for peer in $peers; do
              (until exec 3<>/dev/tcp/$peer/8000; do sleep 0.05; done; echo "holds $peer"; read <&3; echo "$peer closed") 2>/dev/null &
            done
            sleep 600"#;
    let steps = "{ sleep = '1s' }, { power-loss = 'n2' }, { crash = 'n3' }, { sleep = '1s' }";
    let work_dir = play(with_script(runtime, "", script), runtime, steps);
    assert_eq!(
        (work_dir.log_lines("n1", "holds").len(), work_dir.log_lines("n1", " closed")),
        (2, vec!["n3 closed".to_owned()])
    );
    assert_eq!(work_dir.log_lines("n2", "starts with")[1], "starts with 0 connections");
}

#[test]
fn a_power_loss_takes_addresses_routes_and_links_and_keeps_those_of_prepare() {
    need!("sandbox", "disks", "ip");
    let script = "echo has $(ip -o -4 address show | awk '{print $4}') $(ip route | awk '{print $1}') $(ls /sys/class/net | grep extra)
            ip address add 10.77.0.250/24 dev eth0
            ip route add 10.9.0.0/16 via 10.77.0.3
            ip link add extra type veth peer name other
            sleep 600";
    let prepare = "prepare = [['ip', 'route', 'add', '10.8.0.0/16', 'via', '10.77.0.3']]";
    let work_dir = with_script("sandbox", prepare, script);
    let work_dir = play(
        work_dir,
        "sandbox",
        "{ sleep = '1s' }, { power-loss = 'n1' }, { crash = 'n2' }, { heal = 'all' }, { sleep = '1s' }",
    );
    assert_eq!(
        work_dir.log_lines("n1", "has "),
        ["has 127.0.0.1/8 10.77.0.1/24 10.8.0.0/16 10.77.0.0/24 224.0.0.0/4"; 2]
    );
    assert!(work_dir.log_lines("n2", "has ")[1].contains("10.77.0.250"), "a crash leaves the address");
}
