//! What to try after a hunt, judging by what it found and what it left untested. Pure.

use clap::ValueEnum;
use serde::Serialize;

use super::verdict::as_budget;
use super::{Hunt, KNOWN, matrix};
use crate::check::Verdict;
use crate::fault::FaultKind;
use crate::model::Property;
use crate::model::text::{counted, excerpt, listed, shell_command};
use crate::report::sentences::prefixed;

/// A longer hunt gets this many times the time of the last, and at least the default budget.
const LONGER: u64 = 4;
const MIN_LONGER_NS: u64 = 300_000_000_000;

/// The kinds of fault to suggest after the default ones, since most systems that keep data claim to survive them.
const WORTH_ADDING: [FaultKind; 4] =
    [FaultKind::PowerLoss, FaultKind::ClockDrift, FaultKind::DiskStall, FaultKind::Reboot];

#[derive(Serialize)]
pub struct NextStep {
    /// What to do, in a few words.
    action: String,
    /// What in the hunt's result calls for it. Text between backticks is code.
    why: String,
    command: Option<String>,
}

fn step(action: impl Into<String>, why: impl Into<String>, command: Option<String>) -> NextStep {
    NextStep { action: action.into(), why: why.into(), command }
}

fn code_list(names: impl IntoIterator<Item = impl ToString>) -> String {
    listed(names.into_iter().map(|name| format!("`{}`", excerpt(&name.to_string(), 100))), 30)
}

impl Hunt {
    /// The most pressing step comes first.
    pub(super) fn next_steps(&self) -> Vec<NextStep> {
        let mut steps = self.steps_for_finds();
        steps.extend(self.steps_to_finish());
        if self.verdict() != Verdict::Violated {
            steps.extend(self.steps_for_evidence());
        }
        // A hunt that stops at its first find says little about what a whole one would cover.
        if self.finds.is_empty() && self.covered.runs > self.covered.broken {
            steps.extend(self.steps_to_widen());
        }
        steps
    }

    fn has_flag(&self, flag: &str) -> bool {
        self.command.iter().any(|word| word.split('=').next() == Some(flag))
    }

    /// The hunt's command with the flags that are `removed` taken out, each with its value, and with `added` at the
    /// end. Its seed goes too, since that would draw the same plans again.
    fn again(&self, removed: &[&str], added: &[&str]) -> Option<String> {
        let is_removed = |flag: &str| flag == "--seed" || removed.contains(&flag);
        let (mut words, mut kept) = (self.command.iter().map(String::as_str), Vec::new());
        while let Some(word) = words.next() {
            match word.split_once('=') {
                Some((flag, _)) if is_removed(flag) => {}
                None if is_removed(word) => _ = words.next(),
                _ => kept.push(word),
            }
        }
        Some(shell_command(&[&kept, added].concat()))
    }

    fn steps_for_finds(&self) -> Vec<NextStep> {
        let mut steps = Vec::new();
        for find in self.finds.iter().filter(|find| self.stands(find)) {
            let (name, shrunk) = (&find.property, find.shrunk.as_ref());
            let Some(run) = shrunk.map(|shrunk| &shrunk.run).or(find.runs.first()) else { continue };
            let run = run.to_string_lossy();
            if shrunk.is_none_or(|shrunk| !shrunk.is_finished) {
                let how_far = if shrunk.is_some() { "did not finish shrinking" } else { "did not shrink" };
                let why = format!("The hunt {how_far} it. A shorter plan shows which faults matter.");
                let shrink = shell_command(&["shrink", &run, "--property", name]);
                steps.push(step(format!("Shrink the plan that violates `{name}`"), why, Some(shrink)));
            }
            let rate =
                shrunk.map(|shrunk| format!(" Before the fix, the plan showed it in {}.", shrunk.rate));
            let why = format!(
                "A replay runs your current programs, but with the workload file that was saved. If your fix is in that file, \
                 give the plan to `dethrone run` instead. Timing varies, so replay several times.{}",
                rate.unwrap_or_default()
            );
            let replay = shell_command(&["replay", &run, "--times", "10"]);
            steps.push(step(format!("Fix the violation of `{name}`, and check the fix"), why, Some(replay)));
        }
        if steps.is_empty() || self.sought.expect.is_some() {
            return steps;
        }
        if !self.has_flag("--keep-going") {
            let why = "The hunt stopped at its first violation, so there may be others.";
            steps.push(step("Look for other bugs", why, self.again(&[], &["--keep-going"])));
        }
        let why = format!(
            "Copy its entry from `{KNOWN}` in the hunt's directory to a file of your own, and give that file as \
             `--known`. A hunt then fails only on other violations."
        );
        steps.push(step("Accept a bug that you cannot fix yet", why, None));
        steps
    }

