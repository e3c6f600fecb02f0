//! Runs the workload's own commands in the nodes.

use std::slice;
use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Faults;
use crate::agent::protocol::Order;
use crate::history::{Action, Detail, Phase};
use crate::model::{Node, duration};

/// How often a node is asked whether a command has ended, in real time.
const GLANCE: Duration = Duration::from_millis(5);

impl Faults<'_> {
    /// Runs a command in `node`, about `target`. It lands when it exits with 0, or else, if the plan does
    /// not wait for it, when it has started. Says whether the node was there to run it.
    pub async fn command(&self, name: &str, node: &Node, target: &Node, waits: bool) -> Result<bool> {
        if self.journal.look(|seen, _| seen.down.contains(node) || seen.paused.contains(node)) {
            return Ok(false);
        }
        let (command, clock) = (&self.workload.commands[name], self.journal.clock);
        let program =
            command.program(self.workload, node, target).map_err(|why| anyhow!("[command.{name}]: {why}"))?;
        let what = if node == target { name.to_owned() } else { format!("{name} to {target}") };
        let detail = Detail { nodes: vec![node.clone()], what: Some(what), ..Detail::default() };
        let order =
            async |order| anyhow::Ok(self.cluster.order(slice::from_ref(node), &order).await?.remove(0));
        self.journal.record(Phase::Invoke, Action::Command, detail.clone());
        order(Order::Run(program.clone())).await?;
        let began = clock.now();
        let seen = loop {
            if !waits {
                break Ok("started".to_owned());
            }
            clock.sleep(clock.lasting(GLANCE)).await;
            match order(Order::Count(Some(program.name.clone()))).await?.ending {
                Some(Ok(())) => break Ok(format!("succeeded in {}", duration::rounded(clock.since(began)))),
                Some(Err(how)) => break Err(format!("it {how}; its output is in the node's log")),
                None if clock.since(began) > command.timeout || self.journal.is_stopping() => {
                    order(Order::Crash(Some(program.name.clone()))).await?;
                    break Err(format!("it was killed after {}", duration::rounded(clock.since(began))));
                }
                None => {}
            }
        };
        self.conclude(Action::Command, detail, seen);
        Ok(true)
    }
}
