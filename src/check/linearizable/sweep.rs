//! Goes through the events in order, and carries along the ways in which the history so far can have gone.
//!
//! Nothing takes effect until a completion forces the question. Then each way is extended by whatever may come before
//! that operation, and by the operation itself. What has completed is forgotten, so memory follows the operations
//! in flight and not the length of the history.

use std::collections::VecDeque;

use super::budget::Budget;
use super::front::{Front, Slots, Way};
use super::problem::{Event, Operation, Problem};
use super::states::{Effect, State, UNSEEN};

/// While one completion is worked on, there may be this many ways for each that may be kept.
pub const WORKING_ROOM: usize = 64;

/// How strictly spares are counted. Any but the last lets more orders pass, so it can refute but not confirm.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Accounting {
    /// Those that leave this state as one stock, and the others not at all.
    Only(State),
    /// One stock for each state that they leave.
    Pooled,
    Exact,
}

/// Which ways are given up for speed. With any lost, a sweep can confirm but not refute.
#[derive(Clone, Copy)]
pub struct Pruning {
    /// How many more spares a way may have used than the thriftiest.
    pub slack: usize,
    pub is_rough: bool,
}

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub problem: &'a Problem<'a>,
    pub budget: &'a Budget,
    pub accounting: Accounting,
    /// Which operations must take effect. The others only may, while they are in flight.
    pub binds: &'a [bool],
    /// How many ways may be kept.
    pub width: usize,
    /// Without it, a sweep that needs more room halts.
    pub pruning: Option<Pruning>,
}

pub enum Halt {
    /// No way leads past this operation's completion.
    Stuck(usize),
    TooWide,
    OutOfTime,
}

#[derive(Clone)]
pub struct Sweep<const WORDS: usize> {
    /// The place of the next event.
    pub at: usize,
    pub has_lost_ways: bool,
    /// The operations in flight.
    open: Vec<usize>,
    /// How many spares each account has, but for those that only some ways have used.
    stock: Vec<u32>,
    ways: Vec<Way<WORDS>>,
}

/// Something that may take effect next.
struct Move<'a, const WORDS: usize> {
    effect: Effect<'a>,
    /// Its own slot; none for a spare.
    own: Slots<WORDS>,
    account: Option<u32>,
    /// Operations with the same effect that must complete sooner, and so may as well go first.
    twins: Slots<WORDS>,
    /// A write is tried only for the sake of one of these. `None` if it always is.
    serves: Option<Slots<WORDS>>,
    /// What is no longer owed after it.
    settles: Slots<WORDS>,
}

impl Rules<'_> {
    fn account(&self, spare: usize) -> Option<u32> {
        let own = &self.problem.spares[spare];
        match self.accounting {
            Accounting::Only(state) if own.effect.leaves() != Some(state) => None,
            Accounting::Only(_) | Accounting::Pooled => Some(own.pool as u32),
            Accounting::Exact => Some(spare as u32),
        }
    }
}

impl<const WORDS: usize> Sweep<WORDS> {
    pub fn new(problem: &Problem) -> Self {
        let way = Way { state: problem.initial, owed: Slots::NONE, usable: Slots::NONE, used: Vec::new() };
        Self {
            at: 0,
            has_lost_ways: false,
            open: Vec::new(),
            stock: vec![0; problem.spares.len()],
            ways: vec![way],
        }
    }

    /// Takes in the events before `until`. After a halt the sweep is spent.
    pub fn advance(&mut self, rules: &Rules, until: usize) -> Result<(), Halt> {
        while self.at < until {
            match rules.problem.events[self.at] {
                Event::Invoke(number) => self.invoke(rules, number),
                Event::Complete(number) if self.open.contains(&number) => self.complete(rules, number)?,
                Event::Complete(_) => {}
                Event::Offer(spare) => {
                    rules.account(spare).into_iter().for_each(|to| self.stock[to as usize] += 1)
                }
            }
            self.at += 1;
        }
        Ok(())
    }

    fn invoke(&mut self, rules: &Rules, number: usize) {
        let Operation { effect, slot, .. } = rules.problem.operations[number];
        let (own, is_read, binds) =
            (Slots::of([slot]), matches!(effect, Effect::Read(_)), rules.binds[number]);
        if is_read && !binds {
            return;
        }
        self.open.push(number);
        for way in &mut self.ways {
            if binds && rules.problem.states.step(way.state, effect) != Some(way.state) {
                way.owed = way.owed | own;
            }
            if !is_read {
                way.usable = way.usable | own;
            }
        }
    }

