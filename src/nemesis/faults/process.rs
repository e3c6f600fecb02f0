//! Freezes, ends and starts processes: the one that is named, or else all of a node's.
//!
//! Each method leaves out the nodes in which it would change nothing, and says whether any was left.

use std::time::Duration;

use anyhow::Result;

use super::{Ailment, Faults};
use crate::agent::protocol::Request;
use crate::history::{Action, Detail, Phase};
use crate::model::{Node, duration};

/// How often a node that is stopping is asked whether it has, in real time.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Running,
    /// Some process ended by itself, so there may be something to start and something to stop.
    Exited,
    Paused,
    Down,
}

const ALIVE: [State; 3] = [State::Running, State::Exited, State::Paused];

impl Faults<'_> {
    pub async fn pause(&mut self, nodes: Vec<Node>, process: Option<&str>) -> Result<bool> {
        let Some(detail) = self.begin(Action::Pause, nodes, process, &[State::Running, State::Exited]) else {
            return Ok(false);
        };
        self.carry_out(Action::Pause, detail, Request::Pause, "stopped").await
    }

    pub async fn resume(&mut self, nodes: Vec<Node>, process: Option<&str>) -> Result<bool> {
        let Some(detail) = self.begin(Action::Resume, nodes, process, &[State::Paused]) else {
            return Ok(false);
        };
        self.carry_out(Action::Resume, detail, Request::Resume, "running again").await
    }

    pub async fn crash(&mut self, nodes: Vec<Node>, process: Option<&str>) -> Result<bool> {
        let Some(detail) = self.begin(Action::Crash, nodes, process, &ALIVE) else { return Ok(false) };
        self.carry_out(Action::Crash, detail, Request::Crash, "gone").await
    }

    /// Crashes whole nodes so that their peers hear nothing of it.
    pub async fn cut_power(&mut self, nodes: Vec<Node>) -> Result<bool> {
        let Some(detail) = self.begin(Action::Crash, nodes, None, &ALIVE) else { return Ok(false) };
        self.carry_out(Action::Crash, detail, |_| Request::CutPower, "gone").await
    }

    pub async fn restart(&mut self, nodes: Vec<Node>, process: Option<&str>) -> Result<bool> {
        let Some(detail) = self.begin(Action::Restart, nodes, process, &[State::Down, State::Exited]) else {
            return Ok(false);
        };
        self.carry_out(Action::Restart, detail, Request::Start, "started").await
    }

    /// Sends SIGTERM or the image's stop signal, and kills what is left after `limit`, as a service manager does.
    pub async fn stop(&mut self, nodes: Vec<Node>, process: Option<&str>, limit: Duration) -> Result<bool> {
        let Some(detail) = self.begin(Action::Stop, nodes, process, &ALIVE) else {
            return Ok(false);
        };
        let (clock, process) = (self.journal.clock, &detail.process);
        let total = async |order: fn(Option<String>) -> Request| {
            let effects = self.cluster.order(&detail.nodes, &order(process.clone())).await?;
            anyhow::Ok(effects.iter().map(|effect| effect.processes).sum::<usize>())
        };
        let (began, asked) = (clock.now(), total(Request::Terminate).await?);
        let mut lingering = asked;
        while lingering > 0 && clock.since(began) < limit && !self.journal.is_stopping() {
            clock.sleep(clock.lasting(POLL_INTERVAL)).await;
            lingering = total(Request::Count).await?;
        }
        total(Request::Crash).await?;
        let seen = match (asked, lingering, duration::rounded(clock.since(began))) {
            (0, ..) => Err("there was no such process".to_owned()),
            (_, 0, took) => Ok(format!("ended in {took}")),
            (.., took) => Ok(format!("killed after {took}")),
        };
        self.conclude(Action::Stop, detail, seen);
        Ok(true)
    }

    /// Resumes and starts whatever of `nodes` is paused or not running.
    pub async fn revive(&mut self, nodes: &[Node]) -> Result<()> {
        self.resume(nodes.to_vec(), None).await?;
        self.restart(nodes.to_vec(), None).await?;
        for (node, ailment) in self.ailments.clone().into_iter().filter(|(node, _)| nodes.contains(node)) {
            if let Ailment::Paused(process) = &ailment {
                self.resume(vec![node], Some(process)).await?;
            } else if let Ailment::Down(process) = &ailment {
                self.restart(vec![node], Some(process)).await?;
            }
        }
        Ok(())
    }

    /// `None` where the node has no such process, or is paused or down as a whole.
    fn state(&self, node: &Node, process: Option<&str>) -> Option<State> {
        let whole = self.journal.look(|seen, _| match node {
            _ if seen.down.contains(node) => State::Down,
            _ if seen.paused.contains(node) => State::Paused,
            _ if seen.exited.contains_key(node) => State::Exited,
            _ => State::Running,
        });
        let Some(process) = process else { return Some(whole) };
        let member = self.workload.members.iter().find(|member| member.name == *node)?;
        member.programs.iter().find(|program| program.name == process)?;
        let has = |ailment: fn(String) -> Ailment| {
            self.ailments.contains(&(node.clone(), ailment(process.to_owned())))
        };
        match whole {
            State::Down | State::Paused => None,
            _ if has(Ailment::Down) => Some(State::Down),
            _ if has(Ailment::Paused) => Some(State::Paused),
            _ => Some(whole),
        }
    }

    /// Records the invocation of a change to those of `nodes` that are in one of `states`.
    fn begin(
        &mut self,
        action: Action,
        mut nodes: Vec<Node>,
        process: Option<&str>,
        states: &[State],
    ) -> Option<Detail> {
        nodes.retain(|node| self.state(node, process).is_some_and(|state| states.contains(&state)));
        nodes.first()?;
        let before = self.ailments.clone();
        let covers = |name: &String| process.is_none_or(|process| process == name);
        self.ailments.retain(|(node, ailment)| {
            let is_over = match action {
                Action::Resume | Action::Crash | Action::Stop if matches!(ailment, Ailment::Paused(name) if covers(name)) => true,
                Action::Restart => matches!(ailment, Ailment::Down(name) if covers(name)),
                _ => false,
            };
            !(is_over && nodes.contains(node))
        });
        let ailment = process.map(str::to_owned).and_then(|process| match action {
            Action::Pause => Some(Ailment::Paused(process)),
            Action::Crash | Action::Stop => Some(Ailment::Down(process)),
            _ => None,
        });
        self.ailments.extend(nodes.iter().filter_map(|node| Some((node.clone(), ailment.clone()?))));
        let detail = Detail {
            nodes,
            process: process.map(Into::into),
            ailing: self.ailing(&before),
            ..Detail::default()
        };
        self.journal.record(Phase::Invoke, action, detail.clone());
        Some(detail)
    }

    async fn carry_out(
        &self,
        action: Action,
        detail: Detail,
        order: fn(Option<String>) -> Request,
        state: &str,
    ) -> Result<bool> {
        let effects = self.cluster.order(&detail.nodes, &order(detail.process.clone())).await?;
        // A node whose processes have ended by themselves has none to harm, and none left to mend.
        let seen = match effects.iter().map(|effect| effect.processes).sum() {
            0usize if matches!(action, Action::Pause | Action::Crash) => {
                Err("there was no such process".to_owned())
            }
            1 => Ok(format!("1 process {state}")),
            count => Ok(format!("{count} processes {state}")),
        };
        self.conclude(action, detail, seen);
        Ok(true)
    }
}
