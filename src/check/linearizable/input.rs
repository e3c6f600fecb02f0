//! The input of the search: an object's operations, as events in order of time.
//!
//! An `ok` operation holds a slot, which is a bit in a set, while it is in flight. Indeterminate operations, whose
//! outcome is unknown, never complete, so they would use up the slots. They are grouped by effect and counted instead.
//! Each may take effect at most once, at any time after its invocation.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::object::Object;
use super::states::{Effect, State, States, UNOBSERVED};
use crate::history::Call;

pub struct Operation<'h> {
    pub call: &'h Call,
    pub effect: Effect<'h>,
    pub slot: usize,
    /// The indexes of the operation's two events.
    pub invocation: usize,
    pub completion: usize,
}

/// All the indeterminate operations that have the same effect.
pub struct IndeterminateOp<'h> {
    pub effect: Effect<'h>,
    /// The index of the earliest event that invokes one.
    pub since: usize,
    /// The counter under `Counting::ByResult`: the index of the first `IndeterminateOp` with the same result.
    pub result_counter: usize,
}

#[derive(Clone, Copy)]
pub enum SearchEvent {
    Invoke(usize),
    Complete(usize),
    InvokeIndeterminate(usize),
}

pub struct SearchInput<'h> {
    pub states: States<'h>,
    pub initial: State,
    pub events: Vec<SearchEvent>,
    /// In order of invocation.
    pub operations: Vec<Operation<'h>>,
    pub indeterminate: Vec<IndeterminateOp<'h>>,
    /// Indexes into `indeterminate`, by the state that results. Appends are under `None`.
    pub by_result: HashMap<Option<State>, Vec<usize>>,
    pub slots: usize,
    pub has_appends: bool,
}

impl<'h> SearchInput<'h> {
    pub fn of(object: &Object<'h>) -> Self {
        let states = States::of(object);
        let (mut operations, mut indeterminate, mut timed) = (Vec::new(), Vec::new(), Vec::new());
        let (mut known, mut by_result) = (HashMap::default(), HashMap::<_, Vec<usize>>::default());
        for call in object.operations() {
            match states.effect(object, call) {
                effect if call.is_ok() => {
                    timed.push((call.invoked, false, SearchEvent::Invoke(operations.len())));
                    timed.push((call.completed, true, SearchEvent::Complete(operations.len())));
                    operations.push(Operation { call, effect, slot: 0, invocation: 0, completion: 0 });
                }
                // Any valid order stays valid without such an operation.
                Effect::Read(_) | Effect::Write(UNOBSERVED) | Effect::Cas(_, UNOBSERVED) => {}
                effect => {
                    let op = *known.entry(effect).or_insert_with(|| {
                        let alike = by_result.entry(effect.result()).or_default();
                        alike.push(indeterminate.len());
                        let result_counter = effect.result().map_or(indeterminate.len(), |_| alike[0]);
                        indeterminate.push(IndeterminateOp { effect, since: usize::MAX, result_counter });
                        indeterminate.len() - 1
                    });
                    timed.push((call.invoked, false, SearchEvent::InvokeIndeterminate(op)));
                }
            }
        }
        // Equal times are concurrent, so completions come last.
        timed.sort_by_key(|&(time, completes, _)| (time, completes));
        let events = Vec::from_iter(timed.into_iter().map(|(.., event)| event));
        let (mut free, mut slots) = (BTreeSet::new(), 0);
        for (index, &event) in events.iter().enumerate() {
            match event {
                SearchEvent::Invoke(number) => {
                    let slot = free.pop_first().unwrap_or(slots);
                    (operations[number].slot, operations[number].invocation) = (slot, index);
                    slots = slots.max(slot + 1);
                }
                SearchEvent::Complete(number) => {
                    operations[number].completion = index;
                    free.insert(operations[number].slot);
                }
                SearchEvent::InvokeIndeterminate(op) => {
                    indeterminate[op].since = indeterminate[op].since.min(index)
                }
            }
        }
        let has_appends =
            by_result.contains_key(&None) || operations.iter().any(|one| one.effect.result().is_none());
        Self {
            initial: states.state_of(object, object.initial()),
            states,
            events,
            operations,
            indeterminate,
            by_result,
            slots,
            has_appends,
        }
    }
}
