//! The verbs that aim at nobody: `await`, `sleep` and `heal`.

use std::time::Duration;

use super::Reader;
use crate::model::{Property, speed, text};
use crate::plan::file::{self, EventName, Text};
use crate::plan::steps::{Event, Healing, Sight, Step};
use crate::source::{ConfigError, Spanned};

const HEALINGS: [(&str, Healing); 3] =
    [("network", Healing::Network), ("quorum", Healing::Quorum), ("all", Healing::All)];

/// Whether `heal` gives this word a meaning of its own.
pub fn is_healing(word: &str) -> bool {
    HEALINGS.iter().any(|(name, _)| *name == word)
}

impl Reader<'_> {
    pub(super) fn waiting(&mut self, place: &Spanned<file::Step>) -> Result<Step, ConfigError> {
        let step = place.get_ref();
        if let Some(name) = step.event {
            let (event, within) =
                (self.event(name, place)?, self.span(&step.within)?.unwrap_or(self.patience()));
            return Ok(Step::Await { event, within, name: self.name(&step.name)? });
        }
        match &step.heal {
            Some(what) => self.healing(what).map(Step::Heal),
            None => Ok(Step::Sleep(self.span(&step.sleep)?.unwrap_or_default())),
        }
    }

    /// How long an `await` lasts unless it says otherwise. It outlasts a promised bound on elections, or the
    /// heal would rescue a stuck cluster before it could be shown to be stuck.
    fn patience(&self) -> Duration {
        let workload = self.workload;
        let bound = workload.promises.bound(Property::ElectsWithin).unwrap_or_default();
        (workload.failover * 10).max(bound + workload.failover * 3) + speed::allowance(workload.speed)
    }

    fn event(&mut self, name: EventName, place: &Spanned<file::Step>) -> Result<Event, ConfigError> {
        let step = place.get_ref();
        let options = [
            ("on", step.on.is_some(), EventName::Log),
            ("matching", step.matching.is_some(), EventName::Log),
            ("from", step.from.is_some(), EventName::Packet),
            ("to", step.to.is_some(), EventName::Packet),
            ("ports", step.ports.is_some(), EventName::Packet),
        ];
        if let Some((stray, ..)) = options.iter().find(|(_, given, event)| *given && *event != name) {
            let message = "`on` and `matching` go with await = \"log\", and `from`, `to` and `ports` with await = \"packet\"";
            return Err(self.source.error_at(self.source.key_from(place.span(), stray), message));
        }
        Ok(match name {
            EventName::Leader => Event::Sight(Sight::Leader),
            EventName::NewLeader => Event::Sight(Sight::NewLeader),
            EventName::WriteByNewLeader => Event::Sight(Sight::WriteByNewLeader),
            EventName::Write => Event::Sight(Sight::Write),
            EventName::NewEpoch => Event::Sight(Sight::NewEpoch),
            EventName::Converged => Event::Sight(Sight::Converged),
            EventName::Log => {
                let pattern = self.source.take_optional(&step.matching, |pattern| text::pattern(pattern))?;
                let lack = || {
                    self.source.error_at(
                        place.span(),
                        "this step must also say for what, as in matching = \"elected\"",
                    )
                };
                Event::Log { pattern: pattern.ok_or_else(lack)?, on: self.targets_or_all(&step.on)? }
            }
            EventName::Packet => Event::Packet {
                from: self.targets_or_all(&step.from)?,
                to: self.targets_or_all(&step.to)?,
                ports: self.ports(step)?,
            },
        })
    }

    fn healing(&self, what: &Text) -> Result<Healing, ConfigError> {
        self.source.take(what, |what| {
            let named = self.names.iter().map(|name| (name.as_str(), Healing::Named(name.clone())));
            let known: Vec<(&str, Healing)> = HEALINGS.into_iter().chain(named).collect();
            known.iter().find(|(name, _)| name == what).map(|(_, healing)| healing.clone()).ok_or_else(|| {
                let hint = text::suggest(what, known.iter().map(|(name, _)| *name));
                format!("`heal` takes network, quorum, all, or the name of an earlier step; {hint}")
            })
        })
    }
}
