//! `dethrone doctor`: finds out what works on this machine by trying it.

use std::time::{Duration, Instant};

use super::output::print;
use super::{Exit, Failure};
use crate::controller::Assignment;
use crate::launcher::{self, Runtime};
use crate::model::duration;
use crate::workload::{self, Choices};

pub fn main() -> Result<Exit, Failure> {
    let kernel = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    let (version, user) = (env!("CARGO_PKG_VERSION"), nix::unistd::geteuid());
    print(&format!(
        "dethrone {version} on Linux {}, {}, as user {user}\n",
        kernel.trim(),
        std::env::consts::ARCH
    ))?;

    let workload = workload::BUILT_IN.find("raft")?;
    let assignment =
        Assignment { workload, choices: Choices::default(), plan: None, seed: 0, duration: Duration::ZERO };
    let began = Instant::now();
    let outcome = launcher::launch(Runtime::Sandbox, &assignment, None);
    if outcome.interrupted {
        return Ok(Exit::Interrupted);
    }
    match outcome.failure {
        None => {
            let took = duration::rounded(began.elapsed());
            print(&format!("sandbox  works: made, linked and removed a cluster's containers in {took}\n"))?;
            Ok(Exit::Passed)
        }
        Some(why) => {
            print(&format!("sandbox  does not work: {}\n", why.replace('\n', "\n         ")))?;
            Ok(Exit::Broken)
        }
    }
}
