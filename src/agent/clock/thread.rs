//! What the tracer remembers about a thread from one stop to the next.

use nix::unistd::Pid;

use super::inject::Injection;
use super::shared_memory::SharedMemory;
use super::signal_timers::Rearming;
use super::timers::TimerOutput;
use super::tracee::Tracee;
use super::waits::Wait;

/// What the tracer is doing with a thread. Unless it is idle, the thread stops at each entry and exit of a call.
#[derive(Default)]
pub enum State {
    #[default]
    Idle,
    LeavingExec,
    Injecting(Box<Injection>),
    Rearming(Box<Rearming>),
    /// The thread has set a timer again, and gets this signal mask back at the entry of its next call.
    Reentering(u64),
    /// The thread is in a wait that is not converted, and that must start again if the tracer ends it.
    Waiting,
    /// The call's arguments or its reply are being converted. The original arguments must be restored afterwards.
    Calling {
        original: [u64; 6],
        slot: Option<usize>,
        wait: Option<Wait>,
        reply: Option<TimerOutput>,
    },
}

#[derive(Default)]
pub struct Thread {
    pub state: State,
    /// A wait that the kernel is about to start again.
    pub interrupted: Option<Wait>,
    /// The address of the slots, if the process has them, and the process id. Both are looked up on first use.
    pub slots: Option<Option<u64>>,
    process: Option<Pid>,
    pub is_paused: bool,
}

impl Thread {
    pub fn slots(&mut self, tracee: Tracee, memory: &SharedMemory) -> Option<u64> {
        *self.slots.get_or_insert_with(|| memory.find_slots(tracee.0))
    }

    pub fn process(&mut self, tracee: Tracee) -> Pid {
        *self.process.get_or_insert_with(|| tracee.process())
    }
}
