//! The controller of a run as a child process: started in the way that its runtime needs, and spoken to.

use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::task::JoinHandle;

use super::docker_supervisor::SUPERVISOR_COMMAND;
use super::hiding;
use crate::controller::{RunSpec, SANDBOX_COMMAND};
use crate::journal::Message;
use crate::model::text;
use crate::runtime::sandbox;
use crate::source::{ConfigError, Source};
use crate::workload::{Secrets, Workload};

/// How long the rest of a log may take to come once its controller has gone.
const LOG_GRACE: Duration = Duration::from_secs(1);

/// What makes the containers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Runtime {
    /// Linux namespaces, running this machine's programs
    Sandbox,
    /// A Docker engine, running the workload's image
    Docker,
}

impl Runtime {
    /// The runtime for a workload: the one asked for if it can run it, or else Docker for one with an image.
    pub fn choose(asked: Option<Self>, workload: &Workload, source: &Source) -> Result<Self, ConfigError> {
        let has_image = workload.containers().any(|member| member.image.is_some());
        let runtime = asked.unwrap_or(if has_image { Self::Docker } else { Self::Sandbox });
        runtime
            .obstacle(workload, source)
            .map_or(Ok(runtime), |why| Err(ConfigError(text::printable(&workload.secrets.hide(&why)))))
    }

    /// Why this runtime cannot run a workload.
    pub fn obstacle(self, workload: &Workload, source: &Source) -> Option<String> {
        let is_brought = |name: &str| {
            name == "dethrone" || source.dir.as_ref().is_some_and(|dir| Path::new(name).starts_with(dir))
        };
        let mut programs = workload
            .containers()
            .flat_map(|member| member.programs.iter().map(move |program| (member, program)));
        programs.find_map(|(member, program)| match (self, program.executable()) {
            (Self::Sandbox, None) => Some(format!(
                "the sandbox cannot run an image's entry point; use --runtime docker, or give [{}process.{}] a `command`",
                if member.is_in_main_pool() { String::new() } else { format!("pool.{}.", member.pool) },
                program.name
            )),
            (Self::Docker, Some(name)) if member.image.is_none() && !is_brought(name) => Some(format!(
                "in Docker, `{name}` must come from an image; {} an `image` or a `build`",
                match member.is_in_main_pool() || member.is_driver() {
                    true => "add --image NAME, or give the workload".to_owned(),
                    false => format!("give [pool.{}]", member.pool),
                }
            )),
            _ => None,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Sandbox => "sandbox",
            Self::Docker => "docker",
        }
    }
}

/// A controller that waits for its assignment. If the launcher dies its input closes, and that ends it.
pub struct Controller {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    /// What has come of the next message.
    line: Vec<u8>,
    secrets: Secrets,
    /// What passes on its standard error, unless it shares ours.
    log_relay: Option<JoinHandle<()>>,
}

impl Controller {
    pub async fn start(runtime: Runtime, secrets: Secrets) -> Result<Self> {
        match runtime {
            Runtime::Sandbox => Self::spawn(SANDBOX_COMMAND, secrets)?.admit().await,
            Runtime::Docker => Self::spawn(SUPERVISOR_COMMAND, secrets),
        }
    }

    fn spawn(command: &str, secrets: Secrets) -> Result<Self> {
        let may_log_secrets = !secrets.is_empty() && std::env::var_os("RUST_LOG").is_some();
        let mut child = Command::new("/proc/self/exe")
            .arg0("dethrone")
            .arg(command)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(if may_log_secrets { Stdio::piped() } else { Stdio::inherit() })
            // Ctrl-C goes to a whole process group, and the controller must outlive it to heal.
            .process_group(0)
            .spawn()
            .context("cannot start the controller")?;
        let (input, output) =
            child.stdin.take().zip(child.stdout.take()).context("the controller has no pipes")?;
        let log_relay = child.stderr.take().map(|log| tokio::spawn(hiding::relay_log(secrets.clone(), log)));
        let output = BufReader::with_capacity(64 << 10, output);
        Ok(Self { child, input, output, line: Vec::new(), secrets, log_relay })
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

    pub async fn assign(&mut self, spec: &RunSpec) -> Result<()> {
        let text = format!("{}\n", serde_json::to_string(spec)?);
        self.input.write_all(text.as_bytes()).await.context("the controller did not take its assignment")
    }

    /// Waits for the next message, which has no secrets in it. Nothing is lost if the wait is given up.
    pub async fn message(&mut self) -> Result<Message> {
        self.output.read_until(b'\n', &mut self.line).await?;
        if !self.line.ends_with(b"\n") {
            bail!("the controller ended unexpectedly; see above for its reason, or whether memory ran out");
        }
        let message = serde_json::from_slice(&self.line).context("a message of the controller is damaged");
        self.line.clear();
        message.and_then(|mut message| hiding::hide(&self.secrets, &mut message).map(|()| message))
    }

    /// Whether the next message may take a while.
    pub fn is_drained(&self) -> bool {
        self.output.buffer().is_empty()
    }

    /// Asks it to heal and stop. One that has just finished needs no telling.
    pub async fn stop(&mut self) {
        let _ = self.input.write_all(b"stop\n").await;
    }

    /// Waits until the controller has gone. One that has finished removes its nodes first.
    pub async fn dismiss(self) {
        let Self { mut child, input, output, log_relay, .. } = self;
        drop((input, output));
        let _ = child.wait().await;
        if let Some(relay) = log_relay {
            _ = tokio::time::timeout(LOG_GRACE, relay).await;
        }
    }
}
