//! What a node has as a machine, and the faults of that machine, as ordinary programs see them from inside.

use serde_json::json;

use crate::conformance::{on_every_runtime, play};
use crate::harness::{CommandOutput, NOBODY, WorkDir};
use crate::machine::need;
use crate::power::with_script;

on_every_runtime!(
    a_node_has_data_a_shared_directory_a_syslog_and_names,
    a_reboot_empties_temporary_directories_restarts_the_clock_and_says_nothing_to_peers,
    a_full_disk_refuses_writes_to_the_nodes_own_files_until_the_heal,
    damage_and_torn_writes_stay_within_the_nodes_own_files,
    lookups_fail_hang_or_give_an_old_address,
    a_node_sees_its_carrier_go_and_a_throttle_slow_it,
    dropped_connections_stay_silent_and_a_narrow_link_is_slow,
    a_node_is_fenced_by_another_and_reset_by_its_watchdog,
    an_upgrade_changes_parameters_and_files_and_keeps_the_data,
);

/// The base image of the nodes in Docker, or the shell of those in the sandbox.
fn shell(runtime: &str) -> &'static str {
    if runtime == "docker" { "dethrone-test/debian" } else { "bash" }
}

/// Plays `steps` on beacons that also run `script`. Every fault must land.
fn observe(runtime: &str, top: &str, script: &str, steps: &str) -> WorkDir {
    let work_dir = play(with_script(runtime, top, &format!("{script}\nsleep 600")), runtime, steps);
    let history = work_dir.history();
    let missed =
        Vec::from_iter(history.iter().filter(|line| line["process"] == "nemesis" && line["type"] == "fail"));
    assert!(
        missed.is_empty() && work_dir.records("unmet", "info").is_empty(),
        "{missed:?}\n{}",
        work_dir.saved("logs/n2.log")
    );
    work_dir
}

/// A step that waits for a node to print a line.
fn printed(node: &str, text: &str) -> String {
    format!("{{ await = 'log', on = '{node}', matching = '{text}', within = '30s' }}")
}

/// The lines of a node that hold `text`, without those that only repeat the one before.
fn changes(work_dir: &WorkDir, node: &str, text: &str) -> Vec<String> {
    let mut lines = work_dir.log_lines(node, text);
    lines.dedup();
    lines
}

const EQUIPMENT: &str =
    "data = ['/dethrone-test-data', '/var/lib/dethrone-test/a']\nshared = '/mnt/dethrone-test'\nipv6 = true";
const USES_EQUIPMENT: &str = r#"cd /dethrone-test-data; echo $HOSTNAME >> synced; sync synced; echo $HOSTNAME >> unsynced
    echo $HOSTNAME >> /var/lib/dethrone-test/a/own; touch /mnt/dethrone-test/$HOSTNAME; logger "to syslog"
    exec 9>>/mnt/dethrone-test/lock; flock --nonblock 9 && echo "has the lock"
    until echo > /dev/tcp/fd77::1/7777; do break; done 2>&1 | grep -m1 -o 'Connection refused' | sed 's/^/over IPv6: /'
    echo "resolves" $(getent ahosts n3.cluster.test | awk '{print $1}' | sort -u) $(getent ahostsv4 main | awk '{print $1}' | sort -u)
    while sleep 0.1; do echo "sees" $(cat synced unsynced) $(ls /mnt/dethrone-test); done"#;

fn a_node_has_data_a_shared_directory_a_syslog_and_names(runtime: &str) {
    need!("disks", shell(runtime));
    let steps = format!(
        "{}, {{ power-loss = 'n2' }}, {{ restart = 'n2' }}, {}",
        printed("n2", "n2 n3$"),
        printed("n2", "^sees")
    );
    let work_dir = observe(runtime, EQUIPMENT, USES_EQUIPMENT, &steps);
    assert_eq!(work_dir.log_lines("n2", "sees").last().unwrap(), "sees n2 n2 n2 lock n1 n2 n3");
    assert_eq!(
        changes(&work_dir, "n2", "resolves"),
        ["resolves 10.77.0.3 fd77::3 10.77.0.1 10.77.0.2 10.77.0.3"]
    );
    assert_eq!(changes(&work_dir, "n2", "over IPv6"), ["over IPv6: Connection refused"]);
    assert!(
        work_dir.saved("logs/n1.log").contains(" syslog | ")
            && work_dir.log_lines("n1", "to syslog").len() == 1
    );
    let holders = ["n1", "n2", "n3"].map(|node| !work_dir.log_lines(node, "has the lock").is_empty());
    assert_eq!(holders.iter().filter(|holds| **holds).count(), 1);
}