    fn complete(&mut self, rules: &Rules, number: usize) -> Result<(), Halt> {
        if rules.budget.is_late() {
            return Err(Halt::OutOfTime);
        }
        let target = &rules.problem.operations[number];
        let own = Slots::of([target.slot]);
        let mut passed = Front::new(rules.pruning.is_some_and(|pruning| pruning.is_rough));
        let mut pending = Vec::new();
        for way in std::mem::take(&mut self.ways) {
            if !way.owed.has(target.slot) {
                passed.add(Way { usable: way.usable - own, ..way.clone() });
            }
            if (way.owed | way.usable).has(target.slot) {
                pending.push(way);
            }
        }
        if !pending.is_empty() {
            self.extend(rules, target, pending, &mut passed)?;
        }
        self.open.retain(|open| *open != number);
        self.ways = passed.ways;
        if self.ways.len() > rules.width {
            self.lose_ways(rules)?;
            self.ways.sort_by_key(Way::rank);
            self.ways.truncate(rules.width);
        }
        self.settle_accounts();
        if self.ways.is_empty() { Err(Halt::Stuck(number)) } else { Ok(()) }
    }

    fn lose_ways(&mut self, rules: &Rules) -> Result<(), Halt> {
        self.has_lost_ways = true;
        rules.pruning.map(drop).ok_or(Halt::TooWide)
    }

    /// Adds to `passed` each extension of `pending` that ends with `target`, by the number of spares used.
    fn extend(
        &mut self,
        rules: &Rules,
        target: &Operation,
        mut pending: Vec<Way<WORDS>>,
        passed: &mut Front<WORDS>,
    ) -> Result<(), Halt> {
        let (free, costly): (Vec<_>, Vec<_>) =
            self.moves(rules, target).into_iter().partition(|one| one.account.is_none());
        let is_rough = rules.pruning.is_some_and(|pruning| pruning.is_rough);
        self.has_lost_ways |= is_rough && !costly.is_empty();
        let (mut seen, mut tried) = (Front::new(is_rough), 0usize);
        let is_past = |way: &Way<WORDS>| !(way.owed | way.usable).has(target.slot);
        while let Some(level) = pending.iter().map(|way| way.used.len()).min() {
            // A way with a long list of spares takes more room.
            let room = rules.width * WORKING_ROOM / (1 + level / 16);
            let mut queue = VecDeque::from_iter(pending.extract_if(.., |way| way.used.len() == level));
            while let Some(way) = queue.pop_front() {
                tried += 1;
                if tried.is_multiple_of(64) && rules.budget.is_late() {
                    return Err(Halt::OutOfTime);
                }
                if seen.ways.len() + passed.ways.len() + queue.len() + pending.len() > room {
                    return self.lose_ways(rules);
                }
                if is_past(&way) {
                    passed.add(way);
                } else if let Some(way) = seen.add(way) {
                    queue.extend(free.iter().filter_map(|one| self.make(rules, way, one, target)));
                }
            }
            let thriftiest = passed.ways.iter().map(|way| way.used.len()).min();
            if rules.pruning.zip(thriftiest).is_some_and(|(pruning, least)| level >= least + pruning.slack) {
                self.has_lost_ways |= !(costly.is_empty() && pending.is_empty());
                break;
            }
            for way in seen.ways.iter().filter(|way| way.used.len() == level) {
                pending.extend(costly.iter().filter_map(|one| self.make(rules, way, one, target)));
                if pending.len() > room {
                    return self.lose_ways(rules);
                }
            }
        }
        Ok(())
    }

    /// The way after a move, unless the move is impossible or pointless.
    fn make(
        &self,
        rules: &Rules,
        way: &Way<WORDS>,
        one: &Move<WORDS>,
        target: &Operation,
    ) -> Option<Way<WORDS>> {
        let is_write = matches!(one.effect, Effect::Write(_));
        let stand_ins = if is_write || (way.owed & one.own).is_empty() { way.usable } else { way.owed };
        let is_needless = !(one.twins & stand_ins).is_empty()
            || one.serves.is_some_and(|served| (served & (way.owed | way.usable)).is_empty());
        if !(one.own - way.usable).is_empty() || is_needless {
            return None;
        }
        let state = rules.problem.states.step(way.state, one.effect)?;
        let mut owed = way.owed - one.own - one.settles;
        if one.effect.leaves().is_none() {
            if state == UNSEEN && !one.own.has(target.slot) {
                return None;
            }
            owed = owed - self.unnoticed(rules, state);
        }
        let mut used = way.used.clone();
        if let Some(account) = one.account {
            if used.iter().filter(|used| **used == account).count() as u32 >= self.stock[account as usize] {
                return None;
            }
            used.insert(used.partition_point(|used| *used < account), account);
        }
        Some(Way { state, owed, usable: way.usable - one.own, used })
    }

