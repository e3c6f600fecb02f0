//! A program's output, cut into lines, with limits on a line and on the whole.

use std::io::{PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::time::ClockId;

use super::assertions::AssertionFile;
use super::exit::ExitWatcher;
use super::log_watcher::LogWatcher;
use super::spawn::Streams;
use super::work_watcher::WorkWatcher;
use crate::agent::event::AgentEvent;

const MAX_LINE_BYTES: usize = 16 << 10;
const MAX_MIB: usize = 32;
const MAX_OUTPUT_BYTES: usize = MAX_MIB << 20;

/// What a line costs besides its text, so that a flood of empty lines is bounded too.
const LINE_OVERHEAD_BYTES: usize = 32;

/// The pipe that a program writes to, across all its restarts.
#[derive(Debug)]
pub struct Output {
    program: String,
    reader: PipeReader,
    pub(super) writer: PipeWriter,
    partial: Vec<u8>,
    kept_bytes: usize,
    /// When the pipe was last read, and when it had last been read before `partial` began, by the host's clock.
    read_at: Duration,
    partial_since: Duration,
    /// The watchers see every line, even past the limit.
    pub watchers: Vec<LogWatcher>,
    pub exit_watcher: ExitWatcher,
    pub work_watcher: WorkWatcher,
    pub assertions: Option<AssertionFile>,
}

/// Reads the host's monotonic clock, which all agents share with the controller.
pub fn host_time() -> Duration {
    ClockId::CLOCK_MONOTONIC.now().expect("Linux has a monotonic clock").into()
}

/// Makes a pipe whose reader does not block.
pub fn pipe() -> std::io::Result<(PipeReader, PipeWriter)> {
    let (reader, writer) = std::io::pipe()?;
    fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((reader, writer))
}

impl Output {
    pub fn new(program: &str) -> std::io::Result<Self> {
        let (reader, writer) = pipe()?;
        Ok(Self {
            program: program.to_owned(),
            reader,
            writer,
            partial: Vec::new(),
            kept_bytes: 0,
            watchers: Vec::new(),
            exit_watcher: ExitWatcher::default(),
            work_watcher: WorkWatcher::default(),
            assertions: None,
            read_at: host_time(),
            partial_since: Duration::ZERO,
        })
    }

    /// Returns streams with no input, and with both outputs in this pipe.
    pub fn streams(&self) -> std::io::Result<Streams> {
        Streams::without_input(&self.writer, &self.writer)
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    /// Whether the agent must read this often, even if nothing comes: to bound when a line was printed, or to follow a file.
    pub fn needs_polling(&self) -> bool {
        self.work_watcher.is_watching() || self.assertions.is_some()
    }

    /// Whether it needs polling, and has not been read for `interval`.
    pub fn is_due(&self, interval: Duration) -> bool {
        self.needs_polling() && host_time() >= self.read_at + interval
    }

    /// Reads at most one pipe's capacity, so that a flood of output cannot keep the agent from its requests.
    pub fn drain(&mut self, events: &mut Vec<AgentEvent>) {
        let (mut bytes, since) = (Vec::new(), std::mem::replace(&mut self.read_at, host_time()));
        let capacity = fcntl(&self.reader, FcntlArg::F_GETPIPE_SZ).unwrap_or(64 << 10);
        // An error means that the pipe is now empty. The bytes read before it are kept.
        _ = (&self.reader).take(capacity as u64).read_to_end(&mut bytes);
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.partial.is_empty() {
                self.partial_since = since;
            }
            self.partial.extend(piece);
            if piece.ends_with(b"\n") || self.partial.len() >= MAX_LINE_BYTES {
                self.end_line(events);
            }
        }
        self.work_watcher.report(bytes.len(), events);
        _ = self.assertions.as_mut().map(|file| file.drain(events));
    }

    /// Reports a whole line that did not come through the pipe.
    pub fn add_line(&mut self, line: &[u8], events: &mut Vec<AgentEvent>) {
        self.partial.extend(line);
        self.end_line(events);
    }

    /// Reports the line so far, finished or not.
    pub fn flush(&mut self, events: &mut Vec<AgentEvent>) {
        self.end_line(events);
        self.work_watcher.report(0, events);
    }

    fn end_line(&mut self, events: &mut Vec<AgentEvent>) {
        if self.partial.is_empty() {
            return;
        }
        let line = String::from_utf8_lossy(&self.partial);
        // A byte-order mark would keep a pattern that begins with `^` from matching a program's first line.
        let line = line.trim_start_matches('\u{feff}').trim_end_matches(['\n', '\r']);
        self.watchers.iter_mut().for_each(|watcher| watcher.on_line(line));
        self.exit_watcher.on_line(line);
        self.work_watcher.on_line(&self.program, line, self.partial_since);
        if self.kept_bytes <= MAX_OUTPUT_BYTES {
            self.kept_bytes += self.partial.len() + LINE_OVERHEAD_BYTES;
            let text = match self.kept_bytes {
                0..=MAX_OUTPUT_BYTES => line.to_owned(),
                _ => format!("[dethrone keeps {MAX_MIB} MiB of a program's output, and drops the rest]"),
            };
            events.push(AgentEvent::Log { program: self.program.clone(), text });
        }
        self.partial.clear();
    }
}
