//! `one-leader-at-a-time`: no node claims to lead while another surely does, or not for longer than a bound.

use std::ops::Range;

use super::unobserved;
use crate::check::group::{Claim, DEPOSE, Group, split_by};
use crate::check::intervals::IntervalSet;
use crate::check::reign::{self, Reign};
use crate::check::{Outcome, Violation};
use crate::model::duration::{length, moment};

pub fn check(group: &Group, bound: Option<u64>) -> Outcome {
    let spans = with_spans(group.reigns.iter().copied());
    let mut clashes = overlaps(&spans, bound.unwrap_or(0));
    if bound.is_none() {
        clashes.extend(intrusions(&spans, &group.claims));
    }
    let lacking = match spans.first() {
        Some(one) if spans.iter().any(|other| other.node() != one.node()) => blind_spot(group, bound),
        Some(one) => {
            Some(format!("only {} was seen to lead for any length of time; {DEPOSE}", group.text(one.node())))
        }
        None => Some(format!(
            "no node claimed to lead twice in a row within {}; probe more often, and check what the probe reads \
             as `leads`",
            length(group.silence())
        )),
    };
    Outcome::of(episodes(group, clashes), lacking)
}

/// Why an overlap may have gone unproven, if it may.
pub fn blind_spot(group: &Group, bound: Option<u64>) -> Option<String> {
    hidden_overlap(group, bound.unwrap_or(0)).or_else(|| unseen_overlap(group, bound.unwrap_or(0)))
}

/// For how long the spans of two or more nodes intersected. `None` if no probe was answered.
pub fn contested(group: &Group) -> Option<u64> {
    group.probes.values().flatten().find(|probe| probe.is_ok())?;
    let clashes = overlaps(&with_spans(group.reigns.iter().copied()), 0);
    Some(clashes.into_iter().map(|clash| clash.during).collect::<IntervalSet>().total())
}

/// A rival's word against a reign.
struct Clash<'h> {
    reign: Reign<'h>,
    rival: Rival<'h>,
    during: Range<u64>,
}

enum Rival<'h> {
    Reign(Reign<'h>),
    Claim(Claim<'h>),
}

impl Clash<'_> {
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
fn overlaps<'h>(spans: &[Reign<'h>], bound: u64) -> Vec<Clash<'h>> {
    let mut clashes = Vec::new();
    let Some((&(mut furthest), later)) = spans.split_first() else { return clashes };
    for &rival in later {
        let during = rival.span().start..rival.span().end.min(furthest.span().end);
        if during.end.saturating_sub(during.start) > bound {
            clashes.push(Clash { reign: furthest, rival: Rival::Reign(rival), during });
        }
        if rival.span().end > furthest.span().end {
            furthest = rival;
        }
    }
    clashes
}

/// The claims that lie strictly inside another node's span.
fn intrusions<'h>(spans: &[Reign<'h>], claims: &[Claim<'h>]) -> Vec<Clash<'h>> {
    // For each prefix of the spans, the two that end last. Two are enough: if both hold a claim they
    // intersect, so one of them is not the claimant's.
    let mut furthest: Vec<[Option<Reign>; 2]> = vec![[None, None]];
    for &reign in spans {
        let [first, second] = furthest[furthest.len() - 1];
        let mut three = [first, second, Some(reign)];
        three.sort_by_key(|reign| reign.map(|reign| reign.span().end));
        furthest.push([three[2], three[1]]);
    }
    let clash = |&claim: &Claim<'h>| {
        let during = claim.call.invoked..claim.call.completed;
        let begun = spans.partition_point(|reign| reign.span().start < during.start);
        let holds = |reign: &Reign| reign.node() != claim.node && during.end < reign.span().end;
        let reign = furthest[begun].into_iter().flatten().find(holds)?;
        Some(Clash { reign, rival: Rival::Claim(claim), during })
    };
    claims.iter().filter_map(clash).collect()
}

