//! `init` and `try`, with which a workload is written.

use std::fs;
use std::io::Write;
use std::process::Stdio;

use crate::conformance::on_every_runtime;
use crate::harness::{DETHRONE, Desk, Ran};
use crate::machine::need;
use crate::transports::{LOG_PROBE, N1_LEADS, play, scripted, with_shell};

on_every_runtime!(a_shell_opens_in_a_node_of_the_running_cluster);

/// A desk with what `init` writes, one piece of it replaced.
fn edited(from: &str, to: &str) -> Desk {
    let desk = Desk::new();
    desk.dethrone("init").exits(0);
    let text = fs::read_to_string(desk.path("workload.toml")).unwrap();
    assert!(text.contains(from), "{from}");
    desk.write("workload.toml", &text.replacen(from, to, 1));
    desk
}

#[test]
fn what_init_writes_works_as_it_is_and_is_never_overwritten() {
    need!("sandbox");
    let desk = edited("My election service", "Mine");
    desk.dethrone("try workload.toml")
        .exits(0)
        .says(r#"reply   200 {"role":"leader""#)
        .says("read    leads = true, epoch = ");
    desk.dethrone("report results").exits(2).says("use `dethrone run` first");
    desk.dethrone("run workload.toml --duration 0s").exits(0);
    desk.dethrone("report results").exits(0).says("reports of 1 run,");
    desk.dethrone("init").exits(2).says("is there already");
    assert!(fs::read_to_string(desk.path("workload.toml")).unwrap().contains("Mine"));
    assert_eq!(
        fs::read_to_string(desk.path("workload.schema.json")).unwrap(),
        desk.dethrone("init --schema").stdout
    );
}

#[test]
fn try_shows_replies_that_no_rule_matches_or_can_read() {
    need!("sandbox");
    let ran = edited("status == 409", "status == 410").dethrone("try .").exits(0);
    ran.says("reply   409 {").says("no rule matched").says(" matched no rule");
    let ran = edited("status == 409", "json.eror == 'x'").dethrone("try .").exits(3);
    ran.says("did you mean `error`?").says("Not ready for faults");
    edited("\"json.items\"", "\"json.items[1:]\"").dethrone("try .").exits(1).says("first suspect the file");
}

fn a_shell_opens_in_a_node_of_the_running_cluster(runtime: &str) {
    let Some(flags) = with_shell(runtime) else { return };
    let desk =
        scripted(2, &format!("echo mine > state; {N1_LEADS}"), &format!("env.COLOUR = 'red'{LOG_PROBE}"));
    let mut trial =
        desk.command(DETHRONE, &format!("try . {flags} --shell n2")).stdin(Stdio::piped()).spawn().unwrap();
    let typed = "echo \"in $(cat /proc/sys/kernel/hostname) $COLOUR $(cat state) $(cat /proc/[0-9]*/comm 2>&1 | grep -cx sh)\"\n";
    trial.stdin.take().unwrap().write_all(typed.as_bytes()).unwrap();
    let ran = Ran::from(trial.wait_with_output().unwrap()).exits(0).says("in n2 red mine ");
    assert!(!ran.stdout.contains("mine 0"), "the node's program still runs: {}", ran.stdout);
    desk.dethrone("try . --shell n3").exits(2).says("there is no node `n3`");
}

#[test]
fn a_file_a_dir_or_a_link_of_the_users_called_latest_is_left_alone() {
    need!("sandbox");
    let desk = scripted(1, N1_LEADS, LOG_PROBE);
    let latest = desk.path("results/latest");
    let mut runs = (0..2).map(|_| (desk.dethrone("try .").exits(0), fs::read_link(&latest).unwrap()).1);
    assert_ne!(runs.next(), runs.next(), "our own link moves on");
    let tries = || desk.dethrone("try .").exits(0).says("results/latest was not made by dethrone");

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
    let desk = scripted(2, &script, &format!("{LOG_PROBE}[promises]\none-leader-per-epoch = true"));
    play(&desk, "{ pause = 'n2' }, { resume = 'n2' }, { sleep = '300ms' }", "").exits(1);
    std::os::unix::fs::symlink(desk.path("elsewhere"), desk.path("results/latest/shrunk.toml")).unwrap();
    desk.write("results/latest/shrunk-2.toml", "mine");
    let shrink = "shrink results/latest --tries 1 --jobs 1 --budget 6s";
    desk.dethrone(shrink).exits(0).says("shrunk-3.toml");
    assert!(!desk.path("elsewhere").exists() && desk.saved("shrunk-2.toml") == "mine");
    // The bare name would be that of a built-in plan.
    desk.dethrone(&format!("{shrink} --output ring")).exits(0).says("--nemesis ./ring");
    desk.dethrone(&format!("{shrink} --output ring")).exits(2).says("name a new file");
}