    fn slots(&self, rules: &Rules, fits: impl Fn(&Operation) -> bool) -> Slots<WORDS> {
        let open = self.open.iter().map(|&number| &rules.problem.operations[number]);
        Slots::of(open.filter(|operation| fits(operation)).map(|operation| operation.slot))
    }

    /// The operations in flight that would leave this state as it is.
    fn unnoticed(&self, rules: &Rules, state: State) -> Slots<WORDS> {
        self.slots(rules, |operation| rules.problem.states.step(state, operation.effect) == Some(state))
    }

    fn moves<'a>(&self, rules: &Rules<'a>, target: &Operation) -> Vec<Move<'a, WORDS>> {
        let problem = rules.problem;
        let spares = self.useful_spares(rules);
        let blind = self.slots(rules, |operation| operation.effect.needs().is_none());
        let make = |effect: Effect<'a>, operation: Option<&Operation>, account| {
            let deadline = operation.map_or(usize::MAX, |operation| operation.completion);
            let leads_on = |state| {
                let mut spares = spares.iter().map(|&spare| problem.spares[spare].effect);
                state != UNSEEN && (problem.has_appends || spares.any(|spare| spare.needs() == Some(state)))
            };
            let (hidden, serves) = match effect {
                Effect::Write(state) if deadline != target.completion && !leads_on(state) => {
                    (blind, Some(self.slots(rules, |other| other.effect.needs() == Some(state))))
                }
                Effect::Write(_) => (blind, None),
                _ => (Slots::NONE, None),
            };
            Move {
                effect,
                own: Slots::of(operation.map(|operation| operation.slot)),
                account,
                twins: self.slots(rules, |other| other.effect == effect && other.completion < deadline),
                serves,
                settles: hidden | effect.leaves().map_or(Slots::NONE, |state| self.unnoticed(rules, state)),
            }
        };
        let open = self.open.iter().map(|&number| &problem.operations[number]);
        let open = open.filter(|operation| !matches!(operation.effect, Effect::Read(_)));
        open.map(|operation| make(operation.effect, Some(operation), None))
            .chain(spares.iter().map(|&spare| make(problem.spares[spare].effect, None, rules.account(spare))))
            .collect()
    }

    /// The spares in stock that lead, perhaps through others, to a state which an operation in flight needs.
    fn useful_spares(&self, rules: &Rules) -> Vec<usize> {
        let problem = rules.problem;
        let is_in_stock = |spare: &usize| {
            problem.spares[*spare].since < self.at
                && rules.account(*spare).is_none_or(|account| self.stock[account as usize] > 0)
        };
        if problem.has_appends || problem.spares.is_empty() {
            return (0..problem.spares.len()).filter(is_in_stock).collect();
        }
        let needed = self.open.iter().filter_map(|&number| problem.operations[number].effect.needs());
        let (mut wanted, mut visited, mut spares) = (Vec::from_iter(needed), Vec::new(), Vec::new());
        while let Some(state) = wanted.pop() {
            if !visited.contains(&state) {
                visited.push(state);
                for spare in
                    problem.leaving.get(&Some(state)).into_iter().flatten().copied().filter(is_in_stock)
                {
                    wanted.extend(problem.spares[spare].effect.needs());
                    spares.push(spare);
                }
            }
        }
        // Of two equal ways the first is kept, and a write is worth more than a cas.
        spares.sort_by_key(|&spare| problem.spares[spare].effect.needs().is_none());
        spares
    }

    /// Takes the spares that every way has used out of the stock.
    fn settle_accounts(&mut self) {
        for account in self.ways.first().map(|way| way.used.clone()).unwrap_or_default() {
            if self.ways.iter().all(|way| way.used.contains(&account)) {
                self.stock[account as usize] -= 1;
                for way in &mut self.ways {
                    way.used.remove(way.used.partition_point(|used| *used < account));
                }
            }
        }
    }
}
