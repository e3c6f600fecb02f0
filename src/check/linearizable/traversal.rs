//! Visits the events in order, and keeps the configurations that the history so far can have reached.
//!
//! This is Lowe's just-in-time linearization ("Testing for Linearizability", 2017), which refines the search of Wing
//! and Gong ("Testing and Verifying Concurrent Objects", 1993). No operation takes effect until a completion forces it.
//! Each configuration is then extended by the operations that may precede the completed one, and by that one itself.
//! Completed operations are forgotten, so memory depends on concurrency, not on the history's length.

use std::collections::VecDeque;

use super::budget::Budget;
use super::frontier::{Configuration, Frontier, Slots};
use super::input::{Operation, SearchEvent, SearchInput};
use super::states::{Effect, State, UNOBSERVED};

/// While a completion is processed, the number of configurations may exceed the width by this factor.
pub const WORKING_FACTOR: usize = 64;

/// How uses of indeterminate operations are counted. An inexact count allows too many orders, so it can only refute.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Counting {
    /// The operations that result in this state share a counter. All others may be used any number of times.
    Only(State),
    /// Operations with the same result share a counter.
    ByResult,
    Exact,
}

/// Which configurations may be dropped for speed. Once any is dropped, a traversal can confirm but not refute.
#[derive(Clone, Copy)]
pub struct Pruning {
    /// How many more indeterminate operations a configuration may use than the one that uses the fewest.
    pub slack: usize,
    pub is_approximate: bool,
}

#[derive(Clone, Copy)]
pub struct Rules<'a> {
    pub input: &'a SearchInput<'a>,
    pub budget: &'a Budget,
    pub counting: Counting,
    /// For each operation, whether it must take effect. The others may take effect while they are in flight.
    pub required: &'a [bool],
    /// The most configurations that are kept between events.
    pub width: usize,
    /// Without pruning, a traversal that exceeds its width halts.
    pub pruning: Option<Pruning>,
}

pub enum Halt {
    /// No configuration survives the completion of this operation.
    Stuck(usize),
    TooWide,
    OutOfTime,
}

#[derive(Clone)]
pub struct Traversal<const WORDS: usize> {
    pub next_event: usize,
    pub has_pruned: bool,
    in_flight: Vec<usize>,
    /// For each counter, the indeterminate operations invoked so far, less those that every configuration has used.
    available: Vec<u32>,
    configs: Vec<Configuration<WORDS>>,
}

/// An operation that may take effect next.
struct Move<'a, const WORDS: usize> {
    effect: Effect<'a>,
    /// The operation's slot. An indeterminate operation has a counter instead.
    own_slot: Slots<WORDS>,
    counter: Option<u32>,
    /// Operations with the same effect that must complete sooner, and so are tried first.
    equivalents: Slots<WORDS>,
    /// A write is tried only while one of these operations needs its value. With `None`, the move is always tried.
    needed_by: Option<Slots<WORDS>>,
    /// The other operations that are no longer pending after this move.
    satisfies: Slots<WORDS>,
}

impl Rules<'_> {
    fn counter(&self, op: usize) -> Option<u32> {
        let indeterminate_op = &self.input.indeterminate[op];
        match self.counting {
            Counting::Only(state) if indeterminate_op.effect.result() != Some(state) => None,
            Counting::Only(_) | Counting::ByResult => Some(indeterminate_op.result_counter as u32),
            Counting::Exact => Some(op as u32),
        }
    }
}

impl<const WORDS: usize> Traversal<WORDS> {
    pub fn new(input: &SearchInput) -> Self {
        let config = Configuration {
            state: input.initial,
            pending: Slots::NONE,
            usable: Slots::NONE,
            used: Vec::new(),
        };
        Self {
            next_event: 0,
            has_pruned: false,
            in_flight: Vec::new(),
            available: vec![0; input.indeterminate.len()],
            configs: vec![config],
        }
    }

    /// Processes the events before `until`. After a halt, the traversal must not be used again.
    pub fn advance(&mut self, rules: &Rules, until: usize) -> Result<(), Halt> {
        while self.next_event < until {
            match rules.input.events[self.next_event] {
                SearchEvent::Invoke(number) => self.invoke(rules, number),
                SearchEvent::Complete(number) if self.in_flight.contains(&number) => {
                    self.complete(rules, number)?
                }
                SearchEvent::Complete(_) => {}
                SearchEvent::InvokeIndeterminate(op) => {
                    rules.counter(op).into_iter().for_each(|to| self.available[to as usize] += 1)
                }
            }
            self.next_event += 1;
        }
        Ok(())
    }

