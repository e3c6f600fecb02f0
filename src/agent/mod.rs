//! Process 1 of every node. It starts, reaps, pauses and kills the node's processes, and owns its clock and disk.
//!
//! It has one thread and no runtime, and it ends when its control socket closes. The kernel then
//! kills everything else in the node.

mod arch;
pub mod clock;
pub mod disk;
mod event;
mod image;
mod machine;
mod power;
pub mod proc;
pub mod process;
pub mod protocol;
mod request;
mod syscall;
mod syslog;
mod watchdog;

use std::io::{BufRead, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use event::AgentEvent;
use machine::Machine;
use process::Processes;
use process::spawn::SpawnConfig;
use process::thread_limit::{self, ThreadLimit};
use watchdog::Watchdog;

pub use image::NodeImage;
pub use process::thread_limit::MAX_THREADS;

/// Runs the agent of the node at `position`, until the controller closes the socket. `images` are those between which
/// an upgrade switches.
pub fn serve(
    control: UnixStream,
    position: u8,
    spawn_config: SpawnConfig,
    images: Option<[NodeImage; 2]>,
) -> Result<()> {
    // Anywhere else, signalling "every process" would reach beyond the node.
    ensure!(std::process::id() == 1, "an agent runs only as process 1 of a container");
    let (mut machine, mut thread_limit) =
        (Machine::new(Processes::new(spawn_config)?, images)?, ThreadLimit::new());
    protocol::greet(&control, position).context("cannot greet the controller")?;
    let mut requests = BufReader::new(&control);
    loop {
        let Ready { has_request, has_output, has_syscall } = wait(&control, &mut machine)?;
        if has_syscall {
            machine.disk.receive(machine.power.watchdog.as_mut());
            // A trap may catch the call as it is answered.
            machine.disk.tick();
        }
        let mut done = None;
        if has_request {
            let mut line = String::new();
            if requests.read_line(&mut line).unwrap_or(0) == 0 {
                return Ok(());
            }
            let outcome = request::handle(serde_json::from_str(&line)?, &mut machine);
            done = Some(AgentEvent::Done(outcome.map_err(|error| format!("{error:#}"))));
        }
        let mut events = machine.processes.poll_events(has_output)?;
        if has_output {
            machine.syslog.drain(&mut events);
        }
        events.extend(machine.disk.take_caught().map(AgentEvent::Caught));
        if machine.power.watchdog.as_mut().is_some_and(Watchdog::has_expired) {
            events.push(AgentEvent::WatchdogExpired);
        }
        if !send(&control, events.iter().chain(&done))? {
            return Ok(());
        }
        // The event is sent first, so that the node does not count as healthy while it is being killed.
        if thread_limit.is_exceeded() && send(&control, [&AgentEvent::TooManyThreads])? {
            machine.processes.crash(None)?;
        }
    }
}

/// Returns whether the controller is still there.
fn send<'a>(mut control: &UnixStream, events: impl IntoIterator<Item = &'a AgentEvent>) -> Result<bool> {
    let mut lines = Vec::new();
    for event in events {
        serde_json::to_writer(&mut lines, event)?;
        lines.push(b'\n');
    }
    Ok(control.write_all(&lines).is_ok())
}

/// The descriptors that have something to read.
struct Ready {
    has_request: bool,
    has_output: bool,
    has_syscall: bool,
}

/// Sleeps until something happens. No request can be buffered, since the controller waits for each response.
fn wait(control: &UnixStream, machine: &mut Machine) -> Result<Ready> {
    let Machine { processes, disk, power, syslog, .. } = machine;
    let limits = [processes.tick(), disk.tick(), power.watchdog.as_ref().map(|_| watchdog::POLL_INTERVAL)];
    let limit = limits.into_iter().flatten().fold(thread_limit::POLL_INTERVAL, Ord::min);
    let outputs = processes.outputs().chain([syslog.source()]);
    let sources = [control.as_fd(), processes.sigchld_fd()].into_iter().chain(disk.source()).chain(outputs);
    let mut sources: Vec<PollFd> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
    if let Err(error) = ppoll(&mut sources, Some(limit.into()), None) {
        ensure!(error == Errno::EINTR, error);
    }
    let is_ready = |source: &PollFd| source.any() == Some(true);
    let (syscalls, outputs) = sources[2..].split_at(disk.source().iter().len());
    Ok(Ready {
        has_request: is_ready(&sources[0]),
        has_output: outputs.iter().any(is_ready),
        has_syscall: syscalls.iter().any(is_ready),
    })
}
