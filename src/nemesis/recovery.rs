//! The wait after a full heal. It restarts processes that end, as a service manager does, and where `recovers` is
//! promised it outlasts that bound before it gives up.

use std::time::Duration;

use anyhow::Result;

use super::context::{Nemesis, Scope};
use crate::history::{Note, Remark};
use crate::model::duration::{self, nanoseconds};
use crate::model::{Property, speed};
use crate::observer::Observer;

/// For how many failovers the end of a run is watched once a process has exited, so that a crash loop shows even
/// if the node answers in between.
const WATCH_FAILOVERS: u32 = 10;

/// A proof needs operations that were sent after the bound, and that have had time to fail.
const MARGIN_FAILOVERS: u32 = 3;

/// The pause before a restart doubles from this part of a failover, up to a whole one.
const FIRST_PAUSE_PARTS: u32 = 8;

/// What a healed cluster is waited for.
#[derive(Clone, Copy)]
pub struct RecoveryWait {
    /// For how long the nodes must agree on a leader.
    pub agreement: Duration,
    /// After this long the run goes on without agreement, if `recovers` allows.
    pub limit: Duration,
    /// How long the faults lasted. TCP may back off for as long again.
    pub fault_time: Duration,
    /// Whether the run ends afterwards.
    pub is_last: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Recovery {
    Settled,
    /// The nodes did not agree on a leader in time, but the run may go on.
    Unsettled,
    /// `recovers` is promised, and the cluster did not come back.
    GivenUp,
}

enum Next {
    Restart,
    /// The wait has reached its limit.
    Overdue,
    GoOn,
    GiveUp,
}

/// Times are the run's.
struct Progress {
    healed: u64,
    restarted: u64,
    restarts: u32,
    is_overdue: bool,
}

impl Nemesis<'_> {
    /// Waits for a healed cluster.
    pub async fn recover(&mut self, wait: RecoveryWait) -> Result<Recovery> {
        let healed = self.journal.clock.now();
        let mut progress = Progress { healed, restarted: healed, restarts: 0, is_overdue: false };
        loop {
            let next =
                self.journal.until(|observer, now| self.next_in_recovery(wait, &progress, observer, now));
            match self.journal.unless_stopped(next).await {
                Some(Next::GoOn) if progress.is_overdue => return Ok(Recovery::Unsettled),
                None | Some(Next::GoOn) => return Ok(Recovery::Settled),
                Some(Next::GiveUp) => {
                    let waited = duration::rounded(self.journal.clock.since(healed));
                    let note = format!("waited {waited} for the cluster to recover, and gave up");
                    self.journal.note(Note::Unmet(Remark { note, gave_up: true, ..Remark::default() }));
                    return Ok(Recovery::GivenUp);
                }
                Some(Next::Restart) => {
                    self.heal_every_fault(Scope::All).await?;
                    (progress.restarted, progress.restarts) =
                        (self.journal.clock.now(), progress.restarts + 1);
                }
                Some(Next::Overdue) => {
                    let note =
                        format!("waited {} for {}", duration::rounded(wait.limit), self.settled_state());
                    self.journal.unmet(note);
                    progress.is_overdue = true;
                }
            }
        }
    }

    fn next_in_recovery(
        &self,
        wait: RecoveryWait,
        progress: &Progress,
        observer: &Observer,
        now: u64,
    ) -> Option<Next> {
        let (workload, failover) = (self.workload, self.workload.failover);
        let has_passed = |length: Duration, since: u64| now.saturating_sub(since) >= nanoseconds(length);
        let bound = Some(workload.promises.recovery_bound(workload.ready_within))
            .filter(|_| workload.promises.contains(Property::Recovers));

        let watch = failover * WATCH_FAILOVERS;
        let is_watching = wait.is_last
            && bound.is_some()
            && observer.counts.exits > 0
            && !has_passed(watch, progress.restarted);
        let is_fenced = observer.state.unhealed().any(|active| active.change.by.is_some());
        let is_unsteady = is_watching
            || is_fenced
            || observer.state.exited().any(|(node, _)| !observer.state.is_removed_or_wiped(node));
        let is_settled = self.is_settled(observer, now, progress.restarted, wait.agreement);
        if is_settled && !is_unsteady {
            return Some(Next::GoOn);
        }
        if has_passed(wait.limit, progress.healed) {
            if !is_settled && !progress.is_overdue {
                return Some(Next::Overdue);
            }
            let Some(bound) = bound else { return Some(Next::GoOn) };
            let probe_timeout = workload.probe.as_ref().map_or(Duration::ZERO, |probe| probe.timeout);
            let margin = failover * MARGIN_FAILOVERS + probe_timeout + speed::allowance(workload.speed);
            let timeout = bound + wait.fault_time + margin + observer.starved.min(bound);
            let lacks = observer
                .groups()
                .filter_map(|group| group.unrecovered_since(now, progress.healed, workload.has_writes()));
            let has_had_its_time = match lacks.min() {
                None if !is_unsteady => return Some(Next::GoOn),
                None => false,
                Some(since) => has_passed(timeout, since),
            };
            // A cluster may also lack one thing after another, or exit again and again.
            let longest = timeout + if progress.restarts > 0 { watch } else { bound };
            if has_had_its_time || has_passed(longest, progress.healed) {
                return Some(Next::GiveUp);
            }
        }
        let pause = match progress.restarts {
            0 => Duration::ZERO,
            restarts => {
                (failover / FIRST_PAUSE_PARTS).saturating_mul(2u32.saturating_pow(restarts - 1)).min(failover)
            }
        };
        // A node that another has switched off stays off until somebody starts it.
        let is_off = is_fenced && has_passed(failover * 2, observer.changed_at);
        ((observer.first_exit().is_some() || is_off) && has_passed(pause, progress.restarted))
            .then_some(Next::Restart)
    }
}
