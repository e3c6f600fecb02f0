//! Workloads whose nodes come from a Compose file.

use std::fs;

use crate::docker::docker;
use crate::harness::{CommandOutput, DETHRONE, WorkDir};
use crate::machine::need;

/// Each replica prints what it finds, and then says that it leads if it is the first.
const STACK: &str = r#"
name: shop
include: [jobs/keys.yml]
services:
  store:
    image: dethrone-test/debian
    hostname: vault-of-things
    entrypoint: [sh, -c]
    command:
      - |
        echo "found $$(cat /data/key /data/synced /data/unsynced /scratch/old 2>/dev/null | xargs)"
        echo synced > /data/synced; sync /data/synced /data; echo unsynced > /data/unsynced; echo old > /scratch/old
        trap 'echo got its signal; exit' USR1; sleep 0.5; touch /tmp/up; sleep 999 & wait
    stop_signal: SIGUSR1
    tmpfs: [/scratch]
    volumes: [keys:/data, ./app/run.sh:/data/mounted]
    networks: { default: { aliases: [Db.Internal] } }
    ports: ["6379:6379"]
    depends_on: { keys: { condition: service_completed_successfully } }
    healthcheck: { test: test -e /tmp/up && touch /tmp/checked }
  worker:
    image: dethrone-test/debian
    user: nobody
    working_dir: /app
    command: sh run.sh
    environment: { GREETING: "$$HOME {{ braces }} ${REGION}" }
    ulimits: { nofile: 777 }
    deploy: { replicas: 2 }
    volumes: ["./app:/app:ro", "state:/state", "./note.txt:/etc/note.txt", "./state/inner:/inner"]
    configs: [{ source: settings, target: /etc/shop/settings }]
    secrets: [licence]
    depends_on: { store: { condition: service_healthy } }
volumes: { keys: {}, state: { driver_opts: { type: none, o: bind, device: ./state } } }
configs: { settings: { content: "from-a-config\n" } }
secrets: { licence: { file: ./licence.txt } }
"#;

const KEYS: &str = r#"
services:
  keys:
    image: dethrone-test/debian
    command: sh -c 'echo made-by-a-job > /keys/key; echo ${OWNER} db://me:opensesame@store'
    volumes: [made:/keys]
volumes: { made: { name: shop_keys } }
"#;

const RUN: &str = r#"
echo "saw $(id -un) $(ulimit -n) $GREETING $(head -qn1 /etc/note.txt /etc/shop/settings /run/secrets/licence /state/given | xargs)"
for name in store vault-of-things db.internal shop-store-1; do getent hosts $name; done | cut -d' ' -f1 | uniq -c | xargs echo resolved
echo changed > /state/given; echo new > /state/new
echo $HOSTNAME >> /etc/note.txt; until [ $(grep -c worker /etc/note.txt) = 2 ]; do sleep 0.1; done
[ -d /state/inner ] && [ /inner -ef /state/inner ] && echo the mounts are shared
grep -q ' /app .* ro,' /proc/mounts && echo the program is read-only
[ $HOSTNAME = worker-1 ] && echo role: leader || echo role: follower
exec sleep 999
"#;

const WORKLOAD: &str = r#"
compose = "compose.yml"
candidates = ["worker"]
quorum = 1
failover = "1s"
probe = { log.matching = "role:", leads = "'leader' in text" }
promises.converges-within = "20s"
"#;

/// Two idle replicas, with one piece of text replaced.
fn small_stack(from: &str, to: &str) -> WorkDir {
    let stack = "services:\n  worker:\n    image: dethrone-test/debian\n    scale: 2\n    command: sleep 999\n    #MORE\n";
    let work_dir = WorkDir::new();
    work_dir.write("compose.yml", &stack.replace(from, to)).write("workload.toml", WORKLOAD);
    work_dir
}

