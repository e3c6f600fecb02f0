//! Applies faults to a node's clock, and verifies that they took effect.

use std::time::Duration;

use anyhow::Result;

use super::tracer::{NodeClock, Strobe};
use super::virtual_clock::{VirtualClock, WALL};
use super::{host_time, reader, timerfds};
use crate::fault::{ClockChange, ClockReading};

/// How often a process is interrupted again, while one of its timers has yet to follow a change.
const RETRY_INTERVAL: Duration = Duration::from_millis(2);

impl NodeClock {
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

    /// Makes the clocks that count from the boot start again. No program may be running.
    pub fn restart_uptime(&mut self) {
        self.clock.restart_uptime();
    }

    /// Runs scheduled work. Returns how soon this and [`Self::record_poll`] must be called again.
    pub fn tick(&mut self) -> Option<Duration> {
        let (strobe, retry) =
            (self.advance_strobe(), self.stop_owners_of_stale_timers().map(|_| RETRY_INTERVAL));
        [strobe, retry, self.lateness.check_interval()].into_iter().flatten().min()
    }

    /// Steps the clock if a strobe is due. Returns the time until the strobe's next step.
    fn advance_strobe(&mut self) -> Option<Duration> {
        // While the clock is busy no timeout is needed, since the stop that ends this wakes the agent.
        if self.strobe.is_none() || self.is_busy() {
            return None;
        }
        let strobe = self.strobe.as_mut()?;
        let now = host_time(libc::CLOCK_MONOTONIC);
        if now < strobe.due {
            return Some(Duration::from_nanos((strobe.due - now) as u64));
        }
        let Strobe { step, period, .. } = *strobe;
        (strobe.step, strobe.due) = (-step, now + period);
        self.change(|clock| clock.step(step));
        Some(Duration::from_nanos(period as u64))
    }

    /// Returns how long the node has been held up beyond the tolerance, in real time, since the last call.
    pub fn take_lateness(&mut self) -> Option<Duration> {
        self.lateness.take()
    }

    /// Returns the argument for [`reader_main`].
    pub fn reader_argument(&self) -> String {
        reader::argument(&self.clock, &self.memory.host_vdso)
    }

    /// Compares what the reader printed with what the clock should have said.
    pub fn verify(&self, printed: &str) -> Result<ClockReading> {
        reader::verify(&self.clock, printed)
    }

    /// The reason, if a program of the node is unaffected by a change of this kind.
    pub fn why_unaffected(&self, change: ClockChange) -> Option<String> {
        self.escapes.of(change, self.clock.speed())
    }

    /// Retries the timers that have yet to follow the last change. Returns a message that names the owner of one.
    pub fn lagging_timer(&self) -> Option<String> {
        let program = self.stop_owners_of_stale_timers()?.program();
        Some(format!("`{program}` has a running timer, and could not be stopped to set it again"))
    }

    /// Changes the time, and brings the waits and timers that are in progress into line with it.
    fn change(&mut self, change: impl FnOnce(&VirtualClock)) {
        let running = timerfds::running(&self.clock, &mut self.escapes);
        let host = host_time(libc::CLOCK_MONOTONIC);
        let before = (self.clock.rate(), self.clock.at(WALL, host));
        change(&self.clock);
        if before != (self.clock.rate(), self.clock.at(WALL, host)) {
            let rate_changed = before.0 != self.clock.rate();
            timerfds::follow(running, &self.clock, rate_changed);
            self.follow_change(rate_changed);
        }
    }
}
