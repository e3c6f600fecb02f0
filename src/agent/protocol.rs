//! What the controller and an agent say to each other: JSON lines on a Unix socket.
//!
//! The agent speaks first, with its greeting. Every [`Request`] then gets one [`Event::Done`], in order.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{IoSlice, IoSliceMut};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::time::Duration;

use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use serde::{Deserialize, Serialize};

use super::clock::Origin;
use super::disk::{DiskRequest, DiskResponse};
use crate::fault::{ClockChange, ClockReading};
use crate::model::ExitCause;
use crate::workload::{Program, Watch};

/// The name of the abstract socket, in the controller's network namespace, that a driver's streams lead to.
pub const DRIVER_SOCKET: &str = "dethrone-driver";

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Bring up the link that the controller has just made.
    Connect {
        ip: Ipv4Addr,
        addresses: Vec<Ipv4Addr>,
    },
    /// Write the files into the data directory, and remember what to run, and on whose clock.
    Install {
        programs: Vec<Program>,
        files: BTreeMap<String, String>,
        watches: Vec<Watch>,
        clock: Option<Origin>,
    },
    /// Start what is not running. This and the next five are about the program of one name, with its
    /// descendants, or else about everything in the node.
    Start(Option<String>),
    Pause(Option<String>),
    Resume(Option<String>),
    Crash(Option<String>),
    /// Send SIGTERM, or the image's stop signal, to each program's first process.
    Terminate(Option<String>),
    /// Say how many of those still run.
    Count(Option<String>),
    /// Crash the whole node with no word to its peers, and clear its network and its shared memory.
    CutPower,
    /// Start a program that runs once.
    Run(Program),
    /// Start a command for a client. A [`Event::Answer`] follows when it is over.
    Ask(Question),
    /// Take in all that a program has printed, and tell of the lines that an installed watch has found, but for
    /// the first `known`.
    LogQuery {
        watch: Watch,
        known: Option<u64>,
        /// For how long after a pause the last line does not count, in real time.
        grace: Duration,
    },
    /// Give the node a clock of its own, or take it away, before any program has started.
    OwnClock(Option<Origin>),
    /// Change the node's clock, and have a process read it.
    Clock(ClockChange),
    Disk(DiskRequest),
    /// Send each address a datagram that nobody listens for, to show that a link carries again.
    Knock(Vec<Ipv4Addr>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// What was seen when the order had been carried out, or why it was not.
    Done(Result<Response, String>),
    /// The node's programs have been held up for this long, in real time.
    Late(Duration),
    /// The node has too many processes and threads, and all are about to be killed.
    Crowded,
    /// A line of a program's output.
    Log {
        program: String,
        text: String,
    },
    /// A program ended though nobody killed it.
    /// One that is `expected` is started again.
    Exit {
        program: String,
        how: String,
        expected: bool,
        cause: ExitCause,
    },
    Answer {
        id: u64,
        answer: Answer,
    },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Question {
    pub id: u64,
    pub program: Program,
    /// When it is killed, in real time.
    pub limit: Duration,
    pub most_bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Printed {
        status: i32,
        stdout_base64: String,
        stderr: String,
    },
    /// It printed more than it may.
    Flood,
    Killed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogMatches {
    /// How many lines there have been.
    pub count: u64,
    /// Those that were the last for a while, since the known ones.
    pub passed: Vec<String>,
    /// The last, or why the program cannot be taken to stand by it.
    pub present: Result<String, String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Response {
    /// How many processes it affected.
    pub processes: usize,
    pub clock: Option<ClockReading>,
    /// After a change of the clock: why a program of the node does not follow it, as a sentence that names the program.
    pub clock_escape: Option<String>,
    /// For a count of a program that runs once and has ended: whether it succeeded, or how it did not.
    pub ending: Option<Result<(), String>>,
    pub disk: DiskResponse,
    pub log_matches: Option<LogMatches>,
}

/// Sends the greeting: the node's position in the cluster, and its network namespace.
pub fn greet(control: &impl AsFd, position: u8) -> std::io::Result<()> {
    let namespace = File::open("/proc/self/ns/net")?;
    let rights = [ControlMessage::ScmRights(&[namespace.as_raw_fd()])];
    sendmsg::<()>(
        control.as_fd().as_raw_fd(),
        &[IoSlice::new(&[position])],
        &rights,
        MsgFlags::empty(),
        None,
    )?;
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
        _ if length == 0 => Err(std::io::Error::other("its agent ended without a word")),
        _ => Err(std::io::Error::other(String::from_utf8_lossy(&bytes[..length]))),
    }
}
