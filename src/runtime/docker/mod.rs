//! The inside of the Docker runtime: how the controller's container and the nodes' find each other.
//!
//! All of them share one volume, which holds our binary and the controller's socket. The launcher's
//! side, which makes the containers, is [`host`].

pub mod host;
mod node;

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::Duration;

use anyhow::{Context, Result};

pub use node::{ImageSpec, NodeSpec, main as node_main};

/// The hidden command that makes a container's first process into a node.
pub const NODE_COMMAND: &str = "__docker-node";

/// The hidden command that makes a container's first process into a controller.
pub const CONTROLLER_COMMAND: &str = "__docker-controller";

/// Where every container has the shared volume.
pub const VOLUME: &str = "/.dethrone";

/// Where nodes see the workload's directory.
pub const WORKLOAD_DIR: &str = "/.dethrone/workload";

const SOCKET: &str = "/.dethrone/control.sock";

/// How long the engine may take to start one more container.
const START_TIMEOUT: Duration = Duration::from_secs(120);

/// Opens the socket to which agents connect.
pub fn listen() -> Result<UnixListener> {
    let listener = UnixListener::bind(SOCKET).context("cannot listen in the run's volume")?;
    std::fs::set_permissions(SOCKET, PermissionsExt::from_mode(0o600))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

/// Returns the control sockets of `count` agents. The listener is closed before any program of a node runs.
pub async fn accept_agents(listener: UnixListener, count: usize) -> Result<Vec<UnixStream>> {
    let (listener, mut controls) = (tokio::net::UnixListener::from_std(listener)?, Vec::new());
    while controls.len() < count {
        let accepted = tokio::time::timeout(START_TIMEOUT, listener.accept()).await;
        controls.push(accepted.context("a node's container never connected")??.0.into_std()?);
    }
    Ok(controls)
}

/// Explains a failure to link containers that the engine has started.
pub fn explain(error: &str) -> String {
    format!(
        "the containers cannot be linked: {error}\nThe engine must run them with runc or crun on Linux, with veth, \
         and let them have NET_ADMIN and NET_RAW."
    )
}
