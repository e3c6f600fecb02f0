//! The transports that the tests of real systems do not cover well enough, and bad replies.

use crate::conformance::on_every_runtime;
use crate::harness::{CommandOutput, PROJECT, WorkDir};
use crate::machine::need;

on_every_runtime!(
    a_command_in_a_node_answers_while_the_node_is_paused,
    a_driver_reaches_the_nodes_from_where_the_clients_are,
);

/// Plays one round of `steps` on `workload.toml`.
pub fn play(work_dir: &WorkDir, steps: &str, flags: &str) -> CommandOutput {
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    work_dir.dethrone(&format!("run . --nemesis plan.toml --duration 0s {flags}"))
}

/// A directory whose nodes run a shell script.
pub fn scripted(nodes: usize, script: &str, more: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    let process = format!("process.main.command = ['sh', '-c', '''{script}''']");
    work_dir.write("workload.toml", &format!("nodes = {nodes}\nfailover = '400ms'\n{process}\n{more}"));
    work_dir
}

/// The flags for a runtime whose nodes have a shell, unless this machine lacks the image.
pub fn with_shell(runtime: &str) -> Option<String> {
    match runtime {
        "docker" => {
            crate::machine::has("dethrone-test/debian").then(|| "--image dethrone-test/debian".to_owned())
        }
        _ => Some(String::new()),
    }
}

pub const LOG_PROBE: &str = r#"
[probe]
log.matching = '(won|lost) (?<term>\d+)'
leads = "'won' in text"
epoch = "captures.term"
"#;

/// Node n1 says once that it leads, and every node goes on printing irrelevant lines.
pub const N1_LEADS: &str = "[ $HOSTNAME = n1 ] && echo won 1; while sleep 0.1; do echo idle; done";

/// The answers of one node's probes that were sent and answered during a pause.
fn answers_in_pause(work_dir: &WorkDir, node: &str) -> Vec<String> {
    let history = work_dir.history();
    let during = history.iter().skip_while(|line| line["f"] != "pause" || line["type"] != "ok");
    let probes = during
        .take_while(|line| line["f"] != "resume")
        .filter(|line| line["f"] == "probe" && line["node"] == node);
    let answers = probes.skip_while(|line| line["type"] != "invoke").filter(|line| line["type"] != "invoke");
    let mut answers =
        Vec::from_iter(answers.map(|line| format!("{} {}", line["type"].as_str().unwrap(), line["leads"])));
    answers.dedup();
    answers
}

fn a_command_in_a_node_answers_while_the_node_is_paused(runtime: &str) {
    let Some(flags) = with_shell(runtime) else { return };
    let probe = "[probe]\nexec = ['test', '-e', 'crown']\nleads = 'status == 0'\ntimeout = '10s'";
    let work_dir = scripted(2, "[ $HOSTNAME = n1 ] && touch crown; exec sleep 600", probe);
    play(&work_dir, "{ pause = 'leader' }, { sleep = '1s' }", &flags).exits(3);
    assert_eq!(answers_in_pause(&work_dir, "n1"), ["ok true"]);
    assert_eq!(work_dir.records("pause", "ok")[0]["value"]["note"], "1 process stopped");
}

#[test]
fn a_log_claims_nothing_for_a_process_that_is_paused_or_has_started_anew() {
    need!("sandbox");
    let work_dir = scripted(
        1,
        "[ -e lived ] || echo won 1; touch lived; exec sleep 600",
        &format!("ready.within = '1m'\n{LOG_PROBE}"),
    );
    work_dir.write(
        "plan.toml",
        "step = [{ pause = 'n1' }, { sleep = '1s' }, { resume = 'n1' }, { restart = 'n1' }]",
    );
    let mut run = work_dir.start_until("run . --nemesis plan.toml --duration 0s", "restart");
    crate::harness::eventually("it says no", || {
        work_dir.records("probe", "ok").last().unwrap()["leads"] == false
    });
    run.kill().and_then(|()| run.wait()).unwrap();
    assert_eq!(answers_in_pause(&work_dir, "n1"), ["fail null"]);
}

