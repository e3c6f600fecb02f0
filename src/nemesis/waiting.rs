//! The nemesis's waits. Each has a limit, and one that reaches it is recorded.

use std::cell::Cell;
use std::time::Duration;

use super::executor::{Memory, Nemesis};
use crate::history::Action;
use crate::model::{Node, duration};
use crate::observer::{Observer, View};
use crate::plan::steps::{Event, Sight};

impl Nemesis<'_> {
    /// Waits until the cluster [is settled](Self::is_settled), from now on.
    pub async fn settle(&self, stretch: Duration, limit: Duration) {
        let since = self.journal.clock.now();
        let settled =
            self.journal.until(|observer, now| self.is_settled(observer, now, since, stretch).then_some(()));
        self.expect(&self.settled_state(), limit, settled).await;
    }

    /// Whether in each group one node has led and all the others have said no for `stretch`, and that leader has
    /// accepted a write, all after `since`.
    pub(super) fn is_settled(&self, observer: &Observer, now: u64, since: u64, stretch: Duration) -> bool {
        let mut leaders = observer.groups().map(|group| group.agreed_leader(now, since, stretch));
        leaders.all(|leader| leader.is_some_and(|(_, view)| self.has_written(view, since)))
    }

    /// A settled cluster, in words.
    pub(super) fn settled_state(&self) -> String {
        let each = if self.workload.groups.is_empty() { "" } else { " in each group" };
        format!("one leader{each}{}, with every other node saying no", self.taking_writes())
    }

    /// Returns the node at which the event happened, if it did. Fails if there is nobody to watch.
    pub(super) async fn wait(
        &self,
        event: &Event,
        limit: Duration,
        memory: &mut Memory<'_>,
    ) -> Result<Option<Node>, String> {
        // To watch the leader is not to aim at it.
        let (incumbent, group) = (memory.incumbent.clone(), memory.group);
        let found = match event {
            Event::Sight(sight) => return Ok(self.wait_for_sight(*sight, limit, memory).await),
            Event::Log { on, pattern } => {
                let (nodes, since) = (self.aim(on, memory).await?, Cell::new(memory.last_act.0));
                let line = self.journal.until(|observer, now| {
                    let mut lines = observer.lines_since(since.replace(now));
                    lines
                        .find(|line| nodes.contains(&line.node) && pattern.is_match(&line.text))
                        .map(|line| line.node.clone())
                });
                self.expect(&format!("a log line that matches `{pattern}`"), limit, line).await
            }
            Event::Packet { from, to, ports } => {
                let (from, to) = (self.aim(from, memory).await?, self.aim(to, memory).await?);
                let packet = self.faults.next_packet(&from, &to, ports);
                self.expect("a packet", limit, packet).await.flatten()
            }
        };
        (memory.incumbent, memory.group) = (incumbent, group);
        Ok(found)
    }

    async fn wait_for_sight(&self, sight: Sight, limit: Duration, memory: &mut Memory<'_>) -> Option<Node> {
        let began = self.journal.clock.now();
        let (old, since) = &memory.incumbent;
        let is_new = |node: &Node, view: &View| Some(node) != old.as_ref() && view.reign_since > Some(*since);
        let seen = |observer: &Observer, now| {
            let standing = observer.group(memory.group);
            let mut claimants = standing.claimants(now);
            let found = match sight {
                Sight::Leader => claimants.find(|(_, view)| view.asked > began),
                Sight::NewLeader => claimants.find(|(node, view)| is_new(node, view)),
                Sight::WriteByNewLeader => {
                    claimants.find(|(node, view)| is_new(node, view) && self.has_written(view, *since))
                }
                Sight::Write => {
                    claimants.find(|(_, view)| view.asked > began && self.has_written(view, began))
                }
                Sight::NewEpoch => {
                    standing.group.views.iter().find(|(_, view)| view.epoch > memory.last_act.1)
                }
                Sight::Converged => standing.agreed_leader(now, began, self.workload.failover / 2),
            };
            found.map(|(node, _)| node.clone())
        };
        let what = match sight {
            Sight::Leader => "a leader",
            Sight::NewLeader => "a new leader",
            Sight::WriteByNewLeader => &format!("a new leader{}", self.taking_writes()),
            Sight::Write => &format!("a leader{}", self.taking_writes()),
            Sight::NewEpoch => "a new epoch",
            Sight::Converged => "one leader, with every other node saying no",
        };
        let found = self.expect(what, limit, self.journal.until(seen)).await;
        // A mere sighting leaves the incumbent, so that a later step can wait for its successor's write.
        if found.is_some() && matches!(sight, Sight::Leader | Sight::Write | Sight::Converged) {
            memory.incumbent = (found.clone(), self.journal.clock.now());
        }
        found
    }

    pub(super) fn has_written(&self, view: &View, since: u64) -> bool {
        !self.workload.has_writes() || view.wrote > since
    }

    pub(super) fn taking_writes(&self) -> &str {
        if self.workload.has_writes() { " that takes writes" } else { "" }
    }

    pub(super) async fn expect<T>(
        &self,
        what: &str,
        limit: Duration,
        happening: impl Future<Output = T>,
    ) -> Option<T> {
        let found = self.journal.unless_stopped(self.journal.clock.within(limit, happening)).await?;
        if found.is_none() {
            self.journal.note(
                Action::Unmet,
                Vec::new(),
                format!("waited {} for {what}", duration::rounded(limit)),
            );
        }
        found
    }
}
