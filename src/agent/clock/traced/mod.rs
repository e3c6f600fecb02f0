//! The clock of a node whose processes the agent traces, on x86-64.

mod calls;
mod escapes;
mod io_uring;
mod lateness;
pub mod program_filters;
mod reader;
pub mod shared_memory;
mod signal_timers;
mod timerfds;
mod timers;
pub mod tracee;
mod tracer;
mod virtual_clock;
mod waits;

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use nix::unistd::Pid;

use crate::agent::clock::{Origin, host_time};
use crate::fault::{ClockChange, ClockReading};
use shared_memory::SharedMemory;
use tracer::Tracer;
use virtual_clock::{VirtualClock, WALL};

pub use reader::reader_main;

/// How often a process is asked again to stop, while a timer of its has yet to follow a change.
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

/// The node's time, which outlives its processes.
pub struct NodeClock {
    clock: VirtualClock,
    tracer: Tracer,
    strobe: Option<Strobe>,
}

struct Strobe {
    /// The next step, in nanoseconds.
    step: i64,
    /// When it is due, and the time between two, both on the host's clock.
    due: i64,
    period: i64,
}

impl NodeClock {
    pub fn new(origin: Origin) -> Result<Self> {
        let memory = SharedMemory::new()?;
        let tolerated = origin.tolerated_lateness;
        Ok(Self {
            clock: VirtualClock::new(memory.page, origin),
            tracer: Tracer::new(memory, tolerated),
            strobe: None,
        })
    }

    /// Starts a program on this clock, along with all that it will start.
    pub fn spawn(&mut self, name: &str, command: Command) -> std::io::Result<Pid> {
        self.tracer.spawn(name, command, &self.clock)
    }

    /// Deals with what `waitpid` said of a thread, and lets it go on.
    pub fn handle(&mut self, thread: Pid, status: i32) {
        self.tracer.handle(thread, status, &self.clock);
    }

    /// Whether a thread is stopped by a signal, and not just for a moment by us.
    pub fn is_paused(&self, thread: Pid) -> bool {
        self.tracer.is_paused(thread)
    }

    /// Whether the clock must not be changed until more stops have been dealt with.
    pub fn is_busy(&self) -> bool {
        self.tracer.is_setting_timer()
    }

    pub fn apply(&mut self, fault: ClockChange) {
        match fault {
            ClockChange::Step { by_ns } => self.change(|clock| clock.step(by_ns)),
            ClockChange::Drift { rate } => self.change(|clock| clock.set_rate(rate)),
            ClockChange::Strobe { by_ns, every_ns } => {
                let period = self.clock.at_speed(every_ns);
                self.strobe = Some(Strobe { step: by_ns, due: 0, period });
                self.advance_strobe();
            }
            ClockChange::Reset => {
                self.strobe = None;
                self.change(VirtualClock::reset);
            }
        }
    }

    /// Does what is due. Returns how soon it and [`Self::check_in`] must be called again.
    pub fn tick(&mut self) -> Option<Duration> {
        let (strobe, retry) =
            (self.advance_strobe(), self.tracer.stop_owners_of_stale_timers().map(|_| RETRY_INTERVAL));
        [strobe, retry, self.tracer.lateness.check_interval()].into_iter().flatten().min()
    }

    /// Says that the agent is about to deal with every stop there is.
    pub fn check_in(&mut self) {
        self.tracer.check_in();
    }

    /// Returns the time until its next step.
    fn advance_strobe(&mut self) -> Option<Duration> {
        // The stop that ends the busy spell brings the agent back here.
        let strobe = self.strobe.as_mut().filter(|_| !self.tracer.is_setting_timer())?;
        let now = host_time(libc::CLOCK_MONOTONIC);
        let step = (now >= strobe.due).then_some(strobe.step);
        if step.is_some() {
            (strobe.step, strobe.due) = (-strobe.step, now + strobe.period);
        }
        let left = Duration::from_nanos((strobe.due - now) as u64);
        if let Some(step) = step {
            self.change(|clock| clock.step(step));
        }
        Some(left)
    }

    /// For how long, in real time and up to about now, the node has been held up by more than is tolerated.
    pub fn take_lateness(&mut self) -> Option<Duration> {
        self.tracer.lateness.take()
    }

    /// What the reader must be given.
    pub fn reader_argument(&self) -> String {
        reader::argument(&self.clock, &self.tracer.memory.host_vdso)
    }

    /// Compares what the reader printed with what the clock should have said.
    pub fn verify(&self, printed: &str) -> Result<ClockReading> {
        reader::verify(&self.clock, printed)
    }

    /// Why a change of this kind misses a program of the node, if it does.
    pub fn escape(&self, fault: ClockChange) -> Option<String> {
        self.tracer.escapes.of(fault, self.clock.speed())
    }

    /// Hastens the timers that have yet to follow the last change, and says whose one of them is.
    pub fn lagging_timer(&self) -> Option<String> {
        let program = self.tracer.stop_owners_of_stale_timers()?.program();
        Some(format!("`{program}` has a running timer, and could not be stopped to set it again"))
    }

    /// Changes the time, and brings the waits and timers that are under way into line with it.
    fn change(&mut self, change: impl FnOnce(&VirtualClock)) {
        let armed = timerfds::armed(&self.clock, &mut self.tracer.escapes);
        let host = host_time(libc::CLOCK_MONOTONIC);
        let before = (self.clock.rate(), self.clock.at(WALL, host));
        change(&self.clock);
        if before != (self.clock.rate(), self.clock.at(WALL, host)) {
            let rate_changed = before.0 != self.clock.rate();
            timerfds::follow(armed, &self.clock, rate_changed);
            self.tracer.follow_change(rate_changed);
        }
    }
}
