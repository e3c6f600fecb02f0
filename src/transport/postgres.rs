//! PostgreSQL's protocol: one simple query, whose values all come as text.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf, ReadHalf};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};

use super::interface::{Call, Transport};
use super::reply::{NoReply, Reply};
use super::stream::{self, Stream};
use super::tls::{Tls, TlsKeys};
use crate::source::{Text, text_or};

/// The type of the message `ReadyForQuery`, and the status that it gives outside any transaction.
const READY_FOR_QUERY: u8 = b'Z';
const IDLE: u8 = b'I';

/// A message begins with its type, and a length that counts its own four bytes.
const HEADER_BYTES: usize = 5;

/// The message `SSLRequest`: its length, and the code 80877103.
const SSL_REQUEST: [u8; 8] = [0, 0, 0, 8, 0x04, 0xd2, 0x16, 0x2f];

/// SQL for PostgreSQL. Expressions see `rows`, `error` and `code`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { query = \"select 1\" }")]
pub struct Postgres {
    /// One or more SQL statements.
    query: Text,
    /// The node's port. The default is 5432.
    port: Option<u16>,
    /// The user to log in as. The default is postgres.
    user: Option<Text>,
    /// The user's password.
    password: Option<Text>,
    /// The database. The default is the user's name.
    database: Option<Text>,
    /// Whether to connect with TLS, and with which certificates.
    #[serde(default)]
    tls: Tls,
}

impl Transport for Postgres {
    type Connection = Option<Session>;
    const DEFAULT_OK: &str = "error is none";
    const READ_LIMIT_MIB: usize = 16;

    fn templates(&mut self) -> Vec<&mut Text> {
        let optional = [&mut self.user, &mut self.password, &mut self.database];
        optional.into_iter().flatten().chain([&mut self.query]).chain(self.tls.templates()).collect()
    }

    fn tls(&self) -> Option<&TlsKeys> {
        self.tls.0.as_ref()
    }

    fn sample_reply(&self) -> Reply {
        rows_reply(Vec::new())
    }

    fn describe(&self) -> String {
        self.query.as_str().trim().to_owned()
    }

    async fn exchange(&self, kept: &mut Self::Connection, call: &Call<'_>) -> Result<Reply, NoReply> {
        let mut session = match kept.take().filter(|session| !session.client.is_closed()) {
            Some(session) => session,
            None => open(self, call).await?,
        };
        session.bytes_left.store(call.max_reply_bytes, Ordering::Relaxed);
        session.status.mark_unchanged();
        let reply = match session.client.simple_query(self.query.as_str()).await {
            Ok(messages) => {
                let rows = messages.iter().filter_map(|message| match message {
                    SimpleQueryMessage::Row(row) => Some(values(row)),
                    _ => None,
                });
                let rows = rows.collect::<Result<_, _>>();
                rows_reply(rows.map_err(|_| NoReply::unreadable("the reply is not text"))?)
            }
            Err(_) if session.bytes_left.load(Ordering::Relaxed) == 0 => {
                return Err(NoReply::too_large(call.max_reply_bytes));
            }
            Err(error) => {
                let Some(error) = error.as_db_error() else { return Err(NoReply::disconnected(error)) };
                let (code, error) = (error.code().code(), error.message());
                let variables = json!({"rows": [], "error": error, "code": code});
                Reply { variables, raw: format!("{code} {error}") }
            }
        };
        // After an error the status is yet to come, unless the server closes the connection.
        let status = session.status.changed().await.ok().map(|()| *session.status.borrow());
        match status {
            Some(IDLE) => *kept = Some(session),
            Some(_) if call.is_write() && reply.variables["error"].is_null() => {
                return Err(NoReply::uncommitted("commit"));
            }
            // Closing rolls the transaction back. An aborted transaction would refuse every later query, and an open one
            // would keep its locks and its snapshot.
            _ => {}
        }
        Ok(reply)
    }
}

