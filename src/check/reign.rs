//! Joins one node's probes, given in order of invocation, into stretches of leading.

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
    /// Takes at least one claim.
    pub fn new(claims: &[&'h Call]) -> Self {
        let first = claims.iter().min_by_key(|claim| claim.completed).expect("a reign has a claim");
        Self { first, last: claims[claims.len() - 1] }
    }

    pub fn node(&self) -> Symbol {
        self.first.node
    }

    /// When the node surely led: it had said yes by the start, and said yes again after the end.
    /// Empty unless the claims are apart. One node's spans never intersect.
    pub fn span(&self) -> Range<u64> {
        self.first.completed..self.last.invoked
    }
}

/// Which of the probes form reigns.
pub fn runs<'a>(probes: &'a [&Call], silence: u64) -> impl Iterator<Item = Range<usize>> + 'a {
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

/// Whether a reign's epoch can be believed of a system whose new leaders briefly report the previous one.
pub fn is_whole(probes: &[&Call], run: &Range<usize>, silence: u64) -> bool {
    let Some(before) = run.start.checked_sub(1).map(|index| probes[index]) else { return false };
    let claim = probes[run.start];
    let rose = before.is_ok() && before.epoch.is_some() && before.epoch < claim.epoch;
    // In a long silence the node may have followed one epoch and won the next. The rise is then no proof,
    // and a higher claim straight afterwards is just how a tear ends.
    let mended = probes.get(run.end).is_some_and(|after| after.leads && after.epoch > claim.epoch);
    rose && (is_prompt(before, claim, silence) || !mended)
}

/// The reigns that there would be if only a no, or `silence` between answers, ended one.
pub fn generous<'h>(probes: &[&'h Call], silence: u64) -> Vec<Reign<'h>> {
    let answers: Vec<&Call> = probes.iter().copied().filter(|probe| probe.is_ok()).collect();
    let runs =
        answers.chunk_by(|a, b| a.leads && b.leads && b.completed.saturating_sub(a.completed) <= silence);
    runs.filter(|run| run[0].leads).map(Reign::new).collect()
}

/// What one election gave a node: its claims up to a no or a new epoch, however long it was silent. Without
/// epochs, a node that crashed and was replaced must have been elected again.
/// Tenures tell the story and are counted; they prove no violation.
pub struct Tenure<'h> {
    pub first: &'h Call,
    pub last: &'h Call,
    pub epoch: Option<&'h Epoch>,
    /// The no that ended it.
    pub resigned: Option<&'h Call>,
}

/// `was_replaced` says whether that happened between two claims.
pub fn tenures<'h>(
    probes: &[&'h Call],
    torn: bool,
    was_replaced: impl Fn(&Call, &Call) -> bool,
) -> Vec<Tenure<'h>> {
    let mut tenures: Vec<Tenure> = Vec::new();
    for &probe in probes.iter().filter(|probe| probe.is_ok()) {
        let epoch = probe.epoch.as_deref();
        match tenures.last_mut().filter(|tenure| tenure.resigned.is_none()) {
            Some(tenure) if !probe.leads => tenure.resigned = Some(probe),
            Some(tenure)
                if (torn || tenure.epoch == epoch)
                    && (epoch.is_some() || !was_replaced(tenure.last, probe)) =>
            {
                (tenure.last, tenure.epoch) = (probe, epoch)
            }
            _ if probe.leads => tenures.push(Tenure { first: probe, last: probe, epoch, resigned: None }),
            _ => {}
        }
    }
    tenures
}
