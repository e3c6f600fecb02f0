//! Nodes that misbehave, a results disk that fills, and kills at any moment.

use std::fs;
use std::net::TcpListener;
use std::path::PathBuf;
use std::time::Duration;

use rand::rngs::ChaCha8Rng;
use rand::{RngExt, SeedableRng};

use crate::conformance::on_every_runtime;
use crate::docker::resources_of;
use crate::harness::{CommandOutput, DETHRONE, WorkDir, descendants, eventually, fixture};
use crate::machine::need;
use crate::transports::{LOG_PROBE, N1_LEADS, play, scripted};

on_every_runtime!(
    a_node_that_floods_ignores_signals_and_daemonises_stays_inside_and_ends_with_the_run,
    a_node_with_too_many_threads_ends_the_run_and_nobody_is_accused,
    a_kill_at_any_moment_leaves_nothing_but_a_history_that_can_be_checked,
);

fn with_vandal(arguments: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    fs::copy(fixture("vandal"), work_dir.path("vandal")).unwrap();
    let command = format!("['{{{{ workload.dir }}}}/vandal', '{{{{ node.name }}}}', {arguments}]");
    let promises = "[promises]\none-leader-per-epoch = true";
    let workload =
        format!("nodes = 2\nfailover = '400ms'\nprocess.main.command = {command}{LOG_PROBE}{promises}");
    work_dir.write("workload.toml", &workload);
    work_dir
}

/// Whether any process has `text` in a file of its directory in `/proc`.
fn any_process_has(file: &str, text: &str) -> bool {
    let mut files =
        fs::read_dir("/proc").unwrap().flatten().flat_map(|entry| fs::read(entry.path().join(file)));
    files.any(|bytes| String::from_utf8_lossy(&bytes).contains(text))
}

fn a_node_that_floods_ignores_signals_and_daemonises_stays_inside_and_ends_with_the_run(runtime: &str) {
    let host = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = host.local_addr().unwrap().port();
    let work_dir = with_vandal(&format!("'riot', '{{{{ workload.dir }}}}', '{port}'"));
    let steps = "{ restart = 'n2' }, { await = 'log', matching = 'drops the rest', within = '2m' }, \
        { pause = 'n2' }, { resume = 'n2' }, { stop = 'n2', within = '200ms' }";
    play(&work_dir, steps, &format!("--runtime {runtime}")).exits(3);
    assert_eq!(work_dir.records("end", "info")[0]["value"]["ending"], "finished");
    assert_eq!(work_dir.records("pause", "ok")[0]["value"]["note"], "2 processes stopped");
    assert_eq!(work_dir.log_lines("n2", "reached the host")[0], "reached the host: false");
    assert!(!work_dir.log_lines("n2", "wrote outside").is_empty() && !work_dir.path("mark").exists());
    let log = work_dir.saved("logs/n2.log");
    assert!(log.contains("drops the rest") && log.len() < 34 << 20 && !log.contains('\x1b'));
    assert!(!any_process_has("cmdline", &format!("daemon\0{port}\0")));
}

fn a_node_with_too_many_threads_ends_the_run_and_nobody_is_accused(runtime: &str) {
    let work_dir = with_vandal("'threads'");
    play(&work_dir, "{ sleep = '100s' }", &format!("--runtime {runtime}"))
        .exits(4)
        .prints("n2 had more than the limit of 4096 processes and threads");
    assert_eq!(work_dir.result()["verdict"], "inconclusive");
}

/// `DETHRONE_KILLS` sets how many runs.
fn a_kill_at_any_moment_leaves_nothing_but_a_history_that_can_be_checked(runtime: &str) {
    for seed in 0..std::env::var("DETHRONE_KILLS").map_or(2, |count| count.parse().unwrap()) {
        let work_dir = WorkDir::new();
        let mark = work_dir.path("mark").display().to_string();
        let mut run =
            work_dir.command(DETHRONE, &format!("run raft --duration 1s --runtime {runtime} --seed {seed}"));
        let mut run = run.env("MARK", &mark).spawn().unwrap();
        // The fraction is cubed, so that enough kills come during start-up.
        let share = ChaCha8Rng::seed_from_u64(seed).random::<f64>().powi(3);
        std::thread::sleep(Duration::from_secs(5).mul_f64(share));
        let supervisor = descendants(run.id()).first().copied().filter(|_| runtime == "docker");
        run.kill().and_then(|()| run.wait()).unwrap();
        // A node's programs lack the mark, but its agent does not end before they have.
        eventually("all is gone", || {
            !any_process_has("environ", &mark)
                && supervisor.is_none_or(|supervisor| resources_of(supervisor).is_empty())
        });
        for dir in fs::read_dir(work_dir.path("results/raft")).into_iter().flatten() {
            let history = dir.unwrap().path().join("history.jsonl");
            if history.exists() {
                let checked =
                    CommandOutput::from(work_dir.command(DETHRONE, "check").arg(history).output().unwrap());
                assert!(matches!(checked.code, Some(0 | 3)), "seed {seed}: {checked:?}");
            }
        }
    }
}

