//! Raw TCP, and the sockets of the protocols that run over it.

use std::io::ErrorKind;

use schemars::JsonSchema;
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::interface::{Call, Invalid, Purpose, Transport};
use super::reply::{NoReply, Reply};
use crate::model::text;
use crate::source::{Text, text_or};

/// Text on a new TCP connection. Expressions see `text` and `json`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { port = 7000, send = \"status\\n\" }")]
pub struct Tcp {
    port: u16,
    send: Option<Text>,
    /// The text that ends the reply. Without it, the node must close the connection.
    until: Option<Text>,
}

impl Transport for Tcp {
    /// Each request has its own connection, since a late piece of one reply would look like part of the next.
    type Connection = ();
    const DEFAULT_OK: &str = "true";

    fn templates(&mut self) -> Vec<&mut Text> {
        self.send.iter_mut().chain(&mut self.until).collect()
    }

    fn validate(&self, _: Purpose) -> Result<(), Invalid> {
        let empty = self.until.as_ref().filter(|until| until.as_str().is_empty());
        empty.map_or(Ok(()), |until| Err(Invalid::at(until.span(), "this is empty; leave it out")))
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
        let mut stream = connect(self.port, call).await?;
        stream.write_all(text_or(&self.send, "").as_bytes()).await.map_err(NoReply::disconnected)?;
        let end = text_or(&self.until, "").as_bytes();
        let mut bytes = Vec::with_capacity(4 << 10);
        while let count @ 1.. = stream.read_buf(&mut bytes).await.map_err(NoReply::disconnected)? {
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

pub async fn connect(port: u16, call: &Call<'_>) -> Result<TcpStream, NoReply> {
    let stream = TcpStream::connect((call.node().ip, port)).await.map_err(NoReply::connect_failed)?;
    stream.set_nodelay(true).map_err(NoReply::connect_failed)?;
    Ok(stream)
}

/// Whether a kept connection is still open, and holds nothing that could be taken for the next reply.
pub fn is_reusable(stream: &TcpStream) -> bool {
    stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
