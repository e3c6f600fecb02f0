//! Decides a register in which no value is written twice, in O(n log n).
//!
//! Each read then identifies its write. A write, its reads, the cas that replaced its value, the reads of that cas and
//! so on form a chain, which every order must keep together and in that sequence. So an order exists unless a chain
//! contradicts itself, or two chains each have an operation that precedes an operation of the other.
//!
//! Gibbons and Korach ("Testing Shared Memories", 1997) show for plain writes that any longer cycle contains such a
//! pair. Golab, Li and Shah ("Analyzing Consistency Properties for Fun and Profit", 2011) state that test in terms of
//! zones: a zone lies between the earliest end and the latest invocation. Here a chain takes the role of a write.

use std::ops::Range;

use foldhash::{HashMap, HashMapExt};

use super::object::{Object, Value, end};
use crate::history::{Call, Kind, Model};

/// A reason why no order exists.
pub enum Anomaly<'h> {
    /// `culprit` needs a value that nothing wrote. `seen_by` shows that `culprit` took effect.
    Unwritten { culprit: &'h Call, seen_by: &'h Call },
    /// Two cas operations replaced one value. Each is paired with an `ok` operation which shows that it took effect.
    Fork([(&'h Call, &'h Call); 2]),
    /// The cas operations each need the value of another, in a cycle.
    Cycle(Vec<&'h Call>),
    /// `done` comes after `begun` in their chain, but ended before `begun` was invoked.
    Backwards { done: &'h Call, begun: &'h Call },
    /// `old` precedes `begun`, and `done` precedes `culprit`. `old` and `culprit` belong to one chain. `begun` and
    /// `done`, which are often the same operation, belong to another.
    Stale { old: &'h Call, begun: &'h Call, done: &'h Call, culprit: &'h Call },
}

/// One value of the register. There are no more versions than symbols, so an index fits in 32 bits.
#[derive(Default)]
struct Version<'h> {
    /// `None` for the initial value.
    writer: Option<&'h Call>,
    /// An `ok` operation which shows that the value was written. Without one, the write is ignored.
    seen_by: Option<&'h Call>,
    /// The version with which a cas replaced this one.
    next: Option<u32>,
    last_read: Option<u32>,
    has_predecessor: bool,
    is_chained: bool,
}

impl Version<'_> {
    fn next(&self) -> Option<usize> {
        self.next.map(|next| next as usize)
    }
}

/// A chain's operations, and its zone: the earliest end and the latest invocation among them.
struct Chain {
    operations: Range<usize>,
    soonest: u64,
    latest: u64,
}

/// Returns `None` if this test does not apply, as when a value is written twice.
pub fn check<'h>(object: &Object<'h>) -> Option<Vec<Anomaly<'h>>> {
    let (writes, reads): (Vec<_>, Vec<_>) = object.operations().partition(|call| call.is_write());
    let (mut versions, indexes) = versions(object, &writes)?;
    let mut anomalies = Vec::new();
    for (index, write) in (1..).zip(writes).filter(|(_, write)| write.is_ok()) {
        mark_written(&mut versions, &indexes, index, write, &mut anomalies);
    }
    // A version's reads form a linked list: the version points to the last read, and each read to the one before.
    let mut earlier = vec![None; reads.len()];
    for (number, &read) in reads.iter().enumerate() {
        let Some(index) = indexes.get(&read.value).map(|index| *index as usize) else {
            anomalies.push(Anomaly::Unwritten { culprit: read, seen_by: read });
            continue;
        };
        earlier[number] = versions[index].last_read.replace(number as u32);
        mark_written(&mut versions, &indexes, index, read, &mut anomalies);
    }

    let mut order = Vec::with_capacity(versions.len() + reads.len());
    let mut chains = Vec::with_capacity(versions.len());
    for root in 0..versions.len() {
        if versions[root].has_predecessor || (root > 0 && versions[root].seen_by.is_none()) {
            continue;
        }
        let (start, mut next) = (order.len(), Some(root));
        let (mut soonest, mut latest, mut may_go_back) = (u64::MAX, 0, false);
        while let Some(index) = next {
            let own_calls = std::iter::successors(versions[index].last_read, |read| earlier[*read as usize]);
            let mut add = |call: &'h Call| {
                may_go_back |= end(call) < latest;
                (soonest, latest) = (soonest.min(end(call)), latest.max(call.invoked));
                order.push(call);
            };
            versions[index].writer.into_iter().for_each(&mut add);
            own_calls.for_each(|read| add(reads[read as usize]));
            (versions[index].is_chained, next) = (true, versions[index].next());
        }
        if may_go_back {
            check_chain(&order[start..], &mut anomalies);
        }
        chains.push(Chain { operations: start..order.len(), soonest, latest });
    }
    anomalies.extend(cycles(&mut versions));
    check_chain_pairs(chains, &order, &mut anomalies);
    Some(anomalies)
}

