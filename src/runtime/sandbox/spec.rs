//! What the controller tells a sandboxed node about itself.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The description of a node. It is the first line on the control socket.
#[derive(Debug, Serialize, Deserialize)]
pub struct NodeSpec {
    pub position: u8,
    pub name: String,
    pub data_dirs: Vec<PathBuf>,
    pub shared_dir: Option<PathBuf>,
    pub user: Option<String>,
    /// Whether the node stays in the controller's network namespace, where the clients are.
    pub is_client: bool,
    /// The workload's directory on the host. A built-in workload has `helpers` instead.
    pub dir: Option<PathBuf>,
    pub helpers: BTreeMap<String, String>,
    /// The first word of each command, and what else the workload needs.
    pub programs: Vec<PathBuf>,
    pub host_sockets: Vec<PathBuf>,
}
