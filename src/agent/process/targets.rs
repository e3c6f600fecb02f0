//! The processes that a fault targets: all of the node's, or one program's.

use std::collections::BTreeSet;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::agent::proc::{self, stat};

#[derive(Debug)]
pub enum ProcessSet {
    /// Every process but the agent, whatever its group or session.
    Node,
    /// Some processes and their descendants. A process that has daemonised is no longer a descendant.
    Tree(BTreeSet<i32>),
}

impl ProcessSet {
    pub fn has(&self, pid: i32) -> bool {
        match self {
            Self::Node => pid > 1,
            Self::Tree(pids) => pids.contains(&pid),
        }
    }

    /// Signals every target. A tree first adds its new members, and keeps those whose parents have died.
    pub fn signal(&mut self, signal: Signal) -> std::io::Result<()> {
        let pids = match self {
            Self::Node => vec![-1],
            Self::Tree(pids) => {
                add_descendants(pids)?;
                pids.iter().copied().collect()
            }
        };
        let outcomes = pids.into_iter().map(|pid| kill(Pid::from_raw(pid), signal));
        Ok(outcomes.filter(|outcome| *outcome != Err(Errno::ESRCH)).collect::<nix::Result<()>>()?)
    }
}

/// Adds each process whose parent or process group's leader is among `pids`, until there is none left to add.
pub fn add_descendants(pids: &mut BTreeSet<i32>) -> std::io::Result<()> {
    let processes = Vec::from_iter(proc::processes()?.filter_map(|(pid, _)| stat(pid)));
    while let Some(descendant) = processes.iter().find(|process| {
        !pids.contains(&process.pid) && (pids.contains(&process.ppid) || pids.contains(&process.pgrp))
    }) {
        pids.insert(descendant.pid);
    }
    Ok(())
}
