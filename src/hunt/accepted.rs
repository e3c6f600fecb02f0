//! What a hunt does with the violations that a known finding accounts for.
//!
//! A round may have more faults than the finding lists, and those may have caused another bug. So some such rounds are
//! played again, whole and with only the finding's faults.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;

use super::Hunter;
use super::candidate::CandidatePlan;
use super::cluster::Cluster;
use super::results::{Accepted, Rate};
use super::suspects::DoubtedRound;
use crate::check::{Finding, Violation};
use crate::launcher::FinishedRun;
use crate::model::Property;

/// How often each of the two plans is played, and how often the whole one must show the violation to be another bug.
const TRIES: usize = 5;
const MIN_SHOWN: usize = 3;

impl Hunter {
    /// The index of the known finding that accounts for a violation, and of its round.
    fn known_as(
        &self,
        finished: &FinishedRun,
        property: Property,
        violation: &Violation,
    ) -> Option<(usize, usize)> {
        let mut known = self.options.known.iter().enumerate();
        known
            .find_map(|(index, known)| Some((index, known.round_of(&finished.history, property, violation)?)))
    }

    /// The first violation of a property that no known finding accounts for.
    pub(super) fn first_new<'f>(
        &self,
        finished: &FinishedRun,
        finding: &'f Finding,
    ) -> Option<&'f Violation> {
        finding.outcome.violations().iter().find(|it| self.known_as(finished, finding.property, it).is_none())
    }

    /// Counts the known findings that a run shows. Returns the properties that have no other violation in it.
    pub(super) fn record_known(&mut self, cluster: &Cluster, finished: &FinishedRun) -> Vec<Property> {
        let (mut shown, mut properties) = (BTreeSet::new(), Vec::new());
        for Finding { property, outcome, .. } in &finished.findings.properties {
            let known =
                Vec::from_iter(outcome.violations().iter().map(|it| self.known_as(finished, *property, it)));
            properties.extend((!known.is_empty() && !known.contains(&None)).then_some(*property));
            shown.extend(known.into_iter().flatten());
        }
        for (index, round) in &shown {
            let (known, whole) = (&self.options.known[*index], cluster.rounds[*round].clone());
            let verbs = |plan: &CandidatePlan| BTreeSet::from_iter(plan.steps.iter().map(|step| step.verb()));
            let is_new = self
                .doubted
                .iter()
                .all(|it| it.property != known.property || verbs(&it.whole) != verbs(&whole));
            let reduced = known.without_other_faults(&whole).filter(|_| is_new);
            self.doubted.extend(reduced.map(|reduced| DoubtedRound {
                property: known.property,
                whole,
                reduced,
            }));
        }
        for index in BTreeSet::from_iter(shown.into_iter().map(|(index, _)| index)) {
            self.result.known[index].count += 1;
        }
        properties
    }

    /// Keeps the first run that shows each known finding, if it shows nothing else.
    pub(super) fn keep_known(&mut self, mut finished: FinishedRun) -> Result<()> {
        let is_first = |known: &Accepted| known.count > 0 && known.run.is_none();
        let shows = |index: usize| {
            let property = self.options.known[index].property;
            let violations = finished.findings.properties.iter().filter(|it| it.property == property);
            let mut violations = violations.flat_map(|it| it.outcome.violations());
            violations
                .any(|it| self.known_as(&finished, property, it).is_some_and(|(known, _)| known == index))
        };
        let firsts = Vec::from_iter(
            (0..self.result.known.len()).filter(|it| is_first(&self.result.known[*it]) && shows(*it)),
        );
        if !firsts.is_empty() {
            let run = finished.keep()?;
            firsts.into_iter().for_each(|index| self.result.known[index].run = Some(run.clone()));
        }
        Ok(())
    }

    /// Makes a find of the first doubted round whose violation needs faults that its known finding does not list.
    pub(super) fn settle_doubts(&mut self) -> Result<()> {
        let deadline = Instant::now() + self.budget / 3;
        let mut doubted = std::mem::take(&mut self.doubted);
        // The fewer steps a round has, the likelier it is that its violation needs them all.
        doubted.sort_by_key(|round| round.whole.steps.len());
        for DoubtedRound { property, whole, reduced } in doubted {
            if !self.finds.is_empty() {
                break;
            }
            let (mut shrinker, activity) =
                (self.shrinker(property, 1.0, Some(deadline))?, "telling a known finding from a new one");
            match shrinker.measure(&reduced, TRIES, activity)?.rate {
                Rate { shown: 0, tried: TRIES } => {}
                Rate { shown, .. } => {
                    self.result.covered.unchecked_known += usize::from(shown == 0);
                    continue;
                }
            }
            let results = shrinker.measure(&whole, TRIES, activity)?;
            let Some(finished) = results.evidence.filter(|_| results.rate.shown >= MIN_SHOWN) else {
                continue;
            };
            let (_, first) =
                finished.findings.earliest(|it| it.property == property).expect("it is the evidence");
            self.result.count(&finished.history, &finished.findings, whole.nodes, |_| true, &[]);
            self.record_find(property, first.clone(), true, (&[whole], 1.0), finished)?;
        }
        Ok(())
    }
}