#[test]
fn a_stack_runs_as_its_compose_file_says_and_the_users_files_and_secrets_stay_as_they_are() {
    need!("docker", "disks", "docker-compose", "dethrone-test/debian");
    let work_dir = WorkDir::new();
    ["app", "jobs", "state"].iter().for_each(|dir| fs::create_dir(work_dir.path(dir)).unwrap());
    let plan =
        "step = [{ power-loss = 'store' }, { restart = 'store' }, { sleep = '1s' }, { stop = 'store' }]";
    for (name, text) in [
        ("compose.yml", STACK),
        ("workload.toml", WORKLOAD),
        ("jobs/keys.yml", KEYS),
        ("jobs/.env", "OWNER=somebody"),
        ("plan.toml", plan),
        ("app/run.sh", RUN),
        ("note.txt", "a-note\n"),
        ("state/given", "given\n"),
        ("licence.txt", "LICENCE-4711\n"),
        (".env", "REGION=far-north\r\n"),
    ] {
        work_dir.write(name, text);
    }
    work_dir.command("chmod", "-R a+w state note.txt").status().unwrap();
    let output = work_dir.dethrone("run . --nemesis plan.toml --duration 0s").exits(0);
    output.prints("note: a run does without ports").prints("`worker` shares /state with others");

    let seen = &work_dir.log_lines("worker-1", "saw ")[0];
    assert!(
        seen.starts_with("saw nobody 777 $HOME {{ braces }} [hidden] a-note from-a-config [hidden]"),
        "{seen}"
    );
    assert_eq!(work_dir.log_lines("worker-2", "resolved"), ["resolved 4 10.77.0.3"]);
    assert_eq!(work_dir.log_lines("worker-2", "read-only").len(), 1);
    assert_eq!(work_dir.log_lines("worker-2", "mounts are shared").len(), 1);
    assert_eq!(work_dir.log_lines("keys", "db:"), ["[hidden] db://me:[hidden]@store"]);
    // The power loss takes what was not synced from the volume, and a stop takes only what was in memory.
    let found = ["found made-by-a-job", "found made-by-a-job synced", "found made-by-a-job synced unsynced"];
    assert_eq!(work_dir.log_lines("store", "found"), found);
    assert_eq!(work_dir.log_lines("store", "got its signal").len(), 1);
    let first_line_at =
        |node: &str| work_dir.saved(&format!("logs/{node}.log"))[..10].trim().parse::<f64>().unwrap();
    assert!(first_line_at("worker-1") > first_line_at("store") + 0.4);

    assert_eq!(fs::read_to_string(work_dir.path("state/given")).unwrap(), "given\n");
    assert!(!work_dir.path("state/new").exists() && !work_dir.path("state/inner").exists());
    assert_eq!(docker(&["volume", "ls", "--quiet", "--filter", "name=shop_keys"]), "");
    CommandOutput::from(
        work_dir.command("grep", "-r -e far-north -e LICENCE-4711 results").output().unwrap(),
    )
    .exits(1);
    work_dir.dethrone("replay results/latest").exits(0).prints("3 nodes, runtime docker");
}

#[test]
fn a_service_that_keeps_the_stack_from_starting_is_named_with_the_next_step() {
    need!("docker", "docker-compose", "dethrone-test/debian");
    let other = |name, rest| format!("\n  {name}:\n    image: dethrone-test/debian\n    {rest}");
    let unhealthy = other("db", "command: sleep 99\n    healthcheck: { test: echo not yet; false }");
    for (more, message) in [
        (
            other("migrate", "command: sh -c 'echo no table; exit 3'"),
            "the one-shot service migrate exited with code 3",
        ),
        (
            format!("depends_on: {{ db: {{ condition: service_healthy }} }}{unhealthy}"),
            "db did not pass its health check within 3",
        ),
    ] {
        let work_dir = small_stack("#MORE", &more);
        let within = if more.contains("healthcheck") { "3s" } else { "60s" };
        work_dir.write("workload.toml", &format!("{WORKLOAD}ready.within = '{within}'"));
        work_dir.dethrone("try .").exits(4).prints(message);
    }
}

#[test]
fn a_health_check_may_form_the_cluster_and_a_job_that_ends_during_the_faults_is_not_accused() {
    need!("docker", "docker-compose", "dethrone-test/debian");
    let worker = "command: sh -c 'until [ -e /tmp/formed ]; do sleep 0.1; done; echo role:leader; exec sleep 999'\n    \
                  healthcheck: { test: touch /tmp/formed }";
    let chores = "\n  chores:\n    image: dethrone-test/debian\n    command: sh -c 'until [ -e /tmp/go ]; do sleep 0.1; done'";
    let work_dir = small_stack("scale: 2\n    command: sleep 999", &format!("{worker}{chores}"));
    let plan =
        "step = [{ command = 'go', on = 'worker' }, { command = 'go', on = 'chores' }, { sleep = '60s' }]";
    work_dir
        .write("workload.toml", &format!("{WORKLOAD}command.go.run = ['touch', '/tmp/go']"))
        .write("plan.toml", plan);
    work_dir
        .dethrone("run . --nemesis plan.toml --duration 0s")
        .exits(4)
        .prints("add one-shot = [\"chores\"]");
    assert_eq!(work_dir.log_lines("worker", "role:leader").len(), 1);
}

