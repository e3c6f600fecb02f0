//! What came back from a node, as expressions see it. Each transport has a constructor, and so its names.

use std::cmp::Reverse;

use serde_json::{Map, Value, json};

use super::Query;
use super::filters::with_pattern;
use crate::model::text;

/// JSON takes far more room parsed than written. A value is one unit of it, and a list or an object is more.
const MOST_JSON_UNITS: usize = 8_000_000;
const UNITS_OF_A_CONTAINER: usize = 16;

/// Whether some JSON can be parsed in bounded memory. Signs inside strings count too, which errs on the safe side.
pub fn is_parsable(json: &[u8]) -> bool {
    let units = |byte: &u8| match byte {
        b'{' | b'[' => UNITS_OF_A_CONTAINER,
        byte => usize::from(*byte == b','),
    };
    json.iter().map(units).sum::<usize>() <= MOST_JSON_UNITS
}

#[derive(Debug)]
pub struct Reply {
    /// An object.
    pub names: Value,
    /// For a person.
    pub raw: String,
}

impl Reply {
    /// Bytes that are not text leave `text` undefined, and text that is not JSON leaves `json` undefined.
    pub fn tcp(bytes: &[u8]) -> Self {
        let Ok(text) = str::from_utf8(bytes) else {
            return Self { names: json!({}), raw: format!("{} bytes that are not text", bytes.len()) };
        };
        let mut names = json!({"text": text});
        if !is_parsable(bytes) {
            return Self {
                names,
                raw: format!("{} bytes with too many values to read as JSON", bytes.len()),
            };
        }
        if let Ok(json) = serde_json::from_str(text) {
            names["json"] = json;
        }
        Self { names, raw: text.trim().to_owned() }
    }

    pub fn http(status: u16, body: &[u8]) -> Self {
        let Self { mut names, raw } = Self::tcp(body);
        names["status"] = status.into();
        Self { names, raw: format!("{status} {raw}") }
    }

    pub fn exec(status: i32, stdout: &[u8], stderr: &str) -> Self {
        let Self { mut names, raw } = Self::tcp(stdout);
        (names["status"], names["stderr"]) = (status.into(), stderr.into());
        let printed = Vec::from_iter([&raw, stderr.trim()].into_iter().filter(|text| !text.is_empty()));
        let printed =
            if printed.is_empty() { ", and no output".into() } else { format!(": {}", printed.join("\n")) };
        Self { names, raw: format!("exit code {status}{printed}") }
    }

    /// `error` is the first among `replies`, at whatever depth.
    pub fn redis(replies: Vec<Value>, error: Option<&str>) -> Self {
        let code = error.and_then(|error| error.split(' ').next());
        let raw = Vec::from_iter(replies.iter().map(Value::to_string)).join("; ");
        Self {
            names: json!({"reply": replies.last(), "replies": replies, "error": error, "code": code}),
            raw,
        }
    }

    /// An error is its SQLSTATE and its message.
    pub fn postgres(outcome: Result<Vec<Vec<Option<String>>>, (&str, &str)>) -> Self {
        match outcome {
            Ok(rows) => Self {
                raw: json!(rows).to_string(),
                names: json!({"rows": rows, "error": null, "code": null}),
            },
            Err((code, error)) => Self {
                raw: format!("{code} {error}"),
                names: json!({"rows": [], "error": error, "code": code}),
            },
        }
    }

    pub fn zookeeper(code: i32, zxid: u64, children: Option<Vec<String>>) -> Self {
        let listed = children.as_ref().map(|children| format!(", children {}", json!(children)));
        let raw = format!("code {code}, zxid {zxid:#x}{}", listed.unwrap_or_default());
        Self { names: json!({"code": code, "zxid": zxid, "children": children}), raw }
    }

    /// The line is empty if the process has printed none that matches since it started.
    pub fn log(line: &str, pattern: &str) -> Self {
        let captures = with_pattern(pattern, |pattern| {
            let found = pattern.captures(line).filter(|_| !line.is_empty());
            let capture = |name| found.as_ref().and_then(|found| found.name(name)).map(|part| part.as_str());
            Map::from_iter(pattern.capture_names().flatten().map(|name| (name.into(), capture(name).into())))
        });
        let captures = captures.unwrap_or_default();
        let raw =
            if line.is_empty() { "no such line since it started, or none that it has flushed" } else { line };
        Self { names: json!({"text": line, "captures": captures}), raw: raw.to_owned() }
    }

    pub fn driver(answer: Value) -> Self {
        Self { raw: answer.to_string(), names: json!({"json": answer}) }
    }

    /// The reply in about `limit` characters. Of a longer one, the keys or lines that `rules` mention are kept.
    pub fn gist(&self, rules: &str, limit: usize) -> String {
        if self.raw.len() <= limit {
            return self.raw.clone();
        }
        let kept = match (self.names["json"].as_object(), self.names["text"].as_str()) {
            (Some(fields), _) => {
                let fields = fields.iter().filter(|(key, _)| rules.contains(*key));
                Vec::from_iter(fields.map(|(key, value)| format!("{}: {value}", json!(key))))
            }
            (None, text) => {
                let words = Vec::from_iter(
                    rules.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| word.len() > 3),
                );
                let longest = words.iter().max_by_key(|word| word.len()).copied().unwrap_or_default();
                // Text inside a list of replies has its line ends spelt out.
                let lines = text
                    .unwrap_or(&self.raw)
                    .lines()
                    .flat_map(|line| line.split("\\n"))
                    .map(|line| line.trim_end_matches("\\r"));
                let mut lines = Vec::from_iter(
                    lines.filter(|line| !longest.is_empty() && line.contains(longest)).take(limit),
                );
                lines.sort_by_cached_key(|line| {
                    Reverse(words.iter().filter(|word| line.contains(**word)).count())
                });
                lines.into_iter().map(|line| text::excerpt(line, limit)).collect()
            }
        };
        if kept.is_empty() {
            // A page's verdict is as often at its end as at its beginning.
            let end = self.raw.ceil_char_boundary(self.raw.len() - limit / 4);
            return format!("{} {}", text::excerpt(&self.raw[..end], limit / 4), &self.raw[end..]);
        }
        let status = self.names["status"].as_i64().map(|status| format!("{status} ")).unwrap_or_default();
        text::excerpt(&format!("{status}… {} …", kept.join(" … ")), limit)
    }

    /// A reply to `query` with every name that one can have, and the expression that tells success by default.
    pub(super) fn sample(query: &Query) -> (Self, &'static str) {
        match query {
            Query::Http(_) => (Self::http(200, b"{}"), "status >= 200 and status < 300"),
            Query::Redis(_) => (Self::redis(Vec::new(), None), "error is none"),
            Query::Tcp(_) => (Self::tcp(b"{}"), "true"),
            Query::Exec(_) => (Self::exec(0, b"{}", ""), "status == 0"),
            Query::Postgres(_) => (Self::postgres(Ok(Vec::new())), "error is none"),
            Query::ZooKeeper(_) => (Self::zookeeper(0, 0, None), "code == 0"),
            Query::Log(watch) => (Self::log("", &watch.pattern), "text != ''"),
            Query::Driver(_) => (Self::driver(json!({})), "true"),
        }
    }
}
