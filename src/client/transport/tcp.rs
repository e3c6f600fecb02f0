//! Raw TCP, and the connections of the protocols that are spoken over it.

use std::io::ErrorKind;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Call, NoReply};
use crate::model::text;
use crate::workload::{Reply, Tcp};

pub async fn connect(port: u16, call: &Call<'_>) -> Result<TcpStream, NoReply> {
    let stream = TcpStream::connect((call.member().ip, port)).await.map_err(NoReply::unconnected)?;
    stream.set_nodelay(true).map_err(NoReply::unconnected)?;
    Ok(stream)
}

/// Whether a kept connection is still open, and holds nothing that could pass for the next reply.
pub fn is_quiet(stream: &TcpStream) -> bool {
    stream.try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

/// Each request has a connection of its own, since nothing tells a late piece of one reply from the next.
pub async fn exchange(tcp: &Tcp, call: &Call<'_>) -> Result<Reply, NoReply> {
    let mut stream = connect(tcp.port, call).await?;
    stream.write_all(tcp.send.as_bytes()).await.map_err(NoReply::disconnected)?;
    let mut bytes = Vec::with_capacity(4 << 10);
    loop {
        let known = bytes.len();
        if stream.read_buf(&mut bytes).await.map_err(NoReply::disconnected)? == 0 {
            let sent = Reply::tcp(&bytes);
            return match &tcp.until {
                _ if bytes.is_empty() => Err(NoReply::lost("the connection was closed with no reply")),
                Some(_) => {
                    let sent = text::excerpt(&sent.raw, 80);
                    Err(NoReply::lost(format!(
                        "the connection was closed before the text of `until`, after: {sent}"
                    )))
                }
                None => Ok(sent),
            };
        }
        if let Some(end) = tcp.until.as_deref().map(str::as_bytes).filter(|end| !end.is_empty()) {
            let from = known.saturating_sub(end.len());
            if let Some(at) = bytes[from..].windows(end.len()).position(|window| window == end) {
                return Ok(Reply::tcp(&bytes[..from + at]));
            }
        }
        if bytes.len() > call.room() {
            return Err(NoReply::too_large(call.room()));
        }
    }
}
