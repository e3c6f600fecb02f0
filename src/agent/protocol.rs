//! The protocol between the controller and an agent: JSON lines on a Unix socket.
//!
//! The agent speaks first, with its greeting. Every [`Request`] then gets one [`AgentEvent::Done`], in order.

use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};

pub use super::event::{AgentEvent, ExecResult, Response, WorkLine};
pub use super::machine::{Configuration, Equipment};
pub use super::process::faults::ProcessRequest;
pub use super::process::{DRIVER_SOCKET, DutyCycle, ExecRequest};
pub use super::request::Request;

/// Sends the greeting: the node's position in the cluster, and its network namespace.
pub fn greet(control: &impl AsFd, position: u8) -> std::io::Result<()> {
    let namespace = File::open("/proc/self/ns/net")?;
    let rights = [ControlMessage::ScmRights(&[namespace.as_raw_fd()])];
    let socket = control.as_fd().as_raw_fd();
    sendmsg::<()>(socket, &[IoSlice::new(&[position])], &rights, MsgFlags::empty(), None)?;
    Ok(())
}

/// Receives the greeting. An agent that failed before it could greet sends only the reason, as text.
pub fn greeting(control: &impl AsFd) -> std::io::Result<(usize, OwnedFd)> {
    let mut bytes = [0; 2048];
    let mut space = nix::cmsg_space!(std::os::fd::RawFd);
    let mut buffers = [IoSliceMut::new(&mut bytes)];
    let flags = MsgFlags::MSG_CMSG_CLOEXEC;
    let message = recvmsg::<()>(control.as_fd().as_raw_fd(), &mut buffers, Some(&mut space), flags)?;
    let (rights, length) = (message.cmsgs()?.next(), message.bytes);
    match rights {
        Some(ControlMessageOwned::ScmRights(fds)) => {
            // SAFETY: the kernel has just made this descriptor for us, and nothing else owns it.
            Ok((bytes[0].into(), unsafe { OwnedFd::from_raw_fd(fds[0]) }))
        }
        _ if length == 0 => Err(std::io::Error::other("its agent exited without sending a greeting")),
        _ => Err(std::io::Error::other(String::from_utf8_lossy(&bytes[..length]))),
    }
}
