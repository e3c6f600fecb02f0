//! One of several hunts that share out a search, and never hear of each other.

use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    /// From 1.
    pub number: usize,
    pub count: usize,
}

const MOST: usize = 100_000;

impl Shard {
    pub const WHOLE: Self = Self { number: 1, count: 1 };

    /// Its share of a list that every shard has in the same order.
    pub fn share<T>(self, items: impl IntoIterator<Item = T>) -> impl Iterator<Item = T> {
        items.into_iter().skip(self.number - 1).step_by(self.count)
    }
}

/// Reads `I/N`. Some schedulers count from 0 and some from 1, so shard 0 is shard N.
impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers =
            text.split_once('/').and_then(|(i, n)| i.trim().parse().ok().zip(n.trim().parse().ok()));
        match numbers {
            Some((number, count @ 1..=MOST)) if number <= count => {
                Ok(Self { number: if number == 0 { count } else { number }, count })
            }
            _ => Err(format!(
                "write I/N, as in 2/4, with I from 1 to N or from 0 to N - 1, and N at most {MOST}"
            )),
        }
    }
}
