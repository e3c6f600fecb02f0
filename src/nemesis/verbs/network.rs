//! The verbs that disturb links.

use super::{Aimed, Reader};
use crate::nemesis::file;
use crate::nemesis::plan::{Act, NetworkFault};
use crate::nemesis::target::{Role, Target};

impl Reader<'_> {
    pub(super) fn network<'s>(&mut self, step: &'s file::Step) -> Aimed<'s> {
        let (targets, fault) = if let Some(alone) = &step.isolate {
            (alone, NetworkFault::Isolate)
        } else if let Some(side) = &step.partition {
            let targets = self.targets(side, 2)?;
            let has = |role| targets.contains(&Target::Role(role));
            let lacks_support = self.workload.members.iter().all(|member| member.is_candidate);
            if has(Role::All) || has(Role::Candidates) && (lacks_support || has(Role::Support)) {
                return Err(self
                    .source
                    .mistake(side.span(), "all nodes on one side is no partition; write isolate = \"all\""));
            }
            (side, NetworkFault::Partition)
        } else if let Some(direction) = &step.cut {
            (&direction.from, NetworkFault::Cut { to: self.targets(&direction.to, 2)? })
        } else {
            return Ok(None);
        };
        Ok(Some((targets, Act::Network(fault))))
    }
}
