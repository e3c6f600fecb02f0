//! The intervals in which a node ran but gave no answer, and so may have led unseen.

use std::collections::{BTreeSet, HashSet};
use std::ops::Range;

use crate::check::group::{Group, invoked_in};
use crate::check::intervals::IntervalSet;
use crate::fault::process::ProcessHeal::{Restart, Resume};
use crate::fault::{Action, Heal, Impact};
use crate::history::{Call, Phase};
use crate::model::Node;
use Absence::{Down, Paused};
use Transition::{Leaves, Returns};

/// The time between two answers of one node, minus the time in which it was paused or down or the harness was starved.
pub struct Gap<'h> {
    pub node: &'h str,
    pub pieces: Vec<Range<u64>>,
    /// An overlap no longer than this is too short for the probes to detect.
    pub tolerated: u64,
}

/// Every gap that is longer than `bound`, and than the probes' own resolution.
pub fn gaps<'h>(group: &Group<'h>, bound: u64) -> Vec<Gap<'h>> {
    let (history, mut gaps) = (group.history, Vec::new());
    let times = || group.probes.values().flatten().map(|probe| probe.invoked);
    let Some((start, end)) = times().min().zip(times().max()) else { return gaps };
    let named = history.setup.candidates.iter().map(|node| node.as_str());
    let probed = group.probes.keys().map(|&node| group.text(node));
    for node in BTreeSet::from_iter(named.chain(probed)) {
        let probes = group.probes_of(node);
        let excused: IntervalSet = group.starved.iter().chain(absences(group, node, probes)).collect();
        let answers = probes.iter().filter(|probe| probe.is_ok()).map(|probe| (probe.completed, probe.leads));
        let mut before = (start, false);
        for after in answers.chain([(end, false)]) {
            // Between two denials a node would have to gain leadership and lose it again, which takes a failover.
            let election = if before.1 || after.1 { 0 } else { group.failover };
            let (between, tolerated) = (before.0..after.0, bound.max(group.silence).max(election));
            if after.0.saturating_sub(before.0) > tolerated && excused.length_outside(&between) > tolerated {
                gaps.push(Gap { node, pieces: excused.gaps(between), tolerated });
            }
            before = after;
        }
    }
    gaps
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Absence {
    Paused,
    Down,
}

/// A change in whether a node runs. It applies to the named process, or to all processes if none is named.
enum Transition {
    Leaves(Absence, Option<String>),
    Returns(Absence, Option<String>),
}

/// When a node was paused, down or still starting.
fn absences(group: &Group, node: &str, probes: &[&Call]) -> Vec<Range<u64>> {
    let changes = &group.history.nemesis.changes;
    let first_start = changes.iter().find(|change| change.action == Action::Start);
    let start_up = first_start.and_then(|start| Some(start.ended? - start.began)).unwrap_or(0);
    let (mut intervals, mut reasons, mut since) = (Vec::new(), HashSet::new(), None);
    for (time, step) in transitions(group, node) {
        match step {
            Leaves(absence, process) => {
                reasons.insert((absence, process));
                since = since.or(Some(time));
            }
            Returns(absence, process) => {
                // A process that was killed is no longer paused.
                let ends = |earlier: Absence| earlier == absence || absence == Down;
                reasons.retain(|(earlier, earlier_process)| {
                    !(ends(*earlier) && (process.is_none() || process == *earlier_process))
                });
                let back = match absence {
                    Paused => time.saturating_add(group.silence),
                    Down => {
                        // A program is starting while its port is closed, or for about as long as it first took.
                        let later = invoked_in(probes, time..u64::MAX);
                        let refusals = later.iter().take_while(|probe| probe.outcome == Phase::Fail);
                        let answer = later.iter().find(|probe| probe.is_ok());
                        let answered = answer.map_or(u64::MAX, |answer| answer.completed);
                        let usual = time.saturating_add(start_up.saturating_mul(2));
                        refusals.map(|refusal| refusal.completed).fold(usual, u64::max).min(answered)
                    }
                };
                if reasons.is_empty() {
                    intervals.push(since.take().unwrap_or(time)..back);
                }
            }
        }
    }
    intervals.extend(since.map(|since| since..u64::MAX));
    intervals
}

/// A node's transitions, in order of time. Another harness's notes count if they use our fault names and list nodes.
fn transitions(group: &Group, node: &str) -> Vec<(u64, Transition)> {
    let (nemesis, mut steps) = (&group.history.nemesis, Vec::new());
    let includes = |nodes: &[Node]| nodes.iter().any(|hit| hit.as_str() == node);
    for change in nemesis.changes.iter().filter(|change| change.affects(node)) {
        let ended = change.ended.unwrap_or(u64::MAX);
        steps.push(match (change.impact(), change.heal().cloned()) {
            (Some(Impact::Paused(process)), _) => (change.began, Leaves(Paused, process)),
            (Some(Impact::Down(process)), _) => (change.began, Leaves(Down, process)),
            (_, Some(Heal::Process(Resume { process }))) => (ended, Returns(Paused, process)),
            (_, Some(Heal::Process(Restart { process }))) => (ended, Returns(Down, process)),
            _ => continue,
        });
    }
    for (exits, step) in [(&nemesis.exits, Leaves as fn(_, _) -> _), (&nemesis.respawns, Returns)] {
        let node_exits = exits.iter().filter(|exit| includes(&exit.nodes));
        steps.extend(node_exits.map(|exit| (exit.time, step(Down, exit.process.clone()))));
    }
    for note in nemesis.foreign.iter().filter(|note| includes(&note.nodes)) {
        let step = match note.f.as_str() {
            "crash" | "kill" | "stop" => Leaves(Down, None),
            "restart" | "start" => Returns(Down, None),
            "pause" => Leaves(Paused, None),
            "resume" => Returns(Paused, None),
            _ => continue,
        };
        steps.push((note.time, step));
    }
    steps.sort_by_key(|(time, _)| *time);
    steps
}
