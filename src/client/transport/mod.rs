//! The ways to reach a node, a file each. Every one makes one attempt on one connection, and bounds what it reads.

pub mod driver;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzz;
mod http;
mod inside;
mod names;
mod postgres;
pub mod redis;
mod tcp;
mod zookeeper;

use std::error::Error;
use std::fmt::Display;

use super::Shared;
use super::errand::Arguments;
use crate::history::Phase;
use crate::journal::Shortage;
use crate::workload::{Member, Query, Reply, Request};

/// One sending, apart from what is sent.
pub struct Call<'a> {
    pub shared: &'a Shared,
    pub position: usize,
    pub group: usize,
    pub request: &'a Request,
    pub arguments: Arguments,
    /// Whether it follows an `ASK`.
    pub is_asking: bool,
}

impl Call<'_> {
    fn member(&self) -> &Member {
        &self.shared.workload.members[self.position]
    }

    fn is_write(&self) -> bool {
        self.arguments.value.is_some()
    }

    fn room(&self) -> usize {
        self.request.largest_reply_bytes
    }
}

/// Why there is no reply.
#[derive(Clone, Debug)]
pub struct NoReply {
    /// `Fail` if the request was certainly never sent, else `Info`.
    pub phase: Phase,
    pub why: String,
    /// Whether the node may well have answered, and the trouble is in the reading. No check holds that against it.
    pub unreadable: bool,
    /// What the harness has run out of, if that is why. The run then ends.
    pub shortage: Option<Shortage>,
}

impl NoReply {
    pub fn unsent(why: impl Display) -> Self {
        Self { phase: Phase::Fail, why: why.to_string(), unreadable: false, shortage: None }
    }

    pub fn lost(why: impl Display) -> Self {
        Self { phase: Phase::Info, why: why.to_string(), unreadable: false, shortage: None }
    }

    pub fn garbled(why: impl Display) -> Self {
        Self { unreadable: true, ..Self::lost(why) }
    }

    /// Blames the harness in place of the node, if there is a shortage.
    fn or_short_of(self, shortage: Option<Shortage>) -> Self {
        Self { unreadable: self.unreadable || shortage.is_some(), shortage, ..self }
    }

    /// A connection could not be opened.
    fn unconnected(error: impl Error + 'static) -> Self {
        Self::unsent(root_cause(&error)).or_short_of(Shortage::behind(&error))
    }

    /// A connection failed after something may have been sent on it.
    fn disconnected(error: impl Error + 'static) -> Self {
        Self::lost(root_cause(&error)).or_short_of(Shortage::behind(&error))
    }

    /// An agent or the driver could not do its part.
    fn unhelped(why: impl Display) -> Self {
        Self::garbled(&why).or_short_of(Shortage::named_in(&why.to_string()))
    }

    /// A write stopped inside a transaction. Its reply may look like an acknowledgement, but closing undoes it.
    fn uncommitted(ending: &str) -> Self {
        Self::garbled(format!("the write left its transaction open; end it with `{ending}`"))
    }

    fn too_large(room: usize) -> Self {
        Self::garbled(format!(
            "the reply is larger than the limit of {} MiB, which `limit-mib` sets",
            room >> 20
        ))
    }
}

/// The innermost cause, which is the one that a person can act on.
fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| (*error).source()).last().unwrap_or(error).to_string()
}

/// One client's connection, opened when it is first needed and kept for as long as the node allows.
///
/// A transport takes what it keeps out of here while it waits, so a time-out drops the connection.
#[derive(Default)]
pub struct Connection {
    http: Option<reqwest::Client>,
    redis: Option<tokio::net::TcpStream>,
    postgres: Option<postgres::Session>,
    zookeeper: Option<zookeeper::Session>,
    driver: Option<driver::Client>,
    /// How many lines of a log it has been told of.
    known_lines: Option<u64>,
    /// What the node would have replied, in turn, at moments between the last exchange and the one before.
    pub passed: Vec<Reply>,
    /// Whether the last reply sent the client elsewhere, with nothing done.
    pub refusal: Option<redis::Refusal>,
}

impl Connection {
    pub async fn exchange(&mut self, query: &Query, call: &Call<'_>) -> Result<Reply, NoReply> {
        match query {
            Query::Http(query) => http::exchange(&mut self.http, query, call).await,
            Query::Redis(query) => {
                let (reply, refusal) = redis::exchange(&mut self.redis, query, call).await?;
                self.refusal = refusal;
                Ok(reply)
            }
            Query::Tcp(query) => tcp::exchange(query, call).await,
            Query::Exec(words) => inside::exec(words, call).await,
            Query::Postgres(query) => postgres::exchange(&mut self.postgres, query, call).await,
            Query::ZooKeeper(query) => zookeeper::exchange(&mut self.zookeeper, query, call).await,
            Query::Log(watch) => inside::recall(&mut self.known_lines, &mut self.passed, watch, call).await,
            Query::Driver(arguments) => driver::exchange(&mut self.driver, arguments, call).await,
        }
    }
}
