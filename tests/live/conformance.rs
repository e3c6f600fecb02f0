//! What every runtime must do. Each fault is observed from inside the nodes.

use std::collections::BTreeSet;

use nix::sys::signal::{Signal, kill, killpg};
use nix::unistd::Pid;

use crate::docker::resources_of;
use crate::harness::{CommandOutput, DETHRONE, WorkDir, descendants, eventually, parent_if_alive};

const NODES: [&str; 3] = ["n1", "n2", "n3"];
const WRITE: &str =
    "[write]\nhttp = { method = 'PUT', url = 'http://{{ node.ip }}:8000/{{ value }}' }\nok = 'status == 200'";

/// Makes a test of each function for each runtime.
macro_rules! on_every_runtime {
    ($($test:ident),+ $(,)?) => {
        crate::conformance::on_every_runtime!(@on sandbox: $($test),+);
        crate::conformance::on_every_runtime!(@on docker: $($test),+);
    };
    (@on $runtime:ident: $($test:ident),+) => {
        mod $runtime {
            $(#[test]
            fn $test() {
                crate::machine::need!(stringify!($runtime));
                super::$test(stringify!($runtime));
            })+
        }
    };
}
pub(crate) use on_every_runtime;

on_every_runtime!(
    a_cut_drops_both_directions_and_nothing_else,
    a_one_way_cut_drops_one_direction,
    a_cut_that_nothing_crosses_has_not_landed,
    a_pause_stops_every_process_of_one_node,
    a_crash_kills_every_process_and_a_restart_finds_its_data,
    a_clock_step_reaches_every_process_of_one_node_and_is_recorded_as_read,
    a_slow_clock_hides_a_pause_that_still_holds_under_tracing,
    writes_go_on_during_a_pause_and_use_connections_from_before_it,
    one_process_of_a_node_is_paused_killed_and_restarted_alone,
    a_stop_lets_a_program_say_goodbye_and_kills_one_that_will_not_go,
    a_stop_of_one_program_kills_the_children_that_outlive_it,
    nodes_restart_in_the_order_listed,
    a_command_runs_in_its_node_and_lands_if_it_succeeds,
    a_normal_end_leaves_nothing,
    a_kill_during_start_up_leaves_nothing,
    an_interrupt_heals_stops_and_writes_the_result,
    a_kill_leaves_nothing_but_a_history_that_can_be_checked,
);

fn arguments(work_dir: &WorkDir, runtime: &str, steps: &str) -> String {
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    format!("run beacon.toml --nemesis plan.toml --duration 0s --runtime {runtime}")
}

/// Plays one round. Beacons promise nothing, so the run is inconclusive.
pub fn play(work_dir: WorkDir, runtime: &str, steps: &str) -> WorkDir {
    work_dir.dethrone(&arguments(&work_dir, runtime, steps)).exits(3);
    assert_eq!(work_dir.records("end", "info")[0]["value"]["ending"], "finished");
    work_dir
}

/// Every distinct log line that contains `text`, prefixed with the name of the node that printed it.
pub fn distinct_log_lines(work_dir: &WorkDir, text: &str) -> Vec<String> {
    let lines = NODES.iter().flat_map(|node| {
        work_dir.log_lines(node, text).into_iter().map(move |line| format!("{node} {line}"))
    });
    Vec::from_iter(BTreeSet::from_iter(lines))
}

/// Whether nothing is left of a run whose launcher had these descendants.
fn is_gone(runtime: &str, family: &[u32]) -> bool {
    family.iter().all(|pid| parent_if_alive(*pid).is_none())
        && (runtime != "docker" || resources_of(family[0]).is_empty())
}

fn a_cut_drops_both_directions_and_nothing_else(runtime: &str) {
    let work_dir = play(WorkDir::with_beacon(""), runtime, "{ isolate = 'leader' }, { sleep = '1s' }");
    assert_eq!(
        distinct_log_lines(&work_dir, "missed"),
        ["n1 missed n2", "n1 missed n3", "n2 missed n1", "n3 missed n1"]
    );
    let time = |f, phase| work_dir.records(f, phase)[0]["time"].as_u64();
    let during = time("partition", "ok")..time("heal", "invoke");
    let probes = work_dir.records("probe", "ok");
    let reached =
        |node| probes.iter().any(|probe| probe["node"] == node && during.contains(&probe["time"].as_u64()));
    assert!(NODES.into_iter().all(reached), "clients reach both sides of a cut");
    assert_eq!(work_dir.records("heal", "ok").len(), 1);
}

