//! The resource that the lease guards: a set of numbers that checks fencing tokens. It uses no clock and no lock.

use std::collections::BTreeSet;

use super::flaw::Flaw;
use super::message::{PAGE_MAX, Token};
use crate::specimen::parts::page;

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    New,
    /// A duplicate of an accepted write. Refusing it would report a failure for a write that took effect.
    Repeated,
    Fenced,
}

#[derive(Default)]
pub struct Resource {
    /// The list is append-only, so that pages read at different times are consistent.
    items: Vec<u64>,
    taken: BTreeSet<(Token, u64)>,
}

impl Resource {
    pub fn admission(&self, token: Token, value: u64, flaw: Flaw) -> Admission {
        let highest_seen = self.taken.last().map_or(0, |&(token, _)| token);
        if self.taken.contains(&(token, value)) {
            Admission::Repeated
        } else if flaw.admits(token, highest_seen) {
            Admission::New
        } else {
            Admission::Fenced
        }
    }

    pub fn add(&mut self, token: Token, value: u64) {
        self.taken.insert((token, value));
        self.items.push(value);
    }

    pub fn page(&self, skip: usize) -> Vec<u64> {
        page(&self.items, skip, PAGE_MAX)
    }
}
