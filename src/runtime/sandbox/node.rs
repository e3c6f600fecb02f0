//! Starts a sandboxed node: process 1 isolates itself, and then becomes the agent.

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::{sethostname, setsid};

use super::mounts;
use super::spec::NodeSpec;
use crate::agent;
use crate::agent::process::spawn::{SpawnConfig, User};
use crate::runtime::account;
use crate::workload::search_path;

/// The only variables of the user's environment that reach a node, besides `PATH`.
const INHERITED: [&str; 2] = ["HOME", "LANG"];

/// What programs may do as root of their node: CHOWN, DAC_OVERRIDE, FOWNER, FSETID, KILL, SETGID, SETUID,
/// SETPCAP, NET_BIND_SERVICE, NET_ADMIN, NET_RAW, IPC_LOCK and SYS_CHROOT. Above all they cannot mount.
const CAPABILITIES: [libc::c_ulong; 13] = [0, 1, 3, 4, 5, 6, 7, 8, 10, 12, 13, 14, 18];

/// NET_ADMIN and NET_RAW, which a program in the controller's network namespace must not have.
const NETWORK_CAPABILITIES: [libc::c_ulong; 2] = [12, 13];

/// Runs a node, whose control socket is standard input.
pub fn main() -> Result<()> {
    ensure!(std::process::id() == 1, "only a controller can start a node");
    // Descriptors that the user's shell left open would lead out of the sandbox.
    // SAFETY: nothing of ours is open above standard error yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
    let mut control = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned()?);
    let mut line = String::new();
    BufReader::new(&control).read_line(&mut line)?;
    let spec: NodeSpec = serde_json::from_str(&line)?;
    let user = isolate(&spec).and_then(|()| spec.user.as_deref().map(account::find).transpose());
    let user = match user {
        Ok(found) => found.map(|(user, _home)| User { is_mapped: true, ..user }).filter(|user| user.uid != 0),
        Err(error) => return Ok(control.write_all(format!("{error:#}").as_bytes())?),
    };
    let spawn_config = SpawnConfig {
        env: environment().chain([("HOSTNAME".to_owned(), spec.name)]).collect(),
        own_command: vec!["/proc/self/exe".to_owned()],
        image: None,
        user,
    };
    agent::serve(control, spec.position, spawn_config, None)
}

fn isolate(spec: &NodeSpec) -> Result<()> {
    setsid().context("cannot leave the terminal")?;
    let mut namespaces = CloneFlags::CLONE_NEWNS | CloneFlags::CLONE_NEWUTS | CloneFlags::CLONE_NEWIPC;
    namespaces.set(CloneFlags::CLONE_NEWNET, !spec.is_client);
    unshare(namespaces).context("cannot make a node's namespaces")?;
    sethostname(&spec.name).context("cannot set the host name")?;
    mounts::build(spec)?;
    drop_capabilities(spec.is_client)
}

/// Returns the variables of the user's environment that every program inherits.
pub fn environment() -> impl Iterator<Item = (String, String)> {
    let inherited = INHERITED.iter().filter_map(|name| Some(((*name).to_owned(), std::env::var(name).ok()?)));
    inherited.chain([("PATH".to_owned(), search_path())])
}

pub fn drop_capabilities(is_client: bool) -> Result<()> {
    let is_dropped = |capability: &_| {
        !CAPABILITIES.contains(capability) || (is_client && NETWORK_CAPABILITIES.contains(capability))
    };
    for capability in (0..64).filter(is_dropped) {
        // SAFETY: this takes no pointers. It limits the programs that the agent starts, not the agent.
        match Errno::result(unsafe { libc::prctl(libc::PR_CAPBSET_DROP, capability, 0, 0, 0) }) {
            Ok(_) | Err(Errno::EINVAL) => {}
            Err(error) => return Err(error).context("cannot drop a capability"),
        }
    }
    Ok(())
}
