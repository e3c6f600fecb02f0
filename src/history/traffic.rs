//! What the links of a run carried, as its `traffic` note gives it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Traffic {
    /// By sender, then by receiver: a node's name, or [`Self::CLIENTS`]. Silent links are left out.
    pub links: BTreeMap<String, BTreeMap<String, PacketCounts>>,
    /// The frames that the harness lost because its buffers were full.
    pub lost: u64,
}

/// Counts of packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PacketCounts {
    pub forwarded: u64,
    /// The packets that a fault dropped.
    pub dropped: u64,
}

impl Traffic {
    pub const CLIENTS: &str = "clients";

    /// The sum over the links whose sender and receiver both pass `counts`.
    pub fn total(&self, counts: impl Fn(&str) -> bool) -> PacketCounts {
        let links = self.links.iter().filter(|(from, _)| counts(from)).flat_map(|(_, row)| row);
        links.filter(|(to, _)| counts(to)).fold(PacketCounts::default(), |sum, (_, link)| PacketCounts {
            forwarded: sum.forwarded.saturating_add(link.forwarded),
            dropped: sum.dropped.saturating_add(link.dropped),
        })
    }
}
