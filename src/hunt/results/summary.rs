//! A hunt's result as a terminal summary, as JSON and as a digest for the templates.
//!
//! The sentences may contain text from a history. The stories of violations are on the pages.

use std::path::Path;

use super::{Accepted, Find, Hunt, Rate, Shrunk, Tally, Unplayed, matrix};
use crate::check::Verdict;
use crate::model::Property;
use crate::model::duration::format_length;
use crate::model::text::{self, counted, excerpt, listed, printable};
use crate::report::sentences::{prefixed, reason_for};
use crate::report::{Digest, Entry, Expectation, scope_of_pass, summary};

impl Tally {
    pub(super) fn explanation(&self) -> String {
        match (self.verdict(), &self.reason) {
            (Verdict::Violated, _) => format!("shown in {}", counted(self.violated, "run")),
            (Verdict::Passed, _) if self.known > 0 => {
                format!("in {}, but for known findings in {} more", counted(self.passed, "run"), self.known)
            }
            (Verdict::Passed, _) => format!("on evidence from {}", counted(self.passed, "run")),
            _ if self.violated > 0 => {
                format!("violated only with fast clocks, in {}", counted(self.violated, "run"))
            }
            _ if self.known > 0 => format!("no run gave evidence, and {} showed known findings", self.known),
            (_, Some(reason)) => format!("no run gave evidence; in the last, {}", excerpt(reason, 500)),
            (_, None) => "no run gave evidence".to_owned(),
        }
    }
}

impl Hunt {
    fn title(&self) -> String {
        let (sought, seeds) = (&self.sought, listed(self.shards.iter().map(|shard| shard.seed), 3));
        let shards = match &self.shards[..] {
            _ if self.is_joined => format!(" in {} shards", sought.shards),
            [it] if sought.shards > 1 => format!(", shard {} of {}, seed {seeds}", it.number, sought.shards),
            _ => format!(", seed {seeds}"),
        };
        let (speed, id) = (prefixed(", speed ", sought.speed), prefixed(", id ", sought.id.as_ref()));
        format!("Hunt of {}{shards}{speed}{id}", text::title(&sought.workload, sought.variant.as_deref()))
    }

    /// The count of failovers, in words. Several primaries have none.
    fn failovers(&self) -> Option<String> {
        let has_one_leader = !self.sought.promises.contains_key(Property::OneSideTakesWrites.name());
        has_one_leader.then(|| counted(self.covered.failovers, "failover"))
    }

    fn conclusion(&self) -> String {
        let verdict = self.verdict();
        let reason = reason_for(verdict, &self.promised_with(verdict), self.doubt().as_ref());
        let (runs, failovers) = (counted(self.covered.runs, "run"), prefixed(" and ", self.failovers()));
        let shown =
            Some(self.known.iter().filter(|known| known.count > 0).count()).filter(|count| *count > 0);
        let known = prefixed(", but for ", shown.map(|count| counted(count, "known finding")));
        if verdict == Verdict::Passed { format!("{reason} through {runs}{failovers}{known}") } else { reason }
    }

    fn faults(&self) -> usize {
        self.covered.faults.values().copied().fold(0, usize::saturating_add)
    }

    fn counts(&self) -> Vec<String> {
        let (covered, search) = (&self.covered, &self.sought.search);
        let problems = match (covered.broken, covered.unsettled) {
            (0, 0) => String::new(),
            (broken, 0) => format!(", of which {broken} broke"),
            (0, unsettled) => format!(", of which {unsettled} did not settle"),
            (broken, unsettled) => format!(", of which {broken} broke and {unsettled} did not settle"),
        };
        let runs =
            format!("{} in {}{problems}", counted(covered.runs, "run"), format_length(covered.time_ns));
        let sizes = covered.sizes.iter().map(|(size, runs)| format!("{runs} on {}", counted(*size, "node")));
        let faults = covered.faults.iter().map(|(kind, count)| format!("{count} {kind}"));
        let detailed = |head, parts: String| if parts.is_empty() { head } else { format!("{head}: {parts}") };
        let rounds = format!("{} of {} ready-made rounds", covered.ready_made, covered.ready_made_offered);
        let at_least = if self.is_joined { "at least " } else { "" };
        let failovers = self.failovers().map(|failovers| failovers + ", ").unwrap_or_default();
        let states = counted(covered.states, "state");
        let fast = prefixed(&format!("; {} at speeds up to ", covered.fast_runs), covered.top_speed);
        let discarded = Some(covered.discarded).filter(|count| *count > 0);
        let discarded = prefixed("; fast runs discarded: ", discarded);
        let counts = [
            detailed(runs, listed(sizes, 9)) + &fast + &discarded,
            format!("search: {search}; {rounds}, and {}", counted(covered.generated, "generated plan")),
            detailed(counted(self.faults(), "fault") + " landed", listed(faults, 9)),
            format!("{failovers}{at_least}{states} of the cluster"),
        ];
        counts.into_iter().chain(matrix::headline(&covered.matrix)).collect()
    }

