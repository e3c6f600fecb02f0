//! A secret parameter appears in nothing that is saved or printed.

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::{CommandOutput, DETHRONE, WorkDir};
use crate::machine::need;

/// The two ends of the password, which no escaping changes, and the other secrets of the workload.
const SECRET_FRAGMENTS: [&str; 4] = ["Zq7x", "Kw9y", "Vb3nDefault", "Xm5tVariant"];
const PASSWORD: &str = "Zq7x&\"é/Kw9y";

/// Each node logs its password and repeats every request. n1 leads epoch 1, and so does n2 for a moment when it is resumed.
const NODE: &str = r#"
import http.server, json, os, signal, sys, threading
name, password = sys.argv[1], os.environ["PASSWORD"]
claims = threading.Semaphore(0)
signal.signal(signal.SIGCONT, lambda *_: claims.release(3))
print("my password is", password, flush=True)
class Echo(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"])).decode()
        leads = name == "n1" or claims.acquire(blocking=False)
        reply = json.dumps({"leads": leads, "body": body, "basic": self.headers["Authorization"]})
        self.send_response(200 if json.loads(body) == password else 401)
        self.end_headers()
        self.wfile.write(reply.encode())
http.server.ThreadingHTTPServer.server_bind = http.server.socketserver.TCPServer.server_bind
http.server.ThreadingHTTPServer(("", 8000), Echo).serve_forever()
"#;

const WORKLOAD: &str = r#"
nodes = 2
failover = "500ms"
params.password = "Vb3nDefault"
variant.other.params.password = "Xm5tVariant"
env.PASSWORD = "{{ params.password }}"
process.main.command = ["python3", "{{ workload.dir }}/node.py", "{{ node.name }}"]
promises.one-leader-per-epoch = true

[probe]
http.url = "http://{{ node.ip }}:8000/?password={{ params.password }}"
http.body = "{{ params.password | tojson }}"
http.headers.Authorization = "Basic {{ ('me:' ~ params.password) | b64encode }}"
ok = "status == 200"
leads = "json.leads"
epoch = "1"
"#;

const RUN: &str = "run . --nemesis plan.toml --duration 0s";

fn work_dir() -> WorkDir {
    let work_dir = WorkDir::new();
    let plan = "step = [{ pause = 'n2' }, { resume = 'n2' }, { sleep = '500ms' }]";
    work_dir.write("node.py", NODE).write("workload.toml", WORKLOAD).write("plan.toml", plan);
    work_dir
}

/// Runs a command with the password, and asserts that neither its output nor any file in `results` contains a secret.
#[track_caller]
fn run_without_leaks(work_dir: &WorkDir, arguments: &str) -> CommandOutput {
    let mut command = work_dir.command(DETHRONE, arguments);
    let output = CommandOutput::from(
        command.arg(format!("--set=password={PASSWORD}")).env("RUST_LOG", "debug").output().unwrap(),
    );
    let files = walkdir::WalkDir::new(work_dir.path("results")).into_iter().flatten();
    let saved = files.filter_map(|file| Some((file.path().to_owned(), std::fs::read(file.path()).ok()?)));
    let basic = BASE64_STANDARD.encode(format!("me:{PASSWORD}"));
    for (path, bytes) in
        saved.chain([("the output".into(), format!("{}{}", output.stdout, output.stderr).into())])
    {
        for trace in SECRET_FRAGMENTS.into_iter().chain([&basic[4..12]]) {
            assert_eq!(
                memchr::memmem::find(&bytes, trace.as_bytes()),
                None,
                "{trace} is in {}",
                path.display()
            );
        }
    }
    output
}

#[test]
fn a_run_keeps_no_secret_and_its_replay_asks_for_it() {
    need!("sandbox", "python3");
    let work_dir = work_dir();
    run_without_leaks(&work_dir, &format!("{RUN} --pcap")).exits(1);
    assert_eq!(work_dir.log_lines("n1", "my password"), ["my password is [hidden]"]);
    for command in ["replay results/latest", "shrink results/latest", "run results/latest"] {
        work_dir.dethrone(command).exits(2).prints("--set password=VALUE");
    }
    work_dir.dethrone(&format!("{RUN} --set password=[hidden]")).exits(2).prints("--set password=VALUE");
    let replay =
        run_without_leaks(&work_dir, "replay results/latest").exits(1).prints("violated again in 1 of 1");
    assert!(!replay.stderr.contains("has changed"), "a hidden secret is no edit: {}", replay.stderr);
    let shrink = "shrink results/latest --tries 1 --jobs 1 --budget 8s";
    run_without_leaks(&work_dir, shrink).exits(0).prints("password=[hidden]");
}

#[test]
fn a_trial_a_hunt_a_measurement_and_a_failure_keep_no_secret() {
    need!("sandbox", "python3");
    let work_dir = work_dir();
    run_without_leaks(&work_dir, "try .").exits(0).prints("?password=[hidden]");
    run_without_leaks(&work_dir, "hunt . --nemesis plan.toml --jobs 1 --no-shrink").exits(1);
    run_without_leaks(&work_dir, "measure . --fault none --trials 1 --limit 200ms").exits(0);
    run_without_leaks(&work_dir, "measure . --sweep password=Zq7x,Kw9y")
        .exits(2)
        .prints("`password = false` under [secrets]");
    work_dir.write("node.py", "import os; exit('no: ' + '-' * 390 + os.environ['PASSWORD'])");
    run_without_leaks(&work_dir, RUN).exits(4).prints("-[hidden]…");
}

#[test]
fn a_secret_that_is_also_a_name_or_a_number_changes_no_verdict() {
    need!("sandbox", "python3");
    let work_dir = work_dir();
    for password in ["1", "n1", "probe", "true", ""] {
        work_dir.dethrone(&format!("{RUN} --set password={password}")).exits(1).prints("n2 claimed epoch 1");
    }
    work_dir.dethrone("replay results/latest").exits(1);
}

#[test]
fn a_run_that_saved_its_secret_replays_with_no_flag() {
    need!("sandbox", "python3");
    let work_dir = work_dir();
    work_dir.dethrone(RUN).exits(1);
    // This is what version 0.1.0 saved, which also had its own way to write a date.
    let params = r#""password":"Vb3nDefault","day":{"$__toml_private_datetime":"2031-01-02"}"#;
    let history = work_dir.saved("history.jsonl").replacen(r#""password":"[hidden]""#, params, 1);
    work_dir.write("results/latest/history.jsonl", &history);
    work_dir.write("results/latest/workload.toml", &format!("params.day = 2030-01-02{WORKLOAD}"));
    work_dir.dethrone("replay results/latest").exits(1);
    assert_eq!(
        work_dir.history()[0]["run"]["params"],
        serde_json::json!({"password": "[hidden]", "day": "2031-01-02"})
    );
    work_dir.dethrone("replay results/latest --set day=2032-01-02").exits(2).prints("no secret parameter");
}
