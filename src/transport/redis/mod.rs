//! Redis's protocol: several commands pipelined on one connection, and the redirects of a cluster.

pub mod slot;

use redis::{Cmd, parse_redis_value_async};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::interface::{Call, Invalid, Purpose, Transport, parse};
use super::reply::{NoReply, Reply};
use super::stream::{self, Stream};
use super::tls::{Tls, TlsKeys};
use crate::history::Redirect;
use crate::model::text;
use crate::source::{Text, TextList};
use crate::transport::Shortage;

/// An error or a list takes a few bytes on the wire, and hundreds in memory.
const MAX_ERRORS_AND_LISTS: usize = 100_000;

/// Commands in Redis's protocol, sent together on one connection. Expressions see `replies`, `reply`, `error`
/// and `code`.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { commands = [\"ROLE\"] }")]
pub struct Redis {
    /// The commands. Each is split into words as a shell would split it.
    commands: TextList,
    /// The node's port. The default is 6379.
    port: Option<u16>,
    /// The key that a write changes. With it, clients that follow a cluster's redirects write too.
    pub route: Option<Text>,
    /// Whether to connect with TLS, and with which certificates.
    #[serde(default)]
    tls: Tls,
}

#[derive(Default)]
pub struct Connection {
    stream: Option<Stream>,
    /// The refusal in the last reply, if it had one.
    pub refusal: Option<Refusal>,
}

impl Redis {
    pub fn port(&self) -> u16 {
        self.port.unwrap_or(6379)
    }

    /// The request for the cluster's slot map, which authenticates as this request does.
    pub fn slot_map_request(&self) -> Self {
        let mut commands = self.commands.clone();
        commands.get_mut().retain(|it| split(it.as_str()).is_ok_and(|words| is_named(&words, "AUTH")));
        commands.get_mut().push(Text::new(0..0, "CLUSTER SLOTS".to_owned()));
        Self { commands, port: self.port, route: None, tls: self.tls.clone() }
    }

    fn split_commands(&self) -> Result<Vec<Vec<String>>, Invalid> {
        self.commands.get_ref().iter().map(|command| parse(command, split)).collect()
    }
}

impl Transport for Redis {
    type Connection = Connection;
    const DEFAULT_OK: &str = "error is none";
    const READ_LIMIT_MIB: usize = 16;

    fn templates(&mut self) -> Vec<&mut Text> {
        self.commands.get_mut().iter_mut().chain(&mut self.route).chain(self.tls.templates()).collect()
    }

    fn validate(&self, purpose: Purpose) -> Result<(), Invalid> {
        let commands = self.split_commands()?;
        if commands.is_empty() {
            return Err(Invalid::at(self.commands.span(), "the list is empty; name a command"));
        }
        let Some(key) = &self.route else { return Ok(()) };
        // Only the reply to the command with the key shows that a redirect left everything undone.
        if !commands.iter().any(|words| words.contains(key.get_ref())) {
            let message = format!("no command names the key `{key}`; write it exactly as the command does");
            return Err(Invalid::at(key.span(), &message));
        }
        if purpose != Purpose::Write {
            return Err(Invalid::at(key.span(), "only [write] is routed; leave out `route`"));
        }
        Ok(())
    }

    fn tls(&self) -> Option<&TlsKeys> {
        self.tls.0.as_ref()
    }

    fn sample_reply(&self) -> Reply {
        reply(Vec::new(), None)
    }

    fn describe(&self) -> String {
        Vec::from_iter(self.commands.get_ref().iter().map(Text::as_str)).join("; ")
    }

