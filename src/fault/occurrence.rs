//! The things that a system is seen to do, at which a hunt can aim a fault. They are told apart without knowing the system.

use std::collections::BTreeSet;
use std::hash::{Hash, Hasher};

use crc::{CRC_64_XZ, Crc, Digest};
use serde::{Deserialize, Serialize};

use super::call::Syscall;

/// A text is known by this many of its first words.
const MAX_WORDS: usize = 12;
const MAX_WORD_BYTES: usize = 40;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Occurrence {
    /// A message from one node to another. `port` is that of the server, if one end looks like one.
    Message { port: Option<u16>, is_datagram: bool, shape: Shape },
    /// A call on a socket, or on a file whose name is given as a glob.
    Call { call: Syscall, file: Option<String> },
    /// A line of a program's output, by its [`words`].
    Log(Vec<String>),
}

/// What the messages of one class have in common.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Shape {
    /// They are text with these [`words`].
    Words(Vec<String>),
    /// They are binary, and one byte seems to be their type.
    Byte { offset: usize, value: u8 },
    /// Only their size tells them apart, as under TLS.
    Sizes([usize; 2]),
}

/// An occurrence at a candidate, or at a support node. For a message, that is its sender.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Sighting {
    pub what: Occurrence,
    pub is_at_support: bool,
}

/// What the nodes did during one round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Activity {
    /// The round's index in its plan.
    pub round: usize,
    /// For each step that was played, whether it found its nodes, its moment or its event.
    pub hits: Vec<bool>,
    /// What was seen, and how often: just before the round, after each step that was played, and after the last heal.
    pub spans: Vec<Vec<(Sighting, u32)>>,
    /// A hash of each three occurrences that followed each other on one node, or between two.
    pub sequences: BTreeSet<u64>,
}

/// A hash that a corpus can keep. The standard library's may change with the compiler.
pub fn stable_hash(value: &impl Hash) -> u64 {
    static CRC: Crc<u64> = Crc::<u64>::new(&CRC_64_XZ);
    struct Checksum(Digest<'static, u64>);
    impl Hasher for Checksum {
        fn write(&mut self, bytes: &[u8]) {
            self.0.update(bytes);
        }

        fn finish(&self) -> u64 {
            self.0.clone().finalize()
        }
    }
    let mut checksum = Checksum(CRC.digest());
    value.hash(&mut checksum);
    checksum.finish()
}

/// The first distinct words of a text. Whatever has a digit in it is left out, since it differs from one time to the next.
pub fn words(text: &[u8]) -> Vec<String> {
    let mut words = Vec::new();
    for word in text.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_') {
        let is_word = (1..=MAX_WORD_BYTES).contains(&word.len()) && !word.iter().any(u8::is_ascii_digit);
        if is_word && words.len() < MAX_WORDS && !words.contains(&word) {
            words.push(word);
        }
    }
    words.into_iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect()
}

/// A glob for the files that are named like this one: each part with a digit in it may be anything.
pub fn file_glob(name: &str) -> String {
    let parts = name.split_inclusive(['.', '-', '_']).map(|part| {
        let stem = part.trim_end_matches(['.', '-', '_']);
        let is_fixed = stem.bytes().all(|byte| byte.is_ascii_alphabetic());
        if is_fixed { part.to_owned() } else { format!("*{}", &part[stem.len()..]) }
    });
    parts.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texts_and_names_that_differ_only_in_their_numbers_are_alike() {
        assert_eq!(
            words(br#"{"type":"vote_reply","term":12,"from":"n3","ok":true,"term":1}"#).join(" "),
            "type vote_reply term from ok true"
        );
        assert_eq!(
            ["0000000a-01.wal", "state.tmp", "log12", "a[b].c"].map(file_glob),
            ["*-*.wal", "state.tmp", "*", "*.c"]
        );
    }
}
