//! `result.json`. Outside scripts depend on it: add fields, and never change one.

use serde_json::{Map, Value, json};

use super::advice::advice;
use super::{notes, sources};
use crate::check::{Finding, Findings, Measures, Outcome, Violation};
use crate::history::History;

/// The limit on the lines that a violation lists under `instances`. Its `count` is always the total.
const MAX_INSTANCES: usize = 100;

pub fn json(history: &History, findings: &Findings) -> Value {
    let properties =
        findings.properties.iter().map(|it| (it.property.name().into(), property(history, it, findings)));
    let left_out = findings.left_out.iter();
    let left_out = left_out.map(|it| json!({"kind": it.kind, "why": it.why, "asked_for": it.was_asked_for}));
    without_nulls(json!({
        "format": 1,
        "history": history.path.to_string_lossy(),
        "run": history.setup.run,
        "verdict": findings.verdict().name(),
        "reason": findings.reason(),
        "promises": findings.promises,
        "properties": Map::from_iter(properties),
        "measures": measures(&findings.measures),
        "left_out": Some(Vec::from_iter(left_out)).filter(|kinds| !kinds.is_empty()),
        "notes": notes::notes(history, findings),
    }))
}

fn property(history: &History, finding: &Finding, findings: &Findings) -> Value {
    without_nulls(json!({
        "promised": finding.promised,
        "verdict": finding.outcome.verdict().name(),
        "reason": if let Outcome::Inconclusive(reason) = &finding.outcome { Some(reason) } else { None },
        "advice": advice(finding, findings),
        "violations": Vec::from_iter(finding.outcome.violations().iter().map(|one| violation(history, one))),
    }))
}

fn violation(history: &History, violation: &Violation) -> Value {
    let logs = sources::last_log_lines(history, violation).into_iter();
    let logs = Map::from_iter(logs.map(|(node, lines)| (node, lines.into())));
    without_nulls(json!({
        "summary": violation.summary,
        "lines": violation.lines,
        "count": violation.instances.len(),
        "instances": violation.instances[..violation.instances.len().min(MAX_INSTANCES)],
        "time_ns": violation.time,
        "duration_ns": violation.duration,
        "logs": Some(logs).filter(|logs| !logs.is_empty()),
    }))
}

fn measures(measures: &Measures) -> Value {
    let writes = &measures.writes;
    without_nulls(json!({
        "duration_ns": measures.duration,
        "starved_ns": measures.starved,
        "elections": measures.elections.len(),
        "failovers": measures.failovers(),
        "failover_times_ns": measures.failover_times(),
        "longest_write_gap_ns": measures.longest_write_gap,
        "no_leader_ns": measures.leaderless,
        "two_leaders_ns": measures.contested,
        "epochs_burnt": measures.burnt_epochs,
        "faults": {"landed": measures.faults_landed, "not_landed": measures.faults_not_landed},
        "probes": measures.probes,
        "writes": without_nulls(json!({
            "acknowledged": writes.acknowledged,
            "failed": writes.failed,
            "unknown": writes.unknown,
            "lost": writes.lost,
            "duplicated": Some(writes.duplicated).filter(|count| *count > 0),
        })),
        "packets": measures.packets.as_ref().map(|packets| without_nulls(json!({
            "forwarded": packets.forwarded,
            "dropped": packets.dropped,
            "lost_by_harness": packets.lost,
            "per_election": packets.per_election,
        }))),
        "work": measures.work,
        "redirects": Some(&measures.redirects).filter(|counts| !counts.is_empty()),
        "unreadable_replies": measures.unreadable,
    }))
}

fn without_nulls(mut object: Value) -> Value {
    if let Value::Object(fields) = &mut object {
        fields.retain(|_, value| !value.is_null());
    }
    object
}
