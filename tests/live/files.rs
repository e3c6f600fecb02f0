//! No command overwrites or removes a file that dethrone did not write.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::{Desk, NOBODY, PROJECT, Ran};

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

/// A desk with a run, a hunt and a history with two keys, and with the directory of `file`.
fn desk_for(file: &str) -> Desk {
    let desk = Desk::new();
    for (sample, copy) in [("1/history.jsonl", "run/history.jsonl"), ("hunt-1.json", "hunt/hunt.json")] {
        fs::create_dir(desk.path(copy).parent().unwrap()).unwrap();
        fs::copy(format!("{PROJECT}/tests/formats/{sample}"), desk.path(copy)).unwrap();
    }
    let write = |key| format!("{{:type :invoke, :process {key}, :f :write, :value [{key} 5]}}\n");
    desk.write("keyed.edn", &(write(1) + &write(2)));
    fs::create_dir_all(desk.path(file).parent().unwrap()).unwrap();
    desk
}

/// What another program might have written under this name.
fn foreign(file: &str) -> &'static str {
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
        let desk = desk_for(file);
        desk.write(file, foreign(file)).dethrone(command).exits(2).says(file).says("move it away");
        assert_eq!(fs::read_to_string(desk.path(file)).unwrap(), foreign(file), "{command}");
    }
}

#[test]
fn nothing_is_written_through_a_link_to_somebody_elses_file_or_to_nowhere() {
    for (command, file) in WRITERS {
        let desk = desk_for(file);
        symlink(desk.path("target"), desk.path(file)).unwrap();
        desk.dethrone(command).exits(2).says(file);
        assert!(!desk.path("target").exists(), "{command}");
        desk.write("target", "mine").dethrone(command).exits(2).says(file);
        assert_eq!(fs::read_to_string(desk.path(file)).unwrap(), "mine", "{command}");
    }
}

#[test]
fn each_command_writes_its_own_files_again() {
    for (command, file) in WRITERS {
        let desk = desk_for(file);
        let code = desk.dethrone(command).code.filter(|code| *code < 2).unwrap();
        // `init` never writes a workload twice.
        desk.dethrone(&command.replace("w.toml", "other.toml")).exits(code);
    }
}

#[test]
fn a_dir_that_cannot_be_listed_fails_the_gate() {
    let desk = Desk::new();
    fs::create_dir_all(desk.path("all/sound")).unwrap();
    fs::create_dir(desk.path("all/locked")).unwrap();
    fs::copy(format!("{PROJECT}/tests/histories/zookeeper.jsonl"), desk.path("all/sound/history.jsonl"))
        .unwrap();
    let allow = |dir, mode| fs::set_permissions(desk.path(dir), fs::Permissions::from_mode(mode)).unwrap();
    allow("all/sound", 0o777);
    allow("all/locked", 0);
    let ran = Ran::from(desk.unprivileged("report all --exit-code", NOBODY).output().unwrap());
    allow("all/locked", 0o700);
    ran.exits(2).says("all/locked").says("make it readable");
}
