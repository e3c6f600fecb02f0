//! Why a process ended though no fault was aimed at it.

use serde::{Deserialize, Serialize};

use super::{Property, symptom};

/// The cause of an exit, as the node's agent saw it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ExitCause {
    /// The process chose to exit with this code.
    Code(i32),
    /// The process died of a signal that indicates a bug, such as SIGSEGV.
    Signal,
    /// The process died of any other signal, which the agent did not send.
    Killed,
    /// The process ended just after printing a panic, a failed assertion or an uncaught exception.
    Panic,
    /// The kernel killed the process for lack of memory.
    OutOfMemory,
    /// The process hit one of the harness's limits, or the harness could not start it.
    Harness,
}

/// In a sentence about an exit, the line that reports a panic follows these words.
pub const AFTER_PRINTING: &str = "after printing";

/// A long panic is cut, at a place that depends on the numbers in it. So only this many of its words and signs count.
const MAX_PANIC_PIECES: usize = 60;

/// A regular expression that tells the crash which a violation's sentence reports from the other crashes of a program. It has
/// the process, its exit status, the place of its panic, and the message, in which a word with a digit matches any other such word.
pub fn crash_pattern(property: Property, sentence: &str) -> Option<String> {
    let exit = &sentence[sentence.find("process `")?..];
    let Some((status, panic)) = exit.split_once(AFTER_PRINTING) else {
        return (property == Property::NoUnplannedExits).then(|| regex::escape(exit) + "$");
    };
    let symptom = match property {
        // An exit explains an outage only if the node itself stayed down.
        Property::Recovers => symptom::pattern(sentence).filter(|it| *it == symptom::node_is_down())? + ".*",
        _ => String::new(),
    };
    let is_sign = |it: char| !it.is_alphanumeric() && it != '_';
    let mut pieces = panic.split_inclusive(is_sign).map(|piece| {
        let word = piece.trim_end_matches(is_sign);
        match word.contains(|it: char| it.is_ascii_digit()) {
            true => format!(r"\w*\d\w*{}", regex::escape(&piece[word.len()..])),
            false => regex::escape(piece),
        }
    });
    let panic = String::from_iter(pieces.by_ref().take(MAX_PANIC_PIECES));
    let end = if pieces.next().is_none() { "$" } else { "" };
    Some(format!("{symptom}{}{AFTER_PRINTING}{panic}{end}", regex::escape(status)))
}

#[cfg(test)]
mod tests {
    use regex::Regex;

    use super::*;

    #[test]
    fn a_crashs_pattern_matches_it_with_other_numbers_and_matches_no_other_crash() {
        let panic = |line: &str| format!("exited with code 1 after printing `{line}`");
        let mut exits = Vec::from(
            [
                "AssertionError",
                "AssertionError: two leaders",
                "KeyError: 'term'",
                "KeyError: 'last_term'",
                "KeyError: 'N'",
                "at [N] of 0xN (é)",
            ]
            .map(panic),
        );
        exits.extend(
            ["was ended by signal: 11 (SIGSEGV)", "exited with code 3", "exited with code 30"]
                .map(Into::into),
        );
        let sentence =
            |exit: &str, number| format!("on nN at N s, process `main` {exit}").replace('N', number);
        for exit in &exits {
            let pattern = crash_pattern(Property::NoUnplannedExits, &sentence(exit, "7")).unwrap();
            let pattern = Regex::new(&pattern).unwrap();
            assert_eq!(
                Vec::from_iter(exits.iter().filter(|it| pattern.is_match(&sentence(it, "123")))),
                [exit]
            );
        }
    }

    #[test]
    fn a_panic_accounts_for_an_outage_only_of_its_own_node() {
        let outage = |symptom| {
            format!(
                "yet {symptom}; the last exit: process `main` exited with code 2 after printing `panic: x`"
            )
        };
        let [silent, looping, leaderless] =
            ["n1 answered no probe", "n2 was still in a crash loop", "no node claimed to lead"].map(outage);
        let pattern = Regex::new(&crash_pattern(Property::Recovers, &silent).unwrap()).unwrap();
        assert!(pattern.is_match(&silent) && pattern.is_match(&looping) && !pattern.is_match(&leaderless));
        assert_eq!(crash_pattern(Property::Recovers, &leaderless), None);
    }
}
