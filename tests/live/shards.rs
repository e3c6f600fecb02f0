//! A hunt that is split over machines: its shards are joined, and the Kubernetes Job starts them.

use std::fs;

use serde_json::{Value, json};

use crate::docker::{SANDBOX_RIGHTS, own_image};
use crate::harness::{CommandOutput, DETHRONE, PROJECT, WorkDir};
use crate::machine::need;

fn joined(work_dir: &WorkDir) -> Value {
    work_dir.dethrone("report results").exits(0);
    let hunts: Value =
        serde_json::from_slice(&fs::read(work_dir.path("results/hunts.json")).unwrap()).unwrap();
    assert_eq!(hunts.as_array().unwrap().len(), 1);
    hunts[0].clone()
}

#[test]
fn shards_are_joined_and_pass_only_when_none_is_missing() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let shard = |number| {
        let flags = "--nemesis crash-leader --nodes 3 --budget 0s --json --hunt-id monday";
        let output = work_dir.dethrone(&format!("hunt raft {flags} --shard {number}/2")).exits(0);
        serde_json::from_str::<Value>(&output.stdout).unwrap()["covered"]["failovers"].as_u64().unwrap()
    };
    let first = shard(0);
    assert!(joined(&work_dir)["reason"].as_str().unwrap().contains("missing or did not finish: 1"));
    assert!(fs::read_to_string(work_dir.path("results/junit.xml")).unwrap().contains("<error"));
    work_dir.dethrone("report results --exit-code").exits(3);
    let (second, whole) = (shard(1), joined(&work_dir));
    assert_eq!(
        (&whole["verdict"], &whole["covered"]["failovers"]),
        (&json!("passed"), &json!(first + second))
    );
    assert!(
        fs::read_to_string(work_dir.path("results/index.html")).unwrap().contains("Hunt of raft in 2 shards")
    );
}

#[test]
fn a_shard_takes_the_id_of_its_ci_run_whichever_attempt_that_is() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let in_run = |run: &str, attempt: &str, arguments: &str| {
        let mut command = work_dir.command(DETHRONE, arguments);
        CommandOutput::from(
            command.env("GITHUB_RUN_ID", run).env("GITHUB_RUN_ATTEMPT", attempt).output().unwrap(),
        )
    };
    let hunt = "hunt raft --nemesis crash-leader --nodes 3 --budget 0s --shard";
    in_run("7", "1", &format!("{hunt} 1/2")).exits(0);
    in_run("7", "2", &format!("{hunt} 2/2")).exits(0);
    in_run("7", "2", "report results --exit-code").exits(0);
    in_run("8", "1", "report results --exit-code")
        .exits(3)
        .prints("no shard of this hunt has the id GITHUB_RUN_ID=8");
    in_run("8", "1", &format!("{hunt} 1/2")).exits(0);
    in_run("8", "1", "report results --exit-code").exits(3).prints("missing or did not finish: 2");
}

#[test]
fn the_job_gives_each_pod_a_shard_that_our_image_runs_and_does_not_retry_a_violation() {
    need!(
        "sandbox",
        "docker",
        "dethrone-test/debian",
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "python3"
    );
    let work_dir = WorkDir::new();
    let mut control_plane = work_dir.command(DETHRONE, "try --set");
    control_plane.arg(format!("job={PROJECT}/examples/kubernetes/hunt.yaml"));
    CommandOutput::from(control_plane.arg(format!("{PROJECT}/tests/fixtures/kubernetes")).output().unwrap())
        .exits(0);
    let json_lines = |word: &str| {
        let lines = work_dir.log_lines("n1", "").into_iter();
        Vec::from_iter(lines.filter_map(|line| serde_json::from_str::<Value>(line.strip_prefix(word)?).ok()))
    };
    let (pods, status) = (json_lines("pod "), &json_lines("ended ")[0]);
    assert_eq!((&status["completedIndexes"], &status["failedIndexes"]), (&json!("0,1,3"), &json!("2")));
    assert_eq!(pods.len(), 4);

    let work_dir = WorkDir::new();
    let image = own_image(&work_dir, "dethrone-test/pod");
    let run = |pod: &Value| {
        let container = &pod["container"];
        assert_eq!(container["env"][1]["name"], "JOB_COMPLETION_INDEX");
        // The kubelet would put the variables in. The hunt is cut to one round, and each shard to one run.
        let argument = |word: &Value| match word.as_str().unwrap() {
            "5m" => "0s".to_owned(),
            word => word
                .replace("$(JOB_COMPLETION_INDEX)", pod["index"].as_str().unwrap())
                .replace("$(JOB)", pod["job"].as_str().unwrap()),
        };
        let mut docker =
            work_dir.command("docker", &format!("run --rm --network none {SANDBOX_RIGHTS} --volume"));
        docker.arg(format!(
            "{}:{}",
            work_dir.path("").display(),
            container["volumeMounts"][0]["mountPath"].as_str().unwrap()
        ));
        docker.arg(&image.0).args(container["args"].as_array().unwrap().iter().map(argument));
        docker.args(["--nemesis", "crash-leader"]);
        CommandOutput::from(docker.output().unwrap())
    };
    // One after another: each pod asks for two cores of its own, and a run that starves proves nothing.
    for output in pods.iter().map(run) {
        // One run alone need not give evidence for every promise.
        assert!(matches!(output.code, Some(0 | 3)), "{output:?}");
    }
    let whole = joined(&work_dir);
    assert_eq!((&whole["verdict"], &whole["covered"]["runs"]), (&json!("passed"), &json!(4)), "{whole:#}");
    assert_eq!(whole["sought"]["id"], pods[0]["job"]);
}
