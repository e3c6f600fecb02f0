//! Bookkeeping that several algorithms share. The rules that make an algorithm safe are in its own directory.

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

/// At most `limit` items that follow the first `skip`: the part of a log that one message carries.
pub fn page<T: Clone>(log: &[T], skip: usize, limit: usize) -> Vec<T> {
    log.iter().skip(skip).take(limit).cloned().collect()
}
