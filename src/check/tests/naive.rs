//! The safety properties straight from their definitions, by trying every pair. Shares no code with the checks.
//!
//! Each takes one group's operations in order of invocation, and returns the lines that show a violation
//! and whether there is the evidence to pass.

use std::collections::BTreeSet;

#[derive(Clone, Debug, PartialEq)]
pub enum OpKind {
    Probe { leads: bool },
    Add { value: u64, leader: Option<u64> },
    FinalRead { values: Vec<u64> },
}

#[derive(Clone, Debug)]
pub struct Op {
    pub invoked: u64,
    pub completed: u64,
    pub line: usize,
    pub outcome: &'static str,
    pub node: u64,
    pub group: u64,
    pub key: u64,
    pub epoch: Option<u64>,
    pub what: OpKind,
}

impl Op {
    fn ok(&self) -> bool {
        self.outcome == "ok"
    }

    fn says(&self, leads: bool) -> bool {
        self.ok() && self.what == OpKind::Probe { leads }
    }

    fn added(&self) -> Option<u64> {
        if let OpKind::Add { value, .. } = self.what { Some(value) } else { None }
    }
}

#[derive(Clone, Copy)]
pub struct Rules {
    pub silence: u64,
    pub torn: bool,
}

pub type Judgement = (BTreeSet<usize>, bool);

/// A claim: the node, the operation that shows the claim, and the epoch that counts.
type Claim<'a> = (u64, &'a Op, Option<u64>);

/// A node, and the start and end of its span.
type Span = (u64, u64, u64);

fn pairs<T>(items: &[T]) -> impl Iterator<Item = (&T, &T)> {
    items.iter().flat_map(move |a| items.iter().map(move |b| (a, b)))
}

fn probes_of(ops: &[Op], node: u64) -> Vec<&Op> {
    ops.iter().filter(|op| op.node == node && matches!(op.what, OpKind::Probe { .. })).collect()
}

fn nodes(ops: &[Op]) -> BTreeSet<u64> {
    ops.iter().map(|op| op.node).collect()
}

/// The first and last index of every longest run of claims in which each `joins` the one before.
fn longest_runs(probes: &[&Op], joins: impl Fn(&Op, &Op) -> bool) -> Vec<(usize, usize)> {
    let is_run = |from: usize, to: usize| {
        to < probes.len()
            && probes[from..=to].iter().all(|probe| probe.says(true))
            && (from..to).all(|at| joins(probes[at], probes[at + 1]))
    };
    let all = (0..probes.len()).flat_map(|from| (from..probes.len()).map(move |to| (from, to)));
    all.filter(|&(from, to)| {
        is_run(from, to) && !is_run(from, to + 1) && (from == 0 || !is_run(from - 1, to))
    })
    .collect()
}

fn same_reign(rules: Rules) -> impl Fn(&Op, &Op) -> bool + Copy {
    move |a, b| a.epoch == b.epoch && b.completed <= a.invoked + rules.silence
}

fn claims(ops: &[Op], rules: Rules) -> Vec<Claim<'_>> {
    let mut claims = Vec::new();
    for node in nodes(ops) {
        let probes = probes_of(ops, node);
        for (from, to) in longest_runs(&probes, same_reign(rules)) {
            let epoch = probes[from].epoch;
            let rose = from > 0 && probes[from - 1].ok() && lower(probes[from - 1].epoch, epoch);
            let unwatched = rose && probes[from].completed > probes[from - 1].invoked + rules.silence;
            let rose_again =
                probes.get(to + 1).is_some_and(|next| next.says(true) && lower(epoch, next.epoch));
            let counts = !rules.torn || (rose && !(unwatched && rose_again));
            claims.extend(probes[from..=to].iter().map(|&probe| (node, probe, epoch.filter(|_| counts))));
        }
    }
    for op in ops.iter().filter(|op| op.ok()) {
        if let OpKind::Add { leader: Some(leader), .. } = op.what {
            claims.push((leader, op, op.epoch));
        }
    }
    claims
}

fn lower(a: Option<u64>, b: Option<u64>) -> bool {
    a.zip(b).is_some_and(|(a, b)| a < b)
}

fn spans(ops: &[Op], joins: impl Fn(&Op, &Op) -> bool + Copy) -> Vec<Span> {
    let mut spans = Vec::new();
    for node in nodes(ops) {
        let probes = probes_of(ops, node);
        for (from, to) in longest_runs(&probes, joins) {
            let start = probes[from..=to].iter().map(|probe| probe.completed).min().unwrap();
            spans.push((node, start, probes[to].invoked));
        }
    }
    spans.retain(|(_, start, end)| start < end);
    spans
}

fn intersect_for_longer(spans: &[Span], bound: u64) -> bool {
    pairs(spans).any(|(a, b)| a.0 != b.0 && a.2.min(b.2) > a.1.max(b.1) + bound)
}

fn in_two_epochs(claims: &[Claim]) -> bool {
    pairs(claims).any(|(a, b)| lower(a.2, b.2))
}

pub fn one_leader_per_epoch(ops: &[Op], rules: Rules) -> Judgement {
    let claims = claims(ops, rules);
    let first_to_claim = |epoch| {
        claims
            .iter()
            .filter(|claim| claim.2 == epoch)
            .min_by_key(|claim| (claim.1.completed, claim.1.line))
            .unwrap()
            .0
    };
    let rivals = claims.iter().filter(|claim| claim.2.is_some() && claim.0 != first_to_claim(claim.2));
    (rivals.map(|claim| claim.1.line).collect(), in_two_epochs(&claims))
}

