//! What a hunt does with a violation: it keeps the run, tries the round again at real speed, and shrinks it.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;

use super::candidate::CandidatePlan;
use super::known::{Case, KnownFinding};
use super::results::{self, Find, MAX_KEPT};
use super::suspects::{self, OpenFind};
use super::{Hunter, Search, Shrinker, Sought};
use crate::check::{Finding, Findings, Violation};
use crate::launcher::{self, FinishedRun};
use crate::model::duration::{nanoseconds, rounded};
use crate::model::{Property, crash_pattern, text};
use crate::report;

/// How many times a find is tried at real speed, and how many times each smaller plan is tried.
const TRIES: usize = 5;

/// A panic may have a word that differs each time. So the last of this many finds of a property takes all further crashes.
const MAX_CRASHES: usize = 5;

impl Hunter {
    /// The earliest violation that the hunt looks for, of those that are `first` for their properties. One that stands whatever the speed goes first.
    pub(super) fn sought_violation<'f>(
        &self,
        findings: &'f Findings,
        speed: f64,
        first: impl Fn(&'f Finding) -> Option<&'f Violation>,
    ) -> Option<(Property, &'f Violation)> {
        let is_sought =
            |it: &Finding| self.options.expect.map_or(it.promised, |expect| expect == it.property);
        let firsts = findings
            .properties
            .iter()
            .filter(|it| is_sought(it))
            .filter_map(|it| Some((it.property, first(it)?)));
        firsts.min_by_key(|(property, first)| {
            (speed > 1.0 && !findings.stands_at_any_speed(*property), first.time)
        })
    }

    /// Runs belong to the same find if their first violations are of one kind.
    pub(super) fn record_find(
        &mut self,
        property: Property,
        first: Violation,
        stands: bool,
        (rounds, speed): (&[CandidatePlan], f64),
        mut finished: FinishedRun,
    ) -> Result<()> {
        if let Some(auto) = self.auto_speed.as_mut().filter(|_| !stands) {
            auto.fell_behind(speed);
        }
        let suspects = suspects::of(rounds, &finished.history, property, first.time);
        let known = self.result.finds.iter().position(|find| find.is_of(property.name(), &first.summary));
        let past_limit = || {
            let mut alike =
                self.result.finds.iter().enumerate().filter(|(_, find)| find.property == property.name());
            alike.nth(MAX_CRASHES - 1).map(|(index, _)| index)
        };
        let known = known.or_else(past_limit);
        let index = known.unwrap_or(self.result.finds.len());
        if known.is_none() {
            self.result.finds.push(Find { property: property.name().to_owned(), ..Find::default() });
        }
        let find = &mut self.result.finds[index];
        find.count += 1;
        if suspects[0].name != Search::GENERATED {
            *find.rounds.entry(suspects[0].description.clone()).or_default() += 1;
        }
        // Better evidence takes the place of the find's run. So does any new run of a find that did not hold.
        let takes_over = match self.finds.iter().find(|open| open.index == index) {
            Some(open) => open.speed > 1.0 && speed == 1.0 || stands && !open.stands,
            None => stands || find.runs.len() < MAX_KEPT,
        };
        if !takes_over {
            if find.runs.len() < MAX_KEPT {
                find.runs.push(finished.keep()?);
            }
            return Ok(());
        }
        let (run, spent) = (finished.keep()?, self.began.elapsed());
        if self.finds.iter().all(|open| open.index == index) {
            launcher::link_latest(&self.config.options.results, &run);
        }
        if known.is_none() {
            (find.after_ns, find.origin) = (nanoseconds(spent), Some(suspects[0].origin.to_string()));
            let message = format!("Found after {}: {}: {}", rounded(spent), property.name(), first.summary);
            self.workers.display.say(&text::printable(&text::excerpt(&message, 500)));
        }
        find.logs = report::last_log_lines(&finished.history, &first).into_iter().collect();
        find.known_entry = Case { history: &finished.history, rounds, property, violation: &first }.entry();
        (find.summary, find.at_real_speed) = (first.summary, None);
        find.speed = Some(speed).filter(|speed| *speed > 1.0);
        find.runs.insert(0, run);
        self.finds.retain(|open| open.index != index);
        self.finds.push(OpenFind { property, index, suspects, speed, stands });
        self.save()
    }

