//! A command that a client runs inside the node, for its exit code and its output.
//!
//! It is no part of the system under test: it runs while the node is paused or down, and no fault counts it.

use std::io::{PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use serde::{Deserialize, Serialize};

use super::output::pipe;
use super::spawn::{SpawnConfig, Streams};
use crate::agent::clock::NodeClock;
use crate::agent::event::{AgentEvent, ExecResult};
use crate::workload::Program;

const MAX_STDERR_BYTES: usize = 4 << 10;

#[derive(Debug, Serialize, Deserialize)]
pub struct ExecRequest {
    pub id: u64,
    pub program: Program,
    /// The command's timeout, in real time.
    pub timeout: Duration,
    pub max_bytes: usize,
}

pub struct ExecProbe {
    id: u64,
    pub pid: Pid,
    pub deadline: Instant,
    stdout: Capture,
    stderr: Capture,
}

struct Capture {
    reader: PipeReader,
    /// Held open so that the reader never reports the end of the file, which would keep the agent awake.
    writer: PipeWriter,
    /// Holds at most one byte more than `limit`, which shows an overflow.
    bytes: Vec<u8>,
    limit: usize,
}

impl Capture {
    fn new(limit: usize) -> std::io::Result<Self> {
        let (reader, writer) = pipe()?;
        Ok(Self { reader, writer, bytes: Vec::new(), limit })
    }

    fn drain(&mut self) {
        // An error means that the pipe is now empty. The bytes read before it are kept.
        _ = (&self.reader).take(self.limit as u64 + 1).read_to_end(&mut self.bytes);
        self.bytes.truncate(self.limit + 1);
    }
}

impl ExecProbe {
    pub fn begin(request: &ExecRequest, config: &SpawnConfig, clock: Option<&mut NodeClock>) -> Result<Self> {
        let (stdout, stderr) = (Capture::new(request.max_bytes)?, Capture::new(MAX_STDERR_BYTES)?);
        let streams = Streams::without_input(&stdout.writer, &stderr.writer)?;
        let pid = config.spawn(&request.program, streams, clock)?;
        Ok(Self { id: request.id, pid, deadline: Instant::now() + request.timeout, stdout, stderr })
    }

    pub fn sources(&self) -> [BorrowedFd<'_>; 2] {
        [self.stdout.reader.as_fd(), self.stderr.reader.as_fd()]
    }

    pub fn drain(&mut self) {
        self.stdout.drain();
        self.stderr.drain();
    }

    /// Whether the command has timed out or printed too much.
    pub fn is_over_limit(&self) -> bool {
        self.has_overflowed() || Instant::now() >= self.deadline
    }

    fn has_overflowed(&self) -> bool {
        self.stdout.bytes.len() > self.stdout.limit
    }

    /// Returns the command's result. If there is no exit `status`, its process group is killed first.
    pub fn end(mut self, status: Option<ExitStatus>) -> AgentEvent {
        if status.is_none() {
            _ = killpg(self.pid, Signal::SIGKILL);
        }
        self.drain();
        let result = match status.and_then(|status| status.code()) {
            _ if self.has_overflowed() => ExecResult::TooMuchOutput,
            Some(status) => {
                let stderr = String::from_utf8_lossy(&self.stderr.bytes).into_owned();
                ExecResult::Exited { status, stdout: self.stdout.bytes, stderr }
            }
            None => ExecResult::Killed,
        };
        AgentEvent::ExecDone { id: self.id, result }
    }
}
