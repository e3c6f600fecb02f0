//! `no-lost-writes`: each node's last final read holds every value that was acknowledged before it, and
//! none that cannot have been added. Each key is a set of its own.
//!
//! `no-duplicate-writes` goes by the same reads: none holds a value more often than it can have been added.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashMapExt, HashSet};

use crate::check::group::{Group, split_by};
use crate::check::{Outcome, Violation};
use crate::history::{Call, Kind, Phase, Symbol};
use crate::model::duration::moment;
use crate::model::text::{counted, excerpt, listed};

/// The outcome, and how many acknowledged values some final read lacks.
pub fn check(group: &Group) -> (Outcome, usize) {
    let sets = Set::all(group);
    let (mut violations, mut count) = (Vec::new(), 0);
    for set in &sets {
        let missing = set.missing();
        count += missing.0.len();
        if set.unjudgeable().is_none() {
            violations.extend(set.lost(missing).into_iter().chain(set.unexpected()));
        }
    }
    (Outcome::of(violations, lacking(&sets)), count)
}

/// The outcome of `no-duplicate-writes`, and how many values some final read holds too often.
pub fn check_duplicates(group: &Group) -> (Outcome, usize) {
    let sets = Set::all(group);
    let judged = sets.iter().filter(|set| set.unjudgeable().is_none());
    let (violations, counts): (Vec<_>, Vec<_>) = judged.filter_map(Set::duplicated).unzip();
    (Outcome::of(violations, lacking(&sets)), counts.into_iter().sum())
}

fn lacking(sets: &[Set]) -> Option<String> {
    sets.iter().find_map(Set::lacking).or_else(|| {
        let advice = "no add was acknowledged; check that the workload writes, and what it reads as `ok`";
        (!sets.iter().any(|set| set.acknowledged().next().is_some())).then(|| advice.into())
    })
}

/// For each lost value, its add and a read that lacks it; and the nodes whose reads lack any.
type Missing<'h> = (HashMap<Symbol, (&'h Call, &'h Call)>, BTreeSet<Symbol>);

struct Set<'g, 'h> {
    group: &'g Group<'h>,
    key: Option<Symbol>,
    adds: Vec<&'h Call>,
    /// Each node's last `ok` final read, with its values.
    reads: Vec<(&'h Call, &'h [Symbol])>,
}

impl<'g, 'h> Set<'g, 'h> {
    fn all(group: &'g Group<'h>) -> Vec<Self> {
        let matters = |call: &&Call| call.kind == Kind::Add || (call.kind == Kind::Read && call.is_final);
        let calls = group.calls.iter().copied().filter(matters);
        let set = |(key, calls): (_, Vec<&'h Call>)| {
            let (adds, others): (Vec<_>, Vec<_>) = calls.into_iter().partition(|call| call.kind == Kind::Add);
            let mut reads = BTreeMap::new();
            for read in others {
                if let Some(values) = group.history.clients.final_reads.get(&read.line) {
                    reads.insert(read.node, (read, values.as_slice()));
                }
            }
            Self { group, key, adds, reads: reads.into_values().collect() }
        };
        split_by(calls, |call| call.key).into_iter().map(set).collect()
    }