    fn invoke(&mut self, rules: &Rules, number: usize) {
        let Operation { effect, slot, .. } = rules.input.operations[number];
        let (own_slot, is_read, is_required) =
            (Slots::of([slot]), matches!(effect, Effect::Read(_)), rules.required[number]);
        if is_read && !is_required {
            return;
        }
        self.in_flight.push(number);
        for config in &mut self.configs {
            if is_required && rules.input.states.step(config.state, effect) != Some(config.state) {
                config.pending = config.pending | own_slot;
            }
            if !is_read {
                config.usable = config.usable | own_slot;
            }
        }
    }

    fn complete(&mut self, rules: &Rules, number: usize) -> Result<(), Halt> {
        if rules.budget.is_expired() {
            return Err(Halt::OutOfTime);
        }
        let target = &rules.input.operations[number];
        let own_slot = Slots::of([target.slot]);
        let mut survivors = Frontier::new(rules.pruning.is_some_and(|pruning| pruning.is_approximate));
        let mut deferred = Vec::new();
        for config in std::mem::take(&mut self.configs) {
            if !config.pending.has(target.slot) {
                survivors.add(Configuration { usable: config.usable - own_slot, ..config.clone() });
            }
            if (config.pending | config.usable).has(target.slot) {
                deferred.push(config);
            }
        }
        if !deferred.is_empty() {
            self.extend(rules, target, deferred, &mut survivors)?;
        }
        self.in_flight.retain(|other| *other != number);
        self.configs = survivors.configs;
        if self.configs.len() > rules.width {
            self.prune(rules)?;
            self.configs.sort_by_key(Configuration::rank);
            self.configs.truncate(rules.width);
        }
        self.forget_common_uses();
        if self.configs.is_empty() { Err(Halt::Stuck(number)) } else { Ok(()) }
    }

    fn prune(&mut self, rules: &Rules) -> Result<(), Halt> {
        self.has_pruned = true;
        rules.pruning.map(drop).ok_or(Halt::TooWide)
    }

    /// Adds to `survivors` each extension of a configuration in `deferred` that ends with `target`. Extensions that use
    /// fewer indeterminate operations are tried first.
    fn extend(
        &mut self,
        rules: &Rules,
        target: &Operation,
        mut deferred: Vec<Configuration<WORDS>>,
        survivors: &mut Frontier<WORDS>,
    ) -> Result<(), Halt> {
        let (free_moves, counted_moves): (Vec<_>, Vec<_>) =
            self.moves(rules, target).into_iter().partition(|next| next.counter.is_none());
        let is_approximate = rules.pruning.is_some_and(|pruning| pruning.is_approximate);
        self.has_pruned |= is_approximate && !counted_moves.is_empty();
        let (mut seen, mut tried) = (Frontier::new(is_approximate), 0usize);
        let is_past = |config: &Configuration<WORDS>| !(config.pending | config.usable).has(target.slot);
        while let Some(level) = deferred.iter().map(|config| config.used.len()).min() {
            // A configuration with a long `used` list takes more memory.
            let capacity = rules.width * WORKING_FACTOR / (1 + level / 16);
            let mut queue = VecDeque::from_iter(deferred.extract_if(.., |config| config.used.len() == level));
            while let Some(config) = queue.pop_front() {
                tried += 1;
                if tried.is_multiple_of(64) && rules.budget.is_expired() {
                    return Err(Halt::OutOfTime);
                }
                if seen.configs.len() + survivors.configs.len() + queue.len() + deferred.len() > capacity {
                    return self.prune(rules);
                }
                if is_past(&config) {
                    survivors.add(config);
                } else if let Some(config) = seen.add(config) {
                    queue
                        .extend(free_moves.iter().filter_map(|next| self.apply(rules, config, next, target)));
                }
            }
            let fewest_used = survivors.configs.iter().map(|config| config.used.len()).min();
            if rules.pruning.zip(fewest_used).is_some_and(|(pruning, least)| level >= least + pruning.slack) {
                self.has_pruned |= !(counted_moves.is_empty() && deferred.is_empty());
                break;
            }
            for config in seen.configs.iter().filter(|config| config.used.len() == level) {
                deferred
                    .extend(counted_moves.iter().filter_map(|next| self.apply(rules, config, next, target)));
                if deferred.len() > capacity {
                    return self.prune(rules);
                }
            }
        }
        Ok(())
    }

    /// The configuration after a move, unless the move is impossible or pointless.
    fn apply(
        &self,
        rules: &Rules,
        config: &Configuration<WORDS>,
        next: &Move<WORDS>,
        target: &Operation,
    ) -> Option<Configuration<WORDS>> {
        let is_write = matches!(next.effect, Effect::Write(_));
        let alternatives = if is_write || !config.pending.intersects(next.own_slot) {
            config.usable
        } else {
            config.pending
        };
        let is_needless = next.equivalents.intersects(alternatives)
            || next.needed_by.is_some_and(|readers| !readers.intersects(config.pending | config.usable));
        if !(next.own_slot - config.usable).is_empty() || is_needless {
            return None;
        }
        let state = rules.input.states.step(config.state, next.effect)?;
        let mut pending = config.pending - next.own_slot - next.satisfies;
        if next.effect.result().is_none() {
            if state == UNOBSERVED && !next.own_slot.has(target.slot) {
                return None;
            }
            pending = pending - self.no_ops_in(rules, state);
        }
        let mut used = config.used.clone();
        if let Some(counter) = next.counter {
            if used.iter().filter(|used| **used == counter).count() as u32 >= self.available[counter as usize]
            {
                return None;
            }
            used.insert(used.partition_point(|used| *used < counter), counter);
        }
        Some(Configuration { state, pending, usable: config.usable - next.own_slot, used })
    }