#[test]
fn data_and_a_shared_directory_need_no_root_and_leave_the_host_alone() {
    need!("sandbox", "bash", "ip");
    let work_dir =
        with_script("sandbox", EQUIPMENT, &format!("ip -o -4 address show eth0\n{USES_EQUIPMENT}"));
    work_dir.write("plan.toml", &format!("step = [{}, {{ crash = 'n3' }}]", printed("n2", "n2 n3$")));
    let mut run = work_dir.unprivileged("run beacon.toml --nemesis plan.toml --duration 0s", NOBODY);
    CommandOutput::from(run.output().unwrap()).exits(3);
    assert_eq!(work_dir.log_lines("n2", "sees").last().unwrap(), "sees n2 n2 lock n1 n2 n3");
    assert_eq!(work_dir.log_lines("n2", "brd 10.77.0.255").len(), 1);
    for path in ["/dethrone-test-data", "/var/lib/dethrone-test", "/mnt/dethrone-test"] {
        assert!(!std::path::Path::new(path).exists(), "{path}");
    }
}

fn a_reboot_empties_temporary_directories_restarts_the_clock_and_says_nothing_to_peers(runtime: &str) {
    need!("clocks", shell(runtime), "perl");
    // Perl's base package has no module for the monotonic clock, but `syscall` reaches it.
    let script = r#"files="/tmp/mark /run/mark /dev/shm/mark /var/tmp/mark mark"
        echo "finds" $(ls $files 2>/dev/null); touch $files
        perl -e '$time = "\0" x 16; syscall(CLOCK_GETTIME, 1, $time); print "booted ", unpack("q", $time) < 20 ? "just now" : "long ago", "\n"'
        until exec 3<>/dev/tcp/n2/8000; do sleep 0.05; done 2>/dev/null
        (read <&3; echo "n2 closed") &
        while sleep 0.1; do echo "holds"; done"#;
    let script = &script.replace("CLOCK_GETTIME", &libc::SYS_clock_gettime.to_string());
    let steps = format!(
        "{}, {}, {{ reboot = 'n2' }}, {}",
        printed("n1", "holds"),
        printed("n2", "holds"),
        printed("n2", "holds")
    );
    let work_dir = observe(runtime, "", script, &format!("{steps}, {{ sleep = '500ms' }}"));
    assert_eq!(work_dir.log_lines("n2", "finds"), ["finds", "finds /var/tmp/mark mark"]);
    assert_eq!(work_dir.log_lines("n2", "booted"), ["booted long ago", "booted just now"]);
    assert_eq!(work_dir.log_lines("n1", "closed"), [""; 0]);
}

fn a_full_disk_refuses_writes_to_the_nodes_own_files_until_the_heal(runtime: &str) {
    need!("disks", "clocks", shell(runtime));
    let script = r#"while sleep 0.05; do
        echo "tried" $(for dir in . /own /tmp /dev/shm /both; do (echo x >> $dir/file) 2>&1 | grep -q "No space left" && echo $dir; done)
        done"#;
    // The step of the clock starts a process of dethrone's own, whose output must not wait for the agent.
    let steps = format!(
        "{{ fill-disk = 'n2' }}, {{ step-clock = 'n2', by = '1s' }}, {}, {{ heal = 'all' }}, {}",
        printed("n2", "tried . /own /tmp"),
        printed("n2", "tried$")
    );
    let work_dir = observe(runtime, "data = ['/own']\nshared = '/both'", script, &steps);
    assert!(
        work_dir
            .log_lines("n2", "tried")
            .iter()
            .all(|line| !line.contains("/both") && !line.contains("/dev/shm"))
    );
    assert_eq!(changes(&work_dir, "n1", "tried"), ["tried"]);
}

