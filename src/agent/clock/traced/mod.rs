//! The clock of a node whose processes the agent traces, on x86-64.

pub mod calls;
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

use super::{Origin, host_time};
use crate::fault::{ClockChange, ClockReading};
use shared_memory::Memory;
use tracer::Tracer;
use virtual_clock::{Dial, WALL};

pub use reader::reader_main;

/// How often a process is asked again to stop, while a timer of its has yet to follow a change.
const RETRY: Duration = Duration::from_millis(2);

/// The node's time, which outlives its processes.
pub struct NodeClock {
    dial: Dial,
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
        let memory = Memory::new()?;
        let tolerated = origin.tolerated_lateness;
        Ok(Self {
            dial: Dial::new(memory.page, origin),
            tracer: Tracer::new(memory, tolerated),
            strobe: None,
        })
    }

    /// Starts a program on this clock, along with all that it will start.
    pub fn spawn(&mut self, name: &str, command: Command) -> std::io::Result<Pid> {
        self.tracer.spawn(name, command, &self.dial)
    }

    /// Deals with what `waitpid` said of a thread, and lets it go on.
    pub fn handle(&mut self, thread: Pid, status: i32) {
        self.tracer.handle(thread, status, &self.dial);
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
            ClockChange::Step { by_ns } => self.change(|dial| dial.step(by_ns)),
            ClockChange::Drift { rate } => self.change(|dial| dial.set_rate(rate)),
            ClockChange::Strobe { by_ns, every_ns } => {
                let period = self.dial.at_speed(every_ns);
                self.strobe = Some(Strobe { step: by_ns, due: 0, period });
                self.keep_strobe();
            }
            ClockChange::Reset => {
                self.strobe = None;
                self.change(Dial::reset);
            }
        }
    }

    /// Does what is due. Returns how soon it and [`Self::check_in`] must be called again.
    pub fn tick(&mut self) -> Option<Duration> {
        let (strobe, retry) = (self.keep_strobe(), self.tracer.stop_owners_of_stale_timers().map(|_| RETRY));
        [strobe, retry, self.tracer.lateness.beat()].into_iter().flatten().min()
    }

    /// Says that the agent is about to deal with every stop there is.
    pub fn check_in(&mut self) {
        self.tracer.check_in();
    }

    /// Returns the time until its next step.
    fn keep_strobe(&mut self) -> Option<Duration> {
        // The stop that ends the busy spell brings the agent back here.
        let strobe = self.strobe.as_mut().filter(|_| !self.tracer.is_setting_timer())?;
        let now = host_time(libc::CLOCK_MONOTONIC);
        let step = (now >= strobe.due).then_some(strobe.step);
        if step.is_some() {
            (strobe.step, strobe.due) = (-strobe.step, now + strobe.period);
        }
        let left = Duration::from_nanos((strobe.due - now) as u64);
        if let Some(step) = step {
            self.change(|dial| dial.step(step));
        }
        Some(left)
    }

    /// For how long, in real time and up to about now, the node has been held up by more than is tolerated.
    pub fn take_lateness(&mut self) -> Option<Duration> {
        self.tracer.lateness.take()
    }

    /// What the reader must be given.
    pub fn reader_argument(&self) -> String {
        reader::argument(&self.dial, &self.tracer.memory.host_vdso)
    }

    /// Compares what the reader printed with what the clock should have said.
    pub fn verify(&self, printed: &str) -> Result<ClockReading> {
        reader::verify(&self.dial, printed)
    }

    /// Why a change of this kind misses a program of the node, if it does.
    pub fn escape(&self, fault: ClockChange) -> Option<String> {
        self.tracer.escapes.of(fault, self.dial.speed())
    }

    /// Hastens the timers that have yet to follow the last change, and says whose one of them is.
    pub fn lagging_timer(&self) -> Option<String> {
        let program = self.tracer.stop_owners_of_stale_timers()?.program();
        Some(format!("`{program}` has a running timer, and could not be stopped to set it again"))
    }

    /// Changes the time, and brings the waits and timers that are under way into line with it.
    fn change(&mut self, change: impl FnOnce(&Dial)) {
        let armed = timerfds::armed(&self.dial, &mut self.tracer.escapes);
        let host = host_time(libc::CLOCK_MONOTONIC);
        let before = (self.dial.rate(), self.dial.at(WALL, host));
        change(&self.dial);
        if before != (self.dial.rate(), self.dial.at(WALL, host)) {
            let rate_too = before.0 != self.dial.rate();
            timerfds::follow(armed, &self.dial, rate_too);
            self.tracer.follow_change(rate_too);
        }
    }
}
