//! How nodes come up, whom they run as, the exits that are by design, and groups.

use serde_json::{Value, json};

use crate::conformance::on_every_runtime;
use crate::harness::{CommandOutput, DETHRONE, NOBODY, WorkDir};
use crate::machine::need;
use crate::transports::{LOG_PROBE, N1_LEADS, play, scripted, with_shell};

on_every_runtime!(programs_run_as_the_user_and_own_their_files);

const TRY_SUCCEEDED: &str = "The file fits the system";

fn nodes_of(records: Vec<Value>) -> Value {
    records.iter().map(|record| record["value"]["nodes"].clone()).collect()
}

const AS_NOBODY: &str = "user = 'nobody'\nfiles = { 'conf/a' = '' }\nprepare = [['touch', 'conf/b']]";
const PRINT_USER: &str = "id -un; stat -c %U . conf/a conf/b; echo won 1; exec sleep 600";

fn programs_run_as_the_user_and_own_their_files(runtime: &str) {
    let Some(flags) = with_shell(runtime) else { return };
    let work_dir = scripted(1, PRINT_USER, &format!("{AS_NOBODY}{LOG_PROBE}"));
    work_dir.dethrone(&format!("try . {flags}")).exits(0);
    assert_eq!(work_dir.log_lines("n1", "")[..4], ["nobody"; 4]);
    let work_dir = scripted(1, PRINT_USER, &format!("user = 'ghost'{LOG_PROBE}"));
    work_dir
        .dethrone(&format!("try . {flags}"))
        .exits(4)
        .prints("the user `ghost` is not in the node's /etc/passwd");
}

#[test]
fn a_user_takes_no_privilege_and_goes_with_clocks_and_disks() {
    need!("sandbox", "clocks", "disks");
    let work_dir = scripted(1, PRINT_USER, &format!("{AS_NOBODY}{LOG_PROBE}"));
    work_dir.write("plan.toml", "step = [{ step-clock = 'n1', by = '1s' }, { power-loss = 'n1' }]");
    CommandOutput::from(
        work_dir.unprivileged("run . --nemesis plan.toml --duration 0s", NOBODY).output().unwrap(),
    )
    .exits(3);
    assert_eq!(work_dir.log_lines("n1", "nobody").len(), 8, "what was prepared survives the loss of power");
}

#[test]
fn a_pool_starts_once_the_one_before_it_is_set_up_and_ready() {
    need!("sandbox");
    let store = r#"
after = ["store"]
[pool.store]
nodes = 2
process.main.command = ["sh", "-c", "until [ -e set-up ] || [ $HOSTNAME = store1 ]; do sleep 0.05; done; sleep 0.3; echo up $(cat tries); exec sleep 600"]
setup = [{ exec = ["sh", "-c", "echo . >> tries; [ $HOSTNAME = store2 ] && [ $(wc -l < tries) = 3 ] && touch set-up"] }]
ready.log.matching = "^up"
"#;
    let work_dir = scripted(1, N1_LEADS, &format!("{store}{LOG_PROBE}"));
    work_dir.dethrone("try .").exits(0).prints("setup    1 ok, 5 matched no rule").prints(TRY_SUCCEEDED);
    assert_eq!(work_dir.log_lines("store2", "up"), ["up . . ."]);
    let first = |node| {
        work_dir.saved(&format!("logs/{node}.log")).split_whitespace().next().unwrap().parse::<f64>().unwrap()
    };
    assert!(first("store2") < first("n1"));
}

#[test]
fn what_holds_up_the_start_is_named() {
    need!("sandbox");
    for (more, words) in [
        (
            "prepare = [['sh', '-c', 'echo no key >&2; exit 3']]",
            "n1 was not prepared: `sh` exited with code 3: no key",
        ),
        ("ready.within = '2s'\nsetup = [{ exec = ['false'] }]", "n1 did not take its [[setup]] within 2"),
    ] {
        scripted(1, N1_LEADS, &format!("{more}{LOG_PROBE}")).dethrone("run .").exits(4).prints(words);
    }
}

#[test]
fn an_exit_by_design_is_followed_by_a_restart_and_any_other_is_a_note() {
    need!("sandbox");
    let script = "echo . >> lives; echo won 1; echo life $(wc -l < lives); [ $(wc -l < lives) = 1 ] && exit 7; trap 'exit 8' CONT; while sleep 0.05; do :; done";
    let work_dir = scripted(1, script, &format!("process.main.exits = [7]{LOG_PROBE}"));
    play(&work_dir, "{ pause = 'n1' }, { resume = 'n1' }, { sleep = '1s' }", "")
        .exits(3)
        .prints("n1 exits by design");
    assert_eq!(work_dir.log_lines("n1", "life"), ["life 1", "life 2", "life 3"]);
    assert_eq!(work_dir.records("respawn", "info").len(), 1);
    let notes = work_dir.result()["notes"].as_array().unwrap().clone();
    let exits = Vec::from_iter(notes.iter().filter(|note| note["kind"] == "exit"));
    assert!(exits.len() == 1 && exits[0]["text"].as_str().unwrap().contains("code 8"), "{notes:?}");
}

#[test]
fn each_group_gets_the_opening_round_unless_that_names_one() {
    need!("sandbox");
    let probe = "groups = ['a', 'b']\n[probe]\nlog.matching = 'leads {{ group }}'\nleads = \"text != ''\"";
    let work_dir =
        scripted(3, "echo {{ ['', 'leads b', '', 'leads a'][node.index] }}; exec sleep 600", probe);
    play(&work_dir, "{ pause = 'leader' }", "").exits(3).prints("n3 leads group a");
    assert_eq!(nodes_of(work_dir.records("pause", "ok")), json!([["n3"], ["n1"]]));
    play(&work_dir, "{ pause = 'leader:b' }, { pause = 'leader:a' }", "").exits(3);
    assert_eq!(nodes_of(work_dir.records("pause", "ok")), json!([["n1"], ["n3"]]));
    play(&work_dir, "{ pause = 'leader:c' }", "").exits(2).prints("plan.toml:1:");
}

#[test]
fn a_missing_program_is_named_with_its_package() {
    let work_dir = WorkDir::new();
    let without_programs = |arguments| {
        CommandOutput::from(work_dir.command(DETHRONE, arguments).env("PATH", "/nowhere").output().unwrap())
    };
    without_programs("run etcd").exits(4).prints("etcd, from Debian's etcd-server");
    assert!(!work_dir.path("results").exists());
    let listing = without_programs("list").exits(0).stdout;
    let after = |name: &str| {
        listing.lines().skip_while(|line| !line.starts_with(&format!("  {name} "))).nth(1).unwrap()
    };
    assert!(after("etcd").contains("cannot run here") && after("etcd").contains("etcd-server"), "{listing}");
    assert!(!after("raft").contains("cannot run here"), "{listing}");
}
