//! The shapes of partitions. Pure.

use super::links::Links;
use crate::model::Node;

/// In a smaller circle every node is next to every other.
pub const SMALLEST_RING: usize = 4;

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

/// `these` and `those` cannot hear each other.
pub fn between(all: &[Node], these: &[Node], those: &[Node]) -> Links {
    let cut = |from: &Node, to: &Node| these.contains(from) && those.contains(to);
    cut_where(all, |from, to| cut(from, to) || cut(to, from))
}

/// Those of `nodes` that are not `shared` fall into two halves, in order, which cannot hear each other.
pub fn bridge(nodes: &[Node], shared: &[Node]) -> Links {
    let rest = Vec::from_iter(nodes.iter().filter(|node| !shared.contains(node)).cloned());
    let (these, those) = rest.split_at(rest.len() / 2);
    between(nodes, these, those)
}

/// `nodes` stand in a circle. Each hears just enough of its nearest neighbours to make a majority with them.
pub fn ring(nodes: &[Node]) -> Links {
    let (count, neighbours) = (nodes.len(), nodes.len() / 2);
    // An odd number of neighbours cannot be split evenly between left and right. The last is then the node
    // across the circle, so that links stay two-way; in an odd circle one node needs two such.
    let is_across = |low, high| neighbours % 2 == 1 && high - low == neighbours && low < count - neighbours;
    cut_by_place(nodes, |low, high| {
        count >= SMALLEST_RING
            && (high - low).min(count - (high - low)) > neighbours / 2
            && !is_across(low, high)
    })
}

/// `nodes` stand in a line, and each hears only those next to it.
pub fn chain(nodes: &[Node]) -> Links {
    cut_by_place(nodes, |low, high| high - low > 1)
}

/// Cuts both ways between two nodes, given the lower and the higher of their places.
fn cut_by_place(nodes: &[Node], cut: impl Fn(usize, usize) -> bool) -> Links {
    let places = (0..nodes.len()).flat_map(|high| (0..high).map(move |low| (low, high)));
    places
        .filter(|(low, high)| cut(*low, *high))
        .flat_map(|(low, high)| [(&nodes[low], &nodes[high]), (&nodes[high], &nodes[low])])
        .collect()
}

fn cut_where(all: &[Node], cut: impl Fn(&Node, &Node) -> bool) -> Links {
    all.iter()
        .flat_map(|from| all.iter().map(move |to| (from, to)))
        .filter(|(from, to)| cut(from, to))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nodes(count: usize) -> Vec<Node> {
        (1..=count).map(|number| Node::new(&format!("n{number}"))).collect()
    }

    /// For each node, the numbers of those that it hears, itself included.
    fn heard(nodes: &[Node], links: &Links) -> Vec<Vec<usize>> {
        let heard = |to| (1..=nodes.len()).filter(|from| links.carries(&nodes[from - 1], to)).collect();
        nodes.iter().map(heard).collect()
    }

    #[test]
    fn only_the_bridge_hears_both_sides() {
        let nodes = nodes(4);
        let expected = [&[1, 2][..], &[1, 2, 3, 4], &[2, 3, 4], &[2, 3, 4]];
        assert_eq!(heard(&nodes, &bridge(&nodes, &nodes[1..2])), expected);
    }

    #[test]
    fn a_chain_has_two_ends() {
        let nodes = nodes(4);
        assert_eq!(heard(&nodes, &chain(&nodes)), [&[1, 2][..], &[1, 2, 3], &[2, 3, 4], &[3, 4]]);
    }

    #[test]
    fn in_a_ring_of_any_size_each_hears_a_bare_majority_and_nobody_hears_all() {
        for count in 4..=20 {
            let nodes = nodes(count);
            let sizes = Vec::from_iter(heard(&nodes, &ring(&nodes)).iter().map(Vec::len));
            let majority = count / 2 + 1;
            assert!(sizes.iter().all(|size| (majority..count).contains(size)), "{sizes:?}");
            assert!(sizes.iter().sum::<usize>() <= count * majority + 1, "{sizes:?}");
        }
    }

    #[test]
    fn isolated_nodes_lose_each_other_and_a_side_does_not() {
        let nodes = nodes(4);
        let (isolated, side) = (isolate(&nodes, &nodes[..2]), partition(&nodes, &nodes[..2]));
        assert_eq!((isolated.cuts().count(), side.cuts().count()), (10, 8));
        assert!(!isolated.carries(&nodes[0], &nodes[1]) && side.carries(&nodes[0], &nodes[1]));
        assert!(isolated.carries(&nodes[2], &nodes[3]) && !side.carries(&nodes[2], &nodes[0]));
    }
}