    /// The runs that were kept without a violation, each with what happened to it, why, and its directory.
    pub(super) fn kept_runs(&self) -> impl Iterator<Item = (&str, &str, &Path)> {
        let broken = self.broken.iter().map(|it| ("broke", &*it.why, &*it.run));
        let unsettled = self.unsettled.iter().map(|it| ("did not settle", &*it.why, &*it.run));
        broken.chain(unsettled).chain(self.discarded.iter().map(|it| ("was discarded", &*it.why, &*it.run)))
    }

    /// Lists the runs that were kept without a violation, and the rounds that were not played although there was time.
    fn notes(&self) -> Vec<String> {
        let run = |(what, why, dir): (_, _, &Path)| {
            format!("a run {what}: {}; see {}", excerpt(why, 300), dir.display())
        };
        let round = |what, it: &Unplayed| {
            let (round, why) = (excerpt(&it.round, 200), excerpt(it.why.as_ref()?, 500));
            Some(format!("the round \"{round}\" of {} {what}: {why}", it.plan))
        };
        let mut notes = Vec::from_iter(self.kept_runs().map(run));
        notes.extend(self.remarks());
        // These notes qualify a pass, and would bury a violation. The hunt's page always has them.
        if self.verdict() != Verdict::Violated {
            let unplayable = self.rounds().flat_map(|rounds| &rounds.unplayable);
            notes.extend(unplayable.filter_map(|it| round("cannot be played", it)));
        }
        // A random search plays no required round, and its verdict already says so.
        if self.sought.search != "random" {
            notes.extend(self.rounds().flat_map(|it| &it.owed).filter_map(|it| round("was not played", it)));
        }
        notes
    }

    /// What limited the search as a whole.
    pub(super) fn remarks(&self) -> Vec<String> {
        let without_calls = self.covered.without_calls.as_ref().map(|why| excerpt(why, 500));
        let without_calls = without_calls.map(|why| format!("no fault was aimed at a system call: {why}"));
        let unchecked = Some(self.covered.unchecked_known).filter(|count| *count > 0).map(|count| {
            format!(
                "{} showed a known finding along with other faults, and may hide another bug: the time ran out, or it showed too seldom to tell",
                counted(count, "round")
            )
        });
        without_calls.into_iter().chain(unchecked).collect()
    }

    /// What a promise's pass does not cover, if the hunt has other results that seem to contradict it.
    fn scope(&self, name: &str, tally: &Tally) -> Option<&'static str> {
        let has_lost_writes =
            self.properties.get(Property::NoLostWrites.name()).is_some_and(|it| it.violated > 0);
        scope_of_pass(name.parse().ok()?, has_lost_writes, false)
            .filter(|_| tally.verdict() == Verdict::Passed)
    }

    /// The summary ends with the verdict and a newline.
    pub fn summary(&self) -> String {
        let line = |(name, tally): (&String, &Tally)| {
            let scope = summary::scope_suffix(self.scope(name, tally));
            summary::badge(tally.verdict()) + &printable(&format!(" {name}, {}{scope}", tally.explanation()))
        };
        let tallies = |promised| self.properties.iter().filter(move |(_, tally)| tally.promised == promised);
        let safe = |lines: Vec<String>| Vec::from_iter(lines.iter().map(|line| printable(line)));
        let sections = [
            ("Promised", tallies(true).map(line).collect()),
            ("Not promised, but expected to be violated", tallies(false).map(line).collect()),
            ("Found", safe(self.finds.iter().flat_map(Find::lines).collect())),
            ("Known findings", safe(self.known.iter().map(Accepted::line).collect())),
            ("Covered", safe(self.counts())),
            (
                "Moments covered, by fault and situation",
                safe(if self.finds.is_empty() { matrix::table(&self.covered.matrix) } else { Vec::new() }),
            ),
            ("Notes", safe(self.notes())),
        ];
        summary::lay_out(&self.title(), &sections, self.verdict(), &self.conclusion())
    }

    pub fn json(&self) -> serde_json::Value {
        let mut json = serde_json::to_value(self).unwrap_or_default();
        json["verdict"] = self.verdict().name().into();
        if self.verdict() == Verdict::Inconclusive {
            json["reason"] = self.conclusion().into();
        }
        for (name, tally) in &self.properties {
            json["properties"][name]["verdict"] = tally.verdict().name().into();
        }
        json
    }
}

