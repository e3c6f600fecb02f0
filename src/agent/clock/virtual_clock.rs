//! The agent's side of a node's clock: reading it, setting it, and converting to the host's time.
//!
//! All times are nanoseconds.

use std::sync::atomic::{Ordering, fence};

use super::page::{Page, RATE_SHIFT, SECOND};
use super::{ClockOrigin, host_time};

pub const WALL: usize = libc::CLOCK_REALTIME as usize;
pub const MONOTONIC: usize = libc::CLOCK_MONOTONIC as usize;

const ONE: f64 = (1u64 << RATE_SHIFT) as f64;

/// A wait of a century is as good as endless, and cannot overflow when it is added to a time.
const MAX_WAIT: i64 = 100 * 365 * 24 * 3600 * SECOND;

/// A kernel has run for about this long when its first services start.
const UPTIME_AT_BOOT: i64 = 5 * SECOND;

/// Whether a clock gives the date, and so is moved by a step.
pub fn is_wall(clock_id: usize) -> bool {
    matches!(
        clock_id as i32,
        libc::CLOCK_REALTIME | libc::CLOCK_REALTIME_COARSE | libc::CLOCK_REALTIME_ALARM | libc::CLOCK_TAI
    )
}

pub struct VirtualClock {
    page: &'static Page,
    origin: ClockOrigin,
}

impl VirtualClock {
    pub fn new(page: &'static Page, origin: ClockOrigin) -> Self {
        page.anchor.store(origin.readings[MONOTONIC], Ordering::Relaxed);
        page.rate.store((origin.speed * ONE) as i64, Ordering::Relaxed);
        for (base, reading) in page.bases.iter().zip(&origin.readings) {
            base.store(*reading, Ordering::Relaxed);
        }
        Self { page, origin }
    }

    pub fn now(&self, clock_id: usize) -> i64 {
        self.page.read(clock_id, || host_time(libc::CLOCK_MONOTONIC))
    }

    /// What a clock reads at a time of the host's monotonic clock, if nothing changes between now and then.
    pub fn at(&self, clock_id: usize, host: i64) -> i64 {
        self.page.read(clock_id, || host)
    }

    /// What the wall clock would read had no fault touched it.
    pub fn true_wall(&self, host: i64) -> i64 {
        self.origin.readings[WALL]
            + ((host - self.origin.readings[MONOTONIC]) as f64 * self.origin.speed) as i64
    }

    pub fn speed(&self) -> f64 {
        self.origin.speed
    }

    /// The node's seconds for each of the host's, with the run's speed in it.
    pub fn rate(&self) -> f64 {
        self.page.rate.load(Ordering::Relaxed) as f64 / ONE
    }

    /// Converts a duration of the node's to the host's, rounded up so that no wait ends early.
    pub fn to_host(&self, duration: i64) -> i64 {
        let scaled = ((duration.max(0) as u128) << RATE_SHIFT)
            .div_ceil(self.page.rate.load(Ordering::Relaxed) as u128);
        scaled.min(MAX_WAIT as u128) as i64
    }

    pub fn to_node(&self, duration: i64) -> i64 {
        let scaled =
            (i128::from(duration) * i128::from(self.page.rate.load(Ordering::Relaxed))) >> RATE_SHIFT;
        scaled.min(MAX_WAIT.into()) as i64
    }

    /// How long it is on the host until a clock of the node's reads `deadline`.
    pub fn until(&self, clock_id: usize, deadline: i64) -> i64 {
        self.to_host(deadline.saturating_sub(self.now(clock_id)))
    }

    /// Returns the time on the host's clock at which the node's clock reads `deadline`. It may be in the past, since a
    /// periodic timer counts its expiries from there.
    pub fn on_host(&self, clock_id: usize, deadline: i64) -> i64 {
        let left = deadline.saturating_sub(self.now(clock_id));
        (host_time(clock_id as i32) + left.signum() * self.to_host(left.saturating_abs())).max(1)
    }

    /// Converts a duration to the host's time at the run's speed, ignoring any drift of the node.
    pub fn at_speed(&self, duration: i64) -> i64 {
        ((duration as f64 / self.origin.speed).ceil() as i64).min(MAX_WAIT)
    }

