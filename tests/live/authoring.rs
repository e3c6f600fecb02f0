//! Tests of `init` and `try`, the commands that help to write a workload.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use crate::conformance::on_every_runtime;
use crate::harness::{CommandOutput, DETHRONE, WorkDir};
use crate::machine::need;
use crate::transports::{LOG_PROBE, N1_LEADS, play, scripted, with_shell};

on_every_runtime!(a_shell_opens_in_a_node_of_the_running_cluster);

/// A directory with the files that `init` writes, in which the text `from` is replaced by `to`.
fn edited(from: &str, to: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    work_dir.dethrone("init").exits(0);
    let text = fs::read_to_string(work_dir.path("workload.toml")).unwrap();
    assert!(text.contains(from), "{from}");
    work_dir.write("workload.toml", &text.replacen(from, to, 1));
    work_dir
}

#[test]
fn what_init_writes_works_as_it_is_and_is_never_overwritten() {
    need!("sandbox");
    let work_dir = edited("My election service", "Mine");
    work_dir
        .dethrone("try workload.toml")
        .exits(0)
        .prints(r#"reply   200 {"role":"leader""#)
        .prints("read    leads = true, epoch = ");
    work_dir.dethrone("report results").exits(2).prints("use `dethrone run` first");
    work_dir.dethrone("run workload.toml --duration 0s").exits(0);
    work_dir.dethrone("report results").exits(0).prints("reports of 1 run,");
    work_dir.dethrone("init").exits(2).prints("is there already");
    assert!(fs::read_to_string(work_dir.path("workload.toml")).unwrap().contains("Mine"));
    assert_eq!(
        fs::read_to_string(work_dir.path("workload.schema.json")).unwrap(),
        work_dir.dethrone("init --schema").stdout
    );
}

#[test]
fn try_shows_replies_that_no_rule_matches_or_can_read() {
    need!("sandbox");
    let output = edited("status == 409", "status == 410").dethrone("try .").exits(0);
    output.prints("reply   409 {").prints("no rule matched").prints(" matched no rule");
    let output = edited("status == 409", "json.eror == 'x'").dethrone("try .").exits(3);
    output.prints("did you mean `error`?").prints("Not ready for faults");
    edited("\"json.items\"", "\"json.items[1:]\"")
        .dethrone("try .")
        .exits(1)
        .prints("first suspect the file");
}

fn a_shell_opens_in_a_node_of_the_running_cluster(runtime: &str) {
    let Some(flags) = with_shell(runtime) else { return };
    let work_dir =
        scripted(2, &format!("echo mine > state; {N1_LEADS}"), &format!("env.COLOUR = 'red'{LOG_PROBE}"));
    let mut trial = work_dir
        .command(DETHRONE, &format!("try . {flags} --shell n2"))
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    let typed = "echo \"in $(cat /proc/sys/kernel/hostname) $COLOUR $(cat state) $(cat /proc/[0-9]*/comm 2>&1 | grep -cx sh)\"\n";
    trial.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
    let output = CommandOutput::from(trial.wait_with_output().unwrap()).exits(0).prints("in n2 red mine ");
    assert!(!output.stdout.contains("mine 0"), "the node's program still runs: {}", output.stdout);
    work_dir.dethrone("try . --shell n3").exits(2).prints("there is no node `n3`");
}

#[test]
fn a_file_a_dir_or_a_link_of_the_users_called_latest_is_left_alone() {
    need!("sandbox");
    let work_dir = scripted(1, N1_LEADS, LOG_PROBE);
    let latest = work_dir.path("results/latest");
    let mut runs = (0..2).map(|_| (work_dir.dethrone("try .").exits(0), fs::read_link(&latest).unwrap()).1);
    assert_ne!(runs.next(), runs.next(), "our own link moves on");
    let tries = || work_dir.dethrone("try .").exits(0).prints("results/latest was not made by dethrone");

    fs::remove_file(&latest).and_then(|()| fs::write(&latest, "mine")).unwrap();
    tries();
    assert_eq!(fs::read_to_string(&latest).unwrap(), "mine");
    fs::remove_file(&latest).and_then(|()| std::os::unix::fs::symlink("releases/v2", &latest)).unwrap();
    tries();
    assert_eq!(fs::read_link(&latest).unwrap(), std::path::Path::new("releases/v2"));
    fs::remove_file(&latest).and_then(|()| fs::create_dir(&latest)).unwrap();
    tries();
    assert!(latest.symlink_metadata().unwrap().is_dir());
}

#[test]
fn shrink_writes_through_no_link_and_over_no_file() {
    need!("sandbox");
    let script = format!("trap 'echo won 1; echo lost 1' CONT; {N1_LEADS}");
    let work_dir = scripted(2, &script, &format!("{LOG_PROBE}[promises]\none-leader-per-epoch = true"));
    play(&work_dir, "{ pause = 'n2' }, { resume = 'n2' }, { sleep = '300ms' }", "").exits(1);
    std::os::unix::fs::symlink(work_dir.path("elsewhere"), work_dir.path("results/latest/shrunk.toml"))
        .unwrap();
    work_dir.write("results/latest/shrunk-2.toml", "mine");
    let shrink = "shrink results/latest --tries 1 --jobs 1 --budget 6s";
    work_dir.dethrone(shrink).exits(0).prints("shrunk-3.toml");
    assert!(!work_dir.path("elsewhere").exists() && work_dir.saved("shrunk-2.toml") == "mine");
    // Without its extension, the name would mean a built-in plan.
    work_dir.dethrone(&format!("{shrink} --output ring")).exits(0).prints("--nemesis ./ring");
    work_dir.dethrone(&format!("{shrink} --output ring")).exits(2).prints("name a new file");
}
