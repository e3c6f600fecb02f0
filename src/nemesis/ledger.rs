//! What the steps of a round have done that is still in force, so that one can be healed alone. Pure.

use super::faults::Disturbance;
use crate::fault::ClockChange;
use crate::model::Node;
use crate::plan::steps::{Act, DiskFault, ProcessFault};

/// A state that steps put a node in. Several can have put it in the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harm<'a> {
    Links(Disturbance),
    /// Of one process, or of all.
    Paused(Option<&'a str>),
    Down(Option<&'a str>),
    Clock,
    Disk,
    Command,
}

#[derive(Debug, Default)]
pub struct Ledger<'a>(Vec<(Option<&'a str>, Harm<'a>, Vec<Node>)>);

impl<'a> Ledger<'a> {
    /// Takes in an act, which either harms `nodes` or undoes a harm. A network fault has its `disturbance`.
    pub fn enter(
        &mut self,
        name: Option<&'a str>,
        act: &'a Act,
        nodes: Vec<Node>,
        disturbance: Option<Disturbance>,
    ) {
        let (harm, is_undone) = match (act, disturbance) {
            (_, Some(disturbance)) => (Harm::Links(disturbance), false),
            (Act::Network(_) | Act::QueueWrites, _) => return,
            (Act::Process(ProcessFault::Pause, process), _) => (Harm::Paused(process.as_deref()), false),
            (Act::Process(ProcessFault::Resume, process), _) => (Harm::Paused(process.as_deref()), true),
            (Act::Process(fault, process), _) => {
                (Harm::Down(process.as_deref()), matches!(fault, ProcessFault::Restart { .. }))
            }
            (Act::Clock(fault), _) => (Harm::Clock, *fault == ClockChange::Reset),
            (Act::Disk(DiskFault::PowerLoss | DiskFault::Wipe), _) => (Harm::Down(None), false),
            (Act::Disk(_), _) => (Harm::Disk, false),
            (Act::Command(_), _) => (Harm::Command, false),
        };
        if is_undone { self.forget(&nodes, |other| other == harm) } else { self.0.push((name, harm, nodes)) }
    }

    /// Notes that some harms of some nodes are over.
    pub fn forget(&mut self, nodes: &[Node], is_over: impl Fn(Harm) -> bool) {
        for (.., harmed) in self.0.iter_mut().filter(|(_, harm, _)| is_over(*harm)) {
            harmed.retain(|node| !nodes.contains(node));
        }
    }

    /// Takes out the harms of the steps with this name, each with the nodes that no other step has harmed alike.
    pub fn take(&mut self, name: &str) -> Vec<(Harm<'a>, Vec<Node>)> {
        let taken = Vec::from_iter(self.0.extract_if(.., |(given, ..)| *given == Some(name)));
        let alone = taken.into_iter().map(|(_, harm, mut nodes)| {
            nodes.retain(|node| {
                !self.0.iter().any(|(_, other, harmed)| *other == harm && harmed.contains(node))
            });
            (harm, nodes)
        });
        alone.filter(|(harm, nodes)| !nodes.is_empty() || matches!(harm, Harm::Links(_))).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_harm_lasts_until_the_last_step_that_did_it_is_healed() {
        let ([n1, n2], mut ledger) = (["n1", "n2"].map(Node::new), Ledger::default());
        let (crash, power_loss) = (Act::Process(ProcessFault::Crash, None), Act::Disk(DiskFault::PowerLoss));
        ledger.enter(Some("a"), &crash, vec![n1.clone(), n2.clone()], None);
        ledger.enter(Some("b"), &power_loss, vec![n2.clone()], None);
        assert_eq!(ledger.take("a"), [(Harm::Down(None), vec![n1])]);
        assert_eq!(ledger.take("a"), []);
        assert_eq!(ledger.take("b"), [(Harm::Down(None), vec![n2])]);
    }

    #[test]
    fn a_harm_that_a_step_has_undone_holds_nothing_back() {
        let (nodes, mut ledger) = (vec![Node::new("n1")], Ledger::default());
        let [pause, resume] =
            [ProcessFault::Pause, ProcessFault::Resume].map(|fault| Act::Process(fault, None));
        for (name, act) in [(None, &pause), (None, &resume), (Some("a"), &pause)] {
            ledger.enter(name, act, nodes.clone(), None);
        }
        assert_eq!(ledger.take("a"), [(Harm::Paused(None), nodes)]);
    }
}
