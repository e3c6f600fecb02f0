//! As much of ZooKeeper's protocol as a set takes: a session, `create`, `sync` and `getChildren`.
//!
//! Its client libraries reconnect and pick servers by themselves, which would falsify a history.

use bytes::{Buf, BufMut, Bytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Call, NoReply, tcp};
use crate::workload::{Reply, ZooKeeper};

const GET_CHILDREN: i32 = 8;
const SYNC: i32 = 9;
/// The `create` that returns the new node's `Stat`.
const CREATE_2: i32 = 15;
const ALL_PERMISSIONS: i32 = 31;

/// The errors after which a session is of no more use: `ConnectionLoss`, `SessionExpired` and `SessionMoved`.
const SESSION_ENDINGS: [i32; 3] = [-4, -112, -118];

/// The server lowers it to its own limit. No pings are sent: a session that has ended is replaced.
const SESSION_TIMEOUT_MS: i32 = 60_000;

pub struct Session {
    stream: TcpStream,
    /// The number of the last request.
    xid: i32,
    room: usize,
}

pub(super) struct Answer {
    zxid: u64,
    code: i32,
    body: Bytes,
}

impl Answer {
    /// Reads the frame that answers request number `xid`.
    pub(super) fn parse(mut body: Bytes, xid: i32) -> Result<Self, NoReply> {
        match (body.try_get_i32(), body.try_get_u64(), body.try_get_i32()) {
            (Ok(answered), Ok(zxid), Ok(code)) if answered == xid => Ok(Self { zxid, code, body }),
            _ => Err(not_the_protocol()),
        }
    }

    pub(super) fn into_creation(self) -> Result<Reply, NoReply> {
        let Self { mut zxid, code, mut body } = self;
        if code == 0 {
            // The header has the server's latest zxid. That of this change begins the `Stat`, after the path.
            zxid = take_text(&mut body).and_then(|_| body.try_get_u64().ok()).ok_or_else(not_the_protocol)?;
        }
        Ok(Reply::zookeeper(code, zxid, None))
    }

    pub(super) fn into_children(self) -> Result<Reply, NoReply> {
        let Self { zxid, code, mut body } = self;
        let mut names =
            || (0..body.try_get_i32().ok()?).map(|_| take_text(&mut body)).collect::<Option<Vec<_>>>();
        let children = (code == 0).then(|| names().ok_or_else(not_the_protocol)).transpose()?;
        Ok(Reply::zookeeper(code, zxid, children))
    }
}

fn not_the_protocol() -> NoReply {
    NoReply::garbled("the reply is not in ZooKeeper's protocol")
}

fn put_text(out: &mut Vec<u8>, text: &[u8]) {
    out.put_i32(text.len() as i32);
    out.put_slice(text);
}

fn take_text(body: &mut Bytes) -> Option<String> {
    let length = usize::try_from(body.try_get_i32().ok()?).ok().filter(|length| *length <= body.len())?;
    String::from_utf8(body.split_to(length).into()).ok()
}

impl Session {
    async fn open(port: u16, call: &Call<'_>) -> Result<Self, NoReply> {
        let mut session = Self { stream: tcp::connect(port, call).await?, xid: 0, room: call.room() };
        let mut greeting = Vec::new();
        greeting.put_i32(0); // The protocol's version.
        greeting.put_u64(0); // The last zxid seen.
        greeting.put_i32(SESSION_TIMEOUT_MS);
        greeting.put_u64(0); // No session yet, and no password.
        put_text(&mut greeting, &[0; 16]);
        greeting.put_u8(0); // A read-only server will not do.
        match session.transact(&greeting).await {
            Ok(_) => Ok(session),
            Err(trouble) if trouble.unreadable => Err(trouble),
            Err(trouble) => Err(NoReply::unsent(format!("no session was granted: {}", trouble.why))),
        }
    }

    async fn transact(&mut self, request: &[u8]) -> Result<Bytes, NoReply> {
        let mut frame = Vec::new();
        put_text(&mut frame, request);
        self.stream.write_all(&frame).await.map_err(NoReply::disconnected)?;
        let length = self.stream.read_u32().await.map_err(NoReply::disconnected)? as usize;
        if length > self.room {
            return Err(NoReply::too_large(self.room));
        }
        let mut reply = vec![0; length];
        self.stream.read_exact(&mut reply).await.map_err(NoReply::disconnected)?;
        Ok(reply.into())
    }

    async fn request(&mut self, operation: i32, path: &str, more: &[u8]) -> Result<Answer, NoReply> {
        self.xid += 1;
        let mut request = Vec::new();
        request.put_i32(self.xid);
        request.put_i32(operation);
        put_text(&mut request, path.as_bytes());
        request.put_slice(more);
        Answer::parse(self.transact(&request).await?, self.xid)
    }

    async fn create(&mut self, path: &str) -> Result<Reply, NoReply> {
        let mut more = Vec::new();
        put_text(&mut more, b""); // No data.
        more.put_i32(1); // One entry in its access list.
        more.put_i32(ALL_PERMISSIONS);
        put_text(&mut more, b"world");
        put_text(&mut more, b"anyone");
        more.put_i32(0); // It is persistent.
        self.request(CREATE_2, path, &more).await?.into_creation()
    }

    async fn children(&mut self, path: &str) -> Result<Reply, NoReply> {
        let mut answer = self.request(SYNC, path, &[]).await?;
        if answer.code == 0 {
            answer = self.request(GET_CHILDREN, path, &[0 /* No watch. */]).await?;
        }
        answer.into_children()
    }
}

pub async fn exchange(
    kept: &mut Option<Session>,
    query: &ZooKeeper,
    call: &Call<'_>,
) -> Result<Reply, NoReply> {
    let mut session = match kept.take().filter(|session| tcp::is_quiet(&session.stream)) {
        Some(session) => session,
        None => Session::open(query.port, call).await?,
    };
    let reply =
        if query.creates { session.create(&query.path).await } else { session.children(&query.path).await }?;
    let has_ended = SESSION_ENDINGS.iter().any(|code| reply.names["code"] == *code);
    *kept = (!has_ended).then_some(session);
    Ok(reply)
}
