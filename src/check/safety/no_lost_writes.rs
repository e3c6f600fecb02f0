//! `no-lost-writes`: each node's last final read holds every value that was acknowledged before it, and
//! none that cannot have been added. Each key is a set of its own.
//!
//! `no-duplicate-writes` uses the same reads: none holds a value more often than it can have been added.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashMapExt, HashSet, HashSetExt};

use crate::check::group::{Group, split_by};
use crate::check::{Outcome, Violation};
use crate::history::{Call, Kind, Phase, Symbol};
use crate::model::duration::format_moment;
use crate::model::text::{counted, excerpt, listed};

/// Also adds to `count` the number of acknowledged values that some final read lacks.
pub fn check(group: &Group, count: &mut usize) -> Outcome {
    let (sets, mut violations) = (Set::all(group), Vec::new());
    for set in &sets {
        let lost = set.lost(count);
        if set.uncheckable().is_none() {
            violations.extend(lost.into_iter().chain(set.unexpected()));
        }
    }
    Outcome::of(violations, missing_evidence(&sets))
}

/// Checks `no-duplicate-writes`, and adds to `count` the number of values that some final read holds too often.
pub fn check_duplicates(group: &Group, count: &mut usize) -> Outcome {
    let sets = Set::all(group);
    let checkable = sets.iter().filter(|set| set.uncheckable().is_none());
    Outcome::of(checkable.filter_map(|set| set.duplicated(count)).collect(), missing_evidence(&sets))
}

