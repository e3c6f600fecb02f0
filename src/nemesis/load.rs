//! From a plan's text to a [`Plan`] for one workload, or to the first mistake.

use std::time::Duration;

use toml::Spanned;

use super::file::{self, File, Targets, Text, Words};
use super::plan::{Act, Plan, Round, Step};
use super::target::{self, Role, Target};
use super::{BUILT_IN, amount};
use crate::model::{ClockFault, Property, speed, text};
use crate::source::{Mistake, Source};
use crate::workload::{FaultKind, Workload};

const VERBS: &str = "isolate, partition, cut, pause, resume, crash, restart, step-clock, drift-clock, strobe-clock, \
     reset-clock, queue-writes, heal, await, sleep";

/// How long an `await` lasts unless it says otherwise. It outlasts a promised bound on elections, or the
/// heal would rescue a stuck cluster before it could be shown to be stuck.
fn patience(workload: &Workload) -> Duration {
    let bound = workload.promises.bound(Property::ElectsWithin).unwrap_or_default();
    (workload.failover * 10).max(bound + workload.failover * 3) + speed::allowance(workload.speed)
}

impl Plan {
    /// A plan's own account of itself.
    pub fn description(source: &Source) -> Result<String, Mistake> {
        Ok(source.parse::<File>()?.description)
    }

