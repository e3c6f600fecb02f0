//! A workload file as it is written. Values keep their spans, so that an error can point at its line.
//!
//! The comments on fields are what an editor shows, through the JSON Schema.

mod checks;
mod operations;
mod request;
mod tls;

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::Deserialize;
use serde_json::{Map, json};
use toml::Value;

use crate::fault::FaultKind;
use crate::model::{Property, duration};
use crate::source::{ConfigError, Source, Spanned, Table, Text, TextList};
use crate::transport::tls::Switch;

pub use checks::{Checker, Invariant, Work};
pub use operations::{Members, Upgrade};
pub use request::{AfterStart, Probe, Read, ReadFrom, Ready, Register, RequestKeys, Setup, Write};
pub use tls::Certificates;

/// How a schema describes a table of any values.
type AnyTable = BTreeMap<String, serde_json::Value>;

/// How a schema describes a number that may be computed.
#[derive(JsonSchema)]
#[schemars(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
enum Count {
    Number(i64),
    Expression(String),
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a path in quotes, or a list of paths")]
pub enum OneOrMore {
    One(String),
    More(Vec<String>),
}

impl OneOrMore {
    pub fn items(&self) -> &[String] {
        match self {
            Self::One(item) => std::slice::from_ref(item),
            Self::More(items) => items,
        }
    }
}

/// A system under test: how to start it, how to ask it who leads, and what it promises.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "dethrone workload", extend("anyOf" = [{"required": ["nodes"]}, {"required": ["compose", "candidates"]}]))]
pub struct File {
    /// One line that describes the system, for `dethrone list`.
    #[serde(default)]
    pub description: String,
    /// How many nodes the main pool has. With a Compose file, the default is the candidates' replicas.
    pub nodes: Option<Spanned<i64>>,
    /// A Compose file whose services are the nodes, or a list of files of which the later ones override the earlier.
    pub compose: Option<Spanned<OneOrMore>>,
    /// The services of the Compose file that may lead. Every other service is a support pool.
    pub candidates: Option<TextList>,
    /// The services of the Compose file that run once at the start, and then exit. By default they are recognised by
    /// their names and restart policies.
    #[serde(rename = "one-shot")]
    pub one_shot: Option<TextList>,
    /// The services of the Compose file to leave out.
    pub without: Option<TextList>,
    /// How many candidates it takes to elect a leader: a number, or an expression. The default is a majority.
    #[schemars(with = "Option<Count>")]
    pub quorum: Option<Spanned<Value>>,
    /// Roughly how long one failover takes, as in "1s". Plans and timeouts scale from it.
    pub failover: Text,
    /// The names of the groups, if the system has several leaders at once. Requests see each name as `group`.
    pub groups: Option<TextList>,
    /// The kinds of fault that the system should survive, and that `run` and `hunt` may therefore inject. The default
    /// is network, pause, crash and clock-jump.
    pub tolerates: Option<Vec<FaultKind>>,
    /// The longest delay on a link under which the promises of liveness still hold, as in "20ms".
    #[serde(rename = "tolerates-delay")]
    pub tolerates_delay: Option<Text>,
    /// Whether a new leader may briefly report itself with the previous epoch.
    #[serde(default)]
    pub torn: bool,
    /// Programs and paths that must be on the machine. The value of each says where to get it.
    #[serde(default)]
    pub needs: Table<String>,
    /// Parameters, which templates see as `params.NAME`. `--set` and variants override them.
    #[serde(default)]
    #[schemars(with = "AnyTable")]
    pub params: BTreeMap<String, Value>,
    /// Which parameters are secret, and so are never saved or printed. By default, strings named like a password, a secret or a token are.
    #[serde(default)]
    pub secrets: Table<bool>,
    /// Conditions on the parameters and the nodes. If one is false, nothing is started.
    #[serde(default)]
    pub require: Vec<Requirement>,
    /// Environment variables for every process.
    #[serde(default)]
    pub env: Table<Text>,
    /// Files to write into the node's data directory before its first start: a relative path, and its text.
    #[serde(default)]
    pub files: Table<Text>,
    /// The Docker image to make the nodes from.
    pub image: Option<Text>,
    pub build: Option<Build>,
    /// The user that the programs run as, by name or number.
    pub user: Option<Text>,
    /// Directories that each node has to itself, and that survive a crash, such as "/var/lib/thing".
    pub data: Option<TextList>,
    /// A directory that all nodes share, such as "/mnt/shared".
    pub shared: Option<Text>,
    /// The names of the zones. The nodes of each pool are assigned to them in turn.
    pub zones: Option<TextList>,
    /// How long every packet takes from one zone to another, as in "20ms".
    #[serde(rename = "zone-delay")]
    pub zone_delay: Option<Text>,
    /// Whether the nodes have IPv6 addresses too.
    #[serde(default)]
    pub ipv6: bool,
    /// The ports to publish in SRV records, by service.
    #[serde(default)]
    pub services: Table<u16>,
    /// Whether each node has a /dev/watchdog that resets it.
    #[serde(default)]
    pub watchdog: bool,
    /// Whether the run issues a CA, and certificates for the nodes and the clients.
    pub tls: Option<Switch<Certificates>>,
    pub members: Option<Members>,
    pub upgrade: Option<Upgrade>,
    /// The pools that must be ready before these nodes start.
    pub after: Option<TextList>,
    /// Commands that each node runs once, before its processes start.
    #[serde(default)]
    pub prepare: Vec<TextList>,
    /// The processes of a node, by name.
    #[serde(default)]
    pub process: Table<Process>,
    /// Requests that must succeed once after the processes have started, such as creating a table.
    #[serde(default)]
    pub setup: Vec<Spanned<Setup>>,
    /// Requests that are sent to a node after each start of its processes.
    #[serde(default, rename = "after-start")]
    pub after_start: Vec<Spanned<AfterStart>>,
    pub ready: Option<Spanned<Ready>>,
    /// More nodes with programs of their own, such as a lock service.
    #[serde(default)]
    pub pool: Table<Pool>,
    /// Administrative commands, which plans can use as faults.
    #[serde(default)]
    pub command: BTreeMap<String, Command>,
    pub driver: Option<Driver>,
    pub witness: Option<Spanned<Witness>>,
    pub probe: Option<Spanned<Probe>>,
    pub work: Option<Spanned<Work>>,
    pub write: Option<Spanned<Write>>,
    pub read: Option<Spanned<Read>>,
    pub register: Option<Register>,
    /// Expressions over the nodes' latest replies that must stay true, by name.
    #[serde(default)]
    pub invariant: Table<Invariant>,
    /// Programs that judge the history, by name.
    #[serde(default)]
    pub checker: Table<Checker>,
    /// Whether the programs report assertions, in the format of Antithesis's SDKs.
    #[serde(default)]
    pub assertions: bool,
    /// The properties that decide the verdict.
    #[serde(default)]
    #[schemars(schema_with = "promises_schema")]
    pub promises: Table<Value>,
    /// Named sets of parameters and promises, for `--variant`.
    #[serde(default)]
    pub variant: BTreeMap<String, Variant>,
}

impl File {
    /// The keys of the top level that describe the main pool.
    pub fn main_pool(&self) -> Pool {
        Pool {
            nodes: self.nodes.clone(),
            role: PoolRole::Candidate,
            env: self.env.clone(),
            files: self.files.clone(),
            image: self.image.clone(),
            build: self.build.clone(),
            user: self.user.clone(),
            data: self.data.clone(),
            zones: None,
            services: self.services.clone(),
            after: self.after.clone(),
            prepare: self.prepare.clone(),
            process: self.process.clone(),
            setup: self.setup.clone(),
            after_start: self.after_start.clone(),
            ready: self.ready.clone(),
            probe: None,
        }
    }
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [[require]]")]
pub struct Requirement {
    /// An expression that must be true.
    pub that: Text,
    /// The message to show if `that` is false: the cause, and the next step.
    pub otherwise: Text,
}

/// Nodes that run the same programs. A pool inherits nothing from the top level, except its zones.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [pool.store]")]
pub struct Pool {
    /// How many nodes the pool has. The default is 1.
    pub nodes: Option<Spanned<i64>>,
    /// Whether the nodes may lead, or only run something that the candidates need. The default is support.
    pub role: PoolRole,
    pub env: Table<Text>,
    pub files: Table<Text>,
    pub image: Option<Text>,
    pub build: Option<Build>,
    pub user: Option<Text>,
    pub data: Option<TextList>,
    /// The zones to which these nodes are assigned in turn. The default is those of the top level.
    pub zones: Option<TextList>,
    pub services: Table<u16>,
    pub after: Option<TextList>,
    pub prepare: Vec<TextList>,
    pub process: Table<Process>,
    pub setup: Vec<Spanned<Setup>>,
    #[serde(rename = "after-start")]
    pub after_start: Vec<Spanned<AfterStart>>,
    pub ready: Option<Spanned<Ready>>,
    /// Asks a support node whether it leads its pool, so that a plan can aim at `leader:POOL`.
    pub probe: Option<Spanned<Probe>>,
}

/// Whether the nodes may lead, or only run something that candidates need.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum PoolRole {
    #[default]
    Support,
    Candidate,
}

/// How to build the Docker image.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as { context = \".\" }")]
pub struct Build {
    /// The directory to build from, relative to the directory of the workload.
    pub context: Text,
    /// The path of the Dockerfile, relative to the context. The default is `Dockerfile`.
    pub dockerfile: Option<Text>,
    /// Build arguments, by name.
    #[serde(default)]
    pub args: Table<Text>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [process.main]")]
pub struct Process {
    /// The program and its arguments, with no shell. It must stay in the foreground.
    pub command: Option<TextList>,
    /// Arguments for the image's entry point.
    pub args: Option<TextList>,
    /// Environment variables for this process.
    #[serde(default)]
    pub env: Table<Text>,
    /// Exit codes with which the program ends by design. After such an exit, the process is started again.
    pub exits: Option<Spanned<Vec<u8>>>,
    /// How long to wait before restarting after one of `exits`. The default is a quarter of `failover`.
    #[serde(rename = "restart-after")]
    pub restart_after: Option<Text>,
}

#[derive(Debug, Deserialize, JsonSchema)]
#[serde(
    deny_unknown_fields,
    expecting = "a table such as [command.transfer]; a program's command goes under [process.main]"
)]
pub struct Command {
    /// The program and its arguments. It runs inside a node, and its templates see the node that it acts on as
    /// `target`.
    pub run: TextList,
    /// How long it may run before it is killed. The default is ten times `failover`, and at least 10 s.
    pub timeout: Option<Text>,
    /// Whether it takes its target out of the cluster, which then need not come back.
    pub removes: Option<bool>,
}

