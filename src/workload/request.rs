//! What to ask a node, and how to read its reply.

use std::fmt;
use std::time::Duration;

use serde_json::Value;

use super::template::{Expression, Variables};
use crate::history::Phase;
use crate::model::{Epoch, text};
use crate::transport::{Purpose, Query};

/// One kind of operation.
#[derive(Debug)]
pub struct Request {
    pub purpose: Purpose,
    pub query: Query,
    /// The interval between two such requests to one node.
    pub every: Duration,
    /// How long to wait for the reply before the outcome is unknown.
    pub timeout: Duration,
    /// Many replies are in flight at once, so only the requests that may need it get a large limit.
    pub max_reply_bytes: usize,
    pub(super) rules: ReplyRules,
}

/// The expressions that read a reply. Without `ok`, every reply counts as a success.
#[derive(Debug, Default)]
pub(super) struct ReplyRules {
    pub ok: Option<Expression>,
    pub fail: Option<Expression>,
    pub leads: Option<Expression>,
    pub epoch: Option<Expression>,
    pub leader: Option<Expression>,
    pub value: Option<Expression>,
}

/// What the rules found in a reply.
#[derive(Debug, PartialEq)]
pub struct Reading {
    pub phase: Phase,
    pub leads: Option<bool>,
    pub epoch: Option<Epoch>,
    /// The leader, in the system's own terms.
    pub leader: Option<String>,
    pub value: Option<Value>,
}

impl Reading {
    pub fn from_phase(phase: Phase) -> Self {
        Self { phase, leads: None, epoch: None, leader: None, value: None }
    }
}

impl fmt::Display for Reading {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            match (self.phase, self.leads) {
                (_, Some(leads)) => Some(format!("leads = {leads}")),
                (Phase::Ok, _) => Some("ok".to_owned()),
                (Phase::Fail, _) => Some("fail".to_owned()),
                _ => Some("no rule matched, so the outcome is unknown".to_owned()),
            },
            self.epoch.as_ref().map(|epoch| format!("epoch = {epoch}")),
            self.leader.as_ref().map(|leader| format!("leader = {leader}")),
            self.value.as_ref().map(|value| match value {
                Value::Array(values) => format!("value = [{}]", text::listed(values, 5)),
                Value::Null => "value = none".to_owned(),
                value => format!("value = {value}"),
            }),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join(", "))
    }
}

impl Request {
    /// The text of all the request's expressions.
    pub fn rules_as_written(&self) -> String {
        let ReplyRules { ok, fail, leads, epoch, leader, value } = &self.rules;
        let rules = [ok, fail, leads, epoch, leader, value].into_iter().flatten();
        Vec::from_iter(rules.map(|rule| rule.source.as_str())).join(" ")
    }

    /// Applies the rules to a reply. An error means that an expression failed, so the outcome is unknown.
    pub fn read(&self, reply: &Variables) -> Result<Reading, String> {
        let rules = &self.rules;
        let holds = |rule: &Option<Expression>| rule.as_ref().map(|rule| rule.holds(reply)).transpose();
        // A refusal often lacks the fields that `ok` looks at, so `fail` is evaluated even if `ok` has an error.
        match (holds(&rules.ok), holds(&rules.fail)) {
            (Ok(Some(true)), Ok(Some(true))) => return Err("`ok` and `fail` are both true".to_owned()),
            (Ok(Some(true) | None), _) => {}
            (_, Ok(Some(true))) => return Ok(Reading::from_phase(Phase::Fail)),
            (Err(error), _) | (_, Err(error)) => return Err(error),
            _ => return Ok(Reading::from_phase(Phase::Info)),
        }
        Ok(Reading {
            phase: Phase::Ok,
            leads: holds(&rules.leads)?,
            epoch: extract(&rules.epoch, reply, |value| match value {
                Value::Null => Ok(None),
                value => Epoch::from_json(&value).map(Some),
            })?,
            leader: extract(&rules.leader, reply, |value| match value {
                Value::Null => Ok(None),
                Value::String(id) => Ok(Some(id)),
                Value::Number(id) => Ok(Some(id.to_string())),
                other => Err(format!("it must be a node's name, address or index, not {other}")),
            })?,
            value: extract(&rules.value, reply, |value| {
                if self.purpose == Purpose::RegisterRead { register_value(value) } else { set_values(value) }
                    .map(Some)
            })?,
        })
    }
}

fn extract<T>(
    rule: &Option<Expression>,
    reply: &Variables,
    convert: impl FnOnce(Value) -> Result<Option<T>, String>,
) -> Result<Option<T>, String> {
    let Some(rule) = rule else { return Ok(None) };
    convert(rule.value(reply)?).map_err(|problem| rule.error(&problem))
}

/// Clients write only whole numbers. Anything else in a read shows that the expression is wrong, and must not be held
/// against the system.
fn as_number(value: &Value) -> Option<u64> {
    value.as_u64().or_else(|| value.as_str()?.parse().ok())
}

/// Written values begin at 1. A 0 is refused, since the `int` filter turns any other text into 0.
fn register_value(value: Value) -> Result<Value, String> {
    let expected = "a number that was written, or `none` for an empty register";
    match as_number(&value) {
        Some(number @ 1..) => Ok(number.into()),
        _ if value.is_null() => Ok(value),
        _ => Err(format!("it must be {expected}, but is {}", text::excerpt(&value.to_string(), 60))),
    }
}

fn set_values(value: Value) -> Result<Value, String> {
    let wrong =
        value.as_array().map_or(Some(&value), |items| items.iter().find(|item| as_number(item).is_none()));
    let Some(wrong) = wrong.map(|wrong| text::excerpt(&wrong.to_string(), 60)) else { return Ok(value) };
    Err(format!("it must be a list of the numbers that were written, but has {wrong}"))
}
