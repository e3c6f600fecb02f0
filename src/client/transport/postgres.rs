//! PostgreSQL's protocol: one simple query, whose values all come as text.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};

use super::{Call, NoReply, tcp};
use crate::workload::{Postgres, Reply};

/// The type of the message `ReadyForQuery`, and the status that it gives outside any transaction.
const READY_FOR_QUERY: u8 = b'Z';
const IDLE: u8 = b'I';

/// A message begins with its type, and a length that counts its own four bytes.
const HEADER_BYTES: usize = 5;

pub struct Session {
    client: Client,
    room: Arc<AtomicUsize>,
    /// The transaction status that the server gave last.
    status: watch::Receiver<u8>,
    /// Dropping it closes the connection.
    _pump: JoinSet<()>,
}

/// Fails once `room` is used up. The library would gather a reply of any size.
struct Metered {
    source: OwnedReadHalf,
    room: Arc<AtomicUsize>,
    messages: Messages,
}

/// Follows the server's messages for the transaction status, which the library keeps to itself.
struct Messages {
    /// What has come of the header of the present message, and how much of its body is still to come.
    header: Vec<u8>,
    body_left: usize,
    status: watch::Sender<u8>,
}

impl Messages {
    fn see(&mut self, mut bytes: &[u8]) {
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

impl AsyncRead for Metered {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<()>> {
        let (before, room) = (buffer.filled().len(), self.room.load(Ordering::Relaxed));
        if room == 0 {
            return Poll::Ready(Err(io::ErrorKind::QuotaExceeded.into()));
        }
        ready!(Pin::new(&mut self.source).poll_read(context, buffer))?;
        self.room.store(room.saturating_sub(buffer.filled().len() - before), Ordering::Relaxed);
        self.messages.see(&buffer.filled()[before..]);
        Poll::Ready(Ok(()))
    }
}

async fn open(query: &Postgres, call: &Call<'_>) -> Result<Session, NoReply> {
    let (source, sink) = tcp::connect(query.port, call).await?.into_split();
    let room = Arc::new(AtomicUsize::new(call.room()));
    let mut config = Config::new();
    config.user(&query.user).dbname(query.database.as_ref().unwrap_or(&query.user));
    query.password.as_ref().inspect(|password| _ = config.password(password));
    let (sender, status) = watch::channel(IDLE);
    let messages = Messages { header: Vec::new(), body_left: 0, status: sender };
    let stream = tokio::io::join(Metered { source, room: room.clone(), messages }, sink);
    let (client, connection) = config.connect_raw(stream, NoTls).await.map_err(NoReply::unconnected)?;
    let mut pump = JoinSet::new();
    pump.spawn(async { _ = connection.await });
    Ok(Session { client, room, status, _pump: pump })
}

pub async fn exchange(
    kept: &mut Option<Session>,
    query: &Postgres,
    call: &Call<'_>,
) -> Result<Reply, NoReply> {
    let mut session = match kept.take().filter(|session| !session.client.is_closed()) {
        Some(session) => session,
        None => open(query, call).await?,
    };
    session.room.store(call.room(), Ordering::Relaxed);
    session.status.mark_unchanged();
    let reply = match session.client.simple_query(&query.query).await {
        Ok(messages) => {
            let rows = messages.iter().filter_map(|message| match message {
                SimpleQueryMessage::Row(row) => Some(values(row)),
                _ => None,
            });
            Reply::postgres(Ok(rows
                .collect::<Result<_, _>>()
                .map_err(|_| NoReply::garbled("the reply is not text"))?))
        }
        Err(_) if session.room.load(Ordering::Relaxed) == 0 => return Err(NoReply::too_large(call.room())),
        Err(error) => {
            let Some(error) = error.as_db_error() else { return Err(NoReply::disconnected(error)) };
            Reply::postgres(Err((error.code().code(), error.message())))
        }
    };
    // After an error the status is yet to come, unless the server closes the connection.
    let status = session.status.changed().await.ok().map(|()| *session.status.borrow());
    match status {
        Some(IDLE) => *kept = Some(session),
        Some(_) if call.is_write() && reply.names["error"].is_null() => {
            return Err(NoReply::uncommitted("commit"));
        }
        // Closing rolls the transaction back. An aborted one would refuse every later query, and an open one keep its
        // locks and its snapshot.
        _ => {}
    }
    Ok(reply)
}

fn values(row: &SimpleQueryRow) -> Result<Vec<Option<String>>, tokio_postgres::Error> {
    (0..row.len()).map(|column| Ok(row.try_get(column)?.map(Into::into))).collect()
}
