//! Faults at one call or message, observed from inside the nodes, and changes of the load.

use serde_json::Value;

use crate::conformance::on_every_runtime;
use crate::harness::{WorkDir, fixture};
use crate::machine::need;

on_every_runtime!(
    a_crash_at_a_call_comes_exactly_before_or_after_its_effect,
    a_held_thread_waits_for_the_heal_while_the_others_run,
    one_call_of_each_kind_fails,
    a_reset_at_a_call_fails_it_and_ends_its_connection,
    a_lost_reply_resets_both_ends_after_its_request_has_arrived,
);

/// Plays one round on two callers. They promise nothing, so the run is inconclusive.
fn play(runtime: &str, steps: &str) -> WorkDir {
    let work_dir = WorkDir::new();
    std::fs::copy(fixture("caller"), work_dir.path("caller")).unwrap();
    let workload = r#"nodes = 2
        failover = "1s"
        process.main.command = ["{{ workload.dir }}/caller", "{{ node.name }}", "{{ peers[0].name }}"]
        probe = { http.url = "http://{{ node.ip }}:8000/", leads = "json == true" }"#;
    work_dir.write("w.toml", workload).write("plan.toml", &format!("step = [{steps}]"));
    work_dir.dethrone(&format!("run w.toml --nemesis plan.toml --duration 0s --runtime {runtime}")).exits(3);
    work_dir
}

fn time(record: &Value) -> f64 {
    record["time"].as_f64().unwrap() / 1e9
}

/// The times at which a node printed a line that begins with `text`.
fn times_of(work_dir: &WorkDir, node: &str, text: &str) -> Vec<f64> {
    let log = work_dir.saved(&format!("logs/{node}.log"));
    let lines = log.lines().filter(|line| line.split_once(" | ").unwrap().1.starts_with(text));
    lines.map(|line| line.split_whitespace().next().unwrap().parse().unwrap()).collect()
}

fn a_crash_at_a_call_comes_exactly_before_or_after_its_effect(runtime: &str) {
    need!("disks");
    // `{}` stands for the turn in which the node was hit.
    let cases = [
        ("call = 'write', file = 'new'", "crash", "new=[] "),
        ("call = 'write', file = 'new', when = 'after'", "crash", "new=[{}] "),
        ("call = 'sync', file = 'new'", "power-loss", "new=[] "),
        ("call = 'sync', file = 'new', when = 'after'", "power-loss", "new=[{}] "),
        ("call = 'rename', nth = 2", "crash", "new=[{}] "),
        ("call = 'write', when = 'after', nth = 3", "crash", "new=[{}] "),
        ("call = 'rename', when = 'after'", "crash", "new=[none] saved=[{}]"),
    ];
    let steps = cases.map(|(call, verb, _)| {
        format!(
            "{{ hold-call = 'n2', {call}, name = 'held' }}, {{ {verb} = 'held' }}, {{ restart = 'held' }},
             {{ await = 'log', on = 'n2', matching = 'turn 2' }}"
        )
    });
    let lines = play(runtime, &steps.join(", ")).log_lines("n2", "");
    let starts = Vec::from_iter((1..lines.len()).filter(|index| lines[*index].starts_with("found")));
    assert_eq!(starts.len(), cases.len(), "{lines:?}");
    for ((call, _, expected), start) in cases.into_iter().zip(starts) {
        let turn = lines[..start].iter().rev().find_map(|line| line.strip_prefix("turn ")).unwrap();
        assert!(
            lines[start].contains(&expected.replace("{}", turn)),
            "{call} in turn {turn}: {}",
            lines[start]
        );
    }
}

fn a_held_thread_waits_for_the_heal_while_the_others_run(runtime: &str) {
    need!("disks");
    let steps = "{ hold-call = 'n2', call = 'sync', name = 'held' }, { sleep = '700ms' }, { heal = 'held' },
                 { await = 'log', on = 'n2', matching = 'turn' },
                 { hold-call = 'n2', call = 'sync', file = 'absent', within = '200ms' }";
    let work_dir = play(runtime, steps);
    let (held, healed) =
        (time(&work_dir.records("call", "ok")[0]), time(&work_dir.records("call", "invoke")[1]));
    let count =
        |text, from, to| times_of(&work_dir, "n2", text).iter().filter(|at| (from..to).contains(*at)).count();
    assert_eq!(count("turn", held, healed), 0);
    assert!(count("heard", held, healed) > 0 && count("turn", healed, f64::MAX) > 0);
    let missed = work_dir.records("call", "fail");
    assert!(
        missed[0]["value"]["note"].as_str().unwrap().contains("did not come within 200 ms"),
        "{missed:?}"
    );
}

