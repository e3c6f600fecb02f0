//! A command that the node's agent runs inside the node.

use schemars::JsonSchema;
use serde::Deserialize;

use super::interface::{Call, Invalid, Purpose, Transport};
use super::reply::{NoReply, Reply};
use crate::source::Text;

pub const EMPTY_COMMAND: &str = "the command is empty; name a program first";

/// A command to run inside the node. Expressions see `status`, `text`, `json` and `stderr`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(transparent)]
pub struct Exec(Vec<Text>);

impl Transport for Exec {
    type Connection = ();
    const DEFAULT_OK: &str = "status == 0";

    fn templates(&mut self) -> Vec<&mut Text> {
        self.0.iter_mut().collect()
    }

    fn validate(&self, _: Purpose) -> Result<(), Invalid> {
        if self.0.is_empty() { Err(Invalid::table(EMPTY_COMMAND)) } else { Ok(()) }
    }

    fn sample_reply(&self) -> Reply {
        reply(0, b"{}", "")
    }

    fn describe(&self) -> String {
        shlex::try_join(self.0.iter().map(Text::as_str)).unwrap_or_default()
    }

    async fn exchange(&self, _: &mut Self::Connection, call: &Call<'_>) -> Result<Reply, NoReply> {
        call.helpers.exec(self.0.iter().map(Text::to_string).collect(), call).await
    }
}

pub fn reply(status: i32, stdout: &[u8], stderr: &str) -> Reply {
    let Reply { mut variables, raw } = Reply::from_bytes(stdout);
    let printed = Vec::from_iter([&raw, stderr.trim()].into_iter().filter(|text| !text.is_empty()));
    let printed =
        if printed.is_empty() { ", and no output".into() } else { format!(": {}", printed.join("\n")) };
    (variables["status"], variables["stderr"]) = (status.into(), stderr.into());
    Reply { variables, raw: format!("exit code {status}{printed}") }
}
