//! `dethrone doctor`: finds out what works on this machine by trying it.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::output::print;
use super::{Exit, Failure};
use crate::controller::Assignment;
use crate::launcher::{self, Runtime};
use crate::model::duration;
use crate::workload::{self, Choices};

/// Succeeds if any runtime works.
pub fn main() -> Result<Exit, Failure> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let (version, user) = (env!("CARGO_PKG_VERSION"), nix::unistd::geteuid());
    print(&format!(
        "dethrone {version} on Linux {}, {}, as user {user}\n",
        kernel.trim(),
        std::env::consts::ARCH
    ))?;

    let assignment = Assignment {
        workload: workload::BUILT_IN.find("raft")?,
        choices: Choices::default(),
        plan: None,
        seed: 0,
        duration: Duration::ZERO,
        results: PathBuf::new(),
    };
    let mut working = Vec::new();
    for runtime in [Runtime::Sandbox, Runtime::Docker] {
        let began = Instant::now();
        let outcome = launcher::launch(runtime, &assignment, None);
        if outcome.interrupted {
            return Ok(Exit::Interrupted);
        }
        let finding = match outcome.failure {
            Some(why) => format!("does not work: {}", why.replace('\n', "\n         ")),
            None => {
                working.push(runtime);
                format!(
                    "works: made, linked and removed a cluster's containers in {}",
                    duration::rounded(began.elapsed())
                )
            }
        };
        print(&format!("{:<8} {finding}\n", runtime.name()))?;
    }
    if working == [Runtime::Docker] {
        print("Docker works in place of the sandbox. Try:\n  dethrone run raft --runtime docker\n")?;
    }
    Ok(if working.is_empty() { Exit::Broken } else { Exit::Passed })
}
