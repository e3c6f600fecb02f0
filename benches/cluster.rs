//! How long containers take to come up, what forwarding adds to a round trip, how well a set delay is met,
//! how soon a packet sets off a fault, and whether 100 nodes lose frames.
//!
//! The nodes run this same binary. The baseline needs `unshare` and `ip`, and the last figure a Docker engine.

use std::io::{BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs};

const STARTS: usize = 21;
const ROUND_TRIPS: usize = 20_000;
const DELAY: Duration = Duration::from_micros(7500);
const DELAYED: usize = 1000;

/// Two namespaces on a kernel bridge, all inside the namespaces that `unshare` makes.
const BRIDGE: &str = r#"
set -e
mount -t tmpfs tmpfs /run
ip link add bridge0 up type bridge
for n in 1 2; do
  ip netns add n$n
  ip link add port$n up master bridge0 type veth peer name eth0 netns n$n
  ip -n n$n address add 10.77.0.$n/24 dev eth0
  ip -n n$n link set eth0 up
done
ip netns exec n2 "$0" node n2 &
ip netns exec n1 "$0" node n1
"#;

fn main() {
    match env::args().skip(1).collect::<Vec<_>>().iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["node", "n1"] => ping(),
        ["node", _] => echo(),
        ["timed", name] => timed(name == "n1"),
        ["trigger", name] => trigger_node(name == "n1"),
        _ => {
            let dir = tempfile::tempdir().unwrap();
            start_up(dir.path(), "sandbox");
            round_trip(dir.path());
            delay(dir.path());
            trigger(dir.path());
            hundred_nodes(dir.path());
            start_up(dir.path(), "docker");
        }
    }
}

fn run(dir: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dethrone"));
    command.arg("run").args(arguments).current_dir(dir).stdout(Stdio::null()).stderr(Stdio::null());
    command
}

/// From starting `dethrone run` until the history shows that the programs are being started.
fn start_up(dir: &Path, runtime: &str) {
    let time = |_| {
        _ = fs::remove_dir_all(dir.join("results"));
        let began = Instant::now();
        let mut child = run(dir, &["raft", "--nodes", "5", "--runtime", runtime]).spawn().unwrap();
        let history = dir.join("results/latest/history.jsonl");
        while !fs::read_to_string(&history).unwrap_or_default().contains(r#""f":"start""#) {
            assert_eq!(child.try_wait().unwrap(), None, "see `dethrone doctor`");
            std::thread::sleep(Duration::from_micros(500));
        }
        let took = began.elapsed();
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), nix::sys::signal::SIGTERM)
            .unwrap();
        child.wait().unwrap();
        // The kernel takes namespaces apart in the background, under locks that the next start needs.
        std::thread::sleep(Duration::from_millis(200));
        took
    };
    println!("five containers up, {runtime}: {}", spread((0..STARTS).map(time).collect()));
}

fn round_trip(dir: &Path) {
    let own = env::current_exe().unwrap();
    let workload = format!(
        "nodes = 2\nfailover = '1s'\nready.within = '1m'\nprocess.main.command = [{own:?}, 'node', '{{{{ node.name }}}}']\n\
         probe = {{ http.url = 'http://{{{{ node.ip }}}}/', leads = 'false' }}"
    );
    fs::write(dir.join("ping.toml"), workload).unwrap();
    // The run ends when n1 does.
    run(dir, &["ping.toml"]).status().unwrap();
    let log = fs::read_to_string(dir.join("results/latest/logs/n1.log")).unwrap();
    print!("round trip, forwarded: {}", log.split_once(" | ").unwrap().1);

    let namespaces = ["--user", "--map-root-user", "--net", "--mount", "--pid", "--fork"];
    let bridged = Command::new("unshare")
        .args(namespaces)
        .args(["sh", "-c", BRIDGE])
        .arg(own)
        .stderr(Stdio::inherit())
        .output();
    print!(
        "round trip, kernel bridge: {}",
        String::from_utf8_lossy(&bridged.expect("unshare is installed").stdout)
    );
}

/// Plays some steps on two nodes that run this binary in one of its parts.
fn play(dir: &Path, part: &str, steps: &str, duration: &str) {
    let own = env::current_exe().unwrap();
    let workload = format!(
        "nodes = 2\nfailover = '1s'\nprocess.main.command = [{own:?}, '{part}', '{{{{ node.name }}}}']\n\
         probe = {{ http.url = 'http://{{{{ node.ip }}}}/', leads = 'json' }}"
    );
    fs::write(dir.join("pair.toml"), workload).unwrap();
    fs::write(dir.join("plan.toml"), format!("step = [{steps}]")).unwrap();
    run(dir, &["pair.toml", "--nemesis", "plan.toml", "--duration", duration]).status().unwrap();
}

/// From one node's `send` until it sees the other's connection close, because that has been killed.
fn trigger(dir: &Path) {
    play(dir, "trigger", "{ await = 'packet', ports = [7001] }, { crash = 'n2' }", "15s");
    let log = fs::read_to_string(dir.join("results/latest/logs/n1.log")).unwrap();
    let times =
        log.lines().filter_map(|line| line.split_once(" | ")?.1.parse().ok()).map(Duration::from_nanos);
    println!("a packet sets off a crash in: {}", spread(times.collect()));
}

