//! A plan file as it is written. Its keys keep their places, so that an error can point at one.

use std::collections::BTreeMap;

use include_dir::include_dir;
use serde::Deserialize;

use super::rounds::Round;
use super::step::Step;
use super::syntax::{Cause, StepError, is_verb};
use crate::source::{Builtins, ConfigError, Source, Spanned};

/// The plans inside the binary.
pub static BUILT_IN: Builtins = Builtins { kind: "plan", files: include_dir!("$CARGO_MANIFEST_DIR/nemesis") };

type WrittenStep = Spanned<BTreeMap<Spanned<String>, Spanned<toml::Value>>>;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct File {
    pub description: String,
    /// Leave out the rounds that the workload does not tolerate or is too small for.
    pub only_tolerated: bool,
    /// Let the seed leave out whole kinds of fault.
    pub vary_kinds: bool,
    /// Play each round once, in the order of the file.
    pub in_order: bool,
    step: Vec<WrittenStep>,
    round: Vec<Spanned<WrittenRound>>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct WrittenRound {
    description: String,
    first: bool,
    always: bool,
    /// A built-in plan whose rounds stand here.
    plan: Option<Spanned<String>>,
    step: Vec<WrittenStep>,
}

/// Where the steps of a round are written.
pub struct RoundSource {
    source: Source,
    steps: Vec<WrittenStep>,
}

impl RoundSource {
    /// Points at the place of an error in the step at `index`.
    pub fn locate(&self, index: usize, error: StepError) -> ConfigError {
        let keys = || self.steps[index].get_ref().iter();
        let entry = error.key.and_then(|wrong| {
            keys()
                .find(|(key, _)| *key.get_ref() == wrong)
                .or_else(|| keys().find(|(key, _)| is_verb(key.get_ref())))
        });
        let span = entry.map_or(self.steps[index].span(), |(key, value)| {
            key.span().start.min(value.span().start)..key.span().end.max(value.span().end)
        });
        match error.cause {
            Cause::Message(message) => self.source.error_at(span, &message),
            Cause::Value(error) => self.source.explain(span, &error),
        }
    }
}

impl File {
    /// The rounds of the file, with those of the plans that it names. `source` is the file's text.
    pub fn rounds(&self, source: &Source) -> Result<Vec<(Round, RoundSource)>, ConfigError> {
        if self.round.is_empty() {
            let written = WrittenRound { step: self.step.clone(), ..WrittenRound::default() };
            return match self.step.is_empty() {
                true => Err(source
                    .error_at(0..0, "this plan has no steps; add a [[step]], such as pause = \"leader\"")),
                false => Ok(vec![self.round(source, &written)?]),
            };
        }
        if let Some(step) = self.step.first() {
            return Err(source.error_at(step.span(), "this plan has rounds, so write [[round.step]]"));
        }
        let mut rounds = Vec::new();
        for spanned in &self.round {
            let written @ WrittenRound { first, always, .. } = spanned.get_ref();
            match (&written.plan, written.step.is_empty()) {
                (None, false) => rounds.push(self.round(source, written)?),
                (Some(name), true) => {
                    let named = source.take(name, |name| BUILT_IN.built_in(name))?;
                    let inner = named.parse::<Self>()?.rounds(&named)?.into_iter();
                    rounds.extend(
                        inner.map(|(round, origin)| {
                            (Round { first: *first, always: *always, ..round }, origin)
                        }),
                    );
                }
                _ => {
                    return Err(source.error_at(
                        spanned.span(),
                        "a round has either steps or a `plan`; give it one of them",
                    ));
                }
            }
        }
        Ok(rounds)
    }

    fn round(&self, source: &Source, written: &WrittenRound) -> Result<(Round, RoundSource), ConfigError> {
        let origin = RoundSource { source: source.clone(), steps: written.step.clone() };
        let read = |(index, step): (usize, &WrittenStep)| {
            let keys =
                step.get_ref().iter().map(|(key, value)| (key.get_ref().clone(), value.get_ref().clone()));
            Step::read(keys.collect()).map_err(|error| origin.locate(index, error))
        };
        let steps = written.step.iter().enumerate().map(read).collect::<Result<_, _>>()?;
        let description = [&written.description, &self.description].into_iter().find(|text| !text.is_empty());
        let description = description.unwrap_or(&source.name).clone();
        Ok((
            Round {
                description,
                first: written.first,
                always: written.always,
                is_for_any_group: false,
                steps,
            },
            origin,
        ))
    }
}

/// The rounds that a plan file spells out itself, whether or not they suit any workload.
pub fn own_rounds(source: &Source) -> Result<Vec<Round>, ConfigError> {
    let rounds = source.parse::<File>()?.rounds(source)?.into_iter();
    Ok(rounds.filter(|(_, origin)| origin.source.name == source.name).map(|(round, _)| round).collect())
}
