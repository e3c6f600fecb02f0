//! A command that a client runs inside the node, for its exit code and its output.
//!
//! It is no part of the system under test: it runs while the node is paused or down, and no fault counts it.

use std::io::{PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::process::ExitStatus;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use super::output::pipe;
use super::spawn::{Streams, Surroundings};
use crate::agent::clock::NodeClock;
use crate::agent::protocol::{Answer, Event, Question};

const MOST_ERROR_BYTES: usize = 4 << 10;

pub struct Inquiry {
    id: u64,
    pub pid: Pid,
    pub deadline: Instant,
    stdout: Capture,
    stderr: Capture,
}

struct Capture {
    reader: PipeReader,
    /// Held so that the reader never reports an end, which would keep the agent awake.
    writer: PipeWriter,
    /// Up to one more than `most`.
    bytes: Vec<u8>,
    most: usize,
}

impl Capture {
    fn new(most: usize) -> std::io::Result<Self> {
        let (reader, writer) = pipe()?;
        Ok(Self { reader, writer, bytes: Vec::new(), most })
    }

    fn drain(&mut self) {
        // The error is that the pipe is empty, and what came before it is kept.
        _ = (&self.reader).take(self.most as u64 + 1).read_to_end(&mut self.bytes);
        self.bytes.truncate(self.most + 1);
    }
}

impl Inquiry {
    pub fn begin(
        question: &Question,
        surroundings: &Surroundings,
        clock: Option<&mut NodeClock>,
    ) -> anyhow::Result<Self> {
        let (stdout, stderr) = (Capture::new(question.most_bytes)?, Capture::new(MOST_ERROR_BYTES)?);
        let streams = Streams {
            input: None,
            output: stdout.writer.try_clone()?.into(),
            errors: stderr.writer.try_clone()?.into(),
        };
        let pid = surroundings.spawn(&question.program, streams, clock)?;
        Ok(Self { id: question.id, pid, deadline: Instant::now() + question.limit, stdout, stderr })
    }

    pub fn sources(&self) -> [BorrowedFd<'_>; 2] {
        [self.stdout.reader.as_fd(), self.stderr.reader.as_fd()]
    }

    pub fn drain(&mut self) {
        self.stdout.drain();
        self.stderr.drain();
    }

    /// Whether it has run out of time or of room.
    pub fn is_spent(&self) -> bool {
        self.has_flooded() || Instant::now() >= self.deadline
    }

    fn has_flooded(&self) -> bool {
        self.stdout.bytes.len() > self.stdout.most
    }

    /// Kills it with what it has started, unless it has ended with `status`.
    pub fn end(mut self, status: Option<ExitStatus>) -> Event {
        if status.is_none() {
            _ = killpg(self.pid, Signal::SIGKILL);
        }
        self.drain();
        let answer = match status.and_then(|status| status.code()) {
            _ if self.has_flooded() => Answer::Flood,
            Some(status) => {
                let stderr = String::from_utf8_lossy(&self.stderr.bytes).into_owned();
                Answer::Printed { status, stdout_base64: BASE64_STANDARD.encode(&self.stdout.bytes), stderr }
            }
            None => Answer::Killed,
        };
        Event::Answer { id: self.id, answer }
    }
}
