//! The verbs that ask something of the system: the workload's own commands, and writes.

use super::{Aimed, Reader};
use crate::model::text;
use crate::plan::file;
use crate::plan::steps::{Act, Command};

impl Reader<'_> {
    pub(super) fn command<'s>(&mut self, step: &'s file::Step) -> Aimed<'s> {
        let Some(name) = &step.command else {
            return Ok(step.queue_writes.as_ref().map(|targets| (targets, Act::QueueWrites)));
        };
        let known = || self.workload.commands.keys();
        let choices: Vec<String> =
            known().filter(|known| *known == name.get_ref() || name.get_ref() == "any").cloned().collect();
        if known().next().is_none() {
            self.lacks(name.span(), "the workload has no commands; give it a [command.NAME]");
        } else if choices.is_empty() {
            let hint = text::suggest(name.get_ref(), known().map(String::as_str));
            return Err(self.source.error_at(
                name.span(),
                &format!("the workload has no command `{}`; {hint}", name.get_ref()),
            ));
        }
        let on = step.on.as_ref();
        let on = on.ok_or_else(|| {
            self.source.error_at(name.span(), "this step must also say where, as in on = \"leader\"")
        })?;
        let to = step.to.as_ref().map(|to| self.targets(to, 1)).transpose()?;
        Ok(Some((on, Act::Command(Command { choices, to, waits: step.wait.unwrap_or(true) }))))
    }
}
