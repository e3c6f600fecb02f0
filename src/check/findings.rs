//! What all the checks found in one history.

use super::measures::Measures;
use super::outcome::{Outcome, Verdict, Violation};
use crate::model::{Promises, Property};

/// What was found about one property.
#[derive(Debug)]
pub struct Finding {
    pub property: Property,
    pub promised: bool,
    pub outcome: Outcome,
}

/// A kind of fault that a run did not test.
#[derive(Clone, Debug)]
pub struct LeftOut {
    /// As `tolerates` names it.
    pub kind: String,
    pub why: String,
    /// Whether the user asked for it, so that the run cannot pass without it.
    pub was_asked_for: bool,
}

/// The verdicts on one history.
#[derive(Debug)]
pub struct Findings {
    pub(crate) promises: Promises,
    /// Every promise, then each other property for which there is evidence.
    pub(crate) properties: Vec<Finding>,
    /// The rest, each with why nothing can be said of it.
    pub(crate) unchecked: Vec<(Property, String)>,
    /// Why the history as a whole cannot pass.
    pub(crate) doubt: Option<String>,
    /// Why some promise may have been broken unseen.
    pub(crate) blind_spot: Option<String>,
    pub(crate) left_out: Vec<LeftOut>,
    pub(crate) measures: Measures,
}

impl Findings {
    /// The overall verdict, which only promised properties decide.
    pub fn verdict(&self) -> Verdict {
        Verdict::of_promises(|verdict| !self.promised_with(verdict).is_empty(), self.doubt.is_some())
    }

    /// The first violation among the findings that `matter`.
    pub(crate) fn earliest(&self, matter: impl Fn(&Finding) -> bool) -> Option<(Property, &Violation)> {
        let found = self.properties.iter().filter(|finding| matter(finding));
        let firsts =
            found.filter_map(|finding| Some((finding.property, finding.outcome.violations().first()?)));
        firsts.min_by_key(|(_, first)| first.time)
    }

    /// The verdict on one property, promised or not.
    pub fn verdict_of(&self, property: Property) -> Verdict {
        let finding = self.properties.iter().find(|finding| finding.property == property);
        finding.map_or(Verdict::Inconclusive, |finding| finding.outcome.verdict())
    }

    /// The names of the promises that got this verdict.
    pub(crate) fn promised_with(&self, verdict: Verdict) -> Vec<&'static str> {
        let matching =
            self.properties.iter().filter(|found| found.promised && found.outcome.verdict() == verdict);
        matching.map(|finding| finding.property.name()).collect()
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
