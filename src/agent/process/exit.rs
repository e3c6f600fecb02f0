//! Works out why a program ended, from its exit status, its last output and the state of its node.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use nix::sys::statvfs::statvfs;
use regex::Regex;

use crate::model::ExitCause;
use crate::workload::DATA_DIR;

/// A program that lives on for longer than this after a panic did not die of it.
const PANIC_TO_EXIT: Duration = Duration::from_secs(2);

/// A shell exits with this plus the number of the signal that killed its command.
pub const SHELL_SIGNAL_BASE: i32 = 128;

/// The signals that a program brings on itself by a bug.
const CRASH_SIGNALS: [i32; 5] = [libc::SIGSEGV, libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL];

/// The signals that are sent to end a program, which therefore did not die of a panic that came before.
const ENDING_SIGNALS: [i32; 4] = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP, libc::SIGKILL];

/// Lines that a runtime prints only for a panic, a failed assertion or an uncaught exception.
static PANIC: LazyLock<Regex> = LazyLock::new(|| {
    let runtimes = [
        r"^thread '.*' (\(\d+\) )?(panicked at|has overflowed its stack)", // Rust
        r"^panic: ",                                                       // Go
        r#"^Exception in thread ""#, // The JVM. Python omits the quote, and outlives the thread.
        r"^Fatal Python error: ",
        r"^Unhandled [Ee]xception[.:] ",               // .NET
        r"^terminate called ",                         // C++
        r"Assertion .*failed\.?$|^Assertion failed: ", // glibc and musl
        r"^==\d+==ERROR: \w+Sanitizer",
        r"^Node\.js v\d+\.", // The last line of Node.js's report
        r"^\S+:\d+:in [`'].*': .* \([A-Z]\w*(::[A-Z]\w*)*\)$", // Ruby
        r"^(PHP )?Fatal error: +Uncaught ",
        r"^Crash dump is being written to|^Kernel pid terminated", // Erlang
    ];
    Regex::new(&runtimes.join("|")).expect("the patterns are valid")
});

/// The lines among those that say nothing of what went wrong. The message is on the next line, or on an earlier one.
static HEADING: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^thread '.* panicked at .*:$|^terminate called after ").expect("the pattern is valid")
});
const FOOTERS: [&str; 2] = ["Node.js v", "Crash dump is being written to"];

/// Lines that continue an exception's message in common libraries, or that Python prints as it shuts down.
static PYTHON_TRAILER: LazyLock<Regex> = LazyLock::new(|| {
    let beginnings = r"DETAIL:|HINT:|CONTEXT:|LINE \d|\[SQL|\[parameters|\(Background on|Unclosed |client_session:|connect(or|ions):|sys:1:";
    Regex::new(&format!("^({beginnings})")).expect("the pattern is valid")
});

/// How far the output has come through a Python traceback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Traceback {
    #[default]
    None,
    Begun,
    /// Its first frame is the program's outermost, so no function has caught the exception.
    Outermost,
    /// The line that names the exception has come, and no unindented line since.
    Complete,
}

/// Watches a program for the signs of a crash, from one start to its exit.
#[derive(Debug, Default)]
pub struct ExitWatcher {
    /// The last line that reported a panic, and when it came.
    panic: Option<(Instant, String)>,
    /// Go's `fatal error:` line, which counts only with Go's exit code, since any program might print it.
    fatal_error: Option<(Instant, String)>,
    traceback: Traceback,
    exception: String,
    /// The last line that began with a letter, and the last indented one that had a letter.
    last_message: String,
    last_detail: String,
    /// Whether the last line was a `HEADING`.
    awaits_message: bool,
    oom_kills_at_start: Option<i64>,
}

impl ExitWatcher {
    pub fn start() -> Self {
        Self { oom_kills_at_start: oom_kills(), ..Self::default() }
    }

