//! Evaluates the workload's invariants on the nodes' latest replies, and records the results.
//!
//! The latest replies are not simultaneous: an old one may stand beside a new one. So an invariant is violated only if
//! it stays false until every node that answers has been asked again.

use serde_json::Value;

use crate::history::{CheckResult, CheckVerdict, Note};
use crate::journal::Journal;
use crate::model::duration::{format_moment, nanoseconds};
use crate::workload::{Condition, Invariant, Workload};

/// How many episodes of one invariant in one group are recorded.
const MAX_EPISODES: usize = 100;

pub struct Invariants<'a> {
    workload: &'a Workload,
    journal: &'a Journal,
    watches: Vec<Watch<'a>>,
}

/// One invariant in one group.
struct Watch<'a> {
    invariant: &'a Invariant,
    group: usize,
    state: State,
    episodes: usize,
    has_error: bool,
    /// When the replies on which it last held were asked for.
    held_at: Option<u64>,
    /// The fields that the expression picks by name, and that no reply has had.
    unseen_fields: Vec<String>,
}

#[derive(Clone, Copy)]
enum State {
    NotFalse,
    FalseSince(u64),
    Violated,
}

impl<'a> Invariants<'a> {
    pub fn new(workload: &'a Workload, journal: &'a Journal) -> Self {
        let watches = workload.invariants.iter().flat_map(|invariant| {
            workload.group_numbers().map(move |group| Watch {
                invariant,
                group,
                state: State::NotFalse,
                episodes: 0,
                has_error: false,
                held_at: None,
                unseen_fields: invariant.condition.picked_fields(),
            })
        });
        Self { workload, journal, watches: watches.collect() }
    }

    /// Watches the invariants while `work` runs, and then records which of them were seen to hold.
    pub async fn during<T>(mut self, work: impl Future<Output = T>) -> T {
        let watch = async {
            while !self.watches.is_empty() {
                self.evaluate();
                self.journal.clock.sleep(self.workload.probe_interval).await;
            }
            std::future::pending().await
        };
        let done = tokio::select! {
            biased;
            never = watch => never,
            done = work => done,
        };
        let last_change = self.journal.with_observer(|observer, _| observer.changed_at);
        self.watches.iter().for_each(|watch| self.journal.note(Note::Check(watch.conclusion(last_change))));
        done
    }

    fn evaluate(&mut self) {
        let candidates = self.workload.candidates().len();
        for watch in &mut self.watches {
            let (now, replies) =
                self.journal.with_observer(|it, now| (now, it.group(watch.group).replies(now)));
            let Some((replies, asked)) = replies else {
                watch.state = State::NotFalse;
                continue;
            };
            if let Some((verdict, note)) = watch.evaluate(&replies, replies.len() == candidates, asked, now) {
                let group = self.workload.groups.get(watch.group).map(|name| format!("in group {name}, "));
                let note = group.unwrap_or_default() + &note;
                self.journal.note(Note::Check(CheckResult::new(watch.invariant.property, verdict, note)));
            }
        }
    }
}

impl Watch<'_> {
    /// Takes replies that were all asked for at `asked` or later. Returns a result if there is a new one.
    fn evaluate(
        &mut self,
        replies: &[Value],
        are_all: bool,
        asked: u64,
        now: u64,
    ) -> Option<(CheckVerdict, String)> {
        let Invariant { condition, grace, .. } = self.invariant;
        Condition::strike_seen(&mut self.unseen_fields, replies);
        let before = std::mem::replace(&mut self.state, State::NotFalse);
        match (condition.holds(replies), before) {
            (Ok(true), _) => self.held_at = Some(asked),
            // The expression may need the reply of a node that does not answer now.
            (Err(_), _) if !are_all || std::mem::replace(&mut self.has_error, true) => {}
            (Err(why), _) => {
                return Some((
                    CheckVerdict::Error,
                    format!("at {} it could not be evaluated: {why}", format_moment(now)),
                ));
            }
            (Ok(false), State::NotFalse) => self.state = State::FalseSince(now),
            (Ok(false), State::FalseSince(since))
                if asked > since + nanoseconds(*grace) && self.unseen_fields.is_empty() =>
            {
                (self.state, self.episodes) = (State::Violated, self.episodes + 1);
                let (from, to) = (format_moment(since), format_moment(asked));
                let note = format!("from {from} to {to}, {}", condition.describe_failure(replies));
                return (self.episodes <= MAX_EPISODES).then_some((CheckVerdict::Violated, note));
            }
            (Ok(false), State::FalseSince(_) | State::Violated) => self.state = before,
        }
        None
    }

    fn conclusion(&self, last_change: u64) -> CheckResult {
        let (verdict, note) = match self.unseen_fields.first() {
            Some(field) => (CheckVerdict::Error, Condition::never_seen(field)),
            None if self.held_at >= Some(last_change) => {
                (CheckVerdict::Passed, "it held at the end".to_owned())
            }
            None => {
                let why =
                    "it was not seen to hold after the last heal; see that the nodes which it names answer";
                (CheckVerdict::Error, why.to_owned())
            }
        };
        CheckResult::new(self.invariant.property, verdict, note)
    }
}
