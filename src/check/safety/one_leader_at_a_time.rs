//! `one-leader-at-a-time`: no node claims to lead while another certainly does, or not for longer than a bound.

use std::ops::Range;

use super::unobserved::{self, Gap};
use crate::check::group::{Claim, Group, split_by};
use crate::check::intervals::IntervalSet;
use crate::check::outcome::DEPOSE;
use crate::check::reign::{self, Reign};
use crate::check::{Outcome, Violation};
use crate::model::duration::{format_length, format_moment};

pub fn check(group: &Group, bound: Option<u64>) -> Outcome {
    let spans = with_spans(group.reigns.iter().copied());
    let mut conflicts = overlaps(&spans, bound.unwrap_or(0));
    if bound.is_none() {
        conflicts.extend(claims_inside(&spans, &group.claims));
    }
    let missing_evidence = match spans.first() {
        Some(one) if spans.iter().any(|other| other.node() != one.node()) => blind_spot(group, bound),
        Some(one) => {
            Some(format!("only {} was seen to lead for any length of time; {DEPOSE}", group.text(one.node())))
        }
        None => Some(format!(
            "no node claimed to lead twice in a row within {}; probe more often, and check what the probe reads \
             as `leads`",
            format_length(group.silence)
        )),
    };
    Outcome::of(episodes(group, conflicts), missing_evidence)
}

/// Why the history may hide an overlap that it cannot prove.
pub fn blind_spot(group: &Group, bound: Option<u64>) -> Option<String> {
    let loose = with_spans(group.probes.values().flat_map(|probes| reign::loose(probes, group.silence)));
    let bound = bound.unwrap_or(0);
    fragmented_overlap(&loose, bound).or_else(|| unobserved_overlap(group, &loose, bound))
}

/// For how long the spans of two or more nodes intersected. `None` if no probe was answered.
pub fn contested(group: &Group) -> Option<u64> {
    group.probes.values().flatten().find(|probe| probe.is_ok())?;
    let conflicts = overlaps(&with_spans(group.reigns.iter().copied()), 0);
    Some(conflicts.into_iter().map(|conflict| conflict.during).collect::<IntervalSet>().total())
}

/// A conflict between a reign and another node's reign or claim.
struct Conflict<'h> {
    reign: Reign<'h>,
    rival: Rival<'h>,
    during: Range<u64>,
}

enum Rival<'h> {
    Reign(Reign<'h>),
    Claim(Claim<'h>),
}

impl Conflict<'_> {
    /// For how long two nodes provably led. A single claim proves an instant.
    fn duration(&self) -> Option<u64> {
        matches!(self.rival, Rival::Reign(_)).then(|| self.during.end - self.during.start)
    }
}

/// The reigns that have a span, in order of its start.
fn with_spans<'h>(reigns: impl Iterator<Item = Reign<'h>>) -> Vec<Reign<'h>> {
    let mut spans: Vec<Reign> = reigns.filter(|reign| !reign.span().is_empty()).collect();
    spans.sort_by_key(|reign| reign.span().start);
    spans
}

/// Each span's longest intersection with one that began earlier, where that is longer than `bound`.
fn overlaps<'h>(spans: &[Reign<'h>], bound: u64) -> Vec<Conflict<'h>> {
    let mut conflicts = Vec::new();
    let Some((&(mut furthest), later)) = spans.split_first() else { return conflicts };
    for &rival in later {
        let during = rival.span().start..rival.span().end.min(furthest.span().end);
        if during.end.saturating_sub(during.start) > bound {
            conflicts.push(Conflict { reign: furthest, rival: Rival::Reign(rival), during });
        }
        if rival.span().end > furthest.span().end {
            furthest = rival;
        }
    }
    conflicts
}

/// The claims that lie strictly inside another node's span.
fn claims_inside<'h>(spans: &[Reign<'h>], claims: &[Claim<'h>]) -> Vec<Conflict<'h>> {
    // For each prefix of the spans, the two that end last. Two are enough: if both contain a claim they
    // intersect, so one of them is not the claimant's.
    let mut furthest: Vec<[Option<Reign>; 2]> = vec![[None, None]];
    for &reign in spans {
        let [first, second] = furthest[furthest.len() - 1];
        let mut three = [first, second, Some(reign)];
        three.sort_by_key(|reign| reign.map(|reign| reign.span().end));
        furthest.push([three[2], three[1]]);
    }
    let conflict = |&claim: &Claim<'h>| {
        let during = claim.call.interval();
        let begun = spans.partition_point(|reign| reign.span().start < during.start);
        let contains = |reign: &Reign| reign.node() != claim.node && during.end < reign.span().end;
        let reign = furthest[begun].into_iter().flatten().find(contains)?;
        Some(Conflict { reign, rival: Rival::Claim(claim), during })
    };
    claims.iter().filter_map(conflict).collect()
}

