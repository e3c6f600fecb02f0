//! A program's output, cut into lines, with limits on a line and on the whole.

use std::io::{PipeReader, PipeWriter, Read};
use std::os::fd::{AsFd, BorrowedFd};

use nix::fcntl::{FcntlArg, OFlag, fcntl};

use super::protocol::Report;

const LONGEST_LINE_BYTES: usize = 16 << 10;
const MOST_BYTES: usize = 32 << 20;

/// What a line costs besides its text, so that a flood of empty lines is bounded too.
const LINE_OVERHEAD_BYTES: usize = 32;

/// The pipe that a program writes to, across all its restarts.
#[derive(Debug)]
pub struct Output {
    program: String,
    reader: PipeReader,
    writer: PipeWriter,
    partial: Vec<u8>,
    kept_bytes: usize,
}

impl Output {
    pub fn new(program: &str) -> std::io::Result<Self> {
        let (reader, writer) = std::io::pipe()?;
        fcntl(&reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        Ok(Self { program: program.to_owned(), reader, writer, partial: Vec::new(), kept_bytes: 0 })
    }

    pub fn writer(&self) -> std::io::Result<PipeWriter> {
        self.writer.try_clone()
    }

    pub fn source(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }

    /// Reads as much as a pipe holds and no more, so that a flood cannot keep the agent from its orders.
    pub fn drain(&mut self, reports: &mut Vec<Report>) {
        let mut buffer = [0; 64 << 10];
        let length = self.reader.read(&mut buffer).unwrap_or(0);
        for piece in buffer[..length].split_inclusive(|byte| *byte == b'\n') {
            self.partial.extend(piece);
            if piece.ends_with(b"\n") || self.partial.len() >= LONGEST_LINE_BYTES {
                self.flush(reports);
            }
        }
    }

    /// Reports the line so far, finished or not.
    pub fn flush(&mut self, reports: &mut Vec<Report>) {
        if !self.partial.is_empty() && self.kept_bytes <= MOST_BYTES {
            self.kept_bytes += self.partial.len() + LINE_OVERHEAD_BYTES;
            let text = match self.kept_bytes {
                0..=MOST_BYTES => {
                    String::from_utf8_lossy(&self.partial).trim_end_matches(['\n', '\r']).to_owned()
                }
                _ => format!(
                    "[dethrone keeps {} MiB of a program's output, and drops the rest]",
                    MOST_BYTES >> 20
                ),
            };
            reports.push(Report::Log { program: self.program.clone(), text });
        }
        self.partial.clear();
    }
}
