//! What the checks of liveness need to know of a run, beside what its clients saw.

use std::ops::Range;

use foldhash::HashMap;

use super::Outcome;
use super::group::Group;
use super::intervals::IntervalSet;
use super::period::{Period, periods};
use crate::fault::Heal;
use crate::fault::process::ProcessHeal;
use crate::history::{Call, Symbol};
use crate::model::duration::nanoseconds;
use crate::model::speed;

/// For how many failovers a command, a clock fault or a delayed frame may still have effects once it is over.
const LINGERING_FAILOVERS: u64 = 10;

/// One group's run. Nodes are numbered as in the header's `nodes`.
pub struct Run<'g, 'h> {
    pub group: &'g Group<'h>,
    pub failover: u64,
    /// How much longer a recovery may take for no other reason than the run's speed.
    pub allowance: u64,
    pub candidates: Vec<usize>,
    pub numbers: HashMap<Symbol, usize>,
    pub periods: Vec<Period>,
    pub starved: IntervalSet,
    /// Whether clients try writes. Those to a witness come only when a node sees fit, so they test no node.
    pub tries_writes: bool,
}

impl<'g, 'h> Run<'g, 'h> {
    /// Fails with the outcome for a history that is not a run's.
    pub fn of(group: &'g Group<'h>) -> Result<Self, Outcome> {
        let (history, setup) = (group.history, &group.history.setup);
        let Some(failover) = setup.failover.filter(|_| setup.run.is_some() && !setup.candidates.is_empty())
        else {
            return Err(Outcome::inconclusive(
                "the history does not record who was up and linked when; use one from `dethrone run`, or withdraw \
                 this promise",
            ));
        };
        let numbered = setup.nodes.iter().enumerate();
        Ok(Self {
            group,
            failover: nanoseconds(failover),
            allowance: nanoseconds(speed::allowance(setup.speed())),
            candidates: (0..setup.nodes.len())
                .filter(|&node| setup.candidates.contains(&setup.nodes[node]))
                .collect(),
            numbers: numbered
                .filter_map(|(at, node)| Some((history.symbols.find(node.as_str())?, at)))
                .collect(),
            periods: periods(history),
            starved: IntervalSet::starved(history),
            tries_writes: !setup.witness && group.calls.iter().any(|call| call.is_write()),
        })
    }

    pub fn name(&self, node: usize) -> &'h str {
        self.group.history.setup.nodes[node].as_str()
    }

    /// A node's probes, in order of invocation.
    pub fn probes(&self, node: usize) -> &'g [&'h Call] {
        let symbol = self.group.history.symbols.find(self.name(node));
        symbol.and_then(|symbol| self.group.probes.get(&symbol)).map_or(&[], Vec::as_slice)
    }

    /// The periods that `start..=end` touches.
    pub fn periods_of(&self, start: u64, end: u64) -> impl Iterator<Item = &Period> {
        let passed = self.periods.partition_point(|period| period.during.end < start);
        self.periods[passed..].iter().take_while(move |period| period.during.start <= end)
    }

    /// The period in which `time` lies, or of several the last.
    pub fn period_at(&self, time: u64) -> &Period {
        &self.periods[self.periods.partition_point(|period| period.during.start <= time) - 1]
    }

    /// The periods that are `chosen`.
    pub fn when(&self, chosen: impl Fn(&Period) -> bool) -> impl Iterator<Item = Range<u64>> {
        self.periods.iter().filter(move |period| chosen(period)).map(|period| period.during.clone())
    }

    /// The same, each with the time after it in which its effects may linger.
    pub fn during_and_after(&self, chosen: impl Fn(&Period) -> bool) -> impl Iterator<Item = Range<u64>> {
        self.when(chosen).map(|during| self.lingering(during))
    }

    /// A stretch, with the time after it in which its effects may linger.
    pub fn lingering(&self, during: Range<u64>) -> Range<u64> {
        let lingering = self.failover.saturating_mul(LINGERING_FAILOVERS).saturating_add(self.allowance);
        during.start..during.end.saturating_add(lingering)
    }

    /// In a fast run, the stretches from a node's restart to its first answer: computing is no faster there.
    pub fn start_ups(&self) -> Vec<Range<u64>> {
        let (history, mut stretches) = (self.group.history, Vec::new());
        let restarts = history
            .nemesis
            .changes
            .iter()
            .filter(|change| matches!(change.heal(), Some(Heal::Process(ProcessHeal::Restart { .. }))));
        for restart in restarts.filter(|_| history.setup.speed() > 1.0) {
            let later = invoked_in(&self.group.calls, restart.began..u64::MAX);
            for node in &restart.nodes {
                let (is_candidate, node) =
                    (history.setup.candidates.contains(node), history.symbols.find(node.as_str()));
                // Nobody asks a support node, so only a leader shows that it is back.
                let answer = later.iter().find(|call| match is_candidate {
                    true => Some(call.node) == node && call.is_ok(),
                    false if self.tries_writes => call.is_write() && call.is_ok(),
                    false => call.leads,
                });
                stretches.push(restart.began..answer.map_or(u64::MAX, |answer| answer.completed));
            }
        }
        stretches
    }

    /// The stretches in which one candidate surely claimed and all others surely said no, in order, each
    /// with that candidate. A probe without an answer ends one, and so does a failover without a probe.
    pub fn agreements(&self) -> Vec<(Range<u64>, usize)> {
        let continues = |a: &&Call, b: &&Call| {
            let same = a.leads == b.leads && (!a.leads || a.epoch == b.epoch);
            a.is_ok() && b.is_ok() && same && b.completed.saturating_sub(a.completed) <= self.failover
        };
        let mut edges = Vec::new();
        for &node in &self.candidates {
            for run in self.probes(node).chunk_by(continues) {
                let (start, end, leads) = (run[0].completed, run[run.len() - 1].invoked, run[0].leads);
                if start < end {
                    edges.extend([(start, true, node, leads), (end, false, node, leads)]);
                }
            }
        }
        edges.sort_unstable();
        let (mut agreements, mut since, mut steady, mut claimants) = (Vec::new(), 0, 0, Vec::new());
        for (time, begins, node, leads) in edges {
            if let (&[leader], true) = (&claimants[..], steady == self.candidates.len() && since < time) {
                agreements.push((since..time, leader));
            }
            since = time;
            if begins {
                steady += 1;
                claimants.extend(leads.then_some(node));
            } else {
                steady -= 1;
                claimants.retain(|&claimant| claimant != node);
            }
        }
        agreements
    }
}

/// Those of some calls, in order of invocation, that were invoked in `window`.
pub fn invoked_in<'c, 'h>(calls: &'c [&'h Call], window: Range<u64>) -> &'c [&'h Call] {
    let until = |time| calls.partition_point(|call| call.invoked < time);
    &calls[until(window.start)..until(window.end.max(window.start))]
}
