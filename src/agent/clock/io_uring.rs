//! Finds timeouts in what programs submit to io_uring. The kernel reads them in the host's time.

use std::collections::HashMap;
use std::ops::Range;

use nix::unistd::Pid;

use super::escapes::{Escapes, Missed};
use super::tracee::Tracee;
use crate::agent::arch::Registers;
use crate::agent::proc::{self, mappings};

/// With `IORING_SETUP_SQPOLL` or `IORING_SETUP_NO_MMAP`, the tracer does not see what is submitted.
const SETUP_HIDDEN: i64 = 1 << 1 | 1 << 14;
const ENTER_WITH_TIMEOUT: u64 = 1 << 3;
const ENTER_WITH_DEADLINE: u64 = 1 << 5;

const ENTRY_BYTES: usize = 64;
/// `IORING_OP_TIMEOUT` and `IORING_OP_LINK_TIMEOUT`, and where an entry has their flags.
const TIMEOUT_OPERATIONS: [u8; 2] = [11, 15];
const FLAGS_AT: usize = 28;
/// `IORING_TIMEOUT_ABS` with `IORING_TIMEOUT_REALTIME`.
const ABSOLUTE_REALTIME: u8 = 1 | 1 << 3;

/// The offset at which a ring's entries are mapped, as `/proc/PID/maps` shows it.
const ENTRIES_OFFSET: u64 = 0x1000_0000;

/// Where each process has mapped the entries of its rings, by process and descriptor.
#[derive(Default)]
pub struct IoUrings(HashMap<(Pid, u64), Vec<Range<u64>>>);

impl IoUrings {
    /// Looks at the entry of `io_uring_setup` or `io_uring_enter`.
    pub fn inspect(&mut self, tracee: Tracee, process: Pid, registers: &Registers, escapes: &mut Escapes) {
        if escapes.has(Missed::StepsAndDrifts) {
            return;
        }
        let [first, second, _, flags, ..] = registers.arguments();
        let missed = if registers.number() == libc::SYS_io_uring_setup {
            self.0.clear();
            let is_hidden = tracee.read(second).is_ok_and(|[_, flags]| flags & SETUP_HIDDEN != 0);
            is_hidden.then_some(Missed::StepsAndDrifts)
        } else if flags & ENTER_WITH_DEADLINE != 0 {
            Some(Missed::StepsAndDrifts)
        } else {
            let submitted = (second as u32 > 0).then(|| self.scan(tracee, (process, first))).flatten();
            submitted.or((flags & ENTER_WITH_TIMEOUT != 0).then_some(Missed::Drifts))
        };
        if let Some(missed) = missed {
            escapes.note(missed, tracee, "may wait with io_uring, whose timeouts are on the host's clock");
        }
    }

    fn scan(&mut self, tracee: Tracee, ring: (Pid, u64)) -> Option<Missed> {
        let mut missed = None;
        for range in self.0.entry(ring).or_insert_with(|| entries(&proc::text(tracee.0, "maps"))) {
            let length = (range.end - range.start) as usize;
            let bytes = tracee.bytes(range.start, length);
            if bytes.len() < length {
                return Some(Missed::StepsAndDrifts);
            }
            for entry in bytes.chunks(ENTRY_BYTES).filter(|entry| TIMEOUT_OPERATIONS.contains(&entry[0])) {
                if entry[FLAGS_AT] & ABSOLUTE_REALTIME == ABSOLUTE_REALTIME {
                    return Some(Missed::StepsAndDrifts);
                }
                missed = Some(Missed::Drifts);
            }
        }
        missed
    }
}

fn entries(maps: &str) -> Vec<Range<u64>> {
    let rings = mappings(maps.as_bytes(), true).filter(|mapping| mapping.path.ends_with(b"[io_uring]"));
    rings.filter(|ring| ring.offset == ENTRIES_OFFSET).map(|ring| ring.addresses).collect()
}
