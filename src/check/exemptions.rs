//! The nodes that a run has wiped or removed, and that therefore need not come back.

use crate::history::History;
use crate::model::{FaultKind, Node};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    /// A command was about the node, and the workload does not say whether it removes members. The node is
    /// not accused of staying away, but the run cannot pass without it.
    PerhapsRemoved,
    Removed,
    Wiped,
}

/// The strongest exemption that a node had been given by `time`.
pub fn exemption(history: &History, node: &Node, time: u64) -> Option<Exemption> {
    let earlier = history.nemesis.changes.iter().take_while(|change| change.began <= time);
    let exemptions = earlier.filter_map(|change| match (&change.subject, change.removes) {
        (Some(subject), Some(true)) if subject == node => Some(Exemption::Removed),
        (Some(subject), None) if subject == node => Some(Exemption::PerhapsRemoved),
        _ => (change.kind() == Some(FaultKind::Wipe) && change.landed && change.nodes.contains(node))
            .then_some(Exemption::Wiped),
    });
    exemptions.max()
}