fn damage_and_torn_writes_stay_within_the_nodes_own_files(runtime: &str) {
    need!("disks", shell(runtime));
    let script = r#"cd /own; ones() { head -c $1 /dev/zero | tr '\0' 1; }
        if [ ! -e flip ]; then
          for file in flip cut /both/flip; do ones 4096 > $file; done; ln -s /both/flip link; sync
        fi
        echo "has flip $(tr -d 1 < flip | wc -c) cut $(($(wc -c < cut) < 4096)) shared $(tr -d 1 < /both/flip | wc -c)"
        echo "counts from $(cat count 2>/dev/null)"
        echo "kept" $(for file in tail*; do echo $(head -c 600 $file | tr -d 1 | wc -c):$(($(wc -c < $file) > 600)); done 2>/dev/null | sort -u)
        for number in $(seq 20); do ones 600 > tail$number; done; sync
        for number in $(seq 20); do ones 4000 >> tail$number; done
        for count in $(seq 1000 9999); do echo $count 1<> count; echo "counted $count"; sleep 0.1; done"#;
    let steps = [
        "corrupt-file = 'n2', file = '{flip,link}'",
        "corrupt-file = 'n2', file = '/own/cut', how = 'truncate'",
    ];
    let steps = [
        steps[0],
        steps[1],
        "power-loss = 'n2', torn = true }, { restart = 'n2'",
        "corrupt-file = 'n2', file = 'count', how = 'older-copy'",
    ];
    let counting = printed("n2", "counted 1000");
    let steps = Vec::from_iter(steps.map(|step| format!("{{ {step} }}, {counting}")));
    let work_dir = observe(
        runtime,
        "data = ['/own']\nshared = '/both'",
        script,
        &format!("{}, {}", printed("n2", "counted"), steps.join(", ")),
    );
    assert_eq!(
        changes(&work_dir, "n2", "has flip")[1..],
        ["has flip 1 cut 0 shared 0", "has flip 1 cut 1 shared 0"]
    );
    // Each file has all that was synced, and some have more.
    let kept = &work_dir.log_lines("n2", "kept")[3];
    assert!(["kept 0:1", "kept 0:0 0:1"].contains(&&**kept), "{kept}");
    let lines = work_dir.log_lines("n2", "count");
    let start = lines.iter().rposition(|line| line.starts_with("counts from")).unwrap();
    let number = |line: &String| line.rsplit(' ').next().unwrap().parse::<u32>().unwrap();
    assert!(number(&lines[start]) < number(&lines[start - 1]), "{lines:?}");
}

fn lookups_fail_hang_or_give_an_old_address(runtime: &str) {
    need!(shell(runtime));
    let script =
        r#"while sleep 0.05; do found=$(timeout 2 getent ahostsv4 n2); echo "n2 is $? ${found%% *}"; done"#;
    let sees = |node, text| printed(node, &format!("n2 is {text}"));
    let steps = [
        format!("{{ fail-dns = 'n1' }}, {}", sees("n1", "2")),
        format!("{{ fail-dns = 'n1', how = 'hang' }}, {}", sees("n1", "124")),
        format!(
            "{{ fail-dns = 'n1', how = 'stale' }}, {{ change-address = 'n2' }}, {}",
            sees("n3", "0 10.77.0.102")
        ),
        format!("{}, {{ heal = 'all' }}, {}", sees("n1", "0 10.77.0.2$"), sees("n1", "0 10.77.0.102")),
    ];
    let work_dir = observe(
        runtime,
        "files.address = '{{ node.ip }}'",
        &format!("echo at $(cat address)\n{script}"),
        &steps.join(", "),
    );
    assert_eq!(work_dir.log_lines("n2", "at 10"), ["at 10.77.0.2", "at 10.77.0.102"]);
    let last_probe =
        work_dir.records("probe", "ok").into_iter().rfind(|probe| probe["node"] == "n2").unwrap();
    assert_eq!(last_probe["request"], "GET http://10.77.0.102:8000/");
}

