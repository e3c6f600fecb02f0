//! Who leads one group now.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use crate::fault::ClusterState;
use crate::history::{Function, Operation, Phase};
use crate::model::{Epoch, Node};

/// What is known of one node that may lead.
#[derive(Debug, Default)]
pub struct View {
    /// The answer to the latest probe, if that was answered.
    leads: Option<bool>,
    pub epoch: Option<Epoch>,
    /// When the latest answered probe was sent.
    pub asked: u64,
    /// When the latest answer arrived.
    answered: u64,
    /// When the latest yes arrived.
    claimed: u64,
    /// When the node began to give its present answer, with no probe unanswered since.
    steady_since: u64,
    /// When its latest reign was first seen. Silence does not end one here: a leader that wakes
    /// from a pause is not a new leader.
    pub reign_since: Option<u64>,
    /// When the latest write that it accepted was sent.
    pub wrote: u64,
    /// Why the latest probe was not answered.
    pub trouble: Option<String>,
    /// Why the latest write that was not acknowledged was not.
    pub write_trouble: Option<String>,
}

impl View {
    pub fn has_answered(&self) -> bool {
        self.answered > 0
    }
}

#[derive(Debug)]
pub struct Group {
    pub name: Option<String>,
    pub views: BTreeMap<Node, View>,
    /// The last two nodes to have begun a reign, the later first, and the highest epoch claimed.
    last_leaders: VecDeque<Node>,
    claimed: Option<Epoch>,
    /// Plans then wait for adds alone: the loss of one shows in the final read, where that of a register's write may not.
    has_adds: bool,
}

impl Group {
    pub(super) fn new(name: Option<String>, candidates: &[Node]) -> Self {
        let views = candidates.iter().map(|node| (node.clone(), View::default())).collect();
        Self { name, views, last_leaders: VecDeque::new(), claimed: None, has_adds: false }
    }

    /// An answer that is older than `fresh_nanos` says nothing of the present.
    pub(super) fn see(&mut self, invoked: u64, completion: &Operation, fresh_nanos: u64) {
        self.has_adds |= completion.f == Function::Add;
        match (completion.f, completion.phase) {
            (Function::Write | Function::Cas, _) if self.has_adds => {}
            (Function::Probe, _) => self.see_probe(invoked, completion, fresh_nanos),
            (f, Phase::Ok) if f.is_write() => {
                if let Some(view) = self.views.get_mut(completion.leader.as_ref().unwrap_or(&completion.node))
                {
                    view.wrote = view.wrote.max(invoked);
                }
            }
            (Function::Add | Function::Write, _) => {
                if let Some(view) = self.views.get_mut(&completion.node) {
                    view.write_trouble.clone_from(&completion.error);
                }
            }
            _ => {}
        }
    }

    fn see_probe(&mut self, invoked: u64, probe: &Operation, fresh_nanos: u64) {
        let Some(view) = self.views.get_mut(&probe.node) else { return };
        view.trouble.clone_from(&probe.error);
        let before = std::mem::replace(&mut view.leads, probe.leads);
        let Some(leads) = probe.leads else { return };
        let new_reign = leads && (view.reign_since.is_none() || view.epoch != probe.epoch);
        if new_reign {
            self.claimed = self.claimed.take().max(probe.epoch.clone());
            self.last_leaders.retain(|node| *node != probe.node);
            self.last_leaders.push_front(probe.node.clone());
            self.last_leaders.truncate(2);
        }
        if new_reign || !leads {
            view.reign_since = leads.then_some(probe.time);
        }
        if new_reign || before != probe.leads || probe.time - view.answered > fresh_nanos {
            view.steady_since = probe.time;
        }
        if leads {
            view.claimed = probe.time;
        }
        (view.asked, view.answered, view.epoch) = (invoked, probe.time, probe.epoch.clone());
    }
}

/// A group, among the faults in force.
#[derive(Clone, Copy)]
pub struct GroupView<'a> {
    pub(super) state: &'a ClusterState,
    /// An answer that is older than this says nothing of the present.
    pub(super) fresh_nanos: u64,
    pub group: &'a Group,
}

impl<'a> GroupView<'a> {
    fn answer(self, view: &View, now: u64) -> Option<bool> {
        view.leads.filter(|_| now.saturating_sub(view.answered) <= self.fresh_nanos)
    }

    /// The nodes that run and say they lead.
    pub fn claimants(self, now: u64) -> impl Iterator<Item = (&'a Node, &'a View)> {
        self.group
            .views
            .iter()
            .filter(move |(node, view)| self.answer(view, now) == Some(true) && self.state.runs(node))
    }

