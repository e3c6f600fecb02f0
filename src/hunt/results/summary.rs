//! A hunt's account in sentences, and laid out for a terminal. They may hold text from a history.

use std::fmt;
use std::path::Path;

use super::{Find, Hunt, Rate, Shrunk, Tally};
use crate::check::Verdict;
use crate::model::duration::length;
use crate::model::text::{self, counted, excerpt, listed, printable};
use crate::report::{summary, words};

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.shown, counted(self.tried, "run"))
    }
}

impl Tally {
    /// How its verdict came about.
    pub(super) fn words(&self) -> String {
        match (self.verdict(), &self.reason) {
            (Verdict::Violated, _) => format!("shown in {}", counted(self.violated, "run")),
            (Verdict::Passed, _) => format!("on evidence from {}", counted(self.passed, "run")),
            (_, Some(reason)) => format!("no run gave evidence; in the last, {}", excerpt(reason, 500)),
            (_, None) => "no run gave evidence".to_owned(),
        }
    }
}

impl Hunt {
    pub(super) fn title(&self) -> String {
        let (sought, seeds) = (&self.sought, listed(self.shards.iter().map(|part| part.seed), 3));
        let part = match &self.shards[..] {
            _ if self.is_joined => format!(" in {} shards", sought.shards),
            [part] if sought.shards > 1 => {
                format!(", shard {} of {}, seed {seeds}", part.number, sought.shards)
            }
            _ => format!(", seed {seeds}"),
        };
        let speed = sought.speed.map(|speed| format!(", speed {speed}")).unwrap_or_default();
        let id = sought.id.as_ref().map(|id| format!(", id {id}")).unwrap_or_default();
        format!("Hunt of {}{part}{speed}{id}", text::title(&sought.workload, sought.variant.as_deref()))
    }

    pub(super) fn conclusion(&self) -> String {
        let verdict = self.verdict();
        let reason = words::reason_for(verdict, &self.promised_with(verdict), self.doubt().as_ref());
        match verdict {
            Verdict::Passed => {
                let (runs, failovers) =
                    (counted(self.covered.runs, "run"), counted(self.covered.failovers, "failover"));
                format!("{reason} through {runs} and {failovers}")
            }
            _ => reason,
        }
    }

    /// How hard it tried.
    pub(super) fn counts(&self) -> Vec<String> {
        let covered = &self.covered;
        let (time, broken) = (length(covered.time_ns), covered.broken);
        let broken = match (broken, covered.unsettled) {
            (0, 0) => String::new(),
            (_, 0) => format!(", of which {broken} broke"),
            (0, unsettled) => format!(", of which {unsettled} did not settle"),
            (_, unsettled) => format!(", of which {broken} broke and {unsettled} did not settle"),
        };
        let sizes = covered.sizes.iter().map(|(size, runs)| format!("{runs} on {}", counted(*size, "node")));
        let faults = covered.faults.iter().map(|(kind, count)| format!("{count} {kind}"));
        let detailed =
            |head: String, parts: String| if parts.is_empty() { head } else { format!("{head}: {parts}") };
        let total = covered.faults.values().fold(0, |sum: usize, count| sum.saturating_add(*count));
        let at_least = if self.is_joined { "at least " } else { "" };
        vec![
            detailed(format!("{} in {time}{broken}", counted(covered.runs, "run")), listed(sizes, 9)),
            format!(
                "search: {}; {} of {} ready-made rounds, and {}",
                self.sought.search,
                covered.ready_made,
                covered.ready_made_offered,
                counted(covered.generated, "generated plan")
            ),
            detailed(format!("{} landed", counted(total, "fault")), listed(faults, 9)),
            format!(
                "{}, {at_least}{} of the cluster",
                counted(covered.failovers, "failover"),
                counted(covered.states, "state")
            ),
        ]
    }

    /// The runs that were kept though they violated nothing, and the rounds that could not be played.
    pub(super) fn notes(&self) -> Vec<String> {
        let line = |what, why: &str, run: &Path| {
            format!("a run {what}: {}; see {}", excerpt(why, 300), run.display())
        };
        let broken = self.broken.iter().map(|broken| line("broke", &broken.why, &broken.run));
        let unsettled = self.unsettled.iter().map(|kept| line("did not settle", &kept.why, &kept.run));
        broken.chain(unsettled).chain(self.round_lines()).collect()
    }

    /// The result for people, ending with the verdict and a newline.
    pub fn summary(&self) -> String {
        let line = |(name, tally): (&String, &Tally)| {
            format!(
                "{} {}",
                summary::badge(tally.verdict()),
                printable(&format!("{name}, {}", tally.words()))
            )
        };
        let tallies = |promised| {
            self.properties.iter().filter(|(_, tally)| tally.promised == promised).map(line).collect()
        };
        let safe = |lines: Vec<String>| Vec::from_iter(lines.iter().map(|line| printable(line)));
        let sections = [
            ("Promised", tallies(true)),
            ("Not promised, but expected to be violated", tallies(false)),
            ("Found", safe(self.finds.iter().flat_map(Find::lines).collect())),
            ("Covered", safe(self.counts())),
            ("Notes", safe(self.notes())),
        ];
        summary::lay_out(&self.title(), sections, self.verdict(), &self.conclusion())
    }
}

impl Find {
    pub(super) fn lines(&self) -> Vec<String> {
        let mut details = vec![excerpt(&self.summary, 1000)];
        for (node, log) in &self.logs {
            details.push(format!("The last lines from {node}:"));
            details.extend(log.iter().map(|line| format!("  | {}", excerpt(line, 500))));
        }
        details.extend(self.at_real_speed.map(|rate| match rate.shown {
            0 => format!(
                "At real speed it did not hold: it showed in {rate}. The speed itself may be the cause."
            ),
            _ => format!("At real speed it held: it showed in {rate}."),
        }));
        if let Some(run) = self.runs.first() {
            details.push(format!("Report: {}", page(run)));
            details.push(format!("Replay: {}", text::command(&["replay", &run.to_string_lossy()])));
        }
        details.extend(self.shrunk.iter().flat_map(shrunk_lines));
        let head =
            format!("{}, after {}, in {}", self.property, length(self.after_ns), counted(self.count, "run"));
        [head].into_iter().chain(details.into_iter().map(|line| format!("  {line}"))).collect()
    }
}

pub fn shrunk_lines(shrunk: &Shrunk) -> Vec<String> {
    let size = |steps, nodes| format!("{} on {}", counted(steps, "step"), counted(nodes, "node"));
    let (from, to) = (size(shrunk.from_steps, shrunk.from_nodes), size(shrunk.steps.len(), shrunk.nodes));
    let change = if from == to { format!("Still {to}") } else { format!("Shrunk from {from} to {to}") };
    let stop = if shrunk.is_finished { "" } else { " when shrinking had to stop" };
    let head = format!("{change}{stop}, which showed it in {}:", shrunk.rate);
    let steps = shrunk.steps.iter().map(|step| format!("    {step}"));
    let ways = [
        format!("Its report: {}", page(&shrunk.run)),
        format!("As a test: {}", text::command(&shrunk.command)),
    ];
    [head].into_iter().chain(steps).chain(ways).collect()
}

fn page(run: &Path) -> String {
    run.join("report.html").display().to_string()
}
