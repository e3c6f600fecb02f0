//! The rounds that a hunt must play before it can pass, and the status of each. Pure.

use std::collections::BTreeSet;

use super::candidate::CandidatePlan;
use super::results::{Rounds, Unplayed};
use crate::fault::FaultKind;

/// A round is given up once its faults have missed in this many runs, or this many of its runs were invalid.
const MAX_TRIES: usize = 3;

/// Whether one run played its round. The text is the reason why it did not.
#[derive(Debug, PartialEq, Eq)]
pub enum Attempt {
    Played,
    /// The run was a fair test, but a fault did not land.
    Missed(String),
    /// A network fault did not land, since its links carried nothing. They would carry no more at another speed.
    Idle(String),
    /// The run broke, was starved or may have missed a violation, so it does not show that the system survives the round.
    Invalid(String),
    /// The run was invalid, but it played other rounds too or had fast clocks, which may be why.
    Excused,
    /// The hunt ended the run early, or the run did not get to the round.
    Abandoned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Status {
    Waiting,
    Playing,
    Played,
    /// The round does not fit this system or this machine, for this reason. The hunt can pass without it.
    Unplayable(String),
    /// The round is not tried again, for this reason, but the hunt cannot pass without it.
    GivenUp(String),
}

impl Status {
    pub fn is_open(&self) -> bool {
        matches!(self, Self::Waiting | Self::Playing)
    }
}

struct Round {
    plan: CandidatePlan,
    status: Status,
    missed: usize,
    /// How many of its misses were for idle links.
    idle: usize,
    invalid: usize,
    excused: usize,
}

impl Round {
    fn needs_fair_try(&self) -> bool {
        let failures = self.missed + self.invalid + self.excused;
        failures >= MAX_TRIES - 1 && failures > self.idle
    }
}

#[derive(Default)]
pub struct RequiredRounds {
    rounds: Vec<Round>,
    /// The kinds of fault that the user asked for. Each must land in some run.
    asked: BTreeSet<FaultKind>,
    pub landed: BTreeSet<FaultKind>,
}

impl RequiredRounds {
    pub fn new(plans: Vec<(CandidatePlan, Status)>, asked: BTreeSet<FaultKind>) -> Self {
        let rounds = Vec::from_iter(plans.into_iter().enumerate().map(|(index, (plan, status))| Round {
            plan: CandidatePlan { round: Some(index), ..plan },
            status,
            missed: 0,
            idle: 0,
            invalid: 0,
            excused: 0,
        }));
        Self { rounds, asked, landed: BTreeSet::new() }
    }

    /// Whether a round has failed so often that it now gets a cluster of its own, at the speed that the user gave.
    pub fn needs_fair_try(&self, plan: &CandidatePlan) -> bool {
        plan.round.is_some_and(|index| self.rounds[index].needs_fair_try())
    }

    /// Whether all that keeps the hunt from passing is the further tries of rounds that have missed.
    pub fn awaits_only_misses(&self) -> bool {
        let unplayed = |round: &&Round| matches!(round.status, Status::Waiting | Status::GivenUp(_));
        let mut unplayed = self.rounds.iter().filter(unplayed).peekable();
        unplayed.peek().is_some() && unplayed.all(|round| round.status.is_open() && round.missed > 0)
    }

    /// Takes the first round that is waiting and that `fits`. So a round that is tried again keeps its place, and a slow
    /// try at real speed does not begin when all else is done.
    pub fn next(&mut self, fits: impl Fn(&Self, &CandidatePlan) -> bool) -> Option<CandidatePlan> {
        let index = self.rounds.iter().position(|it| it.status == Status::Waiting && fits(self, &it.plan))?;
        self.rounds[index].status = Status::Playing;
        Some(self.rounds[index].plan.clone())
    }

    /// Records a run of any plan, and the kinds of fault that `landed` in it.
    pub fn record(&mut self, plan: &CandidatePlan, attempt: Attempt, landed: BTreeSet<FaultKind>) {
        self.landed.extend(landed);
        if attempt == Attempt::Played {
            // The search also plays rounds again at random, and those runs count too.
            let same = self.rounds.iter_mut().filter(|round| round.plan.steps == plan.steps);
            same.for_each(|round| round.status = Status::Played);
        }
        let Some(index) = plan.round.filter(|it| self.rounds[*it].status == Status::Playing) else { return };
        let round = &mut self.rounds[index];
        let was_fair = round.needs_fair_try();
        round.missed += usize::from(matches!(attempt, Attempt::Missed(_) | Attempt::Idle(_)));
        round.idle += usize::from(matches!(attempt, Attempt::Idle(_)));
        round.invalid += usize::from(matches!(attempt, Attempt::Invalid(_)));
        round.excused += usize::from(attempt == Attempt::Excused);
        let at_last = |why| format!("in the last of {} tries, {why}", round.missed.max(MAX_TRIES));
        round.status = match attempt {
            Attempt::Played => Status::Played,
            Attempt::Missed(why) | Attempt::Idle(why)
                if round.missed >= MAX_TRIES && (was_fair || round.idle == round.missed) =>
            {
                Status::Unplayable(at_last(why))
            }
            Attempt::Invalid(why) if round.invalid == MAX_TRIES => Status::GivenUp(at_last(why)),
            Attempt::Missed(_)
            | Attempt::Idle(_)
            | Attempt::Invalid(_)
            | Attempt::Excused
            | Attempt::Abandoned => Status::Waiting,
        };
    }

    /// Gives a final status to each open round that `matches`.
    pub fn close(&mut self, matches: impl Fn(&CandidatePlan) -> bool, status: Status) {
        let open = self.rounds.iter_mut().filter(|round| round.status.is_open() && matches(&round.plan));
        open.for_each(|round| round.status = status.clone());
    }

    /// Why the round that a plan was taken for cannot be played, if it cannot.
    pub fn why_unplayable(&self, plan: &CandidatePlan) -> Option<String> {
        if let Status::Unplayable(why) = &self.rounds[plan.round?].status { Some(why.clone()) } else { None }
    }

    pub fn count(&self, matches: fn(&Status) -> bool) -> usize {
        self.rounds.iter().filter(|round| matches(&round.status)).count()
    }

    /// The status of the rounds, as `hunt.json` has it.
    pub fn report(&self) -> Rounds {
        let landed = self.landed.iter().map(FaultKind::to_string).collect();
        let mut report = Rounds { landed, ..Rounds::default() };
        for Round { plan, status, .. } in &self.rounds {
            let unplayed = |why| Unplayed { plan: plan.name.clone(), round: plan.description.clone(), why };
            match status.clone() {
                Status::Played => {}
                Status::Waiting | Status::Playing => report.owed.push(unplayed(None)),
                Status::GivenUp(why) => report.owed.push(unplayed(Some(why))),
                Status::Unplayable(why) => report.unplayable.push(unplayed(Some(why))),
            }
        }
        for kind in self.asked.difference(&self.landed) {
            let mut with_kind = self.rounds.iter().filter(|round| round.plan.kinds().contains(kind));
            let why = with_kind.find_map(|round| self.why_unplayable(&round.plan));
            report.not_landed.insert(kind.to_string(), why);
        }
        report
    }
}
