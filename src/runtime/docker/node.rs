//! Starts a node in Docker: process 1 applies its image's settings, and then becomes the agent.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::SOCKET;
use crate::agent::process::spawn::{ImageCommand, SpawnConfig};
use crate::agent::{self, NodeImage};
use crate::runtime::account;

/// What Docker gives a container whose image sets no `PATH`.
const DEFAULT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The description of a node. It is the one argument of the container's command.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeSpec {
    pub position: u8,
    pub name: String,
    pub own_command: Vec<String>,
    pub image: ImageSpec,
    /// The image to which an upgrade switches, if the run has one that does.
    pub upgraded_image: Option<ImageSpec>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ImageSpec {
    /// A directory with the image's files. It is the root unless the node switches images.
    pub files: PathBuf,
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
    // An image made from nothing has no temporary directory.
    if fs::create_dir("/tmp").is_ok() {
        fs::set_permissions("/tmp", PermissionsExt::from_mode(0o1777))?;
    }
    let first = node_image(&spec, &spec.image)?;
    let spawn_config = first.spawn_config.clone();
    let upgraded = spec.upgraded_image.as_ref().map(|image| node_image(&spec, image)).transpose()?;
    let control = UnixStream::connect(SOCKET).context("cannot reach the controller")?;
    agent::serve(control, spec.position, spawn_config, upgraded.map(|upgraded| [first, upgraded]))
}

fn node_image(spec: &NodeSpec, image: &ImageSpec) -> Result<NodeImage> {
    let (user, home) = account::find_under(&image.files, &image.user)?;
    let defaults = [("PATH", DEFAULT_PATH), ("HOME", &home), ("HOSTNAME", &spec.name)];
    let variables = defaults.into_iter().chain(image.env.iter().filter_map(|entry| entry.split_once('=')));
    let spawn_config = SpawnConfig {
        env: BTreeMap::from_iter(variables.map(|(name, value)| (name.to_owned(), value.to_owned()))),
        own_command: spec.own_command.clone(),
        image: Some(image.command.clone()),
        user: Some(user),
    };
    Ok(NodeImage { files: image.files.clone(), spawn_config })
}
