//! A workload file as it is written. Values keep their places, so that a mistake can be pointed at.

use std::collections::BTreeMap;

use serde::Deserialize;
use toml::{Spanned, Value};

use super::FaultKind;

pub type Text = Spanned<String>;
pub type Table<T> = BTreeMap<Spanned<String>, T>;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(default)]
    pub description: String,
    pub nodes: Spanned<i64>,
    pub quorum: Option<Spanned<i64>>,
    pub failover: Text,
    pub tolerates: Option<Vec<FaultKind>>,
    #[serde(default)]
    pub torn: bool,
    #[serde(default)]
    pub params: BTreeMap<String, Value>,
    #[serde(default)]
    pub env: Table<Text>,
    #[serde(default)]
    pub files: Table<Text>,
    pub image: Option<Text>,
    pub build: Option<Build>,
    #[serde(default)]
    pub process: Table<Process>,
    pub ready: Option<Ready>,
    #[serde(default)]
    pub pool: Table<Pool>,
    #[serde(default)]
    pub command: BTreeMap<String, Command>,
    pub probe: Probe,
    pub write: Option<Write>,
    pub read: Option<Read>,
    #[serde(default)]
    pub promises: Table<Value>,
    #[serde(default)]
    pub variant: BTreeMap<String, Variant>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [pool.store]")]
pub struct Pool {
    pub nodes: Option<Spanned<i64>>,
    pub role: PoolRole,
    pub env: Table<Text>,
    pub files: Table<Text>,
    pub image: Option<Text>,
    pub build: Option<Build>,
    pub process: Table<Process>,
    pub ready: Option<Ready>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PoolRole {
    #[default]
    Support,
    Candidate,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { context = \".\" }")]
pub struct Build {
    pub context: Text,
    pub dockerfile: Option<Text>,
    #[serde(default)]
    pub args: Table<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as [process.main]")]
pub struct Process {
    pub command: Option<Spanned<Vec<Text>>>,
    pub args: Option<Spanned<Vec<Text>>>,
    #[serde(default)]
    pub env: Table<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { url = \"http://{{ node.ip }}:8000/\" }")]
pub struct Http {
    pub url: Text,
    pub method: Option<Text>,
    pub body: Option<Text>,
    #[serde(default)]
    pub headers: Table<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ready {
    pub http: Option<Http>,
    pub ok: Option<Text>,
    pub within: Option<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as [command.transfer]; a program's command goes under [process.main]"
)]
pub struct Command {
    pub run: Spanned<Vec<Text>>,
    pub timeout: Option<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    pub http: Http,
    pub leads: Text,
    pub epoch: Option<Text>,
    pub leader: Option<Text>,
    pub every: Option<Text>,
    pub timeout: Option<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Write {
    pub http: Http,
    pub ok: Text,
    pub fail: Option<Text>,
    pub epoch: Option<Text>,
    pub leader: Option<Text>,
    pub every: Option<Text>,
    pub timeout: Option<Text>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Read {
    pub http: Http,
    pub ok: Text,
    pub value: Text,
    #[serde(default)]
    pub from: ReadFrom,
    pub timeout: Option<Text>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReadFrom {
    #[default]
    Leader,
    All,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    pub description: String,
    pub nodes: Option<Spanned<i64>>,
    pub quorum: Option<Spanned<i64>>,
    pub failover: Option<Text>,
    pub tolerates: Option<Vec<FaultKind>>,
    pub params: Table<Value>,
    pub promises: Table<Value>,
}
