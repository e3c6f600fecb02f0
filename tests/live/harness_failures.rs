//! The harness's own failures never count against the system.

use std::os::unix::process::CommandExt;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::harness::{CommandOutput, DETHRONE, WorkDir};
use crate::machine::need;
use crate::transports::{LOG_PROBE, N1_LEADS, scripted};

/// Runs dethrone with a soft limit on open files, and perhaps a hard one.
fn with_open_files(work_dir: &WorkDir, arguments: &str, soft: u64, hard: Option<u64>) -> CommandOutput {
    let hard = hard.unwrap_or(getrlimit(Resource::RLIMIT_NOFILE).unwrap().1);
    let mut command = work_dir.command(DETHRONE, arguments);
    // SAFETY: the child makes one system call before it becomes the program.
    unsafe { command.pre_exec(move || Ok(setrlimit(Resource::RLIMIT_NOFILE, soft, hard)?)) };
    command.output().unwrap().into()
}

#[track_caller]
fn ends_for_lack_of_files(work_dir: &WorkDir, output: CommandOutput) {
    output.exits(4).prints("ran out of open files").prints("ulimit -Hn");
    let history = work_dir.history();
    let unsent =
        history.iter().filter(|line| line["error"].as_str().is_some_and(|why| why.contains("open files")));
    assert!(unsent.into_iter().all(|line| line["unreadable"] == true));
}

#[test]
fn a_low_limit_on_open_files_is_raised_or_else_named() {
    need!("sandbox");
    let (work_dir, run) = (WorkDir::new(), "run raft --nodes 3 --nemesis crash-leader --duration 0s");
    with_open_files(&work_dir, run, 40, None).exits(0);
    ends_for_lack_of_files(&work_dir, with_open_files(&work_dir, run, 40, Some(40)));
    ends_for_lack_of_files(&work_dir, with_open_files(&work_dir, "run raft --nodes 25", 24, Some(24)));
}

#[test]
fn every_transport_ends_the_run_when_it_can_open_no_connection() {
    need!("sandbox", "python3");
    // The kernel completes the connections, and nobody answers them. So the writers keep opening more.
    let deaf = "import socket, time; s = socket.create_server((\"\", 8000), backlog=999); time.sleep(600)";
    for request in [
        "http.url = 'http://n1:8000/{{ group }}/{{ value }}'",
        "tcp = { port = 8000, send = '{{ group }} {{ value }}' }",
        "redis = { port = 8000, commands = ['SADD {{ group }} {{ value }}'] }",
        "postgres = { port = 8000, query = '{{ group }} {{ value }}' }",
        "zookeeper = { port = 8000, create = '/{{ group }}/{{ value }}' }",
    ] {
        let probe = "[probe]\nlog.matching = 'won|{{ group }}{9}'\nleads = \"'won' in text\"";
        let more = format!("groups = ['a', 'b', 'c', 'd']\n{probe}\n[write]\n{request}\nok = 'true'");
        let work_dir = scripted(1, &format!("echo won; exec python3 -c '{deaf}' "), &more);
        ends_for_lack_of_files(&work_dir, with_open_files(&work_dir, "try .", 40, Some(40)));
    }
}

#[test]
fn a_witness_that_can_accept_no_connection_ends_the_run() {
    need!("sandbox", "python3");
    let hoarder = "import socket, time; s = [socket.create_connection((\"10.77.0.254\", 7700)) for _ in range(34)]; time.sleep(600)";
    let script = format!("echo won 1; exec python3 -c '{hoarder}' ");
    let work_dir = scripted(1, &script, &format!("witness.fences = true{LOG_PROBE}"));
    ends_for_lack_of_files(
        &work_dir,
        with_open_files(&work_dir, "try .", 40, Some(40)).prints("the witness"),
    );
}

#[test]
fn a_driver_that_runs_short_ends_the_run() {
    need!("sandbox");
    let write =
        "driver.command = ['sh', '{{ workload.dir }}/driver.sh']\nwrite = { driver = {}, ok = 'true' }";
    for (error, lack) in [
        ("[Errno 23] Too many open files in system", "fs.file-max"),
        ("dial tcp: cannot assign requested address", "local ports"),
        ("connect ENOBUFS", "kernel buffers"),
        ("Cannot allocate memory", "out of memory"),
        ("fork: Resource temporarily unavailable", "processes and threads"),
    ] {
        let work_dir = scripted(1, N1_LEADS, &format!("{write}{LOG_PROBE}"));
        let answer = format!(r#"{{"id":\1,"error":"{error}","sent":false}}"#);
        work_dir.write("driver.sh", &format!(r#"sed -un 's/.*"id":\([0-9]*\).*/{answer}/p'"#));
        work_dir.dethrone("try .").exits(4).prints(lack);
    }
}
