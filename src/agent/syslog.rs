//! `/dev/log`, whose messages go to the node's log.

use std::fs::{self, Permissions};
use std::io::Result;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixDatagram;

use super::event::AgentEvent;
use super::process::Output;

const PATH: &str = "/dev/log";

/// The most messages that are read in one pass, so that a flood cannot keep the agent from its requests.
const MAX_BATCH: usize = 256;

pub struct Syslog {
    pub(super) socket: UnixDatagram,
    pub(super) output: Output,
}

impl Syslog {
    pub fn open() -> Result<Self> {
        let socket = UnixDatagram::bind(PATH)?;
        socket.set_nonblocking(true)?;
        fs::set_permissions(PATH, Permissions::from_mode(0o666))?;
        Ok(Self { socket, output: Output::new("syslog")? })
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }

    pub fn drain(&mut self, events: &mut Vec<AgentEvent>) {
        let mut buffer = [0; 8192];
        for _ in 0..MAX_BATCH {
            let Ok(length) = self.socket.recv(&mut buffer) else { return };
            let lines = buffer[..length].split(|byte| [b'\n', 0].contains(byte));
            lines.for_each(|line| self.output.add_line(line, events));
        }
    }
}
