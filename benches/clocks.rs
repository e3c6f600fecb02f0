//! What a node's own clock costs, and what `--speed` gains. The nodes run this same binary, and then etcd.

use std::hint::black_box;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs};

use serde_json::Value;

const READS: u32 = 5_000_000;
const WAITS: u32 = 20_000;
const REAL_SECONDS: u32 = 30;

fn main() {
    if env::args().nth(1).as_deref() == Some("node") {
        return costs();
    }
    let dir = tempfile::tempdir().unwrap();
    let workload = format!(
        "nodes = 1\nfailover = '1s'\nready.within = '1m'\nprocess.main.command = [{:?}, 'node']\n\
         probe = {{ http.url = 'http://{{{{ node.ip }}}}/', leads = 'false' }}",
        env::current_exe().unwrap()
    );
    fs::write(dir.path().join("costs.toml"), workload).unwrap();
    for (clock, step) in [("the host's", "pause = 'n1'"), ("the node's", "step-clock = 'n1', by = '1s'")] {
        fs::write(dir.path().join("plan.toml"), format!("step = [{{ {step} }}]")).unwrap();
        // The run ends when the node does.
        run(dir.path(), "costs.toml --nemesis plan.toml");
        let log = fs::read_to_string(dir.path().join("results/latest/logs/n1.log")).unwrap();
        print!("on {clock} clock: {}", log.split_once(" | ").unwrap().1);
    }
    failovers(dir.path());
}

fn run(dir: &Path, arguments: &str) -> Value {
    let mut command = Command::new(env!("CARGO_BIN_EXE_dethrone"));
    command.args(["run", "--json"]).args(arguments.split(' ')).current_dir(dir).stderr(Stdio::null());
    serde_json::from_slice(&command.output().unwrap().stdout).unwrap()
}

fn costs() {
    let each = |count: u32, work: &dyn Fn()| {
        let batch = |_| {
            let began = Instant::now();
            (0..count / 5).for_each(|_| work());
            began.elapsed() / (count / 5)
        };
        let mut batches: Vec<Duration> = (0..5).map(batch).collect();
        batches.sort();
        batches[2]
    };
    let read = each(READS, &|| _ = black_box(Instant::now()));
    // A wait that has a time-out but need not wait shows the cost alone.
    let (_reader, writer) = std::io::pipe().unwrap();
    let wait = each(WAITS, &|| {
        use nix::poll::{PollFd, PollFlags, ppoll};
        let mut ready = [PollFd::new(std::os::fd::AsFd::as_fd(&writer), PollFlags::POLLOUT)];
        ppoll(&mut ready, Some(Duration::from_secs(1).into()), None).unwrap();
    });
    println!("a read takes {read:.1?}, and a timed wait {wait:.1?}");
}

/// etcd with its default time-outs, whose leader is isolated again and again.
fn failovers(dir: &Path) {
    let mut at_real_speed = None;
    for speed in [1, 5, 10] {
        let settings = "--set heartbeat_ms=100 --set election_ms=1000 --nemesis isolate-leader --seed 1";
        let began = Instant::now();
        let result =
            run(dir, &format!("etcd {settings} --speed {speed} --duration {}s", REAL_SECONDS * speed));
        let rate = result["measures"]["failovers"].as_f64().unwrap() / began.elapsed().as_secs_f64() * 60.0;
        let gain = rate / *at_real_speed.get_or_insert(rate);
        println!(
            "etcd at speed {speed}: {rate:.0} failovers a minute, {gain:.1} times as many; {}",
            result["verdict"]
        );
    }
}
