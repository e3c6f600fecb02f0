//! What a violation means for the user, and what usually fixes it.

use crate::check::{Finding, Findings, Verdict, Violation};
use crate::model::{Property, Terms};

const FENCING: &str = "No lease can prevent this: a node that is paused in the middle of a job goes on with it when it wakes. \
    Send a fencing token with each effect, and have the resource refuse an old one; then match the refusal with `aborts`.";

const DEADLINE: &str = "Give each renewal a deadline shorter than the lease, check the connection that holds the lock before \
    each job, and stop when either fails.";

/// The advice for a property that was violated, if there is any.
pub fn advice(finding: &Finding, findings: &Findings) -> Option<String> {
    let violations = Some(finding.outcome.violations()).filter(|violations| !violations.is_empty())?;
    Some(match finding.property {
        Property::NoOverlappingWork if violations.iter().all(|violation| violation.involves_pause) => {
            format!("Your job ran on two nodes at once. {FENCING} If you accept the risk, promise `no-overlapping-work = \"unless-paused\"`.")
        }
        Property::NoOverlappingWork => format!(
            "Your job ran on two nodes at once: one went on after it had lost its lock, or the store forgot the lock. \
             {DEADLINE} Only a fencing token, checked where the effect happens, covers a job that is under way."
        ),
        Property::WorkRunsOnce if violations.iter().all(|violation| violation.involves_pause) => {
            format!("A job was done twice. {FENCING}")
        }
        Property::WorkRunsOnce => "A job was repeated or dropped. Record that a key is done in the same transaction as \
            its effect, check a fencing token there, and have a new leader take up what is unfinished. The store must \
            keep that record through its own restart or failover."
            .to_owned(),
        Property::OneLeaderAtATime => match episodes_without_overlap(violations, findings) {
            spared if spared == violations.len() => {
                "Two nodes claimed to lead, but no work overlapped while they did. If only the work matters, promise \
                 no-overlapping-work in place of this."
                    .to_owned()
            }
            _ if !finding.promised => return None,
            0 => format!(
                "This is split brain: two nodes believed that they led, so whatever only a leader may do can happen twice. \
                 A node should lead only while it holds a quorum, a lease or a lock. {DEADLINE}{}",
                if findings.measures.work.is_none() { " To see whether any work overlapped, add a `[work]` table to the workload." } else { "" }
            ),
            spared => format!(
                "In {spared} of the {} episodes no work overlapped. In the rest, your job ran on two nodes at once. {DEADLINE}",
                violations.len()
            ),
        },
        Property::StopsWithin => format!("A leader that is cut off goes on while another may take over. {DEADLINE}"),
        Property::NoStaleWrites => "A deposed leader could still change the data. Have the resource remember the highest \
            fencing token that it has seen, and refuse any lower one."
            .to_owned(),
        Property::OneLeaderPerEpoch => "This is split brain that no fencing token can stop, since two leaders have the \
            same one. See that each vote and each epoch is synced to disk, and replicated, before it is used."
            .to_owned(),
        Property::EpochsNeverRegress => "The epoch cannot serve as a fencing token, since it went back. See that it is \
            synced to disk, and replicated, before it is used."
            .to_owned(),
        Property::OneSideTakesWrites => "This is split brain: the two sides now hold different data, and one may lose \
            its writes when they meet again. Have a node take writes only while it is in touch with a quorum, and look \
            for a setting that switches that rule off."
            .to_owned(),
        Property::NoLostWrites if findings.promises.allow_several_primaries() => "Clients were told that data was safe, \
            and a primary lacks it. Acknowledge a write only once a quorum has synced it, and let a node serve again \
            only once it has every such write."
            .to_owned(),
        Property::NoLostWrites => "Clients were told that data was safe, and it is gone. Acknowledge a write only once a \
            quorum has synced it, and elect only a node that has every such write."
            .to_owned(),
        Property::NoDuplicateWrites => "A write took effect twice, usually by a retry. Give each request an id, and \
            apply it only once."
            .to_owned(),
        Property::Linearizable => "A client saw a value that was no longer the current one (a stale read), or never had \
            been. A leader must confirm that it still leads before it answers a read."
            .to_owned(),
        Property::WritesResumeWithin | Property::ElectsWithin => "The service stood still for longer than you promise. \
            Look for a call with no deadline, a long back-off, or a lock that the store keeps until TCP gives up."
            .to_owned(),
        Property::StableLeader => "A healthy leader was deposed, which costs a needless failover. Time elections by a \
            monotonic clock, and have a node ask whether it could win before it raises the epoch."
            .to_owned(),
        Property::ElectionNeedsQuorum => "A node can take the lead alone, so a partition gives split brain. Let it lead \
            only once a quorum, or the store, has agreed."
            .to_owned(),
        Property::Recovers => "The faults were over, but the cluster did not heal itself in time. If a node stayed down, \
            look in its log for something that a crash left behind, such as a lock file or a half-written record."
            .to_owned(),
        // The summary and the logs say all that is known of these.
        Property::ConvergesWithin | Property::NoUnplannedExits | Property::Own(_) => return None,
    })
    .filter(|_| finding.promised || matches!(finding.property, Property::OneLeaderAtATime | Property::NoOverlappingWork))
}

/// During how many of these overlaps of `claims` no work overlapped. It is 0 unless the work was judged in full.
fn episodes_without_overlap(claims: &[Violation], findings: &Findings) -> usize {
    let end = |violation: &Violation| violation.time.saturating_add(violation.duration.unwrap_or(0));
    let work = findings.properties.iter().find(|finding| finding.property == Property::NoOverlappingWork);
    let work = work.filter(|work| {
        work.outcome.verdict() != Verdict::Inconclusive && !findings.promises.has(Terms::UnlessPaused)
    });
    let Some(overlaps) = work.map(|work| work.outcome.violations()) else { return 0 };
    let is_apart =
        |claim: &&Violation| overlaps.iter().all(|work| end(claim) < work.time || end(work) < claim.time);
    claims.iter().filter(is_apart).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::check::tests::work::{failover, job};

    #[test]
    fn one_episode_in_which_work_overlapped_does_not_hide_that_none_did_in_another() {
        let mut findings =
            failover(7000, |script| job(script, (6000, 6500), "n1", "x")).findings(&["one-leader-at-a-time"]);
        let overlapping = findings.properties[0].outcome.violations()[0].clone();
        let apart = Violation { time: 0, duration: Some(1), ..overlapping.clone() };
        findings.properties[0].outcome = crate::check::Outcome::Violated(vec![apart, overlapping]);
        let advice = advice(&findings.properties[0], &findings).unwrap();
        assert!(
            advice.starts_with("In 1 of the 2 episodes no work overlapped") && advice.contains("a deadline"),
            "{advice}"
        );
    }

    #[test]
    fn the_advice_says_whether_work_overlapped_while_two_nodes_claimed() {
        let [apart, overlapping] = [(100, 200), (6000, 6500)].map(|during| {
            let findings =
                failover(7000, |script| job(script, during, "n1", "x")).findings(&["one-leader-at-a-time"]);
            advice(&findings.properties[0], &findings).unwrap()
        });
        assert!(apart.contains("but no work overlapped"), "{apart}");
        assert!(
            !overlapping.contains("no work overlapped") && overlapping.contains("a deadline"),
            "{overlapping}"
        );
    }
}
