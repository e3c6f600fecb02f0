//! `/dev/watchdog`, as Linux's watchdog API describes it. It is a named pipe, whose `ioctl`s the agent intercepts.

use std::fs::{self, File, Permissions};
use std::io::{ErrorKind, Read, Result};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use nix::sys::stat::Mode;

use super::syscall::disk_filter::FilterReply;

const PATH: &str = "/dev/watchdog";

/// That of Linux's `softdog`.
const DEFAULT_SECONDS: i32 = 60;

/// Nothing tells the reader of a pipe that a writer has opened it, so the agent looks this often.
pub const POLL_INTERVAL: Duration = Duration::from_millis(10);

const WDIOC_GETSUPPORT: u32 = 0x8028_5700;
const WDIOC_GETSTATUS: u32 = 0x8004_5701;
const WDIOC_GETBOOTSTATUS: u32 = 0x8004_5702;
const WDIOC_SETOPTIONS: u32 = 0x8004_5704;
const WDIOC_KEEPALIVE: u32 = 0x8004_5705;
const WDIOC_SETTIMEOUT: u32 = 0xc004_5706;
const WDIOC_GETTIMEOUT: u32 = 0x8004_5707;
const WDIOC_GETTIMELEFT: u32 = 0x8004_570a;
const WDIOS_DISABLECARD: i32 = 1;

/// `WDIOF_SETTIMEOUT`, `WDIOF_MAGICCLOSE` and `WDIOF_KEEPALIVEPING`.
const FEATURES: u32 = 0x8180;

pub struct Watchdog {
    pipe: File,
    /// How many times faster than real time the cluster's clocks run.
    speed: f64,
    seconds: i32,
    deadline: Option<Instant>,
    is_open: bool,
    /// Whether the last write had the magic character, so that a close stops the timer.
    may_close: bool,
}

impl Watchdog {
    pub fn create(speed: f64) -> Result<Self> {
        nix::unistd::mkfifo(PATH, Mode::empty())?;
        fs::set_permissions(PATH, Permissions::from_mode(0o666))?;
        let pipe = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(PATH)?;
        Ok(Self { pipe, speed, seconds: DEFAULT_SECONDS, deadline: None, is_open: false, may_close: false })
    }

    /// Returns true once, when the time has run out.
    pub fn has_expired(&mut self) -> bool {
        self.read();
        self.deadline.take_if(|deadline| *deadline <= Instant::now()).is_some()
    }

    /// The node has lost power, and all its processes are gone.
    pub fn reset(&mut self) {
        self.read();
        (self.seconds, self.deadline, self.is_open) = (DEFAULT_SECONDS, None, false);
    }

    fn feed(&mut self) {
        self.deadline = Some(Instant::now() + Duration::from_secs_f64(f64::from(self.seconds) / self.speed));
    }

    /// Follows the opens, writes and closes since the last call.
    fn read(&mut self) {
        let mut written = Vec::new();
        // The read ends with `WouldBlock` while some program has the pipe open.
        let end = (&self.pipe).take(1 << 20).read_to_end(&mut written);
        let is_open = end.is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        if !written.is_empty() || (is_open && !self.is_open) {
            self.may_close = written.trim_ascii_end().ends_with(b"V");
            self.feed();
        }
        if !is_open && std::mem::take(&mut self.may_close) {
            self.deadline = None;
        }
        self.is_open = is_open;
    }

    /// Answers an `ioctl`, unless it is for another file.
    pub fn control(&mut self, call: &libc::seccomp_notif) -> Result<FilterReply> {
        let [descriptor, request, argument, ..] = call.data.args;
        let (file, pipe) =
            (fs::metadata(format!("/proc/{}/fd/{descriptor}", call.pid))?, self.pipe.metadata()?);
        if (file.dev(), file.ino()) != (pipe.dev(), pipe.ino()) {
            return Ok(FilterReply::Proceed);
        }
        self.read();
        let memory = File::options().read(true).write(true).open(format!("/proc/{}/mem", call.pid))?;
        let mut given = [0; 4];
        let given = memory.read_exact_at(&mut given, argument).map(|()| i32::from_ne_bytes(given));
        let number = |number: i32| number.to_ne_bytes().to_vec();
        let answer = match (request as u32, given) {
            (WDIOC_KEEPALIVE, _) => {
                self.feed();
                Vec::new()
            }
            (_, Err(_)) => return Ok(FilterReply::Fail(Errno::EFAULT)),
            (WDIOC_GETSUPPORT, _) => [&FEATURES.to_ne_bytes()[..], &[0; 4], b"dethrone", &[0; 24]].concat(),
            (WDIOC_GETSTATUS | WDIOC_GETBOOTSTATUS, _) => number(0),
            (WDIOC_GETTIMEOUT, _) => number(self.seconds),
            (WDIOC_GETTIMELEFT, _) => {
                let left = self.deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
                number(left.map_or(self.seconds, |left| left.mul_f64(self.speed).as_secs() as i32))
            }
            (WDIOC_SETTIMEOUT, Ok(seconds @ 1..=65_535)) => {
                self.seconds = seconds;
                self.feed();
                Vec::new()
            }
            (WDIOC_SETTIMEOUT, _) => return Ok(FilterReply::Fail(Errno::EINVAL)),
            (WDIOC_SETOPTIONS, Ok(options)) => {
                self.feed();
                self.deadline.take_if(|_| options == WDIOS_DISABLECARD);
                Vec::new()
            }
            _ => return Ok(FilterReply::Fail(Errno::EOPNOTSUPP)),
        };
        memory.write_all_at(&answer, argument)?;
        Ok(FilterReply::Succeed)
    }
}
