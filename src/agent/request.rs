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
use super::process::{Processes, Question};
use crate::fault::ClockChange;
use crate::network::DISCARD_PORT;
use crate::network::wiring::Wiring;
use crate::workload::{Program, Watch};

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
        Request::Count(name) => (response.processes, response.ending) = processes.count(name.as_deref()),
        Request::Run(program) => processes.run(program)?,
        Request::Ask(question) => processes.ask(&question)?,
        Request::LogQuery { watch, known, grace } => {
            response.log_matches = Some(processes.query(&watch, known, grace)?)
        }
        Request::OwnClock(origin) => processes.own_clock(origin)?,
        Request::Clock(fault) => (response.clock, response.clock_escape) = processes.set_clock(fault)?,
        Request::Disk(request) => response.disk = disk.handle(request, processes, power)?,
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
