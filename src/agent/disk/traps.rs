//! Stops a thread at one intercepted call, until the controller has decided what becomes of it.
//!
//! The controller counts the calls of all its targets, so an agent only ever catches the next one that matches.

use std::collections::HashMap;
use std::fs;
use std::net::{Shutdown, TcpStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use globset::GlobMatcher;
use libc::seccomp_notif;
use serde::{Deserialize, Serialize};

use super::stores::Stores;
use crate::agent::arch::AUDIT_ARCH;
use crate::agent::event::SeenCall;
use crate::agent::proc;
use crate::agent::process::host_time;
use crate::agent::syscall::disk_filter::{FilterReply, RECEIVES, RENAMES, SENDS, WRITES};
use crate::fault::call::{Syscall, Trap, When};
use crate::fault::disk::file_pattern;
use crate::workload::CLIENTS_IP;

/// At most this many calls are noted until the controller takes them.
const MAX_SEEN: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum TrapRequest {
    /// Catch the next call that matches. An `AgentEvent::Caught` follows.
    Arm(Trap),
    /// Let the call that was caught go on, and catch the next.
    Pass,
    /// Hold the call that was caught until `Release`.
    Keep,
    /// Make the call that was caught fail.
    Fail,
    /// Catch no more, and let a call that was caught go on.
    Disarm,
    Release,
    /// Return the calls on files since the last such request. None are noted before the first.
    TakeSeen,
}

/// A call whose thread waits.
pub enum HeldCall {
    /// It has had no effect yet.
    Pending(seccomp_notif),
    /// It is a sync that has made its data durable, and lacks only this reply.
    Synced(u64, FilterReply),
}

struct Armed {
    trap: Trap,
    pattern: Option<GlobMatcher>,
    /// With `When::After`, the last call of each thread that has matched: its id and its description.
    matched: HashMap<u32, (u64, String)>,
    /// Whether each socket leads to another node, by the text of its link in `/proc`.
    sockets: HashMap<PathBuf, bool>,
}

#[derive(Default)]
pub struct Traps {
    armed: Option<Armed>,
    pub caught: Option<HeldCall>,
    pub kept: Vec<HeldCall>,
    /// The description of a call that has just been caught, for the controller.
    pub news: Option<String>,
    pub seen: Option<Vec<SeenCall>>,
}

impl Traps {
    pub fn arm(&mut self, trap: Trap) -> Result<()> {
        let pattern = trap.file.as_deref().map(file_pattern).transpose().map_err(anyhow::Error::msg)?;
        self.armed = Some(Armed { trap, pattern, matched: HashMap::new(), sockets: HashMap::new() });
        Ok(())
    }

    pub fn disarm(&mut self) -> Option<Trap> {
        self.armed.take().map(|armed| armed.trap)
    }

    /// Takes the call that was caught, to let it go on. If the thread was only stopped there, it may itself be the next to match.
    pub fn pass(&mut self, stores: &Stores) -> Option<HeldCall> {
        let caught = self.caught.take()?;
        if let HeldCall::Pending(call) = &caught
            && self.armed.as_ref().is_some_and(|armed| armed.trap.when == When::After)
        {
            self.catch(call, stores);
        }
        Some(caught)
    }

    /// Looks at a call that has just been made, and returns whether it was caught.
    pub fn catch(&mut self, notification: &seccomp_notif, stores: &Stores) -> bool {
        let seen = self.seen.as_mut().filter(|seen| seen.len() < MAX_SEEN);
        let armed = self.armed.as_mut().filter(|_| self.caught.is_none());
        if seen.is_none() && armed.is_none() {
            return false;
        }
        let call = classify(notification, stores);
        if let Some((seen, (call @ (Syscall::Sync | Syscall::Write | Syscall::Rename), path))) =
            seen.zip(call.as_ref())
        {
            let file = path.file_name().map(|name| name.to_string_lossy().into_owned());
            seen.push(SeenCall { at: host_time(), call: *call, file });
        }
        let Some(armed) = armed else { return false };
        // A filter cannot stop a call on its way out. So the thread is stopped at its next call, before that has any effect.
        let is_sync = armed.trap.call == Syscall::Sync;
        let earlier = if is_sync { None } else { armed.matched.remove(&notification.pid) };
        let description = match (earlier, call) {
            (Some((.., description)), _) => description,
            (None, Some((call, path))) if armed.matches(call, &path) => {
                let is_file = matches!(call, Syscall::Sync | Syscall::Write) && path.file_name().is_some();
                let description =
                    if is_file { format!("a {call} of {}", path.display()) } else { format!("a {call}") };
                if armed.trap.when == When::After {
                    armed.matched.insert(notification.pid, (notification.id, description));
                    return false;
                }
                description
            }
            (None, _) => return false,
        };
        (self.caught, self.news) = (Some(HeldCall::Pending(*notification)), Some(description));
        true
    }

    /// Looks at a sync that is about to be answered, and returns whether it was caught.
    pub fn catch_after_sync(&mut self, id: u64, reply: FilterReply) -> bool {
        let armed =
            self.armed.as_mut().filter(|armed| armed.trap.call == Syscall::Sync && self.caught.is_none());
        let Some((.., description)) = armed.and_then(|armed| {
            armed.matched.extract_if(|_, (sync, _)| *sync == id).map(|(_, matched)| matched).next()
        }) else {
            return false;
        };
        (self.caught, self.news) = (Some(HeldCall::Synced(id, reply)), Some(description));
        true
    }
}

impl Armed {
    fn matches(&mut self, call: Syscall, path: &Path) -> bool {
        call == self.trap.call
            && match call {
                Syscall::Send | Syscall::Receive => {
                    let is_apt = || leads_to_a_node(path, self.trap.resets);
                    *self.sockets.entry(path.to_owned()).or_insert_with(is_apt)
                }
                Syscall::Sync | Syscall::Write | Syscall::Rename => {
                    self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(path))
                }
            }
    }
}

