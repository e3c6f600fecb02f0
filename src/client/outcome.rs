//! The outcome of one request: what the rules read from the reply, and a description for people.

use crate::history::Phase;
use crate::journal::{Exchange, ReplyKind};
use crate::model::{Node, text};
use crate::transport::{NoReply, Query, Reply};
use crate::workload::{Reading, Request, Variables};

/// How much of a request or a reply `dethrone try` shows.
const SHOWN_CHARS: usize = 1000;

/// How much of a request or a reply the history keeps.
pub const RECORDED_CHARS: usize = 400;

pub struct CallOutcome {
    pub reading: Reading,
    pub query: Query,
    reply: Option<Reply>,
    /// Why there is no reply, or why it cannot be read.
    problem: Option<String>,
    pub unreadable: bool,
}

impl CallOutcome {
    pub fn of(request: &Request, query: Query, scope: &Variables, reply: Result<Reply, NoReply>) -> Self {
        let (reading, problem, unreadable) = match &reply {
            Err(NoReply { phase, why, unreadable, .. }) => {
                (Reading::from_phase(*phase), Some(why.clone()), *unreadable)
            }
            Ok(reply) => match request.read(&scope.with(&reply.variables)) {
                Ok(reading) => (reading, None, false),
                Err(why) => (Reading::from_phase(Phase::Info), Some(why), true),
            },
        };
        Self { reading, query, reply: reply.ok(), problem, unreadable }
    }

    /// The outcome when the protocol itself says that nothing was done, whatever the rules say.
    pub fn refused(query: Query, reply: Option<Reply>) -> Self {
        Self { reading: Reading::from_phase(Phase::Fail), query, reply, problem: None, unreadable: false }
    }

    /// Discards a reading that has turned out to make no sense.
    pub fn mark_unreadable(&mut self, why: String) {
        (self.reading, self.problem, self.unreadable) = (Reading::from_phase(Phase::Info), Some(why), true);
    }

    /// The beginning of the reply, or why there is none or it cannot be read.
    pub fn explanation(&self) -> String {
        match (&self.problem, self.reply.as_ref().map(|reply| text::excerpt(&reply.raw, 200))) {
            (Some(why), Some(reply)) => format!("{why} (the reply was {reply})"),
            (why, reply) => why.clone().or(reply).unwrap_or_default(),
        }
    }

    /// The request and the reply, each in about `limit` characters.
    pub fn describe(&self, request: &Request, limit: usize) -> (String, Option<String>) {
        let reply = self.reply.as_ref().map(|reply| match reply.raw.len() <= limit {
            true => reply.raw.clone(),
            false => reply.summary(&request.rules_as_written(), limit),
        });
        (text::excerpt(&self.query.describe(), limit), reply)
    }

    /// Takes out what expressions see of the reply.
    pub fn take_variables(&mut self) -> Option<serde_json::Value> {
        Some(self.reply.take()?.variables)
    }

    pub fn exchange(&self, request: &Request, node: Node, group: Option<String>) -> Exchange {
        let reply_kind = match (self.reading.phase, self.reading.leads, &self.reply) {
            _ if self.unreadable => ReplyKind::Unreadable,
            (Phase::Ok, Some(true), _) => ReplyKind::Claim,
            (Phase::Ok, ..) => ReplyKind::Ok,
            (_, _, None) => ReplyKind::NoReply,
            (Phase::Fail, ..) => ReplyKind::Fail,
            _ => ReplyKind::Unmatched,
        };
        let (sent, reply) = self.describe(request, SHOWN_CHARS);
        let reading = self.problem.clone().unwrap_or_else(|| self.reading.to_string());
        Exchange { purpose: request.purpose.to_string(), node, group, sent, reply, reply_kind, reading }
    }
}
