//! Unmodified programs follow their node's clock, in what they read and in how long they wait.

use std::collections::BTreeMap;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::end_to_end::assert_failed_over;
use crate::harness::{BEACON_PROBE, CommandOutput, PROJECT, WorkDir, descendants};
use crate::machine::need;

const DAY: f64 = 86_400.0;

/// Builds a fixture with `build`, then runs `command` in one node under `steps`. The plan begins once the
/// program has made the file `ready`.
fn observe(fixture: &str, build: &str, command: &str, steps: &str, flags: &str) -> WorkDir {
    let work_dir = WorkDir::with_beacon("");
    std::fs::copy(format!("{PROJECT}/tests/fixtures/clocks/{fixture}"), work_dir.path(fixture)).unwrap();
    CommandOutput::from(work_dir.command("sh", "-c").arg(build).output().unwrap()).exits(0);
    let gate = r#"["sh", "-c", 'until [ -e ready ]; do sleep 0.05; done; exec "$0/beacon" n1', "{{ workload.dir }}"]"#;
    let processes = format!("process.main.command = {gate}\nprocess.subject.command = [{command}]");
    work_dir.write(
        "w.toml",
        &format!("nodes = 1\nfailover = '1s'\nready.within = '1m'\n{processes}\n{BEACON_PROBE}"),
    );
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    work_dir.dethrone(&format!("run w.toml --nemesis plan.toml --duration 0s {flags}")).exits(3);
    assert!(work_dir.records("exit", "info").is_empty(), "{}", work_dir.saved("logs/n1.log"));
    work_dir
}

/// A line of a ticker: when it arrived on the run's clock, and what the ticker's two clocks said.
#[derive(Clone, Copy, Debug)]
struct Tick {
    at: f64,
    wall: f64,
    monotonic: f64,
}

fn ticks(work_dir: &WorkDir) -> Vec<Tick> {
    let log = work_dir.saved("logs/n1.log");
    let lines = log
        .lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>())
        .filter(|words| words[3] == "tick");
    let number = |word: &str| word.parse().unwrap();
    lines
        .map(|words| Tick { at: number(words[0]), wall: number(words[4]), monotonic: number(words[5]) })
        .collect()
}

