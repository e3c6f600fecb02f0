//! PostgreSQL's protocol: one simple query, whose values all come as text.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, ReadBuf};
use tokio::net::tcp::OwnedReadHalf;
use tokio::task::JoinSet;
use tokio_postgres::{Client, Config, NoTls, SimpleQueryMessage, SimpleQueryRow};

use super::{Call, NoReply, root_cause, tcp};
use crate::workload::{Postgres, Reply};

pub struct Session {
    client: Client,
    room: Arc<AtomicUsize>,
    /// Dropping it closes the connection.
    _pump: JoinSet<()>,
}

/// Fails once `room` is used up. The library would gather a reply of any size.
struct Metered {
    source: OwnedReadHalf,
    room: Arc<AtomicUsize>,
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
        Poll::Ready(Ok(()))
    }
}

async fn open(query: &Postgres, call: &Call<'_>) -> Result<Session, NoReply> {
    let (source, sink) = tcp::connect(query.port, call).await?.into_split();
    let room = Arc::new(AtomicUsize::new(call.room()));
    let mut config = Config::new();
    config.user(&query.user).dbname(query.database.as_ref().unwrap_or(&query.user));
    query.password.as_ref().inspect(|password| _ = config.password(password));
    let connected =
        config.connect_raw(tokio::io::join(Metered { source, room: room.clone() }, sink), NoTls).await;
    let (client, connection) = connected.map_err(|error| NoReply::unsent(root_cause(&error)))?;
    let mut pump = JoinSet::new();
    pump.spawn(async { _ = connection.await });
    Ok(Session { client, room, _pump: pump })
}

pub async fn exchange(
    kept: &mut Option<Session>,
    query: &Postgres,
    call: &Call<'_>,
) -> Result<Reply, NoReply> {
    let session = match kept.take().filter(|session| !session.client.is_closed()) {
        Some(session) => session,
        None => open(query, call).await?,
    };
    session.room.store(call.room(), Ordering::Relaxed);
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
            let error = error.as_db_error().ok_or_else(|| NoReply::lost(root_cause(&error)))?;
            Reply::postgres(Err((error.code().code(), error.message())))
        }
    };
    *kept = Some(session);
    Ok(reply)
}

fn values(row: &SimpleQueryRow) -> Result<Vec<Option<String>>, tokio_postgres::Error> {
    (0..row.len()).map(|column| Ok(row.try_get(column)?.map(Into::into))).collect()
}
