//! The bug that can be planted in Viewstamped Replication: one decision, with the correct case last.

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
    /// The replica whose log starts the new view. In a tie the primary's own log wins, since it need not be fetched.
    pub fn source(self, own_id: NodeId, offers: &BTreeMap<NodeId, Viewstamp>) -> NodeId {
        match self {
            Self::KeepsOwnLog => own_id,
            Self::None => {
                offers.keys().copied().max_by_key(|node| (offers[node], *node == own_id)).unwrap_or(own_id)
            }
        }
    }
}
