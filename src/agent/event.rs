//! What an agent sends to the controller.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::fault::ClockReading;
use crate::model::ExitCause;

#[derive(Debug, Serialize, Deserialize)]
pub enum Event {
    /// The response to a request, or why the request failed.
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
    /// A program exited without being killed by a fault. If that is `expected`, it is started again.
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
pub enum Answer {
    Printed {
        status: i32,
        stdout_base64: String,
        stderr: String,
    },
    /// The command printed more than its limit.
    Flood,
    Killed,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct LogMatches {
    /// How many lines have matched in all.
    pub count: u64,
    /// The new matching lines, apart from the one in `present`.
    pub passed: Vec<String>,
    /// The last matching line, or why it may no longer describe the program.
    pub present: Result<String, String>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Response {
    /// How many processes the request affected.
    pub processes: usize,
    pub clock: Option<ClockReading>,
    /// After a change of the clock: why a program of the node does not follow it, as a sentence that names the program.
    pub clock_escape: Option<String>,
    /// After `Count`, for a program that runs once and has exited: success, or how it failed.
    pub ending: Option<Result<(), String>>,
    pub disk: DiskResponse,
    pub log_matches: Option<LogMatches>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct DiskResponse {
    pub syncs: usize,
    /// How many files and directories were changed, removed or brought back.
    pub reverted: usize,
    /// Why the fault does not reach all of the node's state or syncs.
    pub missed: Option<String>,
}