fn a_node_sees_its_carrier_go_and_a_throttle_slow_it(runtime: &str) {
    need!(shell(runtime));
    let script = r#"(while sleep 0.05; do echo "carrier $(cat /sys/class/net/eth0/carrier)"; done) &
        while :; do began=${EPOCHREALTIME/./}; for step in $(seq 10); do sleep 0.02; done
          echo "took $(( (${EPOCHREALTIME/./} - began) / 900000 ? 1 : 0 ))"; done"#;
    let steps = [
        format!(
            "{{ link-down = 'n2' }}, {}, {{ heal = 'network' }}, {}",
            printed("n2", "carrier 0"),
            printed("n2", "carrier 1")
        ),
        format!("{{ throttle-cpu = 'n3', share = 0.05 }}, {}", printed("n3", "took 1")),
        // A throttle must not wake a paused node.
        format!(
            "{{ pause = 'n3' }}, {{ sleep = '2500ms' }}, {{ heal = 'all' }}, {}",
            printed("n3", "took 0")
        ),
    ];
    let work_dir = observe(runtime, "", script, &steps.join(", "));
    assert_eq!(changes(&work_dir, "n1", "carrier"), ["carrier 1"]);
    assert_eq!(work_dir.log_lines("n3", "main stood still").len(), 1);
}

fn dropped_connections_stay_silent_and_a_narrow_link_is_slow(runtime: &str) {
    need!(shell(runtime));
    let script = r#"ask() { printf "$2\r\n\r\n" >&$1; read -t 1 -N 43 <&$1 && echo yes || echo no; }
        [ $HOSTNAME = n2 ] && until exec 3<>/dev/tcp/n1/8000; do sleep 0.05; done 2>/dev/null
        while [ $HOSTNAME = n2 ] && sleep 0.05; do
          exec 4<>/dev/tcp/n1/8000; echo "old $(ask 3 GET) new $(ask 4 GET) large $(ask 4 %30000s)"
        done"#;
    let steps = [
        printed("n2", "old yes new yes large yes"),
        format!(
            "{{ slow = 'n2', bandwidth = '20kB/s', ports = [8000] }}, {}",
            printed("n2", "new yes large no")
        ),
        format!(
            "{{ heal = 'network' }}, {{ drop-connections = 'n2' }}, {}",
            printed("n2", "old no new yes large yes")
        ),
        format!("{{ heal = 'network' }}, {}", printed("n2", "old yes")),
    ];
    let work_dir = observe(runtime, "", script, &steps.join(", "));
    assert_eq!(work_dir.records("partition", "ok").len(), 2);
}

fn a_node_is_fenced_by_another_and_reset_by_its_watchdog(runtime: &str) {
    need!("disks", shell(runtime), "perl");
    let script = r#"[ -e booted ] && exec sleep 600; touch booted
        power() { exec 3<>/dev/tcp/10.77.0.254/7701; printf "$1 HTTP/1.0\r\n\r\n" >&3; echo "$1 gives $(tail -1 <&3)"; }
        feed='open $dog, ">", "/dev/watchdog"; $seconds = pack "i", 1; ioctl $dog, 0xc0045706, $seconds or die'
        until [ -e /both/go ]; do sleep 0.05; done
        case $HOSTNAME in
          n1) perl -e "$feed"'; syswrite $dog, "V"'
              power "POST /n2/off"; power "GET /n2"; power "POST /n2/on"; power "POST /n9/off" ;;
          n3) perl -e "$feed"'; $| = 1; for (1..8) { select undef, undef, undef, 0.2; syswrite $dog, "1" }; print "fed\n"; sleep 60' ;;
        esac"#;
    let top = "watchdog = true\nshared = '/both'\ncommand.go.run = ['touch', '/both/go']";
    let work_dir = observe(
        runtime,
        top,
        script,
        &format!("{{ command = 'go', on = 'n1' }}, {}", printed("n3", "boot 2")),
    );
    let answers = work_dir.log_lines("n1", "gives");
    assert_eq!(answers[..3], ["POST /n2/off gives off", "GET /n2 gives off", "POST /n2/on gives on"]);
    assert!(answers[3].contains("no such node") && work_dir.log_lines("n3", "fed").len() == 1);
    let cuts = work_dir
        .records("power-off", "ok")
        .into_iter()
        .map(|it| json!([it["value"]["nodes"], it["value"]["by"]]));
    assert_eq!(Vec::from_iter(cuts), [json!([["n2"], {"node": "n1"}]), json!([["n3"], "watchdog"])]);
    assert!(
        work_dir.records("exit", "info").is_empty() && work_dir.saved("report.html").contains("fenced by n1")
    );
}

