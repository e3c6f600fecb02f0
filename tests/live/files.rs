//! No command overwrites or removes a file that dethrone did not write.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::{CommandOutput, NOBODY, PROJECT, WorkDir};

/// Commands, each with a file that it writes.
const WRITERS: [(&str, &str); 13] = [
    ("init new/w.toml", "new/workload.schema.json"),
    ("export run", "run/history.edn"),
    ("export run --output out.edn", "out.edn"),
    ("export keyed.edn --output out.edn", "out-keys/2.edn"),
    ("check run --html page.html", "page.html"),
    ("manual man", "man/dethrone-run.1"),
    ("report run", "run/report.html"),
    ("report run", "run/junit.xml"),
    ("report run hunt", "run/summary.md"),
    ("report run hunt", "results/index.html"),
    ("report run hunt", "results/junit.xml"),
    ("report run hunt", "results/summary.md"),
    ("report run hunt", "results/hunts.json"),
];

/// A directory with a run, a hunt and a history with two keys, and with the directory of `file`.
fn work_dir_for(file: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    for (sample, copy) in [("1/history.jsonl", "run/history.jsonl"), ("hunt-1.json", "hunt/hunt.json")] {
        fs::create_dir(work_dir.path(copy).parent().unwrap()).unwrap();
        fs::copy(format!("{PROJECT}/tests/formats/{sample}"), work_dir.path(copy)).unwrap();
    }
    let write = |key| format!("{{:type :invoke, :process {key}, :f :write, :value [{key} 5]}}\n");
    work_dir.write("keyed.edn", &(write(1) + &write(2)));
    fs::create_dir_all(work_dir.path(file).parent().unwrap()).unwrap();
    work_dir
}

/// What another program might have written under this name.
fn foreign_content(file: &str) -> &'static str {
    match file.rsplit('.').next().unwrap() {
        "edn" => "{:index 0, :time 5, :type :invoke, :process 0, :f :read, :value nil}\n",
        "html" => "<!doctype html>\n<title>How we use dethrone</title>\n",
        "xml" => "<?xml version=\"1.0\"?>\n<testsuites name=\"pytest\" tests=\"0\"/>\n",
        "json" => "{\"title\": \"our workload\"}\n",
        _ => "## dethrone: what we found\n",
    }
}

#[test]
fn somebody_elses_file_is_left_as_it_is_and_named() {
    for (command, file) in WRITERS {
        let work_dir = work_dir_for(file);
        work_dir
            .write(file, foreign_content(file))
            .dethrone(command)
            .exits(2)
            .prints(file)
            .prints("move it away");
        assert_eq!(fs::read_to_string(work_dir.path(file)).unwrap(), foreign_content(file), "{command}");
    }
}

#[test]
fn nothing_is_written_through_a_link_to_somebody_elses_file_or_to_nowhere() {
    for (command, file) in WRITERS {
        let work_dir = work_dir_for(file);
        symlink(work_dir.path("target"), work_dir.path(file)).unwrap();
        work_dir.dethrone(command).exits(2).prints(file);
        assert!(!work_dir.path("target").exists(), "{command}");
        work_dir.write("target", "mine").dethrone(command).exits(2).prints(file);
        assert_eq!(fs::read_to_string(work_dir.path(file)).unwrap(), "mine", "{command}");
    }
}

#[test]
fn each_command_writes_its_own_files_again() {
    for (command, file) in WRITERS {
        let work_dir = work_dir_for(file);
        let code = work_dir.dethrone(command).code.filter(|code| *code < 2).unwrap();
        // `init` never writes a workload twice.
        work_dir.dethrone(&command.replace("w.toml", "other.toml")).exits(code);
    }
}

#[test]
fn a_dir_that_cannot_be_listed_fails_the_gate() {
    let work_dir = WorkDir::new();
    fs::create_dir_all(work_dir.path("all/sound")).unwrap();
    fs::create_dir(work_dir.path("all/locked")).unwrap();
    fs::copy(format!("{PROJECT}/tests/histories/zookeeper.jsonl"), work_dir.path("all/sound/history.jsonl"))
        .unwrap();
    let allow =
        |dir, mode| fs::set_permissions(work_dir.path(dir), fs::Permissions::from_mode(mode)).unwrap();
    allow("all/sound", 0o777);
    allow("all/locked", 0);
    let output =
        CommandOutput::from(work_dir.unprivileged("report all --exit-code", NOBODY).output().unwrap());
    allow("all/locked", 0o700);
    output.exits(2).prints("all/locked").prints("make it readable");
}
