//! Plays a plan round after round, with a full heal after each.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;

use super::context::{Nemesis, Scope, TIMEOUT_FAILOVERS};
use super::recovery::{Recovery, RecoveryWait};
use super::round;
use crate::history::{Note, Omission};
use crate::model::{Property, speed};
use crate::plan::{Agenda, Plan, Round};

/// How long a plan is played.
#[derive(Clone, Copy)]
pub struct PlayTime {
    /// No round begins after this, but for those that the [`Agenda`] owes.
    pub duration: Duration,
    pub tries_each_kind: bool,
    /// Whether more rounds may be supplied when the plan has been played.
    pub is_open_ended: bool,
}

impl Nemesis<'_> {
    /// Plays a plan without the kinds of fault that are `unavailable`, and records which kinds went untested. Leaves
    /// the cluster healed. Returns how long the last round took, or nothing if the cluster did not recover from one.
    ///
    /// Groups take turns. Each gets the opening round, since each is judged on evidence of its own. When no round
    /// is left, `another_round` may supply one more, given when the last was healed.
    pub async fn play(
        &mut self,
        plan: &Plan,
        seed: u64,
        time: PlayTime,
        unavailable: &[Omission],
        mut another_round: impl AsyncFnMut(u64) -> Result<Option<Round>>,
    ) -> Result<Option<Duration>> {
        let (clock, failover, groups) =
            (self.journal.clock, self.workload.failover, self.workload.group_numbers().len());
        self.let_leader_settle(Duration::ZERO).await;
        let (began, skipped) = (clock.now(), Vec::from_iter(unavailable.iter().map(|it| it.kind)));
        let mut agenda = Agenda::new(plan, seed, groups, time.tries_each_kind, &skipped);
        let (mut next, mut turn, mut last_round) = (agenda.next(false), 0, Some(Duration::ZERO));
        let mut rounds = plan.rounds.clone();
        while let Some(index) = next.filter(|_| last_round.is_some() && !self.journal.is_stopping()) {
            if turn > 0 && plan.in_order {
                self.let_leader_settle(last_round.unwrap_or_default()).await;
            }
            let round_began = clock.now();
            let times = round::play(self, &rounds[index], index, turn % groups).await?;
            self.heal_every_fault(Scope::All).await?;
            let healed = clock.now();
            self.journal.with_observer(|observer, _| agenda.played(index, &observer.landed));
            (next, turn) = (agenda.next(clock.since(began) < time.duration), turn + 1);
            let fault_time = clock.since(round_began);
            let limit = failover * TIMEOUT_FAILOVERS + fault_time + self.speed_allowance();
            let wait = RecoveryWait { agreement: failover / 2, limit, fault_time, is_last: false };
            let may_go_on = next.is_some() || time.is_open_ended;
            let recovery = if may_go_on { self.recover(wait).await? } else { Recovery::Settled };
            if let Some(survey) = &mut self.survey {
                survey.report(index, &times, healed).await?;
            }
            last_round = (recovery != Recovery::GivenUp).then_some(fault_time);
            // A round that is played only once must meet a healthy cluster.
            next = next.filter(|_| recovery == Recovery::Settled || !plan.in_order);
            if next.is_none()
                && time.is_open_ended
                && recovery == Recovery::Settled
                && let Some(round) = another_round(healed).await?
            {
                agenda.append(rounds.len(), &round, groups);
                rounds.push(round);
                next = agenda.next(false);
            }
        }
        let landed = self.journal.with_observer(|observer, _| observer.landed.clone());
        let kinds = BTreeSet::from_iter(rounds.iter().flat_map(Round::kinds));
        let untested = kinds.into_iter().filter(|kind| !landed.contains(kind) && !skipped.contains(kind));
        let untested = untested.map(|kind| {
            let (why, is_asked_for) = match agenda.misses(kind) {
                _ if self.journal.is_stopping() => ("the run was stopped first".to_owned(), false),
                misses if misses >= agenda.tries => {
                    let tries = if misses == 1 { String::new() } else { format!(" in {misses} tries") };
                    (format!("it did not land{tries}"), !plan.is_flexible)
                }
                _ if last_round.is_none() || plan.in_order => {
                    ("the cluster had stopped recovering".to_owned(), false)
                }
                _ => ("--duration was over first".to_owned(), false),
            };
            Omission { kind, why, is_asked_for }
        });
        for omission in unavailable.iter().cloned().chain(untested).chain(plan.omissions.iter().cloned()) {
            self.journal.note(Note::Omit(omission));
        }
        Ok(last_round)
    }

    /// `stable-leader` judges only a leader that has settled, which takes longer than for the nodes to agree on it: TCP may
    /// back off for as long as the last round took. A round that is played only once must not come before that.
    async fn let_leader_settle(&self, last_round: Duration) {
        if self.workload.promises.contains(Property::StableLeader) {
            let back_off = last_round + speed::TCP_RETRY + speed::allowance(self.workload.speed);
            self.sleep(back_off + self.workload.failover).await;
        }
    }
}
