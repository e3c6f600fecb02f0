//! A simulated node's clocks, as functions of the simulation's true time.

use std::time::Duration;

use crate::specimen::contract::Now;

/// The first wall time is far enough from 1970 for any backward step.
const FIRST_WALL_TIME: Duration = Duration::from_secs(1_700_000_000);

pub struct Clock {
    /// The true time of the last change, and what the clocks read then.
    changed: Duration,
    then: Now,
    percent: u32,
}

impl Default for Clock {
    fn default() -> Self {
        Self { changed: Duration::ZERO, then: Now { wall: FIRST_WALL_TIME, ..Now::default() }, percent: 100 }
    }
}

impl Clock {
    pub fn read(&self, time: Duration) -> Now {
        let passed = (time - self.changed) * self.percent / 100;
        Now { monotonic: self.then.monotonic + passed, wall: self.then.wall + passed }
    }

    /// A true time by which the monotonic clock has reached `deadline`.
    pub fn reaches(&self, deadline: Duration) -> Duration {
        let rounding = Duration::from_nanos(1);
        self.changed + deadline.saturating_sub(self.then.monotonic) * 100 / self.percent + rounding
    }

    pub fn set_rate(&mut self, time: Duration, percent: u32) {
        *self = Self { changed: time, then: self.read(time), percent };
    }

    pub fn step_wall(&mut self, milliseconds: i64) {
        let (wall, step) = (self.then.wall, Duration::from_millis(milliseconds.unsigned_abs()));
        self.then.wall = if milliseconds < 0 { wall - step } else { wall + step };
    }

    /// A host counts monotonic time from its own start.
    pub fn restart(&mut self, time: Duration) {
        self.set_rate(time, self.percent);
        self.then.monotonic = Duration::ZERO;
    }
}
