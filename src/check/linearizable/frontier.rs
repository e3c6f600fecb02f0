//! The ways in which a history so far can have gone, without those that are no better than another.

use std::ops::{BitAnd, BitOr, Sub};

use super::states::State;

/// A set of slots, up to 64 for each word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Slots<const WORDS: usize>([u64; WORDS]);

impl<const WORDS: usize> Slots<WORDS> {
    pub const NONE: Self = Self([0; WORDS]);

    pub fn of(slots: impl IntoIterator<Item = usize>) -> Self {
        let mut set = Self::NONE;
        slots.into_iter().for_each(|slot| set.0[slot / 64] |= 1 << (slot % 64));
        set
    }

    pub fn has(&self, slot: usize) -> bool {
        self.0[slot / 64] & (1 << (slot % 64)) != 0
    }

    pub fn is_empty(self) -> bool {
        self == Self::NONE
    }

    fn count(self) -> isize {
        self.0.iter().map(|word| word.count_ones() as isize).sum()
    }

    fn zip(self, other: Self, join: impl Fn(u64, u64) -> u64) -> Self {
        Self(std::array::from_fn(|word| join(self.0[word], other.0[word])))
    }
}

impl<const WORDS: usize> BitOr for Slots<WORDS> {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        self.zip(other, |a, b| a | b)
    }
}

impl<const WORDS: usize> BitAnd for Slots<WORDS> {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        self.zip(other, |a, b| a & b)
    }
}

impl<const WORDS: usize> Sub for Slots<WORDS> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, |a, b| a & !b)
    }
}

/// One order of the operations so far, by all that matters for what follows.
#[derive(Clone)]
pub struct Configuration<const WORDS: usize> {
    pub state: State,
    /// The operations in flight that have yet to take effect.
    pub pending: Slots<WORDS>,
    /// Those that may still change the state. A write is usable but not owed if there was a moment at which it could
    /// have taken effect unnoticed, as just before another write.
    pub usable: Slots<WORDS>,
    /// The accounts of the spares that it has used, in order, without those that all ways have.
    pub used: Vec<u32>,
}

impl<const WORDS: usize> Configuration<WORDS> {
    /// Whether this can go on in every way in which `other` can. If `is_approximate`, one spare passes for any other.
    fn subsumes(&self, other: &Self, is_approximate: bool) -> bool {
        self.state == other.state
            && ((self.pending - other.pending) | (other.usable - self.usable)).is_empty()
            && self.used.len() <= other.used.len()
            && (is_approximate || {
                let mut others = other.used.iter();
                self.used.iter().all(|own| others.any(|other| other == own))
            })
    }

    /// The lower, the likelier it is to last.
    pub fn rank(&self) -> (usize, isize) {
        (self.used.len(), self.pending.count() - self.usable.count())
    }
}

pub struct Frontier<const WORDS: usize> {
    pub configs: Vec<Configuration<WORDS>>,
    is_approximate: bool,
}

impl<const WORDS: usize> Frontier<WORDS> {
    pub fn new(is_approximate: bool) -> Self {
        Self { configs: Vec::new(), is_approximate }
    }

    /// Returns it, unless it adds nothing.
    pub fn add(&mut self, config: Configuration<WORDS>) -> Option<&Configuration<WORDS>> {
        if self.configs.iter().rev().any(|known| known.subsumes(&config, self.is_approximate)) {
            return None;
        }
        self.configs.retain(|known| !config.subsumes(known, self.is_approximate));
        self.configs.push(config);
        self.configs.last()
    }
}
