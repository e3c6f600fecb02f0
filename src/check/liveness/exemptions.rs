//! The nodes that a run has wiped or removed, and that therefore need not come back.

use crate::fault::FaultKind;
use crate::history::History;
use crate::model::Node;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Exemption {
    /// A command was about the node, and either the workload does not say whether it removes members, or it does
    /// and the command failed. The node is not accused of staying away, but the run cannot pass without it.
    PerhapsRemoved,
    Removed,
    Wiped,
}

/// When each node was first given each exemption.
pub struct Exemptions<'h>(Vec<(&'h Node, Exemption, u64)>);

impl<'h> Exemptions<'h> {
    pub fn of(history: &'h History) -> Self {
        let mut all = Vec::new();
        for change in &history.nemesis.changes {
            let (nodes, exemption) = match (change.kind(), change.removes) {
                (Some(FaultKind::Wipe), _) if change.landed => (&change.nodes[..], Exemption::Wiped),
                (_, Some(true)) if change.landed => (change.subject.as_slice(), Exemption::Removed),
                (_, Some(true) | None) => (change.subject.as_slice(), Exemption::PerhapsRemoved),
                (_, Some(false)) => continue,
            };
            all.extend(nodes.iter().map(|node| (node, exemption, change.began)));
        }
        all.sort();
        all.dedup_by_key(|(node, exemption, _)| (*node, *exemption));
        Self(all)
    }

    /// The strongest that a node had been given by `time`.
    pub fn at(&self, node: &Node, time: u64) -> Option<Exemption> {
        let given = self.0.iter().filter(|(own, _, since)| *own == node && *since <= time);
        given.map(|(_, exemption, _)| *exemption).max()
    }
}