/// A long-lived helper that speaks JSON lines, and asks the nodes on the clients' behalf.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [driver]")]
pub struct Driver {
    /// The program and its arguments.
    pub command: TextList,
    /// Environment variables for the driver.
    #[serde(default)]
    pub env: Table<Text>,
    /// The driver's Docker image. The default is the main pool's.
    pub image: Option<Text>,
    pub build: Option<Build>,
}

/// A resource that dethrone serves at `witness.url`, to which leaders send writes with their tokens.
#[derive(Clone, Copy, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [witness]")]
pub struct Witness {
    /// Whether the witness refuses a token lower than one that it has accepted.
    pub fences: bool,
}

#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    /// One line that describes the variant, for `dethrone list`.
    pub description: String,
    pub nodes: Option<Spanned<i64>>,
    #[schemars(with = "Option<Count>")]
    pub quorum: Option<Spanned<Value>>,
    pub failover: Option<Text>,
    pub groups: Option<TextList>,
    pub tolerates: Option<Vec<FaultKind>>,
    pub witness: Option<Spanned<Witness>>,
    pub watchdog: Option<bool>,
    pub tls: Option<Switch<Certificates>>,
    /// New values for some of the parameters.
    #[schemars(with = "AnyTable")]
    pub params: Table<Value>,
    /// Promises to add or change. The value false withdraws one.
    #[schemars(schema_with = "promises_schema")]
    pub promises: Table<Value>,
}

fn promises_schema(_: &mut SchemaGenerator) -> Schema {
    let schema =
        |property: Property| json!({"description": property.meaning(), "type": ["boolean", "string"]});
    let properties =
        Map::from_iter(Property::built_in().map(|property| (property.name().to_owned(), schema(property))));
    let own = json!({"^(invariant|expect|checker|assert):": {"type": "boolean"}});
    json_schema!({"type": "object", "properties": properties, "patternProperties": own, "additionalProperties": false})
}

/// Parses an optional duration, which must be at least a millisecond.
pub fn parse_duration(source: &Source, text: &Option<Text>) -> Result<Option<Duration>, ConfigError> {
    source.take_optional(text, |text| match duration::parse(text)? {
        short if short < Duration::from_millis(1) => {
            Err(format!("`{text}` is too short; use at least `1ms`"))
        }
        duration => Ok(duration),
    })
}

/// Checks assume that a frame on a healthy link arrives well within a failover.
pub fn parse_link_delay(text: &str, failover: Duration) -> Result<Duration, String> {
    match duration::parse(text)? {
        delay if delay > failover / 4 => {
            Err(format!("`{text}` is more than a quarter of `failover`; shorten it, or lengthen `failover`"))
        }
        delay => Ok(delay),
    }
}