fn median(values: impl Iterator<Item = f64>) -> f64 {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn follows_its_clock(fixture: &str, build: &str, command: &str) {
    let steps = "{ sleep = '1s' }, { step-clock = 'n1', by = '-100days' }, { sleep = '2s' },
                 { drift-clock = 'n1', rate = 10 }, { sleep = '4s' },
                 { drift-clock = 'n1', rate = 1 }, { pause = 'n1' }, { sleep = '2s' }, { restart = 'n1' },
                 { await = 'leader', within = '1m' }, { sleep = '3s' }";
    let work_dir = observe(fixture, build, command, steps, "");
    let time = |f, phase, index: usize| work_dir.records(f, phase)[index]["time"].as_f64().unwrap() / 1e9;
    let all = ticks(&work_dir);
    let between =
        |start, end| all.iter().copied().filter(|tick| (start..end).contains(&tick.at)).collect::<Vec<_>>();
    let [stepped, fast] =
        [0, 1].map(|index| between(time("clock", "ok", index), time("clock", "invoke", index + 1)));
    let days_off =
        |ticks: &[Tick]| median(ticks.iter().map(|tick| ((tick.wall - all[0].wall) / DAY).round()));
    let sleep = |ticks: &[Tick]| median(ticks.windows(2).map(|pair| pair[1].monotonic - pair[0].monotonic));

    assert_eq!(days_off(&stepped), -100.0);
    assert!(stepped.len() >= 3, "sleeps must go on after a step back: {stepped:?}");
    let (first, last) = (fast[0], fast[fast.len() - 1]);
    for (clock, gained) in [("wall", last.wall - first.wall), ("monotonic", last.monotonic - first.monotonic)]
    {
        assert!((7.0..14.0).contains(&(gained / (last.at - first.at))), "{clock}: {first:?} to {last:?}");
    }
    // A sleep that ignored the rate would show as 2.5 s.
    assert!((0.25..1.5).contains(&sleep(&fast)), "{fast:?}");
    let before_restart = between(0.0, time("crash", "invoke", 0));
    assert!(
        before_restart.is_sorted_by_key(|tick| tick.monotonic) && last.monotonic - all[0].monotonic < DAY
    );

    let slept: f64 = work_dir.log_lines("n1", "slept").first().expect("a sleep under way must speed up")[6..]
        .parse()
        .unwrap();
    assert!((30.0..42.0).contains(&slept), "{slept}");
    assert!(
        between(time("pause", "ok", 0) + 1.0, time("crash", "invoke", 0)).is_empty(),
        "a pause must hold"
    );
    assert_eq!(days_off(&between(time("restart", "ok", 0), time("clock", "invoke", 3))), -100.0);
}

#[test]
fn dynamic_c_follows_its_clock() {
    need!("clocks", "cc");
    follows_its_clock("ticker.c", "cc -pthread ticker.c -o ticker", "'{{ workload.dir }}/ticker'");
}

#[test]
fn static_c_follows_its_clock_through_a_shell_wrapper() {
    need!("clocks", "cc");
    let wrapper = r#"'sh', '-c', 'env -i "$0/ticker" | cat', '{{ workload.dir }}'"#;
    follows_its_clock("ticker.c", "cc -static -pthread ticker.c -o ticker", wrapper);
}

#[test]
fn rust_follows_its_clock() {
    need!("clocks");
    follows_its_clock("ticker.rs", "rustc --edition 2024 ticker.rs", "'{{ workload.dir }}/ticker'");
}

#[test]
fn go_follows_its_clock() {
    need!("clocks", "go");
    follows_its_clock("ticker.go", "go build -o ticker ticker.go", "'{{ workload.dir }}/ticker'");
}

#[test]
fn python_follows_its_clock() {
    need!("clocks", "python3");
    follows_its_clock("ticker.py", "true", "'python3', '{{ workload.dir }}/ticker.py'");
}

#[test]
fn java_follows_its_clock() {
    need!("clocks", "javac");
    follows_its_clock(
        "Ticker.java",
        "javac Ticker.java",
        "'java', '-Xmx32m', '-cp', '{{ workload.dir }}', 'Ticker'",
    );
}

#[test]
fn a_program_that_asks_the_kernel_for_the_vdso_gets_the_nodes() {
    // A kernel has this file if it has checkpoint and restore, which lets a process replace its auxiliary vector.
    need!("clocks", "cc", "/proc/self/timers");
    let (build, command) = ("cc -Wall -Werror auxv.c -o auxv -ldl", "'{{ workload.dir }}/auxv', 'kept'");
    let work_dir = observe("auxv.c", build, command, "{ step-clock = 'n1', by = '1h' }", "");
    let answers = work_dir.log_lines("n1", "vdso ");
    let address = |answer: &String| answer.split(' ').nth(1).unwrap().to_owned();
    assert!(
        answers.len() >= 2 && answers.iter().all(|one| address(one) == address(&answers[0])),
        "{answers:?}"
    );
    assert_eq!(work_dir.log_lines("n1", "argument"), ["argument kept"]);
}

/// Steps the clock of a program that keeps time in this way by a day, and makes it drift.
fn run_escaping_clock(way: &str) -> WorkDir {
    let steps = "{ step-clock = 'n1', by = '1day' }, { drift-clock = 'n1', rate = 2 }, { sleep = '500ms' }";
    let command = format!("'{{{{ workload.dir }}}}/escapes', '{way}'");
    observe("escapes.c", "cc -Wall -Werror escapes.c -o escapes", &command, steps, "")
}

/// The kinds of clock fault that did not land. Each note must name the program, and the reset must land.
fn missed_clock_faults(work_dir: &WorkDir) -> Vec<String> {
    assert_eq!(work_dir.records("clock", "ok").last().unwrap()["value"]["clock"]["kind"], "reset");
    let kind = |record: serde_json::Value| {
        assert!(record["value"]["note"].as_str().unwrap().contains("`escapes`"), "{record}");
        record["value"]["clock"]["kind"].as_str().unwrap().to_owned()
    };
    let tries = Vec::from_iter(work_dir.records("clock", "fail").into_iter().map(kind));
    ["step", "drift"].map(String::from).into_iter().filter(|kind| tries.contains(kind)).collect()
}

#[test]
fn a_program_that_finds_the_hosts_vdso_or_reads_the_counter_follows_its_clock() {
    need!("clocks", "cc");
    for way in ["counter", "no-prctl"] {
        let work_dir = run_escaping_clock(way);
        assert!(
            missed_clock_faults(&work_dir).is_empty() && !work_dir.log_lines("n1", "days 1").is_empty(),
            "{way}"
        );
    }
}

#[test]
fn a_clock_fault_that_misses_a_program_has_not_landed_and_the_other_kind_has() {
    need!("clocks", "cc");
    for (way, expected) in [
        ("socket", &["drift"][..]),
        ("recvmmsg", &["drift"]),
        ("uptime", &["drift"]),
        ("cancel", &["step"]),
        ("stamps", &["step", "drift"]),
        ("ring-date", &["step", "drift"]),
    ] {
        let work_dir = run_escaping_clock(way);
        if work_dir.log_lines("n1", "refused io_uring").is_empty() {
            assert_eq!(missed_clock_faults(&work_dir), expected, "{way}");
        }
    }
}

#[test]
fn a_timeout_in_io_uring_is_missed_by_a_drift() {
    need!("clocks", "cc");
    let work_dir = run_escaping_clock("ring-span");
    assert!(
        !work_dir.log_lines("n1", "refused io_uring").is_empty()
            || missed_clock_faults(&work_dir).contains(&"drift".to_owned())
    );
}

#[test]
fn a_program_that_cannot_take_the_clock_runs_unharmed_on_the_hosts() {
    need!("clocks", "cc", "sandbox");
    for way in ["namespace", "no-shmat"] {
        let work_dir = run_escaping_clock(way);
        assert_eq!(missed_clock_faults(&work_dir), ["step", "drift"], "{way}");
        assert!(
            !work_dir.log_lines("n1", "days 0").is_empty() && work_dir.log_lines("n1", "days 1").is_empty(),
            "{way}"
        );
    }
}

/// Returns the duration of each wait whose name begins with one of `kinds`. Each such wait must have ended properly.
fn waits(steps: &str, flags: &str, kinds: &[&str]) -> BTreeMap<String, f64> {
    let work_dir = observe(
        "waits.c",
        "cc -Wall -Werror -pthread waits.c -o waits",
        "'{{ workload.dir }}/waits'",
        steps,
        flags,
    );
    let names = work_dir.log_lines("n1", "began ").into_iter().map(|line| line[6..].to_owned());
    let took = names.filter(|name| kinds.iter().any(|kind| name.starts_with(kind))).map(|name| {
        let line = work_dir.log_lines("n1", &format!("waited {name} ok ")).pop();
        let line = line.unwrap_or_else(|| {
            panic!("{name} did not end properly: {:#?}", work_dir.log_lines("n1", "waited"))
        });
        (name, line.rsplit(' ').next().unwrap().parse().unwrap())
    });
    let took: BTreeMap<String, f64> = took.collect();
    assert!(took.len() >= 20, "{took:?}");
    took
}

#[test]
fn every_wait_under_way_follows_a_step_a_pause_and_a_change_of_rate() {
    need!("clocks", "cc");
    let steps = "{ step-clock = 'n1', by = '1h' }, { drift-clock = 'n1', rate = 0.01 }, { pause = 'n1' },
                 { drift-clock = 'n1', rate = 0.02 }, { resume = 'n1' }, { sleep = '1s' }, { drift-clock = 'n1', rate = 8 }, { sleep = '6s' }";
    for (name, took) in waits(steps, "", &["span", "date"]) {
        let expected = if name.starts_with("date") { 0.0..15.0 } else { 29.99..45.0 };
        assert!(expected.contains(&took), "{name} took {took} s");
    }
}

#[test]
fn every_wait_and_timer_follows_the_speed() {
    need!("clocks", "cc");
    for (name, took) in waits("{ sleep = '45s' }", "--speed 5", &["span", "date", "speed"]) {
        assert!((29.99..45.0).contains(&took), "{name} took {took} s");
    }
}

#[test]
fn a_strobe_moves_the_wall_clock_back_and_forth_until_the_heal() {
    need!("clocks", "cc");
    let steps = "{ strobe-clock = 'n1', by = '1day', every = '600ms' }, { sleep = '4s' }, { heal = 'all' }, { sleep = '3s' }";
    let work_dir =
        observe("ticker.c", "cc -pthread ticker.c -o ticker", "'{{ workload.dir }}/ticker'", steps, "");
    let all = ticks(&work_dir);
    let mut days: Vec<f64> = all.iter().map(|tick| ((tick.wall - all[0].wall) / DAY).round()).collect();
    assert_eq!(days[days.len() - 6..], [0.0; 6]);
    days.dedup();
    assert!(days.starts_with(&[0.0, 1.0, 0.0, 1.0]), "{days:?}");
}

#[test]
fn raft_stays_safe_under_clock_faults() {
    need!("clocks");
    for plan in ["clock-jump", "clock-drift"] {
        let work_dir = WorkDir::new();
        work_dir.dethrone(&format!("run raft --nodes 3 --nemesis {plan} --duration 6s")).exits(0);
        assert_failed_over(&work_dir);
    }
}

#[test]
fn etcd_stays_safe_under_clock_faults_and_sees_them() {
    need!("clocks", "etcd");
    let work_dir = WorkDir::new();
    work_dir.dethrone("run etcd --nemesis clock-drift --duration 6s").exits(0);
    work_dir.dethrone("run etcd --nemesis clock-jump --duration 6s").exits(0);
    work_dir.write("plan.toml", "step = [{ step-clock = 'all', by = '-30years' }, { isolate = 'leader' }, { await = 'write-by-new-leader' }]");
    work_dir.dethrone("run etcd --nemesis plan.toml --duration 0s").exits(0);
    let today = humantime::format_rfc3339(
        std::time::SystemTime::now() - humantime::parse_duration("30years").unwrap(),
    );
    let year = format!("raft{}/", &today.to_string()[..4]);
    assert!(
        ["n1", "n2", "n3"].iter().any(|node| !work_dir.log_lines(node, &year).is_empty()),
        "etcd logs the year that it sees"
    );
}

#[test]
fn a_fast_run_passes_and_keeps_its_history_in_the_clusters_time() {
    need!("clocks", "etcd");
    let (work_dir, began) = (WorkDir::new(), std::time::Instant::now());
    work_dir.dethrone("run etcd --speed 3 --duration 30s").exits(0).prints("speed 3");
    assert_failed_over(&work_dir);
    let lasted = work_dir.records("end", "info")[0]["time"].as_f64().unwrap() / 1e9;
    assert!(
        (2.0..=3.0).contains(&(lasted / began.elapsed().as_secs_f64())),
        "{lasted} s in {:?}",
        began.elapsed()
    );
    assert_eq!(work_dir.result()["run"]["speed"], 3.0);
}

#[test]
fn a_machine_that_cannot_keep_up_says_so_and_accuses_nobody() {
    need!("clocks");
    let work_dir = WorkDir::new();
    work_dir.write("plan.toml", "step = [{ crash = 'leader' }, { sleep = '15s' }]");
    let run = work_dir.start_until("run raft --nodes 3 --speed 3 --nemesis plan.toml --duration 0s", "crash");
    // With their tracers held up, the nodes' timers are as late as on an overloaded machine.
    let agents = &descendants(run.id())[1..4];
    let signal = |signal| agents.iter().for_each(|agent| kill(Pid::from_raw(*agent as i32), signal).unwrap());
    signal(Signal::SIGSTOP);
    std::thread::sleep(std::time::Duration::from_secs(4));
    signal(Signal::SIGCONT);
    CommandOutput::from(run.wait_with_output().unwrap()).exits(3).prints("did not keep up with --speed 3");
}

#[test]
fn nothing_is_traced_unless_the_run_needs_it() {
    need!("clocks");
    for (step, tracer) in [("pause = 'n1'", "0"), ("step-clock = 'n1', by = '1s'", "1")] {
        let work_dir = WorkDir::with_beacon(
            "[process.look]\ncommand = ['sh', '-c', 'grep TracerPid /proc/self/status; sleep 60']",
        );
        work_dir.write("plan.toml", &format!("step = [{{ {step} }}]"));
        work_dir.dethrone("run beacon.toml --nemesis plan.toml --duration 0s").exits(3);
        assert_eq!(work_dir.log_lines("n2", "TracerPid"), [format!("TracerPid:\t{tracer}")]);
    }
}

#[test]
fn a_traced_program_that_is_missing_is_named() {
    need!("clocks");
    let work_dir = WorkDir::with_beacon("[process.other]\ncommand = ['no-such-program']");
    work_dir
        .dethrone("run beacon.toml --speed 2")
        .exits(4)
        .prints("cannot start `no-such-program`: No such file");
}
