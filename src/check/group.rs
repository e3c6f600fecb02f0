//! One group's part of a history, with the indexes that several checks need.

use std::collections::BTreeMap;
use std::ops::Range;

use super::intervals::IntervalSet;
use super::outcome::{DEPOSE, Outcome};
use super::reign::{self, Reign, Tenure};
use super::work::Jobs;
use crate::fault::Impact;
use crate::history::{Call, History, Kind, Symbol};
use crate::model::Epoch;
use crate::model::duration::nanoseconds;

pub const NO_CLAIMS: &str = "no node ever claimed to lead; check what the probe reads as `leads`";
/// An answer stays fresh for this many failovers, which leaves room for the next probe to time out.
const FRESH_FAILOVERS: u64 = 3;

/// A node's statement that it leads: an `ok` probe that says yes, or an `ok` write that names it as leader.
#[derive(Clone, Copy)]
pub struct Claim<'h> {
    pub node: Symbol,
    pub call: &'h Call,
    /// `None` if the call has no epoch, or if its reply may have been torn.
    pub epoch: Option<&'h Epoch>,
}

/// A group has its own leader, so it is checked separately. Most histories have one group, which has no name.
pub struct Group<'h> {
    pub history: &'h History,
    pub name: Option<Symbol>,
    /// The header's `silence` and `failover`, in nanoseconds. The failover is zero if the header has none.
    pub silence: u64,
    pub failover: u64,
    /// When the harness did not get to run.
    pub starved: IntervalSet,
    /// In order of invocation, as are each node's probes.
    pub calls: Vec<&'h Call>,
    pub probes: BTreeMap<Symbol, Vec<&'h Call>>,
    pub reigns: Vec<Reign<'h>>,
    /// In order of completion.
    pub claims: Vec<Claim<'h>>,
    /// In order of their first claims.
    pub tenures: Vec<Tenure<'h>>,
    pub jobs: Jobs<'h>,
    /// Whether any add in the whole history names a group, and whether any names a key.
    pub adds_name: Labels,
}

#[derive(Clone, Copy)]
pub struct Labels {
    pub group: bool,
    pub key: bool,
}

impl<'h> Group<'h> {
    /// The groups of a history. There is always at least one.
    pub fn all(history: &'h History) -> Vec<Self> {
        let calls = &history.clients.calls;
        let adds = || calls.iter().filter(|call| call.kind == Kind::Add);
        let labels =
            Labels { group: adds().any(|add| add.group.is_some()), key: adds().any(|add| add.key.is_some()) };
        let mut groups = split_by(calls, |call| call.group);
        if groups.is_empty() {
            groups.insert(None, Vec::new());
        }
        groups.into_iter().map(|(name, calls)| Self::new(history, name, calls, labels)).collect()
    }

    fn new(history: &'h History, name: Option<Symbol>, calls: Vec<&'h Call>, adds_name: Labels) -> Self {
        let (silence, torn) = (nanoseconds(history.setup.silence), history.setup.torn);
        let probes = split_by(calls.iter().copied().filter(|call| call.is_probe()), |call| call.node);
        let (mut reigns, mut claims, mut tenures) = (Vec::new(), Vec::new(), Vec::new());
        for (&node, probes) in &probes {
            for run in reign::ranges(probes, silence) {
                let is_trusted = !torn || reign::has_trusted_epoch(probes, &run, silence);
                let run = &probes[run];
                let epoch = run[0].epoch.as_deref().filter(|_| is_trusted);
                claims.extend(run.iter().map(|&call| Claim { node, call, epoch }));
                reigns.push(Reign::new(run));
            }
            let crashes = crash_times(history, node);
            let is_rival = |call: &&Call| call.leads && call.node != node;
            tenures.extend(reign::tenures(probes, torn, |last, next| {
                let crash = crashes.get(crashes.partition_point(|crash| *crash < last.invoked));
                crash.is_some_and(|&crash| invoked_in(&calls, crash..next.invoked).iter().any(is_rival))
            }));
        }
        let of_write =
            |&call: &&'h Call| Some(Claim { node: call.leader?, call, epoch: call.epoch.as_deref() });
        claims.extend(calls.iter().filter_map(of_write));
        claims.sort_by_key(|claim| (claim.call.completed, claim.call.line));
        tenures.sort_by_key(|tenure| tenure.first.completed);
        let failover = history.setup.failover.map_or(0, nanoseconds);
        let starved = history.nemesis.starved.iter().map(|note| note.since..note.time).collect();
        Self {
            history,
            name,
            silence,
            failover,
            starved,
            calls,
            probes,
            reigns,
            claims,
            tenures,
            jobs: Jobs::of(history),
            adds_name,
        }
    }

