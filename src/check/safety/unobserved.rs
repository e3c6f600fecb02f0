//! The stretches in which a node ran but gave no answer, and so may have led unseen.

use std::collections::HashSet;
use std::ops::Range;

use crate::check::group::Group;
use crate::check::intervals::IntervalSet;
use crate::check::run::invoked_in;
use crate::fault::process::ProcessHeal;
use crate::fault::{Action, Heal, Impact};
use crate::history::{Call, Phase};
use crate::model::Node;
use crate::model::duration::nanoseconds;

/// The time between two answers of one node, less the time for which it was paused or down or the harness starved.
pub struct Gap<'h> {
    pub node: &'h str,
    pub pieces: Vec<Range<u64>>,
    /// An overlap no longer than this is finer than the probes can see.
    pub tolerated: u64,
}

/// Every gap that is longer than `bound`, and than the probes' own resolution.
pub fn gaps<'h>(group: &Group<'h>, bound: u64) -> Vec<Gap<'h>> {
    let (history, mut gaps) = (group.history, Vec::new());
    let all_probes = || group.probes.values().flatten();
    let (Some(start), Some(end)) =
        (all_probes().map(|probe| probe.invoked).min(), all_probes().map(|probe| probe.invoked).max())
    else {
        return gaps;
    };
    let starved = IntervalSet::starved(history);
    let failover = history.setup.failover.map_or(0, nanoseconds);
    let named = history.setup.candidates.iter().map(|node| node.as_str());
    let probed = group.probes.keys().map(|&node| group.text(node));
    for node in std::collections::BTreeSet::from_iter(named.chain(probed)) {
        let probes = history.symbols.find(node).and_then(|node| group.probes.get(&node));
        let probes = probes.map_or(&[][..], Vec::as_slice);
        let excused: IntervalSet = absences(group, node, probes).into_iter().chain(starved.iter()).collect();
        let answers = probes.iter().filter(|probe| probe.is_ok()).map(|probe| (probe.completed, probe.leads));
        let mut before = (start, false);
        for after in answers.chain([(end, false)]) {
            // Between two noes a node would have to win the lead and lose it again, which takes a failover.
            let resolution =
                if before.1 || after.1 { group.silence() } else { group.silence().max(failover) };
            let (between, tolerated) = (before.0..after.0, bound.max(resolution));
            if between.end.saturating_sub(between.start) > tolerated
                && excused.length_outside(&between) > tolerated
            {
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

/// What the nemesis's lines say of one node's processes: of the one that is named, or else of all.
enum Step {
    Leaves(Absence, Option<String>),
    Returns(Absence, Option<String>),
}

/// When a node was paused, down or still starting.
fn absences(group: &Group, node: &str, probes: &[&Call]) -> Vec<Range<u64>> {
    let changes = &group.history.nemesis.changes;
    let first_start = changes.iter().find(|change| change.action == Action::Start);
    let start_up = first_start.and_then(|start| Some(start.ended? - start.began)).unwrap_or(0);
    let (mut stretches, mut reasons, mut since) = (Vec::new(), HashSet::new(), None);
    for (time, step) in steps(group, node) {
        match step {
            Step::Leaves(absence, process) => {
                reasons.insert((absence, process));
                since = since.or(Some(time));
            }
            Step::Returns(absence, process) => {
                // A process that was killed is no longer paused.
                let ends = |earlier: Absence| earlier == absence || absence == Absence::Down;
                reasons.retain(|(earlier, own)| !(ends(*earlier) && (process.is_none() || process == *own)));
                let back = match absence {
                    Absence::Paused => time.saturating_add(group.silence()),
                    Absence::Down => {
                        // A program is starting while its port is closed, or for about as long as it first took.
                        let later = invoked_in(probes, time..u64::MAX);
                        let refusals = later.iter().take_while(|probe| probe.outcome == Phase::Fail);
                        let answered = later
                            .iter()
                            .find(|probe| probe.is_ok())
                            .map_or(u64::MAX, |probe| probe.completed);
                        let usual = time.saturating_add(start_up.saturating_mul(2));
                        refusals.map(|refusal| refusal.completed).fold(usual, u64::max).min(answered)
                    }
                };
                if reasons.is_empty() {
                    stretches.push(since.take().unwrap_or(time)..back);
                }
            }
        }
    }
    stretches.extend(since.map(|since| since..u64::MAX));
    stretches
}

/// In order of time. Another harness's notes count where they use a run's words and name their nodes.
fn steps(group: &Group, node: &str) -> Vec<(u64, Step)> {
    use Absence::{Down, Paused};
    let (nemesis, mut steps) = (&group.history.nemesis, Vec::new());
    let reaches = |nodes: &[Node]| nodes.iter().any(|hit| hit.as_str() == node);
    for change in nemesis.changes.iter().filter(|change| reaches(&change.nodes)) {
        let ended = change.ended.unwrap_or(u64::MAX);
        steps.push(match (change.impact(), change.heal().cloned()) {
            (Some(Impact::Paused(process)), _) => (change.began, Step::Leaves(Paused, process)),
            (Some(Impact::Down(process)), _) => (change.began, Step::Leaves(Down, process)),
            (_, Some(Heal::Process(ProcessHeal::Resume { process }))) => {
                (ended, Step::Returns(Paused, process))
            }
            (_, Some(Heal::Process(ProcessHeal::Restart { process }))) => {
                (ended, Step::Returns(Down, process))
            }
            _ => continue,
        });
    }
    for (exits, step) in [(&nemesis.exits, Step::Leaves as fn(_, _) -> _), (&nemesis.respawns, Step::Returns)]
    {
        let own = exits.iter().filter(|exit| reaches(&exit.nodes));
        steps.extend(own.map(|exit| (exit.time, step(Down, exit.process.clone()))));
    }
    for note in nemesis.foreign.iter().filter(|note| reaches(&note.nodes)) {
        let step = match note.f.as_str() {
            "crash" | "kill" | "stop" => Step::Leaves(Down, None),
            "restart" | "start" => Step::Returns(Down, None),
            "pause" => Step::Leaves(Paused, None),
            "resume" => Step::Returns(Paused, None),
            _ => continue,
        };
        steps.push((note.time, step));
    }
    steps.sort_by_key(|(time, _)| *time);
    steps
}
