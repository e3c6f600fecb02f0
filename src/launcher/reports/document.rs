//! Tells the files that dethrone wrote from anyone else's, so that only its own are replaced or removed.
//!
//! A file is recognised by its content, since results are copied between machines and outlive a release. So each pattern
//! here must keep matching what every earlier release wrote.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::model::text;
use crate::source::ConfigError;

/// A kind of file that dethrone writes where somebody else's may be.
#[derive(Clone, Copy, Debug)]
pub enum Document {
    /// Any page, also that of a hunt.
    Page,
    HuntPage,
    JUnit,
    /// The Markdown summary of one run or one hunt.
    Summary,
    /// The Markdown index of several.
    Overview,
    /// A run's `result.json`.
    Result,
    /// The list of the hunts in an index.
    Hunts,
    Schema,
    ManualPage,
    /// A history that was exported for Jepsen's tools.
    Export,
}

/// Jepsen's own `history.edn` has the same first keys, but no `:node` on each of a client's lines.
static EXPORTED_LINE: LazyLock<Regex> = LazyLock::new(|| {
    let nemesis = r#":type :info, :process :nemesis, :f :[a-z-]+, :value ".*""#;
    let client = r#":type :[a-z]+, :process [0-9]+, :f :[a-z]+, :value .*, :node ".*""#;
    Regex::new(&format!(r"^\{{:index [0-9]+, :time [0-9]+, ({nemesis}|{client})\}}$")).expect("it is valid")
});

const MANUAL_TITLE: &str = r#"(?m)^\.TH dethrone\S* 1 " " "dethrone [0-9]"#;

impl Document {
    fn matches(self, text: &str) -> bool {
        let json = || serde_json::from_str::<Value>(text).unwrap_or_default();
        let has_keys = |json: Value, keys: [&str; 4]| keys.iter().all(|key| json.get(key).is_some());
        match self {
            Self::Page => {
                text.starts_with("<!doctype html>") && text.contains("<footer>Written by dethrone ")
            }
            Self::HuntPage => Self::Page.matches(text) && text.contains(" id=\"hunt\">"),
            Self::JUnit => {
                text.starts_with("<?xml ") && text.contains("\n<testsuites name=\"dethrone\" tests=")
            }
            Self::Summary => {
                text.starts_with("## ")
                    && text.contains("\n\nOf: ")
                    && text.contains("```sh\ndethrone")
                    && text.trim_end().ends_with("```")
            }
            Self::Overview => {
                text.starts_with("## dethrone: ") && text.contains("\n| Result | Run | Why | Directory |\n")
            }
            Self::Result => has_keys(json(), ["format", "history", "verdict", "properties"]),
            Self::Hunts => json()[0]["sought"]["fingerprint"].is_string(),
            Self::Schema => json()["title"] == "dethrone workload",
            Self::ManualPage => Regex::new(MANUAL_TITLE).expect("it is valid").is_match(text),
            Self::Export => !text.is_empty() && text.lines().all(|line| EXPORTED_LINE.is_match(line)),
        }
    }

    /// Whether dethrone wrote such a document at `path`.
    pub fn is_at(self, path: &Path) -> bool {
        path.is_file() && fs::read_to_string(path).is_ok_and(|text| self.matches(&text))
    }

    /// Fails if writing this kind of document to `path` would overwrite somebody else's data. `advice` says what the
    /// user can do instead of moving the file.
    pub fn check_overwrite(self, path: &Path, advice: &str) -> Result<(), ConfigError> {
        // A link leads to a place that the user did not name. `/dev/stdout` is a link too, but it was named.
        let is_link = path.is_symlink() && !path.starts_with("/dev");
        let is_blank = |found: &fs::Metadata| {
            let kind = found.file_type();
            kind.is_file() && found.len() == 0 || kind.is_char_device() || kind.is_fifo()
        };
        let cause = match fs::metadata(path) {
            Err(error) if is_link && error.kind() == ErrorKind::NotFound => "is a link that leads nowhere",
            // Either nothing is there, or the write will fail too and say why.
            Err(_) => return Ok(()),
            Ok(found) if is_blank(&found) && !is_link || self.is_at(path) => return Ok(()),
            Ok(found) if found.is_dir() => "is a directory",
            Ok(_) if is_link => "is a link to a file that dethrone did not write",
            Ok(_) => "is not a file that dethrone wrote",
        };
        let message = format!("{} {cause}, and is left as it is; move it away, or {advice}", path.display());
        Err(ConfigError(text::printable(&message)))
    }
}
