//! The file of `--corpus`, from which a later hunt continues: the corpus, the moments and the tries of each cell.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::candidate::CandidatePlan;
use super::corpus::{Corpus, Entry, MAX_FEATURES, MAX_PLANS};
use super::matrix::Matrix;
use super::scenario::Move;
use super::script::Script;
use super::signals::Feature;
use crate::model::text;
use crate::plan::Step;
use crate::source::ConfigError;

const FORMAT: u32 = 1;

/// A full corpus takes about a quarter of this.
const MAX_MIB: u64 = 32;

pub struct CorpusFile {
    path: PathBuf,
    /// The workload's name with its variant. Its text and its programs may change from one hunt to the next.
    workload: String,
}

/// The fields of [`Saved`] that every format has.
#[derive(Deserialize)]
struct Header {
    #[serde(rename = "dethrone-corpus")]
    format: u32,
    workload: String,
}

#[derive(Serialize, Deserialize)]
struct Saved<M> {
    #[serde(rename = "dethrone-corpus")]
    format: u32,
    workload: String,
    plans: Vec<SavedPlan>,
    visits: Vec<(Feature, u32)>,
    matrix: M,
}

#[derive(Serialize, Deserialize)]
struct SavedPlan {
    nodes: usize,
    /// A scenario has moves, and any other plan has steps.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    moves: Vec<Move>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    steps: Vec<toml::Table>,
    features: Vec<Feature>,
}

impl CorpusFile {
    /// Reads the file, or makes it if there is none. A file that is refused is left as it is.
    pub fn open(path: &Path, workload: String) -> Result<(Self, Corpus, Matrix), ConfigError> {
        let file = Self { path: path.to_owned(), workload };
        let refuse =
            |why: String| ConfigError(text::printable(&format!("--corpus: {}: {why}", path.display())));
        let (corpus, matrix) = match fs::metadata(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Default::default(),
            Ok(found) if !found.is_file() => {
                return Err(refuse("it is no file; name one, such as corpus.json".to_owned()));
            }
            _ => file.read().map_err(|why| {
                refuse(format!("{why}; name another file, or remove this one to begin anew"))
            })?,
        };
        // An hour's work must not be lost to a file that turns out not to be writable.
        file.save(&corpus, &matrix).map_err(|error| ConfigError(format!("--corpus: {error:#}")))?;
        Ok((file, corpus, matrix))
    }

    fn read(&self) -> Result<(Corpus, Matrix), String> {
        let bytes = fs::File::open(&self.path).and_then(|file| text::read_bounded(file, MAX_MIB));
        let bytes = bytes.map_err(|error| format!("it cannot be read ({error})"))?;
        Self::parse(&bytes, &self.workload)
    }

    /// Parses a corpus, which must be of the workload that is `wanted`.
    pub(super) fn parse(bytes: &[u8], wanted: &str) -> Result<(Corpus, Matrix), String> {
        let unreadable = |error: serde_json::Error| {
            format!("it is not a corpus as a hunt wrote it ({})", text::excerpt(&error.to_string(), 200))
        };
        let Header { format, workload } = serde_json::from_slice(bytes).map_err(unreadable)?;
        if format > FORMAT {
            return Err(format!(
                "it has format {format}, and this dethrone reads {FORMAT}; upgrade dethrone"
            ));
        }
        if workload != wanted {
            return Err(format!(
                "it is the corpus of {}, and this hunt is of {wanted}",
                text::excerpt(&workload, 100)
            ));
        }
        let saved: Saved<Matrix> = serde_json::from_slice(bytes).map_err(unreadable)?;
        let entry = |SavedPlan { nodes, moves, steps, features }| {
            let steps = match moves.is_empty() {
                true => steps.into_iter().map(|step| Step::read(step).ok()).collect::<Option<_>>()?,
                false => Script::of(&moves)?.steps,
            };
            Some(Entry { plan: CandidatePlan { nodes, moves, steps, ..CandidatePlan::default() }, features })
        };
        let entries = saved.plans.into_iter().take(MAX_PLANS).map(entry).collect::<Option<_>>();
        let entries = entries.ok_or("one of its plans is not as a hunt wrote it")?;
        Ok((
            Corpus { entries, visits: saved.visits.into_iter().take(MAX_FEATURES * 2).collect() },
            saved.matrix,
        ))
    }

    pub(super) fn encode(corpus: &Corpus, matrix: &Matrix, workload: &str) -> Result<Vec<u8>> {
        let plan = |Entry { plan, features }: &Entry| {
            let steps = plan
                .steps
                .iter()
                .filter(|_| plan.moves.is_empty())
                .map(|step| step.keys().into_iter().collect());
            SavedPlan {
                nodes: plan.nodes,
                moves: plan.moves.clone(),
                steps: steps.collect(),
                features: features.clone(),
            }
        };
        let mut saved = Saved {
            format: FORMAT,
            workload: workload.to_owned(),
            plans: corpus.entries.iter().map(plan).collect(),
            visits: corpus.visits.iter().map(|(feature, visits)| (*feature, *visits)).collect(),
            matrix,
        };
        let mut bytes = serde_json::to_vec(&saved)?;
        while bytes.len() as u64 > MAX_MIB << 20 && !saved.plans.is_empty() {
            saved.plans.truncate(saved.plans.len() / 2);
            bytes = serde_json::to_vec(&saved)?;
        }
        Ok(bytes)
    }

    /// Replaces the file in one step, so that a hunt which is killed leaves a whole one.
    pub fn save(&self, corpus: &Corpus, matrix: &Matrix) -> Result<()> {
        let bytes = Self::encode(corpus, matrix, &self.workload)?;
        let target = fs::canonicalize(&self.path).unwrap_or(self.path.clone());
        let temporary = target.with_added_extension(format!("{}.tmp", std::process::id()));
        let dir = fs::create_dir_all(target.parent().unwrap_or(&target));
        let written = dir
            .and_then(|()| fs::write(&temporary, bytes))
            .and_then(|()| {
                fs::metadata(&target).map_or(Ok(()), |old| fs::set_permissions(&temporary, old.permissions()))
            })
            .and_then(|()| fs::rename(&temporary, &target));
        written.inspect_err(|_| _ = fs::remove_file(&temporary)).with_context(|| {
            text::printable(&format!(
                "cannot write {} (check its directory and the free space)",
                self.path.display()
            ))
        })
    }
}
