//! Raw TCP.

use std::io::ErrorKind;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::AsyncReadExt;

use super::interface::{Call, Invalid, Purpose, Transport};
use super::reply::{NoReply, Reply};
use super::stream::{self, Stream};
use super::tls::{Tls, TlsKeys};
use crate::model::text;
use crate::source::{Text, text_or};

/// Text on a new TCP connection. Expressions see `text` and `json`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { port = 7000, send = \"status\\n\" }")]
pub struct Tcp {
    /// The node's port.
    port: u16,
    /// The text to send.
    send: Option<Text>,
    /// The text that ends the reply. Without it, the node must close the connection.
    until: Option<Text>,
    /// Whether to connect with TLS, and with which certificates.
    #[serde(default)]
    tls: Tls,
}

impl Transport for Tcp {
    /// Each request has its own connection, since a late piece of one reply would look like part of the next.
    type Connection = ();
    const DEFAULT_OK: &str = "true";

    fn templates(&mut self) -> Vec<&mut Text> {
        self.send.iter_mut().chain(&mut self.until).chain(self.tls.templates()).collect()
    }

    fn validate(&self, _: Purpose) -> Result<(), Invalid> {
        let empty = self.until.as_ref().filter(|until| until.as_str().is_empty());
        empty.map_or(Ok(()), |until| Err(Invalid::at(until.span(), "this is empty; leave it out")))
    }

    fn tls(&self) -> Option<&TlsKeys> {
        self.tls.0.as_ref()
    }

    fn sample_reply(&self) -> Reply {
        Reply::from_bytes(b"{}")
    }

    fn timeout_hint(&self) -> &'static str {
        match self.until {
            Some(_) => " that has the text of `until`",
            None => "; with no `until`, a reply ends only when the connection does",
        }
    }

    fn describe(&self) -> String {
        format!("{:?} to port {}", text_or(&self.send, ""), self.port)
    }

    async fn exchange(&self, _: &mut Self::Connection, call: &Call<'_>) -> Result<Reply, NoReply> {
        let mut stream = stream::connect(self.port, &self.tls, call).await?;
        stream::send(&mut stream, text_or(&self.send, "").as_bytes()).await?;
        let end = text_or(&self.until, "").as_bytes();
        let mut bytes = Vec::with_capacity(4 << 10);
        while let count @ 1.. = read_more(&mut stream, &mut bytes).await? {
            if !end.is_empty() {
                let from = (bytes.len() - count).saturating_sub(end.len());
                if let Some(at) = bytes[from..].windows(end.len()).position(|window| window == end) {
                    return Ok(Reply::from_bytes(&bytes[..from + at]));
                }
            }
            if bytes.len() > call.max_reply_bytes {
                return Err(NoReply::too_large(call.max_reply_bytes));
            }
        }
        let received = Reply::from_bytes(&bytes);
        let how = match &self.until {
            _ if bytes.is_empty() => "with no reply".to_owned(),
            Some(_) => format!("before the text of `until`, after: {}", text::excerpt(&received.raw, 80)),
            None => return Ok(received),
        };
        Err(NoReply::lost(format!("the connection was closed {how}")))
    }
}

/// Many servers close a TLS connection with no `close_notify`. That ends a reply, as any close does without TLS.
async fn read_more(stream: &mut Stream, bytes: &mut Vec<u8>) -> Result<usize, NoReply> {
    match stream.read_buf(bytes).await {
        Err(error) if error.kind() == ErrorKind::UnexpectedEof => Ok(0),
        outcome => outcome.map_err(NoReply::disconnected),
    }
}