fn trigger_node(leads: bool) {
    answer_probes(leads);
    let (socket, held) = (UdpSocket::bind("0.0.0.0:0").unwrap(), TcpListener::bind("0.0.0.0:7002").unwrap());
    loop {
        std::thread::sleep(Duration::from_millis(100));
        if !leads {
            // Kept open until this process dies.
            std::mem::forget(held.accept());
        } else if let Ok(mut connection) = TcpStream::connect("10.77.0.2:7002") {
            connection.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
            loop {
                let began = Instant::now();
                _ = socket.send_to(&[0], "10.77.0.2:7001");
                if !connection.read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock) {
                    break println!("{}", began.elapsed().as_nanos());
                }
            }
        }
    }
}

fn answer_probes(leads: bool) {
    let server = TcpListener::bind("0.0.0.0:80").unwrap();
    std::thread::spawn(move || {
        let reply = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: 5\r\n\r\n{leads:5}");
        for mut client in server.incoming().flatten() {
            BufReader::new(&client).lines().map_while(Result::ok).find(String::is_empty);
            _ = client.write_all(reply.as_bytes());
        }
    });
}

/// From one node's `send` to the other's `recv`, less the delay that was set.
fn delay(dir: &Path) {
    play(
        dir,
        "timed",
        &format!("{{ slow = 'all', delay = '{}us' }}, {{ sleep = '5s' }}", DELAY.as_micros()),
        "0s",
    );
    let history = fs::read_to_string(dir.join("results/latest/history.jsonl")).unwrap();
    let mut events = history.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    let landed = events.find(|event| event["type"] == "ok" && event["value"]["disturbed"].is_object());
    let landed = landed.expect("the delay has landed")["time"].as_f64().unwrap() / 1e9;
    let log = fs::read_to_string(dir.join("results/latest/logs/n2.log")).unwrap();
    let ages = log.lines().filter_map(|line| {
        let (time, age) = line.split_once(" main | ")?;
        (time.trim().parse::<f64>().ok()? > landed + 0.2).then(|| Duration::from_nanos(age.parse().unwrap()))
    });
    let ages = Vec::from_iter(ages.take(DELAYED));
    let early = ages.iter().filter(|age| **age < DELAY).count();
    let errors = ages.iter().map(|age| age.saturating_sub(DELAY)).collect();
    println!("a delay of {DELAY:?} is late by: {}; {early} early", spread(errors));
}

/// Raft, with times that leave a hundred nodes room on a small machine.
fn hundred_nodes(dir: &Path) {
    let variant = "[variant.big]\nnodes = 100\nfailover = '5s'\nparams = { timeout_min_ms = 1500, timeout_max_ms = 6000 }";
    fs::write(dir.join("big.toml"), format!("{}\n{variant}", include_str!("../workloads/raft.toml")))
        .unwrap();
    let mut command = run(dir, &["big.toml", "--variant", "big", "--nemesis", "split", "--json"]);
    let output = command.stdout(Stdio::piped()).output().unwrap();
    let result: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let (measures, verdict) = (&result["measures"], &result["verdict"]);
    let starved = Duration::from_nanos(measures["starved_ns"].as_u64().unwrap());
    println!("100 nodes: {verdict}, starved for {starved:.1?}, packets {}", measures["packets"]);
}

/// The leader sends the time, and the other node prints how old it is on arrival.
fn timed(leads: bool) {
    answer_probes(leads);
    let socket = UdpSocket::bind("0.0.0.0:7000").unwrap();
    let (now, mut sent) = (|| SystemTime::UNIX_EPOCH.elapsed().unwrap().as_nanos(), [0; 16]);
    loop {
        if leads {
            _ = socket.send_to(&now().to_le_bytes(), "10.77.0.2:7000");
            std::thread::sleep(Duration::from_millis(4));
        } else if socket.recv(&mut sent).is_ok() {
            println!("{}", now() - u128::from_le_bytes(sent));
        }
    }
}

fn ping() {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    let exchange = || {
        let began = Instant::now();
        socket
            .send_to(&[0; 64], "10.77.0.2:7000")
            .and_then(|_| socket.recv(&mut [0; 64]))
            .map(|_| began.elapsed())
    };
    assert!((0..100).any(|_| exchange().is_ok()), "n2 never answered");
    println!("{}", spread((0..ROUND_TRIPS).map(|_| exchange().unwrap()).collect()));
}

fn echo() {
    let (socket, mut datagram) = (UdpSocket::bind("0.0.0.0:7000").unwrap(), [0; 64]);
    while let Ok((_, sender)) = socket.recv_from(&mut datagram) {
        socket.send_to(&datagram, sender).unwrap();
    }
}

fn spread(mut times: Vec<Duration>) -> String {
    times.sort();
    let at = |percent: usize| times[(times.len() - 1) * percent / 100];
    format!("median {:.1?}, p90 {:.1?}, of {}", at(50), at(90), times.len())
}
