//! The verbs that change clocks.

use super::{Aimed, Reader};
use crate::fault::ClockChange;
use crate::plan::steps::Act;
use crate::plan::{amount, file};

impl Reader<'_> {
    pub(super) fn clock<'s>(&mut self, step: &'s file::Step) -> Aimed<'s> {
        let (source, failover) = (self.source, self.workload.failover);
        let by = source.take_optional(&step.by, |by| amount::step(by, failover, &mut self.stepped))?;
        let rate = source.take_optional(&step.rate, |rate| amount::rate(*rate))?;
        let every = source.take_optional(&step.every, |every| amount::strobe_period(every, failover))?;
        let verbs = [
            (&step.step_clock, by.map(|by_ns| ClockChange::Step { by_ns }), "how far, as in by = \"-30s\""),
            (&step.drift_clock, rate.map(|rate| ClockChange::Drift { rate }), "how fast, as in rate = 0.5"),
            (
                &step.strobe_clock,
                by.zip(every).map(|(by_ns, every_ns)| ClockChange::Strobe { by_ns, every_ns }),
                "how far and how often, as in by = \"30s\" and every = \"100ms\"",
            ),
            (&step.reset_clock, Some(ClockChange::Reset), ""),
        ];
        let asked = verbs.into_iter().find_map(|(targets, fault, lack)| {
            let targets = targets.as_ref()?;
            Some(source.take(targets, |_| {
                Ok((targets, Act::Clock(fault.ok_or(format!("this step must also say {lack}"))?)))
            }))
        });
        asked.transpose()
    }
}
