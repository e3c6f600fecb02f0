//! Which round a run plays next, and when it has played enough. Pure.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use rand::seq::SliceRandom;

use super::rounds::{Plan, Round};
use super::schedule::{self, RandomStream};
use crate::fault::FaultKind;

/// How often a kind of fault is tried before the run gives up on seeing it land.
const TRIES: u32 = 3;

/// The rounds that a run has still to play, by their indexes in the plan.
pub struct Agenda<'p> {
    /// For each kind of fault, the playable rounds that have it.
    rounds_with: BTreeMap<FaultKind, Vec<usize>>,
    /// The rounds that are played even when the time is up.
    owed: VecDeque<usize>,
    /// The seeded order, without end unless no round can be played.
    draws: Box<dyn Iterator<Item = usize> + 'p>,
    /// For each kind that has been tried, how often it missed before it first landed.
    misses: BTreeMap<FaultKind, u32>,
    /// After this many misses, a kind is not tried again.
    pub tries: u32,
}

impl<'p> Agenda<'p> {
    /// Owes the opening round, once for each of `groups` if it aims at their leaders. With `each_kind` it also owes the
    /// first round in the plan that has each kind of fault, and those that say `always` or have an `expect`. It never plays a kind that is `unavailable`.
    ///
    /// A plan that is played in order owes each of its rounds as it would the opening one, and draws none.
    pub fn new(plan: &'p Plan, seed: u64, groups: usize, each_kind: bool, unavailable: &[FaultKind]) -> Self {
        let is_playable =
            |index: &usize| !plan.rounds[*index].kinds().any(|kind| unavailable.contains(&kind));
        let playable = Vec::from_iter((0..plan.rounds.len()).filter(is_playable));
        let draws = Box::new(std::iter::empty());
        let tries = if plan.in_order { 1 } else { TRIES };
        let mut agenda = Self {
            rounds_with: BTreeMap::new(),
            owed: VecDeque::new(),
            draws,
            misses: BTreeMap::new(),
            tries,
        };
        if plan.in_order {
            playable.into_iter().for_each(|index| agenda.append(index, &plan.rounds[index], groups));
            return agenda;
        }
        playable.iter().for_each(|&index| agenda.register(index, &plan.rounds[index]));
        let is_owed = |round: &Round| round.always || round.expectations().next().is_some();
        let always = playable.iter().copied().filter(|&index| is_owed(&plan.rounds[index]));
        let examples = agenda.rounds_with.values().map(|indexes| indexes[0]).chain(always);
        let mut examples = BTreeSet::from_iter(examples.filter(|_| each_kind));

        let passes = if playable.is_empty() { 0 } else { usize::MAX };
        let mut draws = plan.order(seed).take(passes).filter(move |index| playable.contains(index));
        if let Some(opener) = draws.next() {
            agenda.owe(opener, &plan.rounds[opener], groups);
            examples.remove(&opener);
        }
        let mut shuffled = Vec::from_iter(examples.iter().copied());
        shuffled.shuffle(&mut schedule::random(seed, RandomStream::Kinds));
        agenda.owed.extend(shuffled);
        // Each round still comes once before any comes again.
        agenda.draws = Box::new(draws.filter(move |index| !examples.remove(index)));
        agenda
    }

    /// Owes one more round of a plan that is played in order.
    pub fn append(&mut self, index: usize, round: &Round, groups: usize) {
        self.register(index, round);
        self.owe(index, round, groups);
    }

    fn register(&mut self, index: usize, round: &Round) {
        for kind in BTreeSet::from_iter(round.kinds()) {
            self.rounds_with.entry(kind).or_default().push(index);
        }
    }

    fn owe(&mut self, index: usize, round: &Round, groups: usize) {
        self.owed.extend(std::iter::repeat_n(index, if round.is_for_any_group { groups } else { 1 }));
    }

    pub fn next(&mut self, has_time: bool) -> Option<usize> {
        self.owed.pop_front().or_else(|| has_time.then(|| self.draws.next()).flatten())
    }

    /// Records that a round has been played, and which kinds have landed in the run so far.
    pub fn played(&mut self, index: usize, landed: &BTreeSet<FaultKind>) {
        for (kind, indexes) in self.rounds_with.iter().filter(|(kind, _)| !landed.contains(kind)) {
            let Some(at) = indexes.iter().position(|own| *own == index) else { continue };
            let misses = self.misses.entry(*kind).or_default();
            *misses += 1;
            // Another round may aim where the fault can land.
            if *misses < self.tries && !self.owed.iter().any(|owed| indexes.contains(owed)) {
                self.owed.push_back(indexes[(at + 1) % indexes.len()]);
            }
        }
    }

    /// How often a kind was tried without landing.
    pub fn misses(&self, kind: FaultKind) -> u32 {
        self.misses.get(&kind).copied().unwrap_or(0)
    }
}