fn an_upgrade_changes_parameters_and_files_and_keeps_the_data(runtime: &str) {
    need!(shell(runtime));
    let top = "params.version = 1\nupgrade.params.version = 2\nenv.VERSION = '{{ params.version }}'\n\
               files = { version = '{{ params.version }}', own = '' }";
    let script = "echo -n x >> own; echo runs $VERSION $(cat version) $(cat own)";
    let steps = format!(
        "{{ upgrade = ['n2', 'n3'], rolling = true }}, {{ rollback = 'n2' }}, {}",
        printed("n2", "runs")
    );
    let work_dir = observe(runtime, top, script, &steps);
    assert_eq!(work_dir.log_lines("n2", "runs"), ["runs 1 1 x", "runs 2 2 xx", "runs 1 1 xxx"]);
    assert_eq!(work_dir.log_lines("n1", "runs"), ["runs 1 1 x"]);
    let changes =
        work_dir.history().into_iter().filter(|line| line["process"] == "nemesis" && line["type"] == "ok");
    let changes =
        Vec::from_iter(changes.map(|it| format!("{} {}", it["f"], it["value"]["nodes"][0]).replace('"', "")));
    assert_eq!(changes[1..7], ["stop n2", "upgrade n2", "restart n2", "stop n3", "upgrade n3", "restart n3"]);
}

#[test]
fn in_docker_an_upgrade_switches_the_image_and_keeps_the_volumes() {
    need!("docker", "dethrone-test/debian", "dethrone-test/etcd");
    let top =
        "data = ['/own']\nprepare = [['chmod', '777', '.', '/own']]\nupgrade.image = 'dethrone-test/etcd'";
    let script = "echo -n x >> /own/count; echo runs $(id -un) $(command -v etcd) $(cat /own/count); chmod 666 /own/count boots; sleep 600";
    let runs = printed("n2", "runs");
    let steps = format!("{{ upgrade = 'n2' }}, {runs}, {{ rollback = 'n2' }}, {runs}");
    let work_dir = observe("docker", top, script, &steps);
    assert_eq!(
        work_dir.log_lines("n2", "runs"),
        ["runs root x", "runs etcd /usr/bin/etcd xx", "runs root xxx"]
    );
    work_dir
        .dethrone("run beacon.toml --nemesis plan.toml --runtime sandbox")
        .exits(4)
        .prints("use --runtime docker");
}

#[test]
fn a_directory_that_cannot_be_laid_over_the_hosts_files_is_refused_before_anything_starts() {
    for (line, advice) in
        [("data = ['/etc/passwd/x']", "/etc/passwd is a file"), ("shared = '/usr'", "would hide /usr/bin")]
    {
        with_script("sandbox", line, "").dethrone("run beacon.toml").exits(2).prints(advice);
    }
}

#[test]
fn a_shared_directory_behind_a_link_is_no_part_of_a_disk() {
    need!("sandbox", "disks", "bash", "/var/run");
    let script = "[ -e ran ] || touch /var/run/both/$HOSTNAME; touch ran; sync ran; while sleep 0.1; do echo sees $(ls /var/run/both); done";
    let steps = format!("{}, {{ power-loss = 'n3' }}, {{ sleep = '500ms' }}", printed("n1", "n1 n2 n3"));
    let work_dir = observe("sandbox", "shared = '/var/run/both'", script, &steps);
    assert_eq!(work_dir.log_lines("n1", "sees").last().unwrap(), "sees n1 n2 n3");
}

