//! A generated history of a million lines: a run of five nodes whose leader is paused every ten seconds.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use serde_json::{Value, json};

const LINES: usize = 1_000_000;
const NODES: [&str; 5] = ["n1", "n2", "n3", "n4", "n5"];
const TICK_NS: u64 = 20_000_000;
const TICKS_PER_EPOCH: u64 = 500;
const STALE_TICK: u64 = 25_250;
const LEADERLESS_TICKS: u64 = 25;

struct Writer {
    file: BufWriter<File>,
    lines: usize,
}

impl Writer {
    fn line(&mut self, line: &Value) -> Result<()> {
        self.lines += 1;
        Ok(writeln!(self.file, "{line}")?)
    }

    /// Writes an invocation and, 0.7 ms later, its completion. Lines are thus not quite in order of time.
    fn pair(&mut self, time: u64, mut line: Value, reply: Value) -> Result<()> {
        (line["time"], line["type"]) = (time.into(), "invoke".into());
        self.line(&line)?;
        (line["time"], line["type"]) = ((time + 700_000).into(), "ok".into());
        for (field, value) in reply.as_object().into_iter().flatten() {
            line[field] = value.clone();
        }
        self.line(&line)
    }

    fn change(&mut self, time: u64, f: &str, nodes: &[&str]) -> Result<()> {
        self.pair(time, json!({"process": "nemesis", "f": f, "value": {"nodes": nodes}}), json!({}))
    }
}

/// With `stale`, one write in the middle is accepted in the epoch before. Returns the number of lines.
pub fn write(path: &Path, stale: bool) -> Result<usize> {
    let mut out = Writer { file: BufWriter::new(File::create(path)?), lines: 0 };
    let run = json!({"workload": "synthetic", "plan": "pause-leader"});
    let promises = json!({
        "one-leader-per-epoch": true, "one-leader-at-a-time": true, "epochs-never-regress": "all",
        "no-stale-writes": true, "no-lost-writes": true, "elects-within": "5s",
    });
    out.line(&json!({"format": 1, "nodes": NODES, "model": "set", "promises": promises, "failover": "1s", "run": run}))?;
    out.change(0, "start", &NODES)?;
    let (mut tick, mut acknowledged) = (0, Vec::new());
    while out.lines < LINES {
        tick += 1;
        let (time, epoch, age) = (tick * TICK_NS, tick / TICKS_PER_EPOCH + 5, tick % TICKS_PER_EPOCH);
        let (leader, deposed) = (NODES[epoch as usize % 5], NODES[(epoch as usize - 1) % 5]);
        let has_deposed = tick >= TICKS_PER_EPOCH;
        match age {
            0 => out.change(time, "pause", &[deposed])?,
            100 if has_deposed => out.change(time, "resume", &[deposed])?,
            _ => {}
        }
        for (node, process) in NODES.into_iter().zip(0..) {
            let (time, value) = (time + 1_000_000 + process * 100_000, tick * 5 + process);
            let unknown = json!({"type": "info", "error": "timed out"});
            let (answer, outcome) = match age >= LEADERLESS_TICKS {
                _ if has_deposed && node == deposed && age < 100 => (unknown.clone(), unknown),
                false => {
                    (json!({"leads": false, "epoch": epoch}), json!({"type": "fail", "error": "status 409"}))
                }
                true => {
                    acknowledged.push(value);
                    let known = match stale && tick == STALE_TICK && node == deposed {
                        true => json!({"epoch": epoch - 1, "leader": deposed}),
                        false => json!({"epoch": epoch, "leader": leader}),
                    };
                    (json!({"leads": node == leader, "epoch": epoch, "leader": leader}), known)
                }
            };
            out.pair(time, json!({"process": value * 2, "f": "probe", "node": node}), answer)?;
            out.pair(
                time,
                json!({"process": value * 2 + 1, "f": "add", "node": node, "value": value}),
                outcome,
            )?;
        }
    }
    let end = (tick + 1) * TICK_NS;
    out.pair(
        end,
        json!({"process": 0, "f": "read", "node": "n1", "final": true}),
        json!({"value": acknowledged}),
    )?;
    let ending = json!({"ending": "finished"});
    out.line(
        &json!({"time": end + TICK_NS, "process": "nemesis", "type": "info", "f": "end", "value": ending}),
    )?;
    out.file.flush()?;
    Ok(out.lines)
}
