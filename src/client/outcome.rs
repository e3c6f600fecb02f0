//! What came of one request: the reading, and what a person needs in order to follow it.

use super::transport::NoReply;
use crate::history::Phase;
use crate::journal::{Exchange, Fate};
use crate::model::{Node, text};
use crate::workload::{Query, Reading, Reply, Request, Scope};

/// How much of a request or a reply is shown, in characters.
const SHOWN: usize = 1000;

/// The same, for each line of the history.
const RECORDED: usize = 400;

pub struct Outcome {
    pub reading: Reading,
    pub query: Query,
    reply: Option<Reply>,
    /// Why there is no reply, or why it cannot be read.
    trouble: Option<String>,
    pub unreadable: bool,
}

impl Outcome {
    pub fn of(request: &Request, query: Query, scope: &Scope, reply: Result<Reply, NoReply>) -> Self {
        let (reading, trouble, unreadable) = match &reply {
            Err(NoReply { phase, why, unreadable, .. }) => {
                (Reading::bare(*phase), Some(why.clone()), *unreadable)
            }
            Ok(reply) => match request.read(&scope.with(&reply.names)) {
                Ok(reading) => (reading, None, false),
                Err(why) => (Reading::bare(Phase::Info), Some(why), true),
            },
        };
        Self { reading, query, reply: reply.ok(), trouble, unreadable }
    }

    /// The protocol itself says that nothing was done.
    pub fn refused(query: Query, reply: Option<Reply>) -> Self {
        Self { reading: Reading::bare(Phase::Fail), query, reply, trouble: None, unreadable: false }
    }

    /// Takes back the reading, which turns out to make no sense.
    pub fn disown(&mut self, why: String) {
        (self.reading, self.trouble, self.unreadable) = (Reading::bare(Phase::Info), Some(why), true);
    }

    /// The beginning of the reply, or why there is none or it cannot be read.
    pub fn remark(&self) -> String {
        match (&self.trouble, self.reply.as_ref().map(|reply| text::excerpt(&reply.raw, 200))) {
            (Some(why), Some(reply)) => format!("{why} (the reply was {reply})"),
            (why, reply) => why.clone().or(reply).unwrap_or_default(),
        }
    }

    /// The request and the reply, as the history keeps them.
    pub fn record(&self, request: &Request) -> (Option<String>, Option<String>) {
        let (sent, reply) = self.words(request, RECORDED);
        (Some(sent), reply)
    }

    fn words(&self, request: &Request, limit: usize) -> (String, Option<String>) {
        let reply = self.reply.as_ref().map(|reply| reply.gist(&request.rules_as_written(), limit));
        (text::excerpt(&self.query.to_string(), limit), reply)
    }

    pub fn exchange(&self, request: &Request, node: Node, group: Option<String>) -> Exchange {
        let fate = match (self.reading.phase, self.reading.leads, &self.reply) {
            _ if self.unreadable => Fate::Unreadable,
            (Phase::Ok, Some(true), _) => Fate::Claim,
            (Phase::Ok, ..) => Fate::Ok,
            (_, _, None) => Fate::NoReply,
            (Phase::Fail, ..) => Fate::Fail,
            _ => Fate::Unmatched,
        };
        let (sent, reply) = self.words(request, SHOWN);
        Exchange {
            purpose: request.purpose.to_owned(),
            node,
            group,
            sent,
            reply,
            fate,
            reading: self.trouble.clone().unwrap_or_else(|| self.reading.to_string()),
        }
    }
}