#[test]
fn a_node_that_the_plan_crashes_stays_down_though_it_was_fenced_first() {
    need!("sandbox", "bash", "curl");
    let top = "command.fence.run = ['curl', '-sfX', 'POST', '{{ power.url }}/n2/reboot']";
    let steps = "{ command = 'fence', on = 'n1' }, { crash = 'n2' }, { sleep = '2s' }, { pause = 'n3' }";
    let work_dir = observe("sandbox", top, "", steps);
    let time = |f| work_dir.records(f, "ok")[0]["time"].as_u64().unwrap();
    assert!(time("restart") > time("pause"));
}

#[test]
fn damage_excuses_only_the_nodes_that_it_lands_on_and_those_even_after_a_wipe() {
    need!("sandbox", "bash");
    let script = "[ -e ran ] && kill -ABRT $$; touch ran; [ $HOSTNAME = n1 ] && echo data > only; sleep 600";
    let work_dir = with_script("sandbox", "", script);
    let pause = "{ sleep = '500ms' }";
    let steps = format!(
        "{{ wipe = 'n1' }}, {{ heal = 'all' }}, {pause}, {{ corrupt-file = ['n1', 'n2'], file = 'only' }}, {pause}"
    );
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    work_dir.dethrone("run beacon.toml --nemesis plan.toml --duration 0s --promise recovers=false").exits(1);
    let violations = work_dir.result()["properties"]["no-unplanned-exits"]["violations"].clone();
    let summaries =
        Vec::from_iter(violations.as_array().unwrap().iter().map(|it| &it["summary"].as_str().unwrap()[..5]));
    assert_eq!(summaries, ["on n2"]);
}

#[test]
fn zones_are_targets_and_the_links_between_them_are_slow_for_the_whole_run() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("[process.main.env]\nWATCH = 'n1'\nGREETING = '{{ node.zone }}'");
    let workload = std::fs::read_to_string(work_dir.path("beacon.toml")).unwrap();
    work_dir.write("beacon.toml", &format!("zones = ['a', 'b']\nzone-delay = '100ms'\n{workload}"));
    let work_dir =
        play(work_dir, "sandbox", "{ sleep = '1s' }, { pause = 'zone:leader' }, { crash = 'zone:b' }");
    assert_eq!(work_dir.records("pause", "ok")[0]["value"]["nodes"], json!(["n1", "n3"]));
    assert_eq!(changes(&work_dir, "n2", "greeting"), ["greeting b"]);
    let fastest = |sender: &str| {
        let lines = work_dir.log_lines("n1", &format!("udp {sender} "));
        lines.iter().map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).min().unwrap()
    };
    assert!(fastest("n3") < 100_000 && fastest("n2") >= 100_000);
}

#[test]
fn etcdctl_finds_the_nodes_by_srv_records_and_etcd_follows_a_peer_to_its_new_address() {
    need!("sandbox", "etcd", "etcdctl");
    let work_dir = WorkDir::new();
    let workload = r#"nodes = 3
        failover = "1s"
        services = { etcd-client = 2379 }
        ready.exec = ["etcdctl", "--discovery-srv", "main.cluster.test", "member", "list"]
        probe = { http.url = "http://{{ node.ip }}:2379/debug/vars", leads = "json['raft.status'].raftState == 'StateLeader'" }
        process.main.command = ["etcd", "--name", "{{ node.name }}", "--initial-cluster", "n1=http://n1:2380,n2=http://n2:2380,n3=http://n3:2380",
          "--listen-peer-urls", "http://0.0.0.0:2380", "--initial-advertise-peer-urls", "http://{{ node.name }}:2380",
          "--listen-client-urls", "http://0.0.0.0:2379", "--advertise-client-urls", "http://{{ node.name }}:2379"]"#;
    work_dir.write("workload.toml", workload);
    work_dir.dethrone("run . --nemesis change-address --duration 0s --promise elects-within=20s").exits(0);
}
