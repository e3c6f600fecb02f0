//! Any bytes as what a program in a node writes: its assertions, its output, or a message to `/dev/log`.

use std::io::Write;
use std::os::unix::net::UnixDatagram;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::LazyLock;

use super::Output;
use super::assertions::AssertionFile;
use super::work_watcher::WorkWatcher;
use crate::agent::event::AgentEvent;
use crate::agent::syslog::Syslog;
use crate::history::{CheckResult, WorkEvent};

/// Each result is short, reaches the controller under its own name, and is reported only once.
pub fn assertions(bytes: &[u8]) {
    let mut file = AssertionFile::new(0);
    for line in bytes.split_inclusive(|byte| *byte == b'\n') {
        let Some(result) = file.read_line(line) else { continue };
        assert!(result.note.chars().count() <= 601, "{}", result.note);
        let sent = serde_json::to_string(&result).expect("a result is JSON");
        let received: CheckResult = serde_json::from_str(&sent).expect("the controller can read a result");
        assert_eq!((received.name, received.verdict), (result.name, result.verdict));
        assert!(file.read_line(line).is_none());
    }
}

/// Every line reaches the log, and every line that reports work is reported with its key.
pub fn log(bytes: &[u8]) {
    static PATTERN: LazyLock<[(WorkEvent, String); 1]> =
        LazyLock::new(|| [(WorkEvent::Begins, "^job (?<key>[^ ]*)".to_owned())]);
    let (mut output, mut events) = (Output::new("main").expect("there is a pipe"), Vec::new());
    output.work_watcher = WorkWatcher::new(&*PATTERN).expect("it is a valid pattern");
    // A piece ends anywhere, even within a character.
    for piece in bytes.chunks(61) {
        output.writer.write_all(piece).expect("the pipe has room");
        output.drain(&mut events);
    }
    output.flush(&mut events);
    let text = String::from_utf8_lossy(bytes);
    let lines =
        Vec::from_iter(text.lines().map(|line| line.trim_start_matches('\u{feff}').trim_end_matches('\r')));
    assert_eq!(logged(&events), lines);
    let keys = events.iter().filter_map(|event| match event {
        AgentEvent::Work(line) => line.key.as_deref(),
        _ => None,
    });
    assert!(keys.eq(lines.iter().filter_map(|line| line.strip_prefix("job ")?.split(' ').next())));
    // The lines are also searched for the report of a panic, which goes with one of these exits.
    for status in [1 << 8, 2 << 8, 101 << 8, libc::SIGABRT] {
        let (_, panic) = output.exit_watcher.cause(ExitStatus::from_raw(status));
        assert!(panic.is_none_or(|panic| !panic.message.contains('\n')));
    }
}

/// A message cannot put a line break or a zero byte into a line of the log.
pub fn syslog(bytes: &[u8]) {
    let ((sender, socket), mut events) = (UnixDatagram::pair().expect("there are sockets"), Vec::new());
    socket.set_nonblocking(true).and_then(|()| sender.send(bytes)).expect("the socket has room");
    Syslog { socket, output: Output::new("syslog").expect("there is a pipe") }.drain(&mut events);
    assert!(logged(&events).iter().all(|line| !line.contains(['\n', '\0'])));
    assert_eq!(events.is_empty(), bytes.iter().all(|byte| b"\n\0".contains(byte)));
}

fn logged(events: &[AgentEvent]) -> Vec<&str> {
    let lines = events.iter().filter_map(|event| match event {
        AgentEvent::Log { text, .. } => Some(text.as_str()),
        _ => None,
    });
    lines.collect()
}
