//! Writes a simulated run as the history that `dethrone run` would have recorded in format 1.

use serde_json::{Map, Value, json};

use super::cluster::{ExitCause, FAILOVER, Fault, Run, TICK_MS, Tick};
use crate::check::tests::script::Script;

const NAMES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];

// When each kind of event happens, in milliseconds from the start of its tick. The nemesis acts before all of them.
const EXIT_AT: u64 = 20;
const PROBE_AT: u64 = 30;
const WRITE_AT: u64 = 40;

/// How many milliseconds a probe or a write takes.
const LATENCY: u64 = 5;

pub fn record(run: &Run) -> Script {
    let first = &run.ticks[0];
    let (nodes, failover) = (&NAMES[first.all()], format!("{}ms", FAILOVER as u64 * TICK_MS));
    let mut script = Script::new(
        json!({"nodes": nodes, "candidates": nodes, "quorum": first.quorum(), "failover": failover, "run": {}}),
    );
    change(&mut script, 0, "start", &json!({"nodes": nodes}));
    for (index, tick) in run.ticks.iter().enumerate() {
        let start = index as u64 * TICK_MS;
        if tick.new_faults > 0 {
            inject(&mut script, start, tick);
        } else if tick.faults.is_empty() && index > 0 {
            heal(&mut script, start, &run.ticks[index - 1].faults);
        }
        if let Some((node, cause)) = tick.exit {
            exit(&mut script, start + EXIT_AT, node, cause);
        }
        tick.all().for_each(|node| probe(&mut script, start + PROBE_AT, tick, node));
        if run.has_writes {
            tick.all().for_each(|node| write(&mut script, start + WRITE_AT, tick, node));
        }
    }
    script.record(run.ticks.len() as u64 * TICK_MS, "info", "end", &json!({"ending": "finished"}));
    script
}

/// Records a change that lands after one millisecond.
fn change(script: &mut Script, time: u64, f: &str, value: &Value) {
    script.record(time, "invoke", f, value);
    script.record(time + 1, "ok", f, value);
}

/// Records the newest fault of a tick.
fn inject(script: &mut Script, time: u64, tick: &Tick) {
    let unheard = |listener| tick.all().filter(move |&speaker| !tick.hears(listener, speaker));
    let rows = tick.all().filter(|&listener| unheard(listener).next().is_some());
    let links: Map<_, _> = rows
        .map(|listener| (NAMES[listener].into(), unheard(listener).map(|node| NAMES[node]).collect()))
        .collect();
    let cut = |a: usize, b: usize, what| json!({"nodes": [NAMES[a], NAMES[b]], "links": links, "disturbed": {}, "what": what});
    let (f, value) = match *tick.faults.last().unwrap() {
        Fault::Crash(node) => ("crash", json!({"nodes": [NAMES[node]]})),
        Fault::Pause(node) => ("pause", json!({"nodes": [NAMES[node]]})),
        Fault::StepClock(node) => {
            ("clock", json!({"nodes": [NAMES[node]], "clock": {"kind": "step", "by_ns": 30_000_000_000_i64}}))
        }
        Fault::Isolate(node) => {
            ("partition", json!({"nodes": [NAMES[node]], "links": links, "disturbed": {}}))
        }
        Fault::Cut(a, b) => ("partition", cut(a, b, "cut links")),
        Fault::OneWayCut(a, b) => ("partition", cut(a, b, "one-way cut")),
    };
    change(script, time, f, &value);
}

/// Records the heal of all faults. One line heals the whole network.
fn heal(script: &mut Script, time: u64, faults: &[Fault]) {
    let (mut changes, mut partitioned) = (Vec::new(), Vec::new());
    for fault in faults {
        match *fault {
            Fault::Crash(node) => changes.push(("restart", json!({"nodes": [NAMES[node]]}))),
            Fault::Pause(node) => changes.push(("resume", json!({"nodes": [NAMES[node]]}))),
            Fault::StepClock(node) => {
                changes.push(("clock", json!({"nodes": [NAMES[node]], "clock": {"kind": "reset"}})));
            }
            Fault::Isolate(node) => partitioned.push(NAMES[node]),
            Fault::Cut(a, b) | Fault::OneWayCut(a, b) => partitioned.extend([NAMES[a], NAMES[b]]),
        }
    }
    partitioned.sort_unstable();
    partitioned.dedup();
    if !partitioned.is_empty() {
        changes.insert(0, ("heal", json!({"nodes": partitioned, "links": {}, "disturbed": {}})));
    }
    for ((f, value), time) in changes.iter().zip((time..).step_by(2)) {
        change(script, time, f, value);
    }
}

fn exit(script: &mut Script, time: u64, node: usize, cause: ExitCause) {
    let cause = match cause {
        ExitCause::Code => json!({"code": 1}),
        ExitCause::Signal => json!("signal"),
        ExitCause::Killed => json!("killed"),
        ExitCause::Panic => json!("panic"),
    };
    let value =
        json!({"nodes": [NAMES[node]], "process": "main", "note": "process `main` ended", "cause": cause});
    script.record(time, "info", "exit", &value);
    change(script, time + 1, "restart", &json!({"nodes": [NAMES[node]]}));
}

fn probe(script: &mut Script, time: u64, tick: &Tick, node: usize) {
    let during = (time, time + LATENCY);
    match tick.answer(node) {
        Some(leads) => script.probe(during, NAMES[node], leads, tick.nodes[node].epoch),
        None => script.call(during, json!({"f": "probe", "node": NAMES[node]}), json!({"type": "fail"})),
    };
}

fn write(script: &mut Script, time: u64, tick: &Tick, node: usize) {
    let reply = match tick.accepts_write(node) {
        true => json!({"leader": NAMES[node], "epoch": tick.nodes[node].epoch}),
        false => json!({"type": "fail"}),
    };
    script.add((time, time + LATENCY), NAMES[node], time + node as u64, reply);
}