    fn slots(&self, rules: &Rules, fits: impl Fn(&Operation) -> bool) -> Slots<WORDS> {
        let in_flight = self.in_flight.iter().map(|&number| &rules.input.operations[number]);
        Slots::of(in_flight.filter(|operation| fits(operation)).map(|operation| operation.slot))
    }

    /// The operations in flight that would leave this state as it is.
    fn no_ops_in(&self, rules: &Rules, state: State) -> Slots<WORDS> {
        self.slots(rules, |operation| rules.input.states.step(state, operation.effect) == Some(state))
    }

    fn moves<'a>(&self, rules: &Rules<'a>, target: &Operation) -> Vec<Move<'a, WORDS>> {
        let input = rules.input;
        let indeterminate = self.useful_indeterminate_ops(rules);
        let unconditional = self.slots(rules, |operation| operation.effect.needs().is_none());
        let new_move = |effect: Effect<'a>, operation: Option<&Operation>, counter| {
            let deadline = operation.map_or(usize::MAX, |operation| operation.completion);
            let enables_more = |state| {
                let mut indeterminate = indeterminate.iter().map(|&op| input.indeterminate[op].effect);
                state != UNOBSERVED
                    && (input.has_appends || indeterminate.any(|op| op.needs() == Some(state)))
            };
            let (hidden, needed_by) = match effect {
                Effect::Write(state) if deadline != target.completion && !enables_more(state) => {
                    (unconditional, Some(self.slots(rules, |other| other.effect.needs() == Some(state))))
                }
                Effect::Write(_) => (unconditional, None),
                _ => (Slots::NONE, None),
            };
            Move {
                effect,
                own_slot: Slots::of(operation.map(|operation| operation.slot)),
                counter,
                equivalents: self.slots(rules, |other| other.effect == effect && other.completion < deadline),
                needed_by,
                satisfies: hidden | effect.result().map_or(Slots::NONE, |state| self.no_ops_in(rules, state)),
            }
        };
        let in_flight = self.in_flight.iter().map(|&number| &input.operations[number]);
        let in_flight = in_flight.filter(|operation| !matches!(operation.effect, Effect::Read(_)));
        let others =
            indeterminate.iter().map(|&op| new_move(input.indeterminate[op].effect, None, rules.counter(op)));
        in_flight.map(|operation| new_move(operation.effect, Some(operation), None)).chain(others).collect()
    }

    /// The available indeterminate operations that lead, perhaps through others, to a state that an operation in flight
    /// needs.
    fn useful_indeterminate_ops(&self, rules: &Rules) -> Vec<usize> {
        let input = rules.input;
        let is_available = |op: &usize| {
            input.indeterminate[*op].since < self.next_event
                && rules.counter(*op).is_none_or(|counter| self.available[counter as usize] > 0)
        };
        if input.has_appends || input.indeterminate.is_empty() {
            return (0..input.indeterminate.len()).filter(is_available).collect();
        }
        let needed = self.in_flight.iter().filter_map(|&number| input.operations[number].effect.needs());
        let (mut wanted, mut visited, mut indeterminate) = (Vec::from_iter(needed), Vec::new(), Vec::new());
        while let Some(state) = wanted.pop() {
            if !visited.contains(&state) {
                visited.push(state);
                for op in
                    input.by_result.get(&Some(state)).into_iter().flatten().copied().filter(is_available)
                {
                    wanted.extend(input.indeterminate[op].effect.needs());
                    indeterminate.push(op);
                }
            }
        }
        // Of two equal configurations the first is kept. Each cas comes first, because a write is more useful later.
        indeterminate.sort_by_key(|&op| input.indeterminate[op].effect.needs().is_none());
        indeterminate
    }

    /// Moves the uses that all configurations share out of their `used` lists, and subtracts them from `available`.
    fn forget_common_uses(&mut self) {
        for counter in self.configs.first().map(|config| config.used.clone()).unwrap_or_default() {
            if self.configs.iter().all(|config| config.used.contains(&counter)) {
                self.available[counter as usize] -= 1;
                for config in &mut self.configs {
                    config.used.remove(config.used.partition_point(|used| *used < counter));
                }
            }
        }
    }
}
