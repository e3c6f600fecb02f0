//! The verbs that harm disks.

use super::{Aimed, Reader};
use crate::plan::file;
use crate::plan::steps::{Act, DiskFault};

impl Reader<'_> {
    pub(super) fn disk<'s>(&mut self, step: &'s file::Step) -> Aimed<'s> {
        if let Some(targets) = &step.stall_disk {
            return Ok(Some((targets, Act::Disk(DiskFault::Stall { delay: self.span(&step.delay)? }))));
        }
        let verbs = [
            (&step.power_loss, DiskFault::PowerLoss),
            (&step.fail_disk, DiskFault::Errors),
            (&step.wipe, DiskFault::Wipe),
        ];
        Ok(verbs.into_iter().find_map(|(targets, fault)| Some((targets.as_ref()?, Act::Disk(fault)))))
    }
}
