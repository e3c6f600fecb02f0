//! The resource that the lease guards: a set of numbers that checks fencing tokens. It uses no clock and no lock.

use std::collections::BTreeSet;

use super::message::{PAGE_MAX, Token};
use crate::specimen::parts::page;

#[derive(Default)]
pub struct Resource {
    /// The list is append-only, so that pages read at different times are consistent.
    items: Vec<u64>,
    taken: BTreeSet<(Token, u64)>,
}

impl Resource {
    pub fn has(&self, token: Token, value: u64) -> bool {
        self.taken.contains(&(token, value))
    }

    pub fn highest_token(&self) -> Token {
        self.taken.last().map_or(0, |&(token, _)| token)
    }

    pub fn add(&mut self, token: Token, value: u64) {
        self.taken.insert((token, value));
        self.items.push(value);
    }

    pub fn page(&self, skip: usize) -> Vec<u64> {
        page(&self.items, skip, PAGE_MAX)
    }
}
