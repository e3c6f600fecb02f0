//! The step `expect`: waits for an expression over the nodes' replies to be true, and records the result.

use std::cell::RefCell;
use std::time::Duration;

use super::context::Nemesis;
use crate::history::{CheckResult, CheckVerdict, Note};
use crate::model::{Property, duration};
use crate::workload::Condition;

impl Nemesis<'_> {
    /// Only replies that are asked for from now on count. Returns why the expectation was not met, if it was not.
    pub(super) async fn expect(
        &self,
        name: Property,
        source: &str,
        group: usize,
        limit: Duration,
    ) -> Option<String> {
        let (workload, journal) = (self.workload, self.journal);
        let condition = Condition::new("expect", source, &workload.scope).expect("the plan is valid");
        let (began, starved) = journal.with_observer(|observer, now| (now, observer.starved));
        let (unseen, last) = (RefCell::new(condition.picked_fields()), RefCell::new(None));
        let holds = journal.wait_for(limit, |observer, now| {
            let (replies, _) = observer.group(group).replies(now).filter(|(_, asked)| *asked > began)?;
            Condition::strike_seen(&mut unseen.borrow_mut(), &replies);
            let result = condition.holds(&replies);
            let is_met = result == Ok(true) && unseen.borrow().is_empty();
            last.replace(Some((result, replies)));
            is_met.then_some(())
        });
        let is_met = holds.await.is_some();
        let was_starved = journal.with_observer(|observer, _| observer.starved - starved > limit / 4);
        let waited = duration::rounded(limit);
        let (verdict, note) = match (last.take(), unseen.take().first()) {
            _ if is_met => (CheckVerdict::Passed, "it came true".to_owned()),
            _ if journal.is_stopping() => {
                (CheckVerdict::Inconclusive, "the run was stopped first".to_owned())
            }
            (None, _) => (
                CheckVerdict::Error,
                format!("no fresh replies came within {waited}; heal first, or raise `within`"),
            ),
            (Some((Err(why), _)), _) => (CheckVerdict::Error, format!("it could not be evaluated: {why}")),
            (_, Some(field)) => (CheckVerdict::Error, Condition::never_seen(field)),
            _ if was_starved => {
                (CheckVerdict::Error, "the harness starved; run it on a less busy machine".to_owned())
            }
            (Some((Ok(_), replies)), None) => (
                CheckVerdict::Violated,
                format!("for all of {waited}, {}", condition.describe_failure(&replies)),
            ),
        };
        journal.note(Note::Check(CheckResult::new(name, verdict, note.clone())));
        (!is_met).then_some(note)
    }
}
