//! The lines that a node's process prints, which its agent collects.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, json};

use super::interface::{Call, Invalid, Purpose, Transport, Watch, parse};
use super::pattern::with_pattern;
use super::reply::{NoReply, Reply};
use crate::source::{Text, text_or};

/// The last line of a process's output that matches a pattern, for `[probe]` and `[ready]` only. Expressions see
/// `text` and `captures`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { matching = \"became leader|stepped down\" }")]
pub struct Log {
    /// A regular expression that matches every line on gaining or losing leadership.
    pub matching: Text,
    /// The process whose output is read. The default is `main`.
    process: Option<Text>,
}

/// How far a client has read a log.
#[derive(Default)]
pub struct Cursor {
    known_lines: Option<u64>,
    /// The replies that the node would have given between the last two requests, in order.
    pub missed_replies: Vec<Reply>,
}

impl Log {
    pub fn process(&self) -> &str {
        text_or(&self.process, "main")
    }

    pub fn watch(&self) -> Watch {
        Watch { process: self.process().to_owned(), pattern: self.matching.to_string() }
    }

    /// The line is empty if the process has printed none that matches since it started.
    fn reply(&self, line: &str) -> Reply {
        let captures = with_pattern(self.matching.as_str(), |pattern| {
            let found = pattern.captures(line).filter(|_| !line.is_empty());
            let capture = |name| found.as_ref().and_then(|found| found.name(name)).map(|part| part.as_str());
            Map::from_iter(pattern.capture_names().flatten().map(|name| (name.into(), capture(name).into())))
        });
        let raw =
            if line.is_empty() { "no such line since it started, or none that it has flushed" } else { line };
        Reply { variables: json!({"text": line, "captures": captures.unwrap_or_default()}), raw: raw.into() }
    }
}

impl Transport for Log {
    type Connection = Cursor;
    const DEFAULT_OK: &str = "text != ''";

    fn templates(&mut self) -> Vec<&mut Text> {
        vec![&mut self.matching]
    }

    fn validate(&self, purpose: Purpose) -> Result<(), Invalid> {
        parse(&self.matching, |pattern| with_pattern(pattern, |_| ()))?;
        if matches!(purpose, Purpose::Probe | Purpose::Ready) {
            return Ok(());
        }
        let message = format!("a log can only answer [probe] and [ready]; send [{purpose}] another way");
        Err(Invalid::table(&message))
    }

    fn sample_reply(&self) -> Reply {
        self.reply("")
    }

    fn describe(&self) -> String {
        format!("the last line of `{}` that matches {}", self.process(), self.matching)
    }

    async fn exchange(&self, cursor: &mut Self::Connection, call: &Call<'_>) -> Result<Reply, NoReply> {
        let lines = call.helpers.search_log(call.position, self.watch(), cursor.known_lines.take()).await?;
        cursor.known_lines = Some(lines.count);
        cursor.missed_replies.extend(lines.superseded.iter().map(|line| self.reply(line)));
        lines.last.map(|line| self.reply(&line)).map_err(NoReply::unsent)
    }
}
