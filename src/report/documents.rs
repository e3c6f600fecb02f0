//! Fills the templates in `assets/`. Every value is escaped for the template's format.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine};
use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, UndefinedBehavior, Value, context};
use regex::Regex;
use serde::Serialize;
use serde_json::json;
use sha2::{Digest as _, Sha256};

use super::chart::Chart;
use super::{Digest, sources};
use crate::check::Findings;
use crate::history::History;
use crate::model::duration::{format_length, format_moment};
use crate::model::text::{excerpt, printable, printable_lines};

const STYLE: &str = include_str!("assets/page.css");
const SCRIPT: &str = concat!(
    include_str!("assets/data.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/moment.js"),
    include_str!("assets/controls.js")
);

const MAX_ROWS: usize = 300;

static TEMPLATES: LazyLock<Environment<'static>> = LazyLock::new(|| {
    let mut environment = Environment::new();
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    let syntax =
        SyntaxConfig::builder().keep_trailing_newline(true).trim_blocks(true).lstrip_blocks(true).build();
    environment.set_syntax(syntax.expect("the default delimiters are valid"));
    environment.set_formatter(|out, state, value| {
        let text = value.to_string();
        Ok(out.write_str(&match state.name().ends_with(".md") {
            _ if value.is_safe() => text,
            true => as_markdown(&text),
            false => as_markup(&text),
        })?)
    });
    environment.add_filter("fenced", |code: &str| Value::from_safe_string(fence("sh", &[code])));
    environment.add_filter("fenced_log", |lines: Vec<String>| Value::from_safe_string(fence("text", &lines)));
    environment.add_filter("with_code", |text: &str| Value::from_safe_string(with_code(text)));
    environment.add_filter("sentence_case", |mut text: String| {
        text.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
        text
    });
    for (name, source) in [
        ("frame.html", include_str!("assets/frame.html")),
        ("page.html", include_str!("assets/page.html")),
        ("parts.html", include_str!("assets/parts.html")),
        ("hunt.html", include_str!("assets/hunt.html")),
        ("index.html", include_str!("assets/index.html")),
        ("measurement.html", include_str!("assets/measurement.html")),
        ("junit.xml", include_str!("assets/junit.xml")),
        ("summary.md", include_str!("assets/summary.md")),
        ("overview.md", include_str!("assets/overview.md")),
    ] {
        environment.add_template(name, source).expect("the templates are valid");
    }
    environment.add_global("style", Value::from_safe_string(STYLE.to_owned()));
    environment.add_global("version", env!("CARGO_PKG_VERSION"));
    environment
});

/// Escapes text for HTML or XML, in an element or in quotes.
fn as_markup(text: &str) -> String {
    let escaped = [("&", "&amp;"), ("<", "&lt;"), (">", "&gt;"), ("\"", "&quot;"), ("'", "&#39;")];
    escaped.into_iter().fold(printable_lines(text), |text, (sign, entity)| text.replace(sign, entity))
}

/// Escapes text for HTML, and sets what it has between backticks as code.
fn with_code(text: &str) -> String {
    static QUOTED: LazyLock<Regex> = LazyLock::new(|| Regex::new("`([^`]+)`").expect("it is valid"));
    QUOTED.replace_all(&as_markup(text), "<code>$1</code>").into_owned()
}

/// Escapes text for one line of Markdown. Addresses are broken up, or they would become links.
fn as_markdown(text: &str) -> String {
    let mut safe = String::new();
    for c in printable(text).chars() {
        safe.extend("\\`*_[]<>&|~#!$".contains(c).then_some('\\'));
        safe.push(c);
    }
    safe.replace("://", ":\u{200b}//").replace("www.", "www\u{200b}.").replace('@', "@\u{200b}")
}

/// A block of code, in a fence that nothing inside it can close.
fn fence(language: &str, lines: &[impl AsRef<str>]) -> String {
    let code = Vec::from_iter(lines.iter().map(|line| printable(line.as_ref()))).join("\n");
    let longest = code.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}{language}\n{code}\n{fence}")
}

pub fn render(name: &str, values: Value) -> String {
    let filled = TEMPLATES.get_template(name).and_then(|template| template.render(values));
    filled.expect("the templates fit their values")
}

/// A row of the index of several runs.
#[derive(Serialize)]
pub struct IndexRow {
    pub digest: Digest,
    dir: String,
    /// The run's page, as a relative URL.
    link: String,
}

