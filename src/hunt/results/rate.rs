//! How often a plan shows its violation, and how often it must be repeated to show it more surely. Pure.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::model::text::counted;

/// A rate from a few runs is too rough to justify a greater step.
const MAX_REPEATS: u32 = 10;

/// A plan reproduced the violation in `shown` of `tried` runs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Rate {
    pub shown: usize,
    pub tried: usize,
}

impl Rate {
    pub fn share(self) -> f64 {
        self.shown as f64 / self.tried.max(1) as f64
    }

    /// How many times one run should play the plan, so that this `share` of runs show the violation. The rate is only an
    /// estimate, so this is twice the number that it implies.
    pub fn repeats_for(self, share: f64) -> u32 {
        let is_enough = |repeats: &u32| (1.0 - self.share()).powi(*repeats as i32) <= (1.0 - share).powi(2);
        (2..MAX_REPEATS).find(is_enough).unwrap_or(MAX_REPEATS)
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.shown, counted(self.tried, "run"))
    }
}

#[cfg(test)]
mod tests {
    use super::Rate;

    #[test]
    fn a_plan_is_repeated_the_more_often_the_rarer_it_shows_its_violation() {
        let repeats = [0, 2, 6, 8, 10].map(|shown| Rate { shown, tried: 10 }.repeats_for(0.9));
        assert_eq!(repeats, [10, 10, 6, 3, 2]);
    }
}
