//! What a hunt does with the violations that a known finding accounts for.
//!
//! A round may have more faults than the finding lists, and those may have caused another bug. So some such rounds are
//! played again, whole and with only the finding's faults.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::Result;

use super::Hunter;
use super::cluster::Cluster;
use super::known::Case;
use super::suspects::DoubtedRound;
use crate::check::{Finding, Violation};
use crate::history::History;
use crate::launcher::FinishedRun;
use crate::model::Property;

/// How often each of the two plans is played, and how often the whole one must show the violation to be another bug.
const TRIES: usize = 5;
const MIN_SHOWN: usize = 3;

/// No budget is long enough to play more doubted rounds again.
const MAX_DOUBTED: usize = 500;

/// The known findings that a run shows, by their indexes, and the properties that have no other violation in it.
#[derive(Default)]
pub struct KnownInRun {
    pub findings: BTreeSet<usize>,
    pub properties: Vec<Property>,
}

impl Hunter {
    /// The first violation of a property that no known finding accounts for.
    pub(super) fn first_new<'f>(
        &self,
        cluster: &Cluster,
        history: &History,
        finding: &'f Finding,
    ) -> Option<&'f Violation> {
        let case =
            |violation| Case { history, rounds: &cluster.rounds, property: finding.property, violation };
        finding
            .outcome
            .violations()
            .iter()
            .find(|violation| case(violation).among(&self.options.known).is_none())
    }

    /// Counts the known findings that a run shows.
    pub(super) fn record_known(&mut self, cluster: &Cluster, finished: &FinishedRun) -> KnownInRun {
        let mut shown = KnownInRun::default();
        for &Finding { property, ref outcome, .. } in &finished.findings.properties {
            let mut known = 0;
            for violation in outcome.violations() {
                let case = Case { history: &finished.history, rounds: &cluster.rounds, property, violation };
                let Some(index) = case.among(&self.options.known) else { continue };
                known += 1;
                shown.findings.insert(index);
                if let Some((whole, _)) = case.round()
                    && let Some(reduced) = self.options.known[index].without_other_faults(whole)
                    && self.doubted.iter().all(|it| it.property != property || it.whole.steps != whole.steps)
                {
                    let (whole, summary) = (whole.clone(), violation.summary.clone());
                    match self.doubted.len() < MAX_DOUBTED {
                        true => self.doubted.push(DoubtedRound { property, summary, whole, reduced }),
                        false => self.result.covered.unchecked_known += 1,
                    }
                }
            }
            shown.properties.extend((known > 0 && known == outcome.violations().len()).then_some(property));
        }
        shown.findings.iter().for_each(|index| self.result.known[*index].count += 1);
        shown
    }

    /// Keeps a run if it is the first to show one of these known findings.
    pub(super) fn keep_known(
        &mut self,
        mut findings: BTreeSet<usize>,
        mut finished: FinishedRun,
    ) -> Result<()> {
        findings.retain(|index| self.result.known[*index].run.is_none());
        if !findings.is_empty() {
            let run = finished.keep()?;
            findings.into_iter().for_each(|index| self.result.known[index].run = Some(run.clone()));
        }
        Ok(())
    }

    /// Makes a find of the first doubted round whose violation needs faults that its known finding does not list.
    pub(super) fn settle_doubts(&mut self) -> Result<()> {
        let deadline = Instant::now() + self.budget / 3;
        let mut doubted = std::mem::take(&mut self.doubted);
        // The fewer steps a round has, the likelier it is that its violation needs them all.
        doubted.sort_by_key(|round| round.whole.steps.len());
        for DoubtedRound { property, summary, whole, reduced } in doubted {
            if !self.finds.is_empty() {
                break;
            }
            let activity = "telling a known finding from a new one";
            let sought = self.unknown(property, &whole, &summary);
            let mut shrinker = self.shrinker(sought.clone(), 1.0, Some(deadline))?;
            let without = shrinker.measure(&reduced, TRIES, activity)?.rate;
            if without.shown > 0 {
                continue;
            }
            let with = shrinker.measure(&whole, TRIES, activity)?;
            let Some(finished) =
                with.evidence.filter(|_| without.tried == TRIES && with.rate.shown >= MIN_SHOWN)
            else {
                self.result.covered.unchecked_known += 1;
                continue;
            };
            self.record_replayed(&sought, whole, finished)?;
        }
        Ok(())
    }
}