fn missing_evidence(sets: &[Set]) -> Option<String> {
    if let Some(reason) = sets.iter().find_map(|set| set.uncheckable().or_else(|| set.unverified())) {
        return Some(reason);
    }
    let advice = "no add was acknowledged; check that the workload writes, and what it reads as `ok`";
    sets.iter().all(|set| set.acknowledged().next().is_none()).then(|| advice.into())
}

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
                let values = group.history.clients.final_reads.get(&read.line);
                reads.extend(values.map(|values| (read.node, (read, values.as_slice()))));
            }
            Self { group, key, adds, reads: reads.into_values().collect() }
        };
        split_by(calls, |call| call.key).into_iter().map(set).collect()
    }

    fn acknowledged(&self) -> impl Iterator<Item = &'h Call> {
        self.adds.iter().copied().filter(|add| add.is_ok())
    }

    /// Why the reads cannot be compared with the adds, if the history lacks a field that would match them up.
    fn uncheckable(&self) -> Option<String> {
        let Group { adds_name, name, .. } = self.group;
        let is_unnamed = (adds_name.group && name.is_none()) || (adds_name.key && self.key.is_none());
        if is_unnamed && self.adds.is_empty() {
            return Some(
                "a final read names no `group` or `key`, though the adds do; record one for each".into(),
            );
        }
        let blank = self.adds.iter().find(|add| add.value.is_none())?;
        Some(format!("the add on line {} has no `value`; record what each add adds", blank.line))
    }

    /// Why the final reads do not verify every acknowledged add, if they do not.
    fn unverified(&self) -> Option<String> {
        self.acknowledged().next()?;
        let (history, of_key) = (self.group.history, self.group.of_key(self.key));
        let Some((read, values)) = self.reads.iter().max_by_key(|(read, _)| read.invoked) else {
            return Some(match history.import {
                Some(_) => format!("no last read{of_key} returned the set; end the test with one"),
                None => format!(
                    "no final read{of_key} succeeded; the cluster must agree on a leader after the last heal, \
                     and answer a read that is marked `final`"
                ),
            });
        };
        if let Some(time) =
            history.nemesis.last_certain_fault().filter(|time| read.invoked < *time).map(format_moment)
        {
            return Some(format!(
                "the final read{of_key} came before the fault at {time}; read after the faults"
            ));
        }
        let late = Vec::from_iter(self.acknowledged().filter(|add| !add.precedes(read)));
        let all = self.acknowledged().count();
        if late.len() == all {
            return Some(format!(
                "no acknowledged add precedes the final read{of_key}; read after the writes"
            ));
        }
        // An add that overlaps the read is verified only if the read holds its value.
        let held: HashSet<_> = if late.is_empty() { HashSet::new() } else { values.iter().collect() };
        let covered = all - late.iter().filter(|add| !add.value.is_some_and(|it| held.contains(&it))).count();
        let writes = counted(all, "acknowledged write");
        (covered < all).then(|| {
            format!("the last final read{of_key} that succeeded covers only {covered} of {writes}; read after the writes")
        })
    }

    /// Reports the reads that hold a value too often. Adds the number of such values to `count`.
    fn duplicated(&self, count: &mut usize) -> Option<Violation> {
        let mut repeats = Vec::new();
        for &(read, values) in &self.reads {
            let mut sorted = values.to_vec();
            sorted.sort_unstable();
            let runs = sorted.chunk_by(|a, b| a == b).filter(|run| run.len() > 1);
            repeats.extend(runs.map(|run| (read, run[0], run.len())));
        }
        repeats.first()?;
        // A client that adds a value again after a timeout may correctly find it twice.
        let possible = self.adds.iter().copied().filter(|add| add.outcome != Phase::Fail);
        let adds = split_by(possible, |add| add.value);
        let adds_of = |value: Symbol| adds.get(&Some(value)).map_or(&[][..], Vec::as_slice);
        repeats.retain(|(_, value, times)| *times > adds_of(*value).len());
        let &(read, value, times) = repeats.first()?;
        let values = repeats.iter().map(|(_, value, _)| value).collect::<HashSet<_>>().len();
        *count += values;
        let more = match values - 1 {
            0 => String::new(),
            others => format!(", and {} too often", counted(others, "more value")),
        };
        let (holds, added) = (self.describe(read, value), counted(adds_of(value).len(), "add"));
        let summary = format!("{holds} {times} times, after {added} of it{more}");
        let proof = [adds_of(value), &[read]].concat();
        Some(Violation::new(summary, read.completed, &proof, repeats.iter().map(|(read, ..)| read.line)))
    }

    /// Reports the lost adds. Adds their number to `count`.
    fn lost(&self, count: &mut usize) -> Option<Violation> {
        // `lost` has each lost value's add and a read that lacks it. `nodes` are those whose reads lack any.
        let (mut lost, mut nodes) = (HashMap::new(), BTreeSet::new());
        for &(read, values) in &self.reads {
            let held: HashSet<Symbol> = values.iter().copied().collect();
            for add in self.acknowledged().filter(|add| add.precedes(read)) {
                if let Some(value) = add.value.filter(|value| !held.contains(value)) {
                    lost.entry(value).or_insert((add, read));
                    nodes.insert(read.node);
                }
            }
        }
        *count += lost.len();
        let (&value, &(add, read)) = lost.iter().min_by_key(|(_, (add, _))| (add.completed, add.line))?;
        let summary = format!(
            "the final read{} on {} lacks {}{} the value {}, which {} acknowledged at {}",
            self.group.of_key(self.key),
            listed(nodes.iter().map(|&node| self.group.text(node)), 5),
            counted(lost.len(), "acknowledged write"),
            if lost.len() == 1 { ":" } else { "; the first is" },
            excerpt(self.group.text(value), 40),
            self.group.text(add.node),
            format_moment(add.completed),
        );
        Some(Violation::new(summary, add.completed, &[add, read], lost.values().map(|(add, _)| add.line)))
    }

    /// Reports the reads that hold a value that cannot have been added.
    fn unexpected(&self) -> Option<Violation> {
        // A value may be retried after a failure, so each value maps to its first add that may have happened.
        let mut add_of_value: HashMap<Option<Symbol>, &Call> = HashMap::with_capacity(self.adds.len());
        for &add in &self.adds {
            let known = add_of_value.entry(add.value).or_insert(add);
            if known.outcome == Phase::Fail {
                *known = add;
            }
        }
        let mut unexpected = Vec::new();
        for &(read, values) in &self.reads {
            let held = values.iter().map(|&value| (read, value, add_of_value.get(&Some(value)).copied()));
            unexpected.extend(held.filter(|(_, _, add)| {
                add.is_none_or(|add| add.outcome == Phase::Fail || read.precedes(add))
            }));
        }
        let &(read, value, add) = unexpected.first()?;
        let why = match add {
            None => "which nobody added".to_owned(),
            Some(add) if add.outcome == Phase::Fail => {
                format!("whose add failed at {}", format_moment(add.completed))
            }
            Some(add) => format!("whose add was not sent until {}", format_moment(add.invoked)),
        };
        let more = match unexpected.iter().map(|(_, value, _)| value).collect::<HashSet<_>>().len() - 1 {
            0 => String::new(),
            others => format!(", and {}", counted(others, "more such value")),
        };
        let summary = format!("{}, {why}{more}", self.describe(read, value));
        let proof = [read, add.unwrap_or(read)];
        Some(Violation::new(summary, read.completed, &proof, unexpected.iter().map(|(read, ..)| read.line)))
    }

    fn describe(&self, read: &Call, value: Symbol) -> String {
        let (node, value) = (self.group.text(read.node), excerpt(self.group.text(value), 40));
        format!("the final read{} on {node} holds the value {value}", self.group.of_key(self.key))
    }
}