fn one_call_of_each_kind_fails(runtime: &str) {
    need!("disks");
    let calls = ["'write'", "'sync', file = 'new'", "'rename'", "'send'", "'receive'"];
    let steps = calls.map(|call| {
        format!("{{ fail-call = 'n2', call = {call} }}, {{ await = 'log', on = 'n2', matching = 'turn' }}")
    });
    let mut failures = play(runtime, &steps.join(", ")).log_lines("n2", "failed");
    // A call that fails on a socket makes the program close it, which its other end may notice.
    failures.retain(|line| {
        !line.ends_with(&format!(" {}", libc::ECONNRESET)) && !line.ends_with(&format!(" {}", libc::EPIPE))
    });
    let errors = [
        ("write", libc::EIO),
        ("sync", libc::EIO),
        ("rename", libc::EIO),
        ("send", libc::ENOBUFS),
        ("receive", libc::ENOMEM),
    ];
    assert_eq!(failures, errors.map(|(call, error)| format!("{call} failed with {error}")));
}

fn a_reset_at_a_call_fails_it_and_ends_its_connection(runtime: &str) {
    need!("disks");
    // The hold keeps n1 from asking, so that n2's only sends are its own questions.
    let steps = "{ hold-call = 'n1', call = 'rename' }, { sleep = '100ms' },
                 { fail-call = 'n2', call = 'send', reset = true }, { await = 'log', on = 'n2', matching = 'echoed' }";
    let work_dir = play(runtime, steps);
    let (lines, reset) = (work_dir.log_lines("n2", ""), format!("send failed with {}", libc::ECONNRESET));
    let failure = lines.iter().position(|line| *line == reset).unwrap();
    let turn = lines[..failure].iter().rev().find_map(|line| line.strip_prefix("turn ")).unwrap();
    assert!(!work_dir.log_lines("n1", "heard").contains(&format!("heard ask {turn}")));
    // The program looks at its socket before it closes it.
    assert!(lines[failure..].contains(&"the connection has ended".to_owned()), "{lines:?}");
    assert!(lines[failure..].iter().any(|line| line.starts_with("echoed")));
}

fn a_lost_reply_resets_both_ends_after_its_request_has_arrived(runtime: &str) {
    let steps = "{ intercept = 'n2', matching = '^echo', nth = 2, how = 'drop', name = 'reply' },
                 { await = 'log', on = 'receiver:reply', matching = 'echoed' }, { sleep = '200ms' }";
    let work_dir = play(runtime, steps);
    let reset = format!("receive failed with {}", libc::ECONNRESET);
    let asker = work_dir.log_lines("n1", "");
    let failure = asker.iter().position(|line| *line == reset).unwrap();
    let turn = asker[..failure].iter().rev().find_map(|line| line.strip_prefix("turn ")).unwrap();
    assert!(work_dir.log_lines("n2", "heard").contains(&format!("heard ask {turn}")));
    assert!(
        !asker.contains(&format!("echoed {turn}"))
            && asker[failure..].iter().any(|line| line.starts_with("echoed"))
    );
    assert_eq!(work_dir.log_lines("n2", "failed"), [reset]);
}

#[test]
fn a_held_segment_is_not_overtaken_by_its_retransmissions_and_the_other_direction_goes_on() {
    need!("sandbox");
    let steps = "{ intercept = 'n1', matching = '^ask', nth = 1, name = 'request' }, { sleep = '1s' }, { heal = 'request' },
                 { await = 'log', on = 'n1', matching = 'echoed' }";
    let work_dir = play("sandbox", steps);
    let (held, healed) =
        (time(&work_dir.records("partition", "ok")[0]), time(&work_dir.records("heal", "invoke")[0]));
    let count = |node, from, to| {
        times_of(&work_dir, node, "echoed").iter().filter(|at| (from..to).contains(*at)).count()
    };
    assert_eq!(count("n1", held, healed), 0);
    assert!(count("n2", held, healed) > 0 && count("n1", healed, f64::MAX) > 0);
    assert_eq!(work_dir.log_lines("n1", "failed"), [""; 0]);
}

#[test]
fn an_idle_spell_stops_the_writes_and_is_not_held_against_the_system() {
    need!("sandbox");
    let work_dir = WorkDir::new();
    let steps =
        "{ crash = 'leader' }, { await = 'write-by-new-leader' }, { heal = 'all' }, { await = 'converged' },
                 { writes = 'candidates', rate = 0 }, { sleep = '5s' }";
    work_dir.write("plan.toml", &format!("step = [{steps}]"));
    let output = work_dir.dethrone(
        "run raft --nodes 3 --nemesis plan.toml --duration 0s --promise writes-resume-within=3s --json",
    );
    let result: Value = serde_json::from_str(&output.stdout).unwrap();
    assert_ne!(result["verdict"], "violated", "{result:#}");
    let [stopped, resumed] =
        [&work_dir.records("load", "ok")[0], &work_dir.records("load", "invoke")[1]].map(time);
    let sent = Vec::from_iter(work_dir.records("add", "invoke").iter().map(time));
    assert!(
        !sent.iter().any(|at| (stopped + 0.5..resumed).contains(at)) && sent.iter().any(|at| *at > resumed)
    );
}
