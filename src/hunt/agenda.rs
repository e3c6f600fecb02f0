//! The rounds that a hunt must play before it can pass, and what has become of each. Pure.

use std::collections::{BTreeSet, VecDeque};

use super::candidate::CandidatePlan;
use super::results::{Rounds, Unplayed};
use crate::fault::FaultKind;

/// A round is given up once its faults have missed in this many runs, or this many of its runs were spoiled.
const MOST_TRIES: usize = 3;

/// What one run of a round came to.
#[derive(Debug, PartialEq, Eq)]
pub enum Try {
    Played,
    /// The run was a fair test, but a fault did not land, for this reason.
    Missed(String),
    /// The run itself tried a kind of fault as often as a hunt would, and left it out for this reason.
    LeftOut(String),
    /// The run broke, starved or may have missed a violation, so it is no evidence that the system survives the round.
    Spoiled(String),
    /// The hunt ended the run early.
    Abandoned,
}

#[derive(Debug, PartialEq, Eq)]
enum State {
    Waiting,
    Playing,
    Played,
    /// It does not fit this system or this machine, for this reason. The hunt can pass without it.
    Unplayable(String),
    /// It is tried no more, for this reason, but the hunt cannot pass without it.
    GivenUp(String),
}

struct Round {
    draft: CandidatePlan,
    state: State,
    missed: usize,
    spoiled: usize,
}

#[derive(Default)]
pub struct Agenda {
    rounds: Vec<Round>,
    /// The places in `rounds` of those that are due, in order.
    queue: VecDeque<usize>,
    /// The kinds of fault that the user asked for. Each must land in some run.
    asked: BTreeSet<FaultKind>,
    landed: BTreeSet<FaultKind>,
}

impl Agenda {
    /// Each round comes with the reason why it cannot be played, if that is known already.
    pub fn new(rounds: Vec<(CandidatePlan, Option<String>)>, asked: BTreeSet<FaultKind>) -> Self {
        let round = |(place, (draft, misfit)): (usize, (CandidatePlan, Option<String>))| Round {
            draft: CandidatePlan { round: Some(place), ..draft },
            state: misfit.map_or(State::Waiting, State::Unplayable),
            missed: 0,
            spoiled: 0,
        };
        let rounds = Vec::from_iter(rounds.into_iter().enumerate().map(round));
        Self { queue: (0..rounds.len()).collect(), rounds, asked, landed: BTreeSet::new() }
    }

    /// Takes the round that is due, if one is.
    pub fn next(&mut self) -> Option<CandidatePlan> {
        let place = std::iter::from_fn(|| self.queue.pop_front())
            .find(|place| self.rounds[*place].state == State::Waiting)?;
        self.rounds[place].state = State::Playing;
        Some(self.rounds[place].draft.clone())
    }

    /// Takes in a run of any plan, and the kinds of fault that `landed` in it.
    pub fn enter(&mut self, draft: &CandidatePlan, outcome: Try, landed: BTreeSet<FaultKind>) {
        self.landed.extend(landed);
        if outcome == Try::Played {
            // The search plays rounds again by chance, and that counts too.
            let same = self.rounds.iter_mut().filter(|round| round.draft.steps == draft.steps);
            same.for_each(|round| round.state = State::Played);
        }
        let Some(place) = draft.round.filter(|place| self.rounds[*place].state == State::Playing) else {
            return;
        };
        let round = &mut self.rounds[place];
        round.missed += usize::from(matches!(outcome, Try::Missed(_)));
        round.spoiled += usize::from(matches!(outcome, Try::Spoiled(_)));
        round.state = match outcome {
            Try::Played => State::Played,
            Try::LeftOut(why) => State::Unplayable(why),
            Try::Missed(why) if round.missed == MOST_TRIES => {
                State::Unplayable(format!("in the last of {MOST_TRIES} tries, {why}"))
            }
            Try::Spoiled(why) if round.spoiled == MOST_TRIES => {
                State::GivenUp(format!("in the last of {MOST_TRIES} tries, {why}"))
            }
            Try::Missed(_) | Try::Spoiled(_) | Try::Abandoned => {
                self.queue.push_back(place);
                State::Waiting
            }
        };
    }

    /// Notes that the open rounds which are `meant` cannot be played.
    pub fn rule_out(&mut self, is_meant: impl Fn(&CandidatePlan) -> bool, why: &str) {
        self.close(is_meant, || State::Unplayable(why.to_owned()));
    }

    /// Notes that no open round will be tried, though the hunt cannot pass without them.
    pub fn give_up(&mut self, why: &str) {
        self.close(|_| true, || State::GivenUp(why.to_owned()));
    }

    fn close(&mut self, is_meant: impl Fn(&CandidatePlan) -> bool, state: impl Fn() -> State) {
        let open = self.rounds.iter_mut().filter(|round| round.is_open() && is_meant(&round.draft));
        open.for_each(|round| round.state = state());
    }

    pub fn has_landed(&self, kind: FaultKind) -> bool {
        self.landed.contains(&kind)
    }

    /// Why the round that this draft was taken for cannot be played, if it cannot.
    pub fn why_unplayable(&self, draft: &CandidatePlan) -> Option<&str> {
        if let State::Unplayable(why) = &self.rounds[draft.round?].state { Some(why) } else { None }
    }

    pub fn offered(&self) -> usize {
        self.rounds.len()
    }

    pub fn played(&self) -> usize {
        self.rounds.iter().filter(|round| round.state == State::Played).count()
    }

    /// How many rounds are waiting for a try, or are having one.
    pub fn open(&self) -> usize {
        self.rounds.iter().filter(|round| round.is_open()).count()
    }

    /// Whether nothing would be owed if the runs in progress went well.
    pub fn is_within_reach(&self) -> bool {
        !self.rounds.iter().any(|round| matches!(round.state, State::Waiting | State::GivenUp(_)))
    }

    /// How things stand, for the hunt's account.
    pub fn account(&self) -> Rounds {
        let mut account =
            Rounds { landed: self.landed.iter().map(FaultKind::to_string).collect(), ..Rounds::default() };
        for Round { draft, state, .. } in &self.rounds {
            let unplayed = |why: Option<&String>| Unplayed {
                plan: draft.name.clone(),
                round: draft.description.clone(),
                why: why.cloned(),
            };
            match state {
                State::Played => {}
                State::Waiting | State::Playing => account.owed.push(unplayed(None)),
                State::GivenUp(why) => account.owed.push(unplayed(Some(why))),
                State::Unplayable(why) => account.unplayable.push(unplayed(Some(why))),
            }
        }
        for kind in self.asked.difference(&self.landed) {
            let with_kind = self.rounds.iter().filter(|round| round.draft.kinds().contains(kind));
            let why = with_kind.filter_map(|round| self.why_unplayable(&round.draft)).next();
            account.not_landed.insert(kind.to_string(), why.map(str::to_owned));
        }
        account
    }
}

impl Round {
    fn is_open(&self) -> bool {
        matches!(self.state, State::Waiting | State::Playing)
    }
}
