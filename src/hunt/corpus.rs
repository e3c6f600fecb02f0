//! The plans that have shown something new, from which the search makes more. Pure.

use std::collections::{BTreeSet, HashMap};

use rand::RngExt;
use rand::rngs::ChaCha8Rng;
use rand::seq::IndexedRandom;

use super::candidate::CandidatePlan;
use super::signals::Feature;

pub const MAX_PLANS: usize = 1000;

/// A plan is known by this many of its features, the rarest.
const FEATURES_PER_PLAN: usize = 16;

/// Past this many features, no new one is counted. It bounds the corpus for a system whose output never repeats.
pub const MAX_FEATURES: usize = 50_000;

pub struct Entry {
    pub plan: CandidatePlan,
    /// The rarest first, as of when the plan was played. The first was new then.
    pub features: Vec<Feature>,
}

#[derive(Default)]
pub struct Corpus {
    pub entries: Vec<Entry>,
    /// How many rounds have shown each feature.
    pub visits: HashMap<Feature, u32>,
}

impl Corpus {
    /// Counts the features of a round. Its plan is kept if one of them is new.
    pub fn learn(&mut self, plan: CandidatePlan, features: BTreeSet<Feature>, random: &mut ChaCha8Rng) {
        let has_room = self.visits.len() < MAX_FEATURES;
        let mut features =
            Vec::from_iter(features.into_iter().filter(|it| has_room || self.visits.contains_key(it)));
        for feature in &features {
            let visits = self.visits.entry(*feature).or_default();
            *visits = visits.saturating_add(1);
        }
        // Of several new features, the one whose signal comes last gets the credit, since states are new most often.
        features.sort_by_key(|feature| (self.visits[feature], std::cmp::Reverse(feature.0)));
        features.truncate(FEATURES_PER_PLAN);
        if features.first().is_none_or(|rarest| self.visits[rarest] > 1) {
            return;
        }
        if self.entries.len() >= MAX_PLANS {
            self.entries.swap_remove(random.random_range(0..self.entries.len()));
        }
        self.entries.push(Entry { plan, features });
    }

    /// One of the plans that `fit`. The fewer rounds have shown its features, the likelier it is.
    pub fn choose(&self, fits: impl Fn(&CandidatePlan) -> bool, random: &mut ChaCha8Rng) -> Option<&Entry> {
        let rarity = |entry: &&Entry| {
            let visits = entry.features.iter().filter_map(|feature| self.visits.get(feature));
            visits.map(|visits| 1.0 / f64::from((*visits).max(1))).sum::<f64>().sqrt()
        };
        Vec::from_iter(self.entries.iter().filter(|entry| fits(&entry.plan)))
            .choose_weighted(random, rarity)
            .ok()
            .copied()
    }
}
