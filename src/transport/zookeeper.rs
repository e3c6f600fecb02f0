//! The part of ZooKeeper's protocol that a set needs: a session, `create`, `sync` and `getChildren`.
//!
//! Its client libraries reconnect and pick servers by themselves, which would falsify a history.

use bytes::{Buf, BufMut, Bytes};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tokio::io::AsyncReadExt;

use super::interface::{Call, Invalid, Purpose, Transport};
use super::reply::{NoReply, Reply};
use super::stream::{self, Stream};
use super::tls::{Tls, TlsKeys};
use crate::history::Phase;
use crate::source::{Text, text_or};

const GET_CHILDREN: i32 = 8;
const SYNC: i32 = 9;
/// The `create` that returns the new node's `Stat`.
const CREATE_2: i32 = 15;
const ALL_PERMISSIONS: i32 = 31;

/// The errors after which a session is of no more use: `ConnectionLoss`, `SessionExpired` and `SessionMoved`.
const SESSION_ERRORS: [i32; 3] = [-4, -112, -118];

/// The server lowers this timeout to its own limit. No pings are sent: a session that has expired is replaced.
const SESSION_TIMEOUT_MS: i32 = 60_000;

/// One call in a ZooKeeper session. Expressions see `code`, `zxid` and `children`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { create = \"/set/{{ value }}\" }")]
pub struct ZooKeeper {
    /// The path of an empty znode to create.
    create: Option<Text>,
    /// The path whose children to list, after a sync.
    children: Option<Text>,
    /// The node's port. The default is 2181.
    port: Option<u16>,
    /// Whether to connect with TLS, and with which certificates.
    #[serde(default)]
    tls: Tls,
}

impl Transport for ZooKeeper {
    type Connection = Option<Session>;
    const DEFAULT_OK: &str = "code == 0";
    const READ_LIMIT_MIB: usize = 16;

    fn templates(&mut self) -> Vec<&mut Text> {
        self.create.iter_mut().chain(&mut self.children).chain(self.tls.templates()).collect()
    }

    fn validate(&self, _: Purpose) -> Result<(), Invalid> {
        let ((Some(path), None) | (None, Some(path))) = (&self.create, &self.children) else {
            return Err(Invalid::table("a call does one thing; give it `create` or `children`"));
        };
        if !path.as_str().starts_with('/') {
            return Err(Invalid::at(path.span(), &format!("begin `{path}` with a /")));
        }
        Ok(())
    }

    fn tls(&self) -> Option<&TlsKeys> {
        self.tls.0.as_ref()
    }

    fn sample_reply(&self) -> Reply {
        reply(0, 0, None)
    }

    fn describe(&self) -> String {
        match &self.create {
            Some(path) => format!("create {path}"),
            None => format!("sync and list {}", text_or(&self.children, "")),
        }
    }

    async fn exchange(&self, kept: &mut Self::Connection, call: &Call<'_>) -> Result<Reply, NoReply> {
        kept.take_if(|session| !stream::is_reusable(&mut session.stream));
        let mut session = match kept.take() {
            Some(session) => session,
            None => Session::open(self.port.unwrap_or(2181), &self.tls, call).await?,
        };
        let reply = match &self.create {
            Some(path) => session.create(path.as_str()).await?,
            None => session.children(text_or(&self.children, "")).await?,
        };
        let has_ended = SESSION_ERRORS.iter().any(|code| reply.variables["code"] == *code);
        *kept = (!has_ended).then_some(session);
        Ok(reply)
    }
}

fn reply(code: i32, zxid: u64, children: Option<Vec<String>>) -> Reply {
    let listed = children.as_ref().map(|children| format!(", children {}", json!(children)));
    let raw = format!("code {code}, zxid {zxid:#x}{}", listed.unwrap_or_default());
    Reply { variables: json!({"code": code, "zxid": zxid, "children": children}), raw }
}

pub struct Session {
    stream: Stream,
    /// The number of the last request.
    xid: i32,
    max_reply_bytes: usize,
}

pub(super) struct Response {
    zxid: u64,
    code: i32,
    body: Bytes,
}

