//! Bad input is refused before anything starts, and a cluster that does not start says why.

use crate::harness::{BEACON_PROBE, PROJECT, WorkDir};
use crate::machine::need;

/// A workload of two nodes that run `command`, and get a short time to become ready.
fn workload(command: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    let text = format!(
        "nodes = 2\nfailover = '1s'\nready.within = '3s'\nprocess.main.command = {command}\n{BEACON_PROBE}"
    );
    work_dir.write("w.toml", &text);
    work_dir
}

#[test]
fn a_name_that_is_both_built_in_and_local_is_refused() {
    let work_dir = WorkDir::new();
    work_dir.dethrone("init raft").exits(0);
    work_dir.write("lease", "nodes = 3\nfailover = ").write("crash-leader", "[[step]]\npause = 'leadr'");
    for (arguments, name) in [
        ("run raft", "raft"),
        ("try lease", "lease"),
        ("hunt paxos --nemesis crash-leader", "crash-leader"),
        ("measure paxos --sweep workload=bully,raft", "raft"),
    ] {
        let output = work_dir.dethrone(arguments).exits(2);
        output.prints("is ambiguous").prints(&format!("`./{name}`")).prints(&format!("`builtin:{name}`"));
    }
    work_dir.dethrone("run ./raft --variant none").exits(2).prints("raft/workload.toml has no variant");
    work_dir.dethrone("run builtin:raft --variant none").exits(2).prints("raft (built in) has no variant");
    work_dir.dethrone("run builtin:raft --nemesis ./crash-leader").exits(2).prints("leadr");
    work_dir.dethrone("run builtin:rafts").exits(2).prints("did you mean `raft`?");
}

#[test]
fn a_stray_file_makes_no_name_ambiguous_and_a_replay_names_the_built_in_workload() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    work_dir.write("mixed", "nuts and raisins").write("raft", "#!/bin/sh\necho a program");
    work_dir
        .dethrone("run raft --nodes 3 --expect elects-within --promise elects-within=false")
        .exits(2)
        .prints("needs a bound");
    work_dir.dethrone("run raft --nodes 3 --nemesis builtin:crash-leader --duration 0s").exits(0);
    work_dir.write("raft", "nodes = 3");
    work_dir.dethrone("replay results/latest").exits(0);
    assert_eq!(work_dir.history()[0]["run"]["command"][1], "builtin:raft");
}

#[test]
fn an_error_gives_exit_code_2_before_anything_starts() {
    let work_dir = workload("['sleep', '{{ node.idx }}']");
    work_dir.write("plan.toml", "[[step]]\npause = 'leadr'");
    for (arguments, message) in [
        ("run w.toml", "w.toml:4:"),
        ("run rafts", "did you mean `raft`?"),
        ("run missing.toml", "cannot read the workload missing.toml"),
        ("run raft --variant forgets-terms", "did you mean `forgets-term`?"),
        ("run raft --set timeout_min=1", "did you mean `timeout_min_ms`?"),
        ("run raft --set timeout_min_ms=301", "the timeout range from 301 to 300 ms is empty"),
        ("run paxos --nodes 3 --set q1=4", "a quorum cannot be larger than the cluster"),
        ("run lease --set flaw=fenceless", "there is no flaw `fenceless`"),
        ("run paxos --set q1=2", "these quorums need not meet"),
        ("run shared-log --set backoff_ms=300", "back off for longer than a lease"),
        ("run bully --set detector=ph", "`detector` is timeout or phi"),
        ("run candidate-ordinary --set candidates=5", "an ordinary node to elect it"),
        ("run raft --nodes 0", "from 1 to 200"),
        ("run raft --nodes 2 --nemesis split", "add --nodes 3"),
        ("run raft --nemesis isolate", "isolate-leader, "),
        ("run raft --nemesis plan.toml", "plan.toml:2:"),
        ("run raft --speed 0", "from 1 to 100"),
        ("run raft --speed -2", "from 1 to 100"),
        ("run raft --duration 5", "no unit"),
        ("run raft --promise no-lost-write", "did you mean `no-lost-writes`?"),
    ] {
        work_dir.dethrone(arguments).exits(2).prints(message);
    }
    assert!(!work_dir.path("results").exists());
}