    async fn exchange(&self, kept: &mut Self::Connection, call: &Call<'_>) -> Result<Reply, NoReply> {
        let commands = self.split_commands().map_err(|invalid| NoReply::unsent(invalid.message))?;
        let route = self.route.as_ref().map(|key| key.get_ref());
        let asking = route.filter(|_| call.is_asking).map(|key| asking_index(&commands, key));
        let mut packed =
            Vec::from_iter(commands.iter().map(|words| Cmd::new().arg(words).get_packed_command()));
        asking.inspect(|at| packed.insert(*at, redis::cmd("ASKING").get_packed_command()));

        kept.stream.take_if(|stream| !stream::is_reusable(stream));
        let mut stream = match kept.stream.take() {
            Some(stream) => stream,
            None => stream::connect(self.port(), &self.tls, call).await?,
        };
        stream::send(&mut stream, &packed.concat()).await?;
        let Replies { values, first_error, is_drained } =
            Replies::read(&mut stream, packed.len(), asking, call.max_reply_bytes).await?;
        let state = ServerState::after(&commands, &values);
        kept.stream = (is_drained && state == ServerState::default()).then_some(stream);
        if call.is_write() && state.transaction && !commands.iter().any(|words| is_named(words, "EXEC")) {
            return Err(NoReply::uncommitted("EXEC"));
        }
        kept.refusal = route.and_then(|key| Refusal::find(&commands, &values, key));
        Ok(reply(values, first_error.as_deref()))
    }
}

/// `error` is the first error among `replies`, at any depth.
pub fn reply(replies: Vec<Value>, error: Option<&str>) -> Reply {
    let code = error.and_then(|error| error.split(' ').next());
    let raw = Vec::from_iter(replies.iter().map(Value::to_string)).join("; ");
    let variables = json!({"reply": replies.last(), "replies": replies, "error": error, "code": code});
    Reply { variables, raw }
}

/// Splits a command into words, as a shell would.
fn split(command: &str) -> Result<Vec<String>, String> {
    let words = shlex::split(command).ok_or_else(|| format!("`{command}` has a quote that is not closed"))?;
    if words.is_empty() {
        return Err("the command is empty; write one like \"GET key\"".to_owned());
    }
    Ok(words)
}

/// A cluster's error that says that it did nothing with a key.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub kind: Redirect,
    /// For `MOVED` and `ASK`: the slot, and the host and port that serve it. An empty host means the node that
    /// replied.
    pub to: Option<(u16, String, u16)>,
}

impl Refusal {
    fn parse(error: &str) -> Option<Self> {
        let mut words = error.split(' ');
        let kind = match words.next()? {
            "MOVED" => Redirect::Moved,
            "ASK" => Redirect::Ask,
            "TRYAGAIN" => return Some(Self { kind: Redirect::TryAgain, to: None }),
            "CLUSTERDOWN" => return Some(Self { kind: Redirect::ClusterDown, to: None }),
            _ => return None,
        };
        let slot = words.next()?.parse().ok().filter(|slot| usize::from(*slot) < slot::COUNT)?;
        let (host, port) = words.next()?.rsplit_once(':')?;
        Some(Self { kind, to: Some((slot, host.to_owned(), port.parse().ok()?)) })
    }

    /// The refusal among `replies`, if no command on `key` was carried out.
    pub(super) fn find(commands: &[Vec<String>], replies: &[Value], key: &String) -> Option<Self> {
        let mut on_key =
            commands.iter().zip(replies).filter(|(words, _)| words.contains(key) || is_named(words, "EXEC"));
        let is_undone = |reply: &Value| reply["error"].is_string() || reply == "QUEUED";
        let did_nothing = on_key.clone().all(|(_, reply)| is_undone(reply));
        did_nothing.then(|| on_key.find_map(|(_, reply)| Self::parse(reply["error"].as_str()?)))?
    }
}

fn is_named(command: &[String], name: &str) -> bool {
    command[0].eq_ignore_ascii_case(name)
}

/// Where to insert `ASKING`. It applies to the next command, or to a whole transaction if that command begins one.
fn asking_index(commands: &[Vec<String>], key: &String) -> usize {
    let keyed = commands.iter().position(|words| words.contains(key)).unwrap_or(0);
    let boundary =
        commands[..keyed].iter().rposition(|words| is_named(words, "MULTI") || is_named(words, "EXEC"));
    boundary.filter(|boundary| is_named(&commands[*boundary], "MULTI")).unwrap_or(keyed)
}

