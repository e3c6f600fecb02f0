//! The bug that can be planted in Viewstamped Replication: one decision, with the right answer last.

use std::collections::BTreeMap;

use super::durable::Viewstamp;
use crate::specimen::contract::NodeId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Flaw {
    /// Correct Viewstamped Replication
    None,
    /// The new primary starts its view from its own log
    KeepsOwnLog,
}

impl Flaw {
    /// Whose log a view starts from. Among equals the primary's own is best, since it need not be fetched.
    pub fn source(self, own: NodeId, offers: &BTreeMap<NodeId, Viewstamp>) -> NodeId {
        match self {
            Self::KeepsOwnLog => own,
            Self::None => {
                offers.keys().copied().max_by_key(|node| (offers[node], *node == own)).unwrap_or(own)
            }
        }
    }
}
