//! Any bytes as one of the files that a hunt saves and reads again.

use std::path::Path;

use clap::ValueEnum;
use rand::SeedableRng;
use rand::rngs::ChaCha8Rng;

use super::corpus::Corpus;
use super::corpus_file::CorpusFile;
use super::{Hunt, known};
use crate::fault::FaultKind;
use crate::report::{self, Digest};
use crate::source::Source;

/// No finding accepts a violation about which it says nothing. Returns the text that the user would see.
pub fn known_findings(source: &Source) -> Vec<String> {
    let findings = match known::parse(source) {
        Ok(findings) => findings,
        Err(error) => return vec![error.0],
    };
    for finding in findings.iter().filter(|_| !source.text.contains("log")) {
        assert!(!finding.has_its_faults_in(&[]) || !finding.allows_summary("?"));
    }
    Vec::new()
}

/// A corpus that opens can be drawn from, and is saved whole.
pub fn corpus(bytes: &[u8]) {
    let Ok((corpus, mut matrix)) = CorpusFile::parse(bytes, "raft") else { return };
    corpus.choose(|_| true, &mut ChaCha8Rng::seed_from_u64(0));
    matrix.rows(FaultKind::value_variants());
    matrix.prune();
    let saved = CorpusFile::encode(&corpus, &matrix, "raft").expect("it can be saved");
    let (copy, _) = CorpusFile::parse(&saved, "raft").expect("the copy opens");
    let plans = |corpus: &Corpus| Vec::from_iter(corpus.entries.iter().map(|entry| entry.plan.lines()));
    assert_eq!((plans(&copy), &copy.visits), (plans(&corpus), &corpus.visits));
}

/// A `hunt.json` that opens keeps its verdict when it is saved again, and can be joined with another. Returns the text
/// that the user would see.
pub fn results(bytes: &[u8]) -> Vec<String> {
    let (text, dir) = (String::from_utf8_lossy(bytes), Path::new("unsaved"));
    let Ok(hunt) = Hunt::parse(&text, dir) else { return Vec::new() };
    let copy = Hunt::parse(&hunt.json().to_string(), dir).expect("the copy opens");
    assert_eq!(copy.verdict(), hunt.verdict());
    let shown = Hunt::join(vec![hunt, copy]).into_iter().flat_map(|hunt| {
        let digest = Digest::of_hunt(&hunt);
        [hunt.summary(), report::junit(&[&digest]), report::markdown(&digest)]
    });
    shown.collect()
}
