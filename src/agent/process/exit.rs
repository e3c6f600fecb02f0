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

/// The file and the line in a frame of a stack trace.
static FRAME: LazyLock<Regex> = LazyLock::new(|| {
    let python = r#"File "(?:.*/)?([^"/]+)", line (\d+)"#;
    let others = r"([\w.-]+\.(?:rs|go|java|kt|scala|clj|py|[cm]?js|ts|rb|php|cs|cc?|cpp|h))(?::line |:)(\d+)";
    Regex::new(&format!("{python}|{others}")).expect("the pattern is valid")
});

/// Frames of a runtime itself, which many different panics share.
static RUNTIME_FRAME: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"/runtime/panic\.go|at java\.base/|File "<frozen |/lib(64)?/python[\d.]+/[\w/]+\.py""#)
        .expect("the pattern is valid")
});

/// The report of a panic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Panic {
    pub message: String,
    /// The innermost frame outside the runtime, as `FILE:LINE`. It tells apart the bugs that have the same message.
    pub place: Option<String>,
}

impl Panic {
    fn new(line: &str) -> Self {
        Self { message: line.to_owned(), place: place_in(line) }
    }
}

fn place_in(line: &str) -> Option<String> {
    let (_, [file, number]) = FRAME.captures(line).filter(|_| !RUNTIME_FRAME.is_match(line))?.extract();
    Some(format!("{file}:{number}"))
}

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
    /// The last panic that was reported, and when.
    panic: Option<(Instant, Panic)>,
    /// Go's `fatal error:` line, which counts only with Go's exit code, since any program might print it.
    fatal_error: Option<(Instant, Panic)>,
    traceback: Traceback,
    exception: Panic,
    /// The last line that began with a letter, and the first frame after it.
    last_message: Panic,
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
            let is_footer = FOOTERS.iter().any(|footer| line.starts_with(footer))
                && !self.last_message.message.is_empty();
            let panic = if is_footer { self.last_message.clone() } else { Panic::new(line) };
            self.panic = Some((Instant::now(), panic));
        } else if let Some((_, heading)) = self.panic.as_mut().filter(|_| is_message) {
            heading.message = format!("{} {}", heading.message, line.trim());
        } else if line.starts_with("fatal error: ") {
            self.fatal_error = Some((Instant::now(), Panic::new(line)));
        }
        if line.starts_with(char::is_alphabetic) {
            line.clone_into(&mut self.last_message.message);
            self.last_message.place = None;
        } else if line.starts_with([' ', '\t']) {
            self.on_detail(line);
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
                line.trim_start_matches("  | ").clone_into(&mut self.exception.message);
                Traceback::Complete
            }
            Traceback::Complete if PYTHON_TRAILER.is_match(line) => Traceback::Complete,
            // What a group holds says more than its name.
            Traceback::Complete if line.starts_with("    | ") && !line.starts_with("    |  ") => {
                line.trim_start_matches("    | ").clone_into(&mut self.exception.message);
                Traceback::Complete
            }
            state if line.is_empty() || line.starts_with([' ', '\t']) => state,
            Traceback::Outermost => {
                line.clone_into(&mut self.exception.message);
                Traceback::Complete
            }
            Traceback::Complete | Traceback::None => Traceback::None,
        };
    }

    /// Takes an indented line, which may be a frame. Python prints the innermost last, and the others print it first.
    fn on_detail(&mut self, line: &str) {
        if self.last_message.place.is_none() && line.trim_start().starts_with("at ") {
            self.last_message.place = place_in(line);
        }
        if self.traceback != Traceback::None && line.trim_start_matches([' ', '|']).starts_with("File \"") {
            self.exception.place = place_in(line).or(self.exception.place.take());
        }
        for (when, panic) in self.panic.iter_mut().chain(&mut self.fatal_error) {
            if panic.place.is_none() && when.elapsed() < PANIC_TO_EXIT {
                panic.place = place_in(line);
            }
        }
    }

    /// The program is about to be asked to end, so it has outlived every panic so far.
    pub fn on_stop(&mut self) {
        *self = Self { oom_kills_at_start: self.oom_kills_at_start, ..Self::default() };
    }

    /// Returns the cause of the exit, and for a panic its report.
    pub fn cause(&self, status: ExitStatus) -> (ExitCause, Option<&Panic>) {
        if fatal_signal(status) == Some(libc::SIGKILL) && oom_kills() > self.oom_kills_at_start {
            return (ExitCause::OutOfMemory, None);
        }
        if matches!(status.signal(), Some(libc::SIGXCPU | libc::SIGXFSZ)) || has_full_directory() {
            return (ExitCause::Harness, None);
        }
        match (self.fatal_panic(status), status.code()) {
            (Some(panic), _) => (ExitCause::Panic, Some(panic)),
            (None, _) if is_crash_signal(status) => (ExitCause::Signal, None),
            (None, Some(code)) => (ExitCause::Code(code), None),
            (None, None) => (ExitCause::Killed, None),
        }
    }

    fn fatal_panic(&self, status: ExitStatus) -> Option<&Panic> {
        if fatal_signal(status).is_some_and(|signal| ENDING_SIGNALS.contains(&signal)) {
            return None;
        }
        if self.traceback == Traceback::Complete && status.code() == Some(1) {
            return Some(&self.exception);
        }
        let panics = self.panic.iter().chain(self.fatal_error.iter().filter(|_| status.code() == Some(2)));
        panics.filter(|(when, _)| when.elapsed() < PANIC_TO_EXIT).map(|(_, panic)| panic).next()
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

    fn panic_in(output: &str, code: i32) -> Panic {
        let mut watcher = ExitWatcher::start();
        output.lines().for_each(|line| watcher.on_line(line));
        watcher.fatal_panic(ExitStatus::from_raw(code << 8)).unwrap().clone()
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
            (UNCAUGHT, "AssertionError"),
            (group, "KeyError: 'term'"),
        ] {
            assert_eq!(panic_in(output, 1).message, panic);
        }
    }

    #[test]
    fn a_panic_has_the_place_of_its_innermost_frame() {
        let go = "\n\ngoroutine 1 [running]:\npanic({0x4a, 0x5b})\n\t/go/src/runtime/panic.go:884 +0x212\n\
                  main.vote()\n\t/src/raft.go:41 +0x1d\nmain.main()\n\t/src/main.go:9 +0x2";
        let jvm = "\n\tat java.base/java.util.Objects.requireNonNull(Objects.java:209)\n\tat A.vote(A.java:7)\n\tat A.main(A.java:3)";
        let ending_in =
            |file| UNCAUGHT.replace("AssertionError", &format!("  File \"{file}\", line 8, in f\nKeyError"));
        for (output, code, place) in [
            ("thread 'main' panicked at src/a.rs:2:5:\nboom\n  at b.rs:1", 101, Some("a.rs:2")),
            (&format!("panic: runtime error: nil pointer dereference{go}"), 2, Some("raft.go:41")),
            (&format!("fatal error: concurrent map writes{go}"), 2, Some("raft.go:41")),
            (&format!("{JVM_THREAD}{jvm}"), 1, Some("A.java:7")),
            ("Error: boom\n    at f (/a.js:1:7)\n    at /b.js:2:1\n\nNode.js v20.20.2", 1, Some("a.js:1")),
            ("node: raft.c:12: vote: Assertion `term > 0' failed.", 134, Some("raft.c:12")),
            (
                "Error\n    at JSON.parse (<anonymous>)\n    at /b.js:2:1\n\nNode.js v20.20.2",
                1,
                Some("b.js:2"),
            ),
            (UNCAUGHT, 1, Some("a.py:5")),
            (&UNCAUGHT.replace("a.py", "/bin/my node"), 1, Some("my node:5")),
            (&ending_in("/usr/lib/python3.11/json/decoder.py"), 1, Some("a.py:5")),
            (&ending_in("/usr/lib/python3.11/site-packages/raft.py"), 1, Some("raft.py:8")),
            ("panic: cannot reach store.local:2379", 2, None),
        ] {
            assert_eq!(panic_in(output, code).place.as_deref(), place, "{output}");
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