#[test]
fn a_reign_between_two_probes_of_a_log_is_not_missed() {
    need!("sandbox");
    // Both lines are one write, so no probe can fall between them.
    let script = format!("trap \"printf 'won 1\\nlost 1\\n'\" CONT; {N1_LEADS}");
    let work_dir = scripted(2, &script, &format!("{LOG_PROBE}[promises]\none-leader-per-epoch = true"));
    let steps = "{ pause = 'n2' }, { resume = 'n2' }, { await = 'log', matching = 'lost' }";
    play(&work_dir, steps, "").exits(1).prints("n2 claimed epoch 1");
}

#[test]
fn lines_of_a_log_that_are_read_late_forge_no_overlap() {
    need!("sandbox", "python3");
    // The nodes hand leadership back and forth over TCP, far faster than they are probed, behind a flood of noise.
    let relay = r#"
import socket, sys, time
if sys.argv[1] == "n1":
    link, term = socket.create_server(("", 7000)).accept()[0], 1
else:
    link, term = socket.socket(), 0
    while link.connect_ex(("n1", 7000)): pass
while (term := term or int(link.recv(99))) < 2000:
    print("noise\n" * 20 + f"won {term}", flush=True)
    time.sleep(0.001)
    print(f"lost {term}", flush=True)
    term = link.sendall(b"%d" % (term + 1))
print("won 2000", flush=True)
link.recv(1)
"#;
    let promises = "[promises]\none-leader-at-a-time = true\none-leader-per-epoch = true";
    let work_dir =
        scripted(2, "python3 \"{{ workload.dir }}/relay.py\" $HOSTNAME", &format!("{LOG_PROBE}{promises}"));
    work_dir.write("relay.py", relay);
    play(&work_dir, "{ sleep = '1ms' }", "").exits(3);
    assert!(work_dir.result()["measures"]["elections"].as_u64() > Some(100), "{}", work_dir.result());
    assert_eq!(work_dir.result()["properties"]["one-leader-at-a-time"]["violations"], serde_json::json!([]));
}

