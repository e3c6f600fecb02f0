//! Which step of a round is behind which fault, so that `heal = NAME` can end one step's alone. Pure.

use crate::fault::{ChangeId, ClusterState, Fault, Heal, Impact};
use crate::model::Node;

/// What one step has done, and what ends it.
pub struct StepFault {
    name: Option<String>,
    pub heal: Heal,
    pub nodes: Vec<Node>,
    /// The change that the step made, if it made any. A crash of a node that is down makes none, and still keeps it down.
    pub change: Option<ChangeId>,
    /// The last change of the run when the step was over.
    last_change: ChangeId,
}

impl StepFault {
    /// Whether the fault is still in force on a node. One that was healed and then injected again is another step's.
    fn holds(&self, node: &Node, state: &ClusterState) -> bool {
        let mut faults =
            state.unhealed().filter(|active| active.node == *node && active.change.id <= self.last_change);
        self.nodes.contains(node) && faults.any(|active| active.fault.heal().as_ref() == Some(&self.heal))
    }
}

#[derive(Default)]
pub struct NamedFaults(Vec<StepFault>);

impl NamedFaults {
    pub fn add(
        &mut self,
        name: Option<String>,
        fault: &Fault,
        nodes: Vec<Node>,
        change: Option<ChangeId>,
        last_change: ChangeId,
    ) {
        // A loss of data leaves the nodes down.
        let restart = matches!(fault.impact(), Impact::DataLoss { .. }).then_some(Heal::RESTART);
        self.0.extend(fault.heal().or(restart).map(|heal| StepFault {
            name,
            heal,
            nodes,
            change,
            last_change,
        }));
    }

    /// Takes out the faults of the steps with this name, each with the nodes on which no other step needs it to last.
    pub fn take(&mut self, name: &str, state: &ClusterState) -> Vec<StepFault> {
        let taken = Vec::from_iter(self.0.extract_if(.., |step| step.name.as_deref() == Some(name)));
        let narrowed = taken.into_iter().map(|step| {
            let is_shared =
                |node| self.0.iter().any(|other| other.heal == step.heal && other.holds(node, state));
            let nodes = step
                .nodes
                .iter()
                .filter(|node| step.holds(node, state) && !is_shared(node))
                .cloned()
                .collect();
            StepFault { nodes, ..step }
        });
        narrowed.collect()
    }
}
