//! The directed link matrix: who cannot hear whom.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::model::Node;

/// A map from each node to those it cannot hear. The default is a whole network.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Links(BTreeMap<Node, BTreeSet<Node>>);

impl Links {
    /// Whether frames from `from` reach `to`.
    pub fn carries(&self, from: &Node, to: &Node) -> bool {
        !self.0.get(to).is_some_and(|unheard| unheard.contains(from))
    }

    /// Every cut direction, as `(from, to)`.
    pub fn cuts(&self) -> impl Iterator<Item = (&Node, &Node)> {
        self.0.iter().flat_map(|(to, unheard)| unheard.iter().map(move |from| (from, to)))
    }
}

/// Collects cut directions, as `(from, to)`. A node always hears itself.
impl<'a> FromIterator<(&'a Node, &'a Node)> for Links {
    fn from_iter<I: IntoIterator<Item = (&'a Node, &'a Node)>>(cuts: I) -> Self {
        let mut links = Self::default();
        for (from, to) in cuts.into_iter().filter(|(from, to)| from != to) {
            links.0.entry(to.clone()).or_default().insert(from.clone());
        }
        links
    }
}
