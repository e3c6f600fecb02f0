//! The resources that the harness itself can run out of. A run ends then, since a client that cannot send a request
//! would look like a node that does not answer.

use std::error::Error;
use std::io;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit, setrlimit};

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Shortage {
    #[strum(to_string = "open files")]
    OwnFiles,
    #[strum(to_string = "open files")]
    MachineFiles,
    #[strum(to_string = "kernel buffers")]
    Buffers,
    #[strum(to_string = "memory")]
    Memory,
    #[strum(to_string = "local ports")]
    Ports,
    #[strum(to_string = "processes and threads")]
    Processes,
}

const CAUSES: [(Errno, Shortage); 6] = [
    // The message of `ENFILE` begins with that of `EMFILE`, so it must be tried first.
    (Errno::ENFILE, Shortage::MachineFiles),
    (Errno::EMFILE, Shortage::OwnFiles),
    (Errno::ENOBUFS, Shortage::Buffers),
    (Errno::ENOMEM, Shortage::Memory),
    (Errno::EADDRNOTAVAIL, Shortage::Ports),
    (Errno::EAGAIN, Shortage::Processes),
];

impl Shortage {
    /// The shortage that caused an error in this process, if any did.
    pub fn causing(error: &(dyn Error + 'static)) -> Option<Self> {
        std::iter::successors(Some(error), |error| (*error).source()).find_map(|cause| {
            match Errno::from_raw(cause.downcast_ref::<io::Error>()?.raw_os_error()?) {
                // A socket that is given no port fails in this way when none is free.
                Errno::EADDRINUSE => Some(Self::Ports),
                // This is how epoll says that its share of the kernel's memory is used up.
                Errno::ENOSPC => Some(Self::Buffers),
                errno => CAUSES.iter().find(|(cause, _)| *cause == errno).map(|(_, shortage)| *shortage),
            }
        })
    }

    /// Finds a shortage in an error from an agent or a driver, of which we have only the text.
    pub fn named_in(message: &str) -> Option<Self> {
        let lower = message.to_lowercase();
        let is_named = |errno: &Errno| {
            let phrase = io::Error::from(*errno).to_string().to_lowercase();
            lower.contains(phrase.split(" (").next().unwrap_or(&phrase))
                || message.contains(&format!("{errno:?}"))
        };
        let lacks_thread = ["can't start new thread", "unable to create native thread"];
        let named = CAUSES.iter().find(|(errno, _)| is_named(errno)).map(|(_, shortage)| *shortage);
        named.or(lacks_thread.iter().any(|phrase| lower.contains(phrase)).then_some(Self::Processes))
    }

    /// Explains why the run ends, given the error that showed the shortage.
    pub fn explain(self, error: &str) -> String {
        let fewer = "or use fewer nodes, groups or jobs";
        let files = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(_, hard)| hard);
        let hint = match self {
            Self::OwnFiles => format!("Raise the hard limit, which `ulimit -Hn` gives as {files}, {fewer}."),
            Self::MachineFiles => format!("Raise the machine's fs.file-max, {fewer}."),
            // A descriptor that does not fit when it is passed to us shows in this way too.
            Self::Buffers => format!("Free some memory, raise `ulimit -Hn` from {files}, {fewer}."),
            Self::Memory => format!("Free some memory, {fewer}."),
            Self::Ports => {
                "Lengthen `every` in the requests that open a connection each, or lower --speed.".into()
            }
            Self::Processes => format!("Raise `ulimit -u` or the container's limit on processes, {fewer}."),
        };
        format!("dethrone ran out of {self}, which says nothing of the system under test: {error}\n{hint}")
    }
}

/// Raises this process's limit on open files to `wanted`, or as near as it may.
pub fn allow_open_files(wanted: u64) {
    if let Ok((soft, hard)) = getrlimit(Resource::RLIMIT_NOFILE) {
        // If the limit then proves too low, that is reported as a shortage.
        _ = setrlimit(Resource::RLIMIT_NOFILE, soft.max(wanted.min(hard)), hard);
    }
}
