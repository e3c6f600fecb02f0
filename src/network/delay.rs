//! The frames that are on their way, by deadline and then in order of arrival. Pure.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Link;

/// About 100 MB of full frames.
pub const MAX_FRAMES: usize = 1 << 16;

#[derive(Debug, Default)]
pub struct DelayQueue {
    frames: BTreeMap<(Duration, u64), (Link, Vec<u8>)>,
    sequence: u64,
}

impl DelayQueue {
    /// Returns whether there was room.
    pub fn push(&mut self, deadline: Duration, link: Link, frame: &[u8]) -> bool {
        let has_room = self.frames.len() < MAX_FRAMES;
        if has_room {
            self.sequence += 1;
            self.frames.insert((deadline, self.sequence), (link, frame.to_vec()));
        }
        has_room
    }

    pub fn next_deadline(&self) -> Option<Duration> {
        self.frames.first_key_value().map(|((deadline, _), _)| *deadline)
    }

    /// Takes out the first frame, if it is due.
    pub fn pop(&mut self, now: Duration) -> Option<(Link, Vec<u8>)> {
        self.frames.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