impl IndexRow {
    /// `base` is the directory of the index. Both paths are canonical.
    pub fn new(digest: Digest, page: &Path, base: &Path) -> Self {
        let dir = relative(page.parent().unwrap_or(page), base).to_string_lossy().into_owned();
        Self { digest, dir, link: link(page, base) }
    }
}

/// The relative URL of `path` for a page in the directory `base`. Both are canonical.
pub fn link(path: &Path, base: &Path) -> String {
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"/.-_".contains(&byte);
    let encode = |&byte: &u8| if is_plain(byte) { char::from(byte).into() } else { format!("%{byte:02X}") };
    relative(path, base).as_os_str().as_encoded_bytes().iter().map(encode).collect()
}

fn relative(path: &Path, base: &Path) -> PathBuf {
    let shared = path.iter().zip(base).take_while(|(a, b)| a == b).count();
    base.iter().skip(shared).map(|_| "..".as_ref()).chain(path.iter().skip(shared)).collect()
}

pub fn index(runs: &[IndexRow]) -> String {
    render("index.html", context! { runs => Serde(runs) })
}

/// The index, in Markdown.
pub fn overview(runs: &[IndexRow]) -> String {
    render("overview.md", context! { runs => Serde(runs) })
}

pub fn junit(digests: &[&Digest]) -> String {
    // Of cases with one class and name, some readers show only the first.
    let classes = digests.iter().enumerate().map(|(at, digest)| {
        match digests[..at].iter().filter(|earlier| earlier.class == digest.class).count() {
            0 => digest.class.clone(),
            earlier => format!("{}.{}", digest.class, earlier + 1),
        }
    });
    render("junit.xml", context! { digests => Serde(digests), classes => Serde(Vec::from_iter(classes)) })
}

pub fn markdown(digest: &Digest) -> String {
    render("summary.md", context! { digest => Serde(digest) })
}

/// `report.html`: a single file that loads no other.
pub fn page(history: &History, findings: &Findings, digest: &Digest) -> String {
    let faults = history.nemesis.faults().take(MAX_ROWS).map(|fault| {
        let what = excerpt(&history.describe(fault).summary, 200);
        let (time, seen) = (fault.began, fault.completion.note.as_deref().map(|note| excerpt(note, 200)));
        json!({"time": time / 1000, "at": format_moment(time), "what": what, "landed": fault.landed(), "seen": seen})
    });
    let failovers = findings.measures.elections.iter().filter(|election| election.is_failover);
    let failovers = failovers.take(MAX_ROWS).map(|election| {
        json!({
            "time": election.time / 1000,
            "at": format_moment(election.time),
            "node": excerpt(&history.symbols[election.node], 60),
            "group": election.group.map(|group| excerpt(&history.symbols[group], 60)),
            "epoch": election.epoch.as_ref().map(|epoch| excerpt(&epoch.to_string(), 60)),
            "took": election.took.map(format_length),
        })
    });
    let files = ["workload.toml", "plan.toml"].map(|name| Some((name, sources::saved_file(history, name)?)));
    let chart = serde_json::to_string(&Chart::new(history, findings, digest)).expect("it is plain data");
    let values = context! {
        digest => Serde(digest),
        run => Serde(&history.setup.run),
        faults => Serde(Vec::from_iter(faults)),
        fault_count => findings.measures.faults_landed + findings.measures.faults_not_landed,
        failovers => Serde(Vec::from_iter(failovers)),
        files => Serde(Vec::from_iter(files.into_iter().flatten())),
        // Without a `<`, nothing can end the script element early.
        data => Value::from_safe_string(chart.replace('<', "\\u003c")),
        script => Value::from_safe_string(SCRIPT.to_owned()),
        script_hash => BASE64_STANDARD.encode(Sha256::digest(SCRIPT)),
    };
    render("page.html", values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_every_kind_of_document() {
        let text = "<b>\u{1b}[31m\"\u{ffff}\n|`x` [a](http://b) @c";
        assert_eq!(as_markup(text), "&lt;b&gt;\\u{1b}[31m&quot;\\u{ffff}\n|`x` [a](http://b) @c");
        assert_eq!(
            as_markdown(text).replace('\u{200b}', "·"),
            r#"\<b\>\\u{1b}\[31m"\\u{ffff}\\n\|\`x\` \[a\](http:·//b) @·c"#
        );
        assert_eq!(with_code("`<a>` and `$1"), "<code>&lt;a&gt;</code> and `$1");
        assert_eq!(fence("sh", &["a ```` b\n"]), "`````sh\na ```` b\\n\n`````");
    }
}