    pub fn on_line(&mut self, line: &str) {
        let is_message = std::mem::take(&mut self.awaits_message);
        if PANIC.is_match(line) {
            self.awaits_message = HEADING.is_match(line);
            let is_footer =
                FOOTERS.iter().any(|footer| line.starts_with(footer)) && !self.last_message.is_empty();
            self.panic = Some((Instant::now(), if is_footer { &self.last_message } else { line }.to_owned()));
        } else if let Some((_, heading)) = self.panic.as_mut().filter(|_| is_message) {
            *heading = format!("{heading} {}", line.trim());
        } else if line.starts_with("fatal error: ") {
            self.fatal_error = Some((Instant::now(), line.to_owned()));
        }
        if line.starts_with(char::is_alphabetic) {
            line.clone_into(&mut self.last_message);
        } else if line.starts_with(' ') && line.contains(char::is_alphabetic) {
            line.trim().clone_into(&mut self.last_detail);
        }
        // Python also prints a traceback for an exception that was caught and logged. An uncaught exception has unwound
        // the whole stack, and is the last thing that the program prints.
        let is_outermost = || line.ends_with(", in <module>") || line.ends_with(", in _run_module_as_main");
        self.traceback = match self.traceback {
            _ if line.trim_start_matches("  + Exception Group ") == "Traceback (most recent call last):" => {
                Traceback::Begun
            }
            Traceback::Begun if is_outermost() => Traceback::Outermost,
            Traceback::Begun => Traceback::None,
            // The lines of an exception group begin with a margin.
            Traceback::Outermost if line.starts_with("  | ") && !line.starts_with("  |  ") => {
                line.trim_start_matches("  | ").clone_into(&mut self.exception);
                Traceback::Complete
            }
            Traceback::Complete if PYTHON_TRAILER.is_match(line) => Traceback::Complete,
            // What a group holds says more than its name.
            Traceback::Complete if line.starts_with("    | ") && !line.starts_with("    |  ") => {
                line.trim_start_matches("    | ").clone_into(&mut self.exception);
                Traceback::Complete
            }
            state if line.is_empty() || line.starts_with([' ', '\t']) => state,
            Traceback::Outermost => {
                // An exception with no message is known by the statement that raised it.
                self.exception = if line.contains(':') {
                    line.to_owned()
                } else {
                    format!("{line} at {}", self.last_detail)
                };
                Traceback::Complete
            }
            Traceback::Complete | Traceback::None => Traceback::None,
        };
    }

    /// The program is about to be asked to end, so it has outlived every panic so far.
    pub fn on_stop(&mut self) {
        *self = Self { oom_kills_at_start: self.oom_kills_at_start, ..Self::default() };
    }

    /// Returns the cause of the exit, and for a panic the line that reported it.
    pub fn cause(&self, status: ExitStatus) -> (ExitCause, Option<&str>) {
        if fatal_signal(status) == Some(libc::SIGKILL) && oom_kills() > self.oom_kills_at_start {
            return (ExitCause::OutOfMemory, None);
        }
        if matches!(status.signal(), Some(libc::SIGXCPU | libc::SIGXFSZ)) || has_full_directory() {
            return (ExitCause::Harness, None);
        }
        match (self.panic_line(status), status.code()) {
            (Some(line), _) => (ExitCause::Panic, Some(line)),
            (None, _) if is_crash_signal(status) => (ExitCause::Signal, None),
            (None, Some(code)) => (ExitCause::Code(code), None),
            (None, None) => (ExitCause::Killed, None),
        }
    }

    fn panic_line(&self, status: ExitStatus) -> Option<&str> {
        if fatal_signal(status).is_some_and(|signal| ENDING_SIGNALS.contains(&signal)) {
            return None;
        }
        if self.traceback == Traceback::Complete && status.code() == Some(1) {
            return Some(&self.exception);
        }
        let panics = self.panic.iter().chain(self.fatal_error.iter().filter(|_| status.code() == Some(2)));
        panics.filter(|(when, _)| when.elapsed() < PANIC_TO_EXIT).map(|(_, line)| line.as_str()).next()
    }
}

/// Whether the program, or the command of a shell, died of a signal that only a bug brings.
pub fn is_crash_signal(status: ExitStatus) -> bool {
    fatal_signal(status).is_some_and(|signal| CRASH_SIGNALS.contains(&signal))
}

fn fatal_signal(status: ExitStatus) -> Option<i32> {
    status.signal().or(status.code().map(|code| code - SHELL_SIGNAL_BASE))
}

/// How many processes the kernel has killed for lack of memory, on the whole machine.
fn oom_kills() -> Option<i64> {
    procfs::vmstat().ok()?.remove("oom_kill")
}

