//! `dethrone doctor`: finds out what works on this machine by trying it.

use std::time::Instant;

use super::output::print_line;
use super::{Exit, Failure};
use crate::controller::{RunSpec, Task};
use crate::fault::Device;
use crate::launcher::{self, RunOutcome, Runtime};
use crate::model::duration;
use crate::runtime::docker::host;
use crate::workload;

/// Succeeds if any runtime works.
pub fn main() -> Result<Exit, Failure> {
    let (version, user) = (env!("CARGO_PKG_VERSION"), nix::unistd::geteuid());
    let kernel = launcher::kernel().unwrap_or("Linux".to_owned());
    print_line(format!("dethrone {version} on {kernel}, {}, as user {user}", std::env::consts::ARCH))?;

    // This task makes a cluster's containers and removes them again, without starting its programs.
    let spec = RunSpec::new(workload::BUILT_IN.find("builtin:raft")?, Task::SelfTest);
    let mut working = None;
    for runtime in [Runtime::Sandbox, Runtime::Docker] {
        let began = Instant::now();
        let outcome = launcher::launch(runtime, &spec, None, None);
        if outcome.interrupted {
            return Ok(Exit::Interrupted);
        }
        working = working.or(outcome.failure.is_none().then_some(runtime));
        let took = duration::rounded(began.elapsed());
        let success = format!("made, linked and removed a cluster's containers in {took}");
        report(runtime.name(), outcome, &success)?;
    }
    // The line for Docker has said why an engine cannot be reached.
    if let Ok(docker) = host::describe() {
        print_line(format!("{:<8} {}\n{:<8} {}", "engine", docker.engine, "builder", docker.builder))?;
    }
    let Some(runtime) = working else { return Ok(Exit::Broken) };
    let clocks = "a process read its node's clock, and waited on it, after a step and a change of rate";
    let disks = "each node installed the filter that intercepts syncs";
    for (name, spec, success) in [
        ("clocks", RunSpec { has_clocks: true, ..spec.clone() }, clocks),
        ("disks", RunSpec { devices: [Device::Syncs].into(), ..spec }, disks),
    ] {
        let outcome = launcher::launch(runtime, &spec, None, None);
        if outcome.interrupted {
            return Ok(Exit::Interrupted);
        }
        report(name, outcome, success)?;
    }
    if runtime == Runtime::Docker {
        print_line("Docker works in place of the sandbox. Try:\n  dethrone run raft --runtime docker")?;
    }
    Ok(Exit::Passed)
}

fn report(name: &str, outcome: RunOutcome, success: &str) -> anyhow::Result<()> {
    print_line(match outcome.failure {
        Some(why) => format!("{name:<8} failed: {}", why.replace('\n', "\n         ")),
        None => format!("{name:<8} ok: {success}"),
    })
}