/// An intersection of spans is shown as line 0.
pub fn one_leader_at_a_time(ops: &[Op], rules: Rules, bound: Option<u64>) -> Judgement {
    let strict = spans(ops, same_reign(rules));
    let mut shown = BTreeSet::new();
    if intersect_for_longer(&strict, bound.unwrap_or(0)) {
        shown.insert(0);
    }
    let two_nodes = pairs(&strict).any(|(a, b)| a.0 != b.0);
    if bound.is_none() {
        let inside = |(node, op, _): &&Claim| {
            strict.iter().any(|span| span.0 != *node && span.1 < op.invoked && op.completed < span.2)
        };
        shown.extend(claims(ops, rules).iter().filter(inside).map(|claim| claim.1.line));
    }
    let bound = bound.unwrap_or(0);
    let answers: Vec<Op> = ops.iter().filter(|op| op.ok()).cloned().collect();
    let generous = spans(&answers, |a, b| b.completed <= a.completed + rules.silence);
    let tolerated = bound.max(rules.silence);
    let gaps = unobserved(ops, tolerated);
    let hides_overlap = |&(node, start, end): &Span| {
        let rivals = || generous.iter().chain(&gaps).filter(|rival| rival.0 != node);
        (start..end).filter(|tick| rivals().any(|rival| (rival.1..rival.2).contains(tick))).count() as u64
            > tolerated
    };
    (shown, two_nodes && !intersect_for_longer(&generous, bound) && !gaps.iter().any(hides_overlap))
}

/// The intervals longer than `tolerated` in which a node gave no answer.
fn unobserved(ops: &[Op], tolerated: u64) -> Vec<Span> {
    let asked = || ops.iter().filter(|op| matches!(op.what, OpKind::Probe { .. })).map(|op| op.invoked);
    let mut gaps = Vec::new();
    for node in nodes(ops).into_iter().filter(|node| !probes_of(ops, *node).is_empty()) {
        let answers = probes_of(ops, node).into_iter().filter(|op| op.ok()).map(|op| op.completed);
        let times: Vec<u64> = asked().min().into_iter().chain(answers).chain(asked().max()).collect();
        gaps.extend(
            times
                .windows(2)
                .filter(|pair| pair[1] > pair[0] + tolerated)
                .map(|pair| (node, pair[0], pair[1])),
        );
    }
    gaps
}

pub fn epochs_never_regress(ops: &[Op], rules: Rules, all: bool) -> Judgement {
    let mut reports = claims(ops, rules);
    let evidence = in_two_epochs(&reports);
    reports.extend(ops.iter().filter(|op| all && op.says(false)).map(|op| (op.node, op, op.epoch)));
    let regress =
        pairs(&reports).filter(|(a, b)| a.0 == b.0 && a.1.completed < b.1.invoked && lower(b.2, a.2));
    (regress.map(|(_, b)| b.1.line).collect(), evidence)
}

pub fn no_stale_writes(ops: &[Op]) -> Judgement {
    let writes: Vec<&Op> = ops.iter().filter(|op| op.ok() && op.added().is_some()).collect();
    let falling = || pairs(&writes).filter(|(a, b)| a.key == b.key && lower(b.epoch, a.epoch));
    let stale = falling().filter(|(a, b)| a.completed < b.invoked);
    (stale.map(|(_, b)| b.line).collect(), falling().next().is_some())
}

/// A lost value is shown as line 0.
pub fn no_lost_writes(ops: &[Op]) -> Judgement {
    let (mut shown, mut verified_keys) = (BTreeSet::new(), BTreeSet::new());
    for (at, read) in ops.iter().enumerate().filter(|(_, op)| op.ok()) {
        let OpKind::FinalRead { values } = &read.what else { continue };
        let repeats = |op: &Op| {
            matches!(op.what, OpKind::FinalRead { .. }) && (op.node, op.key) == (read.node, read.key)
        };
        if ops[at + 1..].iter().any(|op| op.ok() && repeats(op)) {
            continue;
        }
        let adds = || ops.iter().filter(|op| op.key == read.key && op.added().is_some());
        for add in adds().filter(|add| add.ok() && add.completed < read.invoked) {
            shown.extend((!values.contains(&add.added().unwrap())).then_some(0));
        }
        let is_read = |op: &Op| op.ok() && op.key == read.key && matches!(op.what, OpKind::FinalRead { .. });
        let is_last = !ops.iter().any(|op| is_read(op) && (op.invoked, op.node) > (read.invoked, read.node));
        let acknowledged = || adds().filter(|add| add.ok());
        if is_last
            && acknowledged().any(|add| add.completed < read.invoked)
            && acknowledged()
                .all(|add| add.completed < read.invoked || values.contains(&add.added().unwrap()))
        {
            verified_keys.insert(read.key);
        }
        let may_hold = |value| {
            adds().any(|add| {
                add.added() == Some(value) && add.outcome != "fail" && add.invoked <= read.completed
            })
        };
        shown.extend((!values.iter().copied().all(may_hold)).then_some(read.line));
    }
    let written_keys: BTreeSet<u64> =
        ops.iter().filter(|op| op.ok() && op.added().is_some()).map(|op| op.key).collect();
    (shown, !written_keys.is_empty() && written_keys == verified_keys)
}
