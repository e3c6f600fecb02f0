//! The nemesis's waits. Each has a limit, and one that reaches it is recorded.

use std::time::Duration;

use super::context::Nemesis;
use crate::model::duration;
use crate::observer::{NodeView, Observer};

impl Nemesis<'_> {
    /// Waits until the cluster [is settled](Self::is_settled), from now on.
    pub async fn settle(&self, length: Duration, limit: Duration) {
        let since = self.journal.clock.now();
        let settled =
            self.journal.until(|observer, now| self.is_settled(observer, now, since, length).then_some(()));
        self.wait_or_note_timeout(&self.settled_state(), limit, settled).await;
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
        format!(
            "one leader{each}{}, with every other node reporting that it does not lead",
            self.writes_suffix()
        )
    }

    pub(super) fn has_written(&self, view: &NodeView, since: u64) -> bool {
        !self.workload.has_writes() || view.written_at > since
    }

    pub(super) fn writes_suffix(&self) -> &'static str {
        if self.workload.has_writes() { " that takes writes" } else { "" }
    }

    /// Waits for `future`. If the limit comes first, the history gets a note that names what was `awaited`.
    pub(super) async fn wait_or_note_timeout<T>(
        &self,
        awaited: &str,
        limit: Duration,
        future: impl Future<Output = T>,
    ) -> Option<T> {
        let found = self.journal.unless_stopped(self.journal.clock.within(limit, future)).await?;
        if found.is_none() {
            self.journal.unmet(format!("waited {} for {awaited}", duration::rounded(limit)));
        }
        found
    }
}