    /// Validates all of a plan against a workload.
    pub fn load(source: &Source, workload: &Workload) -> Result<Self, Mistake> {
        let mut file: File = source.parse()?;
        let mut kept = Vec::new();
        for (origin, written) in flatten(source, &file)? {
            let mut reader = Reader {
                source: &origin,
                workload,
                names: Vec::new(),
                stepped: Duration::ZERO,
                misfit: None,
            };
            let steps: Vec<Step> =
                written.step.iter().map(|step| reader.step(step)).collect::<Result<_, _>>()?;
            let tolerated = steps.iter().all(|step| match step {
                Step::Act { act, .. } => act.kind().is_none_or(|kind| workload.tolerates.contains(&kind)),
                _ => true,
            });
            match reader.misfit {
                Some(misfit) if !file.only_tolerated => return Err(misfit),
                None if tolerated || !file.only_tolerated => {
                    let round =
                        Round { description: written.description.clone(), first: written.first, steps };
                    kept.push((round, Spanned::new(0..0, written)));
                }
                _ => {}
            }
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

/// Reads the steps of one round, in order.
struct Reader<'a> {
    source: &'a Source,
    workload: &'a Workload,
    names: Vec<String>,
    /// By how much the round has stepped clocks so far.
    stepped: Duration,
    /// The first place where the round needs more nodes than there are.
    misfit: Option<Mistake>,
}

impl Reader<'_> {
    fn step(&mut self, place: &Spanned<file::Step>) -> Result<Step, Mistake> {
        let step = place.get_ref();
        let acts = [
            (&step.isolate, Act::Isolate),
            (&step.partition, Act::Partition),
            (&step.pause, Act::Pause),
            (&step.resume, Act::Resume),
            (&step.crash, Act::Crash),
            (&step.restart, Act::Restart { gap: self.span(&step.gap)? }),
            (&step.queue_writes, Act::QueueWrites),
        ];
        let mut acts =
            Vec::from_iter(acts.into_iter().filter_map(|(targets, act)| Some((targets.as_ref()?, act))));
        if let Some(direction) = &step.cut {
            acts.push((&direction.from, Act::Cut { to: self.targets(&direction.to, &Act::Isolate)? }));
        }
        acts.extend(
            self.clock_faults(step)?.into_iter().map(|(targets, fault)| (targets, Act::Clock(fault))),
        );
        let mut verbs = Vec::new();
        for (targets, act) in acts {
            verbs.push(Step::Act {
                targets: self.targets(targets, &act)?,
                act,
                name: self.name(&step.name)?,
            });
        }
        let within = self.span(&step.within)?.unwrap_or(patience(self.workload));
        verbs.extend(step.wait.map(|event| Step::Await { event, within }));
        verbs.extend(step.heal.map(Step::Heal));
        verbs.extend(self.span(&step.sleep)?.map(Step::Sleep));
        let Ok([verb]) = <[Step; 1]>::try_from(verbs) else {
            return Err(self
                .source
                .mistake(place.span(), &format!("a step does one thing; give it exactly one of: {VERBS}")));
        };
        let options = [
            (&step.name, matches!(verb, Step::Act { .. }), "only a step with a target can have a `name`"),
            (
                &step.by,
                step.step_clock.is_some() || step.strobe_clock.is_some(),
                "only a step or a strobe of a clock can have a `by`",
            ),
            (&step.every, step.strobe_clock.is_some(), "only a `strobe-clock` can have an `every`"),
            (&step.gap, step.restart.is_some(), "only a `restart` can have a `gap`"),
            (
                &step.within,
                step.wait.is_some(),
                "only an `await` can have a `within`; to let a fault last, add a `sleep` step",
            ),
        ];
        for (option, fits, message) in options {
            self.source.take_optional(option, |_| if fits { Ok(()) } else { Err(message.to_owned()) })?;
        }
        if let Some(rate) = step.rate.as_ref().filter(|_| step.drift_clock.is_none()) {
            return Err(self.source.mistake(rate.span(), "only a `drift-clock` can have a `rate`"));
        }
        Ok(verb)
    }

    fn targets(&mut self, place: &Targets, act: &Act) -> Result<Vec<Target>, Mistake> {
        let targets = self.source.take(place, |words| match words {
            Words::One(word) => Ok(vec![self.target(word)?]),
            Words::Several(words) if words.is_empty() => Err("the list is empty; name a target".to_owned()),
            Words::Several(words) => words.iter().map(|word| self.target(word)).collect(),
        })?;
        let has = |role| targets.contains(&Target::Role(role));
        let lacks_support = self.workload.members.iter().all(|member| member.is_candidate);
        if *act == Act::Partition
            && (has(Role::All) || has(Role::Candidates) && (lacks_support || has(Role::Support)))
        {
            return Err(self
                .source
                .mistake(place.span(), "all nodes on one side is no partition; write isolate = \"all\""));
        }
        let sides = if act.kind() == Some(FaultKind::Network) { 2 } else { 1 };
        if let Some(message) = target::lack(self.workload, &targets, sides).filter(|_| self.misfit.is_none())
        {
            self.misfit = Some(self.source.mistake(place.span(), &message));
        }
        Ok(targets)
    }

    fn target(&self, word: &str) -> Result<Target, String> {
        let roles = Role::NAMES.into_iter().map(|(name, role)| (name, Target::Role(role)));
        let nodes = self
            .workload
            .members
            .iter()
            .map(|member| (member.name.as_str(), Target::Node(member.name.clone())));
        let names = self.names.iter().map(|name| (name.as_str(), Target::Named(name.clone())));
        let known: Vec<(&str, Target)> =
            roles.chain(names).chain(Target::pools(self.workload)).chain(nodes).collect();
        known.iter().find(|(name, _)| *name == word).map(|(_, target)| target.clone()).ok_or_else(|| {
            let hint = text::suggest(word, known.iter().map(|(name, _)| *name));
            format!("`{word}` is no role, no node, no pool, and no name that an earlier step gave; {hint}")
        })
    }

    fn name(&mut self, name: &Option<Text>) -> Result<Option<String>, Mistake> {
        let name = self.source.take_optional(name, |name| match self.target(name) {
            Ok(Target::Role(_) | Target::Node(_)) => {
                Err(format!("`{name}` already has a meaning; pick another name"))
            }
            _ => Ok(name.clone()),
        })?;
        self.names.extend(name.clone());
        Ok(name)
    }

    /// Reads a duration, which may be counted in the workload's failovers.
    fn span(&self, text: &Option<Text>) -> Result<Option<Duration>, Mistake> {
        self.source.take_optional(text, |text| amount::span(text, self.workload.failover))
    }

    /// The clock faults that a step asks for, each with its targets.
    fn clock_faults<'s>(&mut self, step: &'s file::Step) -> Result<Vec<(&'s Targets, ClockFault)>, Mistake> {
        let (source, failover) = (self.source, self.workload.failover);
        let by = source.take_optional(&step.by, |by| amount::step(by, failover, &mut self.stepped))?;
        let rate = source.take_optional(&step.rate, |rate| amount::rate(*rate))?;
        let every = source.take_optional(&step.every, |every| amount::strobe_period(every, failover))?;
        let verbs = [
            (&step.step_clock, by.map(|by_ns| ClockFault::Step { by_ns }), "how far, as in by = \"-30s\""),
            (&step.drift_clock, rate.map(|rate| ClockFault::Drift { rate }), "how fast, as in rate = 0.5"),
            (
                &step.strobe_clock,
                by.zip(every).map(|(by_ns, every_ns)| ClockFault::Strobe { by_ns, every_ns }),
                "how far and how often, as in by = \"30s\" and every = \"100ms\"",
            ),
            (&step.reset_clock, Some(ClockFault::Reset), ""),
        ];
        let asked =
            verbs.into_iter().filter_map(|(targets, fault, lack)| {
                let targets = targets.as_ref()?;
                Some(source.take(targets, |_| {
                    Ok((targets, fault.ok_or(format!("this step must also say {lack}"))?))
                }))
            });
        asked.collect()
    }
}