fn a_driver_reaches_the_nodes_from_where_the_clients_are(runtime: &str) {
    let Some(flags) = with_shell(runtime) else { return };
    let work_dir = WorkDir::with_beacon("");
    let driver = r#"
while read -r line; do
  [[ $line =~ \"id\":([0-9]+).*\"ip\":\"([0-9.]+) ]] || continue
  id=${BASH_REMATCH[1]}
  exec 3<>/dev/tcp/${BASH_REMATCH[2]}/8000 || { echo "{\"id\":$id,\"error\":\"refused\",\"sent\":false}"; continue; }
  printf 'GET / HTTP/1.0\r\n\r\n' >&3
  while read -r header <&3 && [ ${#header} -gt 1 ]; do :; done
  read -rn 1 letter <&3
  echo "{\"id\":$id,\"letter\":\"$letter\"}"
done 2>/dev/null"#;
    let workload = std::fs::read_to_string(work_dir.path("beacon.toml")).unwrap();
    let (workload, _) = workload.split_once("[probe]").unwrap();
    let more = "[driver]\ncommand = ['bash', '{{ workload.dir }}/driver.sh']\n[probe]\ndriver = {}\nleads = \"json.letter == 't'\"";
    work_dir.write("driver.sh", driver).write("workload.toml", &format!("{workload}{more}"));
    play(&work_dir, "{ crash = 'leader' }, { sleep = '500ms' }", &flags).exits(3);
    assert_eq!(work_dir.records("crash", "ok")[0]["value"]["nodes"][0], "n1");
    assert!(
        work_dir
            .records("probe", "fail")
            .iter()
            .any(|probe| probe["node"] == "n1" && probe["error"] == "refused")
    );
    let traffic = &work_dir.records("traffic", "info")[0]["value"]["traffic"];
    assert!(traffic["links"]["clients"]["n2"]["forwarded"].as_u64() > Some(0), "{traffic}");
}

#[test]
fn a_driver_that_breaks_is_started_again_and_nobody_is_accused() {
    need!("sandbox");
    for (breakdown, note) in [
        ("echo oops >&2; exit", "the driver ended"),
        ("sleep 600", "did not answer a request"),
        ("printf 'hello \\033[31m\\n'", "printed `hello \\u{1b}[31m`, which is no JSON object"),
        ("head -c 70000000 /dev/zero", "the driver"),
    ] {
        let answer = r#"sed -un 's/.*"id":\([0-9]*\).*/{"id":\1}/p; 20q'"#;
        let script = format!(
            "[ -e broke ] || {{ touch broke; {answer}; {breakdown}; }}; exec {}",
            answer.replace("; 20q", "")
        );
        let write = "[write]\ndriver = {}\nok = 'true'\n[promises]\nelects-within = '1s'";
        let work_dir = scripted(
            1,
            N1_LEADS,
            &format!("driver.command = ['sh', '{{{{ workload.dir }}}}/driver.sh']\n{LOG_PROBE}{write}"),
        );
        work_dir.write("driver.sh", &script);
        play(&work_dir, "{ sleep = '1s' }, { await = 'write', within = '1m' }, { pause = 'n1' }", "")
            .exits(3)
            .prints(note);
        let writes = Vec::from_iter(
            work_dir.history().into_iter().filter(|line| line["f"] == "add" && line["type"] != "invoke"),
        );
        assert!(
            writes.iter().all(|write| write["type"] == "ok" || write["unreadable"] == true),
            "{breakdown}"
        );
        assert_eq!(writes.last().unwrap()["type"], "ok", "{breakdown}");
    }
}

#[test]
fn a_driver_may_be_slow_to_start_and_any_error_of_its_is_no_answer() {
    need!("sandbox");
    let write = "ready.within = '1m'\ndriver.command = ['sh', '{{ workload.dir }}/driver.sh']\nwrite = { driver = {}, ok = 'true' }";
    let work_dir = scripted(1, N1_LEADS, &format!("{write}{LOG_PROBE}"));
    work_dir.write("driver.sh", r#"sleep 5; sed -un '1s/.*"id":\([0-9]*\).*/{"id":\1,"error":{"code":7},"sent":false}/p; 1!s/.*"id":\([0-9]*\).*/{"id":\1}/p'"#);
    work_dir.dethrone("try .").exits(0);
    assert_eq!(work_dir.records("add", "fail")[0]["error"], r#"{"code":7}"#);
}

fn with_bad_server(mode: &str, more: &str) -> WorkDir {
    let work_dir =
        scripted(1, &format!("echo won 1; exec python3 \"{{{{ workload.dir }}}}/rogue.py\" {mode}"), more);
    std::fs::copy(format!("{PROJECT}/tests/fixtures/python/rogue.py"), work_dir.path("rogue.py")).unwrap();
    work_dir
}

#[test]
fn a_reply_that_is_endless_or_not_text_is_unknown_and_says_why() {
    need!("sandbox", "python3");
    let (http, tcp) = ("http.url = 'http://n1:8000/'", "tcp = { port = 8000, send = '?' }");
    let (redis, large) = ("redis = { port = 8000, commands = ['ROLE'] }", "larger than the limit of 1 MiB");
    for (mode, request, why) in [
        ("endless-http", http, large),
        ("binary-http", http, "2 bytes that are not text"),
        ("binary", http, "not HTTP"),
        ("endless", tcp, large),
        ("binary", tcp, "5 bytes that are not text"),
        ("endless-redis", redis, large),
        ("nested-redis", redis, "not in Redis's protocol"),
        ("binary", redis, "not in Redis's protocol"),
        ("endless-postgres", "postgres = { port = 8000, query = 'select 1' }", large),
        ("endless", "zookeeper = { port = 8000, children = '/' }", large),
        ("endless", "exec = ['head', '-c', '2000000', '/dev/zero']", large),
    ] {
        let leads = if [http, tcp].contains(&request) { "text == 'yes'" } else { "true" };
        let work_dir =
            with_bad_server(mode, &format!("[probe]\n{request}\nleads = \"{leads}\"\ntimeout = '20s'"));
        let mut run = work_dir.command(crate::harness::DETHRONE, "try .").spawn().unwrap();
        let unknown =
            || work_dir.records("probe", "info").into_iter().find(|probe| probe["unreadable"] == true);
        crate::harness::eventually(&format!("{mode} is unreadable by {request}"), || unknown().is_some());
        run.kill().and_then(|()| run.wait()).unwrap();
        assert!(unknown().unwrap()["error"].as_str().unwrap().contains(why), "{mode}: {:?}", unknown());
        assert!(work_dir.records("probe", "ok").is_empty(), "{mode}");
    }
}

#[test]
fn a_loop_of_redirects_ends_and_is_reported() {
    need!("sandbox", "python3");
    let write =
        "[write]\nredis = { port = 8000, commands = ['SADD k {{ value }}'], route = 'k' }\nok = 'reply == 1'";
    let work_dir = with_bad_server("redirect", &format!("ready.within = '1m'\n{LOG_PROBE}{write}"));
    let mut run = work_dir.command(crate::harness::DETHRONE, "run .").spawn().unwrap();
    let looped = || work_dir.records("add", "fail").into_iter().find(|add| add["redirect"] == "loop");
    crate::harness::eventually("a write gives up", || looped().is_some());
    run.kill().and_then(|()| run.wait()).unwrap();
    let value = looped().unwrap()["value"].clone();
    assert_eq!(work_dir.records("add", "fail").iter().filter(|add| add["value"] == value).count(), 8);
    work_dir
        .dethrone("check results/latest")
        .exits(3)
        .prints("went round a loop of redirects")
        .prints(" MOVED");
}

#[test]
fn a_postgres_connection_never_stays_in_a_transaction() {
    const BIN: &str = "/usr/lib/postgresql/15/bin";
    need!("sandbox", &format!("{BIN}/postgres"));
    let script = format!(
        "{BIN}/initdb --no-sync -A trust -U postgres data && echo host all all all trust >> data/pg_hba.conf \
         && exec {BIN}/postgres -D data -h '*' -k /tmp"
    );
    // Every other write divides by zero. A probe leads only in a transaction of its own.
    let requests = r#"
user = "nobody"
ready.within = "1m"
params.end = "commit"
probe = { postgres.query = "begin; select now() = statement_timestamp()", leads = "rows[0][0] == 't'" }
write = { postgres.query = "begin; select 1 / ({{ value }} % 2); {{ params.end }}", ok = "error is none", fail = "error is not none" }
"#;
    let work_dir = scripted(1, &script, requests);
    play(&work_dir, "{ sleep = '2s' }", "");
    assert!(work_dir.records("probe", "ok").iter().all(|probe| probe["leads"] == true));
    let refused = work_dir.records("add", "fail");
    assert!(refused.len() > 16 && refused.iter().all(|write| write["reply"] == "22012 division by zero"));

    let mut trial = work_dir.command(crate::harness::DETHRONE, "try . --set end=").spawn().unwrap();
    let is_unreadable =
        |write: &serde_json::Value| write["error"].to_string().contains("left its transaction open");
    crate::harness::eventually("a write is unreadable", || {
        work_dir.records("add", "info").iter().any(is_unreadable)
    });
    trial.kill().and_then(|()| trial.wait()).unwrap();
    assert!(work_dir.records("add", "ok").is_empty());
}

#[test]
fn a_redis_connection_never_stays_in_a_transaction() {
    need!("sandbox", "redis-server");
    let requests = r#"
probe = { redis.commands = ["PING", "MULTI"], leads = "replies[0] == 'PONG'" }
write = { redis.commands = ["MULTI", "SADD set {{ value }}"], ok = "error is none" }
"#;
    let work_dir =
        scripted(1, "exec redis-server --protected-mode no", &format!("ready.within = '3s'{requests}"));
    work_dir.dethrone("try .").exits(4).prints("left its transaction open");
    assert!(work_dir.records("probe", "ok").iter().all(|probe| probe["leads"] == true));
    assert!(work_dir.records("add", "ok").is_empty());
}