    /// The claimant with the highest epoch, or among equals the newest.
    pub fn leader(self, now: u64) -> Option<&'a Node> {
        self.claimants(now).max_by_key(|(_, view)| (&view.epoch, view.reign_since)).map(|(node, _)| node)
    }

    /// The last node to have led, other than the leader.
    pub fn old_leader(self, now: u64) -> Option<&'a Node> {
        self.group.last_leaders.iter().find(|node| Some(*node) != self.leader(now))
    }

    /// The nodes that say no in an epoch in which nobody has led yet.
    pub fn campaigning(self, now: u64) -> impl Iterator<Item = &'a Node> {
        let campaigns =
            move |view: &View| self.answer(view, now) == Some(false) && view.epoch > self.group.claimed;
        self.group.views.iter().filter(move |(_, view)| campaigns(view)).map(|(node, _)| node)
    }

    pub fn highest_epoch(self) -> Option<&'a Epoch> {
        self.group.views.values().filter_map(|view| view.epoch.as_ref()).max()
    }

    /// The leader, if it alone has claimed and all others have said no for `stretch`, all after `since`.
    pub fn agreed_leader(self, now: u64, since: u64, stretch: Duration) -> Option<(&'a Node, &'a View)> {
        self.agreement(now, since, stretch, None).map(|(leader, view, _)| (leader, view))
    }

    /// The node that has claimed for `stretch` while no other has. Unlike for an agreement, the others may be silent.
    pub fn unrivalled_leader(self, now: u64, stretch: Duration) -> Option<&'a Node> {
        let (leader, own) = self.claimants(now).next()?;
        let rivals =
            self.group.views.iter().filter(|(node, _)| *node != leader).map(|(_, view)| view.claimed);
        let began = rivals.fold(own.steady_since, u64::max);
        (own.asked >= began + stretch.as_nanos() as u64).then_some(leader)
    }

    /// Since when the group has lacked what `recovers` asks of it after the heal at `healed`, if it does now: an answer
    /// from each member, exactly one leader, and a write if it `writes`. Of several lacks the oldest counts.
    pub fn lacking_since(self, now: u64, healed: u64, writes: bool) -> Option<u64> {
        let views = || self.group.views.values();
        let members = self.group.views.iter().filter(|(node, _)| !self.state.is_exempt(node));
        let silent = members.filter(|(_, view)| view.asked < healed || self.answer(view, now).is_none());
        let mut reigns = Vec::from_iter(self.claimants(now).map(|(_, view)| view.steady_since));
        reigns.sort_unstable();
        let leadership =
            if reigns.is_empty() { views().map(|view| view.claimed).max() } else { reigns.get(1).copied() };
        let unwritten = (writes && views().all(|view| view.wrote < healed)).then_some(healed);
        let lacks = silent.map(|(_, view)| view.answered).chain(leadership).chain(unwritten);
        lacks.min().map(|since| since.max(healed))
    }

    /// The same as [`Self::agreed_leader`] among all nodes but one, and with the time of the answer that completed the agreement.
    pub fn agreement(
        self,
        now: u64,
        since: u64,
        stretch: Duration,
        absent: Option<&Node>,
    ) -> Option<(&'a Node, &'a View, u64)> {
        let views =
            || self.group.views.iter().filter(|(node, _)| Some(*node) != absent).map(|(_, view)| view);
        let began = views().map(|view| view.steady_since).fold(since, u64::max);
        let until = began + stretch.as_nanos() as u64;
        let steady = views().all(|view| self.answer(view, now).is_some() && view.asked >= until);
        let mut claimants = self.claimants(now).filter(|(node, _)| Some(*node) != absent);
        let (leader, view) = claimants.next().filter(|_| steady && claimants.next().is_none())?;
        Some((leader, view, began))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Process;
    use crate::observer::Observer;

    fn observer() -> Observer {
        let nodes = vec![Node::new("n1"), Node::new("n2")];
        Observer::new(ClusterState::new(nodes.clone(), nodes, 2), &[], Duration::from_nanos(100))
    }

    fn probe(observer: &mut Observer, time: u64, node: &str, answer: Option<(bool, u64)>) {
        let mut probe = Operation::invocation(time, Process(0), Function::Probe, Node::new(node));
        probe.leads = answer.map(|(leads, _)| leads);
        probe.epoch = answer.and_then(|(_, epoch)| Epoch::from_json(&epoch.into()).ok());
        observer.see(time - 1, &probe);
    }

    #[test]
    fn the_leader_is_the_fresh_claimant_with_the_highest_epoch() {
        let mut observer = observer();
        probe(&mut observer, 10, "n2", Some((true, 4)));
        probe(&mut observer, 50, "n1", Some((true, 3)));
        assert_eq!(observer.group(0).leader(60), Some(&Node::new("n2")));
        assert_eq!(observer.group(0).leader(120), Some(&Node::new("n1")));
        assert_eq!(observer.group(0).leader(200), None);
    }

    #[test]
    fn a_leader_that_wakes_from_silence_has_no_new_reign() {
        let mut observer = observer();
        probe(&mut observer, 10, "n1", Some((true, 3)));
        probe(&mut observer, 500, "n1", None);
        probe(&mut observer, 900, "n1", Some((true, 3)));
        assert_eq!(observer.group(0).group.views[&Node::new("n1")].reign_since, Some(10));
    }

    #[test]
    fn agreement_needs_a_no_from_every_other_node_for_the_whole_stretch() {
        let mut observer = observer();
        let agreed = |observer: &Observer, now| {
            observer.group(0).agreed_leader(now, 0, Duration::from_nanos(30)).is_some()
        };
        for (time, other, expected) in [
            (10, None, false),
            (50, Some((false, 3)), false),
            (90, Some((false, 3)), true),
            (99, Some((true, 2)), false),
        ] {
            probe(&mut observer, time, "n1", Some((true, 3)));
            probe(&mut observer, time, "n2", other);
            assert_eq!(agreed(&observer, time), expected, "at {time}");
        }
    }
}
