//! The conventions of command-line programs: help, completions, a manual, colours, logs and signals.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::harness::{CommandOutput, DETHRONE, PROJECT, WorkDir};
use crate::machine::need;

#[test]
fn a_commands_help_has_its_own_examples() {
    let help = WorkDir::new().dethrone("hunt --help").exits(0).prints("Examples:\n  dethrone hunt ");
    assert!(!help.stdout.contains("dethrone run "));
}

#[test]
fn bash_completes_commands_and_flags() {
    need!("bash");
    let work_dir = WorkDir::new();
    let script = work_dir.dethrone("completions bash").exits(0).stdout;
    let ask = r#"COMP_WORDS=(dethrone "$@") COMP_CWORD=$#; _dethrone dethrone "${@: -1}" ""; echo "${COMPREPLY[*]}""#;
    work_dir.write("ask.sh", &format!("{script}\n{ask}"));
    for (typed, completed) in [("mea", "measure\n"), ("hunt --bud", "--budget\n")] {
        assert_eq!(
            CommandOutput::from(work_dir.command("bash", &format!("ask.sh {typed}")).output().unwrap())
                .stdout,
            completed
        );
    }
}

#[test]
fn each_command_gets_a_manual_page() {
    let work_dir = WorkDir::new();
    work_dir.dethrone("manual man/man1").exits(0);
    let page = |name| fs::read_to_string(work_dir.path("man/man1").join(name)).unwrap();
    assert!(page("dethrone.1").contains("Exit codes") && page("dethrone-run.1").contains("nemesis"));
    assert!(page("dethrone-run.1").contains(concat!(r#"1 " " "dethrone "#, env!("CARGO_PKG_VERSION"))));
    work_dir.write("file", "").dethrone("manual file").exits(4).prints("cannot write to file");
}

#[test]
fn no_color_keeps_a_terminal_plain() {
    need!("script");
    let work_dir = WorkDir::new();
    let is_coloured = |no_color: Option<&str>| {
        let mut terminal = work_dir.command("script", "--quiet /dev/null --command");
        terminal
            .arg(r#""$DETHRONE" check "$RUN"; "$DETHRONE" --help"#)
            .env("TERM", "xterm")
            .env_remove("NO_COLOR");
        terminal.env("DETHRONE", DETHRONE).env("RUN", format!("{PROJECT}/tests/formats/1"));
        let output = terminal.envs(no_color.map(|value| ("NO_COLOR", value))).output().unwrap();
        CommandOutput::from(output).prints("one-leader-per-epoch").stdout.contains('\x1b')
    };
    assert_eq!((is_coloured(None), is_coloured(Some("1"))), (true, false));
}

#[test]
fn sigterm_ends_a_run_in_order_and_the_log_stays_out_of_its_result() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("");
    work_dir.write("plan.toml", "step = [{ pause = 'n2' }, { sleep = '1h' }]");
    let mut run = work_dir.command(DETHRONE, "run beacon.toml --nemesis plan.toml --json");
    let run = run.env("RUST_LOG", "dethrone=debug").spawn().unwrap();
    let pid = Pid::from_raw(run.id() as i32);
    let ended = std::thread::spawn(|| run.wait_with_output().unwrap());
    crate::harness::eventually("the fault lands", || !work_dir.records("pause", "ok").is_empty());
    kill(pid, Signal::SIGTERM).unwrap();
    let output = CommandOutput::from(ended.join().unwrap()).exits(130).prints("DEBUG");
    assert_eq!(serde_json::from_str::<serde_json::Value>(&output.stdout).unwrap(), work_dir.result());
    assert_eq!(work_dir.records("resume", "ok").len(), 1);
}