/// Whether one of the directories whose size the harness limits is full.
fn has_full_directory() -> bool {
    let mut usages = [DATA_DIR, "/run", "/tmp", "/var/tmp", "/dev/shm"].into_iter().flat_map(statvfs);
    usages.any(|usage| usage.blocks() > 0 && usage.blocks_available() == 0)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cause(output: &str, code: i32) -> ExitCause {
        let mut watcher = ExitWatcher::start();
        output.lines().for_each(|line| watcher.on_line(line));
        watcher.cause(ExitStatus::from_raw(code << 8)).0
    }

    const UNCAUGHT: &str = "Traceback (most recent call last):\n  File \"a.py\", line 9, in <module>\n    main()\n  \
                            File \"a.py\", line 5, in main\n    assert term > 0\nAssertionError";

    const JVM_THREAD: &str = "Exception in thread \"renewer\" java.lang.IllegalStateException";

    #[test]
    fn each_runtimes_report_is_a_panic() {
        for (output, code) in [
            ("thread 'main' (7) panicked at src/main.rs:2:5:\nboom", 101),
            ("thread 'tokio-runtime-worker' panicked at src/log.rs:8:1:", 1),
            ("panic: runtime error: index out of range\n\ngoroutine 1 [running]:", 2),
            ("fatal error: concurrent map writes\n\ngoroutine 9 [running]:", 2),
            ("Exception in thread \"main\" java.lang.IllegalStateException\n\tat A.main(A.java:3)", 1),
            ("node: raft.c:12: vote: Assertion `term > 0' failed.", 134),
            ("Error: boom\n    at Object.<anonymous> (/a.js:1:7)\n\nNode.js v20.20.2", 1),
            ("a.rb:1:in `<main>': boom (RuntimeError)", 1),
            (UNCAUGHT, 1),
            (&format!("{UNCAUGHT}\nDETAIL:  Key (id)=(1) already exists."), 1),
            (
                "  + Exception Group Traceback (most recent call last):\n  |   File \"a.py\", line 9, in <module>\n  | ExceptionGroup: x\n  +-+-- 1 --",
                1,
            ),
        ] {
            assert_eq!(cause(output, code), ExitCause::Panic, "{output}");
        }
    }

    #[test]
    fn a_panic_has_the_message_that_tells_it_from_others() {
        let group = "  + Exception Group Traceback (most recent call last):\n  |   File \"a.py\", line 9, in <module>\n  \
                     | ExceptionGroup: x\n  +-+-- 1 --\n    | KeyError: 'term'\n    +------";
        for (output, panic) in [
            (
                "thread 'main' panicked at a.rs:2:5:\nboom\nnote: run with",
                "thread 'main' panicked at a.rs:2:5: boom",
            ),
            (
                "terminate called after throwing\n  what():  boom",
                "terminate called after throwing what():  boom",
            ),
            ("RangeError: boom\n    at a.js:1:7 {\n}\n\nNode.js v20.20.2", "RangeError: boom"),
            (
                "Kernel pid terminated (boom)\n\nCrash dump is being written to: x",
                "Kernel pid terminated (boom)",
            ),
            (UNCAUGHT, "AssertionError at assert term > 0"),
            (group, "KeyError: 'term'"),
        ] {
            let mut watcher = ExitWatcher::start();
            output.lines().for_each(|line| watcher.on_line(line));
            assert_eq!(watcher.panic_line(ExitStatus::from_raw(1 << 8)), Some(panic));
        }
    }

    #[test]
    fn a_program_that_logs_an_error_and_leaves_has_not_panicked() {
        let caught_in_a_function = UNCAUGHT.replace("<module>", "renew");
        let followed_by_a_farewell = format!("{UNCAUGHT}\nlost the lease, leaving");
        for output in [
            "fatal error: lost the lease",
            "no panic: just leaving",
            &caught_in_a_function,
            &followed_by_a_farewell,
        ] {
            assert_eq!(cause(output, 1), ExitCause::Code(1), "{output}");
        }
    }

    #[test]
    fn an_exception_that_ends_only_a_thread_is_not_what_ended_the_program() {
        let python = UNCAUGHT.replace("<module>", "_bootstrap_inner");
        assert_eq!(cause(&format!("Exception in thread Thread-1 (renew):\n{python}"), 1), ExitCause::Code(1));
        assert_eq!(cause(JVM_THREAD, SHELL_SIGNAL_BASE + libc::SIGTERM), ExitCause::Code(143));
        for signal in [libc::SIGTERM, libc::SIGKILL] {
            let mut watcher = ExitWatcher { oom_kills_at_start: Some(i64::MAX), ..ExitWatcher::default() };
            watcher.on_line(JVM_THREAD);
            assert_eq!(watcher.cause(ExitStatus::from_raw(signal)).0, ExitCause::Killed);
        }
    }

    #[test]
    fn only_a_panic_after_the_request_to_stop_counts() {
        let (mut watcher, failure) = (ExitWatcher::start(), ExitStatus::from_raw(1 << 8));
        watcher.on_line(JVM_THREAD);
        watcher.on_stop();
        assert_eq!(watcher.cause(failure).0, ExitCause::Code(1));
        watcher.on_line(JVM_THREAD);
        assert_eq!(watcher.cause(failure).0, ExitCause::Panic);
    }

    #[test]
    fn a_shell_passes_on_its_commands_fatal_signal() {
        assert_eq!(cause("", SHELL_SIGNAL_BASE + libc::SIGSEGV), ExitCause::Signal);
        assert_eq!(cause("", 255), ExitCause::Code(255));
    }
}
