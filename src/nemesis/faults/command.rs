//! Runs the workload's own commands in the nodes.

use std::slice;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Faults;
use crate::agent::protocol::{Request, Response};
use crate::history::{Action, Detail, Phase};
use crate::model::{Node, duration};

/// How often a node is asked whether a command has ended, in real time.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// A command that has been started.
pub(super) struct Errand {
    node: Node,
    program: String,
    began: u64,
    timeout: Duration,
}

impl Faults<'_> {
    /// Runs a command in `node`, about `target`. It lands when it exits with 0, or else, if the plan does
    /// not wait for it, when it has started. Says whether the node was there to run it.
    pub async fn command(
        &mut self,
        name: &str,
        node: &Node,
        target: &Node,
        group: usize,
        waits: bool,
    ) -> Result<bool> {
        if self.journal.look(|seen, _| seen.down.contains(node) || seen.paused.contains(node)) {
            return Ok(false);
        }
        let command = &self.workload.commands[name];
        let program = command
            .program(self.workload, node, target, group)
            .map_err(|why| anyhow!("[command.{name}]: {why}"))?;
        let what = if node == target { name.to_owned() } else { format!("{name} to {target}") };
        let mut detail = Detail {
            nodes: vec![node.clone()],
            what: Some(what),
            subject: Some(target.clone()),
            removes: command.removes,
            ..Detail::default()
        };
        self.journal.record(Phase::Invoke, Action::Command, detail.clone());
        let began = self.journal.clock.now();
        let errand =
            Errand { node: node.clone(), program: program.name.clone(), began, timeout: command.timeout };
        self.tell(node, Request::Run(program)).await?;
        let seen = if waits {
            self.see_out(&errand).await?
        } else {
            self.errands.push(errand);
            detail.busy = Some(true);
            Ok("started".to_owned())
        };
        self.conclude(Action::Command, detail, seen);
        Ok(true)
    }

    /// Waits for the commands that the plan did not wait for. Until then the cluster is not left in peace.
    pub async fn finish_commands(&mut self) -> Result<()> {
        let errands = std::mem::take(&mut self.errands);
        if errands.is_empty() {
            return Ok(());
        }
        let detail =
            Detail { nodes: errands.iter().map(|errand| errand.node.clone()).collect(), ..Detail::default() };
        self.journal.record(Phase::Invoke, Action::Command, detail.clone());
        let mut endings = Vec::new();
        for errand in &errands {
            endings.push(self.see_out(errand).await?.unwrap_or_else(|how| how));
        }
        self.conclude(Action::Command, Detail { busy: Some(false), ..detail }, Ok(endings.join("; ")));
        Ok(())
    }

    /// Waits until a command has ended, and kills it at its time-out.
    async fn see_out(&self, errand: &Errand) -> Result<Result<String, String>> {
        let (clock, program) = (self.journal.clock, Some(errand.program.clone()));
        loop {
            let effect = self.tell(&errand.node, Request::Count(program.clone())).await?;
            let took = clock.since(errand.began);
            match effect.ending {
                Some(Ok(())) => return Ok(Ok(format!("it succeeded within {}", duration::rounded(took)))),
                Some(Err(how)) => return Ok(Err(format!("it {how}; its output is in the node's log"))),
                None if effect.processes == 0 => return Ok(Err("it was killed with its node".to_owned())),
                None if took > errand.timeout || self.journal.is_stopping() => {
                    self.tell(&errand.node, Request::Crash(program)).await?;
                    return Ok(Err(format!("it was killed after {}", duration::rounded(took))));
                }
                None => clock.sleep(clock.lasting(POLL_INTERVAL)).await,
            }
        }
    }

    async fn tell(&self, node: &Node, order: Request) -> Result<Response> {
        Ok(self.cluster.order(slice::from_ref(node), &order).await?.remove(0))
    }
}