#[test]
fn files_from_windows_mean_the_same() {
    let text = "\u{feff}nodes = 2\r\nfailover = 'soon'\r\n[process.main]\r\ncommand = ['x']\r\n".to_owned()
        + BEACON_PROBE;
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let work_dir = WorkDir::new();
        std::fs::write(work_dir.path("w.toml"), bytes).unwrap();
        work_dir.dethrone("run w.toml").exits(2).prints("w.toml:2:12").prints("`soon` is not a duration");
    }
}

#[test]
fn a_corpus_may_have_a_byte_order_mark() {
    let (work_dir, path) = (WorkDir::new(), format!("{PROJECT}/tests/formats/corpus-1.json"));
    work_dir.write("corpus.json", &format!("\u{feff}{}", std::fs::read_to_string(path).unwrap()));
    work_dir.dethrone("hunt raft --corpus corpus.json").exits(2).prints("it is the corpus of viewstamped");
}

#[test]
fn an_endless_file_is_refused_with_its_limit() {
    let work_dir = WorkDir::new();
    std::fs::create_dir(work_dir.path("hunt")).unwrap();
    std::os::unix::fs::symlink("/dev/zero", work_dir.path("hunt/hunt.json")).unwrap();
    for (arguments, limit) in [("hunt raft --known /dev/zero", "1 MiB"), ("report hunt", "64 MiB")] {
        work_dir.dethrone(arguments).exits(2).prints(&format!("larger than the limit of {limit}"));
    }
}

#[test]
fn a_missing_program_is_named() {
    need!("sandbox");
    workload("['no-such-program']")
        .dethrone("run w.toml")
        .exits(4)
        .prints("cannot start `no-such-program`")
        .prints("install it");
}

#[test]
fn a_program_that_dies_at_start_shows_its_last_lines_as_text() {
    need!("sandbox");
    let work_dir = workload(r#"['sh', '-c', 'printf "bad \033[2Jflag"; exit 7']"#);
    let output =
        work_dir.dethrone("run w.toml").exits(4).prints("exited with code 7").prints(r"| bad \u{1b}[2Jflag");
    assert!(!output.stderr.contains('\u{1b}'));
    assert_eq!(work_dir.result()["verdict"], "inconclusive");
}

#[test]
fn a_program_that_never_answers_shows_why_and_its_last_lines() {
    need!("sandbox");
    let output = workload("['sh', '-c', 'echo thinking; sleep 60']").dethrone("run w.toml").exits(4);
    output.prints("n1 did not answer a probe").prints("Connection refused").prints("| thinking");
}

#[test]
fn a_probe_that_cannot_read_the_reply_shows_the_reply() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("epoch = 'json.term'\n[ready]\nwithin = '3s'");
    work_dir
        .dethrone("run beacon.toml")
        .exits(4)
        .prints("`json.term` is undefined")
        .prints("the reply was 200 true");
}

#[test]
fn no_probe_is_recorded_until_every_node_is_ready() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("[ready]\nok = 'json'\nwithin = '3s'");
    work_dir.dethrone("run beacon.toml").exits(4).prints("n2 did not pass [ready]").prints("200 false");
    assert!(work_dir.records("probe", "invoke").is_empty());
}

#[test]
fn a_results_dir_that_cannot_be_made_is_named() {
    let work_dir = workload("['true']");
    work_dir
        .dethrone("run raft --results w.toml/results")
        .exits(4)
        .prints("cannot write to w.toml/results")
        .prints("--results");
}

/// The built-in Raft with one piece of its file replaced, and a short time to become ready.
fn edited_raft(from: &str, to: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    work_dir.write(
        "w.toml",
        &format!("ready.within = '4s'\n{}", include_str!("../../workloads/raft.toml").replace(from, to)),
    );
    work_dir
}

#[test]
fn a_write_that_never_works_is_no_accusation() {
    need!("sandbox");
    let output =
        edited_raft("/items\", body", "/item\", body").dethrone("run w.toml --promise elects-within=1s");
    output.exits(4).prints("no write was acknowledged").prints("404");
}

#[test]
fn a_probe_that_never_says_yes_shows_a_reply() {
    need!("sandbox");
    let output = edited_raft("'leader'", "'Leader'").dethrone("run w.toml --promise elects-within=1s");
    output.exits(3).prints("no node ever claimed to lead").prints("n1 replies 200");
}

#[test]
fn a_promise_that_cannot_pass_is_pointed_out_at_the_start() {
    let output = workload("['false']").dethrone("run w.toml --promise no-lost-writes");
    output.prints("warning: no-lost-writes cannot pass, since the workload has no [write]");
}