/// The state that a request may leave on its connection, which would change the meaning of the next request.
#[derive(Debug, Default, PartialEq)]
struct ServerState {
    transaction: bool,
    watch: bool,
    /// Whether the server may now push messages.
    subscription: bool,
}

impl ServerState {
    fn after(commands: &[Vec<String>], replies: &[Value]) -> Self {
        let mut state = Self::default();
        for (words, reply) in commands.iter().zip(replies) {
            // A server that is loading or busy may refuse `EXEC` itself, and stay in the transaction.
            let is_done = reply["error"].as_str().is_none_or(|error| error.starts_with("EXECABORT"));
            match words[0].to_ascii_uppercase().as_str() {
                "MULTI" => state.transaction = true,
                "WATCH" => state.watch = true,
                "UNWATCH" if is_done && !state.transaction => state.watch = false,
                "EXEC" | "DISCARD" if is_done => (state.transaction, state.watch) = (false, false),
                "SUBSCRIBE" | "PSUBSCRIBE" | "SSUBSCRIBE" | "MONITOR" => state.subscription = true,
                _ => {}
            }
        }
        state
    }
}

pub(super) struct Replies {
    pub values: Vec<Value>,
    pub first_error: Option<String>,
    /// Whether no bytes followed the replies.
    is_drained: bool,
}

impl Replies {
    /// Reads `count` replies from at most `max_bytes`, and leaves out the reply at the index `skipped`.
    pub(super) async fn read(
        source: impl AsyncRead + Unpin,
        count: usize,
        skipped: Option<usize>,
        max_bytes: usize,
    ) -> Result<Self, NoReply> {
        let (mut source, mut decoder) = (source.take(max_bytes as u64), Default::default());
        let (mut values, mut first_error) = (Vec::new(), None);
        for number in 0..count {
            match parse_redis_value_async(&mut decoder, &mut source).await {
                Ok(_) if Some(number) == skipped => {}
                Ok(reply) if count_errors_and_lists(&reply) * count > MAX_ERRORS_AND_LISTS => {
                    return Err(NoReply::unreadable("the reply has too many errors and lists to be read"));
                }
                Ok(reply) => values.push(to_json(reply, &mut first_error)?),
                Err(_) if source.limit() == 0 => return Err(NoReply::too_large(max_bytes)),
                Err(error) => {
                    if let Some(refusal) = NoReply::refused_certificate(&error) {
                        return Err(refusal);
                    }
                    if !error.is_io_error() {
                        return Err(NoReply::unreadable("the reply is not in Redis's protocol"));
                    }
                    // A server in protected mode says why, once, and closes.
                    let reason =
                        first_error.map(|reason| format!(", after: {}", text::excerpt(&reason, 200)));
                    let lost = NoReply::lost(format!("{error}{}", reason.unwrap_or_default()));
                    return Err(lost.with_shortage(Shortage::named_in(&error.to_string())));
                }
            }
        }
        Ok(Self { values, first_error, is_drained: decoder.buffer().is_empty() })
    }
}

/// How many errors and lists a reply holds, at whatever depth.
fn count_errors_and_lists(reply: &redis::Value) -> usize {
    match reply {
        redis::Value::Array(items) => 1 + items.iter().map(count_errors_and_lists).sum::<usize>(),
        reply => usize::from(matches!(reply, redis::Value::ServerError(_))),
    }
}

