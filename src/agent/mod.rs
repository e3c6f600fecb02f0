//! Process 1 of every node. It starts, reaps, pauses and kills the node's processes, and owns its clock and disk.
//!
//! It has one thread and no runtime, and it ends when its control socket closes. The kernel then
//! kills everything else in the node.

pub mod clock;
pub mod disk;
mod power;
pub mod proc;
pub mod process;
pub mod protocol;
mod syscall;

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result, ensure};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};

use crate::network::wiring::Wiring;
use disk::{Disk, DiskRequest};
use power::Power;
use process::Processes;
use process::thread_limit::{self, ThreadLimit};
use protocol::{Event, Request, Response};

pub use process::thread_limit::MOST_THREADS;

const DISCARD_PORT: u16 = 9;

/// Serves the controller as the agent of the node at `position`, until the controller goes.
pub fn serve(control: UnixStream, position: u8, spawn_config: SpawnConfig) -> Result<()> {
    // Anywhere else, signalling "every process" would reach beyond the node.
    ensure!(std::process::id() == 1, "an agent runs only as process 1 of a container");
    let mut processes = Processes::new(spawn_config)?;
    let (mut disk, mut power, mut thread_limit) = (Disk::default(), Power::default(), ThreadLimit::new());
    protocol::greet(&control, position).context("cannot greet the controller")?;
    let mut requests = BufReader::new(&control);
    loop {
        let new_lines = wait(&control, &mut processes, &mut disk)?;
        if new_lines.call {
            disk.receive();
        }
        let mut done = None;
        if new_lines.request {
            let mut line = String::new();
            if requests.read_line(&mut line).unwrap_or(0) == 0 {
                return Ok(());
            }
            let outcome = handle(serde_json::from_str(&line)?, &mut processes, &mut disk, &mut power);
            done = Some(Event::Done(outcome.map_err(|error| format!("{error:#}"))));
        }
        if !send(&control, processes.collect(new_lines.output)?.iter().chain(&done))? {
            return Ok(());
        }
        // Said first, so that the node does not count as healthy while it is being killed.
        if thread_limit.is_exceeded() && send(&control, [&Event::Crowded])? {
            processes.crash(None)?;
        }
    }
}

/// Returns whether the controller is still there.
fn send<'a>(mut control: &UnixStream, events: impl IntoIterator<Item = &'a Event>) -> Result<bool> {
    let mut lines = Vec::new();
    for event in events {
        serde_json::to_writer(&mut lines, event)?;
        lines.push(b'\n');
    }
    Ok(control.write_all(&lines).is_ok())
}

/// What there is to read, besides what `waitpid` has.
struct News {
    request: bool,
    output: bool,
    /// A system call for the disk.
    call: bool,
}

/// Sleeps until something happens. The controller sends no order before the last is done, so none is buffered.
fn wait(control: &UnixStream, processes: &mut Processes, disk: &mut Disk) -> Result<News> {
    let limit = processes.tick().into_iter().chain(disk.tick()).fold(thread_limit::POLL_INTERVAL, Ord::min);
    let sources =
        [control.as_fd(), processes.changes()].into_iter().chain(disk.source()).chain(processes.outputs());
    let mut sources: Vec<PollFd> = sources.map(|source| PollFd::new(source, PollFlags::POLLIN)).collect();
    match ppoll(&mut sources, Some(limit.into()), None) {
        Ok(_) | Err(Errno::EINTR) => {
            let is_ready = |source: &PollFd| source.any() == Some(true);
            let (calls, outputs) = sources[2..].split_at(disk.source().iter().len());
            Ok(News {
                request: is_ready(&sources[0]),
                output: outputs.iter().any(is_ready),
                call: calls.iter().any(is_ready),
            })
        }
        Err(error) => Err(error.into()),
    }
}

fn handle(
    request: Request,
    processes: &mut Processes,
    disk: &mut Disk,
    power: &mut Power,
) -> Result<Response> {
    let mut response = Response::default();
    match request {
        Request::Connect { ip, addresses } => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
            runtime.block_on(async { Wiring::open()?.bring_up(ip, &addresses).await })?;
            power.save_network()?;
        }
        Request::Install { programs, files, watches, clock } => {
            processes.install(programs, &files, &watches, clock)?;
            disk.save_installed()?;
        }
        Request::Start(name) => response.processes = processes.start(name.as_deref())?,
        Request::Pause(name) => response.processes = processes.pause(name.as_deref())?,
        Request::Resume(name) => response.processes = processes.resume(name.as_deref())?,
        Request::Crash(name) => response.processes = processes.crash(name.as_deref())?,
        Request::CutPower => response.processes = power.cut(processes)?,
        Request::Terminate(name) => response.processes = processes.terminate(name.as_deref()),
        Request::Count(name) => (response.processes, response.ending) = processes.count(name.as_deref()),
        Request::Run(program) => processes.run(program)?,
        Request::Ask(question) => processes.ask(&question)?,
        Request::LogQuery { watch, known, grace } => {
            response.log_matches = Some(processes.query(&watch, known, grace)?)
        }
        Request::OwnClock(origin) => processes.own_clock(origin)?,
        Request::Clock(fault) => (response.clock, response.clock_escape) = processes.set_clock(fault)?,
        Request::Disk(request) => {
            match request {
                DiskRequest::Prepared => power.save_prepared_network()?,
                // The node may have been down already, and a client's command may be using its files.
                DiskRequest::LosePower => drop(power.cut(processes)?),
                DiskRequest::Wipe => drop(processes.crash(None)?),
                DiskRequest::Intercept | DiskRequest::Set(_) | DiskRequest::Count => {}
            }
            response.disk = disk.handle(request)?;
        }
        Request::Knock(addresses) => {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            for address in addresses {
                // Whether it arrives is for the network to see.
                let _ = socket.send_to(&[], (address, DISCARD_PORT));
            }
        }
    }
    Ok(response)
}