fn a_one_way_cut_drops_one_direction(runtime: &str) {
    let work_dir =
        play(WorkDir::with_beacon(""), runtime, "{ cut = { from = 'n2', to = 'n3' } }, { sleep = '1s' }");
    assert_eq!(distinct_log_lines(&work_dir, "missed"), ["n3 missed n2"]);
}

fn a_cut_that_nothing_crosses_has_not_landed(runtime: &str) {
    let work_dir =
        play(WorkDir::with_beacon(""), runtime, "{ pause = 'n2' }, { cut = { from = 'n2', to = 'n3' } }");
    assert_eq!(
        (work_dir.records("partition", "ok").len(), work_dir.records("partition", "fail").len()),
        (0, 3)
    );
}

fn a_pause_stops_every_process_of_one_node(runtime: &str) {
    let work_dir = play(WorkDir::with_beacon(""), runtime, "{ pause = 'n2' }, { sleep = '2500ms' }");
    assert_eq!(
        distinct_log_lines(&work_dir, "stood still"),
        ["n2 helper stood still", "n2 main stood still"]
    );
    assert_eq!(work_dir.records("pause", "ok")[0]["value"]["note"], "2 processes stopped");
}

fn a_crash_kills_every_process_and_a_restart_finds_its_data(runtime: &str) {
    let work_dir = play(WorkDir::with_beacon(""), runtime, "{ crash = 'n3' }, { restart = 'n3' }");
    assert_eq!(distinct_log_lines(&work_dir, "boot"), ["n1 boot 1", "n2 boot 1", "n3 boot 1", "n3 boot 2"]);
    assert_eq!(work_dir.log_lines("n3", "helper is up").len(), 2);
    assert_eq!(work_dir.records("crash", "ok")[0]["value"]["note"], "2 processes gone");
    assert!(work_dir.records("exit", "info").is_empty());
}

fn a_clock_step_reaches_every_process_of_one_node_and_is_recorded_as_read(runtime: &str) {
    crate::machine::need!("clocks");
    let steps = "{ step-clock = 'n2', by = '-3days' }, { sleep = '1s' }, { restart = 'n3' }";
    let work_dir = play(WorkDir::with_beacon(""), runtime, steps);
    assert_eq!(
        distinct_log_lines(&work_dir, "-3 days off"),
        ["n2 helper is -3 days off", "n2 main is -3 days off"]
    );
    assert_eq!(work_dir.log_lines("n3", "helper is up").len(), 2);
    let offsets = work_dir
        .records("clock", "ok")
        .into_iter()
        .map(|ok| ok["value"]["readings"]["n2"]["offset_ns"].as_f64().unwrap());
    assert_eq!(Vec::from_iter(offsets.map(|nanos| (nanos / 1e9).round() as i64)), [-3 * 86_400, 0]);
}

fn a_slow_clock_hides_a_pause_that_still_holds_under_tracing(runtime: &str) {
    crate::machine::need!("clocks");
    let steps = "{ drift-clock = 'n2', rate = 0.1 }, { pause = ['n2', 'n3'] }, { sleep = '2500ms' }";
    let work_dir = play(WorkDir::with_beacon(""), runtime, steps);
    assert_eq!(
        distinct_log_lines(&work_dir, "stood still"),
        ["n3 helper stood still", "n3 main stood still"]
    );
    assert_eq!(work_dir.records("pause", "ok")[0]["value"]["note"], "4 processes stopped");
    let rate = work_dir.records("clock", "ok")[0]["value"]["readings"]["n2"]["rate"].as_f64().unwrap();
    assert!((0.09..0.11).contains(&rate), "{rate}");
}