    /// Tries each fast find at real speed, even if the budget is used up. One that depends on the speed and does not
    /// show there is no longer open.
    pub(super) fn confirm_finds(&mut self) -> Result<()> {
        let mut other_crashes = Vec::new();
        for mut open in std::mem::take(&mut self.finds) {
            let fast = open.speed;
            if fast > 1.0 {
                let finished = self.confirm(&mut open)?;
                other_crashes.extend(finished.map(|it| (self.sought(&open), open.suspects[0].clone(), it)));
            }
            if open.speed == 1.0 || open.stands {
                self.result.confirm(open.property);
                self.finds.push(open);
            } else if let Some(auto) = &mut self.auto_speed {
                auto.rule_out(fast);
            }
            self.save()?;
        }
        other_crashes
            .into_iter()
            .try_for_each(|(sought, plan, finished)| self.record_replayed(&sought, plan, finished))
    }

    /// Makes a find of a run in which a plan was played again at real speed, and showed a new violation.
    pub(super) fn record_replayed(
        &mut self,
        sought: &Sought,
        plan: CandidatePlan,
        finished: FinishedRun,
    ) -> Result<()> {
        let first = sought.cases(&plan, &finished).next().expect("the run has shown it").violation.clone();
        self.result.count(&finished.history, &finished.findings, plan.nodes, |_| true, &[]);
        self.record_find(sought.property, first, true, (&[plan], 1.0), finished)
    }

    /// Returns a run that showed another crash, if none showed the find's own.
    fn confirm(&mut self, open: &mut OpenFind) -> Result<Option<FinishedRun>> {
        if open.suspects.len() > 1 {
            let deadline = Some(Instant::now() + self.budget / 5);
            let mut shrinker = self.shrinker_for(open, open.speed, deadline)?;
            if let Some(culprit) = shrinker.find_culprit(&open.suspects)? {
                open.suspects = vec![culprit];
            }
        }
        let mut shrinker = self.shrinker_for(open, 1.0, None)?;
        let sample = shrinker.measure(&open.suspects[0], TRIES, "trying the find at real speed")?;
        let find = &mut self.result.finds[open.index];
        find.at_real_speed = Some(sample.rate).filter(|rate| rate.tried > 0);
        if let Some(mut finished) = sample.evidence {
            find.runs.push(finished.keep()?);
            open.suspects.truncate(1);
            open.speed = 1.0;
        }
        Ok(sample.other_crash.filter(|_| sample.rate.shown == 0))
    }

    /// Shrinks each find in its share of the time left.
    pub(super) fn shrink_finds(&mut self) -> Result<()> {
        let finds = if self.options.shrinks { std::mem::take(&mut self.finds) } else { Vec::new() };
        if self.options.budget.is_none() {
            // A late find still gets its third of the time for shrinking.
            self.budget = self.budget.max(self.began.elapsed() * 3 / 2);
        }
        for (remaining, open) in (1..=finds.len() as u32).rev().zip(finds) {
            let deadline = Instant::now() + self.budget.saturating_sub(self.began.elapsed()) / remaining;
            let file = self.result.finds[open.index].runs[0].join(results::SHRUNK);
            let shrunk =
                self.shrinker_for(&open, open.speed, Some(deadline))?.shrink(open.suspects, &file)?;
            let find = &mut self.result.finds[open.index];
            shrunk.iter().for_each(|shrunk| find.known_entry.clone_from(&shrunk.known_entry));
            find.shrunk = shrunk;
            self.save()?;
        }
        Ok(())
    }

    /// The violations of a plan that are no known finding. One that fits both the plan's faults and the `summary` of
    /// its violation cannot be told from them.
    pub(super) fn unknown(&self, property: Property, plan: &CandidatePlan, summary: &str) -> Sought {
        let steps = Vec::from_iter(&plan.steps);
        let is_other = |known: &&KnownFinding| {
            known.faults.is_empty() || !known.has_its_faults_in(&steps) || !known.allows_summary(summary)
        };
        Sought {
            known: self.options.known.iter().filter(is_other).cloned().collect(),
            ..Sought::any(property)
        }
    }

    /// Takes neither another crash nor a known finding for this find.
    fn sought(&self, open: &OpenFind) -> Sought {
        let summary = &self.result.finds[open.index].summary;
        let crash = crash_pattern(open.property, summary);
        Sought { crash, ..self.unknown(open.property, &open.suspects[0], summary) }
    }

    fn shrinker_for(
        &mut self,
        open: &OpenFind,
        speed: f64,
        deadline: Option<Instant>,
    ) -> Result<Shrinker<'_>> {
        self.shrinker(self.sought(open), speed, deadline)
    }

    pub(super) fn shrinker(
        &mut self,
        sought: Sought,
        speed: f64,
        deadline: Option<Instant>,
    ) -> Result<Shrinker<'_>> {
        Ok(Shrinker {
            workers: &mut self.workers,
            config: Arc::new(self.config.at_speed(speed)?),
            sought,
            expects_violation: self.options.expect.is_some(),
            keeps_cluster_size: self.config.options.choices.nodes.is_some(),
            tries: TRIES,
            deadline,
        })
    }
}
