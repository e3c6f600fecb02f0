//! `measure`: its figures on a program whose failover is known, its sweeps, and its files.

use std::os::unix::process::CommandExt;

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::browser::Tab;
use crate::harness::{CommandOutput, DETHRONE, WorkDir, eventually, fixture};
use crate::machine::need;

fn with_heir() -> WorkDir {
    let work_dir = WorkDir::new();
    std::fs::copy(fixture("heir"), work_dir.path("heir")).unwrap();
    let workload = r#"
        nodes = 2
        quorum = 1
        failover = "400ms"
        params = { tag = "" }
        process.main.command = ["{{ workload.dir }}/heir", "{{ node.index }}", "{{ peers[0].ip }}"]
        probe = { http.url = "http://{{ node.ip }}:8000/", leads = "json[0]", epoch = "json[1]" }
        write = { http.url = "http://{{ node.ip }}:8000/{{ value }}", ok = "json[2]", fail = "not json[2]", every = "1s" }
        variant.boastful.promises.one-leader-at-a-time = true
    "#;
    work_dir.write("heir.toml", workload);
    work_dir
}

fn rows(work_dir: &WorkDir) -> Vec<Value> {
    let account = serde_json::from_str::<Value>(&work_dir.saved("measure.json")).unwrap_or_default();
    account["rows"].as_array().cloned().unwrap_or_default()
}

fn median(row: &Value, figure: &str) -> f64 {
    row["figures"][figure]["median"]["value"].as_f64().unwrap()
}

#[test]
fn a_failover_that_is_known_by_construction_is_measured_under_each_fault() {
    need!("sandbox");
    let work_dir = with_heir();
    let output =
        work_dir.dethrone("measure heir.toml --trials 5 --sweep fault=crash,pause,isolate --jobs 3").exits(0);
    output.prints("Time to a new leader").prints("probe's resolution");
    assert_eq!(rows(&work_dir).len(), 3);
    for row in rows(&work_dir) {
        let [leader, write] = ["leader_ns", "write_ns"].map(|figure| median(&row, figure) / 1e6);
        assert!((260.0..400.0).contains(&leader) && (420.0..650.0).contains(&write), "{row:#}");
        // An isolated leader goes on sending a heartbeat every 5 ms, and lost packets count.
        let heartbeats = if row["swept"]["fault"] == "isolate" { leader / 5.0 } else { 0.0 };
        assert!((200.0..260.0 + heartbeats).contains(&median(&row, "packets")), "{row:#}");
        assert!(median(&row, "peak_packets_per_second") > 2000.0, "{row:#}");
        assert_eq!((median(&row, "epochs_burnt"), &row["trials"]), (1.0, &json!(5)), "{row:#}");
    }
    assert_eq!(["rows.csv", "trials.csv"].map(|file| work_dir.saved(file).lines().count()), [4, 16]);
}

#[test]
fn trials_over_the_limit_are_counted_and_swept_text_stays_text() {
    need!("sandbox", "chromium");
    let work_dir = with_heir();
    let output =
        work_dir.dethrone("measure heir.toml --trials 2 --limit 100ms --sweep tag==1+1,<b>&</b> --jobs 2");
    output.exits(0).prints(">100");
    for row in rows(&work_dir) {
        let leader = &row["figures"]["leader_ns"];
        assert_eq!((&leader["over_limit"], &leader["median"]["at_least"]), (&json!(2), &json!(true)));
        assert_eq!(row["figures"]["packets"]["median"]["at_least"], true);
    }
    assert!(work_dir.saved("rows.csv").contains("\n'=1+1,2,"));
    assert!(work_dir.saved("leader.svg").contains("&lt;b&gt;&amp;"));
    let mut tab = Tab::open(&work_dir.path("results/latest/report.html"));
    assert!(tab.text("table").contains("<b>&</b>"));
    assert_eq!(tab.evaluate("[...document.images].filter(plot => plot.naturalWidth > 0).length"), 5);
    tab.assert_no_errors_or_requests();
}