fn writes_go_on_during_a_pause_and_use_connections_from_before_it(runtime: &str) {
    // The pause outlasts the timeout of every write that was sent in its first second.
    let steps = "{ pause = 'n1' }, { sleep = '5s' }, { queue-writes = 'n1' }, { sleep = '200ms' }";
    let work_dir = play(WorkDir::with_beacon(WRITE), runtime, steps);
    let paused = work_dir.records("pause", "ok")[0]["time"].as_u64().unwrap();
    let resumed = work_dir.records("resume", "invoke")[0]["time"].as_u64();
    let late = Some(paused + 4_000_000_000)..resumed;
    let writes = work_dir.records("add", "invoke");
    let late = writes.iter().filter(|write| write["node"] == "n1" && late.contains(&write["time"].as_u64()));
    let seen: Vec<String> =
        late.flat_map(|write| work_dir.log_lines("n1", &format!("write {} ", write["value"]))).collect();
    assert!(seen.iter().any(|line| line.ends_with("after 0")), "none on a new connection: {seen:?}");
    assert!(seen.iter().any(|line| !line.ends_with("after 0")), "none on an old connection: {seen:?}");
}

/// A beacon workload that also has a second program on each node and some commands. All of them run `sidekick`.
fn with_sidekick() -> WorkDir {
    let sidekick = "{{ workload.dir }}/sidekick";
    let work_dir = WorkDir::with_beacon(&format!(
        "[process.side]\ncommand = ['{sidekick}', '{{{{ \"polite\" if node.index == 1 else \"stubborn\" }}}}']
         [command.greet]\nrun = ['{sidekick}', 'exit', '0', 'from {{{{ node.name }}}} to {{{{ target.name }}}}']
         [command.refuse]\nrun = ['{sidekick}', 'exit', '3', 'no']
         [command.hang]\nrun = ['{sidekick}', 'stubborn']\ntimeout = '200ms'"
    ));
    let mut cc = work_dir.command("cc", "-static -o sidekick");
    CommandOutput::from(
        cc.arg(format!("{}/tests/fixtures/sidekick.c", crate::harness::PROJECT)).output().unwrap(),
    )
    .exits(0);
    work_dir
}

fn one_process_of_a_node_is_paused_killed_and_restarted_alone(runtime: &str) {
    let steps = "{ pause = 'n2', process = 'main' }, { restart = 'n2', process = 'side' }, { crash = 'n3', process = 'main' },
                 { pause = 'n1', process = 'side' }, { sleep = '2500ms' }";
    let work_dir = play(with_sidekick(), runtime, steps);
    assert_eq!(
        distinct_log_lines(&work_dir, "stood still"),
        ["n2 helper stood still", "n2 main stood still"]
    );
    let starts = |text| NODES.map(|node| work_dir.log_lines(node, text).len());
    assert_eq!((starts("sidekick is up"), starts("helper is up")), ([1, 2, 1], [1, 1, 2]));
    assert_eq!(work_dir.records("pause", "ok")[1]["value"]["ailing"], serde_json::json!(NODES));
    assert_eq!(work_dir.records("restart", "ok").last().unwrap()["value"]["ailing"], serde_json::json!([]));
}

fn a_stop_lets_a_program_say_goodbye_and_kills_one_that_will_not_go(runtime: &str) {
    let work_dir =
        play(with_sidekick(), runtime, "{ stop = 'n1', within = '1m' }, { stop = 'n2', within = '300ms' }");
    assert_eq!(distinct_log_lines(&work_dir, "goodbye"), ["n1 goodbye"]);
    let notes = work_dir
        .records("stop", "ok")
        .into_iter()
        .map(|stop| stop["value"]["note"].as_str().unwrap()[..6].to_owned());
    assert_eq!(Vec::from_iter(notes), ["ended ", "killed"]);
    assert_eq!(NODES.map(|node| work_dir.log_lines(node, "helper is up").len()), [2, 2, 1]);
    assert!(work_dir.records("exit", "info").is_empty());
}

fn a_stop_of_one_program_kills_the_children_that_outlive_it(runtime: &str) {
    // SIGTERM ends `main` but not its helper. The crash counts what is left, which should be the sidekick alone.
    let work_dir = play(with_sidekick(), runtime, "{ stop = 'n2', process = 'main' }, { crash = 'n2' }");
    assert_eq!(work_dir.records("crash", "ok")[0]["value"]["note"], "1 process gone");
}

