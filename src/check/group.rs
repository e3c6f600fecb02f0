//! One group's share of a history, with the views of it that several properties need.

use std::collections::BTreeMap;

use super::Outcome;
use super::reign::{self, Reign, Tenure};
use crate::fault::Impact;
use crate::history::{Call, History, Kind, Symbol};
use crate::model::Epoch;
use crate::model::duration::nanoseconds;

/// A node's word that it leads: an `ok` probe that says yes, or an `ok` write that names it.
#[derive(Clone, Copy)]
pub struct Claim<'h> {
    pub node: Symbol,
    pub call: &'h Call,
    /// `None` also where the reply may have been torn.
    pub epoch: Option<&'h Epoch>,
}

/// What is led, and so checked alone. Most histories have one, without a name.
pub struct Group<'h> {
    pub history: &'h History,
    pub name: Option<Symbol>,
    /// In order of invocation, as are each node's probes.
    pub calls: Vec<&'h Call>,
    pub probes: BTreeMap<Symbol, Vec<&'h Call>>,
    pub reigns: Vec<Reign<'h>>,
    /// In order of completion.
    pub claims: Vec<Claim<'h>>,
    /// In order of their first claims.
    pub tenures: Vec<Tenure<'h>>,
    /// Whether any add of the history, in whichever group, names a group, and whether any names a key.
    pub adds_name: (bool, bool),
}

impl<'h> Group<'h> {
    /// Every group of a history; at least one.
    pub fn all(history: &'h History) -> Vec<Self> {
        let calls = &history.clients.calls;
        let adds = || calls.iter().filter(|call| call.kind == Kind::Add);
        let adds_name = (adds().any(|add| add.group.is_some()), adds().any(|add| add.key.is_some()));
        let mut groups = split_by(calls, |call| call.group);
        if groups.is_empty() {
            groups.insert(None, Vec::new());
        }
        groups.into_iter().map(|(name, calls)| Self::new(history, name, calls, adds_name)).collect()
    }

    fn new(
        history: &'h History,
        name: Option<Symbol>,
        calls: Vec<&'h Call>,
        adds_name: (bool, bool),
    ) -> Self {
        let (silence, torn) = (nanoseconds(history.setup.silence), history.setup.torn);
        let probes =
            split_by(calls.iter().copied().filter(|call| call.kind == Kind::Probe), |call| call.node);
        let (mut reigns, mut claims, mut tenures) = (Vec::new(), Vec::new(), Vec::new());
        for (&node, probes) in &probes {
            for run in reign::runs(probes, silence) {
                let trusted = !torn || reign::is_whole(probes, &run, silence);
                let run = &probes[run];
                let epoch = run[0].epoch.as_deref().filter(|_| trusted);
                claims.extend(run.iter().map(|&call| Claim { node, call, epoch }));
                reigns.push(Reign::new(run));
            }
            let deaths = deaths(history, node);
            tenures.extend(reign::tenures(probes, torn, |last, next| {
                let death = deaths.get(deaths.partition_point(|death| *death < last.invoked));
                death.is_some_and(|death| {
                    let since = calls[calls.partition_point(|call| call.invoked < *death)..].iter();
                    since
                        .take_while(|call| call.invoked < next.invoked)
                        .any(|call| call.leads && call.node != node)
                })
            }));
        }
        let by_write =
            |&call: &&'h Call| Some(Claim { node: call.leader?, call, epoch: call.epoch.as_deref() });
        claims.extend(calls.iter().filter_map(by_write));
        claims.sort_by_key(|claim| (claim.call.completed, claim.call.line));
        tenures.sort_by_key(|tenure| tenure.first.completed);
        Self { history, name, calls, probes, reigns, claims, tenures, adds_name }
    }

    pub fn text(&self, symbol: Symbol) -> &'h str {
        &self.history.symbols[symbol]
    }

    pub fn silence(&self) -> u64 {
        nanoseconds(self.history.setup.silence)
    }

    /// Says in which group an outcome was found, where groups have names.
    pub fn label(&self, mut outcome: Outcome) -> Outcome {
        let Some(name) = self.name else { return outcome };
        let prefix = format!("in group {}, ", self.text(name));
        match &mut outcome {
            Outcome::Passed => {}
            Outcome::Violated(all) => {
                all.iter_mut().for_each(|violation| violation.summary.insert_str(0, &prefix))
            }
            Outcome::Inconclusive(reason) => reason.insert_str(0, &prefix),
        }
        outcome
    }

    /// What keeps the claims from being in two epochs, if anything does.
    pub fn lacks_two_epochs(&self) -> Option<String> {
        let mut epochs = self.claims.iter().filter_map(|claim| claim.epoch);
        let first = epochs.next();
        if epochs.any(|epoch| Some(epoch) != first) {
            return None;
        }
        let distrusted = self.claims.iter().any(|claim| claim.epoch != claim.call.epoch.as_deref());
        Some(match first {
            _ if self.claims.is_empty() => {
                "no node ever claimed to lead; check what the probe reads as `leads`".into()
            }
            _ if distrusted => {
                "with `torn`, an epoch counts only if the node reported a lower one just before, \
                                and fewer than two did; depose more leaders"
                    .into()
            }
            None => "no claim has an epoch; have the probe read one, or withdraw this promise".into(),
            Some(only) => format!("every claim is in epoch {only}; {DEPOSE}"),
        })
    }
}

/// When all of a node's processes were ended.
fn deaths(history: &History, node: Symbol) -> Vec<u64> {
    let ends = history.nemesis.landed_faults().filter(|fault| fault.impact() == Some(Impact::Down(None)));
    let own = ends.filter(|change| change.nodes.iter().any(|hit| hit.as_str() == &history.symbols[node]));
    own.filter_map(|change| change.ended).collect()
}

/// What to do about a history in which too little happened.
pub const DEPOSE: &str = "depose the leader with a fault, and let a successor act";

/// Sorts items into piles, keeping their order within each.
pub fn split_by<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> BTreeMap<K, Vec<T>> {
    let mut piles: BTreeMap<K, Vec<T>> = BTreeMap::new();
    // Neighbours mostly go on the same pile.
    let mut items = items.into_iter().peekable();
    while let Some(first) = items.next() {
        let (own, pile) = (key(&first), piles.entry(key(&first)).or_default());
        pile.push(first);
        pile.extend(std::iter::from_fn(|| items.next_if(|item| key(item) == own)));
    }
    piles
}
