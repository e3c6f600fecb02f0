//! What all the checks found in one history.

use super::measures::Measures;
use super::outcome::{Outcome, Verdict, Violation};
use crate::history::Omission;
use crate::model::{Promises, Property};

#[derive(Debug)]
pub struct Finding {
    pub property: Property,
    pub promised: bool,
    pub outcome: Outcome,
}

/// A kind of fault that a run did not test.
#[derive(Clone, Debug)]
pub struct LeftOut {
    /// The kind's name in `tolerates`.
    pub kind: String,
    pub why: String,
    /// Whether the user asked for it, so that the run cannot pass without it.
    pub was_asked_for: bool,
}

impl LeftOut {
    pub(super) fn of(omission: &Omission) -> Self {
        Self {
            kind: omission.kind.to_string(),
            why: omission.why.clone(),
            was_asked_for: omission.is_asked_for,
        }
    }
}

/// The verdicts on one history.
#[derive(Debug)]
pub struct Findings {
    pub(crate) promises: Promises,
    /// Every promise, then each other property for which there is evidence.
    pub(crate) properties: Vec<Finding>,
    /// The other properties, each with the reason why it could not be checked.
    pub(crate) unchecked: Vec<(Property, String)>,
    /// Why the history as a whole cannot pass.
    pub(crate) doubt: Option<String>,
    /// Why a violation of some promise may have gone unobserved.
    pub(crate) blind_spot: Option<String>,
    pub(crate) left_out: Vec<LeftOut>,
    pub(crate) measures: Measures,
}

impl Findings {
    /// The overall verdict, which only promised properties decide.
    pub fn verdict(&self) -> Verdict {
        Verdict::of_promises(|verdict| !self.promised_with(verdict).is_empty(), self.doubt.is_some())
    }

    /// The first violation among the selected findings.
    pub(crate) fn earliest(&self, select: impl Fn(&Finding) -> bool) -> Option<(Property, &Violation)> {
        let selected = self.properties.iter().filter(|finding| select(finding));
        let firsts = selected.filter_map(|found| Some((found.property, found.outcome.violations().first()?)));
        firsts.min_by_key(|(_, first)| first.time)
    }

    /// The verdict on one property, promised or not.
    pub fn verdict_of(&self, property: Property) -> Verdict {
        let finding = self.properties.iter().find(|finding| finding.property == property);
        finding.map_or(Verdict::Inconclusive, |finding| finding.outcome.verdict())
    }

    /// Whether a violation stands even if the clocks were fast. Computing gets no faster, so it may then rightly outlast
    /// a bound, or a timeout on which a program exits.
    pub(crate) fn stands_at_any_speed(&self, property: Property) -> bool {
        // A job takes longer on a fast clock, and a user's own check may depend on anything.
        let may_be_timed =
            matches!(property, Property::NoOverlappingWork | Property::WorkRunsOnce | Property::Own(_));
        property.is_safety() && self.promises.bound(property).is_none() && !may_be_timed
    }

    /// The names of the promises that got this verdict.
    pub(crate) fn promised_with(&self, verdict: Verdict) -> Vec<&'static str> {
        let matches = |finding: &&Finding| finding.promised && finding.outcome.verdict() == verdict;
        self.properties.iter().filter(matches).map(|finding| finding.property.name()).collect()
    }

    /// Why the overall verdict is inconclusive, if it is, and what to change.
    pub(crate) fn reason(&self) -> Option<String> {
        let of_a_promise = |finding: &Finding| match &finding.outcome {
            Outcome::Inconclusive(reason) => Some(format!("{}: {reason}", finding.property.name())),
            _ => None,
        };
        let reason = self.doubt.clone().or_else(|| self.properties.iter().find_map(of_a_promise));
        reason.filter(|_| self.verdict() == Verdict::Inconclusive)
    }
}
