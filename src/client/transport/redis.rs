//! Redis's protocol: several commands at once on one connection, and the refusals of a cluster.

use redis::{Cmd, parse_redis_value_async};
use serde_json::{Value, json};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{Call, NoReply, tcp};
use crate::history::Redirect;
use crate::journal::Shortage;
use crate::model::{slot, text};
use crate::workload::{self, Redis, Reply};

/// An error or a list takes a few bytes on the wire, and hundreds in memory.
const MOST_ERRORS_AND_LISTS: usize = 100_000;

/// A cluster's word that it did nothing with a key.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub kind: Redirect,
    /// For `MOVED` and `ASK`: the slot, and the host and port that have it. An empty host is the same host.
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
    pub(super) fn among(commands: &[Vec<String>], replies: &[Value], key: &String) -> Option<Self> {
        let mut acts =
            commands.iter().zip(replies).filter(|(words, _)| words.contains(key) || is(words, "EXEC"));
        let is_undone = |reply: &Value| reply["error"].is_string() || reply == "QUEUED";
        acts.clone()
            .all(|(_, reply)| is_undone(reply))
            .then(|| acts.find_map(|(_, reply)| Self::parse(reply["error"].as_str()?)))?
    }
}

pub fn is(command: &[String], name: &str) -> bool {
    command[0].eq_ignore_ascii_case(name)
}

/// `ASKING` holds for the next command, or for a whole transaction if that begins one.
fn place_of_asking(commands: &[Vec<String>], key: &String) -> usize {
    let keyed = commands.iter().position(|words| words.contains(key)).unwrap_or(0);
    let edge = commands[..keyed].iter().rposition(|words| is(words, "MULTI") || is(words, "EXEC"));
    edge.filter(|edge| is(&commands[*edge], "MULTI")).unwrap_or(keyed)
}

/// What a request may have left on its connection that would change the meaning of the next one.
#[derive(Debug, Default, PartialEq)]
struct Leftovers {
    transaction: bool,
    watch: bool,
    /// Whether the server may now send what nobody has asked for.
    subscription: bool,
}

impl Leftovers {
    fn after(commands: &[Vec<String>], replies: &[Value]) -> Self {
        let mut left = Self::default();
        for (words, reply) in commands.iter().zip(replies) {
            // A server that is loading or busy may refuse `EXEC` itself, and stay in the transaction.
            let is_done = reply["error"].as_str().is_none_or(|error| error.starts_with("EXECABORT"));
            match words[0].to_ascii_uppercase().as_str() {
                "MULTI" => left.transaction = true,
                "WATCH" => left.watch = true,
                "UNWATCH" if is_done && !left.transaction => left.watch = false,
                "EXEC" | "DISCARD" if is_done => (left.transaction, left.watch) = (false, false),
                "SUBSCRIBE" | "PSUBSCRIBE" | "SSUBSCRIBE" | "MONITOR" => left.subscription = true,
                _ => {}
            }
        }
        left
    }
}

pub async fn exchange(
    kept: &mut Option<TcpStream>,
    query: &Redis,
    call: &Call<'_>,
) -> Result<(Reply, Option<Refusal>), NoReply> {
    let commands: Result<Vec<_>, _> =
        query.commands.iter().map(|command| workload::redis_words(command)).collect();
    let commands = commands.map_err(NoReply::unsent)?;
    let asking = query.route.as_ref().filter(|_| call.is_asking).map(|key| place_of_asking(&commands, key));
    let mut packed = Vec::from_iter(commands.iter().map(|words| Cmd::new().arg(words).get_packed_command()));
    asking.inspect(|at| packed.insert(*at, redis::cmd("ASKING").get_packed_command()));

    let mut stream = match kept.take().filter(tcp::is_quiet) {
        Some(stream) => stream,
        None => tcp::connect(query.port, call).await?,
    };
    stream.write_all(&packed.concat()).await.map_err(NoReply::disconnected)?;
    let Replies { values, first_error, is_alone } =
        Replies::read(&mut stream, packed.len(), asking, call.room()).await?;
    let left = Leftovers::after(&commands, &values);
    *kept = (is_alone && left == Leftovers::default()).then_some(stream);
    if call.is_write() && left.transaction && !commands.iter().any(|words| is(words, "EXEC")) {
        return Err(NoReply::uncommitted("EXEC"));
    }
    let refusal = query.route.as_ref().and_then(|key| Refusal::among(&commands, &values, key));
    Ok((Reply::redis(values, first_error.as_deref()), refusal))
}

pub(super) struct Replies {
    pub values: Vec<Value>,
    pub first_error: Option<String>,
    /// Whether nothing followed them.
    is_alone: bool,
}