/// What a call does, and to what: the path of its file, the link of its socket in `/proc`, or an empty path.
fn classify(notification: &seccomp_notif, stores: &Stores) -> Option<(Syscall, PathBuf)> {
    let data = Some(notification.data).filter(|data| data.arch == AUDIT_ARCH)?;
    let number = data.nr.into();
    let target = |argument: usize| {
        fs::read_link(format!("/proc/{}/fd/{}", notification.pid, data.args[argument] as i32)).ok()
    };
    let is_socket = |path: &PathBuf| path.as_os_str().as_encoded_bytes().starts_with(b"socket:");
    let is_on_disk = |path: &PathBuf| {
        path.is_absolute() && stores.locate(None, path).is_some_and(|id| stores.is_on_disk(id))
    };
    if let Some((_, descriptor)) = WRITES.iter().find(|(write, _)| *write == number) {
        let path = target(*descriptor)?;
        let call = if is_socket(&path) { Syscall::Send } else { Syscall::Write };
        return (call == Syscall::Send || is_on_disk(&path)).then_some((call, path));
    }
    match number {
        libc::SYS_fsync | libc::SYS_fdatasync | libc::SYS_syncfs => {
            Some((Syscall::Sync, target(0).filter(is_on_disk)?))
        }
        libc::SYS_sync | libc::SYS_msync => Some((Syscall::Sync, PathBuf::new())),
        _ if RENAMES.contains(&number) => Some((Syscall::Rename, PathBuf::new())),
        _ if SENDS.contains(&number) => Some((Syscall::Send, target(0)?)),
        _ if RECEIVES.contains(&number) => Some((Syscall::Receive, target(0).filter(is_socket)?)),
        _ => None,
    }
}

/// Shuts down the connection of a send or a receive. Once that call has failed with `ECONNRESET`, the program finds its
/// socket as a reset would have left it.
pub fn shut_down(call: &seccomp_notif) -> Result<()> {
    let thread = call.pid as i32;
    let write = WRITES.iter().find(|(write, _)| *write == libc::c_long::from(call.data.nr));
    let descriptor = call.data.args[write.map_or(0, |(_, argument)| *argument)] as i32;
    let socket = proc::duplicate(proc::process_of(thread), thread, descriptor)
        .context("cannot reach the socket whose connection is to be reset")?;
    // This fails only if the connection has ended already.
    _ = TcpStream::from(socket).shutdown(Shutdown::Both);
    Ok(())
}

/// Whether a socket is one of TCP or UDP, and is connected neither to the clients nor to the node itself.
fn leads_to_a_node(link: &Path, only_tcp: bool) -> bool {
    let is_socket = |inode: u64| link.as_os_str() == &*format!("socket:[{inode}]");
    let udp = [procfs::net::udp, procfs::net::udp6].into_iter().filter(|_| !only_tcp);
    let udp = udp.flat_map(|table| table().unwrap_or_default());
    let tcp = [procfs::net::tcp, procfs::net::tcp6].into_iter().flat_map(|table| table().unwrap_or_default());
    let udp = udp.map(|entry| (entry.inode, entry.local_address, entry.remote_address));
    let mut sockets = udp.chain(tcp.map(|entry| (entry.inode, entry.local_address, entry.remote_address)));
    sockets.find(|(inode, ..)| is_socket(*inode)).is_some_and(|(_, local, remote)| {
        let peer = remote.ip().to_canonical();
        peer.is_unspecified() || peer != CLIENTS_IP && !peer.is_loopback() && remote.ip() != local.ip()
    })
}