/// Why the property cannot be said to hold: failed probes or changing epochs may have chopped up a longer overlap.
fn hidden_overlap(group: &Group, bound: u64) -> Option<String> {
    let spans = with_spans(group.probes.values().flat_map(|probes| reign::generous(probes, group.silence())));
    let clash = overlaps(&spans, bound).into_iter().max_by_key(Clash::duration)?;
    Some(format!(
        "two nodes may have led for {} from {}, but failed or slow probes, or changing epochs, break up the \
         proof; make the probes reliable, or promise a longer bound",
        length(clash.duration()?),
        moment(clash.during.start),
    ))
}

/// Why it cannot be said to hold either: a node ran unobserved for too long while another may have led.
fn unseen_overlap(group: &Group, bound: u64) -> Option<String> {
    let gaps = unobserved::gaps(group, bound);
    gaps.first()?;
    let reigns =
        with_spans(group.probes.values().flat_map(|probes| reign::generous(probes, group.silence())));
    let mut by_node = split_by(&gaps, |gap| gap.node).into_iter();
    by_node.find_map(|(node, own)| {
        let rivals = reigns.iter().filter(|reign| group.text(reign.node()) != node).map(Reign::span);
        let unseen = gaps.iter().filter(|gap| gap.node != node).flat_map(|gap| gap.pieces.clone());
        let contested: IntervalSet = rivals.chain(unseen).collect();
        own.into_iter().find_map(|gap| {
            let pieces = gap.pieces.iter();
            let overlap: u64 = pieces.map(|piece| piece.end - piece.start - contested.length_outside(piece)).sum();
            (overlap > gap.tolerated).then(|| {
                format!(
                    "{node} ran but gave no answer for {} from {} while another node may have led, which could hide \
                     an overlap; make its probe answer during faults, or promise a longer bound",
                    length(overlap),
                    moment(gap.pieces[0].start),
                )
            })
        })
    })
}

/// Clashes with no more than `silence` between them are one episode, which its longest overlap proves.
fn episodes(group: &Group, mut clashes: Vec<Clash>) -> Vec<Violation> {
    clashes.sort_by_key(|clash| clash.during.start);
    let mut episodes: Vec<Vec<Clash>> = Vec::new();
    let mut end = 0;
    for clash in clashes {
        let joins = clash.during.start.saturating_sub(end) <= group.silence();
        end = end.max(clash.during.end);
        match episodes.last_mut() {
            Some(episode) if joins => episode.push(clash),
            _ => episodes.push(vec![clash]),
        }
    }
    episodes.iter().map(|episode| violation(group, episode)).collect()
}

fn violation(group: &Group, episode: &[Clash]) -> Violation {
    let clash = episode.iter().rev().max_by_key(|clash| clash.duration()).expect("an episode has a clash");
    let Clash { reign, during, .. } = clash;
    let leader = group.text(reign.node());
    let (mut summary, proof, assumes) = match clash.rival {
        Rival::Reign(rival) => (
            format!(
                "{leader} and {} both claimed to lead for {}, from {} to {}",
                group.text(rival.node()),
                length(during.end - during.start),
                moment(during.start),
                moment(during.end),
            ),
            vec![reign.first, reign.last, rival.first, rival.last],
            reign.first.epoch.is_none() || rival.first.epoch.is_none(),
        ),
        Rival::Claim(claim) => (
            format!(
                "{} claimed to lead at {}, while {leader} did from {} to {}",
                group.text(claim.node),
                moment(during.end),
                moment(reign.span().start),
                moment(reign.span().end),
            ),
            vec![reign.first, reign.last, claim.call],
            reign.first.epoch.is_none(),
        ),
    };
    if assumes {
        summary += &format!(
            ", assuming that nobody can lose and regain the lead within {}",
            length(group.silence())
        );
    }
    let instances = episode.iter().map(|clash| match clash.rival {
        Rival::Reign(rival) => rival.first.line,
        Rival::Claim(claim) => claim.call.line,
    });
    Violation { duration: clash.duration(), ..Violation::new(summary, during.start, &proof, instances) }
}
