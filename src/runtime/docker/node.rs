//! Starts a node in Docker: process 1 applies its image's settings, and then becomes the agent.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::SOCKET;
use crate::agent;
use crate::agent::process::spawn::{ImageCommand, SpawnConfig};
use crate::runtime::account;

/// What Docker gives a container whose image sets no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The description of a node. It is the one argument of the container's command.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeSpec {
    pub position: u8,
    pub name: String,
    pub own_command: Vec<String>,
    pub command: ImageCommand,
    /// The workload's `user`. The default is the image's `USER`, which may be empty.
    pub user: String,
    /// The image's `ENV`, as `NAME=value`.
    pub env: Vec<String>,
}

/// Runs a node.
pub fn main() -> Result<()> {
    let spec = std::env::args().nth(2).and_then(|text| serde_json::from_str::<NodeSpec>(&text).ok());
    let spec = spec.context("only a run can start a node")?;
    let (user, home) = account::find(&spec.user)?;
    // An image made from nothing has no temporary directory.
    if fs::create_dir("/tmp").is_ok() {
        fs::set_permissions("/tmp", PermissionsExt::from_mode(0o1777))?;
    }
    let defaults = [("PATH", DEFAULT_PATH), ("HOME", &home), ("HOSTNAME", &spec.name)];
    let variables = defaults.into_iter().chain(spec.env.iter().filter_map(|entry| entry.split_once('=')));
    let spawn_config = SpawnConfig {
        env: BTreeMap::from_iter(variables.map(|(name, value)| (name.to_owned(), value.to_owned()))),
        own_command: spec.own_command,
        image: Some(spec.command),
        user: Some(user),
    };
    let control = UnixStream::connect(SOCKET).context("cannot reach the controller")?;
    agent::serve(control, spec.position, spawn_config)
}
