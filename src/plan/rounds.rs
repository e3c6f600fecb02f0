//! A plan that has been found valid for a workload.

use std::collections::BTreeSet;
use std::fmt;

use toml::Value;

use super::step::Step;
use crate::fault::{Device, Fault, FaultKind};
use crate::history::Omission;
use crate::model::Property;

/// The rounds from which a run draws. The nemesis heals after each.
#[derive(Debug)]
pub struct Plan {
    pub description: String,
    pub rounds: Vec<Round>,
    /// Whether its file leaves out the rounds that the workload does not tolerate.
    pub only_tolerated: bool,
    /// Whether each round is played once, in order, however long that takes.
    pub in_order: bool,
    /// The kinds of fault that the file has and `rounds` lack.
    pub omissions: Vec<Omission>,
    /// Whether its kinds of fault come from the default `tolerates`, or from a built-in workload's. The run then does
    /// without one that cannot be had. Otherwise the user has asked for each, and each must land.
    pub is_flexible: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Round {
    pub description: String,
    /// The run opens with one of the rounds that say this.
    pub first: bool,
    /// A run with no `--duration` does not end before it has played this round.
    pub always: bool,
    /// Whether it aims by the leader of whichever group's turn it is.
    pub is_for_any_group: bool,
    pub steps: Vec<Step>,
}

impl Plan {
    pub fn kinds(&self) -> BTreeSet<FaultKind> {
        self.rounds.iter().flat_map(Round::kinds).collect()
    }

    pub fn devices(&self) -> BTreeSet<Device> {
        self.rounds.iter().flat_map(|round| &round.steps).flat_map(Step::devices).copied().collect()
    }

    /// Whether nodes need clocks of their own for it.
    pub fn touches_clocks(&self) -> bool {
        self.kinds().into_iter().any(FaultKind::needs_clocks)
    }
}

impl Round {
    pub fn expectations(&self) -> impl Iterator<Item = Property> {
        self.steps.iter().filter_map(Step::expectation)
    }

    pub fn kinds(&self) -> impl Iterator<Item = FaultKind> {
        self.steps.iter().filter_map(Step::fault).map(Fault::kind)
    }
}

/// A plan file with just these rounds, which names no other plan.
impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let flags = [("only-tolerated", self.only_tolerated), ("in-order", self.in_order)];
        write_keys(f, &self.description, flags)?;
        self.rounds.iter().try_for_each(|round| round.fmt(f))
    }
}

/// The round as a part of a plan file.
impl fmt::Display for Round {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n[[round]]")?;
        write_keys(f, &self.description, [("first", self.first), ("always", self.always)])?;
        self.steps.iter().try_for_each(|step| write!(f, "\n[[round.step]]\n{}\n", step.text("\n")))
    }
}

fn write_keys(f: &mut fmt::Formatter<'_>, description: &str, flags: [(&str, bool); 2]) -> fmt::Result {
    writeln!(f, "description = {}", Value::from(description))?;
    flags.iter().filter(|(_, is_set)| *is_set).try_for_each(|(key, _)| writeln!(f, "{key} = true"))
}
