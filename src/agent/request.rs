//! What the controller can ask of an agent, and the code that does it.
//!
//! A new process fault is a variant of [`Request`] and an arm of [`handle`]. A new disk fault goes in [`DiskRequest`].

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::clock::Origin;
use super::disk::{Disk, DiskRequest};
use super::event::Response;
use super::power::Power;
use super::process::{ExecRequest, Processes};
use crate::fault::ClockChange;
use crate::network::DISCARD_PORT;
use crate::network::wiring::Wiring;
use crate::transport::Watch;
use crate::workload::Program;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Bring up the link that the controller has just made.
    Connect {
        ip: Ipv4Addr,
        addresses: Vec<Ipv4Addr>,
    },
    /// Write the files into the data directory, and remember the programs, the log watches and the clock.
    Install {
        programs: Vec<Program>,
        files: BTreeMap<String, String>,
        watches: Vec<Watch>,
        clock: Option<Origin>,
    },
    /// Start the programs that are not running. In each variant that takes an optional name, the name selects one
    /// program with its descendants, and `None` selects the whole node.
    Start(Option<String>),
    Pause(Option<String>),
    Resume(Option<String>),
    Crash(Option<String>),
    /// Send SIGTERM, or the image's stop signal, to each program's first process.
    Terminate(Option<String>),
    /// Count the programs that still run.
    Count(Option<String>),
    /// Crash the whole node without closing its connections, and clear its network and its shared memory.
    CutPower,
    /// Start a program that runs once.
    Run(Program),
    /// Start a command for a client. An `Event::ExecDone` follows when it ends.
    Exec(ExecRequest),
    /// Read a program's pending output, and return the lines that an installed watch has matched, after the first
    /// `known`.
    LogQuery {
        watch: Watch,
        known: Option<u64>,
        /// How long after a resume the last line is ignored, in real time.
        grace: Duration,
    },
    /// Give the node a clock of its own, or take it away, before any program has started.
    OwnClock(Option<Origin>),
    /// Change the node's clock, and have a process read it.
    Clock(ClockChange),
    Disk(DiskRequest),
    /// Send an empty datagram to the discard port of each address, to show that a healed link carries traffic.
    Ping(Vec<Ipv4Addr>),
}

pub fn handle(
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
        Request::Count(name) => (response.processes, response.exit) = processes.count(name.as_deref()),
        Request::Run(program) => processes.run(program)?,
        Request::Exec(request) => processes.exec(&request)?,
        Request::LogQuery { watch, known, grace } => {
            response.log_matches = Some(processes.query(&watch, known, grace)?)
        }
        Request::OwnClock(origin) => processes.own_clock(origin)?,
        Request::Clock(fault) => (response.clock, response.clock_escape) = processes.set_clock(fault)?,
        Request::Disk(request) => response.disk = disk.handle(request, processes, power)?,
        Request::Ping(addresses) => {
            let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))?;
            for address in addresses {
                // The switch records whether the datagram arrives.
                let _ = socket.send_to(&[], (address, DISCARD_PORT));
            }
        }
    }
    Ok(response)
}