    fn acknowledged(&self) -> impl Iterator<Item = &'h Call> {
        self.adds.iter().copied().filter(|add| add.is_ok())
    }

    /// Why the reads cannot be held against the adds: the history leaves out what would match them.
    fn unjudgeable(&self) -> Option<String> {
        let (grouped, keyed) = self.group.adds_name;
        let unnamed = (grouped && self.group.name.is_none()) || (keyed && self.key.is_none());
        if unnamed && self.adds.is_empty() {
            return Some(
                "a final read names no `group` or `key`, though the adds do; record one for each".into(),
            );
        }
        let blank = self.adds.iter().find(|add| add.value.is_none())?;
        Some(format!("the add on line {} has no `value`; record what each add adds", blank.line))
    }

    fn lacking(&self) -> Option<String> {
        self.unjudgeable().or_else(|| {
            self.acknowledged().next()?;
            let of_key = self.of_key();
            if self.reads.is_empty() && self.group.history.import.is_some() {
                return Some(format!("no last read{of_key} returned the set; end the test with one"));
            }
            if self.reads.is_empty() {
                return Some(format!(
                    "no final read{of_key} succeeded; the cluster must agree on a leader after the last heal, \
                     and answer a read that is marked `final`"
                ));
            }
            let (read, values) = self.reads.iter().max_by_key(|(read, _)| read.invoked)?;
            if let Some(fault) = self.group.history.nemesis.last_sure_fault().filter(|fault| read.invoked < *fault) {
                return Some(format!("the final read{of_key} came before the fault at {}; read after the faults", moment(fault)));
            }
            // An add that overlaps the read is vouched for only if the read holds its value.
            let late = Vec::from_iter(self.acknowledged().filter(|add| !add.precedes(read)));
            let held: HashSet<Symbol> = values.iter().copied().filter(|_| !late.is_empty()).collect();
            let unverified = late.iter().filter(|add| !add.value.is_some_and(|value| held.contains(&value))).count();
            let all = self.acknowledged().count();
            match (late.len() == all, unverified) {
                (true, _) => Some(format!("no acknowledged add precedes the final read{of_key}; read after the writes")),
                (false, 0) => None,
                (false, _) => Some(format!(
                    "the last final read{of_key} that succeeded covers only {} of {}; read after the writes",
                    all - unverified,
                    counted(all, "acknowledged write"),
                )),
            }
        })
    }

    /// The instances are the reads that hold a value too often. Also gives the number of such values.
    fn duplicated(&self) -> Option<(Violation, usize)> {
        let mut repeats = Vec::new();
        for &(read, values) in &self.reads {
            let mut sorted = values.to_vec();
            sorted.sort_unstable();
            let runs = sorted.chunk_by(|a, b| a == b).filter(|run| run.len() > 1);
            repeats.extend(runs.map(|run| (read, run[0], run.len())));
        }
        repeats.first()?;
        // A client that adds a value again after a time-out may rightly find it twice.
        let adds =
            split_by(self.adds.iter().copied().filter(|add| add.outcome != Phase::Fail), |add| add.value);
        let adds_of = |value: Symbol| adds.get(&Some(value)).map_or(&[][..], Vec::as_slice);
        repeats.retain(|(_, value, times)| *times > adds_of(*value).len());
        let &(read, value, times) = repeats.first()?;
        let count = repeats.iter().map(|(_, value, _)| value).collect::<HashSet<_>>().len();
        let more = if count > 1 {
            format!(", and {} too often", counted(count - 1, "more value"))
        } else {
            String::new()
        };
        let summary = format!(
            "the final read{} on {} holds {} {times} times, after {} of it{more}",
            self.of_key(),
            self.group.text(read.node),
            self.value(value),
            counted(adds_of(value).len(), "add"),
        );
        let proof = [adds_of(value), &[read]].concat();
        Some((
            Violation::new(summary, read.completed, &proof, repeats.iter().map(|(read, ..)| read.line)),
            count,
        ))
    }

    fn missing(&self) -> Missing<'h> {
        let (mut lost, mut nodes) = (HashMap::default(), BTreeSet::new());
        for &(read, values) in &self.reads {
            let held: HashSet<Symbol> = values.iter().copied().collect();
            for add in self.acknowledged().filter(|add| add.precedes(read)) {
                if let Some(value) = add.value.filter(|value| !held.contains(value)) {
                    lost.entry(value).or_insert((add, read));
                    nodes.insert(read.node);
                }
            }
        }
        (lost, nodes)
    }

    /// The instances are the lost adds.
    fn lost(&self, (lost, nodes): Missing<'h>) -> Option<Violation> {
        let (&value, &(add, read)) = lost.iter().min_by_key(|(_, (add, _))| (add.completed, add.line))?;
        let summary = format!(
            "the final read{} on {} lacks {}{} {}, which {} acknowledged at {}",
            self.of_key(),
            listed(nodes.iter().map(|&node| self.group.text(node)), 5),
            counted(lost.len(), "acknowledged write"),
            if lost.len() == 1 { ":" } else { "; the first is" },
            self.value(value),
            self.group.text(add.node),
            moment(add.completed),
        );
        Some(Violation::new(summary, add.completed, &[add, read], lost.values().map(|(add, _)| add.line)))
    }

    /// The instances are the reads that hold what they should not.
    fn unexpected(&self) -> Option<Violation> {
        // A value may be tried again after a failure. The first add that may have happened speaks for it.
        let mut best: HashMap<Option<Symbol>, &Call> = HashMap::with_capacity(self.adds.len());
        for &add in &self.adds {
            let known = best.entry(add.value).or_insert(add);
            if known.outcome == Phase::Fail {
                *known = add;
            }
        }
        let mut strays = Vec::new();
        for &(read, values) in &self.reads {
            let held = values.iter().map(|&value| (read, value, best.get(&Some(value)).copied()));
            strays.extend(held.filter(|(_, _, add)| {
                add.is_none_or(|add| add.outcome == Phase::Fail || read.precedes(add))
            }));
        }
        let &(read, value, add) = strays.first()?;
        let why = match add {
            None => "which nobody added".to_owned(),
            Some(add) if add.outcome == Phase::Fail => {
                format!("whose add failed at {}", moment(add.completed))
            }
            Some(add) => format!("whose add was not sent until {}", moment(add.invoked)),
        };
        let more = match strays.iter().map(|(_, value, _)| value).collect::<HashSet<_>>().len() - 1 {
            0 => String::new(),
            others => format!(", and {}", counted(others, "more such value")),
        };
        let (node, value) = (self.group.text(read.node), self.value(value));
        let summary = format!("the final read{} on {node} holds {value}, {why}{more}", self.of_key());
        let proof = [read, add.unwrap_or(read)];
        Some(Violation::new(summary, read.completed, &proof, strays.iter().map(|(read, ..)| read.line)))
    }

    fn of_key(&self) -> String {
        self.key.map(|key| format!(" of key {}", self.group.text(key))).unwrap_or_default()
    }

    fn value(&self, value: Symbol) -> String {
        format!("the value {}", excerpt(self.group.text(value), 40))
    }
}