    pub fn step(&self, by: i64) {
        self.set(|_, _| by, None);
    }

    /// `rate` is a multiple of the run's speed.
    pub fn set_rate(&self, rate: f64) {
        self.set(|_, _| 0, Some(rate));
    }

    /// The monotonic clock keeps what it has gained or lost, since it never goes back.
    pub fn reset(&self) {
        self.set(|host, wall| self.true_wall(host) - wall, Some(1.0));
    }

    /// No program may be reading the clock.
    pub fn restart_uptime(&self) {
        self.set(|_, _| 0, None);
        let bases = self.page.bases.iter().enumerate().filter(|(clock_id, _)| !is_wall(*clock_id));
        bases.for_each(|(_, base)| base.store(UPTIME_AT_BOOT, Ordering::Release));
    }

    /// Moves the anchor to now, so that every clock continues from its present value. Then steps the wall clocks by the
    /// result of `step`, which is given the host's time and the wall clock's.
    fn set(&self, step: impl FnOnce(i64, i64) -> i64, rate: Option<f64>) {
        let page = self.page;
        page.sequence.fetch_add(1, Ordering::SeqCst);
        fence(Ordering::SeqCst);
        // Read under the lock: no reader can have used the old rate for a later time than this.
        let host = host_time(libc::CLOCK_MONOTONIC);
        let elapsed = self.to_node(host - page.anchor.swap(host, Ordering::Relaxed));
        let step = step(host, page.bases[WALL].load(Ordering::Relaxed).saturating_add(elapsed));
        for (clock_id, base) in page.bases.iter().enumerate() {
            let now = base.load(Ordering::Relaxed).saturating_add(elapsed);
            base.store(now.saturating_add(if is_wall(clock_id) { step } else { 0 }), Ordering::Relaxed);
        }
        if let Some(rate) = rate {
            page.rate.store((rate * self.origin.speed * ONE) as i64, Ordering::Relaxed);
        }
        page.sequence.fetch_add(1, Ordering::Release);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicBool;

    use super::*;

    const HOUR: i64 = 3_600_000_000_000;

    fn clock(speed: f64) -> VirtualClock {
        let page = Page { sequence: 0.into(), anchor: 0.into(), rate: 0.into(), bases: Default::default() };
        VirtualClock::new(Box::leak(Box::new(page)), ClockOrigin::now(speed, None))
    }

    #[test]
    fn a_step_moves_the_wall_clock_alone_and_a_reset_undoes_it() {
        let (clock, host) = (clock(5.0), host_time(libc::CLOCK_MONOTONIC) + HOUR);
        let (wall, monotonic) = (clock.at(WALL, host), clock.at(MONOTONIC, host));
        clock.step(-HOUR);
        assert_eq!((clock.at(WALL, host), clock.at(MONOTONIC, host)), (wall - HOUR, monotonic));
        clock.set_rate(0.5);
        assert_eq!((clock.to_node(1000), clock.to_host(1001), clock.at_speed(1000)), (2500, 401, 200));
        clock.reset();
        assert_eq!(clock.at(WALL, host), wall);
    }

    #[test]
    fn the_monotonic_clock_never_goes_back_however_it_is_changed() {
        let (clock, changing) = (clock(1.0), AtomicBool::new(true));
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for rate in [1000.0, 0.001].into_iter().cycle().take(200_000) {
                    clock.set_rate(rate);
                    clock.step(-HOUR);
                    clock.reset();
                }
                changing.store(false, Ordering::Relaxed);
            });
            let mut last = 0;
            while changing.load(Ordering::Relaxed) {
                let now = clock.now(MONOTONIC);
                assert!(now >= last, "{now} came after {last}");
                last = now;
            }
        });
    }

    #[test]
    fn an_endless_wait_does_not_overflow() {
        let clock = clock(1.0);
        clock.set_rate(0.001);
        assert!(clock.on_host(WALL, i64::MAX) > host_time(libc::CLOCK_REALTIME) + HOUR);
        assert_eq!(clock.until(WALL, i64::MIN), 0);
    }
}