fn nodes_restart_in_the_order_listed(runtime: &str) {
    let work_dir = play(
        WorkDir::with_beacon(""),
        runtime,
        "{ restart = ['n3', 'n1', 'n2'], order = 'listed', gap = '1s' }",
    );
    let booted = |node: &&str| {
        let log = work_dir.saved(&format!("logs/{node}.log"));
        (log.lines().find(|line| line.ends_with("boot 2")).unwrap()[..10].trim().parse::<f64>().unwrap()
            * 1e6) as u64
    };
    let mut nodes = NODES;
    nodes.sort_by_key(booted);
    assert_eq!(nodes, ["n3", "n1", "n2"]);
}

fn a_command_runs_in_its_node_and_lands_if_it_succeeds(runtime: &str) {
    let steps = "{ command = 'greet', on = 'leader', to = 'n3' }, { command = 'refuse', on = 'n2' }, { command = 'hang', on = 'n3' },
                 { command = 'hang', on = 'n1', wait = false }";
    let work_dir = play(with_sidekick(), runtime, steps);
    assert_eq!(distinct_log_lines(&work_dir, "from n"), ["n1 from n1 to n3"]);
    let landed =
        Vec::from_iter(work_dir.records("command", "ok").iter().map(|ok| ok["value"]["busy"].as_bool()));
    assert_eq!(landed, [None, Some(true), Some(false)], "the heal sees out the one that was left running");
    let failures = Vec::from_iter(
        work_dir.records("command", "fail").iter().map(|fail| fail["value"]["note"].to_string()),
    );
    assert!(
        failures[0].contains("exited with code 3") && failures[1].contains("killed after"),
        "{failures:?}"
    );
    assert!(work_dir.records("exit", "info").is_empty());
}

fn a_normal_end_leaves_nothing(runtime: &str) {
    let work_dir = WorkDir::with_beacon("");
    let run =
        work_dir.start_until(&arguments(&work_dir, runtime, "{ pause = 'n2' }, { sleep = '2s' }"), "pause");
    let family = descendants(run.id());
    CommandOutput::from(run.wait_with_output().unwrap()).exits(3);
    assert!(!family.is_empty() && is_gone(runtime, &family));
}

fn a_kill_during_start_up_leaves_nothing(runtime: &str) {
    let work_dir = WorkDir::with_beacon("");
    let mut run =
        work_dir.command(DETHRONE, &arguments(&work_dir, runtime, "{ sleep = '1h' }")).spawn().unwrap();
    let mut family = Vec::new();
    eventually("something has been made", || {
        family = descendants(run.id());
        !family.is_empty() && (runtime != "docker" || !resources_of(family[0]).is_empty())
    });
    run.kill().and_then(|()| run.wait()).unwrap();
    eventually("all is gone", || is_gone(runtime, &family));
}

fn an_interrupt_heals_stops_and_writes_the_result(runtime: &str) {
    let work_dir = WorkDir::with_beacon("");
    let run = work_dir.start_until(
        &arguments(&work_dir, runtime, "{ isolate = 'n1' }, { pause = 'n2' }, { sleep = '1h' }"),
        "pause",
    );
    let family = descendants(run.id());
    assert!(!is_gone(runtime, &family));
    // The signal goes to the whole process group, as a terminal sends it.
    killpg(Pid::from_raw(run.id() as i32), Signal::SIGINT).unwrap();
    CommandOutput::from(run.wait_with_output().unwrap()).exits(130);
    assert_eq!((work_dir.records("heal", "ok").len(), work_dir.records("resume", "ok").len()), (1, 1));
    assert_eq!(work_dir.result()["verdict"], "inconclusive");
    assert!(is_gone(runtime, &family));
}

fn a_kill_leaves_nothing_but_a_history_that_can_be_checked(runtime: &str) {
    let work_dir = WorkDir::with_beacon("[promises]\none-leader-at-a-time = true");
    let mut run =
        work_dir.start_until(&arguments(&work_dir, runtime, "{ pause = 'n2' }, { sleep = '1h' }"), "pause");
    let family = descendants(run.id());
    assert!(!is_gone(runtime, &family));
    kill(Pid::from_raw(run.id() as i32), Signal::SIGKILL).unwrap();
    run.wait().unwrap();
    eventually("all is gone", || is_gone(runtime, &family));
    work_dir.dethrone("check results/latest").exits(3).prints("cut short");
}
