//! The words in which a violation of `recovers` says what was wrong. A hunt tells outages apart by them.

pub const ANSWERED_NO_PROBE: &str = "answered no probe";
pub const IN_A_CRASH_LOOP: &str = "in a crash loop";
pub const NO_LEADER: &str = "no node claimed to lead";
pub const TWO_LEADERS: &str = "both claimed to lead";
pub const NO_WRITE: &str = "no write succeeded";
pub const NO_WORK: &str = "no work was done";

/// A node that keeps exiting may or may not answer in between, so one regular expression matches both symptoms.
pub fn node_is_down() -> String {
    format!("({ANSWERED_NO_PROBE}|{IN_A_CRASH_LOOP})")
}

/// A regular expression for the symptom in a sentence about `recovers`.
pub fn pattern(sentence: &str) -> Option<String> {
    // What follows is the last exit, which may quote a node.
    let outage = sentence.split(';').next()?;
    if outage.contains(ANSWERED_NO_PROBE) || outage.contains(IN_A_CRASH_LOOP) {
        return Some(node_is_down());
    }
    [NO_LEADER, TWO_LEADERS, NO_WRITE, NO_WORK].into_iter().find(|it| outage.contains(it)).map(str::to_owned)
}