#[test]
fn needless_elections_come_with_loss_and_not_without() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let flags =
        "--set timeout_min_ms=400 --set timeout_max_ms=500 --variant paper --set laggards=0 --nodes 3 --idle";
    work_dir
        .dethrone(&format!(
            "measure raft {flags} --fault none --sweep loss=0,0.5 --trials 1 --limit 8s --jobs 2"
        ))
        .exits(0);
    let counts = Vec::from_iter(
        rows(&work_dir).iter().map(|row| row["figures"]["needless_elections"].as_u64().unwrap()),
    );
    assert!(counts[0] == 0 && counts[1] > 0, "{counts:?}");
    assert_eq!(rows(&work_dir)[0]["figures"]["leaderless_share"], 0.0);
}

#[test]
fn link_delay_and_sync_time_lengthen_a_write() {
    need!("sandbox", "disks");
    let work_dir = WorkDir::new();
    let flags = "--set timeout_min_ms=600 --set timeout_max_ms=1200 --variant paper --set laggards=1 --nodes 3 --idle";
    work_dir
        .dethrone(&format!(
            "measure raft {flags} --sweep delay:sync=80ms:0,0:80ms --trials 1 --limit 30s --jobs 2"
        ))
        .exits(0);
    for row in rows(&work_dir) {
        assert!(median(&row, "write_ns") - median(&row, "leader_ns") > 80e6, "{row:#}");
    }
}

#[test]
fn a_broken_promise_is_reported_with_its_run() {
    need!("sandbox");
    let work_dir = with_heir();
    let output =
        work_dir.dethrone("measure heir.toml --variant boastful --fault isolate --trials 1").exits(1);
    output.prints("VIOLATED: one-leader-at-a-time");
    work_dir.dethrone("report results --exit-code").exits(1);
}

#[test]
fn a_cluster_that_never_settles_or_never_starts_is_no_measurement() {
    need!("sandbox");
    let work_dir = with_heir();
    // No heartbeat arrives within a cluster's life, so both nodes lead. Any share of loss would let one through.
    let output = work_dir.dethrone("measure heir.toml --delay 10m --limit 1ms --trials 75 --jobs 3").exits(3);
    output.prints("only 0 of 75 trials").prints("to last a moment");
    work_dir.write("heir", "#!/bin/sh\necho no licence; exit 1");
    work_dir.dethrone("measure heir.toml").exits(4).prints("no licence");
}

#[test]
fn an_interruption_keeps_the_finished_rows() {
    need!("sandbox");
    let work_dir = with_heir();
    let mut command =
        work_dir.command(DETHRONE, "measure heir.toml --trials 1 --limit 1h --sweep fault=crash,none,pause");
    let measuring = command.process_group(0).spawn().unwrap();
    eventually("a row is finished", || !rows(&work_dir).is_empty());
    killpg(Pid::from_raw(measuring.id() as i32), Signal::SIGINT).unwrap();
    CommandOutput::from(measuring.wait_with_output().unwrap())
        .exits(130)
        .prints("Time to a new leader")
        .prints("2 of 3 rows");
    assert_eq!((rows(&work_dir).len(), &rows(&work_dir)[0]["trials"]), (1, &json!(1)));
}

#[test]
fn a_bad_sweep_is_refused_before_the_start() {
    let work_dir = WorkDir::new();
    for (flags, words) in [
        ("--sweep timeout_mn_ms=1,2", "did you mean `timeout_min_ms`"),
        ("--sweep dealy=1ms", "did you mean `delay`"),
        ("--sweep timeout_min_ms=100,400", "in the row timeout_min_ms=400"),
        ("--sweep timeout_min_ms:timeout_max_ms=1:2,3", "`3` does not give a value to each"),
        ("--sweep delay=1,5ms", "`1` has no unit"),
        ("--sweep loss=0,5", "`5` is no share"),
        ("--sweep nodes=3,", "does not give a value"),
        ("--sweep nodes=3,3", "listed twice"),
        ("--sweep nodes=3 --sweep nodes=5", "swept twice"),
        ("--sweep pre_vote=true --sweep params.pre_vote=false", "swept twice"),
        ("--sweep nodes=3,1", "has no successor"),
        ("--sweep fault=crash,nuke", "`nuke` is none of"),
        ("--limit 0s", "at least 1ms"),
    ] {
        work_dir.dethrone(&format!("measure raft {flags}")).exits(2).prints(words);
    }
    assert!(!work_dir.path("results").exists());
}