impl Replies {
    /// Reads `count` in at most `room` bytes, and leaves out the one at `skipped`.
    pub(super) async fn read(
        source: impl AsyncRead + Unpin,
        count: usize,
        skipped: Option<usize>,
        room: usize,
    ) -> Result<Self, NoReply> {
        let (mut source, mut decoder) = (source.take(room as u64), Default::default());
        let (mut values, mut first_error) = (Vec::new(), None);
        for number in 0..count {
            match parse_redis_value_async(&mut decoder, &mut source).await {
                Ok(_) if Some(number) == skipped => {}
                Ok(reply) if bulk(&reply) * count > MOST_ERRORS_AND_LISTS => {
                    return Err(NoReply::garbled("the reply has too many errors and lists to be read"));
                }
                Ok(reply) => values.push(plain(reply, &mut first_error)?),
                Err(_) if source.limit() == 0 => return Err(NoReply::too_large(room)),
                Err(error) if error.is_io_error() => {
                    // A server in protected mode says why, once, and closes.
                    let said = first_error.map(|said| format!(", after: {}", text::excerpt(&said, 200)));
                    let lost = NoReply::lost(format!("{error}{}", said.unwrap_or_default()));
                    return Err(lost.or_short_of(Shortage::named_in(&error.to_string())));
                }
                Err(_) => return Err(NoReply::garbled("the reply is not in Redis's protocol")),
            }
        }
        Ok(Self { values, first_error, is_alone: decoder.buffer().is_empty() })
    }
}

/// How many errors and lists a reply holds, at whatever depth.
fn bulk(reply: &redis::Value) -> usize {
    match reply {
        redis::Value::Array(items) => 1 + items.iter().map(bulk).sum::<usize>(),
        reply => usize::from(matches!(reply, redis::Value::ServerError(_))),
    }
}

/// An error becomes an object, so that it equals no answer.
fn plain(reply: redis::Value, first_error: &mut Option<String>) -> Result<Value, NoReply> {
    use redis::Value as Redis;
    Ok(match reply {
        Redis::Nil => Value::Null,
        Redis::Okay => "OK".into(),
        Redis::Int(number) => number.into(),
        Redis::SimpleString(text) => text.into(),
        Redis::BulkString(bytes) => {
            String::from_utf8(bytes).map_err(|_| NoReply::garbled("the reply is not text"))?.into()
        }
        Redis::Array(items) => {
            items.into_iter().map(|item| plain(item, first_error)).collect::<Result<_, _>>()?
        }
        Redis::ServerError(error) => {
            let text = error
                .details()
                .map_or(error.code().to_owned(), |details| format!("{} {details}", error.code()));
            first_error.get_or_insert_with(|| text.clone());
            json!({"error": text})
        }
        _ => return Err(NoReply::garbled("the reply is in version 3 of Redis's protocol; leave out HELLO")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn commands(text: &str) -> Vec<Vec<String>> {
        text.split(';').map(|command| workload::redis_words(command).unwrap()).collect()
    }

    #[test]
    fn a_refusal_counts_only_if_nothing_was_done_with_the_key() {
        let (moved, aborted) = (json!({"error": "MOVED 7 :6380"}), json!({"error": "EXECABORT"}));
        let refusal = |text, replies: Value| {
            Refusal::among(&commands(text), replies.as_array().unwrap(), &"k".to_owned())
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
            let left = Leftovers::after(&commands(text), replies.as_array().unwrap());
            assert_eq!(left == Leftovers::default(), is_kept, "{text}: {replies}");
        }
    }

    #[test]
    fn errors_and_lists_are_counted_at_any_depth() {
        let reply = redis::parse_redis_value(b"*3\r\n-E\r\n:1\r\n*2\r\n-E\r\n*0\r\n").unwrap();
        assert_eq!(bulk(&reply), 5);
    }

    #[test]
    fn the_reason_for_a_closed_connection_is_kept() {
        let read = Replies::read(&b"-DENIED in protected mode\r\n"[..], 2, None, 1 << 20);
        let trouble = futures_util::FutureExt::now_or_never(read).unwrap().err().unwrap();
        assert!(trouble.why.ends_with("after: DENIED in protected mode"), "{trouble:?}");
    }

    #[test]
    fn asking_goes_just_before_the_key_or_its_transaction() {
        for (text, place) in
            [("SADD k 1", 0), ("AUTH x; MULTI; PING; SADD k 1; EXEC", 1), ("MULTI; EXEC; SADD k 1", 2)]
        {
            assert_eq!(place_of_asking(&commands(text), &"k".to_owned()), place, "{text}");
        }
    }
}
