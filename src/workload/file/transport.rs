//! How a workload file says what to send. Text is a template.

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Table, Text, Words};

/// An HTTP or HTTPS request. Expressions see `status`, `text` and `json`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { url = \"http://{{ node.ip }}:8000/\" }")]
pub struct Http {
    pub url: Text,
    /// GET by default, or POST if there is a body.
    pub method: Option<Text>,
    pub body: Option<Text>,
    #[serde(default)]
    pub headers: Table<Text>,
}

/// Commands in Redis's protocol, sent together on one connection. Expressions see `replies`, `reply`, `error`
/// and `code`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { commands = [\"ROLE\"] }")]
pub struct Redis {
    pub commands: Words,
    /// The default is 6379.
    pub port: Option<u16>,
    /// The key that a write is about. With it, clients that follow a cluster's redirects write too.
    pub route: Option<Text>,
}

/// Text on a new TCP connection. Expressions see `text` and `json`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { port = 7000, send = \"status\\n\" }")]
pub struct Tcp {
    pub port: u16,
    pub send: Option<Text>,
    /// The text that ends the reply. Without it, the node must close the connection.
    pub until: Option<Text>,
}

/// SQL for PostgreSQL. Expressions see `rows`, `error` and `code`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { query = \"select 1\" }")]
pub struct Postgres {
    pub query: Text,
    /// The default is 5432.
    pub port: Option<u16>,
    /// The default is postgres.
    pub user: Option<Text>,
    pub password: Option<Text>,
    /// The default is the user's name.
    pub database: Option<Text>,
}

/// One call in a ZooKeeper session. Expressions see `code`, `zxid` and `children`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { create = \"/set/{{ value }}\" }")]
pub struct ZooKeeper {
    /// The path of an empty node to make.
    pub create: Option<Text>,
    /// The path whose children to list, after a sync.
    pub children: Option<Text>,
    /// The default is 2181.
    pub port: Option<u16>,
}

/// The last line of a process's output that a pattern finds. Expressions see `text` and `captures`.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { matching = \"became leader|stepped down\" }")]
pub struct Log {
    /// A regular expression that finds every line that announces a change, either way.
    pub matching: Text,
    /// The default is `main`.
    pub process: Option<Text>,
}
