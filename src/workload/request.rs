//! What to ask a node, and how to read its reply. Pure: the transports are in `client`.

use std::time::Duration;

use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Method, Url};
use serde_json::{Value, json};

use super::file::{self, Text};
use super::language::{Expression, Scope, render};
use crate::history::Phase;
use crate::model::{Epoch, text};
use crate::source::{Mistake, Source};

/// One kind of operation: a probe, a write, a read or a readiness check.
#[derive(Debug)]
pub struct Request {
    pub http: Http,
    /// The pause between two of them to one node.
    pub every: Duration,
    /// How long to wait for the reply before the outcome is unknown.
    pub timeout: Duration,
    pub(super) rules: Rules,
}

/// An HTTP request, as templates.
#[derive(Debug)]
pub struct Http {
    method: Method,
    url: String,
    body: Option<String>,
    headers: Vec<(HeaderName, String)>,
}

/// The expressions that read a reply. With no `ok`, every reply is one.
#[derive(Debug, Default)]
pub(super) struct Rules {
    pub ok: Option<Expression>,
    pub fail: Option<Expression>,
    pub leads: Option<Expression>,
    pub epoch: Option<Expression>,
    pub leader: Option<Expression>,
    pub value: Option<Expression>,
}

/// What a reply said.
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
    /// An outcome with nothing more to it.
    pub fn bare(phase: Phase) -> Self {
        Self { phase, leads: None, epoch: None, leader: None, value: None }
    }
}

impl Http {
    /// Validates the request by rendering it in each of the scopes in which it will be sent.
    pub(super) fn new(source: &Source, http: &file::Http, scopes: &[Scope]) -> Result<Self, Mistake> {
        let checked = |template: &Text, check: fn(&str) -> Result<(), String>| {
            source.take(template, |template| {
                scopes.iter().try_for_each(|scope| check(&render(template, scope)?))?;
                Ok(template.clone())
            })
        };
        let method = source.take_optional(&http.method, |method| {
            let known = ["GET", "POST", "PUT", "PATCH", "DELETE", "HEAD", "OPTIONS"];
            let parsed = method.to_uppercase().parse().ok();
            parsed
                .filter(|method: &Method| known.contains(&method.as_str()))
                .ok_or_else(|| format!("unknown method `{method}`; use one of: {}", known.join(", ")))
        })?;
        let headers = http.headers.iter().map(|(name, value)| {
            let name = source.take(name, |name| {
                name.parse().map_err(|_| format!("`{name}` cannot name a header; use letters and dashes"))
            })?;
            Ok((name, checked(value, |value| header_value(value).map(drop))?))
        });
        Ok(Self {
            method: method.unwrap_or(if http.body.is_some() { Method::POST } else { Method::GET }),
            url: checked(&http.url, |text| url(text).map(drop))?,
            body: http.body.as_ref().map(|body| checked(body, |_| Ok(()))).transpose()?,
            headers: headers.collect::<Result<_, _>>()?,
        })
    }

    /// The request to send.
    pub fn render(&self, scope: &Scope) -> Result<reqwest::Request, String> {
        let mut request = reqwest::Request::new(self.method.clone(), url(&render(&self.url, scope)?)?);
        let headers = self
            .headers
            .iter()
            .map(|(name, value)| Ok((name.clone(), header_value(&render(value, scope)?)?)));
        *request.headers_mut() = headers.collect::<Result<HeaderMap, String>>()?;
        *request.body_mut() = self.body.as_ref().map(|body| render(body, scope)).transpose()?.map(Into::into);
        Ok(request)
    }

    /// The scope in which a reply is read. A body that is not JSON leaves `json` undefined.
    pub fn reply(scope: &Scope, status: u16, text: &str) -> Scope {
        match serde_json::from_str::<Value>(text) {
            Ok(json) => scope.with(json!({"status": status, "text": text, "json": json})),
            Err(_) => scope.with(json!({"status": status, "text": text})),
        }
    }
}

fn url(text: &str) -> Result<Url, String> {
    let example = "write one like \"http://{{ node.ip }}:8000/status\"";
    let url = Url::parse(text).map_err(|error| format!("`{text}` is not a URL ({error}); {example}"))?;
    match (url.scheme(), url.host_str()) {
        ("http", Some("localhost" | "127.0.0.1" | "0.0.0.0" | "[::1]")) => {
            Err(format!("clients run outside the nodes, so `{text}` reaches none of them; {example}"))
        }
        ("http", _) => Ok(url),
        _ => Err(format!("`{text}` does not begin with http://; {example}")),
    }
}

fn header_value(text: &str) -> Result<HeaderValue, String> {
    text.parse().map_err(|_| format!("`{text}` cannot be a header's value; keep it to one line"))
}

impl Request {
    /// Reads a reply. An error means that an expression could not, so the outcome is unknown.
    pub fn read(&self, reply: &Scope) -> Result<Reading, String> {
        let rules = &self.rules;
        let holds = |rule: &Option<Expression>| rule.as_ref().map(|rule| rule.holds(reply)).transpose();
        // A refusal often lacks the fields that `ok` looks at, so `fail` gets its turn regardless.
        match (holds(&rules.ok), holds(&rules.fail)) {
            (Ok(Some(true)), Ok(Some(true))) => return Err("`ok` and `fail` are both true".to_owned()),
            (Ok(Some(true) | None), _) => {}
            (_, Ok(Some(true))) => return Ok(Reading::bare(Phase::Fail)),
            (Err(error), _) | (_, Err(error)) => return Err(error),
            _ => return Ok(Reading::bare(Phase::Info)),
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
            value: extract(&rules.value, reply, |value| set_of_values(value).map(Some))?,
        })
    }
}

fn extract<T>(
    rule: &Option<Expression>,
    reply: &Scope,
    convert: impl FnOnce(Value) -> Result<Option<T>, String>,
) -> Result<Option<T>, String> {
    let Some(rule) = rule else { return Ok(None) };
    convert(rule.value(reply)?).map_err(|problem| rule.complain(&problem))
}

/// Clients write only whole numbers. Anything else in a read shows that the expression is wrong,
/// and would be taken for the loss of every write.
fn set_of_values(value: Value) -> Result<Value, String> {
    let is_whole = |item: &&Value| item.is_u64() || item.as_str().is_some_and(|id| id.parse::<u64>().is_ok());
    let wrong = value.as_array().map_or(Some(&value), |items| items.iter().find(|item| !is_whole(item)));
    match wrong {
        Some(wrong) => {
            let wrong = text::excerpt(&wrong.to_string(), 60);
            Err(format!("it must be a list of the numbers that were written, but has {wrong}"))
        }
        None => Ok(value),
    }
}
