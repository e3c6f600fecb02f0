//! Starts the controller of a run as a child process, in the way that its runtime needs.

use std::process::Stdio;

use anyhow::{Context, Result, anyhow};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};

use crate::cluster::sandbox;
use crate::controller::SANDBOX_COMMAND;

/// What makes the containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Runtime {
    /// Linux namespaces, running this machine's programs
    Sandbox,
}

impl Runtime {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sandbox => "sandbox",
        }
    }
}

/// A controller that waits for its assignment. If the launcher dies its input closes, and that ends it.
pub struct Controller {
    child: Child,
    pub input: ChildStdin,
    pub output: BufReader<ChildStdout>,
}

impl Controller {
    pub async fn start(runtime: Runtime) -> Result<Self> {
        match runtime {
            Runtime::Sandbox => Self::spawn(SANDBOX_COMMAND)?.admit().await,
        }
    }

    fn spawn(command: &str) -> Result<Self> {
        let mut child = Command::new("/proc/self/exe")
            .arg0("dethrone")
            .arg(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Ctrl-C goes to a whole process group, and the controller must outlive it to heal.
            .process_group(0)
            .spawn()
            .context("cannot start the controller")?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("the controller has no pipes")?;
        Ok(Self { child, input, output: BufReader::with_capacity(64 << 10, output) })
    }

    /// Waits until the controller has entered its user namespace, and maps our ids into that.
    async fn admit(mut self) -> Result<Self> {
        let mut refusal = String::new();
        self.output.read_line(&mut refusal).await?;
        let admitted = match (refusal.trim(), self.child.id()) {
            ("", Some(pid)) => sandbox::map_users(pid).map_err(|error| format!("{error:#}")),
            (refusal, _) => Err(refusal.to_owned()),
        };
        admitted.map(|()| self).map_err(|error| anyhow!(sandbox::explain(&error)))
    }

    /// Waits until the controller has gone. One that has finished removes its nodes first.
    pub async fn dismiss(self) {
        let Self { mut child, input, output } = self;
        drop((input, output));
        let _ = child.wait().await;
    }
}