    pub fn text(&self, symbol: Symbol) -> &'h str {
        &self.history.symbols[symbol]
    }

    /// The words that name a key in a message, if there is a key.
    pub fn of_key(&self, key: Option<Symbol>) -> String {
        key.map(|key| format!(" of key {}", self.text(key))).unwrap_or_default()
    }

    pub fn probes_of(&self, node: &str) -> &[&'h Call] {
        self.history.symbols.find(node).and_then(|node| self.probes.get(&node)).map_or(&[], Vec::as_slice)
    }

    /// The length of an interval, not counting the time in which the harness was starved.
    pub fn elapsed(&self, interval: &Range<u64>) -> u64 {
        self.starved.length_outside(interval)
    }

    /// Whether an answer from the start of an interval is too old to count at its end.
    pub fn is_stale(&self, interval: &Range<u64>) -> bool {
        self.elapsed(interval) > self.failover.saturating_mul(FRESH_FAILOVERS)
    }

    /// Adds the group's name, if it has one, to the messages of an outcome.
    pub fn label(&self, mut outcome: Outcome) -> Outcome {
        let Some(name) = self.name else { return outcome };
        let prefix = format!("in group {}, ", self.text(name));
        match &mut outcome {
            Outcome::Passed => {}
            Outcome::Violated(all) => all.iter_mut().for_each(|one| one.summary.insert_str(0, &prefix)),
            Outcome::Inconclusive(reason) => reason.insert_str(0, &prefix),
        }
        outcome
    }

    /// Explains why the claims do not cover two epochs, if they do not.
    pub fn lacks_two_epochs(&self) -> Option<String> {
        let mut epochs = self.claims.iter().filter_map(|claim| claim.epoch);
        let first = epochs.next();
        if epochs.any(|epoch| Some(epoch) != first) {
            return None;
        }
        let torn = "with `torn`, an epoch counts only if the node reported a lower one just before, and fewer than two \
                    did; depose more leaders";
        Some(match first {
            _ if self.claims.is_empty() => NO_CLAIMS.into(),
            _ if self.claims.iter().any(|claim| claim.epoch != claim.call.epoch.as_deref()) => torn.into(),
            None => "no claim has an epoch; have the probe read one, or withdraw this promise".into(),
            Some(only) => format!("every claim is in epoch {only}; {DEPOSE}"),
        })
    }
}

/// The times at which a fault had ended all of a node's processes.
fn crash_times(history: &History, node: Symbol) -> Vec<u64> {
    let crashes = history.nemesis.landed_faults().filter(|fault| fault.impact() == Some(Impact::Down(None)));
    crashes.filter(|crash| crash.affects(&history.symbols[node])).filter_map(|crash| crash.ended).collect()
}

/// The calls that were invoked in `window`. `calls` must be in order of invocation.
pub fn invoked_in<'c, 'h>(calls: &'c [&'h Call], window: Range<u64>) -> &'c [&'h Call] {
    let until = |time| calls.partition_point(|call| call.invoked < time);
    &calls[until(window.start)..until(window.end.max(window.start))]
}

/// Groups items by a key, keeping their order.
pub fn split_by<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut lists: BTreeMap<K, Vec<T>> = BTreeMap::new();
    // Neighbours usually share a key, so one look-up serves them all.
    let mut items = items.into_iter().peekable();
    while let Some(first) = items.next() {
        let (first_key, list) = (key(&first), lists.entry(key(&first)).or_default());
        list.push(first);
        list.extend(std::iter::from_fn(|| items.next_if(|item| key(item) == first_key)));
    }
    lists
}
