//! `dethrone doctor`: finds out what works on this machine by trying it.

use std::time::Instant;

use super::output::print;
use super::{Exit, Failure};
use crate::agent::clock;
use crate::controller::{RunSpec, Task};
use crate::launcher::{self, Audience, Outcome, Runtime};
use crate::model::duration;
use crate::workload;

/// Succeeds if any runtime works.
pub fn main() -> Result<Exit, Failure> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let (version, user) = (env!("CARGO_PKG_VERSION"), nix::unistd::geteuid());
    print(&format!(
        "dethrone {version} on Linux {}, {}, as user {user}\n",
        kernel.trim(),
        std::env::consts::ARCH
    ))?;

    let mut working = Vec::new();
    for runtime in [Runtime::Sandbox, Runtime::Docker] {
        let began = Instant::now();
        let outcome = rehearse(runtime, Extra::Nothing)?;
        let took = duration::rounded(began.elapsed());
        if outcome.interrupted {
            return Ok(Exit::Interrupted);
        }
        working.extend(outcome.failure.is_none().then_some(runtime));
        tell(
            runtime.name(),
            outcome.failure,
            &format!("made, linked and removed a cluster's containers in {took}"),
        )?;
    }
    let Some(runtime) = working.first() else { return Ok(Exit::Broken) };
    let failure = match clock::unsupported() {
        Some(why) => Some(why),
        None => match rehearse(*runtime, Extra::Clocks)? {
            Outcome { interrupted: true, .. } => return Ok(Exit::Interrupted),
            outcome => outcome.failure,
        },
    };
    tell(
        "clocks",
        failure,
        "a process read its node's clock, and waited on it, after a step and a change of rate",
    )?;
    match rehearse(*runtime, Extra::Disks)? {
        Outcome { interrupted: true, .. } => return Ok(Exit::Interrupted),
        outcome => tell("disks", outcome.failure, "each node installed the filter that intercepts syncs")?,
    }
    if *runtime == Runtime::Docker {
        print("Docker works in place of the sandbox. Try:\n  dethrone run raft --runtime docker\n")?;
    }
    Ok(Exit::Passed)
}

/// What a rehearsal tries besides containers.
#[derive(PartialEq)]
enum Extra {
    Nothing,
    Clocks,
    Disks,
}

/// Makes a cluster's containers and removes them again, without starting its programs.
fn rehearse(runtime: Runtime, extra: Extra) -> Result<Outcome, Failure> {
    let spec = RunSpec {
        has_clocks: extra == Extra::Clocks,
        has_disks: extra == Extra::Disks,
        ..RunSpec::new(workload::BUILT_IN.find("builtin:raft")?, Task::Rehearse)
    };
    Ok(launcher::launch(runtime, &spec, None, Audience::Person))
}

fn tell(config: &str, failure: Option<String>, success: &str) -> anyhow::Result<()> {
    print(&match failure {
        Some(why) => format!("{config:<8} failed: {}\n", why.replace('\n', "\n         ")),
        None => format!("{config:<8} ok: {success}\n"),
    })
}