    fn steps_to_finish(&self) -> Vec<NextStep> {
        let sentence = |why: String| format!("The result is incomplete: {why}.");
        let mut steps =
            Vec::from_iter(self.why_stale().map(|why| step("Run the current hunt", sentence(why), None)));
        let missing = self.missing_numbers().next().filter(|_| self.is_joined);
        if let Some((number, why)) = missing.zip(self.missing_shards()) {
            let shard = format!("{number}/{}", self.sought.shards);
            let id = self.sought.id.iter().flat_map(|id| ["--hunt-id", id]);
            let command = self
                .again(&["--shard", "--hunt-id"], &Vec::from_iter(["--shard", &shard].into_iter().chain(id)));
            steps.push(step("Run the missing shards", sentence(why), command));
        } else if let Some(why) = self.why_unfinished().filter(|_| !self.is_joined) {
            steps.push(step("Run the hunt to its end", sentence(why), self.again(&[], &[])));
        }
        steps
    }

    /// What keeps a hunt from passing, or weakens its pass.
    fn steps_for_evidence(&self) -> Vec<NextStep> {
        let mut steps = Vec::new();
        if self.finds.iter().any(|find| !self.stands(find)) {
            let why = "A violation showed only with fast clocks, which may themselves be its cause.";
            steps.push(step("Hunt at real speed", why, self.again(&["--speed"], &["--speed", "1"])));
        }
        if self.promises_nothing() {
            let why = "Nothing is promised about leaders or data, so the hunt cannot pass. Add `--promise NAME`, or \
                       `promises` to the workload. `dethrone list` names the properties.";
            steps.push(step("Say what the system promises", why, None));
        }
        if let Some(run) = self.unsettled.iter().find(|run| !run.came_back) {
            let why = format!("In one run, {}. Its page is linked below.", excerpt(&run.why, 300));
            steps.push(step("Find out why a cluster never came back", why, None));
        }
        if let Some(run) = self.broken.first() {
            let (count, why) = (counted(self.covered.broken, "run"), excerpt(&run.why, 300));
            steps.push(step(
                "Find out why runs broke",
                format!("{count} ended in an error, the first in this one: {why}."),
                None,
            ));
        }
        steps.extend(self.step_for_owed_rounds());
        for (kind, why) in self.kinds_not_landed() {
            let why = format!(
                "You asked for this kind of fault, and the hunt cannot pass until one has had an effect{}.",
                prefixed(". So far, ", why.as_ref().map(|why| excerpt(why, 500)))
            );
            steps.push(step(format!("Make `{kind}` faults land, or stop asking for them"), why, None));
        }
        for (name, tally) in
            self.properties.iter().filter(|(_, it)| [it.passed, it.violated, it.known] == [0; 3])
        {
            steps.extend(tally.reason.as_ref().map(|reason| {
                let why = format!("No run tested it. In the last, {}.", excerpt(reason, 500));
                step(format!("Get evidence for `{name}`"), why, None)
            }));
        }
        steps
    }

    fn step_for_owed_rounds(&self) -> Option<NextStep> {
        let owed = Vec::from_iter(self.rounds().flat_map(|rounds| &rounds.owed));
        let left = format!(
            "The hunt has {} still to play, and cannot pass before then.",
            counted(owed.len(), "round")
        );
        let needs = self.rounds().filter_map(|rounds| rounds.needs_ns).max().map(as_budget);
        Some(match (needs, owed.iter().find_map(|round| round.why.as_ref())) {
            _ if owed.is_empty() => return None,
            _ if self.sought.search == "random" => {
                let why = "A random search plays no built-in round, and so cannot pass.";
                step("Use the guided search", why, self.again(&["--search"], &[]))
            }
            (None, Some(why)) => step(
                "Fix what keeps a round from being played",
                format!("{left} For one of them, {}.", excerpt(why, 500)),
                None,
            ),
            (needs, _) => {
                let needs = needs.map(|needs| format!(" All its rounds need about {needs}."));
                let why = format!(
                    "{left}{} Without `--budget`, it takes as long as they need.",
                    needs.unwrap_or_default()
                );
                step("Play the remaining rounds", why, self.again(&["--budget"], &[]))
            }
        })
    }

