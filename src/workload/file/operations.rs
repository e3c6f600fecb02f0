//! The tables that say how an operator changes the cluster: its members, and the version of its programs.

use schemars::JsonSchema;
use serde::Deserialize;
use toml::Value;

use super::{AnyTable, Process};
use crate::source::{Table, Text, TextList};

/// How to add and remove a member. Each command runs inside a node, sees `target`, and must be safe to repeat.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table such as [members]")]
pub struct Members {
    /// The command that adds `target` to the cluster.
    pub add: TextList,
    /// The command that removes `target` from the cluster.
    pub remove: TextList,
    /// Whether a node joins with an empty disk, and so is started only once it has been added.
    #[serde(default)]
    pub wipe: bool,
    /// For how long a failing command is retried. The default is ten times `failover`, and at least 20 s.
    pub timeout: Option<Text>,
}

/// What is different in a node that has been upgraded.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "a table such as [upgrade]")]
pub struct Upgrade {
    /// New values for some of the parameters.
    #[schemars(with = "AnyTable")]
    pub params: Table<Value>,
    /// These tables replace the main pool's processes of the same names.
    pub process: Table<Process>,
    /// The main pool's new Docker image.
    pub image: Option<Text>,
}