/// Failed probes or changing epochs may have split a long overlap into short ones, which the `loose` reigns join.
fn fragmented_overlap(loose: &[Reign], bound: u64) -> Option<String> {
    let conflict = overlaps(loose, bound).into_iter().max_by_key(Conflict::duration)?;
    Some(format!(
        "two nodes may have led for {} from {}, but failed or slow probes, or changing epochs, break up the \
         proof; make the probes reliable, or promise a longer bound",
        format_length(conflict.duration()?),
        format_moment(conflict.during.start),
    ))
}

/// A node may have run unobserved for too long while another may have led.
fn unobserved_overlap(group: &Group, loose: &[Reign], bound: u64) -> Option<String> {
    let gaps = unobserved::gaps(group, bound);
    for (node, own) in split_by(&gaps, |gap| gap.node) {
        let rivals = loose.iter().filter(|reign| group.text(reign.node()) != node).map(Reign::span);
        let unseen = gaps.iter().filter(|gap| gap.node != node).flat_map(|gap| gap.pieces.clone());
        let contested: IntervalSet = rivals.chain(unseen).collect();
        for Gap { pieces, tolerated, .. } in own {
            let overlap: u64 = pieces.iter().map(|it| it.end - it.start - contested.length_outside(it)).sum();
            if overlap > *tolerated {
                let (overlap, start) = (format_length(overlap), format_moment(pieces[0].start));
                return Some(format!(
                    "{node} ran but gave no answer for {overlap} from {start} while another node may have led, which \
                     could hide an overlap; make its probe answer during faults, or promise a longer bound"
                ));
            }
        }
    }
    None
}

/// Conflicts with no more than `silence` between them are one episode, and its longest overlap is the proof.
fn episodes(group: &Group, mut conflicts: Vec<Conflict>) -> Vec<Violation> {
    conflicts.sort_by_key(|conflict| conflict.during.start);
    let mut episodes: Vec<Vec<Conflict>> = Vec::new();
    let mut end = 0;
    for conflict in conflicts {
        let joins = conflict.during.start.saturating_sub(end) <= group.silence;
        end = end.max(conflict.during.end);
        match episodes.last_mut() {
            Some(episode) if joins => episode.push(conflict),
            _ => episodes.push(vec![conflict]),
        }
    }
    episodes.iter().map(|episode| violation(group, episode)).collect()
}

fn violation(group: &Group, episode: &[Conflict]) -> Violation {
    let conflict =
        episode.iter().rev().max_by_key(|conflict| conflict.duration()).expect("an episode has a conflict");
    let Conflict { reign, during, .. } = conflict;
    let (leader, start, end) =
        (group.text(reign.node()), format_moment(during.start), format_moment(during.end));
    let (mut summary, proof, lacks_epoch) = match conflict.rival {
        Rival::Reign(rival) => {
            let (other, overlap) = (group.text(rival.node()), format_length(during.end - during.start));
            let summary =
                format!("{leader} and {other} both claimed to lead for {overlap}, from {start} to {end}");
            (summary, vec![reign.first, reign.last, rival.first, rival.last], rival.first.epoch.is_none())
        }
        Rival::Claim(claim) => {
            let (other, from, to) =
                (group.text(claim.node), format_moment(reign.span().start), format_moment(reign.span().end));
            let summary = format!("{other} claimed to lead at {end}, while {leader} did from {from} to {to}");
            (summary, vec![reign.first, reign.last, claim.call], false)
        }
    };
    if lacks_epoch || reign.first.epoch.is_none() {
        let silence = format_length(group.silence);
        summary += &format!(", assuming that nobody can lose and regain leadership within {silence}");
    }
    let instances = episode.iter().map(|conflict| match conflict.rival {
        Rival::Reign(rival) => rival.first.line,
        Rival::Claim(claim) => claim.call.line,
    });
    Violation { duration: conflict.duration(), ..Violation::new(summary, during.start, &proof, instances) }
}
