//! `dethrone serve`, and the Python package on top of it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::{CommandOutput, DETHRONE, PROJECT, WorkDir};
use crate::machine::need;

#[test]
fn each_request_gets_one_answer_and_the_end_of_input_a_verdict() {
    need!("sandbox");
    let work_dir = WorkDir::with_beacon("");
    let requests = [
        (r#"{"pause": "n2", "name": "old"}"#, ""),
        ("pause leader", "one JSON object"),
        (r#"{"pasue": "n2"}"#, "did you mean `pause`"),
        (r#"{"pause": "n9"}"#, "`n9` is no role"),
        (r#"{"stall-disk": "n1"}"#, "`tolerates`"),
        (r#"{"connect": "n9", "port": 1}"#, "there is no node"),
        (r#"{"await": "new-leader", "within": "100ms"}"#, "reached its limit"),
        (r#"{"resume": "old"}"#, ""),
        (r#"{"expect": "leaders == ['n1']", "name": "stays", "within": "60s"}"#, ""),
    ];
    let mut child = work_dir.command(DETHRONE, "serve beacon.toml").stdin(Stdio::piped()).spawn().unwrap();
    let input = String::from_iter(requests.map(|(request, _)| format!("{request}\r\n\n")));
    child.stdin.take().unwrap().write_all(format!("\u{feff}{input}").as_bytes()).unwrap();
    let output = CommandOutput::from(child.wait_with_output().unwrap()).exits(0);
    let lines =
        Vec::from_iter(output.stdout.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()));
    let [ready, answers @ .., last] = &lines[..] else { panic!("{lines:?}") };
    assert_eq!((&ready["nodes"][2]["ip"], answers.len()), (&json!("10.77.0.3"), requests.len()));
    for ((request, error), answer) in requests.iter().zip(answers) {
        assert!(
            answer["ok"] == error.is_empty() && answer["error"].to_string().contains(error),
            "{request}: {answer}"
        );
    }
    assert_eq!((&answers[0]["nodes"], &answers[0]["landed"]), (&json!(["n2"]), &json!(true)));
    assert_eq!(last["result"]["properties"]["expect:stays"]["verdict"], "passed");

    // The saved plan has the steps that were played, and none of those that were refused.
    work_dir
        .dethrone("run beacon.toml --nemesis results/latest/plan.toml")
        .exits(0)
        .prints("passed        expect:stays");
}

#[test]
fn a_forwarded_port_reaches_a_node_in_docker() {
    need!("docker");
    let work_dir = WorkDir::with_beacon("");
    let mut child = work_dir
        .command(DETHRONE, "serve beacon.toml --runtime docker")
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    writeln!(child.stdin.as_ref().unwrap(), r#"{{"connect": "n1", "port": 8000}}"#).unwrap();
    let answer = BufReader::new(child.stdout.as_mut().unwrap()).lines().nth(1).unwrap().unwrap();
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let (mut stream, mut reply) =
        (TcpStream::connect(answer["address"].as_str().unwrap()).unwrap(), String::new());
    stream.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    stream.shutdown(std::net::Shutdown::Write).unwrap();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with("true "), "{reply}");
    CommandOutput::from(child.wait_with_output().unwrap()).exits(3).prints("no fault landed");
}

#[test]
fn the_python_package_passes_its_tests() {
    let pytest = format!("{PROJECT}/target/tools/python/bin/pytest");
    need!("sandbox", pytest.as_str());
    let work_dir = WorkDir::new();
    let mut command =
        work_dir.command(pytest, "-q -p no:cacheprovider -p pytester -p dethrone.pytest_plugin");
    command
        .arg(format!("{PROJECT}/python/tests"))
        .env("PYTHONPATH", format!("{PROJECT}/python"))
        .env("DETHRONE", DETHRONE);
    CommandOutput::from(command.output().unwrap()).exits(0).prints("6 passed");
}
