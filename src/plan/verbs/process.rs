//! The verbs that freeze, end and start processes.

use std::collections::BTreeSet;

use super::{Aimed, Reader};
use crate::model::text;
use crate::plan::file::{self, Order};
use crate::plan::steps::{Act, ProcessFault};

/// How many failovers a program gets to end by itself, unless the step says otherwise.
const STOP_FAILOVERS: u32 = 5;

impl Reader<'_> {
    pub(super) fn process<'s>(&mut self, step: &'s file::Step) -> Aimed<'s> {
        let within = self.span(&step.within)?.unwrap_or(self.workload.failover * STOP_FAILOVERS);
        let is_listed = step.order == Some(Order::Listed);
        // An order means nothing unless they start one by one.
        let gap = self.span(&step.gap)?.or(step.order.map(|_| Default::default()));
        let verbs = [
            (&step.pause, ProcessFault::Pause),
            (&step.resume, ProcessFault::Resume),
            (&step.crash, ProcessFault::Crash),
            (&step.stop, ProcessFault::Stop { within }),
            (&step.restart, ProcessFault::Restart { gap, is_listed }),
        ];
        let Some((targets, fault)) =
            verbs.into_iter().find_map(|(targets, fault)| Some((targets.as_ref()?, fault)))
        else {
            return Ok(None);
        };
        let programs = self.workload.members.iter().flat_map(|member| &member.programs);
        let known = BTreeSet::from_iter(programs.map(|program| program.name.as_str()));
        let process =
            self.source.take_optional(&step.process, |name| match known.contains(name.as_str()) {
                true => Ok(name.clone()),
                false => Err(format!(
                    "the workload has no process `{name}`; {}",
                    text::suggest(name, known.clone())
                )),
            })?;
        Ok(Some((targets, Act::Process(fault, process))))
    }
}
