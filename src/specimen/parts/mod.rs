//! The bookkeeping that several algorithms do alike. No rule that keeps one safe is in here.

mod detector;
mod followers;
mod timeouts;
mod waiting;

#[cfg(test)]
pub use detector::DetectorKind;
pub use detector::{Detector, FixedTimeoutFlags};
pub use followers::Followers;
pub use timeouts::{RandomTimeoutFlags, Timeouts};
pub use waiting::{WAITING_MAX, WaitingRequests};

/// At most `limit` items that follow the first `skip`: what one message carries of a log.
pub fn page<T: Clone>(log: &[T], skip: usize, limit: usize) -> Vec<T> {
    log.iter().skip(skip).take(limit).cloned().collect()
}