#[test]
fn a_node_that_fills_its_disk_gets_errors_and_the_run_goes_on() {
    need!("sandbox", "disks", "nsenter");
    let fill = "if [ $HOSTNAME = n2 ] && [ ! -e big ] && mkdir unshrunk; then
        while [ -e unshrunk ]; do sleep 0.05; done; head -c 2M /dev/zero >big; sync big .
        while sleep 0.1; do echo filled; done; fi";
    let work_dir =
        scripted(2, &format!("[ -e big ] && echo kept $(wc -c <big); {fill}; {N1_LEADS}"), LOG_PROBE);
    let steps = "{ await = 'log', matching = 'filled', within = '1m' }, { power-loss = 'n2' }, { restart = 'n2' }, { await = 'log', matching = 'kept', within = '1m' }";
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    let run = work_dir.command(DETHRONE, "run . --nemesis plan.toml --duration 0s").spawn().unwrap();
    let mark = |pid: &u32| PathBuf::from(format!("/proc/{pid}/root/run/node/unshrunk"));
    let agent = || descendants(run.id()).into_iter().find(|pid| mark(pid).exists());
    eventually("n2 waits", || agent().is_some());
    let agent = agent().unwrap();
    let shrink = format!("-t {agent} -U -m -p --preserve-credentials mount -o remount,size=1m /run/node");
    CommandOutput::from(work_dir.command("nsenter", &shrink).output().unwrap()).exits(0);
    fs::remove_dir(mark(&agent)).unwrap();

    CommandOutput::from(run.wait_with_output().unwrap()).exits(3);
    assert_eq!(work_dir.records("end", "info")[0]["value"]["ending"], "finished");
    assert!(work_dir.records("unmet", "info").is_empty());
    assert_eq!(work_dir.log_lines("n2", "No space left").len(), 1);
    assert_eq!(work_dir.log_lines("n2", "kept"), ["kept 1048576"]);
}

#[test]
fn dirs_that_are_about_to_use_up_the_memory_end_the_run_and_nobody_is_accused() {
    need!("sandbox", "unshare");
    let work_dir = WorkDir::new();
    // In a mount namespace of the test's own, the kernel's memory figures are replaced by those of a machine that is nearly full.
    let script = r#""$1" run raft --duration 1m &
        until grep -qs '"probe"' results/latest/history.jsonl; do kill -0 $! || exit 99; sleep 0.05; done
        sed -E 's/^(MemTotal|Shmem):.*/\1: 9000000000 kB/; s/^(MemAvailable|SwapFree):.*/\1: 1000 kB/' /proc/meminfo >full
        mount --bind full /proc/meminfo; wait $!"#;
    in_own_mounts(&work_dir, script).exits(4).prints("memory is running out");
    assert_eq!(work_dir.result()["verdict"], "inconclusive");
}

/// Runs a shell script that may mount things. Its argument is dethrone.
fn in_own_mounts(work_dir: &WorkDir, script: &str) -> CommandOutput {
    let mut command =
        work_dir.write("script.sh", script).command("unshare", "--user --map-root-user --mount sh script.sh");
    command.arg(DETHRONE).output().unwrap().into()
}

#[test]
fn a_full_results_disk_ends_the_run_and_what_was_written_can_be_checked() {
    need!("sandbox", "unshare");
    let work_dir = WorkDir::new();
    let script = r#"mkdir small && mount -t tmpfs -o size=256k tmpfs small || exit 99
        "$1" run raft --duration 1m --results small; code=$?
        cp -a small results && exit $code"#;
    in_own_mounts(&work_dir, script).exits(4).prints("No space left").prints("--results");
    assert!(!work_dir.records("probe", "ok").is_empty());
    work_dir.dethrone("check results/latest").exits(3).prints("cut short");
}
