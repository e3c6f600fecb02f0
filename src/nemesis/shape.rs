//! The shapes of partitions. Pure.

use crate::model::{Links, Node};

/// Each of `alone` can neither hear nor reach any other node.
pub fn isolate(all: &[Node], alone: &[Node]) -> Links {
    cut_where(all, |from, to| alone.contains(from) || alone.contains(to))
}

/// `side` and the rest cannot hear each other.
pub fn partition(all: &[Node], side: &[Node]) -> Links {
    cut_where(all, |from, to| side.contains(from) != side.contains(to))
}

/// `receivers` cannot hear `senders`.
pub fn one_way(all: &[Node], senders: &[Node], receivers: &[Node]) -> Links {
    cut_where(all, |from, to| senders.contains(from) && receivers.contains(to))
}

fn cut_where(all: &[Node], cut: impl Fn(&Node, &Node) -> bool) -> Links {
    all.iter()
        .flat_map(|from| all.iter().map(move |to| (from, to)))
        .filter(|(from, to)| cut(from, to))
        .collect()
}