fn rows_reply(rows: Vec<Vec<Option<String>>>) -> Reply {
    Reply { raw: json!(rows).to_string(), variables: json!({"rows": rows, "error": null, "code": null}) }
}

pub struct Session {
    client: Client,
    bytes_left: Arc<AtomicUsize>,
    /// The transaction status that the server gave last.
    status: watch::Receiver<u8>,
    /// Dropping this task closes the connection.
    _io_task: JoinSet<()>,
}

/// A reader that fails once `bytes_left` reaches 0. The library would buffer a reply of any size.
struct LimitedReader {
    source: ReadHalf<Stream>,
    bytes_left: Arc<AtomicUsize>,
    tracker: StatusTracker,
}

/// Finds the transaction status in the server's messages, since the library does not expose it.
struct StatusTracker {
    /// The part of the current message's header that has arrived.
    header: Vec<u8>,
    body_left: usize,
    status: watch::Sender<u8>,
}

impl StatusTracker {
    fn feed(&mut self, mut bytes: &[u8]) {
        while let [first, rest @ ..] = bytes {
            if self.header.len() < HEADER_BYTES {
                self.header.push(*first);
                bytes = rest;
                let [_, a, b, c, d] = self.header[..] else { continue };
                self.body_left = (u32::from_be_bytes([a, b, c, d]) as usize).saturating_sub(4);
            } else {
                if self.header[0] == READY_FOR_QUERY {
                    self.status.send_replace(*first);
                }
                let seen = self.body_left.min(bytes.len());
                (self.body_left, bytes) = (self.body_left - seen, &bytes[seen..]);
            }
            if self.body_left == 0 {
                self.header.clear();
            }
        }
    }
}

impl AsyncRead for LimitedReader {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (before, bytes_left) = (buffer.filled().len(), self.bytes_left.load(Ordering::Relaxed));
        if bytes_left == 0 {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        ready!(Pin::new(&mut self.source).poll_read(cx, buffer))?;
        self.bytes_left.store(bytes_left.saturating_sub(buffer.filled().len() - before), Ordering::Relaxed);
        self.tracker.feed(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

/// The library could ask for TLS itself, but [`LimitedReader`] would then see only encrypted bytes.
async fn connect(query: &Postgres, call: &Call<'_>) -> Result<Stream, NoReply> {
    let mut socket = stream::connect_tcp(query.port.unwrap_or(5432), call).await?;
    if query.tls.0.is_some() {
        socket.write_all(&SSL_REQUEST).await.map_err(NoReply::connect_failed)?;
        if socket.read_u8().await.map_err(NoReply::connect_failed)? != b'S' {
            return Err(NoReply::unsent("the node declines TLS; start it with ssl=on, or leave out `tls`"));
        }
    }
    stream::secure(socket, &query.tls, call).await
}

async fn open(query: &Postgres, call: &Call<'_>) -> Result<Session, NoReply> {
    let (source, sink) = tokio::io::split(connect(query, call).await?);
    let bytes_left = Arc::new(AtomicUsize::new(call.max_reply_bytes));
    let mut config = Config::new();
    let user = text_or(&query.user, "postgres");
    config.user(user).dbname(text_or(&query.database, user));
    query.password.as_ref().inspect(|password| _ = config.password(password.as_str()));
    let (sender, status) = watch::channel(IDLE);
    let tracker = StatusTracker { header: Vec::new(), body_left: 0, status: sender };
    let stream = tokio::io::join(LimitedReader { source, bytes_left: bytes_left.clone(), tracker }, sink);
    let (client, connection) = config.connect_raw(stream, NoTls).await.map_err(NoReply::connect_failed)?;
    let mut io_task = JoinSet::new();
    io_task.spawn(async { _ = connection.await });
    Ok(Session { client, bytes_left, status, _io_task: io_task })
}

fn values(row: &SimpleQueryRow) -> Result<Vec<Option<String>>, tokio_postgres::Error> {
    (0..row.len()).map(|column| Ok(row.try_get(column)?.map(Into::into))).collect()
}
