//! From a plan's text to a [`Plan`] for one workload, or to the first mistake.

use super::file::{self, File};
use super::plan::{Plan, Round};
use super::verbs::Reader;
use super::{BUILT_IN, schedule};
use crate::source::{Mistake, Source, Spanned};
use crate::workload::Workload;

impl Plan {
    /// A plan's own account of itself.
    pub fn description(source: &Source) -> Result<String, Mistake> {
        Ok(source.parse::<File>()?.description)
    }

    /// Validates all of a plan against a workload.
    pub fn load(source: &Source, workload: &Workload, seed: u64) -> Result<Self, Mistake> {
        Self::read(source, workload, Some(seed))
    }

    /// The same, with no kind of fault left out by chance.
    pub fn load_whole(source: &Source, workload: &Workload) -> Result<Self, Mistake> {
        Self::read(source, workload, None)
    }

    fn read(source: &Source, workload: &Workload, seed: Option<u64>) -> Result<Self, Mistake> {
        let mut file: File = source.parse()?;
        let mut kept = Vec::new();
        for (origin, written) in flatten(source, &file)? {
            let mut reader = Reader::new(&origin, workload);
            let steps = written.step.iter().map(|step| reader.step(step)).collect::<Result<_, _>>()?;
            let round = Round { description: written.description.clone(), first: written.first, steps };
            let tolerated = round.kinds().all(|kind| workload.tolerates.contains(&kind));
            match reader.misfit {
                Some(misfit) if !file.only_tolerated => return Err(misfit),
                None if tolerated || !file.only_tolerated => kept.push((round, Spanned::new(0..0, written))),
                _ => {}
            }
        }
        if let (true, Some(seed)) = (std::mem::take(&mut file.vary_kinds), seed) {
            let off = schedule::kinds_off(
                &Vec::from_iter(kept.iter().map(|(round, _)| round)),
                &workload.promises,
                seed,
            );
            kept.retain(|(round, _)| !round.kinds().any(|kind| off.contains(&kind)));
        }
        if kept.is_empty() {
            let advice = "add a kind of fault to `tolerates`, use more nodes, or name a plan with --nemesis";
            return Err(Mistake(format!("no round of {} suits this workload; {advice}", source.label)));
        }
        let rounds;
        (rounds, file.round) = kept.into_iter().unzip();
        file.step.clear();
        Ok(Self { rounds, text: toml::to_string(&file).expect("a plan that was read can be written") })
    }
}

/// The rounds of a file, with those of the plans that it names, each beside the text it came from.
fn flatten(source: &Source, file: &File) -> Result<Vec<(Source, file::Round)>, Mistake> {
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
                source.mistake(0..0, "this plan has no steps; add a [[step]], such as pause = \"leader\"")
            );
        }
        (Some(step), Some(_)) => {
            return Err(source.mistake(step.span(), "this plan has rounds, so write [[round.step]]"));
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
                rounds.extend(
                    inner
                        .into_iter()
                        .map(|(origin, inner)| (origin, file::Round { first: round.first, ..inner })),
                );
            }
            _ => {
                return Err(
                    source.mistake(place.span(), "a round has either steps or a `plan`; give it one of them")
                );
            }
        }
    }
    Ok(rounds)
}
