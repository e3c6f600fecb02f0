//! What the controller can ask of an agent, and the code that does it.
//!
//! A new process fault goes in [`ProcessRequest`] and a new disk fault in [`DiskRequest`], each beside its code.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, Ipv6Addr, UdpSocket};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::clock::ClockOrigin;
use super::disk::DiskRequest;
use super::event::Response;
use super::machine::{Configuration, Equipment, Machine};
use super::process::ExecRequest;
use super::process::faults::ProcessRequest;
use crate::fault::ClockChange;
use crate::network::DISCARD_PORT;
use crate::network::wiring::{self, Wiring};
use crate::transport::Watch;
use crate::workload::Program;

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    /// Bring up the link that the controller has just made.
    Connect {
        ip: Ipv4Addr,
        ip6: Option<Ipv6Addr>,
        addresses: Vec<Ipv4Addr>,
    },
    Equip(Equipment),
    Configure(Configuration),
    /// Cut the power, empty the temporary directories, and start the monotonic clock again. No program is started.
    Reboot,
    /// Report whether the node's interface has its carrier.
    Carrier,
    /// Write the files into the data directory, and remember the programs, the log watches and the clock.
    Install {
        programs: Vec<Program>,
        files: BTreeMap<String, String>,
        watches: Vec<Watch>,
        clock: Option<ClockOrigin>,
    },
    /// The name selects one program with its descendants, and `None` selects the whole node.
    Process(ProcessRequest, Option<String>),
    /// Crash the whole node without closing its connections, and clear its network and its shared memory.
    CutPower,
    /// Start a program that runs once.
    Run(Program),
    /// Start a command for a client. An `AgentEvent::ExecDone` follows when it ends.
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
    SetVirtualClock(Option<ClockOrigin>),
    /// Change the node's clock, and read it from a new process.
    Clock(ClockChange),
    Disk(DiskRequest),
    /// Send an empty datagram to the discard port of each address, to show that a healed link carries traffic.
    Ping(Vec<Ipv4Addr>),
}

pub fn handle(request: Request, machine: &mut Machine) -> Result<Response> {
    let Machine { processes, disk, power, .. } = machine;
    let mut response = Response::default();
    match request {
        Request::Equip(equipment) => machine.equip(equipment)?,
        Request::Configure(configuration) => machine.configure(configuration)?,
        Request::Reboot => response = machine.reboot()?,
        Request::Carrier => response.has_carrier = wiring::has_carrier()?,
        Request::Connect { ip, ip6, addresses } => {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build()?;
            runtime.block_on(async { Wiring::open()?.bring_up(ip, ip6, &addresses).await })?;
            power.save_network()?;
        }
        Request::Install { programs, files, watches, clock } => {
            processes.install(programs, &files, &watches, clock)?;
            disk.save_installed()?;
        }
        Request::Process(request, name) => response = processes.handle(request, name.as_deref())?,
        Request::CutPower => response.processes = power.cut(processes)?,
        Request::Run(program) => processes.run(program)?,
        Request::Exec(request) => processes.exec(&request)?,
        Request::LogQuery { watch, known, grace } => {
            response.log_matches = Some(processes.query(&watch, known, grace)?)
        }
        Request::SetVirtualClock(origin) => processes.set_virtual_clock(origin)?,
        Request::Clock(change) => (response.clock, response.clock_escape) = processes.set_clock(change)?,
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
