//! What to send to a node, by each transport. A workload keeps it as templates, and renders it for each sending.

use std::collections::BTreeMap;
use std::fmt;

use reqwest::Method;
use reqwest::header::HeaderName;
use serde::{Deserialize, Serialize};

use super::language::{Scope, render};

#[derive(Clone, Debug, PartialEq)]
pub enum Query {
    Http(Http),
    Redis(Redis),
    Tcp(Tcp),
    Exec(Vec<String>),
    Postgres(Postgres),
    ZooKeeper(ZooKeeper),
    Log(Watch),
    Driver(BTreeMap<String, String>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Http {
    pub method: Method,
    pub url: String,
    pub body: Option<String>,
    pub headers: Vec<(HeaderName, String)>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Redis {
    pub port: u16,
    /// Each as one would type it, with quotes round a word that has spaces.
    pub commands: Vec<String>,
    /// The key by which a cluster routes the commands.
    pub route: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Tcp {
    pub port: u16,
    pub send: String,
    pub until: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Postgres {
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: Option<String>,
    pub query: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ZooKeeper {
    pub port: u16,
    /// Whether to make the node at `path`, or else to list its children.
    pub creates: bool,
    pub path: String,
}

/// The lines of one process that a regular expression finds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Watch {
    pub process: String,
    pub pattern: String,
}

impl Query {
    pub fn render(&self, scope: &Scope) -> Result<Self, String> {
        let mut query = self.clone();
        for template in query.templates() {
            *template = render(template, scope)?;
        }
        Ok(query)
    }

    pub(super) fn templates(&mut self) -> Vec<&mut String> {
        match self {
            Self::Http(Http { url, body, headers, .. }) => {
                headers.iter_mut().map(|(_, value)| value).chain(body).chain([url]).collect()
            }
            Self::Redis(Redis { commands, route, .. }) => commands.iter_mut().chain(route).collect(),
            Self::Tcp(Tcp { send, until, .. }) => until.iter_mut().chain([send]).collect(),
            Self::Exec(words) => words.iter_mut().collect(),
            Self::Postgres(Postgres { user, password, database, query, .. }) => {
                [user, query].into_iter().chain(password).chain(database).collect()
            }
            Self::ZooKeeper(ZooKeeper { path, .. }) => vec![path],
            Self::Log(Watch { pattern, .. }) => vec![pattern],
            Self::Driver(arguments) => arguments.values_mut().collect(),
        }
    }
}

/// For a person. Headers and passwords are left out.
impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Http(Http { method, url, body: None, .. }) => write!(f, "{method} {url}"),
            Self::Http(Http { method, url, body: Some(body), .. }) => write!(f, "{method} {url} {body}"),
            Self::Redis(redis) => f.write_str(&redis.commands.join("; ")),
            Self::Tcp(Tcp { port, send, .. }) => write!(f, "{send:?} to port {port}"),
            Self::Exec(words) => {
                f.write_str(&shlex::try_join(words.iter().map(String::as_str)).unwrap_or_default())
            }
            Self::Postgres(postgres) => f.write_str(postgres.query.trim()),
            Self::ZooKeeper(ZooKeeper { creates: true, path, .. }) => write!(f, "create {path}"),
            Self::ZooKeeper(ZooKeeper { path, .. }) => write!(f, "sync and list {path}"),
            Self::Log(Watch { process, pattern }) => {
                write!(f, "the last line of `{process}` that matches {pattern}")
            }
            Self::Driver(arguments) => write!(f, "to the driver, with args {}", serde_json::json!(arguments)),
        }
    }
}
