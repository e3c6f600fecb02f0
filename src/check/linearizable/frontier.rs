//! The configurations that the search has reached, without any that another one subsumes.

use std::ops::{BitOr, Sub};

use super::states::State;

/// A set of slots, as a bit set of `WORDS` 64-bit words.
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

    pub fn intersects(self, other: Self) -> bool {
        !self.zip(other, |a, b| a & b).is_empty()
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

impl<const WORDS: usize> Sub for Slots<WORDS> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.zip(other, |a, b| a & !b)
    }
}

/// The outcome of one valid order of the operations so far, reduced to what affects the later operations.
#[derive(Clone)]
pub struct Configuration<const WORDS: usize> {
    pub state: State,
    /// The operations in flight that have yet to take effect.
    pub pending: Slots<WORDS>,
    /// The operations in flight that may still change the state. A write is usable but not pending if it could already
    /// have taken effect unobserved, for example just before another write.
    pub usable: Slots<WORDS>,
    /// The counter of each indeterminate operation used, sorted. Uses that all configurations share are left out.
    pub used: Vec<u32>,
}

impl<const WORDS: usize> Configuration<WORDS> {
    /// Whether every order that can follow `other` can also follow `self`. With `is_approximate`, only the number of
    /// indeterminate operations used is compared, and not which they were.
    fn subsumes(&self, other: &Self, is_approximate: bool) -> bool {
        self.state == other.state
            && ((self.pending - other.pending) | (other.usable - self.usable)).is_empty()
            && self.used.len() <= other.used.len()
            && (is_approximate || {
                let mut others = other.used.iter();
                self.used.iter().all(|own| others.any(|other| other == own))
            })
    }

    /// Pruning keeps the configurations of the lowest rank, which are the likeliest to survive.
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

    /// Adds and returns the configuration, unless a known one subsumes it.
    pub fn add(&mut self, config: Configuration<WORDS>) -> Option<&Configuration<WORDS>> {
        if self.configs.iter().rev().any(|known| known.subsumes(&config, self.is_approximate)) {
            return None;
        }
        self.configs.retain(|known| !config.subsumes(known, self.is_approximate));
        self.configs.push(config);
        self.configs.last()
    }
}