impl Digest {
    pub fn of_hunt(hunt: &Hunt) -> Self {
        let sought = &hunt.sought;
        let entry = |(name, tally): (&String, &Tally)| {
            let property: Property = name.parse().ok()?;
            let finds = hunt.finds.iter().filter(|find| find.property == *name);
            let finds = Vec::from_iter(finds.map(|find| excerpt(&find.summary, 1000)));
            Some(Entry {
                terms: name.clone()
                    + &prefixed(" = ", sought.promises.get(name).and_then(|terms| terms.as_str())),
                scope: hunt.scope(name, tally),
                promised: tally.promised,
                verdict: tally.verdict().name(),
                reason: Some(if finds.is_empty() { tally.explanation() } else { finds.join("; ") }),
                ..Entry::of(property)
            })
        };
        let expectation = sought.expect.as_ref().and_then(|name| {
            let verdict = hunt.properties.get(name)?.verdict();
            // What one shard has found stands, even if the other shards are incomplete.
            let doubt = if verdict == Verdict::Violated { hunt.why_stale() } else { hunt.why_incomplete() };
            Some(Expectation::of(name.parse().ok()?, verdict, doubt.as_deref()))
        });
        let finds = hunt.finds.iter().flat_map(Find::lines).map(|line| line.trim().to_owned());
        Self {
            title: excerpt(&hunt.title(), 300),
            class: format!("{}{}.hunt", sought.workload, prefixed(".", sought.variant.as_ref())),
            verdict: hunt.verdict().name(),
            conclusion: hunt.conclusion(),
            outcome: expectation.as_ref().map_or(hunt.verdict(), |expectation| expectation.outcome),
            expectation,
            doubt: hunt.doubt(),
            command: text::shell_command(&hunt.command),
            is_run: true,
            is_hunt: true,
            properties: hunt.properties.iter().filter_map(entry).collect(),
            unchecked: Vec::new(),
            counts: hunt.counts(),
            notes: finds
                .chain(hunt.known.iter().map(|it| format!("known: {}", it.line())))
                .chain(hunt.notes())
                .collect(),
            seconds: hunt.covered.time_ns as f64 / 1e9,
            failovers: hunt.covered.failovers,
            faults: hunt.faults(),
        }
    }
}

impl Accepted {
    fn line(&self) -> String {
        let seen = match self.count {
            0 => "did not show".to_owned(),
            count => format!(
                "showed in {}{}",
                counted(count, "run"),
                prefixed("; see ", self.run.as_deref().map(page))
            ),
        };
        format!("{}, \"{}\", {seen}", self.property, excerpt(&self.description, 300))
    }
}

impl Find {
    fn lines(&self) -> Vec<String> {
        let mut details = vec![excerpt(&self.summary, 1000)];
        for (node, log) in &self.logs {
            details.push(format!("The last lines from {node}:"));
            details.extend(log.iter().map(|line| format!("  | {}", excerpt(line, 500))));
        }
        details.extend(self.at_real_speed.map(at_real_speed));
        if let Some(run) = self.runs.first() {
            details.push(format!("Report: {}", page(run)));
            details.push(format!("Replay: {}", text::shell_command(&["replay", &run.to_string_lossy()])));
        }
        details.extend(self.shrunk.iter().flat_map(shrunk_lines));
        let (after, runs) = (format_length(self.after_ns), counted(self.count, "run"));
        let head =
            format!("{}, after {after}{}, in {runs}", self.property, prefixed(" at speed ", self.speed));
        [head].into_iter().chain(details.into_iter().map(|line| format!("  {line}"))).collect()
    }
}

pub(super) fn at_real_speed(rate: Rate) -> String {
    match rate.shown {
        0 => format!("It did not show at real speed ({rate}), so the fast clocks may be its cause."),
        _ => format!("It also showed at real speed, in {rate}."),
    }
}

/// What shrinking achieved, with no full stop.
pub(super) fn shrinking(shrunk: &Shrunk) -> String {
    let size = |steps, nodes| format!("{} on {}", counted(steps, "step"), counted(nodes, "node"));
    let (from, to) = (size(shrunk.from_steps, shrunk.from_nodes), size(shrunk.steps.len(), shrunk.nodes));
    let change = if from == to { format!("Still {to}") } else { format!("Shrunk from {from} to {to}") };
    let stop =
        if shrunk.is_finished { "" } else { " when its --budget or an interruption stopped the shrinking" };
    format!("{change}{stop}. This plan reproduced the violation in {}", shrunk.rate)
}

pub fn shrunk_lines(shrunk: &Shrunk) -> Vec<String> {
    let mut lines = vec![format!("{}:", shrinking(shrunk))];
    lines.extend(shrunk.steps.iter().map(|step| format!("    {step}")));
    lines.push(format!("Its report: {}", page(&shrunk.run)));
    lines.push(format!("As a test: {}", text::shell_command(&shrunk.command)));
    lines
}

fn page(run: &Path) -> String {
    run.join("report.html").display().to_string()
}
