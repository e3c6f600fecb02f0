//! The TOML files that people write: finding one, parsing it, and pointing at its mistakes.

mod builtins;
mod look_alike;
mod spanned;
mod splice;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::model::text;

pub use builtins::Builtins;
pub use spanned::Spanned;
pub use splice::spliced;

const LARGEST_BYTES: u64 = 1 << 20;

/// A mistake in a file or an argument, worded for the person who made it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// The text of a workload or a plan.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The built-in name, or the file's name without its extension.
    pub name: String,
    /// What messages call the file.
    pub label: String,
    /// The file's directory. A built-in file has none.
    pub dir: Option<PathBuf>,
    /// Where nodes see that directory. Only a controller knows.
    pub dir_in_nodes: Option<PathBuf>,
    pub text: String,
    /// What a run saves in place of the text, if that may hold secrets.
    #[serde(skip)]
    pub saved_text: Option<String>,
    /// What a built-in file has beside it in place of a directory, by name.
    pub helpers: BTreeMap<String, String>,
}

impl Source {
    /// A text that is in no file.
    pub fn made(name: &str, text: String) -> Self {
        let (name, label) = (name.to_owned(), name.to_owned());
        Self { name, label, dir: None, dir_in_nodes: None, text, saved_text: None, helpers: BTreeMap::new() }
    }

    fn read(path: &Path, kind: &str) -> std::io::Result<Self> {
        let mut bytes = Vec::new();
        text::decoded(File::open(path)?).take(LARGEST_BYTES + 1).read_to_end(&mut bytes)?;
        if bytes.len() as u64 > LARGEST_BYTES {
            return Err(std::io::Error::other("it is larger than the limit of 1 MiB"));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
            let line = valid.split(|byte| *byte == b'\n').count();
            std::io::Error::other(format!("line {line} is not UTF-8, so save the file as UTF-8"))
        })?;
        let dir = std::path::absolute(path)?.parent().map(Path::canonicalize).transpose()?;
        // `queue/workload.toml` is better called `queue`.
        let named =
            path.file_stem().filter(|stem| *stem != kind).or(dir.as_deref().and_then(Path::file_name));
        Ok(Self {
            name: named.map_or_else(|| kind.to_owned(), |name| name.to_string_lossy().into_owned()),
            label: path.display().to_string(),
            dir,
            dir_in_nodes: None,
            text: text.replace("\r\n", "\n"),
            saved_text: None,
            helpers: BTreeMap::new(),
        })
    }

    /// Parses the text, refusing unknown keys with the nearest known one.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text).map_err(|error| self.explain(error.span().unwrap_or_default(), &error))
    }

    /// Words an error of the TOML deserializer for a person, and points at `span`.
    pub fn explain(&self, span: Range<usize>, error: &toml::de::Error) -> ConfigError {
        let message = error.message();
        // Serde words these as: unknown field `x`, expected one of `a`, `b`.
        let mut quoted = message.split('`').skip(1).step_by(2);
        match quoted.next() {
            Some(word) if message.starts_with("unknown ") => {
                let what = if message.starts_with("unknown field") { "key" } else { "value" };
                self.error_at(span, &format!("unknown {what} `{word}`; {}", text::suggest(word, quoted)))
            }
            Some(key) if message.starts_with("missing field") => {
                self.error_at(span, &format!("the key `{key}` is missing; add it to this table"))
            }
            _ if message.ends_with("expected a string") => {
                self.error_at(span, &format!("{message}; write it in quotes, and a duration with its unit"))
            }
            _ if message.ends_with("expected i64") => {
                self.error_at(span, "write a whole number, with no quotes")
            }
            _ if message.ends_with("expected f64") => {
                self.error_at(span, "write a number such as 0.5, with no quotes")
            }
            _ if message.ends_with("expected a sequence") => {
                self.error_at(span, &format!("{message}; write a list, as in [\"one\", \"two\"]"))
            }
            _ => self.error_at(span, message),
        }
    }

    /// A mistake at some bytes of the text.
    pub fn error_at(&self, span: Range<usize>, message: &str) -> ConfigError {
        // A whole table is too much to quote: its first line says where it is.
        let line_end = self.text[span.start..].find('\n').map_or(self.text.len(), |end| span.start + end);
        let snippet = Snippet::source(&self.text)
            .path(text::printable(&self.label))
            .annotation(AnnotationKind::Primary.span(span.start..span.end.min(line_end)));
        // The parser may stop just before a character that it does not know, or some way past it.
        let line_start = self.text[..span.start].rfind('\n').map_or(0, |end| end + 1);
        let near = &self.text[line_start..self.text.ceil_char_boundary(span.end + 1).min(line_end)];
        let note =
            look_alike::among(near).map(|words| format!(" (this line has {words})")).unwrap_or_default();
        let title = Level::ERROR.no_name().primary_title(text::printable(message) + &note);
        // The renderer replaces only some control characters.
        ConfigError(text::printable_lines(&Renderer::plain().render(&[title.element(snippet)])))
    }

    /// Where a key of the table at `table` is written, or else the table itself.
    pub fn key_from(&self, table: Range<usize>, key: &str) -> Range<usize> {
        let mut places = self.text[table.start..]
            .match_indices(key)
            .map(|(at, _)| table.start + at..table.start + at + key.len());
        let is_key = |place: &Range<usize>| {
            self.text[..place.start].ends_with([' ', '\t', '\n', '{', ','])
                && self.text[place.end..].trim_start().starts_with('=')
        };
        places.find(is_key).unwrap_or(table.clone())
    }

    /// Reads one value of the file, and points at it if `read` refuses it.
    pub fn take<T, U>(
        &self,
        value: &Spanned<T>,
        read: impl FnOnce(&T) -> Result<U, String>,
    ) -> Result<U, ConfigError> {
        read(value.get_ref()).map_err(|message| self.error_at(value.span(), &message))
    }

    /// The same, for a value that may be left out.
    pub fn take_optional<T, U>(
        &self,
        value: &Option<Spanned<T>>,
        read: impl FnOnce(&T) -> Result<U, String>,
    ) -> Result<Option<U>, ConfigError> {
        value.as_ref().map(|value| self.take(value, read)).transpose()
    }
}
