//! From a plan's text to a [`Plan`] for one workload, or to the first mistake.

use std::collections::{BTreeMap, BTreeSet};

use super::file::{self, File, Words};
use super::steps::{Omission, Plan, Round};
use super::verbs::Reader;
use super::{BUILT_IN, schedule};
use crate::fault::FaultKind;
use crate::source::{ConfigError, Source, Spanned};
use crate::workload::Workload;

impl Plan {
    /// A plan's own account of itself.
    pub fn description(source: &Source) -> Result<String, ConfigError> {
        Ok(source.parse::<File>()?.description)
    }

    /// Validates all of a plan against a workload.
    pub fn load(source: &Source, workload: &Workload, seed: u64) -> Result<Self, ConfigError> {
        Self::read(source, workload, Some(seed))
    }

    /// The same, with no kind of fault left out by chance.
    pub fn load_whole(source: &Source, workload: &Workload) -> Result<Self, ConfigError> {
        Self::read(source, workload, None)
    }

    fn read(source: &Source, workload: &Workload, seed: Option<u64>) -> Result<Self, ConfigError> {
        let mut file: File = source.parse()?;
        let is_flexible = file.only_tolerated && (workload.tolerates_by_default || workload.is_built_in);
        let spares_support = file.only_tolerated && workload.tolerates_by_default;
        // For each kind in a round that is left out, the first reason.
        let (mut kept, mut omissions) = (Vec::new(), BTreeMap::new());
        let mut omit = |kind, why: &str, is_asked_for| {
            omissions.entry(kind).or_insert(Omission { kind, why: why.to_owned(), is_asked_for });
        };
        for (origin, mut written) in flatten(source, &file)? {
            if spares_support {
                spare_support_clocks(&mut written, workload);
            }
            let mut reader = Reader::new(&origin, workload);
            let steps = written.step.iter().map(|step| reader.step(step)).collect::<Result<_, _>>()?;
            let round = Round {
                description: written.description.clone(),
                first: written.first,
                always: written.always,
                steps,
            };
            let (tolerated, others): (Vec<_>, Vec<_>) =
                round.kinds().partition(|kind| !file.only_tolerated || workload.tolerates.contains(kind));
            match reader.misfit {
                Some((_, misfit)) if !file.only_tolerated => return Err(misfit),
                None if others.is_empty() => kept.push((round, Spanned::new(0..0, written))),
                None => others.into_iter().for_each(|kind| omit(kind, "not in `tolerates`", false)),
                Some((why, _)) if others.is_empty() => {
                    tolerated.into_iter().for_each(|kind| omit(kind, &why, !is_flexible))
                }
                Some(_) => {}
            }
        }
        let kinds = |kept: &[(Round, _)]| {
            BTreeSet::<FaultKind>::from_iter(kept.iter().flat_map(|(round, _)| round.kinds()))
        };
        omissions.retain(|kind, _| !kinds(&kept).contains(kind));
        if let (true, Some(seed)) = (std::mem::take(&mut file.vary_kinds), seed) {
            let before = kinds(&kept);
            let off = schedule::kinds_off(
                &Vec::from_iter(kept.iter().map(|(round, _)| round)),
                &workload.promises,
                seed,
            );
            kept.retain(|(round, _)| !round.kinds().any(|kind| off.contains(&kind)));
            for &kind in before.difference(&kinds(&kept)) {
                let why = "with --duration, each seed does without some kinds".to_owned();
                omissions.insert(kind, Omission { kind, why, is_asked_for: false });
            }
        }
        let has_support = workload.members.iter().any(|member| !member.is_candidate);
        if spares_support && has_support && kinds(&kept).contains(&FaultKind::ClockJump) {
            let (kind, why) =
                (FaultKind::ClockJump, "on support nodes only, unless `tolerates` names it".to_owned());
            omissions.insert(kind, Omission { kind, why, is_asked_for: false });
        }
        if kept.is_empty() {
            let advice = "add a kind of fault to `tolerates`, use more nodes, or name a plan with --nemesis";
            return Err(ConfigError(format!("no round of {} suits this workload; {advice}", source.label)));
        }
        let rounds;
        (rounds, file.round) = kept.into_iter().unzip();
        file.step.clear();
        let text = toml::to_string(&file).expect("a plan that was read can be written");
        Ok(Self { rounds, text, omissions: omissions.into_values().collect(), is_flexible })
    }
}

/// Aims a round's clock jumps at candidates alone. The default `tolerates` says nothing for the services that they
/// use, and many of those time their leases by the wall clock.
fn spare_support_clocks(round: &mut file::Round, workload: &Workload) {
    let is_support = |word: &str| {
        let mut support = workload.members.iter().filter(|member| !member.is_candidate);
        support.any(|member| ["support", member.pool.as_str(), member.name.as_str()].contains(&word))
    };
    let narrowed = |word: &String| match word.as_str() {
        "all" => "candidates".to_owned(),
        "others" => "followers".to_owned(),
        word if is_support(word) => "candidates".to_owned(),
        word => word.to_owned(),
    };
    for place in &mut round.step {
        let mut step = place.get_ref().clone();
        for targets in step.step_clock.iter_mut().chain(&mut step.strobe_clock) {
            let words = match targets.get_ref() {
                Words::One(word) => Words::One(narrowed(word)),
                Words::Several(words) => Words::Several(words.iter().map(narrowed).collect()),
            };
            *targets = Spanned::new(targets.span(), words);
        }
        *place = Spanned::new(place.span(), step);
    }
}

/// The rounds of a file, with those of the plans that it names, each beside the text it came from.
fn flatten(source: &Source, file: &File) -> Result<Vec<(Source, file::Round)>, ConfigError> {
    let own = |round: &file::Round| {
        let description =
            [&round.description, &file.description, &source.name].into_iter().find(|text| !text.is_empty());
        (
            source.clone(),
            file::Round { description: description.cloned().unwrap_or_default(), ..round.clone() },
        )
    };
    match (file.step.first(), file.round.first()) {
        (None, None) => {
            return Err(
                source.error_at(0..0, "this plan has no steps; add a [[step]], such as pause = \"leader\"")
            );
        }
        (Some(step), Some(_)) => {
            return Err(source.error_at(step.span(), "this plan has rounds, so write [[round.step]]"));
        }
        (Some(_), None) => {
            return Ok(vec![own(&file::Round { step: file.step.clone(), ..file::Round::default() })]);
        }
        (None, Some(_)) => {}
    }
    let mut rounds = Vec::new();
    for place in &file.round {
        let round = place.get_ref();
        match (&round.plan, round.step.is_empty()) {
            (None, false) => rounds.push(own(round)),
            (Some(name), true) => {
                let named = source.take(name, |name| BUILT_IN.built_in(name))?;
                let inner = flatten(&named, &named.parse()?)?;
                rounds.extend(inner.into_iter().map(|(origin, inner)| {
                    (origin, file::Round { first: round.first, always: round.always, ..inner })
                }));
            }
            _ => {
                return Err(source
                    .error_at(place.span(), "a round has either steps or a `plan`; give it one of them"));
            }
        }
    }
    Ok(rounds)
}
