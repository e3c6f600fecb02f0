//! The random choices from which a hunt makes steps.

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;

use super::options::{Length, Targets};

const ONE: &[&str] = &["leader", "leader", "follower", "any"];
const SEVERAL: &[&str] =
    &["followers", "others", "minority", "minority-with-leader", "majority", "all", "support"];

/// How many nodes a random step is aimed at.
#[derive(Clone, Copy)]
pub enum Aim {
    One,
    Several,
    OneOrSeveral,
}

pub struct Sampler<'a> {
    pub random: &'a mut ChaCha8Rng,
    /// The names that earlier steps of the round gave.
    pub names: Vec<&'a str>,
}

impl Sampler<'_> {
    pub fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(self.random).expect("there is a choice").clone()
    }

    /// A role, or one time in three the nodes of an earlier step.
    pub fn targets(&mut self, aim: Aim) -> Targets {
        let role = match aim {
            Aim::One => self.pick(ONE),
            Aim::Several => self.pick(SEVERAL),
            Aim::OneOrSeveral => self.pick(&[ONE, SEVERAL].concat()),
        };
        let name = self.names.choose(self.random).copied();
        name.filter(|_| self.random.random_ratio(1, 3)).unwrap_or(role).into()
    }

    /// One step for each of `aims`, all with the same fault.
    pub fn aimed<F: Clone>(&mut self, aims: &[Aim], fault: F) -> Vec<(Targets, F)> {
        aims.iter().map(|aim| (self.targets(*aim), fault.clone())).collect()
    }

    /// A time that is too short for an election.
    pub fn short_time(&mut self) -> Length {
        Length::Failovers(self.pick(&[0.01, 0.04, 0.1, 0.25]))
    }

    /// A time in which an election may happen.
    pub fn long_time(&mut self) -> Length {
        Length::Failovers(self.pick(&[0.5, 1.0, 2.0, 3.0]))
    }
}
