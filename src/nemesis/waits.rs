//! The nemesis's waits. Each has a limit, and one that reaches it is recorded.

use std::time::Duration;

use super::context::Nemesis;
use crate::model::duration;
use crate::observer::{Observer, View};

impl Nemesis<'_> {
    /// Waits until the cluster [is settled](Self::is_settled), from now on.
    pub async fn settle(&self, length: Duration, limit: Duration) {
        let since = self.journal.clock.now();
        let settled =
            self.journal.until(|observer, now| self.is_settled(observer, now, since, length).then_some(()));
        self.expect(&self.settled_state(), limit, settled).await;
    }

    /// Whether in each group one node has led and all the others have said no for `length`, and that leader has
    /// accepted a write, all after `since`.
    pub(super) fn is_settled(&self, observer: &Observer, now: u64, since: u64, length: Duration) -> bool {
        let mut leaders = observer.groups().map(|group| group.agreed_leader(now, since, length));
        leaders.all(|leader| leader.is_some_and(|(_, view)| self.has_written(view, since)))
    }

    /// A settled cluster, in words.
    pub(super) fn settled_state(&self) -> String {
        let each = if self.workload.groups.is_empty() { "" } else { " in each group" };
        format!("one leader{each}{}, with every other node saying no", self.taking_writes())
    }

    pub(super) fn has_written(&self, view: &View, since: u64) -> bool {
        !self.workload.has_writes() || view.written_at > since
    }

    pub(super) fn taking_writes(&self) -> &'static str {
        if self.workload.has_writes() { " that takes writes" } else { "" }
    }

    /// Waits for `happening`, and records that it waited for `what` if the limit comes first.
    pub(super) async fn expect<T>(
        &self,
        what: &str,
        limit: Duration,
        happening: impl Future<Output = T>,
    ) -> Option<T> {
        let found = self.journal.unless_stopped(self.journal.clock.within(limit, happening)).await?;
        if found.is_none() {
            self.journal.unmet(format!("waited {} for {what}", duration::rounded(limit)));
        }
        found
    }
}