    /// Where else a bug may be.
    fn steps_to_widen(&self) -> Vec<NextStep> {
        if self.sought.search.starts_with("plan ") {
            let why = "This hunt played only the rounds of one plan. Without `--nemesis`, it plays every built-in round \
                       and then aims faults at the system's own messages and calls.";
            return vec![step("Search beyond this plan", why, self.again(&["--nemesis", "--budget"], &[]))];
        }
        let has_played_all = self.rounds().all(|rounds| rounds.owed.is_empty());
        let mut steps = Vec::from_iter(has_played_all.then(|| self.step_for_depth()));
        let asked = self.kinds_not_landed();
        let missed =
            self.covered.kinds.iter().filter(|kind| !self.has_landed(kind) && !asked.contains_key(kind));
        if let Some(missed) = Some(code_list(missed)).filter(|missed| has_played_all && !missed.is_empty()) {
            let why = format!(
                "The workload tolerates {missed}, but no such fault had an effect, so the verdict says nothing about \
                 them. The rounds that could not be played, below, give the reasons."
            );
            steps.push(step("Look at the faults that never landed", why, None));
        }
        let is_left_out = |kind: &&FaultKind| {
            !self.covered.kinds.contains(&kind.to_string()) && !self.has_landed(&kind.to_string())
        };
        let left_out = Vec::from_iter(FaultKind::value_variants().iter().filter(is_left_out));
        // The hunts of the first release did not record their kinds.
        if !self.covered.kinds.is_empty() && !left_out.is_empty() {
            let why = format!(
                "The hunt left out {}. Add only those that your system is meant to survive.",
                code_list(&left_out)
            );
            let first = FaultKind::DEFAULT.iter().chain(&WORTH_ADDING).find(is_left_out);
            let command =
                first.and_then(|kind| self.again(&["--budget"], &["--tolerate", &kind.to_string()]));
            steps.push(step("Try more kinds of fault", why, command));
        }
        let mut of_data = [
            Property::NoLostWrites,
            Property::Linearizable,
            Property::NoStaleWrites,
            Property::WorkRunsOnce,
            Property::NoOverlappingWork,
        ]
        .into_iter();
        if !self.promises_nothing() && !of_data.any(|it| self.properties.contains_key(it.name())) {
            let why = "No promise is about data or jobs, so lost writes and jobs that run twice would go unnoticed. \
                       Give the workload `[write]` and `[read]`, or `[work]`, and promise `no-lost-writes` or `work-runs-once`.";
            steps.push(step("Check the data too", why, None));
        }
        steps
    }

    /// Whether more of the same search is likely to find anything.
    fn step_for_depth(&self) -> NextStep {
        let covered = &self.covered;
        let empty = matrix::empty_cells(&covered.matrix);
        let untried = (empty > 0)
            .then(|| format!(" Of the combinations of moment, fault and role, {empty} are untried."));
        let states = match covered.late_states {
            Some(0) => "No new state appeared in the last quarter of the rounds.".to_owned(),
            Some(late) => format!(
                "New states were still appearing: {late} of the {} came in the last quarter of the rounds.",
                covered.states
            ),
            None => "The result does not show whether new states were still appearing.".to_owned(),
        };
        if covered.late_states == Some(0) && untried.is_none() {
            let why = format!(
                "{states} A longer hunt is less likely to find a bug than another size of cluster or other parameters."
            );
            return step("Change the cluster rather than the budget", why, None);
        }
        let each_shard = covered.time_ns / self.shards.len().max(1) as u64;
        let budget = as_budget(each_shard.saturating_mul(LONGER).max(MIN_LONGER_NS));
        let (mut added, mut why) = (vec!["--budget", &budget], states + &untried.unwrap_or_default());
        if !self.has_flag("--corpus") && !self.has_flag("--search") {
            added.extend(["--corpus", "corpus.json"]);
            why += " With `--corpus`, each hunt continues where the last one stopped.";
        }
        step("Hunt for longer", why, self.again(&["--budget"], &added))
    }
}