#[test]
fn a_compose_file_that_cannot_be_read_is_refused_before_anything_is_made() {
    need!("docker-compose");
    for (from, to, message) in [
        ("worker:", "workers:", "did you mean `workers`?"),
        ("scale: 2", "scael: 2", "scael"),
        ("#MORE", "network_mode: host", "In worker, `network_mode`: each node needs a network of its own"),
        (
            "#MORE",
            "volumes: [{ type: bind, source: ./no, target: /no, bind: { create_host_path: false } }]",
            "there is no",
        ),
        ("image: dethrone-test/debian", "build: .", "In worker, `build`: there is no file"),
    ] {
        let work_dir = small_stack(from, to);
        work_dir.dethrone("run .").exits(2).prints(message);
        assert!(!work_dir.path("results").exists());
    }
    let work_dir = small_stack("", "");
    let without_compose = work_dir.command(DETHRONE, "run .").env("PATH", "/nonexistent").output().unwrap();
    CommandOutput::from(without_compose).exits(2).prints("install Docker's package docker-compose-plugin");
}

#[test]
fn a_file_past_its_limit_is_refused_and_a_bad_env_file_is_not_quoted() {
    need!("docker-compose");
    let long = format!("#{}", "-".repeat(1 << 20));
    let wide = format!("WIDE={}", "-".repeat(9 << 20));
    for (env_file, name, text, message) in [
        ("db.env", "db.env", "PASSWORD=\"hunter2\nOTHER=hunter2", "db.env: line"),
        ("db.env", "db.env", "PASSWORD=hunter2${", "db.env: Invalid template"),
        ("db.env", "db.env", wide.as_str(), "prints more than the limit of 8 MiB"),
        ("/dev/zero", "db.env", "", "more than the limit of 2 GiB"),
        ("db.env", ".env", long.as_str(), ".env is larger than the limit of 1 MiB"),
        ("db.env", "compose.yml", long.as_str(), "compose.yml is larger than the limit of 1 MiB"),
    ] {
        let work_dir = small_stack("#MORE", &format!("env_file: {env_file}"));
        let output = work_dir.write(name, text).dethrone("run .").exits(2).prints(message);
        assert!(!output.stderr.contains("hunter2"), "{}", output.stderr);
    }
}

#[test]
fn init_writes_all_of_a_workload_but_how_to_tell_who_leads() {
    need!("docker-compose");
    let others = "\n  store: { image: store }\n  store-init: { image: store }";
    let work_dir = small_stack("#MORE", others);
    work_dir.write("compose.override.yml", "services: { store: { user: nobody } }");
    work_dir.dethrone("init chaos --from compose.yml").exits(0).prints("fill in [probe] or [work]");
    let written: toml::Table =
        fs::read_to_string(work_dir.path("chaos/workload.toml")).unwrap().parse().unwrap();
    let keys = ["compose", "candidates", "one-shot", "quorum"].map(|key| written[key].to_string());
    assert_eq!(
        keys,
        [r#"["../compose.yml", "../compose.override.yml"]"#, r#"["worker"]"#, r#"["store-init"]"#, "1"]
    );
    work_dir.dethrone("try chaos").exits(2).prints("nothing says who leads");
    work_dir.dethrone("init other --from missing.yml").exits(2).prints("there is no file");
    assert!(!work_dir.path("other").exists());
}

#[test]
fn keys_of_work_that_differ_only_in_hidden_values_stay_different() {
    need!("docker", "docker-compose", "dethrone-test/debian");
    let jobs = "sh -c 'for n in $$(seq 999); do echo did $FIRST-$$n; echo did $SECOND-$$n; sleep 0.05; done'";
    let work_dir = small_stack("scale: 2\n    command: sleep 999", &format!("command: {jobs}"));
    let workload = "compose = 'compose.yml'\ncandidates = ['worker']\nfailover = '300ms'\n\
                    work.log.begins = 'did (?<key>.*)'\npromises.work-runs-once = true";
    work_dir.write(".env", "FIRST=backup\nSECOND=report").write("workload.toml", workload);
    work_dir.dethrone("try .").exits(0);
    let history = work_dir.saved("history.jsonl");
    assert!(history.contains("[hidden]-1#") && !history.contains("backup"));
}