/// A version for the initial value and for each value that may have been written, and each value's index among them.
fn versions<'h>(object: &Object<'h>, writes: &[&'h Call]) -> Option<(Vec<Version<'h>>, HashMap<Value, u32>)> {
    let mut indexes = HashMap::with_capacity(writes.len() + 2);
    let empty = object.history.symbols.find("").filter(|_| object.model == Model::Kv);
    indexes.extend([(object.initial(), 0), (empty.or(object.initial()), 0)]);
    for (index, write) in (1..).zip(writes) {
        if !matches!(write.kind, Kind::Write | Kind::Cas) || indexes.insert(write.value, index).is_some() {
            return None;
        }
    }
    let mut versions = Vec::with_capacity(writes.len() + 1);
    versions.push(Version::default());
    versions.extend(writes.iter().map(|write| Version { writer: Some(write), ..Version::default() }));
    Some((versions, indexes))
}

/// Marks a version as written, and also each version that it came from by cas. A cas with no valid predecessor begins a
/// chain, so that the other operations can still be checked.
fn mark_written<'h>(
    versions: &mut [Version<'h>],
    indexes: &HashMap<Value, u32>,
    mut index: usize,
    seen_by: &'h Call,
    anomalies: &mut Vec<Anomaly<'h>>,
) {
    while versions[index].seen_by.is_none() {
        versions[index].seen_by = Some(seen_by);
        let Some(cas) = versions[index].writer.filter(|writer| writer.kind == Kind::Cas) else { return };
        let Some(source) = indexes.get(&cas.expected).map(|source| *source as usize) else {
            return anomalies.push(Anomaly::Unwritten { culprit: cas, seen_by });
        };
        if let Some(rival) =
            versions[source].next().and_then(|rival| versions[rival].writer.zip(versions[rival].seen_by))
        {
            return anomalies.push(Anomaly::Fork([rival, (cas, seen_by)]));
        }
        (versions[source].next, versions[index].has_predecessor) = (Some(index as u32), true);
        index = source;
    }
}

/// Finds the versions that have a predecessor but are in no chain, and so form cycles.
fn cycles<'h>(versions: &mut [Version<'h>]) -> Vec<Anomaly<'h>> {
    let mut cycles = Vec::new();
    for start in 0..versions.len() {
        let (mut cycle, mut next) =
            (Vec::from_iter(versions[start].seen_by.filter(|_| !versions[start].is_chained)), Some(start));
        while let Some(version) = next
            .map(|index| &mut versions[index])
            .filter(|version| version.has_predecessor && !version.is_chained)
        {
            cycle.extend(version.writer);
            (version.is_chained, next) = (true, version.next());
        }
        cycles.extend((!cycle.is_empty()).then_some(Anomaly::Cycle(cycle)));
    }
    cycles
}

fn check_chain<'h>(chain: &[&'h Call], anomalies: &mut Vec<Anomaly<'h>>) {
    // Among the operations that come later in the chain, the one that ended first.
    let mut soonest: Option<&Call> = None;
    for alike in chain.chunk_by(|a, b| !a.is_write() && !b.is_write()).rev() {
        if let Some(done) = soonest {
            let later = alike.iter().filter(|call| end(done) < call.invoked);
            anomalies.extend(later.map(|begun| Anomaly::Backwards { done, begun }));
        }
        soonest = alike.iter().copied().chain(soonest).min_by_key(|call| end(call));
    }
}

/// When two chains conflict, the one whose zone begins first is blamed for lasting too long. `chains[0]` is the chain
/// of the initial value, which precedes every operation.
fn check_chain_pairs<'h>(chains: Vec<Chain>, order: &[&'h Call], anomalies: &mut Vec<Anomaly<'h>>) {
    let mut sorted = Vec::from_iter(chains.iter().map(|chain| (chain.soonest, chain)));
    sorted[1..].sort_unstable_by_key(|(soonest, _)| *soonest);
    // The first of the later chains that must come after this one. It never moves back, since `soonest` only grows.
    let mut next = 0;
    for (index, (_, chain)) in sorted.iter().enumerate() {
        let comes_after = |invoked: u64| index == 0 || invoked > chain.soonest;
        next = next.max(index + 1);
        while sorted.get(next).is_some_and(|(_, other)| !comes_after(other.latest)) {
            next += 1;
        }
        let Some((_, other)) = sorted.get(next).filter(|(soonest, _)| *soonest < chain.latest) else {
            continue;
        };
        let (own_calls, others) =
            (&order[chain.operations.clone()], order[other.operations.clone()].iter().copied());
        let begun = others.clone().filter(|call| comes_after(call.invoked)).min_by_key(|call| end(call));
        let Some((begun, first)) = begun.zip(others.min_by_key(|call| end(call))) else { continue };
        let old = own_calls.iter().copied().rfind(|call| call.is_write() && end(call) < begun.invoked);
        let old = old.or_else(|| own_calls.iter().copied().find(|call| end(call) < begun.invoked));
        for &culprit in own_calls.iter().filter(|call| end(first) < call.invoked) {
            let done = if end(begun) < culprit.invoked { begun } else { first };
            let old = old.filter(|_| index > 0).unwrap_or(culprit);
            anomalies.push(Anomaly::Stale { old, begun, done, culprit });
        }
    }
}
