//! The text of a workload or a plan, and errors that quote its lines.

use std::collections::BTreeMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::look_alike;
use super::spanned::Spanned;
use crate::model::text;

const MAX_MIB: u64 = 1;

/// An error in a file or an argument, worded for the user.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub String);

/// The text of a workload or a plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Source {
    /// The built-in name, or the file's name without its extension.
    pub name: String,
    /// What messages call the file.
    pub label: String,
    /// The file's directory. A built-in file has none.
    pub dir: Option<PathBuf>,
    /// The path at which nodes see `dir`. Only a controller sets it.
    pub dir_in_nodes: Option<PathBuf>,
    pub text: String,
    /// What a run saves in place of the text, if that may hold secrets.
    #[serde(skip)]
    pub saved_text: Option<String>,
    /// The files that accompany a built-in file, by name.
    pub helpers: BTreeMap<String, String>,
    /// What Compose has made of the files that a workload names.
    pub compose: Option<serde_json::Value>,
    pub private_values: Vec<PrivateValue>,
}

/// A value from outside the file, such as a variable of `.env`, that may have to stay out of the results.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrivateValue {
    /// The variable's or the secret's name, under which `[secrets]` can overrule `is_secret`.
    pub name: String,
    pub value: String,
    pub is_secret: bool,
}

impl Source {
    /// A source whose text does not come from a file.
    pub fn from_text(name: &str, text: String) -> Self {
        let (name, label) = (name.to_owned(), name.to_owned());
        Self { name, label, text, ..Self::default() }
    }

    pub fn read(path: &Path, kind: &str) -> std::io::Result<Self> {
        let text = text::read_text(File::open(path)?, MAX_MIB)?;
        let dir = std::path::absolute(path)?.parent().map(Path::canonicalize).transpose()?;
        // `queue/workload.toml` is better called `queue`.
        let named =
            path.file_stem().filter(|stem| *stem != kind).or(dir.as_deref().and_then(Path::file_name));
        let name = named.map_or(kind.into(), |name| name.to_string_lossy());
        let source = Self::from_text(&name, text.replace("\r\n", "\n"));
        Ok(Self { label: path.display().to_string(), dir, ..source })
    }

    /// Parses the text, refusing unknown keys with the nearest known one.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, ConfigError> {
        toml::from_str(&self.text).map_err(|error| self.explain(error.span().unwrap_or_default(), &error))
    }

    /// Rewords an error of the TOML deserializer for the user, and points at `span`. The error has only a message and
    /// no kind, so this matches serde's wording. Each branch has a test, which fails if that wording changes.
    pub fn explain(&self, span: Range<usize>, error: &toml::de::Error) -> ConfigError {
        let message = error.message();
        // Serde words these as: unknown field `x`, expected one of `a`, `b`.
        let mut quoted = message.split('`').skip(1).step_by(2);
        let message: &str = match quoted.next() {
            Some(word) if message.starts_with("unknown ") => {
                let what = if message.starts_with("unknown field") { "key" } else { "value" };
                &format!("unknown {what} `{word}`; {}", text::suggest(word, quoted))
            }
            Some(key) if message.starts_with("missing field") => {
                &format!("the key `{key}` is missing; add it to this table")
            }
            _ => match message.rsplit("expected ").next() {
                Some("a string") => &format!("{message}; write it in quotes, and a duration with its unit"),
                Some("i64") => "write a whole number, with no quotes",
                Some("f64") => "write a number such as 0.5, with no quotes",
                Some("a sequence") => &format!("{message}; write a list, as in [\"one\", \"two\"]"),
                _ => message,
            },
        };
        self.error_at(span, message)
    }

    /// An error that quotes the line at `span`.
    pub fn error_at(&self, span: Range<usize>, message: &str) -> ConfigError {
        // A whole table is too much to quote: its first line says where it is.
        let line_end = self.text[span.start..].find('\n').map_or(self.text.len(), |end| span.start + end);
        let snippet = Snippet::source(&self.text)
            .path(text::printable(&self.label))
            .annotation(AnnotationKind::Primary.span(span.start..span.end.min(line_end)));
        // The parser may stop just before a character that it does not know, or some way past it.
        let line_start = self.text[..span.start].rfind('\n').map_or(0, |end| end + 1);
        let near = &self.text[line_start..self.text.ceil_char_boundary(span.end + 1).min(line_end)];
        let note = look_alike::describe_last(near).map(|character| format!(" (this line has {character})"));
        let title =
            Level::ERROR.no_name().primary_title(text::printable(message) + &note.unwrap_or_default());
        // The renderer replaces only some control characters.
        ConfigError(text::printable_lines(&Renderer::plain().render(&[title.element(snippet)])))
    }

    /// Reads one value of the file, and points at it if `read` refuses it.
    pub fn take<T, U>(
        &self,
        value: &Spanned<T>,
        read: impl FnOnce(&T) -> Result<U, String>,
    ) -> Result<U, ConfigError> {
        read(value.get_ref()).map_err(|message| self.error_at(value.span(), &message))
    }

    /// Reads an optional value of the file, and points at it if `read` refuses it.
    pub fn take_optional<T, U>(
        &self,
        value: &Option<Spanned<T>>,
        read: impl FnOnce(&T) -> Result<U, String>,
    ) -> Result<Option<U>, ConfigError> {
        value.as_ref().map(|value| self.take(value, read)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "only its errors are used")]
    struct Example {
        name: String,
        count: Option<i64>,
        share: Option<f64>,
        list: Option<Vec<String>>,
        mode: Option<Mode>,
        flag: Option<bool>,
    }

    #[derive(Debug, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Mode {
        Fast,
        Slow,
    }

    #[test]
    fn each_kind_of_serde_error_gets_its_advice() {
        for (text, advice) in [
            ("cuont = 1", "unknown key `cuont`; did you mean `count`?"),
            ("mode = 'fsat'", "unknown value `fsat`; did you mean `fast`?"),
            ("mode = 'other'", "unknown value `other`; use one of: fast, slow"),
            ("count = 1", "the key `name` is missing; add it to this table"),
            ("name = 1", "write it in quotes, and a duration with its unit"),
            ("count = '1'", "write a whole number, with no quotes"),
            ("share = '1'", "write a number such as 0.5, with no quotes"),
            ("list = 'a'", r#"write a list, as in ["one", "two"]"#),
            ("flag = 1", "expected a boolean"),
        ] {
            let error = Source::from_text("w", text.to_owned()).parse::<Example>().unwrap_err().0;
            assert!(error.lines().next().unwrap().ends_with(advice) && error.contains("w:1:"), "{error}");
        }
    }
}
