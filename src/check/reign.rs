//! Groups one node's probes into reigns and tenures. The probes must be in order of invocation.

use std::ops::Range;

use crate::history::{Call, Symbol};
use crate::model::Epoch;

/// An unbroken run of one node's claims.
#[derive(Clone, Copy)]
pub struct Reign<'h> {
    /// The claim that completed first.
    pub first: &'h Call,
    /// The claim that was invoked last.
    pub last: &'h Call,
}

impl<'h> Reign<'h> {
    /// `claims` must not be empty.
    pub fn new(claims: &[&'h Call]) -> Self {
        let first = claims.iter().min_by_key(|claim| claim.completed).expect("a reign has a claim");
        Self { first, last: claims[claims.len() - 1] }
    }

    pub fn node(&self) -> Symbol {
        self.first.node
    }

    /// The interval in which the node certainly led: it had said yes by the start, and said yes again after the end.
    /// It is empty if the claims overlap. One node's spans never intersect.
    pub fn span(&self) -> Range<u64> {
        self.first.completed..self.last.invoked
    }
}

/// The index range of each reign.
pub fn ranges<'a>(probes: &'a [&Call], silence: u64) -> impl Iterator<Item = Range<usize>> + 'a {
    let continues =
        move |a: &&Call, b: &&Call| a.leads && b.leads && a.epoch == b.epoch && is_prompt(a, b, silence);
    let mut end = 0;
    probes.chunk_by(continues).filter_map(move |run| {
        end += run.len();
        run[0].leads.then_some(end - run.len()..end)
    })
}

fn is_prompt(earlier: &Call, later: &Call, silence: u64) -> bool {
    later.completed - earlier.invoked <= silence
}

/// Whether a reign's epoch can be trusted under `torn`, where a new leader may briefly report the previous epoch.
pub fn has_trusted_epoch(probes: &[&Call], run: &Range<usize>, silence: u64) -> bool {
    let Some(before) = run.start.checked_sub(1).map(|index| probes[index]) else { return false };
    let claim = probes[run.start];
    let rose = before.is_ok() && before.epoch.is_some() && before.epoch < claim.epoch;
    // In a long silence the node may have followed one epoch and won the next. The rise then proves nothing,
    // and a higher claim straight afterwards suggests that the reply was torn.
    let rose_again = probes.get(run.end).is_some_and(|after| after.leads && after.epoch > claim.epoch);
    rose && (is_prompt(before, claim, silence) || !rose_again)
}

/// Reigns by a looser rule, under which only a no or `silence` between two answers ends one.
pub fn loose<'h>(probes: &[&'h Call], silence: u64) -> Vec<Reign<'h>> {
    map_streaks(probes, |a, b| b.completed.saturating_sub(a.completed) <= silence, Reign::new)
}

/// Maps each run of claims in which every claim `continues` the one before. Unanswered probes do not end a run.
pub fn map_streaks<'h, T>(
    probes: &[&'h Call],
    continues: impl Fn(&Call, &Call) -> bool,
    map: impl Fn(&[&'h Call]) -> T,
) -> Vec<T> {
    let answers = Vec::from_iter(probes.iter().copied().filter(|probe| probe.is_ok()));
    let runs = answers.chunk_by(|a, b| a.leads && b.leads && continues(a, b));
    runs.filter(|run| run[0].leads).map(map).collect()
}

/// A node's claims from one election until a no or a new epoch, however long it was silent in between. Without
/// epochs, a crash followed by another node's claim also ends a tenure. A tenure does not prove unbroken leadership.
pub struct Tenure<'h> {
    pub first: &'h Call,
    pub last: &'h Call,
    pub epoch: Option<&'h Epoch>,
    /// The no that ended the tenure.
    pub resigned: Option<&'h Call>,
}

/// `was_replaced` says whether the node crashed, and another node claimed, between two of its claims.
pub fn tenures<'h>(
    probes: &[&'h Call],
    torn: bool,
    was_replaced: impl Fn(&Call, &Call) -> bool,
) -> Vec<Tenure<'h>> {
    let mut tenures: Vec<Tenure> = Vec::new();
    for &probe in probes.iter().filter(|probe| probe.is_ok()) {
        let epoch = probe.epoch.as_deref();
        let continues = |tenure: &Tenure| {
            (torn || tenure.epoch == epoch) && (epoch.is_some() || !was_replaced(tenure.last, probe))
        };
        match tenures.last_mut().filter(|tenure| tenure.resigned.is_none()) {
            Some(tenure) if !probe.leads => tenure.resigned = Some(probe),
            Some(tenure) if continues(tenure) => (tenure.last, tenure.epoch) = (probe, epoch),
            _ if probe.leads => tenures.push(Tenure { first: probe, last: probe, epoch, resigned: None }),
            _ => {}
        }
    }
    tenures
}