/// An error becomes an object, so that it cannot equal any ordinary reply.
fn to_json(reply: redis::Value, first_error: &mut Option<String>) -> Result<Value, NoReply> {
    use redis::Value as Redis;
    Ok(match reply {
        Redis::Nil => Value::Null,
        Redis::Okay => "OK".into(),
        Redis::Int(number) => number.into(),
        Redis::SimpleString(text) => text.into(),
        Redis::BulkString(bytes) => {
            String::from_utf8(bytes).map_err(|_| NoReply::unreadable("the reply is not text"))?.into()
        }
        Redis::Array(items) => {
            items.into_iter().map(|item| to_json(item, first_error)).collect::<Result<_, _>>()?
        }
        Redis::ServerError(error) => {
            let code = error.code();
            let text = error.details().map_or(code.to_owned(), |details| format!("{code} {details}"));
            first_error.get_or_insert_with(|| text.clone());
            json!({"error": text})
        }
        _ => Err(NoReply::unreadable("the reply is in version 3 of Redis's protocol; leave out HELLO"))?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(text: &str) -> Vec<Vec<String>> {
        text.split(';').map(|command| split(command).unwrap()).collect()
    }

    #[test]
    fn a_refusal_counts_only_if_nothing_was_done_with_the_key() {
        let (moved, aborted) = (json!({"error": "MOVED 7 :6380"}), json!({"error": "EXECABORT"}));
        let refusal = |text, replies: Value| {
            Refusal::find(&commands(text), replies.as_array().unwrap(), &"k".to_owned())
        };
        let expected = Some(Refusal { kind: Redirect::Moved, to: Some((7, String::new(), 6380)) });
        assert_eq!(refusal("MULTI; SADD k 1; EXEC", json!(["OK", moved, aborted])), expected);
        assert_eq!(refusal("MULTI; SADD k 1; EXEC", json!(["OK", "QUEUED", moved])), expected);
        assert_eq!(refusal("SADD k 1; SCARD k", json!([1, moved])), None);
        assert_eq!(refusal("SADD k 1; GET other", json!([1, moved])), None);
        assert_eq!(refusal("SADD k 1", json!([{"error": "MOVED 16384 :1"}])), None);
    }

    #[test]
    fn a_connection_is_kept_only_if_nothing_is_left_on_it() {
        let (busy, aborted) = (json!({"error": "BUSY"}), json!({"error": "EXECABORT"}));
        for (text, replies, is_kept) in [
            ("watch k; multi; sadd k 1; exec", json!(["OK", "OK", "QUEUED", null]), true),
            ("MULTI; SADD k 1; EXEC", json!(["OK", busy, aborted]), true),
            ("MULTI; SADD k 1; EXEC", json!(["OK", "QUEUED", busy]), false),
            ("MULTI; ROLE", json!(["OK", "QUEUED"]), false),
            ("WATCH k; GET k", json!(["OK", "1"]), false),
            ("SUBSCRIBE news", json!([["subscribe", "news", 1]]), false),
        ] {
            let state = ServerState::after(&commands(text), replies.as_array().unwrap());
            assert_eq!(state == ServerState::default(), is_kept, "{text}: {replies}");
        }
    }

    #[test]
    fn errors_and_lists_are_counted_at_any_depth() {
        let reply = redis::parse_redis_value(b"*3\r\n-E\r\n:1\r\n*2\r\n-E\r\n*0\r\n").unwrap();
        assert_eq!(count_errors_and_lists(&reply), 5);
    }

    #[test]
    fn the_reason_for_a_closed_connection_is_kept() {
        let read = Replies::read(&b"-DENIED in protected mode\r\n"[..], 2, None, 1 << 20);
        let error = futures_util::FutureExt::now_or_never(read).unwrap().err().unwrap();
        assert!(error.why.ends_with("after: DENIED in protected mode"), "{error:?}");
    }

    #[test]
    fn asking_goes_just_before_the_key_or_its_transaction() {
        for (text, index) in
            [("SADD k 1", 0), ("AUTH x; MULTI; PING; SADD k 1; EXEC", 1), ("MULTI; EXEC; SADD k 1", 2)]
        {
            assert_eq!(asking_index(&commands(text), &"k".to_owned()), index, "{text}");
        }
    }
}
