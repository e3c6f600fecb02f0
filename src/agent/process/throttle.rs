//! Lets a node run for only a share of each period, as a quota of a control group does. That takes no privilege.

use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use serde::{Deserialize, Serialize};

use super::targets::ProcessSet;

/// For how long the node runs in each period, and for how long it is stopped, in real time.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct DutyCycle {
    pub running: Duration,
    pub stopped: Duration,
}

pub struct Throttle {
    cycle: DutyCycle,
    is_stopped: bool,
    switch_at: Instant,
}

impl Throttle {
    pub fn new(cycle: DutyCycle) -> Self {
        Self { cycle, is_stopped: false, switch_at: Instant::now() }
    }

    /// Stops or continues the node if that is due. Returns how soon it will be again.
    pub fn tick(&mut self) -> Duration {
        if self.switch_at <= Instant::now() {
            self.set_stopped(!self.is_stopped);
        }
        self.switch_at.saturating_duration_since(Instant::now())
    }

    /// Lets the node run now, so that another fault finds it as it would without the throttle.
    pub fn release(&mut self) {
        if self.is_stopped {
            self.set_stopped(false);
        }
    }

    fn set_stopped(&mut self, is_stopped: bool) {
        let (signal, length) = match is_stopped {
            true => (Signal::SIGSTOP, self.cycle.stopped),
            false => (Signal::SIGCONT, self.cycle.running),
        };
        _ = ProcessSet::Node.signal(signal);
        (self.is_stopped, self.switch_at) = (is_stopped, Instant::now() + length);
    }
}