impl Response {
    /// Reads the frame that answers request number `xid`.
    pub(super) fn parse(mut body: Bytes, xid: i32) -> Result<Self, NoReply> {
        match (body.try_get_i32(), body.try_get_u64(), body.try_get_i32()) {
            (Ok(answered), Ok(zxid), Ok(code)) if answered == xid => Ok(Self { zxid, code, body }),
            _ => Err(protocol_error()),
        }
    }

    pub(super) fn into_create_reply(self) -> Result<Reply, NoReply> {
        let Self { mut zxid, code, mut body } = self;
        if code == 0 {
            // The header has the server's latest zxid. The zxid of this change begins the `Stat`, after the path.
            zxid = take_text(&mut body).and_then(|_| body.try_get_u64().ok()).ok_or_else(protocol_error)?;
        }
        Ok(reply(code, zxid, None))
    }

    pub(super) fn into_children_reply(self) -> Result<Reply, NoReply> {
        let Self { zxid, code, mut body } = self;
        let mut names =
            || (0..body.try_get_i32().ok()?).map(|_| take_text(&mut body)).collect::<Option<Vec<_>>>();
        let children = (code == 0).then(|| names().ok_or_else(protocol_error)).transpose()?;
        Ok(reply(code, zxid, children))
    }
}

fn protocol_error() -> NoReply {
    NoReply::unreadable("the reply is not in ZooKeeper's protocol")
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
    async fn open(port: u16, tls: &Tls, call: &Call<'_>) -> Result<Self, NoReply> {
        let stream = stream::connect(port, tls, call).await?;
        let mut session = Self { stream, xid: 0, max_reply_bytes: call.max_reply_bytes };
        let mut handshake = Vec::new();
        handshake.put_i32(0); // The protocol's version.
        handshake.put_u64(0); // The last zxid seen.
        handshake.put_i32(SESSION_TIMEOUT_MS);
        handshake.put_u64(0); // No session yet, and no password.
        put_text(&mut handshake, &[0; 16]);
        handshake.put_u8(0); // A read-only server is not acceptable.
        match session.round_trip(&handshake).await {
            Ok(_) => Ok(session),
            Err(error) if error.unreadable => Err(error),
            Err(error) => {
                let why = format!("no session was granted: {}", error.why);
                Err(NoReply { phase: Phase::Fail, why, ..error })
            }
        }
    }

    async fn round_trip(&mut self, request: &[u8]) -> Result<Bytes, NoReply> {
        let mut frame = Vec::new();
        put_text(&mut frame, request);
        stream::send(&mut self.stream, &frame).await?;
        let length = self.stream.read_u32().await.map_err(NoReply::disconnected)? as usize;
        if length > self.max_reply_bytes {
            return Err(NoReply::too_large(self.max_reply_bytes));
        }
        let mut reply = vec![0; length];
        self.stream.read_exact(&mut reply).await.map_err(NoReply::disconnected)?;
        Ok(reply.into())
    }

    async fn request(&mut self, operation: i32, path: &str, arguments: &[u8]) -> Result<Response, NoReply> {
        self.xid += 1;
        let mut request = Vec::new();
        request.put_i32(self.xid);
        request.put_i32(operation);
        put_text(&mut request, path.as_bytes());
        request.put_slice(arguments);
        Response::parse(self.round_trip(&request).await?, self.xid)
    }

    async fn create(&mut self, path: &str) -> Result<Reply, NoReply> {
        let mut arguments = Vec::new();
        put_text(&mut arguments, b""); // No data.
        arguments.put_i32(1); // One entry in its access list.
        arguments.put_i32(ALL_PERMISSIONS);
        put_text(&mut arguments, b"world");
        put_text(&mut arguments, b"anyone");
        arguments.put_i32(0); // It is persistent.
        self.request(CREATE_2, path, &arguments).await?.into_create_reply()
    }

    async fn children(&mut self, path: &str) -> Result<Reply, NoReply> {
        let mut response = self.request(SYNC, path, &[]).await?;
        if response.code == 0 {
            response = self.request(GET_CHILDREN, path, &[0 /* No watch. */]).await?;
        }
        response.into_children_reply()
    }
}
